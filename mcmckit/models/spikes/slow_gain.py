"""The slow part of a trial's gain, which follows the order of recording: a trend, slow waves and jumps.

Which waves and jumps there are is chosen once, from the trials' mean rates, so every model gets the same ones.
Each model then estimates their sizes.
"""

import warnings

import numpy as np

from mcmckit.interface.model import ModelWarning
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.trials import SpikeTrials

MOST_TERMS = 10
MOST_HALF_WAVES = 12
SHORTEST_BLOCK = 3
FEWEST_TRIALS = 10
"""With fewer trials there is only a trend, and no telling whether they have been sorted."""

Term = tuple[str, int]
"""A term is a "trend", a "wave" with its number of half cycles, or a "jump" with the rank of the trial after it."""


def has_trial_numbers(trials: SpikeTrials) -> bool:
    """Say whether the trials' ids are distinct whole numbers, which can stand for the order of recording."""
    return all(isinstance(name, int) for name in trials.ids) and len(set(trials.ids)) == len(trials)


def recording_order(trials: SpikeTrials) -> Array | None:
    """Find each trial's rank in the recording. Unless the order was stated, it is that of the ids or else of the rows.

    The result is None if the trials turn out to have been sorted by something else.
    """
    if trials.order is not None:
        return trials.order
    numbered = has_trial_numbers(trials)
    sequence = np.argsort(np.array(trials.ids) if numbered else trials.rows, kind="stable")
    if len(trials) < FEWEST_TRIALS:
        return np.argsort(sequence)
    if key := _sorted_by(trials, sequence):
        doubt = (
            f"The trials are sorted by {key}, so their order of recording is not known, and slow changes of gain are "
            "treated as independent from trial to trial. To follow them,"
        )
    elif not numbered:
        doubt = "The trials are not numbered, so their rows are taken to be in the order of recording. If they are not,"
    else:
        return np.argsort(sequence)
    advice = "give each trial's place in the recording as `order` (--order COLUMN)."
    warnings.warn(f"{doubt} {advice}", ModelWarning, stacklevel=2)
    return None if key else np.argsort(sequence)


def _sorted_by(trials: SpikeTrials, sequence: Array) -> str | None:
    """Name the property by which this sequence of the trials is sorted, if there is one."""
    condition, steps = trials.condition[sequence], np.diff(trials.lengths[sequence])
    if 0 < np.count_nonzero(np.diff(condition)) < len(set(condition)) <= len(trials) / 4:
        return "condition"
    if np.count_nonzero(steps) > 5 and (steps.min() >= 0 or steps.max() <= 0):
        return "length"
    return None


def columns(terms: list[Term], ranks: Array, count: int) -> Array:
    """The terms' values (trial, term), for trials with these ranks out of `count`. Each has mean 0 and range 1."""
    place = (ranks + 0.5) / count
    shapes = {
        "trend": lambda _: place - 0.5,
        "wave": lambda half_waves: np.cos(np.pi * half_waves * place) / 2,
        "jump": lambda first: (ranks >= first) - (1 - first / count),
    }
    return np.array([shapes[kind](number) for kind, number in terms]).reshape(-1, len(ranks)).T


def choose_terms(trials: SpikeTrials, ranks: Array) -> list[Term]:
    """Add the wave or jump that best explains some unit's rates, for as long as it does so beyond chance."""
    count, sequence = int(ranks.max()) + 1, np.argsort(ranks)
    lengths, ranks = trials.lengths[sequence], ranks[sequence]
    totals = np.add.reduceat(trials.counts, trials.starts[:-1])[sequence]
    # Roots of counts have about equal variances. What the condition and the length explain is not drift.
    roots, weights = np.sqrt(totals + 3 / 8), np.sqrt(lengths)[:, None]
    known = np.column_stack([np.eye(len(trials.conditions))[trials.condition[sequence]], np.log(lengths)])
    terms, waves = [("trend", 0)], [("wave", k) for k in range(1, min(MOST_HALF_WAVES, len(trials) // 8) + 1)]
    cuts = slice(SHORTEST_BLOCK, 1 - SHORTEST_BLOCK)
    candidates = waves + [("jump", int(first)) for first in ranks[cuts]]

    def products(vectors: Array) -> Array:
        """The inner product of each candidate's column with each of the vectors."""
        jumps = np.cumsum((weights * vectors)[::-1], axis=0)[::-1][cuts]
        return np.vstack([columns(waves, ranks, count).T @ (weights * vectors), jumps])

    sizes = np.append(lengths @ columns(waves, ranks, count) ** 2, np.cumsum(lengths[::-1])[::-1][cuts])
    while len(terms) < MOST_TERMS and len(trials) >= FEWEST_TRIALS:
        basis, spans, _ = np.linalg.svd(weights * np.hstack([known, columns(terms, ranks, count)]), full_matrices=False)
        basis = basis[:, spans > 1e-9 * spans[0]]
        residual, freedom = roots - basis @ (basis.T @ roots), len(trials) - basis.shape[1] - 1
        explained = products(residual) ** 2 / (sizes - (products(basis) ** 2).sum(axis=1) + 1e-6 * sizes)[:, None]
        score = (freedom * explained / ((residual**2).sum(axis=0) - explained + 1e-9)).max(axis=1)
        if score.max() < 2 * np.log(len(trials) * len(trials.units)):
            break
        terms.append(candidates[score.argmax()])
    return terms
