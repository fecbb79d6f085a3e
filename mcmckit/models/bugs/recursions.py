"""A recursion through `<-` as one instruction.

Each statement's rows are taken all at once, with stand-ins for the cells that the recursion itself defines. If every
statement is linear in those, the recursion is a sparse triangular solve. Otherwise it is a loop, in which the rows that
don't need one another, such as those of different subjects, run side by side.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, constant, substitute
from mcmckit.graph.gradient import gradient
from mcmckit.graph.loops.body import Body
from mcmckit.graph.loops.linear import Substitution, is_affine
from mcmckit.graph.loops.loop import Loop
from mcmckit.models.bugs.evaluation import Scope
from mcmckit.models.bugs.ordering import Batch
from mcmckit.models.bugs.rows import Rows, Uneven, in_groups
from mcmckit.models.bugs.syntax import Call, Node, Reference, Statement, references
from mcmckit.models.bugs.tokens import BugsError
from mcmckit.numerics.arrays import Array

SHORTEST = 8
"""A recursion of fewer steps is written out, which keeps its conjugate forms in sight."""
MOST_PIECES = 64


class Irregular(Exception):
    """The recursion has an unknown index into itself, or a form that changes from step to step."""


class Piece(NamedTuple):
    """Rows of a statement that have one form."""

    statement: Statement
    rows: Rows
    depths: Array
    reads: dict[Reference, Array]
    """The cells (row, ...) that each reference to the recursion's own arrays names."""
    given: dict[Node, Expr]
    """The value of each of the other parts of the statement."""


class _Swapped(Scope):
    """Evaluates a statement with some parts given."""

    def __init__(self, scope: Scope, parts: Mapping[Node, Expr]) -> None:
        super().__init__(scope.dialect)
        self.variables, self.parts = scope.variables, parts
        for part in parts.values():
            if part.operation is None and not part.is_constant:
                self.products.allow_anything(part)

    def value(self, node: Node, rows: Rows) -> Expr:
        return self.parts[node] if node in self.parts else super().value(node, rows)

    def _choice(self, call: Call, rows: Rows) -> Expr:
        # All the rows share one form, so both branches are computed.
        return self._apply(call.token, call.name, [self.value(part, rows) for part in call.arguments])


def roll(scope: Scope, batches: list[Batch], depths: list[Array]) -> bool:
    """Give a recursion's cells their values, unless it is short or irregular. A row's depth is its step."""
    if max(depth.max() for depth in depths) < SHORTEST:
        return False
    try:
        recursion = Recursion(scope, batches, depths)
        values = recursion.solved() or recursion.looped()
    except (Irregular, Uneven, BugsError):
        return False
    for piece, value in zip(recursion.pieces, values):
        scope.variables[piece.statement.target.name].fill(piece.rows.cells, value)
    # Read in the ordinary way, the statements leave their notes for the checks that need the whole model.
    for piece in recursion.pieces:
        list(in_groups(lambda rows: scope.value(piece.statement.value, rows), piece.rows, piece.statement.target.token))  # noqa: B023
    return True


class Recursion:
    def __init__(self, scope: Scope, batches: list[Batch], depths: list[Array]) -> None:
        self.scope, self.names = _Swapped(scope, {}), {batch.statement.target.name for batch in batches}
        self.pieces: list[Piece] = []
        for (statement, rows), depth in zip(batches, depths):
            numbered = Rows(rows.counters, np.arange(rows.length))
            for part, parts in in_groups(lambda part: self._parts(statement, part), numbered, statement.target.token):  # noqa: B023
                self.pieces.append(Piece(statement, rows.at(part.cells), depth[part.cells], *parts))
                if len(self.pieces) > MOST_PIECES:
                    raise Irregular

    def _split(self, node: Node | None, rows: Rows) -> Iterator[Node]:
        """The references to the recursion's arrays, and the largest parts that have none."""
        if node is None:
            return
        if isinstance(node, Reference) or not self._is_recursive(node, rows):
            yield node
        else:
            for argument in getattr(node, "arguments", []):
                yield from self._split(argument, rows)

    def _is_recursive(self, node: Node | None, rows: Rows) -> bool:
        return any(r.name in self.names and r.name not in rows.counters for r in references(node, sizes=False))

    def _parts(self, statement: Statement, rows: Rows) -> tuple[dict[Reference, Array], dict[Node, Expr]]:
        reads, given = {}, {}
        for node in self._split(statement.value, rows):
            if not self._is_recursive(node, rows):
                given[node] = self.scope.value(node, rows)
                continue
            assert isinstance(node, Reference)
            if any(self._is_recursive(index, rows) for index in node.indices):
                raise Irregular
            if (cells := self.scope.locate(node, rows)).shift is not None:
                raise Irregular
            reads[node] = np.broadcast_to(cells.fixed, (rows.length, *cells.offsets.shape))
        return reads, given

    def _places(self, positions: list[Array]) -> dict[str, Array]:
        """Where each cell lies in the result, given those of each piece. A cell from outside the recursion has -1."""
        places = {name: np.full(self.scope.variables[name].size, -1) for name in self.names}
        for piece, own in zip(self.pieces, positions):
            places[piece.statement.target.name][piece.rows.cells] = own.reshape(piece.rows.cells.shape)
        return places

    def _outside(self, name: str, cells: Array) -> Expr:
        variable = self.scope.variables[name]
        if not variable.piece[cells].all():
            raise Irregular
        return variable.read(cells)

    def _value(self, piece: Piece, parts: Mapping[Node, Expr], count: int) -> Expr:
        """The statement's value (row, element) for `count` rows."""
        value = _Swapped(self.scope, parts).value(piece.statement.value, piece.rows.at(np.arange(count)))
        if value.size != len(value) * (width := piece.rows.cells[0].size):
            raise Irregular
        return structure.broadcast(value.reshape(-1, width), (count, width))

    def solved(self) -> list[Expr] | None:
        """Each piece's values, if all are single numbers that are linear in the recursion's cells."""
        starts = np.cumsum([0, *(piece.rows.length for piece in self.pieces)])
        if any(piece.rows.cells.ndim > 1 for piece in self.pieces):
            return None
        own = [np.arange(start, stop) for start, stop in zip(starts, starts[1:])]
        places, drives, factors, sources, targets = self._places(own), [], [], [], []
        for piece, numbers in zip(self.pieces, own):
            inputs: dict[Any, Expr] = {reference: Expr(cells.shape) for reference, cells in piece.reads.items()}
            value = self._value(piece, {**piece.given, **inputs}, piece.rows.length)
            if not is_affine(value, list(inputs.values())):
                return None
            at_zero = {}
            for (reference, node), slope in zip(
                inputs.items(), gradient(structure.Sum()(value), list(inputs.values()))
            ):
                cells = piece.reads[reference].ravel()
                source = places[reference.name][cells]
                inside, outside = np.flatnonzero(source >= 0), np.flatnonzero(source < 0)
                at_zero[node] = structure.Scatter(outside, node.shape)(self._outside(reference.name, cells[outside]))
                factors.append(structure.take(slope, inside))
                sources.append(source[inside])
                targets.append(numbers[inside // (node.size // len(node))])
            drives += substitute([value], at_zero)
        depths, ends = np.concatenate([piece.depths for piece in self.pieces]), np.concatenate(targets)
        solve = Substitution(np.concatenate(sources), ends, np.argsort(depths[ends], kind="stable"), int(starts[-1]))
        result = solve(structure.join(factors), structure.join(drives))
        return [structure.take(result, numbers) for numbers in own]

    def looped(self) -> list[Expr]:
        """Each piece's values, by a loop with a body for each piece."""
        lanes = [_lanes(piece.depths) for piece in self.pieces]
        bodies, inputs = zip(*(self._body(piece, table.shape[1]) for piece, table in zip(self.pieces, lanes)))
        owners = np.repeat(np.arange(len(lanes)), list(map(len, lanes)))
        order = np.argsort(np.concatenate([p.depths[t[:, 0]] for p, t in zip(self.pieces, lanes)]), kind="stable")

        def firsts(sizes: list[int]) -> list[Array]:
            """Where each piece's steps begin, given the room that one step of each piece takes."""
            room, found = np.take(sizes, owners[order]), np.empty(order.size, int)
            found[order] = np.cumsum(room) - room
            return [found[owners == k] for k in range(len(lanes))]

        positions = []
        for piece, table, first in zip(self.pieces, lanes, firsts([body.output.size for body in bodies])):
            width = piece.rows.cells[0].size
            positions.append(np.empty((piece.rows.length, width), int))
            positions[-1][table] = first[:, None, None] + structure.positions((table.shape[1], width))
        places, argument = self._places(positions), [body.captured for body in bodies]

        def stored(values: Expr) -> Array:
            """Add to the loop's argument. Until its length is known, a place in it is written as ~place."""
            argument.append(values)
            return ~(sum(part.size for part in argument[:-1]) + structure.positions(values.shape))

        tables = []
        for piece, table, parts in zip(self.pieces, lanes, inputs):
            columns = [np.zeros((len(table), 0), int)]
            for node in parts:
                if isinstance(node, Reference) and node in piece.reads:
                    cells = places[node.name][piece.reads[node]]
                    cells[cells < 0] = stored(self._outside(node.name, piece.reads[node][cells < 0]))
                else:
                    cells = stored(piece.given[node])
                columns.append(cells[table].reshape(len(table), -1))
            tables.append(np.hstack(columns))
        given, reads = sum(part.size for part in argument), np.empty(sum(table.size for table in tables), int)
        for table, first in zip(tables, firsts([table.shape[1] for table in tables])):
            reads[first[:, None] + np.arange(table.shape[1])] = np.where(table < 0, ~table, given + table)
        result = Loop(list(bodies), owners[order], reads, given)(structure.join([*argument, constant([])]))
        return [structure.take(result, own) for own in positions]

    def _body(self, piece: Piece, count: int) -> tuple[Body, list[Node]]:
        """The body for `count` rows at a time, and the part of the statement that each of its inputs stands for."""
        series = {node: value for node, value in piece.given.items() if len(value) > 1}
        active: dict[Node, Expr] = {node: Expr((count, *cells.shape[1:])) for node, cells in piece.reads.items()}
        active |= {node: Expr((count, *v.shape[1:])) for node, v in series.items() if not v.is_constant}
        passive = {node: Expr((count, *v.shape[1:])) for node, v in series.items() if v.is_constant}
        value = self._value(piece, piece.given | active | passive, count)
        return Body(list(active.values()), list(passive.values()), value), [*active, *passive]


def _lanes(depths: Array) -> Array:
    """The rows (step, lane) that run together. Those of a step have one depth, and a short step repeats its last."""
    order = np.argsort(depths, kind="stable")
    _, starts, counts = np.unique(depths[order], return_index=True, return_counts=True)
    width = -(-depths.size // counts.size)
    steps = -(-counts // width)
    layer = np.repeat(np.arange(counts.size), steps)
    firsts = starts[layer] + width * (np.arange(layer.size) - (np.cumsum(steps) - steps)[layer])
    return order[np.minimum(firsts[:, None] + np.arange(width), (starts + counts - 1)[layer, None])]
