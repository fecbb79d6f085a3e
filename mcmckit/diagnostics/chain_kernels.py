"""The loops behind R-hat and ESS. Each takes an array (scalar, chain, draw), or one flattened to (scalar, draw)."""

import numpy as np

from mcmckit.numerics.arrays import IntMatrix, IntVector, Matrix, Tensor, Vector
from mcmckit.numerics.jit import kernel

DIRECT_LAGS = 100
"""Good draws forget within a few lags, and summing those directly costs less than a Fourier transform."""


@kernel
def _score(ordered: Vector, places: IntVector, quantiles: Vector, scores: Vector) -> None:
    """Give each place the quantile for its rank, from a table in steps of a half. Ties share their mean rank."""
    start = 0
    for stop in range(1, ordered.size + 1):
        if stop == ordered.size or ordered[stop] != ordered[start]:
            for k in range(start, stop):
                scores[places[k]] = quantiles[start + stop - 1]
            start = stop


@kernel
def score_ranks(ordered: Matrix, order: IntMatrix, quantiles: Vector, scores: Tensor) -> None:
    """Score each row's values in `scores[0]`, and their distances from its median in `scores[1]`.

    Each row has an even length, and comes sorted, with the places that its values came from.
    """
    count = ordered.shape[1]
    distances, outwards = np.empty(count), np.empty(count, np.int64)
    for row in range(len(ordered)):
        values, below, above = ordered[row], count // 2 - 1, count // 2
        median = (values[below] + values[above]) / 2
        # The values on either side of the median are in order already, so they need only be merged.
        for k in range(count):
            down = median - values[below] if below >= 0 else np.inf
            up = values[above] - median if above < count else np.inf
            is_down = above == count or (below >= 0 and down < up)
            distances[k], outwards[k] = min(down, up), order[row, below if is_down else above]
            below, above = below - is_down, above + 1 - is_down
        _score(values, order[row], quantiles, scores[0, row])
        _score(distances, outwards, quantiles, scores[1, row])


@kernel
def _centre(chains: Matrix) -> tuple[float, float]:
    """Take each chain's mean from it. Return the mean variance within chains, and the variance of their means."""
    count, length = chains.shape
    origin = chains[0, 0]
    within = grand_mean = between = 0.0
    for chain in range(count):
        mean = 0.0
        for t in range(length):
            chains[chain, t] -= origin
            mean += chains[chain, t]
        mean /= length
        for t in range(length):
            chains[chain, t] -= mean
            within += chains[chain, t] * chains[chain, t]
        between += (mean - grand_mean) ** 2 * chain / (chain + 1)
        grand_mean += (mean - grand_mean) / (chain + 1)
    return within / (count * (length - 1)), between / (count - 1)


@kernel
def scale_reductions(x: Tensor, result: Vector) -> None:
    """R-hat: the root of the pooled variance over the variance within chains. It overwrites x."""
    length = x.shape[2]
    for row in range(len(x)):
        within, between = _centre(x[row])
        result[row] = 1.0 if within + between == 0.0 else np.sqrt((length - 1) / length + between / within)


@kernel
def _autocovariance(centred: Matrix, known: Vector, lag: int) -> float:
    if known.size:
        return known[lag]
    total = 0.0
    for chain in centred:
        later = chain[lag:]
        for t in range(later.size):
            total += chain[t] * later[t]
    return total / centred.size


@kernel
def effective_sizes(x: Tensor, covariances: Matrix, result: Vector) -> None:
    """Draws over the autocorrelation time, summed by Geyer's (1992) initial monotone sequence. It overwrites x.

    With no columns of `covariances`, it sums its own, and gives NaN where `DIRECT_LAGS` are too few.
    """
    length, size = x.shape[2], x.shape[1] * x.shape[2]
    for row in range(len(x)):
        chains, known = x[row], covariances[row]
        within, between = _centre(chains)
        pooled = within * (length - 1) / length + between
        time, bound, lag = -1.0, np.inf, 0
        while pooled > 0.0:
            even = 1.0 - (within - _autocovariance(chains, known, lag)) / pooled if lag else 1.0
            pair = even + 1.0 - (within - _autocovariance(chains, known, lag + 1)) / pooled
            if not pair > 0.0 or lag + 4 >= length:
                time += max(even, 0.0)
                break
            if lag == DIRECT_LAGS and not known.size:
                time = np.inf
                break
            bound = min(bound, pair)
            time += 2.0 * bound
            lag += 2
        if pooled > 0.0:
            result[row] = size / max(time, 1.0 / np.log10(size)) if time < np.inf else np.nan
        else:
            result[row] = size
