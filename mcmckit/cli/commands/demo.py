"""Try mcmckit on simulated data, and write an example report.

It fits a regression and a step-or-ramp comparison, and needs no file. The results go to a new
folder named mcmckit-demo, unless you give --out.

Example:
  mcmckit demo
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

import mcmckit as mk
from mcmckit.cli import common, printing
from mcmckit.io.results import UNFINISHED
from mcmckit.io.tables import write_table
from mcmckit.models.spikes.pages import DEMO_FILES, write_demo
from mcmckit.report.fit_report import fit_report
from mcmckit.report.style import grid

FORMULA = "rate ~ contrast + (1 | neuron)"
TRUTH = {"Intercept": 12.0, "contrast": 20.0, "1|neuron_sigma": 3.0, "sigma": 2.0}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_output_arguments(parser)


def _is_free(folder: Path) -> bool:
    """Whether a folder is new, or holds only an unfinished run to go on with."""
    return not folder.exists() or (folder.is_dir() and {path.name for path in folder.iterdir()} == {UNFINISHED})


def run(arguments: argparse.Namespace) -> None:
    if arguments.out is None:
        folders = (Path("mcmckit-demo" + f"-{number}" * (number > 1)) for number in itertools.count(1))
        arguments.out = next(folder for folder in folders if arguments.force or _is_free(folder))
    folder = common.output_folder(arguments, [*common.RESULTS, "data.csv", "figure.png", *DEMO_FILES])
    assert folder is not None

    rng = np.random.default_rng(common.DEFAULT_SEED)
    table = pd.DataFrame(itertools.product(range(24), np.linspace(0, 1, 6)), columns=["neuron", "contrast"])
    baseline = rng.normal(TRUTH["Intercept"], TRUTH["1|neuron_sigma"], 24)
    table["rate"] = rng.normal(baseline[table["neuron"]] + TRUTH["contrast"] * table["contrast"], TRUTH["sigma"])
    print(f"The first example fits {FORMULA} to 24 simulated neurons at 6 contrasts.")
    print(f"The true values are {', '.join(f'{name} {value:g}' for name, value in TRUTH.items())}.")
    print(f"The 24 baselines that were drawn have a standard deviation of {baseline.std(ddof=1):.1f}.\n", flush=True)
    posterior = common.sample(folder, mk.Regression(FORMULA, table), seed=common.DEFAULT_SEED)
    printing.print_finding(posterior)
    printing.print_summary(posterior)

    write_table(table, folder / "data.csv", index=False)
    common.write_summary(folder, posterior.summary())
    figure, (fit, slope, trace) = grid(3, size=(3.6, 3))
    mk.plot_fit(posterior, ax=fit)
    mk.plot_posterior(posterior, "contrast", slope)
    mk.plot_trace(posterior, "contrast", trace)
    figure.savefig(folder / "figure.png", dpi=130)
    print("\nThe second example simulates a cell whose rate steps, and asks whether it steps or ramps.", flush=True)
    print(write_demo(folder.staging, common.DEFAULT_SEED))
    common.finish(folder, fit_report(posterior, source="simulated"))
