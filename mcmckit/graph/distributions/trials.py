"""Distributions of the number of successes in some trials."""

from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import simplify
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import log_odds
from mcmckit.graph.distributions.discrete import if_known, log_binomial, log_rising_of_counts
from mcmckit.graph.distributions.domains import Count, Positive, Probability, Real
from mcmckit.graph.elementwise import absorbing_multiply, log, log_gamma, xlogy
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
        return log_binomial(x, self.n - x, self.chance, failure)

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
        likelihood = log_binomial(x, self.n - x, ops.sigmoid(logit), ops.sigmoid(-logit))
        prior = ops.log_beta_density(self.alpha, self.beta, logit)
        return likelihood + prior - ops.log_beta_density(alpha, beta, logit)

    def frozen(self, stats: Any) -> Any:
        return stats.betabinom(self.n.value.astype(int), self.alpha.value, self.beta.value)
