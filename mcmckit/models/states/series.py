"""Sequences and their inputs, checked and laid end to end."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.io.columns import (
    as_numbers,
    as_table,
    column,
    complete_rows,
    holds_numbers,
    holds_truths,
    means_factor,
    rows_of,
)
from mcmckit.io.labels import as_labels, levels_of
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.trials import SpikeTrials

COUNTER = re.compile(r"(trial|step|bin)[ _.]?(n|no|nr|num|number|index)?", re.IGNORECASE)
"""The usual names of a column that counts the steps."""


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """The arrays of a model. `inputs` and `drivers`, the transitions' inputs, have only the columns that vary."""

    values: Array
    """(time, unit), with NaN where a value is missing. A category is its place in the list of categories."""
    lengths: Array
    inputs: Array
    drivers: Array
    animal: Array
    """Each sequence's place in the list of animals. One past the end means the group's mean."""

    @property
    def starts(self) -> Array:
        return np.cumsum([0, *self.lengths])

    def split(self, rows: Array) -> list[Array]:
        """An array with a row for each time, as a list with an array for each sequence."""
        return np.split(rows, self.starts[1:-1])

    def subset(self, sequences: Array) -> Self:
        times = np.repeat(np.isin(np.arange(len(self.lengths)), sequences), self.lengths)
        by_time = {name: getattr(self, name)[times] for name in ("values", "inputs", "drivers")}
        return dataclasses.replace(self, lengths=self.lengths[sequences], animal=self.animal[sequences], **by_time)

    def cut(self, longest: int) -> Self:
        """The same steps, with each longer sequence cut into equal pieces."""
        pieces = -(-self.lengths // longest)
        lengths = [np.diff(np.arange(count + 1) * length // count) for length, count in zip(self.lengths, pieces)]
        return dataclasses.replace(self, lengths=np.concatenate(lengths), animal=np.repeat(self.animal, pieces))


class Stacked(NamedTuple):
    """A user's list of arrays as one array (time, column)."""

    name: str
    values: Array
    lengths: Array
    columns: list[str] | None
    """The names that came with the columns."""
    flat: bool
    """Whether the arrays had no second axis."""
    rows: pd.Index | None = None
    """The labels of the rows, if they came in tables."""

    def require(self, valid: Array, wanted: str, advice: str = "") -> None:
        """Raise an error that says where the first value that is not valid lies."""
        if not valid.all():
            time, place = np.argwhere(~valid)[0]
            sequence = np.searchsorted(np.cumsum(self.lengths), time, side="right")
            own = "" if self.flat else f", column {self.columns[place]!r}" if self.columns else f", column {place}"
            if self.rows is not None:
                advice = f" That is {rows_of(self.rows[[time]].to_series(), [True])} of the table.{advice}"
            raise ValueError(
                f"{self.name} must be {wanted}, but sequence {sequence} has {self.values[time, place]:g} at step "
                f"{time - self.lengths[:sequence].sum()}{own} (counting from 0).{advice}"
            )


def stacked(name: str, given: Any) -> Stacked:
    """Arrays (time,) or (time, column), or tables, end to end."""
    if isinstance(given, SpikeTrials):
        return Stacked(name, given.counts.astype(float), np.array(given.lengths), given.units, False)
    if isinstance(given, pd.DataFrame | pd.Series):
        given = [given]
    if isinstance(given, np.ndarray) and given.ndim == 2:
        raise ValueError(
            f"{name} is one array of shape {given.shape}, which could be (time, column) or (sequence, time). For one "
            "sequence give [array], and for a sequence in each row give list(array)."
        )
    if (
        not isinstance(given, Sequence | np.ndarray)
        or isinstance(given, str)
        or not np.iterable(given)
        or not len(given)
    ):
        raise ValueError(f"{name} must be a list with an array (time, column) for each sequence, and not be empty.")
    parts = [given] if np.isscalar(given[0]) else list(given)
    columns = [str(one) for one in parts[0].columns] if isinstance(parts[0], pd.DataFrame) else None
    arrays = []
    for number, part in enumerate(parts):
        if columns and isinstance(part, pd.DataFrame):
            part = in_order(f"Sequence {number} of {name}", part.rename(columns=str), columns)
        arrays.append(array := as_array(f"Sequence {number} of {name}", part, masked_as_nan=True, copy=False))
        if not array.size:
            raise ValueError(f"Sequence {number} of {name} is empty. Leave it out.")
        if array.ndim not in (1, 2) or array[0].size != arrays[0][0].size:
            raise ValueError(
                f"Each of {name} must be an array (time,) or (time, column), with the same columns. Sequence "
                f"{number} has shape {array.shape}{f', and the first has {arrays[0].shape}' if number else ''}."
            )
    values = np.concatenate([array.reshape(len(array), -1) for array in arrays])
    indexes = [part.index for part in parts if isinstance(part, pd.DataFrame)]
    rows = indexes[0].append(indexes[1:]) if len(indexes) == len(parts) else None
    return Stacked(name, values, np.array([len(array) for array in arrays]), columns, arrays[0].ndim == 1, rows)


def in_order(name: str, table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A table's columns in a given order. It must have just those."""
    if sorted(table.columns) != sorted(columns) or len(set(columns)) < len(columns):
        raise ValueError(f"{name} must have each of the columns {columns} once, but has {list(table.columns)}.")
    return table[columns]


def beside(name: str, given: Any, data: Stacked, needed: Array) -> Stacked:
    """Inputs with a row for each step of the data. They must be known at the steps where they are `needed`."""
    if given is None:
        return Stacked(name, np.empty((len(data.values), 0)), data.lengths, [], False)
    inputs = stacked(name, given)
    if len(inputs.lengths) != len(data.lengths):
        raise ValueError(f"{name} has {len(inputs.lengths)} sequences, but the data have {len(data.lengths)}.")
    for number in np.flatnonzero(inputs.lengths != data.lengths)[:1]:
        raise ValueError(
            f"Sequence {number} has {data.lengths[number]} steps, but its {name} have {inputs.lengths[number]} rows."
        )
    advice = " Fill it in" + ", or make that step's response missing too" * (name == "inputs") + "."
    inputs.require(np.isfinite(inputs.values) | ~needed[:, None], "finite wherever they are used", advice)
    return inputs


def from_table(table: Any, response: list[str], sequence: list[str], family: str, **roles: Any) -> dict[str, Any]:
    """The arguments of `HiddenStates` from a table with a row for each step. `roles` names each argument's columns."""
    table, animal = as_table(table), roles.pop("animals")
    keys = complete_rows(table, [*animal, *sequence], "error")
    number = keys.groupby(list(keys), sort=False).ngroup().to_numpy() if len(keys.columns) else np.zeros(len(table))
    if (back := np.diff(number, prepend=0) < 0).any():
        raise ValueError(
            f"The rows of a sequence must be together and in order, but an earlier one resumes in "
            f"{rows_of(table, back)}. Sort the table, or name more columns than {list(keys)} to tell them apart."
        )
    firsts = np.flatnonzero(np.diff(number, prepend=-1))
    _warn_of_disorder(table, firsts)

    def tables(columns: dict[str, Array]) -> list[Any]:
        whole = pd.DataFrame(columns, table.index)
        return [whole.iloc[first:end] for first, end in zip(firsts, [*firsts[1:], None])]

    def numbers(names: list[str]) -> dict[str, Array]:
        for name in names:
            if not holds_truths(own := column(table, name)) and means_factor(own):
                raise ValueError(
                    f"Column {name!r} should hold numbers, but has the labels {levels_of(own)[:4]}. To use labels as "
                    "inputs, make a column of 0 and 1 for each of them but one."
                )
        return {name: as_numbers(column(table, name)) for name in names}

    if reused := set(response) & {name for names in roles.values() for name in names}:
        raise ValueError(f"{min(reused)!r} is a response, and can't also be an input. Shift it by a step first.")
    arguments: dict[str, Any] = {role: tables(numbers(names)) for role, names in roles.items() if names}
    responses = pd.concat([column(table, name) for name in response])
    if _are_labels(responses, response, family):
        names = arguments["categories"] = levels_of(responses)
        places = {name: float(place) for place, name in enumerate(names)}
        values = {name: pd.Series(as_labels(table[name])).map(places).to_numpy(float) for name in response}
    else:
        values = numbers(response)
    arguments["sequences"] = tables(values)
    return arguments | ({"animals": as_labels(keys[animal[0]])[firsts]} if animal else {})


def _are_labels(responses: pd.Series, columns: list[str], family: str) -> bool:
    """Whether the responses name categories: text, or for two choices any codes but 0 and 1, such as -1 and 1."""
    if holds_truths(responses):
        return False
    what = f"The response {', '.join(map(repr, columns))}"
    if family not in ("bernoulli", "categorical"):
        if means_factor(responses) and not holds_numbers(responses):
            raise ValueError(
                f"{what} has the labels {levels_of(responses)[:4]}, but the {family} family needs numbers. For "
                'choices, give family="bernoulli" or "categorical" (--family).'
            )
        return False
    if family == "bernoulli" and len(levels := levels_of(responses)) > 2:
        labels = pd.Series(as_labels(responses))
        rarest = labels[responses.notna().to_numpy()].value_counts().idxmin()
        raise ValueError(
            f"{what} has {len(levels)} values, {levels[:5]}, but the bernoulli family takes two. The rarest, "
            f"{rarest!r}, is in {rows_of(responses, labels.to_numpy() == rarest)}. If it marks a trial without a "
            'choice, leave those cells empty. For more than two choices, give family="categorical" (--family).'
        )
    recoded = family == "bernoulli" and responses.nunique() == 2 and not responses.dropna().isin([0, 1]).all()
    return recoded or not holds_numbers(responses)


def _warn_of_disorder(table: pd.DataFrame, firsts: Array) -> None:
    """A count of the steps that falls within a sequence shows shuffled rows, or sessions that have run together."""
    for name, values in table.items():
        if COUNTER.fullmatch(str(name)) and values.dtype.kind in "iuf":
            falls = np.diff(as_numbers(values), prepend=np.nan) < 0
            falls[firsts] = False
            if falls.any():
                warnings.warn(
                    f"Column {name!r} falls within a sequence, in {rows_of(table, falls)}. The rows are taken as "
                    "successive steps, so sort them, or name the columns that tell the sequences apart.",
                    ModelWarning,
                    stacklevel=4,
                )


def visits(path: Array, starts: Array) -> pd.DataFrame:
    """The runs of one state in a path, whose sequences begin at `starts`."""
    edges = np.union1d(starts, np.flatnonzero(np.diff(path)) + 1)
    first, sequence = edges[:-1], np.searchsorted(starts, edges[:-1], side="right") - 1
    censored = np.isin(first, starts) | np.isin(edges[1:], starts)
    table = {"sequence": sequence, "state": path[first], "start": first - starts[sequence], "duration": np.diff(edges)}
    return pd.DataFrame(table | {"censored": censored})
