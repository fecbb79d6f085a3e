"""The options that the fMRI commands share, and how they show maps."""

import argparse
import re
from typing import Any

import pandas as pd

from mcmckit.cli import printing
from mcmckit.cli.common import say_where
from mcmckit.io.results import ResultsFolder
from mcmckit.models.fmri.maps import Maps
from mcmckit.models.fmri.output import write_files
from mcmckit.models.fmri.pages import finding
from mcmckit.models.fmri.subject import SHAPES
from mcmckit.report.text import as_text


def add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("clusters").add_argument
    add(
        "--threshold",
        type=float,
        default=0.0,
        metavar="X",
        help="look for effects that are larger than this, in either direction (default: 0)",
    )
    add(
        "--error-rate",
        type=float,
        default=0.05,
        metavar="P",
        help="the family-wise error rate: the chance of any false cluster (default: 0.05)",
    )


def add_analysis_arguments(parser: argparse.ArgumentParser) -> None:
    add, shapes = parser.add_argument_group("analysis").add_argument, ", ".join(SHAPES)
    add(
        "--contrast",
        action="append",
        metavar="[NAME=]SUM",
        help='a contrast to map, such as "house - face"; may be repeated (default: each condition)',
    )
    add(
        "--hrf",
        choices=SHAPES,
        default="estimated",
        metavar="NAME",
        help=f"the shape of the haemodynamic response: {shapes} (default: estimated)",
    )
    add("--percent", action="store_true", help="measure effects in percent of each voxel's mean in each run")
    add(
        "--smooth",
        type=float,
        default=0.0,
        metavar="MM",
        help="smooth the images with a Gaussian of this full width at half maximum",
    )
    add("--spatial", action="store_true", help="give each map a spatial prior, whose smoothness is learnt")
    add(
        "--order",
        nargs="+",
        metavar="P",
        help="the order of the autoregressive (AR) noise, or a range to choose from, such as 0-5 (default: enough "
        "lags to cover 6 s)",
    )
    add("--shift", type=float, default=0.0, metavar="SECONDS", help="add this to every event's onset")
    add(
        "--condition-column",
        default="trial_type",
        metavar="NAME",
        help="the column of the events files that names the conditions (default: trial_type)",
    )
    add("--high-pass", type=float, default=0.01, metavar="HZ", help="model drifts slower than this (default: 0.01)")
    add(
        "--confound-columns",
        nargs="+",
        metavar="NAME",
        help='the confounds to use, as names or patterns such as "trans_*" (default: the six motion parameters)',
    )
    add(
        "--max-displacement",
        type=float,
        metavar="MM",
        help="leave out scans whose framewise displacement is larger than this",
    )
    add_cluster_arguments(parser)


def orders(words: list[str]) -> list[int]:
    """The orders that words such as "3" or "0-5" name."""
    found = [re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", word) for word in ",".join(words).split(",")]
    ranges = [range(int(one[1]), int(one[2] or one[1]) + 1) if one else range(0) for one in found]
    if not all(ranges):
        raise ValueError(f"--order takes an order such as 3, or a range such as 0-5, not {' '.join(words)!r}.")
    return sorted({order for one in ranges for order in one})


def analysis_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Analysis`."""
    names = "hrf", "percent", "smooth", "spatial", "threshold", "error_rate", "seed"
    order = arguments.order and orders(arguments.order)
    return {name: getattr(arguments, name) for name in names} | {"contrasts": arguments.contrast, "order": order}


def show_and_write(maps: Maps, folder: ResultsFolder) -> None:
    """Print what was found, and publish the files."""
    assert maps.clusters is not None
    data = [maps.info["model"], as_text(pd.DataFrame({"count": maps.info["counts"]}))]
    printing.print_opening([finding(maps, name) for name in maps.contrasts], data, bool(maps.problems))
    if len(maps.clusters):
        print(f"The largest clusters\n{as_text(maps.clusters.groupby('contrast').head(3).set_index('contrast'))}\n")
    if maps.response is not None:
        print(maps.response)
    write_files(maps, folder.staging, folder.figure_format)
    folder.publish()
    say_where(folder.path)
