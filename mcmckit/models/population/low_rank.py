"""What the two factor models share: an array whose mean is a sum of outer products, and a mask."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.diagnostics.intervals import hdi
from mcmckit.interface.model import BLOCK_CELLS, Description, Values, batch_length
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.models.population import alignment, base
from mcmckit.models.population.cells import Layout
from mcmckit.models.population.held_out import RankChoice, choose, hidden_neurons
from mcmckit.numerics.arguments import as_array, whole
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.posterior import Posterior
from mcmckit.samplers.mean_field import MeanField
from mcmckit.sampling.sample import sample

LAYOUTS = {2: ("trial", "neuron"), 3: ("trial", "time", "neuron")}
MOST_COMPONENTS = 200
AVERAGED_DRAWS = 200


class LowRankModel(base.PopulationModel):
    """The mean of cell (i, j, k) is Σᵣ trial_factors[i, r] time_factors[j, r] neuron_factors[k, r].

    Fits report the factors in a standard order and scale. The hidden `basis` (axis, component, component)
    leads back to the factors that the priors describe: those are `factors @ basis[axis]`.
    """

    data_name: ClassVar[str]
    family: ClassVar[str]
    hidden = frozenset({"basis"})

    def __init__(
        self,
        data: ArrayLike,
        rank: int,
        mask: ArrayLike | None = None,
        priors: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
    ) -> None:
        array = base.numbers(self.data_name, data, *LAYOUTS.values())
        self.rank, self.layout = whole("rank", rank, 1, MOST_COMPONENTS), Layout(array.shape)
        self.labels = base.checked_labels(labels, dict(zip(LAYOUTS[array.ndim], array.shape)))
        self.factor_names = [f"{axis}_factors" for axis in self.labels]
        self._set_data(array, base.checked_mask(data, mask, array.shape))
        self._priors, self.given_priors = self._default_priors(), dict(priors or {})
        self._replace_priors(priors)

    def __str__(self) -> str:
        axes = " × ".join(f"{len(names)} {'bin' if axis == 'time' else axis}s" for axis, names in self.labels.items())
        return f"{self.family} factorisation of rank {self.rank}, of {axes}"

    def _set_data(self, array: Array, mask: Array | None) -> None:
        """Keep a copy with zeros in the cells that are left out, so that nothing can depend on what they held."""
        self.mask, present = mask, array != 0
        if mask is not None:
            present &= mask
        cells = np.flatnonzero(present)
        values = array.ravel()[cells] if array.flags.c_contiguous else array[present]
        self.data = np.zeros(array.shape, self._checked_type(values, cells))
        self.data.ravel()[cells] = values
        self.nonzero = self.layout.index(present, self.data)
        self.left_out = self.layout.index(np.zeros((1,) * array.ndim, bool) if mask is None else ~mask)

    def _checked_type(self, values: Array, cells: Array) -> Any:
        """Refuse any bad value, and say what type will hold them."""
        raise NotImplementedError

    def _default_priors(self) -> dict[str, Any]:
        raise NotImplementedError

    def _log_density(self, cells: Array, mean: Array, values: Values) -> Array:
        """The log likelihoods (draw, cell) of these cells, given their means (draw, cell)."""
        raise NotImplementedError

    def standard_maps(self, factors: list[Array]) -> Array:
        """The matrices (axis, component, component) that put one draw's factors in standard form."""
        raise NotImplementedError

    @property
    def axes(self) -> dict[str, dict[str, list[str]]]:  # type: ignore[override]
        component = {"component": [str(r) for r in range(self.rank)]}
        return {f"{axis}_factors": {axis: names} | component for axis, names in self.labels.items()}

    @property
    def parameters(self) -> dict[str, Shape]:
        return {name: (length, self.rank) for name, length in zip(self.factor_names, self.layout.shape)}

    @property
    def original_data(self) -> dict[str, Array]:
        return self.observed | ({} if self.mask is None else {"mask": self.mask})

    @property
    def count(self) -> int:
        return self.data.size - len(self.left_out["inner"])

    def observed_cells(self) -> Array:
        """The position of each observation in the flattened array."""
        return np.arange(self.data.size) if self.mask is None else np.flatnonzero(self.mask)

    def check(self) -> None:
        if not self.data.any():
            raise ValueError(f"Every observed cell of {self.data_name} is 0, so there is nothing to factorise.")

    def original_form(self, values: Values) -> dict[str, Array]:
        """One draw's parameters as the priors describe them."""
        given = {name: values[0] for name, values in self.as_draws(values).items()}
        return given | {name: given[name] @ basis for name, basis in zip(self.factor_names, values.get("basis", ()))}

    def log_prior(self, values: Values) -> float:
        return super().log_prior(self.original_form(values))

    def standardised(self, draws: dict[str, Array], line_up: bool, earlier: Values | None = None) -> dict[str, Array]:
        """Rewrite draws in standard form, in place.

        To `line_up` is also to pair components across the draws, and with any `earlier` draws of the same fit.
        """
        stacks = [draws[name] for name in self.factor_names]
        basis = np.empty((batch_length(draws), len(stacks), self.rank, self.rank))
        reference = None if earlier is None else [earlier[name].sum(axis=0) for name in self.factor_names]
        for k in range(len(basis)):
            factors = [stack[k] for stack in stacks]
            maps = self.standard_maps(factors)
            if reference is not None:
                order, cosines = alignment.match([*map(np.matmul, factors, maps)], reference)
                maps = alignment.with_signs(maps[:, :, order], cosines)
            for factor, matrix in zip(factors, maps):
                factor[:] = factor @ matrix
            basis[k] = np.linalg.inv(maps)
            # The reference is the sum of the draws that are lined up so far.
            if line_up:
                reference = [*map(np.add, factors, reference or [0.0] * len(factors))]
        return draws | {"basis": basis}

    def _draw_original(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return super().draw_prior(rng, count)

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self.standardised(self._draw_original(rng, count), line_up=False)

    def _means(self, draws: Values, cells: Array) -> Iterator[tuple[Array, Array]]:
        """Blocks of the cells, each with its means (draw, cell)."""
        width = max(BLOCK_CELLS // (batch_length(draws) * self.rank), 1)
        for start in range(0, len(cells), width):
            block, product = cells[start : start + width], 1.0
            for name, index in zip(self.factor_names, np.unravel_index(block, self.data.shape)):
                product = product * draws[name][:, index]
            yield block, np.einsum("dcr->dc", product)

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        for cells, mean in self._means(draws, self.observed_cells()):
            yield self._log_density(cells, mean, draws)

    def expected(self, values: Values) -> Array:
        """The mean of every cell, given one value for each parameter."""
        require_memory(8 * self.data.size, "The array of means")
        first, *middle, last = (self.as_draws(values)[name][0] for name in self.factor_names)
        return (first[:, None] * middle[0] if middle else first) @ last.T

    def _typical(self, posterior: Posterior) -> dict[str, Array]:
        """Draws whose average reconstruction is the posterior mean. Independent factors need only their means."""
        self.check_fit(posterior)
        if isinstance(posterior, FactoredPosterior):
            return {name: np.asarray(posterior.mean(name))[None] for name in self.parameters}
        return posterior.pooled(AVERAGED_DRAWS)

    def predict(self, posterior: Posterior) -> Array:
        """The fitted value of every element of the data, including those that the mask leaves out."""
        draws = self._typical(posterior)
        total = np.zeros(self.data.shape)
        for values in self.each(draws):
            total += self.expected(values)
        return total / batch_length(draws)

    def score(self, posterior: Posterior) -> Array:
        """The log likelihood of each of this model's observations at its posterior mean, from a fit to others."""
        draws = self._typical(posterior)
        centre = {name: values.mean(axis=0, keepdims=True) for name, values in draws.items()}
        blocks = self._means(draws, self.observed_cells())
        return np.hstack([self._log_density(cells, mean.mean(axis=0)[None], centre)[0] for cells, mean in blocks])

    def similarity(self, posterior: Posterior, other: Posterior | list[ArrayLike]) -> float:
        """How alike two sets of factors are, from 0 to 1.

        The second is another fit, or a list with one matrix (position, component) for each axis. The components are
        matched in pairs, and the result is the mean over the pairs of the product of their cosines on each axis.
        """
        reference = [other.mean(name) for name in self.factor_names] if isinstance(other, Posterior) else other
        return alignment.similarity([posterior.mean(name) for name in self.factor_names], reference)

    def intervals(self, posterior: Posterior, prob: float = 0.95) -> dict[str, tuple[Array, Array]]:
        """The low and high ends of each factor's HDI."""
        if isinstance(posterior, FactoredPosterior):
            return {name: posterior.factors[name].hdi(prob) for name in self.factor_names}
        ends = {name: hdi(posterior[name], prob) for name in self.factor_names}
        return {name: (both[..., 0], both[..., 1]) for name, both in ends.items()}

    def with_rank(self, rank: int) -> Self:
        """The same data at another rank. The default priors follow the rank."""
        changed = copy.copy(self)
        changed.rank = whole("rank", rank, 1, MOST_COMPONENTS)
        changed._priors = changed._default_priors()
        changed._replace_priors(self.given_priors)
        return changed

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        changed = super().with_priors(priors)
        changed.given_priors = self.given_priors | dict(priors)
        return changed

    def choose_rank(
        self,
        ranks: Iterable[int] | None = None,
        held_out: float = 0.2,
        sampler: Sampler | None = None,
        seed: int | None = None,
        threads: int | None = None,
    ) -> RankChoice:
        """Fit each rank with a share of each trial's neurons held out, and score it on those.

        Only what neurons share can help to predict them. The choice is the lowest rank whose log likelihood is within
        two standard errors, plus 1, of the best. By default the ranks run from 1 to the model's own.
        """
        rng, trials, sampler = np.random.default_rng(seed), len(self.data), sampler or MeanField(refine=False)
        observed = np.ones(self.data.shape, bool) if self.mask is None else self.mask
        observed = observed.reshape(trials, -1, observed.shape[-1])
        hidden = hidden_neurons(np.asarray(observed.any(axis=1)), held_out, rng)
        cells = np.broadcast_to(hidden[:, None], observed.shape)[observed]
        train, test = self.subset(~cells), self.subset(cells)
        trial, *_, neuron = np.unravel_index(test.observed_cells(), self.data.shape)
        pair = np.unique(trial * hidden.shape[1] + neuron, return_inverse=True)[1]

        def score(rank: int) -> Array:
            fit = sample(train.with_rank(rank), sampler, seed=int(rng.integers(2**32)), threads=threads, progress=False)
            return np.bincount(pair, test.with_rank(rank).score(fit))

        return choose("rank", range(1, self.rank + 1) if ranks is None else ranks, MOST_COMPONENTS, score)

    def with_data(self, observed: Values) -> Self:
        changed = copy.copy(self)
        array = base.replacement(self.data_name, observed[self.data_name], self.data.shape, self.mask)
        changed._set_data(array, self.mask)
        return changed

    def subset(self, rows: ArrayLike) -> Self:
        changed, mask = copy.copy(self), np.zeros(self.data.shape, bool)
        rows = as_array("rows", rows, dtype=None, copy=False)
        if rows.dtype == bool and rows.shape == (self.count,):
            mask[... if self.mask is None else self.mask] = np.reshape(rows, mask.shape if self.mask is None else -1)
        else:
            mask.ravel()[self.observed_cells()[self.row_numbers(rows)]] = True
        changed._set_data(self.data, base.checked_mask(None, mask, mask.shape))
        return changed

    def views(self) -> list[str]:
        return ["mean_field", "conditionals"]

    def default_sampler(self) -> Sampler:
        return MeanField()

    def run_length(self, sampler: Sampler) -> RunLength:
        thin = 5 if self.data.ndim == 3 else int(np.clip(20_000 // self.data.size, 1, 5))
        return sampler.run_length if sampler.view == "mean_field" else RunLength(draws=1000, warmup=500, thin=thin)

    def _arguments(self) -> Description:
        arrays = {self.data_name: self.data} | ({} if self.mask is None else {"mask": self.mask})
        return Description({"rank": self.rank, "labels": self.labels, "given": list(self.given_priors)}, arrays)

    @classmethod
    def from_description(cls, description: Description) -> Self:
        model = super().from_description(description)
        model.given_priors = {name: model._priors[name] for name in description.settings["given"]}
        return model

    @classmethod
    def _from_arguments(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        return cls(
            arrays[cls.data_name], mask=arrays.get("mask"), **{k: v for k, v in settings.items() if k != "given"}
        )
