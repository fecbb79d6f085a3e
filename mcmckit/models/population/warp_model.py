"""The model of a time warp: its data, prior, likelihood and simulator."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, xlogy

from mcmckit.graph.distributions.positive import Gamma, HalfNormal
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.interface.model import Values, batch_length
from mcmckit.models.counts import refuse_rates
from mcmckit.models.population import base, warps
from mcmckit.models.population.gains import concentration
from mcmckit.numerics.arguments import mask_of, whole
from mcmckit.numerics.arrays import Array, Shape

KINDS = ("shift", "linear", "piecewise")
USUAL_SEGMENTS = 3
MOST_COEFFICIENTS = 100
"""How many of a template's coefficients span the window, unless the user sets their spacing."""
SPREADS = {"delay": "shift_sd", "log_stretch": "stretch_sd"}
"""The parameter that is the sd over trials of each part of the warps."""


class WarpModel(base.MaskedCountsModel):
    """All of `TimeWarp` that its sampler needs."""

    def __init__(
        self,
        counts: ArrayLike,
        kind: str = "shift",
        segments: int | None = None,
        spacing: float | None = None,
        mask: ArrayLike | None = None,
        priors: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
        gain: bool = True,
    ) -> None:
        array = base.numbers("counts", counts, base.AXES)
        trials, length, neurons = array.shape
        if trials < 2 or length < 4:
            raise ValueError(f"A warp needs 2 or more trials and 4 or more bins, not {trials} and {length}.")
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {list(KINDS)}, not {kind!r}.")
        if segments is not None and kind != "piecewise":
            raise ValueError(f"segments is for kind='piecewise', not {kind!r}.")
        segments = min(USUAL_SEGMENTS, length // 2) if segments is None else segments
        self.segments = whole("segments", segments, 2, length // 2) if kind == "piecewise" else 1
        spacing = max(1, length / MOST_COEFFICIENTS) if spacing is None else spacing
        if not (isinstance(spacing, int | float | np.number) and 0.5 <= spacing <= length):
            raise ValueError(f"spacing must be from 0.5 to {length} bins, not {spacing!r}.")
        self.kind, self.spacing, self.length, self.margin = kind, float(spacing), length, length / 4
        self.persistence = float(np.exp(-self.spacing / (length / 4)))
        self.labels = base.checked_labels(labels, {"trial": trials, "time": length, "neuron": neurons})

        if mask_of(counts) is not None:
            raise ValueError("TimeWarp can leave out a neuron's whole trial, by mask=, but not single bins.")
        mask = base.checked_mask(None, mask, (trials, neurons))
        self.mask = np.ones((trials, neurons), bool) if mask is None else mask
        self._set_counts(array)
        self.baseline = np.log((self.counts.sum(axis=(0, 1)) + 0.5) / (self.mask.sum(axis=0) * length + 1))
        self._priors = {"shift_sd": HalfNormal(sd=length / 8), "amplitude": HalfNormal(sd=1.5)}
        self.gain = bool(gain)
        if gain:
            self._priors["gain_sd"] = HalfNormal(sd=0.5)
        if kind != "shift":
            self._priors["stretch_sd"] = HalfNormal(sd=0.2)
        self._replace_priors(priors)

    def __str__(self) -> str:
        trials, length, neurons = self.counts.shape
        warp = {"shift": "a shift", "linear": "a linear warp"}.get(self.kind, f"a warp of {self.segments} segments")
        warp += " and a gain" * self.gain
        return f"Poisson counts of {neurons} neurons in {length} bins, with {warp} for each of {trials} trials"

    def _set_counts(self, counts: Array) -> None:
        counts = np.where(self.mask[:, None], counts, 0)
        cells = np.flatnonzero(counts)
        base.check_cells("counts", counts.flat[cells], cells, counts.shape, counts=True)
        self.counts = counts.astype(np.int64, copy=False)

    @property
    def axes(self) -> dict[str, dict[str, list[str]]]:  # type: ignore[override]
        trial, time, neuron = ({axis: names} for axis, names in self.labels.items())
        segment = {"segment": [str(s) for s in range(self.segments)]}
        return {
            "shift": trial,
            "gain": trial,
            "stretch": trial | segment,
            "template": time | neuron,
            "amplitude": neuron,
        }

    @property
    def parameters(self) -> dict[str, Shape]:
        trials, neurons = self.mask.shape
        size = int(np.ceil((self.length + 2 * self.margin) / self.spacing)) + 2
        shapes: dict[str, Shape] = {"shift_sd": (), "delay": (trials,)}
        if self.kind != "shift":
            shapes |= {"stretch_sd": (), "log_stretch": (trials, self.segments)}
        if self.gain:
            shapes |= {"gain_sd": (), "raw_gain": (trials,)}
        return shapes | {"amplitude": (neurons,), "log_rate": (neurons, size)}

    @property
    def priors(self) -> dict[str, Any]:
        given = {"delay": "Normal(mean=0, sd=shift_sd)", "log_stretch": "Normal(mean=0, sd=stretch_sd)"}
        given["raw_gain"] = "Gamma, with mean=1 and sd=gain_sd"
        given["log_rate"] = "an autoregression about the neuron's log mean count, with sd=amplitude"
        return {name: self._priors.get(name) or given[name] for name in self.parameters}

    @property
    def count(self) -> int:
        return int(self.mask.sum())

    def check(self) -> None:
        if not self.counts.any():
            raise ValueError("counts holds no spikes, so there is nothing to align. Check the window.")
        refuse_rates(self.counts)

    def knots(self, values: Values) -> Array:
        """The template times (..., trial, knot) of each warp's knots, for one draw or many."""
        delay = np.asarray(values["delay"])
        log_stretch = np.zeros((*delay.shape, 1)) if self.kind == "shift" else values["log_stretch"]
        return warps.knot_times(delay, log_stretch, self.length)

    def _rates(self, log_rate: Array, knots: Array) -> Array:
        times = warps.warped(knots, np.arange(self.length) + 0.5, self.length)
        return warps.spline(np.exp(log_rate), (times + self.margin) / self.spacing)

    def rates(self, values: Values) -> Array:
        """The expected counts (trial, time, neuron), given one value for each parameter."""
        values = next(self.each(self.as_draws(values)))
        return self._rates(values["log_rate"], self.knots(values)) * np.reshape(values.get("raw_gain", 1), (-1, 1, 1))

    def with_reported(self, draws: dict[str, Array]) -> dict[str, Array]:
        """Draws of the parameters, with the shifts, stretches, gains and templates that they amount to."""
        knots = self.knots(draws)
        average = knots.mean(axis=1)
        aligned = warps.unwarped(average[:, None], knots, self.length)
        reported = {"shift": self.length / 2 - aligned.mean(axis=2)}
        if self.kind != "shift":
            reported["stretch"] = self.length / self.segments / np.diff(aligned)
        template = np.empty((batch_length(draws), *self.counts.shape[1:]))
        for row, log_rate, warp in zip(template, draws["log_rate"], average):
            row[:] = self._rates(log_rate, warp)
        if self.gain:
            reported["gain"] = draws["raw_gain"] / draws["raw_gain"].mean(axis=1, keepdims=True)
            template *= draws["raw_gain"].mean(axis=1)[:, None, None]
        return reported | draws | {"template": template}

    def log_prior(self, values: Values) -> float:
        if (total := super().log_prior(values)) == -np.inf:
            return total
        values = next(self.each(self.as_draws(values)))
        away, amplitude = values["log_rate"] - self.baseline[:, None], values["amplitude"][:, None]
        innovations = away[:, 1:] - self.persistence * away[:, :-1]
        terms = [(away[:, :1], amplitude), (innovations, amplitude * np.sqrt(1 - self.persistence**2))]
        terms += [(values[name], values[sd]) for name, sd in SPREADS.items() if name in values]
        if self.gain:
            shape = concentration(values["gain_sd"])
            total += float(Gamma(shape=shape, rate=shape).log_density(values["raw_gain"]).value.sum())
        return total + float(sum(Normal(mean=0, sd=sd).log_density(x).value.sum() for x, sd in terms))

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        draws = super().draw_prior(rng, count)
        for name, sd in SPREADS.items():
            if sd in draws:
                draws[name] = (rng.normal(size=(count, *self.parameters[name])).T * draws[sd]).T
        if self.gain:
            shape = concentration(draws["gain_sd"])[:, None]
            draws["raw_gain"] = rng.gamma(shape, 1 / shape, (count, len(self.mask)))
        path = rng.normal(size=(count, *self.parameters["log_rate"]))
        for j in range(1, path.shape[2]):
            path[..., j] = self.persistence * path[..., j - 1] + np.sqrt(1 - self.persistence**2) * path[..., j]
        draws["log_rate"] = self.baseline[:, None] + draws["amplitude"][..., None] * path
        return self.with_reported(draws)

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        constant = gammaln(self.counts + 1).sum(axis=1)
        terms = (xlogy(self.counts, rates) - rates for rates in map(self.rates, self.each(draws)))
        yield np.array([(term.sum(axis=1) - constant)[self.mask] for term in terms])

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        return {"counts": rng.poisson(self.rates(values) * self.mask[:, None])}

    def with_data(self, observed: Values) -> Self:
        changed = copy.copy(self)
        changed._set_counts(base.replacement("counts", observed["counts"], self.counts.shape, self.mask[:, None]))
        return changed

    def subset(self, rows: ArrayLike) -> Self:
        changed = copy.copy(self)
        changed.mask = base.picked(self.mask, self.row_numbers(rows))
        changed._set_counts(self.counts)
        return changed
