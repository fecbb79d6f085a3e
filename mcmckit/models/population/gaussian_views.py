"""Mean-field updates for a low-rank mean with normal noise, and the start of its Gibbs chains.

The updates are alternating least squares, with each product of factors replaced by its expectation.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import gammaln

from mcmckit.interface.conditionals import Update
from mcmckit.interface.mean_field import Approximation
from mcmckit.interface.step import Step
from mcmckit.models.population import alignment
from mcmckit.models.population.balance import best_balance
from mcmckit.models.population.cells import Contraction, contract, contract_rest, contraction
from mcmckit.models.population.factor_views import FactorConditionals, FactorUpdates
from mcmckit.models.population.gaussian_kernels import GaussianSweep
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.models.population.response import HIGHEST_RANK, Response
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor, InverseGammaFactor, MultivariateNormalFactor, PointFactor

LEAST_SQUARES_SWEEPS = 30
"""Sweeps that take the noise to be tiny. From a random start, honest ones would shrink every component away."""


class GaussianProblem:
    """The data and priors, with contractions that yield each regression's Xᵀy and XᵀX."""

    def __init__(self, model: LowRankModel, factors: list[Array]) -> None:
        self.model, self.layout, self.rank = model, model.layout, model.rank
        rows = 6 * self.layout.size + len(model.left_out["outer"])
        require_memory(8 * rows * model.rank**2, f"A least-squares fit of rank {model.rank}")
        products = [(factor[:, :, None] * factor[:, None]).reshape(len(factor), -1) for factor in factors]
        self.projection = contraction(model.nonzero, self.layout, self.layout.stacked(factors))
        self.gram = contraction(model.left_out, self.layout, self.layout.stacked(products))
        self.prior_precision = np.array([model.prior_argument(name, "sd")[0, 0] ** -2 for name in model.factor_names])
        self.prior_shape, self.prior_scale = (
            float(model.prior_argument("noise_variance", a)) for a in ("shape", "scale")
        )
        self.variance_shape = self.prior_shape + model.count / 2
        self.data_squares = float(model.nonzero["values"] @ model.nonzero["values"])

    def vectors(self, work: Contraction, field: str, axis: int) -> Array:
        """A view of one axis's rows, without their padding."""
        return getattr(work, field)[self.layout.rows[axis], : self.rank if work is self.projection else self.rank**2]


class GaussianUpdates(FactorUpdates):
    def __init__(self, model: LowRankModel) -> None:
        self.model, self.tolerance = model, 1e-3 + 1e-8 * model.count

    def start(self, rng: np.random.Generator, init: Mapping[str, Array], members: slice) -> "GaussianApproximation":
        model, given = self.model, self.model.starting_values(init)
        factors = [given.get(name, rng.normal(0, model.prior_argument(name, "sd"))) for name in model.factor_names]
        approximation = GaussianApproximation(model, factors)
        for _ in range(LEAST_SQUARES_SWEEPS):
            approximation.scale = 1e-4 * approximation.data_squares
            approximation.sweep()
        return approximation

    def refine(self, posterior: FactoredPosterior) -> dict[str, Factor]:
        """The same means, with the covariances of `response`."""
        model, names = self.model, self.model.factor_names
        if model.rank > HIGHEST_RANK or model.data.ndim == 2:
            return {}
        means, cells = (
            [posterior.mean(name) for name in names],
            np.unravel_index(model.observed_cells(), model.data.shape),
        )
        precisions = [
            model.prior_argument(name, "sd") ** -2 * (basis**2).sum(axis=1)
            for name, basis in zip(names, posterior.mean("basis"))
        ]
        # A component that has shrunk to nothing has no mixing to speak of.
        alive = [np.where(np.abs(mean).max(axis=0) > 1e-50, mean, 1e-50) for mean in means]
        response = Response(alive, cells, np.full(model.count, 1 / posterior.mean("noise_variance")), precisions)
        return {
            name: MultivariateNormalFactor(mean=mean, covariance=covariance)
            for name, mean, covariance in zip(names, means, response.covariances(power=2))
        }


class GaussianApproximation(GaussianProblem, Approximation):
    """A normal q for each row of factors, and an inverse gamma q for the noise variance, with this `scale`."""

    def __init__(self, model: LowRankModel, factors: list[Array]) -> None:
        super().__init__(model, factors)
        self.means = [self.vectors(self.projection, "factors", axis) for axis in range(len(factors))]
        self.covariances = [np.zeros((1, self.rank, self.rank)) for _ in factors]
        """One for each row, or one for all where no cell is left out."""
        self.scale = self.data_squares

    def sweep(self) -> float:
        noise_precision, rank = self.variance_shape / self.scale, self.rank
        for role, axis in self.layout.roles.items():
            contract(self.projection, role)
            contract_rest(self.gram, role)
            projection, gram = self.vectors(self.projection, "sums", axis), self.vectors(self.gram, "sums", axis)
            distinct = gram[: 1 if self.model.mask is None else None].reshape(-1, rank, rank)
            self.covariances[axis] = np.linalg.inv(
                noise_precision * distinct + self.prior_precision[axis] * np.eye(rank)
            )
            self.means[axis][:] = noise_precision * (self.covariances[axis] @ projection[:, :, None])[:, :, 0]
            products = self._publish(axis)
        squares = self.data_squares - 2 * np.sum(self.means[axis] * projection) + np.sum(products * gram)
        self.scale = self.prior_scale + max(squares, 0) / 2
        self._rebalance()

        # With q(variance) at its optimum, the terms that involve it are a ratio of normalisers.
        energy = gammaln(self.variance_shape) - self.variance_shape * np.log(self.scale)
        energy += self.prior_shape * np.log(self.prior_scale) - gammaln(self.prior_shape)
        for mean, covariance, moment, precision in zip(
            self.means, self.covariances, self.moments(), self.prior_precision
        ):
            log_determinant = np.linalg.slogdet(precision * covariance)[1].mean()
            energy += len(mean) * (log_determinant + rank - precision * np.trace(moment)) / 2
        return energy - self.model.count * np.log(2 * np.pi) / 2

    def _publish(self, axis: int) -> Array:
        """Bring E[row rowᵀ] up to date."""
        mean, products = self.means[axis], self.vectors(self.gram, "factors", axis)
        products[:] = (mean[:, :, None] * mean[:, None] + self.covariances[axis]).reshape(products.shape)
        return products

    def moments(self) -> list[Array]:
        """For each axis, the mean of E[row rowᵀ]."""
        return [mean.T @ mean / len(mean) + spread.mean(axis=0) for mean, spread in zip(self.means, self.covariances)]

    def _transform(self, maps: Array) -> None:
        for axis, matrix in enumerate(maps):
            self.means[axis][:] = self.means[axis] @ matrix
            self.covariances[axis] = matrix.T @ self.covariances[axis] @ matrix
            self._publish(axis)

    def _rebalance(self) -> None:
        """Move to the best of the factorisations that have the same product. A matrix's may also rotate."""
        moments, shapes = self.moments(), np.array(self.layout.shape) / 2
        maps = alignment.principal_maps(*moments) if len(moments) == 2 else np.array([np.eye(self.rank)] * 3)
        loads = np.einsum("asr,ast,atr->ra", maps, moments, maps) * shapes * self.prior_precision
        scales = np.empty(loads.shape)
        for load, scale in zip(np.ascontiguousarray(loads), scales):
            best_balance(shapes, load, scale)
        self._transform(maps * np.sqrt(scales.T)[:, None])

    def factors(self) -> dict[str, Factor]:
        maps = alignment.signed_maps(self.means, self.moments())
        factors: dict[str, Factor] = {
            name: MultivariateNormalFactor(mean=mean @ matrix, covariance=matrix.T @ covariance @ matrix)
            for name, mean, covariance, matrix in zip(self.model.factor_names, self.means, self.covariances, maps)
        }
        factors["noise_variance"] = InverseGammaFactor(shape=self.variance_shape, scale=self.scale)
        return factors | {"basis": PointFactor(mean=np.linalg.inv(maps))}


class GaussianConditionals(FactorConditionals):
    def __init__(self, model: LowRankModel) -> None:
        self.model = model
        self.updates = [Update((name,), "exact normal draw", "each row is a regression") for name in model.factor_names]
        self.updates.append(Update(("noise_variance",), "exact inverse gamma draw", "its prior is conjugate"))

    def sweep(self, state: Vector, values: dict[str, Array]) -> Step:
        model = self.model
        problem = GaussianProblem(model, [values[name] for name in model.factor_names])
        return GaussianSweep(
            roles=np.array(list(model.layout.roles)),
            projection=problem.projection,
            gram=problem.gram,
            prior_precision=problem.prior_precision[model.layout.order],
            data_squares=problem.data_squares,
            variance_shape=problem.variance_shape,
            variance_scale=problem.prior_scale,
            state=state[:-1].reshape(-1, model.rank),
            noise_variance=state[-1:],
        )
