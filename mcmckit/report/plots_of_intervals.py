"""The picture of a time-rescaling check."""

import numpy as np
from matplotlib.axes import Axes

from mcmckit.diagnostics.time_rescaling import TimeRescaling
from mcmckit.report.style import BLUE, INK, axes_or_new

MOST_POINTS = 2000


def plot_time_rescaling(check: TimeRescaling, ax: Axes | None = None) -> Axes:
    """How far the rescaled intervals stray from their model. A correct model stays in the band 95% of the time.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.SpikeGLM(np.random.default_rng(0).poisson(0.2, 2000), bin_width=0.01)
    >>> plot_time_rescaling(model.time_rescaling(mk.sample(model, seed=1))).get_xlim()
    (np.float64(0.0), np.float64(1.0))
    """
    ax, count, every = axes_or_new(ax), len(check.uniform), 1 + len(check.uniform) // MOST_POINTS
    ordered = np.sort(check.uniform)
    if np.isfinite(check.bound):
        ax.axhspan(-check.bound, check.bound, color="grey", alpha=0.2, linewidth=0)
    ax.axhline(0, color=INK, linewidth=0.6)
    ax.plot(ordered[::every], ((np.arange(count) + 0.5) / max(count, 1) - ordered)[::every], color=BLUE)
    ax.set(xlim=(0, 1), xlabel="quantile of the interval", ylabel="data minus model CDF")
    return ax
