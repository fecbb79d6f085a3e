"""Hamiltonian dynamics, in the coordinates that a metric has whitened. There the mass is the identity."""

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import dot
from mcmckit.numerics.record import Record
from mcmckit.samplers.metric import Metric, stretch


class Point(Record):
    """A point of a trajectory. `force` is the gradient in whitened coordinates, as the momentum is."""

    position: Vector
    momentum: Vector
    gradient: Vector
    force: Vector
    log_density: float = 0.0


def point_at(position: Vector) -> Point:
    momentum, gradient, force = np.zeros((3, position.size))
    return Point(position=position, momentum=momentum, gradient=gradient, force=force)


@kernel
def copy_point(source: Point, point: Point) -> None:
    for i in range(point.position.size):
        point.position[i] = source.position[i]
        point.momentum[i] = source.momentum[i]
        point.gradient[i] = source.gradient[i]
        point.force[i] = source.force[i]
    point.log_density = source.log_density


@kernel
def energy(point: Point) -> float:
    """The Hamiltonian. A point whose density or gradient is not finite has infinite energy."""
    total = 0.5 * dot(point.momentum, point.momentum) - point.log_density
    return total if abs(total) < np.inf else np.inf


@kernel
def evaluate(target: Target, metric: Metric, point: Point) -> None:
    """Bring the density, gradient and force up to date with the position."""
    point.log_density = target.log_density(point.position, point.gradient)
    for i in range(point.force.size):
        point.force[i] = metric.scale[i] * point.gradient[i]
    stretch(metric, point.force)


@kernel
def draw_momentum(point: Point, rng: np.random.Generator) -> None:
    for i in range(point.momentum.size):
        point.momentum[i] = rng.standard_normal()


@kernel
def leapfrog(target: Target, metric: Metric, point: Point, step_size: float) -> None:
    """Half a kick, a drift, and half a kick."""
    # The force is spent after the first kick, so its array holds the velocity until `evaluate` refills it.
    momentum, velocity = point.momentum, point.force
    for i in range(momentum.size):
        momentum[i] += 0.5 * step_size * point.force[i]
        velocity[i] = momentum[i]
    stretch(metric, velocity)
    for i in range(momentum.size):
        point.position[i] += step_size * metric.scale[i] * velocity[i]
    evaluate(target, metric, point)
    for i in range(momentum.size):
        momentum[i] += 0.5 * step_size * point.force[i]
