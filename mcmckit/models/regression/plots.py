"""A regression's fit, plotted over its data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mcmckit.diagnostics.intervals import hdi
from mcmckit.io.columns import as_labels, as_numbers, holds_numbers, levels_of
from mcmckit.models.fits import model_of
from mcmckit.models.regression.prediction import predict
from mcmckit.models.regression.regression import Regression
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import INK, axes_or_new, colour, legend_beside, plain

MOST_POINTS = 5000
MOST_LINES = 6
MOST_TICK_CHARACTERS = 36
"""Level names that need more room than this are slanted, so that they do not overlap."""


def plot_fit(
    posterior: Posterior,
    x: str | None = None,
    ax: Axes | None = None,
    by: str | None = None,
    prob: float = 0.95,
    parameter: str | None = None,
) -> Axes:
    """A regression's expected response against one predictor, with its HDI as a band, over the data.

    There is a line for each level of `by`, which is by default the first other factor. Other numbers stay at
    their medians, other factors at their commonest level, and group effects at zero. Ratings and categories
    get a line for the chance of each instead. `parameter` plots that parameter, such as "sigma".

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"x": np.arange(40), "y": np.arange(40) / 10 + np.sin(np.arange(40))}
    >>> mk.plot_fit(mk.sample(mk.Regression("y ~ x", table), seed=1)).get_xlabel()
    'x'
    """
    model = model_of(posterior, Regression, "Regression or Anova")
    if not (kinds := model.predictors):
        raise ValueError("plot_fit draws the fit against a predictor, but this formula has none.")
    table, x = model.table, x or min(kinds, key=kinds.__getitem__)
    categories = model.categories if parameter is None or model.family == "categorical" else []
    if categories and by:
        raise ValueError("The lines are for the response's categories, so there can be none for by.")
    if not (by or categories):
        by = next((n for n in kinds if n != x and kinds[n] and table[n].nunique() <= MOST_LINES), None)
    if x not in kinds or (by is not None and by not in kinds):
        raise ValueError(f"x and by must be among the predictors {list(kinds)}.")
    ax, rng = axes_or_new(ax), np.random.default_rng(0)
    typical = {
        name: values.mode().iloc[0] if kinds.get(name) or not holds_numbers(values) else np.median(as_numbers(values))
        for name, values in table.items()
    }
    if kinds[x]:
        levels = levels_of(table[x])
        along, places = _examples(table[x]), np.arange(len(levels))
        observed_x = pd.Index(levels).get_indexer(as_labels(table[x])) + rng.uniform(-0.12, 0.12, len(table))
        slanted = len(levels) * max(map(len, levels)) > MOST_TICK_CHARACTERS
        ax.set_xticks(places, map(plain, levels), rotation=40 * slanted, ha="right" if slanted else "center")
        ax.set_xlim(-0.5, len(levels) - 0.5)
    else:
        observed_x = as_numbers(table[x])
        along = places = _numeric_axis(ax, observed_x, may_be_logged=model.nonlinear)

    y = abs(model.response.values) if model.family == "wiener" else model.response.values
    y, shown = y / np.maximum(model.response.trials, 1), rng.random(len(y)) < MOST_POINTS / len(y)
    censored, of_choices = model.response.censored, model.family == "wiener" and parameter == "choice"
    handles, names = [], categories or (levels_of(table[by]) if by else [""])
    for number, level in enumerate(_examples(table[by]) if by else names):
        rows = shown & (as_labels(table[by]) == names[number] if by else True)
        shift, shade = kinds[x] * 0.6 * (number - (len(names) - 1) / 2) / len(names), colour(number)
        if categories or of_choices:
            used, chosen = (slice(None), y == number) if categories else (rows, model.response.values > 0)
            shares = _shares((observed_x.round() if kinds[x] else observed_x)[used], chosen[used], binned=not kinds[x])
            # At a factor's level, the cross stands beside the fit's circle, which would hide it.
            ax.plot(shares[0] + shift - kinds[x] * 0.15 / len(names), shares[1], "x", color=shade, zorder=5)
        elif parameter is None:
            alpha = np.clip(8 / np.sqrt(shown.sum()), 0.12, 0.7)
            for own, marker in [(rows & ~censored, "."), (rows & censored, "+")][: 1 + censored.any()]:
                ax.plot(observed_x[own] + shift, y[own], marker, color=shade, markersize=4, alpha=alpha)
        wanted = pd.DataFrame(typical | {x: along} | ({by: level} if by else {}))
        wanted = _in_fitted_cells(model, wanted, [x, by])
        draws, at = predict(posterior, wanted, groups=False, parameter=parameter), places[wanted.index] + shift
        draws = draws[..., number] if categories else draws
        centre, (low, high) = np.median(draws, axis=(0, 1)), hdi(draws, prob).T
        if kinds[x]:
            ax.vlines(at, low, high, color=INK, linewidth=2, zorder=3)
            handles += ax.plot(at, centre, "o", color=shade, markeredgecolor=INK, zorder=4)
        else:
            ax.fill_between(at, low, high, color=shade, alpha=0.35, linewidth=0, zorder=3)
            handles += ax.plot(at, centre, color=shade, zorder=4)
    if by or categories:
        legend_beside(ax, handles, [plain(f" {name}") for name in names], title=plain(by or model.response_name))
    response = "chance" if categories else model.response_name + " / trials" * bool(model.specification.left.trials)
    label = f"chance of the choice {model.success}" if of_choices else parameter or response
    ax.set(xlabel=plain(x), ylabel=plain(label))
    return ax


def _numeric_axis(ax: Axes, x: Any, may_be_logged: bool) -> Any:
    """Where to draw a curve. Doses that span decades get a log axis, with a place for zero if they include it."""
    least = x[x > 0].min(initial=np.inf)
    # Evenly spread values have a small least value too, but their median is not far below their largest.
    crowded = x.min() > 0 or (x.min() == 0 and 10 * np.median(np.unique(x)) < x.max())
    if not (may_be_logged and crowded and 100 * least <= x.max()):
        return np.linspace(x.min(), x.max(), 100)
    if x.min() > 0:
        ax.set_xscale("log")
        return np.geomspace(least, x.max(), 100)
    ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    return np.append(np.linspace(0, least, 10, endpoint=False), np.geomspace(least, x.max(), 90))


def _shares(x: Any, chosen: Any, binned: bool) -> Any:
    """The mean of x, and the share of rows that are chosen, at each value of x or in each of a few bins."""
    bins = np.searchsorted(np.quantile(x, np.linspace(0, 1, 9)[1:-1]), x) if binned and len(set(x)) > 12 else x
    return pd.DataFrame({"x": x, "share": chosen}).groupby(bins).mean().to_numpy().T


def _in_fitted_cells(model: Regression, rows: pd.DataFrame, plotted: list[str | None]) -> pd.DataFrame:
    """Rows that a nested model can predict: its other factors take the commonest levels that occur with the plotted."""
    nested, coding = list[str](), model.coding
    for formula in model.specification.formulas.values():
        terms = [term for term in formula.terms if ":".join(term) in coding.cells]
        factors = formula.columns_of((name,) for term in terms for name in term if coding.levels[name])
        nested += [name for name in factors if name not in nested]
    if not nested:
        return rows
    occurring = pd.DataFrame({name: as_labels(model.table[name]) for name in nested}).value_counts().index
    shown, others = [name for name in nested if name in plotted], [name for name in nested if name not in plotted]
    commonest: dict[tuple[str, ...], dict[str, str]] = {}
    for cell in occurring.to_frame().to_dict("records"):
        commonest.setdefault(tuple(cell[name] for name in shown), cell)
    labels = [as_labels(rows[name]) for name in shown]
    found = [commonest.get(tuple(column[k] for column in labels)) for k in range(len(rows))]
    return rows[[cell is not None for cell in found]].assign(
        **{name: [cell[name] for cell in found if cell] for name in others}
    )


def _examples(values: pd.Series) -> Any:
    """One value of a column for each of its levels, in their order."""
    by_label = dict(zip(as_labels(values), values))
    return [by_label[level] for level in levels_of(values)]
