"""Samples of a brain's own noise, with its correlations in space.

Whatever is orthogonal to the design holds only noise. Each such pattern in time gives one map of it. Slow noise is
smoother in space than thermal noise is, so the patterns are cosines near the frequencies of the task.
"""

import numpy as np
from scipy import linalg, ndimage

from mcmckit.models.fmri.experiment import Experiment
from mcmckit.numerics.arrays import Array

BLOCK_CELLS = 2**20
FEWEST_PATTERNS, MOST_PATTERNS, SHARE_OF_SCANS = 48, 128, 0.35
BANDWIDTH = 0.02
"""The task's spectrum is blurred by this many Hz."""


def span(columns: Array, censored: Array) -> Array:
    """An orthonormal basis for some columns within the uncensored scans. It is zero at the others."""
    kept = np.where(censored[:, None], 0, columns)
    return linalg.orth(kept / np.linalg.norm(kept, axis=0).clip(1e-300), 1e-8) * ~censored[:, None]


def without(basis: Array, values: Array) -> Array:
    """What is left of each column once an orthonormal basis is fitted to it."""
    return values - basis @ (basis.T @ values)


def projected(y: Array, patterns: Array, censored: Array) -> Array:
    """patternsᵀ y over the uncensored scans, for patterns that sum to 0. Less its level, y fits single precision."""
    result, step = np.empty((patterns.shape[1], y.shape[1]), np.float32), max(BLOCK_CELLS // len(y), 1)
    left, level = np.ascontiguousarray(patterns.T, np.float32), 1.0 * y[np.argmin(censored)]
    with np.errstate(invalid="ignore", over="ignore"):
        for voxels in (slice(first, first + step) for first in range(0, y.shape[1], step)):
            block = (y[:, voxels] - level[voxels]).astype(np.float32, copy=False)
            block[censored] = 0
            result[:, voxels] = left @ block
    return result


def noise_patterns(experiment: Experiment, task: Array, most: int = MOST_PATTERNS) -> Array:
    """Orthonormal patterns (scan, pattern) that neither the task's columns nor the nuisance columns can make."""
    censored, nuisance = experiment.censored, span(experiment.nuisance, experiment.censored)
    task = without(nuisance, np.where(censored[:, None], 0, task))
    fitted, cosines, powers = np.hstack([nuisance, span(task, censored)]), [], []
    for run in range(len(experiment.times)):
        scans = np.flatnonzero(experiment.run_of_scan == run)
        waves = np.cos(np.pi / len(scans) * np.outer(np.arange(len(scans)) + 0.5, np.arange(len(scans))))
        waves *= ~censored[scans, None] * np.sqrt(2 / len(scans))
        power = np.sum((waves.T @ task[scans]) ** 2 / np.sum(task**2, axis=0).clip(1e-300), axis=1)
        power = ndimage.gaussian_filter1d(power, BANDWIDTH * 2 * len(scans) * experiment.tr)
        free = np.sum((fitted[scans].T @ waves) ** 2, axis=0) < 0.9 * np.sum(waves**2, axis=0)
        cosines += [(scans, wave) for wave in waves.T[free]]
        powers += list(power[free])
    spare = np.sum(~censored) - fitted.shape[1]
    count = min(max(int(SHARE_OF_SCANS * spare), FEWEST_PATTERNS), most, spare, len(cosines))
    patterns = np.zeros((len(censored), count))
    for column, chosen in zip(patterns.T, np.argsort(np.negative(powers), kind="stable")):
        column[cosines[chosen][0]] = cosines[chosen][1]
    # The pivots put any cosine that the others already hold last, where it is dropped.
    patterns, triangle, _ = linalg.qr(without(fitted, patterns), mode="economic", pivoting=True)
    return patterns[:, abs(triangle.diagonal()) > 1e-3]


def noise_maps(y: Array, experiment: Experiment, task: Array, fitted: Array) -> Array:
    """Maps (pattern, voxel) of noise with a mean square of 1 at each fitted voxel. They are 0 at the others."""
    maps = np.where(fitted, projected(y, noise_patterns(experiment, task), experiment.censored), 0)
    # Slower patterns and noisier runs have more variance, and would otherwise stand for all.
    maps /= abs(maps).max(axis=0, initial=1e-35)
    for axis in (0, 1, 0):
        maps /= np.sqrt(np.mean(maps**2, axis=axis, keepdims=True)).clip(1e-35)
    return maps
