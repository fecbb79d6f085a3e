"""One subject's analysis, from events and scans to maps and clusters."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.models.fmri import inputs
from mcmckit.models.fmri.bids import Confounds, read_events
from mcmckit.models.fmri.clusters import Evidence, beyond, check_settings, find_clusters, gaussian_evidence
from mcmckit.models.fmri.contrasts import Contrast, contrast_vector, glm_contrast, named_contrasts
from mcmckit.models.fmri.design import RESPONSES
from mcmckit.models.fmri.experiment import Experiment, Run
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.models.fmri.grid import Grid
from mcmckit.models.fmri.images import Images, agreed_repetition_time
from mcmckit.models.fmri.maps import Maps, fit_sums, maps_of, spread_out
from mcmckit.models.fmri.residuals import noise_maps
from mcmckit.models.fmri.response import Response, estimate_response
from mcmckit.models.fmri.spatial import differences, spatial_fit
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.sample import wants_progress

SHAPES = ["estimated", *RESPONSES]


@dataclass(frozen=True)
class Analysis:
    """What is asked of a subject's data. `fit_events` describes each setting."""

    contrasts: Any = None
    hrf: Any = "estimated"
    order: Any = None
    percent: bool = False
    smooth: float = 0.0
    spatial: bool = False
    threshold: float = 0.0
    error_rate: float = 0.05
    seed: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.hrf, Response) and not (isinstance(self.hrf, str) and self.hrf in SHAPES):
            raise ValueError(f"hrf must be one of {SHAPES}, not {self.hrf!r}.")
        if not (isinstance(self.smooth, int | float | np.number) and 0 <= self.smooth <= 50):
            raise ValueError(f"smooth (--smooth) is a width in mm, from 0 to 50, not {self.smooth!r}.")
        inputs.orders_of(0 if self.order is None else self.order)
        check_settings(self.threshold, self.error_rate)
        whole("seed", self.seed, 0)

    def definitions(self, experiment: Experiment) -> dict[str, Any]:
        """The contrasts by name. This checks all that can be checked before the data are read."""
        design = experiment.checked_design(self.hrf)
        asked = {name: name for name in experiment.main_columns(design)} if self.contrasts is None else self.contrasts
        found = named_contrasts(asked, list(design))
        check_settings(self.threshold, self.error_rate, len(found))
        return found

    def model(self, y: Array, experiment: Experiment) -> tuple[GLMAR, Response | None]:
        """The model of the data, and the response if it is estimated. With `percent`, y is changed in place."""
        if self.percent:
            inputs.to_percent(y.reshape(len(y), -1), experiment.run_of_scan, experiment.censored)
        response = estimate_response(y, experiment, self.order) if self.hrf == "estimated" else None
        return experiment.model(y, response or self.hrf, self.order), response

    def description(self, model: GLMAR, experiment: Experiment, details: Mapping[str, Array]) -> dict[str, Any]:
        """What a report says of the data and the model. `details` are those of a variational fit, if it is one."""
        units = "percent of the mean" if self.percent else "the data's units"
        settings = experiment.settings() | {
            "haemodynamic response": self.hrf if isinstance(self.hrf, str) else "as given",
            "smoothing": f"{self.smooth:g} mm at half the maximum" if self.smooth else "none",
            "effects": f"the peak for one brief event, or the plateau of a block, in {units}",
        }
        return {
            "model": str(model),
            "settings": settings,
            "onset problems": experiment.problems,
            "priors": {name: str(prior) for name, prior in model.priors.items()},
            "counts": _counts(model, details["order"], details["refitted"]) if details else {},
        }


def _counts(model: GLMAR, order: Array, refitted: Array) -> dict[str, int]:
    """How many scans and series were used, masked, refitted and given each order."""
    fitted = np.sum(order >= 0)
    rows = {
        "scans": len(model.X),
        "scans censored": model.censored.sum(),
        "scans scored": model.count,
        "series fitted": fitted,
        "series masked (constant in a run, or not finite)": order.size - fitted,
        "series refitted (AR sum near 1)": np.sum(refitted == 1),
    }
    rows |= {f"series of AR order {one}": np.sum(order == one) for one in model.orders}
    return {name: int(count) for name, count in rows.items()}


def series_contrast(
    posterior: Posterior, definition: Any, experiment: Experiment, response: Response | None
) -> Contrast:
    """A contrast of a fit by any sampler. Where the shape is in doubt, it is a Gaussian that allows for that."""
    result, columns = glm_contrast(posterior, definition), posterior.model.axes["weights"]["regressor"]
    if response is None or not response.changes.any():
        return result
    places = [columns.index(name) for name in experiment.durations]
    added = response.variance(posterior.mean("weights")[..., places], contrast_vector(definition, columns)[places])
    return Contrast(result.effect, np.sqrt(result.sd**2 + added))


def _evidence(
    maps: Maps, model: GLMAR, experiment: Experiment, analysis: Analysis, grid: Grid, progress: bool
) -> dict[str, Evidence]:
    """What each contrast's clusters are judged by. With a spatial prior, the contrasts are replaced on the way."""
    fitted = np.all([np.isfinite(result.effect / result.sd) for result in maps.contrasts.values()], axis=0)
    task = maps.design[maps.design.attrs["conditions"]].to_numpy()
    noise, degrees = noise_maps(model.series, experiment, task, fitted), model.count - len(model.columns)
    # Weighting the runs by variances that are themselves estimated adds to an estimate's variance (Meier 1953).
    inflation = np.sqrt(1 + 4 * (model.variances - 1) / degrees)
    shared, evidence = gaussian_evidence(np.zeros(0), degrees, noise).null_maps, {}
    steps = differences(grid, fitted) if analysis.spatial else None
    shown = progress and analysis.spatial
    for name, result in tqdm(maps.contrasts.items(), "Spatial prior", disable=not shown, delay=0.3):
        if steps is None:
            t = beyond(result.effect, analysis.threshold) / (inflation * result.sd)
            evidence[name] = gaussian_evidence(t, degrees, noise)._replace(null_maps=shared)
            continue
        fit = spatial_fit(result.effect[fitted], inflation * result.sd[fitted], noise[:, fitted], steps, analysis.seed)
        maps.contrasts[name] = Contrast(spread_out(fit.effect, fitted, np.nan), spread_out(fit.sd, fitted, np.nan))
        maps.info["spatial"][name] = {"step sd": float(fit.precision**-0.5), "redundancy": float(fit.redundancy)}
        error = np.sqrt(np.mean(fit.noise**2, axis=0))
        t = spread_out(beyond(fit.effect, analysis.threshold) / error, fitted, np.nan)
        evidence[name] = gaussian_evidence(t, len(fit.noise), spread_out(fit.noise / error, fitted, 0))
    return evidence


def analyse(y: Array, experiment: Experiment, analysis: Analysis, grid: Grid | None = None, **settings: Any) -> Maps:
    """The maps of some series, which `percent` and `smooth` change in place. The settings are for `sample`."""
    definitions, first = analysis.definitions(experiment), y[np.argmin(experiment.censored)].copy()
    if grid is None and (analysis.smooth or analysis.spatial):
        raise ValueError("smooth and spatial need images, which say where each voxel lies.")
    if grid is not None and analysis.smooth:
        grid.smooth(y, analysis.smooth, inputs.usable_voxels(y, experiment.run_of_scan, experiment.censored))
    model, response = analysis.model(y, experiment)
    vectors = np.array([contrast_vector(definition, model.columns) for definition in definitions.values()])
    # Doubt about the shape reaches a contrast through every condition's effect, so those are kept too.
    doubted = response is not None and response.changes.any()
    conditions = np.eye(len(model.columns))[[model.columns.index(name) for name in experiment.durations if doubted]]
    fit = fit_sums(model, np.vstack([vectors, conditions]), seed=analysis.seed, **settings)
    maps = maps_of(fit, dict(zip(definitions, np.eye(len(vectors) + len(conditions)))))
    maps.design = pd.DataFrame(model.X, columns=model.columns)
    maps.design.attrs = experiment.checked_design(analysis.hrf).attrs
    maps.response, maps.grid, maps.background = response, grid, first
    maps.problems += experiment.problems + (response.problems() if response else [])
    maps.info |= analysis.description(model, experiment, fit.details) | {
        "level": "subject",
        "unscored": np.flatnonzero(~model.scored).tolist(),
        "definitions": {name: str(definition) for name, definition in definitions.items()},
        "threshold": float(analysis.threshold),
        "error_rate": float(analysis.error_rate),
        "percent": bool(analysis.percent),
        "orders": model.orders,
        "spatial": {},
    }
    # Whether an effect is zero does not depend on the scale of the shape, so the clusters go by the sds so far.
    progress = wants_progress(settings.get("progress"))
    evidence = {} if grid is None else _evidence(maps, model, experiment, analysis, grid, progress)
    if response is not None and doubted:
        for result, vector in zip(maps.contrasts.values(), vectors):
            added = response.variance(fit.mean("weights")[..., len(vectors) :], conditions @ vector)
            result.sd = np.sqrt(result.sd**2 + added)
    if grid is not None:
        found = find_clusters(grid, maps.contrasts, evidence, analysis.error_rate, analysis.seed)
        maps.clusters, maps.cluster_numbers = found
    return maps


def _for_each_run(given: Any, runs: int, name: str) -> list[Any]:
    listed = [None] * runs if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if len(listed) != runs:
        raise ValueError(f"There are {runs} runs, but {name} has {len(listed)}. Give a list with one for each run.")
    return listed


def fit_events(
    y: Any,
    events: Any,
    tr: float | None = None,
    *,
    confounds: Any = None,
    censored: Any = None,
    high_pass: float = 0.01,
    shift: float = 0.0,
    threads: int | None = None,
    progress: bool | None = None,
    **analysis: Any,
) -> Maps:
    """One subject's effects, from scans and events. By default the shape of the response is estimated.

    An effect is the height of the response: the peak for one brief event, or the plateau of a block. Its sd includes
    the uncertainty of the shape. Images also get a table of clusters.

    Parameters
    ----------
    y : Images, array (scans,) or (scans, series), or a list with an array for each run
    events : DataFrame or path, or a list with one for each run
        As `read_events` returns it, or a file for it to read.
    tr : float
        The repetition time in seconds. Images may state their own.
    confounds : optional
        For each run, a table with a row for each scan, or what `read_confounds` returns.
    censored : array, optional
        The scans to leave out, of the runs end to end: a mask, or their numbers from 0.
    high_pass, shift : float
        As for `fmri_design`.
    contrasts : dict or list of str, optional
        Such as `{"place": "house - face"}`. By default, each condition.
    hrf : str
        "estimated", or a fixed shape that `fmri_design` takes.
    order : int or sequence of int, optional
        The order of the autoregressive noise. By default its lags cover 6 s, with at least 3 and at most 8.
    percent : bool
        Whether effects are in percent of each voxel's mean in each run.
    smooth : float
        The full width at half maximum, in mm, of a Gaussian that smooths the images first.
    spatial : bool
        Whether each contrast's map has a spatial prior, whose smoothness is learnt.
    threshold : float
        Clusters are formed from effects whose size exceeds this. By default, 0.
    error_rate : float
        The chance that the table lists any cluster, in any contrast, where there is no effect. By default, 0.05.
    seed : int
        The seed of the null maps with which the clusters are compared.

    Examples
    --------
    >>> import mcmckit as mk, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> events = pd.DataFrame({"onset": rng.uniform(0, 560, 60), "duration": 0, "trial_type": "tone"})
    >>> late = mk.fmri_design(2.0 * np.arange(300), events, shift=2)["tone"]
    >>> fit = fit_events(3 * late + rng.normal(size=300), events, tr=2)
    >>> round(float(fit.contrasts["tone"].effect)), round(fit.response.peak_time)
    (3, 7)
    """
    if unknown := analysis.keys() - Analysis.__dataclass_fields__.keys():
        raise ValueError(f"fit_events has no setting {sorted(unknown)}.")
    asked, images = Analysis(**analysis), y if isinstance(y, Images) else None
    if images is None:
        if any(isinstance(part, str | Path) for part in (y[:1] if isinstance(y, list | tuple) else [y])):
            raise ValueError("y must hold the scans, and not name their files. Give mk.Images(files, mask).")
        several = isinstance(events, list | tuple)
        listed = isinstance(y, list | tuple) and (several or any(getattr(part, "ndim", 0) == 2 for part in y))
        parts = [inputs.numbers(part, "y") for part in (y if listed else [y])]
        if not parts or any(part.ndim not in (1, 2) or part.shape[1:] != parts[0].shape[1:] for part in parts):
            raise ValueError("y must be (scans,) or (scans, series), with the same series in every run.")
        step = agreed_repetition_time({} if tr is None else {"as given": tr}, "y", "an array has no timing")
        times = [step * np.arange(len(part)) for part in parts]
    else:
        times = images.scan_times(tr)
    left_out = np.split(inputs.censored_mask(censored, sum(map(len, times))), np.cumsum(list(map(len, times)))[:-1])
    tables = _for_each_run([confounds] if isinstance(confounds, Confounds) else confounds, len(times), "confounds")
    runs = []
    for k, (own, table, mask) in enumerate(zip(_for_each_run(events, len(times), "events"), tables, left_out)):
        if isinstance(table, Confounds):
            table, mask = table.regressors, mask | (table.censored if len(table.censored) == len(mask) else False)
        runs.append(
            Run(times[k], read_events(own) if isinstance(own, str | Path) else own, table, mask, f"Run {k + 1}")
        )
    experiment = Experiment(runs, high_pass, shift)
    asked.definitions(experiment)
    if images is not None:
        y = images.read()
    elif len(parts) > 1 or asked.percent:
        y = np.concatenate(parts, dtype=np.result_type(np.float32, *parts))
    else:
        y = parts[0]
    maps = analyse(y, experiment, asked, images, threads=threads, progress=progress)
    for problem in maps.problems:
        if problem not in experiment.problems:
            warnings.warn(problem, SamplingWarning, stacklevel=2)
    return maps
