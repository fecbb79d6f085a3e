"""Algebra that makes a tape shorter, or more accurate.

Rules run as each node is built. They turn `log(sigmoid(x))` into a softplus that can't underflow, and
the sum of a log density into a few passes over the data.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import fused, structure
from mcmckit.graph.expression import Expr, Operation, constant

DEEPEST = 12
"""How far a rule looks into its arguments."""


def _is(node: Expr, number: float) -> bool:
    return node.is_constant and not node.shape and float(node.value) == number


def scaled(node: Expr) -> tuple[Expr, Expr] | None:
    """The scalar and the array, where an array node is their product."""
    if node.shape and node.operation is ops.negative:
        return constant(-1.0), node.arguments[0]
    if node.shape and node.operation is ops.multiply and not node.arguments[0].shape:
        return node.arguments[0], node.arguments[1]
    return None


def _multiple(node: Expr) -> tuple[Expr, Expr] | None:
    """The constant and the scalar, where a scalar node is their product."""
    if not node.shape and node.operation is ops.negative:
        return constant(-1.0), node.arguments[0]
    if not node.shape and node.operation is ops.multiply and node.arguments[0].is_constant:
        return node.arguments[0], node.arguments[1]
    return None


def is_positive(node: Expr, depth: int = DEEPEST) -> bool:
    """Whether a node is positive by its form alone."""
    if node.is_constant:
        return bool((node.value > 0).all())
    operation = node.operation
    if operation in (ops.exp, ops.sigmoid, ops.softplus):
        return True
    keeps_sign = operation in (ops.add, ops.multiply, ops.divide, ops.sqrt, ops.square) or isinstance(
        operation, structure.Take | structure.Reshape | structure.Fill | structure.Concatenate
    )
    return keeps_sign and depth > 0 and all(is_positive(argument, depth - 1) for argument in node.arguments)


def is_ordinary(node: Expr) -> bool:
    """Whether a node is a constant with no zero, infinity or NaN."""
    return node.is_constant and bool(np.isfinite(node.value).all() and node.value.all())


def may_be_infinite(node: Expr, depth: int = DEEPEST) -> bool:
    """Whether the data can make an element infinite for every value of the unknowns, as in log(dose / k)."""
    if node.is_constant:
        return not np.isfinite(node.value).all()
    if node.operation in (ops.log, ops.power) and _has_zero(node.arguments[0]):
        return True
    if node.operation is ops.divide and _has_zero(node.arguments[1]):
        return True
    return depth > 0 and any(may_be_infinite(argument, depth - 1) for argument in node.arguments)


def _has_zero(node: Expr, depth: int = DEEPEST) -> bool:
    """Whether a node has a constant factor with a zero in it."""
    if node.is_constant:
        return not node.value.all()
    keeps_zero = node.operation in (ops.multiply, ops.power, ops.sqrt, ops.square) or isinstance(
        node.operation, structure.Take | structure.Reshape
    )
    return keeps_zero and depth > 0 and any(_has_zero(argument, depth - 1) for argument in node.arguments)


def _add(a: Expr, b: Expr) -> Expr | None:
    if _is(a, 0) or _is(b, 0):
        return b if _is(a, 0) else a
    if not a.shape and b.shape and b.operation is ops.add and not b.arguments[0].shape:
        return (a + b.arguments[0]) + b.arguments[1]
    if b.operation is ops.negative:
        return a - b.arguments[0]
    if a.operation is ops.negative and a.shape == b.shape:
        return b - a.arguments[0]
    return b + a if a.shape and not b.shape else None


def _subtract(a: Expr, b: Expr) -> Expr | None:
    if _is(a, 0) or _is(b, 0):
        return -b if _is(a, 0) else a
    if _is(a, 1) and b.operation is ops.sigmoid:
        return ops.sigmoid(-b.arguments[0])
    if _is(a, 1) and b.operation is ops.subtract and _is(b.arguments[0], 1):
        return b.arguments[1]
    return -b + a if a.shape and not b.shape else None


def _multiply(a: Expr, b: Expr) -> Expr | None:
    """Scalars go on the left, and move outwards, where they merge with one another."""
    if (a.shape and not b.shape) or (b.is_constant and a.shape == b.shape):
        return b * a
    if _is(a, 0) or _is(a, 1):
        return a if _is(a, 0) else b
    if a is b:
        return ops.square(a)
    if not a.shape and (parts := scaled(b)):
        return (a * parts[0]) * parts[1]
    if a.shape and (parts := scaled(a)):
        return parts[0] * (parts[1] * b)
    if a.shape and (parts := scaled(b)):
        return parts[0] * (a * parts[1])
    if a.is_constant and (parts := _multiple(b)):
        return (a * parts[0]) * parts[1]
    return None


def _absorbing_multiply(a: Expr, b: Expr) -> Expr | None:
    if is_ordinary(a) or is_ordinary(b) or _is(a, 0) or _is(b, 0):
        return a * b
    return ops.absorbing_multiply(b, a) if a.shape and not b.shape else None


def _divide(a: Expr, b: Expr) -> Expr | None:
    if _is(a, 0):
        return a
    if _is(a, 1) or not (b.is_constant or a.shape or b.shape):
        return None
    # A division costs several multiplications, so an array's divisor is inverted once, for the gradient too.
    product = (1.0 / b) * a
    if product is a or product.operation is not ops.multiply:
        return product
    quotient = Expr(product.shape, product.operation, product.arguments)
    quotient.exact = Expr(product.shape, ops.divide, (a, b))
    return quotient


def _exactly(node: Expr) -> Expr:
    """A true division, for uses where the last digit counts: 49 (1 / 49) is below 1."""
    return node if node.exact is None else node.exact


def _floor(x: Expr) -> Expr | None:
    """Rounding to the nearest number adds a half first."""
    if x.operation in (ops.add, ops.subtract, ops.negative) and any(a.exact is not None for a in x.arguments):
        return ops.floor(Expr(x.shape, x.operation, tuple(map(_exactly, x.arguments))))
    return None


def _negative(x: Expr) -> Expr | None:
    if x.operation is ops.negative:
        return x.arguments[0]
    parts = scaled(x) or _multiple(x)
    return None if parts is None else (-parts[0]) * parts[1]


def _square(x: Expr) -> Expr | None:
    parts = scaled(x)
    return None if parts is None else ops.square(parts[0]) * ops.square(parts[1])


def _power(a: Expr, b: Expr) -> Expr | None:
    if b.shape or not b.is_constant:
        return None
    forms: dict[float, Callable[[], Expr]] = {
        0.0: lambda: constant(1.0),
        1.0: lambda: a,
        2.0: lambda: ops.square(a),
        3.0: lambda: a * ops.square(a),
        0.5: lambda: ops.sqrt(a),
        -0.5: lambda: 1.0 / ops.sqrt(a),
        -1.0: lambda: 1.0 / a,
        -2.0: lambda: 1.0 / ops.square(a),
    }
    return forms[float(b.value)]() if float(b.value) in forms else None


def _log(x: Expr) -> Expr | None:
    if x.operation is ops.exp:
        return x.arguments[0]
    if x.operation is ops.sigmoid:
        return -ops.softplus(-x.arguments[0])
    if x.operation is ops.sqrt:
        return 0.5 * ops.log(x.arguments[0])
    if x.operation is ops.divide and _is(x.arguments[0], 1):
        return -ops.log(x.arguments[1])
    return None


def _xlogy(a: Expr, b: Expr) -> Expr | None:
    if _is(a, 0):
        return a
    never_zero = a.is_constant and bool((a.value != 0).all())
    return a * ops.log(b) if never_zero or is_positive(b) else None


def _less(a: Expr, b: Expr) -> Expr | None:
    return ops.less(a, b.arguments[0]) if _is(a, 0) and b.operation is ops.sqrt else _less_equal(a, b)


def _less_equal(a: Expr, b: Expr) -> Expr | None:
    certain = (_is(a, 0) and is_positive(b)) or (_is(b, 1) and a.operation is ops.sigmoid)
    return constant(1.0) if certain else None


def _where(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if condition.is_constant and (condition.value.all() or not condition.value.any()):
        return a if condition.value.all() else b
    if condition.operation in (ops.less, ops.less_equal):
        # A minimum or a maximum must choose between the very nodes that it compares, to be known for one.
        exact = {argument: _exactly(argument) for argument in (a, b)}
        if any(new is not old and any(new is side for side in condition.arguments) for old, new in exact.items()):
            return ops.where(condition, exact[a], exact[b])
    return None


RULES: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "absorbing_multiply": _absorbing_multiply,
    "divide": _divide,
    "negative": _negative,
    "square": _square,
    "power": _power,
    "floor": _floor,
    "log": _log,
    "xlogy": _xlogy,
    "less": _less,
    "less_equal": _less_equal,
    "where": _where,
}


def elementwise(operation: Any, arguments: tuple[Expr, ...]) -> Expr | None:
    """A simpler form of an elementwise operation, if there is one."""
    if operation in (ops.floor, ops.less, ops.less_equal, ops.equal) and not any(_is(a, 0) for a in arguments):
        exact = tuple(map(_exactly, arguments))
        if any(new is not old for new, old in zip(exact, arguments)):
            return operation(*exact)
    arrays = [argument for argument in arguments if argument.shape]
    # A scalar stays outside a sum or a product, where it can merge with others.
    if len(arrays) > (operation in (ops.add, ops.multiply)) and _are_gathered_alike(arrays):
        # f(a[index], b[index]) is f(a, b)[index], which is less work where the index repeats elements.
        inner = operation(*(argument.arguments[0] if argument.shape else argument for argument in arguments))
        return cast(Operation, arrays[0].operation)(inner)
    rule = RULES.get(operation.name)
    return None if rule is None else rule(*arguments)


def _gathered(node: Expr) -> tuple[Operation, Expr] | None:
    """The gather and its source, where a node reads every element of a smaller array."""
    operation = node.operation
    if isinstance(operation, structure.Take) and operation.repeats_all(node.arguments[0].size):
        return operation, node.arguments[0]
    return None


def _are_gathered_alike(nodes: list[Any]) -> bool:
    """Whether they all read smaller arrays of one shape, by one index."""
    first = nodes[0]
    return all(
        isinstance(node.operation, structure.Take)
        and node.arguments[0].shape == first.arguments[0].shape
        and (node is first or np.array_equal(node.operation.index, first.operation.index))
        for node in nodes
    ) and bool(_gathered(first))


def total(node: Expr, depth: int = DEEPEST) -> Expr:
    """The sum of all of a node's elements."""
    if node.is_constant:
        return constant(node.value.sum())
    if node.size == 1:
        return structure.reshape(node, ())
    operation, arguments = node.operation, node.arguments
    if isinstance(operation, structure.Fill):
        return node.size * arguments[0]
    if depth > 0:
        if isinstance(operation, structure.Reshape | structure.Scatter):
            return total(arguments[0], depth - 1)
        if operation is ops.add or operation is ops.subtract:
            return operation(*(total(structure.broadcast(a, node.shape), depth - 1) for a in arguments))
        if parts := scaled(node):
            return parts[0] * total(parts[1], depth - 1)
    if source := _gathered(node):
        assert isinstance(operation, structure.Take)
        return structure.Dot()(constant(operation.counts(source[1].size)), source[1].ravel())
    if operation is ops.multiply:
        return structure.Dot()(*arguments)
    if operation is ops.square:
        return structure.Dot()(arguments[0], arguments[0])
    if operation is ops.softplus:
        return fused.softplus_sum(arguments[0])
    if operation is ops.logaddexp:
        return fused.log_add_exp_sum(*(structure.broadcast(a, node.shape) for a in arguments))
    if operation is ops.log1p:
        factor, rest = scaled(arguments[0]) or (constant(1.0), arguments[0])
        if rest.operation is ops.square:
            return fused.log1p_square_sum(rest.arguments[0], factor)
    return structure.Sum()(node)
