"""Fit a regression to a table.

mcmckit regress rates.csv "log(rate) ~ dose + (1 | unit)" --where "age > 2" --out results
"""

import argparse

import mcmckit as mk
from mcmckit.cli import table_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV or Excel table")
    parser.add_argument("formula", metavar="FORMULA")
    table_models.add_family_argument(parser)
    table_models.add_fit_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    table = table_models.read_rows(arguments, arguments.file)
    model = mk.Regression(arguments.formula, table, arguments.family, **table_models.model_options(arguments))
    table_models.fit_and_report(model, arguments)
