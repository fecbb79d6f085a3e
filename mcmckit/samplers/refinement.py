"""Shorter steps where the posterior is narrow (WALNUTS: Bou-Rabee, Carpenter, Kleppe and Liu, arXiv 2506.18746).

One step size can't suit both the mouth and the neck of a funnel. So a step over which the energy does not hold is
made again as two half steps, then four quarters, and so on. That leaves the posterior as it is, provided that the
way back would be divided in the same way. Where the plain step holds, none of this costs a gradient.
"""

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.jit import kernel
from mcmckit.samplers.hamiltonian import Point, copy_point, energy, round_leapfrog
from mcmckit.samplers.metric import Metric

TOLERANCE = 3.0
"""The most that the energy may vary within one step: the paper's δ."""
MOST_HALVINGS = 7
NONE_HOLDS = -1


class Stepper(Record):
    """`gradients` counts the leapfrog steps made, and `halvings` is how often the latest step was halved."""

    target: Target
    metric: Metric
    before: Point
    back: Point
    most_halvings: int = 0
    halvings: int = 0
    gradients: int = 0


@kernel
def advance(stepper: Stepper, point: Point, step_size: float) -> bool:
    """Move a point by one step. False if the same rule would not bring it back, so that the step must not be used."""
    most = stepper.most_halvings
    copy_point(point, stepper.before)
    stepper.halvings = 0
    if holds(stepper, point, step_size, 0) or most == 0:
        return True
    halvings = stepper.halvings = fewest_halvings(stepper, stepper.before, point, step_size, 1, most)
    if halvings == NONE_HOLDS:
        # As at a jump in the density. The plain step stands, and its energy decides what becomes of it.
        copy_point(stepper.before, point)
        holds(stepper, point, step_size, 0)
        return fewest_halvings(stepper, point, stepper.back, -step_size, 1, most) == NONE_HOLDS
    return fewest_halvings(stepper, point, stepper.back, -step_size, 0, halvings - 1) == NONE_HOLDS


@kernel
def fewest_halvings(stepper: Stepper, start: Point, end: Point, step_size: float, least: int, most: int) -> int:
    """The fewest halvings in a range with which a step from `start` holds. It then arrives at `end`."""
    for halvings in range(least, most + 1):
        copy_point(start, end)
        if holds(stepper, end, step_size, halvings):
            return halvings
    return NONE_HOLDS


@kernel
def holds(stepper: Stepper, point: Point, step_size: float, halvings: int) -> bool:
    """Make a step in 2**halvings parts, and give up as soon as the energy strays."""
    parts = 1 << halvings
    lowest = highest = energy(point)
    for _ in range(parts):
        round_leapfrog(stepper.target, stepper.metric, point, step_size / parts)
        stepper.gradients += 1
        level = energy(point)
        lowest, highest = min(lowest, level), max(highest, level)
        if not (highest - lowest <= TOLERANCE and highest < np.inf):
            return False
    return True
