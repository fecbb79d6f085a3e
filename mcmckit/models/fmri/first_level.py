"""`first_level`: from a BIDS folder to each subject's maps. Each subject is one job for `sample_many`."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Model, ModelWarning
from mcmckit.interface.sampler import Run as Settings
from mcmckit.interface.sampler import RunLength, Solver
from mcmckit.io.results import ResultsFolder
from mcmckit.io.tables import write_table
from mcmckit.models.fmri.bids import read_confounds, read_events
from mcmckit.models.fmri.bids_study import RunFiles, find_runs
from mcmckit.models.fmri.clusters import COLUMNS
from mcmckit.models.fmri.contrasts import Contrast, file_stems
from mcmckit.models.fmri.experiment import Experiment, Run
from mcmckit.models.fmri.grid import FilePath, Grid
from mcmckit.models.fmri.images import Images
from mcmckit.models.fmri.maps import Maps
from mcmckit.models.fmri.output import SUBJECT_MAPS, file_names, write_files
from mcmckit.models.fmri.pages import subjects_report
from mcmckit.models.fmri.response import Response
from mcmckit.models.fmri.subject import Analysis, analyse
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import NormalFactor
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.html import VECTOR_FORMATS
from mcmckit.workflow.many import sample_many
from mcmckit.workflow.progress import with_progress

RESPONSE_ARRAYS = "step", "low", "high", "changes"


class SubjectMaps(dict[str, Maps]):
    """Each subject's `Maps`. `failures` has each missing subject's error, and `reused` names those read from disk."""

    def __init__(self) -> None:
        self.failures: dict[str, BaseException] = {}
        self.reused: list[str] = []

    def table(self) -> pd.DataFrame:
        """A row for each subject: what was left out, the response's peak, and the number of clusters."""
        rows = {
            name: {key: maps.info["counts"][key] for key in ("scans", "scans censored", "series fitted")}
            | ({"response peaks at (s)": round(maps.response.peak_time, 1)} if maps.response else {})
            | {f"clusters of {contrast}": numbers.max() for contrast, numbers in maps.cluster_numbers.items()}
            for name, maps in self.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("subject")


class _Finished(MeanFieldView):
    def problems(self, posterior: FactoredPosterior) -> list[str]:
        return list(posterior.info["problems"])


@dataclasses.dataclass(eq=False)
class _Subject(Model):
    """A subject's analysis, which holds the names of its images. They are read where the job runs.

    `stamps` has their sizes and dates, so that a saved fit is not reused once one has changed.
    """

    files: list[RunFiles]
    stamps: list[tuple[int, int]]
    experiment: Experiment
    analysis: Analysis

    def images(self) -> Images:
        return Images([run.bold for run in self.files], [run.mask for run in self.files])

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        return {}

    def mean_field(self) -> MeanFieldView:
        return _Finished()


class WholeAnalysis(Solver):
    """Analyses one subject, and returns the maps as a posterior, which can be sent and saved."""

    view: ClassVar[str] = "mean_field"
    run_length: ClassVar[RunLength] = RunLength(draws=1, warmup=0)

    def solve(self, model: Model, run: Settings) -> Posterior:
        assert isinstance(model, _Subject)
        images = model.images()
        maps = analyse(images.read(), model.experiment, model.analysis, images, threads=run.threads, progress=False)
        assert maps.clusters is not None
        effects, sds = np.transpose([[result.effect, result.sd] for result in maps.contrasts.values()], (1, 2, 0))
        details: dict[str, Any] = {f"map_{name}": values for name, values in maps.voxelwise.items()}
        details |= {"free_energy": np.nansum(maps.voxelwise["free_energy"]), "converged": True, "masked": maps.masked}
        details |= {"design": maps.design.to_numpy(), "background": maps.background}
        details["cluster_numbers"] = np.array(list(maps.cluster_numbers.values()))
        if maps.response:
            details |= {f"response_{name}": getattr(maps.response, name) for name in RESPONSE_ARRAYS}
        notes = {"info": maps.info, "columns": list(maps.design), "clusters": maps.clusters.to_dict("list")}
        notes["finding"] = maps.response and maps.response.finding
        info = {"chains": 1, "draws": 1, "problems": maps.problems, "maps": json.dumps(notes)}
        arrays = {name: np.asarray(values) for name, values in details.items()}
        return FactoredPosterior(model, {"effect": NormalFactor(mean=effects, sd=sds)}, arrays, info)


def _maps_from(fit: Any, grid: Grid) -> Maps:
    """The inverse of `WholeAnalysis.solve`."""
    notes, details = json.loads(fit.info["maps"]), fit.details
    names = list(notes["info"]["definitions"])
    shape = {name: details.get(f"response_{name}") for name in RESPONSE_ARRAYS}
    return Maps(
        contrasts=dict(zip(names, map(Contrast, fit.mean("effect").T, fit.sd("effect").T))),
        voxelwise={name: details[f"map_{name}"] for name in SUBJECT_MAPS},
        masked=details["masked"].astype(bool),
        problems=fit.info["problems"],
        info=notes["info"],
        design=pd.DataFrame(details["design"], columns=notes["columns"]),
        response=Response(**shape, finding=notes["finding"]) if notes["finding"] else None,
        grid=grid,
        background=details["background"],
        clusters=pd.DataFrame(notes["clusters"], columns=COLUMNS),
        cluster_numbers=dict(zip(names, details["cluster_numbers"])),
    )


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a subject's tables are read, and its design made."""

    condition: str = "trial_type"
    confounds: Sequence[str] | None = None
    max_displacement: float | None = None
    high_pass: float = 0.01
    shift: float = 0.0

    def subject(self, files: list[RunFiles], analysis: Analysis) -> _Subject:
        """Reads the tables and the images' headers, so that a fault shows before any long work."""
        runs = []
        for run, times in zip(files, Images([run.bold for run in files]).scan_times()):
            regressors, censored = read_confounds(run.confounds, self.confounds, self.max_displacement)
            runs.append(Run(times, read_events(run.events, self.condition), regressors, censored, run.bold.name))
        stamps = [((status := path.stat()).st_size, status.st_mtime_ns) for run in files for path in run[:2]]
        return _Subject(files, stamps, Experiment(runs, self.high_pass, self.shift), analysis)


def _write(results: SubjectMaps, folder: ResultsFolder, figures: str | None, progress: bool | None) -> None:
    for name in with_progress(results, "Writing maps", progress):
        write_files(results[name], folder / name, figures)
    write_table(results.table(), folder / "summary.csv")
    report = subjects_report(results, results.failures, results.table())
    if figures:
        report.write_figures(folder / "figures", figures)
    report.write(folder / "report.html")


def first_level(
    bids: FilePath,
    out: FilePath | None = None,
    *,
    derivatives: FilePath | None = None,
    task: str | None = None,
    space: str | None = None,
    subjects: Sequence[str] | None = None,
    allow_missing_runs: bool = False,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    force: bool = True,
    figures: str | None = None,
    **settings: Any,
) -> SubjectMaps:
    """Each subject's maps, as `fit_events` makes them, from a BIDS folder with fMRIPrep's derivatives.

    Parameters
    ----------
    bids : path
        The root of the dataset, which has the events.
    out : path, optional
        It gets a folder of maps for each subject. Each fit is saved as it ends, and a rerun skips the subjects whose
        files and settings have not changed.
    derivatives : path, optional
        By default, `derivatives/fmriprep` or `derivatives` in the dataset.
    task, space : str, optional
        Needed if there are several. Among spaces, MNI152NLin2009cAsym is the default.
    subjects : list of str, optional
    allow_missing_runs : bool
        By default, a run with no preprocessed image is an error, and so is a subject with fewer runs than another.
    executor : Executor or dask.distributed.Client, optional
        As for `sample_many`. Its workers must see the images under the same paths.
    threads : int, optional
        How many subjects are fitted, and so held in memory, at once. It does not apply to an executor.
    force : bool
        Whether to replace finished results of mcmckit's in `out`. No other file is ever touched.
    figures : {"svg", "pdf"}, optional
        Also save the reports' figures as vector files.
    condition, confounds, max_displacement
        As `read_events` and `read_confounds` take them. The default confounds are the six motion parameters.
    **settings
        Those of `fit_events`, such as `contrasts`, `percent` and `smooth`.

    Examples
    --------
    >>> first_level("no/such/study")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: ... is not a folder. Give the root of a BIDS dataset.
    """
    if unknown := settings.keys() - Reading.__dataclass_fields__.keys() - Analysis.__dataclass_fields__.keys():
        raise ValueError(f"first_level has no setting {sorted(unknown)}.")
    if figures not in (None, *VECTOR_FORMATS):
        raise ValueError(f"figures must be one of {VECTOR_FORMATS}, not {figures!r}.")
    reading = Reading(**{name: settings.pop(name) for name in Reading.__dataclass_fields__ if name in settings})
    analysis, chosen = Analysis(**settings), [subjects] if isinstance(subjects, str) else subjects
    models, grids, names = {}, {}, ["report.html", "summary.csv"]
    for name, files in find_runs(bids, derivatives, task, space, chosen, allow_missing_runs).items():
        try:
            models[name] = reading.subject(files, analysis)
            stems = file_stems(analysis.definitions(models[name].experiment), list(models[name].experiment.durations))
            grids[name] = models[name].images()
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        names += [f"{name}/{file}" for file in file_names(stems.values(), SUBJECT_MAPS)]
    _warn_of_other_grids(grids)
    inputs = [Path(path) for model in models.values() for run in model.files for path in run]
    with contextlib.ExitStack() as stack:
        folder = None if out is None else stack.enter_context(ResultsFolder(out, names, [], inputs, force))
        kept = folder.take_over("fits") if folder else None
        fits = sample_many(models, executor, kept, analysis.seed, WholeAnalysis(), threads, progress)
        if not fits:
            name, failure = next(iter(fits.failures.items()))
            raise ValueError(f"No subject could be fitted. {name}: {failure}")
        results = SubjectMaps()
        results.failures, results.reused = fits.failures, fits.reused
        for name, fit in fits.items():
            results[name] = _maps_from(fit, grids[name])
            results[name].info["name"] = name
            results[name].info["settings"]["runs"] = ", ".join(run.bold.name for run in models[name].files)
        if folder:
            for path in fits.files:
                folder.include(path)
            _write(results, folder, figures, progress)
            folder.publish()
    return results


def _warn_of_other_grids(grids: dict[str, Images]) -> None:
    first = next(iter(grids.values()))
    try:
        for name, grid in grids.items():
            first.check(grid, name)
    except ValueError as error:
        warnings.warn(f"These subjects can't form a group. {error}", ModelWarning, stacklevel=3)
