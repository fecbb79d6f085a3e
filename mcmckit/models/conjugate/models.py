"""Conjugate models: those whose posterior, and whose marginal likelihood, have a closed form.

Each is written as a graph for the samplers, and solved on paper in `exact_posterior`, so each is both a
lesson and a check on the samplers.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import betaln, gammaln, xlogy

from mcmckit.graph.distributions.bounded import Beta
from mcmckit.graph.distributions.discrete import Poisson
from mcmckit.graph.distributions.multivariate import Dirichlet, Multinomial
from mcmckit.graph.distributions.positive import Gamma, InverseGamma
from mcmckit.graph.distributions.trials import Binomial
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.elementwise import sqrt
from mcmckit.graph.graph import Graph
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Description, Values
from mcmckit.models.conjugate.mean_field import LinearUpdates, MeanUpdates
from mcmckit.models.on_graph import GraphModel
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array


@dataclass_transform(eq_default=False)
class Conjugate(GraphModel):
    """A subclass lists its data and hyperparameters as fields. Each becomes an array of floats."""

    per_row: ClassVar[dict[str, int]]
    """The fields that have an entry for each observation, with their ranks. The first is the observed one."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)

    def __post_init__(self) -> None:
        for name, value in self._fields().items():
            setattr(self, name, np.array(as_array(name, value), ndmin=self.per_row.get(name, 0)))
        rows = len(getattr(self, next(iter(self.per_row))))
        for name, rank in self.per_row.items():
            values = getattr(self, name)
            if values.ndim != rank or len(values) not in (1, rows) or not np.isfinite(values).all():
                raise ValueError(
                    f"{name} must be finite, with {rank} axes and {rows} rows; its shape is {values.shape}."
                )
            setattr(self, name, np.broadcast_to(values, (rows, *values.shape[1:])))
        self.graph = Graph()
        self.build(self.graph)

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def _replace(self, changes: Values) -> Self:
        if unknown := changes.keys() - self._fields().keys():
            raise ValueError(f"{type(self).__name__} has no {sorted(unknown)}. Its fields are {list(self._fields())}.")
        return type(self)(**{**self._fields(), **changes})

    def build(self, g: Graph) -> None:
        """Write the model."""
        raise NotImplementedError

    def exact_posterior(self) -> dict[str, Any]:
        """Each parameter's marginal posterior, element by element, as a SciPy distribution."""
        raise NotImplementedError

    def log_marginal_likelihood(self) -> float:
        """The log probability of the data, averaged over the prior."""
        raise NotImplementedError

    def with_data(self, observed: Values) -> Self:
        return self._replace(observed)

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        """The same model with some hyperparameters replaced, by name. Any other prior would not be conjugate."""
        return self._replace(priors)

    def subset(self, rows: ArrayLike) -> Self:
        return self._replace({name: getattr(self, name)[self.row_numbers(rows)] for name in self.per_row})

    def describe(self) -> Description:
        return Description({}, self._fields())

    @classmethod
    def from_description(cls, description: Description) -> Self:
        return cls(**description.arrays)


class BetaBinomial(Conjugate):
    """successes ~ Binomial(trials, p), with p ~ Beta(alpha, beta).

    Examples
    --------
    >>> round(float(BetaBinomial(successes=7, trials=10).exact_posterior()["p"].mean()), 3)
    0.667
    """

    per_row: ClassVar = {"successes": 1, "trials": 1}
    successes: Any
    trials: Any
    alpha: Any = 1.0
    beta: Any = 1.0

    def build(self, g: Graph) -> None:
        p = g.param("p", Beta(alpha=self.alpha, beta=self.beta), shape=())
        g.observe("successes", Binomial(n=self.trials, p=p), self.successes)

    def _updated(self) -> tuple[float, float]:
        return self.alpha + self.successes.sum(), self.beta + (self.trials - self.successes).sum()

    def exact_posterior(self) -> dict[str, Any]:
        return {"p": stats.beta(*self._updated())}

    def log_marginal_likelihood(self) -> float:
        ways = gammaln(self.trials + 1) - gammaln(self.successes + 1) - gammaln(self.trials - self.successes + 1)
        return float(ways.sum() + betaln(*self._updated()) - betaln(self.alpha, self.beta))


class GammaPoisson(Conjugate):
    """counts ~ Poisson(rate × exposure), with rate ~ Gamma(prior_shape, prior_rate).

    Examples
    --------
    >>> round(float(GammaPoisson(counts=[4, 7], prior_shape=1, prior_rate=1).exact_posterior()["rate"].mean()))
    4
    """

    per_row: ClassVar = {"counts": 1, "exposure": 1}
    counts: Any
    exposure: Any = 1.0
    prior_shape: Any = 1.0
    prior_rate: Any = 0.01

    def build(self, g: Graph) -> None:
        if (self.exposure <= 0).any():
            raise ValueError(f"exposure must be positive, not {self.exposure.min()}.")
        rate = g.param("rate", Gamma(shape=self.prior_shape, rate=self.prior_rate), shape=())
        g.observe("counts", Poisson(rate=rate * self.exposure), self.counts)

    def _updated(self) -> tuple[float, float]:
        return self.prior_shape + self.counts.sum(), self.prior_rate + self.exposure.sum()

    def exact_posterior(self) -> dict[str, Any]:
        shape, rate = self._updated()
        return {"rate": stats.gamma(shape, scale=1 / rate)}

    def log_marginal_likelihood(self) -> float:
        constant = (xlogy(self.counts, self.exposure) - gammaln(self.counts + 1)).sum()
        return float(
            constant + _log_gamma_integral(*self._updated()) - _log_gamma_integral(self.prior_shape, self.prior_rate)
        )


def _log_gamma_integral(shape: float, rate: float) -> float:
    """log ∫ x^(shape - 1) exp(-rate x) dx."""
    return gammaln(shape) - shape * np.log(rate)


class DirichletMultinomial(Conjugate):
    """Each row of counts ~ Multinomial(its total, p), with p ~ Dirichlet(concentration).

    Examples
    --------
    >>> DirichletMultinomial(counts=[4, 1, 2]).exact_posterior()["p"].mean()
    array([0.5, 0.2, 0.3])
    """

    per_row: ClassVar = {"counts": 2}
    counts: Any
    concentration: Any = 1.0

    def build(self, g: Graph) -> None:
        if self.counts.shape[1] < 2 or self.concentration.size not in (1, self.counts.shape[1]):
            raise ValueError("counts needs two or more categories, and concentration one value or one for each.")
        self.concentration = np.broadcast_to(self.concentration, self.counts.shape[1:])
        p = g.param("p", Dirichlet(concentration=self.concentration))
        g.observe("counts", Multinomial(n=self.counts.sum(axis=1), p=p), self.counts)

    def exact_posterior(self) -> dict[str, Any]:
        updated = self.concentration + self.counts.sum(axis=0)
        return {"p": stats.beta(updated, updated.sum() - updated)}

    def log_marginal_likelihood(self) -> float:
        def log_beta(alpha: Array) -> float:
            return gammaln(alpha).sum() - gammaln(alpha.sum())

        ways = gammaln(self.counts.sum(axis=1) + 1).sum() - gammaln(self.counts + 1).sum()
        return float(ways + log_beta(self.concentration + self.counts.sum(axis=0)) - log_beta(self.concentration))


class NormalKnownVariance(Conjugate):
    """y ~ Normal(mean, sd) for a known sd, with mean ~ Normal(prior_mean, prior_sd).

    Examples
    --------
    >>> float(NormalKnownVariance(y=[4.0], sd=1, prior_mean=0, prior_sd=1).exact_posterior()["mean"].mean())
    2.0
    """

    per_row: ClassVar = {"y": 1, "sd": 1}
    y: Any
    sd: Any
    prior_mean: Any
    prior_sd: Any

    def build(self, g: Graph) -> None:
        mean = g.param("mean", Normal(mean=self.prior_mean, sd=self.prior_sd), shape=())
        g.observe("y", Normal(mean=mean, sd=self.sd), self.y)

    def exact_posterior(self) -> dict[str, Any]:
        precision = self.prior_sd**-2 + (self.sd**-2).sum()
        mean = (self.prior_mean / self.prior_sd**2 + (self.y / self.sd**2).sum()) / precision
        return {"mean": stats.norm(mean, precision**-0.5)}

    def log_marginal_likelihood(self) -> float:
        # Bayes' rule, rearranged, holds at any value of the mean.
        posterior = self.exact_posterior()["mean"]
        at = posterior.mean()
        joint = stats.norm.logpdf(self.y, at, self.sd).sum() + stats.norm.logpdf(at, self.prior_mean, self.prior_sd)
        return float(joint - posterior.logpdf(at))

    def mean_field(self) -> MeanFieldView:
        return MeanUpdates(self)


class _NormalInverseGamma(Conjugate):
    """y ~ Normal(X w, √variance), w ~ Normal(prior_mean, √(variance / prior_count)), and an inverse gamma variance."""

    weights_name: ClassVar[str]

    def design(self) -> Array:
        raise NotImplementedError

    def build(self: Any, g: Graph) -> None:
        if (self.prior_count <= 0).any():
            raise ValueError(f"prior_count must be positive, not {self.prior_count}.")
        variance = g.param("variance", InverseGamma(shape=self.prior_shape, scale=self.prior_scale), shape=())
        prior = Normal(mean=self.prior_mean, sd=sqrt(variance / self.prior_count))
        weights = g.param(self.weights_name, prior, shape=self.design().shape[1:])
        mean = self.design() @ weights if weights.shape else weights
        g.observe("y", Normal(mean=mean, sd=sqrt(variance)), self.y)

    def _updated(self: Any) -> tuple[Array, Array, float, float]:
        """The weights' mean, their precision in units of the noise's, and the variance's shape and scale."""
        design = self.design().reshape(len(self.y), -1)
        count = np.broadcast_to(self.prior_count, design.shape[1:])
        precision = design.T @ design + np.diag(count)
        mean = np.linalg.solve(precision, design.T @ self.y + count * self.prior_mean)
        squares = ((self.y - design @ mean) ** 2).sum() + (count * (mean - self.prior_mean) ** 2).sum()
        return mean, precision, self.prior_shape + len(self.y) / 2, self.prior_scale + squares / 2

    def exact_posterior(self) -> dict[str, Any]:
        mean, precision, shape, scale = self._updated()
        spread, form = np.sqrt(scale / shape * np.diag(np.linalg.inv(precision))), self.design().shape[1:]
        weights = stats.t(2 * shape, mean.reshape(form), spread.reshape(form))
        return {"variance": stats.invgamma(shape, scale=scale), self.weights_name: weights}

    def log_marginal_likelihood(self: Any) -> float:
        mean, precision, shape, scale = self._updated()
        shrinkage = np.log(np.broadcast_to(self.prior_count, mean.shape)).sum() - np.linalg.slogdet(precision)[1]
        noise = _log_gamma_integral(shape, scale) - _log_gamma_integral(self.prior_shape, self.prior_scale)
        return float(shrinkage / 2 + noise - len(self.y) / 2 * np.log(2 * np.pi))

    def mean_field(self) -> MeanFieldView:
        return LinearUpdates(self)


class NormalUnknownVariance(_NormalInverseGamma):
    """y ~ Normal(mean, √variance), under the normal-inverse-gamma prior.

    The prior on the mean is centred on `prior_mean`, and is worth `prior_count` observations. The variance
    is InverseGamma(prior_shape, prior_scale).

    Examples
    --------
    >>> model = NormalUnknownVariance(y=[1, 2, 3], prior_mean=2, prior_count=1, prior_shape=2, prior_scale=1)
    >>> float(model.exact_posterior()["mean"].mean())
    2.0
    """

    per_row: ClassVar = {"y": 1}
    weights_name: ClassVar = "mean"
    y: Any
    prior_mean: Any
    prior_count: Any
    prior_shape: Any
    prior_scale: Any

    def design(self) -> Array:
        return np.ones(len(self.y))


class ConjugateRegression(_NormalInverseGamma):
    """y ~ Normal(X weights, √variance), under the normal-inverse-gamma prior.

    Each weight is Normal(prior_mean, √(variance / prior_count)), and the variance is
    InverseGamma(prior_shape, prior_scale).

    Examples
    --------
    >>> priors = dict(prior_mean=0, prior_count=1, prior_shape=2, prior_scale=1)
    >>> ConjugateRegression(y=[2, 4, 4], X=[[1], [2], [2]], **priors).exact_posterior()["weights"].mean()
    array([1.8])
    """

    per_row: ClassVar = {"y": 1, "X": 2}
    weights_name: ClassVar = "weights"
    y: Any
    X: Any
    prior_mean: Any
    prior_count: Any
    prior_shape: Any
    prior_scale: Any

    def design(self) -> Array:
        return self.X
