"""`BugsModel`: a model in the language of WinBUGS and JAGS."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph.density import GraphDensity
from mcmckit.graph.expression import Expr, constant, in_order
from mcmckit.graph.gibbs.starting import Starter
from mcmckit.graph.graph import Graph
from mcmckit.graph.terms import rows_by_term
from mcmckit.interface.density import Target
from mcmckit.interface.model import Description, Outdated, Values
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.interface.search.hills import Hill, find_hills
from mcmckit.models.bugs import dialects, monitors, outdated, values
from mcmckit.models.bugs.layout import Layout
from mcmckit.models.bugs.reading import Reading
from mcmckit.models.bugs.syntax import parse
from mcmckit.numerics.arrays import Array, Shape, Vector
from mcmckit.samplers.gibbs import Gibbs


class BugsModel(Graph):
    """A model in the BUGS language, as written for WinBUGS, OpenBUGS or JAGS. Nothing is compiled for it.

    Parameters
    ----------
    source : str
        The model's text.
    data : dict, optional
        Numbers and arrays by name, as `mk.read_bugs_data` gives them. NaN or None marks a missing value.
    inits : dict or list of dicts, optional
        Initial values for some or all unknowns. The chains take the sets of a list in turn.
    monitor : list of str, optional
        The nodes to report, such as `"sigma"`, `"b[2, 1:3]"` or `"deviance"`. By default, the unknowns, the
        deviance, and the deterministic nodes up to 1,000 elements an array.
    dialect : {"jags", "winbugs"}, optional
        Whose reading to take where the two differ, as in `1:N-1`. By default, the only one that makes a valid
        model. If both do, the model is refused.

    Examples
    --------
    >>> import mcmckit as mk
    >>> source = "model { for (i in 1:4) { y[i] ~ dpois(rate) }  rate ~ dgamma(2, 1) }"
    >>> post = mk.sample(mk.BugsModel(source, data={"y": [4, 7, 5, 6]}), seed=1)
    >>> round(float(post.mean("rate")))
    5
    """

    def __init__(
        self,
        source: str,
        data: Values | None = None,
        inits: Values | Sequence[Values] | None = None,
        monitor: str | Iterable[str] | None = None,
        dialect: str | None = None,
    ) -> None:
        if not isinstance(source, str):
            raise ValueError(f"source must be the model's text, not {source!r}; for a file, use path.read_text().")
        reading = dialects.read(source, {} if data is None else data, dialect)
        self._build(reading, [monitor] if isinstance(monitor, str) else None if monitor is None else [*monitor])
        self.inits = values.checked_inits(inits, self.parameters)
        for init in self.inits:
            self._translated(init)

    def _build(self, reading: Reading, monitor: list[str] | None) -> None:
        super().__init__()
        self.source, self.dialect = reading.program.source, reading.program.dialect
        self.given, self.monitor, self.inits = reading.data, monitor or None, []
        self._rows: Array | None = None
        self._new_priors: dict[str, Any] = {}
        graph = reading.terms.graph
        self.unknowns, self.observations, self.potentials = graph.unknowns, graph.observations, graph.potentials
        self.nodes, self._homes = reading.layout.nodes, reading.terms.homes
        self._choose_monitors(reading.layout)

    def _choose_monitors(self, layout: Layout) -> None:
        variables = {name: layout.variables[name] for name in layout.defined}
        unknown = {self._homes[name].variable.name for name in self.unknowns}
        names = self.monitor or []
        has_deviance = "deviance" not in layout.variables and bool(self.observations)
        self._has_deviance = has_deviance and (not names or "deviance" in names)
        asked = monitors.requested(layout, [name for name in names if name != "deviance" or not has_deviance])
        chosen = dict(asked)
        for name, variable in variables.items():
            varies = not all(piece.is_constant for piece in variable.pieces)
            if name in unknown or (not names and varies and variable.size <= monitors.LARGEST_KEPT):
                chosen.setdefault(name, monitors.by_default(variable))
        self._monitors, self._parameters = chosen, [name for name in variables if name in unknown]
        self.derived = {name: monitor.value for name, monitor in chosen.items()}
        self.axes = {name: monitor.axes(name) for name, monitor in chosen.items() if monitor.cells.ndim}
        if names:
            self.hidden = frozenset(chosen.keys() - asked.keys())
        else:
            # An array on the way from the unknowns to the data, such as each row's mean, is seldom of interest.
            used = layout.ancestors - unknown
            large = {name for name, monitor in chosen.items() if monitor.cells.size > monitors.LARGEST_SHOWN}
            hidden = large | {name for name in chosen.keys() & used if chosen[name].cells.size > 1}
            self.hidden = frozenset(hidden if len(hidden) < len(chosen) + self._has_deviance else ())

    @property
    def quantities(self) -> dict[str, Expr]:
        if not self._has_deviance:
            return self.derived
        parts = [term.distribution.formula_total(term.value) for term in self.observations.values()]
        return self.derived | {"deviance": -2 * sum(parts, constant(0.0))}

    @property
    def whole_numbers(self) -> set[str]:
        discrete, counted = set(), {name: self._monitors[name].variable.given.copy() for name in self._parameters}
        for name, unknown in self.unknowns.items():
            variable, cells = self._homes[name]
            counted[variable.name][cells] = unknown.support.discrete
        for name in self._parameters:
            cells = self._monitors[name].cells
            if counted[name][cells].all() and not (np.nan_to_num(self.given.get(name, 0.0)) % 1).any():
                discrete.add(name)
        return discrete

    @property
    def parameters(self) -> dict[str, Shape]:
        return {name: self.derived[name].shape for name in self._parameters}

    @property
    def observed(self) -> dict[str, Array]:
        return {name: data for name, data in super().observed.items() if name in self._homes}

    def check(self) -> None:
        if not self.unknowns:
            raise ValueError("The model has nothing to sample: every `~` node is given in the data.")

    def default_sampler(self) -> Sampler:
        return Gibbs()

    def run_length(self, sampler: Sampler) -> RunLength:
        small = isinstance(sampler, Gibbs) and self.nodes <= 1000
        return sampler.run_length._replace(draws=5000) if small else sampler.run_length

    def __str__(self) -> str:
        return f"a BUGS model of {self.nodes:,} nodes"

    def density(self) -> GraphDensity:
        return _Density(self) if "density" in self.views() else super().density()

    def _translated(self, init: Values) -> dict[str, Array]:
        """Values by variable, as values by unknown."""
        arrays = values.as_arrays(init, "init")
        if strangers := arrays.keys() - self.parameters.keys():
            raise ValueError(f"init names {strangers.pop()!r}, but the parameters are {list(self.parameters)}.")
        for name, array in arrays.items():
            variable, cells = self._monitors[name]
            if array.shape == cells.shape != variable.shape:
                arrays[name] = np.full(variable.shape, np.nan)
                arrays[name].flat[cells] = array
        homes = {name: self._homes[name] for name in self.unknowns}
        return {
            name: values.start_at(h, arrays[h.variable.name]) for name, h in homes.items() if h.variable.name in arrays
        }

    def starting_values(self, init: Values, chain: int) -> Values:
        return self._translated({**(self.inits[chain % len(self.inits)] if self.inits else {}), **init})

    def values_of(self, draws: Values) -> dict[Expr, Array]:
        if absent := [name for name in self._parameters if name not in draws]:
            raise ValueError(f"There is no value for {absent}.")
        inputs = {}
        for name, unknown in self.unknowns.items():
            variable, cells = self._homes[name]
            kept = self._monitors[variable.name].cells.ravel()
            flat = np.asarray(draws[variable.name], dtype=float).reshape(-1, kept.size)
            inputs[unknown.value] = flat[:, np.searchsorted(kept, cells)]
        return inputs

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        return self._simulate({name: self.observations[name] for name in self.observed}, draws, rng)

    def with_data(self, observed: Values) -> Self:
        """The model is read again, since its data may also serve as indices or as parents."""
        if strangers := observed.keys() - self.observed.keys():
            raise ValueError(f"There is no observation {strangers.pop()!r}: the model has {list(self.observed)}.")
        data = {name: array.copy() for name, array in self.given.items()}
        for name, array in values.as_arrays(observed, "the data").items():
            variable, cells = self._homes[name]
            if array.shape != cells.shape:
                raise ValueError(f"The data for {name!r} must have shape {cells.shape}, not {array.shape}.")
            data.setdefault(variable.name, np.full(variable.shape, np.nan)).flat[cells.ravel()] = np.ravel(array)
        reading = Reading(parse(self.source, self.dialect), data).checked()
        return self._rebuilt(reading, self.monitor, self.inits, self._rows, self._new_priors)

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        other = super().with_priors(priors)
        other._new_priors = self._new_priors | dict(priors)
        return other

    def subset(self, rows: ArrayLike) -> Self:
        other, kept = super().subset(rows), self.row_numbers(rows)
        other._rows = kept if self._rows is None else self._rows[kept]
        other._homes = dict(self._homes)
        for name, own in rows_by_term(self.observations, kept):
            if name in self._homes and len(own) < self.observations[name].count:
                other._homes[name] = self._homes[name]._replace(cells=self._homes[name].cells[own])
        return other

    def describe(self) -> Description | None:
        if self._new_priors:
            return None
        arrays = {f"data.{name}": array for name, array in self.given.items()}
        arrays |= {f"init{k}.{name}": array for k, init in enumerate(self.inits) for name, array in init.items()}
        arrays |= {} if self._rows is None else {"rows": self._rows}
        settings = {"source": self.source, "dialect": self.dialect, "monitor": self.monitor, "inits": len(self.inits)}
        return Description(settings, arrays)

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = description

        def part(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        source, data, monitor = settings["source"], part("data."), settings["monitor"]
        inits, rows = [part(f"init{k}.") for k in range(settings["inits"])], arrays.get("rows")
        try:
            dialect = settings["dialect"] if "dialect" in settings else outdated.dialect_as_fitted(source, data)
        except ValueError as change:
            hidden: frozenset[str] = frozenset()
            with suppress(ValueError):
                hidden = cls._rebuilt(Reading(parse(source, None), data), monitor, inits, rows, {}).hidden
            raise Outdated(str(change), hidden) from None
        return cls._rebuilt(Reading(parse(source, dialect), data), monitor, inits, rows, {})

    @classmethod
    def _rebuilt(
        cls,
        reading: Reading,
        monitor: list[str] | None,
        inits: list[dict[str, Array]],
        rows: Array | None,
        priors: dict[str, Any],
    ) -> Self:
        model = cls.__new__(cls)
        model._build(reading, monitor)
        model.inits = inits
        return (model if rows is None else model.subset(rows)).with_priors(priors)

    def __getstate__(self) -> dict[str, Any]:
        pieces = [piece for monitor in self._monitors.values() for piece in monitor.variable.pieces]
        return {"_pieces": in_order(pieces), **super().__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "_pieces"})


class _Density(GraphDensity):
    """The density view, with values by variable, and with the model's own initial values."""

    def __init__(self, model: BugsModel) -> None:
        super().__init__(model)
        self._model, self._chains = model, itertools.count()
        self._nodes = [unknown.value for unknown in self.block.unknowns]

    def encode(self, values: Mapping[str, Array]) -> Array:
        return super().encode({node.name: array for node, array in self._model.values_of(values).items()})

    def start(self, target: Target, rng: np.random.Generator, init: Mapping[str, Array], gradients: bool) -> Vector:
        return super().start(target, rng, self._model.starting_values(init, next(self._chains)), gradients)

    def hills(self, target: Target, rng: np.random.Generator, init: Mapping[str, Array], gradients: bool) -> list[Hill]:
        try:
            return super().hills(target, rng, init, gradients)
        except ValueError:
            # Censored data can make nearly every guess impossible. Gibbs's way mends one element at a time.
            starter = Starter(self._model)
            repaired = [self.positions_of(map(starter.values(rng, init).__getitem__, self._nodes)) for _ in range(4)]
            return find_hills(target, [np.vstack(repaired)], held=bool(init))
