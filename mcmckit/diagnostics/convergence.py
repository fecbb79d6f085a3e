"""R-hat, effective sample size and Monte Carlo error, after Vehtari et al. (2021), Bayesian Analysis 16.

The private functions take arrays (scalar, chain, draw). A quantity that is constant over all chains has
nothing to converge to: its R-hat is 1, and its effective sample size is the number of draws.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from mcmckit.diagnostics.columns import each_scalar
from mcmckit.numerics.arrays import Array

FEWEST_DRAWS = 4
DIRECT_LAGS = 8
"""Most series of good draws end within this many lags, which costs less than a Fourier transform."""


def _split(x: Array) -> Array:
    """Each chain's halves as chains of their own, so that a drift shows as a disagreement."""
    half = x.shape[2] // 2
    return np.concatenate([x[:, :, :half], x[:, :, x.shape[2] - half :]], axis=1)


@functools.lru_cache(maxsize=4)
def _normal_quantiles(count: int) -> Array:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _normal_scores(x: Array) -> Array:
    """Each draw replaced by the normal quantile of its rank. Tied draws share their mean rank."""
    flat = x.reshape(len(x), -1)
    scores, count = np.empty_like(flat), flat.shape[1]
    for values, out in zip(flat, scores):
        order = values.argsort()
        ordered = values[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        out[order] = _normal_quantiles(count)[edges[:-1] + edges[1:] - 1].repeat(edges[1:] - edges[:-1])
    return scores.reshape(x.shape)


def _scale_reduction(x: Array) -> Array:
    length = x.shape[2]
    within, between = x.var(axis=2, ddof=1).mean(axis=1), x.mean(axis=2).var(axis=1, ddof=1)
    return np.where(np.ptp(x, axis=(1, 2)) == 0, 1.0, np.sqrt((length - 1) / length + between / within))


def _rank_rhat(x: Array, scores: Array) -> Array:
    """The worse of the R-hats for location, and for spread about the median."""
    x = _split(x)
    folded = np.abs(x - np.median(x, axis=(1, 2), keepdims=True))
    return np.maximum(_scale_reduction(scores), _scale_reduction(_normal_scores(folded)))


def _autocovariance(centred: Array, lags: int) -> Array:
    """The mean over chains, at lags 0 to `lags` - 1."""
    _, chains, length = centred.shape
    if lags <= DIRECT_LAGS:
        sums = [np.einsum("sct,sct->s", centred[:, :, k:], centred[:, :, : length - k]) for k in range(lags)]
        return np.stack(sums, axis=1) / (chains * length)
    spectrum = np.fft.rfft(centred, 1 << (2 * length - 1).bit_length())
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1))[:, :lags] / length


def _effective_size(x: Array, lags: int = DIRECT_LAGS) -> Array:
    """Draws over the autocorrelation time, summed by Geyer's (1992) initial monotone sequence."""
    count, chains, length = x.shape
    most_lags = max((length - 1) // 2, 1) * 2
    lags, spread = min(lags, most_lags), np.ptp(x, axis=(1, 2))
    means = x.mean(axis=2, keepdims=True)
    covariance = _autocovariance(x - means, lags)
    total_variance = covariance[:, :1] + means.var(axis=1, ddof=1)
    correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / total_variance
    correlation[:, 0] = 1

    pairs = correlation[:, 0::2] + correlation[:, 1::2]
    ended = ~(pairs > 0)
    last = np.where(ended.any(axis=1), ended.argmax(axis=1), pairs.shape[1] - 1)
    summed = np.where(np.arange(pairs.shape[1]) < last[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    time = 2 * summed - 1 + np.maximum(correlation[np.arange(count), 2 * last], 0)
    size = np.where(spread == 0, chains * length, chains * length / np.maximum(time, 1 / np.log10(chains * length)))
    if lags < most_lags and (unfinished := ~ended.any(axis=1)).any():
        size[unfinished] = _effective_size(x[unfinished], most_lags)
    return size


def _tail_size(x: Array) -> Array:
    quantiles = np.quantile(x.reshape(len(x), -1), [0.05, 0.95], axis=1)
    return np.minimum(*(_effective_size(_split(x <= q[:, None, None]).astype(float)) for q in quantiles))


def _mean_size(x: Array) -> Array:
    centred = x - x[:, :1, :1]
    spread = np.abs(centred).max(axis=(1, 2), keepdims=True)
    return _effective_size(_split(centred / np.where(spread > 0, spread, 1)))


def _mean_error(x: Array) -> Array:
    return x.std(axis=(1, 2), ddof=1) / np.sqrt(_mean_size(x))


def _sd_error(x: Array) -> Array:
    squares = (x - x.mean(axis=(1, 2), keepdims=True)) ** 2
    variance = squares.mean(axis=(1, 2))
    return np.where(variance > 0, np.sqrt(squares.var(axis=(1, 2)) / _mean_size(squares) / variance / 4), 0)


def _all_three(x: Array) -> Array:
    scores = _normal_scores(_split(x))
    return np.column_stack([_effective_size(scores), _tail_size(x), _rank_rhat(x, scores)])


def _if_long_enough(statistic: Any) -> Any:
    return lambda x: statistic(x) if x.shape[2] >= FEWEST_DRAWS else np.nan


def _choose(methods: dict[str, Any], method: str) -> Any:
    if method not in methods:
        raise ValueError(f"method must be one of {list(methods)}, not {method!r}.")
    return _if_long_enough(methods[method])


def rhat(draws: ArrayLike) -> Any:
    """The rank-normalised split R-hat of draws (chain, draw, ...). Trust values up to 1.01.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> bool(rhat(draws) < 1.01), bool(rhat(draws + [[0], [0], [0], [1]]) < 1.01)
    (True, False)
    """
    return each_scalar(_if_long_enough(lambda x: _rank_rhat(x, _normal_scores(_split(x)))), draws)


def ess(draws: ArrayLike, method: str = "bulk") -> Any:
    """The number of independent draws that draws (chain, draw, ...) are worth.

    `method` says for what: "bulk" for the centre, "tail" for the 5% and 95% quantiles, or "mean".

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 100)).repeat(10, axis=1)
    >>> bool(300 < ess(draws) < 500)
    True
    """
    methods = {"bulk": lambda x: _effective_size(_normal_scores(_split(x))), "tail": _tail_size, "mean": _mean_size}
    return each_scalar(_choose(methods, method), draws)


def mcse(draws: ArrayLike, method: str = "mean") -> Any:
    """The Monte Carlo standard error of the "mean", or the "sd", of draws (chain, draw, ...).

    Examples
    --------
    >>> round(float(mcse(np.random.default_rng(0).normal(size=(4, 2500)))), 2)
    0.01
    """
    return each_scalar(_choose({"mean": _mean_error, "sd": _sd_error}, method), draws)


def convergence(draws: ArrayLike) -> Array:
    """Bulk ESS, tail ESS and R-hat along a last axis, for less work than the three apart."""
    return each_scalar(_if_long_enough(_all_three), draws, outputs=3)
