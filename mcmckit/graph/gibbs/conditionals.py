"""The full-conditionals view of a graph. Its state is every unknown's value, end to end."""

from collections.abc import Mapping

import numpy as np

from mcmckit.graph.gibbs.planner import Plan
from mcmckit.graph.gibbs.starting import Starter
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Function
from mcmckit.interface.conditionals import Conditionals, Nested, Update
from mcmckit.interface.model import BLOCK_CELLS
from mcmckit.interface.step import Step
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.numerics.memory import require_memory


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
        memory = plan.program.allocate()
        for node, value in starter.values(rng, self.graph.starting_values(init, len(self._seeds))).items():
            memory.arena[plan.program.inputs[node]] = value.ravel()
        self._seeds.append(int(rng.integers(2**63)))
        return memory.arena[: sum(node.size for node in self.values)], [make(memory) for make in plan.makers]

    def decode(self, states: Array) -> dict[str, Array]:
        if self._planned is not None:
            self._draw_forward(self._planned[1], states)
        quantities, whole = self.graph.quantities, self.graph.whole_numbers
        require_memory(8 * len(states) * sum(node.size for node in quantities.values()), "Keeping these draws")
        decoded = zip(quantities, Function(self.values, list(quantities.values())).on_rows(states))
        return {name: x.astype(int) if name in whole else x for name, x in decoded}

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
