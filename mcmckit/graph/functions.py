"""Functions of expressions, named as in NumPy. Numbers and arrays may stand in for any argument."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph import elementwise as ops
from mcmckit.graph import matrices, simplify, structure
from mcmckit.graph.expression import Expr, Operand, as_expr
from mcmckit.graph.replay import replayable


@replayable
def sum(x: Operand, axis: int | None = None, keepdims: bool = False) -> Expr:
    """The sum over an axis, or over everything.

    Examples
    --------
    >>> sum([[1, 2], [3, 4]], axis=0).value
    array([4., 6.])
    """
    x = as_expr(x)
    blank = np.zeros(x.shape, bool)
    shape = blank.any(axis, keepdims=keepdims).shape
    if axis is None:
        return structure.reshape(simplify.total(x), shape)
    target = np.broadcast_to(structure.positions(blank.any(axis, keepdims=True).shape), x.shape)
    return structure.Scatter(target.ravel(), shape)(x)


@replayable
def mean(x: Operand, axis: int | None = None, keepdims: bool = False) -> Expr:
    """The mean over an axis, or over everything.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.mean([[1, 2], [3, 4]], axis=0).value.tolist()
    [2.0, 3.0]
    """
    x = as_expr(x)
    total = sum(x, axis, keepdims)
    return total / (x.size / max(total.size, 1))


def _assemble(how: Callable[..., Any], parts: Sequence[Operand], axis: int) -> Expr:
    nodes = [as_expr(part) for part in parts]
    starts = np.cumsum([0, *(node.size for node in nodes)])
    layout = how([start + structure.positions(node.shape) for start, node in zip(starts, nodes)], axis=axis)
    return structure.take(structure.join(nodes), layout)


@replayable
def stack(parts: Sequence[Operand], axis: int = 0) -> Expr:
    """Join arrays of one shape along a new axis.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.stack([[1, 2], [3, 4]]).value.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _assemble(np.stack, parts, axis)


@replayable
def concatenate(parts: Sequence[Operand], axis: int = 0) -> Expr:
    """Join arrays along an axis. A scalar counts as a vector of one element.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.concatenate([0, [1, 2]]).value.tolist()
    [0.0, 1.0, 2.0]
    """
    return _assemble(np.concatenate, [p if p.shape else p.ravel() for p in map(as_expr, parts)], axis)


def _extreme(a: Operand, b: Operand, beats: Callable[[Expr, Expr], Expr]) -> Expr:
    """Of each pair, the one that beats the other. A comparison with NaN is false, and NaN must win, as in NumPy."""
    a, b = as_expr(a), as_expr(b)
    if a.is_constant and not np.isnan(a.value).any():
        return ops.where(beats(a, b), a, b)
    # Where `b` is known, the outer choice folds away.
    return ops.where(ops.equal(b, b), ops.where(beats(b, a), b, a), b)


@replayable
def maximum(a: Operand, b: Operand) -> Expr:
    """The larger of each pair of elements.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.maximum([-1, 2], 0).value.tolist()
    [0.0, 2.0]
    """
    return _extreme(a, b, operator.gt)


@replayable
def minimum(a: Operand, b: Operand) -> Expr:
    """The smaller of each pair of elements.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.minimum([-1, 2], 0).value.tolist()
    [-1.0, 0.0]
    """
    return _extreme(a, b, operator.lt)


def not_equal(a: Operand, b: Operand) -> Expr:
    """`a != b`."""
    return ops.equal(ops.equal(a, b), 0.0)


def _truth(x: Operand) -> Expr:
    """On whole numbers NumPy's `&`, `|` and `~` work bit by bit, which no model means."""
    if not (x := as_expr(x)).is_boolean:
        raise ValueError("&, | and ~ take comparisons, each in its own brackets, as in (t > 1) & (t < 2).")
    return x


def both(a: Operand, b: Operand) -> Expr:
    """`a & b`."""
    return _truth(a) * _truth(b)


def either(a: Operand, b: Operand) -> Expr:
    """`a | b`."""
    return _truth(a) + _truth(b) > 0


def opposite(a: Operand) -> Expr:
    """`~a`."""
    return _truth(a) < 0.5


def remainder(a: Operand, b: Operand) -> Expr:
    """`a % b`, which has the sign of `b`."""
    return as_expr(a) - ops.floor(as_expr(a) / b) * b


def clip(x: Operand, lower: Operand | None, upper: Operand | None) -> Expr:
    """`np.clip`."""
    raised = as_expr(x) if lower is None else maximum(x, lower)
    return raised if upper is None else minimum(raised, upper)


def arctan2(y: Operand, x: Operand) -> Expr:
    """`np.arctan2`: the angle of the point (x, y), from -π to π."""
    y, x = as_expr(y), as_expr(x)
    half_turn = ops.where(y < 0, -np.pi, np.pi)
    flat = ops.arctan(ops.xdivy(y, x)) + ops.where(x < 0, half_turn, 0.0)
    return ops.where(abs(x) < abs(y), half_turn / 2 - ops.arctan(x / y), flat)


@replayable
def interp(x: Operand, points: Operand, values: Operand) -> Expr:
    """`np.interp`: straight lines between the values at some rising points, and level beyond them."""
    x, points, values = as_expr(x), as_expr(points), as_expr(values)
    rising = points.ndim == 1 and points.size > 1 and points.is_constant and (np.diff(points.value) > 0).all()
    if not rising or values.shape != points.shape:
        raise ValueError("np.interp needs two or more known points in rising order, and a value for each.")
    shares = clip((x[..., None] - points[:-1]) / (points[1:] - points[:-1]), 0.0, 1.0)
    return values[0] + sum(shares * (values[1:] - values[:-1]), axis=-1)


def logit(p: Operand) -> Expr:
    """log(p / (1 - p)), the inverse of `sigmoid`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.logit([0.5, 0.9]).value.round(3).tolist()
    [0.0, 2.197]
    """
    return ops.log(p) - ops.log(1 - as_expr(p))


def normal_cdf(x: Operand) -> Expr:
    """The standard normal distribution function: the inverse of the probit link.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.normal_cdf([0, 1.96]).value.round(3).tolist()
    [0.5, 0.975]
    """
    return ops.exp(ops.log_normal_cdf(x))


@replayable
def logsumexp(x: Operand) -> Expr:
    """log Σ exp(x) over the last axis, without overflow.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.logsumexp([1000, 1000]).value.round(3).tolist()
    1000.693
    """
    return reduce_in_pairs(ops.logaddexp, as_expr(x))


def reduce_in_pairs(pair: Callable[[Expr, Expr], Expr], x: Expr) -> Expr:
    """Combine the elements of the last axis. Each round halves it, so n elements take only log n operations."""
    while (length := x.shape[-1]) > 1:
        half = length // 2
        x = concatenate([pair(x[..., :half], x[..., half : 2 * half]), x[..., 2 * half :]], axis=-1)
    return x[..., 0]


def softmax(x: Operand) -> Expr:
    """exp(x), scaled to sum to 1 over the last axis.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.softmax([0, 0, 1]).value.round(3).tolist()
    [0.212, 0.212, 0.576]
    """
    return ops.exp(x - logsumexp(x)[..., None])


@replayable
def recurrence(factor: Operand, drive: Operand, initial: Operand = 0.0) -> Expr:
    """The series x[t] = factor[t] x[t - 1] + drive[t], where x[-1] is `initial`. It is one operation.

    Examples
    --------
    >>> recurrence(0.5, [1, 1, 1], initial=4).value
    array([3.  , 2.5 , 2.25])
    """
    factor, drive = as_expr(factor), as_expr(drive)
    shape = structure.common_shape(factor, drive)
    if len(shape) != 1 or as_expr(initial).shape:
        raise ValueError(f"A recurrence takes vectors and a scalar `initial`, not the shape {shape}: see mk.scan.")
    factor, drive = structure.broadcast(factor, shape), structure.broadcast(drive, shape)
    return structure.Recur()(factor, concatenate([factor[0] * initial + drive[0], drive[1:]]))


@replayable
def cumsum(x: Operand) -> Expr:
    """The running sum along the last axis.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.cumsum([1, 2, 3]).value.tolist()
    [1.0, 3.0, 6.0]
    """
    x = as_expr(x)
    if x.size <= 1:
        return x
    # The rows stay apart, so an infinity in one can't reach the next. The loop is over the shorter side.
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) > rows.shape[1]:
        return stack(list(itertools.accumulate(rows.T)), axis=1).reshape(x.shape)
    return structure.join([structure.Recur()(np.ones(row.size), row) for row in rows]).reshape(x.shape)


@replayable
def _cumsum_along(x: Expr, axis: int | None = None) -> Expr:
    if axis is None:
        return cumsum(x.ravel())
    moved = cumsum(structure.take(x, structure.positions(x.shape).swapaxes(axis, -1)))
    return structure.take(moved, structure.positions(moved.shape).swapaxes(axis, -1))


UFUNCS: dict[Any, Callable[..., Expr]] = {
    **{op.function: op for op in vars(ops).values() if isinstance(op, ops.Elementwise)},
    np.matmul: matrices.matmul,
    np.maximum: maximum,
    np.minimum: minimum,
    np.greater: lambda a, b: ops.less(b, a),
    np.greater_equal: lambda a, b: ops.less_equal(b, a),
    np.not_equal: not_equal,
    np.bitwise_and: both,
    np.bitwise_or: either,
    np.invert: opposite,
    np.remainder: remainder,
    np.arctan2: arctan2,
    special.logit: logit,
}
ARRAY_FUNCTIONS: dict[Any, Callable[..., Expr]] = {
    np.sum: sum,
    np.mean: mean,
    np.dot: matrices.matmul,
    np.where: ops.where,
    np.stack: stack,
    np.concatenate: concatenate,
    np.cumsum: _cumsum_along,
    np.clip: clip,
    np.interp: interp,
    np.transpose: lambda x: x.T,
}
