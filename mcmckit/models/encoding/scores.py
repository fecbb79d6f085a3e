"""How well a fit predicts: log likelihoods, and bits per spike on held-out bins, in all and for each input."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.interface.model import Values
from mcmckit.models.encoding.counts import distribution
from mcmckit.models.encoding.design import Design
from mcmckit.models.encoding.newton import Approximation, Problem
from mcmckit.numerics.arguments import as_array, whole
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.threads import run_jobs

FEWEST_PIECES = 20
"""With fewer trials than this, the folds are made of this many equal stretches of time."""
TOTAL = "all inputs"


def predictors(design: Design, rows: Array, values: Values) -> Iterator[tuple[slice, Array]]:
    """Blocks (..., bin) of the linear predictor, for one value of the parameters or for draws of them."""
    baseline = np.asarray(values["baseline"])[..., None] + np.log(design.bin_width)
    for part, matrix in design.blocks(rows, baseline.size):
        yield part, baseline + values["weights"] @ matrix[:, 1:].T


def log_likelihoods(problem: Problem, values: Values, silence: bool = False) -> Iterator[Array]:
    """Blocks (..., bin) of the log probability of each count, or of no spike, given all that came before it."""
    shape = np.asarray(values.get("shape", 1.0))[..., None]
    for part, predictor in predictors(problem.design, problem.rows, values):
        counts = 0 if silence else problem.design.counts[problem.rows[part]]
        yield distribution(problem.family, predictor, shape).log_density(counts).value


def with_inputs(problem: Problem, inputs: Collection[str]) -> Problem:
    """The problem with only some of its inputs."""
    kept = [k for k, term in enumerate(problem.design.terms) if term.input in inputs]
    design = dataclasses.replace(problem.design, terms=tuple(problem.design.terms[k] for k in kept))
    return problem._replace(design=design, filters=[problem.filters[k] for k in kept])


def refitted(train: Problem, test: Problem, inputs: Collection[str]) -> Array:
    """The log likelihood of each bin of one problem, after a fit of some inputs to another."""
    values = Approximation(with_inputs(train, inputs)).point()
    return np.concatenate(list(log_likelihoods(with_inputs(test, inputs), values)))


def _pieces(problem: Problem, folds: Any) -> tuple[Array, Array]:
    """For each bin, its piece (a trial or a stretch), which counts as one observation in an error, and its fold."""
    design, rows = problem.design, problem.rows
    trial = design.trial_of(rows)
    least = max(FEWEST_PIECES, whole("folds", folds, 2) if np.ndim(folds) == 0 else 0)
    piece = np.unique(trial, return_inverse=True)[1]
    if piece.max() + 1 < least:
        piece = np.arange(len(rows)) * least // len(rows)
    if np.ndim(folds) == 0:
        # Each run of pieces is dealt out in a new order, so that no cycle of conditions matches the folds.
        order = np.random.default_rng(0).random((piece.max() // folds + 1, folds)).argsort(axis=1)
        return piece, order.ravel()[piece]
    labels = as_array("folds", folds, None)
    if labels.shape not in [(len(design.starts) - 1,), rows.shape]:
        raise ValueError(f"folds must be a number, or give a fold for each trial or each bin, not {labels.shape}.")
    names, fold = np.unique(labels if labels.shape == rows.shape else labels[trial], return_inverse=True)
    if len(names) < 2:
        raise ValueError("folds must name two or more folds.")
    return piece, fold


def held_out(problem: Problem, folds: Any, threads: int, progress: bool) -> pd.DataFrame:
    """See `SpikeGLM.held_out`."""
    (piece, fold), inputs = _pieces(problem, folds), list(dict.fromkeys(term.input for term in problem.design.terms))
    everything, nothing = frozenset(inputs), frozenset[str]()
    choices = {everything, nothing} | {one for name in inputs for one in (frozenset([name]), everything - {name})}
    jobs = [(choice, number) for choice in choices for number in np.unique(fold)]
    done = {}

    def score(job: tuple[frozenset[str], int]) -> None:
        choice, number = job
        held = fold == number
        train, test = (problem._replace(rows=problem.rows[chosen]) for chosen in (~held, held))
        done[job] = np.bincount(piece[held], refitted(train, test, choice), piece.max() + 1)

    run_jobs(score, jobs, threads, "Held-out fits" if progress else None)
    totals = {choice: np.sum([done[job] for job in jobs if job[0] == choice], axis=0) for choice in choices}
    spikes = np.bincount(piece, problem.design.counts[problem.rows])

    def bits(better: frozenset[str], worse: frozenset[str]) -> list[float]:
        """A gain per spike, and the standard error of that ratio."""
        gains = (totals[better] - totals[worse]) / np.log(2)
        ratio = gains.sum() / spikes.sum()
        return [ratio, np.std(gains - ratio * spikes, ddof=1) * np.sqrt(len(gains)) / spikes.sum()]

    rows = {name: bits(frozenset([name]), nothing) + bits(everything, everything - {name}) for name in inputs}
    rows[TOTAL] = 2 * bits(everything, nothing)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["alone", "alone_se", "unique", "unique_se"])
    credit = (table["alone"] + table["unique"]).drop(TOTAL).clip(lower=0)
    predicts = rows[TOTAL][0] > 2 * rows[TOTAL][1] and credit.sum() > 0
    table["share"] = np.append(credit / credit.sum(), 1) if predicts else np.nan
    return table.rename_axis("input")
