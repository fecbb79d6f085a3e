"""The analyses of `mcmckit population`. Each turns a recording into a fit, with its tables and warnings."""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mcmckit as mk
from mcmckit.cli import common
from mcmckit.io.results import ResultsFolder
from mcmckit.io.words import counted
from mcmckit.models.population import report as pages
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.names import label_of
from mcmckit.recordings.recording import USUAL_BIN_WIDTH, Recording
from mcmckit.report.text import as_text

FACTOR_BIN_WIDTH = 0.05
TRAJECTORY_BIN_WIDTH = 0.02
HIGHEST_RANK = 10
MOST_DIMENSIONS = 16


class Result(NamedTuple):
    posterior: mk.Posterior
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    printed: list[str]
    """The tables for the terminal, which follow the finding."""
    check: Any = None
    bin_width: float | None = None
    rows: Any = slice(None)
    """The trials that were fitted."""


def condition_names(recording: Recording) -> Array:
    return np.array(recording.conditions, object)[recording.condition]


def _labels(recording: Recording) -> dict[str, list[str]]:
    names = recording.table.get("trial", recording.table.index)
    return {"trial": [*map(label_of, names if names.is_unique else range(len(names)))], "neuron": recording.units}


def _counts(recording: Recording, bin_width: float) -> Array:
    """The counts (trial, time, neuron), with zeros where a unit was not recorded."""
    return recording.filled().tensor(bin_width)


def _totals(recording: Recording) -> Array:
    """The counts (trial, neuron) in the whole window."""
    lengths, totals = recording.end - recording.start, np.zeros(recording.recorded.shape, np.int64)
    if not np.allclose(lengths, lengths[0]):
        raise ValueError(
            f"The window lasts from {lengths.min():g} to {lengths.max():g} s, which would look like shared "
            "variability. Give its start and end as offsets from the same event."
        )
    np.add.at(totals, (recording.trial[recording.inside], recording.unit[recording.inside]), 1)
    return totals


def _bin_width(recording: Recording, arguments: argparse.Namespace, usual: float) -> float:
    if arguments.bin_width is None and recording.resolution:
        return recording.resolution * max(round(usual / recording.resolution), 1)
    return usual if arguments.bin_width is None else arguments.bin_width


def _factors(recording: Recording, arguments: argparse.Namespace, folder: ResultsFolder | None) -> Result:
    width = _bin_width(recording, arguments, FACTOR_BIN_WIDTH) if arguments.model == "factors" else None
    if width is None:
        counts, mask = _totals(recording), recording.recorded
    else:
        counts, mask = _counts(recording, width), recording.recorded[:, None]
    rank = next(given for given in (arguments.rank, arguments.max_rank, HIGHEST_RANK) if given is not None)
    model = mk.PoissonFactors(counts, rank, mask, labels=_labels(recording))
    options = common.sampling_options(arguments)
    if arguments.restarts is not None and arguments.sampler != "gibbs" and arguments.target_accept is None:
        options["sampler"] = mk.MeanField(restarts=arguments.restarts)
    choice, notes, chosen = None, [], []
    if arguments.rank is None:
        solver = mk.MeanField(restarts=arguments.restarts, refine=False)
        choice = model.choose_rank(sampler=solver, seed=arguments.seed, threads=arguments.threads)
        chosen = [f"Held-out neurons choose rank {choice.rank}.\n{as_text(choice.table)}"]
        model = model.with_rank(choice.rank)
        if choice.rank == rank:
            notes.append(f"The highest rank tried, {rank}, predicts best. A higher --max-rank may do better still.")
    posterior = common.sample(folder, model, **options)
    printed = [as_text(pages.component_table(posterior)), *chosen]
    return Result(posterior, {} if choice is None else {"ranks.csv": choice.table}, notes, printed, choice, width)


def _trajectories(recording: Recording, arguments: argparse.Namespace, folder: ResultsFolder | None) -> Result:
    width, labels = _bin_width(recording, arguments, TRAJECTORY_BIN_WIDTH), _labels(recording)
    trials = recording.filled().trials(None, width)
    notes = [f"Left out {counted(trials.too_short, 'trial')} with no whole bin."] if trials.too_short else []
    labels["trial"] = [labels["trial"][row] for row in trials.rows]
    usual = min(MOST_DIMENSIONS, len(recording.units))
    most = next(given for given in (arguments.dimensions, arguments.max_dimensions, usual) if given is not None)
    counts = np.split(trials.counts, np.cumsum(trials.lengths)[:-1])
    model, choice = mk.Trajectories(counts, most, recording.recorded[trials.rows, None], labels=labels), None
    chosen = []
    if arguments.dimensions is None:
        tried = [number for number in (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32) if number < most]
        choice = model.choose_dimensions([*tried, most], seed=arguments.seed)
        chosen = [f"Held-out neurons choose {counted(choice.rank, 'dimension')}.\n{as_text(choice.table)}"]
        model = model.with_dimensions(choice.rank)
        if choice.rank == most < len(recording.units):
            notes.append(f"The most dimensions tried, {most}, predict best. A higher --max-dimensions may do better.")
    posterior = common.sample(folder, model, **common.sampling_options(arguments))
    printed = [as_text(pages.dimension_table(posterior)), *chosen]
    tables = {} if choice is None else {"dimensions.csv": choice.table}
    return Result(posterior, tables, notes, printed, choice, width, trials.rows)


def _warp(recording: Recording, arguments: argparse.Namespace, folder: ResultsFolder | None) -> Result:
    width, labels = _bin_width(recording, arguments, USUAL_BIN_WIDTH), _labels(recording)
    kind = arguments.warp or ("shift" if arguments.segments is None else "piecewise")
    model = mk.TimeWarp(_counts(recording, width), kind, arguments.segments, mask=recording.recorded, labels=labels)
    folds = min(3, len(recording.units)) if arguments.folds is None else arguments.folds
    validation = None
    if folds and len(recording.units) > 1:
        validation = model.validate(folds, arguments.seed, threads=arguments.threads, progress=None)
    posterior = common.sample(folder, model, **common.sampling_options(arguments))
    spreads = pages.spread_table(posterior)
    printed = [f"Standard deviations over trials, with shifts in bins of {width:g} s\n{as_text(spreads)}"]

    trial, unit, time = (column[recording.inside] for column in (recording.trial, recording.unit, recording.time))
    start = recording.start[trial]
    spikes = {"unit": np.array(labels["neuron"])[unit], "trial": np.array(labels["trial"])[trial], "time": time}
    spikes["aligned_time"] = start + model.aligned_times(posterior, trial, time - start, bin_width=width)
    tables = {"aligned_spikes.csv": pd.DataFrame(spikes).round(6)}
    if validation is not None:
        tables["validation.csv"] = validation.table
    return Result(posterior, tables, [], printed, validation, width)


def _covariance(recording: Recording, arguments: argparse.Namespace, folder: ResultsFolder | None) -> Result:
    if not recording.recorded.all():
        raise ValueError("These units were not all recorded in the same trials: choose some that were, with --units.")
    if arguments.accuracy is not None and not 0 < arguments.accuracy < 1:
        raise ValueError(f"--accuracy is a relative error between 0 and 1, such as 0.1, not {arguments.accuracy}.")
    counts, units = _totals(recording), np.array(recording.units)
    varies = (pd.DataFrame(counts).groupby(recording.condition).nunique() > 1).any().to_numpy()
    notes = [] if varies.all() else [f"These units never vary, and were left out: {', '.join(units[~varies])}."]
    units = units[varies]
    if len(units) < 2:
        raise ValueError("A covariance needs 2 or more units whose counts vary within a condition.")
    labels = _labels(recording) | {"neuron": list(units)}
    model = mk.NoiseCovariance(counts[:, varies], condition_names(recording), arguments.rank, labels=labels)
    posterior = common.sample(folder, model, **common.sampling_options(arguments))
    overall = pages.variability_table(posterior)
    needed = pages.trials_table(posterior, (arguments.accuracy,) if arguments.accuracy else pages.ACCURACIES)
    printed = [as_text(overall), f"The plain sample covariance would need this many trials:\n{as_text(needed)}"]

    pairs, (mean, low, high) = np.triu_indices(len(units), 1), model.correlations(posterior)
    table = {"unit": units[pairs[0]], "other_unit": units[pairs[1]], "correlation": mean[pairs]}
    table |= {"hdi_low": low[pairs], "hdi_high": high[pairs]}
    return Result(posterior, {"correlations.csv": pd.DataFrame(table)}, notes, printed)


ANALYSES = {
    "factors": _factors,
    "trajectories": _trajectories,
    "gain": _factors,
    "warp": _warp,
    "covariance": _covariance,
}
