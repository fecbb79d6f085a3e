"""A sum of squares whose cost is free of the number of rows.

Where residuals are linear in a few unknowns, r = A v + c, the QR factor R of [A c] is small and
|r|² = |R (v, 1)|². The Gaussian likelihood of a linear model then never looks at the data again.
"""

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, in_order
from mcmckit.graph.matrices import Linear
from mcmckit.numerics.arrays import Array

FEWEST_ROWS = 32
MOST_CELLS = 20_000_000


def sum_of_squares(residuals: Expr) -> Expr:
    """Σ r², through the QR factor where that is cheaper."""
    rows = residuals.size
    if rows >= FEWEST_ROWS and not residuals.is_constant:
        steps, unknowns = _linear_part(residuals)
        columns = 1 + sum(unknown.size for unknown in unknowns)
        work = sum(s.operation.stored.size if isinstance(s.operation, Linear) else s.size for s in steps)
        if 2 * columns <= rows and columns**2 <= 2 * work and rows * columns <= MOST_CELLS:
            design = _design(steps, unknowns, columns)
            if np.isfinite(design).all():
                factor = np.asarray(np.linalg.qr(design, mode="r"))
                residuals = factor[:, :-1] @ structure.join(unknowns) + factor[:, -1]
    return ops.square(residuals).sum()


def _is_linear(node: Expr) -> bool:
    operation = node.operation
    if operation is ops.multiply:
        return any(argument.is_constant for argument in node.arguments)
    movers = structure.Take | structure.Reshape | structure.Fill | structure.Concatenate | Linear
    return operation in (ops.add, ops.subtract, ops.negative) or isinstance(operation, movers)


def _linear_part(residuals: Expr) -> tuple[list[Expr], list[Expr]]:
    """The long, linear nodes at the top of an expression, in order, and the nodes that feed them."""
    steps, unknowns, reached = [], [], {residuals}
    for node in reversed(in_order([residuals])):
        if node in reached and not node.is_constant:
            if 2 * node.size > residuals.size and _is_linear(node):
                steps.append(node)
                reached.update(node.arguments)
            else:
                unknowns.append(node)
    return steps[::-1], unknowns


def _design(steps: list[Expr], unknowns: list[Expr], columns: int) -> Array:
    """[A c]. Each node becomes a matrix with one row per element, one column per unknown, and the constant last."""
    identity = np.eye(columns)
    starts = np.cumsum([0, *(unknown.size for unknown in unknowns)])
    known = {unknown: identity[start : start + unknown.size] for unknown, start in zip(unknowns, starts)}

    def matrix(node: Expr) -> Array:
        return node.value.reshape(-1, 1) * identity[-1] if node.is_constant else known[node]

    for node in steps:
        operation, arguments = node.operation, node.arguments
        if operation is ops.multiply:
            factor, other = arguments if arguments[0].is_constant else arguments[::-1]
            result = factor.value.reshape(-1, 1) * matrix(other)
        elif isinstance(operation, ops.Elementwise | Linear):
            result = operation.evaluate(*map(matrix, arguments))
        elif isinstance(operation, structure.Take):
            result = matrix(arguments[0])[operation.index.ravel()]
        else:
            result = np.vstack([matrix(argument) for argument in arguments])
        known[node] = np.broadcast_to(result, (node.size, columns))
    return known[steps[-1]]
