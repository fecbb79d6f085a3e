"""The likelihood of a linear Gaussian system, however vague its first state is.

The Kalman filter finds a small variance as the difference of two huge ones, and rounding can leave nothing of it. When
that happens, the filter starts again with only a share of the initial covariance. The rest is the covariance of an
unknown shift in the first mean, which is integrated out as a regression's coefficients are. This is the augmented
filter of Durbin and Koopman (2012).
"""

import numpy as np

from mcmckit.latent.kalman import Filter, SystemArguments, copy_matrix, multiply, run_backwards, run_filter
from mcmckit.latent.likelihood import likelihood_fields
from mcmckit.numerics.arrays import IntVector, Matrix, Shape
from mcmckit.numerics.compiler.record import zeros
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot, solve_lower
from mcmckit.numerics.memory import require_memory

MOST_SHRINKAGE = 1e9
"""A variance that falls by this factor keeps about 7 digits."""
MOST_SMOOTHED_SHRINKAGE = 1e4
"""The smoother's rounding grows as the square of that factor."""


def kalman_filter(shapes: dict[str, Shape], starts: IntVector, seen: Matrix) -> "KalmanLikelihood":
    (times, channels), (size,) = seen.shape, shapes["initial_mean"]
    require_memory(8.0 * times * (size + 2) * (2 * size + channels), "The Kalman filter")
    return KalmanLikelihood(
        starts=starts,
        seen=seen,
        **zeros("means smoothed_means", times, size),
        **zeros("covariances smoothed_covariances", times, size, size),
        gain=np.zeros((times, channels, size)),
        **zeros("surprise spread", times, channels),
        **zeros("mean pull vector first_mean peak score", size),
        **zeros("covariance information product sensitivity root", size, size),
        **likelihood_fields(SystemArguments, shapes, len(starts) - 1),
    )


@kernel
def start_sensitivity(f: Filter, share: float) -> None:
    """A Cholesky factor of what a share leaves of the initial covariance, which may be singular."""
    factor, covariance = f.sensitivity, f.given.initial_covariance
    for j in range(len(factor)):
        pivot = (1 - share) * covariance[j, j] - dot(factor[j, :j], factor[j, :j])
        for i in range(len(factor)):
            rest = (1 - share) * covariance[i, j] - dot(factor[i, :j], factor[j, :j])
            factor[i, j] = rest / np.sqrt(pivot) if i >= j and pivot > 1e-14 * covariance[j, j] else 0.0


@kernel
def regress(f: Filter, t: int, channel: int) -> float:
    """Add one observation to the shift's regression, by Givens rotations, and return its term of the log likelihood."""
    row, size, spread = f.vector, f.vector.size, f.spread[t, channel]
    for k in range(size):
        slope = 0.0
        for i in range(size):
            slope += f.given.loading[channel, i] * f.sensitivity[i, k]
        row[k] = slope / np.sqrt(spread)
        for i in range(size):
            f.sensitivity[i, k] -= f.gain[t, channel, i] * slope
    residual = f.surprise[t, channel] / np.sqrt(spread)
    for k in range(size):
        length = np.sqrt(f.root[k, k] ** 2 + row[k] ** 2)
        cosine, sine = f.root[k, k] / length, row[k] / length
        for j in range(k, size):
            f.root[j, k], row[j] = cosine * f.root[j, k] + sine * row[j], cosine * row[j] - sine * f.root[j, k]
        f.score[k], residual = cosine * f.score[k] + sine * residual, cosine * residual - sine * f.score[k]
    return -0.5 * (np.log(2.0 * np.pi * spread) + residual**2)


@kernel
def whiten(f: Filter) -> None:
    """Set `product` to the sensitivity to a shift whose posterior is Normal(score, 1)."""
    copy_matrix(f.sensitivity, f.product)
    for i in range(f.score.size):
        solve_lower(f.root, f.product[i])


@kernel
def integrate_shift(f: Filter, sequence: int, share: float) -> float:
    """After a filter with a share of the initial covariance, put the rest back. Returns the log likelihood."""
    first, size, total = f.starts[sequence], f.score.size, 0.0
    start_sensitivity(f, share)
    for i in range(size):
        f.score[i] = 0.0
        for j in range(size):
            f.root[i, j] = i == j
    for t in range(first, f.starts[sequence + 1]):
        if t > first:
            multiply(f.given.transition, f.sensitivity, f.product)
            copy_matrix(f.product, f.sensitivity)
        for channel in range(f.seen.shape[1]):
            if f.seen[t, channel]:
                total += regress(f, t, channel)
        whiten(f)
        for i in range(size):
            f.means[t, i] += dot(f.product[i], f.score)
            for j in range(size):
                f.covariances[t, i, j] += dot(f.product[i], f.product[j])
    for i in range(size):
        total -= np.log(f.root[i, i])
    return total


@kernel
def average_over_shift(f: Filter, sequence: int, share: float) -> None:
    """Gradients and smoothed moments are quadratic in the shift, so two points on each axis give their exact means."""
    size = f.score.size
    for number in range(2 * size):
        start_sensitivity(f, share)
        whiten(f)
        step = np.sqrt(size) if number % 2 else -np.sqrt(size)
        for i in range(size):
            f.first_mean[i] = f.given.initial_mean[i] + dot(f.product[i], f.score) + step * f.product[i, number // 2]
        run_filter(f, sequence, share)
        run_backwards(f, sequence, number, 2 * size)


class KalmanLikelihood(Filter):
    @kernel
    def evaluate(self, differentiate: bool) -> None:
        limit = MOST_SMOOTHED_SHRINKAGE if self.smoothing else MOST_SHRINKAGE
        for sequence in range(self.pointwise.size):
            copy(self.given.initial_mean, self.first_mean)
            share = 1.0
            self.pointwise[sequence] = run_filter(self, sequence, share)
            while self.shrinkage > limit and share > 1e-40:
                share /= self.shrinkage
                run_filter(self, sequence, share)
            if share < 1.0:
                self.pointwise[sequence] = integrate_shift(self, sequence, share)
                if differentiate:
                    average_over_shift(self, sequence, share)
            elif differentiate:
                run_backwards(self, sequence, 0, 1)
