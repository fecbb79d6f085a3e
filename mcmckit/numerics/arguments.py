"""Checks of arguments that every layer takes."""

from typing import Any

import numpy as np

from mcmckit.numerics.arrays import Array


def whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    """An argument that must be a whole number, checked."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    if most is not None and value > most:
        raise ValueError(f"{name} must be at most {most} here, not {value}.")
    return int(value)


def as_array(name: str, value: Any, dtype: Any = float, masked_as_nan: bool = False, copy: bool = True) -> Array:
    """A user's value as a new array, so that later changes to the original don't reach a model.

    `np.asarray` would read the numbers under a mask, drop imaginary parts and count dates in an unstated
    unit. Each is refused here, by `name`. `dtype=None` keeps the value's own type, for labels, indices and
    counts that the caller checks. A caller that treats NaN as missing passes `masked_as_nan=True`, and one
    that does not keep a large array passes `copy=False`.

    Examples
    --------
    >>> as_array("counts", np.ma.masked_equal([4, 999], 999), masked_as_nan=True)
    array([ 4., nan])
    """
    try:
        hidden, array = mask_of(value), np.asarray(value)
        if dtype is not None and array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}, and not real numbers.")
        array = np.array(array, dtype, order="C") if copy else np.asarray(array, dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array{'' if dtype is None else ' of numbers'}: {error}") from None
    if hidden is None:
        return array
    if masked_as_nan:
        return np.where(hidden, np.nan, array)
    first = [int(place) for place in np.unravel_index(hidden.argmax(), hidden.shape)]
    raise ValueError(
        f"{name} has {hidden.sum()} masked value(s){f', the first at {first}' if first else ''}, and can't take "
        "missing values. Leave those entries out, or fill them in."
    )


def mask_of(value: Any) -> Array | None:
    """Which entries are masked, in an array or in nested lists of arrays. None if none is."""
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.getmaskarray(value) if np.ma.is_masked(value) else None
    if not isinstance(value, list | tuple):
        return None
    masks = [mask_of(item) for item in value]
    if all(mask is None for mask in masks):
        return None
    return np.array([np.zeros(np.shape(item), bool) if mask is None else mask for item, mask in zip(value, masks)])
