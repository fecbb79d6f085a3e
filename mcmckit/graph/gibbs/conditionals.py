"""The full-conditionals view of a graph. Its state is every unknown's value, end to end."""

from collections.abc import Mapping

import numpy as np

from mcmckit.graph.expression import Expr
from mcmckit.graph.gibbs.exchanges import ExchangeStep
from mcmckit.graph.gibbs.planner import Plan
from mcmckit.graph.gibbs.repeating import LONGEST_TRACE, RepeatedSweep
from mcmckit.graph.gibbs.starting import Starter
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Function
from mcmckit.interface.conditionals import Conditionals, Nested, Update
from mcmckit.interface.model import BLOCK_CELLS, batch_length
from mcmckit.interface.step import Chain, Step
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.numerics.memory import require_memory
from mcmckit.samplers.gibbs import Sweep

SETTLING = 30
"""The sweeps that fit the continuous unknowns to the counts' starting values."""


class GraphConditionals(Conditionals):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values = [unknown.value for unknown in graph.unknowns.values()]
        self._planned: tuple[Nested, Plan, Starter] | None = None
        self._seeds: list[int] = []

    def _plan(self, nested: Nested) -> tuple[Plan, Starter]:
        if self._planned is None or self._planned[0] != nested:
            plan = Plan(self.graph, nested)
            self._planned = nested, plan, Starter(self.graph, plan.forward)
        return self._planned[1:]

    def plan(self, nested: Nested) -> list[Update]:
        return self._plan(nested)[0].updates

    def start(self, nested: Nested, rng: np.random.Generator, init: Mapping[str, Array]) -> tuple[Vector, list[Step]]:
        plan, starter = self._plan(nested)
        memory, given = plan.program.allocate(), self.graph.starting_values(init, len(self._seeds))
        state = memory.arena[: sum(node.size for node in self.values)]
        state[:] = self._state(starter.values(rng, given))
        self._seeds.append(int(rng.integers(2**63)))
        if plan.traded.size:
            # The counts suit the data. Parameters that still followed a vague prior would drag them away.
            Chain(Sweep.of([make(memory) for make in plan.continuous]), state, rng, SETTLING).warm_up(SETTLING)
            wanted = self._state(starter.given(given))
            settled = np.where(np.isnan(wanted), state, wanted)
            state[:] = settled if starter.allows(self._values(settled)) else state
        steps = [make(memory) for make in plan.makers]
        if exchanges := [step for step in steps if isinstance(step, ExchangeStep)]:
            rival = self._state(starter.rival(self._values(state), rng))
            for step in exchanges:
                step.rival[:] = rival[step.conditional.index]
        if plan.traded.size:
            trace = np.zeros((LONGEST_TRACE, plan.traded.size))
            return state, [RepeatedSweep.of(steps, state=state, watched=plan.traded, trace=trace)]
        return state, steps

    def _state(self, values: Mapping[Expr, Array]) -> Vector:
        return np.concatenate([np.ravel(values.get(node, np.zeros(node.size))) for node in self.values])

    def _values(self, state: Vector) -> dict[Expr, Array]:
        parts = np.split(state, np.cumsum([node.size for node in self.values]))
        return {node: part.reshape(node.shape) for node, part in zip(self.values, parts)}

    def decode(self, states: Array) -> dict[str, Array]:
        if self._planned is not None:
            self._draw_forward(self._planned[1], states)
        quantities, whole = self.graph.quantities, self.graph.whole_numbers
        require_memory(8 * len(states) * sum(node.size for node in quantities.values()), "Keeping these draws")
        decoded = zip(quantities, Function(self.values, list(quantities.values())).on_rows(states))
        return {name: x.astype(int) if name in whole else x for name, x in decoded}

    def decode_after(self, states: Array, earlier: Mapping[str, Array]) -> dict[str, Array]:
        # The unknowns that are drawn forward must not repeat the earlier draws' random numbers.
        self._seeds.append(batch_length(earlier))
        return self.decode(states)

    def _draw_forward(self, plan: Plan, states: Array) -> None:
        """Fill in the unknowns that the chains left out."""
        rng, places = np.random.default_rng(self._seeds), plan.program.inputs
        for unknown in plan.forward:
            for rows in np.array_split(states, min(len(states), 1 + len(states) * unknown.value.size // BLOCK_CELLS)):
                try:
                    draws = unknown.draw({node: rows[:, places[node]] for node in self.values}, len(rows), rng)
                except ValueError as error:
                    raise ValueError(
                        f"{unknown.name!r} can't be drawn: its distribution's arguments are not valid for every value "
                        f"that its parents took ({error})."
                    ) from None
                rows[:, places[unknown.value]] = draws.reshape(len(rows), -1)
