"""Operations that move, join and add up elements. All index the flattened array, in C order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcmckit.graph.expression import Expr, Operation, constant
from mcmckit.numerics.arrays import Array, Shape


def positions(shape: Shape) -> Array:
    """Each element's position in the flattened array."""
    return np.arange(math.prod(shape)).reshape(shape)


class Rearrangement(Operation):
    """An operation that only moves elements, so truth values stay truth values."""

    def keeps_booleans(self, *arguments: Expr) -> bool:
        return all(argument.is_boolean for argument in arguments)


@dataclass(eq=False)
class Reshape(Rearrangement):
    shape: Shape

    def evaluate(self, *values: Array) -> Any:
        return values[0].reshape(self.shape)

    def build(self, *arguments: Expr) -> Expr:
        (x,) = arguments
        if isinstance(x.operation, Reshape):
            x = x.arguments[0]
        if isinstance(x.operation, Fill):
            return broadcast(x.arguments[0], self.shape)
        return x if x.shape == self.shape else Expr(self.shape, self, (x,))

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return reshape(adjoint, node.arguments[0].shape)


@dataclass(eq=False)
class Fill(Rearrangement):
    """One scalar in every element. Elementwise operations see through it, so it seldom reaches a tape."""

    shape: Shape

    def evaluate(self, *values: Array) -> Any:
        return np.broadcast_to(values[0], self.shape)

    def build(self, *arguments: Expr) -> Expr:
        return Expr(self.shape, self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return adjoint.sum()


@dataclass(eq=False)
class Take(Rearrangement):
    """`x.flat[index]`, for a known index."""

    index: Array

    def counts(self, size: int) -> Array:
        return np.bincount(self.index.ravel(), minlength=size)

    def repeats_all(self, size: int) -> bool:
        return self.index.size > size and bool(self.counts(size).all())

    @property
    def is_slice(self) -> bool:
        return self.index.size == 1 or bool((np.diff(self.index.ravel()) == 1).all())

    def evaluate(self, *values: Array) -> Any:
        if not any(values[0].strides):
            return np.broadcast_to(values[0].flat[0], self.index.shape)
        return values[0].take(self.index)

    def build(self, *arguments: Expr) -> Expr:
        if self.index.size == 0:
            return constant(np.zeros(self.index.shape))
        x, index = _source(arguments[0], self.index)
        if x.is_constant and x is not arguments[0]:
            return take(x, index)
        if isinstance(x.operation, Fill) or x.size == 1:
            return broadcast(x.arguments[0] if isinstance(x.operation, Fill) else reshape(x, ()), index.shape)
        operation = Take(index)
        return (
            reshape(x, index.shape)
            if index.size == x.size and operation.is_slice
            else Expr(index.shape, operation, (x,))
        )

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return Scatter(self.index.ravel(), node.arguments[0].shape)(adjoint)


@dataclass(eq=False)
class Scatter(Operation):
    """Zeros of a shape, with element i of the argument added at position `index[i]`."""

    index: Array
    shape: Shape

    def evaluate(self, *values: Array) -> Any:
        return np.bincount(self.index, values[0].ravel(), math.prod(self.shape)).reshape(self.shape)

    def build(self, *arguments: Expr) -> Expr:
        (x,) = arguments
        size = math.prod(self.shape)
        if x.size == 0:
            return constant(np.zeros(self.shape))
        if size == 1:
            return reshape(x.sum(), self.shape)
        low, span = int(self.index.min()), int(np.ptp(self.index)) + 1
        if 2 * span < min(size, x.size):
            # Summing into just the stretch that is touched lets the parts of a long sum merge cheaply.
            return Scatter(low + np.arange(span), self.shape)(Scatter(self.index - low, (span,))(x))
        if x.size > size and (parts := simplify.scaled(x)):
            return parts[0] * self(parts[1])
        if self.index.size == size and np.bincount(self.index).max() == 1:
            return take(x, np.argsort(self.index).reshape(self.shape))
        return Expr(self.shape, self, (x,))

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return take(adjoint, self.index.reshape(node.arguments[0].shape))


@dataclass(eq=False)
class Concatenate(Rearrangement):
    """The flattened arguments, end to end. `starts` has each one's first position, and then the length."""

    starts: Array

    def evaluate(self, *values: Array) -> Any:
        return np.concatenate([value.ravel() for value in values])

    def build(self, *arguments: Expr) -> Expr:
        return arguments[0].ravel() if len(arguments) == 1 else Expr((int(self.starts[-1]),), self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return take(adjoint, self.starts[position] + positions(node.arguments[position].shape))


def _source(x: Expr, index: Array) -> tuple[Expr, Array]:
    """The array that some elements of x were first moved from, and their positions in that."""
    while isinstance(operation := x.operation, Reshape | Take | Concatenate):
        part = 0
        if isinstance(operation, Take):
            index = operation.index.take(index)
        elif isinstance(operation, Concatenate):
            part, last = np.searchsorted(operation.starts, [index.min(), index.max()], side="right") - 1
            if part != last:
                break
            index = index - operation.starts[part]
        x = x.arguments[part]
    return x, np.asarray(index)


class Pick(Operation):
    """`x.flat[index]`, for an index that depends on unknowns. NaN where the index is out of range."""

    def keeps_booleans(self, *arguments: Expr) -> bool:
        return arguments[0].is_boolean

    def evaluate(self, *values: Array) -> Any:
        x, index = values
        inside = (index >= 0) & (index < x.size)
        return np.where(inside, x.take(np.where(inside, index, 0).astype(int)), np.nan)

    def build(self, *arguments: Expr) -> Expr:
        x, index = arguments
        if index.is_constant and ((index.value >= 0) & (index.value < x.size)).all():
            return take(x, index.value.astype(int))
        return Expr(index.shape, self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr | None:
        return None if position else Place(node.arguments[0].shape)(adjoint, node.arguments[1])


@dataclass(eq=False)
class Place(Operation):
    """A `Scatter` whose index, the second argument, depends on unknowns."""

    shape: Shape

    def evaluate(self, *values: Array) -> Any:
        return Scatter(values[1].ravel().astype(int), self.shape).evaluate(values[0])

    def build(self, *arguments: Expr) -> Expr:
        return Expr(self.shape, self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr | None:
        return None if position else Pick()(adjoint, node.arguments[1])


class Sum(Operation):
    def evaluate(self, *values: Array) -> Any:
        return values[0].sum()

    def build(self, *arguments: Expr) -> Expr:
        return Expr((), self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return broadcast(adjoint, node.arguments[0].shape)


class Dot(Operation):
    """The sum of the products of two arrays of one shape."""

    def evaluate(self, *values: Array) -> Any:
        return np.vdot(*values)

    def build(self, *arguments: Expr) -> Expr:
        return Expr((), self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr | None:
        a, b = node.arguments
        if a is b:
            return None if position else (2 * adjoint) * a
        return adjoint * node.arguments[1 - position]


@dataclass(eq=False)
class Recur(Operation):
    """x[t] = factor[t] x[t - 1] + drive[t], from x[0] = drive[0], for two vectors of one length.

    Its adjoint runs `backwards` along the same links: x[t] = factor[t + 1] x[t + 1] + drive[t].
    """

    backwards: bool = False

    def evaluate(self, *values: Array) -> Any:
        factor, result = values[0], values[1].copy()
        for t in range(len(result) - 1, 0, -1) if self.backwards else range(1, len(result)):
            result[t - self.backwards] += factor[t] * result[t - 1 + self.backwards]
        return result

    def build(self, *arguments: Expr) -> Expr:
        return Expr(arguments[1].shape, self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        influence = Recur(not self.backwards)(node.arguments[0], adjoint)
        later, earlier = (node, influence) if self.backwards else (influence, node)
        return influence if position else join([constant(0.0), later[1:] * earlier[:-1]])


def reshape(x: Expr, shape: Shape) -> Expr:
    return x if x.shape == shape else Reshape(shape)(x)


def take(x: Expr, index: Any) -> Expr:
    return Take(np.asarray(index, dtype=np.int64))(x)


def pick(vectors: Expr, index: Expr) -> Expr:
    """One element from the last axis of each vector. The index may depend on unknowns."""
    return Pick()(vectors, positions(vectors.shape)[..., 0] + index)


def join(parts: list[Expr]) -> Expr:
    """The parts, flattened and end to end."""
    parts = [part for part in parts if part.size]
    return Concatenate(np.cumsum([0, *(part.size for part in parts)]))(*parts) if parts else constant([])


def common_shape(*arrays: Any) -> Shape:
    shapes = [array.shape for array in arrays]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether an array of this shape can fill the target, without enlarging it."""
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1]))


def broadcast(x: Expr, shape: Shape) -> Expr:
    if x.shape == shape:
        return x
    if x.size == 1:
        return Fill(shape)(reshape(x, ())) if shape else reshape(x, ())
    return take(x, np.broadcast_to(positions(x.shape), shape))


def scalar_or_broadcast(x: Expr, shape: Shape) -> Expr:
    """The one scalar that fills `x`, if there is one, and otherwise `x` in the given shape."""
    if isinstance(x.operation, Fill):
        return x.arguments[0]
    if x.is_constant and x.shape and x.size and not any(x.value.strides):
        return constant(x.value.flat[0])
    return reshape(x, ()) if x.size == 1 else broadcast(x, shape)


from mcmckit.graph import simplify  # noqa: E402  (its rules name the operations above)
