"""Random draws that kernels need and NumPy's `Generator` lacks in compiled code."""

import numpy as np

from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import cholesky, solve_lower, solve_lower_transposed


@kernel
def draw_index(weights: Vector, rng: np.random.Generator) -> int:
    """An index, with probability in proportion to its weight."""
    total = 0.0
    for weight in weights:
        total += weight
    remaining = rng.random() * total
    chosen = 0
    for index in range(weights.size):
        if weights[index] > 0.0:
            chosen = index
            remaining -= weights[index]
            if remaining < 0.0:
                break
    return chosen


@kernel
def draw_gaussian(precision: Matrix, vector: Vector, rng: np.random.Generator) -> None:
    """Overwrite b with a draw from Normal(P⁻¹ b, P⁻¹), and the precision P with its Cholesky factor."""
    cholesky(precision)
    solve_lower(precision, vector)
    for i in range(vector.size):
        vector[i] += rng.standard_normal()
    solve_lower_transposed(precision, vector)
