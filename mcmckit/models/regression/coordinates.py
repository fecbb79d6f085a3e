"""The coordinates in which samplers move group effects and their sds. None of them changes the model."""

import numpy as np

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.continuous import HalfNormal, Normal
from mcmckit.graph.elementwise import expm1, log, softplus, sqrt
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.supports import Interval
from mcmckit.models.priors import param_near
from mcmckit.models.regression.pilot import FEW_GROUPS, Evidence
from mcmckit.numerics.arrays import Array, Shape


class _Rerouted(Distribution):
    """A distribution whose support is reached by another map."""

    distribution: Distribution
    route: Interval

    @property
    def support(self) -> Interval:
        return self.route

    def formula(self, x: Expr) -> Expr:
        return self.distribution.formula(x)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.distribution.draw(rng, shape)


class _SoftlyPositive(Interval):
    """Positive numbers, on the log scale below a knee and on their own scale above it."""

    def __init__(self, knee: float) -> None:
        super().__init__(0)
        self.knee = knee

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        return self.knee * softplus(free), (np.log(self.knee) - softplus(-free)).sum()

    def unconstrain(self, value: Expr) -> Expr:
        return value / self.knee + log(-expm1(-value / self.knee))


class _Rotated(Interval):
    """Real vectors, along orthonormal axes."""

    def __init__(self, axes: Array) -> None:
        super().__init__()
        self.axes = axes

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        return free @ self.axes.T, constant(0.0)

    def unconstrain(self, value: Expr) -> Expr:
        return value @ self.axes


def add_spread(g: Graph, name: str, prior: Distribution, guess: float, evidence: Evidence) -> Expr:
    """Add the sd of some effects, which the data often can't tell from zero.

    On the log scale such a posterior has a long left tail and a wall on the right, and no step size suits both.
    With many groups the wall is the likelihood's, and with few it is the prior's. The knee goes just below it.
    """
    support, information = prior.support, evidence.information
    lower = support.lower if isinstance(support, Interval) and support.upper is None else None
    if (information > 0).sum() >= FEW_GROUPS and lower is not None and not lower.value.any():
        # Near zero, the variance of the effects has a standard error of sqrt(2 / Σ information²).
        route = _SoftlyPositive(0.5 * (2 / (information**2).sum()) ** 0.25)
    elif isinstance(prior, HalfNormal):
        route = _SoftlyPositive(0.25 * float(prior.sd.value))
    else:
        return param_near(g, name, prior, guess, 1.0)
    start = route.unconstrain(constant(guess))
    return g.param(name, _Rerouted(distribution=prior, route=route), offset=start, scale=np.maximum(0.2 * start, 1))


def add_effects(g: Graph, name: str, mean: Expr, sd: Expr, evidence: Evidence, pull: Expr) -> Expr:
    """Add effects that are Normal(mean, sd), measured from their conditional mean in their conditional sds."""
    prior: Distribution = Normal(mean=mean, sd=sd)
    if evidence.axes is not None:
        prior = _Rerouted(distribution=prior, route=_Rotated(evidence.axes))
        mean = mean @ evidence.axes if mean.shape else mean
    shrinkage = 1 / (1 + evidence.information * sd**2)
    return g.param(name, prior, pull.shape, offset=shrinkage * (mean + sd**2 * pull), scale=sd * sqrt(shrinkage))
