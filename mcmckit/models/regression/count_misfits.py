"""Checks of a model of counts: too much or too little variance, and too many or too few zeros."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph.distributions.base import Distribution
from mcmckit.models.regression.evaluation import arguments_at
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.residuals import LEVEL, Misfit
from mcmckit.numerics.arrays import Array


def misfits_of_counts(model: Regression, draws: Any, fitted: list[Distribution], residuals: Array) -> Iterator[Misfit]:
    spec, y = model.specification, model.response.values
    if spec.family.continuous or model.family in ("bernoulli", "ordinal"):
        return
    variance = float(np.median((residuals**2).mean(axis=1)))
    below = special.chdtr(len(y), variance * len(y))
    wide = variance > 1.15 and below > 1 - LEVEL
    overdispersion = f"The counts vary more than the {model.family} family allows"
    if model.family == "binomial" or spec.left.censored or spec.left.bounds or model.family.startswith("hurdle"):
        if wide and "alpha" not in spec.family.extras:
            family = (
                "beta_binomial" if model.family == "binomial" else model.family.replace("poisson", "negative_binomial")
            )
            yield Misfit("Overdispersion", f"{overdispersion}.", f'Use family="{family}".')
        return

    p = arguments_at(spec, model.table, draws, np.random.default_rng(0), model.deflections)
    means = np.broadcast_to(spec.family.mean(p), residuals.shape)
    zeros = np.mean([np.exp(one.log_density(0 * y).value) for one in fitted])
    shares = f"{np.mean(y == 0):.0%} of the counts are zero, where the model expects {zeros:.0%}."
    own = {name: np.broadcast_to(p[name], residuals.shape) for name in spec.family.extras}
    spread, inflated = _best_counts(y, means[:3], own)
    cure = f'Use family="{"zero_inflated_" * inflated}{"negative_binomial" if spread else "poisson"}".'
    if spread and "alpha" not in spec.family.extras:
        times = f": their variance is {np.median(((y - means) ** 2 / means).mean(axis=1)):.1f} times their mean"
        yield Misfit("Overdispersion", f"{overdispersion}{times * (model.family == 'poisson')}.", cure)
    if inflated and "zero" not in spec.family.extras:
        yield Misfit("Excess zeros", shares, cure)
    elif np.mean(y == 0) < min(0.7 * zeros, zeros - 4 * np.sqrt(zeros / len(y))):
        yield Misfit("Too few zeros", shares, f'Use family="hurdle_{model.family.removeprefix("zero_inflated_")}".')
    elif variance < 0.8 and below < LEVEL:
        finding = f"The counts vary less than the {model.family} family allows, so the intervals are too wide."
        yield Misfit("Underdispersion", finding, 'Use family="binomial" if they have a ceiling, or else "normal".')


def _best_counts(y: Array, means: Array, own: dict[str, Array]) -> tuple[bool, bool]:
    """Whether extra spread, and whether extra zeros, are in the best distribution of counts that has these means.

    Either fault gives both too much variance and too many zeros, so only a comparison of fits can tell them apart.
    The model's `own` alpha or zero stays in, and keeps its differences between rows.
    """
    from scipy import optimize, stats

    def deviance(spread: bool, inflated: bool, draw: int) -> float:
        mean, alpha = means[draw], own["alpha"][draw] if "alpha" in own else np.e
        log_odds = special.logit(own["zero"][draw]) if "zero" in own else -1.5

        def loss(free: Array) -> float:
            shape, zero = alpha * np.exp(free[0]), special.expit(log_odds + free[1]) * inflated
            rate = mean / (1 - zero)
            counted = stats.nbinom.logpmf(y, shape, shape / (shape + rate)) if spread else stats.poisson.logpmf(y, rate)
            counted = counted + np.log1p(-zero)
            return -2 * np.where(y == 0, np.log(zero + np.exp(counted) + 1e-300), counted).mean()

        return len(y) * optimize.minimize(loss, [0.0, 0.0], bounds=[(-6, 9), (-8.5, 6.5)]).fun

    # Each extra parameter must pass a likelihood ratio test, and gain something for every row.
    price = max(special.chdtri(1, LEVEL), 0.005 * len(y))
    kinds = [(False, False), (True, False), (False, True), (True, True)]
    kinds = [kind for kind in kinds if kind[0] >= ("alpha" in own) and kind[1] >= ("zero" in own)]
    return min(
        kinds, key=lambda kind: np.mean([deviance(kind[0], kind[1], k) for k in range(len(means))]) + price * sum(kind)
    )
