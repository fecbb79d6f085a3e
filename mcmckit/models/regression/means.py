"""Marginal means of a formula model: its predictions for each cell, with everything else balanced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.interface.model import Model
from mcmckit.io.arithmetic import Calculation
from mcmckit.io.columns import as_numbers
from mcmckit.models.fits import model_of
from mcmckit.models.regression.evaluation import arguments_at
from mcmckit.models.regression.means_grid import Grid, Predictors, as_list
from mcmckit.models.regression.prediction import parameter_of
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.specification import MAIN, Arguments
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.posterior import Posterior

BLOCK_CELLS = 2**22
NUDGE = 1e-4
"""A slope is measured over this many sds of its covariate, on either side."""


class Derived(Model):
    """The shapes and labels of quantities that were worked out from a fit."""

    def __init__(self, shapes: dict[str, Shape], axes: Mapping[str, Mapping[str, list[str]]]) -> None:
        self.shapes, self.axes = shapes, axes

    @property
    def parameters(self) -> dict[str, Shape]:
        return self.shapes


def predictors_of(posterior: Posterior) -> Predictors:
    return Predictors(model_of(posterior, Regression, "Regression or Anova"))


def settings_at(predictors: Predictors, at: Any) -> dict[str, Any]:
    if not isinstance(at, Mapping | None):
        raise ValueError(f"at is a dict of values by predictor, such as {{'dose': [1, 2]}}, not {at!r}.")
    return {predictors.named(name): values for name, values in (at or {}).items()}


def _in_cells(posterior: Posterior, grid: Grid, rows: pd.DataFrame, scale: str, parameter: str | None) -> Array:
    """Average each linear predictor over a cell's rows, and only then leave the link scale."""
    model, draws, blocks = grid.predictors.model, posterior.pooled(), []
    spec, count, step = model.specification, len(next(iter(draws.values()))), max(BLOCK_CELLS // len(rows), 1)
    require_memory(32.0 * count * len(grid.cells) * max(len(model.categories), 1), "These means")
    for start in range(0, count, step):
        block = {name: values[start : start + step] for name, values in draws.items()}
        each = arguments_at(spec, rows, block, np.random.default_rng(0), model.deflections, groups=False)

        def source(name: str, each: Arguments = each) -> Array:
            return grid.average(each.linear(name)) if name in spec.formulas else each.source(name)

        averaged = Arguments(spec, rows.iloc[grid.starts], source)
        if spec.curve and parameter not in [*spec.curve_parameters, *spec.family.extras]:
            # A curve is not linear in its parameters, so it is the curve that is averaged.
            averaged.known[MAIN] = spec.family.inverse_link(grid.average(each.predictor))
        if parameter is not None:
            result = parameter_of(averaged, parameter, "mean" if scale == "response" else "linear")
        else:
            result = spec.family.mean(averaged) if scale == "response" else averaged.predictor
        blocks.append(np.broadcast_to(result, (min(step, count - start), len(grid.cells), *np.shape(result)[2:])))
    return np.concatenate(blocks)


def calculation_of(predictors: Predictors, slope: Any) -> Calculation:
    """What a slope is taken against: a covariate, or a numeric variable of a formula, such as log(dose)."""
    known = {name: Calculation(f"`{name}`") for name in predictors.covariates}
    known |= {name: one for name, one in predictors.variables.items() if set(one.columns) <= set(predictors.covariates)}
    if not isinstance(slope, str) or slope not in known:
        raise ValueError(f"slope must be one of the fit's covariates {list(known)}, not {slope!r}.")
    return known[slope]


def _differentiated(measure: Callable[[pd.DataFrame], Array], grid: Grid, slope: str) -> Callable[..., Array]:
    calculation, model = calculation_of(grid.predictors, slope), grid.predictors.model
    name = calculation.columns[0]
    # The nudge must not cross zero, where a logarithm or a root ends.
    sizes = np.abs(grid.rows[name].to_numpy())
    nudge = min(NUDGE * as_numbers(model.table[name]).std(), 10 * NUDGE * sizes[sizes > 0].min(initial=np.inf))
    floor = 0.0 if min(as_numbers(model.table[name]).min(), grid.rows[name].min()) >= 0 else -np.inf

    def gradient(rows: pd.DataFrame) -> Array:
        low, high = (rows.assign(**{name: np.maximum(rows[name] + step, floor)}) for step in (-nudge, nudge))
        below, above = (np.asarray(calculation(one, model.coding.constants), float) for one in (low, high))
        if not (run := grid.average((above - below)[None])).all():
            raise ValueError(f"{slope} does not change with {name} here, so there is no slope against it.")
        rise = measure(high) - measure(low)
        return rise / run.reshape(run.shape + (1,) * (rise.ndim - 2))

    return gradient


def cell_values(posterior: Posterior, grid: Grid, scale: str, slopes: Sequence[str], parameter: str | None) -> Array:
    """The mean in each cell, or its slope: an array (draw, cell), with a last axis if the response has categories."""
    if scale not in ("response", "link"):
        raise ValueError(f"scale must be 'response' or 'link', not {scale!r}.")

    def level(rows: pd.DataFrame) -> Array:
        return _in_cells(posterior, grid, rows, scale, parameter)

    measure: Callable[..., Array] = level
    for slope in slopes:
        measure = _differentiated(measure, grid, slope)
    return measure(grid.rows)


def labelled(posterior: Posterior, values: Mapping[str, Array], cells: dict[str, list[str]], what: str) -> Posterior:
    """A posterior of arrays (draw, cell). It has an axis for each entry of `cells`, if they are fully crossed."""
    first, model = next(iter(values.values())), posterior.model
    levels = {name: list(dict.fromkeys(labels)) for name, labels in cells.items()}
    axes = {f"{name}_level": labels for name, labels in levels.items()}
    if np.prod([len(labels) for labels in levels.values()]) != first.shape[1]:
        axes = {"cell": [", ".join(cell) for cell in zip(*cells.values())]}
    if first.ndim == 3:
        assert isinstance(model, Regression)
        axes["category"] = model.categories
        cells = {name: np.repeat(labels, first.shape[2]).tolist() for name, labels in cells.items()}
        cells[model.response_name] = model.categories * first.shape[1]
    shape, leading = tuple(map(len, axes.values())), posterior[posterior.names[0]].shape[:2]
    draws = {name: array.reshape(leading + shape) for name, array in values.items()}
    derived = Derived(dict.fromkeys(draws, shape), dict.fromkeys(draws, axes) if axes else {})
    return Posterior(derived, draws, posterior.stats, posterior.info | {"cells": cells, "measure": what})


def measure_name(model: Regression, scale: str, slopes: Sequence[str], parameter: str | None) -> str:
    """What the values are, for a plot's axis."""
    spec = model.specification
    if parameter is None and scale == "response":
        name = "chance" if model.categories else model.response_name + " / trials" * bool(spec.left.trials)
    elif parameter is None and model.categories:
        name = "linear predictor"
    else:
        name = parameter or (model.response_name if spec.family.main == "mu" else spec.family.main)
        link = spec.links.get(name if name != model.response_name and name != spec.family.main else MAIN, "identity")
        name += f", {link} scale" * (scale == "link" and link != "identity")
    return f"slope of {name} on {' and '.join(slopes)}" if slopes else name


def means(
    posterior: Posterior,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    slope: str | None = None,
    parameter: str | None = None,
) -> Posterior:
    """The posterior of a formula model's marginal means, as R's emmeans defines them: `mean`, labelled by cell.

    Each level of any other factor counts equally, however many rows it has. Covariates are at their means, and group
    effects at zero. The average is taken on the link scale, and then transformed.

    Parameters
    ----------
    posterior : Posterior
    by : name or list of names, optional
        The predictors whose combinations are the cells. By default there is one overall mean.
    at : dict, optional
        Values of covariates, or the levels of factors to keep.
    scale : {"response", "link"}
        The first is the scale of the formula's left side. There, ratings and categories get the chance of each.
    slope : str, optional
        A covariate. The result is then `slope`: how fast each mean changes with it.
    parameter : str, optional
        Another parameter to take the means of, such as "sigma".

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"drug": ["a", "b", "b"] * 8, "y": np.tile([1.0, 3.0, 3.0], 8) + np.sin(np.arange(24))}
    >>> mk.means(mk.sample(mk.Regression("y ~ drug", table), seed=1), by="drug").summary()["mean"].round().to_dict()
    {'mean[a]': 1.0, 'mean[b]': 3.0}
    """
    predictors, slopes = predictors_of(posterior), as_list(slope)
    grid = Grid(predictors, [predictors.named(name) for name in as_list(by)], settings_at(predictors, at))
    values = {"slope" if slopes else "mean": cell_values(posterior, grid, scale, slopes, parameter)}
    cells = {name: grid.labels(name) for name in grid.by}
    return labelled(posterior, values, cells, measure_name(predictors.model, scale, slopes, parameter))
