"""Packs: eight floats that compiled code holds in a vector register, and adds or multiplies as one.

LLVM vectorises long loops by itself, but not a loop over a handful of components whose number it does not
know. A kernel pads such rows to a multiple of `PACK`, and walks along them a pack at a time. Without the JIT
a pack is a small array.

Examples
--------
>>> rows = packed_zeros(2, 3) + 2
>>> float(total(load(rows, 0, 0) * load(rows, 1, 0) + filled(1.0)))
40.0
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from mcmckit.numerics.arrays import Array, Matrix

PACK = 8


def packed_zeros(rows: int, columns: int) -> Matrix:
    """Zeros with room for so many columns. Each pack fills one cache line."""
    width = -(-columns // PACK) * PACK
    memory = np.zeros(rows * width + PACK)
    start = -memory.ctypes.data // 8 % PACK
    return memory[start : start + rows * width].reshape(rows, width)


def load(matrix: Matrix, row: int, column: int) -> Array:
    """The pack that starts at an element. Compiled code checks no bounds."""
    return matrix[row, column : column + PACK].copy()


def store(matrix: Matrix, row: int, column: int, pack: Array) -> None:
    """The inverse of `load`."""
    matrix[row, column : column + PACK] = pack


def filled(value: float) -> Array:
    """A pack of one value."""
    return np.full(PACK, value)


def total(pack: Array) -> float:
    """The sum of a pack."""
    return pack.sum()


class PackType(types.Type):
    pass


_PACK_TYPE = PackType("Pack")
_VECTOR = ir.VectorType(ir.DoubleType(), PACK)


@register_model(PackType)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row, column = (context.cast(builder, arguments[k], signature.args[k], types.int64) for k in (1, 2))
    offset = builder.add(builder.mul(row, cgutils.unpack_tuple(builder, matrix.shape)[1]), column)
    return builder.bitcast(builder.gep(matrix.data, [offset]), _VECTOR.as_pointer())


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


@intrinsic
def _load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _PACK_TYPE(matrix, row, column), generate


@intrinsic
def _store(typing_context: Any, matrix: Any, row: Any, column: Any, pack: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(matrix, row, column, pack), generate


@intrinsic
def _filled(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), arguments[0], ir.IntType(32)(0))
        return _shuffled(builder, first, [0] * PACK)

    return _PACK_TYPE(types.float64), generate


@intrinsic
def _total(typing_context: Any, pack: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            vector = builder.fadd(*(_shuffled(builder, vector, [*range(k, k + half)]) for k in (0, half)))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(pack), generate


def _define(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing_context: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _PACK_TYPE(a, b), generate

    overload(function, strict=False)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _PACK_TYPE else None)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
overload(load, strict=False)(lambda matrix, row, column: lambda matrix, row, column: _load(matrix, row, column))
overload(store, strict=False)(lambda m, row, column, pack: lambda m, row, column, pack: _store(m, row, column, pack))
overload(filled, strict=False)(lambda value: lambda value: _filled(value))
overload(total, strict=False)(lambda pack: lambda pack: _total(pack))
