"""A population's answer: the shares of cells that step, ramp, or do neither.

Each cell is of one kind, drawn with the population's shares, as in random-effects model selection (Stephan et al. 2009,
NeuroImage 46:1004). Its evidence for each kind is a pseudo-BMA+ weight (Yao et al. 2018, Bayesian Analysis 13:917):
exp(elpd), normalised, and averaged over the elpds' uncertainty. So an undecided cell counts for as much as it shows.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from mcmckit.diagnostics.intervals import hdi
from mcmckit.numerics.arrays import Array

KINDS = ("stepping", "ramping", "neither")
EVIDENCE = [f"evidence_{kind}" for kind in KINDS]
BOOTSTRAPS = 2000
STEPS = 400
"""The shares' posterior is summed on a grid with this many steps from 0 to 1."""
DRAWS = 20_000


def evidence(pointwise: Sequence[Array]) -> Array:
    """Weigh some models by the Bayesian bootstrap, given each model's elpd for each trial."""
    scores, rng = np.transpose(pointwise), np.random.default_rng(0)
    totals = [rng.dirichlet(np.ones(len(scores))) @ scores * len(scores) for _ in range(BOOTSTRAPS)]
    return softmax(totals, axis=1).mean(axis=0)


@dataclasses.dataclass(repr=False)
class Shares:
    """The result of `population_shares`.

    Attributes
    ----------
    summary : DataFrame
        For each kind: the posterior mean and sd of its share, and the ends of its 95% HDI.
    cells : DataFrame
        Each cell's probability of being of each kind, given all the cells.
    draws : DataFrame
        Independent draws of the shares.
    """

    summary: pd.DataFrame
    cells: pd.DataFrame
    draws: pd.DataFrame

    def __repr__(self) -> str:
        means = [f"{mean:.0%}" for mean in self.summary["mean"]]
        ranges = [f"{low:.0%} to {high:.0%}" for low, high in self.summary[["hdi_low", "hdi_high"]].to_numpy()]
        cells = "this cell" if len(self.cells) == 1 else f"these {len(self.cells):,} cells"
        return (
            f"Of the population behind {cells}, we estimate that {means[0]} step (95% HDI {ranges[0]}), "
            f"{means[1]} ramp ({ranges[1]}) and {means[2]} do neither ({ranges[2]})."
        )


def population_shares(verdicts: Any) -> Shares:
    """The shares of a population that step, ramp or do neither, under a uniform prior, and each cell's probabilities.

    "Neither" means that a constant rate or a fixed time course predicts a cell's trials as well as a step or a ramp.

    Parameters
    ----------
    verdicts : dict of verdicts, or a table
        What `step_or_ramp` gives for many cells; its `table()`; or that table read from `summary.csv`, so that cells
        from several runs can be put together. Cells whose fits failed are left out.

    Examples
    --------
    >>> import pandas as pd
    >>> columns = ["evidence_stepping", "evidence_ramping", "evidence_neither"]
    >>> table = pd.DataFrame([[0.98, 0.01, 0.01]] * 30 + [[0.3, 0.4, 0.3]] * 5, columns=columns)
    >>> population_shares(table).summary["mean"].round(1).tolist()
    [0.9, 0.0, 0.0]
    """
    if isinstance(verdicts, dict):
        verdicts = pd.DataFrame.from_dict({name: one.row() for name, one in verdicts.items()}, orient="index")
    if not isinstance(verdicts, pd.DataFrame) or set(EVIDENCE) - set(verdicts):
        raise ValueError(f"verdicts must be those of step_or_ramp for a dict of cells, or a table with {EVIDENCE}.")
    table = (verdicts.set_index("unit") if "unit" in verdicts else verdicts)[EVIDENCE].dropna(how="all")
    weights = table.to_numpy(float)
    if (bad := ~(np.isfinite(weights) & (weights >= 0)).all(axis=1) | ~weights.any(axis=1)).any() or table.empty:
        raise ValueError(
            f"Cell {table.index[bad.argmax()]!r} has no usable evidence." if bad.any() else "No cell has a verdict."
        )
    first, second = np.triu_indices(STEPS + 1)
    grid = (np.column_stack([first, second - first, STEPS - second]) + 0.5) / (STEPS + 1.5)
    posterior = softmax(sum(np.log(grid @ cell) for cell in weights))
    cells = np.minimum([cell * (posterior / (grid @ cell) @ grid) for cell in weights], 1)
    draws = np.random.default_rng(0).choice(grid, DRAWS, p=posterior)
    mean = posterior @ grid
    columns = [mean, np.sqrt(posterior @ (grid - mean) ** 2), *hdi(draws[None]).T]
    summary = pd.DataFrame(dict(zip(["mean", "sd", "hdi_low", "hdi_high"], columns)), pd.Index(KINDS, name="kind"))
    names = [f"p_{kind}" for kind in KINDS]
    return Shares(summary, pd.DataFrame(cells, table.index.rename("unit"), names), pd.DataFrame(draws, columns=KINDS))
