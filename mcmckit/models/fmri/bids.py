"""The tables of an fMRI run: BIDS events, confounds as fMRIPrep writes them, and series from regions."""

import fnmatch
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.io.labels import as_labels
from mcmckit.io.numbers import MISSING
from mcmckit.io.tables import read_table
from mcmckit.models.fmri.bids_files import DECIMAL_COMMA, is_tsv, read_tsv
from mcmckit.models.fmri.grid import FilePath
from mcmckit.numerics.arrays import Array

MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
OUTLIERS = re.compile(r"(motion|non.steady.state).outlier.?\d*", re.IGNORECASE)
TIME = re.compile(r"(t|times?|seconds)([ _]?[(\[]?(s|sec|seconds)[)\]]?)?", re.IGNORECASE)
BOOKKEEPING = re.compile(r"run|scan|volume|frame|index|column 1|unnamed: 0", re.IGNORECASE)
"""Columns that number the rows, and hold no measurement."""
NOT_CONDITIONS = {"response_time", "stim_file", "HED", "sample", "channel"}
"""Columns that BIDS defines for events, and that hold no condition."""


def _find(table: pd.DataFrame, name: str) -> str | None:
    """The column of this name, whatever its case and spacing."""
    spellings = {re.sub("[ _]", "", column.lower()): column for column in table}
    return name if name in table else spellings.get(re.sub("[ _]", "", name.lower()))


def _numeric(table: pd.DataFrame, name: str, path: FilePath) -> pd.Series:
    """A column of numbers, with NaN where one is missing."""
    cells = table[name].map(lambda cell: getattr(cell, "number", cell))
    values = pd.to_numeric(cells, errors="coerce").astype(float)
    blank = table[name].isna() | table[name].astype(str).str.lower().isin(MISSING)
    if (bad := ~np.isfinite(values) & ~blank).any():
        line = bad.idxmax()
        cell = str(table[name][line])
        advice = ' If the comma is a decimal mark, give decimal="," (--decimal).' * bool(DECIMAL_COMMA.fullmatch(cell))
        raise ValueError(f"{path}: column {name!r} should hold numbers, but line {line} has {cell!r}.{advice}")
    return values


def bids_table(path: FilePath, **options: Any) -> pd.DataFrame:
    """A .tsv file by the BIDS specification. Any other file, or one whose layout is given, is for `read_table`."""
    given = {name: value for name, value in options.items() if value is not None and name != "sheet"}
    if is_tsv(Path(path)) and given.keys() <= {"encoding", "decimal"}:
        return read_tsv(Path(path), **given)
    return read_table(path, **options)


def _one_row_a_scan(table: pd.DataFrame, path: FilePath) -> pd.DataFrame:
    if table.shape[1] == 1 and len(set(steps := np.diff(table.index))) > 1:
        line = table.index[steps.argmax()] + 1
        raise ValueError(f"{path}: line {line} is empty. Write n/a there if a scan is missing, or else delete it.")
    return table


def _conditions(table: pd.DataFrame, condition: str, timing: set[str | None], path: FilePath) -> Array:
    """Each event's condition, as it was typed. BIDS lets a file do without."""
    kind = _find(table, condition)
    if kind and (condition != "trial_type" or table[kind].notna().any()):
        return as_labels(table[kind])
    others = [name for name in table if name not in timing | NOT_CONDITIONS | {kind}]
    advice = "Name the column that holds the conditions, with condition= (--condition-column)."
    if condition != "trial_type" or (others and not is_tsv(Path(path))):
        raise ValueError(f"{path} has no column {condition!r}: its columns are {list(table)}. {advice}")
    if others:
        message = f"{path} has no trial_type, so its events are one condition, whatever {others} hold. {advice}"
        warnings.warn(message, ModelWarning, stacklevel=3)
    return np.full(len(table), "task", object)


def read_events(path: FilePath, condition: str = "trial_type", **options: Any) -> pd.DataFrame:
    """A BIDS events file, as `onset` and `duration` in seconds, `trial_type` and `modulation`.

    `condition` names the column that becomes `trial_type`. A row whose onset or condition is n/a is left out,
    and a duration of n/a counts as 0, each with a warning. Without `trial_type`, all events are one condition,
    "task". A .tsv file is read by the BIDS specification, and any other by `read_table`, which takes the options.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "events.tsv").write_text("onset\\tduration\\ttrial_type\\n15\\t22.5\\tface\\n")
    ...     read_events(f"{folder}/events.tsv").to_dict("records")
    [{'onset': 15.0, 'duration': 22.5, 'trial_type': 'face', 'modulation': 1.0}]
    """
    table = bids_table(path, **options)
    found = {name: _find(table, name) for name in ("onset", "duration", "modulation")}
    for name in "onset", "duration":
        if not found[name]:
            advice = " A BIDS table has its header on line 1, and tabs between cells." * is_tsv(Path(path))
            raise ValueError(f"{path} has no column {name!r}: its columns are {list(table)}.{advice}")

    events = pd.DataFrame({name: _numeric(table, column, path) if column else 1.0 for name, column in found.items()})
    events.insert(2, "trial_type", _conditions(table, condition, {*found.values()}, path))
    unusable = events["onset"].isna() | events["trial_type"].str.lower().isin(["", "n/a"])
    events = events[~unusable]
    if events.empty:
        raise ValueError(f"{path} has no event with both an onset and a condition.")
    for bad, what in [(events["duration"] < 0, "a negative duration"), (events["modulation"].isna(), "no modulation")]:
        if bad.any():
            raise ValueError(f"{path}: the event on line {bad.idxmax()} has {what}.")
    for rows, what in [
        (unusable, "no onset or no condition, and are left out"),
        (events["duration"].isna(), "no duration, and count as instants"),
    ]:
        if rows.any():
            message = f"{path}: {rows.sum()} events have {what} (the first is on line {rows.idxmax()})."
            warnings.warn(message, ModelWarning, stacklevel=2)
    return events.fillna({"duration": 0.0})


class Confounds(NamedTuple):
    """Nuisance regressors with one row per scan and no gaps, and a mask of the scans to leave out."""

    regressors: pd.DataFrame
    censored: Array


def _chosen(table: pd.DataFrame, patterns: Sequence[str] | None, path: FilePath) -> list[str]:
    """The columns that the patterns match. By default, all but row numbers, times, outlier flags and remarks."""
    names = [name for name in table if not any(kind.fullmatch(name) for kind in (BOOKKEEPING, TIME, OUTLIERS))]
    if patterns is None:
        return [n for n in names if table[n].isna().all() or table[n].astype(str).str.match(r"\W*\d", na=False).any()]
    chosen = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        # Outlier flags censor their scans, and so need no regressor. A run with no outlier has no such column.
        flags = OUTLIERS.fullmatch(pattern.rstrip("_*?")) or any(
            map(OUTLIERS.fullmatch, fnmatch.filter(table, pattern))
        )
        if not matches and not flags:
            raise ValueError(
                f"{path} has no column like {pattern!r}. It has {names[:30]}{' and more' * (len(names) > 30)}."
            )
        chosen += matches
    return list(dict.fromkeys(chosen))


def read_confounds(
    path: FilePath,
    columns: Sequence[str] | None = None,
    max_displacement: float | None = None,
    run: int | None = None,
    **options: Any,
) -> Confounds:
    """A table of confounds, such as fMRIPrep's `desc-confounds_timeseries.tsv`.

    Scans that it marks as motion outliers or as not yet steady are censored, which does the work of a regressor for
    each, whether or not `columns` names them. An n/a in the first row, where a derivative has no value, becomes the
    column's mean. An n/a anywhere else censors its scan. A .tsv file is read by the BIDS specification.

    Parameters
    ----------
    path : path
    columns : list of str, optional
        Names, or patterns such as "trans_*". By default fMRIPrep's six motion parameters or, in a table that
        lacks those, every column.
    max_displacement : float, optional
        Also censor each scan whose `framewise_displacement` is above this, in mm.
    run : int, optional
        In a table of several runs, use the rows whose `run` column has this number.
    **options
        For `read_table`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "c.tsv").write_text("dvars\\tmotion_outlier00\\nn/a\\t0\\n2\\t0\\n4\\t1\\n")
    ...     regressors, censored = read_confounds(f"{folder}/c.tsv")
    >>> regressors["dvars"].tolist(), censored.tolist()
    ([3.0, 2.0, 4.0], [False, False, True])
    """
    table = _one_row_a_scan(bids_table(path, **options), path)
    if run is not None and (label := _find(table, "run")):
        table = table[_numeric(table, label, path) == run]
        if table.empty:
            raise ValueError(f"{path} has no rows for run {run}.")
    motion = [found for name in MOTION if (found := _find(table, name))]
    names = motion if columns is None and len(motion) == len(MOTION) else _chosen(table, columns, path)
    regressors = pd.DataFrame({name: _numeric(table, name, path) for name in names}, table.index, dtype=float)
    if empty := [name for name in names if regressors[name].isna().all()]:
        raise ValueError(f"{path}: the columns {empty} are n/a throughout. Choose others.")

    censored = np.append(False, regressors.isna().to_numpy()[1:].any(axis=1))
    for name in filter(OUTLIERS.fullmatch, table):
        censored |= (_numeric(table, name, path) > 0).to_numpy()
    if max_displacement is not None:
        if not (name := _find(table, "framewise_displacement") or ""):
            raise ValueError(f"{path} has no column 'framewise_displacement' to censor by.")
        censored |= (_numeric(table, name, path) > max_displacement).to_numpy()
    return Confounds(regressors.fillna(regressors.mean()).reset_index(drop=True), censored)


def read_series(
    path: FilePath, columns: Sequence[str] | None = None, **options: Any
) -> tuple[pd.DataFrame, Array | None]:
    """A table with one row per scan and one column per region, and the scans' times if it has a `time` column."""
    table = _one_row_a_scan(read_table(path, **options), path)
    if (label := _find(table, "run")) and table[label].nunique() > 1:
        raise ValueError(f"{path} holds several runs. Give each its own file, so that no lag reaches across them.")
    series = pd.DataFrame({name: _numeric(table, name, path) for name in _chosen(table, columns, path)})
    if series.isna().all(axis=None):
        raise ValueError(f"{path} has no series of numbers: its columns are {list(table)}.")
    clock = next(filter(TIME.fullmatch, table), None)
    if clock is None or len(table) < 2:
        return series, None
    steps = (times := _numeric(table, clock, path)).diff().iloc[1:]
    if (uneven := ~((steps - steps.median()).abs() < 0.1 * steps.median())).any():
        raise ValueError(
            f"{path}: the times in {clock!r} do not rise evenly at line {uneven.idxmax()}. Give every scan a row, in "
            "order, with n/a for a value that is missing."
        )
    return series, times.to_numpy()
