"""Expressions: arrays whose values are not yet known, and the operations that they are built from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph.replay import Recipe, replayable
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array, Shape


class Operation:
    """A function of arrays. Calling it gives an expression, folded to a constant where that is possible."""

    fits_any_shape: bool = False
    """Whether it can be applied again to arguments of other shapes. Most hold tables that were made for one."""

    def evaluate(self, *values: Array) -> Any:
        """The result for NumPy arrays."""
        raise NotImplementedError

    def build(self, *arguments: Expr) -> Expr:
        """The result for expressions that are not all constant, simplified where a rule applies."""
        raise NotImplementedError

    def pull_back(self, node: Expr, position: int, adjoint: Expr) -> Expr | None:
        """The gradient with respect to one argument, from the gradient with respect to the result.

        None means zero.
        """
        raise NotImplementedError

    def keeps_booleans(self, *arguments: Expr) -> bool:
        """Whether NumPy's result would be an array of booleans, given that some argument is."""
        if self is elementwise.where:
            return arguments[1].is_boolean and arguments[2].is_boolean
        return arguments[0].is_boolean and arguments[-1].is_boolean and self in (elementwise.multiply, elementwise.add)

    def __call__(self, *arguments: Operand) -> Expr:
        # Every node of every model comes through here, so one pass gathers all that is asked of the arguments.
        expressions, known, any_boolean, any_recipe = [], True, False, False
        for operand in arguments:
            expressions.append(argument := operand if isinstance(operand, Expr) else as_expr(operand))
            known &= argument.is_constant
            any_boolean |= argument.is_boolean
            any_recipe |= argument.recipe is not None
        if known:
            with np.errstate(all="ignore"):
                result = _holding(self.evaluate(*(argument.value for argument in expressions)))
        else:
            result = self.build(*expressions)
        if self in elementwise.COMPARISONS or (any_boolean and self.keeps_booleans(*expressions)):
            result.is_boolean = True
        if any_recipe:
            return result.made_by(Recipe(self._again, tuple(expressions), {"shapes": [a.shape for a in expressions]}))
        return result

    def _again(self, *arguments: Expr, shapes: list[Shape]) -> Expr:
        if not self.fits_any_shape and [argument.shape for argument in arguments] != shapes:
            raise ValueError(f"The model passes an input to an operation that needs the shapes {shapes}.")
        return self(*arguments)


class Expr:
    """An array-valued node of a model. It broadcasts, indexes and multiplies as a NumPy array does.

    A node is a constant (it has a `value`), an input (it has a `name`), or an `operation` on `arguments`.
    All hold floats. One that `is_boolean` holds 1 for true and 0 for false, and as an index it is a mask.
    A quotient a / b that is computed as (1 / b) a may differ in the last digit from the `exact` node that it keeps.
    """

    __slots__ = (
        "arguments",
        "exact",
        "is_boolean",
        "is_constant",
        "name",
        "operation",
        "recipe",
        "shape",
        "size",
        "value",
    )
    value: Array

    def __init__(
        self, shape: Shape, operation: Operation | None = None, arguments: tuple[Expr, ...] = (), name: str = ""
    ) -> None:
        self.shape, self.operation, self.arguments, self.name = shape, operation, arguments, name
        self.is_constant = False
        self.is_boolean = False
        self.recipe: Recipe | None = None
        self.exact: Expr | None = None
        self.size = 1
        for length in shape:
            self.size *= length

    def made_by(self, recipe: Recipe) -> Expr:
        """A node of the same value that remembers how it was made. This one may be in use, so it stays as it is."""
        is_input = self.operation is None and not self.is_constant
        node = Expr(self.shape, structure.Reshape(self.shape), (self,)) if is_input else self
        return inputs.FromInput.like(node, recipe)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Expr:
        return self.transpose()

    @replayable
    def transpose(self) -> Expr:
        return structure.take(self, structure.positions(self.shape).T)

    @replayable
    def reshape(self, *shape: Any) -> Expr:
        return structure.reshape(self, np.broadcast_to(0, self.shape).reshape(*shape).shape)

    @replayable
    def ravel(self) -> Expr:
        return structure.reshape(self, (self.size,))

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Expr:
        return functions.sum(self, axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Expr:
        return functions.mean(self, axis, keepdims)

    @replayable
    def __getitem__(self, key: Any) -> Expr:
        return indexing.subscript(self, key)

    def __setitem__(self, key: Any, value: Operand) -> None:
        raise TypeError(
            "An expression can't be changed. For x[k] = new, write mk.where(np.arange(len(x)) == k, new, x)."
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar expression has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Operand) -> Expr:
        return elementwise.add(self, other)

    def __radd__(self, other: Operand) -> Expr:
        return elementwise.add(other, self)

    def __sub__(self, other: Operand) -> Expr:
        return elementwise.subtract(self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return elementwise.subtract(other, self)

    def __mul__(self, other: Operand) -> Expr:
        return elementwise.multiply(self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return elementwise.multiply(other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return elementwise.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return elementwise.divide(other, self)

    def __pow__(self, other: Operand) -> Expr:
        return elementwise.power(self, other)

    def __rpow__(self, other: Operand) -> Expr:
        return elementwise.power(other, self)

    def __mod__(self, other: Operand) -> Expr:
        return functions.remainder(self, other)

    def __rmod__(self, other: Operand) -> Expr:
        return functions.remainder(other, self)

    def __and__(self, other: Operand) -> Expr:
        return functions.both(self, other)

    def __or__(self, other: Operand) -> Expr:
        return functions.either(self, other)

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Expr:
        return functions.opposite(self)

    def __matmul__(self, other: Operand) -> Expr:
        return matrices.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Expr:
        return matrices.matmul(other, self)

    def __neg__(self) -> Expr:
        return elementwise.negative(self)

    def __abs__(self) -> Expr:
        return elementwise.absolute(self)

    def __lt__(self, other: Operand) -> Expr:
        return elementwise.less(self, other)

    def __le__(self, other: Operand) -> Expr:
        return elementwise.less_equal(self, other)

    def __gt__(self, other: Operand) -> Expr:
        return elementwise.less(other, self)

    def __ge__(self, other: Operand) -> Expr:
        return elementwise.less_equal(other, self)

    # `z == 1` must build an expression: a plain False would silently give another model. Nodes still
    # hash by identity, so sets and dicts of them work, but `node in a_list` does not.
    def __eq__(self, other: Operand) -> Expr:  # type: ignore[override]
        return elementwise.equal(self, other)

    def __ne__(self, other: Operand) -> Expr:  # type: ignore[override]
        return functions.not_equal(self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("An expression has no value yet, so `if`, `and` and `max` can't test it: use mk.where.")

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise TypeError(
            "An expression has no value yet, so NumPy can't hold it or index by it: use mk.stack to join "
            "expressions, and mk.constant(array)[index] to index data by an unknown. A masked array can't be part "
            "of an expression."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Expr:
        if method != "__call__" or options or ufunc not in functions.UFUNCS:
            raise TypeError(f"np.{ufunc.__name__} does not work on expressions in this form.")
        return functions.UFUNCS[ufunc](*operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Expr:
        if function not in functions.ARRAY_FUNCTIONS:
            raise TypeError(f"np.{function.__name__} does not work on expressions.")
        return functions.ARRAY_FUNCTIONS[function](*arguments, **options)

    # Above a DataFrame's, so that `column * expression` comes here.
    __pandas_priority__ = 5000

    def __repr__(self) -> str:
        return f"constant({self.value})" if self.is_constant else f"<{self.name or 'expression'} {self.shape}>"


Operand: TypeAlias = "Expr | ArrayLike"


def constant(value: ArrayLike, name: str = "An array in an expression") -> Expr:
    """An expression with a known value. Data need this only to be indexed by an unknown.

    The value is copied. If it is masked, or is not numbers, the error calls it `name`.

    Examples
    --------
    >>> (constant([1, 2]) * 3).value
    array([3., 6.])
    """
    node = _holding(as_array(name, value))
    node.is_boolean = np.asarray(value).dtype == bool
    return node


def _holding(value: ArrayLike) -> Expr:
    """A constant for an array that no user holds. It is not copied, so a broadcast scalar stays small."""
    array = np.asarray(value, dtype=np.float64)
    node = Expr(array.shape)
    node.value, node.is_constant = array, True
    return node


def _holds_expressions(value: Any) -> bool:
    return isinstance(value, Expr) or (isinstance(value, list | tuple) and any(map(_holds_expressions, value)))


def as_expr(value: Any, name: str = "An array in an expression") -> Expr:
    """An expression for a number, an array, or a list that may hold expressions."""
    if isinstance(value, Expr):
        return value
    if type(value) in (float, int):
        return _holding(value)
    return functions.stack(value) if _holds_expressions(value) else constant(value, name)


def in_order(outputs: Iterable[Expr]) -> list[Expr]:
    """Every node that the outputs depend on, each after its arguments. Depth is no limit."""
    order: list[Expr] = []
    path: list[Expr] = []
    seen, unvisited = set(), [iter(outputs)]
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen:
                seen.add(node)
                if node.arguments:
                    path.append(node)
                    unvisited.append(iter(node.arguments))
                    break
                order.append(node)
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


def inputs_of(outputs: Iterable[Expr]) -> set[Expr]:
    """The inputs that the outputs depend on."""
    return {node for node in in_order(outputs) if node.operation is None and not node.is_constant}


def substitute(outputs: list[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """The outputs with some nodes replaced, simplified afresh."""
    new = dict(replacements)
    for node in in_order(outputs):
        if node.operation is not None and node not in new and not new.keys().isdisjoint(node.arguments):
            new[node] = node.operation(*map(new.get, node.arguments, node.arguments))
    return [new.get(node, node) for node in outputs]


# The operators above are shorthand for these modules, which in turn build on this one.
from mcmckit.graph import elementwise, functions, indexing, inputs, matrices, structure  # noqa: E402
