"""`GroupComparison`: Bayesian estimation in place of the t test (Kruschke 2013, "BEST")."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.continuous import Exponential, HalfNormal, Normal, StudentT
from mcmckit.graph.elementwise import sqrt
from mcmckit.graph.graph import Graph
from mcmckit.interface.model import Description, Values
from mcmckit.interface.sampler import Sampler
from mcmckit.models.columns import as_labels, as_numbers, as_table, complete_rows, levels_of, require
from mcmckit.models.on_graph import GraphModel
from mcmckit.models.priors import checked_priors, from_plain, param_near, to_plain
from mcmckit.numerics.arrays import Array
from mcmckit.samplers.nuts import NUTS

MOST_GROUPS = 50
SETTINGS = ("value", "by", "paired", "groups", "dropped")


class GroupComparison(GraphModel):
    """Groups with their own `mean` and `sd`, under Student-t noise with a shared `df`, so outliers count for little.

    For each pair of groups it reports `difference` (of means, the first minus the second), `sd_difference`
    and `effect_size` (the difference over the root mean square of the two sds).

    Parameters
    ----------
    table : DataFrame or dict of columns
    value, by : str
        The columns of the measurement and of its group.
    paired : str, optional
        The column of the subject, for two groups measured on the same subjects. The model is then of each
        subject's difference, and `mean` and `sd` are those of the differences.
    order : list, optional
        All the groups, in the order wanted. By default they are sorted.
    priors : dict, optional
        Distributions for "mean", "sd" and "df".
    missing : {"error", "drop"}

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"group": ["drug", "saline"] * 20, "rate": np.tile([8.0, 5.0], 20) + np.sin(np.arange(40))}
    >>> post = mk.sample(mk.GroupComparison(table, value="rate", by="group"), seed=1)
    >>> round(float(post.mean("difference")))
    3
    """

    def __init__(
        self,
        table: Any,
        value: str,
        by: str,
        paired: str | None = None,
        order: list[Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        missing: str = "error",
    ) -> None:
        whole = as_table(table)
        rows = complete_rows(whole, [value, by] + ([] if paired is None else [paired]), missing)
        self.value, self.by, self.paired, self.dropped = value, by, paired, len(whole) - len(rows)
        self.groups = levels_of(rows[by]) if order is None else as_labels(pd.Series(order)).tolist()
        if sorted(self.groups) != sorted(levels_of(rows[by])):
            raise ValueError(f"order must list each group once: {levels_of(rows[by])}.")
        if not 2 <= len(self.groups) <= MOST_GROUPS:
            raise ValueError(f"Column {by!r} must have from 2 to {MOST_GROUPS} groups, but has {len(self.groups)}.")
        self.y, self.index = as_numbers(rows[value]), pd.Index(self.groups).get_indexer(as_labels(rows[by]))
        require(self.y, np.isfinite(self.y), rows, value, "finite")
        if paired is not None:
            self.y = self._differences(as_labels(rows[paired]))
            self.index = np.zeros(len(self.y), int)

        spreads = [self.y[self.index == k].std() for k in range(self.index.max() + 1)]
        if min(spreads) == 0:
            which = "The differences" if paired else f"The values of group {self.groups[np.argmin(spreads)]!r}"
            raise ValueError(f"{which} do not vary, or there is only one, so their spread can't be estimated.")
        centre = 0.0 if paired else self.y.mean()
        reach = 5 * np.sqrt(np.mean((self.y - centre) ** 2))
        self._priors = {
            "mean": Normal(mean=centre, sd=reach),
            # Without a floor, tied values would let the sd collapse onto them.
            "sd": Truncated(distribution=HalfNormal(sd=reach), lower=min(spreads) / 1000),
            "df": Truncated(distribution=Exponential(rate=1 / 29), lower=1),
        }
        self._priors |= checked_priors(priors, self._priors, ["sd", "df"])
        self._build()

    def _differences(self, subjects: Array) -> Array:
        if len(self.groups) != 2:
            raise ValueError(f"A paired comparison takes two groups. For more, use Anova with (1 | {self.paired}).")
        codes, names = pd.factorize(subjects)
        counts, values = np.zeros((2, len(names), 2))
        np.add.at(counts, (codes, self.index), 1)
        if (counts != 1).any():
            subject, group = np.argwhere(counts != 1)[0]
            raise ValueError(
                f"{self.paired} {names[subject]!r} has {counts[subject, group]:.0f} rows in group "
                f"{self.groups[group]!r}, "
                "but a paired comparison needs one in each group."
            )
        values[codes, self.index] = self.y
        return values[:, 0] - values[:, 1]

    def _build(self) -> None:
        self.graph = g = Graph()
        shape = () if self.paired else (len(self.groups),)
        parts = [self.y[self.index == k] for k in range(shape[0] if shape else 1)]
        parts = [part if len(part) > 1 and np.ptp(part) else np.r_[self.y, -1, 1] for part in parts]
        centres, spreads, sizes = (np.reshape([f(part) for part in parts], shape) for f in (np.median, np.std, len))
        mean = param_near(g, "mean", self._priors["mean"], centres, spreads / np.sqrt(sizes), shape)
        sd = param_near(g, "sd", self._priors["sd"], spreads, 1.0, shape)
        df = param_near(g, "df", self._priors["df"], 20.0, 1.0)
        if self.paired:
            g.derive("effect_size", g.derive("difference", mean) / sd)
        else:
            pairs = list(itertools.combinations(range(len(self.groups)), 2))
            first, second = np.array(pairs).T if len(pairs) > 1 else pairs[0]
            difference = g.derive("difference", mean[first] - mean[second])
            g.derive("sd_difference", sd[first] - sd[second])
            g.derive("effect_size", difference / sqrt((sd[first] ** 2 + sd[second] ** 2) / 2))
            compared = {"pair": [f"{self.groups[a]} - {self.groups[b]}" for a, b in pairs]}
            self.axes = {name: {"group": self.groups} for name in ("mean", "sd")}
            self.axes |= {name: compared for name in g.derived if len(pairs) > 1}
            mean, sd = mean[self.index], sd[self.index]
        self.response_name = self.value + " (observed)" * (self.value in g.quantities)
        g.observe(self.response_name, StudentT(df=df, loc=mean, scale=sd), self.y)

    def _rebuilt(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        other._build()
        return other

    def default_sampler(self) -> Sampler:
        # A small group's mean and sd form a funnel.
        return NUTS(target_accept=0.97 if np.bincount(self.index).min() < 20 else None)

    def with_data(self, observed: Values) -> Self:
        return self._rebuilt(y=self.graph.with_data(observed).observed[self.response_name])

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        return self._rebuilt(_priors=self._priors | checked_priors(priors, self._priors, ["sd", "df"]))

    def subset(self, rows: ArrayLike) -> Self:
        kept = self.row_numbers(rows)
        return self._rebuilt(y=self.y[kept], index=self.index[kept])

    def describe(self) -> Description | None:
        try:
            priors = {name: to_plain(prior) for name, prior in self._priors.items()}
        except ValueError:
            return None
        return Description(
            {name: getattr(self, name) for name in SETTINGS} | {"priors": priors}, {"y": self.y, "index": self.index}
        )

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = description
        priors = {name: from_plain(prior) for name, prior in settings["priors"].items()}
        return cls.__new__(cls)._rebuilt(**{name: settings[name] for name in SETTINGS}, **arrays, _priors=priors)

    def __str__(self) -> str:
        pairing = f", paired by {self.paired}" if self.paired else ""
        dropped = f" ({self.dropped} rows dropped for missing values)" if self.dropped else ""
        lines = [
            f"{self.value} by {self.by}{pairing}: {(' - ' if len(self.groups) == 2 else ', ').join(self.groups)}",
            f"student_t family; {len(self.y)} {'pairs' if self.paired else 'rows'}{dropped}",
            "Priors:",
        ]
        return "\n".join(lines + [f"  {name} ~ {prior}" for name, prior in self._priors.items()])
