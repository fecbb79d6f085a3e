"""From a posterior to statements: how big, which way, and whether that matters."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mcmckit.diagnostics import intervals
from mcmckit.posterior.posterior import Posterior


def decide(
    posterior: Posterior,
    names: str | Iterable[str] | None = None,
    rope: tuple[float, float] | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Tabulate each scalar's mode, highest-density interval (HDI) and probability of direction.

    With `rope`, a region of practical equivalence, the table also has a decision. The null value is accepted if the
    HDI lies inside the region, and rejected if it lies outside. Otherwise the result is "undecided". `in_rope` is
    the posterior probability of the region.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.BetaBinomial(successes=90, trials=100), seed=1)
    >>> mk.decide(post, rope=(0.45, 0.55)).loc["p", "decision"]
    'reject'
    """
    tables = []
    for name in posterior.chosen(names):
        table, draws = posterior.summary(name, prob)[["mode", "hdi_low", "hdi_high"]], posterior[name]
        table["direction"] = np.ravel(intervals.direction(draws))
        if rope is not None:
            result = intervals.rope(draws, rope, prob)
            table["in_rope"], table["decision"] = np.ravel(result.mass), np.ravel(result.decision)
        tables.append(table)
    decisions = pd.concat(tables)
    decisions.attrs["rope"] = () if rope is None else tuple(map(float, rope))
    return decisions
