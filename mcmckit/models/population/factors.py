"""`PoissonFactors`: gain modulation and tensor component analysis for spike counts."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, xlogy

from mcmckit.graph.distributions.continuous import Gamma
from mcmckit.interface.conditionals import Conditionals
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Values
from mcmckit.models.population import alignment, base
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.models.population.poisson_views import PoissonConditionals, PoissonUpdates
from mcmckit.numerics.arrays import Array

PRIOR_SHAPE = 1.0


class PoissonFactors(LowRankModel):
    """Counts are Poisson, and their mean is a sum of `rank` products of non-negative factors, with gamma priors.

    A fit has `trial_factors`, `neuron_factors` and, for a tensor, `time_factors`, each (position, component).
    Trial and time factors average 1, so they are gains, and a neuron's factor is the mean count that the
    component gives it. The largest component comes first. `MeanField` is the default; `Gibbs` is exact.
    An observation, for criteria and cross-validation, is one cell.

    Parameters
    ----------
    counts : array (trial, neuron) or (trial, time, neuron)
    rank : int
        The number of components. `choose_rank` compares it with lower ones.
    mask : array of bool, optional
        True where a cell is observed. The other cells may hold anything.
    priors : dict, optional
        A `Gamma` for any of the factors. By default each is exponential, scaled to the mean count.
    labels : dict, optional
        Names along the axes "trial", "time" and "neuron".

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

    def __init__(
        self,
        counts: ArrayLike,
        rank: int,
        mask: ArrayLike | None = None,
        priors: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(counts, rank, mask, priors, labels)

    def _checked_type(self, values: Array, cells: Array) -> Any:
        base.check_cells("counts", values, cells, self.layout.shape, counts=True)
        return np.min_scalar_type(int(values.max(initial=0)))

    def _default_priors(self) -> dict[str, Any]:
        mean_count = max(self.nonzero["values"].sum(), 1) / self.count
        typical = (mean_count / self.rank) ** (1 / self.data.ndim)
        return dict.fromkeys(self.factor_names, Gamma(shape=PRIOR_SHAPE, rate=PRIOR_SHAPE / typical))

    @property
    def observed(self) -> dict[str, Array]:
        return {"counts": self.data.astype(np.int32 if self.data.itemsize < 4 else np.int64)}

    def _log_density(self, data: Array, mean: Array, values: Values) -> Array:
        return xlogy(data, mean) - mean - gammaln(data + 1)

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        return {"counts": rng.poisson(self.expected(values) * (True if self.mask is None else self.mask))}

    def standard_maps(self, factors: list[Array]) -> Array:
        return alignment.scaling_maps([factor.mean(axis=0) for factor in factors])

    def mean_field(self) -> MeanFieldView:
        return PoissonUpdates(self)

    def conditionals(self) -> Conditionals:
        return PoissonConditionals(self)
