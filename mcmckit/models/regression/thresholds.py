"""An ordinal model's thresholds, which take the place of its intercept."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.coordinates import Rerouted, spans
from mcmckit.graph.distributions.combinators import Ordered
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.supports import Increasing, Interval
from mcmckit.numerics.arrays import Array, Shape


@dataclass(eq=False)
class Anchored(Increasing):
    """Rising vectors, by their weighted mean and the logs of their gaps. Moving the mean is moving an intercept."""

    weights: Array

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        rising = functions.cumsum(ops.exp(free) * (np.arange(len(free)) > 0))
        return free[0] + (rising - self.weights @ rising), free @ (1.0 * (np.arange(len(free)) > 0))

    def unconstrain(self, value: Expr) -> Expr:
        gaps = [ops.log(value[1:] - value[:-1])] if len(value) > 1 else []
        return functions.concatenate([self.weights @ value, *gaps])


class ReroutedVector(Rerouted):
    event_axes: ClassVar[int] = 1

    @property
    def event_shape(self) -> Shape | None:
        return self.distribution.event_shape


def marginal_thresholds(ratings: Array, categories: int) -> tuple[Anchored, Array]:
    """A map that weighs most the thresholds that are best known, and a guess in its coordinates."""
    counts = np.bincount(ratings.astype(int), minlength=categories) + 0.5
    below = counts.cumsum()[:-1] / counts.sum()
    route = Anchored(Interval(), below * (1 - below) / (below @ (1 - below)))
    return route, route.unconstrain(constant(special.logit(below))).value


def add_thresholds(g: Graph, priors: Mapping[str, Any], route: Anchored, free: Array, error: Expr, shift: Expr) -> Expr:
    """Add the thresholds, and return their weighted mean. `shift` is the predictor at the columns' means."""
    centred = priors.get("thresholds_centered")
    prior = priors.get("thresholds") or Normal(mean=centred.mean + shift, sd=centred.sd)  # type: ignore[union-attr]
    prior = prior if prior.event_axes else Ordered(distribution=prior)
    if not (isinstance(prior, Ordered) and spans(prior.distribution, None)):
        return g.param("thresholds", prior, len(free)) @ route.weights
    is_mean = 1.0 * (np.arange(len(free)) == 0)
    offset, scale = free + is_mean * shift, is_mean * error + 0.1 * (1 - is_mean)
    rerouted = ReroutedVector(distribution=prior, route=route)  # type: ignore[arg-type]
    return g.param("thresholds", rerouted, len(free), offset, scale) @ route.weights
