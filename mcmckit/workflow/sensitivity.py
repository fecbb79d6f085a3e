"""Prior sensitivity: refit with narrower and wider priors, and see what moves."""

import dataclasses
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import Uniform
from mcmckit.graph.distributions.combinators import Ordered, Truncated
from mcmckit.graph.distributions.positive import Gamma, InverseGamma
from mcmckit.graph.graph import Graph
from mcmckit.interface.model import Model
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.many import sample_many

POWERS = {"sd": 1, "scale": 1, "log_sd": 1, "rate": -1, "covariance": 2, "precision": -2, "cholesky": 1}
"""Each argument that sets a width, and the power of the width that it goes as."""
NOTABLE = 0.3
"""A shift in posterior sds that is well beyond the Monte Carlo error of two healthy fits."""


def widened(prior: Any, factor: float) -> Distribution | None:
    """The prior with its width multiplied, or None if it has no fixed width."""
    if isinstance(prior, Truncated | Ordered):
        inner = widened(prior.distribution, factor)
        return None if inner is None else dataclasses.replace(prior, distribution=inner)
    if not isinstance(prior, Distribution):
        return None
    if isinstance(prior, Uniform):
        anchor = (
            prior.lower
            if prior.lower.is_constant and (prior.lower.value >= 0).all()
            else (prior.lower + prior.upper) / 2
        )
        changes = {name: anchor + factor * (getattr(prior, name) - anchor) for name in ("lower", "upper")}
    else:
        # A gamma keeps its mean when both its arguments change, and so does the reciprocal of an inverse gamma.
        powers = dict.fromkeys(prior.domains, -2) if isinstance(prior, Gamma | InverseGamma) else POWERS
        widths = [name for name in powers if name in prior.domains and getattr(prior, name) is not None]
        changes = {name: getattr(prior, name) * factor ** powers[name] for name in widths}
    fixed = changes and not prior.support.discrete and all(value.is_constant for value in changes.values())
    return dataclasses.replace(prior, **changes) if fixed else None  # type: ignore[type-var]


def scalable_priors(model: Model) -> list[str]:
    """The names of the priors that have a fixed width."""
    return [name for name, prior in model.priors.items() if widened(prior, 1.0) is not None]


def _with_priors(model: Model, priors: Mapping[str, Any]) -> Model:
    try:
        return model.with_priors(priors)
    except ValueError:
        # A conjugate model takes only hyperparameters, and a user's own may take nothing. Their graphs take any prior.
        if not isinstance(graph := getattr(model, "graph", None), Graph) or model.log_jacobian.any():
            raise
        return graph.with_priors(priors)


def refits_with_widths(
    posterior: Posterior, scales: list[float], names: list[str], settings: Mapping[str, Any]
) -> dict[float, Posterior]:
    """A fit for each scale, with the widths of the named priors multiplied by it."""
    if not scales or not all(isinstance(scale, Real) and 0 < scale < np.inf for scale in scales):
        raise ValueError(f"scales must be positive numbers, not {scales}.")
    model, titles = posterior.model, {scale: f"priors {scale:g} times as wide" for scale in scales}
    models = {
        title: _with_priors(model, {name: widened(model.priors[name], scale) for name in names})
        for scale, title in titles.items()
    }
    fits = sample_many(models, **{"seed": posterior.seed or 0, **settings})
    for title, error in fits.failures.items():
        raise ValueError(f"The refit with {title} failed: {error}") from error
    return {scale: fits[title] for scale, title in titles.items()}


def sensitivity(
    posterior: Posterior,
    scales: Iterable[float] = (0.5, 2.0),
    priors: Iterable[str] | None = None,
    names: str | Iterable[str] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Refit with the priors' widths multiplied by each scale, and tabulate the means.

    `shift` is each quantity's largest change of mean, in its posterior sds, and `moved` says whether that is
    above 0.3. The rows that moved most come first.

    Parameters
    ----------
    posterior : Posterior
    scales : numbers
        The factors by which the widths are multiplied. Each needs one refit.
    priors : names, optional
        The priors to change. By default, all that have a fixed width.
    names : names, optional
        The quantities to tabulate.
    **settings
        These are passed to `sample_many`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> g = mk.Graph()
    >>> _ = g.observe("y", mk.Normal(mean=g.param("mu", mk.Normal(mean=0, sd=1)), sd=1), [5.0])
    >>> bool(mk.sensitivity(mk.sample(g, seed=1)).loc["mu", "moved"])
    True
    """
    scalable = scalable_priors(posterior.model)
    chosen = scalable if priors is None else [priors] if isinstance(priors, str) else list(priors)
    if not chosen or not set(chosen) <= set(scalable):
        raise ValueError(
            f"The priors whose width can be scaled are {scalable}, which does not cover {chosen or 'any'}."
        )
    refits = refits_with_widths(posterior, list(scales), chosen, settings)
    fits = {f"mean at {scale:g}": fit for scale, fit in refits.items()}

    quantities = posterior.chosen(names)
    columns = {"mean": posterior.mean, "sd": posterior.sd} | {name: fit.mean for name, fit in fits.items()}
    table = pd.DataFrame(
        {
            column: np.concatenate([np.ravel(statistic(name)) for name in quantities])
            for column, statistic in columns.items()
        },
        [label for name in quantities for label in posterior.labels(name)],
    )
    table["shift"] = (table[list(fits)].sub(table["mean"], axis=0).abs().max(axis=1) / table["sd"]).where(
        table["sd"] > 1e-12 * table["mean"].abs(), 0
    )
    table["moved"] = table["shift"] > NOTABLE
    return table.sort_values("shift", ascending=False, kind="stable")
