"""Unknowns that nothing else depends on, such as predictions and missing responses.

They integrate out of every other conditional. So the chain leaves them out, which helps it mix, and each
is drawn from its own distribution afterwards.
"""

from collections import Counter
from collections.abc import Collection

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Mixture, Ordered, Restricted, Truncated
from mcmckit.graph.distributions.unbounded import Flat
from mcmckit.graph.graph import Graph
from mcmckit.graph.terms import Term, Unknown


def _can_draw(distribution: Distribution) -> bool:
    kind = type(distribution)
    if isinstance(distribution, Flat | Restricted):
        return False
    if isinstance(distribution, Truncated | Ordered | Mixture):
        parts = distribution.components if isinstance(distribution, Mixture) else [distribution.distribution]
        return all(map(_can_draw, parts))
    return kind.draw is not Distribution.draw or kind.frozen is not Distribution.frozen


def forward_unknowns(graph: Graph, kept: Collection[Unknown] = ()) -> list[Unknown]:
    """Those that can be drawn after the others, parents first. The `kept` ones stay in the chain."""
    own = {unknown.value: unknown for unknown in graph.unknowns.values()}
    parents: dict[Term, set] = {
        term: term.distribution.argument_inputs() if isinstance(term, Unknown) else term.inputs()
        for term in graph.terms
    }
    children = Counter(node for nodes in parents.values() for node in nodes)
    found: list[Unknown] = []
    while layer := [u for node, u in own.items() if not children[node] and u not in kept and _can_draw(u.distribution)]:
        for unknown in layer:
            children.subtract(parents[unknown])
            del own[unknown.value]
        found += layer[::-1]
    return found[::-1]
