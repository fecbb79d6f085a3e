"""The tables, the figure and the report on whether cells step or ramp."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mcmckit.io.tables import write_table
from mcmckit.models.spikes.plots import plot_psth, plot_raster, plot_trial_rates, plot_verdicts
from mcmckit.models.spikes.simulation import simulate_cell
from mcmckit.models.spikes.step_or_ramp import step_or_ramp
from mcmckit.models.spikes.verdicts import CHOICES, CRITERION_NAMES, RIVALS, Verdict, Verdicts
from mcmckit.report.html import Report
from mcmckit.report.methods import methods_paragraph, provenance
from mcmckit.report.style import grid
from mcmckit.report.text import ess_text, estimates, r_hat_text
from mcmckit.workflow.progress import with_progress

MOST_CELLS = 12
"""The report has a section for so many cells, the clearest first. The tables have them all."""
DEMO_FILES = ("cell-summary.csv", "cell-figure.png")
CAPTION = (
    "Left: the spikes, sorted by the stepping model's step. Middle: each condition's mean rate (dots), over the mean "
    "and 90% range of data simulated from each fit. Right: the rate in two trials, with 90% bands, over their spikes."
)


def cell_figure(verdict: Verdict) -> Figure:
    """The raster, and each model's PSTH and single-trial rates. Of several units it shows the stepping anchor."""
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    axes = figure.subplot_mosaic([["raster", f"{kind} psth", f"{kind} trials"] for kind in RIVALS])
    step = verdict.fits["stepping"]
    unit, trials = step.model.anchor, step.model.trials  # type: ignore[attr-defined]
    plot_raster(step, unit, axes["raster"])
    # Of the longer trials, one with few spikes and one with many.
    longer = np.flatnonzero(trials.lengths >= np.median(trials.lengths))
    ranked = longer[np.argsort([counts.mean() for counts in trials.unit(unit).subset(longer)])]
    for kind in RIVALS:
        plot_psth(verdict.fits[kind], unit, axes[f"{kind} psth"]).set_ylabel(f"{kind}: spikes/s")
        chosen = [ranked[len(ranked) // 4], ranked[3 * len(ranked) // 4]]
        plot_trial_rates(verdict.fits[kind], chosen, unit, axes[f"{kind} trials"], draws=100)
    return figure


def estimates_table(verdicts: Verdicts) -> pd.DataFrame:
    """Every fit's summary, by unit, model and parameter."""
    summaries = {(name, kind): fit.summary() for name, one in verdicts.items() for kind, fit in one.fits.items()}
    return pd.concat(summaries, names=["unit", "model", "parameter"]).reset_index()


def single_trial_tables(verdicts: Verdicts) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every cell's `trial_table` and `rate_table`. Units that were fitted together share the first."""
    trials, rates = {}, []
    for name, verdict in with_progress(verdicts.items(), "Single trials"):
        trials[name] = verdict.trial_table()
        rates.append(verdict.rate_table())
    return pd.concat(trials, names=["unit"]).reset_index(), pd.concat(rates)


def brief_table(verdicts: Verdicts) -> pd.DataFrame:
    """The verdicts as a few columns of text."""
    table = verdicts.table()
    rows = {
        name: {
            "verdict": one.choice,
            "step - ramp": str(one.difference),
            "over constant": str(one.over_constant),
            **({"over course": str(one.over_course)} if one.over_course else {}),
            "fit": "neither" if one.neither_fits else "",
            "trials": f"{table.loc[name, 'trials']:.0f}",
            "R-hat": r_hat_text(max(table.loc[name, f"{kind}_r_hat"] for kind in RIVALS)),
            "ESS": ess_text(min(table.loc[name, f"{kind}_ess"] for kind in RIVALS)),
            "flagged": "yes" if one.problems else "",
        }
        for name, one in verdicts.items()
    }
    rows |= {name: {"verdict": "failed"} for name in verdicts.failures}
    return pd.DataFrame.from_dict(rows, orient="index").fillna("")


def tally(verdicts: Verdicts) -> str:
    """The count of each verdict, in a sentence."""
    choices = [one.choice for one in verdicts.values()]
    counts = [f"{choices.count(choice)} {choice}" for choice in CHOICES]
    failed = f", and {len(verdicts.failures)} without a verdict" if verdicts.failures else ""
    text = f"Verdicts: {', '.join(counts)}{failed}."
    if unfit := sum(one.neither_fits for one in verdicts.values()):
        text += f" In {unfit} of {len(verdicts)}, neither model passes the checks of absolute fit."
    return f"{text} {verdicts.population()}" if len(verdicts) > 1 else text


def spike_report(verdicts: Verdicts, source: str) -> Report:
    """The report on one cell or on many."""
    report, first = Report("Step or ramp?"), next(iter(verdicts.values()))
    report.paragraph(tally(verdicts) if len(verdicts) + len(verdicts.failures) > 1 else str(first))
    short = sum(one.row()["too_short"] for one in verdicts.values())
    report.paragraph(f"Data: {source}. Trials left out for being shorter than one bin: {short}.")
    model = first.fits["stepping"].model
    ending = (
        "The models also explain each trial's length and choice, and the spikes are scored given those."
        if getattr(model, "ending", None)
        else "If trials end when the animal decides, their lengths carry information that neither uses."
    )
    nulls = "a constant rate and a fixed time course" if first.over_course else "and a constant rate"
    report.table(brief_table(verdicts))
    report.paragraph(
        f"Differences are in expected log predictive density (elpd, by {CRITERION_NAMES[first.criterion]}), with their "
        "standard errors. The observation is a whole trial, with its hidden path integrated out. A verdict needs one "
        f"model to beat the other, {nulls}, by two standard errors and by 4. It says which model predicts better, "
        f"not that either is true. {ending}"
    )
    for name, reason in verdicts.failures.items():
        report.warning(f"{name} has no verdict. {reason}")
    if len(verdicts) > 1:
        figure, (ax,) = grid(1, size=(6.5, min(1.3 + 0.17 * len(verdicts), 60)))
        plot_verdicts(verdicts, ax)
        report.figure(figure, "The difference between the models in each cell, with two standard errors.")
        report.paragraph("Each cell's probability of being of each kind, given all the cells:")
        report.table(verdicts.population().cells.round(2))
    names = sorted(verdicts, key=lambda n: (verdicts[n].choice == "undecided", -abs(verdicts[n].difference.elpd)))
    for name in names[:MOST_CELLS]:
        _cell_section(report, str(name), verdicts[name])
    if others := names[MOST_CELLS:]:
        report.heading(f"The other {len(others)} cells")
        report.paragraph("Their estimates are in the tables beside this report. Name a cell alone to see its figure.")
        for name in others:
            for problem in verdicts[name].problems:
                report.warning(f"{name}: {problem}")
    report.heading(f"Methods, for {names[0]}")
    for kind in RIVALS:
        report.quotation(methods_paragraph(verdicts[names[0]].fits[kind]))
    report.table(provenance(verdicts[names[0]].fits["ramping"]), words=True)
    return report


def _cell_section(report: Report, name: str, verdict: Verdict) -> None:
    report.heading(name)
    report.paragraph(str(verdict))
    for problem in verdict.problems:
        report.warning(problem)
    model = verdict.fits["stepping"].model
    if getattr(model, "has_nuisances", False) and "slow_gain" not in model.parameters:
        report.warning("The trials' order of recording is not known, so the models have no slow gain. Give --order.")
    shown = f" The unit shown is {model.anchor}." if model.per_unit else ""  # type: ignore[attr-defined]
    report.figure(cell_figure(verdict), CAPTION + shown)
    report.table(pd.DataFrame({"stepping minus ramping": {c: str(d) for c, d in verdict.differences.items()}}))
    if verdict.checks is not None:
        report.paragraph("Checks of absolute fit, with the range that each model predicts:")
        report.table(verdict.checks.set_axis([": ".join(key) for key in verdict.checks.index]).round(3))
    if verdict.recovery is not None:
        report.paragraph("The verdicts on cells simulated from each fitted model (rows):")
        report.table(verdict.recovery)
    for kind in RIVALS:
        report.table(estimates(verdict.fits[kind].summary()))


def write_demo(folder: Path, seed: int = 1) -> Verdict:
    """Simulate a stepping cell, fit it, and write `DEMO_FILES` to a folder. Printing the result gives the verdict."""
    cell = simulate_cell("stepping", 60, (20, 30), seed, rate_initial=40, rate_down=5, rate_up=110, step_mean=0.15)
    verdicts = step_or_ramp({"simulated": cell}, seed=seed)
    write_table(estimates_table(verdicts), folder / DEMO_FILES[0], index=False)
    cell_figure(verdicts["simulated"]).savefig(folder / DEMO_FILES[1], dpi=130)
    return verdicts["simulated"]
