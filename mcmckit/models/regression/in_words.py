"""A regression, an ANOVA or a comparison of groups in sentences: what it found, and in which data."""

import itertools
from collections.abc import Iterator

import numpy as np

from mcmckit.io.words import counted
from mcmckit.models.regression.anova import contrasts
from mcmckit.models.regression.design import Design, Fixed
from mcmckit.models.regression.groups import GroupComparison
from mcmckit.models.regression.misfits import cautions as cautions
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.specification import MAIN
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.findings import estimate_in_words, sign

SCALES = {"identity": "", "log": " on the log scale", "logit": " on the log-odds scale"}
COMPARISONS = {1: "was higher", -1: "was lower", 0: "was not clearly different"}
TRENDS = {1: "increased", -1: "decreased", 0: "did not clearly change"}


def findings(posterior: Posterior) -> list[str]:
    """A sentence for each difference between groups, and for each coefficient but the intercepts."""
    model = posterior.model
    if isinstance(model, GroupComparison):
        return list(_group_differences(posterior, model))
    if not isinstance(model, Regression):
        return []
    found = list(_anova_contrasts(posterior, model))
    designs = model.designs()
    # The parameters of a curve are its result, with or without predictors.
    curve = [name for name in model.specification.curve_parameters if name in posterior and not posterior.shape(name)]
    found += [f"The estimate of {name} was {estimate_in_words(posterior, name)}." for name in curve]
    for parameter, design in designs.items():
        shown = model.response_name.removesuffix(" (observed)") if parameter == MAIN else parameter
        for variable in dict.fromkeys(smooth.variable for smooth in design.formula.smooths):
            found.append(f"The figure shows how {shown} changes with {variable}, as a smooth curve.")
        for term in design.fixed:
            if term.name in posterior and term.name != design.intercept:
                found += _term(posterior, model, parameter, design, term)
    return found


def _anova_contrasts(posterior: Posterior, model: Regression) -> Iterator[str]:
    for pairs in contrasts(posterior):
        names = [name for name in pairs.names if not name.endswith(", effect size")]
        term = max((term for term in getattr(model, "main_effects", []) if names[0].startswith(f"{term}: ")), key=len)
        levels = itertools.permutations(model.coding.levels[term], 2)
        sides = {f"{term}: {first} - {second}": (first, second) for first, second in levels}
        for name in names:
            yield _difference(_subject(model, MAIN), term, *sides[name], pairs, name, _scale(model, MAIN))


def _difference(subject: str, variable: str, first: str, second: str, fit: Posterior, label: str, scale: str) -> str:
    factor, direction = variable[2:-1] if variable.startswith("C(") else variable, sign(fit, label)
    return (
        f"{subject} {COMPARISONS[direction]} for {factor} = {first} {'than for' if direction else 'and'} "
        f"{factor} = {second}: the difference was {estimate_in_words(fit, label, scale)}."
    )


def means_in_words(result: Posterior, compared: str | None = None) -> Iterator[str]:
    """A sentence for each cell of `means`, or for each contrast between the levels of the term that is `compared`."""
    cells, name = result.info["cells"], result.names[0]
    measure = result.info["measure"].removeprefix("contrast of ")
    for row, label in enumerate(result.labels(name)):
        what = f"mean {measure}" if name == "mean" else measure
        if name == "contrast":
            sides = f"{compared}: {cells[compared][row]}" if compared in cells else compared
            what = f"difference in {measure} ({sides})"
        where = " and ".join(f"{factor} = {levels[row]}" for factor, levels in cells.items() if factor != compared)
        yield f"{f'For {where}, the' if where else 'The'} {what} was {estimate_in_words(result, label)}."


def _group_differences(posterior: Posterior, model: GroupComparison) -> Iterator[str]:
    pairs = itertools.combinations(model.groups, 2)
    for (first, second), label, size in zip(pairs, posterior.labels("difference"), posterior.labels("effect_size")):
        direction = sign(posterior, label)
        yield (
            f"Mean {model.value} {COMPARISONS[direction]} for {first} {'than for' if direction else 'and'} {second}: "
            f"the difference was {estimate_in_words(posterior, label)}, and the effect size was "
            f"{estimate_in_words(posterior, size)}."
        )


def _subject(model: Regression, parameter: str) -> str:
    """What a linear predictor predicts."""
    response = model.response_name.removesuffix(" (observed)")
    if model.family == "categorical":
        return f"The chance of {parameter[1:-1]} against {model.categories[0]}"
    if model.family == "wiener" and parameter in (MAIN, "start"):
        return f"The {'drift rate' if parameter == MAIN else 'starting bias'} towards {_upper_bound(model)}"
    if parameter != MAIN:
        return f"The parameter {parameter}"
    if model.success:
        return f"The chance that {response} is {model.success}"
    return f"On average, {response}"


def _upper_bound(model: Regression) -> str:
    choice = model.specification.left.choice
    assert choice is not None
    return f"{choice.text} = {model.success}" if choice.is_column else choice.text


def _scale(model: Regression, parameter: str) -> str:
    of_categories = model.categories and (parameter == MAIN or model.family == "categorical")
    link = "logit" if of_categories else model.specification.links.get(parameter, "identity")
    return SCALES.get(link, f" on the {link} scale")


def _term(posterior: Posterior, model: Regression, parameter: str, design: Design, term: Fixed) -> Iterator[str]:
    formula, scale, subject = design.formula, _scale(model, parameter), _subject(model, parameter)
    variable = term.name.removeprefix(formula.prefix)
    own = set(formula.columns_of([(variable,)])) if variable in formula.variables else set()
    smoothed = [(name,) for smooth in formula.smooths for name in (smooth.variable, smooth.by) if name]
    # A smooth's slope, and its height in each level, mean nothing without its bends.
    if (variable,) in smoothed or {smooth.variable for smooth in formula.smooths} & set(variable.split(":")):
        return
    # Beside an interaction or a power, a coefficient is not its variable's whole effect.
    shared = own & set(formula.columns_of([*(other for other in formula.terms if other != (variable,)), *smoothed]))
    levels = model.coding.levels.get(variable, [])
    for label, level in zip(posterior.labels(term.name), term.labels or [""]):
        direction = sign(posterior, label)
        if own and not shared and not term.labels:
            slope = estimate_in_words(posterior, label, f" per unit{scale}")
            yield f"{subject} {TRENDS[direction]} with {variable}: the slope was {slope}."
        elif own and not shared and not model.coding.sums and term.labels == levels[1:]:
            yield _difference(subject, variable, level, levels[0], posterior, label, scale)
        else:
            where = ", but other terms also hold part of its effect" * bool(shared)
            yield f"The coefficient of {label} was {estimate_in_words(posterior, label, scale)}{where}."


def group_effects(posterior: Posterior) -> list[str]:
    """The quantities that have an element for each subject, or for each member of another group."""
    return posterior.model.group_effects if isinstance(posterior.model, Regression) else []


def data(posterior: Posterior) -> list[str]:
    """The numbers of rows and of groups, and of the rows that were left out."""
    model = posterior.model
    if isinstance(model, Regression):
        factors = {group.factor: one for one in model.specification.formulas.values() for group in one.groups}
        levels = [
            f"{counted(len(model.table[one.columns_of([factor])].drop_duplicates()), 'level')} of {':'.join(factor)}"
            for factor, one in factors.items()
        ]
        size = counted(len(model.table), "row") + f", with {' and '.join(levels)}" * bool(levels)
    elif not isinstance(model, GroupComparison):
        return []
    elif model.paired:
        size = f"{counted(len(model.y), 'pair')}, one for each {model.paired}"
    else:
        sizes = ", ".join(f"{count:,} for {name}" for name, count in zip(model.groups, np.bincount(model.index)))
        size = f"{counted(len(model.y), 'row')}: {sizes}"
    dropped = f"Missing values removed {counted(model.dropped, 'more row')}."
    sentences = [f"The data are {size}."] + [dropped] * bool(model.dropped)
    if isinstance(model, Regression) and model.family == "wiener":
        times = model.response.values
        sentences.append(
            f"The median response time was {np.median(abs(times)):.3g} s, and {np.mean(times > 0):.0%} of the trials "
            f"ended at the upper bound, {_upper_bound(model)}. In tables and checks, the others' times are negative."
        )
    return sentences
