"""`StepCounts`: spike counts whose rate jumps once in each trial."""

import functools
from typing import Any, ClassVar

import numpy as np

from mcmckit.graph.distributions.domains import NonNegative, Positive, Probability
from mcmckit.graph.distributions.sequences import Compiled
from mcmckit.graph.expression import Expr, Operand
from mcmckit.latent.likelihood import likelihood_fields
from mcmckit.models.spikes.counts import SpikeCounts
from mcmckit.models.spikes.step_kernels import DOWN, INITIAL, PADDING, UP, MarginalSteps, StepArguments
from mcmckit.models.spikes.step_paths import DrawSteps, GivenSteps, StepProcess
from mcmckit.models.spikes.step_times import step_times_for
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.compiler.record import zeros

RATES = ("rate_initial", "rate_down", "rate_up")


class StepCounts(SpikeCounts):
    """Spike counts whose rate steps once in each trial, up or down, at a random time. The step is summed out.

    The data are counts (bin,) or (bin, unit), with the trials end to end, and each trial is an observation. Any
    argument may have a value for each trial, so it may depend on a condition, a covariate or the cell.

    Parameters
    ----------
    rate_initial, rate_down, rate_up : scalar or (trial,); with several units, (unit,) or (trial, unit)
        In spikes/s. Units that are recorded together share each trial's step.
    p_up : scalar or (trial,)
        The probability that the step is up.
    step_mean, step_shape : scalar or (trial,)
        The mean time of the step in seconds, and the shape of its bin's negative binomial distribution.
    lengths : list of int
        Each trial's number of bins.
    bin_width : float
        In seconds.
    history : (lag,) or (unit, lag), optional
        A spike that came so many bins earlier multiplies the rate by the exponential of this.
    before : (trial, bin) or (trial, bin, unit), optional
        The counts just before each trial, for the history filter. By default, zeros.

    Examples
    --------
    >>> import mcmckit as mk
    >>> rates = {"rate_initial": 30, "rate_down": 10, "rate_up": 90}
    >>> steps = mk.StepCounts(**rates, p_up=[0.9, 0.1], step_mean=0.02, step_shape=2, lengths=[4, 3], bin_width=0.01)
    >>> steps.log_density([0, 0, 1, 2, 1, 0, 0]).value.round(2)
    array([-4.2 , -2.08])
    """

    per_unit: ClassVar[tuple[str, ...]] = RATES
    rate_initial: NonNegative
    rate_down: NonNegative
    rate_up: NonNegative
    p_up: Probability
    step_mean: Positive
    step_shape: Positive

    def compiled(self, x: Expr) -> Compiled:
        rates, rate_group = self.grouped(list(RATES), x.shape)
        times, timing = self.grouped(["step_mean", "step_shape"], x.shape)
        shapes = self.grouped(["step_shape"], x.shape)[0]["step_shape"]
        arguments = rates | {
            "p_up": self.for_trials("p_up", x.shape),
            "step_mean": times["step_mean"] / self.bin_width,
            "step_shape": shapes if shapes.size == 1 else times["step_shape"],
            "exposure": self.exposure(x),
        }
        sizes = {name: argument.shape for name, argument in arguments.items()}
        return functools.partial(self._likelihood, x, sizes, rate_group, timing), arguments

    def _likelihood(
        self, x: Expr, sizes: dict[str, Shape], rate_group: Array, timing: Array, kind: Any = MarginalSteps, **more: Any
    ) -> Any:
        fields, starts = likelihood_fields(StepArguments, sizes, len(timing)), self.starts(x.shape)
        firsts = np.flatnonzero(np.diff(rate_group, prepend=-1))
        return kind(
            data=self.data_for(x, fields),
            times=step_times_for(np.diff(starts), timing, sizes["step_shape"][0]),
            timing=timing,
            stretches=np.column_stack([starts[firsts], starts[[*firsts[1:], -1]], rate_group[firsts]]),
            chance=np.zeros(2 * np.diff(starts).max() + PADDING),
            **zeros("score occupancy", 3, len(x)),
            **fields,
            **more,
        )

    def with_paths(self, x: Expr) -> tuple[StepProcess, dict[str, Expr]]:
        make, arguments = self.compiled(x)
        model = make(kind=GivenSteps, paths=np.zeros((1, len(x))))
        return StepProcess(starts=model.data.starts, paths=model.paths, model=model), arguments

    def prior_path(self, shape: Shape, rng: np.random.Generator) -> Array:
        p_up, mean, size = (self.for_trials(name, shape).value for name in ("p_up", "step_mean", "step_shape"))
        step = rng.poisson(np.minimum(rng.gamma(size, mean / self.bin_width / size), 1e15))
        state, trial = np.where(rng.random(len(p_up)) < p_up, UP, DOWN), self.bin_trials(shape)
        return np.where(np.arange(shape[0]) - self.starts(shape)[trial] < step[trial], INITIAL, state[trial])

    def draw_path(self, y: Operand, rng: np.random.Generator) -> Array:
        process = self.process(y)
        DrawSteps(model=process.model).step(rng)
        return process.paths[0].astype(int)

    def rates(self, path: Array, shape: Shape) -> Array:
        rates = np.array([self.for_trials(name, shape).value for name in RATES])
        return rates[path.astype(int), self.bin_trials(shape)]

    def states(self, path: Array) -> Array:
        return (path == UP).astype(int) - (path == DOWN)

    def state_probabilities(self, y: Operand) -> Array:
        """The probability (bin, state) of being before the step, down, or up, for known arguments."""
        return np.maximum(self.evaluated(y, differentiate=True).occupancy.T, 0)
