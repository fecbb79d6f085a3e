"""Model formulas in the notation of Wilkinson and Rogers (1973), with group terms as lme4 writes them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mcmckit.io.arithmetic import LONGEST, Calculation
from mcmckit.io.left_side import Left, bind, outermost, parse_left, split

MOST_TERMS = 500
DEEPEST = 20
MOST_SPLINES = 100
TOKEN = re.compile(r"\s*(\|\||[-+*/:|()]|`[^`]+`|[\w.]+|\S)")

Term = tuple[str, ...]
"""The names of the variables that a term multiplies. The intercept is the empty product."""
INTERCEPT: Term = ()
NO_INTERCEPT: Term = ("0",)


class Variable(NamedTuple):
    """What a term is made of: a column, or a calculation. `C(...)` makes it a factor."""

    calculation: Calculation
    is_factor: bool


class GroupTerm(NamedTuple):
    """`(terms | factor)`, or with `||` if the effects are not correlated."""

    terms: list[Term]
    factor: Term
    correlated: bool


class SmoothTerm(NamedTuple):
    """`s(variable, by=other, k=size)`."""

    variable: str
    by: str | None
    size: int | None


class SeriesTerm(NamedTuple):
    """`ar(time | factor)`."""

    time: str
    factor: Term


@dataclass
class Formula:
    """A parsed formula. The names of its coefficients start with `prefix`."""

    left: Left
    terms: list[Term] = field(default_factory=list)
    groups: list[GroupTerm] = field(default_factory=list)
    offsets: list[Calculation] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    smooths: list[SmoothTerm] = field(default_factory=list)
    series: SeriesTerm | None = None
    prefix: str = ""

    @property
    def response(self) -> Calculation:
        return self.left.response

    @property
    def calculations(self) -> list[Calculation]:
        return self.left.calculations + [variable.calculation for variable in self.variables.values()] + self.offsets

    def columns_of(self, terms: Iterable[Term]) -> list[str]:
        names = (name for term in terms for name in term)
        return list(dict.fromkeys(column for name in names for column in self.variables[name].calculation.columns))

    @property
    def population_columns(self) -> list[str]:
        """The columns that the linear predictor needs without its group terms."""
        return self.columns_of(self.terms) + [name for calculation in self.offsets for name in calculation.columns]

    @property
    def predictor_columns(self) -> list[str]:
        grouped = self.columns_of(term for group in self.groups for term in [*group.terms, group.factor])
        return list(dict.fromkeys(self.population_columns + grouped))

    @property
    def columns(self) -> list[str]:
        return [name for calculation in self.calculations for name in calculation.columns]

    @property
    def is_constant(self) -> bool:
        """Whether the right side is just 1."""
        return self.terms == [INTERCEPT] and not (self.groups or self.offsets or self.series)


def sides(text: str) -> tuple[str, str]:
    """What stands on the left of the tilde, and on the right."""
    if not isinstance(text, str) or len(text) > LONGEST:
        raise ValueError(f"A formula is text of at most {LONGEST} characters, such as 'y ~ x + (1 | unit)'.")
    parts = split(text, "~")
    if len(parts) != 2 or not parts[0]:
        raise ValueError(f"{text!r} is not a formula. Write the response, one ~, and the predictors, as in 'y ~ x'.")
    return parts[0], parts[1]


def as_written(column: object) -> str:
    """A column's name as a formula must spell it: between backticks, unless it is a plain word."""
    return str(column) if str(column).isidentifier() else f"`{column}`"


def parse(text: str) -> Formula:
    """The formula's parts. Nothing in it is run."""
    left, right = sides(text)
    formula = Formula(parse_left(left))
    parser = _Parser(right, formula)
    terms = parser.sum()
    parser.expect("")
    # A smooth is a straight line, which ordinary terms fit, and the bends around it.
    for variable, by, _ in formula.smooths:
        terms += [(variable,)] if by is None else [(by,), (variable, by)]
    formula.terms = _with_intercept(terms)
    parts = [*formula.terms, *(term for group in formula.groups for term in [*group.terms, group.factor])]
    parts += [(formula.series.time, *formula.series.factor)] if formula.series else []
    used = {name for part in parts for name in part}
    formula.variables = {name: variable for name, variable in formula.variables.items() if name in used}
    return formula


def _with_intercept(terms: list[Term]) -> list[Term]:
    """Each term once, lower orders first, with an intercept unless one was taken away."""
    distinct = {frozenset(term): term for term in [INTERCEPT, *terms][::-1]}
    kept = [t for t in dict.fromkeys([INTERCEPT, *terms]) if distinct[frozenset(t)] == t and t != NO_INTERCEPT]
    return sorted((term for term in kept if term or NO_INTERCEPT not in terms), key=len)


def _interact(left: list[Term], right: list[Term]) -> list[Term]:
    if len(left) * len(right) > MOST_TERMS:
        raise ValueError(f"The formula expands to more than {MOST_TERMS} terms.")
    if NO_INTERCEPT in left + right or not left or not right:
        raise ValueError("Only variables can interact: not 0, an offset or a group term. A smooth takes by=.")
    return [tuple(dict.fromkeys(a + b)) for a in left for b in right]


class _Parser:
    """Recursive descent. From the loosest binding to the tightest: + and -, * and /, then the colon."""

    def __init__(self, text: str, formula: Formula) -> None:
        self.text, self.formula, self.position, self.depth = text, formula, 0, 0

    def peek(self) -> str:
        match = TOKEN.match(self.text, self.position)
        return match[1] if match else ""

    def take(self) -> str:
        token = self.peek()
        self.position = self.text.index(token, self.position) + len(token)
        return token

    def fail(self) -> ValueError:
        rest = self.text[self.position :].strip()
        return ValueError(
            f"Can't read the formula at {rest or 'its end'!r}. Put backticks around a column name that has spaces or "
            "symbols, and arithmetic inside I(...)."
        )

    def expect(self, token: str) -> None:
        if self.peek() != token:
            raise self.fail()
        self.take()

    def sum(self) -> list[Term]:
        terms = [] if self.peek() == "-" else self.product()
        while self.peek() in ("+", "-"):
            if self.take() == "+":
                terms = terms + self.product()
                continue
            gone = {frozenset(term) for term in self.product()}
            if not gone:
                raise ValueError("An offset or a group term can't be subtracted.")
            terms = [term for term in terms if frozenset(term) not in gone] + [NO_INTERCEPT] * (frozenset() in gone)
        return terms

    def product(self) -> list[Term]:
        terms = self.interaction()
        while self.peek() in ("*", "/"):
            crossed, right = self.take() == "*", self.interaction()
            everything = [tuple(name for term in terms for name in term)]
            terms = terms + (right + _interact(terms, right) if crossed else _interact(everything, right))
        return terms

    def interaction(self) -> list[Term]:
        terms = self.atom()
        while self.peek() == ":":
            self.take()
            terms = _interact(terms, self.atom())
        return terms

    def atom(self) -> list[Term]:
        token = self.peek()
        if token == "(":
            return self.bracket()
        if token in ("0", "1"):
            return [NO_INTERCEPT if self.take() == "0" else INTERCEPT]
        if not re.match(r"`.|[^\W\d]", token):
            raise self.fail()
        self.take()
        if self.peek() != "(" or token[0] == "`":
            return self.variable(token.strip("`"), f"`{token.strip('`')}`")
        self.take()
        closing = outermost(self.text[self.position :], ")")
        if not closing:
            raise ValueError(f"The parenthesis after {token} is never closed.")
        inside = self.text[self.position :][: closing[0]].strip()
        self.position += closing[0] + 1
        if token == "offset":
            self.formula.offsets.append(Calculation(inside))
            return []
        if token in ("s", "ar"):
            if self.depth:
                raise ValueError(f"{token}({inside}) must be a term of its own, outside any parentheses.")
            return self.smooth(inside) if token == "s" else self.series(inside)
        if token == "C" and len(split(inside, ",")) > 1:
            raise ValueError(
                f'C takes one column, not C({inside}). Choose the coding with coding="sum" (--coding sum), and a '
                'reference level with reference={"drug": "saline"} (--reference drug=saline).'
            )
        name = f"{token}({inside})"
        return self.variable(name.replace("`", ""), inside if token == "C" else name, is_factor=token == "C")

    def variable(self, name: str, text: str, is_factor: bool = False) -> list[Term]:
        self.formula.variables.setdefault(name, Variable(Calculation(text), is_factor))
        return [(name,)]

    def product_in(self, text: str, where: str, most: int = 1) -> Term:
        """The variables of an argument such as `log(x)` or `animal:day`."""
        parser = _Parser(text, self.formula)
        parser.depth = 1
        terms = parser.interaction()
        if parser.peek() or len(terms) != 1 or terms[0] == NO_INTERCEPT or not 1 <= len(terms[0]) <= most:
            raise ValueError(f"In {where}, {text!r} must be a column, or arithmetic inside I(...).")
        return terms[0]

    def smooth(self, inside: str) -> list[Term]:
        where, given = f"s({inside})", bind("s", inside, ["x"], ["by", "k"])
        if "k" in given and not (given["k"].isdecimal() and 4 <= int(given["k"]) <= MOST_SPLINES):
            raise ValueError(f"In {where}, k is the number of splines: from 4 to {MOST_SPLINES}.")
        by = self.product_in(given["by"], where)[0] if "by" in given else None
        size = int(given["k"]) if "k" in given else None
        self.formula.smooths.append(SmoothTerm(self.product_in(given["x"], where)[0], by, size))
        return []

    def series(self, inside: str) -> list[Term]:
        where, parts = f"ar({inside})", split(inside, "|")
        if self.formula.series or len(parts) > 2 or not all(parts) or len(split(inside, ",")) > 1:
            raise ValueError(f"A formula may have one term like ar(trial | subject) or ar(trial), not {where}.")
        factor = self.product_in(parts[1], where, DEEPEST) if parts[1:] else ()
        self.formula.series = SeriesTerm(self.product_in(parts[0], where)[0], factor)
        return []

    def bracket(self) -> list[Term]:
        self.take()
        self.depth += 1
        if self.depth > DEEPEST:
            raise ValueError(f"A formula may nest at most {DEEPEST} parentheses.")
        terms = self.sum()
        if self.peek() in ("|", "||"):
            correlated = self.take() == "|"
            factors = self.sum()
            if not factors or INTERCEPT in factors or NO_INTERCEPT in factors:
                raise ValueError("A group term needs a column after its bar, as in (1 | unit).")
            self.formula.groups += [GroupTerm(_with_intercept(terms), factor, correlated) for factor in factors]
            terms = []
        self.expect(")")
        self.depth -= 1
        return terms
