"""The parts of a graph: its unknowns, and the terms whose sum is its log density."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.expression import Expr, inputs_of, substitute
from mcmckit.graph.program import evaluate
from mcmckit.graph.replay import sources_of
from mcmckit.graph.supports import Support
from mcmckit.numerics.arrays import Array, Shape


@dataclass(eq=False)
class Term:
    """The statement `value ~ distribution`. It has a log density for each element of its batch."""

    name: str
    distribution: Distribution
    value: Expr
    whole: "Term | None" = field(default=None, kw_only=True)
    """If this term has only some rows of a statement on inputs, the term for all rows. It predicts for new inputs."""

    @property
    def batch(self) -> Shape:
        return self.distribution.batch_of(self.value)

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    def log_density(self) -> Expr:
        return self.distribution.log_density(self.value)

    def inputs(self) -> set[Expr]:
        return inputs_of([self.value, *(argument for argument, _ in self.distribution.arguments())])

    def bad_argument(self, values: Mapping[Expr, Expr]) -> str:
        """Which argument lies outside its domain at these values of the unknowns. Empty if none does."""
        try:
            self.distribution.map(lambda argument, axes: substitute([argument], values)[0]).check_arguments()
        except ValueError as error:
            return str(error)
        return ""

    def at(self, index: Array) -> "Term":
        """The term for some elements of the batch, given by position."""
        if np.array_equal(index, np.arange(self.count)):
            return self
        has_inputs = next(sources_of(self.distribution), None) is not None
        whole = (self.whole or self) if has_inputs else None
        return Term(self.name, *self.distribution.part(self.value, index), whole=whole)

    def draw(self, values: dict[Expr, Array], count: int, rng: np.random.Generator) -> Array:
        """A draw of the value for each of `count` settings of the unknowns that it depends on."""
        return self.distribution.draw_each(argument_values([self], values, count), count, self.value.shape, rng)


@dataclass(eq=False)
class Unknown(Term):
    """A parameter, with its prior. Samplers move it as `offset + scale * free`, before any constraint."""

    offset: Expr
    scale: Expr

    @property
    def support(self) -> Support:
        return self.distribution.support

    @property
    def is_plain(self) -> bool:
        """Whether it has no offset and no scale."""
        return all(x.is_constant and (x.value == usual).all() for x, usual in [(self.offset, 0), (self.scale, 1)])

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        """The value for a free array, and the log Jacobian determinant."""
        value, log_jacobian = self.support.constrain(self.offset + self.scale * free)
        return value, log_jacobian + np.log(self.scale).sum() * (free.size / self.scale.size)

    def log_prior(self, free: Expr) -> Expr:
        """The total log prior density, where the value is the one for this free array."""
        return self.distribution.total(self.value, in_support=True)

    def unconstrain(self) -> Expr:
        """The free array, as a function of this and other unknowns' values."""
        return (self.support.unconstrain(self.value) - self.offset) / self.scale


def argument_values(terms: Iterable[Term], values: dict[Expr, Array], count: int) -> dict[Expr, Array]:
    """Each unknown argument of some terms' distributions, at `count` settings of the unknowns."""
    arguments = (argument for term in terms for argument, _ in term.distribution.arguments())
    unknown = list(dict.fromkeys(argument for argument in arguments if not argument.is_constant))
    return dict(zip(unknown, evaluate(unknown, values, count))) if unknown else {}


def log_density_blocks(terms: Iterable[Term], values: dict[Expr, Array], count: int, width: int) -> Iterator[Array]:
    """The terms' log densities at `count` settings of the unknowns, in arrays of at most `width` columns."""
    parts: list[Expr] = []
    room = width
    # Small terms share a block, since they may also share most of their work, as the steps of a series do.
    for term in terms:
        for start in range(0, term.count, width):
            rows = np.arange(start, min(start + width, term.count))
            if rows.size > room:
                yield evaluate([structure.join(parts)], values, count)[0]
                parts, room = [], width
            parts.append(term.at(rows).log_density())
            room -= rows.size
    if parts:
        yield evaluate([structure.join(parts)], values, count)[0]


def rows_by_term(terms: Mapping[str, Term], rows: Array) -> Iterator[tuple[str, Array]]:
    """Each term's name and its own rows, from rows that are numbered through all the terms."""
    start = 0
    for name, term in terms.items():
        yield name, rows[(start <= rows) & (rows < start + term.count)] - start
        start += term.count
