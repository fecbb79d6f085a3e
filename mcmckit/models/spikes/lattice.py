"""The lattice of the full spike models, and the tables that make it a step or a ramp.

Time passes in blocks of a few bins. A ramp's noise is a random walk that goes up or down one node with probability 1/6
each, over nodes √3 sds apart: such a move has the first five moments of a Gaussian one. The nodes travel with the
drift, so the lattice and the cost do not depend on the parameters.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.expression import Expr, constant
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.recordings.trials import SpikeTrials

SIDEWAYS = 1 / 6
REACH = 4.0
"""The lattice extends to this many sds of the path."""
OVERSHOOT = 0.5826
"""A bound that is checked once per bin acts as if it were further by this many sds of a bin's move (Siegmund 1985)."""
STEEPNESS = 4.0
"""A node leaves for a bound with probability sigmoid(this × its distance past it, in nodes). With this value the
walk is absorbed as a diffusion is, to within 0.04 nodes wherever the bound lies between two."""
LEAST_SURVIVAL = 1e-10


class Tables(NamedTuple):
    """The arguments `rate` and `exits` of `LatticeArguments`, which are all that tells the models apart."""

    rate: Expr
    exits: Expr


class Lattice:
    """The nodes in each block of each condition, as far as its longest trial. Arrays by entry leave out the bounds."""

    def __init__(self, trials: SpikeTrials, stride: int, decides: bool, horizon: int | None = None) -> None:
        self.stride, self.bin_width = stride, trials.bin_width
        # A path is looked at in each block's middle, so a decision may come up to half a block before its block.
        self.lead = 1 + stride // 2 if decides else 0
        longest = np.zeros(len(trials.conditions), int)
        np.maximum.at(longest, trials.condition, horizon or trials.lengths)
        self.blocks = self.blocks_in(longest)
        self.reach, self.sideways = np.zeros(self.blocks.max(), int), np.zeros(self.blocks.max())

    def blocks_in(self, lengths: Array) -> Array:
        """How many blocks trials of these lengths have. If a decision ends them, the last may hold no bin."""
        return -(-(lengths + self.lead) // self.stride)

    def diffusing(self) -> "Lattice":
        """Make this lattice a random walk, and return it. The first move is only to the first block's middle."""
        first = (self.stride + 1) / (2 * self.stride)
        moves = np.arange(self.reach.size) + 1
        self.reach = np.minimum(moves, np.ceil(REACH * np.sqrt(2 * SIDEWAYS * moves))).astype(int)
        self.sideways = SIDEWAYS * np.where(moves == 1, first, 1)
        return self

    def in_three_lanes(self) -> "Lattice":
        """Give this lattice three nodes, and return it. A path picks one at random, and keeps to it."""
        self.reach[:], self.sideways[0] = 1, 1 / 3
        return self

    @functools.cached_property
    def centres(self) -> Array:
        """The entry of the middle node, for each (condition, block)."""
        widths = (2 * self.reach + 1) * (np.arange(self.reach.size) < self.blocks[:, None])
        require_memory(1000.0 * widths.sum(), f"The lattice for trials of {self.reach.size * self.stride:,} bins")
        return 2 + widths.cumsum().reshape(widths.shape) - self.reach - 1

    @functools.cached_property
    def entries(self) -> tuple[Array, Array, Array]:
        """Each entry's condition, block and node."""
        condition, block = np.nonzero(np.arange(self.reach.size) < self.blocks[:, None])
        condition, block = (np.repeat(index, 2 * self.reach[block] + 1) for index in (condition, block))
        return condition, block, 2 + np.arange(block.size) - self.centres[condition, block]

    def tables(self, rate: Expr, bound_rates: Expr, exits: list[tuple[Any, Any]]) -> Tables:
        """Join the rates (entry, unit) and (bound, unit), and each track's chances of leaving down and up."""
        zeros = constant(np.zeros(len(rate)))
        rows = [functions.concatenate([np.zeros(2), zeros + chance]) for track in exits for chance in track]
        return Tables(functions.concatenate([bound_rates, rate]), functions.stack(rows).reshape(len(exits), 2, -1))


def step_hazard(lattice: Lattice, mean: Expr, shape: Expr) -> Expr:
    """For each entry, the chance of the step if it is yet to come. Its bin is negative binomial, with `mean` in s."""
    bins, mean = np.arange(lattice.reach.size * lattice.stride), (mean / lattice.bin_width)[:, None]
    log_choose = functions.cumsum(functions.concatenate([np.zeros(1), ops.log((shape + bins) / (bins + 1))]))[:-1]
    mass = ops.exp(log_choose - shape * ops.log1p(mean / shape) - ops.log1p(shape / mean) * bins)
    # A block has the new rate if its middle has.
    passed = functions.cumsum(mass)[:, (lattice.stride - 1) // 2 :: lattice.stride]
    survival = functions.concatenate([np.ones((len(mean), 1)), 1 - passed], axis=1) + LEAST_SURVIVAL
    condition, block, _ = lattice.entries
    return (1 - survival[:, 1:] / survival[:, :-1])[condition, block]


class Walk:
    """A diffusion on the lattice. Its `position` for each entry is that in the block's middle."""

    def __init__(self, lattice: Lattice, start: Any, drift: Expr, variance: Expr) -> None:
        (condition, block, node), width, stride = lattice.entries, lattice.bin_width, lattice.stride
        sd, pull = ops.sqrt(variance * width), drift[condition] * width
        self.spacing, self.overshoot = sd * np.sqrt(stride / (2 * SIDEWAYS)), OVERSHOOT * sd
        self.timed = lattice.lead > 0
        self.position = start + pull * (block * stride + (stride - 1) / 2) + self.spacing * node

    def passes(self, bound: Any, direction: int) -> Expr:
        """For each entry, the chance of being absorbed at an upper bound (direction 1) or a lower one (-1)."""
        past = (self.position - (bound + direction * self.overshoot)) * (direction / self.spacing)
        if not self.timed:
            return ops.sigmoid(STEEPNESS * past)
        # Response times show the early arrivals that so soft an edge lets through. At d nodes short of the bound,
        # the exact odds of leaving are (1 - d) / 6d for d in (0, 1). This cubic follows their logarithm.
        return ops.sigmoid((past + 0.5) * (STEEPNESS + 12 * (past + 0.5) ** 2) + np.log(SIDEWAYS))
