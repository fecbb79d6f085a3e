"""The tables, the figure and the report on whether cells step or ramp."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mcmckit.io.tables import write_table
from mcmckit.io.words import listed
from mcmckit.models.spikes.plots import plot_psth, plot_raster, plot_trial_rates, plot_verdicts
from mcmckit.models.spikes.simulation import simulate_cell
from mcmckit.models.spikes.step_or_ramp import step_or_ramp
from mcmckit.models.spikes.verdicts import CHOICES, CRITERION_NAMES, RIVALS, Verdict, Verdicts
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods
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


def findings(verdicts: Verdicts) -> list[str]:
    """The count of the verdicts on several cells, or the verdict on one."""
    counts = [tally(verdicts)] if len(verdicts) + len(verdicts.failures) > 1 else []
    return counts + [str(one) for one in verdicts.values() if len(verdicts) == 1]


def cautions(verdicts: Verdicts) -> list[str]:
    """Each reason to doubt one cell's verdict. For several cells, it says which have such reasons."""
    failed = [f"{name} has no verdict. {reason}" for name, reason in verdicts.failures.items()]
    if len(verdicts) == 1:
        return _doubts(next(iter(verdicts.values()))) + failed
    flagged = [name for name, one in verdicts.items() if one.problems]
    doubt = f"The fits of {len(flagged)} of the {len(verdicts)} cells have problems: {listed(flagged, MOST_CELLS)}."
    return [doubt] * bool(flagged) + failed


def _doubts(verdict: Verdict) -> list[str]:
    model = verdict.fits["stepping"].model
    unordered = getattr(model, "has_nuisances", False) and "slow_gain" not in model.parameters
    no_gain = "The trials' order of recording is not known, so the models have no slow gain. Give --order."
    return verdict.problems + [no_gain] * unordered


def data_in_words(verdicts: Verdicts) -> str:
    """How many trials each cell has, and how many were too short."""
    rows = [one.row() for one in verdicts.values()]
    sizes = " to ".join(f"{size:,}" for size in sorted({f(row["trials"] for row in rows) for f in (min, max)}))
    short = sum(row["too_short"] for row in rows)
    left_out = f" Trials left out for being shorter than one bin, over all the fits: {short}." * bool(short)
    return f"{'Each cell' if len(rows) > 1 else 'The cell'} has {sizes} trials.{left_out}"


def spike_report(verdicts: Verdicts, source: str) -> Report:
    """The report on one cell or on many. `source` says in sentences where the spikes came from."""
    report, first = Report("Step or ramp?"), next(iter(verdicts.values()))
    with report.finding(findings(verdicts), cautions(verdicts)):
        if len(verdicts) > 1:
            figure, (ax,) = grid(1, size=(6.5, min(1.6 + 0.17 * len(verdicts), 60)))
            plot_verdicts(verdicts, ax)
            report.figure(figure, "The difference between the models in each cell, with two standard errors.")
        else:
            _add_cell_figure(report, first)
    report.data([source, data_in_words(verdicts)])
    report.heading("Verdicts")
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
    if len(verdicts) > 1:
        report.paragraph("Given all the cells, each has these probabilities of stepping, ramping or doing neither.")
        report.table(verdicts.population().cells.round(2))
    names = sorted(verdicts, key=lambda n: (verdicts[n].choice == "undecided", -abs(verdicts[n].difference.elpd)))
    for name in names[:MOST_CELLS]:
        if len(verdicts) > 1:
            with report.finding([str(verdicts[name])], _doubts(verdicts[name]), f"Cell {name}"):
                _add_cell_figure(report, verdicts[name])
        else:
            report.heading("Estimates and checks")
        _add_cell_tables(report, verdicts[name])
    if others := names[MOST_CELLS:]:
        report.heading(f"The other {len(others)} cells")
        report.paragraph("Their estimates are in the tables beside this report. Name a cell alone to see its figure.")
        for name in others:
            for problem in verdicts[name].problems:
                report.warning(f"{name}: {problem}")
    add_methods(report, *(verdicts[names[0]].fits[kind] for kind in RIVALS), heading=f"Methods, for {names[0]}")
    return report


def _add_cell_figure(report: Report, verdict: Verdict) -> None:
    model = verdict.fits["stepping"].model
    shown = f" The unit shown is {model.anchor}." if model.per_unit else ""  # type: ignore[attr-defined]
    report.figure(cell_figure(verdict), CAPTION + shown)


def _add_cell_tables(report: Report, verdict: Verdict) -> None:
    for kind in RIVALS:
        report.table(estimates(verdict.fits[kind].summary()).rename_axis(kind))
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
    write_table(estimates_table(verdicts), folder / DEMO_FILES[0], index=False)
    cell_figure(verdicts["simulated"]).savefig(folder / DEMO_FILES[1], dpi=130)
    return verdicts["simulated"]
