"""Find discrete hidden states in spikes or in behaviour, and say how many there are.

Spikes are read as for the other commands, and each trial is a sequence. With --response, the file is instead a table
with one row per step, in order. Without --states, the number is chosen on held-out sequences.

Examples:
  mcmckit states spikes.csv trials.csv --end 2 --bin-width 0.02 --out results
  mcmckit states choices.csv --response choice --sequence session --inputs cues laser --family bernoulli --states 3
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mcmckit as mk
from mcmckit.cli import common, printing, spike_input
from mcmckit.io.tables import write_table
from mcmckit.io.words import counted
from mcmckit.models.states import report
from mcmckit.models.states.design import CHOICES
from mcmckit.numerics.arrays import Array
from mcmckit.report.text import as_text

RESULTS = (*common.RESULTS, "estimates.csv", "states.csv", "visits.csv", "choice.csv")
FOR_TABLES = "sequence", "inputs", "transition_inputs", "animal"
FOR_SPIKES = "trials", "unit", "pool", "column", *spike_input.SAME_NAMES
BIN_WIDTH = 0.02


class Data(NamedTuple):
    model: mk.HiddenStates
    keys: pd.DataFrame
    """Each sequence's labels in the file."""
    starts: Array
    """When each sequence begins, in seconds from its time zero."""
    source: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    spike_input.add_spike_arguments(parser, f"{BIN_WIDTH}")
    parser.set_defaults(start=None)
    group = parser.add_argument_group("a table with one row per step, in place of spikes")
    for name, meaning in [
        ("response", "the columns that are observed: a choice, or each unit's count"),
        ("sequence", "the columns that tell the sequences apart, such as the session"),
        ("inputs", "the columns on which the response depends in each state, which makes the model a GLM-HMM"),
        ("transition-inputs", "the columns that affect the chance of switching state"),
    ]:
        group.add_argument(f"--{name}", action="extend", nargs="+", metavar="COLUMN", help=meaning)
    group.add_argument(
        "--animal",
        metavar="COLUMN",
        help="a column of animals, each of which gets its own weights around the group's mean",
    )
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--states", type=int, metavar="K", help="the number of states (default: chosen by cross-validation)"
    )
    group.add_argument(
        "--most", type=int, default=6, metavar="K", help="the highest number of states to try (default: 6)"
    )
    for name, meaning in [
        ("family", "the distribution of the response, which a table must give (default for spikes: poisson)"),
        ("durations", "the distribution of the time that a visit to a state lasts (default: geometric)"),
        ("initial", "the first state's probabilities (default: learnt, but uniform with --inputs)"),
    ]:
        group.add_argument(f"--{name}", choices=CHOICES[name], type=lambda word: word.replace("-", "_"), help=meaning)
    group.add_argument(
        "--stages",
        type=int,
        metavar="N",
        help="the number of stages in a semi-Markov visit; more allow more regular dwell times (default: 10)",
    )
    group.add_argument(
        "--order-by",
        metavar="INPUT",
        help='number the states by their weight for this input, or by their mean response with "mean"',
    )
    common.add_sampling_arguments(parser, ["nuts", "metropolis"])
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    names = "family", "durations", "initial", "stages", "order_by", "states"
    options = {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
    model, keys, starts, source = (_from_table if arguments.response else _from_spikes)(arguments, options)
    folder, choice = common.output_folder(arguments, RESULTS), None
    if arguments.states is None:
        choice = mk.choose_states(model, arguments.most, threads=arguments.threads)
        model = choice.model
    posterior = common.sample(folder, model, **common.sampling_options(arguments))
    checks = mk.check_states(model, posterior)
    printing.warn(checks.problems)
    data = [source, *report.data_in_words(posterior)]
    printing.print_opening(report.findings(posterior, checks, choice), data, bool(report.cautions(posterior, checks)))
    printing.print_summary(posterior)
    if choice:
        print(f"\n{as_text(choice.table.set_index('states'))}")
    if folder:
        common.write_summary(folder, posterior.summary())
        steps, visits = report.steps_table(posterior), model.dwell_times(posterior)
        if width := model.design.bin_width:
            steps.insert(2, "time", (starts[steps["sequence"]] + (steps["step"] + 0.5) * width).round(9))
            visits = visits.assign(start=starts[visits["sequence"]] + visits["start"]).round(9)
        tables = {"states": _with_keys(steps, keys), "visits": _with_keys(visits, keys)}
        tables |= {"estimates": report.estimates_table(posterior)} | ({"choice": choice.table} if choice else {})
        for name, table in tables.items():
            write_table(table, folder / f"{name}.csv", index=False)
        common.finish(folder, report.own_report(posterior, choice, source, checks))


def _with_keys(table: pd.DataFrame, keys: pd.DataFrame) -> pd.DataFrame:
    """A table that has each sequence's own labels before its number."""
    own = keys.iloc[table["sequence"]].reset_index(drop=True)
    return own.rename(columns={name: f"{name}_in_file" for name in table}).join(table)


def _refuse(arguments: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(arguments, name):
            raise ValueError(f"{'A second file' if name == 'trials' else '--' + name.replace('_', '-')} {reason}.")


def _from_table(arguments: argparse.Namespace, options: dict[str, Any]) -> Data:
    _refuse(arguments, FOR_SPIKES, "is for spike times, and can't be used with --response")
    if arguments.family is None:
        raise ValueError(f"Say what kind of response it is with --family: one of {', '.join(CHOICES['family'])}.")
    table = mk.read_table(arguments.spikes, **common.table_options(arguments))
    roles = {name: getattr(arguments, name) for name in FOR_TABLES}
    model = mk.HiddenStates.from_table(table, arguments.response, **roles, **options, bin_width=arguments.bin_width)
    names = dict.fromkeys(filter(None, [arguments.animal, *(arguments.sequence or [])]))
    source = f"Source: {arguments.spikes.name}."
    return Data(model, table.iloc[model.series.starts[:-1]][list(names)], np.zeros(model.count), source)


def _from_spikes(arguments: argparse.Namespace, options: dict[str, Any]) -> Data:
    _refuse(arguments, FOR_TABLES, "names a column of a table of steps, so it needs --response")
    arguments.start = arguments.start or "0"
    recording, source = spike_input.read_recording(arguments)
    trials = recording.trials(recording.units, BIN_WIDTH if arguments.bin_width is None else arguments.bin_width)
    keys = pd.DataFrame({"trial": trials.ids, "condition": [trials.conditions[k] for k in trials.condition]})
    if trials.too_short:
        source += f" That includes {counted(trials.too_short, 'trial')} with no whole bin, which the fit leaves out."
    return Data(mk.HiddenStates(trials, **options), keys, recording.start[trials.rows], source)
