"""Why hidden paths must be integrated out, and never fitted trial by trial.

python examples/spikes_latent_pitfall.py

Every simulated trial steps from 40 to 80 spikes/s, at a uniform time. Two simple models compete, each
with one hidden number a trial: the time of a step between those rates, or the slope of a straight ramp
from 40 spikes/s to a bound at 80. Both methods below use five folds.

Within trials: fit each trial's number by maximum likelihood, and score held-out bins of the same trial.
A step that is a little misplaced predicts badly, while a ramp hedges, which favours the wrong model.

Across trials: fit the distribution of the hidden numbers to some trials, and score the others whole,
with their numbers integrated out.
"""

import functools

import numpy as np
from scipy.special import softmax

CELLS, TRIALS, WIDTH, FOLDS = 200, 100, 0.01, 5
LOW, HIGH = 40.0, 80.0


def mean_counts(bins):
    """Each model's table (hidden number, bin)."""
    time, share = np.arange(bins), np.linspace(0, 0.99, 100)[:, None]
    return {
        "stepping": WIDTH * np.where(time[:, None] > time, LOW, HIGH),
        "ramping": WIDTH * (LOW + (HIGH - LOW) * np.minimum(share / (1 - share) * (time + 0.5) / bins, 1)),
    }


@functools.cache
def bells(size):
    """The distributions that a hidden number may have on its grid, from narrow to nearly flat."""
    grid, centres, sds = np.linspace(0, 1, size), np.linspace(0, 1, 41), np.geomspace(0.01, 3, 12)
    return softmax([-0.5 * ((grid - centre) / sd) ** 2 for centre in centres for sd in sds], axis=1)


def log_likelihood(counts, means):
    """(trial, hidden number), without the factorials, which both models share."""
    return counts @ np.log(means).T - means.sum(axis=1)


def within_trials(counts, means, rng):
    fold, total = rng.permutation(counts.shape[1]) % FOLDS, 0.0
    for held_out in np.arange(FOLDS)[:, None] == fold:
        best = log_likelihood(counts[:, ~held_out], means[:, ~held_out]).argmax(axis=1)
        total += log_likelihood(counts[:, held_out], means[:, held_out])[np.arange(TRIALS), best].sum()
    return total


def across_trials(counts, means, rng):
    whole = log_likelihood(counts, means)
    peak = whole.max(axis=1, keepdims=True)
    marginal = peak + np.log(np.exp(whole - peak) @ bells(len(means)).T)
    fold = rng.permutation(TRIALS) % FOLDS
    return sum(marginal[fold == k, marginal[fold != k].sum(axis=0).argmax()].sum() for k in range(FOLDS))


print(f"How often ramping wrongly wins, in {CELLS} cells of {TRIALS} trials:")
for bins in (25, 50, 100):
    models, errors = mean_counts(bins), {within_trials: 0, across_trials: 0}
    for cell in range(CELLS):
        rng = np.random.default_rng(cell)
        counts = rng.poisson(models["stepping"][rng.integers(bins, size=TRIALS)])
        for method in errors:
            # Both models get the same folds.
            step, ramp = (method(counts, means, np.random.default_rng([cell, 1])) for means in models.values())
            errors[method] += ramp > step
    within, across = (count / CELLS for count in errors.values())
    print(f"trials of {bins * WIDTH:.2f} s: {within:.1%} within trials, {across:.1%} across trials")
