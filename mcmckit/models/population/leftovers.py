"""The correlations that a few components leave over, such as those between neighbours, by empirical Bayes.

All is on Fisher's scale, arctanh(r), where a sample correlation is normal with a known variance. A pair's
correlation is a learnt share of what the components give it, plus a leftover. The share is below 1 where the
components have strained after leftovers that are not theirs to explain. Leftovers come from a mixture of normals,
whose weights are learnt from all the pairs (Stephens 2017), so that many can be zero while a few are large.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, fdtri, ndtri, polygamma

from mcmckit.numerics.arrays import Array

SIZES = np.geomspace(0.02, 1.3, 10)
"""Each size gives the mixture two parts, one for each sign, with that mean and a third of it as the sd."""
CENTRES = np.r_[0, SIZES, -SIZES]
SHARES = np.linspace(0, 1, 6)
LEAST_EVIDENCE = 4.0
"""The nats by which the mixture must beat no leftovers at all."""
MOST_PAIRS = 20_000
EM_STEPS = 200


class Correlations(NamedTuple):
    """The posterior mean of each noise correlation, and the ends of its interval."""

    mean: Array
    low: Array
    high: Array


def with_leftovers(fitted: Correlations, variance: Array, sample: Array, freedom: int, prob: float) -> Correlations:
    """Add each pair's leftover to the components' correlations, if the pairs as a whole show any.

    `variance` is that of the fitted correlations. `sample` has the sample correlations, with this many degrees of
    freedom. An interval that borrowed strength from the many small leftovers would miss the few large ones, which
    are the pairs of interest. So where there are leftovers, each interval rests on its own pair's data.
    """
    noise, observed = 1 / max(freedom - 2, 1), np.arctanh(sample.clip(-1 + 1e-9, 1 - 1e-9))
    # The components were fitted to this pair too. Without it, they would have given `guess`, with a variance `doubt`.
    leverage = np.minimum(variance / (1 - fitted.mean**2) ** 2 / noise, 0.9)
    guess, doubt = observed - (observed - np.arctanh(fitted.mean)) / (1 - leverage), noise * leverage / (1 - leverage)

    def densities(share: float, pairs: slice) -> tuple[Array, Array]:
        """Each part's likelihood (pair, part), and the slope of its logarithm in the observation."""
        away = (observed[pairs] - share * guess[pairs])[:, None] - CENTRES
        total = noise + share**2 * doubt[pairs, None] + (CENTRES / 3) ** 2
        return np.exp(-np.minimum(away**2 / total, 1000) / 2) / np.sqrt(total), -away / total

    some = slice(None, None, 1 + len(observed) // MOST_PAIRS)
    mixtures = {share: best_mixture(densities(share, some)[0]) for share in SHARES}
    share = max(mixtures, key=lambda share: mixtures[share][0])
    evidence, weights = mixtures[share]
    if evidence - np.log(densities(1, some)[0][:, 0]).sum() < LEAST_EVIDENCE:
        return fitted

    # Tweedie's formula: the posterior mean is the observation, plus its variance × the slope of the log marginal.
    mean, reach = observed.copy(), ndtri(0.5 + prob / 2) * noise**0.5
    for start in range(0, len(mean), MOST_PAIRS):
        likelihood, slope = densities(share, pairs := slice(start, start + MOST_PAIRS))
        mean[pairs] += noise * ((likelihood * slope) @ weights) / (likelihood @ weights)
    return Correlations(*np.tanh([mean, np.minimum(observed - reach, mean), np.maximum(observed + reach, mean)]))


def best_mixture(likelihood: Array) -> tuple[float, Array]:
    """The log likelihood and the weights that EM finds, given the likelihoods (pair, part)."""
    weights = np.where(CENTRES == 0, 0.5, 0.5 / (len(CENTRES) - 1))
    for _ in range(EM_STEPS):
        weights *= (1 / (likelihood @ weights)) @ likelihood / len(likelihood)
    return np.log(likelihood @ weights).sum(), weights


def pooled_variances(variances: Array, freedom: int) -> Array:
    """Sample variances, drawn towards each other as far as they differ only by chance (James and Stein 1961)."""
    away = np.log(variances) - np.log(variances).mean()
    share = np.clip((len(away) - 3) * polygamma(1, freedom / 2) / (away @ away + 1e-300), 0, 1)
    return variances * np.exp(share * (np.log(freedom / 2) - digamma(freedom / 2) - away))


def mean_correlation(standardised: Array, freedom: int, levels: Array) -> Array:
    """Quantiles of the mean correlation, from the F distribution of an intraclass correlation (Feldt 1965).

    `standardised` (trial, neuron) has residuals whose squares add up to 1 for each neuron.
    """
    neurons = standardised.shape[1]
    along = np.sum(standardised.sum(axis=1) ** 2) / neurons
    along, across = along * fdtri(freedom * (neurons - 1), freedom, levels), (neurons - along) / (neurons - 1)
    return (along - across) / (along + (neurons - 1) * across)
