"""The report's sections for regressions, ANOVAs and comparisons of groups."""

import numpy as np

from mcmckit.models.regression.anova import contrasts
from mcmckit.models.regression.choice_plots import plot_quantile_probability
from mcmckit.models.regression.groups import GroupComparison
from mcmckit.models.regression.in_words import group_effects
from mcmckit.models.regression.plots import plot_fit
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.specification import MAIN
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.html import Report
from mcmckit.report.plots_of_estimates import plot_forest
from mcmckit.report.style import BLUE, INK, grid, plain
from mcmckit.report.text import estimates

MOST_EFFECTS = 40
MOST_PANELS = 6


def add_main_figure(report: Report, posterior: Posterior) -> None:
    """Add the picture of the finding: the fit, over the data."""
    model = posterior.model
    if isinstance(model, GroupComparison):
        _groups(report, posterior, model)
    if not isinstance(model, Regression):
        return
    _fitted_curves(report, posterior, model)
    if model.family == "wiener":
        figure, (ax,) = grid(1, size=(6, 4))
        if len(panels := plot_quantile_probability(posterior, ax=ax)) > 1:
            rows, columns = np.max([panel.get_subplotspec().get_geometry()[:2] for panel in panels], axis=0)  # type: ignore[union-attr]
            figure.set_size_inches(3.4 * columns, 3.2 * rows)
        report.figure(
            figure,
            "Quantile-probability plot: the 10%, 30%, 50%, 70% and 90% quantiles of the times of each choice, against "
            "how often it was made. Crosses are the data. Circles are the model, with 95% intervals. They are filled "
            "and blue for the upper bound, and open and red for the lower.",
        )


def add_sections(report: Report, posterior: Posterior) -> None:
    """Add an ANOVA's contrasts, and the effects of each subject or other group."""
    if tables := contrasts(posterior):
        report.heading("Contrasts")
    for pairs in tables:
        report.table(estimates(pairs.summary()))
    if effects := group_effects(posterior):
        report.heading("Effects of each group")
    for name in effects[:4]:
        labels, order = posterior.labels(name), np.argsort(posterior.mean(name))
        chosen = [labels[k] for k in order[np.unique(np.linspace(0, len(order) - 1, MOST_EFFECTS).astype(int))]]
        figure, (ax,) = grid(1, size=(5, 1 + 0.19 * len(chosen)))
        plot_forest(posterior, chosen, ax)
        which = f"{len(chosen)} of the" if len(chosen) < len(labels) else "The"
        report.figure(figure, f"{which} {len(labels)} effects of {name}, from the lowest to the highest.")


def _fitted_curves(report: Report, posterior: Posterior, model: Regression) -> None:
    spec = model.specification
    own = {name: formula.columns_of(formula.terms) for name, formula in spec.formulas.items()}
    panels: list[tuple[str, str | None]] = [(x, None) for x in list(model.predictors)[:MOST_PANELS]]
    panels += [(x, "choice") for x in own.get(MAIN, [])[:2] if model.family == "wiener"]
    panels += [(x, name) for name in spec.family.extras for x in own.get(name, [])][:MOST_PANELS]
    for x, parameter in panels:
        figure, (ax,) = grid(1, size=(5, 3.4))
        plot_fit(posterior, x, ax, parameter=parameter)
        what = {None: "The data and the fit", "choice": "The chance of a choice"}.get(
            parameter, f"The fitted {parameter}"
        )
        of_categories = bool(model.categories) and (parameter is None or model.family == "categorical")
        drawn = 1 + (ax.get_legend() is not None and not of_categories)
        notes = [
            " Crosses are the shares in the data." * (of_categories or parameter == "choice"),
            " Other predictors are held at typical values." * (len(model.predictors) > drawn),
            " A plus sign is a censored value." * (spec.left.censored and parameter is None),
        ]
        report.figure(figure, f"{what} against {x}, with the 95% HDI.{''.join(notes)}")


def _groups(report: Report, posterior: Posterior, model: GroupComparison) -> None:
    names = [" - ".join(model.groups)] if model.paired else model.groups
    figure, (ax,) = grid(1, size=(max(4, 0.6 * len(names)), 3.4))
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(model.y))
    ax.plot(model.index + jitter, model.y, ".", color=BLUE, alpha=np.clip(8 / np.sqrt(len(model.y)), 0.1, 0.7))
    means = posterior.summary("mean")
    ax.vlines(np.arange(len(names)) + 0.25, means["hdi_low"], means["hdi_high"], color=INK)
    ax.plot(np.arange(len(names)) + 0.25, means["mean"], "o", color=INK, markersize=4)
    ax.set_xticks(range(len(names)), map(plain, names))
    ax.set(xlabel=plain(model.by), ylabel=plain(model.value), xlim=(-0.6, len(names) - 0.4))
    report.figure(figure, "The data, and beside them each mean with its 95% HDI.")
