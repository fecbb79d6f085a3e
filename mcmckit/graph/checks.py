"""What a graph checks of each statement as it is added."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph import structure
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.domains import Probabilities
from mcmckit.graph.distributions.sequences import Sequences
from mcmckit.graph.expression import Expr
from mcmckit.graph.index_ranges import reachable
from mcmckit.graph.terms import Term, Unknown
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array, Shape


def check_distribution(name: str, distribution: Distribution) -> None:
    if not isinstance(distribution, Distribution):
        raise ValueError(f"{name!r} needs a distribution, such as mk.Normal(mean=0, sd=1), not {distribution!r}.")


def check_unknown(unknown: Unknown) -> None:
    if unknown.distribution.only_observed:
        raise ValueError(
            f"{type(unknown.distribution).__name__} describes data, and can't be {unknown.name!r}'s prior."
        )
    unknown.distribution.check_value(unknown.name, unknown.value.shape)
    shape = unknown.support.free_shape(unknown.value.shape)
    for role, given, least in [("offset", unknown.offset, -np.inf), ("scale", unknown.scale, 0.0)]:
        if not structure.broadcasts_to(given.shape, shape):
            raise ValueError(
                f"The {role} of {unknown.name!r} has shape {given.shape}. It must be a scalar, or broadcast to "
                f"{shape}, which is the parameter's shape on its unconstrained scale."
            )
        if given.is_constant and (bad := ~((least < given.value) & (given.value < np.inf))).any():
            wanted = "positive and finite" if role == "scale" else "finite"
            raise ValueError(f"The {role} of {unknown.name!r} must be {wanted}, not {given.value[bad][0]}.")


def numbers_of(name: str, data: ArrayLike) -> Array:
    values = as_array(f"The data for {name!r}", data, masked_as_nan=True)
    if not values.size:
        raise ValueError(f"The data for {name!r} are empty.")
    return values


def _can_impute(distribution: Distribution) -> bool:
    return not (isinstance(distribution, Sequences) or distribution.only_observed)


def missing_from(term: Term) -> Array:
    """Which of a term's data are to be imputed, as an array (observation, element)."""
    if not _can_impute(term.distribution):
        raise ValueError(f"{term.name!r} has missing values, which {type(term.distribution).__name__} can't impute.")
    absent = np.isnan(term.value.value).reshape(term.count, -1)
    if (absent.any(axis=1) != absent.all(axis=1)).any():
        raise ValueError(f"Each vector of {term.name!r} must be wholly observed or wholly missing.")
    return absent


def checked_data(term: Term) -> Term:
    values = term.value.value
    term.distribution.check_value(term.name, values.shape)
    if (bad := np.isinf(values) if term.distribution.takes_missing else ~np.isfinite(values)).any():
        index = np.argwhere(bad)[0].tolist()
        remedy = ' Remove it, or pass missing="impute".'
        if not _can_impute(term.distribution):
            remedy = f" {type(term.distribution).__name__} takes no missing values."
        advice = remedy if np.isnan(values[tuple(index)]) else ""
        raise ValueError(f"The data {term.name!r}{index or ''} is {values[tuple(index)]}.{advice}")
    for condition in term.distribution.value_conditions(term.value):
        if condition.is_constant and not condition.value.all():
            index = np.argwhere(np.broadcast_to(condition.value, condition.shape or term.batch) == 0)[0].tolist()
            kind = type(term.distribution).__name__
            raise ValueError(
                f"The data {term.name!r}{index or ''} is {values[tuple(index)]}, which {kind} can't produce."
            )
    return term


def labelled_axes(name: str, labels: Any) -> dict[str, list[str]]:
    """Each axis's name and labels, from a list of labels, a list of such lists, or a dict of them by axis."""
    if not isinstance(labels, Mapping):
        if isinstance(labels, str) or not hasattr(labels, "__len__"):
            raise ValueError(f"The labels of {name!r} must be a list, or a dict with a list for each axis.")
        nested = len(labels) and all(hasattr(one, "__len__") and not isinstance(one, str | bytes) for one in labels)
        labels = {f"{name}_dim_{k}": one for k, one in enumerate(labels if nested else [labels])}
    axes = {str(axis): [k.decode() if isinstance(k, bytes) else str(k) for k in one] for axis, one in labels.items()}
    for one in axes.values():
        if len(set(one)) < len(one):
            raise ValueError(f"The labels of {name!r} repeat {next(k for k in one if one.count(k) > 1)!r}.")
    return axes


def check_labels(name: str, axes: Mapping[str, list[str]], shape: Shape) -> None:
    if (lengths := tuple(map(len, axes.values()))) != shape:
        raise ValueError(f"{name!r} has shape {shape}, but the numbers of its labels are {lengths}.")


def uninformed(evidence: list[Term], own: Mapping[Expr, Unknown], inputs: Mapping[Term, set[Expr]]) -> list[str]:
    """The names of the unknowns that no term of the evidence depends on, even by way of other unknowns."""
    informed: set[Expr] = set()
    pending = list(evidence)
    while pending:
        fresh = inputs[pending.pop()] - informed
        informed |= fresh
        pending += [own[node] for node in fresh]
    return [u.name for u in own.values() if u.value not in informed and not u.name.endswith("_missing")]


def check_totals(terms: Iterable[Term], unknowns: Iterable[Unknown]) -> None:
    """Refuse probabilities that sum to 1 only by chance. A sampler would be trapped in the sliver where they do."""
    given = [
        (term, name, argument)
        for term in terms
        for name, domain in term.distribution.domains.items()
        if domain in get_args(Probabilities) and (argument := getattr(term.distribution, name)) is not None
    ]
    given = [entry for entry in given if not entry[2].is_constant]
    totals = reachable([argument.sum(axis=-1) for *_, argument in given], unknowns, far=1.0) if given else []
    for (term, name, _), total in zip(given, totals):
        if (abs(total - 1) > 1e-6).reshape(len(total), -1)[len(total) // 2 :].any(axis=1).all():
            raise ValueError(
                f"In {term.name!r}, {type(term.distribution).__name__}'s {name} must be probabilities that sum to 1 "
                "along their last axis, whatever the parameters are. Use mk.Dirichlet or mk.softmax."
            )
