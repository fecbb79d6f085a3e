"""The reference grid of marginal means (Searle, Speed and Milliken 1980), as R's emmeans builds it.

It has a row for each combination of the factors' levels, with each covariate at its mean. A marginal mean averages
the predictions in some of those rows with equal weights, however many rows of data each had.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcmckit.interface.model import ModelWarning
from mcmckit.io.arithmetic import Calculation
from mcmckit.io.columns import as_numbers, holds_numbers
from mcmckit.io.labels import label, levels_of, positions
from mcmckit.models.regression.regression import Regression
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array

MOST_ROWS = 50_000
PIECE = "`piece`"
"""No predictor can have this name."""
MOST_VALUES = 12
"""Means by a covariate are at each of its values in the data, if it has no more than this."""


class Axis(NamedTuple):
    """The labels that one predictor takes in the grid, and a row of its columns' values for each.

    `codes` has the number of the label in each row of the data, if the predictor has levels.
    """

    labels: list[str]
    values: pd.DataFrame
    codes: Array | None = None

    def find(self, name: str, level: Any) -> int:
        """The number of a level."""
        if (place := int(positions(pd.Series([level]), self.labels)[0])) < 0:
            raise ValueError(f"{name} has no level {label(level)!r}. Its levels are {self.labels}.")
        return place


def as_list(given: Any) -> list[Any]:
    return (
        [] if given is None else list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )


class Predictors:
    """A model's `factors` and `covariates`, in the order of its formulas, and its numeric `variables`.

    The `additive` factors interact with nothing.
    """

    def __init__(self, model: Regression) -> None:
        self.model, self.table, spec = model, model.table, model.specification
        used = {name: f.variables[name].calculation for f in spec.formulas.values() for t in f.terms for name in t}
        self.variables = {name: one for name, one in used.items() if not model.coding.levels[name]}
        others = [column for one in self.variables.values() for column in one.columns] + spec.curve_columns
        others += [column for f in spec.formulas.values() for one in f.offsets for column in one.columns]
        self.factors: dict[str, Axis] = {}
        self.aliases: dict[str, str] = {}
        for name, calculation in used.items():
            rest = [column for other, one in used.items() if other != name for column in one.columns] + others
            # A factor that is calculated from a covariate follows that covariate.
            if name not in self.variables and (calculation.is_column or not set(calculation.columns) & set(rest)):
                self.aliases[name] = calculation.columns[0] if calculation.is_column else name
                self.factors[self.aliases[name]] = self._factor(calculation, model.coding.levels[name])
            elif name not in self.variables:
                others += calculation.columns
        self.covariates: list[str] = []
        for name in dict.fromkeys(others):
            if name not in self.factors and holds_numbers(self.table[name]):
                self.covariates.append(name)
            elif name not in self.factors:
                self.factors[name] = self._levels(self.table[name], levels_of(self.table[name]), [name])
        self.terms = [
            (":".join(term), [self.aliases[name] for name in term if name in self.aliases])
            for formula in spec.formulas.values()
            for term in formula.terms
        ]
        interactions = [term for formula in spec.formulas.values() for term in formula.terms if len(term) > 1]
        entangled = {*others, *(self.aliases.get(name) for term in interactions for name in term)}
        self.additive = [] if spec.curve else [name for name in self.factors if name not in entangled]

    def _factor(self, calculation: Calculation, levels: list[str]) -> Axis:
        if calculation.is_column:
            return self._levels(self.table[calculation.columns[0]], levels, calculation.columns)
        values = np.asarray(calculation(self.table, self.model.coding.constants), float)
        return self._levels(pd.Series(values), levels, calculation.columns)

    def _levels(self, values: pd.Series, levels: list[str], columns: list[str]) -> Axis:
        """A row of the data stands for each level, so that it keeps its type and its spelling."""
        present, first, codes = np.unique(positions(values, levels), return_index=True, return_inverse=True)
        return Axis([levels[k] for k in present], self.table[columns].iloc[first], codes)

    def named(self, name: Any) -> str:
        """The predictor that a column's name, or a factor's in a formula, stands for."""
        if not isinstance(name, str) or (key := self.aliases.get(name, name.strip("`"))) not in [
            *self.factors,
            *self.covariates,
        ]:
            grouping = isinstance(name, str) and any(name in one.split(":") for one in self.model.coding.groups)
            raise ValueError(
                f"{name!r} is not a factor or a covariate of this fit. Those are {[*self.factors, *self.covariates]}."
                + " Means are for a typical group; mk.predict gives each group's own." * grouping
            )
        return key

    def covariate(self, name: str, values: Any, shown: bool) -> Axis:
        """A covariate at some values. By default it is at its mean, or, as in emmeans, at both values if it has two."""
        numbers = as_numbers(self.table[name])
        if values is not None:
            chosen = as_array(f"The values of {name!r}", as_list(values)).ravel()
            if not chosen.size or not np.isfinite(chosen).all() or len(set(chosen)) < chosen.size:
                raise ValueError(f"The values of {name!r} must be different, finite numbers, not {values!r}.")
        elif len(chosen := np.unique(numbers)) > (MOST_VALUES if shown else 2):
            if shown:
                raise ValueError(f"{name} has {len(chosen)} values. Say which to use, as in at={{{name!r}: [1, 2]}}.")
            chosen = numbers.mean(keepdims=True)
        short = [f"{value:.6g}" for value in chosen]
        return Axis(short if len(set(short)) == len(short) else list(map(label, chosen)), pd.DataFrame({name: chosen}))


class Grid:
    """The grid's `rows`, sorted by the cell of `by` that they belong to, and their weights within that cell.

    `cells` has a row for each cell, with the number of its label on each of the `axes` of `by`.
    """

    def __init__(self, predictors: Predictors, by: list[str], at: Mapping[str, Any]) -> None:
        self.predictors, self.by = predictors, by
        if len(set(by)) < len(by):
            raise ValueError(f"A predictor is named twice, in {by}.")
        self.axes = predictors.factors | {n: predictors.covariate(n, at.get(n), n in by) for n in predictors.covariates}
        codes, weights = self._combinations([name for name in predictors.additive if name not in [*by, *at]])
        for name in at.keys() & predictors.factors.keys():
            kept = codes[name].isin([self.axes[name].find(name, level) for level in as_list(at[name])]).to_numpy()
            codes, weights = codes[kept], weights[kept]
        if not len(codes):
            raise ValueError(f"The fit has no cell with {dict(at)}.")
        self._warn_of_empty_cells(codes)
        cell = codes.groupby(by).ngroup().to_numpy() if by else np.zeros(len(codes), int)
        order = np.argsort(cell, kind="stable")
        codes, self._weights = codes.iloc[order], (weights / np.bincount(cell, weights)[cell])[order]
        self.starts = np.unique(cell[order], return_index=True)[1]
        self.cells = codes[by].iloc[self.starts].reset_index(drop=True)
        parts = [axis.values.iloc[codes[name]].reset_index(drop=True) for name, axis in self.axes.items()]
        self.rows = pd.DataFrame({name: part[name] for part in parts for name in part}, pd.RangeIndex(len(codes)))
        spellings = predictors.table.attrs.get("spellings", {})
        self.rows.attrs["spellings"] = {name: one for name, one in spellings.items() if name in predictors.factors}

    def _occurring(self, names: list[str]) -> pd.DataFrame:
        return pd.DataFrame({name: self.axes[name].codes for name in names}).drop_duplicates()

    def _combinations(self, additive: list[str]) -> tuple[pd.DataFrame, Array]:
        """The labels' numbers in each row, and its weight. A nested factor has only the levels that occur."""
        cells, crossed = self.predictors.model.coding.cells, [name for name in self.axes if name not in additive]
        # Additive factors need not be crossed with each other. Cut [0, 1] into equal parts for each of them, and
        # give each piece a row: every level then has its share, in far fewer rows.
        sizes = {name: len(self.axes[name].labels) for name in additive}
        cuts = np.unique(np.concatenate([[0.0, 1.0], *(np.arange(size) / size for size in sizes.values())]))
        middles, pieces = (cuts[:-1] + cuts[1:]) / 2, np.arange(len(cuts) - 1)
        codes = pd.DataFrame({name: (middles * size).astype(int) for name, size in sizes.items()} | {PIECE: pieces})
        tables = [self._occurring(names) for term, names in self.predictors.terms if term in cells and names]
        for table in tables + [pd.DataFrame({name: np.arange(len(self.axes[name].labels))}) for name in crossed]:
            codes = codes.merge(table, how="inner" if set(codes) & set(table) else "cross")
            if len(codes) > MOST_ROWS:
                raise ValueError(f"The predictors' levels make over {MOST_ROWS:,} combinations, too many for means.")
        # Each level of a factor counts equally, however many levels of a later factor are nested in it.
        weights = np.diff(cuts)[codes[PIECE]]
        for number, name in enumerate(crossed):
            weights /= codes.groupby([PIECE, *crossed[:number]])[name].transform("nunique").to_numpy()
        return codes, weights

    def _warn_of_empty_cells(self, codes: pd.DataFrame) -> None:
        # An Anova has no free coefficient for an empty cell: it shrinks that cell towards its margins.
        for term, names in [] if self.predictors.model.deflections else self.predictors.terms:
            if len(names) > 1 and len(codes[names].merge(self._occurring(names))) < len(codes):
                message = f"Some cells of {term} have no data, so the priors decide any mean that includes one."
                return warnings.warn(message, ModelWarning, stacklevel=5)

    def average(self, values: Array) -> Array:
        """An array (draw, row) as an array (draw, cell)."""
        return np.add.reduceat(values * self._weights, self.starts, axis=1)

    def labels(self, name: str) -> list[str]:
        """Each cell's label for one of `by`."""
        return [self.axes[name].labels[code] for code in self.cells[name]]
