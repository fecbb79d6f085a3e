"""The values that an argument of a distribution may take. Each domain serves as a type annotation."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.expression import Expr
from mcmckit.graph.supports import PositiveDefinite, Simplex, lower_factor_conditions


class Domain(NamedTuple):
    """The values that an argument may take. Its last `axes` axes describe one draw; the others broadcast."""

    words: str
    conditions: Callable[[Expr], list[Expr]]
    axes: int = 0


Real: TypeAlias = Annotated[Any, Domain("finite", lambda x: [])]
Bound: TypeAlias = Annotated[Any, Domain("a number", lambda x: [])]
Positive: TypeAlias = Annotated[Any, Domain("positive", lambda x: [x > 0])]
NonNegative: TypeAlias = Annotated[Any, Domain("zero or more", lambda x: [x >= 0])]
Count: TypeAlias = Annotated[Any, Domain("a whole number, zero or more", lambda x: [x >= 0, ops.floor(x) == x])]
Probability: TypeAlias = Annotated[Any, Domain("between 0 and 1", lambda x: [x >= 0, x <= 1])]
RealVector: TypeAlias = Annotated[Any, Domain("a finite vector", lambda x: [], 1)]
PositiveVector: TypeAlias = Annotated[Any, Domain("a positive vector", lambda x: [(x <= 0).sum(-1) < 0.5], 1)]
Probabilities: TypeAlias = Annotated[Any, Domain("probabilities that sum to 1", Simplex().conditions, 1)]
LOWER_FACTOR = "lower triangular with a positive diagonal (transpose an upper factor, which is SciPy's default)"
LowerFactor: TypeAlias = Annotated[Any, Domain(LOWER_FACTOR, lower_factor_conditions, 2)]
PositiveMatrix: TypeAlias = Annotated[
    Any, Domain("a symmetric, positive definite matrix", lambda x: PositiveDefinite(len(x)).conditions(x), 2)
]


def _document(domain: Any, name: str, meaning: str, wrong: float) -> None:
    domain.__doc__ = f"""Marks an argument of your own `Distribution` that must be {meaning}.

    Examples
    --------
    >>> import mcmckit as mk
    >>> class Mine(mk.Distribution):
    ...     a: mk.{name}
    >>> Mine(a=float("{wrong}"))
    Traceback (most recent call last):
    ValueError: ...
    """


_document(Real, "Real", "a finite number", np.inf)
_document(Positive, "Positive", "above zero", 0)
_document(NonNegative, "NonNegative", "zero or more", -1)
_document(Probability, "Probability", "between 0 and 1", 2)
