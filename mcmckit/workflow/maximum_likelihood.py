"""AIC and BIC: the best log likelihood, less a penalty for each parameter."""

import numpy as np

from mcmckit.graph.expression import inputs_of
from mcmckit.graph.graph import Graph
from mcmckit.interface.density import Target
from mcmckit.interface.search.climbing import ascend, climber_on, place
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.criteria import Criterion

MOST_STEPS = 2000


class _LikelihoodAlone(Target):
    """The gradient at temperature 1, less that at temperature 0, is the likelihood's."""

    whole: Target
    prior_gradient: Vector

    @kernel
    def log_density(self, position: Vector, gradient: Vector) -> float:
        self.whole.temperature = 0.0
        self.whole.log_density(position, self.prior_gradient)
        self.whole.temperature = 1.0
        self.whole.log_density(position, gradient)
        for i in range(gradient.size):
            gradient[i] -= self.prior_gradient[i]
        return self.whole.log_likelihood


def _best_fit(posterior: Posterior) -> tuple[Array, int]:
    """Each observation's log likelihood at the maximum, and the number of free parameters."""
    model = posterior.model
    graph = getattr(model, "graph", model)
    if not isinstance(graph, Graph) or "gradient" not in model.views():
        raise ValueError("AIC and BIC need a model with a gradient, whose parameters can be counted. Use LOO.")
    for name, unknown in graph.unknowns.items():
        if unknown.value.shape and inputs_of(argument for argument, _ in unknown.distribution.arguments()):
            raise ValueError(
                f"AIC and BIC count parameters, but the elements of {name!r} share a learnt prior, so each counts "
                "for less than one. Use LOO."
            )

    density = model.density()
    draws, whole = density.encode(posterior.pooled()), density.target(tempered=True)
    climber = climber_on(_LikelihoodAlone(size=density.size, whole=whole, prior_gradient=np.zeros(density.size)), True)
    place(climber, draws.mean(axis=0), draws.std(axis=0))
    ascend(climber, MOST_STEPS)
    best = climber.position
    return model.log_likelihood({name: value[0] for name, value in density.decode(best[None]).items()}), density.size


def aic(posterior: Posterior) -> Criterion:
    """Akaike's information criterion, which is this result's `deviance`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.aic(mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6]), seed=1)).p_eff
    1
    """
    best, parameters = _best_fit(posterior)
    return Criterion("AIC", best - parameters / len(best), parameters)


def bic(posterior: Posterior) -> Criterion:
    """Schwarz's Bayesian information criterion, which is this result's `deviance`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> round(float(mk.bic(mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6]), seed=1)).deviance), 2)
    16.52
    """
    best, parameters = _best_fit(posterior)
    return Criterion("BIC", best - parameters * np.log(len(best)) / 2 / len(best), parameters)
