"""Each scan's share of DIC, WAIC and LOO under the variational factors, without draws.

A scan's log likelihood is (log λ - log 2π - λ z²) / 2, for its innovation z. The mean and variance of z are exact,
and so DIC is. The others take z to be Gaussian, which it is but for a product of two small errors.
"""

import numpy as np
from scipy import linalg, special

from mcmckit.diagnostics.pointwise import Pointwise
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factors import InverseGammaFactor, MultivariateNormalFactor

NODES = 6
LARGEST_LEVERAGE = 0.99


def gamma_quadrature(shape: float) -> tuple[Array, Array]:
    """Gauss's nodes and weights for an average over a standard gamma variable (Golub and Welsch 1969)."""
    n = np.arange(NODES)
    nodes, vectors = linalg.eigh_tridiagonal(2 * n + shape, np.sqrt(n[1:] * (n[1:] + shape - 1)))
    return nodes, vectors[0] ** 2


def innovation_moments(
    y: Array, X: Array, scans: Array, weights: MultivariateNormalFactor, ar: MultivariateNormalFactor
) -> tuple[Array, Array]:
    """The mean and variance (voxel, scan) of z = Σᵢ fᵢ e[t - i]."""
    lags = scans - np.arange(ar.mean.shape[1] + 1)[:, None]
    taps, taps_covariance = np.insert(-ar.mean, 0, 1, axis=1), np.pad(ar.covariance, [(0, 0), (1, 0), (1, 0)])
    errors = (y - weights.mean @ X.T)[:, lags]
    variance = np.sum(errors * (taps_covariance @ errors), axis=1)
    # E[f fᵀ] = Σₙ uₙ uₙᵀ, so the weights' share is that of the design under each filter uₙ.
    values, vectors = np.linalg.eigh(np.nan_to_num(taps[:, :, None] * taps[:, None] + taps_covariance))
    for root in np.moveaxis(vectors * np.sqrt(values.clip(0))[:, None], 2, 0):
        filtered = np.tensordot(root, X[lags], 1)
        variance += np.einsum("vtj,vtj->vt", filtered @ weights.covariance, filtered)
    return np.einsum("vi,vit->vt", taps, errors), variance


def closed_form_pointwise(
    y: Array,
    X: Array,
    scans: Array,
    weights: MultivariateNormalFactor,
    ar: MultivariateNormalFactor,
    noise_variance: InverseGammaFactor,
) -> Pointwise:
    """The criteria's parts (voxel, scan), for series y (voxel, scan) of which `scans` are scored."""
    mean, variance = innovation_moments(y, X, scans, weights, ar)
    # From here on z is in units of √scale, in which λ is a standard gamma variable of one shape for all voxels.
    shape, scale = np.nan_to_num(noise_variance.shape, nan=1).max(), noise_variance.scale[:, None]
    squared, variance, constant = mean**2 / scale, variance / scale, -np.log(2 * np.pi * scale) / 2
    second = squared + variance
    fourth = 3 * second**2 - 2 * squared**2

    log_mean = log_inverse_mean = np.full(mean.shape, -np.inf)
    for precision, weight in zip(*gamma_quadrature(shape)):
        leverage, misfit = precision * variance, precision * squared
        wide, narrow = 1 + leverage, 1 - np.minimum(leverage, LARGEST_LEVERAGE)
        with np.errstate(invalid="ignore"):
            log_mean = np.logaddexp(log_mean, np.log(weight) + (np.log(precision / wide) - misfit / wide) / 2)
            inverse = np.log(weight) + (misfit / narrow - np.log(precision * narrow)) / 2
            log_inverse_mean = np.logaddexp(log_inverse_mean, inverse)
    return Pointwise(
        log_mean=constant + log_mean,
        mean_log=constant + (special.digamma(shape) - shape * second) / 2,
        variance_log=(special.polygamma(1, shape) + shape * ((shape + 1) * fourth - shape * second**2) - 2 * second)
        / 4,
        left_out=constant - log_inverse_mean,
        # The weights 1 / likelihood have a Pareto tail whose index is the leverage.
        pareto_k=shape * variance,
        at_mean=constant + (np.log(shape - 1) - (shape - 1) * squared) / 2,
    )
