"""The result of comparing stepping with ramping, for one cell and for many."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcmckit.io.words import counted
from mcmckit.models.spikes.base import spike_model_of
from mcmckit.models.spikes.shares import EVIDENCE, Shares, population_shares
from mcmckit.models.spikes.single_trials import event_table, rate_table
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior

RIVALS = ("stepping", "ramping")
CHOICES = (*RIVALS, "undecided")
NULLS = {"constant": "a constant rate", "course": "a fixed time course"}
CRITERION_NAMES = {"loo": "LOO", "waic": "WAIC", "dic": "DIC", "kfold": "K-fold"}
DECISIVE_ERRORS = 2.0
LEAST_DIFFERENCE = 4.0
"""Between models that predict almost alike the standard error is too small to trust, so a lead must exceed this too."""


class Difference(NamedTuple):
    """How much better one model predicts new trials than another, in elpd, and the standard error of that."""

    elpd: float
    se: float

    @classmethod
    def between(cls, first: Array, second: Array) -> "Difference":
        each = first - second
        return cls(float(each.sum()), float(np.sqrt(each.size * each.var(ddof=1))) if each.size > 1 else np.inf)

    @property
    def needed(self) -> float:
        """The least difference that would be clear."""
        return max(DECISIVE_ERRORS * self.se, LEAST_DIFFERENCE)

    @property
    def _margin(self) -> float:
        return abs(self.elpd) - self.needed

    @property
    def clear(self) -> bool:
        return self._margin > 0

    @property
    def ahead(self) -> bool:
        """Whether the first model is clearly the better."""
        return self.clear and self.elpd > 0

    def _rounded(self) -> tuple[str, str]:
        """Both numbers have one decimal place, or as many as a reader needs to reach the same verdict from them."""
        for places in range(1, np.finfo(float).precision + 2):
            shown = Difference(round(self.elpd, places), round(self.se, places))
            if np.isnan(self._margin) or np.sign(shown._margin) == np.sign(self._margin):
                break
        return f"{shown.elpd:z.{places}f}", f"{shown.se:.{places}f}"

    def in_words(self) -> str:
        """The form for a sentence, such as "10.3, SE 4.1"."""
        return ", SE ".join(self._rounded())

    def __str__(self) -> str:
        return " ± ".join(self._rounded())


def convergence_of(fit: Posterior) -> tuple[float, float]:
    """The largest R-hat and the least ESS."""
    table = np.vstack([fit.convergence(name) for name in fit.names])
    return table[:, 2].max(), table[:, :2].min()


@dataclasses.dataclass(repr=False)
class Verdict:
    """The comparison for one cell, or for one set of simultaneous units.

    Attributes
    ----------
    fits : dict
        The posteriors of "stepping", "ramping", "constant" and, unless the models are the plain ones, "course".
    criterion : str
        The criterion that decides the verdict.
    differences : dict
        Stepping minus ramping, by each criterion. With an ending they score the spikes given the behaviour, and
        "joint" scores the spikes, the response times and the choices together, by LOO.
    over_constant, over_course : Difference
        The better of the two, minus the constant rate and minus the fixed time course.
    problems : list of str
        Reasons not to trust the fits or the criterion.
    recovery : DataFrame or None
        If it was asked for, the count of each verdict on cells simulated from each fitted model (rows).
    checks : DataFrame
        The checks of absolute fit, by model and check, as `check_fit` gives them.
    evidence : list
        The weights of stepping, ramping and neither, for `population_shares`.
    """

    fits: dict[str, Posterior]
    criterion: str
    differences: dict[str, Difference]
    over_constant: Difference
    problems: list[str]
    recovery: pd.DataFrame | None = None
    over_course: Difference | None = None
    checks: pd.DataFrame | None = None
    evidence: list[float] = dataclasses.field(default_factory=list)

    @property
    def difference(self) -> Difference:
        """Stepping minus ramping, by the deciding criterion."""
        return self.differences[self.criterion]

    @property
    def leaning(self) -> str:
        """The model that scores better, however slightly."""
        return RIVALS[self.difference.elpd < 0]

    @property
    def over_nulls(self) -> dict[str, Difference]:
        return {"constant": self.over_constant} | ({"course": self.over_course} if self.over_course else {})

    @property
    def varies(self) -> bool:
        """Whether the better model clearly beats a constant rate, and a fixed time course."""
        return all(difference.ahead for difference in self.over_nulls.values())

    @property
    def choice(self) -> str:
        """One of "stepping", "ramping" and "undecided"."""
        return self.leaning if self.difference.clear and self.varies else "undecided"

    @property
    def leeway(self) -> float:
        """By how much the models' scores would have to be wrong, for the choice to change."""
        margins = [over.elpd - over.needed for over in self.over_nulls.values()]
        return abs(min(abs(self.difference.elpd) - self.difference.needed, *margins))

    def failed_checks(self, kind: str) -> list[str]:
        """The checks of absolute fit that "stepping" or "ramping" fails."""
        return [] if self.checks is None else list(self.checks.loc[kind].query("not passed").index)

    @property
    def neither_fits(self) -> bool:
        """Whether both models fail some check of absolute fit."""
        return all(map(self.failed_checks, RIVALS))

    def trial_table(self, **options: Any) -> pd.DataFrame:
        """`mk.event_table` for both models, side by side: the columns `step_...` and `bound_...`."""
        step, ramp = (event_table(self.fits[kind], **options) for kind in RIVALS)
        design = ["row", "condition", "duration"]
        events = step.drop(columns=design).add_prefix("step_"), ramp.drop(columns=design).add_prefix("bound_")
        return pd.concat([step[design], *events], axis=1)

    def rate_table(self, **options: Any) -> pd.DataFrame:
        """`mk.rate_table` for both models, side by side: the columns `stepping_rate...` and `ramping_rate...`."""
        tables = {kind: rate_table(self.fits[kind], **options) for kind in RIVALS}
        rates = [table.filter(like="rate").add_prefix(f"{kind}_") for kind, table in tables.items()]
        return pd.concat([tables["stepping"].loc[:, :"count"], *rates], axis=1)

    def row(self) -> dict[str, Any]:
        """The verdict as a row of a table."""
        trials = spike_model_of(self.fits["stepping"]).trials
        row = {"verdict": self.choice, "difference": self.difference.elpd, "se": self.difference.se}
        row |= {name: difference.elpd for name, difference in self.differences.items()}
        for null, difference in self.over_nulls.items():
            row |= {f"over_{null}": difference.elpd, f"over_{null}_se": difference.se}
        row |= dict(zip(EVIDENCE, self.evidence))
        row |= {"trials": len(trials), "too_short": trials.too_short, "rate": trials.counts.mean() / trials.bin_width}
        for kind, fit in self.fits.items():
            row[f"{kind}_r_hat"], row[f"{kind}_ess"] = convergence_of(fit)
            row[f"{kind}_draws"] = fit.info["draws"]
        for kind in RIVALS:
            row[f"{kind}_failed_checks"] = "; ".join(self.failed_checks(kind))
            if self.recovery is not None:
                row[f"{kind}_recovered"] = self.recovery.loc[kind, kind] / self.recovery.loc[kind].sum()
        return row | {"neither_fits": self.neither_fits, "problems": " ".join(self.problems)}

    def __repr__(self) -> str:
        undecided = "The verdict is undecided." if self.choice == "undecided" else ""
        caution = "Treat this with caution: there are problems with the fits." if self.problems else ""
        sentences = [undecided, *self._comparisons(), self._fit_in_words(), *self._recovery_in_words(), caution]
        return " ".join(filter(None, sentences))

    def _comparisons(self) -> list[str]:
        """Say how the better model compares with its rival, and with the null models."""
        better, other = self.leaning, RIVALS[self.leaning == "stepping"]
        lead = Difference(abs(self.difference.elpd), self.difference.se)
        verb = "predicts new trials better" if lead.clear else "is not clearly better"
        criterion = CRITERION_NAMES[self.criterion]
        sentences = [f"{better.capitalize()} {verb} than {other} ({criterion} difference {lead.in_words()})."]
        nulls = {f"{NULLS[null]} ({over.in_words()})": over.ahead for null, over in self.over_nulls.items()}
        if beaten := [null for null, ahead in nulls.items() if ahead]:
            sentences.append(f"It beats {' and '.join(beaten)}.")
        if unbeaten := [null for null, ahead in nulls.items() if not ahead]:
            sentences.append(f"It does not clearly beat {' or '.join(unbeaten)}.")
        return sentences

    def _fit_in_words(self) -> str:
        if not (failed := "; ".join(self.failed_checks(self.leaning))):
            return ""
        start = "Neither model fits these spikes, and" if self.neither_fits else "The other model fits, but"
        return f"{start} {self.leaning} fails these checks: {failed}."

    def _recovery_in_words(self) -> list[str]:
        if self.recovery is None:
            return []
        return [
            f"Of {counted(self.recovery.loc[kind].sum(), f'simulated {kind} cell')}, the comparison classed "
            f"{self.recovery.loc[kind, kind]} rightly and {self.recovery.loc[kind, other]} wrongly."
            for kind, other in (RIVALS, RIVALS[::-1])
        ]


class Verdicts(dict[Any, Verdict]):
    """The verdicts by name. `failures` has the reason for each cell that has none, and `files` the saved fits."""

    def __init__(self) -> None:
        self.failures: dict[Any, str] = {}
        self.files: list[Path] = []

    def table(self) -> pd.DataFrame:
        """Make a table with one row per cell. Differences are stepping minus ramping, in elpd."""
        rows = {name: verdict.row() for name, verdict in self.items()}
        rows |= {name: {"verdict": "failed", "problems": reason} for name, reason in self.failures.items()}
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("unit")
        # The gaps in a failed cell's row would turn these counts into floats.
        counts = table.filter(regex="^trials$|^too_short$|_draws$") if self.failures else []
        return table.astype(dict.fromkeys(counts, "Int64"))

    def population(self) -> Shares:
        """The shares that step, ramp or do neither, and each cell's probabilities: see `population_shares`."""
        return population_shares(self)
