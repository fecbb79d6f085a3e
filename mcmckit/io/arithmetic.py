"""Arithmetic on columns, as written inside a formula or a row filter.

The text is parsed into a tree, and only the nodes and functions listed here are carried out. It never
reaches Python's `eval`.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mcmckit.io.columns import as_numbers, as_table, column, holds_truths
from mcmckit.io.comparisons import Test, compare, compare_as_in_0_1
from mcmckit.io.labels import precision
from mcmckit.numerics.arrays import Array

LONGEST = 5000
NAME = re.compile(
    r"""("[^"]*"|'[^']*'|(?<![\w.])\d[\w.]*)|`([^`]+)`|((?:[^\W\d]|\.(?=[^\W\d]))[\w.]*|&&?|\|\|?)(\s*\()?"""
)
KEYWORDS = {word: word for word in ("and", "or", "not", "in", "True", "False")}
KEYWORDS |= {"&": "and", "&&": "and", "|": "or", "||": "or"}

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": lambda x: x,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "log2": lambda x: np.log(x) / np.log(2),
    "log10": lambda x: np.log(x) / np.log(10),
    "logit": lambda x: np.log(x / (1 - x)),
    "sigmoid": special.expit,
    "normal_cdf": lambda x: np.exp(special.log_ndtr(x)),
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
}
STANDARDISERS = ("center", "scale")
ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
ALLOWED = (
    *(ast.Name, ast.Load, ast.Constant, ast.Call, ast.BinOp, ast.UnaryOp, ast.USub, ast.UAdd, ast.Not),
    *(ast.Compare, ast.In, ast.NotIn, ast.List, ast.Tuple, ast.BoolOp, ast.And, ast.Or, *ARITHMETIC, *COMPARISONS),
)
Comparison = Callable[[list[Any], Test, list[str]], Any]
"""Takes the two sides, the test, and the names of the columns that the sides use."""


class Calculation:
    """A checked expression over columns. A name with spaces or symbols goes between backticks."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.columns: list[str] = []
        if len(text) > LONGEST:
            raise ValueError(f"An expression may have at most {LONGEST} characters.")
        try:
            self.tree = ast.parse(NAME.sub(self._rename, self.text).strip(), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            advice = "Test equality with ==, and put backticks around a column name that has spaces or symbols."
            raise ValueError(f"Can't read {self.text!r}. {advice}") from None
        nodes = list(ast.walk(self.tree))
        for node in nodes:
            plain_call = (
                isinstance(node, ast.Call) and len(node.args) == 1 and getattr(node.func, "id", "c")[:2] == "f_"
            )
            if not isinstance(node, ALLOWED) or (isinstance(node, ast.Call) and not plain_call) or len(nodes) > 400:
                raise ValueError(
                    f"{self.text!r} may use only columns, numbers, + - * / **, comparisons, and functions "
                    "of one argument."
                )

    def _rename(self, match: re.Match[str]) -> str:
        literal, quoted, name, call = match.groups()
        if literal or name in KEYWORDS:
            return match.group() if literal else f" {KEYWORDS[name]} {call or ''}"
        if call:
            function = name.removeprefix("np.")
            if function not in (*FUNCTIONS, *STANDARDISERS):
                raise ValueError(
                    f"{name}() is not one of the functions allowed here: {', '.join([*FUNCTIONS, *STANDARDISERS])}. "
                    f"If it is part of a column's name, put that name between backticks, as in `{name} (unit)`."
                )
            return f"f_{function}("
        if (quoted or name) not in self.columns:
            self.columns.append(quoted or name)
        return f" c_{self.columns.index(quoted or name)} "

    def _column_of(self, node: Any) -> str:
        return self.columns[int(node.id.removeprefix("c_"))]

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name)

    def __call__(
        self, table: pd.DataFrame, constants: dict[str, list[float]], given: Mapping[str, Any] | None = None
    ) -> Any:
        """The result for each row.

        `center` and `scale` note their mean and sd in `constants`, and use those from then on. `given`
        holds stand-ins for some columns.
        """
        return self._evaluate(table, constants, given or {}, self._comparison(table, strict=False))

    def check_labels(self, table: pd.DataFrame) -> Any:
        """The result for each row, or an error if a column is compared with a label that it never has.

        Such a label is most likely mistyped. Only a table for prediction may well lack one.
        """
        return self._evaluate(table, {}, {}, self._comparison(table, strict=True))

    def compared_otherwise_in_0_1(self, table: pd.DataFrame) -> bool:
        """Whether release 0.1 got another result from a comparison, on the table of a fit that it saved."""
        if not any(isinstance(node, ast.Compare) for node in ast.walk(self.tree)):
            return False
        try:
            before = self._evaluate(table, {}, {}, lambda sides, test, _: compare_as_in_0_1(sides[0], test, sides[1]))
            return not np.array_equal(before, self(table, {}))
        except ValueError:
            return True

    def _comparison(self, table: pd.DataFrame, strict: bool) -> Comparison:
        def by_type(sides: list[Any], test: Test, names: list[str]) -> Any:
            kinds = [precision(column(table, name)) for name in names]
            coarsest = min(kinds, key=lambda kind: np.finfo(kind).bits, default=np.float64)
            try:
                return compare(sides[0], test, sides[1], coarsest, strict)
            except ValueError as error:
                raise ValueError(f"In {self.text!r}, {error}") from None

        return by_type

    def _evaluate(
        self, table: pd.DataFrame, constants: dict[str, list[float]], given: Mapping[str, Any], comparison: Comparison
    ) -> Any:
        def side(node: Any) -> Any:
            """A side of a comparison, where text and columns keep their types."""
            match node:
                case ast.Constant(value=str(text)):
                    return text
                case ast.Name() if (name := self._column_of(node)) not in given:
                    return column(table, name)
            return value(node)

        def value(node: Any) -> Any:
            match node:
                case ast.Constant(value=int() | float() as number):
                    return np.float64(number)
                case ast.Name():
                    name = self._column_of(node)
                    return given[name] if name in given else as_numbers(column(table, name))
                case ast.BinOp():
                    return ARITHMETIC[type(node.op)](value(node.left) * 1.0, value(node.right))
                case ast.UnaryOp(op=ast.Not()):
                    return np.equal(value(node.operand), 0)
                case ast.UnaryOp():
                    return value(node.operand) * (-1.0 if isinstance(node.op, ast.USub) else 1.0)
                case ast.BoolOp():
                    return functools.reduce(
                        np.logical_and if isinstance(node.op, ast.And) else np.logical_or, map(value, node.values)
                    )
                case ast.Compare():
                    pairs = zip([node.left, *node.comparators], node.ops, node.comparators)
                    return functools.reduce(operator.mul, (holds(*pair) for pair in pairs))
                case ast.Call(func=ast.Name(id=called)):
                    x = value(node.args[0]) * 1.0
                    if called[2:] in FUNCTIONS:
                        return FUNCTIONS[called[2:]](x)
                    key = f"{self.text}@{node.col_offset}"
                    if key not in constants:
                        constants[key] = [float(np.mean(x)), float(np.std(x)) if called == "f_scale" else 1.0]
                    return (x - constants[key][0]) / constants[key][1]
            raise ValueError(f"{self.text!r} uses text or a list where a number is needed.")

        def holds(left: Any, test: Any, right: Any) -> Any:
            if isinstance(test, ast.In | ast.NotIn):
                if not isinstance(right, ast.List | ast.Tuple):
                    raise ValueError(f"In {self.text!r}, `in` must be followed by a list, such as [1, 2].")
                found = np.any([holds(left, ast.Eq(), item) for item in right.elts], axis=0)
                return found == isinstance(test, ast.In)
            nodes = [*ast.walk(left), *ast.walk(right)]
            names = [self._column_of(node) for node in nodes if getattr(node, "id", "").startswith("c_")]
            return comparison([side(left), side(right)], COMPARISONS[type(test)], names)

        with np.errstate(all="ignore"):
            return value(self.tree)


def meets(table: pd.DataFrame, condition: str) -> tuple[Array, Array]:
    """Which rows may meet a condition such as `Age == 2`; and which of those lack a value that would decide it."""
    calculation = Calculation(condition)
    kept = np.asarray(calculation.check_labels(table))
    if calculation.is_column and holds_truths(table[calculation.columns[0]]):
        kept = kept == 1
    if kept.dtype != bool or kept.shape != (len(table),):
        raise ValueError(f"{condition!r} is not a condition on the columns, such as Age == 2.")
    undecided = table[calculation.columns].isna().any(axis=1).to_numpy()
    if not (kept & ~undecided).any():
        raise ValueError(f"No row meets the condition {condition!r}.")
    return kept | undecided, undecided


def select_rows(table: Any, condition: str) -> pd.DataFrame:
    """The rows for which a condition holds, such as `Age == 2 and group in ["a", "b"]`.

    A row with a missing value in the condition stays, with all its values missing: nobody can say whether it
    belongs, so the model's own rule for missing values decides.
    """
    table = as_table(table)
    kept, undecided = meets(table, condition)
    return table[kept].mask(pd.Series(undecided, table.index)[kept], axis=0)
