"""The functions and operators of BUGS. Each array here has a first axis for the rows of a statement."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions, matrices, structure
from mcmckit.graph.expression import Expr, constant
from mcmckit.models.bugs.rows import MOST_CELLS, require_even
from mcmckit.numerics.arrays import Shape
from mcmckit.numerics.special import LOG_ROOT_2PI

EPSILON = float(np.finfo(float).eps)
CLOSE = 16 * EPSILON
"""JAGS's `equals` is true of numbers that are nearer than this."""


def squeezed(shape: Shape) -> Shape:
    """BUGS ignores axes of length 1."""
    return tuple(length for length in shape if length != 1)


def aligned(*values: Expr) -> list[Expr]:
    """The values with as many axes each, so that they broadcast. Each is a scalar or has the others' shape."""
    shapes = {squeezed(value.shape[1:]) for value in values} - {()}
    if len(shapes) > 1:
        raise ValueError(f"the shapes {' and '.join(map(str, sorted(shapes)))} differ.")
    shape = shapes.pop() if shapes else ()
    _require_room(max(map(len, values)) * math.prod(shape))
    return [structure.reshape(v, (len(v), *(shape if v.size > len(v) else (1,) * len(shape)))) for v in values]


def _require_room(cells: float) -> None:
    if cells > MOST_CELLS:
        raise ValueError(f"this comes to {cells:,.0f} values, and the limit is {MOST_CELLS:,}.")


def vector(x: Expr) -> Expr:
    """The elements in one vector. An array is read by columns, as in R."""
    if len(squeezed(x.shape[1:])) <= 1:
        return x.reshape(len(x), -1)
    return structure.take(x, np.moveaxis(structure.positions(x.shape).T, -1, 0).reshape(len(x), -1))


def matrix(x: Expr) -> Expr:
    """A square matrix, without the axis of rows: each row with its own matrix is a statement apart."""
    require_even(np.arange(len(x)))
    shape = squeezed(x.shape[1:]) or (1, 1)
    if shape != (shape[0],) * 2:
        raise ValueError(f"expected a square matrix, not an array of shape {x.shape[1:]}.")
    return x.reshape(shape)


def _joined(*values: Expr) -> Expr:
    count = max(map(len, values))
    _require_room(count * sum(value.size // len(value) for value in values))
    return functions.concatenate([structure.broadcast(v, (count, v.shape[1])) for v in map(vector, values)], axis=1)


def _reduced(pair: Callable[[Expr, Expr], Expr], *values: Expr) -> Expr:
    return functools.reduce(pair, [functions.reduce_in_pairs(pair, x.reshape(len(x), -1)) for x in values])


def _sum(first: Expr, *others: Expr) -> Expr:
    return functools.reduce(ops.add, [x.reshape(len(x), -1).sum(axis=1) for x in (first, *others)])


def _mean(x: Expr) -> Expr:
    return _sum(x) / (x.size // len(x))


def _sd(x: Expr) -> Expr:
    x = x.reshape(len(x), -1)
    return ops.sqrt(_sum(ops.square(x - _mean(x)[:, None])) / (x.shape[1] - 1))


def _inner_product(a: Expr, b: Expr) -> Expr:
    a, b = sorted((vector(a), vector(b)), key=len)
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"the lengths {a.shape[1]} and {b.shape[1]} differ.")
    return b @ a.ravel() if len(a) == 1 else _sum(a * b)


def _matrix_product(a: Expr, b: Expr) -> Expr:
    def plain(x: Expr) -> Expr:
        return x.reshape(len(x), *(squeezed(x.shape[1:]) or (1,)))

    a, b = (x if x.ndim in (2, 3) else plain(x) for x in (a, b))
    if a.shape[-1] != b.shape[1] and plain(a).shape[-1] == plain(b).shape[1]:
        a, b = plain(a), plain(b)
    if max(a.ndim, b.ndim) > 3 or a.shape[-1] != b.shape[1]:
        raise ValueError(f"the shapes {a.shape[1:]} and {b.shape[1:]} can't be multiplied.")
    inner, shape = b.shape[1], (max(len(a), len(b)), *a.shape[1:-1], *b.shape[2:])
    if len(b) == 1:
        _require_room(math.prod(shape))
        return (a.reshape(-1, inner) @ b[0]).reshape(shape)
    _require_room(math.prod(shape) * inner)
    return (a.reshape(len(a), -1, inner, 1) * b.reshape(len(b), 1, inner, -1)).sum(axis=2).reshape(shape)


def _transposed(x: Expr) -> Expr:
    if x.ndim > 3:
        raise ValueError(f"expected a matrix, not an array of shape {x.shape[1:]}.")
    return structure.take(x, structure.positions(x.shape).swapaxes(1, 2)) if x.ndim == 3 else x.reshape(len(x), 1, -1)


def _ranks(x: Expr) -> Expr:
    """Each element's place in order, from 1. Ties keep their order."""
    x = vector(x)
    if x.is_constant:
        return constant(x.value.argsort(kind="stable").argsort() + 1)
    _require_room(x.size * x.shape[1])
    own, other = x[:, :, None], x[:, None, :]
    return ops.where(np.tri(x.shape[1]), other <= own, other < own).sum(axis=2)


def _sorted(x: Expr) -> Expr:
    """By odd-even exchanges, which are all minima and maxima, so the result is plainly continuous."""
    x = vector(x)
    if x.is_constant:
        return constant(np.sort(x.value))
    length = x.shape[1]
    _require_room(x.size * length)
    for turn in range(length):
        left = np.arange(turn % 2, length - 1, 2)
        a, b, rest = x[:, left], x[:, left + 1], np.setdiff1d(np.arange(length), [left, left + 1])
        x = functions.concatenate([functions.minimum(a, b), functions.maximum(a, b), x[:, rest]], axis=1)
        x = x[:, np.argsort(np.concatenate([left, left + 1, rest]))]
    return x


def _element(x: Expr, number: Expr) -> Expr:
    """Element `number` of a vector, counting from 1."""
    return _sum(ops.where(ops.equal(number.reshape(len(number), 1), np.arange(x.shape[1]) + 1), x, 0.0))


def _rank(x: Expr, number: Expr | None = None) -> Expr:
    """JAGS's ranks of a vector, or WinBUGS's count of the elements that are no larger than one of them."""
    return _ranks(x) if number is None else _sum(vector(x) <= _element(vector(x), number)[:, None])


def _order(x: Expr) -> Expr:
    ranks = _ranks(x)
    numbers = np.arange(ranks.shape[1]) + 1
    _require_room(ranks.size * len(numbers))
    return (ops.equal(ranks[:, None, :], numbers[:, None]) * numbers).sum(axis=2)


def _repeated(x: Expr, times: Expr) -> Expr:
    x, times = vector(x), vector(times)
    if not (times.is_constant and (times.value >= 0).all() and times.shape[1] in (1, x.shape[1])):
        raise ValueError("the times must be one count, or one for each element, fixed by the data.")
    require_even(times.value)
    _require_room(times.value[0].mean() * x.size)
    counts, index = times.value[0].astype(int), np.arange(x.shape[1])
    if not counts.any():
        raise ValueError("the result is empty.")
    return x[:, np.tile(index, counts[0]) if len(counts) == 1 else np.repeat(index, counts)]


def _interpolated(at: Expr, x: Expr, y: Expr) -> Expr:
    x, y = aligned(vector(x), vector(y))
    x, y, at = vector(x), vector(y), at.reshape(len(at), 1)
    share = (at - x[:, :-1]) / (x[:, 1:] - x[:, :-1])
    return y[:, 0] + _sum(functions.minimum(functions.maximum(share, 0.0), 1.0) * (y[:, 1:] - y[:, :-1]))


def interval_number(x: Expr, cuts: Expr) -> Expr:
    """How many cut points come before the first one that x does not exceed."""
    cuts, x = vector(cuts), x.reshape(len(x), 1)
    if cuts.is_constant:
        return _sum(constant(np.maximum.accumulate(cuts.value, axis=1)) < x)
    return _sum(functions.cumsum(x <= cuts) == 0)


def out_of_order(cuts: Expr) -> Expr:
    """How many cut points are not above the one before."""
    cuts = vector(cuts)
    return _sum(cuts[:, 1:] <= cuts[:, :-1]) if cuts.shape[1] > 1 else constant([0.0])


def _probit(p: Expr) -> Expr:
    """Newton's method on log Φ in the lower tail, where it is concave and so converges from any start."""
    log_tail = ops.log(functions.minimum(p, 1 - p))
    x = 1.0 - ops.sqrt(-2 * log_tail)
    for _ in range(6):
        log_cdf = ops.log_normal_cdf(x)
        x = x - (log_cdf - log_tail) * ops.exp(log_cdf + 0.5 * ops.square(x) + LOG_ROOT_2PI)
    x = ops.where(log_tail == -np.inf, -np.inf, x)
    return ops.where(p < 1 - p, x, -x)


def _arcsin(x: Expr) -> Expr:
    return 2 * ops.arctan(x / (1 + ops.sqrt(1 - x * x)))


def _signed(size: Expr, x: Expr) -> Expr:
    return ops.where(x < 0, -size, size)


def _arcsinh(x: Expr) -> Expr:
    # Unlike `abs`, this size has a slope at zero.
    size = _signed(x, x)
    return _signed(ops.log1p(size + x * x / (1 + ops.sqrt(x * x + 1))), x)


def floor(x: Expr) -> Expr:
    """A graph divides by multiplying with the reciprocal, which can leave `k / 49` just short of a whole number."""
    return ops.floor(x if x.is_constant else x + 2 * EPSILON * abs(x))


ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: ops.absorbing_multiply(a, b),  # `Products` builds quicker forms of this
    "/": lambda a, b: a / b,
    "%/%": lambda a, b: floor(a / b),
    "%%": functions.remainder,
    "<": lambda a, b: a < b,
    "<=": lambda a, b: a <= b,
    ">": lambda a, b: a > b,
    ">=": lambda a, b: a >= b,
    "==": lambda a, b: a == b,
    "!=": lambda a, b: a != b,
    "&&": lambda a, b: (a != 0) * (b != 0),
    "||": lambda a, b: 1 - (a == 0) * (b == 0),
    "!": lambda x: x == 0,
    "unary -": lambda x: -x,
    "abs": lambda x: abs(x),
    "arccos": lambda x: math.pi / 2 - _arcsin(x),
    "arccosh": lambda x: ops.log(x + ops.sqrt(x * x - 1)),
    "arcsin": _arcsin,
    "arcsinh": _arcsinh,
    "arctan": lambda x: ops.arctan(x),
    "arctanh": lambda x: 0.5 * (ops.log1p(x) - ops.log1p(-x)),
    "cloglog": lambda p: ops.log(-ops.log1p(-p)),
    "cos": lambda x: ops.cos(x),
    "cosh": lambda x: 0.5 * (ops.exp(x) + ops.exp(-x)),
    "equals": lambda a, b: abs(a - b) < CLOSE,
    "exp": lambda x: ops.exp(x),
    "icloglog": lambda x: -ops.expm1(-ops.exp(x)),
    "ifelse": lambda test, yes, no: ops.where(test, yes, no),
    "ilogit": lambda x: ops.sigmoid(x),
    "log": lambda x: ops.log(x),
    "logfact": lambda x: ops.log_gamma(x + 1),
    "loggam": lambda x: ops.log_gamma(x),
    "logit": functions.logit,
    "phi": functions.normal_cdf,
    "pow": lambda a, b: a**b,
    "probit": _probit,
    "round": lambda x: floor(x + 0.5),
    "sin": lambda x: ops.sin(x),
    "sinh": lambda x: 0.5 * (ops.expm1(x) - ops.expm1(-x)),
    "sqrt": lambda x: ops.sqrt(x),
    "step": lambda x: x >= 0,
    "tan": lambda x: ops.sin(x) / ops.cos(x),
    "tanh": lambda x: ops.tanh(x),
    "trunc": lambda x: _signed(floor(abs(x)), x),
}
ELEMENTWISE |= {name.replace("arc", "a"): function for name, function in ELEMENTWISE.items() if name[:3] == "arc"}

IN_WINBUGS: dict[str, Callable[..., Expr]] = {"trunc": floor}
"""The functions that WinBUGS defines otherwise."""

ON_ARRAYS: dict[str, Callable[..., Expr]] = {
    "%*%": _matrix_product,
    "c": lambda first, *others: _joined(first, *others),
    "dim": lambda x: constant([x.shape[1:] or (1,)]),
    "dinterval": interval_number,
    "inprod": _inner_product,
    "interp.lin": _interpolated,
    "inverse": lambda x: matrices.inverse(matrix(x))[None],
    "length": lambda x: constant([x.size // len(x)]),
    "logdet": lambda x: 2 * ops.log(matrices.diagonal(matrices.cholesky(matrix(x)))).sum()[None],
    "max": lambda first, *others: _reduced(functions.maximum, first, *others),
    "mean": _mean,
    "min": lambda first, *others: _reduced(functions.minimum, first, *others),
    "order": _order,
    "prod": lambda first, *others: _reduced(ops.multiply, first, *others),
    "rank": _rank,
    "ranked": lambda x, number: _element(_sorted(x), number),
    "rep": _repeated,
    "sd": _sd,
    "sort": _sorted,
    "sum": _sum,
    "t": _transposed,
}


def check_arguments(function: Callable[..., Any], count: int) -> None:
    """Raise an error unless the function takes `count` arguments."""
    try:
        _signature(function).bind(*range(count))
    except TypeError:
        names = ", ".join(_signature(function).parameters)
        raise ValueError(f"it takes ({names}), but was given {count} argument{'s' * (count != 1)}.") from None


_signature = functools.cache(inspect.signature)
