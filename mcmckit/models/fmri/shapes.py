"""Shapes of the haemodynamic response, and their convolution with events.

A shape is held as its step response: the signal at each of the `LAGS` after a stimulus that starts and never stops.
An event's response is the difference of two steps, one at its start and one at its end.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from mcmckit.numerics.arrays import Array

STEP = 0.02
LAGS = STEP * np.arange(-200, 2001)
"""From 4 s before a stimulus to 40 s after. The lead allows for slice timing, and for onsets that are logged late."""
INSTANT = 2 * STEP
"""An event of duration 0 lasts this many seconds."""
BRIEF = 6.2
"""The canonical response to an event shorter than this, in seconds, never reaches the plateau of a block."""


def double_gamma(
    lags: Array = LAGS, dispersion: float = 1.0, undershoot: float = 1 / 6, trough: float = 16.0, spread: float = 1.0
) -> Array:
    """The step response of a difference of two gamma densities. The defaults are SPM's (Friston et al. 1998)."""
    lags = lags.clip(0)
    rise = special.gammainc(6 / dispersion, lags / dispersion)
    return rise - undershoot * special.gammainc(trough / spread, lags / spread)


def glover(lags: Array = LAGS, dispersion: float = 1.0) -> Array:
    """The shape of Glover (1999), with nilearn's constants."""
    return double_gamma(lags, 0.9 * dispersion, undershoot=0.48, trough=12.0, spread=0.9)


FIXED_SHAPES: dict[str, Callable[..., Array]] = {"canonical": double_gamma, "spm": double_gamma, "glover": glover}


def height(steps: Array, duration: float) -> Array:
    """The height of the response to one event, for shapes along the first axis: a peak, or a block's plateau.

    A response that sags to less than half of its peak has no plateau to speak of, and that half stands for it.
    """
    if duration >= BRIEF:
        return np.maximum(steps[-1], steps.max(axis=0) / 2)
    whole, part = divmod(max(duration, INSTANT) / STEP, 1)
    earlier = (np.arange(len(steps)) - int(whole)).clip(0)
    return (steps - (1 - part) * steps[earlier] - part * steps[(earlier - 1).clip(0)]).max(axis=0)


def convolution(times: Array, onsets: Array, durations: Array, heights: Array) -> sparse.csr_array:
    """The matrix (scan, lag) that turns any step response into the response to these events."""
    since, durations = times[:, None] - onsets, np.maximum(durations, INSTANT)
    scans, events = np.nonzero((since > LAGS[0]) & (since - durations < LAGS[-1]))
    edges = since[scans, events] - np.outer([0, 1], durations[events])
    place = ((edges - LAGS[0]) / STEP).clip(0, len(LAGS) - 1)
    below = np.minimum(place.astype(int), len(LAGS) - 2)
    values = np.array([1 - (place - below), place - below]) * np.outer([1, -1], heights[events])
    entries = np.tile(scans, 4), np.ravel([below, below + 1])
    return sparse.csr_array((values.ravel(), entries), (len(times), len(LAGS)))
