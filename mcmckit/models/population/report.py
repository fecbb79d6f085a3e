"""The report on a population fit. Held-out cells or neurons check it, as there are too many cells for LOO."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mcmckit.diagnostics.intervals import hdi
from mcmckit.io.words import counted
from mcmckit.models.fits import model_of
from mcmckit.models.population import plots
from mcmckit.models.population.base import PopulationModel
from mcmckit.models.population.held_out import RankChoice
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.models.population.noise_covariance import NoiseCovariance
from mcmckit.models.population.time_warp import TimeWarp, Validation
from mcmckit.models.population.trajectories import NO_DIFFERENCE, Trajectories, trials_differ
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.findings import estimate_in_words
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods, model_in_words
from mcmckit.report.style import grid
from mcmckit.report.text import estimates, in_sentence

ACCURACIES = (0.5, 0.2, 0.1)


class Display(NamedTuple):
    """How the plots colour trials and label time."""

    condition: ArrayLike | None
    start: float
    bin_width: float | None


def own_report(
    posterior: Posterior,
    check: RankChoice | Validation | None = None,
    condition: ArrayLike | None = None,
    start: float = 0.0,
    bin_width: float | None = None,
    source: str = "",
    notes: list[str] | None = None,
) -> Report:
    """A page on a fit of factors, trajectories, warps or noise covariance. Its `write(path)` makes one HTML file.

    `check` is the result of `choose_rank`, `choose_dimensions` or `validate`. `condition`, `start` and `bin_width`
    go to the plots. `source` says in sentences where the data came from, and `notes` are warnings.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = np.random.default_rng(0).poisson(2, (10, 8, 6))
    >>> own_report(mk.sample(mk.PoissonFactors(counts, rank=1), seed=1)).title
    'Population factors'
    """
    model = model_of(posterior, PopulationModel, "a population model")
    title, add_pictures, add_estimates = next(entry for kind, entry in SECTIONS.items() if isinstance(model, kind))
    report = Report(title)
    with report.finding([finding(posterior, check, bin_width)], [*(notes or []), *posterior.problems()]):
        add_pictures(report, posterior, Display(condition, start, bin_width))
    report.data([source, f"Model: {model_in_words(posterior)}."])
    report.heading("Estimates")
    add_estimates(report, posterior)
    if isinstance(check, RankChoice):
        _rank_choice(report, check)
    elif check is not None:
        _validation(report, check)
    add_methods(report, posterior)
    return report


def finding(posterior: Posterior, check: RankChoice | Validation | None, bin_width: float | None) -> str:
    """The main result, in a sentence or two."""
    model, (unit, scale) = posterior.model, ("bins", 1.0) if bin_width is None else ("ms", 1000 * bin_width)

    if isinstance(model, NoiseCovariance):
        return f"The mean noise correlation between neurons was {estimate_in_words(posterior, 'mean_correlation')}."
    if isinstance(model, TimeWarp):
        mean, low, high, sd = scale * posterior.summary("shift_sd")[["mean", "hdi_low", "hdi_high", "sd"]].iloc[0]
        verdict = f" {validation_in_words(check)}" if isinstance(check, Validation) else ""
        spread = in_sentence(mean, low, high, sd, f" {unit}")
        return f"The response's delay varied over trials, with a standard deviation of {spread}.{verdict}"
    chosen = f" {check.finding}" if isinstance(check, RankChoice) else ""
    if isinstance(model, LowRankModel):
        share = component_table(posterior)["share"].max()
        largest = f" The largest held {share:.0%} of it." * (model.rank > 1)
        return f"The activity was described by {counted(model.rank, 'component')}.{largest}{chosen}"
    if isinstance(check, RankChoice) and not trials_differ(check):
        return NO_DIFFERENCE
    scales = [f"{value:,.1f}" for value in scale * posterior.mean("time_scale")]
    span = f"time scales from {scales[0]} to {scales[-1]}" if len(scales) > 1 else f"a time scale of {scales[0]}"
    return (
        f"Single trials were described by smooth trajectories in {counted(len(scales), 'dimension')}. "
        f"They had {span} {unit}.{chosen}"
    )


def dimension_table(posterior: Posterior) -> pd.DataFrame:
    """Each dimension's share of the trajectories' variance, and its largest neuron."""
    seen = posterior.model.original_data["mask"].any(axis=2)
    return _shares(posterior, "loadings", posterior.mean("trajectory")[seen].var(axis=0))


def _shares(posterior: Posterior, name: str, size: Array) -> pd.DataFrame:
    (_, neurons), (title, _) = posterior.model.axes[name].items()
    largest = np.array(neurons)[np.abs(posterior.mean(name)).argmax(axis=0)]
    return pd.DataFrame({"share": size / (size.sum() or 1), "largest neuron": largest}).rename_axis(title)


def component_table(posterior: Posterior) -> pd.DataFrame:
    """Each component's size, as a share of all, and its largest neuron."""
    return _shares(posterior, "neuron_factors", np.abs(posterior.mean("neuron_factors")).sum(axis=0))


def spread_table(posterior: Posterior) -> pd.DataFrame:
    """The standard deviations over trials of a time warp's shifts, stretches and gains."""
    return estimates(posterior.summary([name for name in posterior.names if name.endswith("_sd")]))


def variability_table(posterior: Posterior) -> pd.DataFrame:
    """The figures that describe a noise covariance as a whole."""
    return estimates(posterior.summary([name for name in posterior.names if not posterior.shape(name)]))


def trials_table(posterior: Posterior, accuracies: tuple[float, ...] = ACCURACIES) -> pd.DataFrame:
    """The trials that the plain sample covariance needs for each relative error, with 95% HDIs."""

    def needed(accuracy: float, norm: str) -> str:
        draws = NoiseCovariance.trials_needed(posterior.model, posterior, accuracy, norm)  # type: ignore[arg-type]
        return "{:,.0f} [{:,.0f} to {:,.0f}]".format(np.median(draws), *hdi(draws))

    columns = {
        f"trials, {norm} norm": [needed(a, norm.lower()) for a in accuracies] for norm in ("spectral", "Frobenius")
    }
    return pd.DataFrame(columns, [f"{100 * accuracy:g}% error" for accuracy in accuracies])


def validation_in_words(validation: Validation) -> str:
    gain, se, table = validation
    verdict = "so the neurons share their timing" if gain > 2 * se else "which is no evidence of shared timing"
    return (
        f"Aligning changed the log likelihood of held-out neurons by {gain:+z,.0f} (SE {se:,.0f}), {verdict}. "
        f"It helped {(table['gain'] > 0).sum()} of {len(table)} neurons."
    )


def _trajectories(report: Report, posterior: Posterior, display: Display) -> None:
    caption = (
        "Single trials, and the mean of each condition with its 95% band. A mean stops once half of its trials have "
        "ended. The fit was not told the conditions."
    )
    report.figure(plots.plot_trajectories(posterior, *display, figure=Figure()), caption)


def _dimensions(report: Report, posterior: Posterior) -> None:
    report.paragraph("Each dimension has a share of the trajectories' variance, and a neuron that it affects most.")
    report.table(dimension_table(posterior))


def _factors(report: Report, posterior: Posterior, display: Display) -> None:
    caption = (
        "Factors with 95% intervals, with one row per component. The neuron factors carry each component's size, and "
        "the other factors are scaled to 1."
    )
    report.figure(plots.plot_factors(posterior, *display, Figure()), caption)


def _components(report: Report, posterior: Posterior) -> None:
    report.paragraph("Each component has a share of the activity, and a neuron that it affects most.")
    report.table(component_table(posterior))
    if isinstance(posterior, FactoredPosterior):
        shortfalls = posterior.free_energy - np.atleast_1d(posterior.details["restart_free_energy"])
        arrivals = max(int((shortfalls < 1).sum()), 1)
        report.paragraph(
            f"The free energy is {posterior.free_energy:z,.1f}, and {arrivals} of "
            f"{counted(len(shortfalls), 'random start')} came within 1 of that."
            + " More restarts may find a better fit."
            * (arrivals == 1)
        )


def _rank_choice(report: Report, choice: RankChoice) -> None:
    report.heading("Held-out neurons")
    figure, (ax,) = grid(1, size=(5, 3))
    plots.plot_rank_choice(choice, ax)
    report.figure(figure, "How well each number predicts held-out neurons, with two standard errors.")
    report.paragraph(
        "The score is the log likelihood of held-out neurons. The shortfall is its distance from the best score, and "
        "se is the standard error of that distance."
        + " The gain is how much better each trial's own path predicts than the average."
        * ("gain" in choice.table)
    )
    report.table(choice.table)


def _warps(report: Report, posterior: Posterior, display: Display) -> None:
    caption = (
        "The neurons with the clearest responses, as recorded and after alignment. They helped to set the warps, so "
        "they make the alignment look better than it is."
    )
    report.figure(plots.plot_alignment(posterior, None, display.start, display.bin_width, Figure()), caption)
    figure, (ax,) = grid(1, size=(7, 2.8))
    plots.plot_shifts(posterior, display.bin_width, ax)
    report.figure(figure, "Each trial's delay from the average trial, with its 95% HDI.")


def _spreads(report: Report, posterior: Posterior) -> None:
    report.paragraph("These are the standard deviations over trials. Shifts are in bins, and stretches are logarithms.")
    report.table(spread_table(posterior))


def _validation(report: Report, validation: Validation) -> None:
    report.heading("Held-out neurons")
    report.paragraph("The gain is how much aligning raised each neuron's log likelihood when it was held out.")
    report.table(validation.table.sort_values("gain", ascending=False))


def _covariance(report: Report, posterior: Posterior, display: Display) -> None:
    figure, (ax,) = grid(1, size=(6, 5))
    plots.plot_correlations(posterior, ax)
    report.figure(figure, "Noise correlations. Above the diagonal are only those whose 95% interval excludes zero.")


def _shared_variability(report: Report, posterior: Posterior) -> None:
    report.table(variability_table(posterior))
    report.paragraph(
        "The effective dimension is the covariance's trace over its largest eigenvalue. The shared fraction is the "
        "mean, over neurons, of the share of the variance that the components explain. Both "
        "describe the components, without any leftover correlations."
    )
    report.heading("How many trials")
    report.paragraph("The plain sample covariance would need this many trials for each relative error (95% HDIs).")
    report.table(trials_table(posterior))


SECTIONS = {
    LowRankModel: ("Population factors", _factors, _components),
    Trajectories: ("Single-trial trajectories", _trajectories, _dimensions),
    TimeWarp: ("Time warps", _warps, _spreads),
    NoiseCovariance: ("Noise covariance", _covariance, _shared_variability),
}
