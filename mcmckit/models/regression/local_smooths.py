"""Coordinates for smooths of the mean, where sigma is a smooth too. They change how samplers move, not the model.

Where sigma may be small, the mean's curve must pass close to the data, and elsewhere it is free. That is a funnel,
which no fixed metric suits. But given sigma the curve's effects are exactly Gaussian, so samplers move them in the
units of that Gaussian.
"""

from typing import NamedTuple

import numpy as np

from mcmckit.graph import matrices, structure
from mcmckit.graph.coordinates import Rerouted
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.supports import Interval
from mcmckit.models.regression.design import Design
from mcmckit.numerics.arrays import Array

MOST_PRODUCTS = 500_000
"""Rows times effects squared. Past this the coordinates cost too much, and sigma is known well enough without them."""


class Noise(NamedTuple):
    """The response on the link scale, and each row's precision."""

    y: Array
    precision: Expr


class Whitened(Interval):
    """Vectors, measured from a Gaussian's mean in its own units. Its precision is factor @ factor.T."""

    def __init__(self, mean: Expr, factor: Expr, inverse: Expr) -> None:
        super().__init__()
        self.mean, self.factor, self.inverse = mean, factor, inverse

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        return self.mean + free @ self.inverse, -np.log(matrices.diagonal(self.factor)).sum()

    def unconstrain(self, value: Expr) -> Expr:
        return (value - self.mean) @ self.factor


def can_whiten(design: Design) -> bool:
    size = sum(term.shape[0] for term in design.smooths)
    return not design.varying and 0 < len(design.table) * size**2 <= MOST_PRODUCTS


def add_whitened_smooths(g: Graph, design: Design, sds: list[Expr], line: Expr, noise: Noise) -> Expr:
    """Add the effects of all a design's smooths, and return their sum in each row. `line` is the rest of the mean."""
    columns = np.hstack([term.columns for term in design.smooths])  # type: ignore[misc]
    sizes = [term.shape[0] for term in design.smooths]
    first, second = np.triu_indices(sum(sizes))
    places = np.zeros((sum(sizes),) * 2, int)
    places[first, second] = places[second, first] = np.arange(len(first))
    information = structure.take((columns[:, first] * columns[:, second]).T @ noise.precision, places)
    prior = structure.join([sd**-2 * np.ones(size) for sd, size in zip(sds, sizes)])
    factor = matrices.Cholesky()(information + np.eye(sum(sizes)) * prior)
    inverse = matrices.InverseLower()(factor)
    mean = (inverse @ (columns.T @ (noise.precision * (noise.y - line)))) @ inverse
    # Each smooth is Gaussian given the later ones.
    later: list[Expr] = []
    for term, sd, end in reversed(list(zip(design.smooths, sds, np.cumsum(sizes)))):
        own = slice(end - term.shape[0], end)
        carried = (
            (structure.join(later) - mean[end:]) @ factor[end:, own] @ inverse[own, own] if later else constant(0.0)
        )
        route = Whitened(mean[own] - carried, factor[own, own], inverse[own, own])
        later.insert(0, g.param(term.name, Rerouted(distribution=Normal(mean=0, sd=sd), route=route), term.shape))
    return columns @ structure.join(later)
