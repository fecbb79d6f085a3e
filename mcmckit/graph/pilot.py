"""A short climb that measures what the data say of each random effect, for `centring`."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mcmckit.graph import structure, supports
from mcmckit.graph.centring import Evidence, ancestors_of, effects_among, is_series, recentred
from mcmckit.graph.coordinates import Rerouted, SoftlyPositive, knee_for, spans
from mcmckit.graph.expression import Expr, constant, inputs_of, substitute
from mcmckit.graph.gradient import gradient
from mcmckit.graph.likeness import likeness, sd_of
from mcmckit.graph.program import Function
from mcmckit.graph.scores import scores_among
from mcmckit.graph.terms import Unknown
from mcmckit.interface.search.hills import find_hills
from mcmckit.numerics.arrays import Array

if TYPE_CHECKING:
    from mcmckit.graph.density import GraphDensity

GUESSES = 24
PROBES = 8
"""Random nudges of all the elements at once, for an effect of more than `ONE_BY_ONE` elements."""
ONE_BY_ONE = 64
MOST_LINKS = 256
"""How many other elements an effect's conditional mean may follow."""
MOST_TURNS = 6
"""With more arrays of effects, those of one size are measured together."""
FEWEST_GROUPS = 8
"""With fewer, the posterior of their sd has a heavy tail, which only the log scale suits."""
NEAR = 1.5
"""The effects are measured again, unless a climb in the new coordinates moves less than this many sds."""
STEEPEST = 4.0
"""The most sds of the evidence by which its peak may lie from the pilot's point, beyond which it is no guide."""


def recentre(plain: "GraphDensity") -> "GraphDensity":
    """The same density with its effects recentred, or as it is if it has none or can't be climbed."""
    scores = scores_among(plain.block.unknowns, plain.terms)
    effects = [*effects_among(plain.block.unknowns), *scores]
    if not effects:
        return plain
    nothing = Evidence(constant(0.0), constant(0.0))
    density = plain.moved({effect: recentred(effect, nothing) for effect in effects if effect not in scores})
    # With no seed of the user's in it, every chain and every later session finds the same coordinates.
    guesses = density.guesses(np.random.default_rng(0), {}, GUESSES)
    for is_last in False, True:
        if not (hills := find_hills(density.target(), guesses)):
            return density if is_last else plain
        if is_last and (np.abs(hills[0].centre - guesses[0][0]) < NEAR * hills[0].scale).all():
            break
        values = density.values_at(hills[0].centre[None])
        moved: dict[Unknown, Unknown] = {}
        for measured in _in_turn(effects, plain):
            waiting = [effect for effect in effects if effect not in moved and effect not in measured]
            moved = _Ground(plain.moved(moved), measured, waiting, values, scores).recentred() | moved
        density = plain.moved(moved)
        guesses = [] if is_last else [density.positions_of(values)]
    return density


def _in_turn(effects: list[Unknown], density: "GraphDensity") -> list[list[Unknown]]:
    """Effects in the sets that are measured together: children before their parents, and then the largest first."""
    own = {unknown.value: unknown for unknown in density.block.unknowns}
    nodes = {effect.value for effect in effects}
    apart = sum(effect.value.size > 1 for effect in effects) <= MOST_TURNS
    ranks = {
        effect: (len(ancestors_of(effect, own) & nodes), effect.value.size, k * (apart and effect.value.size > 1))
        for k, effect in enumerate(effects)
    }
    return [[e for e in effects if ranks[e] == rank] for rank in sorted(set(ranks.values()), reverse=True)]


class _Ground:
    """The slopes of all but some effects' own priors, about one point. Effects measured before move with them."""

    def __init__(
        self,
        density: "GraphDensity",
        measured: list[Unknown],
        waiting: list[Unknown],
        values: list[Array],
        scores: Mapping[Unknown, Expr],
    ) -> None:
        block, self.scores = density.block, scores
        self.measured, self.point = measured, density.positions_of(values)[0]
        self.values = {unknown.value: constant(value[0]) for unknown, value in zip(block.unknowns, values)}
        self.terms = {term: term.inputs() for term in density.terms if term not in measured}
        ends = np.cumsum([free.size for free in block.free])
        self.places = {u: np.arange(end - free.size, end) for u, free, end in zip(block.unknowns, block.free, ends)}
        # The map onto one of these needs no other unknown, so an effect's map may safely need it.
        self.simple = {
            u.value: u
            for u, free in zip(block.unknowns, block.free)
            if u not in measured and u not in waiting and inputs_of(block.maps[u]) == {free}
        }
        self.leaders = [unknown for unknown in self.simple.values() if unknown.is_plain] + waiting
        (total,) = substitute([block.total(self.terms)], block.values)
        self._slopes = Function(block.free, [structure.join(gradient(total, block.free))])
        self.slopes = self._slopes.on_rows(self.point[None])[0][0]

    def recentred(self) -> dict[Unknown, Unknown]:
        """The measured effects, and their sds, in new coordinates."""
        leaders = sorted((u for u in self.leaders if supports.is_real_line(u.support)), key=lambda u: u.value.size)
        totals = np.cumsum([unknown.value.size for unknown in leaders])
        links = {u: self._changes(u, np.eye(u.value.size)) for u, n in zip(leaders, totals) if n <= MOST_LINKS}
        moved: dict[Unknown, Unknown] = {}
        for effect in self.measured:
            information = self._information(effect)
            moved[effect] = recentred(effect, self._evidence(effect, information, links))
            moved |= self._with_knee(effect, information)
        return moved

    def _with_knee(self, effect: Unknown, information: Array) -> dict[Unknown, Unknown]:
        """The effect's sd, if that is a parameter, on a scale that is logarithmic only near zero."""
        wanted = self.scores[effect] if effect in self.scores else sd_of(effect.distribution)
        sd = next((u for node, u in self.simple.items() if node is wanted), None)
        if sd is None or sd.value.shape or not (sd.is_plain and spans(sd.distribution, 0)):
            return {}
        if np.count_nonzero(information) < FEWEST_GROUPS or is_series(effect):
            return {}
        value = float(self.values[sd.value].value)
        route = SoftlyPositive(max(knee_for(information) * (value if effect in self.scores else 1), 0.5 * value))
        return {sd: dataclasses.replace(sd, distribution=Rerouted(distribution=sd.distribution, route=route))}

    def _changes(self, unknown: Unknown, directions: Array) -> Array:
        """How fast every slope changes, as an unknown moves in each direction."""
        own = self.places[unknown]
        nudge = 1e-6 * np.abs(self.point[own]).max() or 1e-9
        rows = np.tile(self.point, (len(directions), 1))
        rows[:, own] += nudge * directions
        with np.errstate(all="ignore"):
            return np.nan_to_num((self._slopes.on_rows(rows)[0] - self.slopes) / nudge, posinf=0, neginf=0)

    def _information(self, effect: Unknown) -> Array:
        own = self.places[effect]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, own.size))
        directions = np.eye(own.size) if own.size <= ONE_BY_ONE else signs
        bends = (directions * self._changes(effect, directions)[:, own]).sum(axis=0) / (directions**2).sum(axis=0)
        return np.maximum(-bends, 0)

    def _evidence(self, effect: Unknown, information: Array, links: Mapping[Unknown, Array]) -> Evidence:
        """The pull follows the leaders, as a group's effect must fall when the intercept rises."""
        own, steepest = self.places[effect], STEEPEST * np.sqrt(information)
        shape = effect.support.free_shape(effect.value.shape)
        pull = constant(information * self.point[own] + np.clip(np.nan_to_num(self.slopes[own]), -steepest, steepest))
        for leader, changes in links.items():
            link = changes[:, own].T * (information > 0)[:, None]
            moves = self._unit(leader) * leader.value - self.values[leader.value]
            rows, columns = link.nonzero()
            if 8 * rows.size > link.size:
                pull += link @ moves.reshape(-1)
            elif rows.size:
                pull += structure.Scatter(rows, own.shape)(link[rows, columns] * structure.take(moves, columns))
        gain, unit = self._gain(effect), self._unit(effect)
        return Evidence(gain * unit**2 * information.reshape(shape), gain * unit * pull.reshape(shape))

    def _unit(self, unknown: Unknown) -> Expr:
        """What one unit of it means to the data, relative to the pilot's point. For a score, that grows with its sd."""
        return self._growth(self.scores[unknown]) if unknown in self.scores else constant(1.0)

    def _growth(self, quantity: Expr) -> Expr:
        """A quantity over its value at the pilot's point."""
        return quantity / substitute([quantity], self.values)[0]

    def _gain(self, effect: Unknown) -> Expr:
        """The precision of the noise over the pilot's, where the effect is seen through noise of one unknown size."""
        children = [term for term, inputs in self.terms.items() if effect.value in inputs]
        if len(children) == 1 and children[0].value.is_constant:
            child = children[0].distribution
            noise = likeness(child) if supports.is_real_line(child.support) else None
            if noise and not noise.precision.shape and inputs_of([noise.precision]) <= self.simple.keys():
                return self._growth(noise.precision)
        return constant(1.0)
