"""A sampler for densities, run on one block of a Gibbs state."""

import numpy as np

from mcmckit.graph.gibbs.conditional import Conditional, put
from mcmckit.graph.tape import Tape, run
from mcmckit.interface.step import Nesting, QuietStep
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy

ENOUGH_OF_A_JUMP = 0.3
SHORTEST_TRIAL = 300
"""From this many sweeps on, a trial ends early if the other steps do half as well again as they need to."""


class NestedStep(Nesting):
    """`entry` maps the block's values to a position, in `entered`; `exit` maps the position in `free` back.

    The position is kept between steps, unless other steps change that map or the block's values. If the step is
    `alone` in its sweep, nothing does so after warm-up, and the density at the position is kept too.
    """

    entry: Tape
    entered: Vector
    map_changes: bool
    exit: Conditional
    free: Vector
    repeats: int
    alone: bool
    disturbed: bool = True

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        if self.disturbed:
            self.move.stale = True
            if self.map_changes:
                run(self.entry)
                copy(self.entered, self.move.position)
        for _ in range(self.repeats):
            self.move.step(rng)
        copy(self.move.position, self.free)
        run(self.exit.tape)
        put(self.exit, self.exit.result)

    def end_warmup(self) -> None:
        super().end_warmup()
        self.disturbed = not self.alone


class OnTrialStep(QuietStep):
    """A nested step that is dropped after warm-up if the other steps move its first coordinates well enough.

    `own` and `others` add up the squared jumps that each makes in them, in the present window of warm-up.
    """

    nested: NestedStep
    last: Vector
    own: Vector
    others: Vector
    active: bool = True
    sweeps: int = 0

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        if self.active:
            self.sweeps += 1
            self.nested.step(rng)
            before, after = self.nested.entered, self.nested.move.position
            for i in range(self.last.size):
                self.others[i] += (before[i] - self.last[i]) ** 2
                self.own[i] += (after[i] - before[i]) ** 2
                self.last[i] = after[i]

    def adapt(self, rng: np.random.Generator) -> None:
        if self.sweeps >= SHORTEST_TRIAL and self._is_idle(1.5 * ENOUGH_OF_A_JUMP):
            self.active = False
        self.own[:] = self.others[:] = 0

    def end_warmup(self) -> None:
        self.nested.end_warmup()
        self.active = self.active and not self._is_idle(ENOUGH_OF_A_JUMP)

    def _is_idle(self, share: float) -> bool:
        return bool((self.others > share * self.own).all())


def on_trial(nested: NestedStep, count: int) -> OnTrialStep:
    own, others = np.zeros((2, count))
    return OnTrialStep(nested=nested, last=nested.move.position[:count].copy(), own=own, others=others)
