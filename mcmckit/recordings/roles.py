"""Which columns of a table hold the spikes' times, units and trials."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.io.columns import first_row
from mcmckit.io.labels import warn_of_lookalikes
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.names import joint_labels
from mcmckit.recordings.source import Columns

UNIT_WORDS = ("unit", "neuron", "cell", "cluster")
ENDINGS = ("number", "num", "no", "index", "idx", "name")
ALIASES = {
    "time": ("time", "times", "spiketime", "spiketimes", "timestamp", "timestamps", "t"),
    "unit": tuple(word + ending for endings in (("", "id"), ENDINGS) for word in UNIT_WORDS for ending in endings),
    "trial": tuple("trial" + ending for ending in ("", "id", *ENDINGS) if ending != "name"),
}
"""Column names, without case, spaces, underscores or a unit of time, in order of preference."""
GROUPS = {
    "unit": re.compile("probe|shank|tetrode|electrode|area|region|session|subject|animal|monkey|mouse"),
    "trial": re.compile("session|block|^run|day|date|cond|stim"),
}
"""Words for the groups within which labs count their units, or their trials, from the start again."""
ROW_COUNTER = re.compile(r"column 1|unnamed: 0|index|", re.IGNORECASE)
"""The names under which a data frame's own row numbers come back from a file."""


def named(columns: Columns, role: str) -> list[str]:
    """The columns that the user gave for a role."""
    given = columns.get(role)
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]  # type: ignore[list-item]


def usual_columns(table: pd.DataFrame, role: str) -> list[Any]:
    """The column that has one of a role's usual names, as a list of one or none."""
    bare = {re.sub(r"[\W_]+(ms|s|sec|seconds)\W*$|[\W_]", "", str(name).lower()): name for name in table.columns[::-1]}
    return [bare[alias] for alias in ALIASES[role] if alias in bare][:1]


def role_columns(table: pd.DataFrame, role: str, columns: Columns, where: str) -> list[Any]:
    """The columns that play a role: those that the user named, or else the one with a usual name."""
    if role not in columns:
        return usual_columns(table, role)
    if absent := [name for name in named(columns, role) if name not in table]:
        raise ValueError(f"{where} has no column {absent[0]!r} for the {role}. Its columns are {list(table)}.")
    return named(columns, role)


def how_to_name(role: str) -> str:
    """The option that names a role's column, for a message."""
    return f'columns={{"{role}": NAME}} (--column {role}=NAME)'


def coded(table: pd.DataFrame, names: Sequence[Any], role: str, where: str) -> tuple[Array, list[str]]:
    """Each row's place among the labels that some columns make together, and those labels in order."""
    for name in names:
        if (absent := table[name].isna().to_numpy()).any():
            raise ValueError(f"{where}: column {name!r} is empty on {first_row(table, absent)}.")
    codes, labels = joint_labels([table[name] for name in names])
    warn_of_lookalikes(labels, f"{where}, among its {role}s,")
    return codes, labels


def check_spare_columns(spikes: pd.DataFrame, roles: dict[str, list[Any]], columns: Columns, where: str) -> None:
    """Refuse a column that may hold units or trials that would otherwise be merged, and warn of any other.

    A column that only describes each unit, or each trial, needs no warning.
    """
    used = [name for names in roles.values() for name in names]
    unread = []
    for name in spikes.columns.difference(used, sort=False):
        values = spikes[name]
        if values.nunique() < 2 or (ROW_COUNTER.fullmatch(str(name)) and values.is_unique):
            continue
        within = [role for role in GROUPS if roles[role] and _varies_within(spikes, roles[role], name)]
        for role in (role for role in GROUPS if role not in columns):
            # A column that has one value for each unit can't hold the trials.
            possible = role == "unit" or "unit" in within or not roles["unit"]
            if not roles[role] and possible and _may_be_labels(values):
                raise ValueError(
                    f"{where} has no column {role!r}, but {name!r} may hold the {role}s. Name their column with "
                    f'{how_to_name(role)}, or say that there is none with columns={{"{role}": None}} '
                    f"(--column {role}=)."
                )
            if role in within and GROUPS[role].search(str(name).lower()):
                raise ValueError(
                    f"{where} has the same {roles[role][0]!r} under several values of {name!r}. If those are different "
                    f'{role}s, name both columns, with columns={{"{role}": [{name!r}, {roles[role][0]!r}]}} '
                    f"(--column twice). If not, name just {roles[role][0]!r}, with {how_to_name(role)}."
                )
        if all(role in within for role in GROUPS if roles[role]):
            unread.append(name)
    if unread and "unit" not in columns:
        read = ", ".join(f"the {role} is {names[0]!r}" for role, names in roles.items() if names)
        message = f"{where}: {read}, and the columns {unread} were not used. To choose, give {how_to_name('unit')}."
        warnings.warn(message, ModelWarning, stacklevel=4)


def _varies_within(table: pd.DataFrame, keys: list[Any], name: Any) -> bool:
    return bool(table.groupby(keys, observed=True, sort=False)[name].nunique().max() > 1)


def _may_be_labels(values: pd.Series) -> bool:
    """False for a measurement of each spike, such as its amplitude: fractions that seldom repeat."""
    if not pd.api.types.is_float_dtype(values):
        return True
    numbers = values.dropna().to_numpy(float)
    return bool((numbers == np.floor(numbers)).all() or 2 * values.nunique() <= len(values))
