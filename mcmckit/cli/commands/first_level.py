"""Map each subject's responses, from a BIDS folder with fMRIPrep's derivatives.

After an interruption, the same command goes on with the subjects that are left.

Example:
  mcmckit first_level study --task faces --contrast "place=house - face" --percent --smooth 6 --out subjects
"""

import argparse
from pathlib import Path

import mcmckit as mk
from mcmckit.cli import common, fmri_options, printing
from mcmckit.models.fmri.pages import subjects_findings
from mcmckit.report.text import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bids", type=Path, metavar="FOLDER", help="the root folder of the BIDS dataset")
    add("--derivatives", type=Path, metavar="FOLDER", help="fMRIPrep's output (default: derivatives/fmriprep)")
    add("--task", metavar="NAME", help="the task to analyse, if there are several")
    add(
        "--space",
        metavar="NAME",
        help="the space of the preprocessed images (default: the only one, or MNI152NLin2009cAsym)",
    )
    add("--subjects", nargs="+", metavar="LABEL", help="the subjects to fit (default: all)")
    add("--allow-missing-runs", action="store_true", help="fit a subject who lacks some runs, on the runs that remain")
    fmri_options.add_analysis_arguments(parser)
    common.add_running_arguments(parser, "the test of the clusters")
    common.add_scheduler_argument(parser)
    common.add_output_arguments(parser, "first-level")


def run(arguments: argparse.Namespace) -> int:
    names = "derivatives task space subjects allow_missing_runs threads force figures max_displacement high_pass shift"
    options = {name: getattr(arguments, name) for name in names.split()} | fmri_options.analysis_options(arguments)
    options |= {"condition": arguments.condition_column, "confounds": arguments.confound_columns}
    with common.executor(arguments) as executor:
        results = mk.first_level(arguments.bids, arguments.out, executor=executor, **options)
    warned = bool(results.failures) or any(maps.problems for maps in results.values())
    printing.print_opening(subjects_findings(results), [], warned)
    print(as_text(results.table()))
    common.say_where(arguments.out)
    return 1 if results.failures else 0
