"""The options that ask for marginal means and contrasts, and what they print and report."""

from __future__ import annotations

import argparse
import contextlib
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import mcmckit as mk
from mcmckit.cli import common
from mcmckit.models.regression.in_words import means_in_words
from mcmckit.models.regression.means import predictors_of
from mcmckit.models.regression.means_grid import Predictors
from mcmckit.report.text import as_text, estimates
from mcmckit.workflow.progress import with_progress

if TYPE_CHECKING:
    from mcmckit.report.html import Report

NOTE = (
    "Each level of any other factor counts equally, covariates are at their means unless values are given, and group "
    "effects are zero."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("marginal means and contrasts")
    group.add_argument(
        "--means",
        action="append",
        default=[],
        metavar="TERM",
        help="give the mean at each level of a factor, or of several, as in group:phase",
    )
    group.add_argument(
        "--pairwise", action="append", default=[], metavar="TERM", help="compare each pair of levels of this factor"
    )
    group.add_argument(
        "--contrast",
        action="append",
        default=[],
        nargs=3,
        metavar=("TERM", "FIRST", "SECOND"),
        help="compare two levels of a factor: the first one's mean minus the second's",
    )
    group.add_argument(
        "--within",
        action="append",
        default=[],
        metavar="NAME",
        help="make the comparisons separately at each level of this factor",
    )
    group.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="hold a predictor at this value or level; may be repeated",
    )
    group.add_argument("--slope", metavar="NAME", help="give slopes against this covariate, in place of means")
    group.add_argument(
        "--parameter",
        metavar="NAME",
        help="give the means of another parameter, such as sigma, in place of those of the response",
    )
    group.add_argument(
        "--scale",
        choices=["response", "link"],
        help="the scale of the results (default: response for means, and link for contrasts)",
    )


def asked(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, name, None) for name in ("means", "pairwise", "contrast", "slope"))


def _numbers(name: str, texts: list[str]) -> list[float]:
    try:
        return list(map(float, texts))
    except ValueError:
        raise ValueError(f"{name} is a covariate, so its values must be numbers, not {texts}.") from None


def _requests(predictors: Predictors, arguments: argparse.Namespace) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each function to call and its arguments, by a title."""
    given = common.named_values(arguments.at, "--at", "dose=2")
    at = {n: _numbers(n, values) if n in predictors.covariates else values for n, values in given.items()}
    shared = {"at": at, "slope": arguments.slope, "parameter": arguments.parameter}
    shared |= {"scale": arguments.scale} if arguments.scale else {}
    kind, strata = (
        "Slopes" if arguments.slope else "Means",
        f" within {', '.join(arguments.within)}" * bool(arguments.within),
    )
    requests: dict[str, tuple[Any, dict[str, Any]]] = {}
    for term in arguments.means:
        requests[f"{kind} by {term}"] = mk.means, shared | {"by": term.split(":")}
    shared |= {"within": arguments.within}
    for term in arguments.pairwise:
        requests[f"Pairs of {term}{strata}"] = mk.pairwise, shared | {"term": term}
    for term, *levels in arguments.contrast:
        first, second = _numbers(term, levels) if term in predictors.covariates else levels
        sides = {"term": term, "first": first, "second": second}
        requests[f"{term}: {' - '.join(levels)}{strata}"] = mk.contrast, shared | sides
    if not requests:
        requests["Overall slope"] = mk.means, {name: value for name, value in shared.items() if name != "within"}
    return requests


def check_options(arguments: argparse.Namespace) -> None:
    """Refuse options that would have no effect."""
    given = [f"--{name}" for name in ("within", "at", "parameter", "scale") if getattr(arguments, name, None)]
    if given and not asked(arguments):
        raise ValueError(f"{given[0]} goes with --means, --pairwise, --contrast or --slope.")
    if getattr(arguments, "within", None) and not (arguments.pairwise or arguments.contrast):
        raise ValueError("--within goes with --pairwise or --contrast. For means by two factors, give --means a:b.")


def rehearse(model: mk.Model, arguments: argparse.Namespace) -> None:
    """Refuse a mistyped request before the fit, by making it of one made-up draw."""
    check_options(arguments)
    if asked(arguments):
        density = model.density()
        draws = {name: values[None] for name, values in density.decode(np.zeros((1, density.size))).items()}
        made_up = mk.Posterior(model, draws)
        with warnings.catch_warnings(action="ignore"):
            for function, settings in _requests(predictors_of(made_up), arguments).values():
                function(made_up, **settings)


class Results:
    """The means and contrasts that were asked for, each under a title. `sentences` has the contrasts first."""

    def __init__(self, posterior: mk.Posterior, arguments: argparse.Namespace) -> None:
        self.found: dict[str, mk.Posterior] = {}
        contrasts, means = list[str](), list[str]()
        if asked(arguments):
            requests = _requests(predictors_of(posterior), arguments)
            for title, (function, settings) in with_progress(requests.items(), "Means"):
                result = self.found[title] = function(posterior, **settings)
                # A lone contrast has no cell that names its two sides.
                compared = title.partition(" within ")[0] if "first" in settings else settings.get("term")
                (contrasts if compared else means).extend(means_in_words(result, compared))
        self.sentences = contrasts + means

    def texts(self) -> list[str]:
        """Each table, for a terminal."""
        return [
            f"{title} ({result.info['measure']})\n{as_text(estimates(result.summary()))}"
            for title, result in self.found.items()
        ]

    def summaries(self) -> list[pd.DataFrame]:
        """Each summary, with its title in the names of its rows."""
        return [result.summary().add_prefix(f"{title}: ", axis=0) for title, result in self.found.items()]

    def add_figures(self, report: Report) -> None:
        from mcmckit.report.style import grid

        for title, result in self.found.items():
            figure, (ax,) = grid(1, size=(5.2, 3.6))
            # With too many cells for a plot, the table has to do.
            with contextlib.suppress(ValueError):
                mk.plot_means(result, ax=ax)
                report.figure(figure, f"{title}, with 95% HDIs.")

    def add_tables(self, report: Report) -> None:
        for title, result in self.found.items():
            report.heading(title)
            report.table(estimates(result.summary()))
            report.paragraph(NOTE)
