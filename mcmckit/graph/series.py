"""Functions that are summed as series. One pass gives the value and the slopes, so they share an instruction."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mcmckit.graph.elementwise import Elementwise
from mcmckit.graph.expression import Expr
from mcmckit.graph.tape import Routine
from mcmckit.latent import first_passage, passage_window
from mcmckit.numerics.arrays import Array, IntVector, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.special import log_bessel_scaled_and_slope


class Series(Elementwise):
    """Part 0 of a routine's result is a function of each element, and part k its slope in argument k."""

    def __init__(self, name: str, routine: Callable[[], Routine], arguments: int, part: int = 0) -> None:
        self.routine, self.parts, self.part = routine, 1 + arguments, part
        self.slopes = [] if part else [Series(name, routine, arguments, k) for k in range(1, self.parts)]
        derivatives: list[Callable[..., Expr]] = [functools.partial(_chain, slope) for slope in self.slopes] or [
            _refuse
        ] * arguments
        super().__init__(name, self._on_arrays, *derivatives)

    def _on_arrays(self, *values: Array) -> Array:
        columns = np.broadcast_arrays(*values)
        size = columns[0].size
        arena = np.concatenate([*(column.ravel() for column in columns), np.zeros(self.parts * size)])
        self.routine().apply(arena, size * np.array([0, 1, len(columns), 0, 1, 2, 3, 0]))
        return arena[len(columns) * size :].reshape(self.parts, *columns[0].shape)[self.part]

    def __reduce__(self) -> Any:
        return _named, (self.name, self.part)


def _chain(slope: Series, adjoint: Expr, result: Expr, *arguments: Expr) -> Expr:
    return adjoint * slope(*arguments)


def _refuse(*nodes: Expr) -> Expr:
    raise ValueError("A function that is summed as a series has no second derivative.")


def _named(name: str, part: int) -> Series:
    return [globals()[name], *globals()[name].slopes][part]


class PassageRoutine(Routine):
    @kernel
    def apply(self, arena: Vector, row: IntVector) -> None:
        n, out, time, start = row[1], arena[row[2] :], arena[row[3] :], arena[row[4] :]
        first_passage.log_density(time[:n], start, out, out[n:], out[2 * n :])


class WindowRoutine(Routine):
    @kernel
    def apply(self, arena: Vector, row: IntVector) -> None:
        first, last, drift, start = arena[row[3] :], arena[row[4] :], arena[row[5] :], arena[row[6] :]
        passage_window.log_chance(first[: row[1]], last, drift, start, arena[row[2] :])


class BesselRoutine(Routine):
    @kernel
    def apply(self, arena: Vector, row: IntVector) -> None:
        n, out = row[1], row[2]
        for i in range(n):
            arena[out + i], arena[out + n + i] = log_bessel_scaled_and_slope(arena[row[3] + i])


log_passage = Series("log_passage", PassageRoutine, 2)
"""The log density of a standard diffusion's leaving (0, 1) at 0, at a time and from a start."""
log_passage_between = Series("log_passage_between", WindowRoutine, 4)
"""The log chance of that between a first and a last time, given a drift and a start, plus drift × start."""
log_bessel_scaled = Series("log_bessel_scaled", BesselRoutine, 1)
"""log I₀(x) - x."""
