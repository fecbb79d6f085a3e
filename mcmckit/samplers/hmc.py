"""Hamiltonian Monte Carlo with trajectories of a set length (Neal 2011), for posteriors that are nearly Gaussian.

Once the metric has whitened a Gaussian, Hamilton's equations turn position into momentum in a quarter of a circle,
and the draw is independent of the last. `round_leapfrog` follows that circle exactly, in steps of any angle. So a draw
often costs one or two gradients, where NUTS takes three or seven to find the same length anew.
"""

from typing import ClassVar

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.interface.sampler import DensitySampler
from mcmckit.interface.search.climbing import local_scale
from mcmckit.interface.step import Move
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.samplers.acceptance import accept, acceptance_probability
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
from mcmckit.samplers.metric import Metric, diagonal_metric, fit_metric
from mcmckit.samplers.nuts import DIVERGENCE
from mcmckit.samplers.step_size import StepSize, learn, restart
from mcmckit.samplers.window import Window, empty_window, remember

QUARTER_TURN = np.pi / 2
DRAWS_PER_DIMENSION = 4
"""It takes this many draws per dimension to improve on a metric that came from the curvature at a peak."""
LEAST_SHARE = 0.5
"""Each trajectory takes from this share of the step size to all. Short steps get a chain out of narrow places."""


class HMC(DensitySampler):
    """Hamiltonian Monte Carlo with a dense metric, whose trajectories suit a posterior that is nearly Gaussian.

    It is exact for any posterior, but NUTS explores long tails and curved ridges better.

    Parameters
    ----------
    target_accept : float
        The mean acceptance probability that warm-up tunes the step size to.
    max_steps : int
        The largest number of steps in one trajectory.

    Examples
    --------
    >>> import mcmckit as mk
    >>> round(float(mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 4] * 10), HMC(), seed=1).mean("rate")))
    5
    """

    view: ClassVar[str] = "gradient"

    def __init__(self, target_accept: float = 0.8, max_steps: int = 64) -> None:
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
        self.target_accept, self.max_steps = target_accept, whole("max_steps", max_steps, 1)

    def move(self, target: Target, position: Vector) -> "HmcMove":
        return HmcMove(
            target=target,
            position=position,
            metric=diagonal_metric(local_scale(target, position, has_gradient=True)),
            step_size=StepSize(target_accept=self.target_accept, highest_target=self.target_accept),
            max_steps=self.max_steps,
            current=point_at(position),
            end=point_at(np.zeros(position.size)),
            window=empty_window(position.size),
        )


class HmcMove(Move):
    """HMC with its warm-up, which fits the metric to each window's latest draws and gradients."""

    target: Target
    metric: Metric
    step_size: StepSize
    max_steps: int
    current: Point
    end: Point
    window: Window
    least_window: int = 0
    steps: int = 0
    acceptance: float = 0.0
    diverging: bool = False
    tuning: bool = True
    new_metric: bool = True

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        current, end = self.current, self.end
        if self.stale or self.new_metric:
            evaluate(self.target, self.metric, current)
        self.metric.whitens = not (self.tuning and is_far_out(current))
        if self.new_metric:
            restart(self.step_size, 0.7)
        self.stale = self.new_metric = False
        angle = min(self.step_size.value * (1.0 - (1.0 - LEAST_SHARE) * rng.random()), QUARTER_TURN)
        self.steps = min(int(QUARTER_TURN / angle + rng.random()), self.max_steps)

        draw_momentum(current, rng)
        copy_point(current, end)
        for _ in range(self.steps):
            round_leapfrog(self.target, self.metric, end, 2 * np.tan(angle / 2))
            self.diverging = not energy(end) - energy(current) < DIVERGENCE
            if self.diverging:
                break
        log_ratio = -np.inf if self.diverging else energy(current) - energy(end)
        self.acceptance = acceptance_probability(log_ratio)
        if accept(log_ratio, rng):
            copy_point(end, current)
        if self.tuning:
            learn(self.step_size, self.acceptance)
            remember(self.window, current)

    @kernel
    def report(self, stats: Vector) -> None:
        stats[0], stats[1], stats[2] = self.current.log_density, energy(self.current), self.step_size.value
        stats[3], stats[4], stats[5] = self.acceptance, self.steps, self.diverging

    @property
    def stat_types(self) -> dict[str, type]:
        return dict.fromkeys(["lp", "energy", "step_size", "acceptance_rate"], float) | {
            "n_steps": int,
            "diverging": bool,
        }

    def begin_with(self, root: Matrix) -> None:
        """Take the metric of a Gaussian whose covariance is root × rootᵀ, until the draws can improve on it."""
        scale = np.linalg.norm(root, axis=1)
        axes, lengths, _ = np.linalg.svd(root / scale[:, None])
        self.metric = Metric(scale=scale, directions=axes.T, stretch=lengths - 1, along=np.zeros(scale.size))
        self.least_window = DRAWS_PER_DIMENSION * scale.size

    def adapt(self, rng: np.random.Generator) -> None:
        if self.window.count >= self.least_window:
            self.metric, self.new_metric = fit_metric(*self.window.drain(), self.metric, "dense"), True

    def end_warmup(self) -> None:
        self.step_size.value, self.tuning = np.exp(self.step_size.log_average), False
        self.window.close()
