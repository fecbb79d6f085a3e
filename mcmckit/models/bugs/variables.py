"""A BUGS array, whose cells may each come from the data, from an unknown or from a formula."""

import math

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, constant
from mcmckit.numerics.arrays import Array, Shape


def grouped(keys: Array) -> list[Array]:
    """The positions of each distinct key, in order of the keys."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1)


def assemble(parts: list[tuple[Array, Expr]]) -> Expr:
    """One vector, from parts and the positions that each fills."""
    positions = np.concatenate([where.ravel() for where, _ in parts])
    return structure.take(structure.join([part for _, part in parts]), np.argsort(positions))


class Variable:
    """Cells are numbered in C order. Cell c is element `place[c]` of `pieces[piece[c]]`.

    Piece 0 is NaN, and stands for a cell that has no value.
    """

    def __init__(self, name: str, shape: Shape, data: Array | None = None) -> None:
        self.name, self.shape, self.size = name, shape, math.prod(shape)
        self.pieces = [constant(np.nan)]
        self.piece, self.place = np.zeros((2, self.size), int)
        self.given = np.zeros(self.size, bool) if data is None else ~np.isnan(data.ravel())
        if data is not None:
            self.fill(np.flatnonzero(self.given), constant(data.ravel()[self.given]))

    def fill(self, cells: Array, value: Expr) -> None:
        """Give the cells their values, in order."""
        self.piece[cells.ravel()], self.place[cells.ravel()] = len(self.pieces), np.arange(cells.size)
        self.pieces.append(value)

    def read(self, cells: Array) -> Expr:
        """The values of the cells, in the same shape."""
        pieces = self.piece[cells]
        if pieces.size == 0 or (pieces == pieces.flat[0]).all():
            return structure.take(self.pieces[pieces.max(initial=0)], self.place[cells])
        distinct, layout = np.unique(cells, return_inverse=True)
        parts = []
        for where in grouped(self.piece[distinct]):
            own = distinct[where]
            parts.append((where, structure.take(self.pieces[self.piece[own[0]]], self.place[own])))
        return structure.take(assemble(parts), layout.reshape(cells.shape))

    def known(self, cells: Array) -> Array:
        """Whether each cell's value is a constant."""
        pieces, layout = np.unique(self.piece[cells], return_inverse=True)
        return np.array([k > 0 and self.pieces[k].is_constant for k in pieces])[layout].reshape(cells.shape)

    def label(self, cells: Array | int) -> str:
        """A cell as a model writes it, counting from 1, or the ranges that hold several."""
        if not self.shape:
            return self.name
        spans = [(axis.min() + 1, axis.max() + 1) for axis in np.unravel_index(np.ravel(cells), self.shape)]
        return f"{self.name}[{', '.join(f'{low}:{high}' if low < high else f'{low}' for low, high in spans)}]"
