"""Scalars that are computed together with their gradient, in one pass over the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph import structure
from mcmckit.graph.expression import Expr, Operation
from mcmckit.interface.density import Target
from mcmckit.numerics.arrays import Array


class Bundle(Operation):
    """A vector that holds a scalar, and then its gradient with respect to each argument in turn."""

    def build(self, *arguments: Expr) -> Expr:
        return Expr((1 + sum(argument.size for argument in arguments),), self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr:
        raise ValueError("A fused term has no second derivative.")

    def scalar(self, *arguments: Expr) -> Expr:
        return Head()(self(*arguments), *arguments)


class Head(Operation):
    """The scalar of a bundle. Its arguments are the bundle, and then the bundle's own."""

    def evaluate(self, *values: Array) -> Any:
        return values[0][0]

    def build(self, *arguments: Expr) -> Expr:
        return Expr((), self, arguments)

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr | None:
        if position == 0:
            return None
        start = 1 + sum(argument.size for argument in node.arguments[1:position])
        return adjoint * structure.take(node.arguments[0], start + structure.positions(node.arguments[position].shape))


class SoftplusSum(Bundle):
    """Σ log(1 + exp(x)): the costly part of a logistic likelihood."""

    def evaluate(self, *values: Array) -> Any:
        return np.append(np.logaddexp(0, values[0]).sum(), special.expit(values[0]))


class LogAddExpSum(Bundle):
    """Σ log(exp(a) + exp(b)): the costly part of a mixture's likelihood."""

    def evaluate(self, *values: Array) -> Any:
        a, b = (value.ravel() for value in values)
        return np.concatenate([[np.logaddexp(a, b).sum()], special.expit(a - b), special.expit(b - a)])


class Log1pSquareSum(Bundle):
    """Σ log(1 + c x²), for a scalar c: the costly part of a Student-t likelihood."""

    def evaluate(self, *values: Array) -> Any:
        x, c = values[0].ravel(), values[1]
        slope = x / (1 + c * x * x)
        return np.concatenate([[np.log1p(c * x * x).sum()], 2 * c * slope, [slope @ x]])


@dataclass(eq=False)
class External(Bundle):
    """A compiled function of one vector. `make_target` is called once a chain, so each has its own scratch."""

    make_target: Callable[[], Target]

    def evaluate(self, *values: Array) -> Any:
        result = np.zeros(1 + values[0].size)
        result[0] = self.make_target().log_density(np.array(values[0], dtype=float).ravel(), result[1:])
        return result


softplus_sum = SoftplusSum().scalar
log1p_square_sum = Log1pSquareSum().scalar
log_add_exp_sum = LogAddExpSum().scalar
