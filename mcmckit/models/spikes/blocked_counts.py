"""The spikes of a full model, gathered into the lattice's blocks, and the terms that the nuisances give each block."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.expression import Expr
from mcmckit.models.spikes.lattice import Lattice
from mcmckit.models.spikes.nuisances import Factors, Nuisances
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.trials import SpikeTrials


def since_last_spike(trials: SpikeTrials) -> Array:
    """For each (bin, unit), count the bins since the last spike, in the trial or in `before`. Without one it is inf."""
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
        """Find where each block's spikes begin, in the list of one track's spikes."""
        keys = self.track_of[self.spike_unit] * self.trial.size + self.bin_block[self.spike_bin]
        return np.searchsorted(keys, track * self.trial.size + np.arange(self.trial.size + 1))

    def _tally(self, rows: Array, count: int, unit: int, weights: Any = None) -> Array:
        """Sum over one unit's bins, by row and by kind of bin."""
        size = count * self.kind_count
        return (
            np.bincount(rows * self.kind_count + self.kind[:, unit], weights, size).reshape(-1, self.kind_count) * 1.0
        )

    def exposure(self, f: Factors) -> Expr:
        """`LatticeArguments.exposure`, which is Σ θ (1 + refractory × y) / rate over a block's bins."""
        history, each = ops.exp(f.log_history), []
        for unit, counts in enumerate(self.trials.counts.T):
            bins, spikes = (self._tally(self.bin_block, self.trial.size, unit, weights) for weights in (None, counts))
            each.append(bins @ history[unit] + spikes @ (history[unit] * f.refractory[unit]))
        return functions.stack(each, axis=1) * ops.exp(f.log_scale)[self.trial]

    def offset(self, f: Factors) -> Expr:
        """`LatticeArguments.offset`, which is 0 for a bin's first spike and burst × y / (θ / rate) for the others."""
        bins, units = self.spike_bin[self.followers], self.spike_unit[self.followers]
        sizes = (f.burst * ops.exp(-f.log_scale))[self.trials.bin_trial[bins], units] * self.trials.counts[bins, units]
        places = np.zeros(self.spike_bin.size, int)
        places[self.followers] = 1 + np.arange(bins.size)
        sizes = sizes * ops.exp(-f.log_history)[units, self.kind[bins, units]]
        return functions.concatenate([np.zeros(1), sizes])[places]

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
