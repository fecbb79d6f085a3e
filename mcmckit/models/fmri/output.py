"""The files of a subject's or a group's maps."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from mcmckit.io.results import ResultsFolder
from mcmckit.io.tables import write_table
from mcmckit.models.fmri.contrasts import file_stems
from mcmckit.models.fmri.grid import FilePath
from mcmckit.models.fmri.maps import Maps
from mcmckit.models.fmri.pages import brain_report
from mcmckit.models.fmri.response import Response

KINDS = "effect", "sd", "probability", "clusters"
SUBJECT_MAPS = "ar_order", "ar_sum", "noise_variance", "free_energy", "refitted"
GROUP_MAPS = "between_sd", "outliers"


def file_names(stems: Iterable[str], voxelwise: Iterable[str]) -> list[str]:
    """The files that `write_files` may write."""
    stems = list(stems)
    maps = [f"{name}.nii.gz" for name in [*(f"{stem}_{kind}" for stem in stems for kind in KINDS), *voxelwise]]
    pictures = [f"{name}.png" for name in [*(f"{stem}_maps" for stem in stems), "design", "response", "noise"]]
    return ["report.html", "design.csv", "clusters.csv", "response.csv", *maps, *pictures]


def write_response(response: Response | None, folder: Path) -> None:
    if response is not None:
        columns = {
            "time": response.times.round(3),
            "response": response.mean,
            "low": response.low,
            "high": response.high,
        }
        write_table(pd.DataFrame(columns), folder / "response.csv", index=False)


def write_files(maps: Maps, folder: Path, figures: str | None = None) -> None:
    """Write the maps, tables, pictures and report into a staging folder. `figures` is a vector format."""
    assert maps.grid is not None and maps.clusters is not None
    volumes = dict(maps.voxelwise)
    for name, stem in file_stems(maps.contrasts, list(maps.design)).items():
        result, numbers = maps.contrasts[name], np.where(maps.masked, np.nan, maps.cluster_numbers[name])
        values = result.effect, result.sd, result.probability(maps.info["threshold"]), numbers
        volumes |= {f"{stem}_{kind}": one for kind, one in zip(KINDS, values)}
    folder.mkdir(exist_ok=True)
    for name, one in volumes.items():
        maps.grid.write_map(one, folder / f"{name}.nii.gz")
    write_table(maps.design, folder / "design.csv", index=maps.info["level"] == "group")
    write_table(maps.clusters, folder / "clusters.csv", index=False)
    write_response(maps.response, folder)
    report, pictures = brain_report(maps)
    for name, content in pictures.items():
        (folder / f"{name}.png").write_bytes(content)
    if figures:
        report.write_figures(folder / "figures", figures)
    report.write(folder / "report.html")


def write_maps(maps: Maps, out: FilePath, force: bool = False) -> None:
    """Write the maps, the cluster table and the report of `fit_events` or `group_level`, as the commands do.

    `force` replaces earlier results of mcmckit's in that folder. No other file is ever touched.

    Examples
    --------
    >>> import mcmckit as mk, nibabel, pandas as pd, tempfile
    >>> events = pd.DataFrame({"onset": [20, 60, 100], "duration": 20, "trial_type": "task"})
    >>> volumes = np.random.default_rng(0).normal(100, size=(4, 4, 3, 80))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nibabel.save(nibabel.Nifti1Image(volumes, np.eye(4)), f"{folder}/bold.nii")
    ...     write_maps(mk.fit_events(mk.Images(f"{folder}/bold.nii"), events, tr=2), f"{folder}/maps")
    ...     nibabel.load(f"{folder}/maps/task_effect.nii.gz").shape
    (4, 4, 3)
    """
    if not isinstance(maps, Maps) or maps.grid is None:
        raise ValueError("write_maps takes what fit_events or group_level returns for images.")
    names = file_names(file_stems(maps.contrasts, list(maps.design)).values(), maps.voxelwise)
    with ResultsFolder(out, names, [], [maps.grid.source], force) as folder:
        write_files(maps, folder.staging)
        folder.publish()
