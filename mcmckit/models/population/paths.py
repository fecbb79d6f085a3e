"""Smooth paths (time, dimension) as weighted sums of a few functions, and their Gaussian posteriors.

A Gaussian process with a squared-exponential kernel is almost a sum of its first eigenfunctions, with standard
normal weights. So a trial's posterior is over some tens of weights, and not over every bin of every dimension.
"""

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factors import Factor

FAINTEST = 0.01
"""A function is kept if its prior variance is at least this share of the variance of one trial's estimate of it."""
MOST_WEIGHTS = 1000
CHUNK_CELLS = 2**21


def times(stack: Array, matrix: Array) -> Array:
    """`stack @ matrix` as one large product, which is several times faster than one for each trial."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:-1], -1)


def squared_lags(length: int, time_scale: float) -> Array:
    """The matrix u for which the kernel is exp(-u / 2)."""
    return (np.subtract.outer(np.arange(length), np.arange(length)) / time_scale) ** 2


class PathPrior(NamedTuple):
    """Dimension d's path is the sum, over the weights that it owns, of weight × function. Weights are Gaussian."""

    functions: Array
    """(time, weight)"""
    owner: Array
    """Each weight's dimension, in rising order."""
    centre: Array
    spread: Array
    """The mean and the covariance of the weights over trials."""

    @classmethod
    def independent(cls, length: int, time_scales: Array, information: Array) -> "PathPrior":
        """A process of variance 1 for each dimension, in as much detail as this information per bin can show."""
        spectra = [np.linalg.eigh(np.exp(-squared_lags(length, scale) / 2)) for scale in time_scales]
        variances = np.array([values for values, _ in spectra])
        worth = variances * np.clip(information, 0.5, 1e6)[:, None]
        kept = worth >= max(FAINTEST, np.sort(worth, axis=None)[-MOST_WEIGHTS:][0])
        kept[:, -1] = True
        functions = np.hstack([vectors[:, k] * np.sqrt(values[k]) for (values, vectors), k in zip(spectra, kept)])
        return cls(functions, np.nonzero(kept)[0], np.zeros(kept.sum()), np.eye(kept.sum()))

    @property
    def blocks(self) -> list[slice]:
        """Each dimension's weights."""
        ends = np.append(0, np.cumsum(np.bincount(self.owner)))
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @property
    def design(self) -> Array:
        """The array (time, dimension, weight) that turns weights into a path."""
        return self.functions[:, None] * (self.owner == np.arange(self.owner[-1] + 1)[:, None])

    def products(self) -> Iterator[tuple[slice, slice, Array]]:
        """For each pair of dimensions, in the order of `np.tril_indices`, the products of their functions."""
        blocks = self.blocks
        for d, e in zip(*np.tril_indices(len(blocks))):
            product = self.functions[:, blocks[d], None] * self.functions[:, None, blocks[e]]
            yield blocks[d], blocks[e], product.reshape(len(product), -1)


class Paths(NamedTuple):
    """The trials' posteriors. A symmetric matrix is kept as its lower triangle, `pair`."""

    weights: Array
    """The means (trial, weight)."""
    uncertainty: Array
    """The covariance of a trial's weights, averaged over trials."""
    mean: Array
    """(trial, time, dimension)"""
    covariance: Array
    """(pair, trial, time)"""
    divergence: float
    """The sum of the trials' Kullback-Leibler divergences from the prior."""


def unpacked(pairs: Array) -> Array:
    """Symmetric matrices (..., dimension, dimension), from their lower triangles (pair, ...)."""
    size = int((2 * len(pairs)) ** 0.5)
    place = np.zeros((size, size), int)
    place[np.tril_indices(size)] = np.arange(len(pairs))
    return np.moveaxis(pairs, 0, -1)[..., np.maximum(place, place.T)]


def condition(prior: PathPrior, information: Array, pull: Array) -> Paths:
    """The posteriors, given a Gaussian likelihood exp(pullᵀ x - xᵀ information x / 2) for each bin's point x.

    `information` is (pair, trial, time), and `pull` is (trial, time, dimension).
    """
    trials, size, design = len(pull), len(prior.owner), prior.design.reshape(-1, len(prior.owner))
    prior_precision = np.linalg.inv(prior.spread)
    weights = pull.reshape(trials, -1) @ design + prior_precision @ prior.centre
    covariance, uncertainty, log_determinant = np.empty(information.shape), np.zeros((size, size)), 0.0
    for chunk in np.array_split(np.arange(trials), min(1 + trials * size**2 // CHUNK_CELLS, trials)):
        rows, matrices = slice(chunk[0], chunk[-1] + 1), np.zeros((len(chunk), size, size))
        for pair, (first, second, product) in enumerate(prior.products()):
            block = matrices[:, first, second]
            block[:] = (information[pair, rows] @ product).reshape(block.shape)
        for trial, matrix in zip(chunk, matrices):
            # LAPACK works in place on the transpose, and touches only what is the lower triangle here.
            matrix += prior_precision
            root = lapack.dpotrf(matrix.T, overwrite_a=True)[0]
            log_determinant += 2 * np.log(root.diagonal()).sum()
            weights[trial] = lapack.dpotrs(root, weights[trial])[0]
            lapack.dpotri(root, overwrite_c=True)
        uncertainty += matrices.sum(axis=0) / trials
        for pair, (first, second, product) in enumerate(prior.products()):
            block = matrices[:, first, second]
            block = block + np.tril(block, -1) if first == second else block
            covariance[pair, rows] = block.reshape(len(chunk), -1) @ product.T
    uncertainty += np.tril(uncertainty, -1).T
    away = weights - prior.centre
    divergence = trials * (np.vdot(prior_precision, uncertainty) - size + np.linalg.slogdet(prior.spread)[1])
    divergence += np.vdot(away @ prior_precision, away) + log_determinant
    return Paths(weights, uncertainty, (weights @ design.T).reshape(pull.shape), covariance, divergence / 2)


class PathFactor(Factor):
    """A Gaussian path (time, dimension) for each trial, whose draws are smooth.

    `covariance` and `information` are (trial, time, dimension, dimension): each bin's posterior covariance, and
    what its data say. `root` (time, dimension, weight) times standard normal weights has the prior's covariance.
    """

    joint_axes: ClassVar[int] = 2
    mean: Any
    covariance: Any
    information: Any
    root: Any

    def __post_init__(self) -> None:
        """The fields have shapes of their own."""

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.mean[index], self.covariance[index], self.information[index], self.root)

    @property
    def sd(self) -> Array:
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1).clip(0))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        design = self.root.reshape(-1, self.root.shape[-1])
        informed = (self.information @ self.root).reshape(*self.mean.shape[:-2], *design.shape)
        lower = np.linalg.cholesky(design.T @ informed + np.eye(design.shape[1]))
        weights = np.linalg.solve(lower.mT, np.moveaxis(rng.standard_normal((count, *lower.shape[:-1])), 0, -1))
        return self.mean + np.moveaxis(design @ weights, -1, 0).reshape(count, *self.mean.shape)
