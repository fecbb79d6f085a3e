"""Distributions that are made from others."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self, cast

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure, supports
from mcmckit.graph.distributions.base import Distribution, shared_among_alike
from mcmckit.graph.distributions.discrete import Categorical
from mcmckit.graph.distributions.domains import Bound, Probabilities, Real
from mcmckit.graph.distributions.inversion import first_where
from mcmckit.graph.distributions.ordering import Ordering
from mcmckit.graph.expression import Expr, constant
from mcmckit.numerics.arrays import Array, Shape

FEWEST_TRIES = 4
WORTH_TRYING = 0.02
"""An inversion costs about as much as the draws that find one value at this rate of acceptance."""


def interval_of(distribution: Distribution, user: str) -> supports.Interval:
    scalar = isinstance(distribution, Distribution) and not distribution.event_axes
    if not scalar or not isinstance(distribution.support, supports.Interval):
        raise ValueError(f"{user} takes a distribution of scalars, not {distribution!r}.")
    return distribution.support


class Truncated(Distribution):
    """The part of a distribution between two bounds, scaled up to a total probability of 1.

    Examples
    --------
    >>> from mcmckit import Normal
    >>> Truncated(distribution=Normal(mean=0, sd=1), lower=10)
    Truncated(distribution=Normal(mean=0, sd=1), lower=10)
    """

    distribution: Distribution
    lower: Bound = None
    upper: Bound = None

    def __post_init__(self) -> None:
        interval_of(self.distribution, "Truncated")
        super().__post_init__()
        mass = self.log_mass()
        if mass.is_constant and not np.isfinite(mass.value).all():
            raise ValueError(f"{self} leaves no probability between its bounds.")

    @property
    def support(self) -> supports.Interval:
        return interval_of(self.distribution, "Truncated").within(self.lower, self.upper)

    def _cuts(self) -> tuple[Expr | None, Expr | None]:
        """The points a and b, where given, such that a < x ≤ b is kept."""
        given, kept = supports.Interval(self.lower, self.upper), self.support
        lower, upper = (None if g is None else k for g, k in [(given.lower, kept.lower), (given.upper, kept.upper)])
        if kept.discrete:
            return None if lower is None else -ops.floor(-lower) - 1, None if upper is None else ops.floor(upper)
        return lower, upper

    def log_mass(self) -> Expr:
        """The log probability that the whole distribution has between the bounds."""
        # Distribution functions are costly, so elements that share their arguments share this too.
        return shared_among_alike(self, lambda part: part._log_mass_within(*part._cuts()))

    def _log_mass_within(self, lower: Expr | None, upper: Expr | None) -> Expr:
        # A lower bound at the edge of the support cuts nothing off.
        edge = interval_of(self.distribution, "Truncated").lower
        if lower is not None and edge is not None:
            at_edge = lower <= edge - self.support.discrete
            lower = None if at_edge.is_constant and at_edge.value.all() else lower
        if upper is None:
            return constant(0.0) if lower is None else self.distribution.log_survival(lower)
        return self.distribution.log_cdf(upper) if lower is None else self.distribution.log_between(lower, upper)

    def formula(self, x: Expr) -> Expr:
        return self.distribution.formula(x) - self.log_mass()

    def accurate_formula(self, x: Expr) -> Expr:
        return self.distribution.accurate_formula(x) - self.log_mass()

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_mass_within(self._cuts()[0], x) - self.log_mass()

    def log_survival(self, x: Expr) -> Expr:
        return self._log_mass_within(x, self._cuts()[1]) - self.log_mass()

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        # Keep the whole distribution's draws that land inside, while enough do. Invert for the rest.
        lower, upper = (bound.ravel() for bound in self.support.limits(shape))
        draws, pending = np.empty(lower.size), np.arange(lower.size)
        for tries in itertools.count(1):
            draws[pending] = self.distribution.at(pending, shape).draw(rng, pending.shape)
            inside = (lower[pending] <= draws[pending]) & (draws[pending] <= upper[pending])
            pending = pending[~inside]
            if not pending.size:
                return draws.reshape(shape)
            if tries >= FEWEST_TRIES and inside.mean() < WORTH_TRYING:
                break
        rest, log_share = self.at(pending, shape), -rng.standard_exponential(pending.size)
        if not np.isfinite(rest.log_mass().value).all():
            raise ValueError(f"{rest} leaves no probability between its bounds.")
        rounded = ops.floor if self.support.discrete else lambda x: x
        start = np.nextafter(lower[pending], -np.inf) if self.support.discrete else lower[pending]
        draws[pending] = first_where(lambda x: rest.log_cdf(rounded(x)) >= log_share, start, upper[pending])
        return draws.reshape(shape)


class Restricted(Truncated):
    """The part of a distribution between two bounds, not scaled up: what is known of a censored value."""

    def log_mass(self) -> Expr:
        return constant(0.0)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        raise ValueError("A censored value is partly observed, so it has no prior to draw from.")


class Ordered(Distribution):
    """Independent draws from a distribution, given that they rise. Vector arguments give each element its own.

    With scalar arguments these are sorted draws, and the parameter's `shape` gives their number. With vector
    arguments, which must be known, the density is the product of the elements' own over the chance that they
    come out in order. That chance and the prior's draws come from a grid, and are good to about six digits.

    Examples
    --------
    >>> from mcmckit import Graph, Normal, Ordered
    >>> Graph().param("levels", Ordered(distribution=Normal(mean=[1, 5], sd=1))).shape
    (2,)
    """

    event_axes: ClassVar[int] = 1
    distribution: Distribution
    _ordering = cast(Ordering | None, None)

    def __post_init__(self) -> None:
        each, interval = self.distribution, interval_of(self.distribution, "Ordered")
        if interval.discrete or len(each.batch_shape) > 1:
            raise ValueError("Ordered takes a continuous distribution whose arguments are scalars or vectors.")
        if not each.batch_shape:
            return
        if not each.has_known_arguments:
            raise ValueError(
                "Ordered can give each element its own prior only if the arguments are known, because the chance "
                "of the order would change with the unknowns. Use scalar arguments, or add positive gaps with "
                "mk.cumsum."
            )
        if not each.has_cdf:
            raise ValueError(f"Ordered takes only scalar arguments for {type(each).__name__}.")
        self._ordering = Ordering(each, interval)
        # The grid is too coarse where the elements would have to meet far out in their tails.
        if self._ordering.log_chance + math.lgamma(each.batch_shape[0] + 1) < -20:
            raise ValueError(f"{each} almost never gives rising values. List the priors from lowest to highest.")

    @property
    def support(self) -> supports.Support:
        interval = interval_of(self.distribution, "Ordered")
        own_bounds = any(bound is not None and bound.shape for bound in (interval.lower, interval.upper))
        return supports.IncreasingWithin(interval) if own_bounds else supports.Increasing(interval)

    @property
    def event_shape(self) -> Shape | None:
        return None if self._ordering is None else self.distribution.batch_shape

    def map(self, change: Callable[[Expr, int], Expr]) -> Self:
        # A vector argument lies along the draw, and not along a batch.
        return super().map(change if self._ordering is None else lambda a, axes: change(a, a.ndim))

    def _given_order(self, each: Expr, x: Expr) -> Expr:
        log_chance = -math.lgamma(x.shape[-1] + 1) if self._ordering is None else self._ordering.log_chance
        return structure.broadcast(each, x.shape).sum(axis=-1) - log_chance

    def formula(self, x: Expr) -> Expr:
        return self._given_order(self.distribution.formula(x), x)

    def accurate_formula(self, x: Expr) -> Expr:
        return self._given_order(self.distribution.accurate_formula(x), x)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        if self._ordering is not None:
            return self._ordering.draw(rng, shape)
        return np.sort(self.distribution.map(lambda a, axes: a[..., None]).draw(rng, shape), axis=-1)


class Mixture(Distribution):
    """A draw from one of the `components`, chosen with the probabilities on the last axis of `weights`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> spikes = mk.Mixture(weights=[0.9, 0.1], components=[mk.Poisson(rate=1), mk.Poisson(rate=10)])
    >>> mk.exp(spikes.log_density([0, 10])).value.round(3).tolist()
    [0.331, 0.013]
    """

    weights: Probabilities
    components: Sequence[Distribution]

    def __post_init__(self) -> None:
        if len({interval_of(component, "Mixture").discrete for component in self.components}) != 1:
            raise ValueError("A Mixture's components must be all continuous or all discrete.")
        super().__post_init__()
        if self.weights.shape[-1] != len(self.components):
            raise ValueError(f"A Mixture of {len(self.components)} components has {self.weights.shape[-1]} weights.")

    @property
    def support(self) -> supports.Interval:
        each = [interval_of(component, "Mixture") for component in self.components]
        lowers, uppers = [s.lower for s in each], [s.upper for s in each]
        lower = None if any(bound is None for bound in lowers) else functools.reduce(np.minimum, lowers)  # type: ignore[arg-type]
        upper = None if any(bound is None for bound in uppers) else functools.reduce(np.maximum, uppers)  # type: ignore[arg-type]
        return type(each[0])(lower, upper)

    def _mixed(self, formulas: list[Expr], x: Expr) -> Expr:
        parts = []
        for k, component in enumerate(self.components):
            inside = functools.reduce(ops.multiply, component.value_conditions(x), constant(1.0))
            parts.append(ops.where(inside, ops.log(self.weights[..., k]) + formulas[k], -np.inf))
        return functools.reduce(ops.logaddexp, parts)

    def formula(self, x: Expr) -> Expr:
        return self._mixed([component.formula(x) for component in self.components], x)

    def accurate_formula(self, x: Expr) -> Expr:
        return self._mixed([component.accurate_formula(x) for component in self.components], x)

    def expectation(self) -> Array:
        means = np.stack(np.broadcast_arrays(*(part.expectation() for part in self.components)), axis=-1)
        return (self.weights.value * means).sum(axis=-1)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        labels = Categorical(p=self.weights).draw(rng, shape).astype(int)
        return np.take_along_axis(np.stack([c.draw(rng, shape) for c in self.components]), labels[None], 0)[0]


class Between(Distribution):
    """The report that a value lay within a truncation's bounds. Its density is the chance of that."""

    truncated: Truncated

    def formula(self, x: Expr) -> Expr:
        return self.truncated.log_mass()

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        raise ValueError("Only the limits of a censored value are known, so there is no way to draw new data like it.")


class Potential(Distribution):
    """A term that is given directly as a log density."""

    log_value: Real

    def formula(self, x: Expr) -> Expr:
        return self.log_value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        raise ValueError("A potential is a bare log density, so there is no way to draw from it.")
