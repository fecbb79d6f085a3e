"""From a formula and a table to the arrays of a linear predictor."""

import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcmckit.models.columns import as_labels, as_numbers, column, holds_numbers, levels_of, require, rows_of
from mcmckit.models.regression.arithmetic import Calculation
from mcmckit.models.regression.formula import INTERCEPT, Formula, Term
from mcmckit.numerics.arrays import Array

MOST_COLUMNS = 2000
UNSEEN = -1


@dataclass
class Coding:
    """What a design learns from its first table, and keeps for any other: levels, and centres and scales."""

    levels: dict[str, list[str]] = field(default_factory=dict)
    groups: dict[str, list[list[str]]] = field(default_factory=dict)
    constants: dict[str, list[float]] = field(default_factory=dict)


class Fixed(NamedTuple):
    """A term's columns. `labels` is None for a term that has no factor, and so one scalar coefficient."""

    name: str
    columns: Array
    labels: list[str] | None


class Varying(NamedTuple):
    """Effects that share a standard deviation. Row i gets `effects[member[i]] * weight[i]`.

    Effects with one `family` are correlated. With a `basis`, the effects are that matrix times independent
    coordinates. A number below zero in `member` stands for a group that the fit has not seen.
    """

    name: str
    member: Array
    weight: Array
    axes: dict[str, list[str]]
    family: str | None = None
    basis: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))


class Design:
    """The predictors of a table. With `deflections`, a factor's levels get effects that sum to zero."""

    def __init__(self, formula: Formula, table: pd.DataFrame, coding: Coding, deflections: bool = False) -> None:
        self.formula, self.table, self.coding = formula, table, coding
        self.offset = sum((self.numbers(calculation) for calculation in formula.offsets), np.zeros(len(table)))
        shrunk = [term for term in formula.terms if deflections and any(map(self.is_factor, term))]
        self.fixed = self._coded([term for term in formula.terms if term not in shrunk])
        self.varying = [self._deflections(term) for term in shrunk]
        for group in formula.groups:
            factor, index, labels = ":".join(group.factor), *self._grouping(group.factor)
            slopes = [
                (("1" if term.name == "Intercept" else term.name) + (f"[{label}]" if term.labels else ""), weight)
                for term in self._coded(group.terms)
                for label, weight in zip(term.labels or [""], term.columns.T)
            ]
            family = factor if group.correlated and len(slopes) > 1 else None
            self.varying += [
                Varying(f"{name}|{factor}", index, weight, {factor: labels}, family) for name, weight in slopes
            ]

    @property
    def matrix(self) -> Array:
        """The columns of all the fixed terms."""
        return np.hstack([np.empty((len(self.table), 0)), *(term.columns for term in self.fixed)])

    def numbers(self, calculation: Calculation) -> Array:
        """A calculation's result in each row."""
        values = np.broadcast_to(np.asarray(calculation(self.table, self.coding.constants), float), len(self.table))
        require(values, np.isfinite(values), self.table, calculation.text.replace("`", ""), "finite")
        return values

    def _series(self, name: str) -> pd.Series:
        calculation = self.formula.variables[name].calculation
        if calculation.is_column:
            return column(self.table, calculation.columns[0])
        return pd.Series(self.numbers(calculation), self.table.index, name=name)

    def is_factor(self, name: str) -> bool:
        """Whether a variable has levels. The first table decides."""
        if name not in self.coding.levels:
            values, asked = self._series(name), self.formula.variables[name].is_factor
            if values.dtype.kind in "mM" and not asked:
                as_numbers(values)
            levels = levels_of(values) if asked or not holds_numbers(values) else []
            if len(levels) == 1:
                raise ValueError(f"{name} has only the level {levels[0]!r}, so there is nothing to compare it with.")
            if not asked and len(levels) > max(len(values) / 2, 20):
                raise ValueError(
                    f"Column {name!r} is text, such as {levels[0]!r}, with {len(levels)} levels in {len(values)} rows. "
                    f"If it is meant as numbers, remove the units or symbols; if as a factor, write C({name})."
                )
            self.coding.levels[name] = levels
        return bool(self.coding.levels[name])

    def _codes(self, name: str) -> Array:
        labels, levels = as_labels(self._series(name)), self.coding.levels[name]
        codes = pd.Index(levels).get_indexer(labels)
        if (new := codes == UNSEEN).any():
            raise ValueError(
                f"{name} is {labels[new][0]!r} in {rows_of(self.table, new)}, but the fit knows only {levels}."
            )
        return codes

    def _product(self, term: Term) -> Array:
        numeric = [self.numbers(self.formula.variables[name].calculation) for name in term if not self.is_factor(name)]
        return functools.reduce(np.multiply, numeric, np.ones(len(self.table)))

    def _cells(self, term: Term) -> tuple[list[str], Array]:
        """A term's factors, and each row's position among all the combinations of their levels."""
        factors = [name for name in term if self.is_factor(name)]
        shape = [len(self.coding.levels[name]) for name in factors]
        if math.prod(shape) > MOST_COLUMNS:
            raise ValueError(
                f"{':'.join(term)} has {math.prod(shape)} levels, and the most is {MOST_COLUMNS}. "
                f"Write it as a group term, (1 | {':'.join(factors)})."
            )
        return factors, np.ravel_multi_index([self._codes(name) for name in factors], shape) if factors else np.zeros(
            1, int
        )

    def _coded(self, terms: list[Term]) -> list[Fixed]:
        """A factor loses its first level where the term without that factor is already in the model."""
        coded, spanned = [], set()
        for term in terms:
            factors, cells = self._cells(term)
            first = {name: int(frozenset(term) - {name} in spanned) for name in factors}
            shape = [len(self.coding.levels[name]) for name in factors]
            kept = np.arange(math.prod(shape)).reshape(shape)[tuple(slice(first[name], None) for name in factors)]
            labels = itertools.product(*(self.coding.levels[name][first[name] :] for name in factors))
            columns = (cells[:, None] == np.ravel(kept)) * self._product(term)[:, None]
            name = "Intercept" if term == INTERCEPT else ":".join(term)
            coded.append(Fixed(name, columns, [", ".join(cell) for cell in labels] if factors else None))
            spanned |= {frozenset(term), *(frozenset(term) - {name} for name in factors if not first[name])}
        return coded

    def _deflections(self, term: Term) -> Varying:
        factors, cells = self._cells(term)
        axes = {f"{name}_level": self.coding.levels[name] for name in factors}
        basis = functools.reduce(np.kron, [_sum_to_zero_basis(len(levels)) for levels in axes.values()])
        weight = self._product(term)
        if len(factors) < len(term):
            weight = weight - self.coding.constants.setdefault(":".join(term), [float(weight.mean())])[0]
        return Varying(":".join(term), cells, weight, axes, basis=basis)

    def _grouping(self, factor: Term) -> tuple[Array, list[str]]:
        """Each row's group, among the combinations that occur. New groups get -1, -2, ..., in sorted order."""
        series = [self._series(name) for name in factor]
        rows = pd.MultiIndex.from_arrays([as_labels(values) for values in series])
        if (name := ":".join(factor)) not in self.coding.groups:
            ranks = [{level: k for k, level in enumerate(levels_of(values))} for values in series]
            ordered = sorted(rows.unique(), key=lambda row: [rank[level] for rank, level in zip(ranks, row)])
            if len(ordered) == 1:
                raise ValueError(f"{name} has only one group, so its effect can't be told from the intercept.")
            self.coding.groups[name] = [list(row) for row in ordered]
        known = self.coding.groups[name]
        index = pd.MultiIndex.from_tuples(list(map(tuple, known))).get_indexer(rows)
        if (new := index == UNSEEN).any():
            index[new] = -1 - pd.factorize(rows[new], sort=True)[0]
        return index, [":".join(row) for row in known]


def _sum_to_zero_basis(levels: int) -> Array:
    """Orthonormal columns that each sum to zero: Helmert's contrasts."""
    k = np.arange(1, levels)
    return (np.tri(levels - 1, levels).T - k * np.eye(levels, levels - 1, -1)) / np.sqrt(k * (k + 1))
