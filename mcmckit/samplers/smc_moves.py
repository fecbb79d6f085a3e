"""The moves that spread the particles of SMC out again. Each leaves the tempered posterior invariant."""

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.elementary import is_finite
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy
from mcmckit.samplers.acceptance import accept, acceptance_probability
from mcmckit.samplers.hamiltonian import Point, draw_momentum, drift, glide
from mcmckit.samplers.metric import Metric

MOST_LEAPS = 16


class Swarm(Record):
    """The particles, with one in each row. The metric whitens them, and shapes every move."""

    target: Target
    positions: Matrix
    log_prior: Vector
    log_likelihood: Vector
    acceptance: Vector
    earlier: Matrix
    """The positions before this sweep."""
    metric: Metric
    step_size: float = 1.0
    proposal: Point
    has_gradient: bool
    no_gradient: Vector


@kernel
def evaluate(swarm: Swarm, first: int, last: int) -> None:
    """Fill in some particles' densities. Where either part is not finite, the likelihood counts as zero."""
    target = swarm.target
    for i in range(first, last):
        target.log_density(swarm.positions[i], swarm.no_gradient)
        swarm.log_prior[i] = target.log_prior
        usable = is_finite(target.log_prior + target.log_likelihood)
        swarm.log_likelihood[i] = target.log_likelihood if usable else -np.inf


@kernel
def _offer(swarm: Swarm, i: int, log_ratio: float, rng: np.random.Generator) -> float:
    """Move a particle to the proposal, just evaluated, with the Metropolis probability, and return that."""
    if accept(log_ratio, rng):
        copy(swarm.proposal.position, swarm.positions[i])
        swarm.log_prior[i], swarm.log_likelihood[i] = swarm.target.log_prior, swarm.target.log_likelihood
    return acceptance_probability(log_ratio)


@kernel
def _rise(swarm: Swarm, i: int) -> float:
    """The proposal's log density, less a particle's."""
    proposed = swarm.target.log_density(swarm.proposal.position, swarm.no_gradient)
    return proposed - swarm.log_prior[i] - swarm.target.temperature * swarm.log_likelihood[i]


@kernel
def _local_move(swarm: Swarm, i: int, rng: np.random.Generator) -> float:
    """Hamiltonian Monte Carlo, or without a gradient a random walk. Steps vary, to suit narrow places too."""
    step = swarm.step_size * np.exp(0.5 - 1.5 * rng.random() ** 2)
    copy(swarm.positions[i], swarm.proposal.position)
    if not swarm.has_gradient:
        draw_momentum(swarm.proposal, rng)
        drift(swarm.metric, swarm.proposal, step)
        return _offer(swarm, i, _rise(swarm, i), rng)
    # A quarter turn, π / 2, carries a point of a Gaussian to an independent one.
    steps = 1 + int(min((0.5 + rng.random()) * 1.5 / swarm.step_size, MOST_LEAPS * (0.5 + 0.5 * rng.random())))
    return _offer(swarm, i, glide(swarm.target, swarm.metric, swarm.proposal, step, steps, rng), rng)


@kernel
def _jump(swarm: Swarm, i: int, rng: np.random.Generator) -> None:
    """Add the difference between two other particles (ter Braak 2006), which can lead from mode to mode."""
    count = len(swarm.earlier)
    a = (i + 1 + int(rng.random() * (count - 1))) % count
    b = (i + 1 + int(rng.random() * (count - 1))) % count
    for j in range(swarm.proposal.position.size):
        swarm.proposal.position[j] = swarm.positions[i, j] + swarm.earlier[a, j] - swarm.earlier[b, j]
    _offer(swarm, i, _rise(swarm, i), rng)


@kernel
def move(swarm: Swarm, first: int, last: int, rng: np.random.Generator) -> None:
    """One sweep over some particles."""
    for i in range(first, last):
        swarm.acceptance[i] = _local_move(swarm, i, rng)
        _jump(swarm, i, rng)
