"""Plots of what a fit found."""

import textwrap
from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mcmckit.diagnostics import intervals
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import BLUE, GREEN, INK, ORANGE, axes_or_new, one_scalar, plain, scalars
from mcmckit.report.text import decimals, interval_name, with_interval


def plot_posterior(
    posterior: Posterior,
    name: str | None = None,
    ax: Axes | None = None,
    rope: tuple[float, float] | None = None,
    prob: float = 0.95,
) -> Axes:
    """The density of one scalar, with its mode, its HDI and, if given, a region of practical equivalence.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.plot_posterior(mk.sample(mk.BetaBinomial(7, 10), seed=1), "p", rope=(0.45, 0.55)).get_xlabel()
    'p'
    """
    (label, draws), ax = one_scalar(posterior, name), axes_or_new(ax)
    if not np.isfinite(draws).all():
        raise ValueError(f"Some draws of {label} are NaN or infinite, so it has no density to show.")
    (low, high), sd = intervals.hdi(draws, prob), draws.std()
    if draws.dtype.kind in "iub":
        values, counts = np.unique(draws, return_counts=True)
        ax.bar(values, counts / draws.size, color=BLUE, alpha=0.5)
    else:
        points, density = intervals.smooth_density(draws)
        ax.plot(points, density, color=BLUE)
        ax.fill_between(
            points, density, where=((low <= points) & (points <= high)).tolist(), color=BLUE, alpha=0.25, linewidth=0
        )
    ax.plot([low, high], [0, 0], color=INK, linewidth=4, solid_capstyle="butt", clip_on=False, zorder=3)
    decision = ""
    if rope is not None:
        result = intervals.rope(draws, rope, prob)
        ax.axvspan(*rope, color=GREEN, alpha=0.25, linewidth=0)
        decision = f"\n{decimals(100 * result.mass, 1, [0, 100])}% in the ROPE: {result.decision}"
    mode, interval = with_interval(intervals.mode(draws), low, high, sd, () if rope is None else rope)
    ax.set_title(f"mode {mode}\n{interval_name(prob)} {interval}{decision}", fontsize="medium")
    ax.set(xlabel=plain(label), yticks=[], ylim=(0, None))
    ax.spines["left"].set_visible(False)
    ax.locator_params("x", nbins=5)
    return ax


def plot_forest(
    posterior: Posterior, names: str | Iterable[str] | None = None, ax: Axes | None = None, prob: float = 0.95
) -> Axes:
    """Each scalar's median, with its 50% HDI as a thick line and its wider HDI as a thin one.

    Examples
    --------
    >>> import mcmckit as mk
    >>> len(mk.plot_forest(mk.sample(mk.DirichletMultinomial(counts=[4, 7, 2]), seed=1)).get_yticks())
    3
    """
    columns = scalars(posterior, names, 300)
    draws, rows = np.stack(list(columns.values()), axis=-1), np.arange(len(columns))
    ax = axes_or_new(ax, (6, 1 + 0.25 * len(rows)))
    for share, width in [(prob, 1.2), (0.5, 3.5)]:
        ax.hlines(rows, *intervals.hdi(draws, share).T, color=BLUE, linewidth=width)
    ax.plot(np.median(draws, axis=(0, 1)), rows, "o", color=INK, markerfacecolor="white", markersize=4)
    if ax.get_xlim()[0] < 0 < ax.get_xlim()[1]:
        ax.axvline(0, color="grey", linewidth=0.6, zorder=0)
    ax.set_yticks(rows, map(plain, columns))
    ax.locator_params("x", nbins=5)
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"median, 50% and {interval_name(prob)}")
    return ax


def plot_compare(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """How far each model in the table from `compare` falls short of the best, with one and two standard errors.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"elpd_diff": [0, 9], "se_diff": [0, 3], "weight": [0.9, 0.1]}, ["full", "null"])
    >>> len(plot_compare(table).get_yticks())
    2
    """
    if "elpd_diff" not in table:
        raise ValueError("plot_compare takes a table of predictive scores. For a Bayes factor, use plot_bayes_factor.")
    ax, rows = axes_or_new(ax, (6, 1.2 + 0.8 * len(table))), np.arange(len(table))
    for errors, width in [(2, 1.2), (1, 3.5)]:
        ax.errorbar(
            -table["elpd_diff"], rows, xerr=errors * table["se_diff"], fmt="none", color=ORANGE, linewidth=width
        )
    ax.plot(-table["elpd_diff"], rows, "o", color=INK)
    ax.axvline(0, color="grey", linewidth=0.6, zorder=0)
    # A long formula on one line would leave no room for the plot.
    names = [plain(textwrap.fill(str(name), 32, max_lines=3)) for name in table.index]
    ax.set_yticks(rows, [f"{name}\nweight {weight:.2f}" for name, weight in zip(names, table["weight"])])
    criterion = table.attrs.get("criterion", "")
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"{criterion} elpd relative to the best\n(± 1 and 2 SE)")
    return ax
