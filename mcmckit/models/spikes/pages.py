"""The report on whether cells step or ramp, with its figure of each cell."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mcmckit.io.tables import write_table
from mcmckit.io.words import counted
from mcmckit.models.spikes import summaries
from mcmckit.models.spikes.full import FullModel
from mcmckit.models.spikes.plots import plot_psth, plot_raster, plot_trial_rates, plot_verdicts
from mcmckit.models.spikes.shares import KINDS
from mcmckit.models.spikes.simulation import simulate_cell
from mcmckit.models.spikes.step_or_ramp import step_or_ramp
from mcmckit.models.spikes.verdicts import CRITERION_NAMES, LEAST_DIFFERENCE, NULLS, RIVALS, Verdict, Verdicts
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods
from mcmckit.report.style import grid
from mcmckit.report.text import estimates

MOST_CELLS = 12
"""The report has a section for at most this many cells, the clearest first. The tables have them all."""
DEMO_FILES = ("cell-summary.csv", "cell-figure.png")
CAPTION = (
    "Left: the spikes, sorted by the stepping model's step. Middle: each condition's mean rate (dots), over the mean "
    "and 90% range of data simulated from each fit. Right: the rate in two trials, with 90% bands, over their spikes."
)


def cell_figure(verdict: Verdict) -> Figure:
    """Draw the raster, and each model's PSTH and single-trial rates. For several units, show the stepping anchor."""
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    axes = figure.subplot_mosaic([["raster", f"{kind} psth", f"{kind} trials"] for kind in RIVALS])
    step = verdict.fits["stepping"]
    unit, trials = step.model.anchor, step.model.trials  # type: ignore[attr-defined]
    plot_raster(step, unit, axes["raster"])
    # From the longer trials, show one with few spikes and one with many.
    longer = np.flatnonzero(trials.lengths >= np.median(trials.lengths))
    ranked = longer[np.argsort([counts.mean() for counts in trials.unit(unit).subset(longer)])]
    for kind in RIVALS:
        plot_psth(verdict.fits[kind], unit, axes[f"{kind} psth"]).set_ylabel(f"{kind}: spikes/s")
        chosen = [ranked[len(ranked) // 4], ranked[3 * len(ranked) // 4]]
        plot_trial_rates(verdict.fits[kind], chosen, unit, axes[f"{kind} trials"], draws=100)
    return figure


def spike_report(verdicts: Verdicts, source: str) -> Report:
    """Write the report on one cell or on many. `source` says in sentences where the spikes came from."""
    report = Report("Step or ramp?")
    names = sorted(verdicts, key=lambda n: (verdicts[n].choice == "undecided", -abs(verdicts[n].difference.elpd)))
    clearest = verdicts[names[0]]
    with report.finding(summaries.findings(verdicts), summaries.cautions(verdicts)):
        if len(verdicts) > 1:
            figure, (ax,) = grid(1, size=(6.5, min(1.6 + 0.17 * len(verdicts), 60)))
            plot_verdicts(verdicts, ax)
            report.figure(figure, "The difference between the models in each cell, with two standard errors.")
        else:
            _add_cell_figure(report, clearest)
    report.data([source, summaries.data_in_words(verdicts)])
    report.heading("Verdicts")
    report.table(summaries.brief_table(verdicts))
    _explain_verdicts(report, clearest)
    if len(verdicts) > 1:
        _add_probabilities(report, verdicts)
        _add_cells(report, verdicts, names)
    else:
        report.heading("Estimates and checks")
        _add_cell_tables(report, clearest)
    add_methods(report, *(clearest.fits[kind] for kind in RIVALS), heading=f"Methods, for cell {names[0]}")
    return report


def _explain_verdicts(report: Report, verdict: Verdict) -> None:
    nulls = " and with ".join(NULLS[null] for null in verdict.over_nulls)
    report.paragraph(
        f"Differences are in expected log predictive density (elpd, by {CRITERION_NAMES[verdict.criterion]}), with "
        f'their standard errors. The columns "over" compare the better of stepping and ramping with {nulls}. '
        'The column "fits" names the models that pass the checks of absolute fit, and "flagged" says whether a fit '
        "gave a warning."
    )
    ending = (
        "The models also explain each trial's length and choice, and the spikes are scored given those."
        if "joint" in verdict.differences
        else "If trials end when the animal decides, their lengths carry information that neither model uses."
    )
    report.paragraph(
        f"For a verdict, one model must beat all the others by two standard errors and by {LEAST_DIFFERENCE:g} in "
        "elpd. It says which model predicts better, not that either is true. The observation is a whole trial, with "
        f"its hidden path integrated out. {ending}"
    )


def _add_probabilities(report: Report, verdicts: Verdicts) -> None:
    report.paragraph(
        "Given all the cells, each has these probabilities of stepping, ramping or doing neither. A flat cell is "
        "predicted about as well by every model, so its probability is spread over all three."
    )
    cells = verdicts.population().cells.set_axis(KINDS, axis=1)
    report.table(cells.map(lambda p: "< 0.01" if p < 0.01 else "> 0.99" if p > 0.99 else f"{p:.2f}"))


def _add_cells(report: Report, verdicts: Verdicts, names: list[Any]) -> None:
    """Give a section to each of the first cells, and list the problems of the rest."""
    for name in names[:MOST_CELLS]:
        with report.finding([str(verdicts[name])], verdicts[name].problems, f"Cell {name}"):
            _add_cell_figure(report, verdicts[name])
        _add_cell_tables(report, verdicts[name])
    if others := names[MOST_CELLS:]:
        report.heading(f"The other {counted(len(others), 'cell')}")
        report.paragraph("Their estimates are in the tables beside this report. Name a cell alone to see its figure.")
        for name in others:
            for problem in verdicts[name].problems:
                report.warning(f"Cell {name}: {problem}")


def _add_cell_figure(report: Report, verdict: Verdict) -> None:
    model = verdict.fits["stepping"].model
    shown = f" The unit shown is {model.anchor}." if model.per_unit else ""  # type: ignore[attr-defined]
    report.figure(cell_figure(verdict), CAPTION + shown)


def _add_cell_tables(report: Report, verdict: Verdict) -> None:
    for kind in RIVALS:
        fit = verdict.fits[kind]
        report.table(estimates(fit.summary()).rename_axis(kind))
        if isinstance(fit.model, FullModel) and fit.model.ending:
            report.paragraph(f'In the {kind} model, "up" is the choice {fit.model.up_choice}.')
    differences = {CRITERION_NAMES.get(name, name): str(one) for name, one in verdict.differences.items()}
    report.table(pd.DataFrame({"stepping minus ramping": differences}))
    if verdict.checks is not None:
        report.paragraph("These checks of absolute fit compare the spikes with the range that each model predicts.")
        report.table(verdict.checks.set_axis([": ".join(key) for key in verdict.checks.index]).round(3))
    if verdict.recovery is not None:
        report.paragraph("Each row counts the verdicts on cells that were simulated from one of the fitted models.")
        report.table(verdict.recovery)


def write_demo(folder: Path, seed: int = 1) -> Verdict:
    """Simulate a stepping cell, fit it, and write `DEMO_FILES` to a folder. Printing the result gives the verdict."""
    cell = simulate_cell("stepping", 60, (20, 30), seed, rate_initial=40, rate_down=5, rate_up=110, step_mean=0.15)
    verdicts = step_or_ramp({"simulated": cell}, seed=seed)
    write_table(summaries.estimates_table(verdicts), folder / DEMO_FILES[0], index=False)
    cell_figure(verdicts["simulated"]).savefig(folder / DEMO_FILES[1], dpi=130)
    return verdicts["simulated"]
