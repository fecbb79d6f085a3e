"""Deciding which columns of text are numbers, and what their commas and points mean."""

import re

import numpy as np
import pandas as pd

MISSING = {"", "na", "n/a", "nan", "#n/a", "null", "none", "-", "."}
EXPONENT = r"(?:[eE][-+]?\d+)?"
SPACES = " \u00a0\u202f'’"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+){EXPONENT}|(?i:inf))")


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
PADDED = re.compile(r"0\d+")
"""An identifier such as 007, which would lose its zeros as a number."""


def convert_columns(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """The table of text, with each column of numbers converted, and each empty cell missing."""
    if decimal not in (None, *NUMBER):
        raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}.")
    cells = {name: [cell for cell in table[name].unique() if cell.lower() not in MISSING] for name in table}
    fits = {name: [mark for mark in NUMBER if all(map(NUMBER[mark].fullmatch, cells[name]))] for name in table}
    proven = {marks[0] for marks in fits.values() if len(marks) == 1}

    columns = {}
    for name, marks in fits.items():
        marks = marks if decimal is None else [mark for mark in marks if mark == decimal]
        if not marks or any(map(PADDED.fullmatch, cells[name])):
            columns[name] = table[name].where(table[name] != "")
            continue
        if len(marks) > 1 and len(proven) == 1:
            marks = list(proven)
        if len(marks) > 1 and (doubtful := next((c for c in cells[name] if "," in c or ("." in c and proven)), None)):
            line = table.index[table[name] == doubtful][0]
            raise ValueError(
                f"{doubtful!r} in column {name!r}, line {line}, may have decimals or thousands. Give the decimal mark."
            )
        plain = str.maketrans({**dict.fromkeys(".," + SPACES), marks[0]: ".", "−": "-"})
        values = table[name].map({cell: float(cell.translate(plain)) for cell in cells[name]}).astype(float)
        whole = bool(((values == np.round(values)) & (values.abs() < 2**53)).all())
        too_long = any(cell.isdigit() and len(cell) > 15 for cell in cells[name])
        columns[name] = table[name].where(table[name] != "") if too_long else values.astype(int) if whole else values
    return pd.DataFrame(columns)
