"""Binned counts as plain arrays, with the trials end to end: their checks, their lags and their silences."""

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array

WIDEST_BIN = 1.0
"""A bin width of this many seconds, or more, was probably meant as milliseconds."""


def lagged_counts(counts: Array, starts: Array, before: Array, lag: int) -> Array:
    """The counts (bin, unit) that came `lag` bins earlier, in the same trial or in `before` (trial, bin, unit)."""
    trial = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    result, source = np.zeros_like(counts), np.arange(len(counts)) - starts[trial] - lag
    inside, earlier = source >= 0, (source < 0) & (source >= -before.shape[1])
    result[inside] = counts[np.flatnonzero(inside) - lag]
    result[earlier] = before[trial[earlier], source[earlier]]
    return result


def longest_silences(counts: Array, starts: Array) -> Array:
    """Each trial's longest run of bins without a spike."""
    bins = np.arange(len(counts))
    last_spike = np.maximum.accumulate(np.where(counts.any(axis=1), bins, -1))
    return np.maximum.reduceat(bins - np.maximum(last_spike, np.repeat(starts[:-1] - 1, np.diff(starts))), starts[:-1])


def check_bin_width(bin_width: float) -> None:
    """Refuse a width that is not a plausible number of seconds."""
    if not isinstance(bin_width, int | float | np.number) or not bin_width > 0:
        raise ValueError(f"bin_width must be a positive number of seconds, not {bin_width!r}.")
    if bin_width >= WIDEST_BIN:
        raise ValueError(f"A bin_width of {bin_width:g} looks like milliseconds: give seconds, {bin_width / 1000:g}.")


def checked_counts(counts: ArrayLike, where: str) -> Array:
    """Whole numbers, as an array (bin, unit)."""
    values = as_array(where, counts)
    if values.ndim not in (1, 2):
        raise ValueError(f"{where} has shape {values.shape}: each trial needs an array (bin,) or (bin, unit).")
    values = values[:, None] if values.ndim == 1 else values
    if (bad := ~((values >= 0) & (values < 2**31) & (values == np.floor(values)))).any():
        raise ValueError(
            f"{where} has {values[bad][0]:g} in bin {np.argwhere(bad)[0, 0]}: counts are whole numbers, zero or more."
        )
    return values.astype(np.int64)


def checked_places(name: str, places: ArrayLike, size: int, count: int) -> Array:
    """A copy of `size` places in a list of `count` things."""
    values = as_array(name, places, None)
    if values.shape != (size,):
        raise ValueError(f"{name} must have {size} entries, but has shape {values.shape}.")
    if values.dtype.kind not in "iuf" or not ((values >= 0) & (values < count) & (values == np.floor(values))).all():
        raise ValueError(f"{name} must hold whole numbers from 0 to {count - 1}.")
    return values.astype(np.int64, copy=False)
