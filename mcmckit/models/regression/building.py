"""A regression as a graph."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.graph import structure
from mcmckit.graph.coordinates import spans
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.elementwise import exp, sqrt
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.matrices import cholesky
from mcmckit.io.formula import INTERCEPT
from mcmckit.models.priors import param_near
from mcmckit.models.regression.coordinates import add_effects, add_spread, untangle
from mcmckit.models.regression.default_priors import correlated
from mcmckit.models.regression.design import Design
from mcmckit.models.regression.local_smooths import Noise, add_whitened_smooths, can_whiten
from mcmckit.models.regression.parameters import LINKS
from mcmckit.models.regression.pilot import FEW_GROUPS, Evidence, Pilot
from mcmckit.models.regression.response import Response
from mcmckit.models.regression.scoring import fit_pilots
from mcmckit.models.regression.serial import condition_on_past
from mcmckit.models.regression.specification import MAIN, Arguments, Specification
from mcmckit.models.regression.thresholds import add_thresholds
from mcmckit.numerics.arrays import Array

MUCH_ABSORBED = 0.4


def build_graph(
    spec: Specification,
    designs: dict[str, Design],
    table: pd.DataFrame,
    response: Response,
    priors: Mapping[str, Any],
    name: str,
) -> Graph:
    """The model, with its observations under `name`."""
    g = Graph()
    layouts = {key: untangle(design, priors) for key, design in designs.items()}
    pilots, guesses = fit_pilots(spec, designs, {k: v[0] for k, v in layouts.items()}, table, response, priors)
    values = {key: param_near(g, key, priors[key], *guesses[key], np.shape(guesses[key][0])) for key in spec.constants}
    if spec.series:
        values["rho"] = param_near(g, "rho", priors["rho"], 0.3, 1.0)
    last = list(values)
    whiten = spec.family_name in ("normal", "lognormal") and not (spec.left.censored or spec.series)
    whiten = (
        whiten and {MAIN, "sigma"} <= designs.keys() and bool(designs["sigma"].smooths) and can_whiten(designs[MAIN])
    )
    for key in ["sigma", MAIN] if whiten else designs:
        design, noise = designs[key], None
        if whiten and key == MAIN:
            noise = Noise(LINKS[spec.family.link].forward(response.values), exp(-2 * values["sigma"]))
        # With few rows for each effect, sigma is far from known, and the effects' conditional sds must follow it.
        follows_sigma = key == MAIN and "sigma" in spec.constants and pilots[key].absorbed > MUCH_ABSORBED
        gain = (guesses["sigma"][0] / values["sigma"]) ** 2 if follows_sigma else constant(1.0)
        spreads = [
            add_spread(g, f"{term.name}_sigma", priors[f"{term.name}_sigma"], guess, evidence)
            for term, guess, evidence in zip(design.pooled, pilots[key].sds, pilots[key].evidence)
        ]
        (columns, overlap), errors = layouts[key], _errors(design, pilots[key], spreads)
        coefficients = _add_fixed(
            g, design, priors, pilots[key].coefficients, errors, overlap, guesses.get("thresholds")
        )
        line = columns @ coefficients + (design.offset if design.offset.any() else 0.0)
        if noise is None:
            values[key] = sum(_add_pooled(g, design, priors, pilots[key], coefficients, spreads, gain), line)
        else:
            values[key] = line + add_whitened_smooths(g, design, spreads, line, noise)
        if key in spec.curve_parameters + list(spec.family.extras) and design.formula.terms == [INTERCEPT]:
            g.derive(key, LINKS[spec.links[key]].inverse(g.unknowns[design.intercept].value))
    if "thresholds" in guesses:
        # Their mean is in the predictor.
        thresholds = g.unknowns["thresholds"].value
        values["thresholds"] = thresholds - guesses["thresholds"][0].weights @ thresholds

    # The summary lists the fixed terms first, in the formula's order, and the family's parameters last.
    first = [term.name for design in designs.values() for term in design.fixed]
    first += [key for key in spec.constants if key in spec.curve_parameters]
    order = dict.fromkeys([*first, *(key for key in g.unknowns if key not in last), *last])
    g.unknowns = {key: g.unknowns[key] for key in order}
    arguments = Arguments(spec, table, values.__getitem__)
    if spec.series:
        condition_on_past(arguments, response.values)
    g.observe(name, arguments.distribution(response.lower, response.upper), response.values)
    return g


def _add_pooled(
    g: Graph,
    design: Design,
    priors: Mapping[str, Any],
    pilot: Pilot,
    coefficients: Expr,
    spreads: list[Expr],
    gain: Expr,
) -> Iterator[Expr]:
    """Add a formula's group effects and smooths, and yield what each adds to its linear predictor."""
    matrices = {key: g.param(f"{key}_matrix", priors[key]) for key in correlated(design)}
    factors = {key: cholesky(matrix) for key, matrix in matrices.items()}
    for key, matrix in matrices.items():
        g.derive(key, matrix[np.triu_indices(len(matrix), 1)])
    surprises: dict[str, list[Expr]] = {key: [] for key in factors}
    earlier = [coefficients]
    for term, sd, evidence in zip(design.pooled, spreads, pilot.evidence):
        mean = constant(0.0)
        if term.family is not None:
            # A multivariate normal, one component at a time: each is normal given those before it.
            factor, before = factors[f"{term.family}_corr"], surprises[f"{term.family}_corr"]
            row = factor[len(before)]
            mean, sd = sum((sd * row[k] * e for k, e in enumerate(before)), mean), sd * row[len(before)]
        own_name = term.name if term.basis is None else f"{term.name}_coordinates"
        earlier.append(add_effects(g, own_name, mean, sd, evidence, _pull(evidence, earlier), gain))
        if term.family is not None:
            before.append((earlier[-1] - mean) / sd)
        effects = (
            earlier[-1] if term.basis is None else g.derive(term.name, (term.basis @ earlier[-1]).reshape(term.shape))
        )
        picked: Any = effects.ravel()[term.member] if term.columns is None else term.columns @ effects
        yield picked if (term.weight == 1).all() else picked * term.weight


def _errors(design: Design, pilot: Pilot, spreads: list[Expr]) -> Expr:
    """The coefficients' posterior sds. With few groups those follow the groups' own sd, which is far from known."""
    fixed, varying = pilot.errors**2, constant(0.0)
    for term, guess, evidence, spread in zip(design.pooled, pilot.sds, pilot.evidence, spreads):
        if (
            term.columns is None
            and term.grouping == design.pooled[len(design.smooths)].grouping
            and len(evidence.pull) < FEW_GROUPS
        ):
            # The derivative of each coefficient's variance with respect to the groups' variance.
            links = evidence.links[:, : len(fixed)].toarray() / (1 + evidence.information * guess**2)[:, None]
            growth = (links**2).sum(axis=0) * pilot.errors**4
            fixed, varying = fixed - growth * guess**2, varying + growth * spread**2
    return sqrt(np.maximum(fixed, 0.02 * pilot.errors**2) + varying)


def _add_fixed(
    g: Graph, design: Design, priors: Mapping[str, Any], guesses: Array, errors: Expr, overlap: Array, thresholds: Any
) -> Expr:
    """Add the coefficients, and return those of the centred and untangled columns."""
    slopes: list[Expr] = []
    untangled: list[Expr] = []
    for term, own in reversed(list(zip(design.fixed, design.places))):
        if term.name != design.intercept:
            shape = (len(term.labels),) if term.labels else ()
            guess, error = (values[own].reshape(shape) for values in (guesses, errors))
            later = overlap[own, own.stop :]
            shift: Any = (later @ structure.join(slopes)).reshape(shape) if later.any() else 0.0
            slopes.insert(0, param_near(g, term.name, priors[term.name], guess - shift, error, shape))
            untangled.insert(0, slopes[0] + shift)
    if len(slopes) == len(design.fixed):
        return structure.join(untangled)
    means = design.column_means
    shift = means[1:] @ structure.join(slopes)
    if thresholds is not None:
        route, free = thresholds
        mean = add_thresholds(g, priors, route, np.append(-guesses[0], free[1:]), errors[0], shift)
        return structure.join([shift - mean, *untangled])
    centred: Any = priors.get(design.centred_intercept)
    prior = priors.get(design.intercept) or Normal(mean=centred.mean - shift, sd=centred.sd)
    # A bounded intercept can't follow the slopes, which might carry its guess past the bound.
    guess = guesses[0] - (
        shift if spans(prior, None) else means @ np.linalg.solve(np.eye(len(means)) + overlap, guesses)
    )
    intercept = param_near(g, design.intercept, prior, guess, errors[0])
    return structure.join([intercept + shift, *untangled])


def _pull(evidence: Evidence, earlier: list[Expr]) -> Expr:
    """The gradient of the log likelihood at effects of zero, given the coefficients and the earlier effects."""
    starts = np.cumsum([0, *(values.size for values in earlier)])
    parts = [_times(evidence.links[:, start : start + values.size], values) for start, values in zip(starts, earlier)]
    return constant(evidence.pull) - sum(parts, constant(0.0))


def _times(matrix: Any, vector: Expr) -> Expr:
    """A sparse matrix times an expression."""
    if matrix.nnz == 0:
        return constant(0.0)
    if 8 * matrix.nnz > np.prod(matrix.shape):
        return matrix.toarray() @ vector
    entries = matrix.tocoo()
    return structure.Scatter(entries.row.astype(int), matrix.shape[:1])(entries.data * vector[entries.col])
