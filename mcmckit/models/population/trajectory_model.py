"""The model of `Trajectories`: its data, prior, likelihood and simulator."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, xlogy

from mcmckit.graph.distributions.positive import LogNormal
from mcmckit.interface.model import Description, Values
from mcmckit.io.words import counted
from mcmckit.models.counts import refuse_rates
from mcmckit.models.population import base
from mcmckit.models.population.paths import PathPrior, times
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.memory import require_memory
from mcmckit.recordings.trials import SpikeTrials

FAMILIES = ("poisson", "gaussian")
USUAL_DIMENSIONS, MOST_DIMENSIONS = 8, 50
LONGEST_TRIAL = 1000


class TrajectoryModel(base.MaskedCountsModel):
    """All of `Trajectories` that its updates need."""

    def __init__(
        self,
        counts: Any,
        dimensions: int | None = None,
        mask: Any = None,
        family: str = "poisson",
        priors: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
    ) -> None:
        if family not in FAMILIES:
            raise ValueError(f"family must be one of {list(FAMILIES)}, not {family!r}.")
        array, observed = padded(counts, mask)
        if array.shape[1] > LONGEST_TRIAL:
            raise ValueError(
                f"counts has trials of {array.shape[1]:,} bins, and the limit is {LONGEST_TRIAL:,}. Use wider bins, "
                "or cut them into shorter trials."
            )
        if isinstance(counts, SpikeTrials):
            ids = {"trial": counts.ids} if len(set(counts.ids)) == len(counts) else {}
            labels = {"neuron": counts.units, **ids, **(labels or {})}
        self.family, self.labels = family, base.checked_labels(labels, dict(zip(base.AXES, array.shape)))
        self._set_data(array, observed)
        self.lengths = array.shape[1] - np.argmax(np.flip(observed.any(axis=2), 1), axis=1)
        self._set_dimensions(min(USUAL_DIMENSIONS, array.shape[2]) if dimensions is None else dimensions)
        self._priors = {"time_scale": LogNormal(log_mean=np.log(np.clip(array.shape[1] / 6, 1, 20)), log_sd=1.0)}
        self._replace_priors(priors)

    def __str__(self) -> str:
        trials, length, neurons = self.counts.shape
        return (
            f"Gaussian-process factor analysis, in {counted(self.dimensions, 'dimension')}, of "
            f"{'Poisson counts' if self.family == 'poisson' else 'Gaussian values'} from {neurons} neurons, in "
            f"{trials} trials of {'up to ' * int(self.lengths.min() < length)}{length} bins"
        )

    def _set_data(self, array: Array, mask: Array) -> None:
        require_memory(64 * array.size, f"Trajectories of counts of shape {array.shape}")
        self.counts, self.mask = np.where(mask, array, 0.0).astype(float, copy=False), mask
        if (missing := np.isnan(self.counts)).any():
            where = ", ".join(map(str, np.argwhere(missing)[0]))
            raise ValueError(f"counts[{where}] is nan. To leave such cells out, give mask=~np.isnan(counts).")
        cells = np.flatnonzero(self.counts)
        base.check_cells("counts", self.counts.flat[cells], cells, array.shape, counts=self.family == "poisson")

    def _set_dimensions(self, dimensions: int) -> None:
        self.dimensions = whole("dimensions", dimensions, 1, MOST_DIMENSIONS)
        if dimensions > (neurons := self.counts.shape[2]):
            raise ValueError(f"dimensions is {dimensions}, but there are only {neurons} neurons. Ask for fewer.")

    def check(self) -> None:
        if self.family == "poisson":
            refuse_rates(self.counts)
        if not self.counts.any():
            raise ValueError("Every observed cell of counts is 0, so there is nothing to fit. Check the window.")

    def centre_and_unit(self) -> tuple[Array, Array]:
        """Each neuron's log mean count and 1, or for Gaussian values its mean and its sd."""
        cells, totals = self.mask.sum(axis=(0, 1)), self.counts.sum(axis=(0, 1))
        if self.family == "poisson":
            return np.log((totals + 0.5) / (cells + 0.5 * cells.sum() / max(totals.sum(), 1))), np.ones(len(cells))
        mean = np.where(cells, totals / cells.clip(1), totals.sum() / cells.sum())
        sd = np.sqrt((self.mask * (self.counts - mean) ** 2).sum(axis=(0, 1)) / cells.clip(1))
        return mean, np.where(sd > 1e-12 * np.abs(mean), sd, 1e-6 * (sd.max() or 1))

    @property
    def axes(self) -> dict[str, dict[str, list[str]]]:  # type: ignore[override]
        trial, time, neuron = ({axis: names} for axis, names in self.labels.items())
        dimension = {"dimension": [str(d) for d in range(self.dimensions)]}
        axes = {"trajectory": trial | time | dimension, "loadings": neuron | dimension, "baseline": time | neuron}
        return axes if self.family == "poisson" else axes | {"noise_sd": neuron}

    @property
    def parameters(self) -> dict[str, Shape]:
        shapes = {name: tuple(map(len, axes.values())) for name, axes in self.axes.items()}
        return {"time_scale": (self.dimensions,), **shapes}

    @property
    def priors(self) -> dict[str, Any]:
        return self._priors | {
            "trajectory": "a Gaussian process, whose mean and covariance over trials are learnt",
            "loadings": "Normal(mean=0), with a learnt sd for each process",
            "baseline": "a sum of cosines, with a learnt sd for each",
        }

    @property
    def recorded(self) -> Array:
        """Whether any bin of each pair (trial, neuron) is observed."""
        return np.asarray(self.mask.any(axis=1))

    @property
    def count(self) -> int:
        return int(self.recorded.sum())

    def log_prior(self, values: Values) -> float:
        raise self._lacks("log_prior, as its priors are learnt from the data")

    def expected(self, values: Values) -> Array:
        """The mean of every cell, given one value for each parameter."""
        values = next(self.each(self.as_draws(values)))
        predictor = values["baseline"] + times(values["trajectory"], values["loadings"].T)
        return np.exp(predictor) if self.family == "poisson" else predictor

    def _log_density(self, mean: Array, noise_sd: Any) -> Array:
        if self.family == "poisson":
            terms = xlogy(self.counts, mean) - mean - gammaln(self.counts + 1)
        else:
            terms = -(((self.counts - mean) / noise_sd) ** 2 + np.log(2 * np.pi * noise_sd**2)) / 2
        return terms.sum(axis=1, where=self.mask)[self.recorded]

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        yield np.array([self._log_density(self.expected(one), one.get("noise_sd")) for one in self.each(draws)])

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """Draws of independent processes, with loadings of a usual size, since a fit learns those priors."""
        draws, shapes, (centre, unit) = super().draw_prior(rng, count), self.parameters, self.centre_and_unit()
        priors = [PathPrior.independent(self.counts.shape[1], row, row * 0 + 1e3) for row in draws["time_scale"]]
        paths = [prior.design @ rng.normal(size=(len(prior.owner), len(self.counts))) for prior in priors]
        draws["trajectory"] = np.moveaxis(np.array(paths), -1, 1)
        draws["loadings"] = unit[:, None] * rng.normal(0, (2 * self.dimensions) ** -0.5, (count, *shapes["loadings"]))
        draws["baseline"] = np.broadcast_to(centre, (count, *shapes["baseline"]))
        return draws if self.family == "poisson" else draws | {"noise_sd": np.tile(unit / 2**0.5, (count, 1))}

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        mean = np.where(self.mask, self.expected(values), 0)
        poisson = self.family == "poisson"
        return {"counts": rng.poisson(mean) if poisson else rng.normal(mean, self.mask * values["noise_sd"])}

    def with_data(self, observed: Values) -> Self:
        changed = copy.copy(self)
        changed._set_data(base.replacement("counts", observed["counts"], self.counts.shape, self.mask), self.mask)
        return changed

    def subset(self, rows: ArrayLike) -> Self:
        changed = copy.copy(self)
        changed._set_data(self.counts, self.mask & base.picked(self.recorded, self.row_numbers(rows))[:, None])
        return changed

    def with_dimensions(self, dimensions: int) -> Self:
        """The same data and priors, with another number of dimensions."""
        changed = copy.copy(self)
        changed._set_dimensions(dimensions)
        return changed.with_priors(self._priors)

    def _arguments(self) -> Description:
        settings = {"dimensions": self.dimensions, "family": self.family, "labels": self.labels}
        return Description(settings, {"counts": self.counts, "mask": self.mask})

    @classmethod
    def _from_arguments(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        return cls(arrays["counts"], mask=arrays["mask"], **settings)


def padded(counts: Any, mask: Any) -> tuple[Array, Array]:
    """The values (trial, time, neuron) and where they are observed. Short trials are filled out with masked bins."""
    if isinstance(counts, SpikeTrials):
        counts = np.split(counts.counts, counts.starts[1:-1])
    if not isinstance(counts, list | tuple) or not counts:
        array = base.numbers("counts", counts, base.AXES)
        observed = base.checked_mask(counts, mask, array.shape)
        return array, np.ones(array.shape, bool) if observed is None else observed
    trials = [base.numbers(f"counts[{k}]", trial, base.AXES[1:]) for k, trial in enumerate(counts)]
    array = np.ma.masked_all((len(trials), max(map(len, trials)), trials[0].shape[1]))
    listed = isinstance(mask, list | tuple)
    if listed and len(mask) != len(trials):
        raise ValueError(f"mask must have one array for each of the {len(trials)} trials, not {len(mask)}.")
    for k, trial in enumerate(trials):
        if trial.shape[1] != array.shape[2]:
            raise ValueError(f"counts[{k}] has {trial.shape[1]} neurons, but counts[0] has {array.shape[2]}.")
        seen = base.checked_mask(counts[k], mask[k] if listed else None, trial.shape, may_be_empty=True)
        array[k, : len(trial)] = np.ma.masked_array(trial, False if seen is None else ~seen)
    return padded(array, None if listed else mask)
