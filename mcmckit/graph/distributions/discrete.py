"""Distributions of whole numbers."""

from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import simplify, structure
from mcmckit.graph.distributions.base import (
    Count,
    Distribution,
    NonNegative,
    Positive,
    Probabilities,
    Probability,
    Real,
)
from mcmckit.graph.distributions.bounded import log_odds
from mcmckit.graph.elementwise import absorbing_multiply, log, log_gamma, log_poisson, xlogy
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.supports import Integers
from mcmckit.numerics.arrays import Array, Shape


def _log_choose(n: Expr, k: Expr) -> Expr:
    return log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)


def _log_binomial(successes: Expr, failures: Expr, p: Expr, q: Expr) -> Expr:
    """Two Poisson counts, given their sum. No large terms cancel, however many the trials."""
    n = successes + failures
    return log_poisson(successes, n * p) + log_poisson(failures, n * q) - log_poisson(n, n)


def if_known(count: Expr) -> Expr:
    """The `magnitude` of a count. One that is sampled is taken to be small, which keeps its updates quick."""
    return count if count.is_constant else constant(0.0)


def log_rising_of_counts(start: Expr, counts: Expr) -> Expr:
    """log Γ(start + counts) - log Γ(start). Known counts take few distinct values, each worked out only once."""
    if counts.is_constant and not start.shape:
        distinct, index = np.unique(counts.value, return_inverse=True)
        return structure.take(ops.log_rising(start, distinct), index.reshape(counts.shape))
    return ops.log_rising(start, counts)


def _poisson_draws(rng: np.random.Generator, rate: Array, shape: Shape) -> Array:
    # NumPy's method loses accuracy at huge rates, and then refuses them. There the skewness is below 1e-5.
    rate = np.broadcast_to(rate, shape)
    huge = rate > 1e10
    draws = np.array(rng.poisson(np.where(huge, 0, rate), shape), dtype=float)
    draws[huge] = np.round(rng.normal(rate[huge], np.sqrt(rate[huge])))
    return draws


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


def _weighted(successes: Expr, trials: Expr, of_success: Expr, of_failure: Expr) -> Expr:
    """An outcome that never came up adds nothing, even if it is impossible."""
    return absorbing_multiply(successes, of_success) + absorbing_multiply(trials - successes, of_failure)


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
            if simplify.may_be_infinite(logit):
                return -_weighted(successes, trials, ops.softplus(-logit), ops.softplus(logit))
            return successes * logit - trials * ops.softplus(logit)
        if (score := _probit_of(p)) is not None and trials.is_constant and (trials.value == 1).all():
            return ops.log_normal_cdf((2 * successes - 1) * score)
        if logs := _log_chances(p):
            return _weighted(successes, trials, *logs)
        return xlogy(successes, p) + xlogy(trials - successes, 1 - p)


class Bernoulli(_Trials):
    """1 with probability `p`, and otherwise 0. Give `p` or its `logit`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> choice = mk.Bernoulli(p=0.8)
    >>> mk.exp(choice.log_density([0, 1])).value.round(3).tolist()
    [0.2, 0.8]
    """

    @property
    def support(self) -> Integers:
        return Integers(0, 1)

    def formula(self, x: Expr) -> Expr:
        return self._log_chance(x, constant(1.0))

    def expectation(self) -> Array:
        return self.chance.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.binomial(1, self.chance.value, shape).astype(float)


class Binomial(_Trials):
    """The number of successes in `n` trials. Give `p` or its `logit`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> hits = mk.Binomial(n=10, p=0.8)
    >>> mk.exp(hits.log_density([5, 8])).value.round(3).tolist()
    [0.026, 0.302]
    """

    n: Count

    @property
    def support(self) -> Integers:
        return Integers(0, self.n)

    def formula(self, x: Expr) -> Expr:
        return _log_choose(self.n, x) + self._log_chance(x, self.n)

    def magnitude(self, x: Expr) -> Expr:
        return if_known(self.n)

    def _logit(self) -> Expr:
        if self.p is None:
            return self.logit
        logs = _log_chances(self.p)
        return log_odds(self.p) if logs is None else logs[0] - logs[1]

    def large_formula(self, x: Expr) -> Expr:
        failure = 1 - self.p if self.p is not None and not _log_chances(self.p) else ops.sigmoid(-self._logit())
        return _log_binomial(x, self.n - x, self.chance, failure)

    def log_cdf(self, x: Expr) -> Expr:
        inside = ops.log_beta_tail(self.n - x, x + 1, -self._logit())
        return ops.where(x < 0, -np.inf, ops.where(x < self.n, inside, 0.0))

    def log_survival(self, x: Expr) -> Expr:
        inside = ops.log_beta_tail(x + 1, self.n - x, self._logit())
        return ops.where(x < 0, 0.0, ops.where(x < self.n, inside, -np.inf))

    def expectation(self) -> Array:
        return self.n.value * self.chance.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.binomial(self.n.value.astype(int), self.chance.value, shape).astype(float)


class BetaBinomialCounts(Distribution):
    """The number of successes in `n` trials that share a chance drawn from Beta(alpha, beta).

    Examples
    --------
    >>> import mcmckit as mk
    >>> hits = mk.BetaBinomialCounts(n=10, alpha=8, beta=2)
    >>> mk.exp(hits.log_density([5, 8])).value.round(3).tolist()
    [0.051, 0.209]
    """

    n: Count
    alpha: Positive
    beta: Positive

    @property
    def support(self) -> Integers:
        return Integers(0, self.n)

    def formula(self, x: Expr) -> Expr:
        paths = log_rising_of_counts(self.alpha, x) + log_rising_of_counts(self.beta, self.n - x)
        return _log_choose(self.n, x) + paths - log_rising_of_counts(self.alpha + self.beta, self.n)

    def magnitude(self, x: Expr) -> Expr:
        return if_known(self.n)

    def large_formula(self, x: Expr) -> Expr:
        # Bayes' rule holds at any chance: the evidence is the likelihood times the prior, over the posterior.
        alpha, beta = self.alpha + x, self.beta + (self.n - x)
        logit = log(alpha / beta)
        likelihood = _log_binomial(x, self.n - x, ops.sigmoid(logit), ops.sigmoid(-logit))
        prior = ops.log_beta_density(self.alpha, self.beta, logit)
        return likelihood + prior - ops.log_beta_density(alpha, beta, logit)

    def frozen(self, stats: Any) -> Any:
        return stats.betabinom(self.n.value.astype(int), self.alpha.value, self.beta.value)


class _Unbounded(Distribution):
    @property
    def support(self) -> Integers:
        return Integers(0)

    def magnitude(self, x: Expr) -> Expr:
        return if_known(x)


class Poisson(_Unbounded):
    """A count with mean `rate`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> spikes = mk.Poisson(rate=3)
    >>> mk.exp(spikes.log_density([0, 3])).value.round(3).tolist()
    [0.05, 0.224]
    """

    rate: NonNegative

    def formula(self, x: Expr) -> Expr:
        return xlogy(x, self.rate) - self.rate - log_gamma(x + 1)

    def large_formula(self, x: Expr) -> Expr:
        return log_poisson(x, self.rate)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.where(x < 0, -np.inf, ops.log_gamma_survival(np.maximum(x + 1, 1), self.rate))

    def log_survival(self, x: Expr) -> Expr:
        return ops.where(x < 0, 0.0, ops.log_gamma_cdf(np.maximum(x + 1, 1), self.rate))

    def expectation(self) -> Array:
        return self.rate.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return _poisson_draws(rng, self.rate.value, shape)


class NegativeBinomial(_Unbounded):
    """A count with variance mean + mean² / shape: a Poisson whose rate is gamma distributed.

    Examples
    --------
    >>> import mcmckit as mk
    >>> spikes = mk.NegativeBinomial(mean=3, shape=2)
    >>> mk.exp(spikes.log_density([0, 3])).value.round(3).tolist()
    [0.16, 0.138]
    """

    mean: NonNegative
    shape: Positive

    def formula(self, x: Expr) -> Expr:
        mean, shape = self.mean, self.shape
        ways = log_rising_of_counts(shape, x) - log_gamma(x + 1)
        return ways + xlogy(x, mean) - x * log(shape) - (x + shape) * ops.log1p(mean / shape)

    def large_formula(self, x: Expr) -> Expr:
        mean, shape = self.mean, self.shape
        return _log_binomial(shape, x, shape / (shape + mean), mean / (shape + mean)) - ops.log1p(x / shape)

    def log_cdf(self, x: Expr) -> Expr:
        return ops.where(x < 0, -np.inf, ops.log_beta_tail(self.shape, x + 1, log(self.shape / self.mean)))

    def log_survival(self, x: Expr) -> Expr:
        return ops.where(x < 0, 0.0, ops.log_beta_tail(x + 1, self.shape, log(self.mean / self.shape)))

    def expectation(self) -> Array:
        return self.mean.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return _poisson_draws(rng, rng.gamma(self.shape.value, self.mean.value / self.shape.value, shape), shape)


class Geometric(_Unbounded):
    """The number of failures before the first success.

    Examples
    --------
    >>> import mcmckit as mk
    >>> failures = mk.Geometric(p=0.2)
    >>> mk.exp(failures.log_density([0, 1])).value.round(3).tolist()
    [0.2, 0.16]
    """

    p: Probability

    def formula(self, x: Expr) -> Expr:
        return log(self.p) + xlogy(x, 1 - self.p)

    def large_formula(self, x: Expr) -> Expr:
        return log(self.p) + self.log_survival(x - 1)

    def log_cdf(self, x: Expr) -> Expr:
        return log(-ops.expm1(self.log_survival(x)))

    def log_survival(self, x: Expr) -> Expr:
        return absorbing_multiply(x + 1, ops.log1p(-self.p))

    def expectation(self) -> Array:
        return (1 - self.p.value) / self.p.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.floor(rng.standard_exponential(shape) / -ops.log1p(-self.p).value)


class DiscreteUniform(Distribution):
    """Each whole number from `lower` to `upper`, both included, with equal probability.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.DiscreteUniform(lower=1, upper=4)
    >>> mk.exp(prior.log_density([4, 5])).value.round(3).tolist()
    [0.25, 0.0]
    """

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
    """One of 0, 1, ..., with the probabilities on the last axis of `p`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> choice = mk.Categorical(p=[0.2, 0.3, 0.5])
    >>> mk.exp(choice.log_density([0, 2])).value.round(3).tolist()
    [0.2, 0.5]
    """

    p: Probabilities

    @property
    def support(self) -> Integers:
        return Integers(0, self.p.shape[-1] - 1)

    def formula(self, x: Expr) -> Expr:
        return structure.Pick()(log(self.p), structure.positions(self.p.shape)[..., 0] + x)

    def expectation(self) -> Array:
        return self.p.value @ np.arange(self.p.shape[-1])

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        thresholds = np.cumsum(self.p.value, axis=-1)[..., :-1]
        return (rng.random((*shape, 1)) >= thresholds).sum(axis=-1).astype(float)
