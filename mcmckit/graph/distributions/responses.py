"""Distributions of ratings, of counts with too many or too few zeros, and of skewed response times."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated, interval_of
from mcmckit.graph.distributions.domains import Domain, Positive, Probability, Real
from mcmckit.graph.distributions.positive import LogNormal
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.structure import pick
from mcmckit.graph.supports import Integers, Interval, every
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.special import LOG_ROOT_2PI

Rising: TypeAlias = Annotated[
    Any, Domain("a rising vector", lambda x: [every(x[..., :-1] < x[..., 1:])] if x.shape[-1] > 1 else [], 1)
]


class OrderedLogistic(Distribution):
    """A rating 0, 1, ..., for which P(rating ≤ k) = sigmoid(thresholds[k] - predictor) (McCullagh 1980).

    Examples
    --------
    >>> import mcmckit as mk
    >>> np.exp(mk.OrderedLogistic(predictor=0, thresholds=[0, 2]).log_density([0, 1, 2]).value).round(2)
    array([0.5 , 0.38, 0.12])
    """

    predictor: Real
    thresholds: Rising

    @property
    def support(self) -> Integers:
        return Integers(0, self.thresholds.shape[-1])

    def _log_widths(self) -> Expr:
        return ops.log(-ops.expm1(self.thresholds[..., :-1] - self.thresholds[..., 1:]))

    def formula(self, x: Expr) -> Expr:
        # sigmoid(b) - sigmoid(a) is sigmoid(b) sigmoid(-a) (1 - exp(a - b)), in which nothing cancels.
        top = self.thresholds.shape[-1]
        above, below = (pick(self.thresholds, np.minimum(np.maximum(k, 0), top - 1)) for k in (x, x - 1))
        result = -ops.where(x < top, ops.softplus(self.predictor - above), 0.0)
        result -= ops.where(x > 0, ops.softplus(below - self.predictor), 0.0)
        if top == 1:
            return result
        width = pick(self._log_widths(), np.minimum(np.maximum(x - 1, 0), top - 2))
        return result + ops.where((x > 0) * (x < top), width, 0.0)

    def formula_total(self, x: Expr) -> Expr:
        if not x.is_constant or self.thresholds.ndim > 1 or self.predictor.shape != x.shape:
            return super().formula_total(x)
        # Known ratings are gathered by category, so that each threshold meets only the rows on its two sides.
        predictor, top, total = self.predictor.ravel(), len(self.thresholds), constant(0.0)
        for rating in range(top + 1):
            if (rows := np.flatnonzero(x.value == rating)).size:
                own = predictor[rows]
                if rating < top:
                    total -= ops.softplus(own - self.thresholds[rating]).sum()
                if rating > 0:
                    total -= ops.softplus(self.thresholds[rating - 1] - own).sum()
                if 0 < rating < top:
                    total += rows.size * self._log_widths()[rating - 1]
        return total

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        latent = self.predictor.value + rng.logistic(size=shape)
        return (latent[..., None] > self.thresholds.value).sum(axis=-1).astype(float)


class ZeroInflated(Distribution):
    """Zero with the chance `zero`, and otherwise a count from `distribution`, which may be zero too (Lambert 1992).

    Examples
    --------
    >>> import mcmckit as mk
    >>> np.exp(mk.ZeroInflated(distribution=mk.Poisson(rate=1), zero=0.5).log_density([0, 1]).value).round(3)
    array([0.684, 0.184])
    """

    distribution: Distribution
    zero: Probability

    def __post_init__(self) -> None:
        counts = interval_of(self.distribution, type(self).__name__)
        if not counts.discrete or counts.lower is None or not counts.lower.is_constant or counts.lower.value.any():
            raise ValueError(f"{type(self).__name__} takes a distribution of counts from 0, not {self.distribution}.")
        super().__post_init__()

    @property
    def support(self) -> Interval:
        return interval_of(self.distribution, type(self).__name__)

    def _log_weight(self) -> Expr:
        """The log of what multiplies the probability of each count above zero."""
        return ops.log(1 - self.zero)

    def _with_zeros(self, x: Expr, plain: Expr) -> Expr:
        counted = self._log_weight() + plain
        return ops.where(x == 0, ops.logaddexp(ops.log(self.zero), counted), counted)

    def formula(self, x: Expr) -> Expr:
        return self._with_zeros(x, self.distribution.formula(x))

    def accurate_formula(self, x: Expr) -> Expr:
        return self._with_zeros(x, self.distribution.accurate_formula(x))

    def log_survival(self, x: Expr) -> Expr:
        return ops.where(x < 0, 0.0, self._log_weight() + self.distribution.log_survival(x))

    def log_cdf(self, x: Expr) -> Expr:
        return ops.log_complement(self.log_survival(x))

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.where(rng.random(shape) < self.zero.value, 0.0, self.distribution.draw(rng, shape))


class Hurdle(ZeroInflated):
    """Zero with the chance `zero`, and otherwise a count from `distribution` that is above zero (Mullahy 1986).

    Examples
    --------
    >>> import mcmckit as mk
    >>> np.exp(mk.Hurdle(distribution=mk.Poisson(rate=1), zero=0.5).log_density([0, 1]).value).round(3)
    array([0.5  , 0.291])
    """

    def _log_weight(self) -> Expr:
        return ops.log(1 - self.zero) - ops.log(-ops.expm1(self.distribution.formula(constant(0.0))))

    def _with_zeros(self, x: Expr, plain: Expr) -> Expr:
        return ops.where(x == 0, ops.log(self.zero), self._log_weight() + plain)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        # Most counts clear the hurdle at once, which spares them the costly mass of a truncation.
        counts = self.distribution.draw(rng, shape)
        if (again := np.flatnonzero(counts == 0)).size:
            counts.flat[again] = Truncated(distribution=self.distribution.at(again, shape), lower=1).draw(
                rng, again.shape
            )
        return np.where(rng.random(shape) < self.zero.value, 0.0, counts)


class ExGaussian(Distribution):
    """A normal number with mean `mu` and sd `sigma`, plus an exponential one with mean `tau`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.ExGaussian(mu=0.4, sigma=0.05, tau=0.2).log_density([0.4, 1.0]).value.round(2)
    array([ 0.73, -1.36])
    """

    mu: Real
    sigma: Positive
    tau: Positive

    def _log_lag(self, x: Expr) -> Expr:
        """The log of tau times the density, which is also how far the distribution function lags the normal's."""
        z, ratio = (x - self.mu) / self.sigma, self.sigma / self.tau
        # Far in the normal's tail the two terms would cancel, so there its asymptotic series takes their place.
        small = 1 / ops.square(z - ratio)
        series = 0.5 * (ops.log(small) - ops.square(z)) - LOG_ROOT_2PI - small * (1 - small * (2.5 - small * 37 / 3))
        return ops.where(z - ratio < -50, series, ratio * (0.5 * ratio - z) + ops.log_normal_cdf(z - ratio))

    def formula(self, x: Expr) -> Expr:
        return self._log_lag(x) - ops.log(self.tau)

    def log_cdf(self, x: Expr) -> Expr:
        normal = ops.log_normal_cdf((x - self.mu) / self.sigma)
        return normal + ops.log_complement(self._log_lag(x) - normal)

    def log_survival(self, x: Expr) -> Expr:
        return ops.logaddexp(ops.log_normal_cdf((self.mu - x) / self.sigma), self._log_lag(x))

    def expectation(self) -> Array:
        return self.mu.value + self.tau.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.normal(self.mu.value, self.sigma.value, shape) + rng.exponential(self.tau.value, shape)


class ShiftedLogNormal(Distribution):
    """`shift`, plus a number whose logarithm is normal.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.ShiftedLogNormal(log_mean=0, log_sd=1, shift=0.3).log_density([0.2, 1.3]).value.round(3)
    array([  -inf, -0.919])
    """

    log_mean: Real
    log_sd: Positive
    shift: Real

    @property
    def support(self) -> Interval:
        return Interval(self.shift, closed=False)

    @property
    def _excess(self) -> LogNormal:
        return LogNormal(log_mean=self.log_mean, log_sd=self.log_sd)

    def formula(self, x: Expr) -> Expr:
        return self._excess.formula(x - self.shift)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.where(x > self.shift, self._excess.log_cdf(x - self.shift), -np.inf)

    def log_survival(self, x: Expr) -> Expr:
        return ops.where(x > self.shift, self._excess.log_survival(x - self.shift), 0.0)

    def expectation(self) -> Array:
        return self.shift.value + self._excess.expectation()

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.shift.value + self._excess.draw(rng, shape)
