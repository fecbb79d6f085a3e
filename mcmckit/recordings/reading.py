"""`read_spikes`: spike times from any of the formats, cut into trials."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mcmckit.interface.model import ModelWarning
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.choosing import chosen_units, leave_out, trial_conditions, usable_trials
from mcmckit.recordings.clocks import refuse_milliseconds, warn_of_trials_beyond_the_spikes
from mcmckit.recordings.matlab import from_matlab
from mcmckit.recordings.numbering import MISSING_TRIALS
from mcmckit.recordings.nwb import from_nwb
from mcmckit.recordings.observed_intervals import overlaps, report_unobserved, within
from mcmckit.recordings.phy import from_phy
from mcmckit.recordings.recording import EDGE, LEAD_IN, Recording, grouped
from mcmckit.recordings.roles import ALIASES
from mcmckit.recordings.source import Columns, Source, Table, opened
from mcmckit.recordings.tables import from_tables
from mcmckit.recordings.windows import Event, Windows, cut, trial_windows

TIME_UNITS = {"s": 1.0, "ms": 1000.0}
TABLE, NWB, MATLAB, PHY = "a table of spikes", "an NWB file", "a MATLAB file", "a Phy folder"


def read_spikes(
    spikes: Table,
    trials: Table | None = None,
    *,
    align: Event | None = None,
    start: Event = 0.0,
    end: Event | None = None,
    condition: str | Iterable[str] | None = None,
    pool: Mapping[str, Any] | None = None,
    where: str | None = None,
    units: Any = None,
    unit_where: str | None = None,
    columns: Columns | None = None,
    missing_trials: str | None = None,
    intervals: str | None = None,
    keep_invalid: bool = False,
    time_unit: str | None = None,
    **table_options: Any,
) -> Recording:
    """Spike times by trial and unit. The result's `trials()`, `tensor()` and `times()` give each model its form.

    Parameters
    ----------
    spikes : path or DataFrame
        An .nwb file; a .mat file with a `timeSeries` struct; a folder from Kilosort or Phy; or a table
        with the column `time`, and usually `unit` and `trial`. Without `trial`, the spikes and the
        events are on one running clock.
    trials : path or DataFrame, optional
        A table with one row per trial, which has its `trial`, events and conditions. With a column `unit`, each
        trial belongs to that unit alone. A Phy folder needs this table, and for NWB it replaces the file's own.
    align : str, optional
        The event that is time zero: a sum of the trials' columns and seconds, such as "start_time + cue".
        By default it is 0, or `start_time` on a running clock.
    start, end : float or str
        The window. A number is seconds from time zero. A sum such as "rt - 0.05" is on the spikes' clock.
        `end` is `stop_time` by default.
    condition : str or list of str, optional
        The columns that define the conditions.
    pool : dict, optional
        New conditions, each with the values that it takes in: one, a list, or a range such as "0.2..1".
    where : str, optional
        A condition on the trials' columns, such as "correct == 1 and side in ['L', 'R']".
    units : name or list, optional
        The units to keep. By default, all are kept.
    unit_where : str, optional
        A condition on the units of an NWB file or a Phy folder, such as "group == 'good'". Clusters
        labelled as noise are left out, unless this condition is about `group`, or `units` names them.
    columns : dict, optional
        The names of the columns for "time", "unit" and "trial", where they are unusual. A list names
        columns that do the job together, as in {"unit": ["probe", "cluster"]}. None says there is none.
    missing_trials : {"silent", "left_out"}, optional
        Without a table of trials, what a gap in the trials' numbers means. By default it is refused.
    intervals : str, optional
        The NWB file's table of intervals to use in place of `trials`.
    keep_invalid : bool
        Keep the trials that overlap the NWB file's `invalid_times`.
    time_unit : {"s", "ms"}, optional
        The unit of the times in the files. By default it is seconds, and times that look like milliseconds are refused.
    **table_options
        The options of `read_table`, such as `decimal`, `encoding` and `sheet`.

    Examples
    --------
    >>> import pandas as pd
    >>> spikes = pd.DataFrame({"unit": "a", "trial": [1, 1, 2], "time": [0.21, 0.29, 0.25]})
    >>> trials = pd.DataFrame({"trial": [1, 2], "rt": [0.35, 0.33], "side": ["left", "right"]})
    >>> read_spikes(spikes, trials, start=0.2, end="rt - 0.05", condition="side").trials("a")[0]
    array([0, 1, 0, 0, 0, 0, 0, 0, 0, 1])
    """
    kind, columns = _format(spikes), columns or {}
    _check_options(kind, trials is not None, columns, missing_trials, intervals, keep_invalid, time_unit)
    per_second = TIME_UNITS[time_unit or "s"]
    if kind == TABLE:
        source = from_tables(spikes, trials, columns, missing_trials, time_unit, table_options)
    elif kind == MATLAB:
        source, condition = from_matlab(Path(spikes)), condition or "trCoh"
    else:
        given = None if trials is None else opened(trials, "trial", table_options)[0]
        path = Path(spikes)
        source = from_phy(path, given) if kind == PHY else from_nwb(path, given, intervals, columns, keep_invalid)
    # Beside a sorter's or an NWB file's own clock, the time unit is that of the user's table alone.
    if per_second != 1 and (kind == TABLE or trials is None):
        source = _in_seconds(source, per_second)
    wanted = chosen_units(source.units, units, unit_where, curated=kind == PHY)
    names = [condition] if isinstance(condition, str) else list(condition or [])

    windows = trial_windows(source.table, align, start, end, source.trial is None, per_second)
    rows = usable_trials(source.table, where, np.isfinite(windows.zero + windows.end - windows.start), names)
    if not (windows.end > windows.start)[rows].any():
        raise ValueError(f"The window is empty: its end ({end}) does not come after its start ({start}) in any trial.")
    if time_unit is None and kind != MATLAB:
        refuse_milliseconds(source, windows, rows, kind == TABLE)
    if source.invalid is not None:
        advice = "To use them anyway, give keep_invalid=True (--keep-invalid)."
        invalid = overlaps(source.invalid, *windows.surely_covered)
        rows = leave_out(rows, invalid, "overlap", "the file's invalid_times", advice)
    if source.resolution:
        windows, rows = _within_binned_trials(source, windows, rows)

    conditions = trial_conditions(source.table[rows], names, pool or {})
    recording = _recording(source, windows.of(rows), rows, *conditions, per_second)
    if not recording.inside.any():
        raise ValueError(
            "The window is empty: no spike falls in it. Check the alignment, the window and the time unit."
        )
    if source.observed:
        report_unobserved(recording, wanted)
    elif source.trial is None and source.owner is None:
        warn_of_trials_beyond_the_spikes(source.time, windows.of(rows))
    if units is None:
        recorded = dict(zip(recording.units, map(len, recording.recorded_in)))
        wanted = [name for name in wanted if recorded[name]]
    return recording.select(wanted)


def _format(spikes: Table) -> str:
    if not isinstance(spikes, str | os.PathLike):
        return TABLE
    return PHY if Path(spikes).is_dir() else {".nwb": NWB, ".mat": MATLAB}.get(Path(spikes).suffix.lower(), TABLE)


def _check_options(
    kind: str,
    has_trials: bool,
    columns: Columns,
    missing_trials: str | None,
    intervals: str | None,
    keep_invalid: bool,
    time_unit: str | None,
) -> None:
    """Refuse an unknown value, and an option that this input would ignore."""
    if time_unit not in (None, *TIME_UNITS):
        raise ValueError(f"The time unit {time_unit!r} is unknown: give one of {list(TIME_UNITS)}.")
    if missing_trials not in (None, *MISSING_TRIALS):
        raise ValueError(f"missing_trials must be one of {list(MISSING_TRIALS)}, not {missing_trials!r}.")
    if not isinstance(columns, Mapping) or columns.keys() - ALIASES.keys():
        raise ValueError(f"columns gives a name for some of {list(ALIASES)}, such as {{'unit': 'id'}}, not {columns}.")
    if kind == MATLAB and has_trials:
        raise ValueError("A MATLAB file holds its own trials, so it takes no table of them.")
    unused = {
        "missing_trials": missing_trials and (kind != TABLE or has_trials),
        "intervals": intervals and (kind != NWB or has_trials),
        "keep_invalid": keep_invalid and kind != NWB,
        "the time unit 'ms'": time_unit == "ms" and kind == MATLAB,
    }
    unused |= {f"a column for the {role}": kind != TABLE and (kind, role) != (NWB, "unit") for role in columns}
    if option := next((option for option, given in unused.items() if given), None):
        raise ValueError(f"For {kind}{' with a table of trials' * has_trials}, {option} has no meaning. Leave it out.")


def _in_seconds(source: Source, per_second: float) -> Source:
    return source._replace(
        time=source.time / per_second,
        observed=tuple(one / per_second for one in source.observed),
        invalid=None if source.invalid is None else source.invalid / per_second,
    )


def _within_binned_trials(source: Source, windows: Windows, rows: Array) -> tuple[Windows, Array]:
    """A file of counts says nothing of the time before or after a trial's bins, which must not pass for silence."""
    early = windows.zero + windows.start < -source.history - EDGE
    rows = leave_out(rows, early, "lack", "counts as early as the window's start", "Choose a later start.")
    last = source.table["stop_time"].to_numpy() - windows.zero
    if late := (rows & (windows.end > last + EDGE)).sum():
        message = f"{late} of {rows.sum()} trials stop before the window's end, so their windows stop there too."
        warnings.warn(message, ModelWarning, stacklevel=3)
    return windows._replace(end=np.minimum(windows.end, last)), rows


def _recording(
    source: Source, windows: Windows, rows: Array, condition: Array, conditions: list[str], per_second: float
) -> Recording:
    """The spikes of the trials in `rows`. The windows and the conditions are those of these trials."""
    owner = None if source.owner is None else source.owner[rows]
    if source.trial is None:
        spike, trial = cut(source.time, source.unit, windows, owner)
    else:
        spike = np.flatnonzero(rows[source.trial])
        trial = (np.cumsum(rows) - 1)[source.trial[spike]]
    if source.invalid is not None:
        # A valid window may follow an artefact, whose false spikes must not reach the history filter.
        early = source.time[spike] + EDGE < (windows.zero + windows.start)[trial]
        valid = ~(early & overlaps(source.invalid, source.time[spike], source.time[spike]))
        spike, trial = spike[valid], trial[valid]
    every_trial = np.arange(rows.sum())
    if source.observed:
        covered = windows.surely_covered
        masks = (within(intervals, *covered) for intervals in source.observed)
        recorded_in = [every_trial if mask.all() else every_trial[mask] for mask in masks]
    else:
        recorded_in = [every_trial] * len(source.units) if owner is None else grouped(owner, len(source.units))
    lead_in = max(LEAD_IN, source.history)
    if source.resolution:
        lead_in = min(lead_in, max(source.history + (windows.zero + windows.start).max(), 0.0))
    return Recording(
        trial=trial,
        unit=source.unit[spike],
        time=source.time[spike] - windows.zero[trial],
        units=list(source.units.index),
        start=windows.start,
        end=windows.end,
        condition=condition,
        conditions=conditions,
        table=source.table[rows],
        unit_table=source.units,
        recorded_in=recorded_in,
        resolution=source.resolution,
        lead_in=lead_in,
        zero=windows.zero,
        running=source.trial is None,
        per_second=per_second,
        in_files=(len(source.table), len(source.units)),
    )
