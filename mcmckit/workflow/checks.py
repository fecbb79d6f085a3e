"""Predictive checks: do data simulated from the model look like the real ones?"""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from mcmckit.interface.model import Model
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior

MOST_CELLS = 10_000_000
"""By default, large data get fewer replicates, so that all of them hold no more numbers than this."""


def _skewness(x: Array) -> float:
    return float(np.mean((x - x.mean()) ** 3) / x.std() ** 3) if x.std() > 0 else 0.0


STATISTICS: dict[str, Callable[[Array], float]] = {
    "mean": np.mean,
    "sd": np.std,
    "minimum": np.min,
    "maximum": np.max,
    "skewness": _skewness,
}


def prior_predictive(model: Model, draws: int = 200, seed: int | None = None) -> dict[str, Array]:
    """Data simulated from the prior: for each observed array, a leading axis of replicates.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.prior_predictive(mk.GammaPoisson(counts=[4, 7, 5]), draws=50, seed=1)["counts"].shape
    (50, 3)
    """
    rng = np.random.default_rng(seed)
    return model.simulate_many(model.draw_prior(rng, whole("draws", draws, 1)), rng)


def beside_replicates(posterior: Posterior, draws: int, seed: int | None) -> dict[str, tuple[Array, Array]]:
    """Each observed array with its posterior predictive replicates. One that has gaps is flattened to lose them."""
    pairs = {}
    for name, replicates in posterior.predictive(draws, seed).items():
        data = posterior.model.observed[name]
        seen = np.isfinite(data) & np.isfinite(replicates[0])
        pairs[name] = (data, replicates) if seen.all() else (data[seen], replicates[:, seen])
    return pairs


def are_whole(*arrays: Array) -> bool:
    """Whether the arrays hold only whole numbers, apart from missing values."""
    return not any((np.asarray(array, float) % 1 > 0).any() for array in arrays)


def p_values(
    posterior: Posterior,
    statistics: Mapping[str, Callable[[Array], float]] | None = None,
    draws: int | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Bayesian p-values: how often a statistic of replicated data exceeds that of the real data.

    A value near 0 or 1 shows a feature of the data that the model misses. A tie counts as half. The default
    statistics are the mean, sd, minimum, maximum and skewness, and for counts the share of zeros.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.GammaPoisson(counts=[0, 20] * 10), seed=1)
    >>> float(mk.p_values(post).loc["sd", "p"])
    0.0
    """
    cells = sum(np.size(data) for data in posterior.model.observed.values())
    checked = beside_replicates(
        posterior, int(np.clip(MOST_CELLS // max(cells, 1), 20, 500)) if draws is None else draws, seed
    )
    rows = {}
    for name, (data, replicates) in checked.items():
        usual = STATISTICS | ({"zeros": lambda x: float(np.mean(x == 0))} if are_whole(data, replicates[0]) else {})
        for label, statistic in (usual if statistics is None else statistics).items():
            actual, simulated = statistic(data), np.array([statistic(replicate) for replicate in replicates])
            p = np.mean((simulated > actual) + 0.5 * (simulated == actual))
            rows[label if len(checked) == 1 else f"{name}: {label}"] = [
                actual,
                *np.quantile(simulated, [0.025, 0.5, 0.975]),
                p,
            ]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["observed", "low", "median", "high", "p"])
