"""The chance that a standard diffusion leaves (0, 1) at 0 within a window of time.

Both series of `first_passage` can be integrated term by term (Blurton, Kesselmeier and Gondan 2012, J Math Psychol
56:470). The window is cut at `SWITCH`, and each part takes the series that suits it. The drift v multiplies the density
by exp(-v start - v² time / 2). The first factor is the same at all times, and is left to the caller.
"""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from mcmckit.latent.first_passage import fill_sines
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.compiler.raw import use_widest_vectors
from mcmckit.numerics.elementary import exp, log
from mcmckit.numerics.jit import inline, kernel

SWITCH = 0.07
"""Two images before this time, and `WAVES` waves after it, leave out about 1e-12 of the density."""
WAVES = 9
INSTANT = 1e-100
"""It stands for time 0, by which nothing can be divided."""
NEGLIGIBLE = -200.0
"""A term with a smaller exponent is dropped, since it would be slow to underflow."""


def _flattened_mills_ratio(t: Any) -> Any:
    x = 5 * (1 + t) / (1 - t)
    return (x + 5) * np.sqrt(np.pi / 2) * special.erfcx(x / np.sqrt(2))


DEGREE = 21
MILLS = chebyshev.cheb2poly(chebyshev.chebinterpolate(_flattened_mills_ratio, DEGREE))


@inline
def mills_ratio(x: float) -> float:
    """Φ(-x) / φ(x) for x ≥ 0, as a polynomial in (x - 5) / (x + 5). With no branch or call, its loops vectorise."""
    shrink = 1.0 / (x + 5.0)
    t, total = (x - 5.0) * shrink, 0.0
    for k in range(DEGREE + 1):
        total = total * t + MILLS[DEGREE - k]
    return total * shrink


@inline
def _weight(exponent: float) -> float:
    return exp(max(exponent, NEGLIGIBLE)) if exponent > NEGLIGIBLE else 0.0


@inline
def _image_until(time: float, distance: float, speed: float, exponent: float) -> tuple[float, float, float, float]:
    """The two terms of an inverse Gaussian's distribution function, its kernel over √time, and its density.

    Once the mean path has passed the bound, the first term is given less its limit. Two times in the upper tail
    then differ by their small tails, and nothing cancels. `exponent` is that of the kernel, on the caller's scale.
    """
    inverse_root, height = 1.0 / np.sqrt(time), _weight(exponent) / np.sqrt(2.0 * np.pi)
    direct = height * mills_ratio(abs(distance - speed * time) * inverse_root)
    mirrored = height * mills_ratio((distance + speed * time) * inverse_root)
    direct = direct if distance >= speed * time else -direct
    return direct, mirrored, height * inverse_root, distance * height * inverse_root**3


@inline
def _image(
    first: float, last: float, distance: float, speed: float, start: float, peak: float
) -> tuple[float, float, float, float, float]:
    """One image's mass, its slopes in the speed and the distance, and its density at both ends.

    All are over exp(-start² / 2 peak - speed² peak / 2), which is the largest kernel in the window.
    """
    farther, pull, decay = 0.5 * (distance - start) * (distance + start), 0.5 * start**2 / peak, 0.5 * speed**2
    early = _image_until(first, distance, speed, ((first - peak) * (pull - decay * first) - farther) / first)
    late = _image_until(last, distance, speed, ((last - peak) * (pull - decay * last) - farther) / last)
    limit = _weight(pull + decay * peak - speed * distance)
    passes = (distance >= speed * first) & (distance < speed * last)
    direct, mirrored = late[0] - early[0] + (limit if passes else 0.0), late[1] - early[1]
    by_distance = speed * (mirrored - direct) - 2.0 * (late[2] - early[2])
    return direct + mirrored, distance * (mirrored - direct), by_distance, early[3], late[3]


@inline
def _waves_after(time: float, speed: float, sine: float, cosine: float) -> tuple[float, float, float, float]:
    """The mass after a time, its slopes in the speed and the start, and the density: over the first wave's decay."""
    decay = exp(max(-0.5 * np.pi**2 * time, -8.5))  # Its 80th power must not underflow.
    weight, ratio, wave, quarter = np.pi, decay, sine, cosine
    mass = moment = by_start = density = 0.0
    for k in range(1, WAVES + 1):
        lifetime = 2.0 / (speed**2 + (k * np.pi) ** 2)
        term = k * weight * wave
        density += term
        mass += term * lifetime
        moment += term * lifetime * (time + lifetime)
        by_start += k * k * weight * quarter * lifetime
        ratio *= decay * decay
        weight *= ratio
        wave, quarter = wave * cosine + quarter * sine, quarter * cosine - wave * sine
    return mass, -speed * moment, np.pi * by_start, density


@kernel
def log_chance(first: Vector, last: Vector, drift: Vector, start: Vector, out: Vector) -> None:
    """The log chance of leaving between two times, plus drift × start, and then its slopes in the four arguments.

    The five lie end to end in `out`. If the window ends by time 0, they are -inf and zeros. A window that is
    10^-k of its time wide loses about k digits.
    """
    use_widest_vectors()
    n = first.size
    result, by_first, by_last, by_drift, by_start = out, out[n:], out[2 * n :], out[3 * n :], out[4 * n :]
    # Until the first loop has read them, two of the slopes' arrays hold the sines and the cosines.
    fill_sines(start[:n], by_drift, by_start)
    for i in range(n):
        speed, sine, cosine = abs(drift[i]), by_drift[i], by_start[i]
        begin, end, rate = max(first[i], SWITCH), max(last[i], SWITCH), 0.5 * (speed**2 + np.pi**2)
        early, late = _waves_after(begin, speed, sine, cosine), _waves_after(end, speed, sine, cosine)
        fall = _weight(-rate * (end - begin))
        result[i], by_first[i], by_last[i] = early[0] - fall * late[0], early[3], fall * late[3]
        by_drift[i], by_start[i] = early[1] - fall * late[1], early[2] - fall * late[2]
    for i in range(n):
        speed, w, any_images, any_waves = abs(drift[i]), start[i], first[i] < SWITCH, last[i] > SWITCH
        begin, end = min(max(first[i], INSTANT), SWITCH), min(max(last[i], INSTANT), SWITCH)
        peak = min(max(w / speed, begin), end)
        near, far = _image(begin, end, w, speed, w, peak), _image(begin, end, 2.0 - w, speed, w, peak)
        # Bring the two parts to one scale.
        of_images = -0.5 * (w * w / peak + speed**2 * peak)
        of_waves = -0.5 * (speed**2 + np.pi**2) * max(first[i], SWITCH)
        scale = of_images if any_images else of_waves
        images, waves = 1.0 if any_images else 0.0, _weight(of_waves - scale) if any_waves else 0.0
        mass = images * (near[0] - far[0]) + waves * result[i]
        possible = (last[i] > INSTANT) & (mass > 0.0)
        inverse = 1.0 / mass if possible else 0.0
        result[i] = log(mass) + scale if possible else -np.inf
        # These are products and not choices, because reading an array in only one branch stops the vectorising.
        by_first[i] = -inverse * (images * (near[3] - far[3]) + (1.0 - images) * by_first[i])
        by_last[i] = inverse * ((0.0 if any_waves else near[4] - far[4]) + waves * by_last[i])
        by_speed = inverse * (images * (near[1] - far[1]) + waves * by_drift[i])
        by_drift[i] = by_speed if drift[i] > 0.0 else -by_speed
        by_start[i] = inverse * (images * (near[2] + far[2]) + waves * by_start[i])
