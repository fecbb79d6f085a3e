"""The five kinds of observation. A state gives each output a linear predictor, which a link turns into its mean.

An output is a unit, or for categorical data one category of a unit, against its first category.
"""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.distributions import discrete, trials
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr, constant
from mcmckit.numerics.arrays import Array

LARGEST_COUNT = 1e6


class Family:
    """The log likelihood in a state is Σ `factors` × `statistics` + `shared`, which is the same in every state.

    Without inputs that is one matrix product for all the times, units and states.
    """

    reported: ClassVar[str] = "rate"
    """What the posterior calls a state's mean."""
    allowed: ClassVar[str] = f"whole numbers from 0 to {LARGEST_COUNT:,.0f}"
    spread: ClassVar[str | None] = None
    """The name of the parameter, if any, that sets the variance."""
    widths: ClassVar[tuple[float, float]] = 2.0, 1.0
    """The priors' sds for the predictor: at the mean input, and for one sd of an input."""

    def __init__(self, categories: int) -> None:
        self.categories = categories

    @staticmethod
    def allows(y: Array) -> Array:
        return (y >= 0) & (y <= LARGEST_COUNT) & (y == np.floor(y))

    def outputs(self, y: Array) -> Array:
        """The data as an array (time, output)."""
        return y

    def average(self, total: Array, count: Array) -> Array:
        """A mean of some outputs that the link can take, even if they are all zero."""
        return (total + 0.5) / (count + 1)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, predictor: Expr) -> Expr:
        return ops.exp(predictor)

    def variance(self, mean: Array) -> Array:
        """The slope of the mean against the predictor."""
        return mean

    def emission(self, predictor: Expr, spread: Any) -> Distribution:
        return discrete.Poisson(rate=ops.exp(predictor))

    def statistics(self, y: Array, seen: Array) -> list[Array]:
        """Arrays (time, ...) of the data, which are 0 where `seen` is."""
        return [y, seen]

    def factors(self, emission: Any, y: Array) -> list[Expr]:
        return [ops.log(emission.rate), -emission.rate]

    def shared(self, emission: Any, y: Array, starts: Array) -> Expr:
        """A total for each sequence."""
        log_factorials = special.gammaln(np.arange(y.max() + 1) + 1)
        return constant(-np.add.reduceat(log_factorials[y.astype(int)], starts[:-1]).sum(axis=1))


class NegativeBinomial(Family):
    spread = "shape"

    def emission(self, predictor: Expr, spread: Any) -> Distribution:
        return discrete.NegativeBinomial(mean=ops.exp(predictor), shape=spread)

    def factors(self, emission: Any, y: Array) -> list[Expr]:
        log_odds = ops.log(emission.mean) - ops.log(emission.shape)
        return [log_odds - ops.softplus(log_odds), -emission.shape * ops.softplus(log_odds)]

    def shared(self, emission: Any, y: Array, starts: Array) -> Expr:
        # Each unit has few distinct counts, so the gamma functions are worked out once for each.
        units, sequence = y.shape[1], np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        pairs, index = np.unique(y.astype(int) * units + np.arange(units), return_inverse=True)
        tally = np.zeros((len(starts) - 1, len(pairs)))
        np.add.at(tally, (sequence[:, None], index.reshape(y.shape)), 1)
        return super().shared(emission, y, starts) + tally @ ops.log_rising(
            emission.shape[pairs % units], pairs // units
        )


class Gaussian(Family):
    reported, allowed, spread, widths = "mean", "finite numbers", "sd", (2.5, 1.0)

    @staticmethod
    def allows(y: Array) -> Array:
        return np.isfinite(y)

    def average(self, total: Array, count: Array) -> Array:
        return total / np.maximum(count, 1)

    def link(self, mean: Array) -> Array:
        return mean

    def mean(self, predictor: Expr) -> Expr:
        return predictor

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def emission(self, predictor: Expr, spread: Any) -> Distribution:
        return Normal(mean=predictor, sd=spread)

    @staticmethod
    def _origin(y: Array) -> Array:
        """A point among each unit's values. About it the square can be expanded without losing digits."""
        return y.sum(axis=0) / np.maximum(np.count_nonzero(y, axis=0), 1)

    def statistics(self, y: Array, seen: Array) -> list[Array]:
        centred = seen * (y - self._origin(y))
        return [centred, centred**2, seen]

    def factors(self, emission: Any, y: Array) -> list[Expr]:
        mean, precision = emission.mean - self._origin(y), 1 / emission.sd**2
        return [mean * precision, -0.5 * precision, -0.5 * (mean**2 * precision + ops.log(2 * np.pi / precision))]

    def shared(self, emission: Any, y: Array, starts: Array) -> Expr:
        return constant(0.0)


class Bernoulli(Family):
    reported, allowed, widths = "p", "0 or 1", (2.0, 1.5)

    @staticmethod
    def allows(y: Array) -> Array:
        return (y == 0) | (y == 1)

    def link(self, mean: Array) -> Array:
        return special.logit(mean)

    def mean(self, predictor: Expr) -> Expr:
        return ops.sigmoid(predictor)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def emission(self, predictor: Expr, spread: Any) -> Distribution:
        return trials.Bernoulli(logit=predictor)

    def factors(self, emission: Any, y: Array) -> list[Expr]:
        return [emission.logit, -ops.softplus(emission.logit)]

    def shared(self, emission: Any, y: Array, starts: Array) -> Expr:
        return constant(0.0)


class Categorical(Bernoulli):
    allowed = "whole numbers"

    @staticmethod
    def allows(y: Array) -> Array:
        return np.isfinite(y) & (y == np.floor(y))

    def outputs(self, y: Array) -> Array:
        chosen = y[:, :, None] == np.arange(1, self.categories)
        return np.where(np.isnan(y)[:, :, None], np.nan, chosen).reshape(len(y), -1)

    def average(self, total: Array, count: Array) -> Array:
        return (total + 1 / self.categories) / (count + 1)

    def link(self, mean: Array) -> Array:
        by_unit = mean.reshape(-1, self.categories - 1)
        return np.log(by_unit / (1 - by_unit.sum(axis=1, keepdims=True))).reshape(mean.shape)

    def chances(self, predictor: Expr) -> Expr:
        """An array (..., unit, category)."""
        logits = predictor.reshape(*predictor.shape[:-1], -1, self.categories - 1)
        return functions.softmax(functions.concatenate([np.zeros((*logits.shape[:-1], 1)), logits], axis=-1))

    def mean(self, predictor: Expr) -> Expr:
        return self.chances(predictor)[..., 1:].reshape(predictor.shape)

    def emission(self, predictor: Expr, spread: Any) -> Distribution:
        return discrete.Categorical(p=self.chances(predictor))

    def statistics(self, y: Array, seen: Array) -> list[Array]:
        return [(seen[:, :, None] * (y[:, :, None] == np.arange(self.categories))).reshape(len(y), -1)]

    def factors(self, emission: Any, y: Array) -> list[Expr]:
        return [ops.log(emission.p).reshape(*emission.p.shape[:-2], -1)]


FAMILIES: dict[str, type[Family]] = {
    "poisson": Family,
    "negative_binomial": NegativeBinomial,
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
}
FAMILY_NAMES = dict(zip(FAMILIES, ["Poisson", "negative binomial", "Gaussian", "Bernoulli", "categorical"]))
