"""The tape: a table of vector instructions over one array of floats, and the kernel that runs it.

Every graph runs on this one kernel, and on the few `routines` that it needs. An instruction is a row
(code, n, out, a, b, c, m, routine): it writes n elements at `out`, from the operands at `a`, `b` and
`c`. Movements keep their index table in `c`, and the length of their other side in `m`.
The result never overlaps an operand.
"""

import numpy as np

from mcmckit.graph.codes import Code
from mcmckit.numerics import elementary
from mcmckit.numerics.arrays import IntMatrix, IntVector, Matrix, Vector
from mcmckit.numerics.compiler.raw import pointer, use_widest_vectors
from mcmckit.numerics.compiler.record import Record, virtual
from mcmckit.numerics.jit import inline, kernel
from mcmckit.numerics.linalg import copy


class Routine(Record):
    """A rare instruction, compiled apart from the rest when a model first needs it."""

    @virtual
    def apply(self, arena: Vector, row: IntVector) -> None:
        """Carry out one instruction."""


class Fallible(Routine):
    """A routine that can fail to find its result, and then gives NaN. A fit reports how often that happened."""

    calls: int = 0
    failures: int = 0


class Tape(Record):
    """Instructions, with the index tables and routines that they name, and the arena that they work in."""

    instructions: IntMatrix
    indices: IntVector
    routines: list[Routine]
    arena: Vector

    @kernel
    def carry_out(self) -> None:
        rows, arena = self.instructions, self.arena
        for step in range(len(rows)):
            code, n, m = rows[step, 0], rows[step, 1], rows[step, 6]
            out, a, b = (pointer(arena, rows[step, 2]), pointer(arena, rows[step, 3]), pointer(arena, rows[step, 4]))
            if n == 1 and code <= Code.COPY:
                out[0] = _scalar_arithmetic(code, a[0], b[0])
            elif code <= Code.ABSORBING_DOT:
                _arithmetic(code, n, out, a, b)
                if code == Code.ABSORBING_DOT and out[0] != out[0]:
                    _absorb(1, n, 1, out, a, b)
            elif code <= Code.RECUR_BACK:
                _movement(code, n, out, a, b, pointer(self.indices, rows[step, 5]), m)
            elif code <= Code.ABSORBING_MATRIX_VECTOR:
                _matrix_vector(n, m, out, a, b)
                if code == Code.ABSORBING_MATRIX_VECTOR and _any_nan(n, out):
                    _absorb(n, m, 1, out, a, b)
            elif code <= Code.ABSORBING_MATRIX_MATRIX:
                inner = rows[step, 5]
                for i in range(m):
                    _vector_matrix(inner, n, pointer(arena, rows[step, 2] + i * n), a, i * inner, b)
                if code == Code.ABSORBING_MATRIX_MATRIX and _any_nan(m * n, out):
                    _absorb(m, inner, n, out, a, b)
            elif code <= Code.LOG1P:
                _exp_and_log(code, n, out, a)
            else:
                self.routines[rows[step, 7]].apply(arena, rows[step])


@kernel
def run(tape: Tape) -> None:
    """Carry out every instruction in order. Through a method, all callers share one copy of the machine code."""
    tape.carry_out()


@inline
def _absorbing_product(a: float, b: float) -> float:
    product = a * b
    return 0.0 if (a == 0.0) | (b == 0.0) else product


@inline
def _scalar_arithmetic(code: int, a: float, b: float) -> float:
    if code == Code.ADD or code == Code.SCALAR_ADD:
        return a + b
    if code == Code.SUBTRACT or code == Code.SCALAR_SUBTRACT:
        return a - b
    if code == Code.MULTIPLY or code == Code.SCALAR_MULTIPLY:
        return a * b
    if code == Code.DIVIDE or code == Code.SCALAR_DIVIDE:
        return a / b
    if code == Code.ABSORBING_MULTIPLY or code == Code.SCALAR_ABSORBING_MULTIPLY:
        return _absorbing_product(a, b)
    if code == Code.XDIVY:
        return a / b if a != 0.0 else 0.0
    if code == Code.NEGATIVE:
        return -a
    return a * a if code == Code.SQUARE else a


@kernel
def _arithmetic(code: int, n: int, out: Vector, a: Vector, b: Vector) -> None:
    scalar, total = a[0], 0.0
    if code == Code.ADD:
        for i in range(n):
            out[i] = a[i] + b[i]
    elif code == Code.SCALAR_ADD:
        for i in range(n):
            out[i] = scalar + b[i]
    elif code == Code.SUBTRACT:
        for i in range(n):
            out[i] = a[i] - b[i]
    elif code == Code.SCALAR_SUBTRACT:
        for i in range(n):
            out[i] = scalar - b[i]
    elif code == Code.MULTIPLY:
        for i in range(n):
            out[i] = a[i] * b[i]
    elif code == Code.SCALAR_MULTIPLY:
        for i in range(n):
            out[i] = scalar * b[i]
    elif code == Code.DIVIDE:
        for i in range(n):
            out[i] = a[i] / b[i]
    elif code == Code.SCALAR_DIVIDE:
        for i in range(n):
            out[i] = scalar / b[i]
    elif code == Code.ABSORBING_MULTIPLY:
        for i in range(n):
            out[i] = _absorbing_product(a[i], b[i])
    elif code == Code.SCALAR_ABSORBING_MULTIPLY:
        for i in range(n):
            out[i] = _absorbing_product(scalar, b[i])
    elif code == Code.XDIVY:
        for i in range(n):
            ratio = a[i] / b[i]
            out[i] = ratio if a[i] != 0.0 else 0.0
    elif code == Code.NEGATIVE:
        for i in range(n):
            out[i] = -a[i]
    elif code == Code.SQUARE:
        for i in range(n):
            out[i] = a[i] * a[i]
    elif code == Code.COPY:
        for i in range(n):
            out[i] = a[i]
    elif code == Code.FILL:
        for i in range(n):
            out[i] = scalar
    elif code == Code.SUM:
        for i in range(n):
            total += a[i]
        out[0] = total
    else:
        for i in range(n):
            total += a[i] * b[i]
        out[0] = total


@inline
def _any_nan(n: int, values: Vector) -> bool:
    found = False
    for i in range(n):
        found |= values[i] != values[i]
    return found


@kernel
def _absorb(rows: int, inner: int, columns: int, out: Vector, a: Vector, b: Vector) -> None:
    """Work out again each NaN in the matrix product of a and b, without the terms that have a zero factor."""
    for place in range(rows * columns):
        if out[place] != out[place]:
            row, column = divmod(place, columns)
            total = 0.0
            for k in range(inner):
                total += _absorbing_product(a[row * inner + k], b[k * columns + column])
            out[place] = total


@kernel
def _movement(code: int, n: int, out: Vector, a: Vector, b: Vector, index: IntVector, m: int) -> None:
    """An index that comes in long runs is stored as n triples (position, start, length)."""
    if code == Code.SCATTER or code == Code.SEGMENT_SUM or code == Code.PLACE:
        for i in range(m):
            out[i] = 0.0
    if code == Code.GATHER:
        for i in range(n):
            out[i] = a[index[i]]
    elif code == Code.SCATTER:
        for i in range(n):
            out[index[i]] += a[i]
    elif code == Code.REPEAT:
        for run in range(n):
            value, start = a[index[3 * run]], index[3 * run + 1]
            for i in range(index[3 * run + 2]):
                out[start + i] = value
    elif code == Code.SEGMENT_SUM:
        for run in range(n):
            total, start = 0.0, index[3 * run + 1]
            for i in range(index[3 * run + 2]):
                total += a[start + i]
            out[index[3 * run]] += total
    elif code == Code.PICK:
        for i in range(n):
            out[i] = a[int(b[i])] if 0.0 <= b[i] < m else np.nan
    elif code == Code.PLACE:
        for i in range(n):
            if 0.0 <= b[i] < m:
                out[int(b[i])] += a[i]
    elif code == Code.RECUR:
        state = out[0] = b[0]
        for i in range(1, n - 1, 2):
            out[i] = b[i] + a[i] * state
            state = out[i + 1] = _two_steps(state, a[i], b[i], a[i + 1], b[i + 1])
        # This also mends what two factors' product has spoilt by overflowing. A NaN anywhere lasts to the end.
        for i in range(n - 1 + n % 2 if elementary.is_finite(state) else 1, n):
            out[i] = b[i] + a[i] * out[i - 1]
    else:
        state = out[n - 1] = b[n - 1]
        for i in range(n - 2, 0, -2):
            out[i] = b[i] + a[i + 1] * state
            state = out[i - 1] = _two_steps(state, a[i + 1], b[i], a[i], b[i - 1])
        # Only gradients run backwards, so zero absorbs.
        for i in range(-(n % 2) if elementary.is_finite(state) else n - 2, -1, -1):
            out[i] = b[i] + _absorbing_product(a[i + 1], out[i + 1])


@inline
def _two_steps(state: float, factor: float, rest: float, next_factor: float, next_rest: float) -> float:
    """Two steps of a recurrence, of which only one product has to wait for the state."""
    return (next_rest + next_factor * rest) + (next_factor * factor) * state


@kernel
def _matrix_vector(rows: int, length: int, out: Vector, matrix: Vector, x: Vector) -> None:
    """Four rows at a time share each load of the vector.

    It starts at the last row, where `_vector_matrix` ends, so a large matrix is partly still in the cache.
    """
    for row in range(rows - rows % 4, rows):
        total = 0.0
        for i in range(length):
            total += matrix[row * length + i] * x[i]
        out[row] = total
    for row in range(rows - rows % 4 - 4, -1, -4):
        start = row * length
        t0 = t1 = t2 = t3 = 0.0
        for i in range(length):
            t0 += matrix[start + i] * x[i]
            t1 += matrix[start + length + i] * x[i]
            t2 += matrix[start + 2 * length + i] * x[i]
            t3 += matrix[start + 3 * length + i] * x[i]
        out[row], out[row + 1], out[row + 2], out[row + 3] = t0, t1, t2, t3


@kernel
def _vector_matrix(rows: int, length: int, out: Vector, x: Vector, first: int, matrix: Vector) -> None:
    """Four rows at a time share each store of the result."""
    for i in range(length):
        out[i] = 0.0
    for row in range(0, rows - 3, 4):
        start, k = row * length, first + row
        x0, x1, x2, x3 = x[k], x[k + 1], x[k + 2], x[k + 3]
        for i in range(length):
            pair = x0 * matrix[start + i] + x1 * matrix[start + length + i]
            out[i] += pair + x2 * matrix[start + 2 * length + i] + x3 * matrix[start + 3 * length + i]
    for row in range(rows - rows % 4, rows):
        x0 = x[first + row]
        for i in range(length):
            out[i] += x0 * matrix[row * length + i]


@kernel
def _exp_and_log(code: int, n: int, out: Vector, a: Vector) -> None:
    use_widest_vectors()
    if code == Code.SQRT:
        for i in range(n):
            out[i] = np.sqrt(a[i])
    elif code == Code.EXP:
        for i in range(n):
            out[i] = elementary.exp(a[i])
    elif code == Code.LOG:
        for i in range(n):
            out[i] = elementary.log(a[i])
    else:
        for i in range(n):
            out[i] = elementary.log1p(a[i])


@kernel
def run_rows(tape: Tape, inputs: Matrix, result: Vector, results: Matrix) -> None:
    """Run a tape with each row of inputs at the front of its arena, and keep each result."""
    for row in range(len(inputs)):
        copy(inputs[row], tape.arena)
        run(tape)
        copy(result, results[row])
