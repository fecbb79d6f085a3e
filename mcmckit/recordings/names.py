"""The names of trials, units, conditions and choices, and each one's place among its kind."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.io.labels import DECIMAL, as_labels, label, levels_of
from mcmckit.io.words import listed
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array

MOST_NAMED = 20


def label_of(value: Any) -> str:
    """A value as a name. 1.0 and 1 are both "1", and the computed 0.1 + 0.2 is "0.3"."""
    if isinstance(value, tuple):
        return f"({', '.join(map(label_of, value))})"
    computed = type(value) in (float, np.float64) and not value.is_integer()
    return f"{value:.12g}" if computed else label(value)


def joint_labels(columns: Sequence[pd.Series]) -> tuple[Array, list[str]]:
    """Each row's place among the labels that some complete columns make together, and those labels in order."""
    codes, levels = zip(*map(_coded, columns))
    if len(columns) == 1:
        return codes[0], levels[0]
    places, combinations = pd.MultiIndex.from_arrays(codes).factorize(sort=True)
    words = [[names[code] for names, code in zip(levels, combination)] for combination in combinations]
    # "a b" with "c" is not "a" with "b c".
    gap = " " if len({" ".join(parts) for parts in words}) == len(words) else " | "
    return places, [gap.join(parts) for parts in words]


def _coded(values: pd.Series) -> tuple[Array, list[str]]:
    if values.dtype == object and len(values) and isinstance(values.iloc[0], tuple):
        values = values.map(label_of)
    codes = pd.factorize(values)[0]
    distinct = values.iloc[np.flatnonzero(~pd.Series(codes).duplicated())]
    typed = as_labels(distinct)
    # A number that has no spelling of its own may differ from its twin in the last digits.
    names = {text: label_of(v) if text == label(v) else text for text, v in zip(typed, distinct)}
    levels = list(dict.fromkeys(names[text] for text in levels_of(distinct)))
    return pd.Index(levels, dtype=object).get_indexer([names[text] for text in typed])[codes], levels


def places_among(labels: list[str], others: list[str]) -> Array:
    """The place of each of one list's labels among another's, or -1.

    Two programs may write trial 7 as 7 and as 7.00. So labels match as numbers if neither list has a number twice.
    """
    places = pd.Index(others, dtype=object).get_indexer(labels)
    if (places < 0).any() and all(DECIMAL.fullmatch(text) for text in labels + others):
        mine, theirs = ([Decimal(text.replace(",", ".")) for text in texts] for texts in (labels, others))
        if len(set(mine)) == len(mine) and len(set(theirs)) == len(theirs):
            return pd.Index(theirs, dtype=object).get_indexer(mine)
    return places


def number_conditions(condition: Any, order: Sequence[Any] | None, count: int) -> tuple[Array, list[str]]:
    """Each trial's place among the conditions, and their names."""
    given = np.full(count, "all") if condition is None else as_array("condition", condition, object)
    if given.shape != (count,):
        raise ValueError(f"condition needs one label for each of the {count} trials, but has shape {given.shape}.")
    # An array keeps its type, since float32 needs fewer digits, and a column its spellings and its order.
    values = pd.Series(condition if isinstance(condition, np.ndarray | pd.Series | pd.Categorical) else given)
    if (absent := values.isna().to_numpy()).any():
        raise ValueError(f"Trial {absent.argmax()} has no condition: give it one, or leave it out.")
    codes, found = joint_labels([values])
    labels = found if order is None else list(dict.fromkeys(map(label_of, order)))
    places = places_among(found, labels)
    if unknown := [name for name, place in zip(found, places) if place < 0]:
        raise ValueError(f"The conditions {unknown} are not among those listed, {labels}.")
    return places[codes], labels


def number_choices(choice: Array) -> tuple[Array, list[str]]:
    """Each trial's place among the choices, or -1 if it has none, and their names."""
    places, made = np.full(len(choice), -1), ~pd.isna(choice)
    if not made.any():
        return places, []
    places[made], labels = joint_labels([pd.Series(choice[made]).infer_objects()])
    return places, labels


def unit_numbers(wanted: Any, units: Sequence[str] | Mapping[str, int]) -> list[int]:
    """The places of a unit, or of several, among all of them. `units` is a list, or the places by name."""
    places = units if isinstance(units, Mapping) else {name: place for place, name in enumerate(units)}
    names = [label_of(name) for name in ([wanted] if np.isscalar(wanted) else wanted)]
    if (unknown := [name for name in names if name not in places]) or not names:
        problem = f"There is no unit {unknown[0]!r}" if unknown else "No unit is chosen"
        raise ValueError(f"{problem}. The units are {listed(places, MOST_NAMED)}.")
    return [places[name] for name in dict.fromkeys(names)]
