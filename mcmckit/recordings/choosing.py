"""Which trials and units to keep, and each trial's condition."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.io.arithmetic import Calculation, meets
from mcmckit.io.labels import warn_of_lookalikes
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.names import joint_labels, label_of, number_conditions, unit_numbers
from mcmckit.recordings.windows import NUMBER


def leave_out(rows: Array, unfit: Array, verb: str, what: str, advice: str) -> Array:
    """The rows that remain, with a warning such as "3 of 20 trials lack a value"."""
    if not (rows & ~unfit).any():
        raise ValueError(f"Every trial {verb}s {what}. {advice}")
    if count := (rows & unfit).sum():
        warnings.warn(f"{count} of {rows.sum()} trials {verb} {what}, and were left out.", ModelWarning, stacklevel=4)
    return rows & ~unfit


def _meets(table: pd.DataFrame, condition: str) -> tuple[Array, Array]:
    for name in Calculation(condition).columns:
        if name in table and table[name].dtype == object and any(isinstance(cell, tuple) for cell in table[name]):
            parts = [other for other in table if str(other).startswith(f"{name}_")]
            advice = f"Use its parts, {parts}." if parts else "Give a table with one value in each row."
            raise ValueError(f"Column {name!r} holds a list in each row, so {condition!r} has no one meaning. {advice}")
    return meets(table, condition)


def usable_trials(table: pd.DataFrame, where: str | None, timed: Array, conditions: list[str]) -> Array:
    """Which trials meet `where`, and have all the values that are needed."""
    rows, undecided = _meets(table, where) if where else (np.ones(len(table), bool), np.zeros(len(table), bool))
    lacking = {"the time of an event that sets the window": ~timed, f"a value for {where}": undecided}
    for name in conditions:
        if name not in table:
            raise ValueError(f"The trials have no column {name!r}. They have {list(table)}.")
        lacking[name] = table[name].isna().to_numpy()
    for what, absent in lacking.items():
        rows = leave_out(rows, absent, "lack", what, f"Choose among the other columns, {list(table)}.")
    return rows


def chosen_units(units: pd.DataFrame, names: Any, where: str | None, curated: bool) -> list[str]:
    """The units that were named and that meet `where`. Of `curated` clusters, noise is kept only on request."""
    if names is not None:
        units = units.iloc[unit_numbers(names, list(units.index))]
    if where:
        if units.columns.empty:
            raise ValueError("unit_where needs a table of units, which NWB files and Phy folders have. Use `units`.")
        kept, undecided = _meets(units, where)
        if undecided.any():
            message = f"{undecided.sum()} of {len(units)} units lack a value for {where}, and were left out."
            warnings.warn(message, ModelWarning, stacklevel=3)
        units = units[kept & ~undecided]
    if curated and names is None and not (where and "group" in Calculation(where).columns):
        tally = ", ".join(f"{count} {group}" for group, count in units["group"].value_counts().items())
        advice = """Choose others with unit_where (--unit-where), such as "group == 'good'"."""
        if (units["group"] == "noise").all():
            raise ValueError(f"All {len(units)} clusters are labelled as noise. To read them anyway, name them.")
        if (units["group"] != "good").any():
            warnings.warn(f"The clusters are {tally}. All but noise were kept. {advice}", ModelWarning, stacklevel=3)
        units = units[units["group"] != "noise"]
    return list(units.index)


def trial_conditions(table: pd.DataFrame, names: list[str], pool: Mapping[str, Any]) -> tuple[Array, list[str]]:
    """Each trial's place among the conditions, and their names. Pooled conditions come first."""
    if pool and len(names) != 1:
        raise ValueError("Pooling needs exactly one column as the condition.")
    if not names:
        return number_conditions(None, None, len(table))
    for name in names:
        warn_of_lookalikes(joint_labels([table[name]])[1], f"Column {name!r}")
    codes, levels = joint_labels([table[name] for name in names])
    typed = np.array(levels, object)[codes]
    values, free = typed.copy(), np.ones(len(table), bool)
    for name, wanted in pool.items():
        if not (taken := free & _matching(table[names[0]], typed, wanted)).any():
            raise ValueError(f"No trial is left for {name!r}, {wanted}. The values begin {levels[:12]}.")
        values[taken], free = name, free & ~taken
    return number_conditions(values, [*pool, *(levels[code] for code in np.unique(codes[free]))], len(table))


def _matching(column: pd.Series, typed: Array, wanted: Any) -> Array:
    """Which cells have a label, equal a number, lie in a range "low..high", or match any item of a list."""
    if isinstance(wanted, list | tuple | set | np.ndarray):
        return np.any([np.zeros(len(column), bool), *(_matching(column, typed, item) for item in wanted)], axis=0)
    same = typed == label_of(wanted)
    found = re.fullmatch(rf"([-+]?{NUMBER})(?:\.\.([-+]?{NUMBER}))?", str(wanted).strip())
    if same.any() or not found:
        return same
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    slack = 1e-7 * np.abs(values) * (values != np.floor(values))
    return (float(found[1]) <= values + slack) & (values - slack <= float(found[2] or found[1]))
