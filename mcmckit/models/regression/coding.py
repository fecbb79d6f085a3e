"""How factors become numbers: their levels, their references, and sum coding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mcmckit.io.columns import holds_numbers
from mcmckit.io.labels import as_labels, levels_of, positions, warn_of_lookalikes
from mcmckit.models.regression.cells import Cells
from mcmckit.numerics.arrays import Array

UNSEEN = -1


@dataclass
class Coding:
    """What a design learns from its first table, and keeps for any other: levels, cells, centres and scales."""

    levels: dict[str, list[str]] = field(default_factory=dict)
    groups: dict[str, list[list[str]]] = field(default_factory=dict)
    constants: dict[str, list[float]] = field(default_factory=dict)
    cells: dict[str, list[int]] = field(default_factory=dict)
    sums: bool = False
    """Whether a factor's coefficients sum to zero, and are not differences from its first level."""
    references: dict[str, str] = field(default_factory=dict)
    """For some columns, the level that gets no coefficient."""
    categories: list[str] = field(default_factory=list)
    """The levels of a response that is a rating or a category."""

    def with_reference(self, column: str, levels: list[str], last: bool = False) -> list[str]:
        """A column's levels, with its chosen reference moved to one end."""
        if (chosen := self.references.get(column)) is None:
            return levels
        if chosen not in levels:
            raise ValueError(f"The reference of {column} can't be {chosen!r}: its levels are {levels}.")
        others = [level for level in levels if level != chosen]
        return [*others, chosen] if last else [chosen, *others]


def first_levels(values: pd.Series) -> list[str]:
    levels = levels_of(values)
    if holds_numbers(values):
        # Text was looked over when its rows were chosen.
        warn_of_lookalikes(levels, f"Column {values.name!r}")
    return levels


def as_known(values: pd.Series, known: Sequence[str]) -> Array:
    """A column's labels, spelt as the fit spells those that it knows."""
    levels = list(dict.fromkeys(known))
    places = positions(values, levels)
    return np.where(places == UNSEEN, as_labels(values), np.array(levels, object)[places])


def too_many_levels(levels: int, rows: int) -> bool:
    """Whether text has too many different values to be meant as a factor."""
    return levels > max(rows / 2, 20)


def sum_contrasts(cells: Cells) -> tuple[Array, Array]:
    """The cells that get a coefficient, and a matrix (cell, coefficient) whose columns sum to zero in every margin.

    A coefficient is its own cell's deflection. As in R's `contr.sum`, the last levels have none.
    """
    mirrored = Cells(cells.levels, math.prod(cells.shape) - 1 - cells.places[::-1], cells.margins)
    kept, basis = np.flatnonzero(~mirrored.references()[::-1]), cells.basis()
    return kept, np.linalg.solve(basis[kept].T, basis.T).T.round(12)
