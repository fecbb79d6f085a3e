"""`solve_ode`: a differential equation as an expression."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.called import Backwards, Called
from mcmckit.graph.expression import Expr, Operand, as_expr, in_order
from mcmckit.graph.loops.body import Body, stand_in
from mcmckit.graph.loops.dormand_prince import STAGES, SolverRoutine
from mcmckit.graph.loops.switches import switches_of
from mcmckit.graph.replay import replayable
from mcmckit.graph.tape import Routine
from mcmckit.numerics.compiler.record import zeros
from mcmckit.numerics.memory import require_memory

MOST_STEPS = 20_000
"""A solve fails after this many tries at a step, plus two more for each time that is wanted."""
LONGEST_DRIVEN_STEP = 0.02
"""As a share of the time solved for, where the slope depends on time. A longer step could pass over a smooth pulse."""


@dataclass(eq=False)
class Solution(Called):
    """The states at `count` times. The argument is what the body captured, the first state, the start and the times."""

    body: Body
    count: int
    tolerance: float
    longest_step: float

    def __post_init__(self) -> None:
        self.size = self.count * self.body.active[0].size

    def routine(self) -> Routine:
        shared, size, steps = self.body.captured.size, self.body.active[0].size, MOST_STEPS + 2 * self.count
        require_memory(8.0 * STAGES * steps * size, "The steps of this differential equation")
        given = np.full(shared + size + 1 + self.count, np.nan)
        return SolverRoutine(
            body=self.body.subroutine(),
            tolerance=self.tolerance,
            longest_step=self.longest_step,
            settings=np.zeros((self.body.output.size - size) // 2),
            step_switches=np.zeros(steps, int),
            given=given,
            initial=given[shared : shared + size],
            times=given[shared + size :],
            steps_before=np.zeros(1 + self.count, int),
            points=np.zeros((steps, STAGES, size)),
            slopes=np.zeros((STAGES, size)),
            **zeros("solution solution_slopes", 1 + self.count, size),
            **zeros("step_starts step_sizes", steps),
            **zeros("peak adjoint", size),
        )

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        return Backwards(self, node.arguments[0].size)(node.arguments[0], adjoint)


def solve_ode(
    slope: Callable[[Expr, Expr], Operand],
    initial: Operand,
    times: Operand,
    start: Operand = 0.0,
    tolerance: float = 1e-6,
) -> Expr:
    """The solution of dx/dt = slope(t, x), as an array (time, state). It has gradients, so NUTS can fit it.

    Where the solution is not finite, or needs more than 20,000 steps as a stiff one may, the result is NaN. A sampler
    rejects such a point, and the fit reports how often that happened.

    Parameters
    ----------
    slope : callable
        `slope(t, x)` gives an expression, or a list of them, with the shape of the state. It may use any unknown.
        An input that switches, such as `(t > onset) & (t < onset + 5)` or `current[mk.floor(t / dt)]`, is followed
        exactly however brief it is, and its times may be unknown.
    initial : array or expression
        The state at `start`. If it is a scalar, the result is a vector.
    times : array or expression
        In increasing order, and none before `start`. Repeats are allowed. Steps end on each of them, so include the
        time of any smooth pulse that lasts less than 1% of the whole.
    start : float or expression
    tolerance : float
        The error that each step may make, as a share of each element's size. An element that has fallen below 1e-4 of
        its peak is held to the error that it was allowed there.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.solve_ode(lambda t, x: [x[1], -x[0]], [0, 1], times=[1, 2]).value.round(4)
    array([[ 0.8415,  0.5403],
           [ 0.9093, -0.4161]])
    """
    initial, times, start = as_expr(initial, "initial"), as_expr(times, "times"), as_expr(start, "start")
    time, state = Expr((), name="a value inside a loop"), stand_in(initial)
    return _solved(as_expr(slope(time, state), "The slope"), time, state, initial, times, start, tolerance)


@replayable
def _solved(output: Expr, time: Expr, state: Expr, initial: Expr, times: Expr, start: Expr, tolerance: float) -> Expr:
    if times.ndim != 1 or not times.size or start.shape or not initial.size:
        raise ValueError("mk.solve_ode needs an initial state, a vector of times, and one number for the start.")
    known = np.concatenate([part.value.ravel() if part.is_constant else [] for part in (start, times)])
    if not (np.isfinite(known).all() and (np.diff(known) >= 0).all()):
        raise ValueError("The times of mk.solve_ode must be finite, in increasing order, and none before `start`.")
    if not 1e-14 <= tolerance <= 0.1:
        raise ValueError(f"tolerance must be from 1e-14 to 0.1, not {tolerance!r}.")
    if output.shape != state.shape and not output.size == state.size == 1:
        raise ValueError(f"slope(t, x) must have the state's shape, {state.shape}, and not {output.shape}.")
    settings, margins = switches_of(output, time, state)
    body = (
        Body([state, time], [], structure.join([output, *settings, *margins]))
        if settings
        else Body([state], [time], output)
    )
    longest_step = LONGEST_DRIVEN_STEP if time in set(in_order([output])) else 1.0
    solution = Solution(body, times.size, float(tolerance), longest_step)
    return solution(structure.join([body.captured, initial, start, times])).reshape(times.size, *state.shape)
