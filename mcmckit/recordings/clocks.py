"""Checks that the spikes and the trials are timed in seconds, and on the same clock."""

import warnings

import numpy as np

from mcmckit.interface.model import ModelWarning
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.source import Source
from mcmckit.recordings.windows import Windows

LONGEST_TRIAL = 60.0
"""A trial that seems to last more seconds than this is probably timed in milliseconds."""
SLOWEST_RATE = 0.25
"""So is a table whose fastest unit seems to fire fewer spikes per second than this."""
UNLIKELY = 40
"""Where this many spikes are expected and none is found, the recording had probably stopped."""
TIME_ADVICE = "If the files are in milliseconds, give the time unit 'ms'; if they really are in seconds, 's'."


def refuse_milliseconds(source: Source, windows: Windows, rows: Array, is_table: bool) -> None:
    """Raise an error if the windows, the spikes or the events of the trials in `rows` do not seem to be in seconds."""
    if not source.time.size:
        return
    if (length := np.median((windows.end - windows.start)[rows])) > LONGEST_TRIAL:
        raise ValueError(
            f"A window of {length:g} s looks like milliseconds. {TIME_ADVICE} "
            "Numbers in start and end are always seconds."
        )
    if source.trial is not None:
        since_zero = np.abs(source.time - windows.zero[source.trial])[rows[source.trial]]
        if since_zero.size and (late := np.quantile(since_zero, 0.9)) > LONGEST_TRIAL:
            raise ValueError(
                f"Spike times of {late:g} from a trial's zero look like milliseconds. {TIME_ADVICE} "
                "If they are on a session's clock, say which event to align to."
            )
        return
    if (middle := np.median(windows.zero[rows])) > 50 * (last := source.time.max()) > 0:
        raise ValueError(
            f"The trials' times, such as {middle:g}, look like milliseconds or samples: the last spike is at "
            f"{last:g} s. {TIME_ADVICE}"
        )
    spikes = np.bincount(source.unit).max()
    if is_table and spikes >= 20 and (rate := spikes / max(np.ptp(source.time), 1e-9)) < SLOWEST_RATE:
        raise ValueError(f"No unit fires above {rate:.2g} spikes/s, so the times look like milliseconds. {TIME_ADVICE}")


def warn_of_trials_beyond_the_spikes(clock: Array, windows: Windows) -> None:
    """A task may go on after the recording has stopped, or begin before the part of it that was sorted."""
    first, last = clock.min(), clock.max()
    starts, ends = windows.surely_covered
    beyond = (starts > last) | (ends < first)
    if (ends - starts)[beyond].sum() * len(clock) > UNLIKELY * (last - first) > 0:
        message = (
            f"{beyond.sum()} of {len(beyond)} trials lie outside the time from the first spike to the last, "
            f"{first:g} to {last:g} s, and count as silent. If nothing was recorded then, leave them out with `where`."
        )
        warnings.warn(message, ModelWarning, stacklevel=3)
