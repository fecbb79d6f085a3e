"""A statement's loop iterations, taken all at once.

A statement inside loops stands for one scalar statement per row. Its expressions are evaluated for all rows
together, to arrays whose first axis has one entry per row, or a single entry where all rows agree.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from mcmckit.models.bugs.tokens import Token, fault
from mcmckit.models.bugs.variables import grouped
from mcmckit.numerics.arrays import Array

MOST_CELLS = 10_000_000
"""The most nodes in a model, and the most values in any array that it uses."""
MOST_GROUPS = 10_000
"""The most vector statements that a model may come to."""

Result = TypeVar("Result")


class Rows(NamedTuple):
    """Each loop counter's value in each row, and the cells that each row defines."""

    counters: dict[str, Array]
    cells: Array

    @property
    def length(self) -> int:
        return len(self.cells)

    def at(self, index: Array) -> "Rows":
        return Rows({name: values[index] for name, values in self.counters.items()}, self.cells[index])


ONE_ROW = Rows({}, np.zeros(1, int))


class Uneven(Exception):
    """The rows can't be taken together, but those that share a key can."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


def require_even(keys: Array) -> None:
    """Ask for the rows to be split, unless they all have one key. A key may be an array."""
    if (keys != keys[0]).any():
        raise Uneven(keys if keys.ndim == 1 else np.unique(keys, axis=0, return_inverse=True)[1].ravel())


def in_groups(action: Callable[[Rows], Result], rows: Rows, token: Token) -> Iterator[tuple[Rows, Result]]:
    """The action's result for all rows at once, or else for each group of rows that it asks for."""
    pending = [rows] if rows.length else []
    while pending:
        part = pending.pop()
        try:
            result = action(part)
        except Uneven as uneven:
            groups = grouped(uneven.keys)
            require_few(len(pending) + len(groups), token)
            pending += [part.at(index) for index in groups[::-1]]
        else:
            yield part, result


def require_room(cells: float, token: Token) -> None:
    if cells > MOST_CELLS:
        raise fault(token, f"this comes to {cells:,.0f} values, and the limit is {MOST_CELLS:,}.")


def require_few(groups: int, token: Token) -> None:
    if groups > MOST_GROUPS:
        raise fault(
            token,
            f"the model needs more than {MOST_GROUPS:,} vector statements, which is the limit. A loop takes one for "
            "each length of a range in it, and one for each step of a recursion that has an unknown index into itself.",
        )
