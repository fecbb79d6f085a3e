"""Sums of logarithms over long vectors, with their gradients. The terms of a sum share their logarithms.

Each writes the sum at `out[0]`, and then the gradient with respect to each argument in turn.
"""

import numpy as np

from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.compiler.raw import use_widest_vectors
from mcmckit.numerics.elementary import exp, is_finite, log1p, log_add_exp
from mcmckit.numerics.jit import inline, kernel

SHARING = 1000
"""This many factors, each at most 2, can be multiplied without overflow."""


@kernel
def softplus_sum(n: int, out: Vector, x: Vector) -> None:
    """Σ log(1 + exp(x))."""
    use_widest_vectors()
    total = 0.0
    for start in range(0, n, SHARING):
        product = 1.0
        for i in range(start, min(start + SHARING, n)):
            small = exp(-abs(x[i]))
            product *= 1.0 + small
            total += x[i] if x[i] > 0.0 else 0.0
            out[1 + i] = (small if x[i] < 0.0 else 1.0) / (1.0 + small)
        total += np.log(product)
    out[0] = total


@kernel
def log_add_exp_sum(n: int, out: Vector, a: Vector, b: Vector) -> None:
    """Σ log(exp(a) + exp(b))."""
    use_widest_vectors()
    total = 0.0
    for start in range(0, n, SHARING):
        product = 1.0
        for i in range(start, min(start + SHARING, n)):
            first, second = a[i], b[i]
            small = exp(-abs(first - second))
            share = 1.0 / (1.0 + small)
            product *= 1.0 + small
            # With no branch left in it, the loop vectorises at the optimiser's first pass.
            total += max(first, second)
            out[1 + i] = (small if first < second else 1.0) * share
            out[1 + n + i] = (small if second < first else 1.0) * share
        total += np.log(product)
    if total != total:
        # Two terms of -inf have no difference, but they do have a sum.
        total = 0.0
        for i in range(n):
            total += log_add_exp(a[i], b[i])
    out[0] = total


@inline
def _compound(a: float, b: float) -> float:
    """(1 + a)(1 + b) - 1, which keeps its accuracy when both are tiny."""
    return a + b + a * b


@kernel
def log1p_square_sum(n: int, out: Vector, x: Vector, factor: float) -> None:
    """Σ log(1 + factor x²), with one logarithm for every four elements."""
    use_widest_vectors()
    total = weighted = 0.0
    for i in range(n):
        slope = x[i] / (1.0 + factor * (x[i] * x[i]))
        weighted += slope * x[i]
        out[1 + i] = 2.0 * factor * slope
    quarter = n // 4
    for i in range(quarter):
        first = _compound(factor * x[i] ** 2, factor * x[quarter + i] ** 2)
        second = _compound(factor * x[2 * quarter + i] ** 2, factor * x[3 * quarter + i] ** 2)
        total += log1p(_compound(first, second))
    rest = 0.0
    for i in range(4 * quarter, n):
        rest = _compound(rest, factor * x[i] ** 2)
    total += log1p(rest)
    if not is_finite(total):
        # Far out in the tails the shared products overflow.
        total = 0.0
        for i in range(n):
            total += log1p(factor * x[i] ** 2)
    out[0], out[1 + n] = total, weighted
