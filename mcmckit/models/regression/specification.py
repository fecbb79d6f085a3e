"""A model's formulas together: which parameters have a predictor, which are one number, and which are held."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.censored import Censored
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.io.arithmetic import Calculation
from mcmckit.io.columns import complete_rows, require
from mcmckit.io.formula import INTERCEPT, Formula, parse, sides
from mcmckit.io.left_side import split
from mcmckit.models.regression.coding import Coding
from mcmckit.models.regression.design import Design
from mcmckit.models.regression.families import family_named
from mcmckit.models.regression.parameters import LINKS, Family

MAIN = ""
"""The key of the first formula's predictor, which no parameter can have as its name."""
MOST_FORMULAS = 50
MAY_BE_ZERO = ("contaminants", "delay", "delay_range", "drift_sd", "shift", "zero")
WITHOUT_TAILS = ("bernoulli", "beta_binomial", "ordinal", "categorical", "von_mises", "wiener")


def in_range(value: float, link: str, may_be_zero: bool) -> bool:
    return link == "identity" or ((value > 0 or (may_be_zero and value == 0)) and (link == "log" or value < 1))


def _curve_parameter(texts: list[str], right: str, family: Family) -> str | None:
    """A name that has a formula, and that the first formula uses, as only a curve's parameter would."""
    names = [text.partition("~")[0].strip() for text in texts[1:]]
    return next((name for name in names if name not in family.extras and name in re.findall(r"\w+", right)), None)


def formula_texts(formula: str | Sequence[str]) -> list[str]:
    """One text for each formula, from a list or from a text with semicolons."""
    given = [formula] if isinstance(formula, str) else formula
    if not isinstance(given, list | tuple) or not all(isinstance(text, str) for text in given):
        raise ValueError("A formula is text, such as 'y ~ x + (1 | unit)', or a list of such texts.")
    texts = [part for text in given for part in split(text, ";") if part] or [""]
    if len(texts) > MOST_FORMULAS:
        raise ValueError(f"A model may have at most {MOST_FORMULAS} formulas.")
    return texts


class Specification:
    """`formulas` has each parameter with a linear predictor, `constants` those that are one unknown, and `held` the
    rest. In a nonlinear model, `curve` gives the main parameter from those in `curve_parameters`.
    """

    def __init__(self, texts: list[str], family: str, nonlinear: bool, coding: Coding) -> None:
        self.family_name, self.family, self.coding = family, family_named(family), coding
        left, right = sides(texts[0])
        if not nonlinear and (unknown := _curve_parameter(texts, right, self.family)):
            raise ValueError(f"{unknown} has a formula and is also in the first one. For a curve, give nonlinear=True.")
        first = parse(f"{left} ~ 1" if nonlinear else texts[0])
        self.left, self.series, self.first = first.left, first.series, first
        if nonlinear and (family in ("ordinal", "categorical") or re.search(r"\^", right)):
            raise ValueError(
                "Write a power with **." if "^" in right else f"The {family} family takes no nonlinear formula."
            )
        self.curve = Calculation(right) if nonlinear else None
        self.formulas = {} if nonlinear else self._main_formulas(first)
        self.links = dict.fromkeys([MAIN, *self.formulas], self.family.link)
        self.links |= {name: extra.link for name, extra in self.family.extras.items() if extra.link}
        self.held = {name: extra.held for name, extra in self.family.extras.items() if extra.held is not None}
        self.curve_parameters: list[str] = []
        named: list[str] = []
        for text in texts[1:]:
            if (name := self._add(text)) in named:
                raise ValueError(f"{name} has two formulas.")
            named.append(name)
        if self.held.get("contaminants") == 0:
            self.held["contaminant_times"] = 0.0
        self.constants = [
            n for n in [*self.curve_parameters, *self.family.extras] if n not in self.formulas | self.held
        ]
        self._check()

    def _main_formulas(self, first: Formula) -> dict[str, Formula]:
        if self.family_name == "categorical" and self.coding.categories:
            return {
                f"[{level}]": dataclasses.replace(first, prefix=f"{level}_") for level in self.coding.categories[1:]
            }
        if self.family_name == "ordinal" and INTERCEPT not in first.terms:
            raise ValueError("An ordinal model's thresholds are its intercepts, so its formula can't leave them out.")
        return {MAIN: first}

    def _add(self, text: str) -> str:
        """Take in `name ~ terms`, `log(name) ~ terms` or `name = number`, and return the name."""
        number = re.fullmatch(r"(\w+)\s*=\s*([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)", text)
        left = number[1] if number else sides(text)[0]
        linked = re.fullmatch(r"(log|logit)\(\s*(\w+)\s*\)", left)
        name, in_curve = linked[2] if linked else left, self.curve.columns if self.curve else []
        extras = [extra for extra in self.family.extras if extra in self.links]
        if name in in_curve and name in self.family.extras:
            raise ValueError(f"The {self.family_name} family has a {name} of its own. Give the curve's another name.")
        if name in in_curve:
            self.curve_parameters.append(name)
            self.links[name] = linked[1] if linked else "identity"
        elif name not in extras:
            curve = " nor in the curve" * bool(self.curve)
            raise ValueError(f"{text!r} is for {name}, which is not among this family's {extras}{curve}.")
        elif linked:
            raise ValueError(f"Write {name} alone on the left. Its formula is on the {self.links[name]} scale already.")
        self.held.pop(name, None)
        if number:
            self.held[name] = float(number[2])
            if not in_range(self.held[name], self.links[name], may_be_zero=name in MAY_BE_ZERO):
                raise ValueError(f"{name} can't be held at {number[2]}, which is outside its range.")
        elif (formula := parse(text)).series:
            raise ValueError("ar(...) describes the response's residuals, so it belongs in the first formula.")
        elif linked or not formula.is_constant:
            self.formulas[name] = dataclasses.replace(formula, left=self.left, prefix=f"{name}_")
        return name

    def _check(self) -> None:
        left, family = self.left, self.family_name
        if (left.trials is None) == (family in ("binomial", "beta_binomial")):
            raise ValueError(
                "The binomial and beta_binomial families, and no others, need a response written p(successes, trials)."
            )
        if (left.choice is None) == (family == "wiener"):
            raise ValueError("The wiener family, and no other, takes a response written choice_time(choice, time).")
        if left.order is not None and family != "ordinal":
            raise ValueError('A response written ordered(...) needs family="ordinal".')
        if (left.censored or left.bounds) and (family in WITHOUT_TAILS or self.series):
            raise ValueError(f"A response can't be censored or truncated with {'ar(...)' if self.series else family}.")
        if self.series and family not in ("normal", "lognormal"):
            raise ValueError(f"ar(...) needs the normal or the lognormal family, not {family}.")
        if self.curve and not set(self.curve_parameters) - self.held.keys():
            raise ValueError(
                f"Give each parameter of {self.curve.text!r} a formula, such as 'top ~ 1', and a prior. The other "
                "names in the curve are columns."
            )

    @property
    def curve_columns(self) -> list[str]:
        return [name for name in self.curve.columns if name not in self.curve_parameters] if self.curve else []

    @property
    def columns(self) -> list[str]:
        formulas = [self.first, *self.formulas.values()]
        return list(dict.fromkeys([*(name for formula in formulas for name in formula.columns), *self.curve_columns]))

    @property
    def columns_of_extras(self) -> list[str]:
        """The columns in the fixed terms of the family's other parameters, such as `sigma` or `boundary`."""
        formulas = [formula for name, formula in self.formulas.items() if name in self.family.extras]
        return list(dict.fromkeys(name for formula in formulas for name in formula.columns_of(formula.terms)))

    def is_of_curve(self, prior: str) -> bool:
        """Whether a prior's name is that of a curve's parameter, or of one of its coefficients."""
        return any(re.fullmatch(rf"(\w+\()?{name}(\)|_.+)?", prior) for name in self.curve_parameters)

    def design(self, name: str, table: pd.DataFrame, deflections: bool, groups: bool = True) -> Design:
        """The predictors of one parameter. Only the main one can have an Anova's deflections."""
        formula = self.formulas[name] if groups else dataclasses.replace(self.formulas[name], groups=[])
        design = Design(formula, table, self.coding, deflections and name == MAIN)
        if self.family_name == "ordinal":
            design.intercept = "thresholds"
            design.fixed[0] = design.fixed[0]._replace(name=design.intercept)
        return design


class Arguments:
    """What a family's functions are given: the parameters in each row of a table, as arrays or as expressions.

    `source` gives a formula's linear predictor, or a constant's value. Each is asked for only if it is needed.
    """

    def __init__(self, specification: Specification, table: pd.DataFrame, source: Callable[[str], Any]) -> None:
        self.specification, self.table, self.source = specification, table, source
        self.constants = specification.coding.constants
        self.known: dict[str, Any] = dict(specification.held)

    def __getitem__(self, name: str) -> Any:
        if name not in self.known:
            spec = self.specification
            if name in spec.formulas:
                self.known[name] = LINKS[spec.links[name]].inverse(self.linear(name))
            elif name != MAIN:
                self.known[name] = self.source(name)
            elif spec.curve:
                given = {parameter: self[parameter] for parameter in spec.curve_parameters}
                self.known[name] = spec.curve(self._rows(spec.curve_columns), self.constants, given)
            else:
                logits = [self[f"[{level}]"] for level in spec.coding.categories[1:]]
                self.known[name] = np.stack([np.zeros(logits[0].shape), *logits], axis=-1)
        return self.known[name]

    def linear(self, name: str) -> Any:
        """A parameter on the scale of its link."""
        if (key := f"{name}~") not in self.known:
            forward = LINKS[self.specification.links[name]].forward
            self.known[key] = self.source(name) if name in self.specification.formulas else forward(self[name])
        return self.known[key]

    @property
    def mu(self) -> Any:
        return self[MAIN]

    @property
    def predictor(self) -> Any:
        return self.linear(MAIN)

    @property
    def chance(self) -> dict[str, Any]:
        """The chance of success, in the form that loses no digits."""
        return {"p": self.mu} if self.specification.curve else {"logit": self.predictor}

    @property
    def trials(self) -> Any:
        calculation = self.specification.left.trials
        return np.ones(len(self.table)) if calculation is None else self.numbers(calculation)

    def is_held(self, name: str, value: float) -> bool:
        return self.specification.held.get(name) == value

    def _rows(self, columns: list[str]) -> pd.DataFrame:
        return complete_rows(self.table, columns, "error")

    def numbers(self, calculation: Calculation) -> Any:
        """A calculation's result in each row."""
        result = calculation(self._rows(calculation.columns), self.constants)
        values = np.broadcast_to(np.asarray(result, float), len(self.table))
        zeros = "log" in calculation.text and bool(np.isneginf(values).any())
        advice = ' Zero has no logarithm. For rates with zeros, fit the counts, with family="negative_binomial".'
        require(values, np.isfinite(values), self.table, calculation.text.replace("`", ""), "finite", advice * zeros)
        return values

    def distribution(self, lower: Any = -np.inf, upper: Any = np.inf) -> Distribution:
        """The response's distribution, truncated as the formula says, and censored at these limits."""
        spec = self.specification
        result = spec.family.distribution(self)
        if bounds := {side: self.numbers(bound) for side, bound in spec.left.bounds.items()}:
            result = Truncated(distribution=result, **{s: b if np.ptp(b) else b[0] for s, b in bounds.items()})
        limits = {side: limit for side, limit in [("lower", lower), ("upper", upper)] if np.isfinite(limit).any()}
        return Censored(distribution=result, **limits) if limits else result
