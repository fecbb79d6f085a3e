"""Say whether each unit's rate steps or ramps in single trials.

It fits a stepping and a ramping model to each unit, and says which predicts new trials better.

Examples:
  mcmckit spikes spikes.csv trials.csv --start 0.2 --end rt-0.05 --condition coherence --out results
  mcmckit spikes session.nwb --unit 1003 --align start_time+go_time --start -1 --end 0
  mcmckit spikes spikes.csv trials.csv --start 0.2 --end rt --ending bounds --choice choice --out results
  mcmckit spikes timeSeries.mat --plain --history 10 --baseline --recovery 10
"""

import argparse
import warnings

import mcmckit as mk
from mcmckit.cli import common, printing, spike_input
from mcmckit.io.results import ResultsFolder
from mcmckit.io.tables import write_table
from mcmckit.models.spikes import pages, summaries
from mcmckit.models.spikes.links import LINKS
from mcmckit.models.spikes.slow_gain import has_trial_numbers
from mcmckit.models.spikes.step_or_ramp import CRITERIA, ENDINGS
from mcmckit.models.spikes.verdicts import RIVALS, Verdicts
from mcmckit.recordings.recording import Recording, Silent
from mcmckit.report.text import as_text

RESULTS = ("report.html", "summary.csv", "estimates.csv", "single_trials.csv", "single_trial_rates.csv", "shares.csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    spike_input.add_spike_arguments(parser)
    group = parser.add_argument_group("the models")
    group.add_argument(
        "--plain",
        action="store_true",
        help="fit the models as they were published, with Poisson counts and no changes of gain",
    )
    group.add_argument(
        "--order",
        metavar="COLUMN",
        help="a column that rises in the order of recording (default: start_time, the trial's number, or its row)",
    )
    group.add_argument(
        "--ending",
        choices=ENDINGS,
        help="also model each trial's length and choice: the ramp ends at one of two bounds, or two ramps race",
    )
    group.add_argument("--choice", metavar="COLUMN", help="the column that has each trial's choice, for --ending")
    group.add_argument(
        "--deadline", type=float, metavar="S", help="the length of the window, in seconds, in a trial with no response"
    )
    group.add_argument(
        "--block",
        type=int,
        metavar="BINS",
        help="the number of bins between moves of the hidden path (default: up to 0.04 s)",
    )
    group.add_argument(
        "--link",
        choices=LINKS,
        default="softplus",
        help="the function that turns the ramp's position into a rate (default: softplus)",
    )
    group.add_argument(
        "--baseline", action="store_true", help="add a baseline to the ramp's rate, below which it can't fall"
    )
    group.add_argument(
        "--history",
        type=int,
        metavar="BINS",
        help="the number of bins for which a spike affects the rate (default: 0.08 s, or 0 with --plain)",
    )
    group.add_argument("--priors", choices=["2015"], help="use the priors of Latimer et al. (2015)")
    group.add_argument(
        "--together", action="store_true", help="fit all the units at once, with one hidden path per trial"
    )
    group = parser.add_argument_group("the verdict")
    group.add_argument(
        "--criterion",
        choices=[*CRITERIA, "kfold"],
        default="loo",
        type=str.lower,
        help="how to compare the models (default: loo, which is leave-one-out cross-validation)",
    )
    group.add_argument(
        "--folds", type=int, default=10, metavar="K", help="the number of folds for --criterion kfold (default: 10)"
    )
    group.add_argument(
        "--recovery",
        type=int,
        default=0,
        metavar="N",
        help="test the verdict on N cells simulated from each fitted model",
    )
    common.add_sampling_arguments(parser, ["nuts", "metropolis", "smc"])
    common.add_scheduler_argument(parser)
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.choice and not arguments.ending:
        raise ValueError("--choice is for a model of the trials' ending: give --ending bounds or --ending race too.")
    recording, source = spike_input.read_recording(arguments)
    cells, silent = _cells(recording, arguments)
    folder = common.output_folder(arguments, RESULTS)
    names = "criterion plain ending deadline block link baseline history priors folds recovery"
    options = {name: getattr(arguments, name) for name in names.split()} | common.sampling_options(arguments)
    with common.executor(arguments) as executor:
        verdicts = mk.step_or_ramp(cells, executor=executor, out=folder and folder.take_over("fits"), **options)
    verdicts.failures |= silent
    if not verdicts:
        raise ValueError(next(iter(verdicts.failures.values())))

    ordered = [name for name, verdict in verdicts.items() if not summaries.lacks_order(verdict)]
    if ordered and not arguments.plain:
        source += " " + _order_in_words(cells[ordered[0]], arguments.order)
    warned = bool(summaries.cautions(verdicts))
    printing.print_opening(summaries.findings(verdicts), [source, summaries.data_in_words(verdicts)], warned)
    if len(cells) + len(silent) == 1:
        (verdict,) = verdicts.values()
        for kind in RIVALS:
            print(f"{verdict.fits[kind].model}")
            printing.print_summary(verdict.fits[kind])
            print()
    else:
        print(as_text(summaries.brief_table(verdicts)))
        for name, verdict in verdicts.items() if arguments.recovery else []:
            print(f"Cell {name}: {verdict}")
    if folder:
        _write_tables(folder, verdicts)
        common.finish(folder, pages.spike_report(verdicts, source))


def _order_in_words(trials: mk.SpikeTrials, column: str | None) -> str:
    if trials.order is not None:
        return f"The order of recording is taken from the column {column or 'start_time'}."
    return f"The order of recording is taken from the trials' {'numbers' if has_trial_numbers(trials) else 'rows'}."


def _write_tables(folder: ResultsFolder, verdicts: Verdicts) -> None:
    for path in verdicts.files:
        folder.include(path)
    summary = verdicts.table()
    if len(verdicts) > 1:
        shares = verdicts.population()
        summary = summary.join(shares.cells)
        write_table(shares.summary, folder / "shares.csv")
    write_table(summary, folder / "summary.csv")
    for table, name in zip(summaries.single_trial_tables(verdicts), ["single_trials.csv", "single_trial_rates.csv"]):
        write_table(table, folder / name, index=False)
    write_table(summaries.estimates_table(verdicts), folder / "estimates.csv", index=False)


def _cells(recording: Recording, arguments: argparse.Namespace) -> tuple[dict[str, mk.SpikeTrials], dict[str, str]]:
    """Return the trials of each cell by name, and the reason for each unit that has none."""
    cells, silent = {}, {}
    groups = {"together": recording.units} if arguments.together else {unit: [unit] for unit in recording.units}
    for name, units in groups.items():
        try:
            with warnings.catch_warnings(action="ignore", category=mk.ModelWarning):
                cells[name] = recording.trials(
                    units, arguments.bin_width, order=arguments.order, choice=arguments.choice
                )
        except Silent as error:
            silent[name] = str(error)
    if not cells:
        raise ValueError(next(iter(silent.values())))
    printing.warn(f"Cell {name} has no verdict. {reason}" for name, reason in silent.items())
    return cells, silent
