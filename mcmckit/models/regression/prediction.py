"""Predictions of a fitted regression, for new rows and new groups."""

from typing import Any

import numpy as np

from mcmckit.io.columns import as_table
from mcmckit.io.labels import DECIMAL
from mcmckit.models.fits import model_of
from mcmckit.models.regression.evaluation import arguments_at
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.serial import draw_series
from mcmckit.models.regression.specification import MAIN, Arguments
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.posterior import Posterior


def predict(
    posterior: Posterior,
    table: Any = None,
    kind: str = "mean",
    groups: bool = True,
    seed: int | None = None,
    parameter: str | None = None,
) -> Array:
    """`mk.predict`, for a formula. Where there is a number for each category, those are on a last axis."""
    model = model_of(posterior, Regression, "Regression or Anova", "For other models, see post.predictive().")
    if kind not in ("mean", "response", "linear"):
        raise ValueError(f"kind must be 'mean', 'response' or 'linear', not {kind!r}.")
    spec, rows = model.specification, as_table(model.table if table is None else table)
    chains, length = posterior[posterior.names[0]].shape[:2]
    arrays = len(spec.formulas) + 2 * max(len(model.categories), 1)
    require_memory(arrays * 8 * chains * length * len(rows), "These predictions")

    rng = np.random.default_rng(posterior.seed if seed is None else seed)
    p, shape = (
        arguments_at(spec, rows, posterior.pooled(), rng, model.deflections, groups),
        (chains * length, len(rows)),
    )
    if parameter is not None:
        result = parameter_of(p, parameter, kind)
    elif kind != "response":
        result = spec.family.mean(p) if kind == "mean" else p.predictor
    else:
        result = draw_series(p, rng, shape[0]) if spec.series else p.distribution().draw(rng, shape)
        if model.categories and all(DECIMAL.fullmatch(level) for level in model.categories):
            result = np.array([float(level.replace(",", ".")) for level in model.categories])[result.astype(int)]
    last = np.shape(result)[2:]
    result = result if np.shape(result)[:2] == shape else np.broadcast_to(result, shape + last).copy()
    return result.reshape(chains, length, len(rows), *last)


def parameter_of(p: Arguments, name: str, kind: str) -> Array:
    """One of the parameters or measures, by the name that a user gave."""
    spec = p.specification
    own = [*spec.curve_parameters, *(extra for extra in spec.family.extras if extra in spec.links)]
    if name not in (names := [spec.family.main, *own, *spec.family.measures]):
        raise ValueError(f"parameter must be one of {names}, not {name!r}.")
    if kind == "response":
        raise ValueError("A parameter is predicted with kind='mean', or on the scale of its link with kind='linear'.")
    if name not in own and name in spec.family.measures:
        return spec.family.measures[name](p)
    key = name if name in own else MAIN
    return p[key] if kind == "mean" else p.linear(key)
