"""The quantile-probability plot of choices and their times (Ratcliff and Tuerlinckx 2002)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mcmckit.io.columns import as_labels, as_numbers, column, holds_numbers
from mcmckit.models.fits import model_of
from mcmckit.models.regression.regression import Regression
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import BLUE, RED, axes_or_new, plain

QUANTILES = [0.1, 0.3, 0.5, 0.7, 0.9]
FEWEST_TRIALS = 10
USUAL_PANELS, MOST_PANELS = 6, 12
MOST_CONDITIONS = 24
"""In one panel, unless `by` asks for more."""


def plot_quantile_probability(
    posterior: Posterior, by: str | Sequence[str] | None = None, ax: Axes | None = None, draws: int = 100
) -> list[Axes]:
    """Plot quantiles of the response times against the share of each choice, for the data and the model.

    Each condition has a column of five quantiles for each choice that was made at least 10 times. Crosses are the
    data, and circles the model, with 95% intervals from simulated data. Trials are pooled over subjects.

    Conditions that differ only in their drift share a panel, in which lines join the model's quantiles. A column that
    is in any other formula gets a panel for each level. The panels divide the place of `ax`, and are returned.

    `by` names the columns that set the conditions. By default they are as many of the predictors as can be shown.
    A numeric column with many values is cut into thirds.

    Examples
    --------
    >>> import mcmckit as mk
    >>> signed = mk.Wiener(drift=1, boundary=1.5, delay=0.3).draw(np.random.default_rng(1), (100,))
    >>> model = mk.Regression("choice_time(upper, rt) ~ 1", {"upper": signed > 0, "rt": abs(signed)}, "wiener")
    >>> mk.plot_quantile_probability(mk.sample(model, seed=1))[0].get_xlabel()
    'share of trials with that choice'
    """
    model = model_of(posterior, Regression, 'Regression with family="wiener"')
    if model.family != "wiener":
        raise ValueError(f'plot_quantile_probability needs family="wiener", but this fit has family="{model.family}".')
    labels = _conditions(model, [by] if isinstance(by, str) else by)
    panels = _panels(ax, labels["panel"].nunique())
    signed = np.vstack([model.response.values, posterior.predictive(draws)[model.response_name]])
    for panel, (title, own) in zip(panels, labels.groupby("panel")):
        conditions = [signed[:, rows] for rows in own.groupby("condition").groups.values()]
        _draw_choice(panel, conditions, "upper bound", BLUE, BLUE)
        _draw_choice(panel, [-trials for trials in conditions], "lower bound", RED, "white")
        panel.set(xlabel="share of trials with that choice", ylabel="response time (s)", xlim=(-0.02, 1.02))
        panel.set_title(plain(title), fontsize="medium")
    if panels[0].get_legend_handles_labels()[0]:
        panels[0].legend(fontsize="small", frameon=False)
    return panels


def _panels(ax: Axes | None, count: int) -> list[Axes]:
    if count > MOST_PANELS:
        raise ValueError(
            f"This plot would need {count} panels, and can have {MOST_PANELS}. Name fewer columns in `by`."
        )
    columns = count if count <= 3 else 2 if count == 4 else 3
    rows = -(-count // columns)
    ax = axes_or_new(ax, (2.5 + 3.2 * columns, 1 + 3 * rows))
    if count == 1:
        return [ax]
    if (place := ax.get_subplotspec()) is None:
        raise ValueError(f"This plot has {count} panels, so ax must be a subplot that can be divided.")
    figure, places = ax.figure, place.subgridspec(rows, columns)
    ax.remove()
    return [axes_or_new(figure.add_subplot(places[k])) for k in range(count)]


def _draw_choice(ax: Axes, conditions: list[Array], name: str, colour: str, face: str) -> None:
    """Each condition has signed times that are positive for this choice: first the data, and then each simulation."""
    points = []
    for trials in conditions:
        if np.sum(trials[0] > 0) >= FEWEST_TRIALS:
            observed, *simulated = map(_share_and_quantiles, trials)
            points.append([observed, *pd.DataFrame(simulated).quantile([0.025, 0.5, 0.975]).to_numpy()])
    if not points:
        return
    # Each is (condition, the share and then the quantiles), in the order of the model's shares.
    observed, low, middle, high = np.swapaxes(sorted(points, key=lambda point: point[2][0]), 0, 1)
    at, seen_at = (np.repeat(values[:, 0], len(QUANTILES)) for values in (middle, observed))
    ax.vlines(at, low[:, 1:].ravel(), high[:, 1:].ravel(), color=colour, alpha=0.3)
    ax.hlines(middle[:, 1], low[:, 0], high[:, 0], color=colour, alpha=0.3)
    ax.plot(middle[:, 0], middle[:, 1:], color=colour, linewidth=0.7, alpha=0.6)
    ax.plot(at, middle[:, 1:].ravel(), "o", color=colour, markerfacecolor=face, markersize=3, label=name)
    ax.plot(seen_at, observed[:, 1:].ravel(), "x", color=colour, markersize=5)


def _share_and_quantiles(signed: Array) -> Array:
    times = signed[signed > 0]
    return np.append(len(times) / len(signed), np.quantile(times, QUANTILES) if len(times) else [np.nan] * 5)


def _conditions(model: Regression, by: Sequence[str] | None) -> pd.DataFrame:
    """Labels for each row's `panel`, and for its `condition` within that panel."""
    beyond_drift = model.specification.columns_of_extras
    labels = pd.DataFrame("", range(len(model.table)), ["panel", "condition"])
    levels = int(np.clip(len(labels) // (4 * FEWEST_TRIALS), 3, MOST_CONDITIONS))
    for name in model.predictors if by is None else by:
        values = column(model.table, name)
        if holds_numbers(values) and values.nunique() > levels:
            x = as_numbers(values)
            own = np.array(["low", "middle", "high"], object)[np.searchsorted(np.quantile(x, [1 / 3, 2 / 3]), x)]
        else:
            own = as_labels(values)
        kind, most = ("panel", USUAL_PANELS) if name in beyond_drift else ("condition", MOST_CONDITIONS)
        finer = (labels[kind] + f", {name} = " + own).str.removeprefix(", ")
        if by is not None or finer.nunique() <= most:
            labels[kind] = finer
    return labels
