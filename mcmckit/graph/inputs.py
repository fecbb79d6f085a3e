"""Nodes that are made from an input of `Graph.data`, and the lengths that a user's code reads from them.

`len(x)` is a plain number, so a model that uses it keeps no trace of where it came from, and can't be made again for
new data of another length. Such a reading is therefore noted, and new data that would have changed it are refused.
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.replay import Recipe, Replay, sources_of
from mcmckit.numerics.arrays import Shape
from mcmckit.numerics.compiler.fingerprint import library_of


@dataclass(eq=False)
class Reading:
    """The user's code has read the lengths of these axes of a node. None stands for all the axes."""

    node: Expr
    axes: list[int] | None

    def lengths(self) -> Shape:
        return self.node.shape if self.axes is None else tuple(self.node.shape[axis] for axis in self.axes)


class _ReadShape(tuple[int, ...]):
    """A shape in the user's hands. If it is indexed, as in `X.shape[1]`, only those axes count as read."""

    reading: Reading

    def __getitem__(self, key: Any) -> Any:
        axes = range(len(self))[key]
        self.reading.axes = [*(self.reading.axes or []), *(axes if isinstance(axes, range) else [axes])]
        return super().__getitem__(key)

    def __reduce__(self) -> Any:
        return tuple, (tuple(self),)


class FromInput(Expr):
    """A node with a recipe. An input keeps the `readings` of itself and of the nodes that are made from it."""

    __slots__ = ("_shape", "_size", "readings")
    readings: list[Reading]

    @classmethod
    def like(cls, node: Expr, recipe: Recipe) -> Self:
        """A copy of a node, with this recipe."""
        twin = cls(node.shape, node.operation, node.arguments, node.name)
        twin.is_boolean, twin.is_constant, twin.exact = node.is_boolean, node.is_constant, node.exact
        if node.is_constant:
            twin.value = node.value
        twin.recipe, twin.readings = recipe, []
        return twin

    def _note(self, axes: list[int] | None) -> Reading | None:
        """Keep a reading, unless the code that asked for it is mcmckit's own or another library's."""
        asker = str(sys._getframe(2).f_globals.get("__name__"))
        if asker.partition(".")[0] == "mcmckit" or library_of(asker):
            return None
        source: Any = self
        while source.recipe.function is not None:
            source = next(sources_of([*source.recipe.arguments, *source.recipe.options.values()]))
        source.readings.append(reading := Reading(self, axes))
        return reading

    @property
    def shape(self) -> Shape:
        if (reading := self._note(None)) is None:
            return self._shape
        shape = _ReadShape(self._shape)
        shape.reading = reading
        return shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        self._shape = shape

    @property
    def size(self) -> int:
        self._note(None)
        return self._size

    @size.setter
    def size(self, size: int) -> None:
        self._size = size

    def __len__(self) -> int:
        length = super().__len__()
        self._note([0])
        return length

    def __iter__(self) -> Iterator[Expr]:
        rows = super().__iter__()
        self._note([0])
        return rows

    def __getstate__(self) -> Any:
        # A graph holds the readings that matter to it. Any later ones must not change its fingerprint.
        state: Any = super().__getstate__()
        return None, state[1] | {"readings": []}


def new_input(name: str, values: ArrayLike) -> Expr:
    """The node for an input of this name."""
    node = constant(values, f"The input {name!r}")
    if not node.size or np.isnan(node.value).any():
        raise ValueError(f"The input {name!r} must not be empty, or have missing values.")
    return node.made_by(Recipe(None, (name,), {}))


def readings_of(inputs: Iterable[Expr]) -> list[Reading]:
    """Every length that has been read so far from these inputs, or from anything made of them."""
    return [reading for node in inputs if isinstance(node, FromInput) for reading in node.readings]


def repeated(reading: Reading, again: Replay) -> Reading:
    """The same reading for new inputs, which must leave its lengths as they were."""
    new = Reading(again(reading.node), reading.axes)
    if new.node.ndim != reading.node.ndim or new.lengths() != reading.lengths():
        raise ValueError(
            f"The new values of {list(again.inputs)} change the shape of an array from {reading.node.shape} to "
            f"{new.node.shape}. But the model's code used that array's length (through len, .shape, .size or a loop), "
            "and would keep the old number. If the number should stay fixed, take it from the array that you gave to "
            "g.data. If it should change, add it as an input of its own."
        )
    return new
