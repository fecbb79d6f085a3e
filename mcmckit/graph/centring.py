"""Coordinates that take the funnel out of a hierarchy (Kleppe 2019, "Dynamically rescaled Hamiltonian Monte Carlo").

Let an effect x, on its unconstrained scale, have a prior close to Normal(mean, 1 / precision), and let the data's log
likelihood be about pull × x - information × x² / 2. Given the other unknowns, x is then nearly normal, with

    precision + information    and mean    (precision × mean + pull) / (precision + information).

The sampler moves x's standard score under that normal. This is the non-centred form where the data are weak, the
centred form where they are strong, and a blend between. Any `Evidence` leaves the posterior as it is: poor values can
only slow the sampler down.
"""

import copy
import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mcmckit.graph import structure, supports
from mcmckit.graph.distributions.classical import Gaussian
from mcmckit.graph.distributions.multivariate import MultivariateNormal
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.elementwise import log, sqrt
from mcmckit.graph.expression import Expr, constant, inputs_of, substitute
from mcmckit.graph.functions import concatenate, recurrence
from mcmckit.graph.gradient import gradient
from mcmckit.graph.likeness import Likeness, likeness
from mcmckit.graph.loops.linear import is_affine
from mcmckit.graph.matrices import InverseLower, cholesky, diagonal
from mcmckit.graph.program import evaluate
from mcmckit.graph.terms import Unknown
from mcmckit.numerics.arrays import Shape

SWEEPS = 2


class Evidence(NamedTuple):
    """What the data say of each element."""

    information: Expr
    pull: Expr


@dataclasses.dataclass(eq=False)
class Deviating(Unknown):
    """A normal effect x = mean + offset + scale free.

    Its prior is scored on the deviation itself. With a tiny sd, x - mean would round to zero whatever `free` was, and
    a chain that strayed there would find a false plateau.
    """

    distribution: Normal | Gaussian

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        deviation, log_jacobian = super().constrain(free)
        return self.distribution.mean + deviation, log_jacobian

    def unconstrain(self) -> Expr:
        return (self.value - self.distribution.mean - self.offset) / self.scale

    def log_prior(self, free: Expr) -> Expr:
        about_zero = copy.copy(self.distribution)
        about_zero.mean = constant(0.0)
        return about_zero.total(self.offset + self.scale * free, in_support=True)


class Timeline(NamedTuple):
    """The series of an array end to end, where time is its last axis or its first."""

    shape: Shape
    time_first: bool

    def flat(self, values: Expr) -> Expr:
        values = structure.broadcast(values, self.shape)
        return (values.T if self.time_first else values).reshape(-1)

    def shaped(self, values: Expr) -> Expr:
        return values.reshape(self.shape[::-1]).T if self.time_first else values.reshape(self.shape)

    def earlier(self, values: Expr) -> Expr:
        """Flat, the element before each."""
        return concatenate([0, self.flat(values)[:-1]])


@dataclasses.dataclass(eq=False)
class Chained(Unknown):
    """A time series: x[t] = factor[t] x[t - 1] + offset[t] + scale[t] free[t]."""

    factor: Expr
    line: Timeline

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        series = recurrence(self.factor, self.line.flat(self.offset + self.scale * free))
        return self.line.shaped(series), log(self.scale).sum()

    def unconstrain(self) -> Expr:
        return (self.value - self.line.shaped(self.factor * self.line.earlier(self.value)) - self.offset) / self.scale


@dataclasses.dataclass(eq=False)
class Correlated(Unknown):
    """Vectors x = offset + free @ scale, where `scale` is lower triangular."""

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        vectors = free.size // len(self.scale)
        return self.offset + free @ self.scale, vectors * log(diagonal(self.scale)).sum()

    def unconstrain(self) -> Expr:
        return (self.value - self.offset) @ InverseLower()(self.scale)


def effects_among(unknowns: Iterable[Unknown]) -> list[Unknown]:
    """Those whose prior's spread is itself unknown, and for which the model has chosen no coordinates."""
    unknowns = list(unknowns)
    own = {unknown.value: unknown for unknown in unknowns}
    plain = [unknown for unknown in unknowns if unknown.is_plain and spread_inputs(unknown)]
    return [unknown for unknown in plain if unknown.value not in ancestors_of(unknown, own) and _has_form(unknown)]


def spread_inputs(unknown: Unknown) -> set[Expr]:
    """The unknowns that set the spread of its prior."""
    prior = unknown.distribution
    if type(prior) is MultivariateNormal:
        return inputs_of([_matrix_of(prior)])
    found = likeness(prior)
    return set() if found is None else inputs_of([found.precision])


def parents_of(unknown: Unknown) -> set[Expr]:
    """The other unknowns that its prior, or the map onto it, needs."""
    arguments = [argument for argument, _ in unknown.distribution.arguments()]
    return inputs_of([*arguments, unknown.offset, unknown.scale]) - {unknown.value}


def ancestors_of(unknown: Unknown, own: dict[Expr, Unknown]) -> set[Expr]:
    """Its parents, their parents, and so on, as far as `own` knows them."""
    found: set[Expr] = set()
    pending = [unknown]
    while pending:
        fresh = parents_of(pending.pop()) - found
        found |= fresh
        pending += [own[node] for node in fresh if node in own]
    return found


def is_series(unknown: Unknown) -> bool:
    """Whether its prior refers to its own elements."""
    return unknown.value in unknown.distribution.argument_inputs()


def _has_form(unknown: Unknown) -> bool:
    """Whether its prior leaves it out, or is a series in which each mean is linear in the element before."""
    return not is_series(unknown) or _timeline(unknown) is not None


def _timeline(unknown: Unknown) -> Timeline | None:
    """The order of a series' elements in which each mean is linear in the one before, if there is one."""
    x, prior = unknown.value, likeness(unknown.distribution)
    if prior is None or x in inputs_of([prior.precision]) or not supports.is_real_line(unknown.support):
        return None
    if prior.mean.shape != x.shape or not is_affine(prior.mean, [x]):
        return None
    # Both sides are linear in x, so they agree everywhere if they do at a random point.
    rng = np.random.default_rng(0)
    values = {node: rng.uniform(0.2, 0.8, node.shape) for node in sorted(inputs_of([prior.mean]), key=_name)}
    for line in Timeline(x.shape, False), Timeline(x.shape, True):
        factor, rest = _links(x, prior.mean, line)
        ours, given = evaluate([line.shaped(factor * line.earlier(x)) + rest, prior.mean], values, 1)
        if np.allclose(ours, given, atol=0):
            return line
    return None


def _name(node: Expr) -> str:
    return str(node.name)


def _links(x: Expr, mean: Expr, line: Timeline) -> tuple[Expr, Expr]:
    """The flat factors a, and the rest b, of a mean a[t] x[t - 1] + b[t]."""
    slopes, rest = substitute([gradient(mean.sum(), [x])[0], mean], {x: constant(np.zeros(x.shape))})
    return line.earlier(slopes), rest


def recentred(effect: Unknown, evidence: Evidence) -> Unknown:
    """The same effect, moved as its standard score given its prior and the evidence."""
    if isinstance(effect.distribution, MultivariateNormal):
        return _correlated(effect, effect.distribution, evidence)
    prior = likeness(effect.distribution)
    assert prior is not None
    if is_series(effect):
        return _chained(effect, prior, evidence)
    scale = 1 / sqrt(prior.precision + evidence.information)
    if isinstance(effect.distribution, Normal | Gaussian):
        offset = (evidence.pull - evidence.information * prior.mean) * (scale * scale)
        return Deviating(effect.name, effect.distribution, effect.value, offset, scale)
    offset = (prior.precision * prior.mean + evidence.pull) * (scale * scale)
    return dataclasses.replace(effect, offset=offset, scale=scale)


def _chained(effect: Unknown, prior: Likeness, evidence: Evidence) -> Chained:
    """Each element is measured given the one before, and all the evidence from its own time on."""
    line = _timeline(effect)
    assert line is not None
    factor, rest = _links(effect.value, prior.mean, line)
    rest, precision, own, pull = map(line.flat, (rest, prior.precision, *evidence))

    def next_of(values: Expr) -> Expr:
        return concatenate([values[1:], 0])

    # Information flows back as J[t] = own[t] + factor² precision J[t + 1] / (precision + J[t + 1]). That would be a
    # loop. Its steady state at each time, swept back a few steps, is near enough and takes only whole vectors.
    excess = own + precision * (factor * factor - 1)
    information = 0.5 * (excess + sqrt(excess * excess + (4 * own + 1e-12 * precision) * precision))
    for _ in range(SWEEPS):
        information = own + next_of(factor * factor * information * (precision / (precision + information)))
    variance = 1 / (precision + information)
    passed = factor * precision * variance
    pull = recurrence(next_of(passed)[::-1], (pull - next_of(passed * information * rest))[::-1])[::-1]
    offset, scale = line.shaped((precision * rest + pull) * variance), line.shaped(sqrt(variance))
    return Chained(effect.name, effect.distribution, effect.value, offset, scale, passed, line)


def _matrix_of(prior: MultivariateNormal) -> Expr:
    return next(matrix for matrix in (prior.covariance, prior.precision, prior.cholesky) if matrix is not None)


def _correlated(effect: Unknown, prior: MultivariateNormal, evidence: Evidence) -> Correlated:
    """Vectors that share a covariance share one matrix too, which their mean information decides."""
    length, shape = effect.value.shape[-1], effect.value.shape
    each, pull = (structure.broadcast(part, shape) for part in evidence)
    vectors = effect.value.size // length
    information = each.reshape(vectors, length).T.sum(axis=-1) / vectors
    if prior.precision is not None:
        precision = prior.precision
    else:
        whitening = InverseLower()(cholesky(prior.covariance) if prior.cholesky is None else prior.cholesky)
        precision = whitening.T @ whitening
    # With the precision R Rᵀ, the covariance is Sᵀ S for S = R⁻¹.
    root = InverseLower()(cholesky(precision + np.eye(length) * information))
    # A vector that holds less information than the mean is drawn to where its own evidence points, and no further.
    pull = (pull - each * prior.mean) * (information / np.maximum(each, 0.2 * information + 1e-300))
    return Correlated(effect.name, prior, effect.value, prior.mean + pull @ root.T @ root, root)
