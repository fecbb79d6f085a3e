"""Putting components in a standard form, so that draws, chains and fits can be compared.

A factorisation is a list with a matrix (position, component) for each axis. Its product does not change if
components swap places, or if one axis's column is multiplied by what another's is divided by.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array


def match(factors: Sequence[Array], reference: Sequence[Array]) -> tuple[Array, Array]:
    """For each component of the reference, the one that is paired with it, and their cosines (axis, component)."""
    from scipy.optimize import linear_sum_assignment

    cosines = np.array([_unit(b).T @ _unit(a) for a, b in zip(factors, reference)])
    wanted, order = linear_sum_assignment(np.abs(cosines).prod(axis=0), maximize=True)
    return order, cosines[:, wanted, order]


def _unit(columns: Array) -> Array:
    return columns / np.maximum(np.sqrt((columns**2).sum(axis=0)), np.finfo(float).tiny)


def similarity(factors: Sequence[ArrayLike], reference: Sequence[ArrayLike]) -> float:
    """From 0 to 1: the mean over best-paired components of the product of their cosines on each axis.

    A component with no partner scores 0.

    Examples
    --------
    >>> a, b = np.array([[1.0, 0], [1, 2]]), np.array([[3.0, 1], [0, 1]])
    >>> round(similarity([a, b], [5 * a[:, ::-1], b[:, ::-1]]), 6)
    1.0
    """
    first, second = ([as_array("A matrix of factors", axis) for axis in one] for one in (factors, reference))
    if any(axis.ndim != 2 for axis in first + second) or [*map(len, first)] != [*map(len, second)]:
        raise ValueError(
            "Both sets of factors need one matrix (position, component) for each axis, of the same lengths."
        )
    return float(match(first, second)[1].prod(axis=0).clip(0).sum() / max(first[0].shape[1], second[0].shape[1]))


def scaling_maps(sizes: Sequence[Array]) -> Array:
    """Matrices (axis, component, component) that give each column a size of 1 on all axes but the last.

    They also put the largest component first.
    """
    sizes = [np.maximum(size, 1e-100) for size in sizes]
    scales = [*(1 / size for size in sizes[:-1]), np.prod(sizes[:-1], axis=0)]
    order = np.argsort(-np.prod(sizes, axis=0), kind="stable")
    return np.array([np.diag(scale)[:, order] for scale in scales])


def principal_maps(first: Array, second: Array) -> Array:
    """The maps that turn a matrix's two factors, given their mean squares and products, into principal components."""
    root = np.linalg.cholesky(first)
    axes = np.linalg.eigh(root.T @ second @ root)[1][:, ::-1]
    return np.array([np.linalg.solve(root.T, axes), root @ axes])


def with_signs(maps: Array, signs: Array) -> Array:
    """The maps with these columns (axis, component) flipped. The last axis makes up for the others."""
    flips = np.where(signs[:-1] < 0, -1.0, 1.0)
    return maps * np.vstack([flips, flips.prod(axis=0)])[:, None]


def signed_maps(factors: Sequence[Array], moments: Sequence[Array]) -> Array:
    """The maps to the standard form of signed factors, given the mean of row rowᵀ on each axis.

    On all axes but the last, a column has a mean square of 1, and its largest element is positive.
    """
    maps = principal_maps(*moments) if len(moments) == 2 else scaling_maps([np.diag(m) ** 0.5 for m in moments])
    mapped = [factor @ matrix for factor, matrix in zip(factors, maps)]
    return with_signs(maps, np.array([factor.max(axis=0) + factor.min(axis=0) for factor in mapped]))
