"""What a model keeps when its data change: its options, its names, and the scales that its priors come from."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from mcmckit.io.labels import as_labels, label, levels_of
from mcmckit.models.counts import refuse_rates
from mcmckit.models.states.families import FAMILIES, Family
from mcmckit.models.states.series import Series, Stacked, beside, in_order, stacked
from mcmckit.numerics.arguments import as_array, whole
from mcmckit.numerics.arrays import Array

MOST_STATES, MOST_STAGES, MOST_CATEGORIES = 30, 40, 50
CHOICES = {"family": list(FAMILIES), "durations": ["geometric", "semi_markov"], "initial": ["learnt", "uniform"]}
INTERCEPT = "intercept"


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names of some columns, with the mean and sd that each had. A constant one has an sd of 0."""

    names: list[str]
    means: list[float]
    sds: list[float]

    @classmethod
    def of(cls, given: Stacked, names: Any, prefix: str) -> Self:
        """Name and measure some columns. `names` replace those that came with them."""
        values = given.values
        names = given.columns if names is None else [str(name) for name in names]
        names = [f"{prefix}{k}" for k in range(values.shape[1])] if names is None else names
        if not len(set(names)) == len(names) == values.shape[1]:
            raise ValueError(f"{given.name} has {values.shape[1]} columns, which need a name each, not {names}.")
        known = np.isfinite(values)
        if not (counts := known.sum(axis=0)).all():
            raise ValueError(f"Column {names[counts.argmin()]!r} of {given.name} has only missing values.")
        first = values[known.argmax(axis=0), np.arange(len(names))]
        shifted = np.where(known, values - first, 0.0)
        shift = shifted.sum(axis=0) / counts
        variances = np.einsum("tc,tc->c", shifted, shifted) / counts - shift**2
        return cls(names, (first + shift).tolist(), np.sqrt(np.maximum(variances, 0)).tolist())

    @property
    def varying(self) -> Self:
        kept = np.flatnonzero(self.sds)
        return type(self)(**{field: [part[k] for k in kept] for field, part in vars(self).items()})

    def matched(self, given: Stacked) -> Stacked:
        """New columns like these. Named ones go by name."""
        if given.values.shape[1] != len(self.names):
            raise ValueError(f"{given.name} must have the columns {self.names}, but has {given.values.shape[1]}.")
        if given.columns in (None, self.names):
            return given
        table = in_order(given.name, pd.DataFrame(given.values, columns=given.columns), self.names)
        return given._replace(values=table.to_numpy(), columns=self.names)

    def varying_part(self, given: Stacked) -> Array:
        """The columns that vary, with their means in the rows that are not used."""
        varies, known = np.array(self.sds) > 0, np.isfinite(given.values)
        given.require(varies | ~known | (given.values == self.means), "constant where the model's own are")
        return np.where(known, given.values, self.means)[:, varies]


@dataclasses.dataclass(frozen=True)
class Design:
    """All of it is numbers and text, so that a saved fit can hold it."""

    states: int
    family: str
    durations: str
    stages: int
    initial: str
    order_by: str | None
    bin_width: float | None
    units: Columns
    flat: bool
    """Whether the data have no axis of units."""
    inputs: Columns
    drivers: Columns
    animals: list[str]
    codes: list[float]
    """The value that stands for each of the `categories`."""
    categories: list[str]
    centres: list[float]
    """Each output's mean."""

    def __post_init__(self) -> None:
        for name, least, most in [("states", 1, MOST_STATES), ("stages", 2, MOST_STAGES)]:
            vars(self)[name] = whole(name, getattr(self, name), least, most)
        for name in CHOICES:
            check_choice(name, getattr(self, name))
        if self.durations == "semi_markov" and self.drivers.names:
            raise ValueError("transition_inputs need durations='geometric'.")
        if self.order_by not in (None, "mean", *self.inputs.varying.names):
            raise ValueError(f"order_by must be one of {['mean', *self.inputs.varying.names]}, not {self.order_by!r}.")
        if self.bin_width is not None and not 0 < self.bin_width < np.inf:
            raise ValueError(f"bin_width must be a positive number of seconds, not {self.bin_width!r}.")

    @property
    def kind(self) -> Family:
        return FAMILIES[self.family](len(self.categories))

    @property
    def semi_markov(self) -> bool:
        return self.durations == "semi_markov" and self.states > 1

    @property
    def step(self) -> float:
        """The length of a step, in the unit that dwell times and rates are given in."""
        return self.bin_width or 1.0

    @property
    def state_names(self) -> list[str]:
        return [str(state) for state in range(self.states)]

    @property
    def scales(self) -> Array:
        """The unit of each output's predictor: 1 on a log or logit scale, and otherwise the data's sd."""
        return np.array(self.units.sds) if self.family == "gaussian" else np.ones(len(self.centres))

    def series(self, data: Stacked, inputs: Stacked, drivers: Stacked, animals: Array) -> Series:
        """The arrays for the model, from what `read` gave."""
        values, known = data.values, ~np.isnan(data.values)
        if self.family == "categorical":
            data.require(np.isin(values, self.codes) | ~known, f"one of {[int(code) for code in self.codes]}")
            values = np.where(known, np.searchsorted(self.codes, values), np.nan)
        places = {name: place for place, name in enumerate(self.animals)}
        animal = np.array([places.get(name, len(places)) for name in as_labels(pd.Series(animals))])
        return Series(
            values, data.lengths, self.inputs.varying_part(inputs), self.drivers.varying_part(drivers), animal
        )


def check_choice(name: str, value: Any) -> None:
    if value not in CHOICES[name]:
        raise ValueError(f"{name} must be one of {CHOICES[name]}, not {value!r}.")


def read(
    family: str, sequences: Any, inputs: Any, drivers: Any, animals: Any
) -> tuple[Stacked, Stacked, Stacked, Array]:
    """A user's data, inputs, transition inputs and animals, checked against one another."""
    check_choice("family", family)
    data, kind = stacked("sequences", sequences), FAMILIES[family]
    missing = np.isnan(data.values)
    data.require(kind.allows(data.values) | missing, f"{kind.allowed} for the {family} family, or NaN")
    if kind.reported == "rate":
        refuse_rates(data.values)
    later = ~np.isin(np.arange(len(missing)), np.cumsum(data.lengths) - data.lengths)
    names = np.full(len(data.lengths), "") if animals is None else as_array("animals", animals, dtype=None)
    if names.shape != data.lengths.shape or pd.isna(names).any():
        raise ValueError(f"animals must have one label for each of the {len(data.lengths)} sequences.")
    return (
        data,
        beside("inputs", inputs, data, np.asarray(~missing.all(axis=1))),
        beside("transition_inputs", drivers, data, later),
        names,
    )


def designed(given: tuple[Stacked, Stacked, Stacked, Array], names: dict[str, Any], **options: Any) -> Design:
    """The design for what `read` gave. `names` has the user's names for units, inputs and categories."""
    (data, inputs, drivers, animals), family = given, options["family"]
    units, own = Columns.of(data, names["units"], ""), Columns.of(inputs, names["inputs"], "input_")
    constants = [(name, mean) for name, mean, sd in zip(own.names, own.means, own.sds) if sd == 0]
    for place, (name, mean) in enumerate(constants):
        if place or mean == 0:
            raise ValueError(f"The input {name!r} is always {mean:g}, so its weight can't be learnt. Leave it out.")
    if not constants and INTERCEPT in own.names:
        raise ValueError(f"The input {INTERCEPT!r} is not constant. Give it another name.")
    switching = Columns.of(drivers, names["transition_inputs"], "input_")
    if switching.names and not any(switching.sds):
        raise ValueError("transition_inputs must have a column that varies.")
    if family == "gaussian" and 0 in units.sds:
        raise ValueError(f"Unit {units.names[units.sds.index(0)]!r} never changes, so it has no sd. Leave it out.")
    codes = {"bernoulli": [0.0, 1.0]}.get(family, [])
    if family == "categorical":
        codes = np.unique(data.values[~np.isnan(data.values)]).tolist()
        if not 2 <= len(codes) <= MOST_CATEGORIES:
            raise ValueError(f"sequences must hold from 2 to {MOST_CATEGORIES} categories, not {len(codes)}.")
    categories = [label(name) for name in (codes if names["categories"] is None else names["categories"])]
    if not len(set(categories)) == len(categories) == len(codes):
        raise ValueError(f"These {family} data have {len(codes)} categories, but the names are {categories[:8]}.")
    herd = levels_of(pd.Series(animals)) if options.pop("by_animal") else []
    if len(herd) == 1:
        raise ValueError(
            f"Weights can vary only among two or more animals, but all the sequences are from {herd[0]!r}."
        )
    parts: dict[str, Any] = {"units": units, "inputs": own, "drivers": switching, "animals": herd, "codes": codes}
    design = Design(**options, **parts, flat=data.flat, categories=categories, centres=[])
    outputs = design.kind.outputs(design.series(*given).values)
    centres = design.kind.average(np.nansum(outputs, axis=0), (~np.isnan(outputs)).sum(axis=0))
    return dataclasses.replace(design, centres=centres.tolist())
