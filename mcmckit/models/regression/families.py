"""The families: each is a distribution of the response around its predictor, with default priors for the rest."""

from typing import Any

import numpy as np
from scipy import special

from mcmckit.graph import functions
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import Beta, Uniform
from mcmckit.graph.distributions.discrete import Categorical, NegativeBinomial, Poisson
from mcmckit.graph.distributions.positive import Gamma, HalfStudentT, LogNormal, Weibull
from mcmckit.graph.distributions.responses import ExGaussian, Hurdle, OrderedLogistic, ShiftedLogNormal, ZeroInflated
from mcmckit.graph.distributions.timing import VonMises
from mcmckit.graph.distributions.trials import Bernoulli, BetaBinomialCounts, Binomial
from mcmckit.graph.distributions.unbounded import Normal, StudentT
from mcmckit.models.regression.diffusion import WIENER
from mcmckit.models.regression.parameters import Family as Family
from mcmckit.models.regression.parameters import Parameter
from mcmckit.numerics.arrays import Array


def _around(guess: float) -> Distribution:
    return LogNormal(log_mean=np.log(guess), log_sd=2)


def _variation(y: Array) -> float:
    """The squared coefficient of variation."""
    return float(y.var() / y.mean() ** 2)


SIGMA = Parameter("log", lambda s: s.spread, lambda guess: HalfStudentT(df=4, scale=guess))
NU = Parameter("log", lambda s: 10.0, lambda guess: Gamma(shape=2, rate=0.1), spread=0.5)
ALPHA = Parameter("log", lambda s: 3.0, lambda guess: LogNormal(log_mean=1.5, log_sd=2))
ZERO = Parameter("logit", lambda s: 0.3, lambda guess: Beta(alpha=1, beta=1))
PART_OF_SPREAD = Parameter("log", lambda s: s.spread / 2, lambda guess: Gamma(shape=2, rate=1 / guess))
SHIFT = Parameter("log", lambda s: s.y.min() / 2, lambda guess: Uniform(lower=0, upper=2 * guess), spread=0.4)

POSITIVE: dict[str, Any] = {"wanted": "positive", "valid": lambda y, trials: y > 0}
COUNTS: dict[str, Any] = {
    "wanted": "a whole number, zero or more",
    "valid": lambda y, trials: (y >= 0) & (y == np.floor(y)),
    "continuous": False,
}
SUCCESSES: dict[str, Any] = COUNTS | {
    "wanted": "a count, at most the trials",
    "valid": lambda y, trials: COUNTS["valid"](y, trials) & (y <= trials),
}


def _zero_inflated(plain: Family) -> Family:
    return plain._replace(
        extras={**plain.extras, "zero": ZERO},
        distribution=lambda p: ZeroInflated(distribution=plain.distribution(p), zero=p["zero"]),
        mean=lambda p: (1 - p["zero"]) * p.mu,
    )


def _hurdle(plain: Family) -> Family:
    return plain._replace(
        extras={**plain.extras, "zero": ZERO},
        distribution=lambda p: Hurdle(distribution=plain.distribution(p), zero=p["zero"]),
        mean=lambda p: (1 - p["zero"]) * p.mu / -np.expm1(plain.distribution(p).log_density(0.0).value),
    )


def _chances_of_ratings(p: Any) -> Array:
    return np.diff(special.expit(p["thresholds"] - p.mu[..., None]), prepend=0.0, append=1.0)


def _scale_of_excess(y: Array) -> tuple[float, float]:
    logs = np.log(y - 0.8 * y.min())
    return logs.mean(), logs.std()


def _scale_of_angles(y: Array) -> tuple[float, float]:
    """The mean direction, in the data's own range. A wider prior would have room for a mode a whole turn away."""
    direction = float(np.angle(np.exp(1j * y).mean()))
    return direction % (2 * np.pi) if y.min() >= 0 else direction, 0.4


FAMILIES = {
    "normal": Family("identity", {"sigma": SIGMA}, lambda p: Normal(mean=p.mu, sd=p["sigma"])),
    "student_t": Family(
        "identity", {"sigma": SIGMA, "nu": NU}, lambda p: StudentT(df=p["nu"], loc=p.mu, scale=p["sigma"])
    ),
    "lognormal": Family(
        "log",
        {"sigma": SIGMA},
        lambda p: LogNormal(log_mean=p.predictor, log_sd=p["sigma"]),
        mean=lambda p: p.mu * np.exp(p["sigma"] ** 2 / 2),
        **POSITIVE,
    ),
    "shifted_lognormal": Family(
        "log",
        {"sigma": SIGMA, "shift": SHIFT},
        lambda p: ShiftedLogNormal(log_mean=p.predictor, log_sd=p["sigma"], shift=p["shift"]),
        mean=lambda p: p["shift"] + p.mu * np.exp(p["sigma"] ** 2 / 2),
        scale=_scale_of_excess,
        **POSITIVE,
    ),
    "exgaussian": Family(
        "identity",
        {"sigma": PART_OF_SPREAD, "tau": PART_OF_SPREAD},
        lambda p: ExGaussian(mu=p.mu, sigma=p["sigma"], tau=p["tau"]),
        mean=lambda p: p.mu + p["tau"],
    ),
    "gamma": Family(
        "log",
        {"shape": Parameter("log", lambda s: 1 / _variation(s.y), _around)},
        lambda p: Gamma(shape=p["shape"], rate=np.exp(np.log(p["shape"]) - p.predictor)),
        **POSITIVE,
    ),
    "weibull": Family(
        "log",
        {"shape": Parameter("log", lambda s: _variation(s.y) ** -0.5, _around, spread=0.5)},
        lambda p: Weibull(shape=p["shape"], scale=p.mu),
        mean=lambda p: p.mu * special.gamma(1 + 1 / p["shape"]),
        **POSITIVE,
    ),
    "beta": Family(
        "logit",
        {"kappa": Parameter("log", lambda s: s.y.mean() * (1 - s.y.mean()) / s.y.var(), _around)},
        lambda p: Beta(alpha=p.mu * p["kappa"], beta=(1 - p.mu) * p["kappa"]),
        "above 0 and below 1",
        lambda y, trials: (y > 0) & (y < 1),
    ),
    "von_mises": Family(
        "identity",
        {"kappa": Parameter("log", lambda s: 3.0, _around)},
        lambda p: VonMises(mean=p.mu, concentration=p["kappa"]),
        "an angle in radians, from -π to π or from 0 to 2π",
        lambda y, trials: abs(y) <= 2 * np.pi + 1e-3,
        scale=_scale_of_angles,
    ),
    "bernoulli": Family(
        "logit", {}, lambda p: Bernoulli(**p.chance), "0 or 1", lambda y, trials: (y == 0) | (y == 1), continuous=False
    ),
    "binomial": Family("logit", {}, lambda p: Binomial(n=p.trials, **p.chance), **SUCCESSES),
    "beta_binomial": Family(
        "logit",
        {"kappa": Parameter("log", lambda s: 10.0, _around)},
        lambda p: BetaBinomialCounts(n=p.trials, alpha=p.mu * p["kappa"], beta=(1 - p.mu) * p["kappa"]),
        **SUCCESSES,
    ),
    "poisson": Family("log", {}, lambda p: Poisson(rate=p.mu), **COUNTS),
    "negative_binomial": Family(
        "log", {"alpha": ALPHA}, lambda p: NegativeBinomial(mean=p.mu, shape=p["alpha"]), **COUNTS
    ),
    "ordinal": Family(
        "identity",
        {},
        lambda p: OrderedLogistic(predictor=p.mu, thresholds=p["thresholds"]),
        mean=_chances_of_ratings,
        continuous=False,
        scale=lambda y: (0.0, 1.0),
    ),
    "categorical": Family(
        "identity",
        {},
        lambda p: Categorical(p=functions.softmax(p.mu)),
        mean=lambda p: special.softmax(p.mu, axis=-1),
        continuous=False,
        scale=lambda y: (0.0, 1.0),
    ),
    "wiener": WIENER,
}
FAMILIES |= {f"zero_inflated_{name}": _zero_inflated(FAMILIES[name]) for name in ("poisson", "negative_binomial")}
FAMILIES |= {f"hurdle_{name}": _hurdle(FAMILIES[name]) for name in ("poisson", "negative_binomial")}


def family_named(name: str) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(f"family must be one of {list(FAMILIES)}, not {name!r}.")
    return FAMILIES[name]
