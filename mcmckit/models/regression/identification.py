"""Models that the data can't identify: those whose effects leave nothing to the noise, or to one another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from mcmckit.graph.distributions.base import Distribution
from mcmckit.io.formula import as_written
from mcmckit.models.regression.default_priors import own_spread
from mcmckit.models.regression.design import Design, Varying
from mcmckit.models.regression.families import Family
from mcmckit.models.regression.parameters import LINKS
from mcmckit.models.regression.response import Response
from mcmckit.models.regression.specification import Specification
from mcmckit.models.regression.ties import collapsing_tie, least_df
from mcmckit.numerics.arrays import Array

FIRST_ROWS = 500
FAR = 100
"""A predictor is far from zero if its mean is this many of its sds away."""
KNOWN_NOISE = "If you know the size of the noise, give sigma a prior that excludes zero, such as a LogNormal."
LEAST_NU = 0.5
"""Chains do not reach a smaller `nu` by themselves."""


def refuse_clashing_names(spec: Specification, designs: dict[str, Design]) -> None:
    """Raise an error if a formula has no terms, or two parameters would have one name."""
    if any(not design.fixed and not design.pooled for design in designs.values()):
        raise ValueError("A formula has no terms.")
    names = [term.name for design in designs.values() for term in design.fixed]
    names += [term.name for design in designs.values() for term in design.pooled]
    names += [*spec.constants, *(name for name in spec.formulas if name), *["rho"] * bool(spec.series)]
    if clash := next((name for name in names if names.count(name) > 1), None):
        advice = (
            "A second term for one group starts with 0, as in (0 + x | unit)." if "|" in clash else "Rename the column."
        )
        raise ValueError(f"Two parameters would be named {clash!r}. Write that term once. {advice}")


def refuse_unidentified(design: Design, family: Family, response: Response, priors: Mapping[str, Any]) -> None:
    """Raise an error if some group effects, or tied values, can take the place of the noise."""
    if family.link == "logit" and not family.continuous and response.trials.max() <= 1:
        for term in design.varying:
            if term.basis is None and np.bincount(term.member).max() == 1:
                raise ValueError(
                    f"Each group of {term.name} has one yes-or-no response, which says nothing of how groups differ. "
                    "Leave that group term out."
                )
    if (y := _noisy_response(design, family, response, priors)) is None:
        return
    if "nu" in priors and (tie := collapsing_tie(y, max(least_df(priors["nu"]), LEAST_NU))):
        raise ValueError(
            f"{tie.rows} of the {len(y)} values of {design.formula.response.text} are tied at {tie.value:g}. The "
            "student_t family would collapse on to them, and take the rest for outliers. Use "
            'family="negative_binomial" for counts, and otherwise family="normal".'
        )
    for terms in design.by_grouping():
        if (spare := spare_rows(design, y, terms)) is not None:
            raise ValueError(_no_noise_left(terms, len(y), saturated=spare == 0))


def refuse_distant_slopes(design: Design) -> None:
    """Raise an error if groups have both slopes and intercepts, and the intercepts are far outside the data.

    Lines that differ in slope and yet pass near the data would need a correlation of almost exactly 1 or -1. The
    prior all but rules that out, so the fit would report that the slopes don't vary.
    """
    for group in design.formula.groups:
        for name in dict.fromkeys(name for term in group.terms for name in design.numeric_part(term)):
            values = design.product((name,))
            if not abs(values.mean()) > FAR * values.std() > 0:
                continue
            siblings = [term for term in design.varying if set(term.grouping) == set(group.factor)]
            weights = np.column_stack([term.weight for term in siblings])
            if (FAR * own_spread(weights)[0] < np.sqrt((weights**2).mean(axis=0))).any():
                written = as_written(name) if name in design.table else name
                raise ValueError(
                    f"{name} is far from zero (mean {values.mean():.4g}, sd {values.std():.2g}), so the data can't "
                    f"tell the slope of each {':'.join(group.factor)} from its intercept, which is at {name} = 0. "
                    f"Write center({written}) for {written} in the group term."
                )


def exact_fit(design: Design, family: Family, response: Response, priors: Mapping[str, Any]) -> int | None:
    """The residual degrees of freedom, if the fixed terms alone leave no residual from which to learn `sigma`."""
    y = _noisy_response(design, family, response, priors)
    return None if y is None else spare_rows(design, y, [])


def _noisy_response(design: Design, family: Family, response: Response, priors: Mapping[str, Any]) -> Array | None:
    """The response on the link scale, if it has a `sigma` that its prior lets go to zero."""
    if "sigma" not in family.extras or "sigma" not in priors:
        return None
    y = LINKS[family.link].forward(response.values) - design.offset
    return y if _allows_zero(priors["sigma"], y.std()) else None


def _allows_zero(prior: Distribution, spread: float) -> bool:
    log_density = prior.log_density(spread * np.geomspace(1e-9, 10, 200)).value
    return bool(log_density[0] > log_density.max() - 10)


def spare_rows(design: Design, y: Array, terms: list[Varying]) -> int | None:
    """The residual degrees of freedom, if the fixed terms and some of one grouping fit every row exactly."""
    matrix = design.matrix
    # If a few whole groups leave a residual, so do all the rows, and a large table is spared its least squares.
    order = np.argsort(terms[0].member, kind="stable") if terms else np.arange(len(y))
    for rows in (order[: FIRST_ROWS + 2 * matrix.shape[1]], order):
        columns, rank = np.column_stack([y[rows], matrix[rows]]), 0
        sizes = np.linalg.norm(columns, axis=0)
        columns = columns / np.where(sizes > 0, sizes, 1)
        for effects in _orthonormal_effects(terms, rows):
            columns, rank = columns - effects @ (effects.T @ columns), rank + int(effects.power(2).sum().round())
        directions, lengths, _ = np.linalg.svd(columns[:, 1:], full_matrices=False)
        directions = directions[:, lengths > 1e-11]
        spare = len(rows) - rank - directions.shape[1]
        if spare > 0 and np.linalg.norm(columns[:, 0] - directions @ (directions.T @ columns[:, 0])) > 1e-13:
            return None
    return max(spare, 0)


def _orthonormal_effects(terms: list[Varying], rows: Array) -> list[Any]:
    """A sparse matrix (row, group) for each term, by Gram-Schmidt within each group. Redundant columns are zero."""
    found: list[Any] = []
    for term in terms:
        member, weight = terms[0].member[rows], term.weight[rows]
        left = weight
        for earlier in found:
            left = left - earlier @ (earlier.T @ left)
        squares = np.bincount(member, left**2)
        lengths = np.where(squares > 1e-20 * np.bincount(member, weight**2), np.sqrt(squares), np.inf)
        found.append(sparse.csr_array((left / lengths[member], (np.arange(len(rows)), member))))
    return found


def _no_noise_left(terms: list[Varying], rows: int, saturated: bool) -> str:
    names, grouping = " and ".join(term.name for term in terms), ":".join(terms[0].grouping)
    if not saturated:
        return (
            f"With the effects of {names} the model fits every row exactly, so sigma would be zero. If the response "
            f"was measured once for each {grouping}, keep one row for each, and leave {terms[-1].name} out."
        )
    if terms[-1].basis is not None:
        advice = f"Leave {terms[-1].name} out of the formula, so that it serves as the noise."
    elif len(terms) > 1:
        advice = f"Use (1 | {grouping}), or fewer slopes."
    else:
        advice = f"Leave the term for {grouping} out, so that it serves as the noise."
    return (
        f"With the effects of {names} the model has an effect for each of the {rows} rows, so the data can't tell "
        f"them from the noise. {advice} {KNOWN_NOISE}"
    )
