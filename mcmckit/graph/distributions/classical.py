"""Distributions in the forms that the Gibbs sampling literature uses: by precision, and counting from 1."""

import math
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import matrices, structure, supports
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import log_beta
from mcmckit.graph.distributions.discrete import NegativeBinomial, if_known, log_rising_of_counts
from mcmckit.graph.distributions.domains import (
    Domain,
    NonNegative,
    Positive,
    PositiveMatrix,
    Probability,
    Real,
    RealVector,
)
from mcmckit.graph.distributions.positive import Gamma, Weibull
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.elementwise import log, log_gamma, square, xlogy
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.functions import logit
from mcmckit.graph.quadratic import sum_of_squares
from mcmckit.graph.restrict import Select
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.special import LOG_ROOT_2PI

FEWEST = 1e-300
"""Stands for no successes, where their number has to be positive."""

Weights: TypeAlias = Annotated[Any, Domain("zero or more", lambda x: [(x < 0).sum(-1) < 0.5], 1)]


class Gaussian(Distribution):
    """The normal distribution, by its precision 1 / sd²."""

    mean: Real
    precision: Positive

    @property
    def sd(self) -> Expr:
        return self.precision**-0.5

    def formula(self, x: Expr) -> Expr:
        return (0.5 * log(self.precision) - LOG_ROOT_2PI) - (0.5 * self.precision) * square(x - self.mean)

    def formula_total(self, x: Expr) -> Expr:
        if self.precision.size > 1:
            return super().formula_total(x)
        residuals, precision = structure.broadcast(x - self.mean, self.batch_of(x)), self.precision.sum()
        return residuals.size * (0.5 * log(precision) - LOG_ROOT_2PI) - (0.5 * precision) * sum_of_squares(residuals)

    def log_cdf(self, x: Expr) -> Expr:
        return Normal(mean=self.mean, sd=self.sd).log_cdf(x)

    def log_survival(self, x: Expr) -> Expr:
        return Normal(mean=self.mean, sd=self.sd).log_survival(x)

    def log_between(self, lower: Expr, upper: Expr) -> Expr:
        return Normal(mean=self.mean, sd=self.sd).log_between(lower, upper)

    def frozen(self, stats: Any) -> Any:
        return stats.norm(self.mean.value, self.sd.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.mean.value + self.sd.value * rng.standard_normal(shape)


class VarianceRatio(Distribution):
    """Snedecor's F."""

    numerator_df: Positive
    denominator_df: Positive

    @property
    def support(self) -> supports.Interval:
        return supports.Interval(0, closed=False)

    def formula(self, x: Expr) -> Expr:
        a, b = self.numerator_df / 2, self.denominator_df / 2
        return ops.log_beta_density(a, b, log(a / b * x)) - log(x)

    def log_cdf(self, x: Expr) -> Expr:
        a, b = self.numerator_df / 2, self.denominator_df / 2
        return ops.log_beta_tail(a, b, log(a / b * x))

    def log_survival(self, x: Expr) -> Expr:
        a, b = self.numerator_df / 2, self.denominator_df / 2
        return ops.log_beta_tail(b, a, -log(a / b * x))

    def frozen(self, stats: Any) -> Any:
        return stats.f(self.numerator_df.value, self.denominator_df.value)


class GeneralisedGamma(Distribution):
    """A number x for which (rate × x)^power is a standard gamma variable of this shape."""

    shape: Positive
    rate: Positive
    power: Positive

    @property
    def support(self) -> supports.Interval:
        return supports.Interval(0, closed=False)

    def formula(self, x: Expr) -> Expr:
        log_standard = self.power * log(self.rate * x)
        return log(self.power) - log(x) + self.shape * log_standard - ops.exp(log_standard) - log_gamma(self.shape)

    def magnitude(self, x: Expr) -> Expr:
        return self.shape

    def large_formula(self, x: Expr) -> Expr:
        return ops.log_poisson(self.shape, (self.rate * x) ** self.power) + log(self.shape * self.power / x)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.log_gamma_cdf(self.shape, (self.rate * x) ** self.power)

    def log_survival(self, x: Expr) -> Expr:
        return ops.log_gamma_survival(self.shape, (self.rate * x) ** self.power)

    def frozen(self, stats: Any) -> Any:
        return stats.gengamma(self.shape.value, self.power.value, scale=1 / self.rate.value)


class NearZero(NamedTuple):
    """A density that tends to exp(log_factor) x^power as x falls to zero."""

    power: Expr
    log_factor: Expr


def near_zero(given: Distribution) -> NearZero | None:
    """The limiting form of a density that can be positive at zero, although its support leaves zero out."""
    match given:
        case Gamma():
            return NearZero(given.shape - 1, given.shape * log(given.rate) - log_gamma(given.shape))
        case Weibull():
            return NearZero(given.shape - 1, log(given.shape) - given.shape * log(given.scale))
        case GeneralisedGamma():
            order = given.shape * given.power
            return NearZero(order - 1, log(given.power) + order * log(given.rate) - log_gamma(given.shape))
        case VarianceRatio():
            a, b = given.numerator_df / 2, given.denominator_df / 2
            return NearZero(a - 1, a * log(a / b) - log_beta(a, b))
    return None


class IncludingZero(Distribution):
    """A distribution that `near_zero` knows, with the limit of its density as the density at zero."""

    distribution: Distribution

    @property
    def support(self) -> supports.Interval:
        return supports.Interval(0)

    def formula(self, x: Expr) -> Expr:
        limit = near_zero(self.distribution)
        assert limit is not None
        at_zero = ops.where(limit.power == 0, limit.log_factor, ops.where(limit.power > 0, -np.inf, np.inf))
        return ops.where(x == 0, at_zero, self.distribution.formula(ops.where(x == 0, 1.0, x)))

    def log_cdf(self, x: Expr) -> Expr:
        return self.distribution.log_cdf(x)

    def log_survival(self, x: Expr) -> Expr:
        return self.distribution.log_survival(x)

    def frozen(self, stats: Any) -> Any:
        return self.distribution.frozen(stats)


class NoncentralT(Distribution):
    """scale × (z + shift) / s, where z is standard normal and df × s² is chi-squared.

    With t = x / scale and m = t × shift / √(df + t²), the density holds ∫ y^df exp(-(y - m)² / 2) dy over y > 0.
    That is summed by the trapezoid rule in log y, about its peak.
    """

    df: Positive
    shift: Real
    scale: Positive

    def formula(self, x: Expr) -> Expr:
        df, t = self.df, x / self.scale
        spread = df + square(t)
        log_integral = self._log_integral(df + 1, t * self.shift / ops.sqrt(spread))
        normaliser = math.log(2) + df / 2 * log(df / 2) - log_gamma(df / 2) - LOG_ROOT_2PI - log(self.scale)
        return normaliser - (df + 1) / 2 * log(spread) - df * square(self.shift) / (2 * spread) + log_integral

    @staticmethod
    def _log_integral(order: Expr, m: Expr) -> Expr:
        peak = (m + ops.sqrt(square(m) + 4 * order)) / 2
        width = (square(peak) + order) ** -0.5
        # The left tail is the long one, so the points spread out there.
        even = np.arange(-30, 25) / 3
        stretch = np.exp(-even / 2 - 1)
        steps = width[..., None] * (even - stretch)
        rise = peak[..., None] * ops.expm1(steps)
        heights = ops.exp(order[..., None] * steps - rise * ((peak - m)[..., None] + rise / 2))
        area = width * (heights * (1 + stretch / 2) / 3).sum(axis=-1)
        return order * log(peak) - square(peak - m) / 2 + log(area)

    def frozen(self, stats: Any) -> Any:
        return stats.nct(self.df.value, self.shift.value, scale=self.scale.value)


class Failures(Distribution):
    """The negative binomial, as the number of failures before a number of `successes`, each of chance `p`."""

    p: Probability
    successes: NonNegative

    @property
    def support(self) -> supports.Integers:
        return supports.Integers(0)

    def formula(self, x: Expr) -> Expr:
        # Γ(x + r) / Γ(r), with its first factor r apart, so that no successes make a point mass at zero.
        successes, any_failed = self.successes, x > 0
        rising = xlogy(any_failed, successes) + log_rising_of_counts(successes + 1, x - any_failed)
        return rising - log_gamma(x + 1) + xlogy(successes, self.p) + xlogy(x, 1 - self.p)

    def magnitude(self, x: Expr) -> Expr:
        return if_known(x)

    def large_formula(self, x: Expr) -> Expr:
        shape = np.maximum(self.successes, FEWEST)
        by_mean = NegativeBinomial(mean=shape * (1 - self.p) / self.p, shape=shape).large_formula(x)
        return ops.where(self.successes > 0, by_mean, self.formula(x))

    def log_cdf(self, x: Expr) -> Expr:
        inside = ops.log_beta_tail(self.successes, x + 1, logit(self.p))
        return ops.where(x < 0, -np.inf, ops.where(self.successes > 0, inside, 0.0))

    def log_survival(self, x: Expr) -> Expr:
        inside = ops.log_beta_tail(x + 1, self.successes, -logit(self.p))
        return ops.where(x < 0, 0.0, ops.where(self.successes > 0, inside, -np.inf))

    def frozen(self, stats: Any) -> Any:
        return stats.nbinom(np.maximum(self.successes.value, FEWEST), self.p.value)


class Choice(Distribution):
    """One of 1, 2, ..., in proportion to the `weights` on the last axis. They may be known to be `normalised`."""

    weights: Weights
    normalised: bool = False

    @property
    def support(self) -> supports.Integers:
        return supports.Integers(1, self.weights.shape[-1])

    def argument_conditions(self) -> list[Expr]:
        return [] if self.normalised else super().argument_conditions()

    def formula(self, x: Expr) -> Expr:
        weights = self.weights
        starts = np.broadcast_to(structure.positions(weights.shape)[..., 0], self.batch_of(x))
        select = Select(starts.ravel(), np.arange(weights.shape[-1]))
        place = structure.broadcast((starts - 1) + x, starts.shape)
        chosen = select(log(weights), place) if weights.is_constant else log(select(weights, place))
        return chosen if self.normalised else chosen - log(weights.sum(axis=-1))

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        totals = np.cumsum(self.weights.value, axis=-1)
        return 1.0 + (rng.random((*shape, 1)) * totals[..., -1:] >= totals[..., :-1]).sum(axis=-1)


class Certain(Distribution):
    """A whole number that always equals `value`. To observe one is to constrain the unknowns in it."""

    value: Real

    @property
    def support(self) -> supports.Integers:
        return supports.Integers(self.value, self.value)

    def formula(self, x: Expr) -> Expr:
        return constant(0.0)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.broadcast_to(self.value.value, shape)


class MultivariateT(Distribution):
    """A normal vector with this `precision`, divided by the root of a chi-squared variable over its `df`."""

    event_axes: ClassVar[int] = 1
    loc: RealVector
    precision: PositiveMatrix
    df: Positive

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.precision) != self.loc.shape[-1]:
            raise ValueError(f"MultivariateT's loc has shape {self.loc.shape}, but its matrix {self.precision.shape}.")

    @property
    def support(self) -> supports.Support:
        return supports.Vectors()

    @property
    def event_shape(self) -> Shape:
        return self.loc.shape[-1:]

    def formula(self, x: Expr) -> Expr:
        factor, residuals, df = matrices.cholesky(self.precision), x - self.loc, self.df
        size = len(factor)
        distance = square((residuals.reshape(-1, size) @ factor).reshape(residuals.shape)).sum(axis=-1)
        normaliser = ops.log_rising(df / 2, size / 2) - size / 2 * log(math.pi * df)
        return normaliser + log(matrices.diagonal(factor)).sum() - (df + size) / 2 * ops.log1p(distance / df)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        factor = np.linalg.cholesky(np.linalg.inv(self.precision.value))
        spread = np.sqrt(self.df.value / rng.chisquare(self.df.value, shape[:-1]))
        return self.loc.value + spread[..., None] * (factor @ rng.standard_normal((*shape, 1)))[..., 0]
