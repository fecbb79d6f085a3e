"""`TimeWarp`: one response that every trial plays on its own clock (Williams et al. 2020, Neuron 105)."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.interface.conditionals import Conditionals
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Description
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.models.population import warps
from mcmckit.models.population.shift_fit import ShiftUpdates
from mcmckit.models.population.warp_chains import WarpConditionals
from mcmckit.models.population.warp_model import WarpModel
from mcmckit.models.population.warp_validation import left_out_scores
from mcmckit.numerics.arguments import as_array, whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.samplers.gibbs import Gibbs
from mcmckit.sampling.sample import sample

if TYPE_CHECKING:
    import pandas as pd

ALIGNING_DRAWS = 200
FEWEST_FOR_MEAN_FIELD = 10
"""With fewer trials, the doubt about the templates is too large for mean field to follow."""


class Validation(NamedTuple):
    """The rise in held-out log likelihood that aligning brings, its standard error, and a table by neuron."""

    gain: float
    se: float
    table: "pd.DataFrame"


class TimeWarp(WarpModel):
    """Poisson counts from a smooth template for each neuron, with a warp of time and a gain for each trial.

    Moving every warp one way and the templates the other changes nothing, so the fit reports warps
    relative to the average trial:

    - `shift` (trial): the delay in bins, positive where the response comes late;
    - `stretch` (trial, segment): how many times slower the response plays, unless the kind is "shift";
    - `gain` (trial): what multiplies all the trial's rates, with a mean of 1;
    - `template` (time, neuron): the expected count in each bin of the average trial.

    Shifts of 10 or more trials are fitted by `MeanField`. Fewer trials, and the other kinds, get `Gibbs`, which is
    exact. An observation, for criteria and cross-validation, is one neuron on one trial.

    Parameters
    ----------
    counts : array (trial, time, neuron)
    kind : "shift", "linear" or "piecewise"
    segments : int, optional
        The number of equal parts in a piecewise-linear warp. By default, 3.
    spacing : float, optional
        The template's resolution, in bins. By default 1, or a hundredth of the window if that is more.
    mask : array (trial, neuron), optional
        True where a neuron is observed on a trial. Other counts are never read.
    priors : dict, optional
        Other arguments for the half-normal priors of `shift_sd`, `stretch_sd`, `gain_sd` and `amplitude`.
    labels : dict, optional
        Names along the axes "trial", "time" and "neuron".
    gain : bool
        If false, every trial has a gain of 1.

    Examples
    --------
    >>> import mcmckit as mk
    >>> rng = np.random.default_rng(0)
    >>> late = rng.normal(0, 2, 20)
    >>> rate = 0.2 + 2 * np.exp(-((np.arange(30) - 15 - late[:, None]) ** 2) / 18)
    >>> post = mk.sample(TimeWarp(rng.poisson(rate[:, :, None], (20, 30, 5))), seed=1)
    >>> bool(np.corrcoef(post.mean("shift"), late)[0, 1] > 0.9)
    True
    """

    hidden = frozenset({"delay", "log_stretch", "log_rate", "amplitude", "raw_gain"})

    def conditionals(self) -> Conditionals:
        return WarpConditionals(self)

    def mean_field(self) -> MeanFieldView:
        return ShiftUpdates(self)

    def views(self) -> list[str]:
        return ["mean_field", "conditionals"] if self.kind == "shift" else ["conditionals"]

    def default_sampler(self) -> Sampler | None:
        return Gibbs() if len(self.mask) < FEWEST_FOR_MEAN_FIELD else None

    def run_length(self, sampler: Sampler) -> RunLength:
        if sampler.view == "mean_field":
            return sampler.run_length
        # A small problem can afford more sweeps, and with few trials it needs them.
        work = np.count_nonzero(self.counts) + 5 * np.prod(self.parameters["log_rate"])
        return RunLength(draws=600, warmup=600, thin=int(np.clip(100_000 // work, 4, 8)))

    def _arguments(self) -> Description:
        segments = self.segments if self.kind == "piecewise" else None
        settings = {"kind": self.kind, "segments": segments, "spacing": self.spacing, "labels": self.labels}
        return Description(
            settings | {"gain": self.gain}, {"counts": self.counts, "mask": self.mask, "baseline": self.baseline}
        )

    @classmethod
    def _from_arguments(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        settings = {"gain": False, **settings}
        model = cls(arrays["counts"], mask=arrays["mask"], **settings)
        model.baseline = arrays["baseline"].reshape(model.baseline.shape)
        return model

    def aligned_times(
        self, posterior: Posterior, trial: ArrayLike, time: ArrayLike, start: float = 0.0, bin_width: float = 1.0
    ) -> Array:
        """Spike times on the average trial's clock, as a posterior mean.

        `trial` has each spike's row in the counts. Times are in the units of `start` and `bin_width`,
        which say where the window begins and how it was binned.
        """
        self.check_fit(posterior)
        trial, time = np.broadcast_arrays(as_array("trial", trial), as_array("time", time))
        if not np.isin(trial, np.arange(len(self.mask))).all():
            raise ValueError(f"trial must hold row numbers of the counts, from 0 to {len(self.mask) - 1}.")
        if not (np.isfinite(time).all() and np.isfinite(start) and 0 < bin_width < np.inf):
            raise ValueError("time and start must be finite, and bin_width positive.")
        # A shift is linear in its delay, so the mean delay does for all the draws.
        shifted = self.kind == "shift"
        knots = self.knots({"delay": posterior.mean("delay")[None]} if shifted else posterior.pooled(ALIGNING_DRAWS))
        average, aligned, order = knots.mean(axis=1), np.empty(time.shape), np.argsort(trial, axis=None)
        rows, firsts = np.unique(trial.flat[order].astype(int), return_index=True)
        for row, spikes in zip(rows, np.split(order, firsts[1:])):
            clock, places = np.unique((time.flat[spikes] - start) / bin_width, return_inverse=True)
            on_template = warps.warped(knots[:, row], clock, self.length)
            aligned.flat[spikes] = warps.unwarped(average, on_template, self.length).mean(axis=0)[places]
        return start + bin_width * aligned

    def aligned_bins(self, posterior: Posterior) -> Array:
        """The centre of each bin (trial, time) on the average trial's clock."""
        return self.aligned_times(posterior, np.arange(len(self.mask))[:, None], np.arange(self.length) + 0.5)

    def aligned_counts(self, posterior: Posterior) -> Array:
        """The counts with each spike moved to its aligned bin. None is copied; those that leave the window are lost.

        It is a masked array. Bins that alignment vacates are masked, and so are neurons that were not recorded.
        """
        target = np.floor(self.aligned_bins(posterior)).astype(int)
        trial, time = np.nonzero((target >= 0) & (target < self.length))
        aligned = np.zeros_like(self.counts)
        np.add.at(aligned, (trial, target[trial, time]), self.counts[trial, time])
        vacated = (np.arange(self.length) < target[:, :1]) | (np.arange(self.length) > target[:, -1:])
        return np.ma.masked_array(aligned, vacated[:, :, None] | ~self.mask[:, None])

    def validate(self, folds: int = 3, seed: int | None = None, **settings: Any) -> Validation:
        """Fit the warps without each fold of the neurons in turn, and see whether they help to predict that fold.

        `settings` go to `sample`. Only the warps' means are used, so a Gibbs fit is by default one short chain.
        """
        import pandas as pd

        neurons, rng = self.mask.shape[1], np.random.default_rng(seed)
        if neurons < 2:
            raise ValueError("Validating on held-out neurons takes 2 or more neurons.")
        fold = rng.permutation(neurons) % whole("folds", folds, 2, neurons)
        settings = {"chains": 1, "draws": 150, "warmup": 200, "thin": 2, "progress": False} | settings
        clock, gain = np.tile(np.arange(self.length) + 0.5, (len(self.mask), 1)), np.empty(self.mask.shape)
        for held_out in fold == np.arange(folds)[:, None]:
            with warnings.catch_warnings(action="ignore", category=SamplingWarning):
                fit = sample(self.subset((self.mask & ~held_out)[self.mask]), seed=int(rng.integers(2**32)), **settings)
            aligned = np.clip(self.aligned_bins(fit), -self.margin, self.length + self.margin)
            gain[:, held_out] = self._left_out(held_out, aligned) - self._left_out(held_out, clock)
        spikes = self.counts.sum(axis=(0, 1))
        table = {"fold": fold, "spikes": spikes, "gain": gain.sum(axis=0), "se": gain.std(axis=0) * len(gain) ** 0.5}
        table["bits_per_spike"] = table["gain"] / np.log(2) / np.maximum(spikes, 1)
        index = pd.Index(self.labels["neuron"], name="neuron")
        return Validation(
            float(gain.sum()), float(gain.sum(axis=1).std() * len(gain) ** 0.5), pd.DataFrame(table, index)
        )

    def _left_out(self, neurons: Array, times: Array) -> Array:
        """The scores (trial, neuron) of some neurons' bins at these times, each at the smoothing that suits it."""
        places = (times // self.spacing).astype(int)
        scores = left_out_scores(self.counts[..., neurons], self.mask[:, neurons], places)
        return scores[scores.sum(axis=1).argmax(axis=0), :, np.arange(neurons.sum())].T
