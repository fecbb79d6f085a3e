"""What every distribution has: checked arguments, a support, a log density, and random draws."""

import contextlib
import copy
import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import structure
from mcmckit.graph.distributions.domains import Domain
from mcmckit.graph.expression import Expr, Operand, as_expr, constant, inputs_of
from mcmckit.graph.replay import replayable
from mcmckit.graph.restrict import alike_rows, restrict
from mcmckit.graph.supports import Interval, Support
from mcmckit.numerics.arrays import Array, Shape

FLOATS = np.finfo(float)
LARGE = 1e6
"""Past this shape or count, the terms of a textbook log density cancel to fewer than 8 decimals."""
NO_DIGITS_LEFT = 1e14
"""Unknown shapes may not add up to more, since a search would find false peaks in the total's rounding noise."""


@dataclass_transform(kw_only_default=True, eq_default=False)
class Distribution:
    """The base of all distributions. Arguments are given by keyword, and may be expressions.

    A subclass annotates each argument with its domain, and gives its `formula`. The domains are `Real`,
    `Positive`, `NonNegative` and `Probability`, and the `support` is an `Interval` or `Integers`.

    Examples
    --------
    >>> import numpy as np
    >>> from mcmckit import Distribution, Interval, Positive
    >>> class Rayleigh(Distribution):
    ...     scale: Positive
    ...     support = Interval(0)
    ...     def formula(self, x):
    ...         return np.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2
    >>> float(Rayleigh(scale=1).log_density(1.0).value)
    -0.5
    """

    event_axes: ClassVar[int] = 0
    """The number of axes in one draw: 0 for a scalar, 1 for a vector and 2 for a matrix."""
    takes_missing: ClassVar[bool] = False
    """Whether NaN in the data is a missing value that the distribution sums out itself."""
    only_observed: ClassVar[bool] = False
    """Whether it can't be a prior, as when some single values have a probability of their own."""
    domains: ClassVar[dict[str, Domain]] = {}

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
        hints = typing.get_type_hints(cls, include_extras=True)
        cls.domains = {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}

    def __post_init__(self) -> None:
        for name, domain in self.domains.items():
            if getattr(self, name) is not None:
                setattr(self, name, self._checked(name, domain))
        self.batch_shape  # noqa: B018  (raises if the arguments don't broadcast)

    def _checked(self, name: str, domain: Domain) -> Expr:
        owner = f"{type(self).__name__}'s {name}"
        argument, problem = as_expr(getattr(self, name), owner), f"{owner} must be {domain.words}, not "
        if argument.ndim < domain.axes or (domain.axes == 2 and argument.shape != (len(argument),) * 2):
            raise ValueError(f"{problem}of shape {argument.shape}.")
        if argument.is_constant:
            value = argument.value
            numbers = ~np.isnan(value) if domain.words == "a number" else np.isfinite(value)
            if not (numbers.all() and all(c.value.all() for c in domain.conditions(argument))):
                raise ValueError(f"{problem}{np.array2string(value, threshold=8)}.")
        return argument

    def check_arguments(self) -> None:
        """Raise a ValueError that names a known argument outside its domain. `map` leaves that unchecked."""
        for name, domain in self.domains.items():
            if getattr(self, name) is not None:
                self._checked(name, domain)
        for parts in self._parts().values():
            for part in parts:
                part.check_arguments()

    @property
    def support(self) -> Support:
        """The values that a draw may take."""
        return Interval()

    def formula(self, x: Expr) -> Expr:
        """The normalised log density, for arguments in their domains and `x` in the support."""
        raise NotImplementedError

    def formula_total(self, x: Expr) -> Expr:
        """The sum of `formula` over all elements."""
        return structure.broadcast(self.formula(x), self.batch_of(x)).sum()

    def magnitude(self, x: Expr) -> Expr:
        """The shape or count with which the terms of `formula` grow, while their sum does not."""
        return constant(0.0)

    def large_formula(self, x: Expr) -> Expr:
        """`formula` in a form that is slower, and hides conjugacy, but keeps its digits at any `magnitude`."""
        raise NotImplementedError

    def accurate_formula(self, x: Expr) -> Expr:
        """Whichever of the two formulas suits each element."""
        large = self.magnitude(x) > LARGE
        if large.is_constant and not large.value.any():
            return self.formula(x)
        careful = self.large_formula(x)
        # It may be NaN on the very edge of the support, where nothing cancels.
        return ops.where(large * ops.equal(careful, careful), careful, self.formula(x))

    def _known_to_be_large(self, x: Expr) -> bool:
        large, parts = self.magnitude(x) > LARGE, [part for parts in self._parts().values() for part in parts]
        return bool(large.is_constant and large.value.any()) or any(part._known_to_be_large(x) for part in parts)

    @property
    def has_cdf(self) -> bool:
        """Whether its class defines `log_cdf`, which truncation and censoring need."""
        return type(self).log_cdf is not Distribution.log_cdf

    def log_cdf(self, x: Expr) -> Expr:
        """The log probability of `x` or less."""
        raise ValueError(f"{type(self).__name__} can't be truncated, because it does not define log_cdf.")

    def log_survival(self, x: Expr) -> Expr:
        """The log probability of more than `x`."""
        return ops.log_complement(self.log_cdf(x))

    def log_tails(self, lower: Expr, upper: Expr) -> tuple[Expr, Expr]:
        """The logs of two tail probabilities whose difference lies between the bounds: the smaller such pair."""
        below, above = self.log_cdf(upper), self.log_survival(lower)
        left = below < above
        return ops.where(left, below, above), ops.where(left, self.log_cdf(lower), self.log_survival(upper))

    def log_between(self, lower: Expr, upper: Expr) -> Expr:
        """The log probability of more than `lower`, and `upper` or less."""
        outer, inner = self.log_tails(lower, upper)
        difference = ops.where(outer > -np.inf, outer + ops.log(-ops.expm1(inner - outer)), outer)
        if self.support.discrete:
            return difference
        # Across a sliver the two tails cancel. But there the density is flat, so the midpoint rule is exact.
        middle = self.accurate_formula(0.5 * (lower + upper))
        sliver = (outer - inner < 1e-5) * (abs(self.accurate_formula(lower) - middle) < 1e-4)
        return ops.where(sliver, middle + ops.log(upper - lower), difference)

    def frozen(self, stats: Any) -> Any:
        """The same distribution in `scipy.stats`, for constant arguments. It gives the mean, and may give draws."""
        raise ValueError(f"There is no way to draw from {type(self).__name__}, because it does not define draw.")

    def expectation(self) -> Array:
        """The mean, for constant arguments."""
        from scipy import stats

        with contextlib.suppress(ValueError, TypeError, AttributeError):
            return np.asarray(self.frozen(stats).mean())
        raise ValueError(f"{type(self).__name__} has no formula for its mean. Use kind='response', and average.")

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        """An array of draws, for constant arguments."""
        from scipy import stats

        return np.asarray(self.frozen(stats).rvs(size=shape, random_state=rng), dtype=float)

    @property
    def event_shape(self) -> Shape | None:
        """The shape of one draw, unless the arguments leave it open."""
        return ()

    @property
    def batch_shape(self) -> Shape:
        """The shape over which the arguments broadcast."""
        shapes = [a.shape[: a.ndim - axes] for a, axes in self.arguments()]
        return structure.common_shape(*map(Expr, shapes)) if any(shapes) else ()

    def batch_of(self, x: Expr) -> Shape:
        """The shape of the log density at `x`."""
        return structure.common_shape(Expr(x.shape[: x.ndim - self.event_axes]), Expr(self.batch_shape))

    def arguments(self) -> list[tuple[Expr, int]]:
        """Each expression that the distribution holds, with the number of its axes that describe one draw."""
        found: list[tuple[Expr, int]] = []

        def note(argument: Expr, axes: int) -> Expr:
            found.append((argument, axes))
            return argument

        self.map(note)
        return found

    def argument_inputs(self) -> set[Expr]:
        """The unknowns that its arguments depend on."""
        return inputs_of(argument for argument, _ in self.arguments())

    @property
    def has_known_arguments(self) -> bool:
        """Whether every argument is a constant."""
        return all(argument.is_constant for argument, _ in self.arguments())

    def map(self, change: Callable[[Expr, int], Expr]) -> Self:
        """A copy with each of `arguments()` changed."""
        changed = copy.copy(self)
        for name, domain in self.domains.items():
            if getattr(self, name) is not None:
                setattr(changed, name, change(getattr(self, name), domain.axes))
        for name, parts in self._parts().items():
            mapped = [part.map(change) for part in parts]
            setattr(changed, name, mapped[0] if isinstance(getattr(self, name), Distribution) else mapped)
        return changed

    def _parts(self) -> dict[str, Any]:
        """The fields that hold other distributions, each as a list."""
        fields = {name: [value] if isinstance(value, Distribution) else value for name, value in vars(self).items()}
        return {
            name: v
            for name, v in fields.items()
            if isinstance(v, list | tuple) and v and isinstance(v[0], Distribution)
        }

    def at(self, index: Array, batch: Shape) -> Self:
        """The distribution of some elements, given by their positions in a batch of this shape."""
        return self.map(lambda a, axes: a if a.ndim == axes else select(a, axes, index, batch))

    def part(self, x: Expr, index: Array) -> tuple[Self, Expr]:
        """The distribution and the value of some observations."""
        batch = self.batch_of(x)
        return self.at(index, batch), select(x, self.event_axes, index, batch)

    def given(self, values: dict[Expr, Array], draw: int) -> Self:
        """The distribution at one of many values of its unknown arguments."""
        known = self.map(lambda argument, axes: argument if argument.is_constant else constant(values[argument][draw]))
        known.check_arguments()
        return known

    def given_each(self, values: dict[Expr, Array], shape: Shape) -> Self:
        """The distribution at all those values at once, along a new first axis before that of a value's `shape`."""

        def known(argument: Expr, axes: int) -> Expr:
            if argument.is_constant:
                return argument
            padding = (1,) * (len(shape) - self.event_axes + axes - argument.ndim)
            return constant(values[argument].reshape(-1, *padding, *argument.shape))

        return self.map(known)

    def draw_each(self, values: dict[Expr, Array], count: int, shape: Shape, rng: np.random.Generator) -> Array:
        """A draw of this shape for each of `count` values of the unknown arguments."""
        return self.given_each(values, shape).draw(rng, (count, *shape))

    def check_value(self, name: str, shape: Shape) -> None:
        """Raise an error unless a value may have this shape."""
        cut = len(shape) - self.event_axes
        fits = cut >= 0 and structure.broadcasts_to(self.batch_shape, shape[:cut])
        if not fits or self.event_shape not in (None, shape[cut:]) or (self.event_axes == 2 and cut):
            expected = self.batch_shape + (self.event_shape or ())
            raise ValueError(f"{name!r} has shape {shape}, which does not fit its distribution's shape {expected}.")

    def value_conditions(self, x: Expr) -> list[Expr]:
        """What must be true for `x` to be a possible value."""
        return self.support.conditions(x)

    def argument_conditions(self) -> list[Expr]:
        """What must be true for the arguments to lie in their domains."""
        given = [(getattr(self, name), domain) for name, domain in self.domains.items()]
        own = [c for a, domain in given if a is not None and not a.is_constant for c in domain.conditions(a)]
        return own + [c for parts in self._parts().values() for part in parts for c in part.argument_conditions()]

    @replayable
    def log_density(self, x: Operand) -> Expr:
        """The log density of each element, vector or matrix: -inf outside the support.

        Examples
        --------
        >>> from mcmckit import Exponential
        >>> Exponential(rate=1).log_density([2.0, -1.0]).value
        array([ -2., -inf])
        """
        x = as_expr(x, f"The value for {type(self).__name__}'s log density")
        conditions = [*self.argument_conditions(), *self.value_conditions(x)]
        valid = functools.reduce(ops.multiply, conditions, constant(1.0))
        return structure.broadcast(ops.where(valid, self.accurate_formula(x), -np.inf), self.batch_of(x))

    def total(self, x: Expr, in_support: bool = False) -> Expr:
        """The sum of the log density. It is NaN or -inf wherever one element's is."""
        conditions = self.argument_conditions() + ([] if in_support else self.value_conditions(x))
        if self._known_to_be_large(x):
            result = structure.broadcast(self.accurate_formula(x), self.batch_of(x)).sum()
        else:
            result, magnitude = self.formula_total(x), self.magnitude(x)
            if not magnitude.is_constant:
                conditions.append(structure.broadcast(magnitude, self.batch_of(x)).sum() < NO_DIGITS_LEFT)
        for condition in conditions:
            result += ops.where(condition.sum() > condition.size - 0.5, 0.0, -np.inf)
        return result

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            if not isinstance(value, Expr) or not value.is_constant:
                return value.name or "..." if isinstance(value, Expr) else repr(value)
            return np.array2string(value.value, threshold=8, separator=", ", formatter={"all": "{:.4g}".format})

        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{k}={shown(v)}' for k, v in given.items() if v is not None)})"


def select(array: Expr, axes: int, index: Array, batch: Shape) -> Expr:
    """Some elements of a batch, from an array whose last `axes` axes stay whole."""
    inner = array.shape[array.ndim - axes :]
    outer = array.shape[: array.ndim - axes]
    rows = index if outer == batch else np.broadcast_to(structure.positions(outer), batch).flat[index]
    return restrict(array, np.add.outer(rows * int(np.prod(inner)), structure.positions(inner)))


Kind = TypeVar("Kind", bound=Distribution)


def shared_among_alike(distribution: Kind, function: Callable[[Kind], Expr]) -> Expr:
    """A costly function of a distribution of scalars, worked out once for all the elements with the same arguments."""
    batch, arguments = distribution.batch_shape, distribution.arguments()
    if batch and not any(axes for _, axes in arguments) and not distribution.has_known_arguments:
        first, group = alike_rows([structure.broadcast(argument, batch).ravel() for argument, _ in arguments])
        if len(first) < len(group):
            distinct = structure.broadcast(function(distribution.at(first, batch)), first.shape)
            return structure.take(distinct, group.reshape(batch))
    return function(distribution)
