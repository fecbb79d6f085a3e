"""Plots of population fits: factors, held-out scores, trajectories, aligned rasters and correlations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from mcmckit.diagnostics.intervals import hdi
from mcmckit.io.words import counted
from mcmckit.models.fits import model_of
from mcmckit.models.population.held_out import RankChoice
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.models.population.noise_covariance import NoiseCovariance
from mcmckit.models.population.time_warp import TimeWarp
from mcmckit.models.population.trajectories import Trajectories
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import BLUE, COLOURS, INK, ORANGE, axes_or_new, plain

MOST_ROWS = 12
USUAL_RASTERS = 4
MOST_LABELS = 30


def _panels(figure: Figure | None, rows: int, columns: int, size: tuple[float, float], **sharing: Any) -> Array:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_size_inches(size[0] * columns + 0.6, size[1] * rows + 0.7)
    figure.set_layout_engine("constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **sharing)
    for ax in axes.flat:
        axes_or_new(ax)
    return axes


def _time_label(bin_width: float | None) -> str:
    return "time (bins)" if bin_width is None else "time (s)"


def plot_factors(
    posterior: Posterior,
    condition: ArrayLike | None = None,
    start: float = 0.0,
    bin_width: float | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Plot the first 12 components, with one row per component, one panel per axis, and 95% intervals.

    `condition` has a label for each trial, to colour by. `start` and `bin_width` put time in seconds.
    Neurons are grouped by their largest component.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = np.random.default_rng(0).poisson(2, (10, 8, 6))
    >>> len(plot_factors(mk.sample(mk.PoissonFactors(counts, rank=2), seed=1)).axes)
    6
    """
    model = model_of(posterior, LowRankModel, "PoissonFactors or GaussianFactors")
    trials, rows = model.data.shape[0], min(model.rank, MOST_ROWS)
    names, group, palette = _conditions(condition, trials)
    colours = palette[group]
    axes = _panels(figure, rows, model.data.ndim, (2.25, max(1.05, 1.7 / rows)), sharex="col")
    intervals = model.intervals(posterior)
    for column, axis, name in zip(axes.T, model.labels, model.factor_names):
        mean, (low, high) = posterior.mean(name), intervals[name]
        at = np.arange(len(mean))
        order = np.lexsort([-np.abs(mean).max(axis=1), np.abs(mean).argmax(axis=1)])
        for r, ax in enumerate(column):
            if axis == "trial":
                ax.vlines(at, low[:, r], high[:, r], colors=colours, alpha=0.3, linewidth=0.8)
                ax.scatter(at, mean[:, r], 6, colours)
                ax.set_ylabel(f"#{r}", rotation=0, ha="right")
            elif axis == "time":
                times = start + (at + 0.5) * (bin_width or 1)
                ax.fill_between(times, low[:, r], high[:, r], color=INK, alpha=0.2, linewidth=0)
                ax.plot(times, mean[:, r], color=INK, linewidth=1.2)
            else:
                ax.stairs(mean[order, r], np.arange(len(at) + 1) - 0.5, fill=True, color="#888888")
                ax.vlines(at, low[order, r], high[order, r], colors=INK, linewidth=0.6)
            ax.axhline(0, color=INK, linewidth=0.4)
        column[0].set_title(f"{axis} factors")
        column[-1].set_xlabel({"time": _time_label(bin_width), "neuron": "neuron, sorted"}.get(axis, axis))
    return _with_legend(axes[0, 0], names, palette)


def _conditions(condition: ArrayLike | None, trials: int) -> tuple[Array, Array, Array]:
    """The conditions' names, each trial's place among them, and their colours."""
    from matplotlib import colormaps

    if condition is not None and np.shape(condition) != (trials,):
        raise ValueError(f"condition must have one entry for each of the {trials} trials, not {np.shape(condition)}.")
    labels = np.zeros(trials, str) if condition is None else np.array(condition, str)
    names, group = np.unique(labels, return_inverse=True)
    # Numbers go by their values, so that the colours run in the order of a coherence or an angle.
    order = np.argsort(pd.to_numeric(names.astype(object), errors="coerce"), kind="stable")
    names, group = names[order], np.argsort(order)[group]
    few = len(names) <= len(COLOURS)
    return names, group, np.array(COLOURS) if few else colormaps["turbo"](np.linspace(0.05, 0.95, len(names)))


def _with_legend(ax: Any, names: Array, palette: Array) -> Figure:
    if 1 < len(names) <= MOST_ROWS:
        marks = [ax.scatter([], [], 20, [colour]) for colour in palette[: len(names)]]
        ax.figure.legend(marks, map(plain, names), loc="outside lower center", ncols=6, frameon=False)
    return ax.figure


def plot_trajectories(
    posterior: Posterior,
    condition: ArrayLike | None = None,
    start: float = 0.0,
    bin_width: float | None = None,
    dimensions: int | None = None,
    figure: Figure | None = None,
) -> Figure:
    """The first `dimensions` (by default 3) against time: single trials above, and each condition's mean below.

    A band is the 95% interval of a condition's mean, given the scatter of its trials and their own uncertainty.
    A mean stops once half of its trials have ended, because the few long trials that remain are not typical.
    With a label of its own, a trial gets its own band. A last column shows the first two dimensions together.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = np.random.default_rng(0).poisson(2, (10, 8, 6))
    >>> len(plot_trajectories(mk.sample(mk.Trajectories(counts, 2), seed=1), np.arange(10) % 2).axes)
    6
    """
    model = model_of(posterior, Trajectories, "Trajectories")
    shown = whole("dimensions", min(model.dimensions, 3) if dimensions is None else dimensions, 1, model.dimensions)
    (trials, length, _), plane = model.counts.shape, model.dimensions > 1
    names, group, palette = _conditions(condition, trials)
    ended = np.broadcast_to((np.arange(length) >= model.lengths[:, None])[..., None], posterior.shape("trajectory"))
    paths, sds = (np.ma.masked_array(values("trajectory"), ended) for values in (posterior.mean, posterior.sd))
    axes = _panels(figure, 2, shown + plane, (2.5 if plane else 4.4, 2.1), sharex="col", sharey="col")
    times = start + (np.arange(length) + 0.5) * (bin_width or 1)
    for g, colour in enumerate(palette[: len(names)]):
        own, faint = paths[group == g], {"color": colour, "linewidth": 0.5, "alpha": min(1, 5 / trials**0.5)}
        mean = np.ma.masked_where(2 * own.count(axis=0) < len(own), own.mean(axis=0))
        reach = 1.96 * np.ma.sqrt((own.var(axis=0) + (sds[group == g] ** 2).mean(axis=0)) / own.count(axis=0).clip(1))
        for d, (single, average) in enumerate(axes.T[:shown]):
            single.plot(times, own[..., d].T, **faint)
            average.fill_between(times, (mean - reach)[:, d], (mean + reach)[:, d], color=colour, alpha=0.25, lw=0)
            average.plot(times, mean[:, d], color=colour)
            single.set_title(f"dimension {d}")
            average.set_xlabel(_time_label(bin_width))
        if plane:
            axes[0, -1].plot(own[..., 0].T, own[..., 1].T, **faint)
            axes[1, -1].plot(mean[:, 0], mean[:, 1], color=colour, marker="o", markevery=[0], markersize=4)
    if plane:
        axes[0, -1].set_title("dimension 1 against 0")
        axes[1, -1].set_xlabel("dimension 0")
    axes[0, 0].set_ylabel("single trials")
    axes[1, 0].set_ylabel("condition means")
    return _with_legend(axes[0, 0], names, palette)


def plot_rank_choice(choice: RankChoice, ax: Axes | None = None) -> Axes:
    """Held-out log likelihood against rank or dimensions, relative to the best, with two standard errors.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.PoissonFactors(np.random.default_rng(0).poisson(2, (10, 8, 6)), rank=3)
    >>> plot_rank_choice(model.choose_rank(seed=1)).get_title()
    'rank 1 is chosen'
    """
    ax, table = axes_or_new(ax), choice.table
    ax.errorbar(table.index, -table["shortfall"], 2 * table["se"], color=BLUE, marker="o", markersize=4)
    ax.scatter(choice.rank, -table["shortfall"][choice.rank], 130, "none", edgecolors=ORANGE, linewidths=2)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    of_ranks = table.index.name == "rank"
    title = f"rank {choice.rank} is chosen" if of_ranks else f"the choice is {counted(choice.rank, 'dimension')}"
    ax.set(xlabel=table.index.name, ylabel="held-out log likelihood,\nrelative to the best", title=title)
    return ax


def plot_alignment(
    posterior: Posterior,
    neurons: Iterable[Any] | None = None,
    start: float = 0.0,
    bin_width: float | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Rasters before and after alignment, with the trials in order of their shift. Each mark is a bin with spikes.

    `neurons` are labels. By default they are the four whose templates have the most structure.

    Examples
    --------
    >>> import mcmckit as mk, warnings
    >>> counts = np.random.default_rng(0).poisson(1, (6, 10, 3))
    >>> with warnings.catch_warnings(action="ignore"):
    ...     post = mk.sample(mk.TimeWarp(counts), draws=20, warmup=20, chains=1, seed=1)
    >>> len(plot_alignment(post, neurons=[0, 2]).axes)
    4
    """
    model = model_of(posterior, TimeWarp, "TimeWarp")
    labels, template = model.labels["neuron"], posterior.mean("template")
    if neurons is None:
        structure = (template * np.log(template / template.mean(axis=0))).sum(axis=0)
        neurons = [labels[n] for n in np.argsort(-structure)[:USUAL_RASTERS]]
    chosen = [str(name) for name in ([neurons] if isinstance(neurons, str | int) else neurons)]
    if not 0 < len(chosen) <= MOST_ROWS or not set(chosen) <= set(labels):
        raise ValueError(f"neurons must be 1 to {MOST_ROWS} labels such as {labels[0]!r}, not {chosen}.")
    row, aligned = posterior.mean("shift").argsort().argsort(), model.aligned_bins(posterior)
    axes, width = _panels(figure, 2, len(chosen), (2.3, 1.9), sharex=True, sharey=True), bin_width or 1
    for name, (before, after) in zip(chosen, axes.T):
        counts = model.counts[:, :, labels.index(name)]
        trial, time = np.nonzero(counts)
        weight = np.minimum(counts[trial, time] / np.quantile(np.append(counts[trial, time], 1), 0.98), 1)
        for ax, bins in (before, time + 0.5), (after, aligned[trial, time]):
            ax.scatter(
                start + bins * width, row[trial], 5, INK, marker="s", linewidths=0, alpha=weight if trial.size else 1
            )
        before.set_title(f"neuron {plain(name)}")
        after.set(xlabel=_time_label(bin_width), xlim=(start, start + model.length * width))
    axes[0, 0].set_ylabel("as recorded\ntrial, by shift")
    axes[1, 0].set_ylabel("aligned\ntrial, by shift")
    return axes[0, 0].figure


def plot_shifts(posterior: Posterior, bin_width: float | None = None, ax: Axes | None = None) -> Axes:
    """Each trial's shift, with its 95% HDI. A long bar is a trial that could be aligned in two ways.

    Examples
    --------
    >>> import mcmckit as mk, warnings
    >>> counts = np.random.default_rng(0).poisson(1, (6, 10, 3))
    >>> with warnings.catch_warnings(action="ignore"):
    ...     post = mk.sample(mk.TimeWarp(counts), draws=20, warmup=20, chains=1, seed=1)
    >>> plot_shifts(post, bin_width=0.01).get_ylabel()
    'shift (s)'
    """
    model_of(posterior, TimeWarp, "TimeWarp")
    shift, ax = posterior["shift"] * (bin_width or 1), axes_or_new(ax)
    trials = np.arange(shift.shape[2])
    low, high = hdi(shift).T
    ax.vlines(trials, low, high, colors=BLUE, linewidth=1)
    ax.scatter(trials, shift.mean(axis=(0, 1)), 10, BLUE)
    ax.axhline(0, color=INK, linewidth=0.4)
    ax.set(xlabel="trial", ylabel=_time_label(bin_width).replace("time", "shift"))
    return ax


def plot_correlations(posterior: Posterior, ax: Axes | None = None) -> Axes:
    """Noise correlations: all of them below the diagonal, and above it those whose 95% HDI excludes zero.

    Neurons are in order along the first eigenvector.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.NoiseCovariance(np.random.default_rng(0).normal(size=(30, 4))), seed=1)
    >>> plot_correlations(post).images[0].get_array().shape
    (4, 4)
    """
    model, ax = model_of(posterior, NoiseCovariance, "NoiseCovariance"), axes_or_new(ax, (5, 4.2))
    mean, low, high = model.correlations(posterior)
    order = np.argsort(np.linalg.eigh(mean)[1][:, -1])
    mean, clear = mean[np.ix_(order, order)], (low * high > 0)[np.ix_(order, order)]
    shown = np.where(np.tri(len(mean), k=-1, dtype=bool) | np.triu(clear, 1), mean, np.nan)
    reach = np.nanmax(np.abs(shown))
    image = ax.imshow(shown, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="noise correlation", shrink=0.8)
    if len(order) <= MOST_LABELS:
        names = [plain(model.labels["neuron"][n]) for n in order]
        ax.set_xticks(range(len(order)), names, rotation=90, fontsize=7)
        ax.set_yticks(range(len(order)), names, fontsize=7)
    ax.set(xlabel="neuron, sorted", ylabel="neuron, sorted")
    return ax
