"""`GroupComparison`: Bayesian estimation in place of the t test (Kruschke 2013, "BEST")."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.positive import Exponential, HalfNormal
from mcmckit.graph.distributions.unbounded import Normal, StudentT
from mcmckit.graph.elementwise import sqrt
from mcmckit.graph.graph import Graph
from mcmckit.interface.model import Description, Values
from mcmckit.interface.sampler import Sampler
from mcmckit.io.columns import as_numbers, as_table, complete_rows, require
from mcmckit.io.formula import as_written
from mcmckit.io.labels import as_labels, levels_of, positions
from mcmckit.models.on_graph import GraphModel
from mcmckit.models.priors import checked_priors, described_priors, describing, param_near
from mcmckit.models.regression.families import FAMILIES
from mcmckit.models.regression.ties import FLOOR, collapsing_tie, least_df
from mcmckit.numerics.arrays import Array
from mcmckit.samplers.nuts import NUTS

MOST_GROUPS = 50
SETTINGS = ("value", "by", "paired", "groups", "dropped")


class GroupComparison(GraphModel):
    """A comparison of two or more groups, which is the Bayesian counterpart of a t-test (Kruschke's BEST).

    Each group has its own `mean` and `sd`. The noise is Student-t with a shared `df`, so outliers count for little.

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
        self.groups = levels_of(rows[by])
        if order is not None:
            places = positions(pd.Series(order), self.groups)
            if sorted(places) != list(range(len(self.groups))):
                raise ValueError(f"order must list each group once: {self.groups}.")
            self.groups = [self.groups[place] for place in places]
        if not 2 <= len(self.groups) <= MOST_GROUPS:
            raise ValueError(f"Column {by!r} must have from 2 to {MOST_GROUPS} groups, but has {len(self.groups)}.")
        self.y, self.index = as_numbers(rows[value]), pd.Index(self.groups).get_indexer(as_labels(rows[by]))
        require(self.y, np.isfinite(self.y), rows, value, "finite")
        measured = self.y
        if paired is not None:
            self.y = self._differences(as_labels(rows[paired]))
            self.index = np.zeros(len(self.y), int)

        parts = [self.y[self.index == k] for k in range(self.index.max() + 1)]
        names = ["differences"] if paired else [f"values of group {group!r}" for group in self.groups]
        spreads = [part.std() for part in parts]
        for name, part in zip(names, parts):
            # Rounding gives even equal values an sd, of about 1e-16 of their size.
            if np.ptp(part) <= 1e-15 * np.abs(measured if paired else part).max():
                raise ValueError(
                    f"The {name} do not vary, or there is only one, so their spread can't be estimated. "
                    f"Use {self._regression_for(measured)}."
                )
        centre = 0.0 if paired else self.y.mean()
        reach = 5 * np.sqrt(np.mean((self.y - centre) ** 2))
        self._priors = {
            "mean": Normal(mean=centre, sd=reach),
            # Without a floor, tied values would let the sd collapse onto them.
            "sd": Truncated(distribution=HalfNormal(sd=reach), lower=min(spreads) * FLOOR),
            "df": Truncated(distribution=Exponential(rate=1 / 29), lower=1),
        }
        self._priors |= checked_priors(priors, self._priors, ["sd", "df"])
        for name, part in zip(names, parts):
            if tie := collapsing_tie(part, least_df(self._priors["df"])):
                raise ValueError(
                    f"{tie.rows} of the {len(part)} {name} are tied at {tie.value:g}. Student-t noise would collapse "
                    f"on to them, and take the rest for outliers. Use {self._regression_for(measured)}."
                )
        self._build()

    def _regression_for(self, values: Array) -> str:
        """The model that suits these values where this one does not."""
        value, by, paired = map(as_written, (self.value, self.by, self.paired))
        formula = f"{value} ~ C({by})" + (f" + (1 | {paired})" if self.paired else "")
        counts = FAMILIES["negative_binomial"].valid(values, values).all()
        # Ratings are whole numbers too, but vary far less than counts of that size do.
        family = "negative_binomial" if counts and values.var() > values.mean() / 2 else "normal"
        if counts and values.max() == 1:
            family = "bernoulli"
        return f'Regression("{formula}", table, family="{family}"), or mcmckit regress with --family {family}'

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
        # A subset may leave a group with no spread. The other values then stand in, or at worst the number 1.
        others = self.y if np.ptp(self.y) else np.r_[self.y, 0, abs(self.y[0]) or 1]
        parts = [part if len(part) > 1 and np.ptp(part) else others for part in parts]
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
        return describing(
            self._priors, {name: getattr(self, name) for name in SETTINGS}, {"y": self.y, "index": self.index}
        )

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = description
        priors = described_priors(description)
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
