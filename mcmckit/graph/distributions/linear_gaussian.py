"""`LinearGaussian`: sequences that follow a hidden linear system."""

import copy
import functools
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import matrices, structure
from mcmckit.graph.distributions.domains import Domain, NonNegative, Real
from mcmckit.graph.distributions.sequences import Compiled, Sequences, require_shape, rows_of
from mcmckit.graph.expression import Expr, Operand, constant
from mcmckit.latent.augmented_filter import kalman_filter
from mcmckit.numerics.arrays import Array, Shape


def _covariance_conditions(x: Expr) -> list[Expr]:
    if x.ndim < 2 or x.shape != (len(x), len(x)):
        return [x >= 0]
    # A slightly larger diagonal lets a singular matrix pass, as when some elements of the state have no noise.
    padded = x * (1 + 1e-9 * np.eye(len(x))) + 1e-300 * np.eye(len(x))
    return [matrices.Cholesky()(padded)[-1, -1] > 0]


Covariance: TypeAlias = Annotated[
    Any, Domain("variances, or a symmetric matrix with no negative eigenvalue", _covariance_conditions)
]


class Beliefs(NamedTuple):
    """The Gaussian distribution of the state at each time."""

    mean: Array
    """(time, state)"""
    covariance: Array
    """(time, state, state)"""


class LinearGaussian(Sequences):
    """A hidden state with linear dynamics, seen through Gaussian noise. The Kalman filter integrates the state out.

        state[t] = transition @ state[t - 1] + drive[t] + Normal(0, state_covariance)
        y[t] = loading @ state[t] + offset[t] + Normal(0, sd[t]), independently in each channel

    The data are (time,) or (time, channel). NaN, or a mask, marks a missing value. With one element in the state,
    every argument may be a scalar. Noise that is correlated between channels belongs in the state.

    Parameters
    ----------
    transition : (state, state)
    state_covariance, initial_covariance : (state, state), or variances: a scalar or (state,)
        They may be singular. The second is that of each sequence's first state. It may be vague, but a fit is
        several times slower if it is above 1e9 times the variance of the noise.
    sd : scalar, (channel,) or (time, channel)
    loading : (channel, state), or (state,) for one channel
        By default, each channel sees the element of the state that has its number.
    initial_mean : scalar or (state,)
    drive : scalar, (state,) or (time, state)
        The effect of any inputs. That at a sequence's first time is not used.
    offset : scalar, (channel,) or (time, channel)
    lengths : list of int, optional
        The lengths of independent sequences, which lie end to end in the data. Each sequence is an observation.

    Examples
    --------
    >>> import mcmckit as mk
    >>> walk = mk.LinearGaussian(transition=1, state_covariance=1, initial_covariance=1e6, sd=0.01)
    >>> walk.smooth([1, float("nan"), 3]).mean.round(2).ravel()
    array([1., 2., 3.])
    """

    takes_missing: ClassVar[bool] = True
    transition: Real
    state_covariance: Covariance
    initial_covariance: Covariance
    sd: NonNegative
    loading: Real = None
    initial_mean: Real = 0.0
    drive: Real = 0.0
    offset: Real = 0.0

    @property
    def size(self) -> int:
        """The number of elements in the state."""
        return len(self.transition) if self.transition.shape else 1

    def check_shapes(self, shape: Shape) -> None:
        if self.transition.ndim > 2:
            raise ValueError(
                "LinearGaussian's transition can't change with time. For uneven times, put the data on an even grid, "
                "with NaN between them."
            )
        size, channels = self.size, int(np.prod(shape[1:]))
        if len(shape) > 2 or (self.loading is None and channels > size):
            raise ValueError(
                f"LinearGaussian takes data (time,) or (time, channel), and a loading if there are more channels than "
                f"states. The data have shape {shape}. For several sequences, put them end to end and give `lengths`."
            )
        square, vector = {"(state, state)": (size, size)}, {"a scalar": (), "(state,)": (size,)}
        require_shape(self, "transition", square | ({"a scalar": ()} if size == 1 else {}))
        require_shape(self, "state_covariance", square | vector)
        require_shape(self, "initial_covariance", square | vector)
        require_shape(self, "initial_mean", vector)
        require_shape(self, "drive", vector | {"(time, state)": (shape[0], size)} | _for_each_time(shape, size))
        for name in ("sd", "offset"):
            forms = {"a scalar": (), "(channel,)": (channels,), "(time, channel)": (shape[0], channels)}
            require_shape(self, name, forms | _for_each_time(shape, channels))
        if self.loading is not None:
            flat: dict[str, Shape] = {"a vector": (size * channels,)} if min(size, channels) == 1 else {}
            scalar: dict[str, Shape] = {"a scalar": ()} if size == 1 else {}
            require_shape(self, "loading", {"(channel, state)": (channels, size)} | flat | scalar)

    def _arguments(self, shape: Shape) -> dict[str, Expr]:
        """The arguments at their full ranks."""
        size, channels = self.size, int(np.prod(shape[1:]))

        def matrix(covariance: Expr) -> Expr:
            return 0.5 * (covariance + covariance.T) if covariance.ndim == 2 else covariance * np.eye(size)

        loading = constant(np.eye(channels, size)) if self.loading is None else self.loading
        return {
            "initial_mean": structure.broadcast(self.initial_mean, (size,)),
            "initial_covariance": matrix(self.initial_covariance),
            "transition": self.transition.reshape(size, size),
            "state_covariance": matrix(self.state_covariance),
            "loading": _rows(loading, size) if loading.shape else structure.broadcast(loading, (channels, 1)),
            "drive": _rows(self.drive, size),
            "variance": ops.square(_rows(self.sd, channels)),
        }

    def compiled(self, x: Expr) -> Compiled:
        y = x.reshape(len(x), -1)
        seen = ~np.isnan(y.value) if y.is_constant else np.ones(y.shape, bool)
        y = ops.where(seen, y, 0.0) - _rows(self.offset, y.shape[1])
        arguments = self._arguments(x.shape) | {"y": y}
        shapes = {name: argument.shape for name, argument in arguments.items()}
        return functools.partial(kalman_filter, shapes, self.starts(x.shape), seen), arguments

    def during(self, sequences: Array, times: Array, shape: Shape) -> Self:
        part, channels = copy.copy(self), int(np.prod(shape[1:]))
        for name, width in [("drive", self.size), ("sd", channels), ("offset", channels)]:
            if len(rows := _rows(getattr(self, name), width)) > 1:
                setattr(part, name, rows_of(rows, times))
        return part

    def _simulate(self, shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
        """States and observations."""
        given = {name: argument.value for name, argument in self._arguments(self._value(Expr(shape)).shape).items()}
        firsts = self.starts(shape)[:-1]
        states = given["drive"] + _noise(given["state_covariance"], shape[0], rng)
        states[firsts] = given["initial_mean"] + _noise(given["initial_covariance"], len(firsts), rng)
        lengths = np.diff(self.starts(shape))
        for time in range(1, lengths.max()):
            rows = firsts[lengths > time] + time
            states[rows] += states[rows - 1] @ given["transition"].T
        means = states @ given["loading"].T + _rows(self.offset, len(given["loading"])).value
        return states, rng.normal(means, np.sqrt(given["variance"])).reshape(shape)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._simulate(shape, rng)[1]

    def smooth(self, y: Operand) -> Beliefs:
        """The mean and covariance of the state at each time, given all of that sequence, for known arguments."""
        smoother = self.evaluated(y, differentiate=True, smoothing=True)
        return Beliefs(smoother.smoothed_means, smoother.smoothed_covariances)

    def filter(self, y: Operand) -> Beliefs:
        """The mean and covariance of the state at each time, given only the data up to that time."""
        filtered = self.evaluated(y)
        return Beliefs(filtered.means, filtered.covariances)

    def draw_path(self, y: Operand, rng: np.random.Generator) -> Array:
        """The smoother errs alike on any data, so its error on simulated data will do (Durbin and Koopman 2002)."""
        data = self._value(y).value
        states, simulated = self._simulate(data.shape, rng)
        return self.smooth(data).mean + states - self.smooth(simulated + 0 * data).mean


def _noise(covariance: Array, count: int, rng: np.random.Generator) -> Array:
    """Normal draws, made from the correlations so that the elements' units may differ by any factor."""
    sds = np.sqrt(np.diag(covariance))
    units = np.where(sds > 0, sds, 1.0)
    return sds * rng.multivariate_normal(0 * sds, covariance / np.outer(units, units), count, "ignore")


def _for_each_time(shape: Shape, width: int) -> dict[str, Shape]:
    return {"(time,)": shape[:1]} if width == 1 else {}


def _rows(argument: Expr, width: int) -> Expr:
    """An array (1 or more, width)."""
    return argument.reshape(-1, width) if argument.shape else structure.broadcast(argument, (1, width))
