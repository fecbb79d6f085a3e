"""`GaussianFactors`: the least-squares factorisation, for data of either sign."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph.distributions.positive import InverseGamma
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.interface.conditionals import Conditionals
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Values
from mcmckit.models.population import alignment, base
from mcmckit.models.population.gaussian_views import GaussianConditionals, GaussianUpdates
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.numerics.arrays import Array, Shape


class GaussianFactors(LowRankModel):
    """Values are normal, with one `noise_variance`, about a sum of `rank` products of signed factors.

    It takes the arguments of `PoissonFactors`, and its fits have the same names. Trial and time factors have
    a mean square of 1, and a matrix's factors are its principal components. Nothing is centred first. For a
    spike-triggered ensemble (spike, lag, pixel), "trial" stands for the spike and "neuron" for the pixel.

    Examples
    --------
    >>> import mcmckit as mk
    >>> rng = np.random.default_rng(0)
    >>> truth = [rng.normal(size=(length, 2)) for length in (30, 20, 25)]
    >>> model = GaussianFactors(rng.normal(np.einsum("ir,jr,kr->ijk", *truth), 0.5), rank=2)
    >>> round(float(mk.sample(model, seed=1).mean("noise_variance") ** 0.5), 1)
    0.5
    """

    data_name: ClassVar = "values"
    family: ClassVar = "least-squares"

    def __init__(
        self,
        values: ArrayLike,
        rank: int,
        mask: ArrayLike | None = None,
        priors: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(values, rank, mask, priors, labels)

    def _checked_type(self, values: Array, cells: Array) -> Any:
        base.check_cells("values", values, cells, self.layout.shape, counts=False)
        return float

    def _default_priors(self) -> dict[str, Any]:
        if self.data.ndim == 2 and self.rank > min(self.data.shape):
            raise ValueError(f"A matrix of shape {self.data.shape} can't have a rank of {self.rank}: lower it.")
        mean_square = np.sum(self.nonzero["values"] ** 2) / self.count or 1.0
        factor = Normal(mean=0.0, sd=(mean_square / self.rank) ** (0.5 / self.data.ndim))
        noise = InverseGamma(shape=1.0, scale=mean_square / 1000)
        return {**dict.fromkeys(self.factor_names, factor), "noise_variance": noise}

    def _check_prior(self, name: str) -> None:
        if name in self.factor_names and (
            self.prior_argument(name, "mean").any() or np.ptp(self.prior_argument(name, "sd"))
        ):
            raise ValueError(f"The prior of {name} must have a mean of 0 and a single sd, as signs are arbitrary.")

    @property
    def parameters(self) -> dict[str, Shape]:
        return super().parameters | {"noise_variance": ()}

    @property
    def observed(self) -> dict[str, Array]:
        return {"values": self.data}

    def _log_density(self, cells: Array, mean: Array, values: Values) -> Array:
        variance = values["noise_variance"][:, None]
        return -0.5 * ((self.data.ravel()[cells] - mean) ** 2 / variance + np.log(2 * np.pi * variance))

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        noisy = rng.normal(self.expected(values), np.sqrt(values["noise_variance"]))
        return {"values": noisy if self.mask is None else np.where(self.mask, noisy, 0)}

    def standard_maps(self, factors: list[Array]) -> Array:
        return alignment.signed_maps(factors, [factor.T @ factor / len(factor) for factor in factors])

    def mean_field(self) -> MeanFieldView:
        return GaussianUpdates(self)

    def conditionals(self) -> Conditionals:
        return GaussianConditionals(self)
