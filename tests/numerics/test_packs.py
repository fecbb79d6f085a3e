import numpy as np

from mcmckit.numerics.jit import kernel
from mcmckit.numerics.packs import PACK, filled, load, packed_zeros, store, total


@kernel
def multiply_add(rows):
    result = 0.0
    for column in range(0, rows.shape[1], PACK):
        store(rows, 2, column, load(rows, 0, column) * load(rows, 1, column) + filled(0.5))
        result += total(load(rows, 2, column))
    return result


def test_packs_do_what_arrays_do():
    rows = packed_zeros(3, 11)
    assert rows.shape == (3, 16) and rows.ctypes.data % 64 == 0
    rows[:2] = np.arange(32).reshape(2, 16)
    assert multiply_add(rows) == rows[0] @ rows[1] + 8
    np.testing.assert_array_equal(rows[2], rows[0] * rows[1] + 0.5)
