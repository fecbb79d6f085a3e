"""`PoissonFactors`: gain modulation and tensor component analysis for spike counts."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, gammaln, xlogy

from mcmckit.graph.distributions.positive import Gamma, HalfNormal, LogNormal
from mcmckit.interface.conditionals import Conditionals
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Description, Values
from mcmckit.interface.sampler import Sampler
from mcmckit.models.counts import refuse_rates
from mcmckit.models.population import alignment, base
from mcmckit.models.population.gains import concentration
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.models.population.poisson_views import PoissonConditionals, PoissonUpdates
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.samplers.gibbs import Gibbs

LARGEST_SAMPLED_MATRIX = 50_000


class PoissonFactors(LowRankModel):
    """Counts are Poisson, and their mean is a sum of `rank` products of non-negative factors, with gamma priors.

    A fit has `trial_factors`, `neuron_factors` and, for a tensor, `time_factors`, each (position, component).
    Trial and time factors average 1, so they are gains, and a neuron's factor is the mean count that the
    component gives it. The largest component comes first. On each trial, each neuron also has a gain of its
    own, whose sd is its `private_cv`. An observation, for criteria and cross-validation, is one count.

    `MeanField` is the default, with its intervals corrected for the components' overlap; `Gibbs` is exact.
    Gibbs is the default for a matrix of up to 50,000 counts, as only the priors tell its components apart.

    Parameters
    ----------
    counts : array (trial, neuron) or (trial, time, neuron)
    rank : int
        The number of components. `choose_rank` compares it with lower ones.
    mask : array of bool, optional
        True where a count was observed. The other counts are ignored.
    priors : dict, optional
        A `Gamma` for any of the factors. By default each is scaled to the mean count, and has a shape for each
        component, `prior_shape`, which Gibbs learns.
    labels : dict, optional
        Names along the axes "trial", "time" and "neuron".
    hierarchical : bool
        If false, there are no private gains, and the default priors are exponential.

    Examples
    --------
    >>> import mcmckit as mk
    >>> rng = np.random.default_rng(0)
    >>> truth = [rng.gamma(0.5, 2, (length, 2)) for length in (30, 20, 25)]
    >>> model = PoissonFactors(rng.poisson(np.einsum("ir,jr,kr->ijk", *truth)), rank=2)
    >>> round(model.similarity(mk.sample(model, seed=1), truth), 1)
    1.0
    """

    data_name: ClassVar = "counts"
    family: ClassVar = "Poisson"
    hidden = LowRankModel.hidden | {"prior_shape"}

    def __init__(
        self,
        counts: ArrayLike,
        rank: int,
        mask: ArrayLike | None = None,
        priors: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
        hierarchical: bool = True,
    ) -> None:
        self.hierarchical = bool(hierarchical)
        super().__init__(counts, rank, mask, priors, labels)

    @property
    def parameters(self) -> dict[str, Shape]:
        hierarchy = {"private_cv": self.data.shape[-1:], "prior_shape": (self.data.ndim, self.rank)}
        return super().parameters | (hierarchy if self.hierarchical else {})

    @property
    def axes(self) -> dict[str, dict[str, list[str]]]:  # type: ignore[override]
        return super().axes | {"private_cv": {"neuron": self.labels["neuron"]}}

    def check(self) -> None:
        super().check()
        refuse_rates(self.data)

    def _checked_type(self, values: Array, cells: Array) -> Any:
        base.check_cells("counts", values, cells, self.layout.shape, counts=True)
        return np.min_scalar_type(int(values.max(initial=0)))

    def _default_priors(self) -> dict[str, Any]:
        mean_count = max(self.nonzero["values"].sum(), 1) / self.count
        typical = (mean_count / self.rank) ** (1 / self.data.ndim)
        hierarchy = {"private_cv": HalfNormal(sd=0.5), "prior_shape": LogNormal(log_mean=0.5, log_sd=1.0)}
        factors = dict.fromkeys(self.factor_names, Gamma(shape=1.0, rate=1 / typical))
        return factors | (hierarchy if self.hierarchical else {})

    def _learnt_means(self) -> dict[str, tuple[int, float]]:
        """The axis and the prior mean of each of the factors whose prior has a learnt shape."""
        return {
            name: (axis, 1 / self.prior_argument(name, "rate").item(0))
            for axis, name in enumerate(self.factor_names)
            if self.hierarchical and name not in self.given_priors
        }

    @property
    def priors(self) -> dict[str, Any]:
        learnt = self._learnt_means().items()
        return self._priors | {name: f"Gamma(shape=prior_shape), with a mean of {m:.3g}" for name, (_, m) in learnt}

    def log_prior(self, values: Values) -> float:
        if (total := super().log_prior(values)) == -np.inf:
            return total
        values = self.original_form(values)
        for name, (axis, mean) in self._learnt_means().items():
            shape, x = values["prior_shape"][axis], values[name]
            learnt = Gamma(shape=shape, rate=shape / mean).log_density(x).value
            total += float(np.sum(learnt - self._priors[name].log_density(x).value))
        return total

    def _draw_original(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        draws = super()._draw_original(rng, count)
        for name, (axis, mean) in self._learnt_means().items():
            shape = draws["prior_shape"][:, axis, None]
            draws[name] = rng.gamma(shape, mean / shape, draws[name].shape)
        return draws

    @property
    def observed(self) -> dict[str, Array]:
        return {"counts": self.data.astype(np.int32 if self.data.itemsize < 4 else np.int64)}

    def _log_density(self, cells: Array, mean: Array, values: Values) -> Array:
        """A cell by itself is negative binomial, as its neuron's private gain is unknown."""
        count = self.data.ravel()[cells].astype(float)
        if not self.hierarchical:
            return xlogy(count, mean) - mean - gammaln(count + 1)
        shape = concentration(values["private_cv"])[:, cells % self.data.shape[-1]]
        odds = xlogy(count, mean / (shape + mean)) - shape * np.log1p(mean / shape)
        return odds - betaln(shape, count + 1) - np.log(shape + count)

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        mean = self.expected(values) * (True if self.mask is None else self.mask)
        if self.hierarchical:
            shape, pairs = concentration(np.asarray(values["private_cv"], float)), (len(mean), *[1] * (mean.ndim - 2))
            mean *= rng.gamma(shape, 1 / shape, (*pairs, mean.shape[-1]))
        return {"counts": rng.poisson(mean)}

    def default_sampler(self) -> Sampler:
        mixes = self.data.ndim == 2 and self.rank > 1 and self.data.size <= LARGEST_SAMPLED_MATRIX
        return Gibbs() if mixes else super().default_sampler()

    def _arguments(self) -> Description:
        settings, arrays = super()._arguments()
        return Description(settings | {"hierarchical": self.hierarchical}, arrays)

    @classmethod
    def _from_arguments(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        return super()._from_arguments({"hierarchical": False} | settings, arrays)

    def standard_maps(self, factors: list[Array]) -> Array:
        return alignment.scaling_maps([factor.mean(axis=0) for factor in factors])

    def mean_field(self) -> MeanFieldView:
        return PoissonUpdates(self)

    def conditionals(self) -> Conditionals:
        return PoissonConditionals(self)
