"""`Censored`: values that are recorded only up to a limit."""

from typing import ClassVar

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure, supports
from mcmckit.graph.distributions.base import Distribution, select, shared_among_alike
from mcmckit.graph.distributions.combinators import interval_of
from mcmckit.graph.distributions.domains import Bound
from mcmckit.graph.expression import Expr, constant
from mcmckit.numerics.arrays import Array, Shape


class Censored(Distribution):
    """Draws from a distribution that are clipped to limits, as a latency is by the end of its trial.

    A value at a limit has all the probability from there outwards. A limit may differ between elements, and may be
    infinite for some. So where a flag marks the rows that timed out, give `upper=np.where(timed_out, y, np.inf)`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.Censored(distribution=mk.Exponential(rate=2), upper=3).log_density([1, 3, 4]).value.round(2)
    array([-1.31, -6.  ,  -inf])
    """

    only_observed: ClassVar[bool] = True
    distribution: Distribution
    lower: Bound = None
    upper: Bound = None

    def __post_init__(self) -> None:
        interval_of(self.distribution, "Censored")
        if not self.distribution.has_cdf:
            raise ValueError(f"{type(self.distribution).__name__} can't be censored: it has no distribution function.")
        super().__post_init__()
        lower, upper = self._limits()
        if (crossed := upper <= lower).is_constant and crossed.value.any():
            raise ValueError("Censored's lower limit must be below its upper one.")

    def _limits(self) -> tuple[Expr, Expr]:
        return (
            constant(-np.inf) if self.lower is None else self.lower,
            constant(np.inf) if self.upper is None else self.upper,
        )

    @property
    def support(self) -> supports.Interval:
        return interval_of(self.distribution, "Censored")

    def _snapped(self, x: Expr) -> Expr:
        """Known values that miss a limit only by rounding, or by being stored in single precision, are at it."""
        for limit in self._limits():
            if x.is_constant and limit.is_constant and not self.distribution.support.discrete:
                with np.errstate(over="ignore"):
                    single = limit.value.astype(np.float32)
                near = (x.value == single) & (single != 0) | np.isclose(x.value, limit.value, rtol=1e-15, atol=0)
                x = ops.where(near, limit, x)
        return x

    def value_conditions(self, x: Expr) -> list[Expr]:
        x, (lower, upper) = self._snapped(x), self._limits()
        at_limit = (x == lower) + (x == upper)
        return [lower <= x, x <= upper, *(ops.where(at_limit, 1.0, c) for c in self.distribution.value_conditions(x))]

    def _log_below(self) -> Expr:
        return self.distribution.log_cdf(ops.floor(self.lower) if self.distribution.support.discrete else self.lower)

    def _log_above(self) -> Expr:
        discrete = self.distribution.support.discrete
        return self.distribution.log_survival(-ops.floor(-self.upper) - 1 if discrete else self.upper)

    def formula(self, x: Expr) -> Expr:
        batch, x, (lower, upper) = self.batch_of(x), self._snapped(x), self._limits()
        sides = [(x <= lower, Censored._log_below, self.lower), (x >= upper, Censored._log_above, self.upper)]
        tails = [(structure.broadcast(beyond, batch), tail) for beyond, tail, limit in sides if limit is not None]
        if not all(beyond.is_constant for beyond, _ in tails):
            result = self.distribution.accurate_formula(x)
            for beyond, tail in tails:
                result = ops.where(beyond, tail(self), result)
            return result
        # Distribution functions are costly, so each row gets only the formula that it needs.
        result, inside = constant(np.zeros(batch)), np.ones(batch, bool)
        for beyond, tail in tails:
            inside &= beyond.value == 0
            if (rows := np.flatnonzero(beyond.value)).size:
                result += _placed(shared_among_alike(self.at(rows, batch), tail), rows, batch)
        if (rows := np.flatnonzero(inside)).size:
            plain = self.distribution.at(rows, batch).accurate_formula(select(x, 0, rows, batch))
            result += _placed(plain, rows, batch)
        return result

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.clip(self.distribution.draw(rng, shape), *(limit.value for limit in self._limits()))


def _placed(values: Expr, rows: Array, batch: Shape) -> Expr:
    return structure.Scatter(rows, batch)(structure.broadcast(values, rows.shape))
