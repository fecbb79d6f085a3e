"""`Recording`: spike times by trial and unit, and the ways to bin them."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Self

import numpy as np
import pandas as pd

from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.recordings.counts import check_bin_width, checked_places
from mcmckit.recordings.names import unit_numbers
from mcmckit.recordings.trials import SpikeTrials

USUAL_BIN_WIDTH = 0.01
EDGE = 2.5e-7
"""A time this close under a bin's edge, in seconds, is on the edge: 0.29 / 0.01 is 28.999... in floats."""
LEAD_IN = 0.5
"""How many seconds before each window are kept for a spike-history filter."""


class Silent(ValueError):
    """A window that holds no spike of the units that were asked for."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Spike times, in seconds from each trial's alignment event. `mk.read_spikes` returns one.

    Attributes
    ----------
    trial, unit, time : arrays (spike,)
        Each spike's row of `table`, its place in `units`, and its time. Some lie outside the window.
    units : list of str
    start, end : arrays (trial,)
        Each trial's window.
    condition : array (trial,)
        Each trial's place in `conditions`.
    conditions : list of str
    table, unit_table : DataFrames
        The trials' own columns, and the units'.
    recorded_in : list of arrays
        For each unit, the trials in which it was recorded, in rising order. `recorded` is the same as a mask.
    resolution : float
        The bin width of a source that was already binned, and otherwise 0.
    lead_in : float
        How many seconds before each window `trials()` keeps, for a spike-history filter.
    zero : array (trial,)
        Each trial's time zero on the spikes' own clock, in seconds. By default it is 0.
    running : bool
        Whether all the trials are on one clock.
    per_second : float
        The unit of the times in `table`: 1 for seconds, and 1000 for milliseconds.
    in_files : (int, int)
        How many trials and units the files had, before any were left out.
    """

    trial: Array
    unit: Array
    time: Array
    units: list[str]
    start: Array
    end: Array
    condition: Array
    conditions: list[str]
    table: pd.DataFrame
    unit_table: pd.DataFrame
    recorded_in: list[Array]
    resolution: float = 0.0
    lead_in: float = LEAD_IN
    zero: Array = dataclasses.field(default_factory=lambda: np.zeros(0))
    running: bool = False
    per_second: float = 1.0
    in_files: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        time, start, end = (as_array(name, getattr(self, name)) for name in ("time", "start", "end"))
        trials, units = len(self.table), len(self.units)
        zero = as_array("zero", self.zero) if np.size(self.zero) else np.zeros(trials)
        for name, values in {"time": time, "start": start, "end": end, "zero": zero}.items():
            size = time.size if name == "time" else trials
            if values.shape != (size,) or not np.isfinite(values).all():
                raise ValueError(f"{name} must be {size} finite numbers of seconds, and has shape {values.shape}.")
        if {len(set(self.units)), len(self.unit_table), len(self.recorded_in)} != {units}:
            raise ValueError(f"Each of the {units} units needs its own name, a row of unit_table, and its trials.")
        # Simultaneous units share one array of trials, and so does their copy.
        distinct = {id(rows): rows for rows in self.recorded_in}
        copies = {key: np.unique(checked_places("recorded_in", r, np.size(r), trials)) for key, r in distinct.items()}
        checked = {
            "trial": checked_places("trial", self.trial, time.size, trials),
            "unit": checked_places("unit", self.unit, time.size, units),
            "time": time,
            "units": list(self.units),
            "start": start,
            "end": end,
            "zero": zero,
            "condition": checked_places("condition", self.condition, trials, len(self.conditions)),
            "conditions": list(self.conditions),
            "table": self.table.copy(),
            "unit_table": self.unit_table.copy(),
            "recorded_in": [copies[id(rows)] for rows in self.recorded_in],
        }
        vars(self).update(checked)

    def __len__(self) -> int:
        return len(self.start)

    def __repr__(self) -> str:
        return f"<recording of {len(self.units)} units in {len(self):,} trials>"

    @property
    def inside(self) -> Array:
        """Whether each spike lies in its trial's window."""
        return self._inside(slice(None))

    def _inside(self, spikes: Array | slice) -> Array:
        time, trial = self.time[spikes] + EDGE, self.trial[spikes]
        return (time >= self.start[trial]) & (time < self.end[trial])

    @functools.cached_property
    def recorded(self) -> Array:
        """Whether each unit was recorded in each trial, as an array (trial, unit)."""
        require_memory(len(self) * len(self.units), "A mask of every trial and unit")
        mask = np.zeros((len(self), len(self.units)), bool)
        for column, rows in enumerate(self.recorded_in):
            mask[rows, column] = True
        return mask

    @functools.cached_property
    def _spikes_of(self) -> list[Array]:
        """Each unit's spikes, so that going through all the units reads each spike once."""
        return grouped(self.unit, len(self.units))

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.units)}

    def select(self, units: Any) -> Self:
        """Select some units by name, and keep the trials in which any of them was recorded."""
        columns = unit_numbers(units, self._places)
        distinct = {id(self.recorded_in[column]): self.recorded_in[column] for column in columns}
        rows = np.unique(np.concatenate(list(distinct.values())))
        if len(rows) == len(self) and columns == list(range(len(self.units))):
            return self
        renumbered = {key: np.searchsorted(rows, trials) for key, trials in distinct.items()}
        spikes = np.concatenate([self._spikes_of[column] for column in columns])
        unit = np.repeat(np.arange(len(columns)), [len(self._spikes_of[column]) for column in columns])
        trial = pd.Index(rows).get_indexer(self.trial[spikes])
        return dataclasses.replace(
            self,
            trial=trial[trial >= 0],
            unit=unit[trial >= 0],
            time=self.time[spikes[trial >= 0]],
            units=[self.units[column] for column in columns],
            start=self.start[rows],
            end=self.end[rows],
            zero=self.zero[rows],
            condition=self.condition[rows],
            table=self.table.iloc[rows],
            unit_table=self.unit_table.iloc[columns],
            recorded_in=[renumbered[id(self.recorded_in[column])] for column in columns],
        )

    def times(self, unit: Any) -> list[Array]:
        """One unit's sorted spike times within the window, as one array per trial."""
        chosen = self._spikes_of[unit_numbers([unit], self._places)[0]]
        chosen = chosen[self._inside(chosen)]
        chosen = chosen[np.lexsort([self.time[chosen], self.trial[chosen]])]
        return np.split(self.time[chosen], np.searchsorted(self.trial[chosen], np.arange(1, len(self))))

    def trials(
        self, units: Any = None, bin_width: float | None = None, *, order: str | None = None, choice: str | None = None
    ) -> SpikeTrials:
        """The counts of one unit, of a list of simultaneous units, or by default of all.

        Bins are 0.01 s wide by default, and begin at the window's start. A last, partial bin is left out.
        `order` names the column that rises in the order of recording, by default any `start_time` that tells the
        trials apart. `choice` names the column of the choices.
        """
        if units is not None:
            return self.select(units).trials(None, bin_width, order=order, choice=choice)
        width = self._checked_width(bin_width)
        lead = int((self.lead_in + EDGE) / width)
        lengths = self._lengths(width)
        if not lengths.any():
            raise Silent(f"The window is empty: no trial holds a whole bin of {width:g} s. Check its start and end.")
        counts = np.split(self._counts(width, lead, lengths), np.cumsum(lead + lengths)[:-1])
        clock = self.table.get("start_time")
        if order is None and clock is not None and clock.dtype.kind == "f" and clock.nunique() == len(self):
            order = "start_time"
        trials = SpikeTrials.from_counts(
            [trial[lead:] for trial in counts],
            np.array(self.conditions, object)[self.condition],
            width,
            conditions=[self.conditions[place] for place in np.unique(self.condition[lengths > 0])],
            units=self.units,
            before=np.array([trial[:lead] for trial in counts]),
            ids=self.table.get("trial"),
            order=self._column("order", order),
            choice=self._column("choice", choice),
        )
        if not trials.counts.any():
            raise Silent(f"The window is empty: it holds no spike of {', '.join(self.units)}.")
        return trials

    def _column(self, role: str, name: str | None) -> Any:
        if name is not None and name not in self.table:
            raise ValueError(f"The trials have no column {name!r} for the {role}: they have {list(self.table)}.")
        return None if name is None else self.table[name]

    def tensor(self, bin_width: float | None = None) -> Array:
        """The counts (trial, time, neuron), for a window that has one length in all trials."""
        width = self._checked_width(bin_width)
        lengths = self._lengths(width)
        if not lengths.size:
            raise Silent(f"{', '.join(self.units)} was not recorded in any of these trials.")
        if lengths.min() != lengths.max() or not lengths[0]:
            raise ValueError(
                f"The window runs for {lengths.min()} to {lengths.max()} bins of {width:g} s, but a tensor needs one "
                "length, of a bin or more. Give its start and end as offsets from the same event."
            )
        return self._counts(width, 0, lengths).reshape(len(self), -1, len(self.units))

    def filled(self) -> Self:
        """The same spikes, with every unit taken as recorded in every trial. Give a model `recorded` as its mask."""
        return dataclasses.replace(self, recorded_in=[np.arange(len(self))] * len(self.units))

    def _checked_width(self, bin_width: float | None) -> float:
        width = (self.resolution or USUAL_BIN_WIDTH) if bin_width is None else bin_width
        check_bin_width(width)
        if self.resolution and not np.isclose(width / self.resolution, max(round(width / self.resolution), 1)):
            raise ValueError(f"These counts come in bins of {self.resolution:g} s: bin_width must be a multiple.")
        return width

    def _lengths(self, width: float) -> Array:
        return np.maximum((self.end - self.start + EDGE) // width, 0).astype(np.int64)

    def _counts(self, width: float, lead: int, lengths: Array) -> Array:
        """The counts (bin, unit) of all trials end to end, each with `lead` bins from before its window."""
        if (counts := np.array([len(rows) for rows in self.recorded_in])).min() < len(self):
            lacking = self.units[counts.argmin()]
            raise ValueError(
                f"These units were not recorded in the same trials: {lacking} lacks some. Choose one unit, or "
                "units and trials that were recorded together."
            )
        firsts = np.append(0, np.cumsum(lead + lengths))
        require_memory(24.0 * firsts[-1] * len(self.units), f"Counting in bins of {width:g} s")
        bins = ((self.time - self.start[self.trial] + EDGE) // width).astype(np.int64)
        kept = (bins >= -lead) & (bins < lengths[self.trial])
        cells = (firsts[self.trial] + lead + bins) * len(self.units) + self.unit
        return np.bincount(cells[kept], minlength=firsts[-1] * len(self.units)).reshape(-1, len(self.units))


def grouped(group: Array, count: int) -> list[Array]:
    """The positions that hold each of the numbers from 0 to `count` - 1."""
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group, minlength=count))[:-1])
