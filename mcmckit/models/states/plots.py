"""Pictures of hidden states: over the data, by their weights and curves, by their dwell times, and by their number."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mcmckit.diagnostics.intervals import hdi
from mcmckit.graph.expression import constant
from mcmckit.models import fits
from mcmckit.models.states.checks import StateChecks
from mcmckit.models.states.choosing import StateChoice
from mcmckit.models.states.model import HiddenStates
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import INK, axes_or_new, colour, legend_beside, plain

MOST_TICKS = 30


def model_of(posterior: Posterior) -> HiddenStates:
    return fits.model_of(posterior, HiddenStates, "HiddenStates")


def reported(model: HiddenStates) -> str:
    """The quantity that says what each state does."""
    return "weights" if model.design.inputs.names else model.design.kind.reported


def _place(what: str, wanted: Any, names: list[str]) -> int:
    if wanted is not None and str(wanted) not in names:
        raise ValueError(f"{what} must be one of {names}, not {wanted!r}.")
    return 0 if wanted is None else names.index(str(wanted))


def plot_states(posterior: Posterior, sequence: int = 0, ax: Axes | None = None) -> Axes:
    """One sequence's raster, choices or traces, over bands of colour whose heights are the states' probabilities.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.HiddenStates([[1, 0, 1, 0, 14, 11, 12], [13, 12, 9, 0, 1]], states=2), seed=1)
    >>> mk.plot_states(post, sequence=1).get_xlabel()
    'step'
    """
    model = model_of(posterior)
    if not isinstance(sequence, int | np.integer) or not 0 <= sequence < model.count:
        raise ValueError(f"sequence must be a whole number from 0 to {model.count - 1}, not {sequence!r}.")
    one, design, ax = model.subset([sequence]), model.design, axes_or_new(ax, (8, 2.6))
    (chances,), values = one.state_probabilities(posterior), one.series.values
    edges = design.step * np.arange(len(values) + 1)
    times, units = (edges[1:] + edges[:-1]) / 2, values.shape[1]
    choices = units == 1 and bool(design.categories)
    rows = design.categories if choices else design.units.names
    heights = len(rows) * np.vstack([chances, chances[-1]]).T
    names, colours = [f"state {k}" for k in design.state_names], list(map(colour, range(design.states)))
    ax.stackplot(edges, heights, labels=names, colors=colours, alpha=0.4, step="post", linewidth=0)
    if choices:
        ax.plot(times, values[:, 0] + 0.5, "|", color=INK, markersize=9, markeredgewidth=0.8)
    elif design.family in ("gaussian", "categorical") or np.nanmean(design.centres) > 3:
        low, high = np.nanmin(model.series.values, axis=0), np.nanmax(model.series.values, axis=0)
        scaled = (values - low) / np.where(high > low, high - low, 1)
        ax.plot(times, np.arange(units) + 0.05 + 0.9 * scaled, color=INK, linewidth=0.7)
    else:
        # A bin's spikes are spread evenly over it.
        step, unit = np.nonzero(values > 0)
        counts = np.minimum(values[step, unit], 20).astype(int)
        within = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts) + 0.5) / np.repeat(
            counts, counts
        )
        row = np.repeat(unit, counts)
        ax.vlines(design.step * (np.repeat(step, counts) + within), row + 0.15, row + 0.85, color=INK, linewidth=0.6)
    shown = np.arange(0, len(rows), -(-len(rows) // 12))
    ax.set_yticks(shown + 0.5, [plain(rows[k]) for k in shown])
    ax.set(xlim=edges[[0, -1]], ylim=(0, len(rows)), xlabel="time (s)" if design.bin_width else "step")
    ax.set_ylabel("response" if choices else "unit")
    legend_beside(ax)
    return ax


def plot_state_weights(posterior: Posterior, unit: Any = None, ax: Axes | None = None) -> Axes:
    """Each state's weights, or without inputs its rates, means or probabilities, with 95% HDIs.

    Weights are those of one `unit`, by default the first. Each animal's own values are faint dots.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.HiddenStates([[1, 0, 1, 0, 14, 11, 12], [13, 12, 9, 0, 1]], states=2), seed=1)
    >>> mk.plot_state_weights(post).get_ylabel()
    'count per step'
    """
    model, ax = model_of(posterior), axes_or_new(ax, (6.5, 3.2))
    name, design = reported(model), model.design
    axes, own = dict(list(model.axes[name].items())[1:]), slice(None)
    if "unit" in axes and (len(axes) > 1 or unit is not None):
        place = _place("unit", unit, axes["unit"])
        own = slice(place, place + 1)
        ax.set_title(plain(f"unit {axes.pop('unit')[place]}"), fontsize="medium")
    draws = posterior[name].reshape(*posterior[name].shape[:3], len(design.units.names), -1)[:, :, :, own]
    draws = draws.reshape(*draws.shape[:3], -1)
    places = np.arange(draws.shape[-1])
    for state in range(design.states):
        shifted, bounds = places + 0.6 * ((state + 0.5) / design.states - 0.5), hdi(draws[:, :, state])
        if design.animals:
            each = posterior.mean(f"animal_{name}")[:, state].reshape(len(design.animals), len(design.units.names), -1)
            ax.plot(shifted, each[:, own].reshape(len(each), -1).T, ".", color=colour(state), alpha=0.25)
        ax.vlines(shifted, bounds[:, 0], bounds[:, 1], color=colour(state))
        ax.plot(shifted, draws[:, :, state].mean(axis=(0, 1)), "o", color=colour(state), ms=4, label=f"state {state}")
    ticks = [
        plain(", ".join(axes[axis][k] for axis, k in zip(axes, at))) for at in np.ndindex(*map(len, axes.values()))
    ]
    every, slanted = -(-len(places) // MOST_TICKS), max(map(len, ticks)) > 3
    ax.set_xticks(places[::every], ticks[::every], rotation=40 * slanted, ha="right" if slanted else "center")
    if name == "weights":
        ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    rate = "spikes per second" if design.bin_width else "count per step"
    ax.set_xlim(-0.6, len(places) - 0.4)
    ax.set(xlabel=", ".join(axes), ylabel={"weights": "weight", "rate": rate, "p": "probability"}.get(name, name))
    legend_beside(ax)
    return ax


def plot_psychometric(
    posterior: Posterior, input: str | None = None, unit: Any = None, category: Any = None, ax: Axes | None = None
) -> Axes:
    """Each state's expected response against one input, with a 95% band. The other inputs are held at their means.

    By default it shows the first input that varies, the first unit and the second category.

    Examples
    --------
    >>> import numpy as np, mcmckit as mk
    >>> cues = np.linspace(-2, 2, 200)
    >>> model = mk.HiddenStates([np.random.default_rng(1).logistic(cues) > 0], 1, "bernoulli", [cues])
    >>> mk.plot_psychometric(mk.sample(model, seed=1)).get_ylabel()
    'probability of 1'
    """
    model = model_of(posterior)
    design, inputs = model.design, model.design.inputs.varying
    if not inputs.names:
        raise ValueError("A psychometric curve needs a model with inputs.")
    column, own = _place("input", input, inputs.names), _place("unit", unit, design.units.names)
    level, ax = _place("category", category, design.categories[1:]), axes_or_new(ax)
    grid = np.linspace(model.series.inputs[:, column].min(), model.series.inputs[:, column].max(), 60)
    draws = posterior.pooled(1000)["coefficients"]
    draws = draws.reshape(len(draws), design.states, len(design.units.names), -1, 1 + len(inputs.names))[:, :, own]
    predictor = draws[..., None, :, 0] + draws[..., None, :, 1 + column] * (grid - inputs.means[column])[:, None]
    curves: Array = design.kind.mean(constant(predictor)).value[..., level]
    for state in range(design.states):
        ax.fill_between(grid, *hdi(curves[None, :, state]).T, color=colour(state), alpha=0.25, linewidth=0)
        ax.plot(grid, curves[:, state].mean(axis=0), color=colour(state), label=f"state {state}")
    response = f"probability of {design.categories[1 + level]}" if design.categories else "expected response"
    ax.set(xlabel=plain(inputs.names[column]), ylabel=plain(response))
    legend_beside(ax)
    return ax


def plot_dwell_times(checks: StateChecks, ax: Axes | None = None) -> Axes:
    """The share of each state's visits that last at least a given time, beside what the model expects (dashed).

    Examples
    --------
    >>> import numpy as np, mcmckit as mk
    >>> model = mk.HiddenStates([np.tile(np.repeat([1, 12], 10), 15)], states=2)
    >>> len(mk.plot_dwell_times(mk.check_states(model, model.best_mode())).lines)
    4
    """
    ax = axes_or_new(ax)
    for table, style in [(checks.drawn, "-"), (checks.expected, "--")]:
        for state, visits in table.groupby("state"):
            lengths, counts = np.unique(visits["duration"], return_counts=True)
            lasting = counts[::-1].cumsum()[::-1] / counts.sum()
            kept, label = lasting >= min(0.01, lasting[0]), f"state {state}" if style == "-" else None
            ax.step([0, *lengths[kept]], [1, *lasting[kept]], style, color=colour(state), label=label)
    ax.set(xlabel=f"dwell time ({checks.time_unit})", ylabel="share of visits still going on", yscale="log")
    if len(checks.drawn):
        legend_beside(ax)
    return ax


def plot_state_choice(choice: StateChoice, ax: Axes | None = None) -> Axes:
    """Held-out log likelihood over the null's, against the number of states. Bars are 2 SEs of the gap to the choice.

    Examples
    --------
    >>> import numpy as np, mcmckit as mk
    >>> counts = np.random.default_rng(1).poisson(np.tile(np.repeat([1, 6], 10), (20, 1)))
    >>> mk.plot_state_choice(mk.choose_states(mk.HiddenStates(list(counts)), most=2, folds=2)).get_xlabel()
    'number of states'
    """
    ax, table = axes_or_new(ax), choice.table
    ax.axhline(0, color="0.6", linewidth=0.8, label="no states")
    for (kind, rows), style in zip(table.groupby(["family", "durations"], sort=False), ["o-", "s--", "^:"]):
        label = ",\n".join(kind).replace("_m", "-M").replace("_", " ")
        ax.errorbar(
            rows["states"], rows["over_null"], 2 * rows["over_chosen_se"], fmt=style, color=INK, ms=4, label=label
        )
    ax.plot(choice.states, table["over_null"][table["chosen"]], "o", ms=12, mfc="none", color=colour(4), label="chosen")
    ax.set(xlabel="number of states", ylabel="held-out log likelihood gain", xticks=table["states"].unique())
    legend_beside(ax)
    return ax
