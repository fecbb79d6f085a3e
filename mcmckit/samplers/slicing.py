"""Slice sampling (Neal 2003), one coordinate at a time.

Draw a level under the density at the current point. Step an interval out until both its ends are below that
level, then draw from it, shrinking it after each miss. It needs no gradient, and its tuning hardly matters.

`begin` and `hear` are the step. The caller evaluates the density at each `trial` point in between, so that Gibbs can
step many independent elements with one run of its tape.
"""

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.interface.sampler import DensitySampler
from mcmckit.interface.step import Move
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.compiler.record import Record, zeros
from mcmckit.numerics.jit import kernel

MOST_STEPS_OUT = 10
MOST_SHRINKS = 200


class Slices(Record):
    """For each element: where it started, its level and interval, and how many more tries it has at each stage."""

    most_steps: int
    width: Vector
    start: Vector
    level: Vector
    left: Vector
    right: Vector
    trial: Vector
    steps_left: Vector
    steps_right: Vector
    shrinks: Vector


def slices_of(width: Vector, most_steps: int = MOST_STEPS_OUT) -> Slices:
    state = zeros("start level left right trial steps_left steps_right shrinks", width.size)
    return Slices(most_steps=most_steps, width=width, **state)


@kernel
def begin(slices: Slices, i: int, start: float, log_density: float, rng: np.random.Generator) -> None:
    """Draw the level, and place an interval at random about the start."""
    slices.start[i], slices.level[i] = start, log_density - rng.standard_exponential()
    slices.left[i] = start - rng.random() * slices.width[i]
    slices.right[i] = slices.left[i] + slices.width[i]
    slices.steps_left[i] = np.floor(rng.random() * slices.most_steps)
    slices.steps_right[i] = slices.most_steps - 1 - slices.steps_left[i]
    slices.shrinks[i] = MOST_SHRINKS
    _choose_trial(slices, i, rng)


@kernel
def _choose_trial(slices: Slices, i: int, rng: np.random.Generator) -> None:
    if slices.steps_left[i] > 0:
        slices.trial[i] = slices.left[i]
    elif slices.steps_right[i] > 0:
        slices.trial[i] = slices.right[i]
    elif slices.shrinks[i] > 1:
        slices.trial[i] = slices.left[i] + rng.random() * (slices.right[i] - slices.left[i])
    else:
        slices.trial[i] = slices.start[i]


@kernel
def hear(slices: Slices, i: int, log_density: float, rng: np.random.Generator) -> bool:
    """Take the log density at the trial point. True if there is another to try; if not, this one is the draw."""
    inside = slices.level[i] < log_density < np.inf
    if slices.steps_left[i] > 0:  # Stepping out: the paper's figure 3.
        slices.left[i] -= inside * slices.width[i]
        slices.steps_left[i] = inside * (slices.steps_left[i] - 1)
    elif slices.steps_right[i] > 0:
        slices.right[i] += inside * slices.width[i]
        slices.steps_right[i] = inside * (slices.steps_right[i] - 1)
    elif inside or slices.shrinks[i] <= 1:
        slices.shrinks[i] = 0
        return False
    else:  # Shrinkage: figure 5.
        (slices.left if slices.trial[i] < slices.start[i] else slices.right)[i] = slices.trial[i]
        slices.shrinks[i] -= 1
    _choose_trial(slices, i, rng)
    return True


@kernel
def tune(slices: Slices, i: int) -> None:
    """Let the width follow the mean jump."""
    slices.width[i] += 0.05 * (4.0 * abs(slices.trial[i] - slices.start[i]) - slices.width[i])


class Slice(DensitySampler):
    """Slice sampling. Inside `Gibbs`, all the independent elements of an array move at once.

    Examples
    --------
    >>> import mcmckit as mk
    >>> g = mk.Graph()
    >>> _ = g.observe("y", mk.Poisson(rate=mk.exp(g.param("b", mk.Normal(mean=0, sd=5)))), [4, 7])
    >>> print(mk.Gibbs(rest=Slice()).explain(g))
    b: slice sampling, as no conjugate form was found
    """

    def move(self, target: Target, position: Vector) -> "SliceMove":
        return slice_move(target, position, position.size)


def first_width(values: Vector) -> Vector:
    """A width to begin with. It must not vanish when added to a huge value, or it could never grow."""
    return np.maximum(1e-6 * abs(values), 1.0)


def slice_move(target: Target, position: Vector, count: int) -> "SliceMove":
    """A step on the first `count` coordinates."""
    return SliceMove(
        target=target, position=position, slices=slices_of(first_width(position[:count])), no_gradient=np.empty(0)
    )


class SliceMove(Move):
    """A slice step on each coordinate in turn."""

    target: Target
    slices: Slices
    no_gradient: Vector
    tuning: bool = True

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        log_density = self.target.log_density(self.position, self.no_gradient)
        for i in range(self.slices.width.size):
            begin(self.slices, i, self.position[i], log_density, rng)
            searching = True
            while searching:
                self.position[i] = self.slices.trial[i]
                log_density = self.target.log_density(self.position, self.no_gradient)
                searching = hear(self.slices, i, log_density, rng)
            if self.tuning:
                tune(self.slices, i)

    @kernel
    def report(self, stats: Vector) -> None:
        pass

    def end_warmup(self) -> None:
        self.tuning = False
