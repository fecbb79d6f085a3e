"""Compare saved fits, or regressions on one table, by how well they predict or by Bayes factors.

By default the models are compared by leave-one-out cross-validation (LOO). A semicolon
separates the formulas of one model.

Examples:
  mcmckit compare first/fit.nc second/fit.nc
  mcmckit compare rates.csv "rate ~ dose" "log(rate) ~ dose" --out results
  mcmckit compare rates.csv "rate ~ (1 | rat)" "rate ~ dose + (1 | rat)" --leave-out rat
  mcmckit compare rates.csv "rate ~ 1" "rate ~ dose" --criterion bayes-factor --prior "dose ~ Normal(mean=0, sd=2)"
  mcmckit compare rates.csv "rate ~ dose" "rate ~ dose; sigma ~ dose"
"""

import argparse
from pathlib import Path
from typing import Any

import mcmckit as mk
from mcmckit.cli import common, printing, table_models
from mcmckit.io.columns import complete_rows
from mcmckit.io.notes import noted_warnings
from mcmckit.io.tables import write_table
from mcmckit.models.regression.coding import Coding
from mcmckit.models.regression.specification import Specification, formula_texts
from mcmckit.report import findings
from mcmckit.report.bayes_factors import width_table, width_verdict
from mcmckit.report.comparison import comparison_report, evidence_report, verdict
from mcmckit.report.text import as_text
from mcmckit.workflow.bayes_factors import leading_factor
from mcmckit.workflow.comparison import CRITERIA


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "items", nargs="+", metavar="ITEM", help="two or more saved fits, or a table followed by two or more formulas"
    )
    parser.add_argument(
        "--criterion",
        default="loo",
        choices=[*CRITERIA, "bayes-factor"],
        type=str.lower,
        help="how to compare the models (default: loo, which is leave-one-out cross-validation)",
    )
    parser.add_argument(
        "--folds", type=int, default=10, metavar="K", help="the number of folds for --criterion kfold (default: 10)"
    )
    parser.add_argument(
        "--leave-out",
        metavar="COLUMN",
        help="make LOO leave out all the rows that share a value of this column, such as one animal",
    )
    parser.add_argument(
        "--refits",
        type=int,
        metavar="N",
        help="the largest number of refits that LOO may make where its approximation fails (default: 10, or one per "
        "group)",
    )
    table_models.add_family_argument(parser)
    table_models.add_row_arguments(parser)
    common.add_scheduler_argument(parser)
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    first, *others = arguments.items
    saved = common.saved_fit(first) is not None
    names = list(dict.fromkeys(arguments.items if saved else others))
    if len(names) < 2:
        raise ValueError("Give two or more saved fits, or a table and two or more formulas.")
    if arguments.criterion != "loo" and (arguments.leave_out is not None or arguments.refits is not None):
        raise ValueError("--leave-out and --refits are settings of --criterion loo.")
    files = {} if saved else {name: f"fit-{number}.nc" for number, name in enumerate(names, start=1)}
    paths = {name: common.saved_fit(name) or Path(name) for name in names} if saved else {}
    folder = common.output_folder(arguments, ["report.html", "summary.csv", *files.values()], paths.values())

    with common.executor(arguments) as executor, noted_warnings() as cautions:
        options = common.sampling_options(arguments) | {"executor": executor}
        if saved:
            fits, groups = {name: mk.load(path) for name, path in paths.items()}, arguments.leave_out
        else:
            fits, groups = _fit(first, names, arguments, options | {"out": folder and folder.unfinished / "fits"})
        # A refit has the settings of its fit.
        resources = {"threads": arguments.threads, "executor": executor}
        settings = {
            "loo": resources | {"groups": groups, "refits": arguments.refits},
            "kfold": options | {"folds": arguments.folds},
            "bayes-factor": {"threads": arguments.threads},
        }
        table = mk.compare(fits, arguments.criterion, **settings.get(arguments.criterion, {}))
        weighed, widths = arguments.criterion == "bayes-factor", None
        if weighed:
            factor = leading_factor(fits, table)
            widths = factor.by_prior_width(**resources) if factor.tested_priors() else None
    cautions += [f"{name}: {problem}" for name, fit in fits.items() if saved for problem in fit.problems()]
    # The best of some models may still be a poor one.
    best = table.index[0]
    cautions += [f"{best}: {misfit}" for misfit in findings.cautions(fits[best])]
    printing.warn(cautions)
    found = [verdict(table)] + ([] if widths is None else [width_verdict(widths)])
    source = f"Source: {', '.join(names) if saved else arguments.source}."
    printing.print_opening(found, [*findings.data_in_words(fits[best]), source], bool(cautions))
    print(as_text(table if weighed else table.round(3)))
    if widths is not None:
        print(f"\n{as_text(width_table(widths))}")
    if folder:
        for name, file in files.items():
            fits[name].save(folder / file)
        write_table(table, folder / "summary.csv")
        if weighed:
            common.finish(folder, evidence_report(fits, table, widths, cautions, source))
        else:
            common.finish(folder, comparison_report(fits, table, cautions, source))


def _fit(
    path: str, formulas: list[str], arguments: argparse.Namespace, options: dict
) -> tuple[dict[str, mk.Posterior], Any]:
    """Fit each formula to the rows that all of them can use, and give each row's group if groups are left out."""
    settings = table_models.model_options(arguments)
    shared = table_models.formula_options(arguments)
    specs = {
        text: Specification(formula_texts(text), arguments.family, arguments.nonlinear, Coding()) for text in formulas
    }
    columns = [name for spec in specs.values() for name in spec.columns]
    columns += [] if arguments.leave_out is None else [arguments.leave_out]
    whole = table_models.read_rows(arguments, path)
    table, models = complete_rows(whole, columns, settings["missing"]), {}
    unused = dict(settings["priors"])
    for formula, spec in specs.items():
        # Each model takes the references and the priors that it has a use for. A curve needs its own at once.
        reference = {n: level for n, level in shared["reference"].items() if n in spec.columns or n not in columns}
        curve = {name: prior for name, prior in settings["priors"].items() if spec.is_of_curve(name)}
        own: dict[str, Any] = {**shared, "reference": reference, "priors": curve}
        models[formula] = mk.Regression(formula, table, **own)
        models[formula].dropped = len(whole) - len(table)
        unused = {name: prior for name, prior in unused.items() if name not in curve}
    for name, prior in unused.items():
        having = [formula for formula, model in models.items() if name in model.priors or name in model.parameters]
        models |= {formula: models[formula].with_priors({name: prior}) for formula in having or formulas}
    fits = mk.sample_many(models, **options)
    for formula, error in fits.failures.items():
        raise ValueError(f"{formula}: {error}")
    return fits, None if arguments.leave_out is None else table[arguments.leave_out]
