"""`Anova`: hierarchical analysis of variance and covariance (Gelman 2005; Kruschke 2015, chapters 19 and 20)."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from mcmckit.graph.elementwise import sqrt
from mcmckit.interface.model import Model
from mcmckit.models.columns import label
from mcmckit.models.regression.design import Design
from mcmckit.models.regression.regression import Regression
from mcmckit.posterior.posterior import Posterior

MOST_LEVELS = 8


class Anova(Regression):
    """A regression in which each level of a factor gets a deflection from the grand mean.

    A factor's deflections sum to zero, as an interaction's do along each factor. They share a prior whose sd,
    `<term>_sigma`, is itself estimated, which shrinks them together in place of a correction for multiple
    comparisons. `<term>_effect_size` is their root mean square over `sigma`: Cohen's f. The arguments are
    those of `Regression`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"drug": ["a", "b", "c"] * 8, "y": np.tile([1.0, 2.0, 6.0], 8) + np.sin(np.arange(24))}
    >>> post = mk.sample(mk.Anova("y ~ drug", table), seed=1)
    >>> round(float(mk.contrast(post, "drug", "c", ["a", "b"]).mean("contrast")))
    4
    """

    deflections: ClassVar[bool] = True

    def _build(self, design: Design) -> None:
        self.factors = [term.name for term in design.varying if term.basis is not None]
        if not self.factors or not design.fixed or design.fixed[0].name != "Intercept":
            raise ValueError(
                "An Anova needs its intercept, and a factor. Write C(name) for a factor that is coded by numbers."
            )
        super()._build(design)
        quantities = self.graph.quantities
        for term in design.varying:
            if term.name in self.factors and "sigma" in quantities:
                size = sqrt((quantities[term.name] ** 2).mean() * np.mean(term.weight**2))
                self.graph.derive(f"{term.name}_effect_size", size / quantities["sigma"])


def _levels(posterior: Posterior, term: str) -> list[str]:
    if not (isinstance(posterior.model, Anova) and term in posterior.model.factors):
        known = getattr(posterior.model, "factors", "those of an Anova")
        raise ValueError(f"{term!r} is not a factor of this fit. The factors are {known}.")
    return [name[len(term) + 1 : -1] for name in posterior.labels(term)]


def contrast(posterior: Posterior, term: str, first: Any, second: Any = None) -> Posterior:
    """The posterior of a contrast between an Anova's levels, and of its `effect_size` in units of `sigma`.

    Give `first` and `second`, each a level or a list of levels, for the difference between their means. Or
    give `first` alone, as a dict of weights that sum to zero. A cell of an interaction is a tuple of levels.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"dose": [1, 2, 3] * 8, "y": np.tile([1.0, 2.0, 3.0], 8) + np.sin(np.arange(24))}
    >>> post = mk.sample(mk.Anova("y ~ C(dose)", table), seed=1)
    >>> mk.contrast(post, "C(dose)", {1: -0.5, 3: 0.5}).names
    ['contrast', 'effect_size']
    """
    levels, weights = _levels(posterior, term), np.zeros(len(posterior.labels(term)))
    if isinstance(first, Mapping):
        given = list(first.items())
    else:
        sides: list[Sequence[Any]] = [side if isinstance(side, list) else [side] for side in (first, second)]
        given = [(level, sign / len(side)) for sign, side in zip((1, -1), sides) for level in side]
    for level, weight in given:
        name = ", ".join(map(label, level)) if isinstance(level, tuple) else label(level)
        if name not in levels:
            raise ValueError(f"{term} has no level {name!r}. Its levels are {levels}.")
        weights[levels.index(name)] += weight
    if not weights.any() or abs(weights.sum()) > 1e-9 * np.abs(weights).sum():
        raise ValueError(
            f"A contrast's weights must sum to zero, and not all be zero, but they are {weights.tolist()}."
        )
    draws = {"contrast": posterior[term].reshape(*posterior[term].shape[:2], -1) @ weights}
    if "sigma" in posterior:
        draws["effect_size"] = draws["contrast"] / posterior["sigma"]
    return Posterior(Model(), draws, posterior.stats, posterior.info)


def pairwise(posterior: Posterior, term: str) -> Posterior:
    """The contrast, and its effect size, for each pair of a factor's levels."""
    draws = {}
    for first, second in itertools.combinations(_levels(posterior, term), 2):
        for name, values in contrast(posterior, term, first, second).draws.items():
            draws[f"{term}: {first} - {second}" + ("" if name == "contrast" else ", effect size")] = values
    return Posterior(Model(), draws, posterior.stats, posterior.info)


def contrasts(posterior: Posterior) -> list[Posterior]:
    """The pairwise contrasts of each main effect of an Anova that has few levels."""
    factors = posterior.model.factors if isinstance(posterior.model, Anova) else []
    return [
        pairwise(posterior, f) for f in factors if len(posterior.shape(f)) == 1 and posterior.shape(f)[0] <= MOST_LEVELS
    ]
