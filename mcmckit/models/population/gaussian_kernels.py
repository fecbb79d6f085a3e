"""Gibbs sampling for a low-rank mean with normal noise. Given the other axes, each row is a linear regression."""

import numpy as np

from mcmckit.interface.step import QuietStep
from mcmckit.models.population.balance import draw_balance
from mcmckit.models.population.cells import Contraction, contract, contract_rest
from mcmckit.numerics.arrays import IntVector, Matrix, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot
from mcmckit.numerics.random import draw_gaussian


class GaussianSweep(QuietStep):
    """One sweep. `state` holds the factors without their padding.

    `projection` lists the data, and its factors are the current ones: it yields each regression's Xᵀy.
    `gram` lists the cells that are left out, and its factors are each row's outer product: it yields XᵀX.
    """

    roles: IntVector
    projection: Contraction
    gram: Contraction
    prior_precision: Vector
    """One for each of `roles`."""
    data_squares: float
    variance_shape: float
    """The prior's shape, plus half the number of observed cells."""
    variance_scale: float
    state: Matrix
    noise_variance: Vector

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        spans, rank, variance = self.projection.spans, self.state.shape[1], self.noise_variance[0]
        precision, squares = np.empty((rank, rank)), 0.0
        for m, role in enumerate(self.roles):
            contract(self.projection, role)
            contract_rest(self.gram, role)
            squares = self.data_squares
            for row in range(spans[role, 0], spans[role, 1]):
                vector, gram, projection = self.state[row], self.gram.sums[row], self.projection.sums[row]
                for r in range(rank):
                    for s in range(rank):
                        precision[r, s] = gram[r * rank + s] / variance
                    precision[r, r] += self.prior_precision[m]
                    vector[r] = projection[r] / variance
                draw_gaussian(precision, vector, rng)
                publish(self, row)
                squares += dot(self.gram.factors[row], gram) - 2 * dot(vector, projection)
        self.noise_variance[0] = (self.variance_scale + max(squares, 0.0) / 2) / rng.standard_gamma(self.variance_shape)
        rebalance(self, rng)


@kernel
def publish(sweep: GaussianSweep, row: int) -> None:
    """Bring both contractions up to date with a row of the state."""
    vector, products = sweep.state[row], sweep.gram.factors[row]
    copy(vector, sweep.projection.factors[row])
    for r in range(vector.size):
        for s in range(vector.size):
            products[r * vector.size + s] = vector[r] * vector[s]


@kernel
def rebalance(sweep: GaussianSweep, rng: np.random.Generator) -> None:
    """Move each component's scale among the axes. Its squares have the form that `balance` takes."""
    spans, state = sweep.projection.spans, sweep.state
    shapes, loads, scales = np.empty(sweep.roles.size), np.empty(sweep.roles.size), np.empty(sweep.roles.size)
    for r in range(state.shape[1]):
        for m, role in enumerate(sweep.roles):
            shapes[m], loads[m] = (spans[role, 1] - spans[role, 0]) / 2, 0.0
            for row in range(spans[role, 0], spans[role, 1]):
                loads[m] += sweep.prior_precision[m] * state[row, r] ** 2 / 2
        draw_balance(shapes, loads, scales, rng)
        for m, role in enumerate(sweep.roles):
            for row in range(spans[role, 0], spans[role, 1]):
                state[row, r] *= np.sqrt(scales[m])
    for row in range(len(state)):
        publish(sweep, row)
