"""Checks that name what a regression misses in its data, and the formula or family that would mend it.

At one draw from the posterior of a right model, the quantile residuals (Dunn and Smyth 1996) are independent and
standard normal (Johnson 2007), so classical tests apply to them. Each test is judged by its median over a few draws.
A misfit must be both clear and large enough to matter.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from mcmckit.io.columns import as_labels, as_numbers
from mcmckit.io.formula import as_written
from mcmckit.models.fits import model_of
from mcmckit.models.regression.choice_misfits import misfits_of_choices
from mcmckit.models.regression.count_misfits import misfits_of_counts
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.related_rows import groups_of, related_rows
from mcmckit.models.regression.residuals import LEVEL, Misfit, bin_means, bins_of, chance_if_alike, quantile_residuals
from mcmckit.models.regression.specification import MAIN
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior

DRAWS = 7
FEWEST_ROWS = 20
MOST_ROWS = 20_000
"""A larger table is judged by a random sample of this many rows."""
SPREADS = ("sigma", "shape", "kappa", "alpha")
UNCHECKED = ("categorical", "von_mises", "beta_binomial")
"""These have no order, or no distribution function, and so no quantile residuals."""


def misfits(posterior: Posterior) -> list[Misfit]:
    """List the ways in which a regression fails to fit its data, each with the formula or family that would mend it.

    It looks for a missing group effect, a curved trend, overdispersion, excess zeros, unequal spreads, skew and heavy
    tails; for values that pile up at a limit; and for levels whose data only bound their effect. In a diffusion
    model, it looks for a missing group effect, slow errors, and contaminants that follow the evidence.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = {"spikes": np.random.default_rng(1).negative_binomial(2, 0.2, 200)}
    >>> (found,) = mk.misfits(mk.sample(mk.Regression("spikes ~ 1", counts, "poisson"), seed=1))
    >>> found.name, found.cure
    ('Overdispersion', 'Use family="negative_binomial".')
    """
    model = model_of(posterior, Regression, "Regression or Anova", "For other models, see mk.p_values.")
    if model.family in UNCHECKED or len(model.table) < FEWEST_ROWS:
        return []
    draws, rng, whole = posterior.pooled(DRAWS), np.random.default_rng(0), model
    if model.count > MOST_ROWS:
        model = model.subset(rng.choice(model.count, MOST_ROWS, replace=False))
    fitted = list(model.graph.distributions(model.response_name, draws))
    if model.family == "wiener":
        return misfits_of_choices(model, draws, fitted, rng)
    residuals = np.array([quantile_residuals(one, model.response.values, rng) for one in fitted])
    found = [*_piles(model), *misfits_of_counts(model, draws, fitted, residuals)]
    if not found:
        spreads = [*_unequal_spreads(model, residuals)]
        # Unequal spreads would pass for heavy tails too.
        found = [*_shape(model, residuals, tails=not spreads), *spreads]
    spec = model.specification
    groups = groups_of(model, [name for name in spec.formulas if name not in spec.family.extras])
    return [*_one_sided_levels(whole), *related_rows(model, residuals, groups), *_curves(model, residuals), *found]


def cautions(posterior: Posterior) -> list[str]:
    """What the model misses in its data, which the reader should know before the estimates."""
    return list(map(str, misfits(posterior))) if isinstance(posterior.model, Regression) else []


def _piles(model: Regression) -> Iterator[Misfit]:
    """Measurements that stop at a limit, such as a trial's length, and are taken for exact."""
    y = model.response.values[~model.response.censored]
    values, counts = np.unique(y, return_counts=True)
    if not model.specification.family.continuous or len(values) < 10:
        return
    for name, side, end, inner in [("Ceiling", "upper", -1, counts[-4:-1]), ("Floor", "lower", 0, counts[1:4])]:
        pile, usual = counts[end], inner.max()
        if pile > max(3 * usual, 0.03 * len(y)) and special.bdtrc(pile - 1, pile + usual, 0.5) < LEVEL:
            text = model.specification.left.response.text
            yield Misfit(
                name,
                f"{pile} of the {len(y)} values that are taken as exact are {values[end]:g}, and none lies beyond.",
                f"If that is a limit of the measurement, write censored({text}, {side}={float(values[end])!r}).",
            )


def _one_sided_levels(model: Regression) -> Iterator[Misfit]:
    """Levels whose likelihood keeps rising as their effect goes to infinity."""
    spec, (y, trials, *_, lower, upper) = model.specification, model.response
    if model.nonlinear or model.deflections:
        return
    ends = {"censored": [y <= lower, y >= upper]}
    if not spec.family.continuous:
        most = len(model.categories) - 1 if model.categories else trials if spec.family.link == "logit" else np.inf
        ends |= {"the least possible": [y == 0], "the greatest possible": [y == most]}
    formula = spec.formulas[MAIN]
    for column in filter(model.predictors.get, formula.columns_of(formula.terms)):
        for what, masks in ends.items():
            whole = pd.DataFrame(np.transpose(masks)).groupby(as_labels(model.table[column])).all().any(axis=1)
            if len(levels := whole.index[whole]):
                where = " or ".join(levels[:3]) + f" or {len(levels) - 3} more" * (len(levels) > 3)
                yield Misfit(
                    "Only a bound",
                    f"Every value is {what} where {column} is {where}, so the prior sets the size of that effect.",
                    "Report its direction, or give it a prior that you can defend.",
                )


def _curves(model: Regression, residuals: Array) -> Iterator[Misfit]:
    for column, is_factor in model.predictors.items():
        if is_factor:
            continue
        codes, names = bins_of(model, column, False)
        means = np.median(bin_means(residuals, codes), axis=0)
        if chance_if_alike(residuals, codes) < LEVEL / len(model.predictors) and np.ptp(means) > 0.3:
            smooth = f"s({as_written(column)})" if model.table[column].nunique() > 5 else f"C({as_written(column)})"
            yield Misfit(
                "Curved trend",
                f"The data lie above the fit where {names[means.argmax()]}, and below where {names[means.argmin()]}.",
                "Try a curve of another shape." if model.nonlinear else f"Write {smooth} for {as_written(column)}.",
            )


def _unequal_spreads(model: Regression, residuals: Array) -> Iterator[Misfit]:
    spec = model.specification
    if (spread := next((name for name in SPREADS if name in spec.family.extras), None)) is None:
        return
    terms = {column: (as_written(column), is_factor) for column, is_factor in model.predictors.items()}
    for formula in spec.formulas.values():
        for column in formula.columns_of(group.factor[-1:] for group in formula.groups):
            terms.setdefault(column, (f"(1 | {as_written(column)})", True))
    found = []
    for column, (term, is_factor) in terms.items():
        codes, names = bins_of(model, column, is_factor)
        # About their own median, since a trend that is missed is not a spread (Brown and Forsythe 1974).
        medians = pd.DataFrame(residuals.T).groupby(codes).transform("median").to_numpy().T
        sizes = abs(residuals - medians * (np.bincount(codes)[codes] >= 10))
        sds = np.median(bin_means(sizes, codes), axis=0)
        if (chance := chance_if_alike(sizes, codes)) < LEVEL / len(terms) and sds.max() > 1.3 * sds.min():
            steady = (
                is_factor or len(sds) < 4 or abs(np.corrcoef(np.log(sds), _centres(model, column, codes))[0, 1]) > 0.8
            )
            where = f"where {names[sds.argmax()]} as where {names[sds.argmin()]}"
            finding = f"The residuals are {sds.max() / sds.min():.1f} times as wide {where}."
            found.append((chance, finding, term if steady else f"s({term})"))
    if found:
        verb = "Add to the formula for" if spread in spec.formulas else "Add the formula"
        terms_text = " + ".join(term for *_, term in sorted(found))
        cure = (
            f'{verb} {spread} the terms "{terms_text}".'
            if spread in spec.formulas
            else f'{verb} "{spread} ~ {terms_text}".'
        )
        yield Misfit("Unequal spreads", min(found)[1], cure)


def _centres(model: Regression, column: str, codes: Array) -> Array:
    return bin_means(as_numbers(model.table[column])[None], codes)[0]


def _shape(model: Regression, residuals: Array, tails: bool) -> Iterator[Misfit]:
    if model.family not in ("normal", "lognormal"):
        return
    y, rows = model.response.values, residuals.shape[1]
    standard = (residuals - residuals.mean(axis=1, keepdims=True)) / residuals.std(axis=1, keepdims=True)
    skew, excess = np.median((standard**3).mean(axis=1)), np.median((standard**4).mean(axis=1)) - 3
    low, middle, high = np.median(np.quantile(standard, [0.1, 0.5, 0.9], axis=1), axis=1)
    # A few outliers give a large third moment too, but leave the quantiles symmetric.
    if skew > max(0.5, 4 * np.sqrt(6 / rows)) and high - middle > 1.2 * (middle - low):
        counts = (y >= 0).all() and (y == y.round()).all()
        family = "negative_binomial" if counts else "lognormal" if y.min() > 0 else "exgaussian"
        family = "shifted_lognormal" if model.family == "lognormal" else family
        yield Misfit("Skew", f"The residuals have a long upper tail (skewness {skew:.1f}).", f'Use family="{family}".')
    elif tails and excess > max(1.0, 8 * np.sqrt(24 / rows)):
        logged = " for the log of the response" * (model.family == "lognormal")
        finding = f"More residuals lie far out than the family allows (excess kurtosis {excess:.1f})."
        yield Misfit("Heavy tails", finding, f'Use family="student_t"{logged}.')
