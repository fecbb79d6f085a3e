"""Stimuli and events, from arrays or tables, put on the bins of the spikes."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.io.columns import as_numbers, column, require
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.names import label_of, places_among
from mcmckit.recordings.recording import EDGE, Recording, grouped
from mcmckit.recordings.roles import coded, usual_columns
from mcmckit.recordings.seconds import as_meant, stored_times
from mcmckit.recordings.trials import SpikeTrials
from mcmckit.recordings.windows import event_times

LONGEST_HOLD = 10
"""A regular signal has a gap where one sample lasts for more than this many steps, and this many bins."""


class Clock:
    """Where each trial's bins lie in time. Without a recording, time zero is the start of a trial's first bin.

    `origin` is that start on the spikes' own clock, and `start` the same from time zero. On a running clock, a
    trial's filters may reach from bin `earliest` to just before bin `latest`, where they would meet another trial.
    """

    def __init__(self, trials: SpikeTrials, recording: Recording | None) -> None:
        self.trials, self.recording, self.width = trials, recording, trials.bin_width
        self.start = self.origin = np.zeros(len(trials))
        self.earliest, self.latest = np.full(len(trials), -np.inf), np.full(len(trials), np.inf)
        self.running, self.per_second, labels = False, 1.0, trials.rows
        if recording is not None:
            self.start, self.origin = recording.start[trials.rows], (recording.zero + recording.start)[trials.rows]
            self.running, self.per_second = recording.running, recording.per_second
            labels = np.asarray(recording.table.get("trial", np.arange(len(recording))))[trials.rows]
        self.labels = [label_of(label) for label in labels]
        self.ends = self.origin + trials.lengths * self.width
        if self.running:
            ends, origins = np.append(-np.inf, np.sort(self.ends)), np.append(np.sort(self.origin), np.inf)
            previous = ends[np.searchsorted(ends, self.origin + EDGE) - 1]
            following = origins[np.searchsorted(origins, self.ends - EDGE)]
            self.earliest = np.ceil((previous - self.origin - EDGE) / self.width)
            self.latest = np.floor((following - self.origin + EDGE) / self.width)

    def each_trial(self, given: Any) -> list[Any] | None:
        """One item for each trial that holds a bin, if there is one for each trial."""
        if len(given) == len(self.trials):
            return list(given)
        if len(given) == len(self.trials) + self.trials.too_short > self.trials.rows.max():
            return [item for row, item in enumerate(given) if row in self.trials.rows]
        return None

    def samples(self, table: pd.DataFrame, what: str) -> Iterator[tuple[Array, Array]]:
        """For each trial, its rows of a table in order of time, and their times on the spikes' clock."""
        if not (names := usual_columns(table, "time")):
            raise ValueError(f"{what} needs a column 'time'. Its columns are {list(table)}.")
        times = as_meant(stored_times(table, names[0], what)) / self.per_second
        require(times, np.isfinite(times), table, names[0], "times")
        order = np.argsort(times, kind="stable")
        if not (names := usual_columns(table, "trial")):
            if not self.running and len(self.trials) > 1:
                raise ValueError(f"{what} needs a column 'trial', since each trial's spikes have their own clock.")
            yield from [(order, times[order])] * len(self.trials)
            return
        if self.recording is not None and len(set(self.labels)) < len(self.labels):
            raise ValueError(f"{what} names its trials, but several of the recording's trials have the same name.")
        codes, labels = coded(table, names, "trial", what)
        groups = grouped(codes[order], len(labels))
        for place in places_among(self.labels, labels):
            rows = order[groups[place]] if place >= 0 else order[:0]
            yield rows, times[rows]


def stimulus_values(name: str, given: Any, clock: Clock, lead: int, tail: int) -> list[Array]:
    """Each trial's values (bin, channel), with `lead` bins before it and `tail` after. NaN is unknown."""
    what, trials = f"The stimulus {name!r}", clock.trials
    if isinstance(given, pd.DataFrame):
        return list(_averaged(what, given, name, clock, lead, tail))
    if np.isscalar(given) or not hasattr(given, "__len__") or not len(given):
        raise ValueError(f"{what} must be an array with a value for each bin, or a table with a column 'time'.")
    advice = "If it is on another clock, give it as a table with a column 'time', to be averaged within each bin."
    parts = clock.each_trial(given) if np.ndim(next(iter(given))) else None
    if parts is None:
        if len(given) != len(trials.counts):
            raise ValueError(f"{what} has {len(given):,} entries, but the spikes are {trials}. {advice}")
        parts = np.split(as_array(what, given), trials.starts[1:-1])
    padded: list[Array] = []
    for label, part, length in zip(clock.labels, parts, trials.lengths):
        values = np.atleast_1d(as_array(what, part))
        if len(values) != length:
            raise ValueError(f"{what} has {len(values):,} values in trial {label}, which has {length:,} bins. {advice}")
        values = values.reshape(length, -1)
        if not np.isfinite(values).all():
            bad = np.argwhere(~np.isfinite(values))[0, 0]
            raise ValueError(f"{what} is missing or infinite in bin {bad} of trial {label}.")
        if padded and values.shape[1] != padded[0].shape[1]:
            raise ValueError(
                f"{what} has {values.shape[1]} channels in trial {label}, and {padded[0].shape[1]} before."
            )
        padded.append(np.pad(values, [(lead, tail), (0, 0)], constant_values=np.nan))
    return padded


def _averaged(what: str, table: pd.DataFrame, name: str, clock: Clock, lead: int, tail: int) -> Iterator[Array]:
    """The mean within each bin of a signal that holds each sample's value until the next."""
    values, width = as_numbers(column(table, name)), clock.width
    duration, checked = clock.ends.max() - clock.origin.min(), None
    gaps: list[tuple[float, float]] = []
    for trial, (rows, times) in enumerate(clock.samples(table, what)):
        label, origin, end = clock.labels[trial], clock.origin[trial], clock.ends[trial]
        if len(times) < 2:
            raise ValueError(f"{what} has {len(times)} samples in trial {label}, and needs 2 or more.")
        if rows is not checked:
            checked, step = rows, np.median(np.diff(times))
            if (twice := np.diff(times) == 0).any():
                raise ValueError(f"{what} has the time {times[twice.argmax()]:g} s twice. Does it lack its trials?")
            changes = np.append(times, times[-1] + step)
            is_regular = np.mean(np.diff(times) < 1.5 * step) > 0.95
        in_milliseconds = times[-1] - times[0] > 100 * duration and step > 20 * width
        if in_milliseconds or changes[0] > origin + width or changes[-1] < end - width:
            raise ValueError(
                f"{what} runs from {changes[0]:g} to {changes[-1]:g} s, but trial {label} from {origin:g} to {end:g} s."
                " They seem to be on different clocks, or in different units of time."
            )
        bins = np.arange(-lead, clock.trials.lengths[trial] + tail + 1)
        edges = (origin + width * bins.clip(clock.earliest[trial], clock.latest[trial])).clip(*changes[[0, -1]])
        first, last = np.searchsorted(changes, edges[0], "right") - 1, np.searchsorted(changes, edges[-1])
        held, moments = values[rows[first:last]], changes[first : last + 1]
        if not np.isfinite(held).all():
            raise ValueError(f"{what} is missing or infinite at {moments[np.isfinite(held).argmin()]:g} s.")
        # A table may list only the changes, or stop at zero while the stimulus is off.
        if is_regular:
            lost = (np.diff(moments.clip(origin, end)) > LONGEST_HOLD * max(step, width)) & (held != 0)
            gaps += zip(moments[:-1][lost], moments[1:][lost])
        area = np.diff(np.interp(edges, moments, np.append(0, np.cumsum((held - held[0]) * np.diff(moments)))))
        covered = np.diff(edges)
        yield (held[0] + area / np.where(covered > 1e-3 * width, covered, np.nan))[:, None]
    if gaps:
        warnings.warn(
            f"{what} is sampled regularly, but has gaps within the trials, the first from {gaps[0][0]:g} to "
            f"{gaps[0][1]:g} s. Its last value is held through each. Fill them in, or leave those trials out.",
            ModelWarning,
            stacklevel=2,
        )


def event_bins(name: str, given: Any, clock: Clock, lead: int, tail: int) -> tuple[Array, Array]:
    """The trial and the bin of each event that comes near enough to a trial to act on it."""
    what, recording = f"The event {name!r}", clock.recording
    if isinstance(given, str):
        if recording is None:
            raise ValueError(f"{what} names a column, which needs the spikes as mk.read_spikes returns them.")
        times, _, named = event_times(given, recording.table, recording.per_second)
        each, origins = list(times[clock.trials.rows, None]), clock.origin if named else clock.start
    elif isinstance(given, pd.DataFrame):
        each, origins = [times for _, times in clock.samples(given, what)], clock.origin
    else:
        given = given if isinstance(given, list | tuple) else np.atleast_1d(given)
        listed = clock.each_trial(given) or ([given] if len(clock.trials) == 1 else None)
        if listed is None:
            raise ValueError(
                f"{what} has {len(given):,} entries, but there are {len(clock.trials):,} trials. Give each trial a "
                "time, NaN, or a list of times."
            )
        each, origins = [np.sort(as_array(what, times).ravel()) for times in listed], clock.start
    lows, highs = np.maximum(-lead, clock.earliest), np.minimum(clock.trials.lengths + tail, clock.latest)
    found = []
    for times, origin, low, high in zip(each, origins - EDGE, lows, highs):
        first, last = np.searchsorted(times, [origin + low * clock.width, origin + high * clock.width])
        found.append(((times[first:last] - origin) // clock.width).clip(low, high - 1).astype(np.int64))
    sizes = [len(bins) for bins in found]
    if not any(sizes):
        raise ValueError(f"{what} never falls in or near a trial's window. Check its clock and its unit of time.")
    return np.repeat(np.arange(len(found)), sizes), np.concatenate(found)
