"""A slow change of rate over the session. Left out, it passes for the effect of any input that also changes slowly."""

import numpy as np
from scipy import special

from mcmckit.numerics.arrays import Array
from mcmckit.numerics.splines import bspline_basis

DRIFT = "slow drift"
SHORTEST_SPAN = 10.0
"""The least number of seconds for each basis function."""
FEWEST_FUNCTIONS, MOST_FUNCTIONS = 4, 20
STEPS = 10
"""The curve is constant over short steps, of which each basis function has this many."""
LEVEL = 0.001
"""The share of steady units that are taken to drift."""


def drift_functions(bins: int, bin_width: float) -> tuple[Array, Array]:
    """The first bin of each step, and basis functions (step, function) whose means are zero."""
    size = int(np.clip(bins * bin_width // SHORTEST_SPAN, FEWEST_FUNCTIONS, MOST_FUNCTIONS))
    firsts = np.unique(np.arange(STEPS * size) * bins // (STEPS * size))
    basis = bspline_basis(firsts.astype(float), 0, bins, size)
    return firsts, basis - basis.mean(axis=0)


def shows_drift(counts: Array, bin_width: float) -> bool:
    """Whether counts, in order of time, follow a slow curve more than their scatter about it explains, by an F test."""
    if len(counts) * bin_width < FEWEST_FUNCTIONS * SHORTEST_SPAN or len(counts) < 2 * FEWEST_FUNCTIONS:
        return False
    firsts, basis = drift_functions(len(counts), bin_width)
    # The root steadies the variance of a count.
    levels = np.sqrt(np.add.reduceat(counts, firsts, dtype=float) / np.diff(firsts, append=len(counts)))
    if np.ptp(levels) == 0 or len(levels) <= basis.shape[1]:
        return False
    levels, basis = levels - levels.mean(), basis[:, 1:]
    residuals = levels - basis @ np.linalg.lstsq(basis, levels, rcond=None)[0]
    unexplained, size = min(residuals @ residuals / (levels @ levels), 1), basis.shape[1]
    return bool(special.betainc((len(levels) - 1 - size) / 2, size / 2, unexplained) < LEVEL)
