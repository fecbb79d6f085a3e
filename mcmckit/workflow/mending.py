"""Leaving observations out where importance sampling fails: by moment matching, and failing that by refits."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.diagnostics.bridge import Estimate, bridge
from mcmckit.diagnostics.pointwise import largest_k
from mcmckit.graph.graph import Graph
from mcmckit.interface.model import Model, Values
from mcmckit.interface.search.survey import Survey
from mcmckit.numerics.arrays import Array, Matrix, Vector
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.sample import thread_count
from mcmckit.workflow.many import refit_settings, sample_many
from mcmckit.workflow.marginal_likelihood import bridgeable_density, log_normaliser, positions_of
from mcmckit.workflow.moment_matching import moment_match
from mcmckit.workflow.progress import with_progress

MOST_DRAWS = 4000
"""Moment matching evaluates the density at every draw, many times, so it thins them to this many."""
LEAST_EFFECTIVE = 0.25
"""The share of the draws that matched weights must be worth."""
GOOD_ERROR = 0.05


def subset_of(model: Model, rows: Array) -> Model:
    """The model for some observations. One that is written as a graph need not define `subset` itself."""
    own = type(model).subset is not Model.subset
    return (model if own else getattr(model, "graph", model)).subset(rows)


def can_refit(model: Model) -> bool:
    return any(type(one).subset is not Model.subset for one in (model, getattr(model, "graph", model)))


def _scorer(model: Model, rows: Array) -> Model:
    """What gives the likelihood of a few observations. A graph's subset needs no new design or pilot fit."""
    graph = getattr(model, "graph", model)
    return (graph if isinstance(graph, Graph) and graph.count == model.count else model).subset(rows)


def _total(model: Model, draws: Values) -> Vector:
    return np.sum([block.sum(axis=1) for block in model.log_likelihood_blocks(draws)], axis=0)


def by_moment_matching(
    posterior: Posterior, sets: Mapping[int, Array], most_failures: int, settings: Mapping[str, Any]
) -> dict[int, float]:
    """The log predictive density of each set of rows that can be matched. It gives up after `most_failures`."""
    model, found, failures = posterior.model, dict[int, float](), 0
    try:
        density = bridgeable_density(model)
        points = positions_of(posterior, density).reshape(-1, density.size)
        _scorer(model, np.arange(1))
    except (ValueError, NotImplementedError):
        return found
    points = points[np.unique(np.linspace(0, len(points) - 1, MOST_DRAWS).astype(int))]
    survey = Survey(density, thread_count(settings.get("threads")))
    heights, limit = survey.heights(points), largest_k(len(points))
    for number in with_progress(sets, "Moment matching", settings.get("progress")):
        scorer = _scorer(model, sets[number])

        def log_likelihood(moved: Matrix, scorer: Model = scorer) -> Vector:
            return _total(scorer, density.decode(moved))

        with np.errstate(all="ignore"):
            estimate, weights = moment_match(points, heights, survey.heights, log_likelihood)
        if weights.k <= limit and weights.effective >= LEAST_EFFECTIVE * len(points) and np.isfinite(estimate):
            found[number] = estimate
        elif (failures := failures + 1) > most_failures:
            break
    return found


def by_refitting(posterior: Posterior, sets: Mapping[str, Array], settings: Mapping[str, Any]) -> dict[str, Estimate]:
    """The log predictive density of each named set of rows, from a fit to the others.

    That density is the ratio of the two fits' marginal likelihoods, and the ratio of their densities is the set's
    likelihood. So the draws of both fits bridge it, with far less error than the mean likelihood in the refit alone.
    """
    model, names, found = posterior.model, list(sets), dict[str, Estimate]()
    options = refit_settings(posterior, {**settings, "progress": False})
    everything, whole = np.arange(model.count), None
    # Fits are large, so only as many are held as can run at once.
    step = len(names) if options.get("executor") else thread_count(options.get("threads"))
    for start in with_progress(range(0, len(names), step), "Refitting", settings.get("progress")):
        models = {}
        for name in names[start : start + step]:
            # A model may refuse the rows that remain. That set then stays in doubt.
            with contextlib.suppress(ValueError):
                models[name] = subset_of(model, np.setdiff1d(everything, sets[name]))
        for name, refit in sample_many(models, **options).items():
            scorer = _scorer(model, sets[name])
            chains = [len(fit[next(iter(fit))]) for fit in (posterior, refit)]
            logs = [_total(scorer, fit.pooled()).reshape(n, -1) for fit, n in zip((posterior, refit), chains)]
            found[name] = bridge(*logs)
            if not found[name].se <= GOOD_ERROR:
                # The two posteriors hardly overlap, but each may still overlap a Gaussian of its own.
                whole = whole or _log_normaliser(posterior, options)
                rest = _log_normaliser(refit, options)
                apart = Estimate(whole.log - rest.log, float(np.hypot(whole.se, rest.se)))
                found[name] = min(found[name], apart, key=lambda estimate: estimate.se)
    return found


def _log_normaliser(fit: Posterior, options: Mapping[str, Any]) -> Estimate:
    try:
        return log_normaliser(fit, bridgeable_density(fit.model), None, options.get("threads"), False)
    except (ValueError, NotImplementedError):
        return Estimate(np.nan, np.inf)
