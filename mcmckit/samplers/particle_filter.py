"""The bootstrap particle filter (Gordon, Salmond and Smith 1993), and a smoother, for any latent path.

Carry a cloud of guesses at the hidden state through time. At each time, resample them in proportion to
their weights, move each by the model, and weigh it by the observation. The product of the mean weights
is an unbiased estimate of the likelihood. Walking back through the stored clouds then draws a whole path
given all the observations (Godsill, Doucet and West 2004).
"""

from typing import Any

import numpy as np

from mcmckit.interface.latent_path import Process
from mcmckit.interface.model import Model, Values
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array, IntVector, Matrix, Tensor, Vector
from mcmckit.numerics.compiler.raw import use_widest_vectors
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.elementary import exp
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.memory import require_memory
from mcmckit.numerics.random import draw_index

LEAST_LOG = -300.0
"""Smaller weights are rounded up to this, since arithmetic near underflow is very slow."""
RESAMPLE_BELOW = 0.5
"""Resampling adds noise, so it waits until the effective number of particles falls to this share."""


class Cloud(Record):
    """The particles (time, dimension, particle) of one sequence, and their log weights (time, particle)."""

    process: Process
    particles: Tensor
    log_weights: Matrix
    weights: Vector
    scratch: Vector
    ancestors: IntVector
    state: Vector


def cloud_for(process: Process, count: int) -> Cloud:
    whole("particles", count, 2)
    starts, times = process.starts, process.paths.shape[1]
    if len(starts) < 2 or starts[0] != 0 or starts[-1] != times or (np.diff(starts) < 0).any():
        raise ValueError(f"A process's starts must rise from 0 to the {times} times in its paths, unlike {starts}.")
    longest, dimension = int(np.diff(process.starts).max()), len(process.paths)
    require_memory(8.0 * longest * (dimension + 1) * count, f"Keeping {count:,} particles")
    return Cloud(
        process=process,
        particles=np.zeros((longest, dimension, count)),
        log_weights=np.zeros((longest, count)),
        weights=np.zeros(count),
        scratch=np.zeros(count),
        ancestors=np.zeros(count, int),
        state=np.zeros(dimension),
    )


@kernel
def normalise(log_weights: Vector, weights: Vector) -> tuple[float, float]:
    """Fill in weights that sum to 1. Return the log of their sum before that, and their effective number."""
    use_widest_vectors()
    largest, total, squares = -np.inf, 0.0, 0.0
    for value in log_weights:
        largest = value if value > largest else largest
    for i in range(weights.size):
        weights[i] = exp(max(log_weights[i] - largest, LEAST_LOG)) if log_weights[i] > -np.inf else 0.0
        total += weights[i]
    for i in range(weights.size):
        weights[i] *= 1.0 / total
        squares += weights[i] * weights[i]
    return largest + np.log(total), 1.0 / squares


@kernel
def resample(
    weights: Vector, independent: bool, points: Vector, ancestors: IntVector, rng: np.random.Generator
) -> None:
    """Lay the weights end to end, and pick the particles under some sorted points between 0 and 1.

    The points are evenly spaced from a random offset (systematic resampling), which adds the least noise,
    or else independent (multinomial resampling): running sums of exponentials are sorted uniforms.
    """
    total = 0.0 if independent else rng.random() - 1.0
    for i in range(ancestors.size):
        total += rng.standard_exponential() if independent else 1.0
        points[i] = total
    length = total + rng.standard_exponential() if independent else float(ancestors.size)
    source, reached = 0, weights[0] * length
    for i in range(ancestors.size):
        while reached < points[i] and source < weights.size - 1:
            source += 1
            reached += weights[source] * length
        ancestors[i] = source


@kernel
def run_filter(cloud: Cloud, sequence: int, conditional: bool, rng: np.random.Generator) -> float:
    """Filter one sequence, and return its log likelihood.

    A conditional filter forces its last particle to follow the process's present path. The others pick
    their ancestors independently, at every time, which is what makes particle Gibbs exact.
    """
    process, weights, ancestors = cloud.process, cloud.weights, cloud.ancestors
    first, count = process.starts[sequence], weights.size
    log_likelihood = log_total = effective = 0.0
    for time in range(process.starts[sequence + 1] - first):
        particles, log_weights = cloud.particles[time], cloud.log_weights[time]
        fresh = conditional or effective < RESAMPLE_BELOW * count
        if time == 0:
            process.begin(sequence, particles, rng)
        else:
            if fresh:
                resample(weights, conditional, cloud.scratch, ancestors[: count - conditional], rng)
            for d in range(len(particles)):
                for i in range(count):
                    particles[d, i] = cloud.particles[time - 1, d, ancestors[i] if fresh else i]
            process.move(sequence, time, particles, rng)
        for d in range(len(particles) if conditional else 0):
            particles[d, count - 1] = process.paths[d, first + time]
        process.log_weight(sequence, time, particles, log_weights)
        log_share = -np.log(count)
        for i in range(count):
            log_weights[i] += log_share if fresh else cloud.log_weights[time - 1, i] - log_total
        log_total, effective = normalise(log_weights, weights)
        if not log_total > -np.inf:
            return -np.inf
        log_likelihood += log_total
    return log_likelihood


@kernel
def walk_back(cloud: Cloud, sequence: int, rng: np.random.Generator) -> None:
    """Draw the sequence's path from the last time to the first, each state given the next."""
    process, scratch = cloud.process, cloud.scratch
    first = process.starts[sequence]
    length = process.starts[sequence + 1] - first
    for time in range(length - 1, -1, -1):
        if time < length - 1:
            process.log_move(sequence, time + 1, cloud.particles[time], cloud.state, scratch)
        for i in range(scratch.size):
            scratch[i] = cloud.log_weights[time, i] + (scratch[i] if time < length - 1 else 0.0)
        normalise(scratch, cloud.weights)
        chosen = draw_index(cloud.weights, rng)
        for d in range(cloud.state.size):
            cloud.state[d] = process.paths[d, first + time] = cloud.particles[time, d, chosen]


def _process(model: Model, values: Values) -> Process:
    view = model.latent_path()
    for name, value in model.as_draws(values).items():
        if not np.isfinite(value).all():
            raise ValueError(f"{name!r} must be finite, not {value[0]}.")
    return view.process(values)


def particle_filter(model: Model, values: Values, particles: int = 1000, seed: Any = None) -> Array:
    """Each sequence's log likelihood, estimated by a particle filter. Its exponential is unbiased.

    Parameters
    ----------
    model : Model
        A model with a latent path, such as `Ramping` or `Stepping`.
    values : dict
        One value for each parameter.
    particles : int
        The number of particles. The estimate's variance is inversely proportional to it.
    seed : int or Generator, optional

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.Ramping(mk.SpikeTrials.from_counts([[0, 0, 1, 2], [1, 0, 0]]))
    >>> values = {"drift": 2, "start": 0.5, "variance": 0.5, "gain": 50}
    >>> bool(abs(particle_filter(model, values, 10_000, seed=1) - model.log_likelihood(values)).max() < 0.05)
    True
    """
    cloud, rng = cloud_for(_process(model, values), particles), np.random.default_rng(seed)
    return np.array([run_filter(cloud, sequence, False, rng) for sequence in range(len(cloud.process.starts) - 1)])


def particle_smoother(
    model: Model, values: Values, particles: int = 1000, draws: int = 100, seed: Any = None
) -> list[Array]:
    """Hidden paths given all the observations: for each sequence an array (draw, time).

    A state of several dimensions adds a last axis. The other arguments are those of `particle_filter`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.Ramping(mk.SpikeTrials.from_counts([[0, 0, 1, 2], [1, 0, 0]]))
    >>> paths = particle_smoother(model, {"drift": 2, "start": 0.5, "variance": 0.5, "gain": 50}, draws=10, seed=1)
    >>> [trial.shape for trial in paths]
    [(10, 4), (10, 3)]
    """
    return smoothed_paths(_process(model, values), particles, whole("draws", draws, 1), np.random.default_rng(seed))


def smoothed_paths(process: Process, particles: int, draws: int, rng: np.random.Generator) -> list[Array]:
    """Filter each sequence forwards, and draw paths backwards through the particles."""
    require_memory(8.0 * draws * process.paths.size, f"Keeping {draws:,} paths")
    cloud, result = cloud_for(process, particles), []
    for sequence, path in enumerate(np.split(process.paths.T, process.starts[1:-1])):
        if run_filter(cloud, sequence, False, rng) == -np.inf:
            raise ValueError(f"No particle can explain sequence {sequence}: check the values, or use more particles.")
        drawn = np.empty((draws, *path.shape))
        for row in drawn:
            walk_back(cloud, sequence, rng)
            row[:] = path
        result.append(drawn[:, :, 0] if path.shape[1] == 1 else drawn)
    return result
