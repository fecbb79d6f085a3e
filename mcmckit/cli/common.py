"""What the commands share: options for files, sampling and output, and the writing of results."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import mcmckit as mk
from mcmckit.io.extras import require
from mcmckit.io.results import ResultsFolder
from mcmckit.io.tables import write_table
from mcmckit.sampling.sample import warn_of_problems
from mcmckit.workflow.kept_fits import Job, KeptFit

if TYPE_CHECKING:
    from mcmckit.report.html import Report

SAMPLERS = {
    "nuts": "NUTS",
    "metropolis": "Metropolis",
    "gibbs": "Gibbs",
    "smc": "SMC",
    "particle-gibbs": "ParticleGibbs",
    "mean-field": "MeanField",
    "pathfinder": "Pathfinder",
    "advi": "ADVI",
    "laplace": "LaplaceApproximation",
}
GENERAL_SAMPLERS = ("nuts", "metropolis", "gibbs", "smc", "pathfinder", "advi", "laplace")
RESULTS = ("report.html", "summary.csv", "fit.nc")
DEFAULT_SEED = 1


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """How to read a table whose form is in doubt."""
    group = parser.add_argument_group("reading tables")
    group.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, a point or a comma, if the numbers can be read in two ways",
    )
    group.add_argument("--encoding", default="utf-8-sig", help="the encoding of a text file (default: UTF-8)")
    group.add_argument("--sheet", help="the name of the sheet to read from a workbook")
    group.add_argument("--delimiter", metavar="CHAR", help="the character between cells, or 'tab'")
    group.add_argument(
        "--header-line", type=int, metavar="N", help="the number of the line that names the columns, counting from 1"
    )
    group.add_argument(
        "--quotes",
        choices=["enclose", "literal"],
        help="whether quotation marks enclose cells, or are ordinary characters",
    )
    group.add_argument(
        "--summary-rows",
        choices=["drop", "keep"],
        help="whether to drop or keep rows that look like summaries, such as Mean and SD",
    )


def table_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `read_table`."""
    names = ("decimal", "encoding", "sheet", "delimiter", "header_line", "quotes", "summary_rows")
    return {name: getattr(arguments, name) for name in names}


def add_sampling_arguments(parser: argparse.ArgumentParser, samplers: Iterable[str] = GENERAL_SAMPLERS) -> None:
    group = parser.add_argument_group("sampling (the defaults are chosen to suit the model)")
    group.add_argument("--sampler", choices=list(samplers), type=str.lower, help="the algorithm that fits the model")
    group.add_argument(
        "--target-accept",
        type=float,
        metavar="P",
        help="use NUTS with this target acceptance rate; try 0.99 if there are divergences",
    )
    for name, meaning in [
        ("draws", "the number of draws to keep from each chain"),
        ("warmup", "the number of warm-up iterations, which tune the sampler and are discarded"),
        ("thin", "keep every nth draw"),
    ]:
        group.add_argument(f"--{name}", type=int, metavar="N", help=meaning)
    group.add_argument("--chains", type=int, default=4, metavar="N", help="the number of chains (default: 4)")
    add_running_arguments(group)


def add_running_arguments(group: argparse._ActionsContainer, seeded: str = "") -> None:
    """Add --threads and --seed. `seeded` says what the seed is for, if that is not the fit."""
    group.add_argument(
        "--threads",
        type=int,
        metavar="N",
        help="the largest number of threads to use; the result does not depend on it",
    )
    meaning = "the random seed" + f" for {seeded}" * bool(seeded) + f" (default: {DEFAULT_SEED})"
    group.add_argument("--seed", type=int, default=DEFAULT_SEED, metavar="N", help=meaning)


def sampling_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `sample` or `sample_many`."""
    options = {name: getattr(arguments, name) for name in ("draws", "warmup", "thin", "chains", "threads", "seed")}
    if arguments.target_accept is None:
        return options | {"sampler": getattr(mk, SAMPLERS[arguments.sampler])() if arguments.sampler else None}
    if arguments.sampler not in (None, "nuts"):
        raise ValueError("--target-accept is a setting of NUTS. Leave it out, or give --sampler nuts.")
    return options | {"sampler": mk.NUTS(target_accept=arguments.target_accept)}


def add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run the fits on the Dask cluster whose scheduler has this address"
    )


@contextlib.contextmanager
def executor(arguments: argparse.Namespace) -> Iterator[Any]:
    """The executor for `sample_many`: a Dask client if a scheduler was named, and otherwise None."""
    if arguments.scheduler is None:
        yield None
    else:
        with require("distributed", "cluster").Client(arguments.scheduler) as client:
            yield client


def _folder(name: str) -> Path:
    # An unset shell variable gives an empty name, which `Path` reads as the working folder.
    if not name:
        raise argparse.ArgumentTypeError("the folder's name is empty. For the working folder, give a dot.")
    return Path(name)


def add_output_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out",
        type=_folder,
        default=default,
        metavar="DIR",
        help="write the report and the other results to this folder" + f" (default: {default})" * bool(default),
    )
    group.add_argument(
        "--figures", choices=["svg", "pdf"], type=str.lower, help="also save the report's figures as vector files"
    )
    group.add_argument("--force", action="store_true", help="replace the results that mcmckit wrote in that folder")


def output_folder(
    arguments: argparse.Namespace, names: Iterable[str] = RESULTS, inputs: Iterable[Path] = ()
) -> ResultsFolder | None:
    """The folder for the results, if one was asked for. Call this before any long work: it refuses to overwrite.

    Any argument that names a file counts as an input, and `inputs` has the others that the command reads.
    """
    if arguments.out is None:
        if arguments.figures:
            raise ValueError("--figures writes files, so it needs a folder: add --out DIR.")
        return None
    given = [one for value in vars(arguments).values() for one in (value if isinstance(value, list) else [value])]
    files = [Path(one) for one in given if isinstance(one, str | Path) and os.path.isfile(one)]
    folder = ResultsFolder(arguments.out, names, list(arguments.words), [*files, *inputs], arguments.force)
    folder.figure_format = arguments.figures
    arguments.cleanup.callback(_say_what_is_kept, folder)
    return arguments.cleanup.enter_context(folder)


def _say_what_is_kept(folder: ResultsFolder) -> None:
    if folder.unfinished.exists():
        print(f"The work so far is kept in {folder.unfinished}. Run the same command to continue.", file=sys.stderr)


def sample(folder: ResultsFolder | None, model: mk.Model, threads: int | None = None, **settings: Any) -> mk.Posterior:
    """`mk.sample`, which with a folder saves as it goes, and saves the fit before anything else is done with it."""
    if folder is None:
        return mk.sample(model, threads=threads, **settings)
    kept = KeptFit(Job(model, settings), folder.unfinished / "fit.nc")
    if (posterior := kept.read()) is None:
        try:
            posterior = kept.job.run(kept.checkpoint, threads=threads)
        except mk.Interrupted as error:
            if error.posterior is not None:
                error.posterior.save(folder.unfinished / "partial-fit.nc")
            raise
        kept.write(posterior)
    folder.include(kept.path)
    return warn_of_problems(posterior)


def saved_fit(name: str) -> Path | None:
    """The file of a saved fit, if that is what the name gives, by itself or as a results folder."""
    path = Path(name)
    return path / "fit.nc" if path.is_dir() else path if path.suffix == ".nc" else None


def named_values(texts: Iterable[str], option: str, example: str) -> dict[str, list[str]]:
    """The values of an option that is written NAME=VALUE and may be repeated, by name."""
    found: dict[str, list[str]] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise ValueError(f"{option} takes a name, an equals sign and a value, such as {example}, not {text!r}.")
        found.setdefault(name.strip(), []).append(value.strip())
    return found


def write_summary(folder: ResultsFolder, summary: pd.DataFrame) -> None:
    write_table(summary.rename_axis("parameter"), folder / "summary.csv")


def finish(folder: ResultsFolder, report: Report) -> None:
    """Write the report, put the results in their place, and say where that is."""
    report.write(folder / "report.html")
    if folder.figure_format:
        report.write_figures(folder / "figures", folder.figure_format)
    folder.publish()
    say_where(folder.path)


def say_where(folder: Path) -> None:
    print(f"The results are in {folder}; open {folder / 'report.html'}", file=sys.stderr)
