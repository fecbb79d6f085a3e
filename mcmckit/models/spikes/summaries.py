"""The tables and the sentences that sum up the verdicts, for the command's output and for its report."""

import pandas as pd

from mcmckit.io.words import counted, listed
from mcmckit.models.spikes.base import spike_model_of
from mcmckit.models.spikes.full import FullModel
from mcmckit.models.spikes.verdicts import RIVALS, Verdict, Verdicts
from mcmckit.report.text import ess_text, r_hat_text
from mcmckit.workflow.progress import with_progress

MOST_NAMES = 12
"""A sentence names at most this many cells."""


def estimates_table(verdicts: Verdicts) -> pd.DataFrame:
    """Gather every fit's summary, by unit, model and parameter."""
    summaries = {(name, kind): fit.summary() for name, one in verdicts.items() for kind, fit in one.fits.items()}
    return pd.concat(summaries, names=["unit", "model", "parameter"]).reset_index()


def single_trial_tables(verdicts: Verdicts) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Gather every cell's `trial_table` and `rate_table`. Units that were fitted together share the first."""
    trials, rates = {}, []
    for name, verdict in with_progress(verdicts.items(), "Single trials"):
        trials[name] = verdict.trial_table()
        rates.append(verdict.rate_table())
    return pd.concat(trials, names=["unit"]).reset_index(), pd.concat(rates)


def brief_table(verdicts: Verdicts) -> pd.DataFrame:
    """Show the verdicts in a few columns of text."""
    rows = {name: _brief_row(verdict) for name, verdict in verdicts.items()}
    rows |= {name: {"verdict": "failed"} for name in verdicts.failures}
    return pd.DataFrame.from_dict(rows, orient="index").fillna("")


def _brief_row(verdict: Verdict) -> dict[str, str]:
    row = verdict.row()
    fitting = [kind for kind in RIVALS if not verdict.failed_checks(kind)]
    return {
        "verdict": verdict.choice,
        "step - ramp": str(verdict.difference),
        **{f"over {null}": str(difference) for null, difference in verdict.over_nulls.items()},
        "fits": "both" if len(fitting) > 1 else next(iter(fitting), "neither"),
        "trials": str(row["trials"]),
        "R-hat": r_hat_text(max(row[f"{kind}_r_hat"] for kind in RIVALS)),
        "ESS": ess_text(min(row[f"{kind}_ess"] for kind in RIVALS)),
        "flagged": "yes" if verdict.problems else "no",
    }


def tally(verdicts: Verdicts) -> str:
    """Count the verdicts in a sentence."""
    choices = [verdict.choice for verdict in verdicts.values()]
    stepping, ramping, undecided = map(choices.count, (*RIVALS, "undecided"))
    text = (
        f"Stepping is clearly the best model in {stepping} of {counted(len(choices), 'cell')}, and ramping in "
        f"{ramping}. The verdict is undecided in {undecided}."
    )
    if verdicts.failures:
        text += f" This leaves out {counted(len(verdicts.failures), 'cell')} that could not be fitted."
    if unfit := sum(verdict.neither_fits for verdict in verdicts.values()):
        text += f" In {counted(unfit, 'cell')}, neither model passes the checks of absolute fit."
    return text


def findings(verdicts: Verdicts) -> list[str]:
    """Give the verdict on one cell, or the count of the verdicts on several and their population's shares."""
    if len(verdicts) > 1:
        return [tally(verdicts), str(verdicts.population())]
    ((name, verdict),) = verdicts.items()
    return [f"Only cell {name} could be fitted. {verdict}" if verdicts.failures else str(verdict)]


def cautions(verdicts: Verdicts) -> list[str]:
    """List the reasons to doubt one cell's verdict. For several cells, say which have such reasons."""
    found = []
    if len(verdicts) == 1:
        found += next(iter(verdicts.values())).problems
    elif flagged := [name for name, verdict in verdicts.items() if verdict.problems]:
        found.append(
            f"The fits of {len(flagged)} of the {len(verdicts)} cells have problems: {listed(flagged, MOST_NAMES)}."
        )
    if unordered := [name for name, verdict in verdicts.items() if lacks_order(verdict)]:
        which = "" if len(unordered) == len(verdicts) else f" for {listed(unordered, MOST_NAMES)}"
        found.append(f"The order of recording is not known{which}, so the models have no slow gain. Give --order.")
    return found + [f"Cell {name} has no verdict. {reason}" for name, reason in verdicts.failures.items()]


def lacks_order(verdict: Verdict) -> bool:
    """Say whether the models would have had a slow gain, had the order of recording been known."""
    model = verdict.fits["stepping"].model
    return isinstance(model, FullModel) and model.has_nuisances and model.trials.order is None


def data_in_words(verdicts: Verdicts) -> str:
    """Say how many trials each cell has, and how many were too short."""
    cells = [spike_model_of(verdict.fits["stepping"]).trials for verdict in verdicts.values()]
    fewest, most = min(map(len, cells)), max(map(len, cells))
    size = counted(most, "trial") if fewest == most else f"{fewest:,} to {most:,} trials"
    text = f"{'Each cell' if len(cells) > 1 else 'The cell'} has {size}."
    if short := sum(trials.too_short for trials in cells):
        text += f" Over all the cells, the fits leave out {counted(short, 'trial')} shorter than one bin."
    return text
