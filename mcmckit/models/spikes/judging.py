"""Scoring one cell's fits, and turning the scores into a verdict."""

import functools
import warnings
from collections.abc import Callable, Mapping

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.diagnostics.pointwise import largest_k
from mcmckit.models.spikes.base import spike_model_of
from mcmckit.models.spikes.full import FullModel
from mcmckit.models.spikes.shares import evidence
from mcmckit.models.spikes.verdicts import NULLS, RIVALS, Difference, Verdict
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.criteria import Criterion, dic, loo, waic

LARGE = 200_000
"""With more counts than this, mending LOO can take hours, so it is done only if the choice may turn on it."""
LOO_ERROR = 2.0
"""A trial's share of LOO is taken to be wrong by no more than this and its own penalty, where its Pareto k is high."""

Scorer = Callable[[Posterior], Criterion]


def judge(fits: dict[str, Posterior], criterion: str, kfold: Scorer) -> Verdict:
    """Compare the fits, by each criterion and against the nulls."""
    is_large = spike_model_of(fits["stepping"]).trials.counts.size > LARGE
    spikes = {kind: _of_spikes(fit) for kind, fit in fits.items()}
    scorers: dict[str, Scorer] = {"loo": functools.partial(loo, mend=not is_large), "waic": waic, "dic": dic}
    scorers |= {"kfold": kfold} if criterion == "kfold" else {}
    scores, doubts = {}, {}
    for name, score in scorers.items():
        scored = spikes if name == criterion else {kind: spikes[kind] for kind in RIVALS}
        scores[name], doubts[name] = _score(score, scored)
    if spikes["stepping"] is not fits["stepping"]:
        scores["joint"] = _score(scorers["loo"], {kind: fits[kind] for kind in RIVALS})[0]
    verdict = _verdict(fits, criterion, scores)
    if is_large and criterion == "loo" and (error := sum(map(_possible_error, spikes.values()))):
        if verdict.leeway > error:
            return verdict
        scores["loo"], doubts["loo"] = _score(loo, spikes)
        verdict = _verdict(fits, criterion, scores)
    verdict.problems += doubts[criterion]
    return verdict


def _of_spikes(fit: Posterior) -> Posterior:
    """Make the fit score its spikes alone. Otherwise a good account of the behaviour could win for a flat cell."""
    if not (isinstance(fit.model, FullModel) and fit.model.ending):
        return fit
    return Posterior(fit.model.with_options(given_behaviour=True), fit.draws, fit.stats, fit.info)


def _score(score: Scorer, fits: Mapping[str, Posterior]) -> tuple[dict[str, Array], list[str]]:
    """Each fit's score for each trial, and the warnings that came with those of stepping and ramping."""
    scores, doubts = {}, []
    for kind, fit in fits.items():
        with warnings.catch_warnings(record=True, action="always", category=SamplingWarning) as caught:
            scores[kind] = score(fit).pointwise
        doubts += [f"{kind.capitalize()}: {warning.message}" for warning in caught or [] if kind in RIVALS]
    return scores, doubts


def _possible_error(fit: Posterior) -> float:
    """How far the trials with a high Pareto k could put this fit's LOO out, if they are not mended."""
    parts = fit.pointwise
    doubtful = parts.pareto_k > largest_k(fit.info["chains"] * fit.info["draws"])
    return float((LOO_ERROR + parts.log_mean - parts.left_out)[doubtful].sum())


def _verdict(fits: dict[str, Posterior], criterion: str, scores: Mapping[str, Mapping[str, Array]]) -> Verdict:
    problems = [f"{kind.capitalize()}: {problem}" for kind, fit in fits.items() for problem in fit.problems()]
    differences = {name: Difference.between(each["stepping"], each["ramping"]) for name, each in scores.items()}
    deciding, nulls = scores[criterion], [null for null in NULLS if null in fits]
    better = deciding[RIVALS[differences[criterion].elpd < 0]]
    over = {null: Difference.between(better, deciding[null]) for null in nulls}
    weights = evidence([deciding[kind] for kind in (*RIVALS, min(nulls, key=lambda null: over[null].elpd))]).tolist()
    return Verdict(
        fits, criterion, differences, over["constant"], problems, over_course=over.get("course"), evidence=weights
    )
