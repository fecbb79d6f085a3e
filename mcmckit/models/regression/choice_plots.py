"""The quantile-probability plot of choices and their times (Ratcliff and Tuerlinckx 2002)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mcmckit.io.columns import as_labels, as_numbers, column, holds_numbers
from mcmckit.models.fits import model_of
from mcmckit.models.regression.regression import Regression
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import INK, axes_or_new, colour, plain

QUANTILES = [0.1, 0.3, 0.5, 0.7, 0.9]
FEWEST_TRIALS = 10
MOST_CONDITIONS = 12


def plot_quantile_probability(
    posterior: Posterior, by: str | Sequence[str] | None = None, ax: Axes | None = None, draws: int = 100
) -> Axes:
    """Quantiles of the response times against the share of each choice, in each condition, for data and model.

    Crosses are the data, and circles the model with 95% intervals from simulated data. Each condition has a column
    of five quantiles for each choice that was made at least 10 times. Trials are pooled over subjects. `by` names
    the columns that set the conditions, which are by default the first predictors. Numbers are cut into thirds.

    Examples
    --------
    >>> import mcmckit as mk
    >>> signed = mk.Wiener(drift=1, boundary=1.5, delay=0.3).draw(np.random.default_rng(1), (100,))
    >>> model = mk.Regression("choice_time(upper, rt) ~ 1", {"upper": signed > 0, "rt": abs(signed)}, "wiener")
    >>> mk.plot_quantile_probability(mk.sample(model, seed=1)).get_xlabel()
    'share of trials with that choice'
    """
    model = model_of(posterior, Regression, 'Regression with family="wiener"')
    if model.family != "wiener":
        raise ValueError(f'plot_quantile_probability needs family="wiener", but this fit has family="{model.family}".')
    conditions, ax = _conditions(model, [by] if isinstance(by, str) else by), axes_or_new(ax, (6.5, 4))
    replicates, handles = posterior.predictive(draws)[model.response_name], dict[str, Any]()
    for number, (name, rows) in enumerate(conditions.groupby(conditions).indices.items()):
        for sign, face in [(1, colour(number)), (-1, "white")]:
            if (sign * model.response.values[rows] > 0).sum() < FEWEST_TRIALS:
                continue
            share, *times = _share_and_quantiles(sign * model.response.values[rows])
            simulated = np.array([_share_and_quantiles(sign * replicate[rows]) for replicate in replicates])
            low, middle, high = pd.DataFrame(simulated).quantile([0.025, 0.5, 0.975]).to_numpy()
            at = np.full(len(QUANTILES), middle[0])
            ax.vlines(at, low[1:], high[1:], color=colour(number))
            ax.hlines(middle[1:], low[0], high[0], color=colour(number))
            marker = "osD"[number // 6 % 3]
            handles.setdefault(name, *ax.plot(at, middle[1:], marker, color=colour(number), markerfacecolor=face))
            ax.plot(np.full(len(QUANTILES), share), times, "x", color=INK, markersize=5, zorder=4)
    if len(handles) > 1:
        names = [plain(f" {name}") for name in handles]
        ax.legend(handles.values(), names, title=plain(conditions.name), fontsize="small", loc=(1.01, 0), frameon=False)
    ax.set(xlabel="share of trials with that choice", ylabel="response time (s)", xlim=(0, 1))
    return ax


def _share_and_quantiles(signed: Array) -> Array:
    times = signed[signed > 0]
    return np.append(len(times) / len(signed), np.quantile(times, QUANTILES) if len(times) else [np.nan] * 5)


def _conditions(model: Regression, by: Sequence[str] | None) -> pd.Series:
    """A label for each row."""
    labels, used = pd.Series("", range(len(model.table))), list[str]()
    for name in model.predictors if by is None else by:
        values = column(model.table, name)
        if holds_numbers(values) and values.nunique() > MOST_CONDITIONS:
            x = as_numbers(values)
            own = np.array(["low", "middle", "high"], object)[np.searchsorted(np.quantile(x, [1 / 3, 2 / 3]), x)]
        else:
            own = as_labels(values)
        finer = labels + ", " * bool(used) + own
        if by is not None or finer.nunique() <= MOST_CONDITIONS:
            labels, used = finer, [*used, name]
    return labels.rename(", ".join(used))
