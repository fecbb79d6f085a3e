"""Distributions of vectors and matrices. A vector lies along the last axis."""

import math
from typing import ClassVar

import numpy as np

from mcmckit.graph import matrices, supports
from mcmckit.graph.distributions.base import FLOATS, Distribution
from mcmckit.graph.distributions.discrete import if_known
from mcmckit.graph.distributions.domains import (
    LOWER_FACTOR,
    Count,
    LowerFactor,
    Positive,
    PositiveMatrix,
    PositiveVector,
    Probabilities,
    RealVector,
)
from mcmckit.graph.elementwise import log, log_gamma, log_poisson, log_rising, square, xlogy
from mcmckit.graph.expression import Expr
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.special import LOG_ROOT_2PI


def _log_determinant(factor: Expr) -> Expr:
    return log(matrices.diagonal(factor)).sum()


def _factors(stack: Array, owner: str) -> Array:
    """The Cholesky factor of each matrix. NumPy would read only the lower triangle of one that is not symmetric."""
    if matrices.is_asymmetric(stack):
        raise ValueError(f"{owner} must be symmetric, and for some values of the unknowns it is not.")
    return np.linalg.cholesky(stack)


class MultivariateNormal(Distribution):
    """A normal vector. Give one of `covariance`, `precision`, or the covariance's lower `cholesky` factor.

    Examples
    --------
    >>> import mcmckit as mk
    >>> pair = mk.MultivariateNormal(mean=[0, 0], covariance=[[1, 0.8], [0.8, 1]])
    >>> mk.exp(pair.log_density([[1, 1], [1, -1]])).value.round(3).tolist()
    [0.152, 0.002]
    """

    event_axes: ClassVar[int] = 1
    mean: RealVector
    covariance: PositiveMatrix = None
    precision: PositiveMatrix = None
    cholesky: LowerFactor = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [m for m in (self.covariance, self.precision, self.cholesky) if m is not None]
        if len(given) != 1:
            raise ValueError("MultivariateNormal takes one of covariance, precision and cholesky.")
        if len(given[0]) != self.mean.shape[-1]:
            raise ValueError(f"MultivariateNormal's mean has shape {self.mean.shape}, but its matrix {given[0].shape}.")

    @property
    def support(self) -> supports.Support:
        return supports.Vectors()

    @property
    def event_shape(self) -> Shape:
        return self.mean.shape[-1:]

    def formula(self, x: Expr) -> Expr:
        if self.precision is not None:
            whitening = matrices.cholesky(self.precision)
        else:
            factor = matrices.cholesky(self.covariance) if self.cholesky is None else self.cholesky
            whitening = matrices.InverseLower()(factor).T
        residuals, size = x - self.mean, len(whitening)
        white = (residuals.reshape(-1, size) @ whitening).reshape(residuals.shape)
        return -0.5 * square(white).sum(axis=-1) + (_log_determinant(whitening) - size * LOG_ROOT_2PI)

    def expectation(self) -> Array:
        return self.mean.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        if self.cholesky is not None:
            factor = self.cholesky.value
            diagonal = np.diagonal(factor, axis1=-2, axis2=-1)
            if (np.abs(np.triu(factor, 1)) > supports.SLACK * diagonal[..., None]).any():
                raise ValueError(f"MultivariateNormal's cholesky must be {LOWER_FACTOR}.")
        elif self.covariance is not None:
            factor = _factors(self.covariance.value, "MultivariateNormal's covariance")
        else:
            factor = np.linalg.inv(_factors(self.precision.value, "MultivariateNormal's precision")).swapaxes(-1, -2)
        return self.mean.value + (factor @ rng.standard_normal((*shape, 1)))[..., 0]


class ZeroSumNormal(Distribution):
    """Independent normals with this sd, less their mean. The parameter's `shape` gives the length.

    Examples
    --------
    >>> import mcmckit as mk
    >>> g = mk.Graph()
    >>> g.param("effects", mk.ZeroSumNormal(sd=1), shape=4).shape
    (4,)
    """

    event_axes: ClassVar[int] = 1
    sd: Positive

    @property
    def support(self) -> supports.Support:
        return supports.SumToZero()

    @property
    def event_shape(self) -> None:
        return None

    def formula(self, x: Expr) -> Expr:
        return -0.5 * square(x).sum(axis=-1) / square(self.sd) - (x.shape[-1] - 1) * (log(self.sd) + LOG_ROOT_2PI)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        draws = self.sd.value[..., None] * rng.standard_normal(shape)
        return draws - draws.mean(axis=-1, keepdims=True)


class Dirichlet(Distribution):
    """Probabilities that sum to 1, with means in proportion to `concentration`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Dirichlet(concentration=[2, 2, 2])
    >>> mk.exp(prior.log_density([0.2, 0.3, 0.5])).value.round(3).tolist()
    3.6
    """

    event_axes: ClassVar[int] = 1
    concentration: PositiveVector

    @property
    def support(self) -> supports.Support:
        return supports.Simplex()

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def formula(self, x: Expr) -> Expr:
        alpha = self.concentration
        return xlogy(alpha - 1, x).sum(axis=-1) + (log_gamma(alpha.sum(axis=-1)) - log_gamma(alpha).sum(axis=-1))

    def magnitude(self, x: Expr) -> Expr:
        return self.concentration.sum(axis=-1)

    def large_formula(self, x: Expr) -> Expr:
        # Independent gamma variables, given their sum.
        alpha, total = self.concentration, self.concentration.sum(axis=-1)
        each = log_poisson(alpha, total[..., None] * x) + log(alpha) - log(x)
        return each.sum(axis=-1) - log_poisson(total, total) - log(total)

    def expectation(self) -> Array:
        return self.concentration.value / self.concentration.value.sum(axis=-1, keepdims=True)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        # Gamma(a) is Gamma(a + 1) U^(1/a), which as a logarithm does not underflow for a small a.
        alpha = self.concentration.value
        logs = np.log(rng.gamma(alpha + 1, size=shape)) - rng.standard_exponential(shape) / alpha
        weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return np.maximum(weights / weights.sum(axis=-1, keepdims=True), FLOATS.tiny)


class Multinomial(Distribution):
    """How many of `n` trials fall in each category.

    Examples
    --------
    >>> import mcmckit as mk
    >>> choices = mk.Multinomial(n=4, p=[0.2, 0.3, 0.5])
    >>> mk.exp(choices.log_density([1, 1, 2])).value.round(3).tolist()
    0.18
    """

    event_axes: ClassVar[int] = 1
    n: Count
    p: Probabilities

    @property
    def support(self) -> supports.Support:
        return supports.Counts(self.n)

    @property
    def event_shape(self) -> Shape:
        return self.p.shape[-1:]

    def formula(self, x: Expr) -> Expr:
        return xlogy(x, self.p).sum(axis=-1) + (log_gamma(self.n + 1) - log_gamma(x + 1).sum(axis=-1))

    def magnitude(self, x: Expr) -> Expr:
        return if_known(self.n)

    def large_formula(self, x: Expr) -> Expr:
        # Independent Poisson counts, given their sum.
        return log_poisson(x, self.n[..., None] * self.p).sum(axis=-1) - log_poisson(self.n, self.n)

    def expectation(self) -> Array:
        return self.n.value[..., None] * self.p.value

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.multinomial(self.n.value.astype(int), self.p.value, size=shape[:-1]).astype(float)


class LKJCholesky(Distribution):
    """The lower Cholesky factor of an `LKJ` correlation matrix.

    Examples
    --------
    >>> import mcmckit as mk
    >>> root = mk.Graph().param("root", mk.LKJCholesky(size=3, concentration=2))
    >>> correlation = root @ root.T
    >>> correlation.shape
    (3, 3)
    """

    event_axes: ClassVar[int] = 2
    size: int
    concentration: Positive

    def __post_init__(self) -> None:
        if not isinstance(self.size, int | np.integer) or self.size < 2:
            raise ValueError(f"{type(self).__name__}'s size must be a whole number, 2 or more, not {self.size!r}.")
        super().__post_init__()

    @property
    def support(self) -> supports.Support:
        return supports.CorrelationFactors(self.size)

    @property
    def event_shape(self) -> Shape:
        return (self.size, self.size)

    def _log_density_of_product(self, factor: Expr) -> Expr:
        k = np.arange(1, self.size)
        half = self.concentration + (k - 1) / 2
        # 2^(2h - 1) B(h, h) is B(h, 1/2), in which no large terms cancel.
        log_volume = (k * (0.5 * math.log(math.pi) - log_rising(half, 0.5))).sum()
        return 2 * (self.concentration - 1) * _log_determinant(factor) - log_volume

    def formula(self, x: Expr) -> Expr:
        return self._log_density_of_product(x) + np.arange(self.size)[::-1] @ log(matrices.diagonal(x))

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        # The partial correlations are independent, and beta distributed on (-1, 1).
        half = self.concentration.value[..., None, None] + np.maximum(self.size - 2 - np.arange(self.size), 0) / 2
        shares = np.tril(2 * rng.beta(half, half, size=shape) - 1, -1)
        left = np.exp(0.5 * np.log1p(-(shares**2)) @ np.tri(self.size, k=-1).T)
        return (shares + np.eye(self.size)) * left


class LKJ(LKJCholesky):
    """A correlation matrix R, with density in proportion to det(R)^(concentration - 1).

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.LKJ(size=2, concentration=2)
    >>> mk.exp(prior.log_density([[1, 0.2], [0.2, 1]])).value.round(3).tolist()
    0.72
    """

    @property
    def support(self) -> supports.Support:
        return supports.Correlations(self.size)

    def formula(self, x: Expr) -> Expr:
        return self._log_density_of_product(matrices.cholesky(x))

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        factor = super().draw(rng, shape)
        return factor @ factor.swapaxes(-1, -2)


class Wishart(Distribution):
    """A positive definite matrix with mean df × scale.

    Examples
    --------
    >>> import mcmckit as mk
    >>> prior = mk.Wishart(df=3, scale=[[1, 0], [0, 1]])
    >>> mk.exp(prior.log_density([[1, 0], [0, 1]])).value.round(3).tolist()
    0.029
    """

    event_axes: ClassVar[int] = 2
    df: Positive
    scale: PositiveMatrix

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df.is_constant and (self.df.value <= len(self.scale) - 1).any():
            raise ValueError(f"Wishart's df must be above {len(self.scale) - 1}, not {self.df.value}.")

    @property
    def support(self) -> supports.Support:
        return supports.PositiveDefinite(self.scale.shape[-1])

    @property
    def event_shape(self) -> Shape:
        return self.scale.shape[-2:]

    def formula(self, x: Expr) -> Expr:
        df, size = self.df, len(self.scale)
        log_gammas = log_gamma((df - np.arange(size)) / 2).sum() + size * (size - 1) / 4 * math.log(math.pi)
        normaliser = df * (_log_determinant(matrices.cholesky(self.scale)) + size / 2 * math.log(2)) + log_gammas
        trace = (matrices.inverse(self.scale) * x).sum()
        return (df - size - 1) * _log_determinant(matrices.cholesky(x)) - 0.5 * trace - normaliser

    def magnitude(self, x: Expr) -> Expr:
        return self.df

    def large_formula(self, x: Expr) -> Expr:
        # Bartlett's decomposition: the whitened factor has chi variables on its diagonal, and normal ones below.
        size, factor = len(self.scale), matrices.cholesky(x)
        white = matrices.InverseLower()(matrices.cholesky(self.scale)) @ factor
        shapes, gammas = (self.df - np.arange(size)) / 2, square(matrices.diagonal(white)) / 2
        diagonal = (log_poisson(shapes, gammas) + log(shapes) + np.arange(size) / 2 * log(gammas)).sum()
        below = -0.5 * square(np.tri(size, k=-1) * white).sum() - size * (size - 1) / 4 * math.log(math.pi)
        return diagonal + below - (size + 1) * _log_determinant(factor)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        # Bartlett's decomposition.
        size = shape[-1]
        squares = rng.chisquare(self.df.value[..., None] - np.arange(size), size=shape[:-1])
        factor = np.tril(rng.standard_normal(shape), -1) + np.sqrt(squares)[..., None] * np.eye(size)
        factor = _factors(self.scale.value, "Wishart's scale") @ factor
        return factor @ factor.swapaxes(-1, -2)
