"""The Kalman filter and smoother (Durbin and Koopman 2012, Time Series Analysis by State Space Methods, 2nd edition).

    state[t] = transition @ state[t - 1] + drive[t] + noise,    with the covariance `state_covariance`
    y[t] = loading @ state[t] + noise,                          with independent variances `variance[t]`

The filter takes a time's observations one at a time (section 6.4). So it inverts no matrix, and a missing value is just
skipped. The backward pass carries `pull` and `information`, the book's r and N: the slope of the log likelihood of
later data in the state's mean, and minus its curvature. They give the smoothed states, and every gradient.

`augmented_filter.py` runs these passes as a likelihood, and keeps them accurate when the first state is vague.
"""

import numpy as np

from mcmckit.latent.likelihood import Arguments, Likelihood
from mcmckit.numerics.arrays import IntVector, Matrix, Tensor, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot


class SystemArguments(Arguments):
    """A first axis of time may have one row for all times."""

    initial_mean: Vector
    initial_covariance: Matrix
    transition: Matrix
    state_covariance: Matrix
    loading: Matrix
    drive: Matrix
    variance: Matrix
    y: Matrix


class Filter(Likelihood):
    given: SystemArguments
    slope: SystemArguments
    starts: IntVector
    seen: Matrix
    """(time, channel): 1, or 0 where the value is missing."""
    means: Matrix
    covariances: Tensor
    """Of each time's state, given the data up to then."""
    smoothed_means: Matrix
    smoothed_covariances: Tensor
    """The same given all the data, after a backward pass with `smoothing`."""
    surprise: Matrix
    """(time, channel): the observation less its prediction, the book's v."""
    spread: Matrix
    """The variance of the surprise, the book's F."""
    gain: Tensor
    """(time, channel, state): the book's K."""
    mean: Vector
    covariance: Matrix
    pull: Vector
    information: Matrix
    vector: Vector
    product: Matrix
    first_mean: Vector
    peak: Vector
    """The largest variance that each element of the state has had."""
    sensitivity: Matrix
    """The slope of the state's mean in the shift, whose prior is standard normal."""
    root: Matrix
    score: Vector
    """The shift's posterior has the precision root @ root.T, and a mean that solves root.T @ mean = score."""
    shrinkage: float = 1.0
    """The largest factor by which an observation's predicted variance has fallen."""
    smoothing: bool = False


@kernel
def multiply(a: Matrix, b: Matrix, result: Matrix) -> None:
    for i in range(len(result)):
        for j in range(len(result)):
            total = 0.0
            for k in range(len(result)):
                total += a[i, k] * b[k, j]
            result[i, j] = total


@kernel
def copy_matrix(source: Matrix, target: Matrix) -> None:
    for i in range(len(source)):
        copy(source[i], target[i])


@kernel
def predict(f: Filter, t: int) -> None:
    """The state's mean and covariance at a time, from those one step before."""
    given, size = f.given, f.mean.size
    multiply(given.transition, f.covariances[t - 1], f.product)
    for i in range(size):
        f.means[t, i] = dot(given.transition[i], f.means[t - 1]) + given.drive[t % len(given.drive), i]
        for j in range(i + 1):
            covariance = dot(f.product[i], given.transition[j]) + given.state_covariance[i, j]
            f.covariances[t, i, j] = f.covariances[t, j, i] = covariance


@kernel
def update(f: Filter, t: int, channel: int) -> float:
    """Condition the state on one observation, and return its log density."""
    mean, covariance, gain, loading = f.means[t], f.covariances[t], f.gain[t, channel], f.given.loading[channel]
    widest = 0.0
    for i in range(mean.size):
        gain[i] = dot(covariance[i], loading)
        f.peak[i] = max(f.peak[i], covariance[i, i])
        widest += loading[i] ** 2 * f.peak[i]
    spread = f.spread[t, channel] = dot(loading, gain) + f.given.variance[t % len(f.given.variance), channel]
    surprise = f.surprise[t, channel] = f.given.y[t, channel] - dot(loading, mean)
    if widest > f.shrinkage * spread:
        f.shrinkage = widest / max(spread, 1e-16 * widest)
    for i in range(mean.size):
        gain[i] /= spread
    for i in range(mean.size):
        mean[i] += gain[i] * surprise
        for j in range(mean.size):
            covariance[i, j] -= gain[i] * gain[j] * spread
    return -0.5 * (np.log(2.0 * np.pi * spread) + surprise**2 / spread)


@kernel
def run_filter(f: Filter, sequence: int, share: float) -> float:
    """The log likelihood, if the first state has the mean `first_mean` and a share of the initial covariance."""
    first, total = f.starts[sequence], 0.0
    f.shrinkage = 1.0
    copy(f.first_mean, f.means[first])
    for i in range(f.peak.size):
        f.peak[i] = 0.0
        for j in range(f.peak.size):
            f.covariances[first, i, j] = share * f.given.initial_covariance[i, j]
    for t in range(first, f.starts[sequence + 1]):
        if t > first:
            predict(f, t)
        for channel in range(f.seen.shape[1]):
            if f.seen[t, channel]:
                total += update(f, t, channel)
    return total


@kernel
def undo_update(f: Filter, t: int, channel: int, weight: float) -> None:
    """Go back over one observation. `mean` and `covariance` return to what they were before it."""
    gain, loading, spread, size = f.gain[t, channel], f.given.loading[channel], f.spread[t, channel], f.mean.size
    informed = f.vector
    for i in range(size):
        informed[i] = dot(f.information[i], gain)
    # The book's u and D: the slope of the log likelihood in this observation's noise, and its variance.
    error = f.surprise[t, channel] / spread - dot(gain, f.pull)
    precision = 1.0 / spread + dot(gain, informed)
    for i in range(size):
        f.mean[i] -= gain[i] * f.surprise[t, channel]
        f.pull[i] += loading[i] * error
        for j in range(size):
            f.covariance[i, j] += gain[i] * gain[j] * spread
            f.information[i, j] += loading[i] * (precision * loading[j] - informed[j]) - informed[i] * loading[j]
    f.slope.y[t, channel] -= weight * error
    f.slope.variance[t % len(f.slope.variance), channel] += 0.5 * weight * (error**2 - precision)
    for i in range(size):
        smoothed = f.mean[i] + dot(f.covariance[i], f.pull)
        by_spread = precision * spread * gain[i] - dot(f.covariance[i], informed)
        f.slope.loading[channel, i] += weight * (error * smoothed - by_spread)


@kernel
def add_state_slopes(f: Filter, by_mean: Vector, by_covariance: Matrix, weight: float) -> None:
    """The gradients for whatever is added to the predicted state's mean and covariance."""
    for i in range(f.pull.size):
        by_mean[i] += weight * f.pull[i]
        for j in range(f.pull.size):
            by_covariance[i, j] += 0.5 * weight * (f.pull[i] * f.pull[j] - f.information[i, j])


@kernel
def undo_prediction(f: Filter, t: int, weight: float) -> None:
    """Go back from a time to the one before."""
    transition, size = f.given.transition, f.mean.size
    add_state_slopes(f, f.slope.drive[t % len(f.slope.drive)], f.slope.state_covariance, weight)
    multiply(f.information, transition, f.product)
    copy(f.pull, f.vector)
    for j in range(size):
        f.pull[j] = 0.0
        for i in range(size):
            f.pull[j] += transition[i, j] * f.vector[i]
    for j in range(size):
        covariance = f.covariances[t - 1, j]
        smoothed = f.means[t - 1, j] + dot(covariance, f.pull)
        for i in range(size):
            f.slope.transition[i, j] += weight * (f.vector[i] * smoothed - dot(f.product[i], covariance))
            total = 0.0
            for k in range(size):
                total += transition[k, i] * f.product[k, j]
            f.information[i, j] = total


@kernel
def smooth(f: Filter, t: int, part: float) -> None:
    """Correct a time's filtered moments for the later data, and mix that part of them into those of earlier passes."""
    mean, covariance, change = f.smoothed_means[t], f.smoothed_covariances[t], f.vector
    multiply(f.covariance, f.information, f.product)
    for i in range(mean.size):
        change[i] = f.mean[i] + dot(f.covariance[i], f.pull) - mean[i]
    for i in range(mean.size):
        mean[i] += part * change[i]
        for j in range(mean.size):
            own = f.covariance[i, j] - dot(f.product[i], f.covariance[j])
            covariance[i, j] = part * own + (1 - part) * (covariance[i, j] + part * change[i] * change[j])


@kernel
def run_backwards(f: Filter, sequence: int, number: int, passes: int) -> None:
    """One of so many passes, whose gradients and smoothed states are averaged."""
    first, weight = f.starts[sequence], f.weights[sequence] / passes
    for i in range(f.pull.size):
        f.pull[i] = 0.0
        for j in range(f.pull.size):
            f.information[i, j] = 0.0
    for t in range(f.starts[sequence + 1] - 1, first - 1, -1):
        copy(f.means[t], f.mean)
        copy_matrix(f.covariances[t], f.covariance)
        if f.smoothing:
            smooth(f, t, 1 / (number + 1))
        for channel in range(f.seen.shape[1] - 1, -1, -1):
            if f.seen[t, channel]:
                undo_update(f, t, channel, weight)
        if t > first:
            undo_prediction(f, t, weight)
    add_state_slopes(f, f.slope.initial_mean, f.slope.initial_covariance, weight)
