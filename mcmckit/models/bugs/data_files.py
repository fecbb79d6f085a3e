"""Data and initial values for BUGS models: R dumps, WinBUGS lists and tables, and JSON. Nothing in them is run."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from mcmckit.models.bugs.rows import require_room
from mcmckit.models.bugs.tokens import Cursor, Token, fault
from mcmckit.models.bugs.values import as_arrays
from mcmckit.numerics.arrays import Array

WORDS = {"TRUE": 1.0, "T": 1.0, "FALSE": 0.0, "F": 0.0, "Inf": math.inf} | dict.fromkeys(
    ["NA", "NA_real_", "NA_integer_", "NaN"], math.nan
)
CASTS = ("as.integer", "as.numeric", "as.double")


def read_bugs_data(path: str | os.PathLike[str], order: str | None = None) -> dict[str, Array]:
    """The arrays in a file of data or initial values, by name. `NA` becomes NaN.

    The file may be an R dump (`x <- c(...)`), a WinBUGS `list(...)` or table (`x[] y[] ... END`), or JSON.

    Parameters
    ----------
    path : path
    order : {"row", "column"}, optional
        How `structure(...)` fills an array. By default, by row in a WinBUGS list, which has the form
        `list(x = structure(.Data = ...))`, and otherwise by column as R does.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "data.txt")
    ...     _ = path.write_text("list(y = structure(.Data = c(1, 2, 3, NA), .Dim = c(2, 2)))")
    ...     read_bugs_data(path)["y"]
    array([[ 1.,  2.],
           [ 3., nan]])
    """
    text = read_text(path)
    try:
        return parse_bugs_data(text, order)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def read_text(path: str | os.PathLike[str]) -> str:
    """A model or data file as text. The languages are ASCII, so other bytes matter only in comments."""
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{os.fspath(path)} is not plain text. Save it as UTF-8 text, not as .odc, .RData or UTF-16.")
    return text


def parse_bugs_data(text: str, order: str | None = None) -> dict[str, Array]:
    """The arrays in the text of a data file."""
    if order not in (None, "row", "column"):
        raise ValueError(f"order must be 'row' or 'column', not {order!r}.")
    if text.lstrip().startswith(("{", "[")):
        return _from_json(text)
    return _Reader(text, order).read()


def _from_json(text: str) -> dict[str, Array]:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("The JSON gives one name twice.")
        return found

    try:
        values = json.loads(text.replace('"NA"', "null"), object_pairs_hook=once_each)
    except json.JSONDecodeError as error:
        raise ValueError(f"Line {error.lineno}, column {error.colno}: bad JSON ({error.msg}).") from None
    except RecursionError:
        raise ValueError("The JSON is nested too deeply.") from None
    if not isinstance(values, dict):
        raise ValueError('The JSON must be an object of arrays by name, such as {"y": [1, 2]}.')
    return as_arrays(values, "the JSON")


class _Reader:
    def __init__(self, text: str, order: str | None) -> None:
        self.cursor, self.order = Cursor(text), order
        self.found: dict[str, Array] = {}
        self.cells = 0
        self.form = "dump"

    def read(self) -> dict[str, Array]:
        cursor = self.cursor
        if cursor.token.kind == "end":
            raise cursor.expected("data")
        if cursor.token.kind == "number" or cursor.peek().text in (",", ";") or cursor.peek().kind in ("name", "text"):
            raise fault(cursor.token, "a table needs headings in WinBUGS's form, such as `x[] y[]`, and no commas.")
        while cursor.token.kind != "end":
            self.form = "dump"
            if cursor.token.text == "list" and cursor.peek().text == "(":
                self.form = "list"
                self._list()
            elif cursor.peek().text == "[":
                self._table()
            elif not cursor.accept(";"):
                self._assignment()
        return self.found

    def _keep(self, name: Token, value: Array | None) -> None:
        key = name.text.strip("\"'`")
        if key in self.found:
            raise fault(name, f"{key} is given twice. Initial values take one file for each chain.")
        if not key.startswith(".RNG."):
            if value is None:
                raise fault(name, f"{key} holds text, and BUGS takes only numbers.")
            self.found[key] = value

    def _assignment(self) -> None:
        cursor = self.cursor
        name = cursor.advance() if cursor.token.kind == "text" else cursor.name()
        cursor.expect("<-", "=")
        if cursor.token.text == "list":
            self.form = "assigned list" if self.form == "dump" else self.form
            self._list()
        else:
            self._keep(name, self._value())

    def _list(self) -> None:
        self.cursor.expect("list")
        self.cursor.expect("(")
        with self.cursor.nested():
            while not self.cursor.accept(")"):
                self._assignment()
                self._comma()

    def _comma(self) -> None:
        if self.cursor.token.text != ")" and not self.cursor.accept(","):
            raise self.cursor.expected("',' or ')'")

    def _number(self) -> float:
        cursor = self.cursor
        sign = -1.0 if cursor.token.text == "-" else 1.0
        cursor.accept("-", "+")
        if cursor.token.kind != "number" and cursor.token.text not in WORDS:
            raise cursor.expected("a number or NA")
        text = cursor.advance().text
        return sign * (WORDS[text] if text in WORDS else float(text.removesuffix("L")))

    def _claim(self, cells: float, token: Token) -> None:
        self.cells += int(min(cells, 1e18))
        require_room(self.cells, token)

    def _value(self) -> Array | None:
        """An array, or None for text and for attributes such as the names along an axis."""
        cursor, token = self.cursor, self.cursor.token
        if token.kind == "text" or token.text == "NULL":
            cursor.advance()
            return None
        if token.kind == "name" and token.text not in WORDS:
            if token.text not in ("c", "list", "structure", "matrix", "array", "rep", *CASTS):
                raise fault(token, f"{token} can't be read: a data file holds only numbers, c() and structure().")
            cursor.advance()
            with cursor.nested():
                return self._call(token, self._arguments())
        first = self._number()
        if not cursor.accept(":"):
            return np.array(first)
        last = self._number()
        if not (first % 1 == 0 and last % 1 == 0):
            raise fault(token, "a range runs between whole numbers.")
        self._claim(abs(last - first), token)
        return first + np.sign(last - first) * np.arange(abs(last - first) + 1)

    def _arguments(self) -> list[tuple[str, Array | None]]:
        cursor, arguments = self.cursor, []
        cursor.expect("(")
        while not cursor.accept(")"):
            name = ""
            if cursor.token.kind in ("name", "text") and cursor.peek().text == "=":
                name = cursor.advance().text
                cursor.advance()
            arguments.append((name, self._value()))
            self._comma()
        return arguments

    def _call(self, token: Token, arguments: list[tuple[str, Array | None]]) -> Array | None:
        parts = [value for _, value in arguments if value is not None]
        if token.text == "list" or (arguments and arguments[0][1] is None):
            return None
        if not parts or (token.text == "c" and len(parts) < len(arguments)):
            raise fault(token, f"{token.text}() must hold numbers, and nothing else.")
        if token.text == "c":
            return np.concatenate([part.ravel("F") for part in parts])
        if token.text in CASTS:
            return np.trunc(parts[0]) if token.text == "as.integer" else parts[0]
        places = {"structure": [".Data"], "matrix": ["data", "nrow", "ncol", "byrow"], "array": ["data", "dim"]}
        names = places.get(token.text, ["x", "times"])
        given = {name: value for name, value in arguments if name and value is not None}
        loose = [value for name, value in arguments if not name and value is not None]
        free = [name for name in names if name not in given]
        if len(loose) > len(free) or (token.text != "structure" and given.keys() - set(names)):
            raise fault(token, f"{token.text}() can take only {', '.join(names)} here.")
        if self.order is None and ".Data" in given and self.form == "assigned list":
            problem = "R would fill this array by column, and WinBUGS by row. Say which, with the `order` option."
            raise fault(token, problem)
        by_row = self.order == "row" or (self.order is None and self.form == "list" and ".Data" in given)
        given |= dict(zip(free, loose))
        if names[0] not in given:
            raise fault(token, f"{token.text}() has no values.")
        return self._shaped(token, given[names[0]], given, by_row and token.text == "structure")

    def _shaped(self, token: Token, values: Array, given: dict[str, Array], by_row: bool) -> Array:
        def counts(lengths: Any) -> list[int]:
            if not all(n >= 1 and n % 1 == 0 for n in np.ravel(lengths).tolist()) or np.size(lengths) > 20:
                raise fault(token, f"the lengths in {token.text}() must be whole numbers that fit its values.")
            return [int(n) for n in np.ravel(lengths)]

        values = values.ravel("F") if values.ndim > 1 else values
        if token.text == "rep":
            times = counts(given.get("times", 1))
            if len(times) > 1:
                raise fault(token, "rep() takes a single number of times here.")
            self._claim(values.size * times[0], token)
            return np.tile(values, times[0])
        if token.text == "matrix":
            rows, columns = (counts(given[name])[0] if name in given else 0 for name in ("nrow", "ncol"))
            shape = counts([rows or values.size / (columns or 1), columns or (values.size / rows if rows else 1)])
            by_row = bool(np.any(given.get("byrow", 0)))
        elif (lengths := given.get(".Dim", given.get("dim"))) is not None:
            shape = counts(lengths)
        else:
            return values
        if values.size == 1 and token.text != "structure":
            self._claim(math.prod(shape), token)
            return np.full(shape, values.item())
        if values.size != math.prod(shape):
            raise fault(
                token, f"there are {values.size} values, but the shape {tuple(shape)} needs {math.prod(shape)}."
            )
        return np.ascontiguousarray(values.reshape(shape, order="C" if by_row else "F"))

    def _table(self) -> None:
        """WinBUGS's rectangular format: headings such as `x[] y[, 1] y[, 2]`, one row of numbers per line, and END."""
        cursor, first = self.cursor, self.cursor.token
        headings: list[tuple[Token, tuple[int, ...]]] = []
        while cursor.token.kind == "name" and cursor.peek().text == "[":
            name = cursor.advance()
            index: list[int] = []
            cursor.advance()
            while cursor.accept(","):
                if not cursor.token.text.isdecimal() or not 0 < float(cursor.token.text) < 1e9 or len(index) == 20:
                    raise cursor.expected("a column's number")
                index.append(int(cursor.advance().text) - 1)
            cursor.expect("]")
            if any(other.text == name.text and (at == tuple(index) or len(at) != len(index)) for other, at in headings):
                raise fault(name, f"this heading clashes with an earlier one for {name.text}.")
            headings.append((name, tuple(index)))
        numbers = []
        while cursor.token.kind != "end" and not cursor.accept("END"):
            numbers.append(self._number())
        if not headings or not numbers or len(numbers) % len(headings):
            raise fault(first, f"this table has {len(headings)} columns, which its {len(numbers)} values do not fill.")
        table = np.reshape(numbers, (-1, len(headings)))
        for name in {name.text: name for name, _ in headings}.values():
            columns = {index: k for k, (other, index) in enumerate(headings) if other.text == name.text}
            shape = (len(table), *(max(axis) + 1 for axis in zip(*columns)))
            self._claim(math.prod(shape), name)
            array = np.full(shape, np.nan)
            for place, k in columns.items():
                array.reshape(len(table), -1)[:, np.ravel_multi_index((0, *place), (1, *shape[1:]))] = table[:, k]
            self._keep(name, array)
