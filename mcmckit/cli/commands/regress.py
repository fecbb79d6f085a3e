"""Fit a regression to a table.

Formulas are written as in R's lme4: (1 | unit) gives each unit its own intercept, and
s(time) is a smooth curve.

Examples:
  mcmckit regress rates.csv "log(rate) ~ dose + (1 | unit)" --where "age > 2" --out results
  mcmckit regress rates.csv "rate ~ s(time) + (1 | unit)" "sigma ~ group"
  mcmckit regress trials.csv "choice_time(response, rt) ~ stim + (1 | subject)" --family wiener
  mcmckit regress rates.csv "rate ~ group * phase" --means group:phase --pairwise phase --within group
"""

import argparse

import mcmckit as mk
from mcmckit.cli import means_options, table_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV or Excel table")
    parser.add_argument(
        "formula",
        metavar="FORMULA",
        nargs="+",
        help="the formula for the response, followed by any for other parameters, such as sigma",
    )
    table_models.add_family_argument(parser)
    table_models.add_fit_arguments(parser)
    means_options.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    table_models.fit_and_report(table_models.formula_model(mk.Regression, arguments), arguments)
