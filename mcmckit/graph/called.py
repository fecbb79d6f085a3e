"""Operations that are one call of a compiled routine, and the likelihoods among them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, Operation, constant
from mcmckit.graph.tape import Routine
from mcmckit.latent.likelihood import Likelihood
from mcmckit.numerics.arrays import Array, IntVector, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy


class Called(Operation):
    """An operation on up to three vectors, whose result is a vector of `size`."""

    size: int
    backwards: bool = False
    """Whether the routine is to compute a gradient. An instruction's m says so."""
    has_jumps: bool = False
    """Whether the result may jump as the arguments change, which a gradient does not show."""

    @property
    def owner(self) -> Hashable:
        """Operations with one owner, and the same first argument, share a routine."""
        return self

    def routine(self) -> Routine:
        raise NotImplementedError

    def links(self) -> tuple[Array, Array] | None:
        """Pairs (source, target) of elements, numbered through the arguments and then the result.

        All the pairs for a target come before any that has it as the source. None means that any element of the result
        may depend on any argument.
        """
        return None

    def build(self, *arguments: Expr) -> Expr:
        return Expr((self.size,), self, arguments)

    def evaluate(self, *values: Array) -> Any:
        from mcmckit.graph.program import evaluate

        inputs = {Expr(value.shape): value for value in values}
        return evaluate([self.build(*inputs)], inputs, 1)[0][0]


@dataclass(eq=False)
class Backwards(Called):
    """The gradient for a called operation's first argument. Its last argument is the adjoint of that one's result."""

    forwards: Called
    size: int
    backwards: bool = True

    @property
    def owner(self) -> Hashable:
        return self.forwards

    def routine(self) -> Routine:
        return self.forwards.routine()

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        raise ValueError("A loop or a compiled likelihood has no second derivative.")


@dataclass(eq=False)
class Pointwise(Called):
    """A compiled likelihood's log density for each observation. Each chain calls `make`, to get its own workspace.

    Going backwards it gives those again, and then the gradient. So a tape that needs both calls it only once.
    """

    make: Callable[[], Likelihood]
    size: int

    def routine(self) -> Routine:
        return LikelihoodRoutine(likelihood=self.make())

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        (arguments,), factor = node.arguments, structure.scalar_or_broadcast(adjoint, node.shape)
        weights = adjoint if factor.shape else constant(np.ones(self.size))
        slopes = Backwards(self, self.size + arguments.size)(arguments, weights)[self.size :]
        return slopes if factor.shape else factor * slopes


def pointwise(make: Callable[[], Likelihood], count: int, arguments: Sequence[Expr]) -> Expr:
    """The log densities of `count` observations, for arguments in the order that the likelihood lays them out."""
    return Pointwise(make, count)(structure.join(list(arguments)))


class LikelihoodRoutine(Routine):
    likelihood: Likelihood

    @kernel
    def apply(self, arena: Vector, row: IntVector) -> None:
        likelihood, count = self.likelihood, self.likelihood.pointwise.size
        n, out, arguments, weights, backwards = row[1], row[2], row[3], row[4], row[6] == 1
        copy(arena[arguments : arguments + n], likelihood.arguments)
        if backwards:
            copy(arena[weights : weights + count], likelihood.weights)
            for i in range(n):
                likelihood.slopes[i] = 0.0
        likelihood.evaluate(backwards)
        copy(likelihood.pointwise, arena[out:])
        if backwards:
            copy(likelihood.slopes, arena[out + count :])
