"""What a spike fit says of each trial, as tables that carry the trials' own ids. Times run from the window's start."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.diagnostics.intervals import check_prob, hdi
from mcmckit.models.spikes.base import spike_model_of
from mcmckit.models.spikes.constant import ConstantRate
from mcmckit.models.spikes.stepping import Stepping
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.posterior import Posterior
from mcmckit.recordings.trials import SpikeTrials

LEAST_CHANCE = 0.05
"""A trial that is less likely than this to hold the event gets no time for it."""


def event_table(posterior: Posterior, draws: int = 200, prob: float = 0.95) -> pd.DataFrame:
    """Each trial's step, or its arrival at a bound: one row per trial.

    `p_up`, `p_down` and `p_none` are the probabilities that it went up, went down, or did not happen in the window,
    and `direction` is the likeliest of the three. `time` is the posterior median in seconds, given that it happened,
    and `time_low` and `time_high` are the ends of its HDI. `row` is the trial's position among those that were read.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.Stepping(mk.simulate_cell("stepping", 40, seed=1)), seed=1)
    >>> list(event_table(post))[3:]
    ['direction', 'p_up', 'p_down', 'p_none', 'time', 'time_low', 'time_high']
    """
    check_prob(prob)
    model, pooled = spike_model_of(posterior).bin_by_bin(), posterior.pooled(whole("draws", draws, 1))
    trials = model.trials
    if isinstance(model, ConstantRate):
        raise ValueError(f"A {type(model).__name__} has no step and no bound: use a stepping or a ramping fit.")
    if isinstance(model, Stepping):
        down, up = model.steps(pooled)
    else:
        states = np.array([one.state for one in model.hidden_draws(pooled, np.random.default_rng(posterior.seed))])
        shares = (trials.padded((states == side).mean(axis=0)) for side in (-1, 1))
        down, up = (np.nan_to_num(np.diff(share, axis=1, prepend=0)) for share in shares)
    chances = np.array([up.sum(axis=1), down.sum(axis=1), np.maximum(1 - (up + down).sum(axis=1), 0)])
    times = _seconds([_median_and_hdi(row, prob) for row in up + down], trials)
    table = {"row": trials.rows, "condition": np.array(trials.conditions)[trials.condition]}
    table |= {"duration": _seconds(trials.lengths, trials)}
    table |= {"direction": np.array(["up", "down", "none"])[chances.argmax(axis=0)]}
    table |= dict(zip(["p_up", "p_down", "p_none", "time", "time_low", "time_high"], [*chances, *times.T]))
    return pd.DataFrame(table, pd.Index(trials.ids, name="trial"))


def _seconds(bins: ArrayLike, trials: SpikeTrials) -> Array:
    """Convert bins to seconds, rounded so that 35 bins of 0.01 s equal 0.35."""
    return (np.asarray(bins) * trials.bin_width).round(9)


def _median_and_hdi(chance: Array, prob: float) -> list[float]:
    """Find an event's median bin and the ends of its HDI, from its probability in each bin."""
    if chance.sum() < LEAST_CHANCE:
        return [np.nan] * 3
    before = np.append(0, np.cumsum(chance) / chance.sum())
    last = np.searchsorted(before, before[:-1] + prob - 1e-9) - 1
    first = np.where(last < chance.size, last - np.arange(chance.size), np.inf).argmin()
    return [np.searchsorted(before, 0.5) - 1.0, float(first), last[first]]


def rate_table(posterior: Posterior, draws: int = 200, prob: float = 0.95) -> pd.DataFrame:
    """Each trial's rate through time, with its HDI: one row per trial, bin and unit.

    The rate is in spikes/s, at the bin's middle. It includes the trial's gain, and leaves out the spike history.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.Stepping(mk.simulate_cell("stepping", 40, seed=1)), seed=1)
    >>> list(rate_table(post, draws=40))
    ['trial', 'row', 'unit', 'time', 'count', 'rate', 'rate_low', 'rate_high']
    """
    check_prob(prob)
    model, pooled = spike_model_of(posterior).bin_by_bin(), posterior.pooled(whole("draws", draws, 1))
    trials, units = model.trials, len(model.trials.units)
    require_memory(8.0 * draws * trials.counts.size, f"Keeping {draws} draws of each bin's rate")
    paths = model.hidden_draws(pooled, np.random.default_rng(posterior.seed))
    rates = np.array([hidden.rate.ravel().astype(np.float32) for hidden in paths])
    low, high = hdi(rates[None], prob).T
    trial = np.repeat(trials.bin_trial, units)
    table = {"trial": pd.Index(trials.ids)[trial], "row": trials.rows[trial], "unit": trials.units * len(trials.counts)}
    table |= {"time": np.repeat(_seconds(trials.bin_number + 0.5, trials), units)}
    table |= {"count": trials.counts.ravel(), "rate": rates.mean(axis=0)}
    return pd.DataFrame(table | {"rate_low": low, "rate_high": high})
