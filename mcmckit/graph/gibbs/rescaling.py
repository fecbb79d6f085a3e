"""Recentring random effects for a nested sampler, as `graph/centring.py` describes.

The other steps change the ground, so the evidence is an average over the early sweeps of warm-up.
"""

from typing import Any

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.centring import Evidence, recentred
from mcmckit.graph.expression import Expr
from mcmckit.graph.gibbs.conditional import Conditional, get, put
from mcmckit.graph.gradient import gradient
from mcmckit.graph.tape import run
from mcmckit.graph.terms import Unknown
from mcmckit.interface.step import QuietStep
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy

LEARNING_SWEEPS = 300


class Rescaled:
    """A random effect in its new coordinates, and the two inputs that they need.

    If it is written as standard scores, its `unit` is the sd that multiplies them, and the evidence is for the product.
    """

    def __init__(self, effect: Unknown, unit: Expr) -> None:
        self.original, self.unit = effect, unit
        self.information, self.pull = (Expr(effect.value.shape, name=name) for name in ("information", "pull"))
        self.unknown = recentred(effect, Evidence(unit**2 * self.information, unit * self.pull))

    def unconstrained(self, slopes: Expr) -> Expr:
        """The effect's unconstrained value, and then some slopes in the effect as slopes in that."""
        value = self.original.value
        free = self.unit * self.original.support.unconstrain(value)
        return structure.join([free, slopes / gradient(free.sum(), [value])[0].reshape(-1)])


class LearningStep(QuietStep):
    """Averages the curvature and slope of the log likelihood in each effect. It leaves the state as it is.

    The conditional's result is that of `Rescaled.unconstrained`, and `here` keeps it for the present state.
    """

    conditional: Conditional
    information: Vector
    pull: Vector
    curvatures: Vector
    pulls: Vector
    near: Vector
    far: Vector
    here: Vector
    count: int = 0
    sweeps_left: int = LEARNING_SWEEPS

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        if self.sweeps_left <= 0:
            return
        x, far, here, there = self.near, self.far, self.here, self.conditional.result
        get(self.conditional, x)
        run(self.conditional.tape)
        copy(there, here)
        for i in range(x.size):
            far[i] = x[i] + (1e-5 * abs(x[i]) if x[i] else 1e-9)
        put(self.conditional, far)
        run(self.conditional.tape)
        put(self.conditional, x)
        for i in range(x.size):
            curvature = (here[x.size + i] - there[x.size + i]) / (there[i] - here[i])
            self.curvatures[i] += curvature
            self.pulls[i] += curvature * here[i] + here[x.size + i]
        self.count += 1
        self.sweeps_left -= 1

    def adapt(self, rng: np.random.Generator) -> None:
        if self.count and self.sweeps_left > 0:
            usable = np.isfinite(self.curvatures + self.pulls) & (self.curvatures > 0)
            self.information[:] = np.where(usable, self.curvatures / self.count, 0.0)
            self.pull[:] = np.where(usable, self.pulls / self.count, 0.0)
        self.curvatures[:] = self.pulls[:] = self.count = 0

    def end_warmup(self) -> None:
        self.sweeps_left = 0


def learning_step(conditional: Conditional, information: Vector, pull: Vector) -> LearningStep:
    """`information` and `pull` are the inputs' own places in the arena. They start from the first state."""
    names = ["curvatures", "pulls", "near", "far"]
    room: dict[str, Any] = dict(zip(names, np.zeros((len(names), information.size))))
    step = LearningStep(
        conditional=conditional, information=information, pull=pull, here=np.zeros(2 * pull.size), **room
    )
    unused = np.random.default_rng(0)
    step.step(unused)
    step.adapt(unused)
    return step
