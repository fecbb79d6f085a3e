"""Show which parts of a fit take the most time, and how to make it faster.

Examples:
  mcmckit profile rates.csv "rate ~ dose + (dose | unit)" --family student_t
  mcmckit profile results/fit.nc
"""

import argparse

import mcmckit as mk
from mcmckit.cli import common, table_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a table, or a saved fit whose model is to be fitted again")
    parser.add_argument("formula", metavar="FORMULA", nargs="?", help="the regression to fit to the table")
    table_models.add_family_argument(parser)
    table_models.add_row_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.formula is not None:
        model: mk.Model = table_models.formula_model(mk.Regression, arguments)
    elif saved := common.saved_fit(arguments.file):
        model = mk.load(saved).model
    else:
        raise ValueError("Give a table and a formula, or a saved fit.")
    print(mk.profile(model, **common.sampling_options(arguments)))
