"""A model of hidden states as its design, its arrays and their graph: all that needs no search."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph import structure
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Function
from mcmckit.interface.model import Description, Values, batch_length
from mcmckit.io.words import counted
from mcmckit.models.on_graph import GraphModel
from mcmckit.models.priors import checked_priors, described_priors, describing
from mcmckit.models.states import ordering
from mcmckit.models.states.building import DATA, INTERNAL, build, default_priors
from mcmckit.models.states.chains import Switching
from mcmckit.models.states.design import Columns, Design, read
from mcmckit.models.states.families import FAMILY_NAMES
from mcmckit.models.states.series import Series
from mcmckit.numerics.arguments import as_array, whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior

Fit = Posterior | Values
"""A posterior, or one value for each parameter, as `best_mode` gives."""


class StatesModel(GraphModel):
    design: Design
    series: Series

    def _set(self, design: Design, series: Series, priors: Mapping[str, Any]) -> Self:
        defaults = default_priors(design)
        self.design, self.series, self.hidden = design, series, INTERNAL
        self.own_priors = checked_priors(priors, defaults, positive={"sd", "shape", "animal_sd"})
        self.graph: Graph = build(design, series, defaults | self.own_priors)
        if self.own_priors and design.states > 1:
            ordering.check_symmetry(self.graph, self.own_priors, design.states)
        return self

    def changed(self, series: Series | None = None, **options: Any) -> Self:
        """The model with other arrays, or other options such as `states`. It keeps the priors that still apply."""
        design = dataclasses.replace(self.design, **options)
        kept = {name: self.own_priors[name] for name in self.own_priors.keys() & default_priors(design)}
        return type(self).__new__(type(self))._set(design, series or self.series, kept)

    def with_sequences(
        self, sequences: Any, inputs: Any = None, transition_inputs: Any = None, animals: ArrayLike | None = None
    ) -> Self:
        """The same model for new sequences. An animal that it has not seen gets the group's mean weights."""
        design = self.design
        if design.bin_width not in (None, width := getattr(sequences, "bin_width", design.bin_width)):
            raise ValueError(f"The model is for bins of {design.bin_width} s, not {width} s.")
        if bool(design.animals) != (animals is not None):
            raise ValueError("New sequences need animals if the model was given animals, and must have none otherwise.")
        data, own, drivers, names = read(design.family, sequences, inputs, transition_inputs, animals)
        matched = design.units.matched(data), design.inputs.matched(own), design.drivers.matched(drivers)
        return self.changed(design.series(*matched, names))

    def with_data(self, observed: Values) -> Self:
        values = as_array(repr(DATA), observed[DATA], masked_as_nan=True)
        levels = range(len(self.design.categories))
        valid = np.isin(values, levels) if levels else self.design.kind.allows(values)
        if values.shape != self.series.values.shape or not (valid | np.isnan(values)).all():
            raise ValueError(f"{DATA!r} must be like `simulate`'s. For other data, use with_sequences.")
        return self.changed(dataclasses.replace(self.series, values=values))

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        return type(self).__new__(type(self))._set(self.design, self.series, self.own_priors | dict(priors))

    def subset(self, rows: ArrayLike) -> Self:
        return self.changed(self.series.subset(np.unique(self.row_numbers(rows))))

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        # In batches, since a draw's arguments may be as large as the data for each state.
        batches = [{name: x[k : k + 10] for name, x in draws.items()} for k in range(0, batch_length(draws), 10)]
        data = np.concatenate([self.graph.simulate_many(batch, rng)[DATA] for batch in batches])
        return {DATA: np.where(np.isnan(self.series.values), np.nan, data)}

    @property
    def chain(self) -> Switching:
        """The distribution of the sequences."""
        return self.graph.observations[DATA].distribution  # type: ignore[return-value]

    def draws_of(self, fit: Fit, most: int, repeat: bool = False) -> dict[str, Array]:
        """Some draws from a fit of a model like this one. With `repeat`, they are reused if the fit has too few."""
        if not isinstance(fit, Posterior | Mapping):
            raise ValueError(f"fit must be a posterior or a value for each parameter, not {type(fit).__name__}.")
        if isinstance(fit, Posterior) and any(
            name not in fit or fit.shape(name) != shape for name, shape in self.parameters.items()
        ):
            raise ValueError(f"This is a fit of another model: it must have the parameters {self.parameters}.")
        most = whole("draws", most, 1)
        draws = fit.pooled(most) if isinstance(fit, Posterior) else self.as_draws(fit)
        return {name: x[np.arange(most) % len(x)] for name, x in draws.items()} if repeat else draws

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        # An observation is a whole sequence, so one block is small.
        density = self.graph.observations[DATA].log_density()
        yield Function(self._unknowns, [density]).on_rows(self._rows(draws))[0]

    @property
    def _unknowns(self) -> list[Any]:
        return [unknown.value for unknown in self.graph.unknowns.values()]

    def _rows(self, draws: Values) -> Array:
        return np.hstack([np.reshape(x, (len(x), -1)) for x in self.graph.values_of(draws).values()])

    @functools.cached_property
    def _compiled(self) -> tuple[Any, Function]:
        make, arguments = self.chain.compiled(self.graph.observations[DATA].value)
        return make, Function(self._unknowns, [structure.join(list(arguments.values()))])

    def passes(self, draws: Values, differentiate: bool = False) -> Iterator[Any]:
        """The compiled chain, after a pass over the data at each draw in turn."""
        make, arguments = self._compiled
        chain, rows = make(), self._rows(draws)
        for start in range(0, len(rows), 8):
            for values in arguments.on_rows(rows[start : start + 8])[0]:
                yield chain.at(values, differentiate)

    def describe(self) -> Description | None:
        return describing(
            self.own_priors,
            {"design": dataclasses.asdict(self.design)},
            {name: x for name, x in vars(self.series).items() if x.size},
        )

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = description.settings["design"], description.arrays
        design = Design(**settings | {name: Columns(**settings[name]) for name in ("units", "inputs", "drivers")})
        series = Series(**dict.fromkeys(["inputs", "drivers"], np.empty((len(arrays["values"]), 0))) | arrays)
        return cls.__new__(cls)._set(design, series, described_priors(description))

    def __str__(self) -> str:
        design, series = self.design, self.series
        kind = "GLM-HMM" if design.inputs.names else "hidden Markov model"
        parts = [f"a {FAMILY_NAMES[design.family]} {kind} with {counted(design.states, 'state')}"]
        parts += ["semi-Markov durations"] * design.semi_markov
        parts += [f"inputs {', '.join(design.inputs.names)}"] * bool(design.inputs.names)
        parts += [f"transitions driven by {', '.join(design.drivers.varying.names)}"] * bool(design.drivers.names)
        parts += [f"parameters that vary among {len(design.animals)} animals"] * bool(design.animals)
        parts += [f"states numbered {ordering.order_in_words(design)}"] * (design.states > 1)
        return "\n".join([*parts, f"{counted(len(series.values), 'step')} in {counted(self.count, 'sequence')}"])
