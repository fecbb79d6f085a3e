"""Bayes factors, and how they depend on the width of the priors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.diagnostics.pointwise import log_sum_exp
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.many import refit_settings
from mcmckit.workflow.marginal_likelihood import MarginalLikelihood, marginal_likelihood
from mcmckit.workflow.same_data import require_same_data
from mcmckit.workflow.sensitivity import refits_with_widths, scalable_priors


def factor_text(log: float) -> str:
    """A Bayes factor to two or three digits, however large or small it is."""
    if not np.isfinite(log) or abs(log) < np.log(999):
        return f"{np.exp(log):.3g}"
    if 0 < log < np.log(995_000):
        return f"{float(f'{np.exp(log):.2g}'):,.0f}"
    exponent = int(np.floor(log / np.log(10) + np.log10(10 / 9.95)))
    return f"{np.exp(log - exponent * np.log(10)):.1f}e{exponent}"


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """How much more probable the data are under the first of two `fits`: its `log`, and the standard error of that."""

    fits: tuple[Posterior, Posterior]
    marginals: tuple[MarginalLikelihood, MarginalLikelihood]

    @property
    def log(self) -> float:
        return self.marginals[0].log - self.marginals[1].log

    @property
    def se(self) -> float:
        return float(np.hypot(self.marginals[0].se, self.marginals[1].se))

    def __repr__(self) -> str:
        return f"Bayes factor {factor_text(self.log)} for the first model (log {self.log:z.3f}, SE {self.se:.2g})"

    def tested_priors(self) -> list[str]:
        """The names of the priors that the factor tests, among those that have a width.

        They are the priors that only one model has. If there are none, they are those that differ, or else all.
        """
        first, second = (fit.model.priors for fit in self.fits)
        names = list(dict.fromkeys(name for fit in self.fits for name in scalable_priors(fit.model)))
        own = [name for name in names if (name in first) != (name in second)]
        return own or [name for name in names if str(first[name]) != str(second[name])] or names

    def by_prior_width(
        self,
        scales: Iterable[float] = (0.25, 0.5, 2.0, 4.0),
        priors: str | Iterable[str] | None = None,
        **settings: Any,
    ) -> pd.DataFrame:
        """Refit with some priors' widths multiplied by each scale, and tabulate the factor's `log` and `se`.

        By default those are the priors of the parameters that only one of the models has: the effects being tested.
        `settings` are passed to `sample_many`. By default, a refit has the settings of the original fit.
        """
        names = self.tested_priors() if priors is None else [priors] if isinstance(priors, str) else list(priors)
        owned = [scalable_priors(fit.model) for fit in self.fits]
        if not names or not set(names) <= set(owned[0] + owned[1]):
            known = list(dict.fromkeys(owned[0] + owned[1]))
            raise ValueError(f"The priors whose width can be scaled are {known}, not {names or 'any'}.")
        others, sides = [scale for scale in dict.fromkeys(scales) if scale != 1], []
        for fit, marginal, own in zip(self.fits, self.marginals, owned):
            side = dict.fromkeys([1.0, *others], marginal)
            if chosen := [name for name in names if name in own]:
                for scale, refit in refits_with_widths(fit, others, chosen, refit_settings(fit, settings)).items():
                    side[scale] = marginal_likelihood(refit, None, settings.get("threads"), settings.get("progress"))
            sides.append(side)
        factors = {scale: BayesFactor(self.fits, (sides[0][scale], sides[1][scale])) for scale in sorted(sides[0])}
        rows = [[factor.log, factor.se] for factor in factors.values()]
        table = pd.DataFrame(rows, pd.Index(factors, name="width"), ["log", "se"])
        table.attrs["priors"] = names
        return table


def bayes_factor(posterior: Posterior, other: Posterior, **settings: Any) -> BayesFactor:
    """The Bayes factor for the first fit's model over the second's, by bridge sampling.

    The result has `.log` and `.se`. Even with a lot of data, a Bayes factor depends on the priors of the effects being
    tested, and `.by_prior_width()` shows how much. `settings` are passed to `marginal_likelihood`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> loose, fair = (mk.sample(mk.BetaBinomial(9, 10, alpha=a, beta=a), seed=1) for a in (1, 500))
    >>> round(float(np.exp(mk.bayes_factor(loose, fair).log)))
    9
    """
    if not (isinstance(posterior, Posterior) and isinstance(other, Posterior)):
        raise ValueError("bayes_factor takes two fits from mk.sample.")
    require_same_data({"the first fit": posterior, "the second": other})
    first, second = (marginal_likelihood(fit, **settings) for fit in (posterior, other))
    return BayesFactor((posterior, other), (first, second))


def evidence_table(marginals: Mapping[str, MarginalLikelihood]) -> pd.DataFrame:
    """Each fit's log marginal likelihood, the best first, with its log Bayes factor against the best.

    `probability` is the model's posterior probability, if all were equally probable beforehand.
    """
    names = sorted(marginals, key=lambda name: -marginals[name].log)
    logs, errors = (np.array([getattr(marginals[name], figure) for name in names]) for figure in ("log", "se"))
    table = pd.DataFrame({"log_marginal": logs, "se": errors}, pd.Index(names, name="model"))
    table["log_factor"], table["se_factor"] = logs - logs[0], [0, *np.hypot(errors[1:], errors[0])]
    table["probability"] = np.exp(logs - log_sum_exp(logs))
    table.attrs["criterion"] = "Bayes factor"
    return table


def leading_factor(fits: Mapping[str, Posterior], table: pd.DataFrame) -> BayesFactor:
    """The factor for the first row of `evidence_table` over the second."""
    first, second = (MarginalLikelihood(row.log_marginal, row.se) for row in table.head(2).itertuples())
    return BayesFactor((fits[table.index[0]], fits[table.index[1]]), (first, second))
