"""From a run's events and confounds to its design matrix."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from mcmckit.interface.model import ModelWarning
from mcmckit.io.extras import require
from mcmckit.numerics.arrays import Array

RESPONSES = ["canonical", "spm", "glover", "spm + derivative", "glover + derivative"]
OVERSAMPLING = 50
"""An instant lasts this fraction of a scan, as it does in nilearn."""
RESPONSE_SECONDS = 32.0
SPANNED = 1e-3
"""A drift is left out if the confounds reproduce all but this share of it."""


def canonical_response(times: Array, onsets: Array, durations: Array, heights: Array) -> Array:
    """Blocks convolved, in closed form, with SPM's double gamma. A long block of height 1 levels out at 1."""

    def step_response(delay: Any) -> Array:
        delay = np.clip(delay, 0, RESPONSE_SECONDS)
        return special.gammainc(6, delay) - special.gammainc(16, delay) / 6

    since, lengths = times[:, None] - onsets, np.maximum(durations, (times[1] - times[0]) / OVERSAMPLING)
    return (step_response(since) - step_response(since - lengths)) @ heights / step_response(RESPONSE_SECONDS)


def _responses(times: Array, events: pd.DataFrame, hrf: str) -> dict[str, Array]:
    columns = {}
    for name, rows in events.groupby("trial_type"):
        blocks = rows.sort_values("onset")[["onset", "duration", "modulation"]].to_numpy(float).T
        if hrf == "canonical":
            columns[str(name)] = canonical_response(times, *blocks)
        else:
            convolve, earliest = require("nilearn.glm.first_level", "fmri").compute_regressor, blocks[0, 0] - times[0]
            values, names = convolve(blocks, hrf, times, str(name), OVERSAMPLING, min_onset=min(-24, earliest - 1))
            # The convolution leaves rounding error where there is no response at all.
            columns |= dict(zip(names, np.where(abs(values) < 1e-12 * abs(blocks[2]).max(), 0, values).T))
    return columns


def _check_timing(times: Array, events: pd.DataFrame) -> None:
    tr, onsets = times[1] - times[0], events["onset"]
    end = times[-1] + tr
    run = f"the run's end at {end:g} s ({len(times)} scans of {tr:g} s)"
    if (late := onsets >= end).any():
        raise ValueError(
            f"{late.sum()} events begin past {run}; the first is on line {late.idxmax()}. "
            "Check the repetition time, that the onsets are in seconds, and that the events belong to this run."
        )
    if (long := onsets + events["duration"] > end + tr).any():
        message = f"{long.sum()} events last past {run}, and are cut short; the first is on line {long.idxmax()}."
        warnings.warn(message, ModelWarning, stacklevel=3)


def _drifts(times: Array, high_pass: float) -> dict[str, Array]:
    """The constant, and the cosines up to a frequency in Hz."""
    scans, tr = len(times), times[1] - times[0]
    if not 0 <= high_pass < 0.25 / tr:
        raise ValueError(f"high_pass is a frequency in Hz, from 0 to {0.25 / tr:.3g}, such as 0.01; not {high_pass!r}.")
    phase, count = np.pi * (np.arange(scans) + 0.5) / scans, int(2 * scans * tr * high_pass + 1e-9)
    return {f"drift_{k}": np.sqrt(2 / scans) * np.cos(k * phase) for k in range(1, count + 1)} | {
        "constant": np.ones(scans)
    }


def fmri_design(
    times: ArrayLike,
    events: pd.DataFrame,
    confounds: pd.DataFrame | None = None,
    hrf: str = "spm",
    high_pass: float = 0.01,
    shift: float = 0.0,
) -> pd.DataFrame:
    """The design of one run: its conditions, its confounds (centred), cosine drifts and a constant.

    `design.attrs["conditions"]` names the columns that come from the events. A confound that is constant, and
    a drift that the confounds already hold, are left out.

    Parameters
    ----------
    times : array
        When each scan was taken, in seconds.
    events : DataFrame
        As `read_events` returns it.
    confounds : DataFrame, optional
    hrf : {"spm", "glover", "spm + derivative", "glover + derivative", "canonical"}
        The haemodynamic response. "canonical" is SPM's in closed form, and needs no nilearn.
    high_pass : float
        Drifts slower than this, in Hz, are modelled.
    shift : float
        Seconds to add to every onset.

    Examples
    --------
    >>> events = pd.DataFrame({"onset": [10, 60], "duration": 20, "trial_type": ["face", "house"]})
    >>> list(fmri_design(2.0 * np.arange(60), events, hrf="canonical"))
    ['face', 'house', 'drift_1', 'drift_2', 'constant']
    """
    times = np.asarray(times, float)
    if times.ndim != 1 or len(times) < 2 or not (np.diff(times) > 0).all():
        raise ValueError("times must be the rising times of a run's scans, such as tr * np.arange(scans).")
    if hrf not in RESPONSES:
        raise ValueError(f"hrf must be one of {RESPONSES}, not {hrf!r}.")
    if lacking := [
        name for name in ("onset", "duration", "trial_type") if name not in events or events[name].isna().any()
    ]:
        raise ValueError(f"Every event needs a value for {lacking}. read_events deals with those that have none.")
    if not np.isfinite(shift):
        raise ValueError(f"shift must be a number of seconds, not {shift!r}.")
    events = events.assign(onset=events["onset"] + shift, modulation=events.get("modulation", 1.0))
    _check_timing(times, events)
    conditions, drifts, nuisance = _responses(times, events, hrf), _drifts(times, high_pass), {}

    if confounds is not None:
        if len(confounds) != len(times):
            raise ValueError(f"The confounds have {len(confounds)} rows, but the run has {len(times)} scans.")
        nuisance = {str(name): (c - c.mean()).to_numpy() for name, c in confounds.items() if c.max() != c.min()}
    if nuisance:
        span = np.linalg.qr(np.column_stack(list(nuisance.values())))[0]
        drifts = {name: d for name, d in drifts.items() if not np.linalg.norm(d - span @ (span.T @ d)) < SPANNED}
    names = [*conditions, *nuisance, *drifts]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]!r} names two of the conditions, confounds and drifts. Rename one.")
    design = pd.DataFrame(conditions | nuisance | drifts)
    design.attrs["conditions"] = list(conditions)
    return design
