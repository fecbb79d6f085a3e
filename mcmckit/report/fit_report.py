"""The report on one fit: the finding, and then what Kruschke's (2021) reporting guidelines ask for."""

import os
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from mcmckit.interface.families import family_module
from mcmckit.posterior.posterior import Posterior
from mcmckit.report import findings
from mcmckit.report.checks import add_checks
from mcmckit.report.comparison import factor_report
from mcmckit.report.findings import featured
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods, model_in_words, model_name, priors_in_words, worst_convergence
from mcmckit.report.plots_of_chains import plot_pairs, plot_rank, plot_trace
from mcmckit.report.plots_of_estimates import plot_posterior
from mcmckit.report.style import grid
from mcmckit.report.text import GOOD_ESS, GOOD_R_HAT, Ropes, ess_text, estimates, r_hat_text, region_text
from mcmckit.workflow.bayes_factors import BayesFactor
from mcmckit.workflow.decisions import decide

MOST_PLOTS = 12


class Asked(Protocol):
    """Results that were worked out from a fit, such as its marginal means."""

    sentences: list[str]

    def add_figures(self, report: Report) -> None: ...

    def add_tables(self, report: Report) -> None: ...


def write_report(
    posterior: Posterior | BayesFactor,
    path: str | os.PathLike[str],
    title: str | None = None,
    rope: Ropes | None = None,
    sensitivity: pd.DataFrame | None = None,
    figures: str | None = None,
) -> None:
    """Write one HTML file on a fit: the finding, and then the data, estimates, checks and methods.

    `rope` has a region of practical equivalence for each quantity to decide on. `sensitivity` is the table from
    `mk.sensitivity`. A model whose family has a report of its own gets that, unless one of those is given.
    The result of `mk.bayes_factor` gets a report on that factor, and on how it depends on the priors' width.
    With `figures="svg"` or `"pdf"`, the figures of `report.html` are also saved in the folder `report-figures`.

    Examples
    --------
    >>> import mcmckit as mk, os, tempfile
    >>> post = mk.sample(mk.BetaBinomial(successes=[7, 5, 8], trials=10), seed=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mk.write_report(post, f"{folder}/report.html", rope={"p": (0.45, 0.55)})
    ...     os.listdir(folder)
    ['report.html']
    """
    family = None if isinstance(posterior, BayesFactor) else family_module(posterior.model, "report")
    if isinstance(posterior, BayesFactor):
        if rope or sensitivity is not None:
            raise ValueError("rope and sensitivity are for the report on one fit, not on a Bayes factor.")
        report = factor_report(posterior)
        report.title = title or report.title
    elif family and hasattr(family, "own_report") and not rope and sensitivity is None:
        report = family.own_report(posterior)
        report.title = title or report.title
    else:
        report = fit_report(posterior, title, rope, sensitivity)
    if figures is not None:
        report.write_figures(Path(path).with_name(f"{Path(path).stem}-figures"), figures)
    report.write(path)


def fit_report(
    posterior: Posterior,
    title: str | None = None,
    rope: Ropes | None = None,
    sensitivity: pd.DataFrame | None = None,
    source: str | None = None,
    asked: Asked | None = None,
) -> Report:
    """The whole report. `source` says where the data came from.

    Any results that the user `asked` for take the place of the model's own finding.
    A family's `report.py` may add the finding's picture, in `add_main_figure`, and sections after the estimates.
    """
    report = Report(title or model_name(posterior))
    family, shown, ropes = family_module(posterior.model, "report"), featured(posterior), rope or {}
    cautions = [*posterior.problems(), *findings.cautions(posterior)]
    with report.finding(findings.findings(posterior, ropes, asked.sentences if asked else ()), cautions):
        if asked:
            asked.add_figures(report)
        if family and hasattr(family, "add_main_figure") and not report.figures:
            family.add_main_figure(report, posterior)
        pictured = [] if report.figures else findings.headline_labels(posterior)
        _densities(report, posterior, pictured)
    _data_and_model(report, posterior, source)
    if asked:
        asked.add_tables(report)
    _estimates(report, posterior, [label for label in shown if label not in pictured], ropes)
    _decisions(report, posterior, shown, ropes)
    if family and hasattr(family, "add_sections"):
        family.add_sections(report, posterior)
    add_convergence(report, posterior, shown)
    add_checks(report, posterior, sensitivity)
    add_methods(report, posterior)
    return report


def _data_and_model(report: Report, posterior: Posterior, source: str | None) -> None:
    model = posterior.model
    data = [f"Source: {source}."] * bool(source) + findings.data_in_words(posterior)
    report.data([" ".join(data), f"Model: {model_in_words(posterior)}."])
    if model.observed:
        rows = {
            name: [np.size(x), *(f(x) for f in (np.nanmean, np.nanstd, np.nanmin, np.nanmax))]
            for name, x in model.observed.items()
        }
        report.table(
            pd.DataFrame.from_dict(rows, orient="index", columns=["values", "mean", "sd", "minimum", "maximum"])
        )
    if model.priors:
        report.table(pd.DataFrame({"prior": priors_in_words(posterior)}), words=True)


def _estimates(report: Report, posterior: Posterior, shown: list[str], ropes: Ropes) -> None:
    report.heading("Estimates")
    main, later = findings.main_and_effects(posterior)
    report.table(estimates(posterior.summary(main), ropes=ropes))
    if later:
        report.paragraph(f"This table leaves out {', '.join(later)}, which the fit's summary has in full.")
    _densities(report, posterior, shown)


def _densities(report: Report, posterior: Posterior, labels: list[str]) -> None:
    if labels:
        figure, axes = grid(len(labels), 2, (3, 2.3))
        for label, ax in zip(labels, axes):
            plot_posterior(posterior, label, ax)
        report.figure(figure, "Posterior densities. The bar is the 95% highest-density interval (HDI).")


def _decisions(report: Report, posterior: Posterior, shown: list[str], ropes: Ropes) -> None:
    report.heading("Decisions")
    if shown:
        report.paragraph(
            'The column "direction" is the probability that a quantity is positive, or negative if that is more likely.'
        )
        report.table(decide(posterior, shown))
    if not ropes:
        report.paragraph(
            "No region of practical equivalence (ROPE) was given, so no null value is accepted or rejected."
        )
    for name, region in ropes.items():
        report.paragraph(
            f"The ROPE for {name} is {region_text(region)}. The null value is accepted if the HDI lies inside "
            "it, and rejected if the HDI lies outside."
        )
        report.table(decide(posterior, name, region))
        labels = posterior.labels(name)[:MOST_PLOTS]
        figure, axes = grid(len(labels), 2, (3.4, 2.9))
        for label, ax in zip(labels, axes):
            plot_posterior(posterior, label, ax, region)
        report.figure(figure, "The posterior density. The ROPE is shaded green.")


def add_convergence(report: Report, posterior: Posterior, shown: list[str]) -> None:
    """Add the section on convergence, with plots of a few of the scalars whose labels are in `shown`."""
    report.heading("Convergence")
    if not (problems := posterior.problems()):
        report.paragraph("The convergence checks found no problem.")
    for problem in problems:
        report.warning(problem)
    if not (worst := worst_convergence(posterior)) or not shown:
        return
    report.paragraph(
        f"The largest R-hat is {r_hat_text(worst[0])} (at most {GOOD_R_HAT} is good). The smallest effective "
        f"sample size (ESS) is {ess_text(worst[1])} ({GOOD_ESS} or more is good)."
    )
    hardest = sorted(shown, key=lambda label: posterior.convergence(label)[0, 0])[:3]
    figure, axes = grid(2 * len(hardest), 2, (3.6, 2))
    for label, left, right in zip(hardest, axes[::2], axes[1::2]):
        plot_trace(posterior, label, left)
        plot_rank(posterior, label, right)
    report.figure(
        figure,
        "Traces and ranks of the plotted quantities that mix slowest. Healthy chains overlap, and their "
        "ranks are flat.",
    )
    if (side := len(shown[:4]) - 1) > 0:
        figure, axes = grid(side**2, side, (2.4, 2.1) if side > 1 else (4, 3.2))
        plot_pairs(posterior, shown[:4], axes)
        report.figure(figure, "Pairs of draws. Any divergences are red.")
