"""From a run's events and confounds to its design matrix."""

import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.interface.model import ModelWarning
from mcmckit.io.columns import as_table, rows_of
from mcmckit.io.labels import as_labels, levels_of, warn_of_lookalikes
from mcmckit.models.fmri.shapes import FIXED_SHAPES, LAGS, convolution, height
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array

DERIVATIVES = ["", " + derivative", " + derivative + dispersion"]
RESPONSES = [*(shape + more for shape in FIXED_SHAPES for more in DERIVATIVES), "fir"]
FIR_SECONDS = 20.0
"""Finite impulse responses go on for this many seconds after an event has ended."""
SPANNED = 1e-3
"""A drift is left out if the confounds reproduce all but this share of it."""
COSINE = re.compile(r"cosine_?\d+", re.IGNORECASE)
"""fMRIPrep's own drifts."""


def usual_step(times: Array) -> float:
    """The repetition time or, where the scans are not evenly spaced, the median time between two."""
    return float(np.median(np.diff(times)))


def evenly_spaced(times: Array) -> bool:
    return bool(np.allclose(np.diff(times), usual_step(times), rtol=1e-4, atol=0))


def _blocks_of(events: pd.DataFrame) -> dict[str, Array]:
    """For each condition, three rows: its events' onsets, durations and modulations."""
    labels, numbers = as_labels(events["trial_type"]), events[["onset", "duration", "modulation"]].to_numpy(float)
    return {name: numbers[labels == name].T for name in levels_of(events["trial_type"])}


def usual_durations(runs: Iterable[Mapping[str, Array]]) -> dict[str, float]:
    """Each condition's median duration, over the blocks of all the runs."""
    durations: dict[str, list[float]] = {}
    for run in runs:
        for name, blocks in run.items():
            durations.setdefault(name, []).extend(blocks[1])
    return {name: float(np.median(values)) for name, values in durations.items()}


def _impulse_responses(times: Array, blocks: Array, duration: float) -> dict[str, Array]:
    """A column for each scan after an onset. They stop short of an even spacing, which would leave no baseline."""
    (onsets, _, heights), step = blocks, usual_step(times)
    count, gaps = int(np.ceil((duration + FIR_SECONDS) / step)), np.diff(np.sort(onsets))
    if gaps.size and np.ptp(gaps) < step:
        count = min(count, max(int(gaps.min() / step) - 1, 1))
    delays = np.floor((times[:, None] - onsets) / step + 1e-6)
    return {f"_delay_{k}": (delays == k) @ heights for k in range(count)}


def _columns_of_condition(times: Array, blocks: Array, hrf: Any, duration: float) -> dict[str, Array]:
    """One condition's columns, by the ending of their names."""
    if hrf == "fir":
        return _impulse_responses(times, blocks, duration)
    if not isinstance(hrf, str):
        return {"": convolution(times, *blocks) @ hrf.step / height(hrf.step, duration)}
    name, *more = hrf.split(" + ")
    shape = FIXED_SHAPES[name]
    # Each derivative is the change that comes of peaking 1 s earlier, or of a dispersion that is less by 1.
    steps = [step := shape()]
    if more:
        steps += [(step - shape(LAGS - 0.1)) / 0.1, (step - shape(dispersion=1.01)) / 0.01][: len(more)]
    columns = (convolution(times, *blocks) @ np.transpose(steps) / height(step, duration)).T
    for k in range(1, len(columns)):
        columns[k] -= columns[:k].T @ np.linalg.lstsq(columns[:k].T, columns[k])[0]
    return dict(zip(["", *(f"_{word}" for word in more)], columns))


def responses(times: Array, blocks: Mapping[str, Array], hrf: Any, durations: Mapping[str, float]) -> dict[str, Array]:
    """The columns that come from a run's events."""
    columns: dict[str, Array] = {}
    for name, own in blocks.items():
        for ending, column in _columns_of_condition(times, own, hrf, durations[name]).items():
            if columns.setdefault(name + ending, column) is not column:
                raise ValueError(f"{name + ending!r} names a condition, and a column of another. Rename it.")
    return columns


def _checked_events(given: Any, shift: float) -> pd.DataFrame:
    events = as_table(given)
    events = events.assign(modulation=events.get("modulation", 1.0))
    needed = "onset", "duration", "trial_type", "modulation"
    if absent := [name for name in needed if name not in events]:
        raise ValueError(
            f"The events have no column {absent[0]!r}, only {list(as_table(given))}. They need onset and duration, in "
            "seconds, and the condition in trial_type. A brief event has a duration of 0."
        )
    if lacking := [name for name in needed if events[name].isna().any()]:
        raise ValueError(f"Every event needs a value for {lacking}. read_events deals with those that have none.")
    if not np.isfinite(shift):
        raise ValueError(f"shift must be a number of seconds, not {shift!r}.")
    numbers = {name: as_array(f"The events' {name}", events[name]) for name in needed if name != "trial_type"}
    if not np.isfinite(list(numbers.values())).all() or (numbers["duration"] < 0).any():
        raise ValueError("Every event needs a finite onset and modulation, and a duration of 0 or more.")
    if (again := events.duplicated(list(needed))).any():
        raise ValueError(
            f"Some events are listed twice ({rows_of(events, again)}), which would double their regressor and halve "
            "their effect. Remove the copies. For an event that is meant to count twice, give a modulation of 2."
        )
    warn_of_lookalikes(levels_of(events["trial_type"]), "The events' trial_type")
    return events.assign(**numbers | {"onset": numbers["onset"] + shift})


def _check_timing(times: Array, events: pd.DataFrame) -> None:
    tr, onsets = usual_step(times), events["onset"]
    end = times[-1] + tr
    run = f"the run's end at {end:g} s ({len(times)} scans of {tr:g} s)"
    if (late := onsets >= end).any():
        raise ValueError(
            f"{late.sum()} events begin past {run}, in {rows_of(events, late)}. "
            "Check the repetition time, that the onsets are in seconds, and that the events belong to this run."
        )
    if (long := onsets + events["duration"] > end + tr).any():
        message = f"{long.sum()} events last past {run}, and are cut short, in {rows_of(events, long)}."
        warnings.warn(message, ModelWarning, stacklevel=3)
    if problem := early_ending(times, onsets.to_numpy(), events["duration"].to_numpy()):
        warnings.warn(problem, ModelWarning, stacklevel=3)


def early_ending(times: Array, onsets: Array, durations: Array) -> str | None:
    """A warning if the events cover only the first part of the run, as they do if the onsets count scans or minutes."""
    tr, last = usual_step(times), (onsets + durations).max()
    end = times[-1] + tr
    fill_as_scans = len(onsets) >= 4 and 0.75 * end < tr * onsets.max() < end and last < 0.75 * end
    if last > end - 60 or not (fill_as_scans or (len(onsets) >= 10 and last < 0.55 * end)):
        return None
    advice = f" They would fill the run if they counted scans. If they do, multiply them by {tr:g}." * bool(
        fill_as_scans
    )
    return (
        f"The events are over by {last:g} s, long before the run ends at {end:g} s. "
        f"Check that the onsets are in seconds.{advice}"
    )


def _unsteady_scans(confounds: pd.DataFrame) -> int:
    """How many scans fMRIPrep's cosines skip at the start of the run, where they are all zero."""
    cosines = confounds[[name for name in confounds if COSINE.fullmatch(str(name))]]
    return int(cosines.to_numpy(float).any(axis=1).argmax())


def _drifts(times: Array, high_pass: float, skipped: int) -> dict[str, Array]:
    """The constant, and the cosines up to a frequency in Hz. The cosines begin after the skipped scans."""
    step = np.ptp(times) / (len(times) - 1)
    if not 0 <= high_pass < 0.25 / step:
        raise ValueError(
            f"high_pass is a frequency in Hz, from 0 to {0.25 / step:.3g}, such as 0.01; not {high_pass!r}."
        )
    elapsed = times[skipped:] - times[skipped] + step / 2
    span, size = elapsed[-1] + step / 2, np.sqrt(2 / len(elapsed))
    orders = range(1, int(2 * span * high_pass + 1e-9) + 1)
    cosines = {f"drift_{k}": np.pad(size * np.cos(k * np.pi * elapsed / span), (skipped, 0)) for k in orders}
    return cosines | {"constant": np.ones(len(times))}


def design_parts(
    times: ArrayLike, events: Any, confounds: Any, high_pass: float, shift: float
) -> tuple[Array, dict[str, Array], dict[str, Array]]:
    """All that does not depend on the response, checked: the times, each condition's blocks, and the other columns."""
    times = as_array("times", times)
    if times.ndim != 1 or len(times) < 2 or not np.isfinite(times).all() or (np.diff(times) <= 0).any():
        raise ValueError("times must be the rising times of a run's scans, such as tr * np.arange(scans).")
    events = _checked_events(events, shift)
    _check_timing(times, events)
    if confounds is None:
        confounds = pd.DataFrame(index=range(len(times)))
    elif not isinstance(confounds, pd.DataFrame):
        confounds = as_table(confounds)
    if len(confounds) != len(times):
        raise ValueError(f"The confounds have {len(confounds)} rows, but the run has {len(times)} scans.")

    drifts = _drifts(times, high_pass, _unsteady_scans(confounds))
    nuisance = {str(name): (c - c.mean()).to_numpy() for name, c in confounds.items() if c.max() != c.min()}
    if nuisance:
        span = np.linalg.qr(np.column_stack(list(nuisance.values())))[0]
        drifts = {name: d for name, d in drifts.items() if not np.linalg.norm(d - span @ (span.T @ d)) < SPANNED}
    _refuse_repeats(nuisance, drifts)
    return times, _blocks_of(events), nuisance | drifts


def _refuse_repeats(first: Mapping[str, Array], second: Mapping[str, Array]) -> None:
    if repeated := [name for name in first if name in second]:
        raise ValueError(f"{repeated[0]!r} names two of the conditions, confounds and drifts. Rename one.")


def joined_columns(conditions: dict[str, Array], nuisance: dict[str, Array]) -> pd.DataFrame:
    _refuse_repeats(conditions, nuisance)
    design = pd.DataFrame(np.column_stack([*conditions.values(), *nuisance.values()]), columns=[*conditions, *nuisance])
    design.attrs["conditions"] = list(conditions)
    return design


def fmri_design(
    times: ArrayLike,
    events: pd.DataFrame,
    confounds: pd.DataFrame | None = None,
    hrf: Any = "canonical",
    high_pass: float = 0.01,
    shift: float = 0.0,
    durations: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """The design of one run: its conditions, its confounds (centred), cosine drifts and a constant.

    A condition's weight is the height of its response: the peak for one brief event, or the plateau of a block.
    `design.attrs["conditions"]` names the columns that come from the events. A confound that is constant, and
    a drift that the confounds already hold, are left out. So with fMRIPrep's `cosine` columns, only the drifts
    between its cut-off and `high_pass` are added.

    Parameters
    ----------
    times : array
        When each scan was taken, in seconds. They need not be evenly spaced.
    events : DataFrame
        As `read_events` returns it.
    confounds : DataFrame, optional
    hrf : str or Response
        The haemodynamic response: "canonical" (also called "spm") or "glover", each alone, with " + derivative" or
        with " + derivative + dispersion"; "fir", for a column at each delay; or the `response` of `fit_events`.
    high_pass : float
        Drifts slower than this, in Hz, are modelled.
    shift : float
        Seconds to add to every onset.
    durations : dict, optional
        For each condition, the duration of the event whose response has a height of 1. By default, the run's median.
        Give the same for all runs if their events differ in length.

    Examples
    --------
    >>> import pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 60], "duration": 20, "trial_type": ["face", "house"]})
    >>> list(fmri_design(2.0 * np.arange(60), events))
    ['face', 'house', 'drift_1', 'drift_2', 'constant']
    """
    if not hasattr(hrf, "step") and not (isinstance(hrf, str) and hrf in RESPONSES):
        raise ValueError(f"hrf must be one of {RESPONSES}, not {hrf!r}. To estimate the shape, use mk.fit_events.")
    times, blocks, nuisance = design_parts(times, events, confounds, high_pass, shift)
    conditions = responses(times, blocks, hrf, usual_durations([blocks]) | dict(durations or {}))
    return joined_columns(conditions, nuisance)
