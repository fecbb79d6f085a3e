"""Exact joint draws of linked discrete elements, by variable elimination (Dawid 1992).

Sum the elements out one at a time, then draw them in the opposite order. On a chain this is forward filtering
and backward sampling. It needs no path of single changes between two states, so zero probabilities can't trap it.

When an element is summed out, it and its remaining neighbours are its clique. The elements are coloured so that
no clique has a colour twice. A *setting* gives one value to all the elements of each colour, so one run of the
tape for each setting fills every clique's table. Most rows need far fewer runs: one that no other unknown affects is
tabulated once, and one with a single element needs a run only for each of that element's values.
"""

import heapq
from typing import NamedTuple

import numpy as np

from mcmckit.graph.expression import Expr
from mcmckit.graph.gibbs.conditional import Conditional, get, probe, put
from mcmckit.graph.gibbs.enumeration import IMPOSSIBLE
from mcmckit.graph.gibbs.nested import ENOUGH_OF_A_JUMP
from mcmckit.graph.gibbs.web import Web
from mcmckit.interface.step import QuietStep
from mcmckit.numerics.arrays import Array, IntMatrix, IntVector, Matrix, Vector
from mcmckit.numerics.jit import kernel

MOST_SETTINGS = 32
MOST_SETTINGS_OF_A_TREE = 400
LARGEST_CLIQUE = 5
RARE = 16


class Schedule(NamedTuple):
    """The order of elimination, and for each element its colour and the clique that takes its sum, or -1."""

    order: Array
    colour: Array
    parent: Array
    sizes: Array
    colour_sizes: Array

    def tables(self, web: Web) -> list[Expr]:
        """Each clique's fixed rows, its varying rows with one element, and its other rows, as three sums.

        A row belongs to the first of its elements to be summed out.
        """
        rows = np.flatnonzero(web.scopes)
        ranks = np.argsort(self.order)[web.pattern.indices]
        owners = self.order[np.minimum.reduceat(ranks, web.pattern.indptr[rows])]
        kinds = web.varying[rows] * np.minimum(web.scopes[rows], 2)
        return [web.sums(rows[kinds == kind], owners[kinds == kind], len(self.order)) for kind in range(3)]

    def is_cheap(self, web: Web) -> bool:
        """Whether a joint draw costs about as little as a draw of each element would."""
        one_by_one = web.pattern @ self.sizes
        jointly = np.where(web.scopes > 1, self.colour_sizes.prod(), one_by_one)[web.varying]
        return bool(jointly.sum() <= one_by_one.sum())


def _eliminated(web: Web) -> dict[int, set[int]] | None:
    """Each element in turn with its remaining neighbours, those with the fewest first. None if a clique is large."""
    links = (web.pattern.T @ web.pattern).tocsr()
    others, starts = links.indices.tolist(), links.indptr.tolist()
    neighbours = [set(others[starts[i] : starts[i + 1]]) - {i} for i in range(links.shape[0])]
    queue = sorted((len(near), i) for i, near in enumerate(neighbours))
    done: dict[int, set[int]] = {}
    while queue:
        count, element = heapq.heappop(queue)
        if element in done or count != len(neighbours[element]):
            continue
        if count >= LARGEST_CLIQUE:
            return None
        done[element] = neighbours[element]
        for other in done[element]:
            neighbours[other] |= done[element]
            neighbours[other] -= {element, other}
            heapq.heappush(queue, (len(neighbours[other]), other))
    return done


def schedule_for(web: Web) -> Schedule | None:
    """How to sum a web's elements out, unless its tables would be too large."""
    sizes = web.highest - web.lowest + 1
    if sizes.max() > MOST_SETTINGS_OF_A_TREE or web.scopes.max() > LARGEST_CLIQUE:
        return None
    if (cliques := _eliminated(web)) is None:
        return None
    rank = {element: place for place, element in enumerate(cliques)}
    colour, parent = [0] * len(sizes), [-1] * len(sizes)
    for element, others in reversed(cliques.items()):
        colour[element] = min(set(range(LARGEST_CLIQUE)) - {colour[other] for other in others})
        parent[element] = min(others, key=rank.__getitem__, default=-1)
    colour_sizes = np.ones(max(colour) + 1, int)
    np.maximum.at(colour_sizes, colour, sizes.astype(int))
    if colour_sizes.prod() > (MOST_SETTINGS_OF_A_TREE if len(colour_sizes) <= 2 else MOST_SETTINGS):
        return None
    return Schedule(np.array(list(cliques)), np.array(colour), np.array(parent), sizes.astype(int), colour_sizes)


class Cliques(QuietStep):
    """`tables` has a row for each setting, and a column for each element's clique.

    `digits[setting, colour]` counts a colour's value from the lowest. Raising it by 1 adds `strides[colour]` to
    the setting's number. The conditionals are for the three sums of `Schedule.tables`.
    """

    fixed: Conditional
    alone: Conditional
    linked: Conditional
    has_alone: bool
    has_linked: bool
    order: IntVector
    colour: IntVector
    parent: IntVector
    sizes: IntVector
    lowest: Vector
    digits: IntMatrix
    strides: IntVector
    tables: Matrix
    fixed_tables: Matrix
    alone_tables: Matrix
    settings: IntVector
    values: Vector
    tabulated: bool = False


@kernel
def _tabulate(cliques: Cliques, conditional: Conditional, tables: Matrix) -> None:
    for setting in range(len(tables)):
        for i in range(cliques.values.size):
            digit = min(cliques.digits[setting, cliques.colour[i]], cliques.sizes[i] - 1)
            cliques.values[i] = cliques.lowest[i] + digit
        probe(conditional, cliques.values, tables[setting])


@kernel
def _fill_tables(cliques: Cliques) -> None:
    tables, alone = cliques.tables, cliques.alone_tables
    if not cliques.tabulated:
        _tabulate(cliques, cliques.fixed, cliques.fixed_tables)
    if cliques.has_linked:
        _tabulate(cliques, cliques.linked, tables)
    for digit in range(len(alone) if cliques.has_alone else 0):
        for i in range(cliques.values.size):
            cliques.values[i] = cliques.lowest[i] + min(digit, cliques.sizes[i] - 1)
        probe(cliques.alone, cliques.values, alone[digit])
    for setting in range(len(tables)):
        for i in range(cliques.values.size):
            rest = cliques.fixed_tables[setting, i] + alone[cliques.digits[setting, cliques.colour[i]], i]
            tables[setting, i] = tables[setting, i] + rest if cliques.has_linked else rest


@kernel
def _sum_out(cliques: Cliques, i: int) -> None:
    """Pass an element's sum on to its parent. Its own table is left as cumulative weights."""
    tables, colour, parent, size = cliques.tables, cliques.colour[i], cliques.parent[i], cliques.sizes[i]
    stride = cliques.strides[colour]
    for first in range(len(tables) if parent >= 0 else 1):
        if cliques.digits[first, colour] == 0:
            largest, total = -np.inf, 0.0
            for k in range(size):
                if largest < tables[first + k * stride, i] < np.inf:
                    largest = tables[first + k * stride, i]
            for k in range(size):
                entry = tables[first + k * stride, i]
                if abs(entry) < np.inf:
                    total += 1.0 if entry == largest else np.exp(entry - largest)
                tables[first + k * stride, i] = total
            if parent >= 0:
                log_sum = largest + np.log(total) if total > 1.0 else largest
                for setting in range(first, first + cliques.strides[colour + 1], stride):
                    tables[setting, parent] += log_sum


@kernel
def _draw(cliques: Cliques, i: int, rng: np.random.Generator) -> None:
    """Draw an element, given the setting that holds its parent's clique's values."""
    colour, stride = cliques.colour[i], cliques.strides[cliques.colour[i]]
    setting = cliques.settings[cliques.parent[i]] if cliques.parent[i] >= 0 else 0
    setting -= cliques.digits[setting, colour] * stride
    total = cliques.tables[setting + (cliques.sizes[i] - 1) * stride, i]
    if not total > 0.0:
        raise ValueError(IMPOSSIBLE)
    level = rng.random() * total
    while cliques.tables[setting, i] <= level:
        setting += stride
    cliques.settings[i] = setting
    cliques.values[i] = cliques.lowest[i] + cliques.digits[setting, colour]


class EliminationStep(Cliques):
    """A draw of all the elements at once, in every `period`th sweep.

    `own` and `others` count the changes that this step and the others make to each element. If the others do
    nearly as well in warm-up, this one becomes rare.
    """

    entered: Vector
    own: Vector
    others: Vector
    period: int = 1
    sweeps: int = 0

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        self.sweeps += 1
        if self.sweeps % self.period:
            return
        get(self.fixed, self.entered)
        for i in range(self.values.size):
            self.others[i] += self.entered[i] != self.values[i]
        if self.has_alone or self.has_linked or not self.tabulated:
            _fill_tables(self)
            for place in range(self.order.size):
                _sum_out(self, self.order[place])
            self.tabulated = True
        for place in range(self.order.size - 1, -1, -1):
            _draw(self, self.order[place], rng)
        put(self.fixed, self.values)
        for i in range(self.values.size):
            self.own[i] += self.entered[i] != self.values[i]

    def end_warmup(self) -> None:
        if self.others.any() and (self.others + 3 * np.sqrt(self.others + 1) >= ENOUGH_OF_A_JUMP * self.own).all():
            self.period = RARE


def elimination_step(conditionals: list[Conditional], schedule: Schedule, web: Web) -> EliminationStep:
    strides, size = np.cumprod([1, *schedule.colour_sizes]), len(web.lowest)
    fixed, alone, linked = conditionals
    return EliminationStep(
        fixed=fixed,
        alone=alone,
        linked=linked,
        has_alone=(web.scopes[web.varying] == 1).any(),
        has_linked=(web.scopes[web.varying] > 1).any(),
        order=schedule.order,
        colour=schedule.colour,
        parent=schedule.parent,
        sizes=schedule.sizes,
        lowest=web.lowest,
        digits=np.arange(strides[-1])[:, None] // strides[:-1] % schedule.colour_sizes,
        strides=strides,
        tables=np.zeros((strides[-1], size)),
        fixed_tables=np.zeros((strides[-1], size)),
        alone_tables=np.zeros((schedule.colour_sizes.max(), size)),
        settings=np.zeros(size, int),
        values=fixed.tape.arena[fixed.index],
        entered=np.zeros(size),
        own=np.zeros(size),
        others=np.zeros(size),
    )
