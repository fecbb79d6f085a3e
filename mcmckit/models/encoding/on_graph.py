"""The exact model as a graph, for its prior and for NUTS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.functions import concatenate
from mcmckit.graph.graph import Graph
from mcmckit.models.encoding.counts import distribution
from mcmckit.models.encoding.filters import relative_sds
from mcmckit.models.encoding.newton import Approximation, Problem
from mcmckit.numerics.memory import require_memory


def as_graph(problem: Problem, pilot_priors: Mapping[str, Any] | None = None) -> Graph:
    """The prior. Given the priors for a pilot fit, which only chooses the coordinates, it has the likelihood too."""
    design, priors, g = problem.design, problem.priors, Graph()
    information = pull = np.zeros(design.size)
    start, spread = 0.0, 1.0
    if pilot_priors:
        require_memory(32.0 * len(problem.rows) * design.size, "Sampling with the whole design matrix")
        pilot = Approximation(problem._replace(priors=pilot_priors))
        information, pull = (1 / pilot.variances - pilot.prior_precision).clip(0), pilot.mean / pilot.variances
        start, spread = pilot.point()["baseline"], np.sqrt(pilot.variances[0])
    baseline = g.param("baseline", priors["baseline"], offset=start, scale=spread)
    scale, smoothness = (g.param(name, priors[name], len(design.terms)) for name in ("scale", "smoothness"))
    sds = concatenate(
        [t.unit * scale[k] * relative_sds(t.roughness, smoothness[k]) for k, t in enumerate(design.terms)]
    )
    # Each weight is measured from its rough posterior given its prior sd. So it is centred where the data decide
    # it and non-centred where the prior does, and neither makes a funnel.
    variance = sds**2 / (1 + information[1:] * sds**2)
    weights = g.param("weights", Normal(mean=0, sd=sds), offset=pull[1:] * variance, scale=np.sqrt(variance))
    shape = g.param("shape", priors["shape"]) if "shape" in priors else None
    if pilot_priors:
        matrix = np.vstack([block[:, 1:] for _, block in design.blocks(problem.rows)])
        predictor = baseline + np.log(design.bin_width) + matrix @ weights
        g.observe("counts", distribution(problem.family, predictor, shape), design.counts[problem.rows])
    return g
