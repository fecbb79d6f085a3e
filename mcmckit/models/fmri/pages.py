"""The reports on an fMRI fit: one for the maps of a subject or a group, and one for series from regions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mcmckit.io.words import counted
from mcmckit.models.fmri.clusters import FORMING
from mcmckit.models.fmri.contrasts import Contrast, file_stems
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.models.fmri.maps import Maps
from mcmckit.models.fmri.plots import Panel, plot_design, plot_maps, plot_response, plot_series
from mcmckit.models.fmri.response import Response
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.findings import first_few
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods
from mcmckit.report.style import BLUE, grid
from mcmckit.report.text import estimates, in_sentence

MOST_CLUSTERS = 10
MOST_SERIES = 6
MOST_PICTURES = 12
"""Beyond this many contrasts, only those with a cluster are drawn."""
DESIGN_CAPTION = "The design. The likelihood leaves out, or is conditional on, the scans in orange."
RESPONSE_CAPTION = "The response to a brief event, which all the conditions and voxels share."
SUBJECT_METHOD = (
    "We fitted a general linear model with autoregressive errors (AR order {orders}) to each voxel, by variational "
    "Bayes (Penny, Kiebel and Friston 2003), with mcmckit {version}. Each run had its own noise variance."
)
GROUP_METHOD = (
    "We fitted a mixed-effects model to the subjects' effects and their standard deviations in each voxel, with "
    "mcmckit {version}. The errors were Gaussian, with a 5% chance of an outlier's Cauchy error, and the standard "
    "deviation between subjects was integrated out."
)
NULL_MAPS = {
    "subject": "random sums of the residuals",
    "group": "random changes of the signs of the subjects' residuals",
}


def _of_contrast(maps: Maps, name: str) -> pd.DataFrame:
    assert maps.clusters is not None
    return maps.clusters[maps.clusters["contrast"] == name].drop(columns="contrast")


def finding(maps: Maps, name: str) -> str:
    """What was found for a contrast, in a sentence or two."""
    clusters, threshold = _of_contrast(maps, name), abs(maps.info["threshold"])
    rate = f"at a family-wise error rate of {100 * maps.info['error_rate']:g}%"
    subject = maps.info.get("meanings", {}).get(maps.info["definitions"][name], f"The effect of {name}")
    what = f"{subject} lies beyond ±{threshold:g}" if threshold else f"{subject} differs from zero"
    if clusters.empty:
        return f"There is no cluster in which {what.replace('The', 'the', what.startswith('The '))}, {rate}."
    top, raised = clusters.iloc[0], int((clusters["effect"] > 0).sum())
    peak = Contrast(top["effect"], top["sd"], degrees=maps.contrasts[name].degrees)
    effect = in_sentence(peak.effect, *peak.hdi(), peak.sd, "% of the mean" if maps.info.get("percent") else "")
    caveat = "The spatial prior lowers peaks" if maps.info.get("spatial") else "A peak tends to overstate the effect"
    return (
        f"{what} in {counted(len(clusters), 'cluster')} ({raised} positive, {len(clusters) - raised} negative), "
        f"{rate}. The largest has {top['voxels']:,.0f} voxels (corrected p = {top['p_corrected']:.2g}), and peaks at "
        f"({top['x']:z.0f}, {top['y']:z.0f}, {top['z']:z.0f}) mm with an effect of {effect}. {caveat}."
    )


def _methods(maps: Maps) -> str:
    info, subject = maps.info, maps.info["level"] == "subject"
    orders = " or ".join(map(str, info.get("orders", [])))
    parts = [(SUBJECT_METHOD if subject else GROUP_METHOD).format(orders=orders, version=info["version"])]
    if "learnt" in info["priors"].get("ar", ""):
        parts.append("The prior on the AR coefficients was learnt across the voxels.")
    if maps.response is not None:
        parts.append(f"One haemodynamic response was estimated for all the conditions and voxels. {maps.response}")
    if info.get("spatial"):
        parts.append(
            "Each contrast had a spatial prior on the differences between neighbouring voxels (Penny, Trujillo-Barreto "
            "and Friston 2005), whose precision was learnt with allowance for the smoothness of the noise."
        )
    return " ".join(parts) + (
        f" Voxels with a tail probability below {FORMING} (z = {-special.ndtri(FORMING):.2f}) formed clusters. Each "
        f"cluster's mass was compared with the greatest in null maps, made by {NULL_MAPS[info['level']]}. The error "
        f"rate of {info['error_rate']:g} covers all the voxels, both signs and all the contrasts."
    )


def _show_response(report: Report, response: Response) -> bytes:
    figure, (ax,) = grid(1, size=(6, 3))
    plot_response(response, ax)
    return report.figure(figure, RESPONSE_CAPTION)


def _describe(report: Report, info: dict[str, Any]) -> None:
    report.data([info["model"].replace("\n", ": ") + "."])
    if info["counts"]:
        report.table(pd.DataFrame({"count": info["counts"]}))
    report.table(pd.DataFrame({"": info["settings"]}), words=True)
    report.table(pd.DataFrame({"prior": info["priors"]}), words=True)


def _noise_panels(maps: Maps) -> dict[str, Panel]:
    def spread(values: Any) -> Panel:
        return Panel(values, "viridis", 0, np.nanquantile(values, 0.99))

    if maps.info["level"] == "group":
        outliers = maps.voxelwise["outliers"]
        counted = Panel(outliers, "viridis", 0, max(np.nanmax(outliers), 1), whole_numbers=True)
        return {"sd between subjects": spread(maps.voxelwise["between_sd"]), "outlying subjects": counted}
    return {
        "sd of the innovations": spread(np.sqrt(maps.voxelwise["noise_variance"])),
        "sum of the AR coefficients": Panel(maps.voxelwise["ar_sum"], "RdBu_r", -1, 1),
    }


def _show_contrast(report: Report, maps: Maps, name: str) -> bytes:
    assert maps.grid is not None
    result, clusters, definition = maps.contrasts[name], _of_contrast(maps, name), maps.info["definitions"][name]
    reach = np.nanquantile(abs(result.effect), 0.999)
    panels = {name: Panel(result.effect, "RdBu_r", -reach, reach, highlighted=maps.cluster_numbers[name])}
    peak = clusters[["i", "j", "k"]].to_numpy()[0] if len(clusters) else None
    caption = f"The effect of {definition}. Clusters are outlined, and the rest is faded. Left is on the left."
    return report.figure(plot_maps(maps.grid, maps.background, ~maps.masked, panels, peak), caption)


def subjects_findings(subjects: Mapping[str, Maps]) -> list[str]:
    """For each contrast, how many subjects have a cluster."""
    names = dict.fromkeys(name for maps in subjects.values() for name in maps.contrasts)
    found = {name: [len(_of_contrast(m, name)) > 0 for m in subjects.values() if name in m.contrasts] for name in names}
    sentences = [
        f"For {name}, there is at least one cluster in {sum(has)} of {counted(len(has), 'subject')}."
        for name, has in found.items()
    ]
    return [*sentences, "That is no test of the group's effect. For that, run group_level on these maps."]


def subjects_report(subjects: Mapping[str, Maps], failures: Mapping[str, BaseException], table: pd.DataFrame) -> Report:
    """The overview of a study's first level, whose `table` has a row for each subject."""
    report = Report("fMRI: each subject's maps")
    cautions = [f"{name} has no maps: {failure}" for name, failure in failures.items()]
    cautions += [f"{name}: {problem}" for name, maps in subjects.items() for problem in maps.problems]
    with report.finding(subjects_findings(subjects), cautions):
        if responses := [maps.response for maps in subjects.values() if maps.response is not None]:
            figure, (ax,) = grid(1, size=(6, 3))
            for response in responses:
                ax.plot(response.times, response.mean, color=BLUE, alpha=0.5, linewidth=1)
            ax.set(xlabel="time from a brief event (s)", ylabel="share of the peak", xlim=(-4, 32))
            report.figure(figure, "Each subject's haemodynamic response. An odd one may mean wrong onsets.")
    report.data([f"The study has maps for {counted(len(subjects), 'subject')}, each in a folder with its own report."])
    report.table(table)
    return report


def brain_report(maps: Maps) -> tuple[Report, dict[str, bytes]]:
    """The report on the maps of a subject or of a group, and its pictures by name."""
    assert maps.grid is not None
    info, fitted, pictures = maps.info, ~maps.masked, {}
    report = Report(f"fMRI: the maps of {info.get('name', 'a ' + info['level'])}")
    with report.finding([finding(maps, name) for name in maps.contrasts], maps.problems):
        for name, stem in file_stems(maps.contrasts, list(maps.design)).items():
            if len(_of_contrast(maps, name)) or len(maps.contrasts) <= MOST_PICTURES:
                pictures[f"{stem}_maps"] = _show_contrast(report, maps, name)
    _describe(report, info)
    if info["level"] == "group":
        report.table(maps.design.assign(**{"outlying in (% of voxels)": info["outlying"]}))
    else:
        pictures["design"] = report.figure(plot_design(maps.design, info["unscored"]), DESIGN_CAPTION)
    if info.get("spatial"):
        report.paragraph(
            "The spatial prior's sd for the step between neighbours, and how many voxels' noise is worth that of one "
            "independent voxel:"
        )
        report.table(pd.DataFrame(info["spatial"]).T)
    for name in maps.contrasts:
        if len(clusters := _of_contrast(maps, name)):
            report.heading(f"Clusters of {name}")
            cut = f" These are the first {MOST_CLUSTERS} of {len(clusters)}." * (len(clusters) > MOST_CLUSTERS)
            report.paragraph(f"Each cluster's peak is at x, y and z, in mm.{cut}")
            shown = clusters.head(MOST_CLUSTERS).drop(columns=["i", "j", "k"])
            report.table(shown.set_axis(pd.RangeIndex(1, len(shown) + 1, name="cluster")))
    if maps.response is not None:
        report.heading("The response")
        report.paragraph(str(maps.response))
        pictures["response"] = _show_response(report, maps.response)
    report.heading("Noise")
    figure = plot_maps(maps.grid, maps.background, fitted, _noise_panels(maps))
    pictures["noise"] = report.figure(figure, "What the design leaves unexplained in each voxel.")
    report.heading("Methods")
    report.quotation(_methods(maps))
    return report, pictures


def contrast_table(posterior: Posterior, names: list[str], results: dict[str, Contrast], threshold: float) -> Any:
    """A row for each series and contrast."""
    tables = []
    for name, result in results.items():
        low, high = result.hdi()
        columns = {"effect": result.effect, "sd": result.sd, "hdi_low": low, "hdi_high": high}
        columns[f"P(effect > {threshold:g})"] = result.probability(threshold)
        if isinstance(posterior, FactoredPosterior):
            columns |= {"ar_order": posterior.details["order"], "refitted": posterior.details["refitted"]}
        tables.append(pd.DataFrame({"series": names, "contrast": name} | {k: np.ravel(v) for k, v in columns.items()}))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def series_findings(table: pd.DataFrame) -> list[str]:
    """A sentence for each of the first rows of a `contrast_table`."""
    rows = table.dropna(subset="effect")
    sentences = [
        f"In {row.series}, the effect of {row.contrast} was "
        f"{in_sentence(row.effect, row.hdi_low, row.hdi_high, row.sd)}."
        for row in rows.itertuples()
    ]
    return first_few(sentences, "result")


def series_report(posterior: Posterior, table: pd.DataFrame, response: Response | None, info: dict[str, Any]) -> Report:
    """The report on one series or a few, from their `contrast_table`."""
    model, names = posterior.model, list(table["series"].unique())
    assert isinstance(model, GLMAR)
    report = Report("fMRI: effects in regions")
    problems = info["onset problems"] + posterior.problems() + (response.problems() if response else [])
    with report.finding(series_findings(table), problems):
        figure, axes = grid(min(len(names), MOST_SERIES), 1, (10, 2.4))
        for series, (ax, weights) in enumerate(zip(axes, np.atleast_2d(posterior.mean("weights")))):
            plot_series(ax, model, series, weights, names[series])
        report.figure(figure, "The data, and the model's fit to them.")
    _describe(report, info)
    design = pd.DataFrame(model.X, columns=model.columns)
    report.figure(plot_design(design, np.flatnonzero(~model.scored)), DESIGN_CAPTION)
    report.heading("Contrasts")
    report.table(table.set_axis(table["series"] + ": " + table["contrast"]).drop(columns=["series", "contrast"]))
    if response is not None:
        report.heading("The response")
        report.paragraph(f"{response} The effects above include the shape's uncertainty; the estimates below do not.")
        _show_response(report, response)
    report.heading("Estimates")
    report.table(estimates(posterior.summary()))
    if isinstance(posterior, FactoredPosterior) and len(model.orders) > 1:
        report.heading("AR order")
        report.paragraph("The free energy of each order, on the same scans.")
        energies = np.atleast_2d(posterior.details["order_free_energy"])
        report.table(pd.DataFrame(energies, names, [f"order {order}" for order in model.orders]))
    add_methods(report, posterior)
    return report
