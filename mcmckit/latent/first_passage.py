"""When a diffusion first leaves an interval (Navarro and Fuss 2009, J Math Psychol 53:222).

The standard process has no drift and unit noise, and starts at `start` between 0 and 1. Its density of leaving at 0 at
`time` has two series, which converge quickly for short and for long times. Drift and scale only multiply that density.
"""

import numpy as np

from mcmckit.numerics.arrays import Array, Vector
from mcmckit.numerics.compiler.raw import use_widest_vectors
from mcmckit.numerics.elementary import exp, log
from mcmckit.numerics.jit import inline, kernel

SWITCH = 0.3
"""On either side of this time, the first term that a series leaves out is under 1e-16 of its first."""
LEAST_EXPONENT = -45.0
"""Smaller weights can't change a sum, and their powers would be slow to underflow."""


@inline
def _by_images(time: float, start: float) -> tuple[float, float, float]:
    """The paper's equation 6, over the density for one bound alone: a sum over the start's mirror images."""
    rate = 1.0 / time
    near, far = exp(max(-2.0 * start * rate, LEAST_EXPONENT)), exp(max(-2.0 * (1.0 - start) * rate, LEAST_EXPONENT))
    both = near * far
    # Image k lies at start + 2k, and has the weight exp(-2 k (k + start) / time).
    images = -1.0, 1.0, -2.0, 2.0, -3.0
    weights = far, near * both, (far * both) ** 2, (near * both * both) ** 2, (far * both * both) ** 3
    total, by_time, by_start = start, 0.0, 0.0
    for n in range(5):
        k, weight = images[n], weights[n]
        term = (start + 2.0 * k) * weight
        total += term
        by_time += term * k * (k + start)
        by_start += weight - 2.0 * k * rate * term
    return total, 2.0 * rate * rate * by_time / total, (1.0 + by_start) / total


@inline
def _by_waves(time: float, sine: float, cosine: float) -> tuple[float, float, float]:
    """The paper's equation 5, over its first term's decay. The sine and cosine are of π × start."""
    decay = exp(max(-0.5 * np.pi**2 * time, 0.3 * LEAST_EXPONENT))
    weight, ratio, wave, quarter = 1.0, decay, sine, cosine
    total = by_time = by_start = 0.0
    for k in range(1, 6):
        total += k * weight * wave
        by_time += k**3 * weight * wave
        by_start += k**2 * weight * quarter
        ratio *= decay * decay
        weight *= ratio
        wave, quarter = wave * cosine + quarter * sine, quarter * cosine - wave * sine
    return total, -0.5 * np.pi**2 * by_time / total, np.pi * by_start / total


@kernel
def fill_sines(start: Vector, sines: Vector, cosines: Vector) -> None:
    """The sine and the cosine of π × start. Few rows differ in those, once 1 - (1 - start) counts as start."""
    angle, sine, cosine = 0.0, 0.0, 1.0
    for i in range(start.size):
        nearer = start[i] if start[i] < 0.5 else 1.0 - start[i]
        if abs(nearer - angle) > 1e-14 * nearer:
            angle, sine, cosine = nearer, np.sin(np.pi * nearer), np.cos(np.pi * nearer)
        sines[i], cosines[i] = sine, cosine if start[i] < 0.5 else -cosine


@kernel
def log_density(time: Vector, start: Vector, result: Vector, by_time: Vector, by_start: Vector) -> None:
    """The standard process's log density and its two slopes. Up to time 0 they are -inf, 0 and 0."""
    use_widest_vectors()
    # Until the loop has read them, the slopes' arrays hold the sines and the cosines.
    sines, cosines = by_time, by_start
    fill_sines(start[: time.size], sines, cosines)
    for i in range(time.size):
        u, w = time[i], start[i]
        images, waves, short = _by_images(u, w), _by_waves(u, sines[i], cosines[i]), u < SWITCH
        factor = images[0] / (u * np.sqrt(2.0 * np.pi * u)) if short else np.pi * waves[0]
        value = log(factor) - 0.5 * (w * w / u if short else np.pi**2 * u)
        slope = images[1] + (0.5 * w * w / u - 1.5) / u if short else waves[1]
        result[i] = value if u > 0.0 else -np.inf
        by_time[i] = slope if u > 0.0 else 0.0
        by_start[i] = (images[2] - w / u if short else waves[2]) if u > 0.0 else 0.0


def chance_of_lower(drift: Array, start: Array) -> Array:
    """The probability of leaving at 0, for a drift in the standard units."""
    steep = np.maximum(2 * np.abs(drift), 1e-200)
    return np.exp(-2 * np.maximum(drift, 0) * start) * np.expm1(-steep * (1 - start)) / np.expm1(-steep)


def draw_times(drift: Array, start: Array, rng: np.random.Generator) -> Array:
    """Exact times of leaving the standard interval: negative at 0, and positive at 1.

    Choose the bound. Draw the time of reaching it as if the other were not there, and keep that time with the
    probability that such a path did not touch the other on its way. That needs two tries on average, at most.
    """
    lower = rng.random(start.shape) < chance_of_lower(drift, start)
    distance, speed = np.where(lower, start, 1 - start), np.abs(drift)
    times, waiting = np.empty(start.shape), np.arange(start.size)
    while waiting.size:
        w, v = distance[waiting], speed[waiting]
        # An inverse Gaussian (Michael, Schucany and Haas 1976), in a form that holds at zero drift too.
        noise = rng.standard_normal(w.size) ** 2
        time = 2 * w**2 / (2 * w * v + noise + np.sqrt(noise * (noise + 4 * w * v)))
        time = np.where(rng.random(w.size) * (w + v * time) <= w, time, w**2 / np.maximum(v**2 * time, 1e-300))
        both, slopes = np.empty(w.size), np.empty((2, w.size))
        log_density(time, w, both, *slopes)
        alone = np.log(w / np.sqrt(2 * np.pi)) - 1.5 * np.log(time) - 0.5 * w**2 / time
        kept = np.log(rng.random(w.size)) < both - alone
        times[waiting[kept]] = time[kept]
        waiting = waiting[~kept]
    return np.where(lower, -times, times)
