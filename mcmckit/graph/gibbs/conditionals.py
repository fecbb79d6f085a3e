"""The full-conditionals view of a graph. Its state is every unknown's value, end to end."""

from collections.abc import Mapping

import numpy as np

from mcmckit.graph import supports
from mcmckit.graph.density import checked_init, explain, parents_first
from mcmckit.graph.elementwise import floor
from mcmckit.graph.expression import Expr, constant, inputs_of, substitute
from mcmckit.graph.gibbs.planner import Plan
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Function
from mcmckit.graph.terms import Unknown
from mcmckit.interface.conditionals import Conditionals, Nested, Update
from mcmckit.interface.density import MOST_GUESSES, widening
from mcmckit.interface.step import Step
from mcmckit.numerics.arrays import Array, Vector


class GraphConditionals(Conditionals):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values = [unknown.value for unknown in graph.unknowns.values()]
        self._planned: tuple[Nested, Plan] | None = None
        self._total = Function(self.values, [term.log_density().sum() for term in graph.terms])
        self._guesses = {unknown: _guess(unknown) for unknown in graph.unknowns.values()}
        self._order = parents_first({u: inputs_of([guess]) for u, (guess, _) in self._guesses.items()})

    def _plan(self, nested: Nested) -> Plan:
        if self._planned is None or self._planned[0] != nested:
            self._planned = nested, Plan(self.graph, nested)
        return self._planned[1]

    def plan(self, nested: Nested) -> list[Update]:
        return self._plan(nested).updates

    def start(self, nested: Nested, rng: np.random.Generator, init: Mapping[str, Array]) -> tuple[Vector, list[Step]]:
        plan = self._plan(nested)
        memory, first = plan.program.allocate(), self._first_state(rng, init)
        state = memory.arena[: first.size]
        state[:] = first
        return state, [make(memory) for make in plan.makers]

    def _first_state(self, rng: np.random.Generator, init: Mapping[str, Array]) -> Vector:
        for attempt in range(MOST_GUESSES):
            values = checked_init(self.graph.unknowns, init)
            spread = 2 * widening(attempt)
            for unknown in self._order:
                guess, free = self._guesses[unknown]
                noise = {free: constant(rng.uniform(-spread, spread, free.shape))}
                values.setdefault(unknown.value, substitute([guess], values | noise)[0])
            state = np.concatenate([values[node].value.ravel() for node in self.values])
            if np.isfinite(self._total.on_rows(state[None])).all():
                return state
        raise ValueError(
            f"None of {MOST_GUESSES} starting points has a finite density. At the last, "
            f"{explain(self.graph.terms, values)}. Check that term, or give `init`."
        )

    def decode(self, states: Array) -> dict[str, Array]:
        quantities, unknowns = self.graph.quantities, self.graph.unknowns
        decoded = zip(quantities, Function(self.values, list(quantities.values())).on_rows(states))
        return {
            name: x.astype(int) if name in unknowns and unknowns[name].support.discrete else x for name, x in decoded
        }


def _guess(unknown: Unknown) -> tuple[Expr, Expr]:
    """A value inside the support, as a function of unconstrained noise; and that noise."""
    support = unknown.support
    free = Expr(support.free_shape(unknown.value.shape), name="noise")
    if isinstance(support, supports.Integers):
        covering = supports.Interval(support.lower, None if support.upper is None else support.upper + 1 - 1e-9)
        return floor(covering.constrain(free)[0]), free
    if support.discrete:
        raise ValueError(f"Gibbs has no update for {unknown.name!r}, a vector of counts with a fixed total.")
    return unknown.constrain(free)[0], free
