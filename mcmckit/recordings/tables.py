"""Spikes from a table with a row for each spike, and perhaps another with a row for each trial."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mcmckit.interface.model import ModelWarning
from mcmckit.io.columns import first_row
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.names import places_among
from mcmckit.recordings.numbering import all_trials
from mcmckit.recordings.roles import (
    ALIASES,
    check_spare_columns,
    coded,
    how_to_name,
    named,
    role_columns,
    usual_columns,
)
from mcmckit.recordings.seconds import as_meant, stored_times
from mcmckit.recordings.source import Columns, Source, Table, opened

LONGEST_SILENCE = 15
"""A unit was probably not being recorded in a silent run of trials in which it would have fired in this many."""


def from_tables(
    spike_table: Table,
    trial_table: Table | None,
    columns: Columns,
    missing_trials: str | None,
    time_unit: str | None,
    options: Mapping[str, Any],
) -> Source:
    """If the trials name a unit, each belongs to that unit alone. `options` are those of `read_table`."""
    spikes, where = opened(spike_table, "spike", options)
    roles = {role: role_columns(spikes, role, columns, where) for role in ALIASES}
    time = _spike_times(spikes, roles["time"], time_unit, missing_trials == "silent", where)
    check_spare_columns(spikes, roles, columns, where)
    unit, units = coded(spikes, roles["unit"], "unit", where) if roles["unit"] else (np.zeros(len(spikes), int), ["0"])
    if trial_table is None:
        if not roles["trial"]:
            raise ValueError(
                f"{where} has no column 'trial', so it needs a table of trials with their event times. "
                f"If it has one under another name, give {how_to_name('trial')}."
            )
        trial, table = _implied_trials(spikes, roles["trial"], missing_trials, where)
        _check_simultaneous(unit, trial, units, where)
        fired = ~np.isnan(time)
        return Source(time[fired], unit[fired], trial[fired], pd.DataFrame(index=units), table)

    table, trials_where = opened(trial_table, "trial", options)
    owner, owners = _owners(table, columns, trials_where)
    if owner is not None and roles["unit"]:
        # A unit that the trials list counts, even if it never fired.
        places = places_among(units, owners)
        units = owners + [name for name, place in zip(units, places) if place < 0]
        unit = np.where(places < 0, len(owners) + np.cumsum(places < 0) - 1, places)[unit]
    elif len(owners) < 2:
        owner = None
    if not roles["trial"]:
        if owner is not None and not roles["unit"]:
            raise ValueError(
                f"{trials_where} names {len(owners)} units, but {where} does not say whose each spike is. "
                f"Name that column with {how_to_name('unit')}."
            )
        return Source(time, unit, None, pd.DataFrame(index=units), table, owner)

    if not (keys := _shared_columns(table, "trial", columns)):
        raise ValueError(
            f"{trials_where} needs a column named 'trial', or the same column as the spikes, {roles['trial']}. "
            f"Its columns are {list(table.columns)}."
        )
    own = owner is not None and bool(roles["unit"])
    trial = _rows_of_spikes(
        coded(spikes, roles["trial"], "trial", where),
        coded(table, keys, "trial", trials_where),
        (unit, owner) if own else None,
        (where, trials_where),
    )
    if owner is None:
        _check_simultaneous(unit, trial, units, where)
    elif not own:
        unit, units = owner[trial], owners
    if "trial" not in table and len(keys) == 1:
        table = table.assign(trial=table[keys[0]])
    return Source(time, unit, trial, pd.DataFrame(index=units), table, owner)


def _spike_times(spikes: pd.DataFrame, names: list[Any], unit: str | None, may_be_empty: bool, where: str) -> Array:
    if len(names) != 1:
        raise ValueError(
            f"{where} needs one column named 'time', or {how_to_name('time')}. Its columns are {list(spikes.columns)}."
        )
    if unit is None and re.search(r"[\W_](ms|msec)\W*$", str(names[0]).lower()):
        raise ValueError(
            f"{where}: column {names[0]!r} is named for milliseconds. If the spikes and the trials' events are both "
            "in milliseconds, give the time unit 'ms'; if both are in seconds, 's'."
        )
    time = as_meant(stored_times(spikes, names[0], where))
    if (bad := np.isinf(time) if may_be_empty else ~np.isfinite(time)).any():
        raise ValueError(
            f"{where}: {first_row(spikes, bad)} has no spike time. If an empty time "
            'marks a trial without spikes, give missing_trials="silent" (--missing-trials) and no table of trials.'
        )
    return time


def _implied_trials(
    spikes: pd.DataFrame, names: list[Any], missing: str | None, where: str
) -> tuple[Array, pd.DataFrame]:
    """Each spike's trial, and a table of the trials, from the spikes alone."""
    codes, labels = coded(spikes, names, "trial", where)
    counted = all_trials(labels, missing, where)
    table = pd.DataFrame({"trial": counted})
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in counted):
        table = table.astype(np.int64)
    return places_among(labels, counted)[codes], table


def _shared_columns(table: pd.DataFrame, role: str, columns: Columns) -> list[Any]:
    """The trials' columns for a role: those named for the spikes, if the trials have them too."""
    given = named(columns, role)
    if role in columns and all(name in table for name in given):
        return given
    return usual_columns(table, role)


def _owners(table: pd.DataFrame, columns: Columns, where: str) -> tuple[Array | None, list[str]]:
    names = _shared_columns(table, "unit", columns)
    if names and len(names) < len(named(columns, "unit")):
        raise ValueError(f"{where} names units by {names[0]!r} alone. It needs all of {named(columns, 'unit')}.")
    return coded(table, names, "unit", where) if names else (None, [])


def _rows_of_spikes(
    given: tuple[Array, list[str]], listed: tuple[Array, list[str]], units: Any, wheres: tuple[str, str]
) -> Array:
    """Each spike's row among the trials. Given the `units` of the spikes and of the trials, those must match."""
    (spike_codes, spike_labels), (keys, labels) = given, listed
    places = places_among(spike_labels, labels)[spike_codes]
    wanted = places
    if units is not None:
        wanted, keys = units[0] * len(labels) + places, units[1] * len(labels) + keys
    index = pd.Index(keys)
    if index.has_duplicates:
        raise ValueError(
            f"{wheres[1]} lists trial {labels[listed[0][index.duplicated().argmax()]]} twice. Keep one row, or name "
            f"all the columns that tell trials apart, with {how_to_name('trial')}."
        )
    rows = np.where(places < 0, -1, index.get_indexer(wanted))
    if (rows < 0).any():
        raise ValueError(
            f"{wheres[0]} has spikes in trial {spike_labels[spike_codes[rows.argmin()]]}, which {wheres[1]} does not "
            f"list{' for their unit' * (units is not None)}. "
            "To leave trials out, keep their rows and choose with `where`."
        )
    return rows


def _check_simultaneous(unit: Array, trial: Array, units: list[str], where: str) -> None:
    """Units that were recorded one at a time must not be taken for silent in each other's trials."""
    if len(units) < 2:
        return
    advice = "give a table of trials with a column 'unit', and a row for each unit in each of its trials."
    count = trial.max() + 1
    pairs = pd.unique(unit * count + trial)
    # Link each unit to the trials that it fired in. Simultaneous units then form one group.
    links = coo_array((np.ones(len(pairs)), (count + pairs // count, pairs % count)), (count + len(units),) * 2)
    sizes = np.bincount(connected_components(links, directed=False)[1][pd.unique(trial)])
    if sizes.sum() - sizes.max() >= 10 and len(trial) >= 2 * sizes.sum():
        raise ValueError(
            f"{where}: the units fall into {np.count_nonzero(sizes)} groups that never fire in the same trial, so "
            f"those seem recorded one at a time. If so, {advice}"
        )
    span = pd.Series(pairs % count).groupby(pairs // count).agg(["min", "max", "size"])
    inside = span["max"] - span["min"] + 1
    outside = count - inside
    if (doubtful := span.index[(inside >= 10) & (outside * span["size"] / inside >= LONGEST_SILENCE)]).size:
        message = (
            f"{where}: unit {units[doubtful[0]]} fires only within {inside[doubtful[0]]} successive trials of the "
            f"{count}, and counts as silent in the rest ({len(doubtful)} such units). "
            f"If it was not recorded then, {advice}"
        )
        warnings.warn(message, ModelWarning, stacklevel=4)
