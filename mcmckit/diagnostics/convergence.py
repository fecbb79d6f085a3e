"""R-hat, effective sample size and Monte Carlo error, after Vehtari et al. (2021), Bayesian Analysis 16.

The private functions take arrays (scalar, chain, draw). A quantity that is constant over all chains has
nothing to converge to: its R-hat is 1, and its effective sample size is the number of draws.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from mcmckit.diagnostics.chain_kernels import effective_sizes, scale_reductions, score_ranks
from mcmckit.diagnostics.columns import each_scalar
from mcmckit.numerics.arrays import Array

FEWEST_DRAWS = 4


def _split(x: Array) -> Array:
    """Each chain's halves as chains of their own, so that a drift shows as a disagreement."""
    half, is_odd = divmod(x.shape[2], 2)
    return (np.delete(x, half, axis=2) if is_odd else x).reshape(len(x), -1, half)


@functools.lru_cache(maxsize=4)
def _normal_quantiles(count: int) -> Array:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _normal_scores(x: Array) -> Array:
    """The normal quantiles of the split chains' ranks: first by value, and then by distance from the median."""
    halves = _split(x)
    flat = halves.reshape(len(x), -1)
    scores = np.empty((2, *flat.shape))
    score_ranks(np.sort(flat, axis=1), flat.argsort(axis=1), _normal_quantiles(flat.shape[1]), scores)
    return scores.reshape(2, *halves.shape)


def _rank_rhat(scores: Array) -> Array:
    """The worse of the R-hats for location, and for spread about the median. It overwrites the scores."""
    result = np.empty(scores.shape[:2])
    scale_reductions(scores.reshape(-1, *scores.shape[2:]), result.ravel())
    return result.max(axis=0)


def _effective_size(x: Array) -> Array:
    centred, sizes = x.astype(float, order="C"), np.empty(len(x))
    effective_sizes(centred, np.empty((len(x), 0)), sizes)
    if (slow := np.isnan(sizes)).any():
        length, again = x.shape[2], np.empty(slow.sum())
        spectrum = np.fft.rfft(centred[slow], 1 << (2 * length - 1).bit_length())
        covariances = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1)) / length
        effective_sizes(x[slow].astype(float, order="C"), covariances, again)
        sizes[slow] = again
    return sizes


def _tail_size(x: Array) -> Array:
    ordered, halves = np.sort(x.reshape(len(x), -1), axis=1), _split(x)
    cuts = [ordered[:, int(share * (ordered.shape[1] - 1)), None, None] for share in (0.05, 0.95)]
    return _effective_size(np.concatenate([halves <= cut for cut in cuts])).reshape(2, -1).min(axis=0)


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
    scores = _normal_scores(x)
    return np.column_stack([_effective_size(scores[0]), _tail_size(x), _rank_rhat(scores)])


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
    return each_scalar(_if_long_enough(lambda x: _rank_rhat(_normal_scores(x))), draws)


def ess(draws: ArrayLike, method: str = "bulk") -> Any:
    """The number of independent draws that draws (chain, draw, ...) are worth.

    `method` chooses the estimate that this is for: "bulk" for the centre, "tail" for the 5% and 95% quantiles,
    or "mean".

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 100)).repeat(10, axis=1)
    >>> bool(300 < ess(draws) < 500)
    True
    """
    methods = {"bulk": lambda x: _effective_size(_normal_scores(x)[0]), "tail": _tail_size, "mean": _mean_size}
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
    """Bulk ESS, tail ESS and R-hat along a last axis, for less work than the three apart. It does not warn."""
    return each_scalar(_if_long_enough(_all_three), draws, outputs=3, warn=False)
