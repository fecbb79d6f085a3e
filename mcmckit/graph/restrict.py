"""Computing only some elements of an expression, at a cost in proportion to their number."""

from dataclasses import dataclass

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.elementwise import Elementwise
from mcmckit.graph.expression import Expr
from mcmckit.graph.matrices import Linear
from mcmckit.graph.replay import replayable
from mcmckit.numerics.arrays import Array, Shape

DEEPEST = 60
"""Below this depth a node is computed whole, and then indexed."""


@dataclass(eq=False)
class Select(structure.Pick):
    """A `Pick` whose element i is known to read one of the positions `starts[i] + choices`."""

    starts: Array
    choices: Array


def restrict(node: Expr, index: Array) -> Expr:
    """`node.flat[index]`, with the indexing moved down towards the inputs."""
    return _elements(node, index, node.shape)


@replayable
def _elements(node: Expr, index: Array, shape: Shape) -> Expr:
    if node.shape != shape:
        raise ValueError(
            "The model uses only some rows of its inputs, because it imputes missing values or is a subset. So new "
            f"inputs must keep their shapes, but an array of shape {shape} would become {node.shape}."
        )
    return structure.reshape(_restrict(node, index.ravel(), {}, DEEPEST), index.shape)


def _restrict(node: Expr, index: Array, done: dict[tuple[Expr, bytes], Expr], depth: int) -> Expr:
    if node.operation is None or depth == 0 or node.size == 1 or index.size == 0:
        return structure.take(node, index)
    wanted, places = np.unique(index, return_inverse=True)
    if len(wanted) == node.size:
        return structure.take(node, index)
    key = (node, wanted.tobytes())
    if key not in done:
        done[key] = _part(node, wanted, done, depth - 1)
    return structure.take(done[key], places)


def _part(node: Expr, wanted: Array, done: dict[tuple[Expr, bytes], Expr], depth: int) -> Expr:
    """The elements at a sorted index that has no repeats."""
    operation, arguments = node.operation, node.arguments
    match operation:
        case Elementwise():
            return operation(*(_restrict(a, wanted, done, depth) if a.shape else a for a in arguments))
        case structure.Reshape():
            return _restrict(arguments[0], wanted, done, depth)
        case structure.Take():
            return _restrict(arguments[0], operation.index.take(wanted), done, depth)
        case Select():
            select = Select(operation.starts[wanted], operation.choices)
            return select(arguments[0], _restrict(arguments[1], wanted, done, depth))
        case structure.Pick():
            return operation(arguments[0], _restrict(arguments[1], wanted, done, depth))
        case Linear():
            return Linear.of(operation.matrix[wanted])(arguments[0])
        case structure.Scatter():
            sources = np.flatnonzero(np.isin(operation.index, wanted))
            scatter = structure.Scatter(np.searchsorted(wanted, operation.index[sources]), wanted.shape)
            return scatter(_restrict(arguments[0], sources, done, depth))
        case structure.Concatenate():
            cuts = np.searchsorted(wanted, operation.starts)
            parts = [(k, wanted[cuts[k] : cuts[k + 1]] - operation.starts[k]) for k in np.flatnonzero(np.diff(cuts))]
            return structure.join([_restrict(arguments[k], index, done, depth) for k, index in parts])
    return structure.take(node, wanted)


def alike_rows(arrays: list[Expr]) -> tuple[Array, Array]:
    """Group the rows that their form makes equal in all these arrays: each group's first row, and each row's group."""
    keys = [key.reshape(len(array), -1) for array in arrays for key in _keys(array, 4)]
    if not (varying := [key for key in keys if (key != key[0]).any()]):
        return np.zeros(1, int), np.zeros(len(arrays[0]), int)
    _, first, group = np.unique(np.hstack(varying), axis=0, return_index=True, return_inverse=True)
    return first, group.ravel()


def _keys(node: Expr, depth: int) -> list[Array]:
    """Flat arrays that are all equal at two places only if the node's elements are."""
    operation = node.operation
    if node.is_constant:
        return [node.value.ravel()]
    if isinstance(operation, structure.Fill):
        return []
    if depth and isinstance(operation, Elementwise | structure.Reshape):
        return [key for part in node.arguments if part.size == node.size for key in _keys(part, depth - 1)]
    if isinstance(operation, structure.Take):
        return [key[operation.index.ravel()] for key in _keys(node.arguments[0], max(depth - 1, 0))]
    return list(operation.matrix.T) if isinstance(operation, Linear) else [np.arange(node.size)]
