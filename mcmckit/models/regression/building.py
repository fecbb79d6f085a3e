"""A regression as a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.distributions.continuous import Normal
from mcmckit.graph.elementwise import sqrt
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.matrices import cholesky
from mcmckit.models.priors import param_near
from mcmckit.models.regression.default_priors import CENTRED, correlated
from mcmckit.models.regression.design import Design, Varying
from mcmckit.models.regression.families import Family
from mcmckit.models.regression.pilot import Evidence, Pilot, pilot_fit
from mcmckit.models.regression.response import Response
from mcmckit.numerics.arrays import Array

EXTRA_GUESSES = {"nu": 10.0, "alpha": 3.0}


def build_graph(design: Design, family: Family, response: Response, priors: Mapping[str, Any], name: str) -> Graph:
    """The model, with its observations under `name`."""
    g, constants = Graph(), design.coding.constants
    means = np.array(constants["column means"])
    # Few groups come before many, so that a nested term is measured from the term that it lies in.
    design.varying.sort(key=lambda term: np.prod(term.shape))
    centred = design.matrix - means
    pilot = pilot_fit(design, centred, family, response, *constants["link scale"])

    coefficients = _add_fixed(g, design, priors, pilot, means)
    predictor = centred @ coefficients + (design.offset if design.offset.any() else 0.0)
    matrices = {key: g.param(f"{key}_matrix", priors[key]) for key in correlated(design)}
    factors = {key: cholesky(matrix) for key, matrix in matrices.items()}
    for key, matrix in matrices.items():
        g.derive(key, matrix[np.triu_indices(len(matrix), 1)])
    surprises: dict[str, list[Expr]] = {key: [] for key in factors}
    earlier = [coefficients]
    for term, sd_guess, evidence in zip(design.varying, pilot.sds, pilot.evidence):
        mean, sd = constant(0.0), param_near(g, f"{term.name}_sigma", priors[f"{term.name}_sigma"], sd_guess, 1.0)
        if term.family is not None:
            # A multivariate normal, one component at a time: each is normal given those before it.
            factor, before = factors[f"{term.family}_corr"], surprises[f"{term.family}_corr"]
            row = factor[len(before)]
            mean, sd = sum((sd * row[k] * e for k, e in enumerate(before)), mean), sd * row[len(before)]
        earlier.append(_add_effects(g, term, mean, sd, evidence, earlier))
        if term.family is not None:
            before.append((earlier[-1] - mean) / sd)
        effects = (
            earlier[-1] if term.basis is None else g.derive(term.name, (term.basis @ earlier[-1]).reshape(term.shape))
        )
        picked = effects.ravel()[term.member]
        predictor = predictor + (picked if (term.weight == 1).all() else picked * term.weight)

    guesses = EXTRA_GUESSES | {"sigma": pilot.sigma}
    extras = {extra: param_near(g, extra, priors[extra], guesses[extra], 1.0) for extra in family.extras}
    g.observe(name, family.distribution(predictor, response.trials, **extras), response.values)
    return g


def _add_fixed(g: Graph, design: Design, priors: Mapping[str, Any], pilot: Pilot, means: Array) -> Expr:
    """Add the coefficients, and return those of the centred columns."""
    starts = np.cumsum([0, *(term.columns.shape[1] for term in design.fixed)])
    slopes = []
    for term, start, stop in zip(design.fixed, starts, starts[1:]):
        if term.name != "Intercept":
            shape = (len(term.labels),) if term.labels else ()
            guess, error = (values[start:stop].reshape(shape) for values in (pilot.coefficients, pilot.errors))
            slopes.append(param_near(g, term.name, priors[term.name], guess, error, shape))
    if len(slopes) == len(design.fixed):
        return structure.join(slopes)
    shift = means[1:] @ structure.join(slopes)
    prior = priors.get("Intercept") or Normal(mean=priors[CENTRED].mean - shift, sd=priors[CENTRED].sd)
    intercept = param_near(g, "Intercept", prior, pilot.coefficients[0] - shift, pilot.errors[0])
    g.unknowns = {"Intercept": g.unknowns["Intercept"], **g.unknowns}
    return structure.join([intercept + shift, *slopes])


def _add_effects(g: Graph, term: Varying, mean: Expr, sd: Expr, evidence: Evidence, earlier: list[Expr]) -> Expr:
    """Add a term's effects, measured from their conditional mean in units of their conditional sd."""
    pull, start = constant(evidence.pull), 0
    for values in earlier:
        pull = pull - _times(evidence.links[:, start : start + values.size], values)
        start += values.size
    shrinkage = 1 / (1 + evidence.information * sd**2)
    name = term.name if term.basis is None else f"{term.name}_coordinates"
    offset, scale = shrinkage * (mean + sd**2 * pull), sd * sqrt(shrinkage)
    return g.param(name, Normal(mean=mean, sd=sd), pull.shape, offset=offset, scale=scale)


def _times(matrix: Any, vector: Expr) -> Expr:
    """A sparse matrix times an expression."""
    if matrix.nnz == 0:
        return constant(0.0)
    if 8 * matrix.nnz > np.prod(matrix.shape):
        return matrix.toarray() @ vector
    entries = matrix.tocoo()
    return structure.Scatter(entries.row.astype(int), matrix.shape[:1])(entries.data * vector[entries.col])
