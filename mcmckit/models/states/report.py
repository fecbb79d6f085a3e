"""The report on a fit of hidden states, and its labelled tables."""

import numpy as np
import pandas as pd

from mcmckit.diagnostics.intervals import hdi
from mcmckit.io.words import counted
from mcmckit.models.states import plots
from mcmckit.models.states.checks import StateChecks, check_states
from mcmckit.models.states.choosing import CAVEAT, StateChoice
from mcmckit.models.states.design import Design
from mcmckit.models.states.ordering import order_in_words
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.findings import featured
from mcmckit.report.fit_report import add_convergence
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods, model_in_words
from mcmckit.report.style import grid
from mcmckit.report.text import estimates, in_sentence

SHOWN_SEQUENCES, SHOWN_CURVES = 3, 4


def estimates_table(posterior: Posterior) -> pd.DataFrame:
    """The summary, with a column for the quantity and for each of its axes, such as the state and the input."""
    parts = []
    for name in posterior.names:
        axes = posterior.model.axes.get(name, {})
        labels = pd.MultiIndex.from_product([[name], *axes.values()], names=["quantity", *axes]).to_frame(index=False)
        parts.append(labels.join(posterior.summary(name).reset_index(drop=True)))
    table, figures = pd.concat(parts, ignore_index=True), list(parts[0].loc[:, "mean":])
    return table[[*table.columns.drop(figures), *figures]]


def steps_table(posterior: Posterior) -> pd.DataFrame:
    """A row for each step: its state on the most likely path, and each state's probability."""
    model = plots.model_of(posterior)
    series = model.series
    sequence = np.repeat(np.arange(model.count), series.lengths)
    table = pd.DataFrame({"sequence": sequence, "step": np.arange(len(sequence)) - series.starts[sequence]})
    table["state"] = np.concatenate(model.most_likely_paths(posterior))
    table[[f"p_state_{k}" for k in model.design.state_names]] = np.concatenate(model.state_probabilities(posterior))
    return table


def finding(posterior: Posterior, checks: StateChecks) -> str:
    """What the states are, in a sentence or two."""
    model = plots.model_of(posterior)
    if (design := model.design).states == 1:
        return "The model has one state, so it describes all the steps alike." + _coding(design)
    unit, bounds = checks.time_unit, hdi(posterior["dwell"])
    dwells = posterior["dwell"]
    each = [
        f"State {k} takes up {share:.0%} of the time, and its average visit lasts "
        f"{in_sentence(np.median(dwells[..., k]), bounds[k, 0], bounds[k, 1], dwells[..., k].std(), f' {unit}')}."
        for k, share in enumerate(checks.table["share"])
    ]
    opening = f"The model has {design.states} states, numbered {order_in_words(design)}."
    medians = " These durations are posterior medians."
    if np.median(dwells, axis=(0, 1)).max() > design.step * model.series.lengths.max():
        medians += " Any that is longer than every sequence is extrapolated from how seldom the state ends."
    return f"{opening} {' '.join(each)}{medians}{_coding(design)}"


def findings(posterior: Posterior, checks: StateChecks, choice: StateChoice | None) -> list[str]:
    """How many states there are, if that was chosen, and what they are."""
    return [*([str(choice)] if choice else []), finding(posterior, checks)]


def data_in_words(posterior: Posterior) -> list[str]:
    """How many steps and sequences there are, what in them adds nothing to the fit, and what the model is."""
    model = plots.model_of(posterior)
    series, units = model.series, model.design.units
    lengths = " to ".join(map(str, np.unique([series.lengths.min(), series.lengths.max()])))
    of_units, missing = f" of {len(units.names)} units" * (len(units.names) > 1), int(np.isnan(series.values).sum())
    size = f"The data are {counted(len(series.values), 'step')}{of_units}, in {counted(model.count, 'sequence')}"
    gaps = f" They have {counted(missing, 'missing value')}, which the fit skips." * bool(missing)
    silent = [name for name, sd in zip(units.names, units.sds) if sd == 0]
    unused = f"These units are silent or never change, so they tell no states apart: {', '.join(silent)}."
    data = [f"{size} of {lengths} steps. No step was left out.{gaps}"] + [unused] * bool(silent)
    return [*data, f"Model: {model_in_words(posterior)}."]


def _coding(design: Design) -> str:
    """Which choice the estimates are about. With labels, nothing else says what a weight's sign means."""
    if not design.categories:
        return ""
    first, *others = design.categories
    if design.inputs.names:
        return f" The weights are for the log odds of {' or '.join(others)} against {first}."
    return f" Each p is the probability of {others[0]}." if design.family == "bernoulli" else ""


def cautions(posterior: Posterior, checks: StateChecks) -> list[str]:
    """Each reason to doubt the states."""
    doubt = plots.model_of(posterior).modes.doubt
    return [*checks.problems, *([doubt] if doubt else []), *posterior.problems()]


def own_report(
    posterior: Posterior, choice: StateChoice | None = None, source: str = "", checks: StateChecks | None = None
) -> Report:
    """The finding and its cautions, then the data, the estimates and the diagnostics."""
    model = plots.model_of(posterior)
    checks, report = checks or check_states(model, posterior), Report("Hidden states")
    with report.finding(findings(posterior, checks, choice), cautions(posterior, checks)):
        _pictures(report, posterior)
    report.data([source, *data_in_words(posterior)])
    _estimates(report, posterior)

    report.heading("How many states")
    if choice:
        figure, (ax,) = grid(1, size=(6, 3.2))
        plots.plot_state_choice(choice, ax)
        report.figure(figure, "Held-out prediction. Each bar is two standard errors of the gap to the chosen model.")
        report.table(choice.table.set_index("states"))
        report.paragraph(
            "held_out is the log likelihood of held-out sequences. The next columns give its gain over the null and "
            "over the chosen model, with standard errors. The null is the best model with no memory, in which any "
            "states are drawn afresh at each step."
        )
    else:
        report.paragraph("The number of states was given, not chosen, and was not tested against a model with none.")
    report.paragraph(CAVEAT if choice else "A slow drift or a smooth ramp can pass for states.")
    if model.design.states > 1:
        _dwell_times(report, checks)
    add_convergence(report, posterior, featured(posterior))
    report.paragraph(
        f"In the search for the best mode, {model.modes.arrivals} of {model.modes.climbs} climbs reached it."
    )
    add_methods(report, posterior)
    return report


def _pictures(report: Report, posterior: Posterior) -> None:
    """What each state does, and when it is active."""
    model = plots.model_of(posterior)
    figure, (ax,) = grid(1, size=(6.4, 3.2))
    plots.plot_state_weights(posterior, ax=ax)
    report.figure(figure, "What each state does, as posterior means with 95% HDIs.")
    if model.design.states > 1:
        shown = np.unique(np.linspace(0, model.count - 1, SHOWN_SEQUENCES).astype(int))
        figure, axes = grid(len(shown), 1, (6.4, 1.8))
        for sequence, ax in zip(shown, axes):
            plots.plot_states(posterior, sequence, ax).set_title(f"sequence {sequence}", fontsize="medium")
        report.figure(figure, "The data of some sequences. The height of each colour is the probability of that state.")


def _dwell_times(report: Report, checks: StateChecks) -> None:
    report.heading("Dwell times and switches")
    figure, (ax,) = grid(1, size=(6, 3.2))
    plots.plot_dwell_times(checks, ax)
    report.figure(figure, "Visits that end in a switch, given the data (solid) and from the model alone (dashed).")
    report.table(checks.table.rename_axis("state"))
    report.paragraph(
        "The dwell times here are those of visits that end in a switch, and a state needs 10 such visits. Their "
        "coefficient of variation (CV) is their standard deviation over their mean. A small p says that the model "
        "does not reproduce it."
    )
    if np.isfinite(checks.lean):
        report.paragraph(
            f"Next to a switch, the data lie {checks.lean:z.1%} (SE {checks.lean_se:.1%}) of the way to the other "
            "state. Abrupt switches give 0, and a drift or a ramp gives more. With few data, a drift can pass this."
        )


def _estimates(report: Report, posterior: Posterior) -> None:
    model = plots.model_of(posterior)
    report.heading("Estimates")
    if inputs := model.design.inputs.varying.names[:SHOWN_CURVES]:
        whose = "The first unit's" if len(model.design.units.names) > 1 else "The"
        for name in inputs:
            figure, (ax,) = grid(1, size=(5, 3))
            plots.plot_psychometric(posterior, name, ax=ax)
            report.figure(figure, f"{whose} expected response against {name}, with any other inputs at their means.")
    for name in sorted(posterior.names, key=lambda name: (name != plots.reported(model), name.startswith("animal_"))):
        if axes := model.axes.get(name):
            report.paragraph(f"The rows are {name}[{', '.join(axes)}].")
        report.table(estimates(posterior.summary(name)))
