"""Going uphill by L-BFGS (Nocedal and Wright 2006, algorithms 3.1 and 7.4), in any units.

Each coordinate is measured against its own `scale`: the distance over which its slope changes by 1 / scale.
For a Gaussian with independent coordinates, that is the sd.
"""

import functools

import numpy as np

from mcmckit.interface.target import Target
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.compiler.record import Record, zeros
from mcmckit.numerics.elementary import is_finite
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot

MEMORY = 12
"""How many steps shape the next one."""
PROBES = 2
"""Pairs of opposite points at which the scale is measured."""
STEEPEST = 10.0
"""The most that the log density may change over one scale, where it is too straight to have a curvature."""
MOST_RESCALINGS = 40


class Climber(Record):
    """A point, and what is known of the ground about it. A coordinate whose scale is 0 stays where it is."""

    target: Target
    has_gradient: bool
    position: Vector
    gradient: Vector
    scale: Vector
    trial: Vector
    trial_gradient: Vector
    direction: Vector
    bend: Vector
    """The root mean square change of each slope, over the probes."""
    probes: Matrix
    steps: Matrix
    """The latest steps (the book's s), in a ring."""
    changes: Matrix
    """The fall of the gradient over each step (the book's y)."""
    weights: Vector
    no_gradient: Vector
    height: float = 0.0
    step_count: int = 0
    evaluations: int = 0


@functools.lru_cache(maxsize=4)
def _probes(size: int) -> Matrix:
    """Every climb uses the same probes, so that their estimates err alike."""
    probes = np.random.default_rng(0).standard_normal((PROBES, size))
    probes /= np.sqrt(np.mean(probes**2, axis=0))
    return np.vstack([probes, -probes])


def climber_on(target: Target, has_gradient: bool) -> Climber:
    return Climber(
        target=target,
        has_gradient=has_gradient,
        probes=_probes(target.size),
        steps=np.zeros((MEMORY, target.size)),
        changes=np.zeros((MEMORY, target.size)),
        weights=np.zeros(MEMORY),
        no_gradient=np.empty(0),
        **zeros("position gradient scale trial trial_gradient direction bend", target.size),
    )


def place(climber: Climber, position: Vector, scale: Vector) -> bool:
    """Begin afresh at a position, with a first guess at the scale. False if the ground there is not finite."""
    climber.position[:], climber.scale[:], climber.step_count = position, scale, 0
    climber.height = evaluate(climber, climber.position, climber.gradient)
    return climber.height > -np.inf


def place_and_measure(climber: Climber, position: Vector) -> None:
    """Begin afresh at a position where nothing is known of the scale, and measure it if the ground is finite."""
    if place(climber, position, np.maximum(1e-3 * np.abs(position), 0.1)):
        measure(climber)


def local_scale(target: Target, position: Vector, has_gradient: bool) -> Vector:
    """About how far each coordinate can move from a position, for a sampler that has no draws to learn from yet."""
    climber = climber_on(target, has_gradient)
    place_and_measure(climber, position)
    return climber.scale


@kernel
def evaluate(climber: Climber, position: Vector, gradient: Vector) -> float:
    """The log density, or -inf unless it and its slopes are finite. A target with no gradient gets differences."""
    target, scale = climber.target, climber.scale
    height = target.log_density(position, gradient if climber.has_gradient else climber.no_gradient)
    climber.evaluations += 1
    for i in range(position.size):
        if scale[i] == 0.0:
            gradient[i] = 0.0
        elif not climber.has_gradient and is_finite(height):
            here, nudge = position[i], max(1e-4 * scale[i], 1e-14 * abs(position[i]))
            position[i] = here + nudge
            gradient[i] = (target.log_density(position, climber.no_gradient) - height) / nudge
            position[i] = here
            climber.evaluations += 1
        if not is_finite(gradient[i]):
            return -np.inf
    return height if is_finite(height) else -np.inf


@kernel
def measure(climber: Climber) -> float:
    """Fit the scale to the ground, and estimate the log of the mass about the position.

    The estimate is the evidence lower bound of a Gaussian with these sds, up to a constant.
    """
    scale, bend, log_mass = climber.scale, climber.bend, -np.inf
    for _ in range(MOST_RESCALINGS):
        finite, total = 0, 0.0
        for i in range(scale.size):
            bend[i] = 0.0
        for k in range(len(climber.probes)):
            for i in range(scale.size):
                climber.trial[i] = climber.position[i] + scale[i] * climber.probes[k, i]
            height = evaluate(climber, climber.trial, climber.trial_gradient)
            if height > -np.inf:
                finite += 1
                total += height
                for i in range(scale.size):
                    bend[i] += (scale[i] * (climber.trial_gradient[i] - climber.gradient[i])) ** 2

        log_mass, settled = total / finite if finite else -np.inf, True
        for i in range(scale.size):
            if scale[i] > 0.0:
                log_mass += np.log(scale[i])
                # Over the right scale this is 1. For a Gaussian it grows as the square of the scale.
                change = np.sqrt(bend[i] / finite) + scale[i] * abs(climber.gradient[i]) / STEEPEST
                factor = min(max(change**-0.5, 1e-3), 30.0) if finite >= PROBES else 0.1
                settled = settled and 0.4 < factor < 2.5
                scale[i] = max(scale[i] * factor, 1e-15 * abs(climber.position[i]))
        if settled:
            break
    return log_mass


@kernel
def choose_direction(climber: Climber) -> None:
    """The gradient, times the inverse curvature that the latest steps imply: the two-loop recursion."""
    direction, scale, count = climber.direction, climber.scale, climber.step_count
    oldest, length = max(count - MEMORY, 0), 1.0
    copy(climber.gradient, direction)
    for age in range(count - 1, oldest - 1, -1):
        step, change = climber.steps[age % MEMORY], climber.changes[age % MEMORY]
        weight = climber.weights[age % MEMORY] = dot(step, direction) / dot(step, change)
        spread = 0.0
        for i in range(direction.size):
            direction[i] -= weight * change[i]
            spread += (scale[i] * change[i]) ** 2
        length = dot(step, change) / spread if age == count - 1 else length
    for i in range(direction.size):
        direction[i] *= length * scale[i] ** 2
    for age in range(oldest, count):
        step, change = climber.steps[age % MEMORY], climber.changes[age % MEMORY]
        weight = climber.weights[age % MEMORY] - dot(change, direction) / dot(step, change)
        for i in range(direction.size):
            direction[i] += weight * step[i]


@kernel
def ascend(climber: Climber, iterations: int) -> bool:
    """Take some steps uphill. False once there is no higher to go."""
    position, trial, reach = climber.position, climber.trial, 1.0
    for _ in range(iterations):
        choose_direction(climber)
        slope, height = dot(climber.gradient, climber.direction), -np.inf
        if not slope > 1e-5:
            return False
        for attempt in range(31):
            if attempt == 30:
                return False
            for i in range(position.size):
                trial[i] = position[i] + reach * climber.direction[i]
            height = evaluate(climber, trial, climber.trial_gradient)
            if height > climber.height + 1e-4 * reach * slope:
                break
            # The top of the parabola through what is known.
            reach *= max(0.5 * reach * slope / (reach * slope + climber.height - height), 0.1)

        fall = slope - dot(climber.trial_gradient, climber.direction)
        if fall > 1e-6 * slope:
            row = climber.step_count % MEMORY
            for i in range(position.size):
                climber.steps[row, i] = trial[i] - position[i]
                climber.changes[row, i] = climber.gradient[i] - climber.trial_gradient[i]
            climber.step_count += 1
            reach = 1.0
        else:
            # The ground curves upwards, which says nothing of the top but that it is further on.
            reach *= 4.0
        copy(trial, position)
        copy(climber.trial_gradient, climber.gradient)
        climber.height = height
    return True
