"""The stepping model with its steps as unknowns: for Gibbs sampling, and for particle methods.

A path holds each bin's state: 0 before the step, then 1 (down) or 2 (up).
"""

import numpy as np

from mcmckit.interface.latent_path import Process
from mcmckit.interface.step import QuietStep
from mcmckit.models.spikes.step_kernels import (
    DOWN,
    INITIAL,
    LEAST_RATE,
    UP,
    StepLikelihood,
    differentiate,
    log_survival,
    score_bins,
    set_parameters,
    weigh_steps,
)
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel


class GivenSteps(StepLikelihood):
    """The joint density of the counts and of the steps in `paths`."""

    paths: Matrix

    @kernel
    def log_density(self, position: Vector, gradient: Vector) -> float:
        data, total = self.data, 0.0
        set_parameters(self, position)
        score_bins(self)
        for trial in range(data.condition.size):
            c, first, end = data.condition[trial], data.starts[trial], data.starts[trial + 1]
            previous, self.total[trial] = INITIAL, 1.0
            for t in range(first, end):
                state = int(self.paths[0, t])
                total += self.state[state, t] + data.constant[t]
                self.step[DOWN, t] = self.step[UP, t] = 0.0
                if state != previous:
                    p_up = self.values.p_up[c]
                    total += self.times.log_mass[c, t - first] + np.log(p_up if state == UP else 1.0 - p_up)
                    self.step[state, t] = 1.0
                previous = state
            if previous == INITIAL:
                total += log_survival(self.times, c, end - first)
        if gradient.size:
            differentiate(self, gradient)
        return total


class DrawSteps(QuietStep):
    """Draw each trial's step from its exact posterior, given the parameters."""

    model: GivenSteps

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        model, starts = self.model, self.model.data.starts
        weigh_steps(model)
        for trial in range(starts.size - 1):
            remaining, state = rng.random() * model.total[trial], INITIAL
            for t in range(starts[trial], starts[trial + 1]):
                for direction in (DOWN, UP):
                    remaining -= model.step[direction, t]
                    if state == INITIAL and remaining < 0.0:
                        state = direction
                model.paths[0, t] = state


class StepProcess(Process):
    """The steps as a Markov chain, whose chance of stepping changes with time."""

    model: GivenSteps

    @kernel
    def begin(self, sequence: int, particles: Matrix, rng: np.random.Generator) -> None:
        for i in range(particles.shape[1]):
            particles[0, i] = INITIAL
        self.move(sequence, 0, particles, rng)

    @kernel
    def move(self, sequence: int, time: int, particles: Matrix, rng: np.random.Generator) -> None:
        c = self.model.data.condition[sequence]
        hazard = 1.0 / self.model.times.inverse_hazard[c, time]
        for i in range(particles.shape[1]):
            if particles[0, i] == INITIAL and rng.random() < hazard:
                particles[0, i] = UP if rng.random() < self.model.values.p_up[c] else DOWN

    @kernel
    def log_move(self, sequence: int, time: int, particles: Matrix, state: Vector, result: Vector) -> None:
        c = self.model.data.condition[sequence]
        hazard, p_up = 1.0 / self.model.times.inverse_hazard[c, time], self.model.values.p_up[c]
        from_initial = np.log((1.0 - hazard, hazard * (1.0 - p_up), hazard * p_up)[int(state[0])])
        for i in range(result.size):
            result[i] = from_initial if particles[0, i] == INITIAL else 0.0 if particles[0, i] == state[0] else -np.inf

    @kernel
    def log_weight(self, sequence: int, time: int, particles: Matrix, result: Vector) -> None:
        data = self.model.data
        t, units = data.starts[sequence] + time, len(data.counts)
        for state in range(3):
            score = data.constant[t]
            for unit in range(units):
                rate = self.model.values.rates[state * units + unit]
                score += data.counts[unit, t] * np.log(rate + LEAST_RATE) - data.exposure[unit, t] * rate
            for i in range(result.size):
                if particles[0, i] == state:
                    result[i] = score
