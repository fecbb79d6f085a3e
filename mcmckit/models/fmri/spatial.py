"""A spatial prior on a map of effects, with its smoothness learnt (Penny et al. 2005; Sidén et al. 2017).

The prior is exp(-α wᵀ L w / 2), where wᵀ L w sums the squared differences between neighbours. The voxelwise fit gives
estimates b with precisions D. With independent noise, the effects' joint posterior has the precision D + α L. It is
never factorised over the voxels: means come from conjugate gradients, and variances from exact joint draws.

Noise that is smooth does not average away as independent noise does. So D is divided by a `redundancy` c: the noise
variance that truly passes through the posterior mean, over what would pass if the noise were independent. The mean
depends only on the `strength` c α. α is the fixed point of EM, at which the map is as rough as the prior expects,
with the roughness of the true noise in the place of that of independent noise. For independent noise c is 1, and
this is empirical Bayes.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.linalg import blas
from scipy.sparse.csgraph import connected_components

from mcmckit.models.fmri.grid import Grid
from mcmckit.numerics.arrays import Array

WEAKEST, STRONGEST = 1e-3, 16.0
"""Bounds on the strength, in units of the median precision. At the second, the mean reaches over about 4 voxels."""
TOLERANCE, MOST_STEPS = 2e-3, 500
PROBE_CELLS, DRAW_CELLS, SOLVED_CELLS = 1e5, 5e5, 2**18
"""A large map needs few probes for its sums, and can afford few draws."""
NOISE_MAPS = 64
"""This many of the maps of noise are passed through the posterior mean."""


class SpatialFit(NamedTuple):
    """The posterior mean and sd, the prior's α, the redundancy c, and what the mean makes of each map of noise."""

    effect: Array
    sd: Array
    precision: float
    redundancy: float
    noise: Array


def differences(grid: Grid, fitted: Array) -> sparse.csr_array:
    """(pair, fitted voxel): the differences between neighbours over their distances. L is its square."""
    after = grid.neighbours(np.eye(3, dtype=int))
    first, axis = np.nonzero((after >= 0) & fitted[after] & fitted[:, None])
    weights, pairs = grid.voxel_size.min() / grid.voxel_size[axis], np.arange(len(first))
    entries = np.tile(pairs, 2), (np.cumsum(fitted) - 1)[np.concatenate([first, after[first, axis]])]
    return sparse.csr_array((np.concatenate([weights, -weights]), entries), (len(pairs), fitted.sum()), np.float32)


def _conjugate_gradients(matrix: sparse.csr_array, right: Array) -> Array:
    """Solve for the columns as one vector, until the residual is small beside the right side or noise of size 1."""
    solution, residual, direction = np.zeros(right.size, np.float32), right.ravel().copy(), right.ravel().copy()
    squares = residual @ residual
    goal = TOLERANCE**2 * min(float(squares), right.size)
    for _ in range(MOST_STEPS):
        if squares <= goal:
            break
        product = (matrix @ direction.reshape(right.shape)).ravel()
        length = squares / (direction @ product)
        blas.saxpy(direction, solution, a=length)
        blas.saxpy(product, residual, a=-length)
        previous, squares = squares, residual @ residual
        direction *= squares / previous
        direction += residual
    return solution.reshape(right.shape)


def _solve(matrix: sparse.csr_array, right: Array) -> Array:
    """matrix⁻¹ right, scaled to a unit diagonal, and a few columns at a time so that they stay in the cache."""
    scale = sparse.diags_array(matrix.diagonal() ** -0.5, dtype=np.float32)
    scaled, right = sparse.csr_array(scale @ matrix @ scale, dtype=np.float32), scale @ right.astype(np.float32)
    parts = np.array_split(right, max(min(right.size // SOLVED_CELLS, right.shape[1] // 16), 1), axis=1)
    return scale @ np.hstack([_conjugate_gradients(scaled, np.ascontiguousarray(part)) for part in parts])


def spatial_fit(effect: Array, sd: Array, noise: Array, steps: sparse.csr_array, seed: int) -> SpatialFit:
    """From voxelwise estimates, their sds, maps (map, voxel) of noise with a mean square of 1, and `differences`."""
    rng, unit, voxels = np.random.default_rng(seed), np.median(sd), len(effect)
    root, laplacian, centre = (unit / sd)[:, None], steps.T @ steps, np.median(effect)
    data = root**2 * (effect[:, None] - centre) / unit
    probes = int(np.clip(PROBE_CELLS / voxels, 3, len(noise)))
    white = rng.choice([-1.0, 1.0], (voxels, int(np.clip(PROBE_CELLS / voxels, 4, 400))))
    # The prior says nothing of the level of each separate piece of the mask.
    pieces = connected_components(laplacian, directed=False)[0]

    def joint(strength: float) -> sparse.csr_array:
        return sparse.diags_array(root[:, 0] ** 2) + strength * laplacian

    @functools.cache
    def balance(log_strength: float) -> tuple[float, float]:
        """The log of the map's roughness over what the prior expects, and the redundancy."""
        strength = np.exp(log_strength)
        solved = _solve(joint(strength), np.hstack([data, root * noise[:probes].T, root * white]))
        mean, true, independent = np.split(solved, [1, 1 + probes], axis=1)
        redundancy = max(np.mean((root * true) ** 2) / np.mean((root * independent) ** 2), 1.0)
        rough = [np.sum((steps @ part) ** 2) / part.shape[1] for part in (mean, true, independent)]
        found = strength * ((rough[0] - rough[1]) / redundancy + rough[2])
        expected = np.sum(root * white * independent) / white.shape[1] - pieces
        return np.log(max(found, 1e-6) / max(expected, 1e-6)), redundancy

    # The strength rises by steps until the prior would be too tight, since the strong ones take longest to solve.
    levels = np.log([WEAKEST, 0.05, 0.25, 1, 4, STRONGEST])
    above = next((k for k, level in enumerate(levels) if balance(level)[0] > 0), None)
    if above:
        log_strength = optimize.brentq(lambda level: balance(level)[0], levels[above - 1], levels[above], xtol=0.05)
    else:
        log_strength = levels[-1 if above is None else 0]
    strength, redundancy = np.exp(log_strength), balance(log_strength)[1]
    matrix = joint(strength)
    mean, passed = np.split(_solve(matrix, np.hstack([data, root * noise[:NOISE_MAPS].T])), [1], axis=1)

    # A voxel's variance is that given its neighbours, which is known, plus that of its mean given them.
    count, diagonal = int(np.clip(DRAW_CELLS / voxels, 64, 1000)), matrix.diagonal()[:, None]
    signs = (2 * rng.integers(2, size=(voxels + steps.shape[0], count), dtype=np.int8) - 1).astype(np.float32)
    draws = _solve(matrix, root * signs[:voxels] + np.sqrt(strength) * (steps.T @ signs[voxels:]))
    variance = 1 / diagonal[:, 0] + np.mean((draws - matrix @ draws / diagonal) ** 2, axis=1)
    sds, precision = unit * np.sqrt(redundancy * variance), strength / redundancy / unit**2
    return SpatialFit(centre + unit * mean[:, 0], sds, precision, redundancy, (unit * passed.T).astype(np.float32))
