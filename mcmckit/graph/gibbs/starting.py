"""Starting values that suit vague priors.

A draw from Normal(0, 1000) or Gamma(0.001, 0.001) is no place to start. Each unknown starts near a typical
value of its prior instead, as far from it as the density allows. Where some terms are then impossible, the
elements that they depend on are tried elsewhere, until none is. Discrete unknowns have a search of their own,
in `placing`.
"""

import contextlib
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mcmckit.graph import supports
from mcmckit.graph.density import checked_init, explain
from mcmckit.graph.distributions import classical, discrete, multivariate
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.positive import Exponential, Gamma, LogNormal
from mcmckit.graph.distributions.trials import Bernoulli
from mcmckit.graph.distributions.unbounded import Cauchy, Laplace, Logistic, Normal, StudentT
from mcmckit.graph.expression import Expr, constant, in_order, substitute
from mcmckit.graph.gibbs.dependence import dependence
from mcmckit.graph.gibbs.placing import Placer
from mcmckit.graph.gibbs.web import Web, counts_among
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Function
from mcmckit.graph.terms import Term, Unknown
from mcmckit.numerics.arrays import Array, Shape

MOST_REPAIRS = 400
LARGEST_SCANNED = 1000
SPREADS = (1.0, 0.1, 0.01, 0.001)
"""How far from the typical values to start, on the unconstrained scale. The first that does no great harm is used."""


class Starter:
    """Finds a value for each unknown, but for the `skipped` ones, at which every term is finite."""

    def __init__(self, graph: Graph, skipped: Collection[Unknown] = ()) -> None:
        self.graph = graph
        self.unknowns = _parents_mostly_first([u for u in graph.unknowns.values() if u not in skipped])
        self.terms = [term for term in graph.terms if term not in skipped]
        self._log_densities = [term.log_density() for term in self.terms]
        self._function = Function([unknown.value for unknown in self.unknowns], self._log_densities)
        self._patterns: dict[tuple[Expr, Expr], Any] = {}
        self._discrete = [unknown for unknown in self.unknowns if unknown.support.discrete]
        self._counts = counts_among(self._discrete, self.terms)

    def given(self, init: Mapping[str, Any]) -> dict[Expr, Array]:
        """The user's values, with NaN for the others."""
        given = {node: known.value for node, known in checked_init(self.graph.unknowns, init).items()}
        return {u.value: given.get(u.value, np.full(u.value.shape, np.nan)) for u in self.unknowns}

    def values(self, rng: np.random.Generator, init: Mapping[str, Any]) -> dict[Expr, Array]:
        if not (given := self.given(init)):
            return {}
        unset = {node: np.isnan(value) for node, value in given.items()}
        values = self._near_typical(given, unset, rng)
        if self._counts or (self._discrete and not self.allows(values)):
            placed = self._placer.placed(values, unset, rng)
            values = placed if self.allows(placed) or not self.allows(values) else values
        return values if self.allows(values) else self._repaired(values, unset, rng)

    def rival(self, values: dict[Expr, Array], rng: np.random.Generator) -> dict[Expr, Array]:
        """Other values of the discrete unknowns, found afresh. A chain that can't reach them may be frozen."""
        everywhere = {node: np.ones(node.shape, bool) for node in values}
        return self._placer.placed(values, everywhere, rng, scatter=True)

    def allows(self, values: dict[Expr, Array]) -> bool:
        """Whether every term is finite."""
        return bool(np.isfinite(self._total(values)))

    @functools.cached_property
    def _placer(self) -> Placer:
        inputs = {term: term.inputs() for term in self.terms}

        def patterns(unknown: Unknown) -> dict[Term, Any]:
            pairs = zip(self.terms, self._log_densities)
            return {term: self._pattern(each, unknown.value) for term, each in pairs if unknown.value in inputs[term]}

        terms = [term for term in self.terms if any(unknown.value in inputs[term] for unknown in self._discrete)]
        return Placer(Web(self._discrete, terms, patterns), self._counts, [u.value for u in self.unknowns])

    def _pattern(self, log_density: Expr, node: Expr) -> Any:
        if (log_density, node) not in self._patterns:
            self._patterns[log_density, node] = dependence(log_density, node)
        return self._patterns[log_density, node]

    def _near_typical(
        self, given: dict[Expr, Array], unset: dict[Expr, Array], rng: np.random.Generator
    ) -> dict[Expr, Array]:
        blank = {node: np.nan_to_num(value) for node, value in given.items()}
        values = self._moved(blank, unset, SPREADS[-1], rng)
        reference = self._total(values)
        for spread in SPREADS[:-1]:
            trial = self._moved(values, unset, spread, rng)
            if self._total(trial) > reference - abs(reference) - 50:
                return trial
        return values

    def _each(self, values: dict[Expr, Array]) -> list[Array]:
        return self._function.on_rows(np.concatenate([values[u.value].ravel() for u in self.unknowns])[None])

    def _total(self, values: dict[Expr, Array]) -> float:
        with np.errstate(all="ignore"):
            total = sum(part.sum() for part in self._each(values))
        return total if np.isfinite(total) else -np.inf

    def _moved(
        self, old: dict[Expr, Array], chosen: dict[Expr, Array], spread: float, rng: np.random.Generator
    ) -> dict[Expr, Array]:
        """New values for the chosen elements, each given its parents' new ones."""
        known = {node: constant(value) for node, value in old.items()}
        for unknown in self.unknowns:
            if chosen[unknown.value].any():
                with np.errstate(all="ignore"):
                    guess = _guess(unknown, known, spread, rng)
                known[unknown.value] = constant(np.where(chosen[unknown.value], guess, old[unknown.value]))
        return {node: value.value for node, value in known.items()}

    def _repaired(
        self, values: dict[Expr, Array], unset: dict[Expr, Array], rng: np.random.Generator
    ) -> dict[Expr, Array]:
        if np.isfinite(self._total(highest := self._all_present(values, unset))):
            return highest
        bad = [~np.isfinite(part.ravel()) for part in self._each(values)]
        for attempt in range(MOST_REPAIRS):
            suspects = {node: self._suspects(node, bad) & unset[node] for node in values}
            if not any(elements.any() for elements in suspects.values()):
                break
            chosen = {node: elements & (rng.random() < 0.6) for node, elements in suspects.items()}
            trial = self._moved(values, chosen, np.exp(rng.uniform(-1, min(1 + attempt / 30, 3))), rng)
            still_bad = [~np.isfinite(part.ravel()) for part in self._each(trial)]
            if sum(map(np.sum, still_bad)) <= sum(map(np.sum, bad)) or rng.random() < 0.02:
                values, bad = trial, still_bad
        if any(map(np.any, bad)):
            reason = explain(self.terms, {node: constant(value) for node, value in values.items()})
            raise ValueError(
                f"None of the starting points has a finite density. At the last, {reason}. "
                "Check that term, or give `init`."
            )
        return values

    def _all_present(self, values: dict[Expr, Array], unset: dict[Expr, Array]) -> dict[Expr, Array]:
        """With each open Bernoulli element at 1. Where they mean alive or present, any sighting is then possible."""
        ones = {unknown.value for unknown in self.unknowns if isinstance(unknown.distribution, Bernoulli)}
        return {node: np.where(unset[node] & (node in ones), 1.0, value) for node, value in values.items()}

    def _suspects(self, node: Expr, bad: list[Array]) -> Array:
        """The elements of an unknown that an impossible term depends on."""
        found = np.zeros(node.size, bool)
        for log_density, rows in zip(self._log_densities, bad):
            if rows.any():
                found[self._pattern(log_density, node)[np.flatnonzero(rows)].indices] = True
        return found.reshape(node.shape)


def _parents_mostly_first(unknowns: list[Unknown]) -> list[Unknown]:
    """A depth-first order. Arrays may be each other's parents, as in a time series, and then either comes first."""
    stand_ins = {unknown.value: Expr(()) for unknown in unknowns}
    for unknown in unknowns:
        parents = in_order([*(a for a, _ in unknown.distribution.arguments()), unknown.offset, unknown.scale])
        stand_ins[unknown.value].arguments = tuple(stand_ins[node] for node in parents if node in stand_ins)
    owners = dict(zip(stand_ins.values(), unknowns))
    return [owners[node] for node in in_order(owners)]


def _typical(prior: Distribution) -> tuple[Any, Any]:
    """A typical value, NaN if none is known, and how far around it to look on the unconstrained scale."""
    match prior:
        case Truncated():
            return _typical(prior.distribution)
        case Normal() | classical.Gaussian():
            return prior.mean.value, np.minimum(prior.sd.value, 1)
        case StudentT() | Cauchy() | Laplace() | Logistic():
            return prior.loc.value, np.minimum(prior.scale.value, 1)
        case multivariate.MultivariateNormal():
            return prior.mean.value, 1.0
        case classical.MultivariateT():
            return prior.loc.value, 1.0
        case LogNormal():
            return np.exp(prior.log_mean.value), np.minimum(prior.log_sd.value, 1)
        case Gamma():
            # Of the values within an sd of the mean, the nearest to 1.
            mean, variation = prior.shape.value / prior.rate.value, prior.shape.value**-0.5
            return np.clip(1, mean * (1 - variation), mean * (1 + variation)), np.minimum(variation, 1)
        case Exponential():
            return np.minimum(1 / prior.rate.value, 1), 1.0
        case discrete.Poisson():
            return prior.rate.value + 0.5, 1.0
    return np.nan, 1.0


def _plausible_decade(prior: Distribution, shape: Shape) -> Array:
    """For a prior with one bound, the log of the distance from it that is nearest to 1 among the plausible ones.

    Plausible means near the peak of the density of the value, or of that of its log.
    """
    support = prior.support
    one_sided = type(support) is supports.Interval and (support.lower is None) != (support.upper is None)
    if not one_sided or np.prod(shape) > LARGEST_SCANNED:
        return np.zeros(shape)
    logs = np.log(10) * np.array(sorted(range(-40, 41), key=abs)).reshape(-1, *(1,) * len(shape))
    density = prior.log_density(support.constrain(constant(logs + np.zeros(shape)))[0]).value
    density = np.where(np.isfinite(density), density, -np.inf)
    plausible = (density >= density.max(axis=0) - 5) | (density + logs >= (density + logs).max(axis=0) - 5)
    return logs.ravel()[plausible.argmax(axis=0)]


def _guess(unknown: Unknown, known: dict[Expr, Expr], spread: float, rng: np.random.Generator) -> Array:
    """A value inside the support. A spread above 1 ignores how narrow the prior is."""
    fix = functools.partial(substitute, replacements=known)
    prior, shape = unknown.distribution.map(lambda argument, _: fix([argument])[0]), unknown.value.shape
    support = prior.support
    if isinstance(support, supports.Counts):
        counts = np.zeros(shape)
        counts[..., 0] = support.total.value
        return counts
    if isinstance(support, supports.Integers):
        if support.upper is not None and support.lower is not None:
            if spread <= 1 and not isinstance(prior, Truncated):
                with contextlib.suppress(ValueError):
                    return prior.draw(rng, shape)
            return np.floor(support.lower.value + rng.random(shape) * (support.upper - support.lower + 1).value)
        support = supports.Interval(support.lower, None if support.upper is None else support.upper + 1 - 1e-9)
    offset, scale = (x.value for x in fix([unknown.offset, unknown.scale]))
    typical, width = _typical(prior)
    centre = offset
    if isinstance(support, supports.Interval | supports.Vectors):
        # The map onto a support may need other unknowns, although the prior does not.
        centre = fix([support.unconstrain(constant(np.broadcast_to(typical, shape)))])[0].value
        if not np.isfinite(centre).all() and not offset.any() and (scale == 1).all():
            offset = _plausible_decade(prior, shape)
        centre, width = np.where(np.isfinite(centre), centre, offset), np.where(np.isfinite(centre), width, scale)
    noise = spread * rng.uniform(-1, 1, support.free_shape(shape))
    value = fix([support.constrain(constant(centre + noise * (width if spread <= 1 else 1)))[0]])[0].value
    return np.floor(value) if prior.support.discrete else value
