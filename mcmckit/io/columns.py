"""Reading a table's columns as numbers or as labels, with errors that name the column and the row."""

import difflib
import numbers
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.io.labels import DECIMAL, Numeral, Spelled, Spellings, warn_of_lookalikes
from mcmckit.io.labels import as_labels as as_labels
from mcmckit.io.labels import label as label
from mcmckit.io.labels import levels_of as levels_of
from mcmckit.io.words import listed
from mcmckit.numerics.arrays import Array

SHOWN_ROWS = 8
RARE_WORDS = 0.1
"""Among text that is otherwise digits, words in no more than this share of the rows are taken for mistakes."""
TRUTH = {"true": 1.0, "false": 0.0}
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?(z| ?[-+]\d\d:?\d\d| utc)?"
DAY = (
    r"\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){1,2}|(19|20)\d\d-(0\d|1[012])"
    rf"|\d\d?[-. ]+{MONTH}([-, ]+\d{{2,4}})?|{MONTH} \d\d?,? \d{{4}}|{MONTH}[- ](\d\d){{1,2}}"
)
QUANTITIES = {
    "dates or times": re.compile(rf"({DAY})(,?[ t]{CLOCK})?|{CLOCK}", re.IGNORECASE),
    "percentages": re.compile(r"[-+−]?[\d.,]*\d\s*%"),
}
"""Text that stands for an amount, and so is no factor unless the user says so."""


def as_table(table: Any) -> pd.DataFrame:
    """A pandas DataFrame, from a dict of columns or from a data frame of pandas, polars or Arrow."""
    if isinstance(table, pd.DataFrame):
        frame = table.copy(deep=False)
    elif isinstance(other := nw.from_native(table, pass_through=True), nw.DataFrame | nw.LazyFrame):
        other = other.collect() if isinstance(other, nw.LazyFrame) else other
        frame = pd.DataFrame({name: _pandas_column(other[name]) for name in other.columns})
    else:
        try:
            frame = pd.DataFrame(_pandas_columns(table) if isinstance(table, Mapping) else table)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The table must be a DataFrame or a dict of columns; see mk.read_table. {error}"
            ) from None
    if frame.empty:
        raise ValueError("The table has no rows.")
    return frame


def _pandas_columns(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    def converted(values: Any) -> Any:
        other = nw.from_native(values, series_only=True, pass_through=True)
        return _pandas_column(other) if isinstance(other, nw.Series) and not isinstance(values, pd.Series) else values

    return {name: converted(values) for name, values in columns.items()}


def _pandas_column(values: nw.Series[Any]) -> pd.Series:
    """The libraries' own conversions to pandas need pyarrow, which a user of polars may not have."""
    if values.dtype in (nw.Enum, nw.Categorical):
        ordered = nw.is_ordered_categorical(values)
        # polars shares one list of unordered categories among all its columns, in no useful order.
        own = ordered or not values.implementation.is_polars()
        categories = values.cat.get_categories().to_list() if own else None
        return pd.Series(pd.Categorical(values.to_list(), categories, ordered))
    if values.dtype.is_integer() and values.null_count():
        # As floats, long identifiers would lose their last digits.
        return pd.Series(pd.array(values.to_list()))
    return pd.Series(values.to_numpy() if values.dtype.is_float() or values.dtype.is_integer() else values.to_list())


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
    word = "line" if table.index.name == "line" else "row"
    return f"{word}{'s' * (len(labels) > 1)} {listed(labels, SHOWN_ROWS)}"


def first_row(table: pd.DataFrame, mask: Array) -> str:
    """The first row that a mask marks, in words, such as "line 12" or "row 3"."""
    return f"{table.index.name or 'row'} {table.index[mask.argmax()]}"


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
    for name, values in used.items():
        if not holds_numbers(values):
            warn_of_lookalikes(values.dropna().unique(), f"Column {name!r}")
    return used[~spoiled].copy()


def _is_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Number | Numeral) and not isinstance(cell, bool)


def holds_numbers(values: pd.Series) -> bool:
    """Whether a column is meant as numbers. Text is not, digits or not; numbers with a few words among them are."""
    if values.dtype != object:
        return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    present = values.dropna()
    return 2 * sum(map(_is_number, present)) >= max(len(present), 1)


def holds_truths(values: pd.Series) -> bool:
    """Whether a column holds booleans, or the words that programs write for them."""
    distinct = values.dropna().unique()
    return len(distinct) > 0 and all(label(value).lower() in TRUTH for value in distinct)


def _refuse_quantities(values: pd.Series) -> None:
    """Raise an error for dates, times and percentages, which have no one scale."""
    present = values.dropna()
    codes, distinct = pd.factorize(present)
    for what, pattern in QUANTITIES.items():
        found = np.array([values.dtype.kind in "mM" or bool(pattern.fullmatch(label(v))) for v in distinct])[codes]
        if 2 * found.sum() > len(found):
            raise ValueError(
                f"Column {values.name!r} holds {what}, such as {label(present[found].iloc[0])!r} in "
                f"{rows_of(present[found][:1], [True])}. Turn them into plain numbers first, or write C(...) around "
                "the name if it is a factor."
            )


def _stray_words(values: pd.Series, stray: Any) -> ValueError:
    return ValueError(
        f"Column {values.name!r} should hold numbers, but has {values[stray].iloc[0]!r} in "
        f"{rows_of(values, stray)}. Correct that, or write C(...) around the name if it is a factor."
    )


def means_factor(values: pd.Series) -> bool:
    """Whether a column that a formula names without C(...) is a factor. Dates and percentages are refused."""
    if holds_numbers(values):
        return False
    if not isinstance(values.dtype, pd.CategoricalDtype):
        _refuse_quantities(values)
        # Other readers make text of a whole column of numbers that has one word in it.
        counts = pd.Series(as_labels(values.dropna())).value_counts()
        words = counts[[not DECIMAL.fullmatch(text.strip()) for text in counts.index]]
        if 0 < words.sum() <= max(RARE_WORDS * counts.sum(), 1) < counts.sum() / 2:
            raise _stray_words(values, np.isin(as_labels(values), words.index))
    return True


def as_numbers(values: pd.Series) -> Array:
    """A column as floats. Missing values are NaN; any text that is not a number is an error."""
    if values.dtype.kind in "biuf":
        return values.to_numpy(dtype=float, na_value=np.nan)
    if holds_truths(values):
        return pd.Series(as_labels(values)).str.lower().map(TRUTH).to_numpy(dtype=float)
    cells = pd.Series([getattr(cell, "number", cell) for cell in values], values.index, object)
    converted = pd.to_numeric(cells, errors="coerce")
    if (stray := converted.isna() & cells.notna()).any():
        _refuse_quantities(values)
        raise _stray_words(values, stray)
    return converted.to_numpy(dtype=float, na_value=np.nan)


def require(values: Array, valid: Array, table: pd.DataFrame, name: str, wanted: str, advice: str = "") -> None:
    """Raise an error that shows the first value that is not valid."""
    if not valid.all():
        raise ValueError(f"{name} must be {wanted}, but is {values[~valid][0]:g} in {rows_of(table, ~valid)}.{advice}")


def stored_columns(table: pd.DataFrame) -> dict[str, Array]:
    """A table's columns as arrays of numbers or text, under their positions, with what `restored_columns` needs."""
    arrays = {}
    for k, (name, values) in enumerate(table.items()):
        if isinstance(values.dtype, pd.CategoricalDtype):
            kind = "order" if values.cat.ordered else "categories"
            categories = pd.Series(values.cat.categories)
            arrays[f"column_{k}_{kind}"] = categories.to_numpy() if holds_numbers(categories) else as_labels(categories)
            arrays[f"column_{k}"] = as_labels(values)
        elif values.dtype.kind in "biuf":
            arrays[f"column_{k}"] = values.to_numpy()
            if name in table.attrs.get("spellings", {}):
                arrays[f"column_{k}_labels"] = as_labels(values)
        elif holds_numbers(values) and all(map(_is_number, values)):
            arrays |= {f"column_{k}": as_numbers(values), f"column_{k}_labels": as_labels(values)}
        else:
            arrays[f"column_{k}"] = as_labels(values)
    return arrays


def restored_columns(names: list[str], arrays: Mapping[str, Array]) -> pd.DataFrame:
    """The inverse of `stored_columns`."""
    spellings = Spellings()

    def restored(name: str, key: str) -> Any:
        if (labels := arrays.get(f"{key}_labels")) is not None:
            typed = dict(zip(arrays[key].tolist(), labels))
            if len(typed) < len(set(labels)):
                return list(map(Spelled, arrays[key], labels))
            spellings[name] = typed
        for kind in ("order", "categories"):
            if (categories := arrays.get(f"{key}_{kind}")) is not None:
                codes = pd.Index(as_labels(pd.Series(categories))).get_indexer(arrays[key])
                return pd.Categorical.from_codes(codes, categories, ordered=kind == "order")
        return arrays[key]

    table = pd.DataFrame({name: restored(name, f"column_{k}") for k, name in enumerate(names)})
    table.attrs["spellings"] = spellings
    return table
