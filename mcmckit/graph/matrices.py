"""Matrix products and factors."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcmckit.graph import simplify, structure
from mcmckit.graph.expression import Expr, Operand, Operation, as_expr
from mcmckit.graph.replay import replayable
from mcmckit.graph.routines import ASYMMETRY
from mcmckit.numerics.arrays import Array


@dataclass(eq=False)
class Linear(Operation):
    """A known matrix times a vector. The matrix is stored with its longer side contiguous."""

    stored: Array
    transposed: bool

    @classmethod
    def of(cls, matrix: Array) -> Linear:
        tall = matrix.shape[0] > matrix.shape[1]
        return cls(np.ascontiguousarray(matrix.T if tall else matrix), tall)

    @property
    def matrix(self) -> Array:
        return self.stored.T if self.transposed else self.stored

    def evaluate(self, *values: Array) -> Any:
        return self.matrix @ values[0]

    def build(self, *arguments: Expr) -> Expr:
        if not self.transposed and (parts := simplify.scaled(arguments[0])):
            return parts[0] * self(parts[1])
        return Expr(self.matrix.shape[:1], self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return Linear(self.stored, not self.transposed)(adjoint)


class Product(Operation):
    """The product of two matrices."""

    def evaluate(self, *values: Array) -> Any:
        return values[0] @ values[1]

    def build(self, *arguments: Expr) -> Expr:
        return Expr((arguments[0].shape[0], arguments[1].shape[1]), self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        a, b = node.arguments
        return Product()(a.T, adjoint) if position else Product()(adjoint, b.T)


def is_asymmetric(matrix: Array) -> bool:
    """Whether a matrix, or any in a stack, differs from its transpose by more than rounding."""
    sizes = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    return bool((np.abs(matrix - matrix.swapaxes(-1, -2)) > ASYMMETRY * sizes[..., None] * sizes[..., None, :]).any())


class Cholesky(Operation):
    """The lower factor. It is NaN unless the matrix is symmetric and positive definite."""

    def evaluate(self, *values: Array) -> Any:
        if not is_asymmetric(values[0]):
            with contextlib.suppress(np.linalg.LinAlgError):
                return np.linalg.cholesky(values[0])
        return np.full(values[0].shape, np.nan)

    def build(self, *arguments: Expr) -> Expr:
        (matrix,) = arguments
        if isinstance(matrix.operation, Gram):
            return matrix.arguments[0]
        return Expr(matrix.shape, self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        # Murray (2016), "Differentiation of the Cholesky decomposition", made symmetric.
        inverse = InverseLower()(node)
        lower = np.tri(len(node)) - 0.5 * np.eye(len(node))
        half = inverse.T @ (lower * (node.T @ adjoint)) @ inverse
        return 0.5 * (half + half.T)


class Gram(Product):
    """L Lᵀ, from a Cholesky factor L and its transpose. Factoring it again costs nothing."""


class InverseLower(Operation):
    """The inverse of the lower triangle of a matrix."""

    def evaluate(self, *values: Array) -> Any:
        lower = np.tril(values[0])
        return np.linalg.inv(lower) if np.diag(lower).all() else np.full(lower.shape, np.nan)

    def build(self, *arguments: Expr) -> Expr:
        return Expr(arguments[0].shape, self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return -(node.T @ adjoint @ node.T) * np.tri(len(node))


@replayable
def matmul(left: Operand, right: Operand) -> Expr:
    """`left @ right`, for vectors and matrices."""
    a, b = as_expr(left), as_expr(right)
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2) or a.shape[-1] != b.shape[0]:
        raise ValueError(f"`@` needs vectors or matrices whose inner lengths agree, not {a.shape} and {b.shape}.")
    if a.ndim == b.ndim == 1:
        return (a * b).sum()
    if a.is_constant and b.ndim == 1:
        return Linear.of(a.value)(b)
    if b.is_constant and a.ndim == 1:
        return Linear.of(b.value.T)(a)
    product = Product()(a.reshape(-1, len(b)), b.reshape(len(b), -1))
    return structure.reshape(product, a.shape[:-1] + b.shape[1:])


def _square(matrix: Operand) -> Expr:
    matrix = as_expr(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Expected a square matrix, not an array of shape {matrix.shape}.")
    return matrix


@replayable
def cholesky(matrix: Operand) -> Expr:
    """The lower Cholesky factor of a symmetric, positive definite matrix.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.cholesky([[4, 2], [2, 10]]).value.round(3).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    matrix = _square(matrix)
    if matrix.is_constant and is_asymmetric(matrix.value):
        raise ValueError(f"Expected a symmetric matrix, not {np.array2string(matrix.value, threshold=16)}.")
    return Cholesky()(matrix)


@replayable
def inverse(matrix: Operand) -> Expr:
    """The inverse of a symmetric, positive definite matrix.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.inverse([[2, 1], [1, 1]]).value.round(3).tolist()
    [[1.0, -1.0], [-1.0, 2.0]]
    """
    root = InverseLower()(cholesky(matrix))
    return root.T @ root


@replayable
def diagonal(matrix: Operand) -> Expr:
    """The diagonal of a square matrix.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.diagonal([[4, 2], [2, 10]]).value.tolist()
    [4.0, 10.0]
    """
    matrix = _square(matrix)
    return structure.take(matrix, np.arange(len(matrix)) * (len(matrix) + 1))
