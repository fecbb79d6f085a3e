"""Distributions of counts and of categories. Those of successes in trials are in `trials.py`."""

from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.domains import NonNegative, Positive, Probabilities, Probability, Real
from mcmckit.graph.elementwise import absorbing_multiply, log, log_gamma, log_poisson, xlogy
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.supports import Integers
from mcmckit.numerics.arrays import Array, Shape


def log_binomial(successes: Expr, failures: Expr, p: Expr, q: Expr) -> Expr:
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
        return log_binomial(shape, x, shape / (shape + mean), mean / (shape + mean)) - ops.log1p(x / shape)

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

    def _ends(self) -> tuple[Expr, Expr]:
        """The first and the last whole number, since a bound may be a fraction."""
        return -ops.floor(-self.lower), ops.floor(self.upper)

    def formula(self, x: Expr) -> Expr:
        first, last = self._ends()
        return -log(last - first + 1)

    def frozen(self, stats: Any) -> Any:
        first, last = (end.value.astype(int) for end in self._ends())
        return stats.randint(first, last + 1)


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
        return structure.pick(log(self.p), x)

    def expectation(self) -> Array:
        return self.p.value @ np.arange(self.p.shape[-1])

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        thresholds = np.cumsum(self.p.value, axis=-1)[..., :-1]
        return (rng.random((*shape, 1)) >= thresholds).sum(axis=-1).astype(float)
