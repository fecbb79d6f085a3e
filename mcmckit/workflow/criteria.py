"""DIC, WAIC and LOO: estimates of how well a fit would predict new data."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.diagnostics.pointwise import LARGEST_K, largest_k, pointwise
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factored import FactorDraws
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.marginal_likelihood import is_variational
from mcmckit.workflow.mending import by_moment_matching, by_refitting, can_refit
from mcmckit.workflow.moment_matching import GOOD_K

LARGEST_VARIANCE = 0.4
MOST_REFITS = 10
MOST_MATCHED = 100
"""Past this many doubtful observations, K-fold cross-validation is the quicker remedy."""
NEAR_MISS = 0.5
LARGEST_REFIT_ERROR = 0.5
SETTINGS = {"sampler", "draws", "warmup", "thin", "chains", "seed", "init", "threads", "progress", "executor"}
SAMPLED, MATCHED, REFITTED = "importance sampling", "moment matching", "refit"


@dataclass(repr=False)
class Criterion:
    """An estimate of the expected log predictive density, `elpd`. Higher is better.

    `pointwise` has each observation's contribution, on its last axis. `p_eff` is the effective number of
    parameters. With a batch axis, such as voxels, each figure is an array.

    For LOO, `pareto_k` measures each observation's influence on the fit, before any moment matching or refit.
    `method` says how its contribution was computed. If whole groups were left out, these arrays have one entry per
    group. `labels` then names the groups, and `member` gives the number of each observation's group.
    """

    name: str
    pointwise: Array
    p_eff: Any
    pareto_k: Array | None = None
    method: Array | None = None
    labels: list[Any] | None = None
    member: Array | None = None

    @property
    def elpd(self) -> Any:
        return self.pointwise.sum(axis=-1)

    @property
    def se(self) -> Any:
        """The standard error of `elpd`, from its spread over the observations."""
        return np.sqrt(self.pointwise.shape[-1] * self.pointwise.var(axis=-1))

    @property
    def deviance(self) -> Any:
        """-2 elpd: the scale on which DIC and WAIC are usually quoted. Lower is better."""
        return -2 * self.elpd

    def totals(self) -> dict[str, float]:
        """The criterion's row in a table. The figures of a batch are summed."""
        return {figure: np.sum(getattr(self, figure)) for figure in ("elpd", "se", "p_eff", "deviance")}

    def __repr__(self) -> str:
        elpd, se, p_eff = (np.round(value, 1) for value in (self.elpd, self.se, self.p_eff))
        counts = {way: np.count_nonzero(self.method == way) for way in (MATCHED, REFITTED)}
        mended = "".join(f"; {count} by {way}" for way, count in counts.items() if count)
        return f"{self.name}: elpd {elpd} ± {se}, {p_eff} effective parameters{mended}"


def _checked(criterion: Criterion, doubtful: Array, reason: str) -> Criterion:
    if not (finite := np.isfinite(criterion.pointwise)).all():
        doubtful, reason = ~finite, "have a log likelihood that is not finite."
    if doubtful.any():
        units = "observations" if criterion.labels is None else "groups"
        message = f"{criterion.name} may be unreliable: {doubtful.sum()} of {doubtful.size} {units} {reason}"
        warnings.warn(message, SamplingWarning, stacklevel=3)
    return criterion


def dic(posterior: Posterior) -> Criterion:
    """The deviance information criterion (Spiegelhalter et al. 2002).

    It plugs in the posterior mean, and the mode of a discrete unknown. If the chains jumped between
    modes, the mean is that of the most visited one.

    Examples
    --------
    >>> import mcmckit as mk
    >>> round(float(mk.dic(mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6] * 10), seed=1)).p_eff))
    1
    """
    parts = posterior.pointwise
    penalty = 2 * (parts.at_mean - parts.mean_log)
    criterion = Criterion("DIC", parts.at_mean - penalty, penalty.sum(axis=-1))
    negative = (penalty < 0) & (penalty.sum(axis=-1, keepdims=True) < 0)
    return _checked(criterion, negative, "fit worse at the posterior mean than on average. Use LOO.")


def waic(posterior: Posterior) -> Criterion:
    """The widely applicable information criterion (Watanabe 2010).

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.waic(mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6] * 10), seed=1)).pointwise.shape
    (40,)
    """
    parts = posterior.pointwise
    criterion = Criterion("WAIC", parts.log_mean - parts.variance_log, parts.variance_log.sum(axis=-1))
    reason = f"have a log likelihood whose variance is above {LARGEST_VARIANCE}. Use LOO."
    return _checked(criterion, parts.variance_log > LARGEST_VARIANCE, reason)


def _count_draws(posterior: Posterior) -> int:
    if isinstance(posterior.draws, FactorDraws):
        # These are made only on demand, and may be far too many to hold.
        return math.prod(posterior.draws.leading)
    return math.prod(posterior[next(iter(posterior))].shape[:2])


def loo(
    posterior: Posterior, groups: Any = None, mend: bool = True, refits: int | None = None, **settings: Any
) -> Criterion:
    """Leave-one-out cross-validation, by Pareto-smoothed importance sampling (Vehtari et al. 2017).

    Importance sampling fails for an observation whose Pareto k is above 1 - 1 / log10(draws), or above 0.7. That one
    gets moment matching, and if that fails too, the model is fitted again without it. LOO warns of any that remain.

    Parameters
    ----------
    posterior : Posterior
    groups : str or array, optional
        Leave out a whole group at a time: a column that the formula uses, or a label for each observation.
    mend : bool
        If False, use importance sampling alone.
    refits : int, optional
        The largest number of refits. If more are needed, none is made. The default is 10, or one per group.
    **settings
        These are passed to `sample_many`. By default, a refit has the settings of the original fit.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6, 3, 60]), seed=1)
    >>> mk.loo(post).method[5]
    'moment matching'
    >>> mk.loo(post, groups=["a", "a", "b", "b", "c", "c"]).labels
    ['a', 'b', 'c']
    """
    if unknown := settings.keys() - SETTINGS:
        raise ValueError(f"loo has no setting {sorted(unknown)}.")
    member, labels = (None, None) if groups is None else _numbered(posterior, groups)
    parts = posterior.pointwise if member is None else pointwise([_by_group(posterior, member)], np.empty(0))
    name, method = "LOO" if member is None else "LOO by group", np.full(parts.left_out.shape, SAMPLED, object)
    criterion = Criterion(name, parts.left_out.copy(), None, parts.pareto_k, method, labels, member)
    most = whole("refits", refits, 0) if refits is not None else MOST_REFITS if labels is None else len(labels)
    limit = largest_k(_count_draws(posterior))
    # A variational fit's draws are not the posterior's, and a batch is many fits.
    if mend := mend and method.ndim == 1 and not is_variational(posterior):
        # Without its data, a group's own effect widens to its prior, and the k of the draws at hand understates that.
        uneven = (parts.pareto_k > GOOD_K) | (parts.variance_log > 1)
        suspect = (parts.pareto_k > limit) | (uneven & (member is not None))
        doubtful = _mend(criterion, posterior, suspect, most, settings) & (parts.pareto_k > limit)
    else:
        doubtful = parts.pareto_k > limit
    criterion.p_eff = (parts.log_mean - criterion.pointwise).sum(axis=-1)
    remedies = [] if (parts.pareto_k[doubtful] > LARGEST_K).any() else ["take more draws"]
    if mend and doubtful.sum() > most and can_refit(posterior.model):
        remedies.append(f"allow the refits with mk.loo(post, refits={doubtful.sum()})")
    advice = ", or ".join([*remedies, "use K-fold cross-validation"])
    reason = f"have a Pareto k above {limit:.3g}, so the fit leans heavily on them. {advice[0].upper()}{advice[1:]}."
    return _checked(criterion, doubtful, reason)


def _mend(criterion: Criterion, posterior: Posterior, doubtful: Array, refits: int, settings: dict[str, Any]) -> Array:
    """Replace the doubtful shares of LOO, and return which are still in doubt."""
    k, method, labels = criterion.pareto_k, criterion.method, criterion.labels
    assert k is not None and method is not None
    if not 0 < doubtful.sum() <= max(MOST_MATCHED, refits):
        return doubtful
    member = np.arange(k.size) if criterion.member is None else criterion.member
    # Where some k are over the limit, those just under it are often understated, so as many again are matched.
    worst_first = np.lexsort([-k, ~doubtful])[: 2 * doubtful.sum()]
    sets = {int(n): np.flatnonzero(member == n) for n in worst_first if doubtful[n] or k[n] > NEAR_MISS}
    for number, estimate in by_moment_matching(posterior, sets, max(refits, MOST_REFITS), settings).items():
        criterion.pointwise[number], method[number], doubtful[number] = estimate, MATCHED, False
    if 0 < doubtful.sum() <= refits and k.size > 1 and can_refit(posterior.model):
        names = {n: f"without observation {n}" if labels is None else f"without {labels[n]!r}" for n in sets}
        found = by_refitting(posterior, {names[n]: sets[n] for n in sets if doubtful[n]}, settings)
        for number in sets:
            if (refit := found.get(names[number])) and np.isfinite(refit.log):
                criterion.pointwise[number], method[number] = refit.log, REFITTED
                doubtful[number] = refit.se > LARGEST_REFIT_ERROR
    return doubtful


def group_column(posterior: Posterior, name: str) -> Any:
    """A column of the table that a formula was fitted to, or None."""
    table = getattr(posterior.model, "table", None)
    return table[name] if isinstance(table, pd.DataFrame) and name in table.columns else None


def _numbered(posterior: Posterior, groups: Any) -> tuple[Array, list[Any]]:
    """The number of each observation's group, and the groups' labels."""
    if (labels := group_column(posterior, groups) if isinstance(groups, str) else groups) is None:
        raise ValueError(
            f"groups is {groups!r}, but the fit has no such column: it keeps only those that its formula uses. "
            "Give a label for each observation."
        )
    if np.shape(labels) != (count := posterior.model.count,):
        raise ValueError(
            f"groups must have a label for each of the {count} observations, not shape {np.shape(labels)}."
        )
    member, distinct = pd.factorize(pd.Series(labels))
    if (member < 0).any():
        raise ValueError(f"groups has no label for observation {member.argmin()}, counting from 0.")
    if len(distinct) < 2:
        raise ValueError("groups must have two or more groups, so that some data remain when one is left out.")
    return member, distinct.tolist()


def _by_group(posterior: Posterior, member: Array) -> Array:
    """The log likelihood of each group, as an array (draw, group)."""
    totals, start = np.zeros((member.max() + 1, _count_draws(posterior))), 0
    for block in posterior.model.log_likelihood_blocks(posterior.pooled()):
        if (stop := start + block.shape[1]) > len(member):
            raise ValueError("Groups can't be left out of a batch of fits. Give them to mk.kfold as its folds.")
        np.add.at(totals, member[start:stop], block.T)
        start = stop
    return totals.T
