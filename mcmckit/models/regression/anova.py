"""`Anova`: hierarchical analysis of variance and covariance (Gelman 2005; Kruschke 2015, chapters 19 and 20)."""

from typing import ClassVar

import numpy as np

from mcmckit.graph.elementwise import sqrt
from mcmckit.interface.model import Model
from mcmckit.models.regression.design import Design
from mcmckit.models.regression.means_contrasts import pairwise
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.specification import MAIN
from mcmckit.posterior.posterior import Posterior

MOST_LEVELS = 8


class Anova(Regression):
    """A hierarchical ANOVA, in which each level of a factor has a deflection: its difference from the grand mean.

    A factor's deflections sum to zero. Those of a crossed interaction sum to zero along each factor, and those of `a:b`
    in `a / b` do so within each level of `a`. A term's deflections share a prior whose sd, `<term>_sigma`, is
    estimated. That shrinks them together, so no correction for multiple comparisons is needed. `<term>_effect_size` is
    Cohen's f, their root mean square divided by `sigma`. The arguments are those of `Regression`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"drug": ["a", "b", "c"] * 8, "y": np.tile([1.0, 2.0, 6.0], 8) + np.sin(np.arange(24))}
    >>> post = mk.sample(mk.Anova("y ~ drug", table), seed=1)
    >>> round(float(mk.contrast(post, "drug", "c", ["a", "b"]).mean("contrast")))
    4
    """

    deflections: ClassVar[bool] = True

    def _build(self, designs: dict[str, Design]) -> None:
        if MAIN not in designs:
            raise ValueError("An Anova can't be nonlinear or categorical. Use a Regression.")
        design = designs[MAIN]
        self.factors = [term.name for term in design.varying if term.basis is not None]
        self.main_effects = [
            term.name for term in design.varying if term.name in self.factors and len(term.grouping) == 1
        ]
        if not self.factors or not design.has_intercept:
            raise ValueError(
                "An Anova needs its intercept, and a factor. Write C(name) for a factor that is coded by numbers."
            )
        super()._build(designs)
        quantities = self.graph.quantities
        for term in design.varying:
            if term.name in self.factors and "sigma" in quantities:
                size = sqrt((quantities[term.name] ** 2).mean() * np.mean(term.weight**2))
                self.graph.derive(f"{term.name}_effect_size", size / quantities["sigma"])


def contrasts(posterior: Posterior) -> list[Posterior]:
    """The pairwise contrasts of each main effect of an Anova that has few levels, each named in full."""
    found = []
    for term in posterior.model.main_effects if isinstance(posterior.model, Anova) else []:
        if posterior.shape(term)[0] <= MOST_LEVELS:
            pairs = pairwise(posterior, term)
            draws = {
                f"{term}: {pair}{', effect size' * (name != 'contrast')}": pairs[name][..., number]
                for number, pair in enumerate(pairs.info["cells"][term])
                for name in pairs.names
            }
            found.append(Posterior(Model(), draws, posterior.stats, posterior.info))
    return found
