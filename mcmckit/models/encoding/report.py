"""The report on what drives one unit, or several."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from mcmckit.io.words import counted, listed
from mcmckit.models.encoding.findings import Findings, summary, tally
from mcmckit.models.encoding.plots import plot_coupling, plot_filter
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods
from mcmckit.report.plots_of_intervals import plot_time_rescaling
from mcmckit.report.style import BLUE, grid, plain
from mcmckit.report.text import estimates

MOST_UNITS = 8
MOST_FILTERS = 12
COUPLING = (
    "Coupling means that one unit's spikes help to predict another's. Shared input that the model was not given "
    "looks the same, so coupling is no proof of a connection."
)
METHOD = (
    "Each filter had a Gaussian prior whose scale and smoothness were learnt. A filter counts as detected if its "
    "simultaneous 95% band shows that it is not zero, or not flat."
)
SCORES = (
    "The scores are in held-out bits per spike, with standard errors. 'alone' is the gain over a constant rate with "
    "only that input, 'unique' is what is lost without it, and 'share' is their mean, scaled to sum to 1."
)
COLUMNS = (
    "bits_per_spike is the held-out gain over a constant rate, and se is its standard error. rescaling_p is the "
    "p-value of the time-rescaling check. runaways counts the simulations in which the unit's rate grew without limit."
)


def own_report(posterior: Posterior) -> Report:
    """The report on one fit."""
    findings = Findings(posterior)
    return encoding_report({findings.model.design.unit: findings})


def cautions(units: Mapping[str, Findings]) -> list[str]:
    """Each reason to doubt one unit's fit. For several units, it says which have such reasons."""
    doubts = {name: one.problems() + one.posterior.problems() for name, one in units.items()}
    if len(units) == 1:
        return next(iter(doubts.values()))
    flagged = [f"unit {name}" for name in units if doubts[name]]
    doubt = f"The fits of {len(flagged)} of the {len(units)} units have problems: {listed(flagged, MOST_UNITS)}."
    return [doubt] * bool(flagged)


def data_in_words(findings: Findings) -> str:
    """How many spikes, bins and trials a unit has, and how many bins were left out."""
    design, count = findings.model.design, findings.model.count
    left_out = len(design.counts) - count
    return (
        f"Unit {design.unit} has {counted(findings.spikes, 'spike')} in {counted(count, 'bin')} of "
        f"{design.bin_width:g} s, in {counted(len(design.starts) - 1, 'trial')}. "
        + (f"{left_out:,} bins were left out." if left_out else "No bin was left out.")
    )


def encoding_report(units: Mapping[str, Findings], source: str = "", notes: Iterable[str] = ()) -> Report:
    """The report on some units. `source` says in sentences where the spikes came from, and `notes` are warnings."""
    report = Report("What drives the spikes?")
    table = summary(units).sort_values(["bits_per_spike", "filters_detected"], ascending=False)
    names = list(table.index)
    first = units[names[0]]
    with report.finding([tally(units) if len(units) > 1 else str(first)], [*cautions(units), *notes]):
        if len(units) > 1:
            _scores(report, table)
            _coupling(report, units)
        if not report.figures:
            _filters(report, first)
    report.data([source, data_in_words(first)])
    report.table(_inputs(first), words=True)
    if len(units) > 1:
        report.heading("All the units")
        report.paragraph(COLUMNS)
        report.table(table)
    for name in names[:MOST_UNITS]:
        if len(units) > 1:
            with report.finding([str(units[name])], cautions({name: units[name]}), f"Unit {name}"):
                _filters(report, units[name])
        else:
            report.heading("Estimates and checks")
        _details(report, units[name])
    if others := names[MOST_UNITS:]:
        report.heading(f"The other {counted(len(others), 'unit')}")
        report.paragraph("Their filters and scores are in the tables beside this report.")
        for name in others:
            for problem in cautions({name: units[name]}):
                report.warning(f"Unit {name}: {problem}")
    scored = f" Scores are from {first.folds}-fold cross-validation." if first.folds else ""
    add_methods(report, first.posterior, heading=f"Methods, for unit {names[0]}", more=METHOD + scored)
    return report


def _scores(report: Report, table: pd.DataFrame) -> None:
    if table["bits_per_spike"].notna().any():
        figure, (ax,) = grid(1, size=(5, min(1.2 + 0.17 * len(table), 60)))
        ax.errorbar(table["bits_per_spike"], range(len(table)), xerr=2 * table["se"], fmt="o", color=BLUE, markersize=4)
        ax.axvline(0, color="grey", linewidth=0.6, zorder=0)
        ax.set_yticks(range(len(table)), map(plain, table.index))
        ax.set(xlabel="held-out bits per spike", ylabel="unit", ylim=(len(table) - 0.4, -0.6))
        report.figure(figure, "How much better than a constant rate each unit is predicted, with two standard errors.")


def _coupling(report: Report, units: Mapping[str, Findings]) -> None:
    pairs = {name: one.effects.query("kind == 'coupling'") for name, one in units.items()}
    peaks = pd.DataFrame({name: table["peak"] * table["detected"] for name, table in pairs.items()}).T
    if peaks.fillna(0).to_numpy().any():
        own = [f"unit {name}" for name in units if f"unit {name}" in peaks]
        figure, (ax,) = grid(1, size=(6.5, 5))
        plot_coupling(peaks[[*own, *peaks.columns.difference(own, sort=False)]].astype(float), ax)
        report.figure(figure, f"The peak of each coupling filter that is detected. The others are white. {COUPLING}")


def _filters(report: Report, findings: Findings) -> None:
    effects = findings.effects
    coupled = effects["kind"] == "coupling"
    shown = effects.index[np.lexsort([~effects["detected"] & coupled, coupled])][:MOST_FILTERS]
    figure, axes = grid(len(shown), 2)
    for name, ax in zip(shown, axes):
        plot_filter(findings.posterior, name, ax)
    rest = f" The tables have {len(effects) - len(shown)} more." if len(effects) > len(shown) else ""
    caption = f"The filters of unit {findings.model.design.unit}, with the 95% HDI at each lag.{rest}"
    report.figure(figure, caption + f" {COUPLING}" * bool(coupled.any()))


def _inputs(findings: Findings) -> pd.DataFrame:
    rows, width = {}, findings.model.design.bin_width
    for term in findings.model.design.terms:
        noun = "events" if term.kind == "event" else "spikes, in the windows or just before them"
        others = {"stimulus": f"its values minus {term.rest:z.4g}", "drift": "the time recorded so far"}
        rows[term.name] = {
            "lags": f"{term.lags[0] * width:g} to {term.lags[-1] * width:g} s",
            "weights": str(term.basis.shape[1]),
            "data": others.get(term.kind, f"{term.values.sum():,.0f} {noun}"),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _details(report: Report, findings: Findings) -> None:
    posterior, check = findings.posterior, findings.rescaling
    if findings.held_out is not None:
        report.paragraph(SCORES)
        report.table(findings.held_out)
    report.paragraph("Lags are in seconds. A filter is cut short if it has not returned to zero by its last lag.")
    report.table(findings.effects)
    table = estimates(posterior.summary([name for name in posterior.names if name != "weights"]))
    report.table(table.drop(columns=["ESS", "R-hat"]) if posterior.info.get("independent") else table)
    if np.isfinite(check.p):
        figure, (ax,) = grid(1, size=(4.5, 3))
        plot_time_rescaling(check, ax)
        report.figure(
            figure,
            f"The time-rescaling check (p = {check.p:.2g}). A correct model stays in the grey band. Successive "
            f"intervals have a correlation of {check.correlation:z.2f} (SE {len(check.uniform) ** -0.5:.2f}).",
        )
