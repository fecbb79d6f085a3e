"""Whether warps fitted to some neurons help to predict the others (Williams et al. 2020).

Any warp makes the neurons that it was fitted to look sharper, even in pure noise. A held-out neuron has no
such bias: each of its trials is predicted from the smoothed average of its other trials, aligned or not.
"""

import numpy as np
from scipy.special import xlogy

from mcmckit.models.population.warp_search import RunningTemplate
from mcmckit.numerics.arrays import Array

WIDTHS = 6


def left_out_scores(counts: Array, mask: Array, places: Array) -> Array:
    """The log likelihood (trial, neuron), less its constant, with each neuron at the smoothing that suits it."""
    places = places - places.min()
    template = RunningTemplate(counts, mask, places, places.max() + 1)
    blurs = [template.blur(width) for width in np.geomspace(0.7, max(places.max() / 6, 1), WIDTHS)]
    scores = np.empty((WIDTHS, *mask.shape))
    for trial, row in enumerate(places):
        template.add(trial, row, -1)
        for score, blur in zip(scores, blurs):
            rates = template.rates(blur[row])
            score[trial] = (xlogy(counts[trial], rates) - rates).sum(axis=0) * mask[trial]
        template.add(trial, row)
    return scores[scores.sum(axis=1).argmax(axis=0), :, np.arange(mask.shape[1])].T
