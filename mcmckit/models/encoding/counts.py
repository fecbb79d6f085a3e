"""The distributions of a bin's count, given its linear predictor: the log of its mean, or its log odds."""

from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.discrete import NegativeBinomial, Poisson
from mcmckit.graph.distributions.trials import Bernoulli
from mcmckit.graph.elementwise import exp
from mcmckit.numerics.arrays import Array

FAMILIES = {"poisson": "Poisson", "negative_binomial": "negative binomial", "bernoulli": "Bernoulli"}
ROUNDING = 0.02
"""The likelihood of the negative binomial's shape pools the bins whose predictors agree this closely."""


def distribution(family: str, predictor: Any, shape: Any) -> Distribution:
    """The distribution of the counts, for predictors that are arrays or expressions."""
    if family == "bernoulli":
        return Bernoulli(logit=predictor)
    return Poisson(rate=exp(predictor)) if family == "poisson" else NegativeBinomial(mean=exp(predictor), shape=shape)


def expected_terms(family: str, counts: Array, mean: Array, variance: Array, shape: float) -> tuple[Array, ...]:
    """Each bin's log likelihood up to a constant, its slope, and minus its curvature, for a normal predictor.

    The averages are exact for Poisson counts. The other two have the form y z - n softplus(z), and for any a,
    E softplus(z) <= a² v / 2 + softplus(m + (1 - 2a) v / 2). This tilted bound is tightest where a is the sigmoid of
    that argument. It is then exact to first order in the variance v, and also where spikes are rare.
    """
    if family == "poisson":
        rate = np.exp(mean + variance / 2)
        return counts * mean - rate, counts - rate, rate
    trials, logit = (1.0, mean) if family == "bernoulli" else (counts + shape, mean - np.log(shape))
    tilted = logit + variance * (0.5 - special.expit(logit))
    for _ in range(2):
        chance = special.expit(tilted)
        tilted -= (tilted - logit - variance * (0.5 - chance)) / (1 + variance * chance * (1 - chance))
    chance = special.expit(tilted)
    bound = chance**2 * variance / 2 + np.logaddexp(0, logit + variance * (0.5 - chance))
    return counts * logit - trials * bound, counts - trials * chance, trials * chance * (1 - chance)


class ShapeLikelihood:
    """The log likelihood of the negative binomial's log shape, averaged over the predictors' uncertainty."""

    def __init__(self, counts: Array, weights: Array, mean: Array, variance: Array) -> None:
        # Two points, one sd to each side, have the right mean and variance.
        points = np.concatenate([mean - np.sqrt(variance), mean + np.sqrt(variance)]).clip(-20, 25)
        level = np.rint((points + 20) / ROUNDING).astype(np.int64)
        bins, spikes = (np.bincount(level, np.tile(each / 2, 2)) for each in (weights, weights * counts))
        self.predictor, self.bins, self.spikes = np.flatnonzero(bins) * ROUNDING - 20, bins[bins > 0], spikes[bins > 0]
        self.counts, which = np.unique(counts[counts > 0], return_inverse=True)
        self.repeats = np.bincount(which, weights[counts > 0])

    def __call__(self, log_shape: Array) -> Array:
        shape = np.exp(log_shape)[:, None]
        # log Γ(y + r) - log Γ(r), up to a constant. The beta function keeps its digits where r is large.
        ways = -special.betaln(self.counts, shape) @ self.repeats - self.spikes.sum() * log_shape
        softplus = np.logaddexp(0, self.predictor - log_shape[:, None])
        return np.asarray(ways - (softplus * (self.spikes + shape * self.bins)).sum(axis=1))
