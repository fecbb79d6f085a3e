"""Weak priors, scaled to the data so that a change of units changes nothing else."""

import warnings
from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.multivariate import LKJ
from mcmckit.graph.distributions.positive import HalfNormal, HalfStudentT
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.interface.model import ModelWarning
from mcmckit.models.regression.design import Design, Varying
from mcmckit.models.regression.families import Family
from mcmckit.models.regression.parameters import LINKS
from mcmckit.models.regression.response import Response
from mcmckit.numerics.arrays import Array

WIDTH = 2.5
ROUNDING = 1e-13
"""A part of a column that is this small, beside the column's own values, is taken for rounding error."""


def own_spread(columns: Array, if_empty: Array | float = 1.0, centre: bool = False) -> tuple[Array, Array]:
    """The root mean square of what the other columns leave unexplained of each; and which have nothing left.

    A least-squares coefficient is at most the response's spread over this. So a prior scaled by it stays
    weak even for `year * group`, whose main effects are far outside the data.
    """
    centred = columns - centre * columns.mean(axis=0)
    whole, size = (np.sqrt((values**2).mean(axis=0)) for values in (columns, centred))
    whole = np.where(whole > 0, whole, if_empty)
    # The Gram matrix would lose half the digits, and with them all that tells a timestamp from a constant.
    _, lengths, directions = np.linalg.svd(np.linalg.qr(centred / whole / np.sqrt(len(columns)), mode="r"))
    lengths = np.pad(lengths, (0, len(directions) - len(lengths)))
    inflation = (directions / np.maximum(lengths, ROUNDING)[:, None]) ** 2
    aliased = inflation[lengths < ROUNDING].sum(axis=0) > inflation[lengths >= ROUNDING].sum(axis=0)
    return np.where(
        aliased, np.where(size > ROUNDING * whole, size, whole), whole / np.sqrt(inflation.sum(axis=0))
    ), aliased


def correlated(design: Design) -> dict[str, list[Varying]]:
    """The effects that each correlation matrix links, by its name."""
    families: dict[str, list[Varying]] = {}
    for term in design.varying:
        if term.family is not None:
            families.setdefault(f"{term.family}_corr", []).append(term)
    return families


def link_scale(family: Family, response: Response, offset: Array) -> tuple[float, float]:
    """The centre and the spread of the main linear predictor."""
    if family.scale is not None:
        centre, spread = family.scale(response.values)
        return centre - offset.mean(), spread
    if "sigma" in family.extras:
        y = LINKS[family.link].forward(response.values) - offset
        if np.ptp(y) == 0:
            raise ValueError("The response, less its offset, is the same in every row.")
        return float(y.mean()), float(y.std())
    if family.link == "log":
        total = response.values.sum() + (0 if family.continuous else 0.5)
        return float(np.log(total) - special.logsumexp(offset)), 1.0
    return _pooled_logit(response, offset, 0 if family.continuous else 0.5), 1.0


def prior_draws(name: str, prior: Distribution) -> Array:
    """Always the same draws from the prior of a curve's parameter, which alone can tell its units."""
    try:
        return prior.draw(np.random.default_rng(0), (1000, *prior.batch_shape)).ravel()
    except ValueError:
        raise ValueError(f"{name} is a parameter of the curve, so it needs a proper prior, not {prior}.") from None


def centre_and_sd(draws: Array) -> tuple[float, float]:
    """From quantiles, since a prior may have heavy tails."""
    low, centre, high = np.quantile(draws, [0.16, 0.5, 0.84])
    return float(centre), float(high - low) / 2


def _pooled_logit(response: Response, offset: Array, margin: float) -> float:
    """The intercept that expects as many successes as there were, or `margin` short of none or all."""
    if not (trials := response.trials.sum()):
        raise ValueError("No row has any trials.")
    successes = np.clip(response.values.sum(), margin, trials - margin)
    pooled = special.logit(successes / trials)
    if np.ptp(offset) == 0:
        return float(pooled - offset[0])
    from scipy.optimize import brentq

    def excess(intercept: float) -> float:
        return response.trials @ special.expit(intercept + offset) - successes

    return float(brentq(excess, pooled - offset.max() - 1, pooled - offset.min() + 1))


def default_priors(design: Design, angles: bool = False) -> dict[str, Any]:
    """A prior for each of a predictor's parameters that is not itself drawn from a population."""
    centre, spread = design.link_scale
    priors: dict[str, Any] = {}
    slopes = [term for term in design.fixed if term.name != design.intercept]
    has_intercept = design.has_intercept
    reach = WIDTH * (spread if has_intercept else np.hypot(centre, spread))
    if has_intercept:
        priors[design.centred_intercept] = Normal(
            mean=-centre if design.intercept == "thresholds" else centre, sd=reach
        )
    if slopes:
        matrix = np.hstack([term.columns for term in slopes])
        sizes, aliased = own_spread(matrix, design.term_sizes[has_intercept:], centre=has_intercept)
        cuts = np.cumsum([term.columns.shape[1] for term in slopes])
        for term, size in zip(slopes, np.split(sizes, cuts)):
            if has_intercept and term.labels is None and np.ptp(term.columns) == 0:
                raise ValueError(
                    f"{term.name} is the same in every row, so its effect can't be told from the intercept."
                )
            priors[term.name] = Normal(mean=0, sd=reach / (size if term.labels else size[0]))
            if angles and np.isin(term.columns, [-1, 0, 1]).all():
                # A step and that step plus a whole turn fit alike.
                priors[term.name] = Truncated(distribution=priors[term.name], lower=-np.pi, upper=np.pi)
        if tangled := [term.name for term, flags in zip(slopes, np.split(aliased, cuts)) if flags.any()]:
            message = (
                f"The data can't tell the effects of {', '.join(tangled)} apart (an empty cell, or a "
                "redundant column), so the priors decide."
            )
            warnings.warn(message, ModelWarning, stacklevel=5)

    for siblings in design.by_grouping():
        sizes = own_spread(np.column_stack([effects.weight for effects in siblings]))[0]
        priors |= {f"{effects.name}_sigma": HalfNormal(sd=reach / size) for effects, size in zip(siblings, sizes)}
    # A curve with many turns needs an sd well above its own height, hence the width and the heavy tail.
    priors |= {f"{term.name}_sigma": HalfStudentT(df=4, scale=2 * reach) for term in design.smooths}
    return priors | {name: LKJ(size=len(terms), concentration=2) for name, terms in correlated(design).items()}
