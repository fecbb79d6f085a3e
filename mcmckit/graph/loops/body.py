"""The body of a loop: a small expression with tapes of its own, one forwards and one in reverse."""

import functools
from typing import Any

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, in_order, inputs_of, substitute
from mcmckit.graph.gibbs.dependence import dependence
from mcmckit.graph.gibbs.jumps import jumps_in
from mcmckit.graph.gradient import gradient
from mcmckit.graph.inputs import FromInput
from mcmckit.graph.program import Listing, Program
from mcmckit.graph.replay import Recipe, sources_of
from mcmckit.graph.tape import Tape
from mcmckit.numerics.arrays import Array, IntVector, Vector
from mcmckit.numerics.compiler.record import Record


class Subroutine(Record):
    """A body for one chain. Its arena begins with the inputs: the active, the other varying, and the shared ones."""

    forward: Tape
    reverse: Tape
    arena: Vector
    adjoint: Vector
    outputs: IntVector
    """Where each element of the output lies, once `forward` has run."""
    active_slopes: IntVector
    shared_slopes: IntVector
    """Where the gradient of adjoint · output lies for each such input, once `reverse` has run."""
    varying: int


def stand_in(*like: Expr, skipped: int = 0) -> Expr:
    """An input of a body, with the shape that some expressions broadcast to, less its first axes.

    If they come from `Graph.data`, so does the stand-in: new data of another shape get a new one.
    """
    node = Expr(structure.common_shape(*like)[skipped:], name="a value inside a loop")
    node.is_boolean = all(part.is_boolean for part in like)
    if any(True for _ in sources_of(like)):
        return FromInput.like(node, Recipe(stand_in, like, {"skipped": skipped}))
    return node


def depending_on(output: Expr, inputs: list[Expr]) -> set[Expr]:
    """The nodes of an expression that some inputs reach, with those inputs."""
    reached = set(inputs)
    for node in in_order([output]):
        if any(argument in reached for argument in node.arguments):
            reached.add(node)
    return reached


def outer_parts(output: Expr, inner: set[Expr]) -> list[Expr]:
    """The largest parts of an expression that lie outside a set of its nodes, but for constants."""
    parts = [a for node in in_order([output]) if node in inner for a in node.arguments] + [output]
    return [part for part in dict.fromkeys(parts) if part not in inner and not part.is_constant]


class Body:
    """An expression of inputs that vary from step to step, of which the `active` ones need gradients.

    Its parts that don't vary are computed once, outside the loop. `captured` lists them.
    """

    def __init__(self, active: list[Expr], passive: list[Expr], output: Expr) -> None:
        captured = outer_parts(output, depending_on(output, active + passive))
        self.active, self.passive, self.shared = active, passive, [Expr(part.shape) for part in captured]
        (self.output,) = substitute([output], dict(zip(captured, self.shared)))
        self.captured = structure.join(captured)

    @property
    def has_jumps(self) -> bool:
        return not inputs_of(jumps_in([self.output])).isdisjoint(self.active + self.shared)

    def pattern(self) -> tuple[Array, Array]:
        """Pairs of an output element and an input element that it depends on."""
        pairs, start = [np.zeros((2, 0), int)], 0
        for node in [*self.active, *self.passive, *self.shared]:
            outputs, inputs = dependence(self.output, node).nonzero()
            pairs.append(np.array([outputs, start + inputs]))
            start += node.size
        return tuple(np.hstack(pairs))

    @functools.cached_property
    def _lowered(self) -> tuple[Program, slice, list[tuple[Listing, list[Array]]]]:
        adjoint = Expr(self.output.shape)
        program = Program([*self.active, *self.passive, *self.shared, adjoint])
        slopes = gradient(structure.Dot()(adjoint, self.output), self.active + self.shared)
        groups = [[[self.output]], [slopes[: len(self.active)], slopes[len(self.active) :]]]
        return program, program.inputs[adjoint], [_add(program, group) for group in groups]

    def subroutine(self) -> Subroutine:
        program, adjoint, ((forward, (outputs,)), (reverse, (active, shared))) = self._lowered
        memory = program.allocate()
        return Subroutine(
            forward=memory.tape(forward),
            reverse=memory.tape(reverse),
            arena=memory.arena,
            adjoint=memory.arena[adjoint],
            outputs=outputs,
            active_slopes=active,
            shared_slopes=shared,
            varying=sum(node.size for node in self.active + self.passive),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lowered"}


def _add(program: Program, groups: list[list[Expr]]) -> tuple[Listing, list[Array]]:
    """A tape, and where it leaves each group's elements. The loop fetches them, so no instruction need join them."""
    leaves: list[Expr] = []

    def positions(node: Expr) -> Array:
        if isinstance(node.operation, structure.Concatenate | structure.Reshape):
            return np.concatenate([positions(part) for part in node.arguments])
        if isinstance(node.operation, structure.Take):
            return positions(node.arguments[0])[node.operation.index.ravel()]
        leaves.append(node)
        return sum(leaf.size for leaf in leaves[:-1]) + np.arange(node.size)

    numbered = [np.concatenate([np.zeros(0, int), *map(positions, group)]) for group in groups]
    listing = program.add(leaves)
    places = np.r_[tuple(listing.outputs)]
    return listing, [places[numbers] for numbers in numbered]
