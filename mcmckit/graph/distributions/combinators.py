"""Distributions that are made from others."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure, supports
from mcmckit.graph.distributions.base import Bound, Distribution, Probabilities, Real
from mcmckit.graph.distributions.discrete import Categorical
from mcmckit.graph.expression import Expr, constant
from mcmckit.numerics.arrays import Array, Shape


def _interval_of(distribution: object, user: str) -> supports.Interval:
    if not isinstance(distribution, Distribution) or not isinstance(distribution.support, supports.Interval):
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
        _interval_of(self.distribution, "Truncated")
        super().__post_init__()
        mass = self.log_mass()
        if mass.is_constant and not np.isfinite(mass.value).all():
            raise ValueError(f"{self} leaves no probability between its bounds.")

    @property
    def support(self) -> supports.Interval:
        return _interval_of(self.distribution, "Truncated").within(self.lower, self.upper)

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
        arrays = [argument for argument, _ in self.arguments() if argument.shape]
        takes = [a.operation for a in arrays if isinstance(a.operation, structure.Take) and a.shape == arrays[0].shape]
        if arrays and len(takes) == len(arrays):
            sources = np.column_stack([take.index.ravel() for take in takes])
            _, first, layout = np.unique(sources, axis=0, return_index=True, return_inverse=True)
            if len(first) < len(sources):
                distinct = structure.broadcast(self.at(first, arrays[0].shape).log_mass(), first.shape)
                return structure.take(distinct, layout.reshape(arrays[0].shape))
        lower, upper = self._cuts()
        # A lower bound at the edge of the support cuts nothing off, and its log_cdf has no gradient.
        edge = _interval_of(self.distribution, "Truncated").lower
        if lower is not None and edge is not None:
            at_edge = lower <= edge - self.support.discrete
            lower = None if at_edge.is_constant and at_edge.value.all() else lower
        if upper is None:
            return constant(0.0) if lower is None else self.distribution.log_survival(lower)
        below_upper = self.distribution.log_cdf(upper)
        if lower is None:
            return below_upper
        return below_upper + ops.log(-ops.expm1(self.distribution.log_cdf(lower) - below_upper))

    def formula(self, x: Expr) -> Expr:
        return self.distribution.formula(x) - self.log_mass()

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        from scipy import stats

        frozen, (lower, upper) = self.distribution.frozen(stats), self._cuts()
        a, b = -np.inf if lower is None else lower.value, np.inf if upper is None else upper.value
        share = rng.random(shape)
        # Invert whichever of the two tail probabilities is small, and so accurate.
        draws = frozen.isf(frozen.sf(b) + share * (frozen.sf(a) - frozen.sf(b)))
        if np.any(far_left := frozen.sf(b) > 0.999) and hasattr(frozen, "ppf"):
            draws = np.where(far_left, frozen.ppf(frozen.cdf(a) + share * (frozen.cdf(b) - frozen.cdf(a))), draws)
        return np.asarray(draws, dtype=float)


class Restricted(Truncated):
    """The part of a distribution between two bounds, not scaled up: what is known of a censored value."""

    def log_mass(self) -> Expr:
        return constant(0.0)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        raise ValueError("A censored value is partly observed, so it has no prior to draw from.")


class Ordered(Distribution):
    """Independent draws from a distribution, sorted. The parameter's `shape` gives their number.

    The distribution's arguments must be scalars, since only then is the density n! times its own.
    """

    event_axes: ClassVar[int] = 1
    distribution: Distribution

    def __post_init__(self) -> None:
        if _interval_of(self.distribution, "Ordered").discrete or self.distribution.batch_shape:
            raise ValueError("Ordered takes a continuous distribution with scalar arguments.")

    @property
    def support(self) -> supports.Support:
        return supports.Increasing(_interval_of(self.distribution, "Ordered"))

    @property
    def event_shape(self) -> None:
        return None

    def formula(self, x: Expr) -> Expr:
        each = structure.broadcast(self.distribution.formula(x), x.shape)
        return each.sum(axis=-1) + math.lgamma(x.shape[-1] + 1)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.sort(self.distribution.map(lambda a, axes: a[..., None]).draw(rng, shape), axis=-1)


class Mixture(Distribution):
    """A draw from one of the `components`, chosen with the probabilities on the last axis of `weights`."""

    weights: Probabilities
    components: Sequence[Distribution]

    def __post_init__(self) -> None:
        if len({_interval_of(component, "Mixture").discrete for component in self.components}) != 1:
            raise ValueError("A Mixture's components must be all continuous or all discrete.")
        super().__post_init__()
        if self.weights.shape[-1] != len(self.components):
            raise ValueError(f"A Mixture of {len(self.components)} components has {self.weights.shape[-1]} weights.")

    @property
    def support(self) -> supports.Interval:
        each = [_interval_of(component, "Mixture") for component in self.components]
        lowers, uppers = [s.lower for s in each], [s.upper for s in each]
        lower = None if any(bound is None for bound in lowers) else functools.reduce(np.minimum, lowers)  # type: ignore[arg-type]
        upper = None if any(bound is None for bound in uppers) else functools.reduce(np.maximum, uppers)  # type: ignore[arg-type]
        return type(each[0])(lower, upper)

    def formula(self, x: Expr) -> Expr:
        parts = []
        for k, component in enumerate(self.components):
            inside = functools.reduce(ops.multiply, component.support.conditions(x), constant(1.0))
            # Outside its support a component's formula may be NaN, which would spoil the gradient.
            safe = ops.where(inside, x, _point_inside(_interval_of(component, "Mixture")))
            parts.append(ops.where(inside, ops.log(self.weights[..., k]) + component.formula(safe), -np.inf))
        return functools.reduce(ops.logaddexp, parts)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        labels = Categorical(p=self.weights).draw(rng, shape).astype(int)
        return np.take_along_axis(np.stack([c.draw(rng, shape) for c in self.components]), labels[None], 0)[0]


def _point_inside(interval: supports.Interval) -> Expr:
    if interval.discrete and interval.lower is not None:
        return interval.lower
    return interval.constrain(constant(0.0))[0]


class Potential(Distribution):
    """A term that is given directly as a log density."""

    log_value: Real

    def formula(self, x: Expr) -> Expr:
        return self.log_value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        raise ValueError("A potential is a bare log density, so there is no way to draw from it.")
