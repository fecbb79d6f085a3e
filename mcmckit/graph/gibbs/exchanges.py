"""Metropolis moves of several discrete elements at once, where there are too many states to sum over.

A move walks from an element to others that share a term with it, and shifts each. Shifts of alternating sign keep
a total, or a table's margins (Diaconis and Sturmfels 1998). Equal shifts keep a difference, and unrelated ones
switch a count on or off with its indicator. The walk takes no notice of the state, and a shift is as likely as
its opposite, so the proposal is symmetric. One run of the tape serves a move in every cluster.
"""

import numpy as np

from mcmckit.graph.gibbs.conditional import Conditional, get, probe, put
from mcmckit.graph.gibbs.web import Web
from mcmckit.interface.step import Step
from mcmckit.numerics.arrays import Array, IntVector, Vector
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy
from mcmckit.samplers.acceptance import accept

ALTERNATING, EQUAL, UNRELATED, WHOLE_CLUSTER = range(4)
MOVES = (
    (ALTERNATING, 2),
    (ALTERNATING, 3),
    (ALTERNATING, 4),
    (EQUAL, 2),
    (EQUAL, 3),
    (UNRELATED, 2),
    (UNRELATED, 3),
    (WHOLE_CLUSTER, 0),
)
"""How the shifts are related, and how many elements the walk visits."""
MOST_ROUNDS = 40
LEAST_FAR = 100.0
EXPECTED_VISITS = 50
"""A chain should have reached a state that it would, if free to move, have visited so often."""


class Lists(Record):
    """Lists of numbers, end to end. List k begins at `starts[k]`."""

    starts: IntVector
    items: IntVector


@kernel
def _any_of(lists: Lists, k: int, rng: np.random.Generator) -> int:
    return lists.items[lists.starts[k] + int(rng.random() * (lists.starts[k + 1] - lists.starts[k]))]


@kernel
def _another_of(lists: Lists, k: int, last: int, rng: np.random.Generator) -> int:
    """Any item of list k but the last one used, unless that is all there is."""
    item = _any_of(lists, k, rng)
    while item == last and lists.starts[k + 1] - lists.starts[k] > 1:
        item = _any_of(lists, k, rng)
    return item


class Exchanges(Step):
    """The conditional's result is each cluster's log density.

    `reach` is each element's largest shift. Unrelated shifts go as `far` as any count might be from zero.
    `thresholds` are the cumulative chances of the `MOVES`, which follow their `successes` in warm-up.
    """

    conditional: Conditional
    members: Lists
    rows_of: Lists
    elements_of: Lists
    reach: Vector
    far: float = LEAST_FAR
    widest: Vector
    thresholds: Vector
    chosen: IntVector
    tries: Vector
    successes: Vector
    values: Vector
    trial: Vector
    density: Vector
    trial_density: Vector


@kernel
def _shift(reach: float, rng: np.random.Generator) -> float:
    """A whole number of either sign, about as likely to be in any decade up to the reach."""
    return np.floor((reach + 1.0) ** rng.random()) * (1.0 if rng.random() < 0.5 else -1.0)


@kernel
def _propose(step: Exchanges, cluster: int, rng: np.random.Generator) -> None:
    move, level = 0, rng.random()
    while step.thresholds[move] < level:
        move += 1
    step.chosen[cluster] = move
    kind, length = MOVES[move]
    members, element, row = step.members, _any_of(step.members, cluster, rng), -1
    shift = _shift(step.reach[element] if kind != UNRELATED else min(step.far, step.widest[element]), rng)
    if kind == WHOLE_CLUSTER or members.starts[cluster + 1] - members.starts[cluster] == 1:
        for k in range(members.starts[cluster], members.starts[cluster + 1]):
            step.trial[members.items[k]] += shift
        return
    step.trial[element] += shift
    for _ in range(length - 1):
        row = _another_of(step.rows_of, element, row, rng)
        element = _another_of(step.elements_of, row, element, rng)
        if kind == UNRELATED:
            shift = _shift(min(step.far, step.widest[element]), rng)
        elif kind == ALTERNATING:
            shift = -shift
        step.trial[element] += shift


class ExchangeStep(Exchanges):
    """Several `rounds` of moves. It is dropped after warm-up if no constraint was met, and it is not `needed`.

    `rival` is another possible state. A cluster that never left `first` in warm-up, although its rival is
    plausible, is reported as frozen.
    """

    rounds: int
    needed: bool
    cluster: IntVector
    lowest: Vector
    first: Vector
    rival: Vector
    moved: IntVector
    sweeps: int = 0
    tuning: bool = True
    frozen: bool = False

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        if self.rounds == 0:
            return
        self.sweeps += 1
        values, trial, members = self.values, self.trial, self.members
        get(self.conditional, values)
        probe(self.conditional, values, self.density)
        for i in range(values.size if self.tuning else 0):
            self.reach[i] = min(max(self.reach[i], abs(values[i])), self.widest[i])
            self.far = max(self.far, 2.0 * self.reach[i])
            self.moved[self.cluster[i]] |= values[i] != self.first[i]
        for _ in range(self.rounds):
            copy(values, trial)
            for cluster in range(self.density.size):
                _propose(self, cluster, rng)
            for i in range(values.size):
                # Wrapping round a finite range is symmetric too, and wastes no proposal.
                if self.widest[i] < np.inf and trial[i] != values[i]:
                    trial[i] = self.lowest[i] + (trial[i] - self.lowest[i]) % (self.widest[i] + 1.0)
            probe(self.conditional, trial, self.trial_density)
            for cluster in range(self.density.size):
                density = self.trial_density[cluster]
                self.needed |= not density > -np.inf
                self.tries[self.chosen[cluster]] += 1.0
                if accept(density - self.density[cluster], rng):
                    changed = False
                    self.density[cluster] = density
                    for k in range(members.starts[cluster], members.starts[cluster + 1]):
                        changed |= values[members.items[k]] != trial[members.items[k]]
                        values[members.items[k]] = trial[members.items[k]]
                    self.successes[self.chosen[cluster]] += changed
        put(self.conditional, values)

    @kernel
    def report(self, stats: Vector) -> None:
        stats[0] = self.frozen

    @property
    def stat_types(self) -> dict[str, type]:
        return {"frozen": bool}

    def adapt(self, rng: np.random.Generator) -> None:
        # Each move keeps a share, since a rare success may be the only way to some states.
        rates = (self.successes + 0.1) / (self.tries + 100)
        totals = np.cumsum(rates + 0.5 * rates.mean())
        self.thresholds[:] = totals / totals[-1]

    def end_warmup(self) -> None:
        self.tuning = False
        if not self.sweeps:
            return
        self.rounds *= self.needed
        get(self.conditional, self.values)
        probe(self.conditional, self.rival, self.trial_density)
        put(self.conditional, self.values)
        differs = np.bincount(self.cluster, self.rival != self.values) > 0
        plausible = self.trial_density > self.density + np.log(EXPECTED_VISITS / self.sweeps)
        self.frozen = bool((differs & plausible & (self.moved == 0)).any())


def exchange_step(conditional: Conditional, web: Web, needed: bool) -> ExchangeStep:
    shared = web.pattern[web.scopes > 1]
    by_element, sizes = shared.tocsc(), np.bincount(web.cluster)
    state: Array = conditional.tape.arena[conditional.index]
    return ExchangeStep(
        conditional=conditional,
        members=Lists(starts=np.cumsum([0, *sizes]), items=np.argsort(web.cluster, kind="stable")),
        rows_of=Lists(starts=by_element.indptr, items=by_element.indices),
        elements_of=Lists(starts=shared.indptr, items=shared.indices),
        reach=np.ones(state.size),
        widest=web.highest - web.lowest,
        thresholds=np.arange(1, len(MOVES) + 1) / len(MOVES),
        chosen=np.zeros(sizes.size, int),
        tries=np.zeros(len(MOVES)),
        successes=np.zeros(len(MOVES)),
        values=state.copy(),
        trial=state.copy(),
        density=np.zeros(sizes.size),
        trial_density=np.zeros(sizes.size),
        rounds=min(8 + sizes.max(), MOST_ROUNDS),
        needed=needed,
        cluster=web.cluster,
        lowest=web.lowest,
        first=state.copy(),
        rival=state.copy(),
        moved=np.zeros(sizes.size, int),
    )
