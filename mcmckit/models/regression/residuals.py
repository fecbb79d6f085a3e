"""What the checks of a regression share: quantile residuals, their comparison across bins, and the form of a result."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from mcmckit.graph.distributions.censored import Censored
from mcmckit.graph.expression import constant
from mcmckit.io.columns import as_labels, as_numbers
from mcmckit.models.regression.regression import Regression
from mcmckit.numerics.arrays import Array

LEVEL = 0.001
"""The significance level of each check."""


class Misfit(NamedTuple):
    """A short name, what was found, and what would mend it."""

    name: str
    finding: str
    cure: str

    def __str__(self) -> str:
        return f"{self.name}: {self.finding} {self.cure}"


def quantile_residuals(distribution: Any, y: Array, rng: np.random.Generator) -> Array:
    """The normal score of each value's place in its distribution: at random within a count, or a censored tail."""
    lower = upper = None
    if isinstance(distribution, Censored):
        distribution, lower, upper = distribution.distribution, distribution.lower, distribution.upper
    if not distribution.has_cdf:
        chances = np.exp([distribution.log_density(np.full(len(y), k)).value for k in range(int(y.max()) + 1)])
        high = chances.cumsum(axis=0)[y.astype(int), np.arange(len(y))]
        low = high - np.exp(distribution.log_density(y).value)
    else:
        high = np.exp(distribution.log_cdf(constant(y)).value)
        low = np.exp(distribution.log_cdf(constant(y - 1)).value) if distribution.support.discrete else high
    low = low if lower is None else np.where(y <= lower.value, 0, low)
    high = high if upper is None else np.where(y >= upper.value, 1, high)
    return special.ndtri(np.clip(np.nan_to_num(low + rng.random(len(y)) * (high - low)), 1e-15, 1 - 1e-15))


def bins_of(model: Regression, column: str, is_factor: bool) -> tuple[Array, list[str]]:
    """Each row's level, or its part of a numeric column's range, and words for each."""
    values = model.table[column]
    if is_factor or values.nunique() <= 8:
        codes, names = pd.factorize(as_labels(values))
        return codes, [f"{column} is {name}" for name in names]
    x = as_numbers(values)
    edges = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) // 20, 3, 8)) + 1)[1:-1])
    codes = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    return codes, [f"{column} is near {np.median(x[codes == k]):.3g}" for k in range(codes.max() + 1)]


def bin_means(values: Array, codes: Array) -> Array:
    """The means (draw, bin) of values (draw, row)."""
    return np.array([np.bincount(codes, row) for row in values]) / np.bincount(codes)


def chance_if_alike(values: Array, codes: Array) -> float:
    """The p-value of Kruskal and Wallis's test that the bins are alike."""
    ranks, rows = values.argsort(axis=1).argsort(axis=1), len(codes)
    statistic = 12 / (rows * (rows + 1)) * (bin_means(ranks, codes) - (rows - 1) / 2) ** 2 @ np.bincount(codes)
    return float(special.chdtrc(max(codes.max(), 1), np.median(statistic)))
