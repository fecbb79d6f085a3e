"""Operations that act on each element apart, with their derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, Operation
from mcmckit.numerics.arrays import Array

Derivative = Callable[..., Expr] | None


class Elementwise(Operation):
    """An operation on scalars, broadcast. In a node, each argument is a scalar or has the node's shape.

    A derivative takes the adjoint `g`, the result `y` and the arguments, and returns g ∂y/∂argument.
    """

    def __init__(self, name: str, function: Callable[..., Any], *derivatives: Derivative) -> None:
        self.name, self.derivatives = name, derivatives
        self.function: Callable[..., Any] = function
        self.__doc__ = f"`{name}` of each element of an expression or array."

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


def _by_differences(position: int) -> Derivative:
    """A central difference in a positive shape parameter, for which no closed form exists."""

    def derivative(g: Expr, y: Expr, *arguments: Expr) -> Expr:
        assert y.operation is not None
        step = 1e-5 * arguments[position]
        above, below = ([a + s if k == position else a for k, a in enumerate(arguments)] for s in (step, -step))
        change = y.operation(*above) - y.operation(*below)
        return where(y > -np.inf, g * change / (2 * step), 0.0)

    return derivative


def _gamma_density_over(y: Expr, shape: Expr, x: Expr) -> Expr:
    return where(x > 0, exp((shape - 1) * log(x) - x - log_gamma(shape) - y), 0.0)


def _beta_density_over(y: Expr, a: Expr, b: Expr, x: Expr) -> Expr:
    log_density = (a - 1) * log(x) + (b - 1) * log1p(-x) + log_gamma(a + b) - log_gamma(a) - log_gamma(b)
    return where((x > 0) * (x < 1), exp(log_density - y), 0.0)


add: Elementwise = Elementwise("add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g)
subtract: Elementwise = Elementwise("subtract", np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g)
multiply: Elementwise = Elementwise("multiply", np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
divide: Elementwise = Elementwise("divide", np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y / b))
negative: Elementwise = Elementwise("negative", np.negative, lambda g, y, x: -g)
square: Elementwise = Elementwise("square", np.square, lambda g, y, x: (2 * g) * x)
sqrt: Elementwise = Elementwise("sqrt", np.sqrt, lambda g, y, x: (0.5 * g) / y)
power: Elementwise = Elementwise(
    "power", np.power, lambda g, y, a, b: g * b * a ** (b - 1), lambda g, y, a, b: g * xlogy(y, a)
)
absolute: Elementwise = Elementwise("absolute", np.abs, lambda g, y, x: where(x < 0, -g, g))
floor: Elementwise = Elementwise("floor", np.floor, None)

exp: Elementwise = Elementwise("exp", np.exp, lambda g, y, x: g * y)
expm1: Elementwise = Elementwise("expm1", np.expm1, lambda g, y, x: g * (y + 1))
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
    "xlogy", special.xlogy, lambda g, y, a, b: g * log(b), lambda g, y, a, b: g * xdivy(a, b)
)
xdivy: Elementwise = Elementwise("xdivy", lambda a, b: np.where(a == 0, 0, a / b), *divide.derivatives)

log_gamma: Elementwise = Elementwise(
    "log_gamma", lambda x: np.where(x < 0, np.nan, special.gammaln(x)), lambda g, y, x: g * digamma(x)
)
digamma: Elementwise = Elementwise("digamma", special.digamma, _by_differences(0))
log_normal_cdf: Elementwise = Elementwise(
    "log_normal_cdf", special.log_ndtr, lambda g, y, x: g * exp(-0.5 * square(x) - y) / np.sqrt(2 * np.pi)
)
log_gamma_cdf: Elementwise = Elementwise(
    "log_gamma_cdf",
    lambda shape, x: np.log(special.gammainc(shape, np.maximum(x, 0))),
    _by_differences(0),
    lambda g, y, shape, x: g * _gamma_density_over(y, shape, x),
)
log_gamma_survival: Elementwise = Elementwise(
    "log_gamma_survival",
    lambda shape, x: np.log(special.gammaincc(shape, np.maximum(x, 0))),
    _by_differences(0),
    lambda g, y, shape, x: -g * _gamma_density_over(y, shape, x),
)
log_beta_cdf: Elementwise = Elementwise(
    "log_beta_cdf",
    lambda a, b, x: np.log(special.betainc(a, b, np.clip(x, 0, 1))),
    _by_differences(0),
    _by_differences(1),
    lambda g, y, a, b, x: g * _beta_density_over(y, a, b, x),
)

# Truth is 1 and falsehood 0.
less: Elementwise = Elementwise("less", np.less, None, None)
less_equal: Elementwise = Elementwise("less_equal", np.less_equal, None, None)
equal: Elementwise = Elementwise("equal", np.equal, None, None)
where: Elementwise = Elementwise(
    "where", np.where, None, lambda g, y, c, a, b: where(c, g, 0.0), lambda g, y, c, a, b: where(c, 0.0, g)
)

from mcmckit.graph import simplify  # noqa: E402  (its rules name the operations above)
