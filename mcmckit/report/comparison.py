"""The report on a comparison of models."""

from collections.abc import Iterable, Mapping

import pandas as pd

from mcmckit.io.notes import noted_warnings
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.bayes_factors import factor_verdict, plot_bayes_factor, width_table, width_verdict
from mcmckit.report.findings import data_in_words, main_and_effects
from mcmckit.report.html import Report
from mcmckit.report.methods import methods_paragraph, model_name
from mcmckit.report.plots_of_estimates import plot_compare
from mcmckit.report.style import grid
from mcmckit.report.text import decimals, estimates
from mcmckit.workflow.bayes_factors import BayesFactor, evidence_table, leading_factor
from mcmckit.workflow.marginal_likelihood import LARGEST_ERROR, UNRELIABLE

CLEAR_GAP = 4


def verdict(table: pd.DataFrame) -> str:
    """The table from `compare` in a sentence."""
    if "log_factor" in table:
        return factor_verdict(table.index[0], table.index[1], -table["log_factor"].iloc[1], table["se_factor"].iloc[1])
    (best, second), (gap, error) = table.index[:2], table.iloc[1][["elpd_diff", "se_diff"]]
    clear = gap > max(2 * error, CLEAR_GAP)
    gap_text = decimals(gap, 1, [2 * error, CLEAR_GAP])
    criterion = table.attrs.get("criterion", "elpd")
    numbers = f"({criterion} difference {gap_text}, SE {decimals(error, 1, [float(gap_text) / 2])})"
    if clear:
        return f"{best!r} predicts new data better than {second!r} {numbers}."
    return f"{best!r} predicts new data better than {second!r}, but by too little to tell them apart {numbers}."


def comparison_report(
    fits: Mapping[str, Posterior], table: pd.DataFrame, cautions: list[str], source: str = ""
) -> Report:
    """The report on the table from `compare`."""
    report = Report(f"Models compared by {table.attrs['criterion']}")
    with report.finding([verdict(table)], cautions):
        figure, (ax,) = grid(1, size=(6, 1.2 + 0.8 * len(table)))
        plot_compare(table, ax)
        report.figure(figure, "How far each model falls short of the best.")
    report.data([source, *data_in_words(fits[table.index[0]])])
    report.heading("Comparison")
    report.table(table.round(3))
    report.paragraph(
        "elpd is the expected log predictive density of the original data, and higher is better. elpd_diff is how far "
        "a model falls short of the best. It counts as clear when it is above 4, and above twice its standard error, "
        "se_diff. The weight is the model's share in the mixture of models that predicts best."
    )
    _fits(report, fits, table.index)
    return report


def evidence_report(
    fits: Mapping[str, Posterior],
    table: pd.DataFrame,
    widths: pd.DataFrame | None,
    cautions: list[str],
    source: str = "",
) -> Report:
    """The report on Bayes factors. `widths` is the factor for the best model over the next, by prior width."""
    report = Report("Models compared by Bayes factors")
    untested = "No prior here has a width to scale, so the factor's dependence on the priors was not tested."
    with report.finding([verdict(table), untested if widths is None else width_verdict(widths)], cautions):
        if widths is not None:
            figure, (ax,) = grid(1, size=(6, 3.6))
            plot_bayes_factor(widths, ax)
            report.figure(
                figure,
                f"The factor for {table.index[0]!r} over {table.index[1]!r}, with two standard errors. A factor in "
                "the grey band, from 1/3 to 3, favours neither model.",
            )
    report.data([source, *data_in_words(fits[table.index[0]])])
    report.heading("Comparison")
    report.table(table)
    report.paragraph(
        "The marginal likelihoods are of the original data, by bridge sampling, with Monte Carlo standard errors. "
        "The probabilities are those of the models, if all were equally probable beforehand."
    )
    if widths is not None:
        report.table(width_table(widths))
    _fits(report, fits, table.index)
    return report


def factor_report(factor: BayesFactor) -> Report:
    """The report on one Bayes factor. It refits the models, with narrower and wider priors."""
    names = [model_name(fit) for fit in factor.fits]
    names = names if names[0] != names[1] else ["the first model", "the second model"]
    fits, table = dict(zip(names, factor.fits)), evidence_table(dict(zip(names, factor.marginals)))
    with noted_warnings() as notes:
        widths = leading_factor(fits, table).by_prior_width() if factor.tested_priors() else None
    cautions = [f"{name}: {problem}" for name, fit in fits.items() for problem in fit.problems()]
    cautions += [UNRELIABLE.format(one.se) for one in factor.marginals if not one.se <= LARGEST_ERROR]
    return evidence_report(fits, table, widths, cautions + notes)


def _fits(report: Report, fits: Mapping[str, Posterior], names: Iterable[str]) -> None:
    for name in names:
        report.heading(f"Estimates and methods, for {name}")
        fit = fits[name]
        report.table(estimates(fit.summary(main_and_effects(fit)[0])))
        report.quotation(methods_paragraph(fit))
