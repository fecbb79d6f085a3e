"""Highest-density intervals, modes, and the region of practical equivalence (Kruschke 2018)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.diagnostics.columns import as_chains, each_scalar
from mcmckit.numerics.arrays import Array

GRID = 512


def _sorted(x: Array) -> Array:
    return np.sort(x.reshape(len(x), -1), axis=1)


def _shortest(ordered: Array, prob: float) -> Array:
    count = ordered.shape[1]
    span = int(prob * count)
    starts = (ordered[:, span:] - ordered[:, : count - span]).argmin(axis=1)
    return np.take_along_axis(ordered, starts[:, None] + [0, span], axis=1)


def check_prob(prob: float) -> None:
    """Refuse an interval's probability that is not between 0 and 1."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, not {prob!r}.")


def hdi(draws: ArrayLike, prob: float = 0.95, multimodal: bool = False) -> Array:
    """The shortest interval that holds `prob` of the draws (chain, draw, ...), as a last axis (low, high).

    With `multimodal`, the draws are of one scalar, and the result has a row for each separate interval.

    Examples
    --------
    >>> hdi(np.random.default_rng(0).exponential(size=(4, 50_000))).round(1)
    array([0., 3.])
    """
    check_prob(prob)
    if not multimodal:
        return each_scalar(lambda x: _shortest(_sorted(x), prob), draws, outputs=2)
    values = as_chains(draws)
    if values.ndim != 2:
        raise ValueError(f"A multimodal HDI takes the draws of one scalar, (chain, draw), not {values.shape}.")
    if not np.isfinite(values).all():
        return hdi(values, prob)[None]
    return _densest_stretches(np.sort(values.ravel()).astype(float), prob)


def _densest_stretches(ordered: Array, prob: float) -> Array:
    """Draws are dense where their neighbours in rank are close, which needs no bandwidth to suit every mode."""
    count, ranks = len(ordered), np.arange(len(ordered))
    reach = max(int(np.sqrt(count)), 1)
    above, below = np.minimum(ranks + reach, count - 1), np.maximum(ranks - reach, 0)
    spacing = (ordered[above] - ordered[below]) / np.maximum(above - below, 1)
    kept = np.flatnonzero(spacing <= np.quantile(spacing, prob))
    # A break in the kept ranks is real only if it is longer than the noise in the spacing can explain.
    wide = np.diff(ordered[kept]) > 4 * reach * spacing[kept].max()
    breaks = np.flatnonzero(wide)
    if not breaks.size:
        return _shortest(ordered[None], prob)
    return np.column_stack([ordered[kept[np.r_[0, breaks + 1]]], ordered[kept[np.r_[breaks, -1]]]])


def smooth_density(values: Array) -> tuple[Array, Array]:
    """A grid over the draws of one scalar, and a Gaussian kernel density on it, reflected at the ends."""
    ordered = np.sort(values.ravel())
    low, lower_quartile, upper_quartile, high = ordered[(np.array([0, 0.25, 0.75, 1]) * (len(ordered) - 1)).astype(int)]
    spread = min(ordered.std(), (upper_quartile - lower_quartile) / 1.34) or ordered.std() or 1.0
    # A long tail would otherwise take up the whole grid.
    low, high = max(low, lower_quartile - 12 * spread), min(high, upper_quartile + 12 * spread)
    edges = np.linspace(low, high, GRID + 1) if high > low else np.linspace(low - 0.5, low + 0.5, GRID + 1)
    counts = np.diff(np.r_[np.searchsorted(ordered, edges[:-1]), np.searchsorted(ordered, edges[-1], "right")])
    step = (edges[-1] - edges[0]) / GRID
    width = np.clip(1.3 * spread * len(ordered) ** -0.2 / step, 0.5, GRID / 5)
    reach = int(4 * width) + 1
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    mirrored = np.concatenate([counts[:reach][::-1], counts, counts[::-1][:reach]])
    return edges[:-1] + step / 2, np.convolve(mirrored, weights, "valid") / (weights.sum() * len(ordered) * step)


def _mode(values: Array) -> float:
    if values.min() == values.max() or ((values == np.round(values)).all() and np.ptp(values) < values.size):
        distinct, counts = np.unique(values, return_counts=True)
        return distinct[counts.argmax()]
    grid, density = smooth_density(values)
    return grid[density.argmax()]


def mode(draws: ArrayLike) -> Any:
    """The peak of a kernel density of draws (chain, draw, ...), or the commonest of whole numbers.

    Examples
    --------
    >>> float(mode([[1, 2, 2, 3]]))
    2.0
    """
    return each_scalar(lambda x: np.array([_mode(values) for values in x]), draws)


def direction(draws: ArrayLike) -> Any:
    """The probability of direction: the share of draws (chain, draw, ...) on the commoner side of zero.

    Examples
    --------
    >>> float(direction([[-1, 2, 2, 3]]))
    0.75
    """
    return each_scalar(lambda x: np.maximum((x > 0).mean(axis=(1, 2)), (x < 0).mean(axis=(1, 2))), draws)


class Rope(NamedTuple):
    """The posterior mass inside a region, and what the HDI says of the value at its centre.

    `decision` is "accept" if the HDI lies inside the region, "reject" if outside, and else "undecided".
    """

    mass: Any
    decision: Any
    hdi: Array
    region: tuple[float, float]


def rope(draws: ArrayLike, region: tuple[float, float], prob: float = 0.95) -> Rope:
    """Compare draws (chain, draw, ...) with a region of practical equivalence.

    Examples
    --------
    >>> result = rope(np.random.default_rng(0).normal(3, 1, size=(4, 1000)), (-0.1, 0.1))
    >>> result.decision, bool(result.mass < 0.01)
    ('reject', True)
    """
    if np.shape(region) != (2,) or not region[0] < region[1]:
        raise ValueError(f"A ROPE is a pair (low, high) with low below high, not {region!r}.")
    check_prob(prob)
    low, high = region

    def statistic(x: Array) -> Array:
        return np.column_stack([_shortest(_sorted(x), prob), ((low <= x) & (x <= high)).mean(axis=(1, 2))])

    result = each_scalar(statistic, draws, outputs=3)
    start, stop = result[..., 0], result[..., 1]
    decision = np.select(
        [(low <= start) & (stop <= high), (stop < low) | (high < start)], ["accept", "reject"], "undecided"
    )
    return Rope(result[..., 2][()], decision if decision.ndim else str(decision), result[..., :2], (low, high))
