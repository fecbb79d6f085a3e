"""The geometry of piecewise-linear warps, on plain arrays.

Time is counted in bins from the start of the window, so bin t spans t to t + 1. A warp is given by the
template times (..., knot) of evenly spaced knots, the first and last at the window's ends.
"""

import numpy as np

from mcmckit.numerics.arrays import Array


def knot_times(delay: Array, log_stretch: Array, length: int) -> Array:
    """The warp whose knots lag by `delay` on average, and whose segments play exp(log_stretch) times slower."""
    steps = length / log_stretch.shape[-1] * np.exp(-log_stretch)
    knots = np.concatenate([np.zeros_like(steps[..., :1]), steps.cumsum(axis=-1)], axis=-1)
    return knots - knots.mean(axis=-1, keepdims=True) + length / 2 - delay[..., None]


def warped(knots: Array, times: Array, length: int) -> Array:
    """The template times (..., time) of some clock times. The end segments run on beyond the window."""
    along = times * (knots.shape[-1] - 1) / length
    segment = np.clip(np.floor(along), 0, knots.shape[-1] - 2).astype(int)
    return knots[..., segment] + (along - segment) * np.diff(knots)[..., segment]


def unwarped(knots: Array, times: Array, length: int) -> Array:
    """The inverse of `warped`: the clock times (..., time) of template times (..., time)."""
    segments = knots.shape[-1] - 1
    clock = np.zeros_like(times)
    for s in range(segments):
        passed = (times - knots[..., s, None]) / (knots[..., s + 1, None] - knots[..., s, None])
        clock += np.clip(passed, 0 if s else None, 1 if s < segments - 1 else None)
    return clock * length / segments


def spline(coefficients: Array, position: Array) -> Array:
    """Quadratic B-splines (neuron, coefficient) at positions (...), as (..., neuron). Past the ends they are level."""
    last = coefficients.shape[1] - 3
    position = np.clip(position, 0, last + 1)
    first = np.minimum(position.astype(int), last)
    fraction, rows = (position - first)[..., None], np.ascontiguousarray(coefficients.T)
    outer = (1 - fraction) ** 2 / 2 * rows[first] + fraction**2 / 2 * rows[first + 2]
    return outer + (0.5 + fraction * (1 - fraction)) * rows[first + 1]
