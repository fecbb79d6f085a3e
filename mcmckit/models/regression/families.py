"""The response's distribution around the linear predictor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.continuous import LogNormal, Normal, StudentT
from mcmckit.graph.distributions.discrete import Bernoulli, Binomial, NegativeBinomial, Poisson
from mcmckit.numerics.arrays import Array


class Family(NamedTuple):
    """A distribution, from the linear predictor, the number of trials and the `extras` by name."""

    link: str
    extras: tuple[str, ...]
    distribution: Callable[..., Distribution]
    wanted: str = "finite"
    valid: Callable[[Array, Array], Array] = lambda y, n: np.isfinite(y)
    on_link_scale: Callable[[Array], Array] = lambda y: y

    @property
    def continuous(self) -> bool:
        return "sigma" in self.extras

    def inverse_link(self, predictor: Any) -> Any:
        return expit(predictor) if self.link == "logit" else np.exp(predictor) if self.link == "log" else predictor


def _is_count(y: Array, trials: Array) -> Array:
    return (y >= 0) & (y == np.floor(y))


COUNT = "a whole number, zero or more"
FAMILIES = {
    "normal": Family("identity", ("sigma",), lambda eta, n, sigma: Normal(mean=eta, sd=sigma)),
    "student_t": Family("identity", ("sigma", "nu"), lambda eta, n, sigma, nu: StudentT(df=nu, loc=eta, scale=sigma)),
    "lognormal": Family(
        "log",
        ("sigma",),
        lambda eta, n, sigma: LogNormal(log_mean=eta, log_sd=sigma),
        "positive",
        lambda y, n: y > 0,
        np.log,
    ),
    "bernoulli": Family("logit", (), lambda eta, n: Bernoulli(logit=eta), "0 or 1", lambda y, n: (y == 0) | (y == 1)),
    "binomial": Family(
        "logit",
        (),
        lambda eta, n: Binomial(n=n, logit=eta),
        "a count, at most the trials",
        lambda y, n: _is_count(y, n) & (y <= n),
    ),
    "poisson": Family("log", (), lambda eta, n: Poisson(rate=np.exp(eta)), COUNT, _is_count),
    "negative_binomial": Family(
        "log", ("alpha",), lambda eta, n, alpha: NegativeBinomial(mean=np.exp(eta), shape=alpha), COUNT, _is_count
    ),
}


def family_named(name: str) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(f"family must be one of {list(FAMILIES)}, not {name!r}.")
    return FAMILIES[name]
