"""Distributions between two bounds."""

from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.distributions.base import FLOATS, Distribution
from mcmckit.graph.distributions.domains import Positive, Real
from mcmckit.graph.elementwise import log, log1p, log_gamma, xlogy
from mcmckit.graph.expression import Expr
from mcmckit.graph.supports import Interval
from mcmckit.numerics.arrays import Array, Shape


class Uniform(Distribution):
    """Equal density between two bounds.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Uniform(lower=0, upper=4)
    >>> mk.exp(prior.log_density([1, 5])).value.round(3).tolist()
    [0.25, 0.0]
    """

    lower: Real
    upper: Real

    def __post_init__(self) -> None:
        super().__post_init__()
        ordered = self.lower < self.upper
        if ordered.is_constant and not ordered.value.all():
            raise ValueError(f"Uniform's lower must be below its upper, but it is {self}.")

    @property
    def support(self) -> Interval:
        return Interval(self.lower, self.upper)

    def formula(self, x: Expr) -> Expr:
        return -log(self.upper - self.lower)

    def log_cdf(self, x: Expr) -> Expr:
        return log((x - self.lower) / (self.upper - self.lower))

    def log_survival(self, x: Expr) -> Expr:
        return log((self.upper - x) / (self.upper - self.lower))

    def frozen(self, stats: Any) -> Any:
        return stats.uniform(self.lower.value, self.upper.value - self.lower.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.lower.value + (self.upper.value - self.lower.value) * rng.random(shape)


def log_beta(a: Expr, b: Expr) -> Expr:
    """The log of the beta function, accurate however far apart its arguments are."""
    small, large = np.minimum(a, b), np.maximum(a, b)
    return log_gamma(small) - ops.log_rising(large, small)


def log_odds(p: Expr) -> Expr:
    """The logit, with the digits of a tiny p kept."""
    return p.arguments[0] if p.operation is ops.sigmoid else log(p) - log1p(-p)


class Beta(Distribution):
    """The beta distribution, with mean alpha / (alpha + beta).

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Beta(alpha=2, beta=3)
    >>> mk.exp(prior.log_density([0.2, 0.5])).value.round(3).tolist()
    [1.536, 1.5]
    """

    alpha: Positive
    beta: Positive

    @property
    def support(self) -> Interval:
        return Interval(0, 1)

    def formula(self, x: Expr) -> Expr:
        normaliser = log_gamma(self.alpha + self.beta) - log_gamma(self.alpha) - log_gamma(self.beta)
        return xlogy(self.alpha - 1, x) + xlogy(self.beta - 1, 1 - x) + normaliser

    def magnitude(self, x: Expr) -> Expr:
        return self.alpha + self.beta

    def large_formula(self, x: Expr) -> Expr:
        return ops.log_beta_density(self.alpha, self.beta, log_odds(x)) - log(x) - log1p(-x)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.log_beta_tail(self.alpha, self.beta, log_odds(x))

    def log_survival(self, x: Expr) -> Expr:
        return ops.log_beta_tail(self.beta, self.alpha, -log_odds(x))

    def expectation(self) -> Array:
        return self.alpha.value / (self.alpha.value + self.beta.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        # With a small shape, draws round to 0 or 1, where the density is infinite.
        return np.clip(rng.beta(self.alpha.value, self.beta.value, shape), FLOATS.tiny, 1 - FLOATS.epsneg)
