"""Which discrete elements share a term, and so constrain one another."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from mcmckit.graph import structure, supports
from mcmckit.graph.distributions.classical import Choice
from mcmckit.graph.distributions.discrete import Categorical
from mcmckit.graph.expression import Expr, constant, inputs_of
from mcmckit.graph.gibbs.dependence import clusters
from mcmckit.graph.terms import Term, Unknown
from mcmckit.numerics.arrays import Array

FEW_VALUES = 20
"""An unknown with more values than this is a count, unless it only labels categories."""


def range_of(unknown: Unknown) -> tuple[float, float]:
    """Bounds that hold for every element, whatever the other unknowns are."""
    support = unknown.support
    if not isinstance(support, supports.Integers):
        return 0.0, np.inf
    lower, upper = support.lower, support.upper
    return (
        np.ceil(lower.value.min()) if lower is not None and lower.is_constant else -np.inf,
        np.floor(upper.value.max()) if upper is not None and upper.is_constant else np.inf,
    )


def counts_among(unknowns: Iterable[Unknown], terms: Iterable[Term]) -> list[Unknown]:
    """The discrete unknowns that are amounts. A category is one if it bounds another count, as a population does."""
    wide = [u for u in unknowns if u.support.discrete and np.ptp(range_of(u)) >= FEW_VALUES]
    if not wide:
        return []
    ranges = [support for term in terms if isinstance(support := term.distribution.support, supports.Integers)]
    bounding = inputs_of(support.upper for support in ranges if support.upper is not None)
    return [u for u in wide if u.value in bounding or not isinstance(u.distribution, Choice | Categorical)]


class Web:
    """Discrete unknowns and their terms, each laid end to end.

    `pattern` has a row for each element of a term, and a column for each element of an unknown.
    """

    def __init__(
        self, unknowns: list[Unknown], terms: list[Term], patterns: Callable[[Unknown], Mapping[Term, Any]]
    ) -> None:
        self.unknowns, self.terms = unknowns, terms
        columns = []
        for unknown in unknowns:
            own, size = patterns(unknown), unknown.value.size
            blocks = [own[t] if t in own else sparse.csr_array((t.count, size), dtype=bool) for t in terms]
            columns.append(sparse.vstack(blocks, format="csr"))
        self.pattern = sparse.hstack(columns, format="csr")
        self.scopes = np.diff(self.pattern.indptr)
        self.lowest, self.highest = self.by_element([range_of(unknown) for unknown in unknowns]).T

    def by_element(self, values: list[Any]) -> Array:
        """A value for each element, from one for each unknown."""
        return np.repeat(values, [unknown.value.size for unknown in self.unknowns], axis=0)

    def by_row(self, values: list[Any]) -> Array:
        """A value for each row, from one for each term."""
        return np.repeat(values, [term.count for term in self.terms])

    @functools.cached_property
    def varying(self) -> Array:
        """For each row, whether its term depends on any unknown outside the web."""
        own = {unknown.value for unknown in self.unknowns}
        return self.by_row([not term.inputs() <= own for term in self.terms])

    @functools.cached_property
    def cluster(self) -> Array:
        """For each element, the number of its cluster. Clusters are independent, given the other unknowns."""
        return clusters(self.pattern)

    def cluster_rows(self) -> tuple[Array, Array]:
        """The rows that depend on some element, and the cluster of each."""
        rows = np.flatnonzero(self.scopes)
        return rows, self.cluster[self.pattern.indices[self.pattern.indptr[rows]]]

    def sums(self, rows: Array, owners: Array, count: int) -> Expr:
        """For each of `count` owners, the sum of its rows' log densities."""
        total, start = constant(np.zeros(count)), 0
        for term in self.terms:
            inside = (start <= rows) & (rows < start + term.count)
            if inside.any():
                total += structure.Scatter(owners[inside], (count,))(term.at(rows[inside] - start).log_density())
            start += term.count
        return total
