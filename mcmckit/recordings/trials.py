"""`SpikeTrials`: binned spike counts, in trials of any lengths."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.interface.model import Description, ModelWarning
from mcmckit.io.labels import warn_of_lookalikes
from mcmckit.io.words import counted
from mcmckit.numerics.arguments import as_array, whole
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.counts import check_bin_width, checked_counts, checked_places, lagged_counts
from mcmckit.recordings.names import number_choices, number_conditions, unit_numbers


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SpikeTrials:
    """Spike counts of one unit, or of several that were recorded together.

    Build them with `from_counts`, or from files with `mk.read_spikes(...).trials()`. The arrays are
    copies, and can't be changed: `with_counts` and `subset` make new trials.

    Attributes
    ----------
    counts : array (bin, unit)
        All the trials, end to end. `trials[k]` is one trial's part.
    lengths : array (trial,)
        Each trial's number of bins.
    condition : array (trial,)
        Each trial's place in `conditions`.
    conditions, units : list of str
        Their names.
    bin_width : float
        In seconds.
    before : array (trial, bin, unit)
        The counts that lead up to each window, for a spike-history filter. Earlier ones count as zero.
    rows : array (trial,)
        Each trial's position in the list or table that it came from.
    too_short : int
        How many trials were left out because they held no whole bin.
    ids : list
        Each trial's name in the file that it came from. By default, `rows`.
    order : array (trial,) or None
        Each trial's rank in the order of recording, if that was stated.
    choice : array (trial,) or None
        Each trial's place in `choices`, or -1 where it has none.
    choices : list of str

    Examples
    --------
    >>> SpikeTrials.from_counts([[0, 1, 0], [2, 0, 1, 1]], ["left", "right"], bin_width=0.01)
    <2 trials in 2 conditions, 1 unit, 7 bins of 0.01 s, 5 spikes>
    """

    counts: Array
    lengths: Array
    condition: Array
    conditions: list[str]
    units: list[str]
    bin_width: float
    before: Array
    rows: Array
    too_short: int = 0
    ids: list[int | str] = dataclasses.field(default_factory=list)
    order: Array | None = None
    choice: Array | None = None
    choices: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        # The kernels check no bounds, so every size that they rely on is checked here.
        check_bin_width(self.bin_width)
        counts, units = checked_counts(self.counts, "counts"), [str(name) for name in self.units]
        if counts.shape[1] != len(units) or len(set(units)) != len(units) or not units:
            raise ValueError(f"counts has {counts.shape[1]} columns, and needs one for each distinct unit of {units}.")
        lengths = as_array("lengths", self.lengths)
        if lengths.ndim != 1 or not lengths.size or not ((lengths >= 1) & (lengths == np.floor(lengths))).all():
            raise ValueError("lengths must give each trial's number of bins, which is a whole number, 1 or more.")
        if lengths.sum() != len(counts):
            raise ValueError(f"lengths add up to {lengths.sum():,.0f} bins, but counts has {len(counts):,} rows.")
        before = as_array("before", self.before)
        if before.ndim != 3 or before.shape[::2] != (len(lengths), len(units)):
            raise ValueError(f"before must have the shape ({len(lengths)} trials, bins, {len(units)} units).")
        conditions = [str(name) for name in self.conditions]
        if len(set(conditions)) != len(conditions):
            raise ValueError(f"The conditions {conditions} must each have their own name.")
        arrays = {
            "counts": counts,
            "lengths": lengths.astype(np.int64),
            "condition": checked_places("condition", self.condition, len(lengths), len(conditions)),
            "before": checked_counts(before.reshape(-1, len(units)), "before").reshape(before.shape),
            "rows": checked_places("rows", self.rows, len(lengths), 2**53),
        }
        if self.order is not None:
            arrays["order"] = checked_places("order", self.order, len(lengths), 2**53)
        if self.choice is not None:
            arrays["choice"] = checked_places("choice + 1", np.add(self.choice, 1), len(lengths), len(self.choices) + 1)
            arrays["choice"] -= 1
        ids = list(map(_plain_id, self.ids)) or arrays["rows"].tolist()
        if len(ids) != len(lengths):
            raise ValueError(f"ids must name each of the {len(lengths)} trials, but has {len(ids)} entries.")
        vars(self).update(ids=ids, choices=[str(name) for name in self.choices])
        vars(self).update({name: _read_only(array) for name, array in arrays.items()})
        vars(self).update(units=units, conditions=conditions, bin_width=float(self.bin_width))
        vars(self).update(too_short=whole("too_short", self.too_short, 0))

    @classmethod
    def from_counts(
        cls,
        counts: Iterable[ArrayLike],
        condition: ArrayLike | None = None,
        bin_width: float = 0.01,
        *,
        conditions: Sequence[Any] | None = None,
        units: Sequence[Any] | None = None,
        before: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        order: ArrayLike | None = None,
        choice: ArrayLike | None = None,
    ) -> Self:
        """Make trials from one array per trial, whose shape is (bin,) for one unit, or (bin, unit) for several.

        Parameters
        ----------
        counts : list of arrays
        condition : array, optional
            A label for each trial. By default all share one condition.
        bin_width : float
            In seconds.
        conditions : list, optional
            The labels, in the order that parameters should have them. By default they are sorted.
        units : list, optional
            A name for each unit.
        before : array (trial, bin) or (trial, bin, unit), optional
            The counts just before each trial's first bin.
        ids : array, optional
            A number or a name for each trial, for tables of results. By default, its place in the list.
        order : array, optional
            Numbers that rise in the order of recording, such as the trials' start times.
        choice : array, optional
            A label for each trial's choice. None or NaN marks a trial without one.
        """
        check_bin_width(bin_width)
        arrays = [checked_counts(trial, f"Trial {number}") for number, trial in enumerate(counts)]
        kept = np.flatnonzero([trial.size for trial in arrays])
        if not kept.size:
            raise ValueError("The window is empty: no trial holds a whole bin. Check its start and its end.")
        widths = sorted({arrays[row].shape[1] for row in kept})
        names = [str(name) for name in (range(widths[0]) if units is None else units)]
        if widths != [len(set(names))] or widths != [len(names)]:
            raise ValueError(f"Each trial needs a column for each of the distinct units {names}, but has {widths}.")
        index, labels = number_conditions(condition, conditions, len(arrays))
        if conditions is None:
            warn_of_lookalikes(labels, "condition")
        earlier = np.zeros((len(arrays), 0, len(names)), int)
        if before is not None:
            earlier = np.array([checked_counts(trial, "before") for trial in np.atleast_1d(as_array("before", before))])
            if earlier.shape[::2] != (len(arrays), len(names)):
                raise ValueError(f"before must have the shape ({len(arrays)} trials, bins, {len(names)} units).")
        if too_short := len(arrays) - kept.size:
            message = f"{too_short} of {len(arrays)} trials are shorter than one bin, and were left out."
            warnings.warn(message, ModelWarning, stacklevel=2)
        joined, lengths = np.concatenate([arrays[row] for row in kept]), np.array([len(arrays[row]) for row in kept])
        more: dict[str, Any] = {}
        if ids is not None:
            more["ids"] = list(_one_each("ids", ids, len(arrays))[kept])
        if order is not None:
            more["order"] = _ranks(_one_each("order", order, len(arrays))[kept], kept)
        if choice is not None:
            more["choice"], more["choices"] = number_choices(_one_each("choice", choice, len(arrays))[kept])
        width = float(bin_width)
        return cls(joined, lengths, index[kept], labels, names, width, earlier[kept], kept, too_short, **more)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, trial: int) -> Array:
        """One trial's counts: (bin,) for one unit, and (bin, unit) for several."""
        start = self.starts[:-1][trial]
        counts = self.counts[start : start + self.lengths[trial]]
        return counts[:, 0] if len(self.units) == 1 else counts

    def __repr__(self) -> str:
        short = f"; {self.too_short} more too short" if self.too_short else ""
        return (
            f"<{counted(len(self), 'trial')} in {counted(len(self.conditions), 'condition')}, "
            f"{counted(len(self.units), 'unit')}, {counted(len(self.counts), 'bin')} of {self.bin_width:g} s, "
            f"{counted(int(self.counts.sum()), 'spike')}{short}>"
        )

    @functools.cached_property
    def starts(self) -> Array:
        """Where each trial begins in `counts`, and then where the last one ends."""
        return _read_only(np.append(0, np.cumsum(self.lengths)))

    @functools.cached_property
    def bin_trial(self) -> Array:
        """The trial of each row of `counts`."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @functools.cached_property
    def bin_number(self) -> Array:
        """The place of each row of `counts` within its trial."""
        return np.arange(len(self.counts)) - self.starts[self.bin_trial]

    def padded(self, values: Array) -> Array:
        """Rearrange values that have one row per bin as an array (trial, time, ...), padded with NaN."""
        result = np.full((len(self), self.lengths.max(), *values.shape[1:]), np.nan)
        result[self.bin_trial, self.bin_number] = values
        return result

    def lagged(self, lag: int) -> Array:
        """The counts (bin, unit) that came `lag` bins earlier."""
        return lagged_counts(self.counts, self.starts, self.before, lag)

    def subset(self, trials: ArrayLike) -> Self:
        """Select some trials, by number or by mask. The list of conditions does not change."""
        kept = np.atleast_1d(self._numbers(as_array("trials", trials, None)))
        if not kept.size:
            raise ValueError("A subset needs at least one trial.")
        counts = np.concatenate([self.counts[self.starts[k] : self.starts[k + 1]] for k in kept])
        names = ("lengths", "condition", "before", "rows", "order", "choice")
        parts = {name: array[kept] for name in names if (array := getattr(self, name)) is not None}
        return dataclasses.replace(self, counts=counts, ids=[self.ids[k] for k in kept], **parts)

    def _numbers(self, chosen: Array) -> Array:
        try:
            return np.arange(len(self))[chosen] if chosen.size else chosen
        except IndexError as error:
            raise ValueError(f"Choose among the {len(self)} trials by number or by mask: {error}.") from None

    def unit(self, name: Any) -> Self:
        """One unit's counts."""
        columns = unit_numbers([name], self.units)
        counts, before = self.counts[:, columns], self.before[:, :, columns]
        return dataclasses.replace(self, counts=counts, before=before, units=[self.units[columns[0]]])

    def with_counts(self, counts: ArrayLike) -> Self:
        """The same trials with other counts, given end to end."""
        checked = checked_counts(counts, "counts")
        if checked.shape != self.counts.shape:
            raise ValueError(f"counts must have the shape {self.counts.shape} (bin, unit), not {checked.shape}.")
        return dataclasses.replace(self, counts=checked)

    def describe(self) -> Description:
        """The fields, as a saved fit keeps them. `SpikeTrials(**settings, **arrays)` is the inverse."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        return Description({name: value for name, value in fields.items() if name not in arrays}, arrays)


def _one_each(name: str, values: ArrayLike, count: int) -> Array:
    given = as_array(name, values, object)
    if given.shape != (count,):
        raise ValueError(f"{name} needs one entry for each of the {count} trials, but has shape {given.shape}.")
    return given


def _plain_id(value: Any) -> int | str:
    is_whole = isinstance(value, int | np.integer) or (isinstance(value, float | np.floating) and value % 1 == 0)
    return int(value) if is_whole else str(value)


def _ranks(order: Array, rows: Array) -> Array:
    """Each trial's rank by some numbers or dates, which must tell every two trials apart."""
    values = pd.Series(order).infer_objects()
    if values.dtype.kind not in "iufMm":
        raise ValueError(f"order must hold numbers or times that rise through the recording, not {order[0]!r}.")
    for bad, fault in [(values.isna(), "has no place"), (values.duplicated(), "shares its place with another")]:
        if bad.any():
            raise ValueError(f"The order of recording is not known: in order, trial {rows[bad.argmax()]} {fault}.")
    return values.rank().to_numpy(int) - 1


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
