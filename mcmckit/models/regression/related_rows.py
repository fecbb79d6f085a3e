"""Checks for rows that err together, which make a regression's intervals too narrow."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from mcmckit.io.columns import holds_numbers
from mcmckit.io.formula import as_written
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.residuals import LEVEL, Misfit, bin_means, chance_if_alike
from mcmckit.numerics.arrays import Array


def groups_of(model: Regression, parameters: Sequence[str]) -> list[tuple[str, ...]]:
    """The columns that set each grouping in these parameters' formulas."""
    formulas = [formula for name, formula in model.specification.formulas.items() if name in parameters]
    return list(dict.fromkeys(tuple(one.columns_of([group.factor])) for one in formulas for group in one.groups))


def cells_of(model: Regression, columns: Sequence[str]) -> Array:
    """A number for each row, which is the same for rows that agree on these columns."""
    return model.table.groupby(list(dict.fromkeys(columns)), observed=True, sort=False).ngroup().to_numpy()


def err_together(residuals: Array, cells: Array, tests: int) -> bool:
    """Whether the cells' mean residuals vary clearly more than those of independent rows, and by half as much again."""
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    excess = np.median(bin_means(centred, cells) ** 2 @ np.bincount(cells) / centred.var(axis=1)) / max(cells.max(), 1)
    return bool(excess > 1.5 and chance_if_alike(residuals, cells) < LEVEL / tests)


def related_rows(
    model: Regression, residuals: Array, groups: Sequence[tuple[str, ...]], where: str = ""
) -> Iterator[Misfit]:
    """Rows of one group and one level that err together, and so are not independent evidence about the level.

    Either the level's effect varies between the groups, or each level has its own groups under the same names.
    `where` says which formula the cure belongs in.
    """
    table = model.table
    factors = [name for name, is_factor in model.predictors.items() if is_factor or table[name].nunique() == 2]
    for group, factor in itertools.product(groups, factors):
        own, cells = cells_of(model, group), cells_of(model, [*group, factor])
        if own.max() < cells.max() < len(cells) / 1.5 and err_together(residuals, cells, len(groups) * len(factors)):
            name, level = ":".join(map(as_written, group)), as_written(factor)
            term = level if table[factor].nunique() == 2 or not holds_numbers(table[factor]) else f"C({level})"
            yield Misfit(
                "Related rows",
                f"Rows with the same {' and '.join([*group, factor])} have correlated residuals, so the intervals for "
                f"{factor} are too narrow.",
                f"If each {factor} has its own {group[-1]} under the same names, write {level}:{name} for {name} in "
                f"the group terms. Otherwise let the effect vary, as in ({term} | {name}){where}.",
            )
