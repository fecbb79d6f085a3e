"""The ramp with its paths as unknowns, for particle methods.

A path holds each bin's position. Once it has reached the bound it is exactly 1, so a move has a density
below the bound and a probability at it.
"""

import numpy as np

from mcmckit.interface.latent_path import Process
from mcmckit.models.spikes.counts import Likelihood, apply_history, history_gradient
from mcmckit.models.spikes.links import RampParameters, apply_link
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy
from mcmckit.numerics.special import LOG_ROOT_2PI, log_normal_cdf

CHUNK = 512
"""Rates are computed for so many positions at a time."""


class RampPaths(Likelihood):
    link: int
    values: RampParameters
    slopes: RampParameters
    paths: Matrix
    rate: Vector
    log_rate: Vector
    slope: Vector


@kernel
def _log_moves(model: RampPaths) -> float:
    """The paths' log density, whose gradient is added to `slopes`."""
    data, values, slopes, x = model.data, model.values, model.slopes, model.paths[0]
    sd = np.sqrt(values.variance[0] * data.bin_width)
    log_height, total, by_log_sd = -np.log(sd) - LOG_ROOT_2PI, 0.0, 0.0
    for trial in range(data.condition.size):
        c, first = data.condition[trial], data.starts[trial]
        for t in range(first, data.starts[trial + 1]):
            z = (x[t] - (x[t - 1] + values.drift[c] * data.bin_width if t > first else values.start[0])) / sd
            if x[t] < 1.0:
                total += log_height - 0.5 * z * z
                pull = z
                by_log_sd += z * z - 1.0
            else:
                log_tail = log_normal_cdf(-z)
                total += log_tail
                pull = np.exp(-0.5 * z * z - LOG_ROOT_2PI - log_tail)
                by_log_sd += pull * z
            if t > first:
                slopes.drift[c] += pull * data.bin_width / sd
            else:
                slopes.start[0] += pull / sd
            if x[t] >= 1.0:
                break
    slopes.variance[0] = by_log_sd / (2.0 * values.variance[0])
    return total


@kernel
def _log_counts(model: RampPaths, unit: int) -> float:
    """One unit's log likelihood, short of the terms that no rate enters. Its gradient goes to `slopes`."""
    data, total, by_gain, by_offset, by_baseline = model.data, 0.0, 0.0, 0.0, 0.0
    for first in range(0, data.counts.shape[1], CHUNK):
        x = model.paths[0, first : first + CHUNK]
        counts, exposure = data.counts[unit, first:], data.exposure[unit, first:]
        apply_link(model.link, model.values, unit, x, model.rate, model.log_rate, model.slope)
        for i in range(x.size):
            total += counts[i] * model.log_rate[i] - exposure[i] * model.rate[i]
            by_rate = counts[i] / model.rate[i] - exposure[i]
            by_baseline += by_rate
            by_offset += by_rate * model.slope[i]
            by_gain += by_rate * model.slope[i] * x[i]
        copy(model.rate[: x.size], data.expected[unit, first:])
    model.slopes.gain[unit], model.slopes.offset[unit], model.slopes.baseline[unit] = by_gain, by_offset, by_baseline
    return total


class GivenRamps(RampPaths):
    """The joint density of the counts and of the positions in `paths`."""

    @kernel
    def log_density(self, position: Vector, gradient: Vector) -> float:
        copy(position, self.values.whole)
        apply_history(self.data, self.values.history)
        for i in range(position.size):
            self.slopes.whole[i] = 0.0
        total = self.data.constant.sum() + _log_moves(self)
        for unit in range(len(self.data.counts)):
            total += _log_counts(self, unit)
        if gradient.size:
            history_gradient(self.data, self.slopes.history)
            copy(self.slopes.whole, gradient)
        return total


class RampProcess(Process):
    """Diffusion to a bound, seen through Poisson counts."""

    model: RampPaths

    @kernel
    def begin(self, sequence: int, particles: Matrix, rng: np.random.Generator) -> None:
        values = self.model.values
        sd = np.sqrt(values.variance[0] * self.model.data.bin_width)
        for i in range(particles.shape[1]):
            particles[0, i] = min(values.start[0] + sd * rng.standard_normal(), 1.0)

    @kernel
    def move(self, sequence: int, time: int, particles: Matrix, rng: np.random.Generator) -> None:
        data, values = self.model.data, self.model.values
        shift, sd = (
            values.drift[data.condition[sequence]] * data.bin_width,
            np.sqrt(values.variance[0] * data.bin_width),
        )
        for i in range(particles.shape[1]):
            if particles[0, i] < 1.0:
                particles[0, i] = min(particles[0, i] + shift + sd * rng.standard_normal(), 1.0)

    @kernel
    def log_move(self, sequence: int, time: int, particles: Matrix, state: Vector, result: Vector) -> None:
        data, values, x = self.model.data, self.model.values, particles[0]
        origin = state[0] - values.drift[data.condition[sequence]] * data.bin_width
        precision = 1.0 / np.sqrt(values.variance[0] * data.bin_width)
        if state[0] < 1.0:
            for i in range(x.size):
                result[i] = -0.5 * ((x[i] - origin) * precision) ** 2 if x[i] < 1.0 else -np.inf
        else:
            for i in range(x.size):
                result[i] = log_normal_cdf((x[i] - origin) * precision) if x[i] < 1.0 else 0.0

    @kernel
    def log_weight(self, sequence: int, time: int, particles: Matrix, result: Vector) -> None:
        model, data = self.model, self.model.data
        t = data.starts[sequence] + time
        for i in range(result.size):
            result[i] = data.constant[t]
        for unit in range(len(data.counts)):
            count, exposure = data.counts[unit, t], data.exposure[unit, t]
            for first in range(0, result.size, CHUNK):
                x, part = particles[0, first : first + CHUNK], result[first:]
                apply_link(model.link, model.values, unit, x, model.rate, model.log_rate, model.slope)
                for i in range(x.size):
                    part[i] += count * model.log_rate[i] - exposure * model.rate[i]
