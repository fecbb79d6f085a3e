"""The arguments that say which spikes to read, for every command that takes spike trains."""

import argparse
import re
from pathlib import Path

import pandas as pd

from mcmckit.cli import common, printing
from mcmckit.io.notes import noted_warnings
from mcmckit.io.tables import read_table
from mcmckit.io.words import counted
from mcmckit.recordings.numbering import MISSING_TRIALS
from mcmckit.recordings.reading import TIME_UNITS, read_spikes
from mcmckit.recordings.recording import Recording
from mcmckit.recordings.windows import NUMBER

SAME_NAMES = (
    *("align", "start", "end", "condition", "where", "unit_where"),
    *("missing_trials", "intervals", "keep_invalid", "time_unit"),
)
"""The options that `read_spikes` takes as they are."""


def add_spike_arguments(parser: argparse.ArgumentParser, usual: str = "0.01") -> None:
    """Add the files, the window, and the choice of trials and units. `usual` is the default bin width, in words."""
    parser.add_argument(
        "spikes",
        type=Path,
        help="the spike times: a table with the columns unit, trial and time, an .nwb file, a Phy folder, or a .mat "
        "file with a timeSeries",
    )
    parser.add_argument(
        "trials",
        type=Path,
        nargs="?",
        help="a table with one row per trial, which has the trials' events and conditions",
    )
    group = parser.add_argument_group("reading spikes")
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="say which column holds the time, unit or trial, as in unit=cell_id; repeat it if two columns do so "
        "together, and leave NAME empty if no column does",
    )
    group.add_argument(
        "--missing-trials",
        choices=MISSING_TRIALS,
        type=lambda word: word.replace("-", "_"),
        help="without a table of trials, say whether a gap in their numbers is a trial with no spikes (silent) or one "
        "that you removed (left_out)",
    )
    group.add_argument("--intervals", metavar="NAME", help="the NWB table that holds the trials (default: trials)")
    group.add_argument("--keep-invalid", action="store_true", help="keep trials that overlap NWB's invalid_times")
    group = parser.add_argument_group('the window (an EVENT is a sum of columns and seconds, such as "rt-0.05")')
    group.add_argument(
        "--align",
        metavar="EVENT",
        help="the event that is time zero (default: 0, or start_time if all the trials are on one clock)",
    )
    group.add_argument(
        "--start",
        default="0",
        metavar="EVENT",
        help="where the window starts: an event, or seconds from time zero (default: 0)",
    )
    group.add_argument(
        "--end", metavar="EVENT", help="where the window ends: an event, or seconds from time zero (default: stop_time)"
    )
    group.add_argument(
        "--bin-width", type=float, metavar="S", help=f"the width of a time bin, in seconds (default: {usual})"
    )
    group.add_argument("--time-unit", choices=list(TIME_UNITS), help="the unit of the times in the files (default: s)")
    group = parser.add_argument_group("units and trials (VALUES are separated by commas; a range is LOW..HIGH)")
    group.add_argument(
        "--unit", "--units", action="extend", nargs="+", metavar="NAME", help="the units to analyse (default: all)"
    )
    group.add_argument(
        "--unit-where",
        metavar="EXPR",
        help="""for NWB or Phy, keep the units that meet a condition, such as "group == 'good'\"""",
    )
    group.add_argument(
        "--condition",
        action="append",
        metavar="COLUMN",
        help="a column of the trials that defines the conditions; may be repeated",
    )
    group.add_argument(
        "--pool",
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="treat several values of the condition as one, as in weak=0..0.1",
    )
    group.add_argument("--where", metavar="EXPR", help='keep the trials that meet a condition, such as "correct == 1"')
    common.add_table_arguments(parser)


def read_recording(arguments: argparse.Namespace) -> tuple[Recording, str]:
    """The spikes that the arguments name, and sentences for a report on their source and on what was left out."""
    with noted_warnings() as notes:
        recording = read_spikes(
            arguments.spikes,
            arguments.trials,
            **{name: getattr(arguments, name) for name in SAME_NAMES},
            columns=_columns(arguments.column),
            pool=_pools(arguments.pool),
            units=arguments.unit,
            **common.table_options(arguments),
        )
    printing.warn(notes)
    return recording, " ".join([_in_words(arguments, recording), *notes])


def read_timed_table(arguments: argparse.Namespace, path: str) -> pd.DataFrame:
    """A table on the spikes' clock. Where it has the columns that `--column` names, they get the usual names."""
    table, roles = read_table(path, **common.table_options(arguments)), _columns(arguments.column)
    return table.assign(**{role: table[n[0]] for role, n in roles.items() if len(n) == 1 and n[0] in table})


def _in_words(arguments: argparse.Namespace, recording: Recording) -> str:
    """Where the spikes came from, and how many of the trials and units are used."""
    files = " and ".join(path.name for path in (arguments.spikes, arguments.trials) if path)
    files += f" (intervals {arguments.intervals})" if arguments.intervals else ""
    files += " (with its invalid times)" if arguments.keep_invalid else ""
    files += f" (missing trials: {arguments.missing_trials.replace('_', ' ')})" if arguments.missing_trials else ""
    start, end = (
        f"{event} s" if re.fullmatch(rf"[-+]?{NUMBER}", event) else event
        for event in (arguments.start, arguments.end or "the end of each trial")
    )
    aligned = f", aligned to {arguments.align}" if arguments.align else ""

    def share(used: int, total: int, noun: str, condition: str | None) -> str:
        of_total = f"{used:,} of the " if used < total else "all " if total > 2 else ""
        return f"{of_total}{counted(total, noun)}" + f" (where {condition})" * bool(condition)

    trials = share(len(recording), recording.in_files[0], "trial", arguments.where)
    units = share(len(recording.units), recording.in_files[1], "unit", arguments.unit_where)
    return f"The spikes are from {files}{aligned}. The window runs from {start} to {end}, in {trials} and {units}."


def _columns(given: list[str]) -> dict[str, list[str]]:
    roles = common.named_values(given, "--column", "unit=cell_code")
    return {role: [name for name in names if name] for role, names in roles.items()}


def _pools(given: list[str]) -> dict[str, list[str]]:
    pools = common.named_values(given, "--pool", "weak=0.03..0.2")
    return {name: [value.strip() for value in ",".join(texts).split(",")] for name, texts in pools.items()}
