"""The normal distribution that a prior is most like, on the unconstrained scale of its parameter."""

from typing import NamedTuple

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import Beta
from mcmckit.graph.distributions.classical import Gaussian
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.multivariate import ZeroSumNormal
from mcmckit.graph.distributions.positive import Gamma, HalfCauchy, HalfNormal, HalfStudentT, LogNormal
from mcmckit.graph.distributions.unbounded import Cauchy, Laplace, Logistic, Normal, StudentT
from mcmckit.graph.elementwise import exp, log, sqrt
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.supports import Interval


class Likeness(NamedTuple):
    mean: Expr
    precision: Expr


def likeness(prior: Distribution) -> Likeness | None:
    """It is exact for a normal or a log-normal prior, and None for one that has no centre and spread here."""
    if isinstance(prior, LogNormal):
        return Likeness(prior.log_mean, 1 / (prior.log_sd * prior.log_sd))
    if isinstance(prior, ZeroSumNormal):
        # Its map keeps lengths, so its free elements are independent, with the same sd.
        return Likeness(constant(0.0), (1 / (prior.sd * prior.sd))[..., None])
    plain, support = _on_own_scale(prior), prior.support
    if plain is None or type(support) is not Interval:
        return None
    if support.lower is None and support.upper is None:
        return plain
    # A normal density cut at a bound peaks, on the log scale of the distance to it, at the root of a quadratic.
    mean, bend = constant(0.0), constant(0.0)
    for bound, side in (support.lower, 1), (support.upper, -1):
        if bound is not None:
            gap = side * (plain.mean - bound)
            distance = 0.5 * (gap + sqrt(gap * gap + 4 / plain.precision))
            mean += (1 if support.lower is None else side) * log(distance)
            bend += 1 / distance
    return Likeness(mean, 1 + plain.precision / (bend * bend))


def sd_of(prior: Distribution) -> Expr | None:
    """The sd on the unconstrained scale, where that is one of the prior's own arguments."""
    if isinstance(prior, LogNormal):
        return prior.log_sd
    return prior.sd if isinstance(prior, Normal) else None


def _on_own_scale(prior: Distribution) -> Likeness | None:
    match prior:
        case Gaussian():
            return Likeness(prior.mean, prior.precision)
        case Normal():
            return Likeness(prior.mean, 1 / (prior.sd * prior.sd))
        case StudentT() | Cauchy() | Laplace() | Logistic():
            return Likeness(prior.loc, 1 / (prior.scale * prior.scale))
        case HalfNormal() | HalfCauchy() | HalfStudentT():
            return _on_own_scale(prior.whole)
        case LogNormal():
            median = exp(prior.log_mean)
            return Likeness(median, (median * prior.log_sd) ** -2)
        case Gamma() if not prior.shape.is_constant:
            return Likeness(prior.shape / prior.rate, prior.rate * prior.rate / prior.shape)
        case Beta():
            total = prior.alpha + prior.beta
            return Likeness(prior.alpha / total, total * total * (total + 1) / (prior.alpha * prior.beta))
        case Truncated():
            return _on_own_scale(prior.distribution)
    return None
