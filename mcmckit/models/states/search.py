"""The search for the best mode, and a density whose chains start there and whose draws have their states in order.

Each round guesses at the states, and climbs to the top from the best guess. It climbs a few steps from the next best
guesses, and takes the highest of those to the top too. It then rearranges the best mode so far, by merging two states
and splitting another (Ueda et al. 2000, Neural Comput 12:2109). The search has a random stream of its own, so that
every seed gets the same mode.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mcmckit.graph.density import GraphDensity
from mcmckit.graph.graph import Graph
from mcmckit.interface.model import Values
from mcmckit.interface.search.climbing import ascend, climber_on, measure, place
from mcmckit.interface.search.hills import Hill
from mcmckit.interface.search.peaks import Peak, find_peaks
from mcmckit.interface.search.starts import NEGLIGIBLE
from mcmckit.interface.step import Move, Step
from mcmckit.interface.target import Target
from mcmckit.models.states.base import StatesModel
from mcmckit.models.states.guessing import WIDTHS, Windows, clusters
from mcmckit.models.states.ordering import renumbered
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.samplers.mode_jumps import with_jumps

CLUSTERINGS, SHORT_CLIMBS = 2, 3
"""In each round: the guesses for each width of window, and the climbs among which one is chosen to go on."""
STAGE, MOST_STAGES = 8, 60
"""The steps of a short climb, and how many such stages a full climb may take."""
SAME_HEIGHT = 0.1
LARGEST_FOR_JUMPS = 100


class Modes(NamedTuple):
    """What a search found."""

    hills: list[Hill]
    """The distinct tops, highest first."""
    arrivals: int
    """How many climbs reached the highest."""
    climbs: int

    @property
    def doubt(self) -> str | None:
        """Why the highest top may not be the best mode, if there is a reason."""
        if self.arrivals > 1 or self.climbs == 1:
            return None
        return f"Only one of {self.climbs} climbs reached the best mode, so there may be a better one."

    @property
    def rivals(self) -> list[Hill]:
        """The tops that are high enough to hold a share of the posterior."""
        return [hill for hill in self.hills if hill.log_height > self.hills[0].log_height - NEGLIGIBLE]


class Search:
    """It ends once `arrivals` climbs have reached the highest top, and a round has failed to better that.

    It takes at most this many `rounds`.
    """

    def __init__(self, model: StatesModel, arrivals: int = 3, rounds: int = 30, seed: int = 0) -> None:
        self.model, self.arrivals, self.rounds, self.rng = model, arrivals, rounds, np.random.default_rng(seed)
        self.density = GraphDensity(model.graph)
        self.climber = climber_on(self.density.target(), True)
        self.tops: list[Hill] = []
        self._tried: Hill | None = None

    def run(self) -> Modes:
        design, series = self.model.design, self.model.series
        if design.states > 1 and (design.semi_markov or design.animals or design.drivers.names):
            self._from_a_plainer_model()
        widths = [width for width in WIDTHS if width == 1 or len(series.values) >= 8 * width * design.states]
        widths = [width for width in widths if width <= max(series.lengths.max() // 2, 1)]
        samples = [Windows(design, series, width, self.rng) for width in widths[: None if design.states > 1 else 1]]
        for number in range(self.rounds if design.states > 1 else 1):
            before = self.tops[0].log_height if self.tops else -np.inf
            self._round([(own, clusters(own.features, design.states, self.rng)) for own in samples * CLUSTERINGS])
            if design.states > 2 and self.tops:
                self._round(list(self._rearranged(samples)), fresh=False)
            if number and self._arrivals() >= self.arrivals and self.tops[0].log_height < before + SAME_HEIGHT:
                break
        if not self.tops:
            raise ValueError("No guess at the states has a finite density. Check that the priors allow the data.")
        drops = -np.diff([np.inf] + [top.log_height for top in self.tops])
        return Modes(
            [top for top, drop in zip(self.tops, drops) if drop > SAME_HEIGHT], self._arrivals(), len(self.tops)
        )

    def values_at(self, hill: Hill) -> Values:
        return next(self.model.each(self.density.decode(hill.top[None])))

    def _arrivals(self) -> int:
        return sum(top.log_height > self.tops[0].log_height - SAME_HEIGHT for top in self.tops)

    def _from_a_plainer_model(self) -> None:
        """Climb from the mode of a model with one set of weights and one transition matrix, which is quick to find."""
        design, series = self.model.design, self.model.series
        drivers = dataclasses.replace(design.drivers, names=[], means=[], sds=[])
        plain = self.model.changed(
            dataclasses.replace(series, animal=0 * series.animal), durations="geometric", animals=[], drivers=drivers
        )
        search = Search(plain, self.arrivals, self.rounds)
        values = search.values_at(search.run().hills[0])
        for hill in self._short_climbs(self._positions([(values, values["dwell"] / design.step)])):
            self.finish(hill)

    def _round(self, clusterings: list[tuple[Windows, Array]], fresh: bool = True) -> None:
        positions = self._positions([(own.guess(cluster), 2.0 * own.width + 2) for own, cluster in clusterings])
        heights = np.array([self.climber.target(position) for position in positions])
        ranked = positions[np.argsort(-heights)]
        for hill in self._short_climbs(ranked[:1] if fresh else ranked[:0]):
            self.finish(hill)
        if hills := self._short_climbs(ranked[fresh:][: SHORT_CLIMBS if fresh else SHORT_CLIMBS - 1]):
            self.finish(max(hills, key=lambda hill: hill.log_height))

    def _rearranged(self, samples: list[Windows]) -> Iterator[tuple[Windows, Array]]:
        """Clusterings in which the best mode has lost one state to its nearest, and had another state split."""
        values = self.values_at(self.tops[0])
        (chain,) = self.model.passes(self.model.as_draws(values), differentiate=True)
        chances = self.model.chain.probabilities_in(chain)
        dwell = np.median(values["dwell"]) / self.model.design.step
        own = min(samples, key=lambda own: abs(np.log(4 * own.width / dwell)))
        state = chances[own.times].reshape(-1, own.width, chances.shape[1]).sum(axis=1).argmax(axis=1)
        member = state == np.arange(chances.shape[1])[:, None]
        sizes = member.sum(axis=1) + 1e-9
        centres = member @ own.features / sizes[:, None]
        # Ward's criterion: what a merger adds to the sum of squares. The cheapest is tried first, and then others.
        costs = ((centres[:, None] - centres) ** 2).sum(axis=2) / np.add.outer(1 / sizes, 1 / sizes)
        pairs = np.transpose(np.triu_indices(len(sizes), 1))
        rank = (self.rng.geometric(2 / len(sizes)) - 1) % len(pairs) if self.tops[0] is self._tried else 0
        (kept, freed), self._tried = pairs[np.argsort(costs[*pairs.T])[rank]], self.tops[0]
        merged = np.where(state == freed, kept, state)
        for split in np.flatnonzero(np.bincount(merged) > 1):
            if split != kept:
                cluster, inside = merged.copy(), merged == split
                cluster[inside] = np.where(clusters(own.features[inside], 2, self.rng), freed, split)
                yield own, cluster

    def _positions(self, guesses: list[tuple[Values, Array | float]]) -> Array:
        """A row for each guess at some parameters and at the dwell times. The other parameters are neutral."""
        shapes, design = self.model.parameters, self.model.design
        rows: dict[str, list[Array]] = {name: [] for name in shapes}
        for known, dwell in guesses:
            leave = np.broadcast_to(1 / np.maximum(dwell, 1.1), design.states)[:, None]
            coefficients = np.reshape(known["coefficients"], shapes["coefficients"])
            neutral = {
                "transition": np.where(np.eye(design.states), 1 - leave, leave / max(design.states - 1, 1)),
                "advance": np.minimum(leave[:, 0] * (design.stages + 1) / 2, 0.9),
                "animal_coefficients": coefficients,
                "animal_sd": 0.2
                * (design.scales[:, None] / [1, *design.inputs.varying.sds]).reshape(coefficients.shape[1:]),
                "switch_coefficients": 0.0,
                "shape": 5.0,
            }
            for name, shape in shapes.items():
                # What is left is a vector of probabilities.
                own = (
                    np.reshape(known[name], shape)
                    if name in known
                    else neutral.get(name, 1 / max(shape[-1:], default=1))
                )
                rows[name].append(np.broadcast_to(own, shape))
        if not guesses:
            return np.empty((0, self.density.size))
        return self.density.encode({name: np.array(values) for name, values in rows.items()})

    def _short_climbs(self, positions: Array) -> list[Hill]:
        hills, climber = [], self.climber
        for position in positions:
            # Where a prior rules a guess out, the middle of its range serves.
            position = np.nan_to_num(position, posinf=0, neginf=0)
            if place(climber, position, self._first_scale):
                measure(climber)
                ascend(climber, STAGE)
                hills.append(self._here())
        return hills

    @functools.cached_property
    def _first_scale(self) -> Vector:
        """About each coordinate's posterior sd, so that measuring it takes few tries."""
        design, steps = self.model.design, len(self.model.series.values) / self.model.design.states
        per_step = design.kind.variance(np.array(design.centres)) / design.scales**2
        own = {
            "coefficients": 1
            / np.sqrt(np.outer(steps * per_step + 0.25 / design.scales**2, np.square([1, *design.inputs.varying.sds]))),
            "switch_coefficients": 0.2 / np.array(design.drivers.varying.sds),
            "animal_coefficients": 1.0,
            "sd": steps**-0.5,
        }
        block = self.density.block
        return np.concatenate(
            [np.resize(own.get(u.name, 0.2), free.size) for u, free in zip(block.unknowns, block.free)]
        )

    def finish(self, hill: Hill) -> None:
        climber = self.climber
        place(climber, hill.top, hill.scale)
        for stage in range(MOST_STAGES):
            before = climber.height
            if stage % 4 == 0:
                measure(climber)
            if not ascend(climber, STAGE) or (gain := climber.height - before) < SAME_HEIGHT / 10:
                break
            # A climb that could not catch up at several times its present pace is on a lower hill.
            if self.tops and climber.height + 10 * gain < self.tops[0].log_height - NEGLIGIBLE:
                break
        self.tops = sorted([*self.tops, self._here()], key=lambda top: -top.log_height)

    def _here(self) -> Hill:
        position, height = self.climber.position.copy(), self.climber.height
        return Hill(position, self.climber.scale.copy(), height, position, height)


class StatesDensity(GraphDensity):
    """Chains start on the modes that have mass, and jump between them."""

    def __init__(self, graph: Graph, modes: Modes, orders: Callable[[Values], Array]) -> None:
        super().__init__(graph)
        self.modes, self.orders = modes, orders

    def recentred(self) -> "StatesDensity":
        """The modes were found in the plain coordinates, and in any others they would be different points."""
        return self

    def hills(self, target: Target, rng: np.random.Generator, init: Mapping[str, Array], gradients: bool) -> list[Hill]:
        return self.modes.rivals

    @functools.cached_property
    def _peaks(self) -> list[Peak]:
        hills = self.modes.rivals
        return find_peaks(self.target(), hills) if len(hills) > 1 and self.size <= LARGEST_FOR_JUMPS else []

    def assist(self, move: Move, rng: np.random.Generator) -> Step:
        return with_jumps(move, self._peaks, self.target(gradients=False)) if len(self._peaks) > 1 else move

    def decode(self, states: Array) -> dict[str, Array]:
        draws = super().decode(states)
        return renumbered(draws, self.orders(draws), self.graph.axes)

    def log_folding(self, positions: Array) -> Array:
        """Each of the states' numberings holds the same mass, and all the draws are moved into one."""
        orders = self.orders(super().decode(positions))
        return np.where((np.diff(orders) > 0).all(axis=1), math.lgamma(orders.shape[1] + 1), -np.inf)
