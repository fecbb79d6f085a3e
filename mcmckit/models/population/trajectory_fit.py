"""Variational EM for Gaussian-process factor analysis (Yu et al. 2009; for counts, Zhao and Park 2017).

A cell's predictor is loadings[neuron] · path[trial, time] + baseline[time, neuron]. Each trial's path has a
Gaussian q, and so have each neuron's coefficients: its loadings, and the cosines that make up its baseline.
A sweep takes one Newton step for the paths, one for the coefficients, and then updates the paths' prior.

The prior is learnt in two stages. At first the dimensions are independent processes, and their time scales are
found. Then those processes become the centre of a normal-inverse-Wishart prior on the mean and the covariance of
the paths over trials. That learns what trials have in common, such as the few shapes that a task's conditions give.
Only in this stage may the baselines vary in time, so that they take up just what the paths can't.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import gammaln

from mcmckit.interface.mean_field import Ascent, MeanFieldView
from mcmckit.models.population import base
from mcmckit.models.population.paths import (
    MOST_WEIGHTS,
    PathFactor,
    PathPrior,
    condition,
    squared_lags,
    times,
    unpacked,
)
from mcmckit.models.population.trajectory_model import TrajectoryModel
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor, MultivariateNormalFactor, NormalFactor, PointFactor

COSINES = 12
LEVEL_VARIANCE = 9.0
LEAST_VARIANCE = 1e-5
LONGEST_STEP = 2.0
"""The most that one Newton step may add to a log rate."""
TIME_SCALE_SWEEPS = 40
LEARNT = ("offset", "unit", "coefficients", "errors", "noise", "time_scale", "common", "to_standard", "axes")
"""With the paths' prior, this is what a fit keeps for new trials."""


class TrajectoryUpdates(MeanFieldView):
    max_sweeps = 500

    def __init__(self, model: TrajectoryModel) -> None:
        self.model, self.tolerance = model, 0.01 + 1e-5 * model.mask.sum()

    def start(self, rng: np.random.Generator, init: Mapping[str, Array], members: slice) -> "TrajectoryFit":
        if init:
            raise ValueError("Trajectories starts from the principal components of the data: leave out init.")
        return TrajectoryFit(self.model, rng)

    def problems(self, posterior: FactoredPosterior) -> list[str]:
        if len(posterior.details["owner"]) < MOST_WEIGHTS:
            return []
        return [f"The paths need over {MOST_WEIGHTS} basis functions. Use shorter trials or fewer dimensions."]


class PathFit(base.NewtonApproximation):
    """The trials' paths, given all else. Gaussian data are worked on as (data - offset) / unit."""

    prior: PathPrior
    offset: Array
    unit: Array
    coefficients: Array
    errors: Array
    """The covariance of each neuron's coefficients."""
    noise: Array
    time_scale: Array
    common: Array
    """The part (time, dimension) of the baselines that lies along the loadings. It is reported with the paths."""
    to_standard: Array
    axes: Array
    """The map from paths to the reported trajectories, and the orthonormal loadings that go with those."""

    def __init__(self, model: TrajectoryModel, learnt: Mapping[str, Array]) -> None:
        vars(self).update({name: learnt[name] for name in LEARNT if name in learnt})
        if "owner" in learnt:
            self.prior = PathPrior._make(learnt[name] for name in PathPrior._fields)
        (trials, length, _), self.size, self.mask = model.counts.shape, model.dimensions, model.mask
        self.poisson = model.family == "poisson"
        self.data = model.counts if self.poisson else self.mask * (model.counts - self.offset) / self.unit
        self.constant = -gammaln(self.data[self.data > 1] + 1.0).sum() if self.poisson else 0.0
        self.cosines = np.cos(np.pi / length * np.outer(np.arange(length) + 0.5, np.arange(min(length, COSINES))))
        self.first, self.second = np.tril_indices(self.size)
        self.path, self.variance = np.zeros((trials, length, self.size)), np.zeros((len(self.first), trials, length))

    @property
    def loadings(self) -> Array:
        return self.coefficients[:, : self.size]

    def predictor(self, coefficients: Array) -> Array:
        predictor = times(self.path, coefficients[:, : self.size].T)
        predictor += self.cosines @ coefficients[:, self.size :].T
        return predictor

    def linearise(self) -> float:
        """Find the slope and the curvature of each cell's expected log likelihood, and return their sum."""
        predictor = self.predictor(self.coefficients)
        halves = self.loadings[:, self.first] * self.loadings[:, self.second] / (1 + (self.first == self.second))
        half_variance = times(np.moveaxis(self.variance, 0, -1), halves.T)
        if self.poisson:
            predictor += self.offset
            half_variance += predictor
            self.curvature = np.exp(np.minimum(half_variance, 40, out=half_variance), out=half_variance)
            self.curvature *= self.mask
            self.slope = self.data - self.curvature
            return np.vdot(self.data, predictor) - self.curvature.sum() + self.constant
        self.curvature = self.mask / self.noise
        self.slope = self.curvature * (self.data - predictor)
        self.squares = (self.mask * ((self.data - predictor) ** 2 + 2 * half_variance)).sum(axis=(0, 1))
        scales = self.mask.sum(axis=(0, 1)) @ np.log(2 * np.pi * self.noise * self.unit**2)
        return -(scales + np.sum(self.squares / self.noise)) / 2

    def information(self, loadings: Array) -> Array:
        """What each bin's data say of its point on the path, as a precision (pair, trial, time)."""
        products = loadings[:, self.first] * loadings[:, self.second]
        return (products.T @ self.curvature.reshape(-1, len(loadings)).T).reshape(self.variance.shape)

    def update_paths(self) -> float:
        """A Newton step. Return the free energy, but for the terms of the coefficients and the prior."""
        pull = times(self.slope + self.curvature * times(self.path, self.loadings.T), self.loadings)
        self.posterior = condition(self.prior, self.information(self.loadings), pull)
        step = self.posterior.mean - self.path
        self.path += step * self.allowed(times(step, self.loadings.T).max(axis=(1, 2)))[:, None, None]
        # A large variance raises the expected rate, which lowers the variance: full steps would go to and fro.
        self.variance += (self.posterior.covariance - self.variance) * (0.5 if self.poisson else 1)
        return self.linearise() - self.posterior.divergence

    def allowed(self, rise: Array) -> Array:
        """The share to take of steps that would raise a predictor by so much."""
        return LONGEST_STEP / np.maximum(rise * self.poisson, LONGEST_STEP)

    def sweep(self) -> float:
        self.linearise()
        return self.update_paths()

    def factors(self) -> dict[str, Factor]:
        size, turn, back = self.size, self.to_standard, np.linalg.inv(self.to_standard)
        errors = self.errors * self.unit[:, None, None] ** 2
        factors = {
            "time_scale": PointFactor(mean=np.sort(self.time_scale)),
            "trajectory": PathFactor(
                mean=(self.path + self.common) @ turn.T,
                covariance=turn @ unpacked(self.variance) @ turn.T,
                information=unpacked(self.information(self.axes / self.unit[:, None])),
                root=turn @ self.prior.design @ np.linalg.cholesky(self.prior.spread),
            ),
            "loadings": MultivariateNormalFactor(mean=self.axes, covariance=back.T @ errors[:, :size, :size] @ back),
            "baseline": NormalFactor(
                mean=self.offset
                + self.unit * (self.cosines @ self.coefficients[:, size:].T - self.common @ self.loadings.T),
                sd=np.sqrt((self.cosines @ errors[:, size:, size:] * self.cosines).sum(axis=2)).T,
            ),
        }
        return factors if self.poisson else factors | {"noise_sd": PointFactor(mean=self.unit * self.noise**0.5)}

    def details(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in LEARNT} | self.prior._asdict()


class TrajectoryFit(PathFit):
    """The paths and all else, starting from the principal components of the smoothed data."""

    def __init__(self, model: TrajectoryModel, rng: np.random.Generator) -> None:
        offset, unit = model.centre_and_unit()
        super().__init__(model, {"offset": offset, "unit": unit, "noise": np.ones(len(unit))})
        self.time_scale_prior = [model.prior_argument("time_scale", name) for name in ("log_mean", "log_sd")]
        self.time_scale, self.pooling = np.exp(self.time_scale_prior[0]), False
        mean = np.exp(offset) if self.poisson else np.ones(len(unit))
        residuals = self.mask * (self.data - mean * self.poisson) / np.sqrt(mean)
        loadings = principal_loadings(residuals, self.size, rng) / np.sqrt((mean + mean.mean()) / 2)[:, None]
        self.coefficients = np.hstack([loadings, np.zeros((len(unit), self.cosines.shape[1]))])
        self.prior_variance = np.append((loadings**2).mean(axis=0) + 0.01, [LEAST_VARIANCE] * self.cosines.shape[1])
        self.prior_variance[self.size] = LEVEL_VARIANCE

    def ascend(self, tolerance: float, max_sweeps: int, halted: Callable[[], bool]) -> Ascent:
        first = super().ascend(tolerance / 2, min(TIME_SCALE_SWEEPS, max_sweeps // 2), halted)
        self.pooling = True
        second = super().ascend(tolerance, max_sweeps - first.sweeps, halted)
        self.standardise()
        return second._replace(sweeps=first.sweeps + second.sweeps)

    def sweep(self) -> float:
        self.linearise()
        if not self.pooling:
            information = self.curvature.sum(axis=(0, 1)) @ self.loadings**2 / self.mask.any(axis=2).sum()
            self.prior = PathPrior.independent(len(self.cosines), self.time_scale, information)
        energy = self.update_paths() - self.update_coefficients()
        return energy - (self.update_common() if self.pooling else self.update_time_scales())

    def update_coefficients(self) -> float:
        """A Newton step for each neuron, and MacKay's update of the prior variances. Return q's divergence."""
        size, neurons = self.size, len(self.coefficients)
        curvature, points = self.curvature.reshape(-1, neurons), self.path.reshape(-1, size).T.copy()
        blur = unpacked(self.variance.reshape(len(self.first), -1) @ curvature)
        square = blur + unpacked((points[self.first] * points[self.second]) @ curvature)
        cross = (self.curvature.transpose(1, 2, 0) @ self.path.swapaxes(0, 1)).transpose(1, 2, 0) @ self.cosines
        level = (self.cosines.T * self.curvature.sum(axis=0).T[:, None]) @ self.cosines
        precision = np.block([[square, cross], [cross.mT, level]]) + np.diag(1 / self.prior_variance)
        along = (points @ self.slope.reshape(-1, neurons)).T - np.einsum("nde,ne->nd", blur, self.loadings)
        gradient = np.hstack([along, self.slope.sum(axis=0).T @ self.cosines]) - self.coefficients / self.prior_variance
        divergence = np.sum(self.coefficients**2 / self.prior_variance + np.log(self.prior_variance))
        divergence += np.linalg.slogdet(precision)[1].sum()

        self.errors = np.linalg.inv(precision)
        step = np.einsum("nde,ne->nd", self.errors, gradient)
        self.coefficients += step * self.allowed(self.predictor(step).max(axis=(0, 1)))[:, None]
        determined = neurons - np.einsum("ndd->d", self.errors) / self.prior_variance
        self.prior_variance = np.maximum((self.coefficients**2).sum(axis=0) / determined.clip(1e-6), LEAST_VARIANCE)
        self.prior_variance[size] = LEVEL_VARIANCE
        if not self.pooling:
            self.prior_variance[size + 1 :] = LEAST_VARIANCE
        if not self.poisson:
            # The imagined residuals keep a dimension from fitting one neuron exactly.
            cells = self.mask.sum(axis=(0, 1))
            self.noise = (self.squares + 1 + 1e-4 * cells) / (cells + 1)
        return divergence / 2

    def update_time_scales(self) -> float:
        """Fisher scoring for each process's log variance and log time scale, with the paths integrated out.

        Its variance is then moved into the loadings, and its mean into the baselines, which the other steps would
        do only slowly. Return the time scales' share of the negative log prior.
        """
        centre, sd = self.time_scale_prior
        away, trials = (np.log(self.time_scale) - centre) / sd, len(self.path)
        for d, block in enumerate(self.prior.blocks):
            functions, weights = self.prior.functions[:, block], self.posterior.weights[:, block]
            dual, lags = functions / (functions**2).sum(axis=0), squared_lags(len(functions), self.time_scale[d])
            # These are the derivatives of the weights' prior covariance, which is now the identity.
            changes = np.array([np.eye(weights.shape[1]), dual.T @ (lags * np.exp(-lags / 2)) @ dual])
            determined = changes[0] - self.posterior.uncertainty[block, block]
            gradient = (changes * (weights.T @ weights - trials * determined)).sum(axis=(1, 2)) / 2
            fisher = trials / 2 * np.einsum("aij,bji->ab", determined @ changes, determined @ changes)
            step = np.linalg.solve(fisher + np.diag([1, sd[d] ** -2]), gradient - [0, away[d] / sd[d]])
            growth, lengthening = np.exp(step.clip(-0.5, 0.5) / [2, 1.5])
            self.time_scale[d] = max(self.time_scale[d] * lengthening, 0.3)
            flat = dual.sum(axis=0)
            level = weights.mean(axis=0) @ flat / (flat @ flat)
            self.coefficients[:, self.size] += level * self.coefficients[:, d]
            self.coefficients[:, d] *= growth
            self.prior_variance[d] *= growth**2
            self.path[..., d] = (self.path[..., d] - level) / growth
            for side in self.first, self.second:
                self.variance[side == d] /= growth
        return np.sum(away**2) / 2

    def update_common(self) -> float:
        """Learn the weights' mean and covariance over trials. Return their share of the negative log prior.

        The independent processes count for as many trials as there are weights, and for one trial in the mean.
        """
        weights, precision = self.posterior.weights, np.linalg.inv(self.prior.spread)
        (trials, size), centre = weights.shape, self.prior.centre
        cost = size * (np.trace(precision) - size - np.linalg.slogdet(precision)[1]) + centre @ precision @ centre
        centre = weights.sum(axis=0) / (trials + 1)
        scatter = weights.T @ weights - (trials + 1) * np.outer(centre, centre) + trials * self.posterior.uncertainty
        self.prior = self.prior._replace(centre=centre, spread=(scatter + size * np.eye(size)) / (trials + size))
        self.reclaim()
        return cost / 2

    def along_loadings(self) -> Array:
        """The path (time, dimension) that best stands in for the baselines' changes over time."""
        weighted = self.loadings.T * self.curvature.sum(axis=(0, 1)) / len(self.path)
        courses = self.coefficients[:, self.size + 1 :] @ self.cosines[:, 1:].T
        return np.linalg.solve(weighted @ self.loadings + np.eye(self.size), weighted @ courses).T

    def reclaim(self) -> None:
        """Move from the baselines into the mean path what that can hold, or they would starve a shared dimension."""
        design, variances = self.prior.design, (self.prior.functions**2).sum(axis=0)
        weights = np.tensordot(self.along_loadings(), design, 2) / (variances + 0.1)
        self.path += design @ weights
        self.coefficients[:, self.size :] -= self.loadings @ np.linalg.lstsq(self.cosines, design @ weights)[0].T
        self.prior = self.prior._replace(centre=self.prior.centre + weights)

    def standardise(self) -> None:
        """Find orthonormal loadings, along which the paths are uncorrelated and in order of their variance."""
        self.common = self.along_loadings()
        axes, sizes, turn = np.linalg.svd(self.loadings * self.unit[:, None], full_matrices=False)
        turn *= np.maximum(sizes, 1e-5 * max(sizes[0], 1e-3 * self.unit.max()))[:, None]
        points = (self.path + self.common)[self.mask.any(axis=2)] @ turn.T
        points -= points.mean(axis=0)
        rotation = np.linalg.eigh(points.T @ points)[1][:, ::-1]
        rotation *= np.where((axes @ rotation).sum(axis=0) < 0, -1, 1)
        self.axes, self.to_standard = axes @ rotation, rotation.T @ turn


def principal_loadings(residuals: Array, size: int, rng: np.random.Generator) -> Array:
    """Loadings (neuron, dimension) of the smoothed residuals' first components, turned to part slow from fast."""
    trials, length, neurons = residuals.shape
    smooth = gaussian_filter1d(residuals, min(length / 16, 2), axis=1).reshape(-1, neurons)
    axes = rng.normal(size=(neurons, min(size + 10, neurons)))
    for _ in range(6):
        axes = np.linalg.qr(smooth.T @ (smooth @ axes))[0]
    variances, turn = np.linalg.eigh((smooth @ axes).T @ (smooth @ axes) / len(smooth))
    axes, sd = axes @ turn[:, -size:], np.sqrt(variances[-size:].clip(1e-6))
    changes = np.diff((smooth @ axes / sd).reshape(trials, length, size), axis=1).reshape(-1, size)
    return axes * sd @ np.linalg.eigh(changes.T @ changes)[1]
