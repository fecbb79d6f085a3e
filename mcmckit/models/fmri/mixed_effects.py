"""The posterior of a robust mixed-effects model, for one voxel at a time.

    effect[i] = X[i] · coefficients + √(sd[i]² + (spread[i] × between_sd)²) × error[i]

An error is standard normal or, for one subject in twenty, a wide Cauchy variable (compare Woolrich 2008).

The coefficients have a flat prior, and `between_sd` a half-Cauchy one. Given `between_sd`, reweighted least squares
finds the coefficients' mode, and importance sampling around it finds their moments. A grid over `between_sd` does
the rest. It is walked downwards, since a wide model has one mode, which is then followed as the model narrows.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from mcmckit.numerics.arrays import Array, Matrix, Tensor, Vector
from mcmckit.numerics.compiler.record import Record, zeros
from mcmckit.numerics.elementary import exp
from mcmckit.numerics.jit import inline, kernel
from mcmckit.numerics.linalg import cholesky, copy, solve_lower, solve_lower_transposed
from mcmckit.numerics.threads import run_jobs

OUTLIER_CHANCE, OUTLIER_SCALE = 0.05, 3.0
PROPOSAL_DEGREES, POINT_SETS = 8.0, 8
NEGLIGIBLE = 9.0
"""The grid ends where the log density has fallen so far below its peak."""
TURN_WORK = 2e4


class Problem(Record):
    """The data in units of each voxel's typical sd, the importance sampler's points, and the results."""

    X: Matrix
    spread: Vector
    effects: Matrix
    variances: Matrix
    """(voxel, subject)"""
    prior_scale: Vector
    points: Tensor
    """(set, coefficient, point). Successive steps of the grid use different sets, so their errors average out."""
    log_proposal: Matrix
    mean: Matrix
    """It starts as the least-squares estimate."""
    covariance: Tensor
    between_sd: Vector


class Work(Record):
    precisions: Vector
    mode: Vector
    root: Matrix
    """The Cholesky factor of the proposal's precision."""
    offsets: Matrix
    """(coefficient, point): the proposed coefficients, less the mode."""
    errors: Vector
    product: Vector
    log_weights: Vector
    first: Vector
    second: Matrix


@inline
def densities(squared_error: float) -> tuple[float, float]:
    """The joint density of an error and its being ordinary, and of the error and its being an outlier's."""
    ordinary = (1 - OUTLIER_CHANCE) / np.sqrt(2 * np.pi) * exp(-0.5 * squared_error)
    return ordinary, OUTLIER_CHANCE * OUTLIER_SCALE / np.pi / (OUTLIER_SCALE**2 + squared_error)


@inline
def weight_of(squared_error: float) -> float:
    """The share of its precision that a subject keeps: near 1 for an ordinary error, and near 0 for an outlier's."""
    ordinary, outlying = densities(squared_error)
    return (ordinary + 2 * outlying / (OUTLIER_SCALE**2 + squared_error)) / (ordinary + outlying)


@kernel
def weights_of(errors: Matrix) -> Matrix:
    weights = np.empty_like(errors)
    for voxel in range(len(errors)):
        for i in range(errors.shape[1]):
            weights[voxel, i] = weight_of(errors[voxel, i] ** 2)
    return weights


@kernel
def find_mode(p: Problem, effects: Vector, w: Work, steps: int) -> None:
    """Steps of reweighted least squares."""
    X, root, mode, target = p.X, w.root, w.mode, w.errors[: w.mode.size]
    for _ in range(steps):
        root.reshape(-1)[:] = 0.0
        target[:] = 0.0
        for i in range(len(X)):
            error = effects[i]
            for j in range(mode.size):
                error -= X[i, j] * mode[j]
            weight = w.precisions[i] * weight_of(w.precisions[i] * error**2)
            for j in range(mode.size):
                target[j] += weight * X[i, j] * effects[i]
                for k in range(j + 1):
                    root[j, k] += weight * X[i, j] * X[i, k]
        cholesky(root)
        solve_lower(root, target)
        solve_lower_transposed(root, target)
        copy(target, mode)


@kernel
def weigh_points(p: Problem, effects: Vector, w: Work, which: int) -> None:
    """Place a set of points around the mode, and find the log of likelihood over proposal density at each."""
    X, root, offsets, errors, product, log_weights = p.X, w.root, w.offsets, w.errors, w.product, w.log_weights
    constant = 0.0
    for j in range(w.mode.size - 1, -1, -1):
        for m in range(product.size):
            rest = p.points[which, j, m]
            for k in range(j + 1, w.mode.size):
                rest -= root[k, j] * offsets[k, m]
            offsets[j, m] = rest / root[j, j]
        constant -= np.log(root[j, j])
    for m in range(product.size):
        log_weights[m], product[m] = constant - p.log_proposal[which, m], 1.0
    scales = 1.0
    for i in range(len(X)):
        errors[:] = effects[i]
        for j in range(w.mode.size):
            for m in range(product.size):
                errors[m] -= X[i, j] * (w.mode[j] + offsets[j, m])
        precision = w.precisions[i]
        for m in range(product.size):
            ordinary, outlying = densities(precision * errors[m] ** 2)
            product[m] *= ordinary + outlying
        scales *= precision
        # One logarithm serves for as many subjects as can't underflow the product.
        if i % 12 == 11 or i == len(X) - 1:
            constant, scales = 0.5 * np.log(scales), 1.0
            for m in range(product.size):
                log_weights[m], product[m] = log_weights[m] + constant + np.log(product[m]), 1.0


@kernel
def fit_voxel(p: Problem, voxel: int, w: Work) -> None:
    """The grid is even in asinh(between_sd), which is linear near 0 and logarithmic far from it."""
    effects, variances, start, scale = p.effects[voxel], p.variances[voxel], p.mean[voxel], p.prior_scale[voxel]
    size, spare = start.size, len(p.X) - start.size
    step, first, second = min(0.3, 1 / np.sqrt(spare)), w.first, w.second
    top = int(np.arcsinh(scale / p.spread.min() * np.exp(6 / np.sqrt(spare))) / step)
    copy(start, w.mode)
    first[:] = 0.0
    second.reshape(-1)[:] = 0.0
    peak, total, total_sd = -np.inf, 0.0, 0.0
    for place in range(top, -1, -1):
        between = np.sinh((place + 0.5) * step)
        for i in range(effects.size):
            w.precisions[i] = 1 / (variances[i] + (p.spread[i] * between) ** 2)
        find_mode(p, effects, w, 3)
        weigh_points(p, effects, w, place % POINT_SETS)
        log_prior = np.log(np.sqrt(1 + between**2) / (1 + (between / scale) ** 2))
        highest = w.log_weights.max() + log_prior
        if highest < peak - NEGLIGIBLE:
            break
        if highest > peak:
            fall, peak = np.exp(peak - highest), highest
            total, total_sd = fall * total, fall * total_sd
            for j in range(size):
                first[j] *= fall
                for k in range(j + 1):
                    second[j, k] *= fall
        for m in range(w.log_weights.size):
            weight = np.exp(w.log_weights[m] + log_prior - peak)
            total, total_sd = total + weight, total_sd + weight * between
            for j in range(size):
                w.errors[j] = w.mode[j] + w.offsets[j, m] - start[j]
                first[j] += weight * w.errors[j]
                for k in range(j + 1):
                    second[j, k] += weight * w.errors[j] * w.errors[k]
    p.between_sd[voxel] = total_sd / total
    for j in range(size):
        start[j] += first[j] / total
        for k in range(j + 1):
            p.covariance[voxel, j, k] = p.covariance[voxel, k, j] = (second[j, k] - first[j] * first[k] / total) / total


@kernel
def fit_some(p: Problem, w: Work, first: int, last: int) -> None:
    for voxel in range(first, last):
        fit_voxel(p, voxel, w)


@functools.cache
def _points(size: int) -> tuple[Array, Array]:
    """Evenly spread points of a multivariate t distribution, a little wider than the mode suggests, in opposite
    pairs; and their log densities.
    """
    half = 8 if size < 2 else 16 if size < 3 else 32 if size < 6 else 128
    uniform = stats.qmc.Sobol(size + 1, seed=0).random(POINT_SETS * half).reshape(POINT_SETS, half, size + 1)
    points = special.ndtri(uniform[..., 1:]) / np.sqrt(
        stats.chi2.ppf(uniform[..., :1], PROPOSAL_DEGREES) / PROPOSAL_DEGREES
    )
    points = np.concatenate([points, -points], axis=1).mT
    log_density = -(PROPOSAL_DEGREES + size) / 2 * np.log1p(np.sum(points**2, axis=1) / PROPOSAL_DEGREES)
    return 1.1 * points, log_density


class GroupFit(NamedTuple):
    """For each voxel: the coefficients' posterior mean and covariance, and the mean of `between_sd`."""

    mean: Array
    covariance: Array
    between_sd: Array


def prior_scale(effects: Array, sds: Array, X: Array) -> Array:
    """The scale of the prior on `between_sd`: that of the least-squares residuals and of the sds together."""
    residuals = effects - effects @ np.linalg.pinv(X).T @ X.T
    return np.sqrt(np.sum(residuals**2, axis=-1) / (len(X) - X.shape[1]) + np.median(sds, axis=-1) ** 2)


def fit_group(effects: Array, sds: Array, X: Array, spread: Array, threads: int, label: str | None) -> GroupFit:
    """For effects and sds (voxel, subject), and a design (subject, coefficient). `label` names a progress bar."""
    (voxels, subjects), size, scale = effects.shape, X.shape[1], prior_scale(effects, sds, X)
    unit = np.maximum(np.quantile(sds, 0.25, axis=1), 1e-6 * scale)[:, None]
    points, log_proposal = _points(size)
    problem = Problem(
        X=X,
        spread=spread,
        effects=effects / unit,
        variances=(sds / unit) ** 2,
        prior_scale=scale / unit[:, 0],
        points=points,
        log_proposal=log_proposal,
        mean=effects / unit @ np.linalg.pinv(X).T,
        covariance=np.zeros((voxels, size, size)),
        between_sd=np.zeros(voxels),
    )
    count, turn = points.shape[2], max(int(TURN_WORK / subjects / (size + 1)), 1)

    def fit_from(first: int) -> None:
        vectors = zeros("product log_weights", count) | zeros("mode first", size) | zeros("precisions", subjects)
        matrices = zeros("root second", size, size) | zeros("offsets", size, count)
        work = Work(**vectors, **matrices, errors=np.zeros(max(count, size)))
        fit_some(problem, work, first, min(first + turn, voxels))

    run_jobs(fit_from, range(0, voxels, turn), threads, label)
    return GroupFit(unit * problem.mean, unit[..., None] ** 2 * problem.covariance, unit[:, 0] * problem.between_sd)
