"""`SpikeGLM`: a neuron's spikes, from stimuli, task events, its own history and other neurons."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.diagnostics.time_rescaling import TimeRescaling, time_rescaling
from mcmckit.graph.distributions.positive import LogNormal
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.interface.density import Density
from mcmckit.interface.model import Description, Model, ModelWarning, Values
from mcmckit.interface.sampler import Sampler
from mcmckit.models.encoding import bands, scores
from mcmckit.models.encoding.building import designs
from mcmckit.models.encoding.counts import FAMILIES
from mcmckit.models.encoding.design import Design
from mcmckit.models.encoding.newton import Problem, VariationalNewton
from mcmckit.models.encoding.on_graph import as_graph
from mcmckit.models.encoding.simulation import simulate_counts
from mcmckit.models.priors import checked_priors, described_priors, describing
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.posterior.posterior import Posterior
from mcmckit.recordings.counts import checked_counts
from mcmckit.recordings.recording import Silent
from mcmckit.sampling.sample import thread_count, wants_progress

COUPLING_SCALE = 0.1
"""The prior's median for the scale of a coupling filter. For the others it is 1."""


class SpikeGLM(Model):
    """A generalised linear model of one unit's spike counts, with a smooth filter for each input.

    log rate = baseline + Σ filter * input, where * sums over the lags. For Bernoulli counts it gives the log odds.

    Parameters
    ----------
    spikes : Recording, SpikeTrials, array or list of arrays
        What `mk.read_spikes` returns; or counts (bin,), or a list of trials that are each (bin,) or (bin, unit).
    unit : name, optional
        The unit to explain, where there are several.
    stimuli : dict, optional
        By name: a value for each bin, (bin,) or (bin, channel), in a list of trials or end to end. Or a table with
        the columns `time`, the name itself and perhaps `trial`, on the spikes' clock and at any sampling rate.
    events : dict, optional
        By name: a column of the recording's trials; or for each trial a time, NaN, or a list of times, in seconds
        from its time zero; or a table with `time` and perhaps `trial`. Each condition gets its own filter.
    history : bool
        Whether the unit's own spikes are an input.
    coupling : bool or list
        The other units whose spikes are inputs. True takes them all.
    drift : bool, optional
        Whether the baseline follows a slow curve over the session. By default it does if the counts show one.
    filters : dict, optional
        For a stimulus, an event, "history" or "coupling": a `Filter`, or just its last lag in seconds.
    family : {"poisson", "negative_binomial", "bernoulli"}
    bin_width : float, optional
        In seconds. Plain counts need it. For a recording it is 0.01 by default, or 0.001 for Bernoulli counts.
    priors : dict, optional
        For "baseline" (the log of spikes per second), "scale", "smoothness", and the negative binomial's "shape".

    Examples
    --------
    >>> import mcmckit as mk
    >>> rng = np.random.default_rng(0)
    >>> light = rng.normal(size=3000)
    >>> counts = rng.poisson(0.2 * np.exp(0.8 * np.roll(light, 3)))
    >>> model = SpikeGLM(counts, stimuli={"light": light}, filters={"light": 0.1}, bin_width=0.01)
    >>> print(*model.effects(mk.sample(model, seed=1)).loc["light", ["detected", "peak_lag"]])
    True 0.03
    """

    def __init__(
        self,
        spikes: Any,
        unit: Any = None,
        *,
        stimuli: Mapping[str, Any] | None = None,
        events: Mapping[str, Any] | None = None,
        history: bool = True,
        coupling: Any = False,
        drift: bool | None = None,
        filters: Mapping[str, Any] | None = None,
        family: str = "poisson",
        bin_width: float | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        (design,) = designs(spikes, [unit], stimuli, events, history, coupling, filters, family, bin_width, drift)
        self._set(design, family, priors)

    def _set(self, design: Design, family: str, priors: Mapping[str, Any] | None, rows: Array | None = None) -> Self:
        if family == "bernoulli" and design.counts.max() > 1:
            raise ValueError(
                f"Unit {design.unit} has two or more spikes in {(design.counts > 1).sum():,} bins, the first in trial "
                f'{design.trial_of((design.counts > 1).argmax())}. Use shorter bins, or family="poisson".'
            )
        medians = [COUPLING_SCALE if term.kind == "coupling" else 1.0 for term in design.terms]
        usual = {
            "baseline": Normal(mean=2, sd=3),
            "scale": LogNormal(log_mean=np.log(medians) if min(medians) < 1 else 0, log_sd=1.5),
            "smoothness": LogNormal(log_mean=0.5, log_sd=1),
        } | ({"shape": LogNormal(log_mean=2, log_sd=2)} if family == "negative_binomial" else {})
        self._given = checked_priors(priors, usual, usual.keys() - {"baseline"})
        for name, prior in self._given.items():
            if prior.batch_shape not in [(), (len(medians),) if name in ("scale", "smoothness") else ()]:
                raise ValueError(f"The prior for {name!r} has shape {prior.batch_shape}, which does not fit it.")
        self.design, self.family, self._usual = design, family, usual
        rows = np.arange(len(design.counts)) if rows is None else rows
        self.problem = Problem(design, rows, family, usual | self._given, list(range(len(medians))))
        names = [term.name for term in design.terms]
        weights = [f"{term.name}, {k}" for term in design.terms for k in range(term.basis.shape[1])]
        self.axes = {"scale": {"filter": names}, "smoothness": {"filter": names}, "weights": {"weight": weights}}
        return self

    @classmethod
    def population(cls, spikes: Any, units: Any = None, **settings: Any) -> dict[str, Self]:
        """A model of each unit, or of some, by name, for `mk.sample_many`. A silent unit is left out, with a warning.

        The settings are those of `SpikeGLM`.
        """
        family, priors = settings.setdefault("family", "poisson"), settings.pop("priors", None)
        chosen = None if units is None else [units] if np.isscalar(units) else list(units)
        models = {}
        for design in designs(spikes, chosen, **settings, skip_silent=True):
            if design.counts.any():
                models[design.unit] = cls.__new__(cls)._set(design, family, priors)
            else:
                warnings.warn(f"Unit {design.unit} has no spike in the window, and is left out.", ModelWarning, 2)
        return models

    def __str__(self) -> str:
        inputs = ", ".join(dict.fromkeys(term.input for term in self.design.terms))
        return (
            f"{FAMILIES[self.family]} GLM of unit {self.design.unit} in bins of {self.design.bin_width:g} s, "
            f"with filters for {inputs}"
        )

    @property
    def parameters(self) -> dict[str, Shape]:
        count, shape = len(self.design.terms), {"shape": ()} if "shape" in self.priors else {}
        return {"baseline": (), "scale": (count,), "smoothness": (count,), "weights": (self.design.size - 1,)} | shape

    @property
    def priors(self) -> dict[str, Any]:
        return dict(self.problem.priors)

    @property
    def observed(self) -> dict[str, Array]:
        return {"counts": self.design.counts[self.problem.rows]}

    def check(self) -> None:
        if not self.observed["counts"].any():
            raise Silent(f"Unit {self.design.unit} has no spike in these bins, so there is nothing to explain.")

    def default_sampler(self) -> Sampler:
        return VariationalNewton()

    def density(self) -> Density:
        return as_graph(self.problem, self._usual).density()

    def log_prior(self, values: Values) -> float:
        return as_graph(self.problem).log_prior(values)

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return as_graph(self.problem).draw_prior(rng, count)

    def log_likelihood(self, values: Values) -> Array:
        return np.hstack(list(self.log_likelihood_blocks(self.as_draws(values))))[0]

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        return scores.log_likelihoods(self.problem, draws)

    def simulate(self, values: Values, rng: np.random.Generator, ceiling: float | None = None) -> dict[str, Array]:
        """New counts, whose own history feeds back. The other inputs, coupled units included, stay as recorded.

        It raises `Runaway` if the neuron excites itself far beyond its data, or beyond `ceiling` spikes per second.
        """
        if ceiling is not None and not ceiling > 0:
            raise ValueError(f"ceiling must be a positive number of spikes per second, not {ceiling!r}.")
        values = next(self.each(self.as_draws(values)))
        silenced, history = self.design.with_counts(np.zeros_like(self.design.counts)), np.zeros(1)
        drive = np.concatenate([x for _, x in scores.predictors(silenced, np.arange(len(silenced.counts)), values)])
        for term, own in bands.filter_draws(self.design, values["weights"]):
            if term.kind == "history":
                history = np.append(np.zeros(term.lags[0]), own)
        binary, shape = self.family == "bernoulli", float(values.get("shape", np.inf))
        counts = simulate_counts(self.design, drive, history, binary, shape, rng, ceiling or np.nan)
        return {"counts": counts[self.problem.rows]}

    def with_data(self, observed: Values) -> Self:
        given, counts = checked_counts(observed["counts"], "counts").ravel(), self.design.counts.copy()
        if len(given) != self.count:
            raise ValueError(f"counts must have the model's {self.count:,} bins, not {len(given):,}.")
        counts[self.problem.rows] = given
        return copy.copy(self)._set(self.design.with_counts(counts), self.family, self._given, self.problem.rows)

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        return copy.copy(self)._set(self.design, self.family, self._given | dict(priors), self.problem.rows)

    def subset(self, rows: ArrayLike) -> Self:
        """The model of some bins, by number or by mask. The spikes in the others still act through the filters."""
        return copy.copy(self)._set(self.design, self.family, self._given, self.problem.rows[self.row_numbers(rows)])

    def describe(self) -> Description | None:
        settings, arrays = self.design.describe()
        scored = np.zeros(len(self.design.counts), np.int8)
        scored[self.problem.rows] = 1
        return describing(self._given, settings | {"family": self.family}, arrays | {"scored": scored})

    @classmethod
    def from_description(cls, description: Description) -> Self:
        family, rows = description.settings["family"], np.flatnonzero(description.arrays["scored"])
        return cls.__new__(cls)._set(Design.from_description(description), family, described_priors(description), rows)

    def _fitted(self, posterior: Posterior) -> "SpikeGLM":
        """The model of a fit, which must have the same filters as this one, apart from the drift."""
        other = posterior.model
        if not (
            isinstance(other, SpikeGLM)
            and (other.family, other.design.bin_width) == (self.family, self.design.bin_width)
            and [(t.name, t.basis.shape) for t in other.design.inputs]
            == [(t.name, t.basis.shape) for t in self.design.inputs]
            and all(
                np.array_equal(a.lags, b.lags) and np.allclose(a.basis, b.basis)
                for a, b in zip(self.design.inputs, other.design.inputs)
            )
        ):
            raise ValueError("The posterior is not that of a SpikeGLM with this one's family, bins and filters.")
        return other

    def values(self, posterior: Posterior) -> dict[str, Array]:
        """The posterior means, as values for this model. The fit may be to other data with the same filters.

        A drift belongs to its own session, so it is zero for any other counts.
        """
        fitted, means = self._fitted(posterior).design, {name: posterior.mean(name) for name in self.parameters}
        for term, (other, own) in zip(self.design.terms, bands.filter_draws(fitted, means["weights"])):
            means["baseline"] += (term.rest - other.rest) * own.sum()
        if fitted.size != self.design.size or not np.array_equal(fitted.counts, self.design.counts):
            shared = sum(term.basis.shape[1] for term in fitted.inputs)
            means["weights"] = np.pad(means["weights"][:shared], (0, self.design.size - 1 - shared))
            for name in "scale", "smoothness":
                means[name] = np.append(means[name], 1)[: len(self.design.terms)]
        return means

    def filter(self, posterior: Posterior, name: str) -> tuple[Array, Array]:
        """One filter's lags in seconds, and its draws (chain, draw, lag)."""
        for term, draws in bands.filter_draws(self._fitted(posterior).design, posterior["weights"]):
            if term.name == name:
                return term.lags * self.design.bin_width, draws
        raise ValueError(f"There is no filter {name!r}. The filters are {posterior.model.axes['scale']['filter']}.")

    def filters(self, posterior: Posterior, prob: float = 0.95) -> pd.DataFrame:
        """Each filter at each lag, with its band: the change in log rate per unit of stimulus, event or spike."""
        return bands.bands(self._fitted(posterior).design, posterior["weights"], prob)

    def effects(self, posterior: Posterior, prob: float = 0.95) -> pd.DataFrame:
        """One row per filter, with its peak.

        A filter is `detected` if a band that holds all of it with probability `prob` shows that it is not zero, or
        not flat. It is `cut_short` if that band excludes zero at the last lag.
        """
        return bands.effects(self._fitted(posterior).design, posterior["weights"], prob)

    def rate(self, posterior: Posterior) -> Array:
        """The expected spikes per second in each bin, given the spikes before it, at the posterior mean."""
        blocks = scores.predictors(self.design, self.problem.rows, self.values(posterior))
        predictor = np.concatenate([block for _, block in blocks])
        log_mean = -np.logaddexp(0, -predictor) if self.family == "bernoulli" else predictor
        return np.asarray(np.exp(log_mean) / self.design.bin_width)

    def bits_per_spike(self, posterior: Posterior) -> float:
        """How much better the posterior mean predicts this model's bins than a constant rate fitted to the same data.

        For a held-out score, fit one `subset` and call this on another.
        """
        self.check()
        constant = scores.refitted(self._fitted(posterior).problem, self.problem, [])
        gain = self.log_likelihood(self.values(posterior)).sum() - constant.sum()
        return float(gain / np.log(2) / self.observed["counts"].sum())

    def held_out(self, folds: Any = 5, threads: int | None = None, progress: bool | None = None) -> pd.DataFrame:
        """Cross-validated bits per spike over a constant rate, for each input and for all, with standard errors.

        `alone` is the score with only that input, and `unique` what is lost without it. `share` is their mean, scaled
        to sum to 1. Each is a new fit. `folds` is a number, or a fold for each trial or for each bin.
        """
        self.check()
        return scores.held_out(self.problem, folds, thread_count(threads), wants_progress(progress))

    def time_rescaling(self, posterior: Posterior, seed: int = 1) -> TimeRescaling:
        """Test whether the intervals between spikes are those that the posterior mean predicts."""
        silence = np.concatenate(list(scores.log_likelihoods(self.problem, self.values(posterior), silence=True)))
        return time_rescaling(self.observed["counts"], silence, np.random.default_rng(seed))
