"""The response's values, the limits at which they were censored, and what the formula did to the original data."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mcmckit.graph.expression import Expr, constant, substitute
from mcmckit.graph.gradient import gradient
from mcmckit.io.arithmetic import Calculation
from mcmckit.io.columns import as_labels, as_numbers, holds_numbers, holds_truths, levels_of, require, rows_of
from mcmckit.io.formula import as_written
from mcmckit.io.labels import DECIMAL, positions
from mcmckit.models.regression.censoring import censoring_limits
from mcmckit.models.regression.diffusion import LONGEST_MEDIAN, contaminant_edges
from mcmckit.models.regression.specification import Arguments, Specification
from mcmckit.numerics.arrays import Array

MOST_CATEGORIES = 50


class Response(NamedTuple):
    """For each row: the modelled value, the trials, the value before any transformation, log |dy/doriginal|, and
    the limits of censoring, which are infinite where there is none.
    """

    values: Array
    trials: Array
    original: Array
    log_jacobian: Array
    lower: Array
    upper: Array

    @property
    def censored(self) -> Array:
        return (self.values <= self.lower) | (self.values >= self.upper)


def _is_digits(values: pd.Series, calculation: Calculation) -> bool:
    """Whether a calculation's only column is text that it reads as numbers."""
    return len(calculation.columns) == 1 and pd.to_numeric(pd.Series(as_labels(values)), errors="coerce").notna().all()


def read_response(spec: Specification, table: pd.DataFrame) -> tuple[Response, str | None]:
    """The response under a family and, where it has two labels, the one that counts as 1."""
    family, name, calculation = spec.family, spec.family_name, spec.left.response
    if not calculation.columns:
        raise ValueError(f"The response {calculation.text!r} uses no column.")
    rows, first, success = Arguments(spec, table, float), table[calculation.columns[0]], None
    if name in ("ordinal", "categorical"):
        values = _categories(spec, _column_of(rows, calculation))
    elif name == "bernoulli" and calculation.is_column and not holds_numbers(first):
        values, success = _two_levels(spec, first, "A bernoulli response")
    else:
        values = rows.numbers(calculation)
    trials, what = rows.trials, f"The {name} response {calculation.text}"
    if spec.left.trials:
        require(trials, (trials >= 0) & (trials == np.floor(trials)), table, spec.left.trials.text, "a count")
    require(values, family.valid(values, trials), table, what, family.wanted)
    for side, bound in spec.left.bounds.items():
        inside = values >= rows.numbers(bound) if side == "lower" else values <= rows.numbers(bound)
        require(values, inside, table, what, f"at {'least' if side == 'lower' else 'most'} {bound.text}")
    if family.continuous and np.ptp(values) == 0 and not spec.first.offsets:
        raise ValueError(f"The response {calculation.text} is the same in every row.")
    if spec.left.choice:
        values, success = _signed_times(rows, spec.left.choice, values)

    lower, upper = censoring_limits(rows, values)
    response = Response(values, trials, values, np.zeros(len(table)), lower, upper)
    if family.continuous and not calculation.is_column and (holds_numbers(first) or _is_digits(first, calculation)):
        original, stand_in = as_numbers(first), Expr((len(table),))
        transformed = calculation(table, spec.coding.constants, {calculation.columns[0]: stand_in})
        slopes = substitute(gradient(transformed.sum(), [stand_in]), {stand_in: constant(original)})[0].value
        # Only a transformation that can be undone leaves a density for the original data.
        if np.isfinite(slopes).all() and ((slopes > 0).all() or (slopes < 0).all()):
            # A censored row has a probability, which no change of units alters.
            log_jacobian = np.log(np.abs(slopes)) * ~response.censored
            signs = np.sign(values) if spec.left.choice else 1
            response = response._replace(original=original * signs, log_jacobian=log_jacobian)
    return response, success


def _column_of(rows: Arguments, calculation: Calculation) -> pd.Series:
    if calculation.is_column:
        return rows.table[calculation.columns[0]]
    return pd.Series(rows.numbers(calculation), rows.table.index, name=calculation.text)


def _two_levels(spec: Specification, values: pd.Series, what: str) -> tuple[Array, str]:
    """1 for the later of two levels, and its label."""
    levels = ["False", "True"] if values.dtype.kind == "b" else levels_of(values)
    if len(levels) != 2:
        raise ValueError(f"{what} needs two levels, but {values.name!r} has {levels[:10]}.")
    success = spec.coding.with_reference(str(values.name), levels)[1]
    return (as_labels(values) == success).astype(float), success


def _signed_times(rows: Arguments, choice: Calculation, times: Array) -> tuple[Array, str]:
    text, chosen = rows.specification.left.response.text, _column_of(rows, choice)
    if np.median(times) > LONGEST_MEDIAN:
        raise ValueError(
            f"The response times {text} have a median of {np.median(times):g}, so they look like milliseconds. The "
            f"wiener family needs seconds: write choice_time({choice.text}, {text} / 1000)."
        )
    if chosen.nunique() == 1 and (holds_numbers(chosen) or holds_truths(chosen)) and as_numbers(chosen)[0] in (0, 1):
        upper, success = as_numbers(chosen), "1"
    else:
        upper, success = _two_levels(rows.specification, chosen, "The choice")
    rows.constants["contaminant edges"] = contaminant_edges(times)
    return np.where(upper, times, -times), success


def _categories(spec: Specification, values: pd.Series) -> Array:
    """The number of each row's category, from 0. Their labels go into the coding."""
    levels = levels_of(values)
    if spec.family_name == "categorical":
        levels = spec.coding.with_reference(str(values.name), levels)
    else:
        levels = spec.left.order or _ratings_in_order(values, levels)
    if not 2 <= len(levels) <= MOST_CATEGORIES or values.nunique() < 2:
        raise ValueError(
            f"The {spec.family_name} family takes from 2 to {MOST_CATEGORIES} categories, but {values.name!r} has "
            f"{values.nunique()} different values."
        )
    codes = positions(values, levels)
    if (strange := codes < 0).any():
        raise ValueError(
            f"{values.name} is {as_labels(values)[strange][0]!r} in {rows_of(values, strange)}, which is not among "
            f"the ratings {levels}."
        )
    spec.coding.categories = levels
    return codes.astype(float)


def _ratings_in_order(values: pd.Series, levels: list[str]) -> list[str]:
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        return list(as_labels(pd.Series(values.cat.categories)))
    if holds_numbers(values) or holds_truths(values):
        as_numbers(values)
        return levels
    if all(DECIMAL.fullmatch(level) for level in levels):
        return sorted(levels, key=lambda level: float(level.replace(",", ".")))
    name = as_written(values.name)
    raise ValueError(
        f"The ratings in {values.name!r} are text, and nothing gives their order. List them from the lowest to the "
        f"highest, as in ordered({name}, {levels[:10]}), or make the column an ordered Categorical."
    )
