"""Run a model written for WinBUGS, OpenBUGS or JAGS.

Data and initial values may be R dumps, WinBUGS lists or tables, or JSON.

Example:
  mcmckit bugs rats.bug rats-data.R --inits rats-init.R --monitor alpha0 beta.c deviance --out results --coda
"""

import argparse
import re
from pathlib import Path
from typing import Any

import mcmckit as mk
from mcmckit.cli import common, printing
from mcmckit.models.bugs.coda import coda_names, write_coda
from mcmckit.models.bugs.data_files import read_bugs_data, read_text
from mcmckit.models.bugs.tokens import BugsError
from mcmckit.numerics.arrays import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file with the model's text")
    parser.add_argument("data", type=Path, nargs="*", metavar="DATA", help="the data, in one file or several")
    files: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument(
        "--inits", type=Path, metavar="FILE", help="files of initial values, which the chains take in turn", **files
    )
    parser.add_argument("--monitor", metavar="NAMES", help="the nodes to report, such as sigma,b[2],deviance", **files)
    parser.add_argument(
        "--order",
        choices=["row", "column"],
        help="whether structure() fills an array by rows or by columns (default: what is usual for the file's format)",
    )
    parser.add_argument(
        "--dialect", choices=["jags", "winbugs"], type=str.lower, help="the program that the model was written for"
    )
    parser.add_argument("--explain", action="store_true", help="print how each node is updated, and why")
    common.add_sampling_arguments(parser, ["gibbs", "nuts", "metropolis"])
    common.add_output_arguments(parser)
    parser.add_argument("--coda", action="store_true", help="also write CODA files to the --out folder")


def _model(arguments: argparse.Namespace) -> mk.BugsModel:
    data: dict[str, Array] = {}
    for path in arguments.data:
        more = read_bugs_data(path, arguments.order)
        if twice := sorted(data.keys() & more.keys()):
            raise ValueError(
                f"{path} gives {', '.join(twice)} again. If it holds initial values, pass it with --inits."
            )
        data |= more
    inits = [read_bugs_data(path, arguments.order) for path in arguments.inits]
    # Commas and spaces separate names, but not inside brackets.
    monitor = re.findall(r"(?:\[[^\]]*\]|[^,\s])+", " ".join(arguments.monitor))
    try:
        return mk.BugsModel(read_text(arguments.model), data, inits, monitor, dialect=arguments.dialect)
    except BugsError as error:
        raise ValueError(f"{arguments.model}: {error}") from None


def run(arguments: argparse.Namespace) -> None:
    if arguments.coda and arguments.out is None:
        raise ValueError("--coda writes files, so it needs a folder: add --out DIR.")
    model, options = _model(arguments), common.sampling_options(arguments)
    if arguments.target_accept is not None and arguments.sampler is None:
        options["sampler"] = mk.Gibbs(rest=options["sampler"])
    # R reads chains until a file is missing, so the next one must not be there either.
    folder = common.output_folder(arguments, [*common.RESULTS, *(coda_names(arguments.chains + 1) * arguments.coda)])
    if arguments.explain:
        sampler = options["sampler"] or model.default_sampler()
        print(sampler.explain(model) if isinstance(sampler, mk.Gibbs) else f"Every node: {sampler}", end="\n\n")
    posterior = common.sample(folder, model, **options)
    printing.print_finding(posterior)
    printing.print_summary(posterior)
    if folder is not None:
        from mcmckit.report.fit_report import fit_report

        common.write_summary(folder, posterior.summary())
        if arguments.coda:
            write_coda(posterior, folder.staging)
        source = ", ".join(path.name for path in arguments.data)
        common.finish(folder, fit_report(posterior, arguments.model.name, source=source))
