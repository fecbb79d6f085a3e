"""Comparing fits to the same data by how well they predict."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.bayes_factors import evidence_table
from mcmckit.workflow.criteria import Criterion, dic, group_column, loo, waic
from mcmckit.workflow.cross_validation import kfold
from mcmckit.workflow.marginal_likelihood import marginal_likelihood
from mcmckit.workflow.maximum_likelihood import aic, bic
from mcmckit.workflow.progress import with_progress
from mcmckit.workflow.same_data import require_same_data

CRITERIA: dict[str, Callable[..., Criterion]] = {
    "loo": loo,
    "waic": waic,
    "dic": dic,
    "kfold": kfold,
    "aic": aic,
    "bic": bic,
}


def compare(fits: Mapping[str, Posterior], criterion: str = "loo", **settings: Any) -> pd.DataFrame:
    """A table of fits to the same data, the best first.

    `elpd_diff` is how far each falls short of the best, and `se_diff` that difference's standard error.
    `weight` is its share in the mixture that predicts best (stacking; Yao et al. 2018). A response that a
    formula transforms is scored on its original scale, so `log(y)` can stand beside `y`.

    Parameters
    ----------
    fits : dict of posteriors
    criterion : {"loo", "waic", "dic", "kfold", "aic", "bic", "bayes_factor"}
        With "bayes_factor", the table has each log marginal likelihood, each log Bayes factor against the best, and
        each model's probability if all were equally probable beforehand.
    **settings
        These are passed to the criterion's own function, such as `groups` for `loo` and `folds` for `kfold`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"x": np.arange(40), "y": np.arange(40) / 10 + np.sin(np.arange(40))}
    >>> fits = {formula: mk.sample(mk.Regression(formula, table), seed=1) for formula in ["y ~ 1", "y ~ x"]}
    >>> list(mk.compare(fits).index)
    ['y ~ x', 'y ~ 1']
    """
    key = str(criterion).lower().replace("-", "").replace("_", "")
    if key not in CRITERIA and key != "bayesfactor":
        raise ValueError(f"criterion must be one of {[*CRITERIA, 'bayes_factor']}, not {criterion!r}.")
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Posterior) for fit in fits.values()):
        raise ValueError("compare takes a dict of posteriors by name, such as {'full': first, 'null': second}.")
    require_same_data(fits)
    if key == "bayesfactor":
        return evidence_table({name: marginal_likelihood(fit, **settings) for name, fit in fits.items()})
    if isinstance(groups := settings.get("groups"), str):
        # Only some of the formulas may use that column.
        found = (group_column(fit, groups) for fit in fits.values())
        settings["groups"] = next((column for column in found if column is not None), groups)
    scored = with_progress(fits, "Scoring", settings.get("progress"))
    results = {name: CRITERIA[key](fits[name], **settings) for name in scored}
    for name, result in results.items():
        log_jacobian = fits[name].model.log_jacobian
        log_jacobian = log_jacobian if result.member is None else np.bincount(result.member, log_jacobian)
        result.pointwise = np.ravel(result.pointwise + log_jacobian)
        if not np.isfinite(result.pointwise).all():
            raise ValueError(f"The fit {name!r} gives some observations a log likelihood that is not finite.")
    sizes = {name: result.pointwise.size for name, result in results.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The fits divide the data into different numbers of observations: {sizes}.")

    names = sorted(results, key=lambda name: -results[name].elpd)
    pointwise = np.array([results[name].pointwise for name in names])
    shortfall = pointwise[0] - pointwise
    table = pd.DataFrame([results[name].totals() for name in names], pd.Index(names, name="model"))
    table["elpd_diff"], table["se_diff"] = shortfall.sum(axis=1), np.sqrt(shortfall.shape[1] * shortfall.var(axis=1))
    table["weight"] = stacking_weights(pointwise)
    table.attrs["criterion"] = results[names[0]].name
    return table


def stacking_weights(pointwise: Array) -> Array:
    """The weights that maximise the log score of a mixture of models, from an array (model, observation)."""
    from scipy.optimize import minimize

    densities, count = np.exp(pointwise - pointwise.max(axis=0)), len(pointwise)

    def loss(weights: Array) -> tuple[float, Array]:
        # The second term is least, for any proportions, where the weights sum to 1.
        mixture = weights @ densities
        return weights.sum() - np.log(mixture).mean(), 1 - (densities / mixture).mean(axis=1)

    options = {"ftol": 1e-15, "gtol": 1e-10}
    weights = minimize(loss, np.full(count, 1 / count), jac=True, bounds=[(1e-12, None)] * count, options=options).x
    return weights / weights.sum()
