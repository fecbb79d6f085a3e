"""Find what simultaneously recorded neurons share in single trials.

Choose one of these with --model:
  factors       tensor components of the counts (trial, time, neuron), in bins of 0.05 s by default
  trajectories  a smooth latent path for each trial, of any length, in bins of 0.02 s by default
  gain          components of each trial's total counts (trial, neuron)
  warp          a shift or a warp of time for each trial, in bins of 0.01 s by default
  covariance    the noise correlations of each trial's total counts

Examples:
  mcmckit population session.nwb --align go_cue --start -2 --end 2 --condition side --out factors
  mcmckit population spikes.csv trials.csv --end rt --model trajectories --condition side --out paths
  mcmckit population spikes.csv trials.csv --end 0.5 --model warp --out aligned
"""

import argparse

import numpy as np
import pandas as pd

import mcmckit as mk
from mcmckit.cli import common, printing, spike_input
from mcmckit.cli.population_analyses import ANALYSES, HIGHEST_RANK, MOST_DIMENSIONS, Result, condition_names
from mcmckit.io.tables import write_table
from mcmckit.models.population import report as pages
from mcmckit.numerics.arrays import Array

TABLES = (
    "by_trial.csv",
    "by_unit.csv",
    "ranks.csv",
    "dimensions.csv",
    "aligned_spikes.csv",
    "validation.csv",
    "correlations.csv",
)
OPTIONS = {
    "bin_width": ("factors", "trajectories", "warp"),
    "dimensions": ("trajectories",),
    "max_dimensions": ("trajectories",),
    "rank": ("factors", "gain", "covariance"),
    "max_rank": ("factors", "gain"),
    "restarts": ("factors", "gain"),
    "warp": ("warp",),
    "segments": ("warp",),
    "folds": ("warp",),
    "accuracy": ("covariance",),
}
"""The models that each option is for."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    spike_input.add_spike_arguments(parser, "as listed above")
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--model", choices=list(ANALYSES), default="factors", help="the analysis, as listed above (default: factors)"
    )
    rank = group.add_mutually_exclusive_group()
    rank.add_argument("--rank", type=int, metavar="N", help="the number of components (default: chosen from the data)")
    rank.add_argument("--max-rank", type=int, metavar="N", help=f"the highest rank to try (default: {HIGHEST_RANK})")
    size = group.add_mutually_exclusive_group()
    size.add_argument(
        "--dimensions",
        type=int,
        metavar="N",
        help="the number of dimensions of the trajectories (default: chosen from the data)",
    )
    size.add_argument(
        "--max-dimensions",
        type=int,
        metavar="N",
        help=f"the highest number of dimensions to try (default: {MOST_DIMENSIONS})",
    )
    group.add_argument(
        "--restarts", type=int, metavar="N", help="the number of random starts for a mean-field fit (default: 4)"
    )
    group.add_argument(
        "--warp", choices=["shift", "linear", "piecewise"], help="how each trial's time may be changed (default: shift)"
    )
    group.add_argument(
        "--segments", type=int, metavar="N", help="the number of segments in a piecewise warp (default: 3)"
    )
    group.add_argument(
        "--folds",
        type=int,
        metavar="N",
        help="the number of folds of held-out neurons that test a warp, or 0 to skip that (default: 3)",
    )
    group.add_argument(
        "--accuracy",
        type=float,
        metavar="E",
        help="say how many trials a covariance needs to reach this relative error, such as 0.1",
    )
    common.add_sampling_arguments(parser, ["mean-field", "gibbs"])
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    for name, models in OPTIONS.items():
        if getattr(arguments, name) is not None and arguments.model not in models:
            raise ValueError(f"--{name.replace('_', '-')} is for --model {' or '.join(models)}, not {arguments.model}.")
    folder = common.output_folder(arguments, common.RESULTS + TABLES)
    recording, source = spike_input.read_recording(arguments)
    result = ANALYSES[arguments.model](recording, arguments, folder)
    printing.warn(result.notes)
    posterior = result.posterior
    found = pages.finding(posterior, result.check, result.bin_width)
    printing.print_opening([found], [source, f"Model: {posterior.model}"], bool(result.notes or posterior.problems()))
    print(*result.printed, sep="\n\n")
    if folder is not None:
        common.write_summary(folder, posterior.summary())
        # Windows that start at an event of their own have no common time but that since their start.
        start = recording.start[0] if np.allclose(recording.start, recording.start[0]) else 0.0
        conditions = condition_names(recording)[result.rows]
        for name, table in (_labelled_tables(result, conditions, start) | result.tables).items():
            write_table(table, folder / name, index=table.index.name is not None)
        page = pages.own_report(posterior, result.check, conditions, start, result.bin_width, source, result.notes)
        common.finish(folder, page)


def _labelled_tables(result: Result, conditions: Array, start: float) -> dict[str, pd.DataFrame]:
    """The estimates by trial and by unit, with each trial's condition, and each bin's centre in seconds."""
    trials, units = mk.trial_table(result.posterior), mk.neuron_table(result.posterior)
    trials.insert(1, "condition", conditions[pd.factorize(trials["trial"])[0]])
    for table in trials, units:
        if "time" in table:
            table["time"] = (start + (table["time"].astype(float) + 0.5) * result.bin_width).round(9)
    names = {"neuron": "unit"}
    return {"by_trial.csv": trials.rename(columns=names), "by_unit.csv": units.rename(columns=names)}
