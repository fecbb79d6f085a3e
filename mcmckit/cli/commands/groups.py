"""Compare the means and spreads of groups, in place of a t test.

The table has one row per measurement, with a column that says which group it is in.

Example:
  mcmckit groups power.csv --value power --by group --rope effect_size -0.1 0.1
"""

import argparse

import mcmckit as mk
from mcmckit.cli import table_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV or Excel table")
    parser.add_argument("--value", required=True, metavar="COLUMN", help="the column of measurements")
    parser.add_argument("--by", required=True, metavar="COLUMN", help="the column that says which group each row is in")
    parser.add_argument(
        "--paired", metavar="COLUMN", help="the column of subjects, if each was measured in both groups"
    )
    parser.add_argument(
        "--order",
        nargs="+",
        metavar="GROUP",
        help="the order of the groups; each difference is the earlier minus the later",
    )
    table_models.add_fit_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    table, options = table_models.read_rows(arguments, arguments.file), table_models.model_options(arguments)
    model = mk.GroupComparison(table, arguments.value, arguments.by, arguments.paired, arguments.order, **options)
    table_models.fit_and_report(model, arguments)
