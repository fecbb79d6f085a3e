"""Reverse-mode differentiation. The gradient is itself an expression, so it lowers to the same tape."""

import functools
from collections import defaultdict

import numpy as np

from mcmckit.graph import elementwise, structure
from mcmckit.graph.absorbing import with_absorbing_zeros
from mcmckit.graph.expression import Expr, constant, in_order


def gradient(scalar: Expr, inputs: list[Expr]) -> list[Expr]:
    """The gradient of a scalar with respect to each input.

    Visit the nodes from the result back to the inputs. A node's adjoint, the gradient of the result with
    respect to it, is the sum of what its users pass down by the chain rule. A path with a zero factor passes
    nothing down, even where another of its factors is infinite or NaN.
    """
    order = in_order([scalar])
    wanted = set(inputs)
    active = set(inputs)
    for node in order:
        if not active.isdisjoint(node.arguments):
            active.add(node)

    passed: dict[Expr, list[Expr]] = defaultdict(list, {scalar: [constant(1.0)]})
    for node in reversed(order):
        if node.operation is None or node in wanted or node not in passed:
            continue
        adjoint = _add_up(passed.pop(node), node)
        for position, argument in enumerate(node.arguments):
            if argument in active and (part := node.operation.pull_back(node, position, adjoint)) is not None:
                passed[argument].append(part)
    return with_absorbing_zeros([_add_up(passed[node], node) for node in inputs], kept=set(order))


def _add_up(parts: list[Expr], node: Expr) -> Expr:
    """The sum of the parts. Those that touch few elements merge first, or n subscripts would cost n²."""
    whole, values, indices = [], [], []
    for part in parts:
        if isinstance(part.operation, structure.Scatter) and part.arguments[0].size < node.size:
            values.append(part.arguments[0])
            indices.append(part.operation.index)
        else:
            whole.append(part)
    if values:
        whole.append(structure.Scatter(np.concatenate(indices), node.shape)(structure.join(values)))
    return structure.broadcast(functools.reduce(elementwise.add, whole or [constant(0.0)]), node.shape)
