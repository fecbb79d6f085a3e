"""Times as a file stores them. An hour into a session, float32 has steps of 0.24 ms."""

import numpy as np
import pandas as pd

from mcmckit.io.columns import first_row
from mcmckit.io.labels import precision
from mcmckit.numerics.arrays import Array

MOST_DECIMALS = 9


def rounding_error(times: Array) -> Array:
    """How far each stored time may lie from the time that was meant. Double precision counts as exact."""
    if times.dtype.kind != "f" or times.dtype.itemsize >= 8:
        return np.broadcast_to(0.0, times.shape)
    return np.nan_to_num(np.spacing(np.abs(times)).astype(float))


def shortest_decimal(times: Array, error: Array) -> Array:
    """For each time, the number with the fewest decimals that lies within its error."""
    result = np.array(times, float)
    if error.any():
        for decimals in range(MOST_DECIMALS, -1, -1):
            rounded = np.round(times, decimals)
            result = np.where(np.abs(rounded - times) <= error, rounded, result)
    return result


def as_meant(times: Array) -> Array:
    """Times in double precision. The float32 2.01 becomes 2.01 and not 2.00999999, which is in an earlier bin."""
    return shortest_decimal(np.asarray(times, float), rounding_error(times) / 2)


def stored_times(table: pd.DataFrame, name: object, where: str) -> Array:
    """A column of times, in the precision that it was stored in. Missing cells are NaN."""
    cells = table[name]
    if cells.dtype.kind in "mMb":
        raise ValueError(f"{where}: column {name!r} holds {cells.dtype}, not a number of seconds. Convert it first.")
    values = pd.to_numeric(
        cells.map(lambda cell: getattr(cell, "number", cell)) if cells.dtype == object else cells, "coerce"
    )
    if (bad := (values.isna() & cells.notna()).to_numpy()).any():
        row = first_row(table, bad)
        raise ValueError(f"{where}: column {name!r} has {cells[bad].iloc[0]!r} on {row}, which is not a number.")
    return values.to_numpy(precision(cells), na_value=np.nan)
