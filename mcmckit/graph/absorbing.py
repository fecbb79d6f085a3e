"""Products in which zero absorbs anything, even infinity and NaN. The chain rule needs them.

In `where(a > 0, sqrt(a), 0)` at a negative a, the branch that is not taken has the adjoint 0 and the
derivative NaN. In `sqrt(k * dose)` at a dose of 0, the product has an infinite adjoint and the derivative 0.
In both, the zero says that nothing passes along that path, so the path adds nothing to the gradient.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from mcmckit.graph import elementwise as ops
from mcmckit.graph import matrices, simplify, structure
from mcmckit.graph.expression import Expr, Operation, in_order
from mcmckit.numerics.arrays import Array, Shape


@dataclass(eq=False)
class Absorbing(Operation):
    """An inner product or a matrix product, without the terms that have a zero factor."""

    plain: Operation
    shape: Shape

    def evaluate(self, *values: Array) -> Any:
        a, b = (self.plain.matrix, *values) if isinstance(self.plain, matrices.Linear) else values
        if isinstance(self.plain, structure.Dot):
            return ops.absorbing_multiply.evaluate(a, b).sum()
        return ops.absorbing_multiply.evaluate(a[..., None], b.reshape(len(b), -1)).sum(axis=1).reshape(self.shape)

    def build(self, *arguments: Expr) -> Expr:
        return Expr(self.shape, self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr | None:
        return self.plain.pull_back(node, position, adjoint)


class AbsorbingRecur(structure.Recur):
    """The adjoint of a recurrence, which a zero factor cuts. The tape's instruction for it absorbs already."""

    def evaluate(self, *values: Array) -> Any:
        factor, result = values[0], values[1].copy()
        for t in range(len(result) - 1, 0, -1):
            result[t - 1] += ops.absorbing_multiply.evaluate(factor[t], result[t])
        return result


def with_absorbing_zeros(outputs: list[Expr], kept: Collection[Expr]) -> list[Expr]:
    """The outputs, with zero absorbing in every product and quotient but those of the nodes that are `kept`.

    Each node is swapped for one of the same cost, after simplifying, so a tape is no longer than before.
    """
    new: dict[Expr, Expr] = {}
    for node in in_order(outputs):
        if node.operation is not None and node not in kept:
            arguments = tuple(map(new.get, node.arguments, node.arguments))
            new[node] = Expr(node.shape, _absorbing(node.operation, node), arguments)
    return [new.get(node, node) for node in outputs]


def _absorbing(operation: Operation, node: Expr) -> Operation:
    if operation is ops.multiply and not any(map(simplify.is_ordinary, node.arguments)):
        return ops.absorbing_multiply
    if operation is ops.divide and not simplify.is_ordinary(node.arguments[0]):
        return ops.xdivy
    if isinstance(operation, structure.Dot | matrices.Linear | matrices.Product):
        return Absorbing(operation, node.shape)
    if isinstance(operation, structure.Recur) and operation.backwards:
        return AbsorbingRecur(backwards=True)
    return operation
