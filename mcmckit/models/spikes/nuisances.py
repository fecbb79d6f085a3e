"""What real neurons do besides stepping or ramping. The full models all share it.

A bin's drive is θ = rate × bin width × slow gain × trial's gain × history factor × exp(-dispersion / 2). Its count y
has the generalised Poisson distribution (Consul and Jain 1973), P(y) = θ (θ + λy)^(y - 1) exp(-θ - λy) / y!.
If `dispersion` is positive, λ = 1 - exp(-dispersion / 2): each spike sets off λ more, and the Fano factor is
exp(dispersion) at any rate. If it is negative, λ = θ × `refractory`, which acts like a dead time after each spike.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import gammaln, softmax

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.positive import Gamma
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr, constant
from mcmckit.models.spikes.lattice import Lattice
from mcmckit.models.spikes.priors import mean_rate
from mcmckit.models.spikes.slow_gain import Term, choose_terms, columns
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.compiler.lanes import WIDTH
from mcmckit.recordings.trials import SpikeTrials

USUAL_HISTORY = 0.08
"""For how many seconds a spike affects the rate, by default."""
LEVEL_SPACING = 0.75
LEVELS = LEVEL_SPACING * (np.arange(WIDTH) - (WIDTH - 1) / 2)
LEVEL_CHANCES = softmax(-(LEVELS**2) / 2)
"""A trial's log gain is `trial_gain_sd` times one of the levels, which have a Gaussian's probabilities."""
NEUTRAL = {"trial_gain_sd": 0.1, "slow_gain": 0.0, "dispersion": 0.0, "history": 0.0}


class Factors(NamedTuple):
    """The nuisances, in the form that the likelihood and the simulator use."""

    gains: Any
    log_scale: Any
    """(trial, unit): the log of θ over the rate, apart from the trial's gain and the history."""
    log_history: Any
    """(unit, kind of bin), for the kinds of `Nuisances.kinds`."""
    burst: Any
    refractory: Any
    """For each unit: λ = burst + refractory × θ. One of the two is zero."""


@dataclasses.dataclass(frozen=True)
class Nuisances:
    """What is settled from the data once, and then kept for subsets, simulated data and saved fits."""

    terms: list[Term]
    count: int
    """How many ranks the order of recording has."""
    history: int
    mean_counts: list[float]
    most_counts: list[int]
    """For each unit. A dead time must leave room for its fullest bin."""

    @classmethod
    def of(cls, trials: SpikeTrials, history: int | None) -> Self:
        """For trials whose `order` is None if it is unknown."""
        terms = [] if trials.order is None else choose_terms(trials, trials.order)
        count = 1 if trials.order is None else int(trials.order.max()) + 1
        history = max(round(USUAL_HISTORY / trials.bin_width), 1) if history is None else history
        means = np.atleast_1d(mean_rate(trials)) * trials.bin_width
        return cls(terms, count, history, means.tolist(), np.maximum(trials.counts.max(axis=0), 3).tolist())

    @functools.cached_property
    def edges(self) -> Array:
        """The windows of the time since the last spike end after so many bins: 1, 2, 4 and so on."""
        return np.unique(np.minimum(2 ** np.arange(self.history.bit_length() + 1), self.history))[: self.history]

    def dimensions(self, per_unit: dict[str, list[str]]) -> dict[str, dict[str, list[str]]]:
        terms = [kind if kind == "trend" else f"{kind} {number}" for kind, number in self.terms]
        lags = [f"{a + 1}-{b}" if a + 1 < b else str(b) for a, b in zip([0, *self.edges], self.edges)]
        axes = {"trial_gain_sd": {}, "slow_gain": per_unit | {"term": terms}, "dispersion": per_unit}
        axes["history"] = per_unit | {"lag": lags}
        return {name: axis for name, axis in axes.items() if all(axis.values())}

    def priors(self) -> dict[str, Distribution]:
        least = -2 * np.divide(self.mean_counts, self.most_counts).squeeze()
        return {
            "trial_gain_sd": Gamma(shape=2, rate=10),
            "slow_gain": Normal(mean=0, sd=1),
            "dispersion": Truncated(distribution=Normal(mean=0, sd=0.4), lower=least),
            "history": Normal(mean=0, sd=0.7),
        }

    def kinds(self, since: Array, seen: Array) -> Array:
        """The kind of a bin that comes so many bins after a spike, when so many bins before it were recorded.

        It is a window; or the next number, for longer than the last window; or the next, for not known.
        """
        unknown = (since > seen) & (seen < self.history)
        return np.where(unknown, len(self.edges) + 1, np.searchsorted(self.edges, since))

    def factors(self, values: Mapping[str, Expr], trials: SpikeTrials) -> Factors:
        """A nuisance that has no value is absent."""
        units, means = len(self.mean_counts), np.array(self.mean_counts)
        half = values.get("dispersion", constant(np.zeros(units))).reshape(units) / 2
        log_scale = np.full((len(trials), units), np.log(trials.bin_width)) - half
        if "slow_gain" in values:
            design = columns(self.terms, np.asarray(trials.order), self.count)
            log_scale = log_scale + functions.stack([design @ row for row in values["slow_gain"].reshape(units, -1)]).T
        log_history = constant(np.zeros((units, len(self.edges) + 2)))
        if "history" in values:
            # The factor is centred on the intervals of a Poisson cell, so that a rate stays close to a mean rate.
            history = values["history"].reshape(units, -1)
            shares = -np.diff(np.exp(-np.outer(means, [0, *self.edges])))
            centre, zero = (history * shares).sum(axis=1, keepdims=True), np.zeros((units, 1))
            log_history = functions.concatenate([history - centre, -centre, zero], axis=1)
        gains = ops.exp(values.get("trial_gain_sd", constant(0.0)) * LEVELS)
        burst, refractory = -ops.expm1(-functions.maximum(half, 0)), functions.minimum(half, 0) / means
        return Factors(gains, log_scale, log_history, burst, refractory)


def since_last_spike(trials: SpikeTrials) -> Array:
    """(bin, unit): how many bins ago the unit last fired, in the trial or in `before`. Infinity if it has not."""
    times = np.arange(-trials.before.shape[1], trials.lengths.max())[:, None]
    fired = np.concatenate([trials.before, trials.padded(trials.counts)], axis=1) > 0
    last = np.maximum.accumulate(np.where(fired, times, -np.inf), axis=1)
    last = np.concatenate([np.full_like(last[:, :1], -np.inf), last[:, :-1]], axis=1)
    return (times - last)[trials.bin_trial, trials.bin_number + trials.before.shape[1]]


class BlockedCounts:
    """The counts in blocks of bins. Spikes are listed by track, and then by block."""

    def __init__(self, trials: SpikeTrials, nuisances: Nuisances, lattice: Lattice, track_of: Array) -> None:
        stride, blocks = lattice.stride, lattice.blocks_in(trials.lengths)
        self.trials, self.track_of = trials, track_of
        self.nuisances, self.stride = nuisances, stride
        self.starts = np.append(0, np.cumsum(blocks))
        self.trial = np.repeat(np.arange(len(trials)), blocks)
        self.bin_block = self.starts[trials.bin_trial] + trials.bin_number // stride
        self.kind = nuisances.kinds(since_last_spike(trials), (trials.bin_number + trials.before.shape[1])[:, None])
        self.kind_count = len(nuisances.edges) + 2

        bins, units = np.nonzero(trials.counts)
        by_track = np.argsort(track_of[units], kind="stable")
        bins, units = bins[by_track], units[by_track]
        counts = trials.counts[bins, units]
        self.spike_bin, self.spike_unit = np.repeat(bins, counts), np.repeat(units, counts)
        # A bin's first spike has the factor θ, and each other one θ + λy.
        self.followers = np.delete(np.arange(counts.sum()), np.cumsum(counts) - counts)
        block = self.bin_block[self.spike_bin]
        cells = block * len(trials.units) + self.spike_unit
        rough = np.bincount(cells)[cells] / (np.bincount(self.bin_block)[block] * trials.bin_width)
        rough[self.followers] += 0.2 * np.repeat(counts, counts)[self.followers] / trials.bin_width
        self.spike_scale = np.e / rough

    def spike_starts(self, track: int) -> Array:
        """Where each block's spikes begin, among one track's."""
        keys = self.track_of[self.spike_unit] * self.trial.size + self.bin_block[self.spike_bin]
        return np.searchsorted(keys, track * self.trial.size + np.arange(self.trial.size + 1))

    def _tally(self, rows: Array, count: int, unit: int, weights: Any = None) -> Array:
        """The sums (row, kind) over one unit's bins."""
        size = count * self.kind_count
        return (
            np.bincount(rows * self.kind_count + self.kind[:, unit], weights, size).reshape(-1, self.kind_count) * 1.0
        )

    def exposure(self, f: Factors) -> Expr:
        """The argument of that name in `LatticeArguments`: Σ θ (1 + refractory × y) / rate, over a block's bins."""
        history, each = ops.exp(f.log_history), []
        for unit, counts in enumerate(self.trials.counts.T):
            bins, spikes = (self._tally(self.bin_block, self.trial.size, unit, weights) for weights in (None, counts))
            each.append(bins @ history[unit] + spikes @ (history[unit] * f.refractory[unit]))
        return functions.stack(each, axis=1) * ops.exp(f.log_scale)[self.trial]

    def offset(self, f: Factors) -> Expr:
        """The argument of that name in `LatticeArguments`: for a follower, burst × y / (θ / rate)."""
        bins, units = self.spike_bin[self.followers], self.spike_unit[self.followers]
        sizes = (f.burst * ops.exp(-f.log_scale))[self.trials.bin_trial[bins], units] * self.trials.counts[bins, units]
        places = np.zeros(self.spike_bin.size, int)
        places[self.followers] = 1 + np.arange(bins.size)
        return functions.concatenate([np.zeros(1), sizes * ops.exp(-f.log_history)[units, self.kind[bins, units]]])[
            places
        ]

    def shared_terms(self, f: Factors) -> Expr:
        """The part of each trial's log likelihood that no rate enters."""
        trials, trial = self.trials, self.trials.bin_trial
        fixed = np.bincount(trial, gammaln(trials.counts + 1).sum(axis=1))
        fixed += np.bincount(trial[self.spike_bin], np.log(self.spike_scale), len(trials))
        result = ((f.log_scale - f.burst) * np.add.reduceat(trials.counts, trials.starts[:-1])).sum(axis=1) - fixed
        for unit, counts in enumerate(trials.counts.T):
            result = result + self._tally(trial, len(trials), unit, counts) @ f.log_history[unit]
            if (several := np.unique(counts[counts > 1])).size:
                followers = np.array([(y - 1) * np.bincount(trial, counts == y) for y in several]).T
                result = result + followers @ ops.log1p(f.refractory[unit] * several)
        return result


def draw_counts(drive: Array, burst: Array, refractory: Array, rng: np.random.Generator) -> Array:
    """Generalised Poisson counts, by adding up the probabilities of 0, 1, 2, ... until they pass a uniform draw."""
    theta, slope = drive.ravel(), np.broadcast_to(burst + refractory * drive, drive.shape).ravel()
    counts, left = np.zeros(theta.size, int), rng.random(theta.size) - np.exp(-theta)
    going, y = np.flatnonzero(left > 0), 1
    while (going := going[theta[going] + slope[going] * y > 0]).size and y <= 1000:
        total = theta[going] + slope[going] * y
        left[going] -= theta[going] * np.exp((y - 1) * np.log(total) - total - gammaln(y + 1))
        counts[going] = y
        going, y = going[left[going] > 0], y + 1
    return counts.reshape(drive.shape)
