"""Where to cut the circle for an unknown angle. A sampler can't cross the cut, so it must avoid the posterior."""

import contextlib
from typing import TYPE_CHECKING, cast

import numpy as np

from mcmckit.graph.coordinates import Rerouted
from mcmckit.graph.density import GraphDensity
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.domains import Real
from mcmckit.graph.expression import Expr, constant, substitute
from mcmckit.graph.program import Function
from mcmckit.graph.supports import Circle
from mcmckit.graph.terms import Unknown
from mcmckit.numerics.arrays import Array, Shape

if TYPE_CHECKING:
    from mcmckit.graph.graph import Graph

PEAKED = 2.0
"""How far the log density must fall, half a turn from its peak, for an angle to have a direction."""


class Uncut(Circle):
    """Angles that go round and round. A search may do that, but a sampler would never turn back."""

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        return self.centre + free, constant(0.0)

    def unconstrain(self, value: Expr) -> Expr:
        return value - self.centre


class Turned(Distribution):
    """A distribution of angles, over a range that is turned from its own."""

    distribution: Distribution
    turn: Real

    @property
    def support(self) -> Circle:
        centre = cast(Circle, self.distribution.support).centre + self.turn
        return Circle(centre - np.pi, centre + np.pi)

    def formula(self, x: Expr) -> Expr:
        return self.distribution.formula(x)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.distribution.draw(rng, shape)


def with_cuts_moved(graph: "Graph") -> "Graph":
    """The same model, in which an angle that peaks on the far side of its prior has its cut at the prior's mean."""
    circles = {u: u.support for u in graph.unknowns.values() if type(u.support) is Circle}
    if not circles or "gradient" not in graph.views():
        return graph

    routes = {u.name: Rerouted(distribution=u.distribution, route=Uncut(c.lower, c.upper)) for u, c in circles.items()}
    uncut = GraphDensity(graph.with_priors(routes))
    # If there is nowhere to start, the sampler's own search says why, or has `init` to help it.
    with contextlib.suppress(ValueError):
        peak = uncut.decode(uncut.hills(uncut.target(), np.random.default_rng(0), {}, True)[0].centre[None])
        values = {node: constant(value[0]) for node, value in graph.values_of(peak).items()}
        turns = {u: _turns(graph, u, circle, values) for u, circle in circles.items()}
        return graph.with_priors({u.name: Turned(distribution=u.distribution, turn=turn) for u, turn in turns.items()})
    return graph


def _turns(graph: "Graph", angle: Unknown, circle: Circle, peak: dict[Expr, Expr]) -> Array:
    """By how much to turn each element's range. It stays where a whole turn would change the model."""
    others = {node: value for node, value in peak.items() if node is not angle.value}
    terms = [term.distribution.total(term.value) for term in graph.terms if angle.value in term.inputs()]
    log_density = Function([angle.value], substitute([sum(terms, constant(0.0))], others))
    centre = np.broadcast_to(substitute([circle.centre], peak)[0].value, angle.value.shape).ravel()
    offsets = (peak[angle.value].value.ravel() - centre + np.pi) % (2 * np.pi) - np.pi
    turns, height = np.zeros(offsets.size), log_density.on_rows((centre + offsets)[None])[0][0]
    for k in np.flatnonzero(abs(offsets) > np.pi / 2):
        side, points = np.sign(offsets[k]), np.tile(centre + offsets, (2, 1))
        points[:, k] -= side * np.array([np.pi, 2 * np.pi])
        opposite, around = log_density.on_rows(points)[0]
        if opposite < height - PEAKED and np.isclose(around, height, rtol=1e-9):
            turns[k] = side * np.pi
    return turns.reshape(angle.value.shape)
