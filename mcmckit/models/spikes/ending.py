"""Trials that the decision ends: a step or a bound's crossing is the choice, and the response follows after a delay.

The delay is log-logistic, with the median `delay` in seconds and the scale `delay_spread` for its logarithm. With
probability `lapse` the response is the other choice. A trial that lasts until the deadline has had no response yet.
"""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import Beta
from mcmckit.graph.distributions.positive import LogNormal
from mcmckit.graph.expression import Expr
from mcmckit.models.spikes.priors import mean_duration
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.trials import SpikeTrials

PARAMETERS = ("delay", "delay_spread", "lapse")
HORIZON = 3
"""Without a deadline, a simulated trial is cut off at this many times the length of the longest real one."""
LATE = 0.2
"""The stretch at the end of a trial, in seconds, that shows which choice a unit prefers."""


@dataclasses.dataclass(frozen=True)
class Ending:
    """How trials end. It is settled from the data once, and then kept for subsets, simulated data and saved fits."""

    deadline: int | None
    """The length in bins of a trial with no response."""
    up: int
    """The index in `trials.choices` of the choice that the upper bound stands for."""
    horizon: int
    """The length in bins at which a simulated trial is cut off."""

    @classmethod
    def of(cls, trials: SpikeTrials, deadline: float | None, unit: int = 0) -> Self:
        """Settle the ending of these trials. "Up" is the choice that `unit` prefers."""
        if deadline is not None and not (isinstance(deadline, int | float) and trials.bin_width <= deadline < np.inf):
            raise ValueError(f"deadline must be the window's greatest length, in seconds, not {deadline!r}.")
        bins = None if deadline is None else int(deadline / trials.bin_width + 1e-6)
        cls(bins, 0, 0).check(trials)
        return cls(bins, int(preferences(trials)[unit] >= 0), bins or HORIZON * int(trials.lengths.max()))

    def check(self, trials: SpikeTrials) -> None:
        """Refuse trials whose ending the model can't describe."""
        if trials.choice is None:
            raise ValueError(
                "A model of the trials' ending needs each trial's choice. Give `choice` to SpikeTrials.from_counts or "
                "to the recording's trials(), or --choice COLUMN to the command."
            )
        if len(trials.choices) != 2:
            raise ValueError(f"The model has two choices, but the trials have {trials.choices[:10]}. Keep two.")
        if self.deadline and (late := trials.lengths > self.deadline).any():
            raise ValueError(f"Trial {trials.ids[late.argmax()]} lasts beyond the deadline. End its window there.")
        if (absent := (trials.choice < 0) & ~self.timed_out(trials)).any():
            raise ValueError(
                f"Trial {trials.ids[absent.argmax()]} has no choice (missing in {absent.sum()} of {len(trials)}). "
                "Leave such trials out (--where), or give the `deadline` (--deadline) at which they ran out of time."
            )

    def timed_out(self, trials: SpikeTrials) -> Array:
        return trials.lengths >= (self.deadline or np.inf)

    def went_up(self, trials: SpikeTrials) -> Array:
        return np.asarray(trials.choice == self.up)

    def final_rates(self, trials: SpikeTrials) -> Array:
        """The mean rates just before the response, for the choice "down" and then for the choice "up"."""
        return late_rates(trials)[[1 - self.up, self.up]].squeeze()

    def if_reached(self, values: Mapping[str, Expr], trials: SpikeTrials, trial: Array, decided: Array) -> Expr:
        """`LatticeArguments.if_reached`, for blocks that lie in `trial` and whose decision comes after `decided` bins.

        The delay is rounded to whole bins, and a trial that would end before its first bin lasts for one.
        """
        lengths = trials.lengths[trial]
        seconds = (np.arange((lengths - decided).max() + 1) + 0.5) * trials.bin_width
        longer = ops.sigmoid((ops.log(values["delay"]) - np.log(seconds)) / values["delay_spread"])
        at_least, timed_out = functions.concatenate([np.ones(1), longer]), self.timed_out(trials)[trial]
        timing = at_least[np.where(lengths > 1, lengths - decided, 0)] - longer[lengths - decided] * (1.0 - timed_out)
        agrees = np.arange(2)[:, None] == self.went_up(trials)[trial]
        return timing * functions.stack([values["lapse"], 1 - values["lapse"], 1.0])[np.where(timed_out, 2, agrees)]

    def draw(
        self, values: Mapping[str, Array], decided: Array, up: Array, width: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw the lengths and choices (draw, trial) that follow decisions made after `decided` bins."""
        delay, spread, lapse = (values[name][:, None] for name in PARAMETERS)
        waited = np.exp(np.minimum(np.log(delay / width) + spread * rng.logistic(size=up.shape), 30))
        lengths = np.clip(decided + np.round(waited), 1, self.horizon).astype(int)
        choice = np.where(up ^ (rng.random(up.shape) < lapse), self.up, 1 - self.up)
        return lengths, np.where(lengths == self.deadline, -1, choice)


def ending_priors(trials: SpikeTrials) -> dict[str, Distribution]:
    return {
        "delay": LogNormal(log_mean=np.log(mean_duration(trials) / 5), log_sd=1.5),
        "delay_spread": LogNormal(log_mean=np.log(0.3), log_sd=0.5),
        "lapse": Beta(alpha=1.5, beta=25),
    }


def late_rates(trials: SpikeTrials) -> Array:
    """The mean rates (choice, unit) just before the response."""
    late = (trials.lengths[trials.bin_trial] - trials.bin_number) * trials.bin_width <= max(LATE, trials.bin_width)
    masks = [late & (np.asarray(trials.choice)[trials.bin_trial] == choice) for choice in (0, 1)]
    return np.array([(trials.counts[mask].sum(axis=0) + 0.5) / (mask.sum() + 1) for mask in masks]) / trials.bin_width


def preferences(trials: SpikeTrials) -> Array:
    """How much more each unit fires before the second choice than before the first, in units of its noise."""
    return np.diff(np.sqrt(late_rates(trials)), axis=0)[0]
