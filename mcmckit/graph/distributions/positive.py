"""Distributions of positive numbers."""

from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure
from mcmckit.graph.distributions.base import FLOATS, Distribution
from mcmckit.graph.distributions.domains import Positive, Real
from mcmckit.graph.distributions.unbounded import LOG_2, Cauchy, Normal, StudentT
from mcmckit.graph.elementwise import exp, log, log1p, log_gamma, log_poisson
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.supports import Interval
from mcmckit.numerics.arrays import Array, Shape


class _Half(Distribution):
    """The absolute value of a draw from a distribution that is symmetric about zero."""

    @property
    def whole(self) -> Distribution:
        raise NotImplementedError

    @property
    def support(self) -> Interval:
        return Interval(0)

    def formula(self, x: Expr) -> Expr:
        return self.whole.formula(x) + LOG_2

    def log_survival(self, x: Expr) -> Expr:
        return self.whole.log_survival(x) + LOG_2

    def log_cdf(self, x: Expr) -> Expr:
        return self.log_between(constant(0.0), x)

    def log_between(self, lower: Expr, upper: Expr) -> Expr:
        return self.whole.log_between(lower, upper) + LOG_2

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.abs(self.whole.draw(rng, shape))


class HalfNormal(_Half):
    """The positive half of a normal distribution with mean 0 and this sd.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.HalfNormal(sd=2)
    >>> mk.exp(prior.log_density([-1, 1])).value.round(3).tolist()
    [0.0, 0.352]
    """

    sd: Positive

    @property
    def whole(self) -> Distribution:
        return Normal(mean=0, sd=self.sd)

    def expectation(self) -> Array:
        return self.sd.value * np.sqrt(2 / np.pi)


class HalfCauchy(_Half):
    """The positive half of a Cauchy distribution centred on 0.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.HalfCauchy(scale=2)
    >>> mk.exp(prior.log_density([-1, 1])).value.round(3).tolist()
    [0.0, 0.255]
    """

    scale: Positive

    @property
    def whole(self) -> Distribution:
        return Cauchy(loc=0, scale=self.scale)


class HalfStudentT(_Half):
    """The positive half of a Student's t centred on 0.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.HalfStudentT(df=3, scale=2)
    >>> mk.exp(prior.log_density([-1, 1])).value.round(3).tolist()
    [0.0, 0.313]
    """

    df: Positive
    scale: Positive

    @property
    def whole(self) -> Distribution:
        return StudentT(df=self.df, loc=0, scale=self.scale)


class _AboveZero(Distribution):
    @property
    def support(self) -> Interval:
        return Interval(0, closed=False)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        # Half of the draws from Gamma(0.001, 0.001) are too small for a float, and 0 is outside the support.
        with np.errstate(divide="ignore", over="ignore"):
            return np.clip(self._draw(rng, shape), FLOATS.tiny, FLOATS.max)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return super().draw(rng, shape)


class LogNormal(_AboveZero):
    """A positive number whose logarithm is normal, with this mean and sd.

    Examples
    --------
    >>> import mcmckit as mk
    >>> latency = mk.LogNormal(log_mean=0, log_sd=0.5)
    >>> mk.exp(latency.log_density([1, 2])).value.round(3).tolist()
    [0.798, 0.153]
    """

    log_mean: Real
    log_sd: Positive

    @property
    def _of_log(self) -> Normal:
        return Normal(mean=self.log_mean, sd=self.log_sd)

    def formula(self, x: Expr) -> Expr:
        return self._of_log.formula(log(x)) - log(x)

    def formula_total(self, x: Expr) -> Expr:
        return self._of_log.formula_total(log(x)) - structure.broadcast(log(x), self.batch_of(x)).sum()

    def log_cdf(self, x: Expr) -> Expr:
        return self._of_log.log_cdf(log(x))

    def log_survival(self, x: Expr) -> Expr:
        return self._of_log.log_survival(log(x))

    def log_between(self, lower: Expr, upper: Expr) -> Expr:
        return self._of_log.log_between(log(lower), log(upper))

    def frozen(self, stats: Any) -> Any:
        return stats.lognorm(self.log_sd.value, scale=np.exp(self.log_mean.value))

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.lognormal(self.log_mean.value, self.log_sd.value, shape)


class Exponential(Distribution):
    """The exponential distribution, with mean 1 / rate.

    Examples
    --------
    >>> import mcmckit as mk
    >>> interval = mk.Exponential(rate=2)
    >>> mk.exp(interval.log_density([0.5, 1])).value.round(3).tolist()
    [0.736, 0.271]
    """

    rate: Positive

    @property
    def support(self) -> Interval:
        return Interval(0)

    def formula(self, x: Expr) -> Expr:
        return log(self.rate) - self.rate * x

    def log_cdf(self, x: Expr) -> Expr:
        return log(-ops.expm1(-self.rate * x))

    def log_survival(self, x: Expr) -> Expr:
        return -self.rate * x

    def frozen(self, stats: Any) -> Any:
        return stats.expon(scale=1 / self.rate.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.exponential(1 / self.rate.value, shape)


class Gamma(_AboveZero):
    """The gamma distribution, with mean shape / rate.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Gamma(shape=2, rate=0.5)
    >>> mk.exp(prior.log_density([1, 4])).value.round(3).tolist()
    [0.152, 0.135]
    """

    shape: Positive
    rate: Positive

    def formula(self, x: Expr) -> Expr:
        return (self.shape * log(self.rate) - log_gamma(self.shape)) + (self.shape - 1) * log(x) - self.rate * x

    def magnitude(self, x: Expr) -> Expr:
        return self.shape

    def large_formula(self, x: Expr) -> Expr:
        return log_poisson(self.shape, self.rate * x) + log(self.shape) - log(x)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.log_gamma_cdf(self.shape, self.rate * x)

    def log_survival(self, x: Expr) -> Expr:
        return ops.log_gamma_survival(self.shape, self.rate * x)

    def frozen(self, stats: Any) -> Any:
        return stats.gamma(self.shape.value, scale=1 / self.rate.value)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.gamma(self.shape.value, 1 / self.rate.value, shape)


class InverseGamma(_AboveZero):
    """A number whose reciprocal is gamma, with this shape and a rate of `scale`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.InverseGamma(shape=3, scale=2)
    >>> mk.exp(prior.log_density([0.5, 2])).value.round(3).tolist()
    [1.172, 0.092]
    """

    shape: Positive
    scale: Positive

    def formula(self, x: Expr) -> Expr:
        return (self.shape * log(self.scale) - log_gamma(self.shape)) - (self.shape + 1) * log(x) - self.scale / x

    def magnitude(self, x: Expr) -> Expr:
        return self.shape

    def large_formula(self, x: Expr) -> Expr:
        return log_poisson(self.shape, self.scale / x) + log(self.shape) - log(x)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.log_gamma_survival(self.shape, self.scale / x)

    def log_survival(self, x: Expr) -> Expr:
        return ops.log_gamma_cdf(self.shape, self.scale / x)

    def frozen(self, stats: Any) -> Any:
        return stats.invgamma(self.shape.value, scale=self.scale.value)


class Weibull(_AboveZero):
    """The distribution whose survival function is exp(-(x / scale)^shape).

    Examples
    --------
    >>> import mcmckit as mk
    >>> latency = mk.Weibull(shape=2, scale=1)
    >>> mk.exp(latency.log_density([0.5, 2])).value.round(3).tolist()
    [0.779, 0.073]
    """

    shape: Positive
    scale: Positive

    def formula(self, x: Expr) -> Expr:
        log_ratio = log(x) - log(self.scale)
        return log(self.shape) - log(x) + self.shape * log_ratio - exp(self.shape * log_ratio)

    def log_cdf(self, x: Expr) -> Expr:
        log_hazard = self.shape * (log(x) - log(self.scale))
        return ops.where(log_hazard < -40, log_hazard, log(-ops.expm1(-exp(log_hazard))))

    def log_survival(self, x: Expr) -> Expr:
        return -exp(self.shape * (log(x) - log(self.scale)))

    def frozen(self, stats: Any) -> Any:
        return stats.weibull_min(self.shape.value, scale=self.scale.value)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.scale.value * rng.weibull(self.shape.value, shape)


class Pareto(Distribution):
    """The distribution whose survival function is (minimum / x)^shape.

    Examples
    --------
    >>> import mcmckit as mk
    >>> size = mk.Pareto(shape=2, minimum=1)
    >>> mk.exp(size.log_density([0.5, 2])).value.round(3).tolist()
    [0.0, 0.25]
    """

    shape: Positive
    minimum: Positive

    @property
    def support(self) -> Interval:
        return Interval(self.minimum)

    def formula(self, x: Expr) -> Expr:
        return log(self.shape) + self.shape * log(self.minimum) - (self.shape + 1) * log(x)

    def magnitude(self, x: Expr) -> Expr:
        return self.shape

    def large_formula(self, x: Expr) -> Expr:
        return log(self.shape) - log(x) + self.log_survival(x)

    def log_cdf(self, x: Expr) -> Expr:
        return log(-ops.expm1(self.log_survival(x)))

    def log_survival(self, x: Expr) -> Expr:
        return -self.shape * log1p((x - self.minimum) / self.minimum)

    def frozen(self, stats: Any) -> Any:
        return stats.pareto(self.shape.value, scale=self.minimum.value)
