"""Distributions on the whole real line."""

import math
from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.domains import Bound, Positive, Real
from mcmckit.graph.elementwise import exp, log, log1p, square
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.quadratic import sum_of_squares
from mcmckit.graph.supports import Interval
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.special import LOG_ROOT_2PI

LOG_2 = math.log(2)


class Flat(Distribution):
    """An improper prior: log density 0 between the bounds, which may be absent or depend on unknowns.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.Flat(lower=0).log_density([-1, 100]).value.tolist()
    [-inf, 0.0]
    """

    lower: Bound = None
    upper: Bound = None

    @property
    def support(self) -> Interval:
        return Interval(self.lower, self.upper)

    def formula(self, x: Expr) -> Expr:
        return constant(0.0)

    def frozen(self, stats: Any) -> Any:
        raise ValueError("A Flat prior is improper, so there is no way to draw from it: give a proper prior.")


class _Symmetric(Distribution):
    """A shifted and scaled form of a standard distribution that is symmetric about zero."""

    def standardised(self, x: Expr) -> Expr:
        raise NotImplementedError

    def standard_log_cdf(self, z: Expr) -> Expr:
        raise NotImplementedError

    def log_cdf(self, x: Expr) -> Expr:
        return self.standard_log_cdf(self.standardised(x))

    def log_survival(self, x: Expr) -> Expr:
        return self.standard_log_cdf(-self.standardised(x))

    def log_tails(self, lower: Expr, upper: Expr) -> tuple[Expr, Expr]:
        low, high = self.standardised(lower), self.standardised(upper)
        mirror = -low < high
        outer, inner = ops.where(mirror, -low, high), ops.where(mirror, -high, low)
        return self.standard_log_cdf(outer), self.standard_log_cdf(inner)


class Normal(_Symmetric):
    """The normal distribution, by its standard deviation.

    Examples
    --------
    >>> Normal(mean=0, sd=5)
    Normal(mean=0, sd=5)
    """

    mean: Real
    sd: Positive

    def formula(self, x: Expr) -> Expr:
        return -0.5 * square((x - self.mean) / self.sd) - (log(self.sd) + LOG_ROOT_2PI)

    def formula_total(self, x: Expr) -> Expr:
        batch = self.batch_of(x)
        residuals = structure.broadcast(x - self.mean, batch)
        if self.sd.size == 1:
            squares = sum_of_squares(residuals) / square(self.sd.sum())
        elif self.sd.operation is ops.sqrt:
            squares = (square(residuals) / self.sd.arguments[0]).sum()
        else:
            squares = sum_of_squares(residuals / self.sd)
        return -0.5 * squares - structure.broadcast(log(self.sd), batch).sum() - residuals.size * LOG_ROOT_2PI

    def standardised(self, x: Expr) -> Expr:
        return (x - self.mean) / self.sd

    def standard_log_cdf(self, z: Expr) -> Expr:
        return ops.log_normal_cdf(z)

    def frozen(self, stats: Any) -> Any:
        return stats.norm(self.mean.value, self.sd.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.normal(self.mean.value, self.sd.value, shape)


class StudentT(_Symmetric):
    """Student's t with `df` degrees of freedom. Its sd is scale √(df / (df - 2)).

    Examples
    --------
    >>> import mcmckit as mk
    >>> noise = mk.StudentT(df=4, loc=0, scale=1)
    >>> mk.exp(noise.log_density([0, 3])).value.round(3).tolist()
    [0.375, 0.02]
    """

    df: Positive
    loc: Real
    scale: Positive

    def standardised(self, x: Expr) -> Expr:
        return (x - self.loc) / self.scale

    def _log_peak(self) -> Expr:
        return ops.log_rising(self.df / 2, 0.5) - 0.5 * log(math.pi * self.df)

    def formula(self, x: Expr) -> Expr:
        return self._log_peak() - log(self.scale) - (self.df + 1) / 2 * log1p(square(self.standardised(x)) / self.df)

    def standard_log_cdf(self, z: Expr) -> Expr:
        # Each tail holds half of a beta probability. That form has no slope at z = 0, so the tangent stands in.
        log_tail = ops.log_beta_tail(self.df / 2, 0.5, log(self.df) - 2 * log(abs(z))) - LOG_2
        tangent = 2 * exp(self._log_peak()) * z - LOG_2
        return ops.where(z < 0, log_tail, ops.where(z == 0, tangent, log1p(-exp(log_tail))))

    def frozen(self, stats: Any) -> Any:
        return stats.t(self.df.value, self.loc.value, self.scale.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.loc.value + self.scale.value * rng.standard_t(self.df.value, shape)


class _Located(_Symmetric):
    loc: Real
    scale: Positive

    def standardised(self, x: Expr) -> Expr:
        return (x - self.loc) / self.scale


class Cauchy(_Located):
    """The Cauchy distribution, which is Student's t with one degree of freedom.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Cauchy(loc=0, scale=1)
    >>> mk.exp(prior.log_density([0, 3])).value.round(3).tolist()
    [0.318, 0.032]
    """

    def formula(self, x: Expr) -> Expr:
        return -log(math.pi * self.scale) - log1p(square(self.standardised(x)))

    def standard_log_cdf(self, z: Expr) -> Expr:
        # The tail beyond z holds arctan(1 / z) / π.
        far = abs(z) > 1
        share = ops.arctan(ops.where(far, 1 / z, z)) / math.pi
        return ops.where(z < -1, log(-share), log1p(ops.where(far, -share, share - 0.5)))

    def frozen(self, stats: Any) -> Any:
        return stats.cauchy(self.loc.value, self.scale.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.loc.value + self.scale.value * rng.standard_cauchy(shape)


class Laplace(_Located):
    """The double exponential distribution.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Laplace(loc=0, scale=1)
    >>> mk.exp(prior.log_density([0, 3])).value.round(3).tolist()
    [0.5, 0.025]
    """

    def formula(self, x: Expr) -> Expr:
        return -log(2 * self.scale) - abs(x - self.loc) / self.scale

    def standard_log_cdf(self, z: Expr) -> Expr:
        return ops.where(z < 0, z - LOG_2, log1p(-0.5 * exp(-z)))

    def frozen(self, stats: Any) -> Any:
        return stats.laplace(self.loc.value, self.scale.value)


class Logistic(_Located):
    """The logistic distribution, whose cumulative distribution function is a sigmoid.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Logistic(loc=0, scale=1)
    >>> mk.exp(prior.log_density([0, 3])).value.round(3).tolist()
    [0.25, 0.045]
    """

    def formula(self, x: Expr) -> Expr:
        z = self.standardised(x)
        return z - 2 * ops.softplus(z) - log(self.scale)

    def standard_log_cdf(self, z: Expr) -> Expr:
        return -ops.softplus(-z)

    def frozen(self, stats: Any) -> Any:
        return stats.logistic(self.loc.value, self.scale.value)
