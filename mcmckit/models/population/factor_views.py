"""What the mean-field and Gibbs views of the two factor models share."""

from collections.abc import Mapping

import numpy as np

from mcmckit.interface.conditionals import Nested
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Values
from mcmckit.interface.step import Step
from mcmckit.models.population import base
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.models.population.response import HIGHEST_RANK
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.posterior.factored import FactoredPosterior


class FactorUpdates(MeanFieldView):
    model: LowRankModel
    restarts, max_sweeps = 4, 5000

    def problems(self, posterior: FactoredPosterior) -> list[str]:
        if self.model.rank <= HIGHEST_RANK:
            return []
        return [f"Above rank {HIGHEST_RANK}, the factors' intervals are too narrow. Use mk.Gibbs() for those."]


class FactorConditionals(base.FixedSweep):
    """Each chain starts at a draw from a mean-field fit of its own, so R-hat still shows rival optima."""

    model: LowRankModel

    def sweep(self, state: Vector, values: dict[str, Array]) -> Step:
        """The step that updates this state, of which the values are views."""
        raise NotImplementedError

    def start(self, nested: Nested, rng: np.random.Generator, init: Mapping[str, Array]) -> tuple[Vector, list[Step]]:
        self.plan(nested)
        model, view, values = self.model, self.model.mean_field(), self.model.starting_values(init)
        if values.keys() != model.parameters.keys():
            fits = [view.start(rng, init, slice(None)) for _ in range(view.restarts)]
            best = max(fits, key=lambda fit: fit.ascend(view.tolerance, view.max_sweeps, lambda: False).free_energy)
            drawn = {name: factor.draw(rng, 1)[0] for name, factor in best.factors().items()}
            values = model.original_form(drawn) | values
        state, parts = base.pack(values, model.parameters)
        return state, [self.sweep(state, parts)]

    def decode(self, states: Array) -> dict[str, Array]:
        return self.decode_after(states, None)

    def decode_after(self, states: Array, earlier: Values | None) -> dict[str, Array]:
        draws = {name: part.copy() for name, part in base.unpack(states, self.model.parameters).items()}
        return self.model.standardised(draws, line_up=True, earlier=earlier)
