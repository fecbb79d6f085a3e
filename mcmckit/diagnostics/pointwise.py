"""Each observation's share of DIC, WAIC and PSIS-LOO (Vehtari, Gelman and Gabry 2017).

Pareto smoothing follows Vehtari et al. (2024), JMLR 25, with the fit of Zhang and Stephens (2009).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mcmckit.numerics.arrays import Array

CHUNK_CELLS = 2**17
SHORTEST_TAIL = 5


class Pointwise(NamedTuple):
    """Arrays with an entry for each observation on the last axis. Any axes before it are a batch."""

    log_mean: Array
    """The log of the likelihood's posterior mean."""
    mean_log: Array
    """The posterior mean of the log likelihood."""
    variance_log: Array
    """The posterior variance of the log likelihood."""
    left_out: Array
    """The log predictive density of the observation, given all the others."""
    pareto_k: Array
    """The tail index of the weights behind `left_out`."""
    at_mean: Array
    """The log likelihood at the posterior mean."""


def log_sum_exp(x: Array) -> Array:
    """log Σ exp(x) over the last axis."""
    largest = x.max(axis=-1)
    largest = np.where(np.isfinite(largest), largest, 0)
    return largest + np.log(np.exp(x - largest[..., None]).sum(axis=-1))


def fit_pareto(excess: Array) -> tuple[Array, Array]:
    """The shape k and scale of a generalised Pareto distribution, for each row of sorted excesses."""
    count = excess.shape[1]
    points = 30 + int(np.sqrt(count))
    quartile = excess[:, [int(count / 4 + 0.5) - 1]]
    theta = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.stack([np.log1p(-column[:, None] * excess).mean(axis=1) for column in theta.T], axis=1)
    profile = count * (np.log(-theta / shapes) - shapes - 1)
    best = (np.exp(profile - log_sum_exp(profile)[:, None]) * theta).sum(axis=1)
    shape = np.log1p(-best[:, None] * excess).mean(axis=1)
    # A weak prior, worth ten draws, pulls the shape towards a half.
    return (count * shape + 5) / (count + 10), -shape / best


def leave_one_out(log_likelihood: Array, efficiency: float) -> tuple[Array, Array]:
    """PSIS-LOO and Pareto k for each row (observation, draw). `efficiency` is the ESS of one draw."""
    draws = log_likelihood.shape[1]
    tail = int(np.ceil(min(draws / 5, 3 * np.sqrt(draws / efficiency))))
    worst = log_likelihood.min(axis=1)
    # A draw's weight is 1 / likelihood, here scaled so that the largest is 1.
    log_weights = np.partition(worst[:, None] - log_likelihood, max(draws - tail - 1, 0), axis=1)
    weights = np.exp(log_weights)
    if tail < SHORTEST_TAIL:
        return worst - np.log(weights.mean(axis=1)), np.full(len(worst), np.inf)

    log_raw = np.sort(log_weights[:, -tail:], axis=1)
    raw, cutoff = np.exp(log_raw), weights[:, [-tail - 1]]
    shape, scale = fit_pareto(raw - cutoff)
    survival = np.log1p(-(np.arange(tail) + 0.5) / tail)
    smooth = np.minimum(cutoff + (scale / shape)[:, None] * np.expm1(-shape[:, None] * survival), 1)
    # Where the largest weights tie, as they do under discrete unknowns, the tail is bounded and needs no fit.
    fitted = np.isfinite(shape)
    log_smooth = np.where(fitted[:, None], np.log(smooth), log_raw)
    shape = np.where(fitted, shape, np.where(cutoff[:, 0] > 1 / np.sqrt(draws), 0.0, np.inf))
    # Outside the tail, weight × likelihood is the same for every draw.
    numerator = np.logaddexp(np.log(draws - tail), log_sum_exp(log_smooth - log_raw))
    return worst + numerator - np.log(weights[:, :-tail].sum(axis=1) + np.exp(log_smooth).sum(axis=1)), shape


def pointwise(blocks: Iterable[Array], at_mean: Array, efficiency: float = 1.0) -> Pointwise:
    """Reduce successive blocks (draw, observation) of log likelihoods, holding only one at a time."""
    parts = []
    for block in blocks:
        width = max(CHUNK_CELLS // len(block), 1)
        for start in range(0, block.shape[1], width):
            rows = np.ascontiguousarray(block[:, start : start + width].T)
            with np.errstate(all="ignore"):
                log_mean = log_sum_exp(rows) - np.log(len(block))
                parts.append([log_mean, rows.mean(axis=1), rows.var(axis=1), *leave_one_out(rows, efficiency)])
    if not parts:
        raise ValueError("The model has no observations, so it has no information criteria.")
    return Pointwise._make([*np.concatenate(parts, axis=1), at_mean])
