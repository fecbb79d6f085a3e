"""The No-U-Turn Sampler (Hoffman and Gelman 2014), with multinomial sampling (Betancourt 2017).

Give the current point a random momentum, and follow Hamilton's equations. Double the trajectory, forwards
or backwards at random, until it turns back on itself. The next draw is one of its points, each weighted
by exp(-energy). `step_size` is the papers' ε and `depth` their j.
"""

from typing import ClassVar

import numpy as np

from mcmckit.interface.density import Density, Target
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import DensitySampler
from mcmckit.interface.search.climbing import local_scale
from mcmckit.interface.step import Move
from mcmckit.numerics.arrays import Vector
from mcmckit.numerics.jit import kernel
from mcmckit.samplers.hamiltonian import (
    Point,
    copy_point,
    draw_momentum,
    energy,
    evaluate,
    is_far_out,
    point_at,
    round_leapfrog,
)
from mcmckit.samplers.metric import diagonal_metric, fit_metric, has_settled
from mcmckit.samplers.refinement import MOST_HALVINGS, Stepper, advance
from mcmckit.samplers.step_size import SETTLED, StepSize, heed_divergence, learn, restart
from mcmckit.samplers.u_turn import Stretches, empty_stack, merge_turns, push, reverse
from mcmckit.samplers.window import Window, empty_window, remember

DIVERGENCE = 1000.0
"""A rise in energy that shows the integrator has left the true trajectory for good."""
FIRST_DEPTH = 6
"""The depth limit in the first warm-up window. It grows by one a window, as the metric improves."""
USUAL_ACCEPTANCE = 0.85
LARGEST_STEP = 1.5
"""It turns a Gaussian's orbit by 74 degrees, so that three steps make a U-turn. Longer ones would save no gradient."""
TRUSTED_WINDOWS = 4
"""Before so many windows, a divergence may be the fault of a rough metric."""


class NUTS(DensitySampler):
    """The No-U-Turn Sampler, for any model with a gradient.

    Parameters
    ----------
    target_accept : float, optional
        The mean acceptance probability that warm-up tunes the step size to. Raise it against divergences.
        By default it is 0.85, and rises towards 0.95 with each divergence late in warm-up.
    max_depth : int
        A trajectory has at most 2**max_depth - 1 steps.
    metric : {"auto", "diagonal", "dense"}
        "auto" corrects for those correlations that the warm-up shows clearly: none, a few or all.
    recentre : bool
        Whether to move a hierarchy's effects in coordinates that have no funnel. The model stays the same.
    refine : bool
        Whether to divide a step where the posterior is too narrow for it.

    Examples
    --------
    >>> NUTS(target_accept=0.95)
    NUTS(target_accept=0.95, max_depth=10, metric='auto', recentre=True, refine=True)
    """

    view: ClassVar[str] = "gradient"

    def __init__(
        self,
        target_accept: float | None = None,
        max_depth: int = 10,
        metric: str = "auto",
        recentre: bool = True,
        refine: bool = True,
    ) -> None:
        if target_accept is not None and not 0 < target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
        if max_depth not in range(1, 21):
            raise ValueError(f"max_depth must be a whole number from 1 to 20, not {max_depth!r}.")
        if metric not in ("auto", "diagonal", "dense"):
            raise ValueError(f"metric must be 'auto', 'diagonal' or 'dense', not {metric!r}.")
        self.target_accept, self.max_depth, self.metric = target_accept, int(max_depth), metric
        self.recentre, self.refine = bool(recentre), bool(refine)

    def view_of(self, model: Model) -> Density:
        return model.density().recentred() if self.recentre else model.density()

    def move(self, target: Target, position: Vector) -> "NutsMove":
        size = position.size
        current, forward, backward, candidate, before, back = (point_at(x) for x in [position, *np.zeros((5, size))])
        metric = diagonal_metric(local_scale(target, position, has_gradient=True))
        usual, highest = self.target_accept or USUAL_ACCEPTANCE, self.target_accept or 0.95
        return NutsMove(
            _settings=self,
            refine=self.refine,
            position=position,
            stepper=Stepper(target=target, metric=metric, before=before, back=back),
            step_size=StepSize(target_accept=usual, highest_target=highest, largest=LARGEST_STEP),
            depth_limit=min(FIRST_DEPTH, self.max_depth),
            current=current,
            forward=forward,
            backward=backward,
            candidate=candidate,
            stack=empty_stack(self.max_depth, size),
            window=empty_window(size),
        )


class Trajectory(Move):
    """The state of NUTS. Weights are exp(-energy), as multiples of the largest so far."""

    stepper: Stepper
    step_size: StepSize
    depth_limit: int
    current: Point
    forward: Point
    backward: Point
    candidate: Point
    stack: Stretches
    start_energy: float = 0.0
    least_energy: float = 0.0
    old_weight: float = 0.0
    new_weight: float = 0.0
    depth: int = 0
    steps: int = 0
    acceptance: float = 0.0
    diverging: bool = False
    halted: bool = False


@kernel
def transition(path: Trajectory, rng: np.random.Generator) -> None:
    """Replace the current point by the next draw."""
    draw_momentum(path.current, rng)
    copy_point(path.current, path.forward)
    copy_point(path.current, path.backward)
    path.start_energy = path.least_energy = energy(path.current)
    path.old_weight, path.acceptance = 1.0, 0.0
    path.depth = path.steps = path.stack.height = path.stepper.gradients = 0
    path.diverging = False
    push(path.stack, path.current.momentum)

    going_forward = True
    while path.depth < path.depth_limit:
        if rng.random() < 0.5:
            going_forward = not going_forward
            reverse(path.stack)
        if not double(path, going_forward, rng):
            break
        path.depth += 1
        # Favouring the new half over the old one carries the chain further, and keeps detailed balance.
        if rng.random() * path.old_weight < path.new_weight:
            copy_point(path.candidate, path.current)
        path.old_weight += path.new_weight
        if merge_turns(path.stack):
            break
    path.acceptance /= path.steps


@kernel
def double(path: Trajectory, going_forward: bool, rng: np.random.Generator) -> bool:
    """Add 2**depth points at one end and choose a candidate among them. False if they diverge or turn."""
    end = path.forward if going_forward else path.backward
    step_size = path.step_size.value if going_forward else -path.step_size.value
    path.new_weight = 0.0
    for count in range(1, (1 << path.depth) + 1):
        reversible = advance(path.stepper, end, step_size)
        path.steps += 1
        level = energy(end)
        path.diverging = not level - path.start_energy < DIVERGENCE
        if path.diverging or path.halted or not reversible:
            return False

        if level < path.least_energy:
            rescale = np.exp(level - path.least_energy)
            path.old_weight *= rescale
            path.new_weight *= rescale
            path.least_energy = level
        weight = np.exp(path.least_energy - level)
        path.new_weight += weight
        # A step that had to be divided counts as refused, so that tuning keeps such steps rare.
        if path.stepper.halvings == 0:
            path.acceptance += 1.0 if level < path.start_energy else np.exp(path.start_energy - level)
        if count == 1 or rng.random() * path.new_weight < weight:
            copy_point(end, path.candidate)

        # Each factor of two in the count completes one subtree of the papers' binary tree.
        push(path.stack, end.momentum)
        while count % 2 == 0:
            if merge_turns(path.stack):
                return False
            count //= 2
    return True


@kernel
def find_step_size(path: Trajectory, rng: np.random.Generator) -> float:
    """Double or halve the step until one step's acceptance crosses a half (the paper's algorithm 4)."""
    step_size, growing = path.step_size.value, False
    draw_momentum(path.current, rng)
    for attempt in range(200):
        copy_point(path.current, path.forward)
        round_leapfrog(path.stepper.target, path.stepper.metric, path.forward, step_size)
        accepted = energy(path.forward) - energy(path.current) < np.log(2.0)
        growing = accepted if attempt == 0 else growing
        if accepted != growing or path.halted or (growing and step_size > LARGEST_STEP):
            break
        step_size *= 2.0 if growing else 0.5
    return 0.5 * step_size if growing else step_size


class NutsMove(Trajectory):
    """NUTS with its warm-up, which refits the metric after each window."""

    _settings: NUTS
    refine: bool
    window: Window
    window_steps: int = 0
    windows: int = 0
    last_length: float = np.inf
    settled: bool = False
    tuning: bool = True
    new_metric: bool = True

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        if self.stale or self.new_metric:
            evaluate(self.stepper.target, self.stepper.metric, self.current)
        self.stepper.metric.whitens = not (self.tuning and is_far_out(self.current))
        if self.new_metric:
            restart(self.step_size, find_step_size(self, rng))
        self.stale = self.new_metric = False
        # While the step size still swings, dividing steps would only waste gradients.
        trusted = self.settled or self.windows >= TRUSTED_WINDOWS
        refining = self.refine and (not self.tuning or (trusted and self.step_size.count > SETTLED))
        self.stepper.most_halvings = MOST_HALVINGS if refining else 0
        transition(self, rng)
        if self.tuning:
            if self.diverging and trusted:
                heed_divergence(self.step_size)
            learn(self.step_size, self.acceptance)
            remember(self.window, self.current)
            self.window_steps += self.steps

    @kernel
    def report(self, stats: Vector) -> None:
        stats[0], stats[1], stats[2] = self.current.log_density, energy(self.current), self.step_size.value
        stats[3], stats[4], stats[5] = self.acceptance, self.depth, self.stepper.gradients
        stats[6], stats[7] = self.diverging, self.depth == self.depth_limit

    @property
    def stat_types(self) -> dict[str, type]:
        floats = dict.fromkeys(["lp", "energy", "step_size", "acceptance_rate"], float)
        return floats | {"tree_depth": int, "n_steps": int, "diverging": bool, "reached_max_treedepth": bool}

    def adapt(self, rng: np.random.Generator) -> None:
        length = self.window_steps / max(self.window.count, 1)
        draws, gradients = self.window.drain()
        self.stepper.metric = fit_metric(
            draws, gradients, self.stepper.metric, self._settings.metric, self.stepper.target
        )
        self.settled, self.last_length = has_settled(draws, length, self.last_length, self.depth_limit), length
        self.step_size.value = 1.0
        self.depth_limit = min(self.depth_limit + 1, self._settings.max_depth)
        self.window_steps = 0
        self.windows, self.new_metric = self.windows + 1, True

    @property
    def is_settled(self) -> bool:
        return self.settled

    def end_warmup(self) -> None:
        self.step_size.value = np.exp(self.step_size.log_average)
        self.depth_limit, self.tuning = self._settings.max_depth, False
        self.window.close()

    def halt(self) -> None:
        self.halted = True
