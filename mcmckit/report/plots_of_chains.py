"""Plots that show whether sampling worked."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import BLUE, INK, RED, axes_or_new, colour, one_scalar, plain, scalars

MOST_POINTS = 4000


def plot_trace(posterior: Posterior, name: str | None = None, ax: Axes | None = None) -> Axes:
    """Each chain's draws of one scalar, in order, with any divergences marked. Healthy chains overlap.

    Examples
    --------
    >>> import mcmckit as mk
    >>> len(mk.plot_trace(mk.sample(mk.GammaPoisson(counts=[4, 7]), seed=1), "rate").lines)
    4
    """
    (label, draws), ax = one_scalar(posterior, name), axes_or_new(ax)
    for number, chain in enumerate(draws):
        ax.plot(chain, color=colour(number), linewidth=0.4, alpha=0.7)
    if "diverging" in posterior.stats and posterior.stats["diverging"].any():
        times = np.nonzero(posterior.stats["diverging"])[1]
        ax.plot(times, np.zeros(len(times)), "^", color=RED, transform=ax.get_xaxis_transform(), clip_on=False)
    ax.set(xlabel="draw", title=plain(label))
    return ax


def plot_rank(posterior: Posterior, name: str | None = None, ax: Axes | None = None, bins: int = 20) -> Axes:
    """Rank all the draws of one scalar together, and show each chain's histogram. Healthy chains give flat ones.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.plot_rank(mk.sample(mk.GammaPoisson(counts=[4, 7]), seed=1), "rate").get_xlabel()
    'rank among all draws'
    """
    (label, draws), ax = one_scalar(posterior, name), axes_or_new(ax)
    # Ties are broken at random, or a discrete quantity would look uneven.
    order = np.lexsort((np.random.default_rng(0).random(draws.size), draws.ravel()))
    ranks = order.argsort().reshape(draws.shape)
    for number, chain in enumerate(ranks):
        counts, edges = np.histogram(chain, bins, (0, draws.size))
        ax.stairs(
            number + 0.5 * counts / counts.mean(), edges, baseline=number, fill=True, color=colour(number), alpha=0.8
        )
        ax.axhline(number + 0.5, color=INK, linewidth=0.6, linestyle="--")
    ax.set_yticks(np.arange(len(draws)) + 0.25, [str(number + 1) for number in range(len(draws))])
    ax.set(xlabel="rank among all draws", ylabel="chain", title=plain(label))
    return ax


def plot_pairs(posterior: Posterior, names: Iterable[str] | None = None, ax: Any = None) -> Any:
    """Each scalar against each other, with divergences in red. For n scalars the axes are an array (n - 1, n - 1).

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.plot_pairs(mk.sample(mk.DirichletMultinomial(counts=[4, 7, 2]), seed=1)).shape
    (2, 2)
    """
    columns = scalars(posterior, names, 8)
    labels, side = list(columns), len(columns) - 1
    if side < 1:
        raise ValueError("A plot of pairs needs two or more scalars.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(
            side, side, figsize=(2.2 * side + 1,) * 2, layout="constrained", sharex="col", sharey="row"
        )[1]
    axes, count = np.reshape(ax, (side, side)), columns[labels[0]].size
    diverging = np.ravel(posterior.stats.get("diverging", np.zeros(count, bool)))
    for (row, column), cell in np.ndenumerate(axes):
        x, y = columns[labels[column]].ravel(), columns[labels[row + 1]].ravel()
        axes_or_new(cell).set_visible(column <= row)
        step = max(count // MOST_POINTS, 1)
        cell.plot(x[::step], y[::step], ".", color=BLUE, markersize=2, alpha=0.25)
        cell.plot(x[diverging], y[diverging], "o", color=RED, markersize=3)
        cell.set(xlabel=plain(labels[column]) * (row == side - 1), ylabel=plain(labels[row + 1]) * (column == 0))
        cell.locator_params(nbins=4)
    return axes
