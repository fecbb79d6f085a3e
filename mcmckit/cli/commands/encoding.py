"""Find what drives each unit's spikes: stimuli, events, its own history and other units.

With --condition, each event gets a filter for each condition.

Examples:
  mcmckit encoding spikes.csv trials.csv --end 10 --stimulus sound.csv level --family bernoulli --out results
  mcmckit encoding session.nwb --align go_cue --start -2 --end 2 --event go_cue --filter go_cue=-0.5..2 --coupling
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import mcmckit as mk
from mcmckit.cli import common, printing, spike_input
from mcmckit.io.notes import noted_warnings
from mcmckit.io.tables import write_table
from mcmckit.models.encoding.counts import FAMILIES
from mcmckit.models.encoding.filters import BASES
from mcmckit.models.encoding.findings import Findings, summary, tally
from mcmckit.models.encoding.report import cautions, data_in_words, encoding_report
from mcmckit.report.text import as_text
from mcmckit.workflow.progress import with_progress

TABLES = ("filters.csv", "effects.csv", "held_out.csv", "estimates.csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    spike_input.add_spike_arguments(parser, "0.01, or 0.001 with --family bernoulli")
    group = parser.add_argument_group("the inputs (a FILE has a column time, and a column trial if the spikes do)")
    several: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument(
        "--stimulus",
        nargs="+",
        metavar=("FILE", "COLUMN"),
        help="a table, followed by the names of its columns that are stimuli",
        **several,
    )
    group.add_argument(
        "--event",
        metavar="[NAME=]EVENT",
        help="an event that happens once in each trial, written as for --align",
        **several,
    )
    group.add_argument(
        "--event-table",
        nargs=2,
        metavar=("FILE", "NAME"),
        help="a table of events that can happen at any time, such as licks, and a name for them",
        **several,
    )
    group.add_argument("--no-history", action="store_true", help="do not use each unit's own past spikes as an input")
    group.add_argument(
        "--coupling", action="store_true", help="use the past spikes of the other chosen units as inputs"
    )
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--drift",
        action=argparse.BooleanOptionalAction,
        help="whether the baseline rate may change slowly (default: only if the data show that it does)",
    )
    group.add_argument(
        "--filter",
        metavar="NAME=[START..]END[,SIZE]",
        help="the range of an input's lags in seconds, and its number of basis functions, as in go=-0.5..1,20; NAME "
        "may also be history or coupling",
        **several,
    )
    group.add_argument(
        "--basis",
        choices=list(BASES),
        default="cosine",
        help="the basis functions that the filters are made of (default: cosine)",
    )
    group.add_argument(
        "--family",
        choices=list(FAMILIES),
        default="poisson",
        help="the distribution of the count in a bin (default: poisson)",
    )
    group.add_argument(
        "--folds",
        type=int,
        default=5,
        metavar="K",
        help="the number of cross-validation folds for the held-out scores, or 0 to skip them (default: 5)",
    )
    common.add_sampling_arguments(parser, ["nuts"])
    common.add_scheduler_argument(parser)
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.folds < 0 or arguments.folds == 1:
        raise ValueError(f"--folds must be 0, or 2 or more, not {arguments.folds}.")
    files = [Path(words[0]) for words in arguments.stimulus + arguments.event_table]
    folder = common.output_folder(arguments, ("report.html", "summary.csv", *TABLES), files)
    recording, source = spike_input.read_recording(arguments)
    with noted_warnings() as notes:
        models = mk.SpikeGLM.population(recording, **_settings(arguments))
    printing.warn(notes)
    with common.executor(arguments) as executor:
        out = folder.take_over("fits") if folder else None
        fits = mk.sample_many(models, executor, out, **common.sampling_options(arguments))
    notes += [f"Unit {name} has no fit. {error}" for name, error in fits.failures.items()]
    if not fits:
        raise ValueError(" ".join(notes[-3:]))

    units = {name: Findings(fits[name], arguments.folds, arguments.threads) for name in with_progress(fits, "Checks")}
    printing.warn(f"Unit {name}: {problem}" for name, one in units.items() for problem in one.problems())
    warned = bool(notes or cautions(units))
    if len(units) > 1:
        printing.print_opening([tally(units)], [source], warned)
        print(as_text(summary(units)), "", *units.values(), sep="\n")
    else:
        (one,) = units.values()
        printing.print_opening([str(one)], [source, data_in_words(one)], warned)
        print(*(as_text(table) for table in (one.held_out, one.effects) if table is not None), sep="\n\n")
    if folder:
        for path in fits.files:
            folder.include(path)
        write_table(summary(units), folder / "summary.csv")
        tables = {name: _tables(one) for name, one in units.items()}
        for file in next(iter(tables.values())):
            write_table(
                pd.concat({name: own[file] for name, own in tables.items()}, names=["unit"]).reset_index(),
                folder / file,
                index=False,
            )
        common.finish(folder, encoding_report(units, source, notes))


def _tables(findings: Findings) -> dict[str, pd.DataFrame]:
    filters = findings.model.filters(findings.posterior).set_index("filter")
    tables = filters, findings.effects, findings.held_out, findings.posterior.summary().rename_axis("parameter")
    return {file: table for file, table in zip(TABLES, tables) if table is not None}


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `SpikeGLM`."""
    stimuli, events = [], [(text.partition("=")[0], text.rpartition("=")[2]) for text in arguments.event]
    for file, *names in arguments.stimulus:
        if not names:
            raise ValueError(f"--stimulus takes a file and then its columns, such as --stimulus {file} level.")
        table = spike_input.read_timed_table(arguments, file)
        stimuli += [(name, table) for name in names]
    events += [(name, spike_input.read_timed_table(arguments, file)) for file, name in arguments.event_table]
    names = [name for name, _ in stimuli + events]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two inputs are called {twice[0]!r}.")
    names += ["history"] * (not arguments.no_history) + ["coupling"] * arguments.coupling
    filters = dict.fromkeys(names, mk.Filter(basis=arguments.basis))
    return {
        "stimuli": dict(stimuli),
        "events": dict(events),
        "history": not arguments.no_history,
        "coupling": arguments.coupling,
        "drift": arguments.drift,
        "filters": filters | dict(_filter(text, arguments.basis) for text in arguments.filter),
        "family": arguments.family,
        "bin_width": arguments.bin_width,
    }


def _filter(text: str, basis: str) -> tuple[str, mk.Filter]:
    name, _, lags = text.rpartition("=")
    lags, _, size = lags.partition(",")
    start, _, end = lags.rpartition("..")
    try:
        numbers = float(end), float(start) if start else None, int(size) if size else None
    except ValueError:
        raise ValueError(f"--filter takes a form such as history=0.2 or go=-0.5..1,20, not {text!r}.") from None
    return name, mk.Filter(*numbers, basis)
