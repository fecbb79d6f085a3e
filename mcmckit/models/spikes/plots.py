"""Plots of stepping and ramping fits. Time runs from the start of the window."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mcmckit.models.spikes.base import SpikeModel, spike_model_of
from mcmckit.models.spikes.stepping import Stepping
from mcmckit.models.spikes.verdicts import DECISIVE_ERRORS, Verdict
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.recordings.names import unit_numbers
from mcmckit.recordings.trials import SpikeTrials
from mcmckit.report.style import BLUE, GREEN, INK, ORANGE, PINK, axes_or_new, colour, plain

SHADES = {"stepping": GREEN, "ramping": PINK, "undecided": "#999999"}
TIME = "time in the window (s)"
PSTH_BIN = 0.05
FEWEST_TRIALS = 5
"""A PSTH ends where fewer trials than this, or a quarter of its condition's, are still running."""


def _model_and_column(posterior: Posterior, unit: Any) -> tuple[SpikeModel, int]:
    model = spike_model_of(posterior)
    return model, 0 if unit is None else unit_numbers([unit], model.trials.units)[0]


def plot_raster(posterior: Posterior, unit: Any = None, ax: Axes | None = None) -> Axes:
    """The spikes of a stepping fit, with the trials sorted by their step's direction and median time.

    Examples
    --------
    >>> import mcmckit as mk
    >>> from mcmckit.models.spikes.simulation import simulate_cell
    >>> plot_raster(mk.sample(mk.Stepping(simulate_cell("stepping", 40, seed=1)), draws=500, seed=1)).get_ylabel()
    'trial, sorted by step'
    """
    model, column = _model_and_column(posterior, unit)
    if not isinstance(model, Stepping):
        raise ValueError("A raster is sorted by step time, so it needs the stepping fit.")
    trials, steps, ax = model.trials, model.steps(posterior.pooled(100)), axes_or_new(ax)
    time, up = steps.median_bin * trials.bin_width, steps.up.sum(axis=1) > steps.down.sum(axis=1)
    group = np.where(np.isnan(time), 1, 2 * up)
    row = np.argsort(np.lexsort([np.nan_to_num(time) * (1 - group), group]))
    fired = np.flatnonzero(trials.counts[:, column])
    ax.barh(row, trials.lengths * trials.bin_width, 1, color="#eeeeee", linewidth=0)
    heights = row[trials.bin_trial[fired]]
    ax.vlines(
        (trials.bin_number[fired] + 0.5) * trials.bin_width, heights - 0.5, heights + 0.5, color=INK, linewidth=0.7
    )
    for chosen, shade, label in [(group == 2, ORANGE, "step up"), (group == 0, BLUE, "step down")]:
        ax.plot(time[chosen], row[chosen], ".", color=shade, markersize=4, label=label)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, frameon=False, fontsize="small", handletextpad=0)
    ax.set(xlabel=TIME, ylabel="trial, sorted by step", ylim=(-0.5, len(trials) - 0.5))
    return ax


def plot_trial_rates(
    posterior: Posterior,
    trials: int | Iterable[int] = 0,
    unit: Any = None,
    ax: Axes | None = None,
    prob: float = 0.9,
    draws: int = 200,
) -> Axes:
    """The posterior mean rate in single trials, with a central band, over their spikes. It leaves any history out.

    Examples
    --------
    >>> import mcmckit as mk
    >>> from mcmckit.models.spikes.simulation import simulate_cell
    >>> post = mk.sample(mk.Stepping(simulate_cell("stepping", 40, seed=1)), draws=500, seed=1)
    >>> plot_trial_rates(post, [3, 4]).get_ylabel()
    'spikes/s'
    """
    whole, column = _model_and_column(posterior, unit)
    rows = np.unique(whole.row_numbers(np.array(trials if np.isscalar(trials) else list(trials), ndmin=1)))  # type: ignore[arg-type]
    model, rng, ax = whole.subset(rows).bin_by_bin(), np.random.default_rng(posterior.seed), axes_or_new(ax)
    rates = np.array([hidden.rate[:, column] for hidden in model.hidden_draws(posterior.pooled(draws), rng)])
    top = np.quantile(rates, 0.5 + prob / 2, axis=0).max()
    for k, part in enumerate(np.split(rates, model.trials.starts[1:-1], axis=1)):
        time = (np.arange(part.shape[1]) + 0.5) * model.trials.bin_width
        band = np.quantile(part, [0.5 - prob / 2, 0.5 + prob / 2], axis=0)
        ax.fill_between(time, *band, color=colour(k), alpha=0.2, linewidth=0)
        ax.plot(time, part.mean(axis=0), color=colour(k), label=plain(f"trial {model.trials.ids[k]}"))
        spikes = time[model.trials.counts[model.trials.bin_trial == k, column] > 0]
        ax.plot(spikes, np.full(spikes.size, -0.06 * top * (k + 1)), "|", color=colour(k), markersize=5)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, frameon=False, fontsize="small", handlelength=1)
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.05 * top])
    ax.set(xlabel=TIME, ylabel="spikes/s")
    return ax


def plot_psth(posterior: Posterior, unit: Any = None, ax: Axes | None = None, draws: int = 100) -> Axes:
    """Each condition's observed mean rate as dots, over the mean and the 90% range of simulated data sets.

    Examples
    --------
    >>> import mcmckit as mk
    >>> from mcmckit.models.spikes.simulation import simulate_cell
    >>> plot_psth(mk.sample(mk.ConstantRate(simulate_cell("ramping", 40, seed=1)), seed=1)).get_ylabel()
    'spikes/s'
    """
    model, column = _model_and_column(posterior, unit)
    trials, ax = model.trials, axes_or_new(ax)
    simulated = model.replicates(posterior.pooled(draws), np.random.default_rng(posterior.seed))
    merged = max(round(PSTH_BIN / trials.bin_width), 1)
    for c, label in enumerate(trials.conditions):
        inside = trials.condition[trials.bin_trial] == c
        bins, total = np.bincount(trials.bin_number[inside] // merged), (trials.condition == c).sum()
        shown = bins / merged >= min(max(FEWEST_TRIALS, total / 4), total / 2)

        def mean(some: SpikeTrials, values: Array, c: int = c, shown: Array = shown) -> Array:
            inside = some.condition[some.bin_trial] == c
            sums, bins = (np.bincount(some.bin_number[inside] // merged, w, shown.size) for w in (values[inside], None))
            return (sums / np.where(bins, bins, np.nan))[: shown.size][shown]

        time = mean(trials, trials.bin_number + 0.5) * trials.bin_width
        predicted = np.array([mean(one, one.counts[:, column]) for one in simulated]) / trials.bin_width
        ax.fill_between(
            time, *np.nanquantile(predicted, [0.05, 0.95], axis=0), color=colour(c), alpha=0.15, linewidth=0
        )
        ax.plot(time, np.nanmean(predicted, axis=0), color=colour(c), label=plain(label))
        ax.plot(time, mean(trials, trials.counts[:, column]) / trials.bin_width, ".", color=colour(c), markersize=4)
    if 1 < len(trials.conditions) <= 12:
        keys = [Line2D([], [], color=colour(c)) for c in range(len(trials.conditions))]
        style = {"ncols": 3, "frameon": False, "fontsize": "x-small", "handlelength": 1, "columnspacing": 1}
        ax.legend(keys, map(plain, trials.conditions), loc="lower right", bbox_to_anchor=(1, 0.98), **style)
    ax.set(xlabel=TIME, ylabel="spikes/s")
    return ax


def plot_verdicts(verdicts: Mapping[Any, Verdict], ax: Axes | None = None) -> Axes:
    """Each cell's difference in elpd, stepping minus ramping, with two standard errors.

    Examples
    --------
    >>> import mcmckit as mk
    >>> from mcmckit.models.spikes.simulation import simulate_cell
    >>> cells = {"a": simulate_cell("ramping", 15, (10, 20), seed=1)}
    >>> plot_verdicts(mk.step_or_ramp(cells, chains=2, draws=100, warmup=100)).get_xlabel()
    'elpd, stepping minus ramping'
    """
    if not isinstance(verdicts, Mapping) or not verdicts:
        raise ValueError("This plot needs a dict of verdicts, as step_or_ramp gives for a dict of cells.")
    ax = axes_or_new(ax, (5, 1.2 + 0.16 * len(verdicts)))
    names = sorted(verdicts, key=lambda name: verdicts[name].difference.elpd)
    for row, name in enumerate(names):
        (elpd, se), shade = verdicts[name].difference, SHADES[verdicts[name].choice]
        ax.errorbar(elpd, row, xerr=DECISIVE_ERRORS * se, fmt="o", color=shade, markersize=4)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(range(len(names)), map(plain, names), fontsize="small")
    keys = [Line2D([], [], color=shade, marker="o", markersize=4) for shade in SHADES.values()]
    ax.legend(keys, SHADES, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small")
    ax.set(xlabel="elpd, stepping minus ramping", ylim=(-0.8, len(names) - 0.2))
    return ax
