"""The coordinates in which samplers move coefficients, group effects and their sds. None changes the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.graph.coordinates import Rerouted, Rotated, SoftlyPositive, knee_for, spans
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.positive import HalfNormal
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.elementwise import sqrt
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.models.priors import param_near
from mcmckit.models.regression.default_priors import ROUNDING
from mcmckit.models.regression.design import Design
from mcmckit.models.regression.pilot import FEW_GROUPS, Evidence
from mcmckit.numerics.arrays import Array

LOOSE = 10
"""A coefficient is loose if its prior lets its column vary this many times as much as the response."""


def untangle(design: Design, priors: Mapping[str, Any]) -> tuple[Array, Array]:
    """Columns that are far from collinear, and `overlap`, such that centred = columns @ (I + overlap).

    With x far from zero, x:a is almost a multiple of a, and their coefficients lie along a thin ridge. So each
    term gives up what the earlier loose columns can fit, and their coefficients are measured from its own.
    """
    centred, spread = design.matrix - design.column_means, design.link_scale[1]
    columns, overlap = centred.copy(), np.zeros((centred.shape[1],) * 2)
    sizes, loose = np.sqrt((centred**2).mean(axis=0)), np.zeros(centred.shape[1], bool)
    for term, own in zip(design.fixed, design.places):
        if loose.any():
            lengths = np.linalg.norm(columns[:, loose], axis=0)
            shares = np.linalg.lstsq(columns[:, loose] / lengths, centred[:, own], rcond=None)[0] / lengths[:, None]
            # A redundant column stays whole, since it would have nothing left to give it units.
            shares *= (centred[:, own] - columns[:, loose] @ shares).std(axis=0) > ROUNDING * sizes[own]
            overlap[loose, own] = shares
            columns[:, own] -= columns[:, loose] @ shares
        if term.name != design.intercept and isinstance(prior := priors[term.name], Normal):
            loose[own] = prior.sd.value * sizes[own] > LOOSE * spread
    return columns, overlap


def add_spread(g: Graph, name: str, prior: Distribution, guess: float, evidence: Evidence) -> Expr:
    """Add the sd of some effects, which the data often can't tell from zero.

    Its knee goes just below the wall on its right: the likelihood's with many groups, and the prior's with few.
    """
    information = evidence.information
    if (information > 0).sum() >= FEW_GROUPS and spans(prior, 0):
        route = SoftlyPositive(knee_for(information))
    elif isinstance(prior, HalfNormal):
        route = SoftlyPositive(0.25 * float(prior.sd.value))
    else:
        return param_near(g, name, prior, guess, 1.0)
    start = route.unconstrain(constant(guess))
    return g.param(name, Rerouted(distribution=prior, route=route), offset=start, scale=np.maximum(0.2 * start, 1))


def add_effects(g: Graph, name: str, mean: Expr, sd: Expr, evidence: Evidence, pull: Expr, gain: Expr) -> Expr:
    """Add effects that are Normal(mean, sd), measured from their conditional mean in their conditional sds.

    `gain` is the noise's precision over the pilot's.
    """
    prior: Distribution = Normal(mean=mean, sd=sd)
    if evidence.axes is not None:
        prior = Rerouted(distribution=prior, route=Rotated(evidence.axes))
        mean = mean @ evidence.axes if mean.shape else mean
    variance = gain * sd**2
    shrinkage = 1 / (1 + evidence.information * variance)
    return g.param(name, prior, pull.shape, offset=shrinkage * (mean + variance * pull), scale=sd * sqrt(shrinkage))
