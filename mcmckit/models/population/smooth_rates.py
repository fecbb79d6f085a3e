"""Markov moves for a smooth path of log rates, given spikes[j] ~ Poisson(exposure[j] × exp(path[j])).

The prior is a stationary autoregression about `centre`: its sd is `amplitude`, and neighbours have the
correlation `persistence`. Its precision matrix is tridiagonal, so every move costs the path's length.
"""

import numpy as np

from mcmckit.models.population.moves import accept, half_normal_gain, update_sd
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.elementary import exp
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot

LEAPFROG_STEPS = 5
LONGEST_STEP = 0.45


@kernel
def prior_squares(path: Vector, centre: float, persistence: float) -> float:
    """The sum of the squared innovations, each scaled to have the variance amplitude²."""
    total = 0.0
    for j in range(path.size - 1):
        total += (path[j + 1] - centre - persistence * (path[j] - centre)) ** 2
    return (path[0] - centre) ** 2 + total / (1 - persistence**2)


@kernel
def log_likelihood(path: Vector, spikes: Vector, exposure: Vector) -> float:
    total = 0.0
    for j in range(path.size):
        total += spikes[j] * path[j] - exposure[j] * exp(path[j])
    return total


@kernel
def update_log_rates(
    path: Vector,
    centre: float,
    amplitude: float,
    persistence: float,
    spikes: Vector,
    exposure: Vector,
    rng: np.random.Generator,
) -> None:
    """One Hamiltonian trajectory, in coordinates where the posterior is nearly a standard normal.

    The prior's precision plus diag(spikes) is close to the curvature at the mode, and does not depend on
    the path, so it serves as the mass matrix L Lᵀ and nothing needs tuning.
    """
    size, end_precision = path.size, 1 / (amplitude**2 * (1 - persistence**2))
    coupling = -persistence * end_precision
    diagonal, inverse, below = np.empty(size), np.empty(size), np.zeros(size + 1)
    momentum, force, moved = np.empty(size), np.empty(size), path.copy()
    for j in range(size):
        diagonal[j] = end_precision * (1 + persistence**2 if 0 < j < size - 1 else 1.0)
        inverse[j] = 1 / np.sqrt(diagonal[j] + spikes[j] - below[j] ** 2)
        below[j + 1] = coupling * inverse[j]
        momentum[j] = rng.standard_normal()

    gain = 0.5 * (dot(momentum, momentum) + prior_squares(path, centre, persistence) / amplitude**2)
    step_size = LONGEST_STEP * np.sqrt(rng.random())
    for step in range(LEAPFROG_STEPS + 1):
        for j in range(size):
            force[j] = spikes[j] - exposure[j] * exp(moved[j]) - diagonal[j] * (moved[j] - centre)
        for j in range(size - 1):
            force[j] -= coupling * (moved[j + 1] - centre)
        kick, solved = step_size if 0 < step < LEAPFROG_STEPS else step_size / 2, 0.0
        for j in range(size):
            from_before = coupling * (moved[j - 1] - centre) if j else 0.0
            solved = (force[j] - from_before - below[j] * solved) * inverse[j]
            momentum[j] += kick * solved
        if step < LEAPFROG_STEPS:
            solved = 0.0
            for j in range(size - 1, -1, -1):
                solved = (momentum[j] - below[j + 1] * solved) * inverse[j]
                moved[j] += step_size * solved
    gain -= 0.5 * (dot(momentum, momentum) + prior_squares(moved, centre, persistence) / amplitude**2)
    if accept(gain + log_likelihood(moved, spikes, exposure) - log_likelihood(path, spikes, exposure), rng):
        copy(moved, path)


@kernel
def update_amplitude(
    path: Vector,
    centre: float,
    amplitude: float,
    persistence: float,
    spikes: Vector,
    exposure: Vector,
    prior_sd: float,
    rng: np.random.Generator,
) -> float:
    """Update the amplitude given the path, and then scale the two together, which suits a nearly flat path."""
    amplitude = update_sd(amplitude, prior_squares(path, centre, persistence), path.size, prior_sd, rng)
    factor, scaled = np.exp(rng.standard_normal() * 0.05 ** rng.random()), np.empty(path.size)
    for j in range(path.size):
        scaled[j] = centre + factor * (path[j] - centre)
    gain = log_likelihood(scaled, spikes, exposure) - log_likelihood(path, spikes, exposure)
    if accept(gain + half_normal_gain(amplitude, factor * amplitude, prior_sd) + np.log(factor), rng):
        copy(scaled, path)
        return factor * amplitude
    return amplitude
