"""Hamiltonian dynamics, in the coordinates that a metric has whitened. There the mass is the identity."""

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.compiler.record import Record, zeros
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot
from mcmckit.samplers.metric import Metric, stretch


class Point(Record):
    """A point of a trajectory. `force` is the gradient in whitened coordinates, as the momentum is."""

    position: Vector
    momentum: Vector
    gradient: Vector
    force: Vector
    velocity: Vector
    log_density: float = 0.0


def point_at(position: Vector) -> Point:
    return Point(position=position, **zeros("momentum gradient force velocity", position.size))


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
def kick(point: Point, time: float) -> None:
    for i in range(point.momentum.size):
        point.momentum[i] += time * point.force[i]


@kernel
def drift(metric: Metric, point: Point, time: float) -> None:
    copy(point.momentum, point.velocity)
    stretch(metric, point.velocity)
    for i in range(point.position.size):
        point.position[i] += time * metric.scale[i] * point.velocity[i]


@kernel
def _kick_drift_kick(target: Target, metric: Metric, point: Point, kick_time: float, drift_time: float) -> None:
    kick(point, 0.5 * kick_time)
    drift(metric, point, drift_time)
    evaluate(target, metric, point)
    kick(point, 0.5 * kick_time)


@kernel
def leapfrog(target: Target, metric: Metric, point: Point, step_size: float) -> None:
    """Half a kick, a drift, and half a kick."""
    _kick_drift_kick(target, metric, point, step_size, step_size)


@kernel
def round_leapfrog(target: Target, metric: Metric, point: Point, step_size: float) -> None:
    """A leapfrog whose drift is shortened, so that a standard Gaussian's energy is kept exactly at any step size.

    It then turns position into momentum by the angle 2 atan(step_size / 2), where plain steps would trace an ellipse.
    So the error in the energy comes only from what the metric has not whitened.
    """
    shortening = 1 + step_size * step_size / 4 if metric.whitens else 1.0
    _kick_drift_kick(target, metric, point, step_size, step_size / shortening)


@kernel
def is_far_out(point: Point) -> bool:
    """Whether the force is far stronger than a standard Gaussian's, as it is while a chain falls from a poor start.

    A shortened drift would misjudge all the energy that such a fall releases, so warm-up then takes plain steps.
    """
    return dot(point.force, point.force) > 4 * (point.force.size + 10)


@kernel
def glide(
    target: Target, metric: Metric, point: Point, step_size: float, steps: int, rng: np.random.Generator
) -> float:
    """Follow a fresh momentum for so many steps, and return the log ratio for Metropolis's test of where that ends."""
    evaluate(target, metric, point)
    draw_momentum(point, rng)
    before = energy(point)
    for _ in range(steps):
        leapfrog(target, metric, point, step_size)
        if not abs(point.log_density) < np.inf:
            break
    return before - energy(point)
