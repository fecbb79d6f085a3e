"""Distributions of whole numbers."""

from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure
from mcmckit.graph.distributions.base import (
    Count,
    Distribution,
    NonNegative,
    Positive,
    Probabilities,
    Probability,
    Real,
)
from mcmckit.graph.distributions.continuous import log_beta
from mcmckit.graph.elementwise import log, log_gamma, xlogy
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.supports import Integers
from mcmckit.numerics.arrays import Array, Shape


def _log_choose(n: Expr, k: Expr) -> Expr:
    return log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)


def _probit_of(p: Expr) -> Expr | None:
    is_probit = p.operation is ops.exp and p.arguments[0].operation is ops.log_normal_cdf
    return p.arguments[0].arguments[0] if is_probit else None


def _log_chances(p: Expr) -> tuple[Expr, Expr] | None:
    """log p and log(1 - p) for a probit or a complementary log-log link, accurate where p rounds to 1."""
    if (score := _probit_of(p)) is not None:
        return p.arguments[0], ops.log_normal_cdf(-score)
    if p.operation is ops.negative and p.arguments[0].operation is ops.expm1:
        (log_failure,) = p.arguments[0].arguments
        if log_failure.operation is ops.negative and log_failure.arguments[0].operation is ops.exp:
            return log(p), log_failure
    return None


class _Trials(Distribution):
    """Trials whose chance of success is given as `p`, or as its `logit`."""

    p: Probability = None
    logit: Real = None

    def __post_init__(self) -> None:
        if (self.p is None) == (self.logit is None):
            raise ValueError(f"{type(self).__name__} takes either p or logit.")
        super().__post_init__()

    @property
    def chance(self) -> Expr:
        return ops.sigmoid(self.logit) if self.p is None else self.p

    def argument_conditions(self) -> list[Expr]:
        conditions = super().argument_conditions()
        # The first two hold `p` between 0 and 1, as these links do already.
        return conditions[2:] if self.p is not None and _log_chances(self.p) else conditions

    def _log_chance(self, successes: Expr, trials: Expr) -> Expr:
        p = self.chance
        if p.operation is ops.sigmoid or self.p is None:
            logit = self.logit if self.p is None else p.arguments[0]
            return successes * logit - trials * ops.softplus(logit)
        if (score := _probit_of(p)) is not None and trials.is_constant and (trials.value == 1).all():
            return ops.log_normal_cdf((2 * successes - 1) * score)
        if logs := _log_chances(p):
            return successes * logs[0] + (trials - successes) * logs[1]
        return xlogy(successes, p) + xlogy(trials - successes, 1 - p)


class Bernoulli(_Trials):
    """1 with probability `p`, and otherwise 0. Give `p` or its `logit`."""

    @property
    def support(self) -> Integers:
        return Integers(0, 1)

    def formula(self, x: Expr) -> Expr:
        return self._log_chance(x, constant(1.0))

    def frozen(self, stats: Any) -> Any:
        return stats.bernoulli(self.chance.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.binomial(1, self.chance.value, shape).astype(float)


class Binomial(_Trials):
    """The number of successes in `n` trials. Give `p` or its `logit`."""

    n: Count

    @property
    def support(self) -> Integers:
        return Integers(0, self.n)

    def formula(self, x: Expr) -> Expr:
        return _log_choose(self.n, x) + self._log_chance(x, self.n)

    def log_cdf(self, x: Expr) -> Expr:
        inside = ops.log_beta_cdf(np.maximum(self.n - x, 1), np.maximum(x + 1, 1), 1 - self.chance)
        return ops.where(x < 0, -np.inf, ops.where(x < self.n, inside, 0.0))

    def frozen(self, stats: Any) -> Any:
        return stats.binom(self.n.value.astype(int), self.chance.value)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.binomial(self.n.value.astype(int), self.chance.value, shape).astype(float)


class BetaBinomialCounts(Distribution):
    """The number of successes in `n` trials that share a chance drawn from Beta(alpha, beta)."""

    n: Count
    alpha: Positive
    beta: Positive

    @property
    def support(self) -> Integers:
        return Integers(0, self.n)

    def formula(self, x: Expr) -> Expr:
        update = log_beta(self.alpha + x, self.beta + (self.n - x)) - log_beta(self.alpha, self.beta)
        return _log_choose(self.n, x) + update

    def frozen(self, stats: Any) -> Any:
        return stats.betabinom(self.n.value.astype(int), self.alpha.value, self.beta.value)


class _Unbounded(Distribution):
    @property
    def support(self) -> Integers:
        return Integers(0)


class Poisson(_Unbounded):
    """A count with mean `rate`."""

    rate: NonNegative

    def formula(self, x: Expr) -> Expr:
        return xlogy(x, self.rate) - self.rate - log_gamma(x + 1)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.where(x < 0, -np.inf, ops.log_gamma_survival(np.maximum(x + 1, 1), self.rate))

    def log_survival(self, x: Expr) -> Expr:
        return ops.where(x < 0, 0.0, ops.log_gamma_cdf(np.maximum(x + 1, 1), self.rate))

    def frozen(self, stats: Any) -> Any:
        return stats.poisson(self.rate.value)


class NegativeBinomial(_Unbounded):
    """A count with variance mean + mean² / shape: a Poisson whose rate is gamma distributed."""

    mean: NonNegative
    shape: Positive

    def formula(self, x: Expr) -> Expr:
        mean, shape = self.mean, self.shape
        ways = log_gamma_of_counts(x, shape) - log_gamma(shape) - log_gamma(x + 1)
        return ways + xlogy(x, mean) - x * log(shape) - (x + shape) * ops.log1p(mean / shape)

    def log_cdf(self, x: Expr) -> Expr:
        inside = ops.log_beta_cdf(self.shape, np.maximum(x + 1, 1), self.shape / (self.shape + self.mean))
        return ops.where(x < 0, -np.inf, inside)

    def frozen(self, stats: Any) -> Any:
        return stats.nbinom(self.shape.value, self.shape.value / (self.shape.value + self.mean.value))


def log_gamma_of_counts(x: Expr, shape: Expr) -> Expr:
    """log Γ(x + shape). Known counts take few distinct values, and each needs the function only once."""
    if x.is_constant and not shape.shape:
        distinct, index = np.unique(x.value, return_inverse=True)
        return structure.take(log_gamma(distinct + shape), index.reshape(x.shape))
    return log_gamma(x + shape)


class Geometric(_Unbounded):
    """The number of failures before the first success."""

    p: Probability

    def formula(self, x: Expr) -> Expr:
        return log(self.p) + xlogy(x, 1 - self.p)

    def log_cdf(self, x: Expr) -> Expr:
        return log(-ops.expm1(self.log_survival(x)))

    def log_survival(self, x: Expr) -> Expr:
        return xlogy(x + 1, 1 - self.p)

    def frozen(self, stats: Any) -> Any:
        return stats.geom(self.p.value, loc=-1)


class DiscreteUniform(Distribution):
    """Each whole number from `lower` to `upper`, both included, with equal probability."""

    lower: Real
    upper: Real

    @property
    def support(self) -> Integers:
        return Integers(self.lower, self.upper)

    def formula(self, x: Expr) -> Expr:
        return -log(self.upper - self.lower + 1)

    def frozen(self, stats: Any) -> Any:
        return stats.randint(self.lower.value.astype(int), self.upper.value.astype(int) + 1)


class Categorical(Distribution):
    """One of 0, 1, ..., with the probabilities on the last axis of `p`."""

    p: Probabilities

    @property
    def support(self) -> Integers:
        return Integers(0, self.p.shape[-1] - 1)

    def formula(self, x: Expr) -> Expr:
        return structure.Pick()(log(self.p), structure.positions(self.p.shape)[..., 0] + x)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        thresholds = np.cumsum(self.p.value, axis=-1)[..., :-1]
        return (rng.random((*shape, 1)) >= thresholds).sum(axis=-1).astype(float)
