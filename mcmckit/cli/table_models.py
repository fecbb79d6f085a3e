"""The steps of a command that fits a model to one table."""

import argparse
from typing import Any

import pandas as pd

import mcmckit as mk
from mcmckit.cli import common, means_options, printing
from mcmckit.io.arithmetic import select_rows
from mcmckit.models.priors import parse_prior
from mcmckit.models.regression.anova import contrasts
from mcmckit.models.regression.families import FAMILIES
from mcmckit.report.text import as_text, estimates, region_text

FAMILY_NAMES = ", ".join(FAMILIES)


def add_row_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--where", metavar="EXPR", help='use only the rows that meet a condition, such as "Age == 2"')
    parser.add_argument(
        "--drop-missing", action="store_true", help="leave out rows with missing values, and count them"
    )
    parser.add_argument(
        "--prior",
        action="append",
        default=[],
        metavar="NAME~DIST",
        help='replace a default prior, as in "dose ~ Normal(mean=0, sd=1)"; may be repeated',
    )
    common.add_table_arguments(parser)
    common.add_sampling_arguments(parser)


def add_family_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--family",
        default="normal",
        choices=list(FAMILIES),
        metavar="NAME",
        help=f"the distribution of the response (default: normal): {FAMILY_NAMES}",
    )
    parser.add_argument(
        "--nonlinear",
        action="store_true",
        help='read the first formula as the equation of a curve, such as "y ~ top * x / (x + half)"',
    )
    parser.add_argument(
        "--coding",
        default="treatment",
        choices=["treatment", "sum"],
        help="compare the levels of a factor with a reference level (treatment, the default), or with their mean (sum)",
    )
    parser.add_argument(
        "--reference",
        action="append",
        default=[],
        metavar="COLUMN=LEVEL",
        help="the level of a factor that the others are compared with (default: the first)",
    )


def formula_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Regression` that `add_family_argument` asks for."""
    given = common.named_values(arguments.reference, "--reference", "drug=saline")
    reference = {name: levels[-1] for name, levels in given.items()}
    return {"reference": reference} | {name: getattr(arguments, name) for name in ("family", "nonlinear", "coding")}


def add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    add_row_arguments(parser)
    parser.add_argument("--show-priors", action="store_true", help="print the model and its priors")
    parser.add_argument(
        "--rope",
        action="append",
        default=[],
        nargs=3,
        metavar=("NAME", "LOW", "HIGH"),
        help="test whether a parameter lies within a region of practical equivalence, from LOW to HIGH",
    )
    parser.add_argument(
        "--sensitivity",
        action="store_true",
        help="test whether the priors matter, by refitting with them half and twice as wide",
    )
    common.add_output_arguments(parser)


def read_rows(arguments: argparse.Namespace, path: str) -> pd.DataFrame:
    """The rows that --where selects. `arguments.source` then says which those are, for the report."""
    table, arguments.source = mk.read_table(path, **common.table_options(arguments)), path
    if arguments.where is None:
        return table
    kept = select_rows(table, arguments.where)
    arguments.source += (
        f", where {arguments.where}, which leaves out {len(table) - len(kept):,} of its {len(table):,} rows"
    )
    return kept


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for the priors and for missing values."""
    priors = {}
    for text in arguments.prior:
        name, tilde, prior = text.rpartition("~")
        if not tilde:
            raise ValueError(
                f'--prior takes a name, ~ and a distribution, such as "dose ~ Normal(mean=0, sd=1)", not {text!r}.'
            )
        priors[name.strip()] = parse_prior(prior)
    return {"priors": priors, "missing": "drop" if arguments.drop_missing else "error"}


def formula_model(kind: type[mk.Regression], arguments: argparse.Namespace) -> mk.Regression:
    """The `Regression` or `Anova` that a command's table, formula and options describe."""
    table = read_rows(arguments, arguments.file)
    return kind(arguments.formula, table, **formula_options(arguments), **model_options(arguments))


def fit_and_report(model: mk.Model, arguments: argparse.Namespace) -> None:
    """Sample, print the finding and the estimates, and write whatever was asked for."""
    ropes = {name: (float(low), float(high)) for name, low, high in arguments.rope}
    means_options.rehearse(model, arguments)
    folder, options = common.output_folder(arguments), common.sampling_options(arguments)
    posterior = common.sample(folder, model, **options)
    about = str(model) if arguments.show_priors else str(model).partition("\nPriors:")[0]
    asked = means_options.Results(posterior, arguments)
    printing.print_finding(posterior, ropes, f"Source: {arguments.source}\nModel: {about}", asked.sentences)
    pairs = [one.summary() for one in contrasts(posterior)]
    tables = [*asked.texts(), *(as_text(estimates(summary)) for summary in pairs)]
    for name, region in ropes.items():
        decision = as_text(mk.decide(posterior, name, region))
        tables.append(f"Region of practical equivalence (ROPE) {region_text(region)}\n{decision}")
    printing.print_summary(posterior, ropes, tables)
    if folder:
        common.write_summary(folder, pd.concat([posterior.summary(), *pairs, *asked.summaries()]))
    sensitivity = mk.sensitivity(posterior, **options) if arguments.sensitivity else None
    if sensitivity is not None:
        print(f"\nWith the priors' widths scaled\n{as_text(sensitivity.head(printing.LONGEST_PRINTED))}")
    if folder:
        from mcmckit.report.fit_report import fit_report

        common.finish(folder, fit_report(posterior, None, ropes, sensitivity, arguments.source, asked))
