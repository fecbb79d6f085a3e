"""Operations that act on each element apart, with their derivatives."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, Operation
from mcmckit.numerics import gamma, tails
from mcmckit.numerics.arrays import Array

Derivative = Callable[..., Expr] | None


class Elementwise(Operation):
    """An operation on scalars, broadcast. In a node, each argument is a scalar or has the node's shape.

    A derivative takes the adjoint `g`, the result `y` and the arguments, and returns g ∂y/∂argument.
    """

    fits_any_shape = True

    def __init__(self, name: str, function: Callable[..., Any], *derivatives: Derivative) -> None:
        self.name, self.derivatives = name, derivatives
        self.function: Callable[..., Any] = function

    def document(self, meaning: str, arguments: str, result: list[float]) -> None:
        """Give a public operation its docstring, with an example."""
        call = f"mk.{self.name}({arguments}).value.round(3).tolist()"
        self.__doc__ = (
            f"{meaning}\n\nIt works on each element of an expression or an array.\n\n"
            f"Examples\n--------\n>>> import mcmckit as mk\n>>> {call}\n{result}\n"
        )

    def evaluate(self, *values: Array) -> Any:
        return self.function(*values)

    def build(self, *arguments: Expr) -> Expr:
        shapes = {argument.shape for argument in arguments if argument.shape}
        if shapes:
            shape = shapes.pop() if len(shapes) == 1 else structure.common_shape(*arguments)
            arguments = tuple(structure.scalar_or_broadcast(argument, shape) for argument in arguments)
            if not any(argument.shape for argument in arguments):
                return structure.broadcast(self(*arguments), shape)
        else:
            shape = ()
        simpler = simplify.elementwise(self, arguments)
        return Expr(shape, self, arguments) if simpler is None else structure.broadcast(simpler, shape)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr | None:
        derivative = self.derivatives[position]
        if derivative is None:
            return None
        result = derivative(adjoint, node, *node.arguments)
        return result if node.arguments[position].shape else simplify.total(result)

    def __reduce__(self) -> str:
        return self.name


def _each(function: Callable[..., float], *options: Any) -> Callable[..., Array]:
    """A kernel of scalars, as a function of arrays. Data repeat their values, and each is worked out only once."""

    def of_arrays(*values: Array) -> Array:
        columns = np.broadcast_arrays(*values)
        once = functools.cache(function)
        results = [once(*row, *options) for row in zip(*(column.astype(float).flat for column in columns))]
        return np.reshape(results, columns[0].shape)

    return of_arrays


def _by_differences(position: int, shapes: int = 0) -> Derivative:
    """A central difference in a positive argument, for which no closed form exists.

    The first `shapes` arguments are those of a gamma or beta distribution. As they grow it narrows, and so
    must the step.
    """

    def derivative(g: Expr, y: Expr, *arguments: Expr) -> Expr:
        assert y.operation is not None
        spread = sqrt(sum(1 / (1 + shape) for shape in arguments[:shapes])) if shapes else 1.0
        step = (1e-5 * spread + 1e-14) * arguments[position]
        above, below = ([a + s if k == position else a for k, a in enumerate(arguments)] for s in (step, -step))
        change = y.operation(*above) - y.operation(*below)
        return where(y > -np.inf, g * change / (above[position] - below[position]), 0.0)

    return derivative


def _times(g: Expr, factor: Expr) -> Expr:
    """g × factor. Constants fold before `gradient` can make zero absorb, so an infinite one needs that now."""
    return absorbing_multiply(g, factor) if factor.is_constant and simplify.may_be_infinite(factor) else g * factor


def _gamma_density_over(y: Expr, shape: Expr, x: Expr) -> Expr:
    return where(x > 0, exp(log_poisson(shape, x) + log(shape) - log(x) - y), 0.0)


add: Elementwise = Elementwise("add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g)
subtract: Elementwise = Elementwise("subtract", np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g)
multiply: Elementwise = Elementwise(
    "multiply", np.multiply, lambda g, y, a, b: _times(g, b), lambda g, y, a, b: _times(g, a)
)
# A product that is zero where either factor is, even if the other is infinite or NaN.
absorbing_multiply: Elementwise = Elementwise(
    "absorbing_multiply", lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), *multiply.derivatives
)
divide: Elementwise = Elementwise("divide", np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y / b))
negative: Elementwise = Elementwise("negative", np.negative, lambda g, y, x: -g)
square: Elementwise = Elementwise("square", np.square, lambda g, y, x: (2 * g) * x)
sqrt: Elementwise = Elementwise("sqrt", np.sqrt, lambda g, y, x: (0.5 * g) / y)
power: Elementwise = Elementwise(
    "power", np.power, lambda g, y, a, b: g * b * a ** (b - 1), lambda g, y, a, b: g * xlogy(y, a)
)
absolute: Elementwise = Elementwise("absolute", np.abs, lambda g, y, x: g * ((x > 0) - (x < 0)))
floor: Elementwise = Elementwise("floor", np.floor, None)

exp: Elementwise = Elementwise("exp", np.exp, lambda g, y, x: g * y)
expm1: Elementwise = Elementwise("expm1", np.expm1, lambda g, y, x: g * exp(x))
log: Elementwise = Elementwise("log", np.log, lambda g, y, x: g / x)
log1p: Elementwise = Elementwise("log1p", np.log1p, lambda g, y, x: g / (1 + x))
sigmoid: Elementwise = Elementwise("sigmoid", special.expit, lambda g, y, x: g * y * (1 - y))
softplus: Elementwise = Elementwise("softplus", lambda x: np.logaddexp(0, x), lambda g, y, x: g * sigmoid(x))
logaddexp: Elementwise = Elementwise(
    "logaddexp", np.logaddexp, lambda g, y, a, b: g * exp(a - y), lambda g, y, a, b: g * exp(b - y)
)
tanh: Elementwise = Elementwise("tanh", np.tanh, lambda g, y, x: g * (1 - square(y)))
sin: Elementwise = Elementwise("sin", np.sin, lambda g, y, x: g * cos(x))
cos: Elementwise = Elementwise("cos", np.cos, lambda g, y, x: -g * sin(x))
arctan: Elementwise = Elementwise("arctan", np.arctan, lambda g, y, x: g / (1 + square(x)))

# x log y and x / y, both zero where x is.
xlogy: Elementwise = Elementwise(
    "xlogy", special.xlogy, lambda g, y, a, b: _times(g, log(b)), lambda g, y, a, b: g * xdivy(a, b)
)
xdivy: Elementwise = Elementwise("xdivy", lambda a, b: np.where(a == 0, 0, a / b), *divide.derivatives)

log_gamma: Elementwise = Elementwise(
    "log_gamma", lambda x: np.where(x < 0, np.nan, special.gammaln(x)), lambda g, y, x: g * digamma(x)
)
digamma: Elementwise = Elementwise("digamma", special.digamma, _by_differences(0))
# log Γ(start + steps) - log Γ(start), and its derivative in the start.
log_rising: Elementwise = Elementwise(
    "log_rising",
    _each(gamma.log_rising),
    lambda g, y, start, steps: g * digamma_rise(start, steps),
    lambda g, y, start, steps: g * digamma(start + steps),
)
digamma_rise: Elementwise = Elementwise(
    "digamma_rise", _each(gamma.digamma_rise), _by_differences(0), _by_differences(1)
)
log_poisson: Elementwise = Elementwise(
    "log_poisson",
    _each(gamma.log_poisson),
    lambda g, y, count, mean: g * (log(mean) - digamma(count + 1)),
    lambda g, y, count, mean: g * (xdivy(count, mean) - 1),
)
log_normal_cdf: Elementwise = Elementwise(
    "log_normal_cdf", special.log_ndtr, lambda g, y, x: g * normal_density_over(x, y)
)
normal_density_over: Elementwise = Elementwise(
    "normal_density_over",
    _each(tails.normal_density_over),
    lambda g, y, x, log_cdf: -g * x * y,
    lambda g, y, x, log_cdf: -g * y,
)
log_gamma_cdf: Elementwise = Elementwise(
    "log_gamma_cdf",
    _each(tails.log_gamma_tail, False),
    _by_differences(0, shapes=1),
    lambda g, y, shape, x: g * _gamma_density_over(y, shape, x),
)
log_gamma_survival: Elementwise = Elementwise(
    "log_gamma_survival",
    _each(tails.log_gamma_tail, True),
    _by_differences(0, shapes=1),
    lambda g, y, shape, x: -g * _gamma_density_over(y, shape, x),
)
# The log density and log distribution function of a beta variable's logit, which keeps its digits at both ends.
log_beta_density: Elementwise = Elementwise(
    "log_beta_density",
    _each(tails.log_beta_density),
    lambda g, y, a, b, logit: g * (digamma_rise(a, b) - softplus(-logit)),
    lambda g, y, a, b, logit: g * (digamma_rise(b, a) - softplus(logit)),
    lambda g, y, a, b, logit: g * (a * sigmoid(-logit) - b * sigmoid(logit)),
)
log_beta_tail: Elementwise = Elementwise(
    "log_beta_tail",
    _each(tails.log_beta_tail),
    _by_differences(0, shapes=2),
    _by_differences(1, shapes=2),
    lambda g, y, a, b, logit: g * where(y > -np.inf, exp(log_beta_density(a, b, logit) - y), 0.0),
)


def log_complement(log_chance: Expr) -> Expr:
    """log(1 - exp(x)), accurate for x near 0 and far below it."""
    return where(log_chance > -1, log(-expm1(log_chance)), log1p(-exp(log_chance)))


# Truth is 1 and falsehood 0.
less: Elementwise = Elementwise("less", np.less, None, None)
less_equal: Elementwise = Elementwise("less_equal", np.less_equal, None, None)
equal: Elementwise = Elementwise("equal", np.equal, None, None)
COMPARISONS = {less, less_equal, equal}
where: Elementwise = Elementwise(
    "where", np.where, None, lambda g, y, c, a, b: where(c, g, 0.0), lambda g, y, c, a, b: where(c, 0.0, g)
)

square.document("The square.", "[-2, 3]", [4.0, 9.0])
sqrt.document("The square root.", "[4, 9]", [2.0, 3.0])
floor.document("Round down to a whole number. The gradient is zero.", "[-0.5, 2.7]", [-1.0, 2.0])
exp.document("The exponential function.", "[0, 1]", [1.0, 2.718])
expm1.document("`exp(a) - 1`, accurate near zero.", "[0, 1]", [0.0, 1.718])
log.document("The natural logarithm.", "[1, 10]", [0.0, 2.303])
log1p.document("`log(1 + a)`, accurate near zero.", "[0, 1]", [0.0, 0.693])
sigmoid.document("The logistic function `1 / (1 + exp(-a))`, from log odds to a probability.", "[0, 2]", [0.5, 0.881])
softplus.document("`log(1 + exp(a))`, a smooth form of `maximum(a, 0)`.", "[0, 10]", [0.693, 10.0])
logaddexp.document("`log(exp(a) + exp(b))`, without overflow.", "[0, 1000], 0", [0.693, 1000.0])
tanh.document("The hyperbolic tangent.", "[0, 1]", [0.0, 0.762])
sin.document("The sine of an angle in radians.", "[0, 1]", [0.0, 0.841])
cos.document("The cosine of an angle in radians.", "[0, 1]", [1.0, 0.54])
arctan.document("The inverse tangent, in radians.", "[0, 1]", [0.0, 0.785])
log_gamma.document(
    "The log of the gamma function, so `log_gamma(n + 1)` is the log of n factorial.", "[1, 4]", [0.0, 1.792]
)
where.document("Choose from `b` where `a` is true, and from `c` elsewhere.", "[1, 0], [10, 20], -1", [10.0, -1.0])

from mcmckit.graph import simplify  # noqa: E402  (its rules name the operations above)
