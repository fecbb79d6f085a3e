"""The posteriors of a filter's scale and smoothness, and of the counts' shape, on grids of their logarithms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mcmckit.models.encoding.design import Term
from mcmckit.models.encoding.filters import relative_sds
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.splines import penalty_spectrum

AXES = {"scale": np.arange(-9, 6, 0.125), "smoothness": np.arange(-3, 4.5, 0.25), "shape": np.arange(-6, 12, 0.125)}
TRUSTED = 2.0
"""The quadratic likelihood is trusted while no basis function's effect on the log rate moves further than this."""
STEEPNESS = 25.0


class Grid(NamedTuple):
    """A distribution over the cells of a grid, whose axes are evenly spaced."""

    axes: tuple[Array, ...]
    log_density: Array

    def _chances(self) -> Array:
        chances = np.exp(self.log_density - self.log_density.max()).ravel()
        return np.asarray(chances / chances.sum())

    def centre(self) -> Array:
        """The geometric mean of each quantity."""
        points = np.stack(np.meshgrid(*self.axes, indexing="ij")).reshape(len(self.axes), -1)
        return np.exp(points @ self._chances())

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draws (quantity, draw), one from each of this many equally likely strata, in random order."""
        total = np.cumsum(self._chances())
        cells = np.searchsorted(total, (rng.permutation(count) + rng.random(count)) / count * total[-1])
        places = np.unravel_index(cells, self.log_density.shape)
        return np.exp([a[k] + (a[1] - a[0]) * rng.uniform(-0.5, 0.5, count) for a, k in zip(self.axes, places)])


def log_prior(prior: Any, axis: Array) -> Array:
    """A prior's density (point, element) for the logarithm of its quantity."""
    return np.asarray(prior.log_density(np.exp(axis)[:, None]).value + axis[:, None])


def prior_on_grid(name: str, prior: Any, elements: list[int]) -> Array:
    """The log prior (element, point) on a quantity's axis, which must hold nearly all of its mass."""
    axis = AXES[name]
    density = log_prior(prior, axis).T.take(np.array(elements, int), axis=0, mode="clip")
    if (abs(np.exp(density).sum(axis=1) * (axis[1] - axis[0]) - 1) > 0.15).any():
        raise ValueError(
            f"The prior for {name!r} is too narrow for this fit's grid, or reaches too far beyond "
            f"{np.exp(axis[0]):.2g} to {np.exp(axis[-1]):.2g}. Use mk.NUTS()."
        )
    return density


def filter_grid(term: Term, mean: Array, covariance: Array, prior_precision: Array, *priors: Array) -> Grid:
    """The posterior of a filter's scale and smoothness, from that of its weights under one prior.

    Dividing by that prior leaves the weights' log likelihood, bᵀw - wᵀCw / 2. With prior sds s S, and S C S = U Λ Uᵀ,
    they integrate out to Σ (s² z² / (1 + s² λ) - log(1 + s² λ)) / 2, where z = Uᵀ S b. So each smoothness needs one
    eigendecomposition, and the scales s come free.
    """
    precision = np.linalg.inv(covariance)
    sds = term.unit * relative_sds(term.roughness, np.exp(AXES["smoothness"])[:, None])
    values, vectors = np.linalg.eigh(sds[:, :, None] * (precision - np.diag(prior_precision)) * sds[:, None])
    along = np.einsum("sij,si->sj", vectors, sds * (precision @ mean))[:, None]
    variance = np.exp(2 * AXES["scale"])[:, None]
    gain = 1 + variance * values.clip(0)[:, None]
    evidence = (variance * along**2 / gain - np.log(gain)).sum(axis=-1) / 2

    # That likelihood is quadratic, and the true one exponential. Far from the mean it would let a small scale erase
    # a refractory period at little cost. So a cell is ruled out, steeply, as its own mean leaves the trusted range.
    to_effects = penalty_spectrum(len(mean))[0] * term.spread
    means = (variance * along / gain) @ vectors.swapaxes(1, 2) * sds[:, None]
    trusted = np.sqrt(np.diag(to_effects @ covariance @ to_effects.T)).clip(TRUSTED)
    excess = (abs((means - mean) @ to_effects.T) - trusted).clip(0)
    heights = (evidence - STEEPNESS * (excess**2).sum(axis=-1)).T
    return Grid((AXES["scale"], AXES["smoothness"]), heights + priors[0][:, None] + priors[1])


def shape_grid(log_likelihood: Callable[[Array], Array], prior: Any) -> Grid:
    """The posterior of the shape, on a grid that is narrowed to where it has mass."""
    axis = AXES["shape"]
    heights = log_likelihood(axis) + prior_on_grid("shape", prior, [0])[0]
    high = axis[heights > heights.max() - 12]
    axis = np.linspace(high[0] - 0.125, high[-1] + 0.125, 64)
    return Grid((axis,), log_likelihood(axis) + log_prior(prior, axis)[:, 0])
