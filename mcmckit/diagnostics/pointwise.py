"""Each observation's share of DIC, WAIC and PSIS-LOO (Vehtari, Gelman and Gabry 2017).

Pareto smoothing follows Vehtari et al. (2024), JMLR 25, with the fit of Zhang and Stephens (2009).
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mcmckit.numerics.arrays import Array

CHUNK_CELLS = 2**17
SHORTEST_TAIL = 5
LARGEST_K = 0.7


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


def largest_k(draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate (Vehtari et al. 2024).

    A tail of index k takes about 10^(1 / (1 - k)) draws. Above 0.7 the bias is large for any number of them.
    """
    return min(1 - 1 / math.log10(max(draws, 10)), LARGEST_K)


def _tail_length(draws: int, efficiency: float) -> int:
    return int(np.ceil(min(draws / 5, 3 * np.sqrt(draws / efficiency))))


def _smooth_tail(log_raw: Array, cutoff: Array, draws: int) -> tuple[Array, Array]:
    """Each row's largest log weights, sorted up to 0, replaced by the quantiles of a fitted tail; and its k."""
    tail = log_raw.shape[1]
    shape, scale = fit_pareto(np.exp(log_raw) - cutoff)
    survival = np.log1p(-(np.arange(tail) + 0.5) / tail)
    smooth = np.minimum(cutoff + (scale / shape)[:, None] * np.expm1(-shape[:, None] * survival), 1)
    # Where the largest weights tie, as they do under discrete unknowns, the tail is bounded and needs no fit.
    fitted = np.isfinite(shape)
    shape = np.where(fitted, shape, np.where(cutoff[:, 0] > 1 / np.sqrt(draws), 0.0, np.inf))
    return np.where(fitted[:, None], np.log(smooth), log_raw), shape


class Weights(NamedTuple):
    """The `log` of importance weights that sum to 1, and the Pareto `k` of their tail."""

    log: Array
    k: float

    @property
    def effective(self) -> float:
        """The number of equally weighted draws that they are worth."""
        return float(1 / np.exp(2 * self.log).sum())


def pareto_smooth(log_ratios: Array) -> Weights:
    """Importance weights, from the log ratios of a density to the one that the draws came from."""
    draws, tail = len(log_ratios), _tail_length(len(log_ratios), 1.0)
    if not np.isfinite(log_ratios.max()):
        return Weights(np.full(draws, -np.log(draws)), np.inf)
    logs, k = log_ratios - log_ratios.max(), np.inf
    if tail >= SHORTEST_TAIL:
        largest = np.argsort(logs)[-tail - 1 :]
        with np.errstate(all="ignore"):
            (smooth,), (k,) = _smooth_tail(logs[None, largest[1:]], np.exp(logs[None, largest[:1]]), draws)
        logs[largest[1:]] = np.where(np.isfinite(logs[largest[1:]]), smooth, -np.inf)
    return Weights(logs - log_sum_exp(logs), float(k))


def leave_one_out(log_likelihood: Array, efficiency: float) -> tuple[Array, Array]:
    """PSIS-LOO and Pareto k for each row (observation, draw). `efficiency` is the ESS of one draw."""
    draws = log_likelihood.shape[1]
    tail = _tail_length(draws, efficiency)
    worst = log_likelihood.min(axis=1)
    # A draw's weight is 1 / likelihood, here scaled so that the largest is 1.
    log_weights = np.partition(worst[:, None] - log_likelihood, max(draws - tail - 1, 0), axis=1)
    weights = np.exp(log_weights)
    if tail < SHORTEST_TAIL:
        return worst - np.log(weights.mean(axis=1)), np.full(len(worst), np.inf)

    log_raw = np.sort(log_weights[:, -tail:], axis=1)
    log_smooth, shape = _smooth_tail(log_raw, weights[:, [-tail - 1]], draws)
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
