"""Simulating the full spike models, for many draws of the parameters at once. Every array's first axis is the draw."""

import numpy as np
from scipy.special import gammaln

from mcmckit.models.spikes.blocked_counts import BlockedCounts
from mcmckit.models.spikes.counts import HIGHEST_RATE
from mcmckit.models.spikes.lattice import Lattice
from mcmckit.models.spikes.lattice_kernels import DOWN, UP
from mcmckit.models.spikes.nuisances import LEVEL_CHANCES, Factors
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory


def draw_entries(lattice: Lattice, exits: Array, condition: Array, rng: np.random.Generator) -> Array:
    """Draw paths (draw, track, trial, block) through the lattice, for exits (draw, track, bound, entry)."""
    shape = (*exits.shape[:2], len(condition))
    require_memory(4.0 * np.prod(shape) * lattice.reach.size, "The simulated paths")
    entries = np.empty((*shape, lattice.reach.size), np.int32)
    node, entry = np.zeros(shape, int), np.full(shape, UP + 1)
    for time, (reach, sideways) in enumerate(zip(lattice.reach, lattice.sideways)):
        move, leave = rng.random((2, *shape))
        node = np.clip(node + (move < sideways) - (move > 1 - sideways), -reach, reach)
        # Past its condition's longest trial, a path is never read.
        free = np.minimum(lattice.centres[condition, time] + node, exits.shape[-1] - 1)
        falls, rises = (np.take_along_axis(exits[:, :, bound], free, axis=2) for bound in (DOWN, UP))
        moved = np.where(leave < falls, DOWN, np.where(leave < falls + rises, UP, free))
        entry = entries[..., time] = np.where(entry > UP, moved, entry)
    return entries


def first_decision(entries: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Find the block (draw, trial) of the first arrival at a bound, and whether it was up.

    A path that never arrives gets the number of blocks, and a random direction.
    """
    blocks, coin = (entries > UP).sum(axis=-1), rng.random(entries.shape[::2]) < 0.5
    if entries.shape[1] == 1:
        return blocks[:, 0], np.where(entries[:, 0, :, -1] > UP, coin, entries[:, 0, :, -1] == UP)
    return blocks.min(axis=1), np.where(blocks[:, UP] == blocks[:, DOWN], coin, blocks[:, UP] < blocks[:, DOWN])


def draw_counts(drive: Array, burst: Array, refractory: Array, rng: np.random.Generator) -> Array:
    """Draw generalised Poisson counts: add up the probabilities of 0, 1, 2, ... until they pass a uniform draw."""
    theta, slope = drive.ravel(), np.broadcast_to(burst + refractory * drive, drive.shape).ravel()
    counts, left = np.zeros(theta.size, int), rng.random(theta.size) - np.exp(-theta)
    going, y = np.flatnonzero(left > 0), 1
    while (going := going[theta[going] + slope[going] * y > 0]).size and y <= 1000:
        total = theta[going] + slope[going] * y
        left[going] -= theta[going] * np.exp((y - 1) * np.log(total) - total - gammaln(y + 1))
        counts[going] = y
        going, y = going[left[going] > 0], y + 1
    return counts.reshape(drive.shape)


def draw_spikes(
    blocked: BlockedCounts, rate: Array, entries: Array, lengths: Array, f: Factors, rng: np.random.Generator
) -> list[Array]:
    """Draw counts (bin, unit), for rates (draw, entry, unit) and trials of these lengths (draw, trial)."""
    before, units = blocked.trials.before, np.arange(rate.shape[-1])
    require_memory(16.0 * lengths.sum() * units.size, "The simulated counts")
    gain = np.take_along_axis(f.gains, rng.choice(LEVEL_CHANCES.size, lengths.shape, p=LEVEL_CHANCES), axis=1)
    scale, history = gain[..., None] * np.exp(f.log_scale), np.exp(f.log_history)
    ago = np.where(before > 0, np.arange(before.shape[1], 0, -1)[:, None], np.inf).min(axis=1, initial=np.inf)
    since, firsts = np.tile(ago, (len(lengths), 1, 1)), (lengths.cumsum() - lengths.ravel()).reshape(lengths.shape)
    counts = np.zeros((lengths.sum(), units.size), int)
    for time in range(lengths.max()):
        draw, trial = np.nonzero(lengths > time)
        rows, waited = draw[:, None], since[draw, trial]
        entry = entries[draw, :, trial, time // blocked.stride][:, blocked.track_of]
        kind = blocked.nuisances.kinds(waited, np.array(time + before.shape[1]))
        drive = rate[rows, entry, units] * scale[draw, trial] * history[rows, units, kind]
        fired = draw_counts(
            np.minimum(drive, HIGHEST_RATE * blocked.trials.bin_width), f.burst[draw], f.refractory[draw], rng
        )
        counts[firsts[draw, trial] + time], since[draw, trial] = fired, np.where(fired, 1, waited + 1)
    return np.split(counts, firsts[1:, 0])
