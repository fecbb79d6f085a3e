"""The moves that spread the particles of SMC out again. Each leaves the tempered posterior invariant."""

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.elementary import is_finite
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot
from mcmckit.numerics.record import Record

MOST_LEAPS = 16


class Swarm(Record):
    """The particles, a row each. `factor` is a square root of their covariance, and shapes every move."""

    target: Target
    positions: Matrix
    log_prior: Vector
    log_likelihood: Vector
    acceptance: Vector
    earlier: Matrix
    """The positions before this sweep."""
    factor: Matrix
    step_size: float = 1.0
    proposal: Vector
    momentum: Vector
    gradient: Vector
    """Empty for a model that has none."""


@kernel
def evaluate(swarm: Swarm, first: int, last: int) -> None:
    """Fill in some particles' densities. Where either part is not finite, the likelihood counts as zero."""
    target = swarm.target
    for i in range(first, last):
        target.log_density(swarm.positions[i], swarm.gradient[:0])
        swarm.log_prior[i] = target.log_prior
        usable = is_finite(target.log_prior + target.log_likelihood)
        swarm.log_likelihood[i] = target.log_likelihood if usable else -np.inf


@kernel
def _accept(swarm: Swarm, i: int, proposed: float, rng: np.random.Generator) -> float:
    """Move a particle to the proposal, just evaluated, with the Metropolis probability, and return that."""
    gain = proposed - swarm.log_prior[i] - swarm.target.temperature * swarm.log_likelihood[i]
    probability = np.exp(min(gain, 0.0)) if is_finite(gain) else 0.0
    if rng.random() < probability:
        copy(swarm.proposal, swarm.positions[i])
        swarm.log_prior[i], swarm.log_likelihood[i] = swarm.target.log_prior, swarm.target.log_likelihood
    return probability


@kernel
def _drift(swarm: Swarm, step: float) -> None:
    for j in range(swarm.proposal.size):
        swarm.proposal[j] += step * dot(swarm.factor[j], swarm.momentum)


@kernel
def _kick(swarm: Swarm, step: float) -> None:
    for j in range(swarm.proposal.size):
        for k in range(j + 1):
            swarm.momentum[k] += step * swarm.factor[j, k] * swarm.gradient[j]


@kernel
def _local_move(swarm: Swarm, i: int, rng: np.random.Generator) -> float:
    """Hamiltonian Monte Carlo, or without a gradient a random walk. Steps vary, to suit narrow places too."""
    target, proposal, momentum, gradient = swarm.target, swarm.proposal, swarm.momentum, swarm.gradient
    step = swarm.step_size * np.exp(0.5 - 1.5 * rng.random() ** 2)
    copy(swarm.positions[i], proposal)
    for j in range(momentum.size):
        momentum[j] = rng.standard_normal()
    if gradient.size == 0:
        _drift(swarm, step)
        return _accept(swarm, i, target.log_density(proposal, gradient), rng)
    kinetic, value = 0.5 * dot(momentum, momentum), target.log_density(proposal, gradient)
    # A quarter turn, π / 2, carries a point of a Gaussian to an independent one.
    for _ in range(1 + int(min((0.5 + rng.random()) * 1.5 / swarm.step_size, MOST_LEAPS * (0.5 + 0.5 * rng.random())))):
        _kick(swarm, 0.5 * step)
        _drift(swarm, step)
        value = target.log_density(proposal, gradient)
        if not is_finite(value):
            break
        _kick(swarm, 0.5 * step)
    return _accept(swarm, i, value + kinetic - 0.5 * dot(momentum, momentum), rng)


@kernel
def _jump(swarm: Swarm, i: int, rng: np.random.Generator) -> None:
    """Add the difference between two other particles (ter Braak 2006), which can lead from mode to mode."""
    count = len(swarm.earlier)
    a = (i + 1 + int(rng.random() * (count - 1))) % count
    b = (i + 1 + int(rng.random() * (count - 1))) % count
    for j in range(swarm.proposal.size):
        swarm.proposal[j] = swarm.positions[i, j] + swarm.earlier[a, j] - swarm.earlier[b, j]
    _accept(swarm, i, swarm.target.log_density(swarm.proposal, swarm.gradient[:0]), rng)


@kernel
def move(swarm: Swarm, first: int, last: int, rng: np.random.Generator) -> None:
    """One sweep over some particles."""
    for i in range(first, last):
        swarm.acceptance[i] = _local_move(swarm, i, rng)
        _jump(swarm, i, rng)
