"""Fit a hierarchical ANOVA or ANCOVA to a table, and contrast each pair of levels.

The formula is written as for regress. C(age) treats a column of numbers as a factor.

Example:
  mcmckit anova rates.csv "rate ~ drug * C(age) + weight" --out results
"""

import argparse

import mcmckit as mk
from mcmckit.cli import table_models
from mcmckit.cli.commands.regress import add_arguments

__all__ = ["add_arguments", "run"]


def run(arguments: argparse.Namespace) -> None:
    table_models.fit_and_report(table_models.formula_model(mk.Anova, arguments), arguments)
