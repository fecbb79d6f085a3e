"""The section of a report that checks a fit: simulated data, information criteria and sensitivity to the priors."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mcmckit.io.notes import noted_warnings
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.findings import missed_features
from mcmckit.report.html import Report
from mcmckit.report.plots_of_data import plot_predictive
from mcmckit.report.style import grid
from mcmckit.workflow.checks import p_values, prior_predictive
from mcmckit.workflow.criteria import dic, loo, waic

MOST_HISTOGRAMS = 6
MOST_SENSITIVE = 24


def add_checks(report: Report, posterior: Posterior, sensitivity: pd.DataFrame | None) -> None:
    """Add each check that the model allows. `sensitivity` is the table from `mk.sensitivity`."""
    report.heading("Checks")
    if posterior.model.observed:
        _attempt(report, posterior, _prior_check, "prior predictive check")
        _attempt(report, posterior, _posterior_check, "posterior predictive check")
    _attempt(report, posterior, _criteria, "information criterion")
    if sensitivity is None:
        report.paragraph("Sensitivity to the priors was not tested. Use --sensitivity, or mk.sensitivity.")
    else:
        report.paragraph(
            "These are the posterior means after the priors' widths were scaled. The shift is the largest change, in "
            "posterior standard deviations."
        )
        report.table(sensitivity.head(MOST_SENSITIVE))


def _attempt(report: Report, posterior: Posterior, add: Callable[[Report, Posterior], None], what: str) -> None:
    """Add a part that not every model can supply, with any warnings that it gives."""
    with noted_warnings() as notes:
        try:
            add(report, posterior)
        except ValueError as error:
            report.paragraph(f"There is no {what}: {error}")
    for note in notes:
        report.warning(note)


def _prior_check(report: Report, posterior: Posterior) -> None:
    rows = {}
    for name, simulated in prior_predictive(posterior.model, 50, posterior.seed).items():
        for kind, values in [("from the prior", simulated), ("observed", posterior.model.observed[name])]:
            rows[f"{name}, {kind}"] = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95], method="nearest")
    report.paragraph("Data simulated from the prior should cover the real data, and not be absurd.")
    report.table(pd.DataFrame.from_dict(rows, orient="index", columns=["5%", "25%", "median", "75%", "95%"]))


def _posterior_check(report: Report, posterior: Posterior) -> None:
    table, names = p_values(posterior), list(posterior.model.observed)[:MOST_HISTOGRAMS]
    figure, axes = grid(len(names), 2, (5, 3) if len(names) == 1 else (3.6, 2.7))
    for name, ax in zip(names, axes):
        plot_predictive(posterior, name, ax)
    report.figure(figure, "The data, over data sets simulated from the posterior.")
    report.paragraph(
        "Each statistic of the data stands beside its median and 95% range in the simulated data sets. A p near 0 "
        "or 1 marks a feature that the model misses."
    )
    report.table(table)
    for caution in missed_features(table):
        report.warning(caution)


def _criteria(report: Report, posterior: Posterior) -> None:
    results = loo(posterior, refits=0), waic(posterior), dic(posterior)
    report.paragraph(
        "These criteria estimate how well the model predicts new data, on the scale of the modelled response. "
        "A higher expected log predictive density (elpd) is better. p_eff is the effective number of parameters."
    )
    report.table(pd.DataFrame.from_dict({result.name: result.totals() for result in results}, orient="index"))
