"""Reading a table's columns as numbers or as labels, with errors that name the column and the row."""

import difflib
import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.numerics.arrays import Array

SHOWN_ROWS = 8
NUMBER_LIKE = re.compile(r"\s*[-+−]?[\d.,\s]*\d[.,]?([eE][-+]?\d+)?\s*")


def as_table(table: Any) -> pd.DataFrame:
    """A DataFrame, from itself or from a dict of columns."""
    try:
        frame = pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The table must be a DataFrame or a dict of columns; see mk.read_table. {error}") from None
    if frame.empty:
        raise ValueError("The table has no rows.")
    return frame


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """One column, or an error that lists the others."""
    if name not in table.columns:
        names = [str(other) for other in table.columns]
        close = difflib.get_close_matches(str(name), names, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"There is no column {name!r}.{hint} The columns are {names}.")
    if list(table.columns).count(name) > 1:
        raise ValueError(f"Two columns are named {name!r}.")
    return table[name]


def rows_of(table: pd.DataFrame | pd.Series, mask: Any) -> str:
    """Some rows in words, such as "rows 3, 7" or "line 12"."""
    labels = table.index[np.asarray(mask)].tolist()
    more = f" and {len(labels) - SHOWN_ROWS} more" if len(labels) > SHOWN_ROWS else ""
    word = "line" if table.index.name == "line" else "row"
    return f"{word}{'s' * (len(labels) > 1)} {', '.join(map(str, labels[:SHOWN_ROWS]))}{more}"


def complete_rows(table: pd.DataFrame, names: Iterable[str], missing: str) -> pd.DataFrame:
    """The named columns. A row with a missing value is an error, or with `missing="drop"` is left out."""
    if missing not in ("error", "drop"):
        raise ValueError(f"missing must be 'error' or 'drop', not {missing!r}.")
    used = table[[column(table, name).name for name in dict.fromkeys(names)]]
    absent = used.isna()
    spoiled = absent.any(axis=1).to_numpy()
    if spoiled.any():
        where = "; ".join(f"{name!r} in {rows_of(used, absent[name])}" for name in used if absent[name].any())
        if missing == "error" or spoiled.all():
            raise ValueError(
                f'Values are missing: {where}. Fill them in, or drop those rows with missing="drop" (--drop-missing).'
            )
        warnings.warn(
            f"Dropped {spoiled.sum()} of {len(used)} rows, with missing values: {where}.", ModelWarning, stacklevel=4
        )
    for name in used.select_dtypes(exclude="number"):
        _warn_of_lookalikes(used[name].dropna())
    return used[~spoiled].copy()


def _warn_of_lookalikes(values: pd.Series) -> None:
    first: dict[str, str] = {}
    for text in map(str, values.unique()):
        twin = first.setdefault(unicodedata.normalize("NFKC", text).casefold().strip(" ."), text)
        if twin != text:
            message = f"Column {values.name!r} has both {twin!r} and {text!r}. They count as different levels."
            return warnings.warn(message, ModelWarning, stacklevel=5)


def holds_numbers(values: pd.Series) -> bool:
    """Whether a column is meant as numbers. Text is, when most of it looks like them."""
    if isinstance(values.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(values):
        return False
    if pd.api.types.is_numeric_dtype(values):
        return True
    counts = values.dropna().astype(str).value_counts()
    return 2 * sum(count for text, count in counts.items() if NUMBER_LIKE.fullmatch(text)) >= max(counts.sum(), 1)


def as_numbers(values: pd.Series) -> Array:
    """A column as floats. Missing values are NaN; any text that is not a number is an error."""
    if values.dtype.kind in "mM":
        raise ValueError(f"Column {values.name!r} holds dates or durations. Turn them into numbers first.")
    numbers = pd.to_numeric(values.astype(object) if values.dtype.kind == "O" else values, errors="coerce")
    if (stray := numbers.isna() & values.notna()).any():
        # With decimal commas every cell fails, and the word that kept the column from being read is the cause.
        words = stray & ~values.astype(str).str.fullmatch(NUMBER_LIKE.pattern)
        stray = words if words.any() else stray
        raise ValueError(
            f"Column {values.name!r} should hold numbers, but has {values[stray].iloc[0]!r} in "
            f"{rows_of(values, stray)}. "
            "Correct that, or write C(...) around the name if it is a factor."
        )
    return numbers.to_numpy(dtype=float, na_value=np.nan)


def label(value: Any) -> str:
    """A level as text. The numbers 2 and 2.0 are one level."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def as_labels(values: pd.Series) -> Array:
    """A column as text."""
    codes, distinct = pd.factorize(values)
    return np.array([*map(label, distinct), ""], dtype=object)[codes]


def levels_of(values: pd.Series) -> list[str]:
    """The levels that occur, in a categorical column's own order, and otherwise sorted."""
    distinct = values.drop_duplicates()
    mixed = distinct.dtype == object and len({type(value) for value in distinct}) > 1
    return list(dict.fromkeys(map(label, distinct.sort_values(key=(lambda v: v.astype(str)) if mixed else None))))


def require(values: Array, valid: Array, table: pd.DataFrame, name: str, wanted: str) -> None:
    """Raise an error that shows the first value that is not valid."""
    if not valid.all():
        raise ValueError(f"{name} must be {wanted}, but is {values[~valid][0]:g} in {rows_of(table, ~valid)}.")
