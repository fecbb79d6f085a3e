"""What a compiled likelihood offers: a log density for each observation, and the gradient of their weighted sum."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.numerics.arrays import Array, Shape, Vector
from mcmckit.numerics.compiler.record import Record, virtual


class Arguments(Record):
    """Named arrays, which a subclass declares. They are successive parts of one vector."""

    whole: Vector

    @classmethod
    def of_shapes(cls, shapes: Mapping[str, Shape]) -> Any:
        starts = np.cumsum([0, *map(math.prod, shapes.values())])
        whole = np.zeros(starts[-1])
        parts = {name: whole[a:b].reshape(shape) for (name, shape), a, b in zip(shapes.items(), starts, starts[1:])}
        return cls(whole=whole, **parts)


class Likelihood(Record):
    """A subclass adds the fields `given` and `slope`, which name the parts of `arguments` and of `slopes`."""

    arguments: Vector
    slopes: Vector
    weights: Vector
    pointwise: Vector

    @virtual
    def evaluate(self, differentiate: bool) -> None:
        """Fill in `pointwise`. If asked, add the gradient of Σ weights × pointwise to `slopes`, which starts at 0."""

    def at(self, values: Array, differentiate: bool = False) -> Any:
        """Itself, evaluated from Python at some arguments, end to end."""
        self.arguments[:], self.slopes[:] = values, 0.0
        self.evaluate(differentiate)
        return self


def likelihood_fields(kind: type[Arguments], shapes: Mapping[str, Shape], count: int) -> dict[str, Any]:
    """The fields that every likelihood has, for `count` observations."""
    given, slope = kind.of_shapes(shapes), kind.of_shapes(shapes)
    common = {"arguments": given.whole, "slopes": slope.whole, "weights": np.ones(count), "pointwise": np.zeros(count)}
    return common | {"given": given, "slope": slope}
