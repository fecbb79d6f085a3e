"""Linear algebra on small arrays, in place, for kernels."""

import numpy as np

from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel


@kernel
def copy(source: Vector, target: Vector) -> None:
    """`target[:] = source`, without the shape checks that make Numba's own slow to compile and to run."""
    for i in range(source.size):
        target[i] = source[i]


@kernel
def dot(a: Vector, b: Vector) -> float:
    """The inner product."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@kernel
def cholesky(matrix: Matrix) -> None:
    """Overwrite a matrix with its lower Cholesky factor. NaN appears if it is not positive definite."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            if i == j:
                matrix[i, i] = np.sqrt(rest) if rest > 0.0 else np.nan
            else:
                matrix[i, j] = rest / matrix[j, j]
                matrix[j, i] = 0.0


@kernel
def solve_lower(lower: Matrix, vector: Vector) -> None:
    """Overwrite b with the solution of L x = b."""
    for i in range(vector.size):
        rest = vector[i]
        for k in range(i):
            rest -= lower[i, k] * vector[k]
        vector[i] = rest / lower[i, i]


@kernel
def solve_lower_transposed(lower: Matrix, vector: Vector) -> None:
    """Overwrite b with the solution of Lᵀ x = b."""
    for i in range(vector.size - 1, -1, -1):
        vector[i] /= lower[i, i]
        for k in range(i):
            vector[k] -= lower[i, k] * vector[i]
