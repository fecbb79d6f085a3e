"""Give marginal means and contrasts from a saved regression or ANOVA, without fitting it again.

Examples:
  mcmckit means results --means group:phase --pairwise phase --within group --out means
  mcmckit means results/fit.nc --means group --slope dose
"""

import argparse
from pathlib import Path

import pandas as pd

import mcmckit as mk
from mcmckit.cli import common, means_options, printing
from mcmckit.report.findings import cautions, data_in_words, findings
from mcmckit.report.html import Report
from mcmckit.report.methods import add_methods, model_in_words, model_name
from mcmckit.sampling.sample import warn_of_problems


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a saved fit, or the results folder that holds it")
    means_options.add_arguments(parser)
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if not means_options.asked(arguments):
        raise ValueError("Say which results you want, with --means, --pairwise, --contrast or --slope.")
    means_options.check_options(arguments)
    path = common.saved_fit(arguments.fit) or Path(arguments.fit)
    folder = common.output_folder(arguments, ["report.html", "summary.csv"], [path])
    posterior = warn_of_problems(mk.load(path))
    asked = means_options.Results(posterior, arguments)
    printing.print_finding(posterior, None, f"Source: {path}\nModel: {model_in_words(posterior)}", asked.sentences)
    print(*asked.texts(), sep="\n\n")
    if folder:
        report = Report(model_name(posterior))
        with report.finding(findings(posterior, asked=asked.sentences), posterior.problems() + cautions(posterior)):
            asked.add_figures(report)
        report.data([" ".join([f"Source: {path}.", *data_in_words(posterior)]), f"Model: {model_in_words(posterior)}."])
        asked.add_tables(report)
        add_methods(report, posterior)
        common.write_summary(folder, pd.concat(asked.summaries()))
        common.finish(folder, report)
