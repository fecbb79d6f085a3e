"""`Trajectories`: a smooth latent path for each trial, by Gaussian-process factor analysis."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.diagnostics.intervals import check_prob
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import ModelWarning
from mcmckit.models.counts import refuse_rates
from mcmckit.models.population.held_out import RankChoice, choose, hidden_neurons, is_clear
from mcmckit.models.population.paths import times
from mcmckit.models.population.trajectory_fit import PathFit, TrajectoryUpdates
from mcmckit.models.population.trajectory_model import MOST_DIMENSIONS, TrajectoryModel, padded
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.sample import sample, warn_of_problems

NO_DIFFERENCE = (
    "The trials' own trajectories predict held-out neurons no better than their average, so there is no evidence that "
    "the population's path differs between trials."
)


class Bands(NamedTuple):
    """Arrays (trial, time, neuron): the posterior mean of each cell's expected value, and the ends of its interval."""

    mean: Array
    low: Array
    high: Array


class Trajectories(TrajectoryModel):
    """Poisson counts whose log rates follow a few smooth paths, which differ from trial to trial.

    The log rate is `baseline[time, neuron] + trajectory[trial, time] @ loadings[neuron]`. The loadings are
    orthonormal, and the dimension whose trajectories vary most comes first. The dimensions are mixtures of the same
    number of Gaussian processes, whose time scales are in `time_scale`, in bins, the shortest first. The model also
    learns the shapes that trials have in common, without being told their conditions. It is fitted by `MeanField`.

    An observation, for criteria and cross-validation, is one neuron on one trial.

    Parameters
    ----------
    counts : array (trial, time, neuron), or a list of arrays (time, neuron) of any lengths, or SpikeTrials
        Trials are lined up at their first bin. Results are as long as the longest, and `lengths` has each one's own.
    dimensions : int, optional
        By default 8, or the number of neurons if that is less. `choose_dimensions` compares it with lower numbers.
    mask : array of bool, or a list of them, optional
        True where a count was observed. The other counts are ignored.
    family : "poisson" or "gaussian"
        Gaussian values, such as fluorescence, have no log link, and a `noise_sd` for each neuron.
    priors : dict, optional
        A `LogNormal` for `time_scale`.
    labels : dict, optional
        Names along the axes "trial", "time" and "neuron".

    Examples
    --------
    >>> import mcmckit as mk
    >>> rng = np.random.default_rng(0)
    >>> path = np.sin(np.arange(30) / 4 + rng.uniform(0, 7, (40, 1)))
    >>> model = Trajectories(rng.poisson(np.exp(path[..., None] * rng.normal(0, 0.7, 25))), dimensions=1)
    >>> found = mk.sample(model, seed=1).mean("trajectory")
    >>> found.shape, bool(abs(np.corrcoef(found.ravel(), path.ravel())[0, 1]) > 0.95)
    ((40, 30, 1), True)
    """

    def mean_field(self) -> MeanFieldView:
        return TrajectoryUpdates(self)

    def rate_bands(self, posterior: Posterior, prob: float = 0.95) -> Bands:
        """The expected counts, observed or not, with central intervals that include the loadings' uncertainty."""
        self.check_fit(posterior)
        check_prob(prob)
        assert isinstance(posterior, FactoredPosterior)
        path, loadings, baseline = (posterior.factors[name].arrays for name in ("trajectory", "loadings", "baseline"))
        centre = baseline["mean"] + times(path["mean"], loadings["mean"].T)
        # What was fitted as baseline, and is only reported with the paths, does not depend on the loadings.
        own = path["mean"] - posterior.details["common"] @ posterior.details["to_standard"].T
        path_squares, loading_squares = (x[..., None] * x[..., None, :] for x in (own, loadings["mean"]))
        by_path = np.tensordot(path["covariance"], loading_squares, ((2, 3), (1, 2)))
        by_loadings = np.tensordot(path_squares + path["covariance"], loadings["covariance"], ((2, 3), (1, 2)))
        reach = ndtri(0.5 + prob / 2) * np.sqrt(by_path + by_loadings + baseline["sd"] ** 2)
        if self.family == "gaussian":
            return Bands(centre, centre - reach, centre + reach)
        # The fit matched each neuron's spikes to this mean, in which only the path's variance appears.
        return Bands(np.exp(centre + by_path / 2), np.exp(centre - reach), np.exp(centre + reach))

    def predict(self, posterior: Posterior) -> Array:
        """The expected counts (trial, time, neuron), including those that the mask leaves out."""
        return self.rate_bands(posterior).mean

    def score(self, posterior: Posterior) -> Array:
        """The log likelihood of each of this model's observations at its posterior mean, from a fit to others."""
        return self._score_of(self.predict(posterior), posterior)

    def _score_of(self, means: Array, posterior: Posterior) -> Array:
        return self._log_density(means, posterior.mean("noise_sd") if "noise_sd" in posterior else None)

    def infer(self, posterior: Posterior, counts: Any, mask: Any = None) -> FactoredPosterior:
        """The trajectories of new trials of the same neurons, on the same axes, with nothing else refitted.

        The result is a fit of its own, so `new.model.predict(new)` gives those trials' expected counts.
        """
        self.check_fit(posterior)
        assert isinstance(posterior, FactoredPosterior)
        (array, observed), (_, length, neurons) = padded(counts, mask), self.counts.shape
        if array.shape[2] != neurons or array.shape[1] > length:
            raise ValueError(
                f"counts must have the fit's {neurons} neurons and at most its {length} bins, not {array.shape[2]} and "
                f"{array.shape[1]}. To allow for longer trials, fit with masked bins at the end."
            )
        padding = (0, 0), (0, length - array.shape[1]), (0, 0)
        labels = {axis: self.labels[axis] for axis in ("time", "neuron")}
        array, observed = np.pad(array, padding), np.pad(observed, padding)
        model = type(self)(array, self.dimensions, observed, self.family, self._priors, labels)
        if self.family == "poisson":
            refuse_rates(model.counts)
        fit = PathFit(model, posterior.details)
        ascent = fit.ascend(1e-4 * len(array), TrajectoryUpdates.max_sweeps, lambda: False)
        details = {"free_energy": ascent.free_energy, "converged": ascent.converged, "sweeps": ascent.sweeps}
        new = FactoredPosterior(model, fit.factors(), details | fit.details(), posterior.info)
        warn_of_problems(new)
        return new

    def choose_dimensions(
        self, dimensions: Iterable[int] | None = None, held_out: float = 0.2, seed: int | None = None
    ) -> RankChoice:
        """Fit each number of dimensions with a share of each trial's neurons held out, and score it on those.

        The choice, in `.rank`, is the lowest number whose log likelihood is within two standard errors, plus 1, of the
        best. By default the numbers run from 1 to the model's own. The table's `gain` is the score above that of the
        same fit's average over trials. You are warned unless it is clear, as even pure noise is given one dimension.
        """
        rng, recorded = np.random.default_rng(seed), self.recorded
        hidden = hidden_neurons(recorded, held_out, rng)[recorded]
        train, test = self.subset(~hidden), self.subset(hidden)
        gains = {}

        def score(number: int) -> Array:
            model = train.with_dimensions(number)
            with warnings.catch_warnings(action="ignore", category=SamplingWarning):
                fit = sample(model, seed=int(rng.integers(2**32)), progress=False)
            means = model.predict(fit)
            own, average = (test._score_of(x, fit) for x in (means, np.broadcast_to(means.mean(axis=0), means.shape)))
            gains[number] = np.sum(own - average), np.std(own - average) * np.sqrt(own.size)
            return own

        candidates = range(1, self.dimensions + 1) if dimensions is None else dimensions
        choice = choose("dimensions", candidates, min(MOST_DIMENSIONS, recorded.shape[1]), score)
        choice.table[["gain", "gain_se"]] = [gains[number] for number in choice.table.index]
        if not trials_differ(choice):
            warnings.warn(NO_DIFFERENCE, ModelWarning, stacklevel=2)
        return choice


def trials_differ(choice: RankChoice) -> bool:
    """Whether the chosen trajectories predict held-out neurons clearly better than their average does."""
    gain, se = choice.table.loc[choice.rank, ["gain", "gain_se"]]
    return bool(is_clear(gain, se))
