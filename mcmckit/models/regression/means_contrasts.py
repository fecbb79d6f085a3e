"""Contrasts: differences between marginal means, or between slopes."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcmckit.io.labels import label
from mcmckit.io.left_side import split
from mcmckit.models.regression.means import (
    calculation_of,
    cell_values,
    labelled,
    measure_name,
    predictors_of,
    settings_at,
)
from mcmckit.models.regression.means_grid import Grid, as_list
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.posterior import Posterior

Within = Mapping[str, Any] | str | Sequence[str] | None
MOST_PAIRS = 5000
Cell = tuple[int, ...]


class _Compared:
    """The cells of a term, within each stratum: each combination of the predictors that are held apart."""

    def __init__(self, posterior: Posterior, term: str, within: Within, at: Any, slope: Any, levels: list[Any]) -> None:
        self.posterior, self.term, predictors = posterior, term, predictors_of(posterior)
        whole = not isinstance(term, str) or term in [*predictors.factors, *predictors.covariates]
        parts = [term] if whole else split(term, ":")
        # As in the formula, a covariate beside a factor stands for its slope.
        numeric = [name for name in parts if len(parts) > 1 and name in [*predictors.variables, *predictors.covariates]]
        self.names = [predictors.named(name) for name in parts if name not in numeric] or [predictors.named(term)]
        self.slopes, fixed = numeric + as_list(slope), settings_at(predictors, at)
        if isinstance(within, Mapping):
            fixed |= settings_at(predictors, within)
            within = [name for name, values in within.items() if len(as_list(values)) > 1]
        self.strata = [predictors.named(name) for name in as_list(within)]
        if levels and self.names[0] in predictors.covariates:
            fixed[self.names[0]] = self._values = list(dict.fromkeys(levels))
        self.grid = Grid(predictors, self.strata + self.names, fixed)
        codes = self.grid.cells.to_numpy()
        self.places: dict[Cell, dict[Cell, int]] = {}
        for place, row in enumerate(map(tuple, codes.tolist())):
            self.places.setdefault(row[: len(self.strata)], {})[row[len(self.strata) :]] = place

    def text(self, cell: Cell, names: list[str] | None = None) -> str:
        return ", ".join(self.grid.axes[name].labels[code] for name, code in zip(names or self.names, cell))

    def find(self, level: Any) -> Cell:
        """The cell for a level, a tuple of levels, or a label from the summary."""
        if self.names[0] in self.grid.predictors.covariates:
            return (self._values.index(level),)
        given = level if isinstance(level, tuple) else (level,)
        known = {self.text(cell): cell for cells in self.places.values() for cell in cells}
        text = ", ".join(map(label, given))
        if len(given) == len(self.names):
            text = self.text(tuple(self.grid.axes[name].find(name, one) for name, one in zip(self.names, given)))
        if text not in known:
            raise ValueError(f"{self.term} has no level {text!r}. Its levels are {list(known)}.")
        return known[text]

    def result(self, contrasts: Mapping[str, Mapping[Cell, float]], scale: str, parameter: str | None) -> Posterior:
        """Each named contrast, in each stratum that has all its cells. A lone contrast has no name."""
        from scipy import sparse

        model, entries = self.grid.predictors.model, []
        cells: dict[str, list[str]] = {name: [] for name in [*self.strata, self.term]}
        for (stratum, places), (title, weights) in itertools.product(self.places.items(), contrasts.items()):
            if weights.keys() <= places.keys():
                entries += [(weight, len(cells[self.term]), places[cell]) for cell, weight in weights.items()]
                cells[self.term].append(title)
                for name, code in zip(self.strata, stratum):
                    cells[name].append(self.text((code,), [name]))
        if not entries:
            raise ValueError(f"There are no two levels of {self.term} to compare within one level of {self.strata}.")
        values, (amounts, rows, columns) = (
            cell_values(self.posterior, self.grid, scale, self.slopes, parameter),
            zip(*entries),
        )
        require_memory(24.0 * values[:, 0].size * len(cells[self.term]), "These contrasts")
        matrix = sparse.csr_array((amounts, (rows, columns)), (len(cells[self.term]), values.shape[1]))
        by_cell = np.moveaxis(values, 1, 0)
        difference = np.moveaxis((matrix @ by_cell.reshape(len(by_cell), -1)).reshape(-1, *by_cell.shape[1:]), 0, 1)
        if "" in contrasts:
            del cells[self.term]
        draws = {"contrast": difference} | self._effect_size(difference, scale, parameter)
        return labelled(
            self.posterior, draws, cells, f"contrast of {measure_name(model, scale, self.slopes, parameter)}"
        )

    def _effect_size(self, difference: Array, scale: str, parameter: str | None) -> dict[str, Array]:
        """A difference of slopes counts over one sd of its covariate, so that the effect size has no units."""
        model = self.grid.predictors.model
        spec = model.specification
        linear = scale == "link" or spec.family.link == "identity"
        if parameter is not None or not linear or "sigma" not in spec.constants or model.family == "exgaussian":
            return {}
        calculations = [calculation_of(self.grid.predictors, slope) for slope in self.slopes]
        step = np.prod([np.std(np.asarray(one(model.table, model.coding.constants), float)) for one in calculations])
        return {"effect_size": difference * step / self.posterior["sigma"].reshape(-1, 1)}


def contrast(
    posterior: Posterior,
    term: str,
    first: Any,
    second: Any = None,
    within: Within = None,
    scale: str = "link",
    at: Mapping[str, Any] | None = None,
    slope: str | None = None,
    parameter: str | None = None,
) -> Posterior:
    """The posterior of a `contrast` between marginal means, and, if the model has one `sigma`, its `effect_size`.

    Parameters
    ----------
    posterior : Posterior
        A fit of a `Regression` or an `Anova`.
    term : str
        A factor; an interaction such as "group:phase", whose cells are tuples of levels; or a covariate, whose levels
        are any values. A covariate in an interaction, as in "group:dose", asks for a contrast of its slopes.
    first, second : levels, or lists of levels
        The contrast is the mean of `first` minus that of `second`. Or give only `first`, as a dict of weights that
        sum to zero.
    within : dict, or names, optional
        Levels to hold other predictors at, such as {"group": "control"}; or names, for a contrast at each level.
    scale : {"link", "response"}
    at, slope, parameter : optional
        As for `means`. The effect size of a contrast of slopes is for one sd of the covariate.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"dose": [1, 2, 3] * 8, "y": np.tile([1.0, 2.0, 3.0], 8) + np.sin(np.arange(24))}
    >>> post = mk.sample(mk.Regression("y ~ C(dose)", table), seed=1)
    >>> round(float(mk.contrast(post, "dose", 3, 1).mean("contrast")))
    2
    >>> mk.contrast(post, "C(dose)", {1: -0.5, 3: 0.5}).names
    ['contrast', 'effect_size']
    """
    if isinstance(first, Mapping) != (second is None):
        raise ValueError("Give two levels to compare, `first` and `second`, or `first` alone as a dict of weights.")
    if isinstance(first, Mapping):
        given = list(zip(first, as_array("A contrast's weights", list(first.values()))))
    else:
        sides = [side if isinstance(side, list) else [side] for side in (first, second)]
        given = [(level, sign / len(side)) for sign, side in zip((1, -1), sides) for level in side]
    compared = _Compared(posterior, term, within, at, slope, [level for level, _ in given])
    weights: dict[Cell, float] = {}
    for level, weight in given:
        cell = compared.find(level)
        weights[cell] = weights.get(cell, 0.0) + float(weight)
    if not abs(sum(weights.values())) < 1e-9 * sum(map(abs, weights.values())):
        shown = {compared.text(cell): weight for cell, weight in weights.items()}
        raise ValueError(f"A contrast's weights must sum to zero, and not all be zero, but they are {shown}.")
    return compared.result({"": weights}, scale, parameter)


def pairwise(
    posterior: Posterior,
    term: str,
    within: Within = None,
    scale: str = "link",
    at: Mapping[str, Any] | None = None,
    slope: str | None = None,
    parameter: str | None = None,
) -> Posterior:
    """The `contrast` between each pair of a term's levels, labelled by pair. The arguments are as for `contrast`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"drug": ["a", "b", "c"] * 8, "y": np.tile([1.0, 2.0, 6.0], 8) + np.sin(np.arange(24))}
    >>> mk.pairwise(mk.sample(mk.Regression("y ~ drug", table), seed=1), "drug").labels("contrast")
    ['contrast[a - b]', 'contrast[a - c]', 'contrast[b - c]']
    """
    compared = _Compared(posterior, term, within, at, slope, [])
    if (count := sum(len(cells) * (len(cells) - 1) // 2 for cells in compared.places.values())) > MOST_PAIRS:
        raise ValueError(f"{term} has {count:,} pairs, and the limit is {MOST_PAIRS:,}. Choose some levels with `at`.")
    pairs = sorted({pair for cells in compared.places.values() for pair in itertools.combinations(cells, 2)})
    weights = {f"{compared.text(one)} - {compared.text(other)}": {one: 1.0, other: -1.0} for one, other in pairs}
    return compared.result(weights, scale, parameter)
