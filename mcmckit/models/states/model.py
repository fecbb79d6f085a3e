"""`HiddenStates`: sequences that switch between a few states."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.interface.model import ModelWarning, Values, batch_length
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.models.states import ordering
from mcmckit.models.states.base import Fit, StatesModel
from mcmckit.models.states.design import designed, read
from mcmckit.models.states.search import Modes, Search, StatesDensity
from mcmckit.models.states.series import from_table, visits
from mcmckit.numerics.arrays import Array

MANY_STEPS = 20_000
"""With this many steps the posterior is nearly Gaussian, and a shorter warm-up does."""


class HiddenStates(StatesModel):
    """A hidden Markov model of spikes or behaviour, which with `inputs` is a GLM-HMM.

    The model finds its best mode itself, and numbers its states from 0 in the same way in every draw and for every
    seed. The posterior has each state's `rate`, `mean` and `sd`, or `p`; or with inputs its `weights`. It also has
    `transition[from, to]`, `initial`, and each state's mean `dwell` time.

    Parameters
    ----------
    sequences : list of arrays (time,) or (time, unit), or of tables; or SpikeTrials
        They may have any lengths. NaN, or a mask, marks a missing value. Units are independent given the state.
    states : int
        `mk.choose_states` helps to choose it.
    family : {"poisson", "negative_binomial", "gaussian", "bernoulli", "categorical"}
    inputs : list of arrays (time, input), or of tables, optional
        Each state gets its own weights for them. An intercept is added unless a column is constant.
    transition_inputs : like `inputs`, optional
        A row changes the odds of each switch into that step, by `transition_weights[from, to, input]`. `transition`
        and `dwell` then hold at these inputs' means.
    animals : list, optional
        Each sequence's animal. Each animal gets its own weights, rates or means, around those of the group.
    durations : {"geometric", "semi_markov"}
        With the second, each state has a learnt distribution of dwell times, and `transition` says where it leads next.
    stages : int
        For semi-Markov durations. More allow more regular dwell times, down to an sd of about mean / √stages.
    initial : {"learnt", "uniform"}, optional
        The probabilities of each sequence's first state. By default they are learnt, but a GLM-HMM's are uniform.
    order_by : "mean" or an input's name, optional
        States go from the lowest mean response to the highest, or from the largest weight for an input to the
        smallest, whatever its sign. By default the first input that varies decides, if there is one.
    bin_width : float, optional
        A step's length in seconds, for rates in spikes per second and dwell times in seconds. SpikeTrials bring it.
    unit_names, input_names, transition_input_names, categories : list of str, optional
        Labels for the results. Categories are the values that occur, in rising order.
    priors : dict, optional
        Replacements for any of `model.priors`. They must treat all states alike.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.HiddenStates([[1, 0, 1, 0, 14, 11, 12], [13, 12, 9, 0, 1]], states=2)
    >>> post = mk.sample(model, seed=1)
    >>> model.state_probabilities(post)[1][:, 1].round()
    array([1., 1., 1., 0., 0.])
    """

    def __init__(
        self,
        sequences: Any,
        states: int = 3,
        family: str = "poisson",
        inputs: Any = None,
        *,
        transition_inputs: Any = None,
        animals: ArrayLike | None = None,
        durations: str = "geometric",
        stages: int = 10,
        initial: str | None = None,
        order_by: str | None = None,
        bin_width: float | None = None,
        unit_names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        transition_input_names: Sequence[str] | None = None,
        categories: Sequence[str] | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        given = read(family, sequences, inputs, transition_inputs, animals)
        names = {"units": unit_names, "inputs": input_names, "transition_inputs": transition_input_names}
        design = designed(
            given,
            names | {"categories": categories},
            states=states,
            family=family,
            durations=durations,
            stages=stages,
            initial=initial or ("learnt" if inputs is None else "uniform"),
            order_by=order_by,
            bin_width=getattr(sequences, "bin_width", None) if bin_width is None else float(bin_width),
            by_animal=animals is not None,
        )
        self._set(design, design.series(*given), priors or {})

    @classmethod
    def from_table(
        cls,
        table: Any,
        response: str | Sequence[str],
        sequence: str | Sequence[str] = (),
        inputs: str | Sequence[str] = (),
        transition_inputs: str | Sequence[str] = (),
        animal: str | None = None,
        **options: Any,
    ) -> Self:
        """The model of a table that has a row for each step, in order. The arguments name its columns.

        The `sequence` columns, with any `animal`, tell the sequences apart. The options are those of the class.
        """

        def listed(names: Any) -> list[str]:
            return [names] if isinstance(names, str) else list(names or [])

        if isinstance(name := options.get("animals"), str):
            raise ValueError(f"To name the column that holds the animals, write animal={name!r}.")
        roles = {"inputs": listed(inputs), "transition_inputs": listed(transition_inputs), "animals": listed(animal)}
        family = options.get("family", "poisson")
        return cls(**from_table(table, listed(response), listed(sequence), family, **roles) | options)

    @functools.cached_property
    def modes(self) -> Modes:
        """What the search for the best mode found. It runs once."""
        return Search(self).run()

    def best_mode(self) -> dict[str, Array]:
        """A point estimate, in a fraction of the time of a posterior: each quantity at the highest mode found."""
        return {name: values[0] for name, values in self._top.items()}

    @functools.cached_property
    def _top(self) -> dict[str, Array]:
        """Two draws with their states in order: the best mode, and a point about one sd from it in each coordinate."""
        best = self.modes.hills[0]
        draws = self.graph.density().decode(np.array([best.top, best.top + best.scale]))
        order = ordering.stated_order(self.design, next(self.each(draws)))
        return ordering.renumbered(draws, np.array([order, order]), self.axes)

    def orders(self, draws: Values) -> Array:
        """For each draw, its state that matches each state of the best mode."""
        pivot, beside = ordering.signatures(self._top)
        return ordering.nearest_orders(draws, pivot, 1 / ((beside - pivot) ** 2 + 1e-300))

    def in_order(self, draws: Values) -> dict[str, Array]:
        return ordering.renumbered(draws, self.orders(draws), self.axes)

    def views(self) -> list[str]:
        return ["gradient", "density"]

    def density(self) -> StatesDensity:
        if self.modes.doubt:
            warnings.warn(self.modes.doubt, ModelWarning, stacklevel=2)
        return StatesDensity(self.graph, self.modes, self.orders)

    def run_length(self, sampler: Sampler) -> RunLength:
        if sampler.view != "gradient":
            return sampler.run_length
        plain = (
            not (self.design.animals or self.design.semi_markov) and sum(map(np.prod, self.parameters.values())) < 100
        )
        return RunLength(1000, 300 if plain and len(self.series.values) >= MANY_STEPS else 500)

    def _for(self, sequences: Any, more: dict[str, Any]) -> Self:
        if sequences is None and more:
            raise ValueError(f"{min(more)} needs the new sequences that go with it.")
        return self if sequences is None else self.with_sequences(sequences, **more)

    def state_probabilities(self, fit: Fit, sequences: Any = None, draws: int = 200, **more: Any) -> list[Array]:
        """For each sequence an array (time, state): the probability of each state, averaged over the posterior.

        By default it is for the model's own data. New `sequences` take the keywords of `with_sequences`.
        """
        model, values = self._for(sequences, more), self.draws_of(fit, draws)
        total = sum(model.chain.probabilities_in(chain) for chain in model.passes(values, differentiate=True))
        return model.series.split(np.asarray(total) / batch_length(values))

    def most_likely_paths(self, fit: Fit, sequences: Any = None, **more: Any) -> list[Array]:
        """For each sequence, its most probable series of states (Viterbi's path), at the posterior's mean."""
        model, draws = self._for(sequences, more), self.draws_of(fit, 4000)
        (chain,) = model.passes({name: values.mean(axis=0, keepdims=True) for name, values in draws.items()})
        return model.series.split(model.chain.path_in(chain))

    def paths(self, fit: Fit, sequences: Any = None, draws: int = 100, seed: int = 1, **more: Any) -> list[Array]:
        """For each sequence an array (draw, time) of states, each row drawn for another draw of the parameters."""
        model, values, rng = self._for(sequences, more), self.draws_of(fit, draws, True), np.random.default_rng(seed)
        drawn = np.array([model.chain.path_in(chain, rng) for chain in model.passes(values)])
        return [part.T for part in model.series.split(drawn.T)]

    def dwell_times(self, fit: Fit, sequences: Any = None, **more: Any) -> pd.DataFrame:
        """A row for each visit on the most likely paths: its `sequence`, `state`, `start` and `duration`.

        Times are in steps, or in seconds if the model has a bin width. A visit that touches an end of its sequence is
        `censored`: it may have lasted longer.
        """
        paths = self.most_likely_paths(fit, sequences, **more)
        table = visits(np.concatenate(paths), np.cumsum([0, *map(len, paths)]))
        return table.assign(**{name: table[name] * (self.design.bin_width or 1) for name in ("start", "duration")})
