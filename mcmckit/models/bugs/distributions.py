"""The distributions of BUGS, in its own parameterisations."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import matrices, structure
from mcmckit.graph.distributions import classical, discrete, multivariate
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import Beta, Uniform
from mcmckit.graph.distributions.combinators import Mixture
from mcmckit.graph.distributions.positive import Exponential, Gamma, LogNormal, Pareto, Weibull
from mcmckit.graph.distributions.trials import Bernoulli, BetaBinomialCounts, Binomial
from mcmckit.graph.distributions.unbounded import Flat, Laplace, Logistic, StudentT
from mcmckit.graph.expression import Expr
from mcmckit.numerics.arrays import Array

Form: TypeAlias = Callable[[Distribution, Expr], Expr]


class Family(NamedTuple):
    """How to make a distribution, and how many axes each argument and a draw have in one row."""

    make: Callable[..., Distribution]
    argument_axes: tuple[int, ...] = (0, 0, 0)
    axes: int = 0


def _linked(x: Expr) -> Expr:
    """The same values, with an inverse link outermost again where indexing hid it. The density can then undo it."""
    if not isinstance(x.operation, structure.Take) or x.size > (source := x.arguments[0]).size:
        return x
    if source.operation not in (ops.sigmoid, ops.exp, ops.log_normal_cdf, ops.negative, ops.expm1):
        return x
    return source.operation(_linked(x.operation(source.arguments[0])))


def _scale(precision: Expr) -> Expr:
    return _positive(precision, "the precision") ** -0.5


def _positive(x: Expr, what: str) -> Expr:
    if x.is_constant and not (x.value > 0).all():
        raise ValueError(f"{what} must be positive, not {np.min(x.value):g}.")
    return x


def shares(weights: Expr) -> Expr:
    """Weights, scaled to sum to 1."""
    if weights.is_constant and not ((weights.value >= 0).all() and weights.value.any(axis=-1).all()):
        raise ValueError("the weights must be zero or more, and not all zero.")
    return weights / weights.sum(axis=-1, keepdims=True)


def _normal_mixture(means: Expr, precisions: Expr, weights: Expr) -> Distribution:
    if not means.shape[-1] == precisions.shape[-1] == weights.shape[-1]:
        raise ValueError("the means, precisions and weights must have one length.")
    parts = [classical.Gaussian(mean=means[..., k], precision=precisions[..., k]) for k in range(means.shape[-1])]
    return Mixture(weights=shares(weights), components=parts)


def _multinomial(weights: Expr, n: Expr) -> Distribution:
    """With no trials, the weights may all be zero."""
    no_trials = n == 0
    if not no_trials.is_constant or no_trials.value.any():
        weights = weights + no_trials[..., None] * (weights.sum(axis=-1, keepdims=True) == 0)
    return multivariate.Multinomial(n=n, p=shares(weights))


def _noncentral_t(mean: Expr, precision: Expr, df: Expr) -> Distribution:
    scale = _scale(precision)
    return classical.NoncentralT(df=df, shift=mean / scale, scale=scale)


def _wishart(inverse_scale: Expr, df: Expr) -> Distribution:
    scale = matrices.inverse(inverse_scale)
    if scale.is_constant and np.isnan(scale.value).any():
        raise ValueError("the matrix must be positive definite.")
    return multivariate.Wishart(df=df, scale=scale)


FAMILIES = {
    "dbern": Family(lambda p: Bernoulli(p=_linked(p))),
    "dbetabin": Family(lambda a, b, n: BetaBinomialCounts(n=n, alpha=a, beta=b)),
    "dbin": Family(lambda p, n: Binomial(n=n, p=_linked(p))),
    "dcat": Family(lambda weights: classical.Choice(weights=weights), (1,)),
    "dnegbin": Family(lambda p, r: classical.Failures(p=p, successes=r)),
    "dpois": Family(lambda mean: discrete.Poisson(rate=_linked(mean))),
    "dbeta": Family(lambda a, b: Beta(alpha=a, beta=b)),
    "dchisqr": Family(lambda df: Gamma(shape=df / 2, rate=0.5)),
    "ddexp": Family(lambda mean, rate: Laplace(loc=mean, scale=1 / _positive(rate, "the rate"))),
    "dexp": Family(lambda rate: Exponential(rate=rate)),
    "df": Family(lambda n, m: classical.VarianceRatio(numerator_df=n, denominator_df=m)),
    "dflat": Family(lambda: Flat()),
    "dgamma": Family(lambda shape, rate: Gamma(shape=shape, rate=rate)),
    "dgen.gamma": Family(lambda shape, rate, power: classical.GeneralisedGamma(shape=shape, rate=rate, power=power)),
    "dlnorm": Family(lambda mean, precision: LogNormal(log_mean=mean, log_sd=_scale(precision))),
    "dlogis": Family(lambda mean, rate: Logistic(loc=mean, scale=1 / _positive(rate, "the rate"))),
    "dnorm": Family(lambda mean, precision: classical.Gaussian(mean=mean, precision=precision)),
    "dnormmix": Family(_normal_mixture, (1, 1, 1)),
    "dnt": Family(_noncentral_t),
    "dpar": Family(lambda shape, minimum: Pareto(shape=shape, minimum=minimum)),
    "dt": Family(lambda mean, precision, df: StudentT(df=df, loc=mean, scale=_scale(precision))),
    "dunif": Family(lambda lower, upper: Uniform(lower=lower, upper=upper)),
    "dweib": Family(
        lambda shape, rate: Weibull(shape=shape, scale=ops.exp(-ops.log(_positive(_linked(rate), "the rate")) / shape))
    ),
    "ddirch": Family(lambda alpha: multivariate.Dirichlet(concentration=alpha), (1,), 1),
    "dmnorm": Family(
        lambda mean, precision: multivariate.MultivariateNormal(mean=mean, precision=precision), (1, 2), 1
    ),
    "dmnorm.vcov": Family(
        lambda mean, matrix: multivariate.MultivariateNormal(mean=mean, covariance=matrix), (1, 2), 1
    ),
    "dmt": Family(
        lambda mean, precision, df: classical.MultivariateT(loc=mean, precision=precision, df=df), (1, 2, 0), 1
    ),
    "dmulti": Family(_multinomial, (1, 0), 1),
    "dwish": Family(_wishart, (2, 0), 2),
}
_ALIASES = {
    "dbetabinom": "dbetabin",
    "dbinom": "dbin",
    "dchisq": "dchisqr",
    "ddirich": "ddirch",
    "dggamma": "dgen.gamma",
    "dmultinom": "dmulti",
    "dnbinom": "dnegbin",
    "dweibull": "dweib",
}
FAMILIES |= {alias: FAMILIES[name] for alias, name in _ALIASES.items()}

WITH_ATOMS = {FAMILIES[name] for name in ("dbern", "dbetabin", "dbin", "dcat", "ddirch", "dmulti", "dnegbin", "dpois")}
"""The families in which an exact value can have a probability. A Dirichlet's parameter may fix an element at 0."""

UNSUPPORTED = re.compile(
    r"cut|sum|car\..*|logdensity\.interval|(d|p|q|logdensity\.)(hyper|nchisqr?|round|rw1|sample|sum)"
    f"|q({'|'.join(re.escape(name[1:]) for name in FAMILIES)})"
)
"""Names that JAGS or WinBUGS knows, and so are no misspellings."""

ON_SIMPLEX: dict[Family, Callable[..., Distribution]] = {
    FAMILIES["dcat"]: lambda p: classical.Choice(weights=p, normalised=True),
    FAMILIES["dmulti"]: lambda p, n: multivariate.Multinomial(n=n, p=p),
}
"""The forms for weights that are a Dirichlet vector. Dividing by their sum would hide that they are conjugate."""


def split_normal(normal: multivariate.MultivariateNormal, seen: Array, values: Expr) -> list[Distribution]:
    """The distribution of the elements that are seen, and that of the others given their values in each row."""
    precision = matrices.inverse(normal.covariance) if normal.precision is None else normal.precision
    covariance = matrices.inverse(precision) if normal.covariance is None else normal.covariance
    left = precision[np.ix_(~seen, ~seen)]
    mean = normal.mean[..., ~seen] - (values - normal.mean[..., seen]) @ (
        precision[np.ix_(seen, ~seen)] @ matrices.inverse(left)
    )
    return [
        multivariate.MultivariateNormal(mean=normal.mean[..., seen], covariance=covariance[np.ix_(seen, seen)]),
        multivariate.MultivariateNormal(mean=mean[0] if len(mean) == 1 else mean, precision=left),
    ]


def as_function(name: str) -> tuple[Family, Form] | None:
    """What a name such as `dnorm`, `pnorm` or `logdensity.norm` computes from a distribution and a value."""
    forms: dict[str, Form] = {
        "logdensity.": _log_density,
        "d": lambda distribution, x: ops.exp(_log_density(distribution, x)),
        "p": _probability_below,
    }
    for prefix, form in forms.items():
        if name.startswith(prefix) and (family := FAMILIES.get("d" + name.removeprefix(prefix))):
            return family, form
    return None


def _log_density(distribution: Distribution, x: Expr) -> Expr:
    if classical.near_zero(distribution) and not (x.is_constant and x.value.all()):
        distribution = classical.IncludingZero(distribution=distribution)
    return distribution.log_density(x)


def for_data(distribution: Distribution, data: Expr) -> Distribution:
    """The distribution that data are scored by. It admits zeros if its density there is finite and positive."""
    if not data.is_constant or data.value.all() or (limit := classical.near_zero(distribution)) is None:
        return distribution
    if limit.power.is_constant and ((data.value != 0) | (limit.power.value == 0)).all():
        return classical.IncludingZero(distribution=distribution)
    return distribution


def _probability_below(distribution: Distribution, x: Expr) -> Expr:
    if not distribution.has_cdf:
        raise ValueError("this distribution function is not supported.")
    support = distribution.support
    result = ops.exp(distribution.log_cdf(ops.floor(x) if support.discrete else x))
    if (lower := getattr(support, "lower", None)) is not None:
        result = ops.where(x < lower, 0.0, result)
    return result if (upper := getattr(support, "upper", None)) is None else ops.where(x < upper, result, 1.0)
