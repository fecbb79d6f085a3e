"""Copying a chain's state out as plain numbers, and back into a chain that was built in the same way.

A chain is a tree of records, a count of warm-up iterations and a random stream. Much of the tree is the model's
data and scratch space, which building the chain again provides. So a state holds only what sampling has changed,
and nothing of a `Target` or of a tape's routines, whose results depend on their arguments alone.
"""

import functools
import hashlib
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from mcmckit.graph.tape import Fallible, Tape
from mcmckit.interface.density import Target
from mcmckit.interface.step import Chain
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.compiler.record import Record

UNCHANGED = -1


class ChainState(NamedTuple):
    """The numbers of each field, end to end in the order of the tree. `layout` is a hash of what they stand for."""

    layout: str
    floats: Array
    integers: Array


class Mismatch(ValueError):
    """A state that does not fit the chain that it was offered to."""


class _Layout(NamedTuple):
    """A record's fields, by what they hold. Its floats, and its other plain numbers, are places among its words."""

    parts: list[str]
    stateful_parts: list[str]
    arrays: list[str]
    floats: Array
    integers: Array


@functools.cache
def _layout_of(kind: Any) -> _Layout:
    slots = kind._fields
    parts = [name for name, slot in slots.items() if slot.is_record or slot.is_list]
    stateful = [name for name in parts if name != "routines" and getattr(slots[name].type, "cls", None) is not Target]
    scalars = [slot for slot in slots.values() if slot.is_scalar]
    offsets, floats = np.array([s.offset for s in scalars], int), np.array([s.is_float for s in scalars], bool)
    return _Layout(
        parts, stateful, [n for n, slot in slots.items() if slot.is_array], offsets[floats], offsets[~floats]
    )


def _tree(record: Record, only_stateful: bool, found: dict[int, Record]) -> dict[int, Record]:
    """Add a record to those found, by their ids, and then all that it holds."""
    found[id(record)] = record
    layout = _layout_of(cast(Any, type(record)))
    for name in layout.stateful_parts if only_stateful else layout.parts:
        held = getattr(record, name)
        for part in held if isinstance(held, list) else [held]:
            if id(part) not in found:
                _tree(part, only_stateful, found)
    return found


def _arrays(owners: list[Record]) -> Iterator[tuple[Record, str, Array]]:
    """Their arrays, with each one's owner and name. The tapes of a chain share their largest."""
    seen = set()
    for owner in owners:
        for name in _layout_of(cast(Any, type(owner))).arrays:
            if id(array := getattr(owner, name)) not in seen:
                if isinstance(owner, Tape):
                    seen.add(id(array))
                yield owner, name, array


def _is_arena(owner: Record, name: str) -> bool:
    """A tape's arena mixes the data with the state, so it alone is compared element by element."""
    return isinstance(owner, Tape) and name == "arena"


def _checksum(array: Array) -> tuple[Any, ...]:
    return array.shape, zlib.crc32(array.data)


def _stream_words(rng: np.random.Generator) -> Array:
    """The state of a PCG64 generator, as 64-bit integers."""
    whole = rng.bit_generator.state
    numbers = whole["state"]["state"], whole["state"]["inc"], whole["has_uint32"], whole["uinteger"]
    return np.frombuffer(b"".join(number.to_bytes(16, "little") for number in numbers), "<i8")


def _set_stream(rng: np.random.Generator, words: Array) -> None:
    state, inc, has_uint32, uinteger = (int.from_bytes(pair.astype("<i8"), "little") for pair in words.reshape(4, 2))
    spare = {"has_uint32": has_uint32, "uinteger": uinteger}
    rng.bit_generator.state = {"bit_generator": "PCG64", "state": {"state": state, "inc": inc}, **spare}


class _Reader:
    """Hands out a state's numbers in order."""

    def __init__(self, state: ChainState) -> None:
        self.floats, self.integers = state.floats, state.integers

    def take(self, count: int, is_float: bool = False) -> Array:
        if is_float:
            taken, self.floats = self.floats[:count], self.floats[count:]
        else:
            taken, self.integers = self.integers[:count], self.integers[count:]
        return taken


class StateKeeper:
    """Copies one chain's state out and in, between batches. It must be made before the chain has moved."""

    def __init__(self, chain: Chain, rng: np.random.Generator) -> None:
        self.chain, self.rng = chain, rng
        self.solvers = [part for part in self._records(only_stateful=False) if isinstance(part, Fallible)]
        owners = self._records()
        self._at_start: list[Any] = []
        layout: list[Any] = [chain.state.shape, list(chain.stat_types)]
        layout += [(type(owner).__name__, *owner._fields) for owner in owners]
        for owner, name, array in _arrays(owners):
            self._at_start.append(array.copy() if _is_arena(owner, name) else _checksum(array))
            # A tape's instructions say what each place in the arena is for.
            layout.append(self._at_start[-1] if isinstance(owner, Tape) and name == "instructions" else array.shape)
        self.layout = hashlib.sha256(repr(layout).encode()).hexdigest()

    def _records(self, only_stateful: bool = True) -> list[Record]:
        step = getattr(self.chain, "step", None)
        return list(_tree(step, only_stateful, {}).values()) if isinstance(step, Record) else []

    def copy_out(self) -> ChainState:
        """The chain's state as it stands."""
        owners, floats = self._records(), [np.asarray(self.chain.state, float)]
        integers: list[Any] = [_stream_words(self.rng), [self.chain.warmed, self.chain.skipped]]
        integers += [[solver.calls, solver.failures] for solver in self.solvers]
        for owner in owners:
            places = _layout_of(cast(Any, type(owner)))
            floats.append(owner._floats[places.floats])
            integers.append(owner._words[places.integers])
        for (owner, name, array), at_start in zip(_arrays(owners), self._at_start):
            if _is_arena(owner, name):
                changed = np.flatnonzero(array.view(np.int64) != at_start.view(np.int64))
                integers += [[changed.size], changed]
                floats.append(array[changed])
            elif _checksum(array) == at_start:
                integers.append([UNCHANGED])
            else:
                integers.append([array.size, *array.shape])
                (floats if array.dtype.kind == "f" else integers).append(array.ravel())
        return ChainState(self.layout, np.concatenate(floats), np.concatenate(integers, dtype=np.int64))

    def copy_in(self, state: ChainState) -> None:
        """Put a new chain into a state. Arrays are filled in place, because records share them."""
        if state.layout != self.layout:
            raise Mismatch("the sampler or the model is laid out differently than it was")
        reader, owners = _Reader(state), self._records()
        _set_stream(self.rng, reader.take(8))
        self.chain.warmed, self.chain.skipped = reader.take(2).tolist()
        self.chain.state[:] = reader.take(self.chain.state.size, is_float=True)
        for solver in self.solvers:
            solver.calls, solver.failures = reader.take(2)
        for owner in owners:
            places = _layout_of(cast(Any, type(owner)))
            owner._floats[places.floats] = reader.take(places.floats.size, is_float=True)
            owner._words[places.integers] = reader.take(places.integers.size)
        for owner, name, array in list(_arrays(owners)):
            is_float = array.dtype.kind == "f"
            if (count := int(reader.take(1)[0])) == UNCHANGED:
                continue
            if _is_arena(owner, name):
                array[reader.take(count)] = reader.take(count, is_float)
            elif (shape := tuple(reader.take(array.ndim))) == array.shape:
                array[...] = reader.take(count, is_float).reshape(shape)
            else:
                # Warm-up replaced this array by one of another size, as when a metric gains directions.
                setattr(owner, name, reader.take(count, is_float).reshape(shape).copy())
