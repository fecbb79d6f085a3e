"""The marginal likelihood of a fit, by bridge sampling (Gronau et al. 2017, Journal of Mathematical Psychology 81).

The marginal likelihood is the normalising constant of prior × likelihood. A Gaussian's constant is known, so fit
one to half of the draws, and estimate the ratio of the two constants from the other half and the Gaussian's own.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcmckit.diagnostics.bridge import Estimate, bridge
from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Restricted
from mcmckit.graph.distributions.unbounded import Flat
from mcmckit.graph.graph import Graph
from mcmckit.interface.density import Density
from mcmckit.interface.model import Model
from mcmckit.interface.search.climbing import climber_on
from mcmckit.interface.search.survey import Survey, slopes_at
from mcmckit.numerics.arrays import Array, Matrix
from mcmckit.numerics.gaussian import Gaussian, match_moments, match_slopes
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.posterior import Posterior
from mcmckit.samplers.metropolis import Metropolis
from mcmckit.samplers.nuts import NUTS
from mcmckit.sampling.sample import sample_quietly, thread_count, wants_progress

MOST_DIMENSIONS = 5000
FEWEST_DRAWS = 100
LARGEST_ERROR = 0.25
"""Past this, the estimate rests on so few draws that its standard error is too small."""
UNRELIABLE = (
    "The log marginal likelihood is unreliable, and may be further off than its standard error of {:.2g} says: the "
    "posterior is far from a Gaussian, or has too many parameters for these draws. Take more draws, or use mk.SMC()."
)


@dataclass(frozen=True, repr=False)
class MarginalLikelihood:
    """The `log` probability of the data, averaged over the prior, and its Monte Carlo standard error `se`."""

    log: float
    se: float

    def __repr__(self) -> str:
        return f"log marginal likelihood {self.log:z.3f} (SE {self.se:.2g})"


def marginal_likelihood(
    posterior: Posterior, seed: int | None = None, threads: int | None = None, progress: bool | None = None
) -> MarginalLikelihood:
    """The log probability of the data, averaged over the prior, by bridge sampling.

    The model needs a density and proper priors. A response that a formula transforms is taken on its original scale.
    For a `LogDensity`, this is the log of its function's integral. A variational fit has no draws of the posterior
    itself, so its model is sampled first.

    Parameters
    ----------
    posterior : Posterior
    seed : int, optional
        By default it is the fit's own seed, so the result is repeatable.
    threads, progress : optional
        These mean the same as in `sample`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.BetaBinomial(successes=7, trials=10), seed=1)
    >>> round(float(np.exp(-mk.marginal_likelihood(post).log)))  # Each of 11 counts is as likely.
    11
    """
    if not isinstance(posterior, Posterior):
        raise ValueError(f"marginal_likelihood takes a fit from mk.sample, not {posterior!r}.")
    model = posterior.model
    require_proper_priors(model)
    density = bridgeable_density(model)
    if is_variational(posterior):
        sampler = NUTS() if "gradient" in model.views() else Metropolis()
        posterior = sample_quietly(model, sampler, seed=posterior.seed, threads=threads, progress=progress)
    log, se = log_normaliser(posterior, density, seed, threads, progress)
    cautions = [f"The marginal likelihood is only as reliable as the fit. {one}" for one in posterior.problems()[:1]]
    if not se <= LARGEST_ERROR:
        cautions.append(UNRELIABLE.format(se))
    for caution in cautions:
        warnings.warn(caution, SamplingWarning, stacklevel=2)
    return MarginalLikelihood(log + float(model.log_jacobian.sum()), se)


def is_variational(posterior: Posterior) -> bool:
    """Whether a fit's draws come from an approximation, and not from the posterior itself."""
    info = posterior.info
    return isinstance(posterior, FactoredPosterior) or "corrected" in info or bool(info.get("independent"))


def _with_parts(prior: Any) -> Iterator[Any]:
    yield prior
    for value in vars(prior).values() if isinstance(prior, Distribution) else ():
        for part in value if isinstance(value, list | tuple) else [value]:
            if isinstance(part, Distribution):
                yield from _with_parts(part)


def require_proper_priors(model: Model) -> None:
    """Refuse a prior whose total is not 1, since the marginal likelihood would be off by that unknown factor."""
    graph = getattr(model, "graph", model)
    if isinstance(graph, Graph) and graph.potentials:
        raise ValueError(
            f"A marginal likelihood needs a prior that integrates to 1, which the potential {min(graph.potentials)!r} "
            "may not. Write it as a distribution, or, if it describes data, give it likelihood=True."
        )
    for name, prior in (model.priors | (graph.priors if isinstance(graph, Graph) else {})).items():
        for part in _with_parts(prior):
            unscaled = isinstance(part, Restricted) and part.has_known_arguments
            if isinstance(part, Flat) or unscaled:
                raise ValueError(
                    f"A marginal likelihood needs proper priors, but that of {name!r} is {prior}, which does not "
                    "integrate to 1. Give it one that does, such as a Normal or a Uniform."
                )


def bridgeable_density(model: Model) -> Density:
    density = model.density()
    if density.size > MOST_DIMENSIONS:
        raise ValueError(f"Bridge sampling takes at most {MOST_DIMENSIONS:,} parameters, not {density.size:,}.")
    return density.recentred()


def positions_of(posterior: Posterior, density: Density) -> Array:
    """The draws on the unconstrained scale, as an array (chain, draw, coordinate)."""
    with np.errstate(all="ignore"):
        positions = density.encode(posterior.pooled())
    if not np.isfinite(positions).all():
        raise ValueError("Some draws are not finite, or were rounded onto a parameter's bound. Use a less vague prior.")
    return positions.reshape(*posterior[next(iter(posterior))].shape[:2], -1)


def log_normaliser(
    posterior: Posterior, density: Density, seed: int | None, threads: int | None, progress: bool | None
) -> Estimate:
    """The log of a density's integral, from the posterior's draws of it."""
    positions = positions_of(posterior, density)
    chains, length, size = positions.shape
    if chains * length < FEWEST_DRAWS or length < 2:
        raise ValueError(f"Bridge sampling needs at least {FEWEST_DRAWS} draws, not {chains} chains of {length}.")
    # A Gaussian fits the draws that it was fitted to too well, which would bias the estimate.
    first, second = (half.reshape(-1, size) for half in np.split(positions, [length // 2], axis=1))
    proposal = _proposal(density, first, second, "gradient" in posterior.model.views())
    survey = Survey(density, thread_count(threads), "Bridging" if wants_progress(progress) else None)

    def heights(points: Matrix) -> Array:
        return survey.heights(points) + density.log_folding(points)

    def log_ratios(points: Matrix) -> Array:
        # The mean of the density and its mirror image has the same integral, and no skew (Meng and Schilling 2002).
        mirrored = np.logaddexp(heights(points), heights(2 * proposal.centre - points)) - np.log(2)
        return mirrored - proposal.log_density(points)

    rng = np.random.default_rng(posterior.seed if seed is None else seed)
    proposed = proposal.points(rng.standard_normal(second.shape))
    return bridge(log_ratios(second).reshape(chains, -1), log_ratios(proposed)[None])


def _proposal(density: Density, points: Matrix, others: Matrix, has_gradient: bool) -> Gaussian:
    """Of a few Gaussians fitted to some draws, the one that best predicts the others."""
    if not points.std(axis=0).all():
        raise ValueError("A parameter has the same value in all the draws, so the chains have not moved.")
    fits: list[Gaussian | None] = [match_moments(points, correlated) for correlated in (False, True)]
    if has_gradient:
        climber = climber_on(density.target(), True)
        climber.scale[:] = points.std(axis=0)
        slopes = slopes_at(climber, points)[1]
        fits += [match_slopes(points, slopes, correlated) for correlated in (False, True)]
    usable = [fit for fit in fits if fit is not None and np.isfinite(fit.log_volume)]
    return max(usable, key=lambda fit: np.nan_to_num(fit.log_density(others).mean(), nan=-np.inf))
