"""The plot of a calibration."""

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from mcmckit.report.style import BLUE, RED, axes_or_new, plain
from mcmckit.workflow.calibration import Calibration


def plot_calibration(result: Calibration, name: str | None = None, ax: Axes | None = None) -> Axes:
    """The histogram of one scalar's ranks, by default the worst, over the band that holds 99% of uniform bars.

    A U shape means that the posterior is too narrow. A hump means that it is too wide, and a slope that it is biased.

    Examples
    --------
    >>> import mcmckit as mk
    >>> result = mk.calibrate(mk.BetaBinomial(successes=0, trials=10), mk.Gibbs(), simulations=20, chains=1)
    >>> mk.plot_calibration(result, "p").get_xlabel()
    'rank of the true p'
    """
    name = result.table["p"].idxmin() if name is None else name
    if name not in result.ranks:
        raise ValueError(f"The calibration has no {name!r}. It has {list(result.ranks)}.")
    ranks, ax = result.ranks[name], axes_or_new(ax)
    bins, p = int(np.clip(len(ranks) // 20, 5, 20)), result.table.loc[name, "p"]
    ax.axhspan(*stats.binom.interval(0.99, len(ranks), 1 / bins), color="lightgrey", linewidth=0)
    ax.hist(
        ranks,
        bins,
        range=(0, 1),
        color=BLUE if p * result.ranks.shape[1] > result.level else RED,
        alpha=0.6,
        rwidth=0.92,
    )
    ax.set(xlabel=f"rank of the true {plain(name)}", ylabel="simulations", title=f"p = {p:.2g}", xlim=(0, 1))
    return ax
