"""The stepping model's likelihood, with the step integrated out exactly.

A trial of T bins has 2T + 1 explanations: a step down or up at each bin, or none before the end.
Running sums, forwards and backwards, give all their likelihoods, and one more gives the states' posterior
probabilities. The gradient is the posterior mean of the complete data's gradient.
"""

import numpy as np

from mcmckit.models.spikes.counts import Counts, Likelihood, apply_history, exposure_of, history_gradient
from mcmckit.numerics.arrays import IntVector, Matrix, Vector
from mcmckit.numerics.elementary import exp, log
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy
from mcmckit.numerics.raw import pointer, use_widest_vectors
from mcmckit.numerics.record import Record

INITIAL, DOWN, UP = 0, 1, 2
LEAST_RATE = 1e-300
LEAST_LOG = -300.0
"""Smaller weights are rounded up to this, since arithmetic near underflow is very slow."""
LEAST_COMPLEMENT = 1e-5
"""A tail probability below this is summed, since one minus the rest would have lost its digits."""
MOST_TERMS = 100_000


class StepParameters(Record):
    """Parts of `whole`. The rates are (state × unit)."""

    whole: Vector
    rates: Vector
    p_up: Vector
    step_mean: Vector
    step_shape: Vector
    history: Vector


class StepTimes(Record):
    """The negative binomial law of the step's bin z, in tables (condition, z) up to each longest trial.

    Its gradient needs the means of z and of harmonic(z) = ψ(shape + z) - ψ(shape).
    """

    longest: IntVector
    log_choose: Vector
    harmonic: Vector
    log_mass: Matrix
    inverse_hazard: Matrix
    """P(Z ≥ z) / P(Z = z)"""
    tail_step: Matrix
    """The mean of Z, given Z ≥ z."""
    tail_harmonic: Matrix


def step_times_for(data: Counts, conditions: int) -> StepTimes:
    longest = np.zeros(conditions, int)
    np.maximum.at(longest, data.condition, np.diff(data.starts))
    (log_choose, harmonic), tables = np.zeros((2, longest.max() + 1)), np.zeros((4, conditions, longest.max() + 1))
    return StepTimes(
        longest=longest,
        log_choose=log_choose,
        harmonic=harmonic,
        log_mass=tables[0],
        inverse_hazard=tables[1],
        tail_step=tables[2],
        tail_harmonic=tables[3],
    )


@kernel
def _last_tail(times: StepTimes, condition: int, mean: float, shape: float) -> tuple[float, float, float]:
    """The inverse hazard and the two tail means, at the end of the longest trial."""
    last = times.longest[condition]
    survival, step, harmonic = 1.0, mean, np.log1p(mean / shape)
    for z in range(last):
        mass = exp(times.log_mass[condition, z])
        survival -= mass
        step -= mass * z
        harmonic -= mass * times.harmonic[z]
    if not survival < LEAST_COMPLEMENT:
        return survival * np.exp(-times.log_mass[condition, last]), step / survival, harmonic / survival
    total, step, harmonic, term, running = 0.0, 0.0, 0.0, 1.0, times.harmonic[last]
    for z in range(last, last + MOST_TERMS):
        total += term
        step += term * z
        harmonic += term * running
        running += 1.0 / (shape + z)
        term *= (shape + z) * mean / ((z + 1.0) * (mean + shape))
        if not term > 1e-14 * total:
            break
    return total, step / total, harmonic / total


@kernel
def tabulate(times: StepTimes, values: StepParameters, bin_width: float) -> None:
    """Fill the tables for these parameters."""
    shape = values.step_shape[0]
    for z in range(1, times.harmonic.size):
        times.log_choose[z] = log((shape + (z - 1)) / z)
    for z in range(1, times.harmonic.size):
        times.log_choose[z] += times.log_choose[z - 1]
        times.harmonic[z] = times.harmonic[z - 1] + 1.0 / (shape + (z - 1))
    for c in range(times.longest.size):
        mean, last = values.step_mean[c] / bin_width, times.longest[c]
        delay = mean / (mean + shape)
        log_first, log_delay = -shape * np.log1p(mean / shape), np.log(max(delay, LEAST_RATE))
        for z in range(last + 1):
            times.log_mass[c, z] = times.log_choose[z] + log_first + z * log_delay
        inverse, step, harmonic = _last_tail(times, c, mean, shape)
        for z in range(last, -1, -1):
            if z < last:
                inverse = 1.0 + inverse * (delay * (shape + z) / (z + 1.0))
                hazard = 1.0 / inverse
                step += (z - step) * hazard
                harmonic += (times.harmonic[z] - harmonic) * hazard
            times.inverse_hazard[c, z], times.tail_step[c, z], times.tail_harmonic[c, z] = inverse, step, harmonic


@kernel
def log_survival(times: StepTimes, condition: int, z: int) -> float:
    """log P(Z ≥ z). Far before the bulk the inverse hazard overflows, and there the probability is 1."""
    return min(times.log_mass[condition, z] + np.log(times.inverse_hazard[condition, z]), 0.0)


class StepLikelihood(Likelihood):
    """What the likelihoods with and without the steps share."""

    values: StepParameters
    slopes: StepParameters
    times: StepTimes
    step: Matrix
    """(state, bin): the weight of a step to that state in that bin. Row 0 is scratch."""
    late: Vector
    """For each trial, the log weight of a step after its end."""
    total: Vector
    """Each trial's sum of weights."""
    state: Matrix
    """(state, bin): the probability of being in that state."""


@kernel
def set_parameters(model: StepLikelihood, position: Vector) -> None:
    copy(position, model.values.whole)
    apply_history(model.data, model.values.history)
    tabulate(model.times, model.values, model.data.bin_width)


@kernel
def _rates_of(values: StepParameters, unit: int) -> tuple[float, float, float]:
    units = values.rates.size // 3
    return values.rates[unit], values.rates[units + unit], values.rates[2 * units + unit]


@kernel
def score_bins(model: StepLikelihood) -> None:
    """Put each bin's log likelihood in each state into `state`, short of the terms that they share."""
    use_widest_vectors()
    data, (units, bins) = model.data, model.data.counts.shape
    initial, down, up = model.state[INITIAL], model.state[DOWN], model.state[UP]
    for t in range(bins):
        initial[t] = down[t] = up[t] = 0.0
    for unit in range(units):
        rates = _rates_of(model.values, unit)
        logs = np.log(rates[INITIAL] + LEAST_RATE), np.log(rates[DOWN] + LEAST_RATE), np.log(rates[UP] + LEAST_RATE)
        counts, exposure = data.counts[unit], exposure_of(data, unit)
        for t in range(bins):
            count, time = counts[t], exposure[t]
            initial[t] += count * logs[INITIAL] - time * rates[INITIAL]
            down[t] += count * logs[DOWN] - time * rates[DOWN]
            up[t] += count * logs[UP] - time * rates[UP]


@kernel
def weigh_steps(model: StepLikelihood) -> None:
    """Each trial's log likelihood, and each step's posterior weight."""
    use_widest_vectors()
    data, step, scores = model.data, model.step, model.state
    score_bins(model)
    for trial in range(data.condition.size):
        c, first = data.condition[trial], data.starts[trial]
        length, log_mass = data.starts[trial + 1] - first, pointer(model.times.log_mass[c], 0)
        initial, constant = pointer(scores[INITIAL], first), pointer(data.constant, first)
        if_down, if_up = pointer(scores[DOWN], first), pointer(scores[UP], first)
        downs, ups, peaks = pointer(step[DOWN], first), pointer(step[UP], first), pointer(step[0], first)
        # The bins before a step, and then those from it on, are summed apart: a difference could cancel badly.
        before = shared = 0.0
        for z in range(length):
            downs[z] = before + log_mass[z]
            before += initial[z]
            shared += constant[z]
        largest = late = before + log_survival(model.times, c, length)
        down, up = log(1.0 - model.values.p_up[c]), log(model.values.p_up[c])
        for z in range(length - 1, -1, -1):
            down += if_down[z]
            up += if_up[z]
            largest = max(largest, downs[z] + max(down, up))
            downs[z], ups[z] = downs[z] + down, downs[z] + up
        for z in range(length):
            peaks[z] = largest
        model.pointwise[trial], model.late[trial] = shared + largest, late - largest
    for state in (DOWN, UP):
        for t in range(step.shape[1]):
            step[state, t] = exp(max(step[state, t] - step[0, t], LEAST_LOG))
    for trial in range(data.condition.size):
        first, total = data.starts[trial], 0.0
        downs, ups = pointer(step[DOWN], first), pointer(step[UP], first)
        for z in range(data.starts[trial + 1] - first):
            total += downs[z] + ups[z]
        model.total[trial] = total
    for trial in range(data.condition.size):
        model.total[trial] += exp(model.late[trial])
        model.pointwise[trial] += log(model.total[trial])


@kernel
def _differentiate_rates(model: StepLikelihood) -> None:
    """A rate's gradient is its state's spikes over the rate, less its state's exposure."""
    use_widest_vectors()
    data, (units, bins) = model.data, model.data.counts.shape
    initial, down, up = model.state[INITIAL], model.state[DOWN], model.state[UP]
    for unit in range(units):
        rates, counts, exposure = _rates_of(model.values, unit), data.counts[unit], exposure_of(data, unit)
        inverses = 1.0 / rates[INITIAL], 1.0 / rates[DOWN], 1.0 / rates[UP]
        by_initial = by_down = by_up = 0.0
        for t in range(bins):
            by_initial += initial[t] * (counts[t] * inverses[INITIAL] - exposure[t])
            by_down += down[t] * (counts[t] * inverses[DOWN] - exposure[t])
            by_up += up[t] * (counts[t] * inverses[UP] - exposure[t])
        for state, slope in enumerate((by_initial, by_down, by_up)):
            model.slopes.rates[state * units + unit] = slope
        for t in range(bins if data.lagged.size else 0):
            model.data.expected[unit, t] = rates[INITIAL] * initial[t] + rates[DOWN] * down[t] + rates[UP] * up[t]


@kernel
def differentiate(model: StepLikelihood, gradient: Vector) -> None:
    """The mean of the complete data's gradient, where the steps have the weights in `step`."""
    data, times, values, slopes, state = model.data, model.times, model.values, model.slopes, model.state
    for i in range(slopes.whole.size):
        slopes.whole[i] = 0.0
    shape, harmonics = values.step_shape[0], pointer(times.harmonic, 0)
    for trial in range(data.condition.size):
        c, first = data.condition[trial], data.starts[trial]
        length, scale = data.starts[trial + 1] - first, 1.0 / model.total[trial]
        downs, ups = pointer(model.step[DOWN], first), pointer(model.step[UP], first)
        initial = pointer(state[INITIAL], first)
        is_down, is_up = pointer(state[DOWN], first), pointer(state[UP], first)
        down = up = step = harmonic = 0.0
        for z in range(length):
            step_down, step_up = downs[z] * scale, ups[z] * scale
            down += step_down
            up += step_up
            initial[z], is_down[z], is_up[z] = 1.0 - down - up, down, up
            step += (step_down + step_up) * z
            harmonic += (step_down + step_up) * harmonics[z]
        step += (1.0 - down - up) * times.tail_step[c, length]
        harmonic += (1.0 - down - up) * times.tail_harmonic[c, length]
        mean = values.step_mean[c] / data.bin_width
        slopes.p_up[c] += up / values.p_up[c] - down / (1.0 - values.p_up[c])
        slopes.step_mean[c] += (step / mean - (step + shape) / (mean + shape)) / data.bin_width
        slopes.step_shape[0] += harmonic + times.log_mass[c, 0] / shape + (mean - step) / (mean + shape)

    _differentiate_rates(model)
    history_gradient(data, slopes.history)
    copy(slopes.whole, gradient)


class MarginalSteps(StepLikelihood):
    """The likelihood with the steps integrated out."""

    @kernel
    def log_density(self, position: Vector, gradient: Vector) -> float:
        set_parameters(self, position)
        weigh_steps(self)
        if gradient.size:
            differentiate(self, gradient)
        return self.pointwise.sum()
