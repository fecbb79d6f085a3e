"""Programs: tapes that share one arena, with their inputs at its front."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.blocking import schedule
from mcmckit.graph.expression import Expr, in_order
from mcmckit.graph.lowering import Lowering, Pool, Slot
from mcmckit.graph.tape import Routine, Tape, run_rows
from mcmckit.numerics.arrays import Array, IntMatrix, IntVector, Vector

LINE = 8
"""Floats in a cache line. Long buffers start on one, so that vector loads don't straddle two."""


class Listing(NamedTuple):
    """A tape's instructions, and the part of the arena where each output lies once they have run."""

    instructions: IntMatrix
    outputs: list[slice]


@dataclass
class Memory:
    """One chain's own copy of what a program works on."""

    arena: Vector
    indices: IntVector
    routines: list[Routine]

    def tape(self, listing: Listing) -> Tape:
        return Tape(instructions=listing.instructions, indices=self.indices, routines=self.routines, arena=self.arena)


class Program:
    """Lays out inputs, constants and scratch space. A tape's outputs last until that tape runs again."""

    def __init__(self, inputs: Sequence[Expr]) -> None:
        starts = np.cumsum([0, *(node.size for node in inputs)]).tolist()
        self.inputs = {node: slice(start, start + node.size) for node, start in zip(inputs, starts)}
        self._pool = Pool()
        front = self._pool.buffer(starts[-1]).buffer
        self._input_slots = {node: Slot(front, start) for node, start in zip(inputs, starts)}
        self._starts = {front: 0}
        self._end = starts[-1]
        self._spare: dict[int, list[int]] = defaultdict(list)

    def add(self, outputs: Sequence[Expr]) -> Listing:
        """Lower expressions to a tape of their own."""
        nodes = schedule(outputs)
        lowering = Lowering(self._pool, self._input_slots, nodes)
        constants = len(self._pool.constants)
        for node in nodes:
            lowering.lower(node)
        if len(self._pool.constants) > constants:
            for slot, value in list(self._pool.constants.values())[constants:]:
                self._starts[slot.buffer] = self._claim(value.size)
        results = [lowering.slots[node] for node in outputs]
        rows = self._place(lowering, kept={slot.buffer for slot in results})
        places = [self._starts[slot.buffer] + slot.offset for slot in results]
        return Listing(rows, [slice(place, place + node.size) for place, node in zip(places, outputs)])

    def _claim(self, size: int) -> int:
        start = self._end + (-self._end % LINE if size >= LINE else 0)
        self._end = start + size
        return start

    def _place(self, lowering: Lowering, kept: set[int]) -> IntMatrix:
        """Give each buffer a place. Scratch is reused after its last reader, which keeps it in cache."""
        starts, sizes, spare = self._starts, self._pool.sizes, self._spare
        last_reader = {slot.buffer: k for k, each in enumerate(lowering.instructions) for slot in each.operands}
        scratch, rows = set(), []
        for k, (code, n, out, operands, c, m, routine) in enumerate(lowering.instructions):
            if out.buffer not in starts:
                size = sizes[out.buffer]
                if out.buffer not in kept:
                    scratch.add(out.buffer)
                starts[out.buffer] = spare[size].pop() if out.buffer in scratch and spare[size] else self._claim(size)
            # A third and a fourth operand take the places of c and m.
            places = [starts[slot.buffer] + slot.offset for slot in operands]
            first = places[0] if places else c
            places += (first, first, c, m)[len(places) :]
            rows.append((code, n, starts[out.buffer] + out.offset, *places, routine))
            for buffer, _ in operands:
                if buffer in scratch and last_reader[buffer] == k:
                    scratch.remove(buffer)
                    spare[sizes[buffer]].append(starts[buffer])
        return np.array(rows, np.int64).reshape(-1, 8)

    def allocate(self) -> Memory:
        """A fresh arena with the constants in place."""
        # The padding also keeps two chains' arenas off one cache line.
        padded = np.zeros(self._end + 3 * LINE)
        arena = padded[LINE + -padded.ctypes.data // 8 % LINE :][: self._end + 1]
        for slot, value in self._pool.constants.values():
            arena[self._starts[slot.buffer] :][: value.size] = value.ravel()
        indices = np.frombuffer(bytearray().join(self._pool.tables), np.int64)
        return Memory(arena, indices, [make() for _, make in self._pool.routines.values()])


class Function:
    """Expressions as a function of their inputs, to evaluate at many points at once."""

    def __init__(self, inputs: Sequence[Expr], outputs: Sequence[Expr]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._program = Program(inputs)
        self._listing = self._program.add([structure.join(list(outputs))])

    def on_rows(self, rows: Array) -> list[Array]:
        """Each output with a leading axis of points. A row holds the inputs, flattened and end to end."""
        if np.shape(rows)[1:] != (width := sum(node.size for node in self.inputs),):
            raise ValueError(f"Each point must be a row of {width} numbers, but their shape is {np.shape(rows)}.")
        memory = self._program.allocate()
        result = memory.arena[self._listing.outputs[0]]
        results = np.empty((len(rows), result.size))
        run_rows(memory.tape(self._listing), np.require(rows, np.float64, ["C", "W"]), result, results)
        starts = np.cumsum([0, *(node.size for node in self.outputs)])
        return [results[:, s : s + node.size].reshape(len(rows), *node.shape) for s, node in zip(starts, self.outputs)]


def evaluate(outputs: Sequence[Expr], values: Mapping[Expr, Array], count: int) -> list[Array]:
    """The outputs at `count` points. Each value has a leading axis of that length."""
    needed = [node for node in in_order(outputs) if node in values]
    columns = [np.reshape(values[node], (count, node.size)) for node in needed]
    return Function(needed, outputs).on_rows(np.hstack([np.empty((count, 0)), *columns]))
