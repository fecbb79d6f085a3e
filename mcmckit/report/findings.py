"""What a fit found, in sentences that could go into a paper. The report and the terminal both start with them.

A family can word its own in `models/<family>/in_words.py`, with any of the functions `findings`, `cautions`, `data`
and `group_effects`. Each takes the posterior, and returns a list of sentences or of names.
"""

import contextlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mcmckit.diagnostics import intervals
from mcmckit.interface.families import family_module
from mcmckit.io.words import counted, listed
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.text import Ropes, exact, in_sentence, number
from mcmckit.workflow.checks import p_values

MOST_SENTENCES = 6
MOST_FEATURED = 12
LONGEST_MAIN = 24
EXTREME_P = 0.01
"""A model misses a statistic whose Bayesian p-value is this close to 0 or to 1."""
ROPE_VERDICTS = {
    "accept": "lies inside the region of practical equivalence ({}), so the null value is accepted",
    "reject": "lies outside the region of practical equivalence ({}), so the null value is rejected",
    "undecided": "overlaps the region of practical equivalence ({}), so the data do not decide",
}


def _familys(posterior: Posterior, function: str) -> list[str]:
    module = family_module(posterior.model, "in_words")
    return getattr(module, function)(posterior) if module and hasattr(module, function) else []


def estimate_in_words(posterior: Posterior, label: str, unit: str = "", rope: Iterable[float] = ()) -> str:
    """A scalar's mean and interval, as in "0.20 per unit (95% HDI 0.17 to 0.23)"."""
    row = posterior.summary(label).iloc[0]
    centre = row["mean"]
    if not row["hdi_low"] <= centre <= row["hdi_high"] and row["hdi_low"] < row["hdi_high"]:
        # A heavy tail has carried the mean out of its own interval.
        centre, unit = np.median(posterior[label]), f"{unit}, by its median"
    return in_sentence(centre, row["hdi_low"], row["hdi_high"], row["sd"], unit, rope)


def sign(posterior: Posterior, label: str) -> int:
    """1 or -1 if a scalar's 95% HDI lies above or below zero, and otherwise 0."""
    low, high = posterior.summary(label).iloc[0][["hdi_low", "hdi_high"]]
    return int(low > 0) - int(high < 0)


def main_and_effects(posterior: Posterior) -> tuple[list[str], list[str]]:
    """The names of the main quantities, and of those that come later: each group's effects, and long arrays."""
    effects = _familys(posterior, "group_effects")
    later = [name for name in posterior.names if name in effects or np.prod(posterior.shape(name)) > LONGEST_MAIN]
    main = [name for name in posterior.names if name not in later]
    return (main, later) if main else (later, [])


def featured(posterior: Posterior) -> list[str]:
    """The labels of a few scalars to show: those of the short, main quantities that vary and are finite."""
    main = main_and_effects(posterior)[0]
    names = [name for name in main if np.prod(posterior.shape(name)) <= MOST_FEATURED] or main[:1]
    # An array that comes early must not crowd out the scalars.
    names.sort(key=lambda name: bool(posterior.shape(name)) and np.prod(posterior.shape(name)) > MOST_SENTENCES)
    labels = [label for name in names for label in posterior.labels(name)[:MOST_FEATURED]][: 4 * MOST_FEATURED]
    varying = [label for label in labels if 1e-12 * abs(posterior.mean(label)) < posterior.sd(label) < np.inf]
    return varying[:MOST_FEATURED]


def headline_labels(posterior: Posterior) -> list[str]:
    """The scalars that stand for a model whose family does not say what matters in it.

    Plain scalars come first. An array follows only if there is room for all its elements, or if there is nothing else.
    """
    shown, labels = set(featured(posterior)) - {"deviance"}, list[str]()
    for name in sorted(main_and_effects(posterior)[0], key=lambda name: bool(posterior.shape(name))):
        own = [label for label in posterior.labels(name) if label in shown]
        if not labels or len(labels) + len(own) <= MOST_SENTENCES:
            labels += own
    return labels[:MOST_SENTENCES]


def findings(posterior: Posterior, ropes: Ropes | None = None, asked: Iterable[str] = ()) -> list[str]:
    """The results that were `asked` for, or else the model's own findings; and then a decision for each ROPE.

    A long list is cut in the model's own order, and never by the size of the effects, which would select for chance.
    """
    found = (
        list(asked)
        or _familys(posterior, "findings")
        or [
            f"The estimate of {label} was {estimate_in_words(posterior, label)}."
            for label in headline_labels(posterior)
        ]
    )
    decisions = []
    for name, region in (ropes or {}).items():
        for label in posterior.labels(name):
            verdict = ROPE_VERDICTS[str(intervals.rope(posterior[label], region).decision)]
            limits = f"{exact(region[0])} to {exact(region[1])}"
            estimate = estimate_in_words(posterior, label, rope=region)
            decisions.append(f"The estimate of {label} was {estimate}. That interval {verdict.format(limits)}.")
    return first_few(found, "result") + first_few(decisions, "decision")


def first_few(sentences: list[str], noun: str) -> list[str]:
    """The first sentences, and one that counts the others."""
    more = len(sentences) - MOST_SENTENCES
    return sentences[:MOST_SENTENCES] + [f"The tables below have {counted(more, f'more {noun}')}."] * (more > 0)


def cautions(posterior: Posterior) -> list[str]:
    """What the model misses in its data. `posterior.problems()` has what went wrong in sampling.

    A family's own checks name a remedy, so the general predictive check speaks only if they find nothing.
    """
    if not (found := _familys(posterior, "cautions")) and posterior.model.observed:
        # Not every model can simulate data.
        with contextlib.suppress(ValueError):
            found = missed_features(p_values(posterior))
    return found


def missed_features(table: pd.DataFrame) -> list[str]:
    """A warning if the table from `p_values` has statistics that the model does not reproduce."""
    missed = [
        f"{row.Index} (observed {number(row.observed, [row.low, row.high])}, simulated "
        f"{number(row.low, [row.observed])} to {number(row.high, [row.observed])})"
        for row in table.itertuples()
        if min(row.p, 1 - row.p) < EXTREME_P
    ]
    caution = f"The model does not reproduce these features of the data: {listed(missed, MOST_SENTENCES)}."
    return [caution] if missed else []


def data_in_words(posterior: Posterior) -> list[str]:
    """How many data there are, and how many were left out."""
    sizes = [int(np.sum(~np.isnan(values))) for values in posterior.model.observed.values()]
    parts = [f"{counted(size, 'value')} of {name}" for name, size in zip(posterior.model.observed, sizes)]
    named = ", ".join(parts) if len(parts) <= MOST_SENTENCES else counted(sum(sizes), "value")
    return _familys(posterior, "data") or [f"The data are {named}."] * bool(parts)
