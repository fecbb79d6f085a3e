"""Whether warps fitted to some neurons help to predict the others (Williams et al. 2020).

Any warp makes the neurons that it was fitted to look sharper, even in pure noise. A held-out neuron has no
such bias: each of its trials is predicted from the smoothed average of its other trials, aligned or not. Only the
timing of its spikes is scored, given their number, so a trial's gain can't pass for its timing.
"""

import numpy as np

from mcmckit.numerics.arrays import Array

WIDTHS = 8


def left_out_scores(counts: Array, mask: Array, places: Array) -> Array:
    """The multinomial log likelihoods (width of smoothing, trial, neuron), less their constants.

    `places` (trial, time) say where each bin falls along the average trial.
    """
    places, totals = places - places.min(), counts.sum(axis=1)
    size, mean_count = places.max() + 1, (totals.sum(axis=0) + 0.5) / (mask.sum(axis=0) * counts.shape[1] + 1)
    spikes = np.zeros((size, counts.shape[2]))
    np.add.at(spikes, places, counts)
    visits = np.array([np.bincount(row, minlength=size) for row in places], float)
    widths, distance = np.geomspace(0.6, max(size / 6, 1), WIDTHS), np.subtract.outer(np.arange(size), np.arange(size))
    blurs = np.exp(-0.5 * np.minimum((distance / widths[:, None, None]) ** 2, 64))
    # One imagined spike, at the neuron's mean rate, fills in what no other trial covers.
    all_spikes, all_exposure = blurs @ spikes + 1, blurs @ (visits.T @ mask) + 1 / mean_count
    scores = np.zeros((WIDTHS, *mask.shape))
    for trial in range(len(places)):
        own = np.zeros(spikes.shape)
        np.add.at(own, places[trial], counts[trial])
        rates = (all_spikes - blurs @ own) / (all_exposure - (blurs @ visits[trial])[..., None] * mask[trial])
        scores[:, trial] = (own * np.log(rates)).sum(axis=1) - totals[trial] * np.log(visits[trial] @ rates)
    return scores
