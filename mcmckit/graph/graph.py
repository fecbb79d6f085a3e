"""`Graph`: a model written as expressions."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph import structure
from mcmckit.graph.angles import with_cuts_moved
from mcmckit.graph.checks import (
    check_distribution,
    check_labels,
    check_totals,
    check_unknown,
    checked_data,
    labelled_axes,
    missing_from,
    numbers_of,
    uninformed,
)
from mcmckit.graph.density import GraphDensity, parents_first
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Potential
from mcmckit.graph.expression import Expr, Operand, as_expr, constant, in_order, inputs_of
from mcmckit.graph.index_ranges import check_indices
from mcmckit.graph.inputs import Reading, new_input, readings_of, repeated
from mcmckit.graph.program import evaluate
from mcmckit.graph.replay import Replay
from mcmckit.graph.terms import Term, Unknown, argument_values, log_density_blocks, rows_by_term
from mcmckit.interface.conditionals import Conditionals
from mcmckit.interface.model import BLOCK_CELLS, Model, ModelWarning, Values, batch_length
from mcmckit.numerics.arguments import as_array, mask_of
from mcmckit.numerics.arrays import Array, Shape

TABLES = ("unknowns", "observations", "potentials", "derived", "inputs")


class Graph(Model):
    """A model written with NumPy-like expressions. Gradients come for free, and nothing is compiled for it.

    Examples
    --------
    >>> import mcmckit as mk
    >>> g = mk.Graph()
    >>> rate = g.param("rate", mk.Gamma(shape=2, rate=1))
    >>> _ = g.observe("spikes", mk.Poisson(rate=rate), [4, 7, 5, 6])
    >>> _ = g.derive("interval", 1 / rate)
    >>> post = mk.sample(g, seed=1)
    >>> round(float(post.mean("rate")))
    5
    """

    def __init__(self) -> None:
        self.unknowns: dict[str, Unknown] = {}
        self.observations: dict[str, Term] = {}
        self.potentials: dict[str, Term] = {}
        self.derived: dict[str, Expr] = {}
        self.inputs: dict[str, Expr] = {}
        self.axes: dict[str, Any] = {}
        self._readings: list[Reading] = []

    def data(self, name: str, values: ArrayLike) -> Expr:
        """Add an input that `mk.predict` and `with_data` can replace, and return it for use in expressions.

        It may be a predictor, a matrix, or an index into a parameter. New values may have another length.
        """
        self._begin_statement(name)
        self.inputs[name] = new_input(name, values)
        return self.inputs[name]

    def param(
        self,
        name: str,
        prior: Distribution,
        shape: int | Shape | None = None,
        offset: Operand = 0.0,
        scale: Operand = 1.0,
        labels: Any = None,
    ) -> Expr:
        """Add an unknown, and return it for use in expressions.

        Parameters
        ----------
        name : str
            Its name in the posterior.
        prior : Distribution
            Its prior. The parameter takes only the values that the prior allows, such as positive or whole numbers.
        shape : int or tuple, optional
            By default, the shape that the prior's arguments broadcast to.
        offset, scale : expression, optional
            Samplers move `(x - offset) / scale`, where x is the parameter on its unconstrained scale. The
            model stays the same. `offset=mu, scale=tau` makes `Normal(mean=mu, sd=tau)` non-centred.
        labels : list, or dict of lists, optional
            A name for each element, for summaries, plots and saved fits. For several axes, give each axis's name
            and labels. They set the shape, if it is not given.
        """
        self._check_statement(name, prior)
        axes = None if labels is None else labelled_axes(name, labels)
        if shape is None and axes is not None:
            shape = tuple(map(len, axes.values()))
        if shape is None:
            if prior.event_shape is None:
                raise ValueError(
                    f"The parameter {name!r} needs a shape: {type(prior).__name__} has no length of its own."
                )
            shape = prior.batch_shape + prior.event_shape
        lengths = np.atleast_1d(shape)
        if lengths.size and (lengths.dtype.kind not in "iu" or lengths.min() < 1):
            raise ValueError(f"The shape of {name!r} must be whole numbers, 1 or more, not {shape!r}.")
        offset, scale = as_expr(offset, f"The offset of {name!r}"), as_expr(scale, f"The scale of {name!r}")
        unknown = Unknown(name, prior, Expr(tuple(lengths.tolist()), name=name), offset, scale)
        check_unknown(unknown)
        self._label(name, axes, unknown.value.shape)
        self.unknowns[name] = unknown
        return unknown.value

    def observe(
        self, name: str, distribution: Distribution, data: ArrayLike, missing: Literal["error", "impute"] = "error"
    ) -> Expr:
        """Add data, drawn from a distribution, and return them as an expression.

        With `missing="impute"`, or in a masked array, each NaN or masked element becomes part of an
        unknown called `<name>_missing`.
        """
        self._check_statement(name, distribution)
        if missing not in ("error", "impute"):
            raise ValueError(f"missing must be 'error' or 'impute', not {missing!r}.")
        values = numbers_of(name, data)
        term = Term(name, distribution, constant(values))
        term.value.is_boolean = np.asarray(data).dtype == bool
        distribution.check_value(name, values.shape)
        if distribution.takes_missing or not np.isnan(values).any() or (missing == "error" and mask_of(data) is None):
            self.observations[name] = checked_data(term)
            return term.value
        absent = missing_from(term)
        seen, unseen = np.flatnonzero(~absent[:, 0]), np.flatnonzero(absent[:, 0])
        known, rest = checked_data(term.at(seen)), term.at(unseen)
        imputed = self.param(f"{name}_missing", rest.distribution, rest.value.shape)
        if seen.size:
            self.observations[name] = known
        layout = np.argsort(np.argsort(absent.ravel(), kind="stable"))
        completed = structure.take(structure.join([known.value, imputed]), layout.reshape(values.shape))
        completed.is_boolean = term.value.is_boolean
        return completed

    def potential(self, name: str, log_density: Operand, likelihood: bool = False) -> None:
        """Add a term to the log prior, or with `likelihood=True` to the log likelihood.

        In the likelihood, each element of the term counts as one observation.
        """
        distribution = Potential(log_value=log_density)
        self._check_statement(name, distribution)
        term = Term(name, distribution, constant(np.zeros(distribution.batch_shape)))
        (self.observations if likelihood else self.potentials)[name] = term

    def derive(self, name: str, value: Operand, labels: Any = None) -> Expr:
        """Report a function of the unknowns in the posterior, and return it. `labels` are as for `param`."""
        self._begin_statement(name)
        value = as_expr(value, repr(name))
        self._label(name, None if labels is None else labelled_axes(name, labels), value.shape)
        self.derived[name] = value
        return self.derived[name]

    def set_prior(self, name: str, prior: Distribution) -> None:
        """Replace a parameter's prior. The new one may refer to the parameter itself, as a random walk does."""
        if name not in self.unknowns:
            raise ValueError(
                f"There is no parameter {name!r} to give a prior: the parameters are {list(self.unknowns)}."
            )
        check_distribution(name, prior)
        self._keep_readings()
        unknown = dataclasses.replace(self.unknowns[name], distribution=prior)
        check_unknown(unknown)
        self.unknowns[name] = unknown

    def _label(self, name: str, axes: dict[str, list[str]] | None, shape: Shape) -> None:
        if axes is not None:
            check_labels(name, axes, shape)
            self.axes[name] = axes

    def _keep_readings(self) -> None:
        """Any length that has been read from an input by now may be part of the model."""
        self._readings = list(dict.fromkeys([*self._readings, *readings_of(self.inputs.values())]))

    def _begin_statement(self, name: str) -> None:
        self._keep_readings()
        if not isinstance(name, str) or not name:
            raise ValueError(f"A name must be text, not {name!r}.")
        if any(name in table for table in map(vars(self).__getitem__, TABLES)):
            raise ValueError(f"The name {name!r} is already in use in this model.")

    def _check_statement(self, name: str, distribution: Distribution) -> None:
        self._begin_statement(name)
        check_distribution(name, distribution)

    @property
    def prior_terms(self) -> list[Term]:
        return [*self.unknowns.values(), *self.potentials.values()]

    @property
    def terms(self) -> list[Term]:
        return [*self.prior_terms, *self.observations.values()]

    @property
    def quantities(self) -> dict[str, Expr]:
        """Everything that the posterior reports."""
        return {name: unknown.value for name, unknown in self.unknowns.items()} | self.derived

    @property
    def whole_numbers(self) -> set[str]:
        """The quantities that the posterior holds as integers."""
        return {name for name, unknown in self.unknowns.items() if unknown.support.discrete}

    def starting_values(self, init: Values, chain: int) -> Values:
        """The starting values for one chain of Gibbs, given the user's `init`. NaN leaves the choice to Gibbs."""
        return init

    @property
    def parameters(self) -> dict[str, Shape]:
        return {name: unknown.value.shape for name, unknown in self.unknowns.items()}

    @property
    def priors(self) -> dict[str, Any]:
        return {name: unknown.distribution for name, unknown in self.unknowns.items()}

    @property
    def observed(self) -> dict[str, Array]:
        return {name: term.value.value for name, term in self.observations.items()}

    @property
    def count(self) -> int:
        return sum(term.count for term in self.observations.values())

    def check(self) -> None:
        if not self.unknowns:
            raise ValueError("The model has no parameters to sample: add one with g.param.")
        inputs = {term: term.inputs() for term in self.terms}
        own = {unknown.value: unknown for unknown in self.unknowns.values()}
        if foreign := inputs_of(self.derived.values()).union(*inputs.values()) - own.keys():
            raise ValueError(f"The parameter {foreign.pop().name!r} belongs to another Graph.")
        self.check_indices()
        check_totals(self.terms, self.unknowns.values())
        idle = uninformed([*self.observations.values(), *self.potentials.values()], own, inputs)
        if idle and self.observations:
            message = (
                f"No observation depends on {', '.join(map(repr, idle))}, so the data can't change the prior there."
            )
            warnings.warn(message, ModelWarning, stacklevel=3)

    def check_indices(self) -> None:
        """Raise an error if an index that depends on unknowns can leave its array."""
        check_indices(self._roots(), self.unknowns.values())

    def _roots(self) -> list[Expr]:
        """The expressions that the model was given."""
        arguments = [argument for term in self.terms for argument, _ in term.distribution.arguments()]
        return [*arguments, *self.derived.values()]

    def views(self) -> list[str]:
        discrete = any(unknown.support.discrete for unknown in self.unknowns.values())
        return ["conditionals"] if discrete else ["gradient", "density", "conditionals"]

    def density(self) -> GraphDensity:
        if "density" not in self.views():
            raise ValueError("A model with discrete unknowns has no density on an unconstrained vector.")
        return GraphDensity(with_cuts_moved(self))

    def conditionals(self) -> Conditionals:
        from mcmckit.graph.gibbs.conditionals import GraphConditionals

        return GraphConditionals(with_cuts_moved(self))

    def values_of(self, draws: Values) -> dict[Expr, Array]:
        """The draws of each unknown, by its node."""
        if absent := [name for name in self.unknowns if name not in draws]:
            raise ValueError(f"There is no value for {absent}.")
        return {unknown.value: as_array(repr(name), draws[name]) for name, unknown in self.unknowns.items()}

    def log_prior(self, values: Values) -> float:
        total = sum(term.log_density().sum() for term in self.prior_terms)
        return float(evaluate([as_expr(total)], self.values_of(self.as_draws(values)), 1)[0][0])

    def log_likelihood(self, values: Values) -> Array:
        return np.hstack([np.empty((1, 0)), *self.log_likelihood_blocks(self.as_draws(values))])[0]

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        values, count = self.values_of(draws), batch_length(draws)
        yield from log_density_blocks(self.observations.values(), values, count, max(BLOCK_CELLS // count, 1))

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        if self.potentials:
            raise ValueError(f"There is no way to draw from a prior that has the potentials {list(self.potentials)}.")
        parents = {u: u.distribution.argument_inputs() for u in self.unknowns.values()}
        values: dict[Expr, Array] = {}
        for unknown in parents_first(parents):
            values[unknown.value] = unknown.draw(values, count, rng)
        return dict(zip(self.quantities, evaluate(list(self.quantities.values()), values, count)))

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        return {name: data[0] for name, data in self.simulate_many(self.as_draws(values), rng).items()}

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        return self._simulate(self.observations, draws, rng)

    def distributions(self, name: str, draws: Values) -> Iterator[Distribution]:
        """An observation's distribution, with known arguments, for each draw of the parameters."""
        term, count = self.observations[name], batch_length(draws)
        values = argument_values([term], self.values_of(draws), count)
        return (term.distribution.given(values, draw) for draw in range(count))

    def _simulate(self, terms: Mapping[str, Term], draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        count = batch_length(draws)
        values = argument_values(terms.values(), self.values_of(draws), count)
        return {name: term.distribution.draw_each(values, count, term.value.shape, rng) for name, term in terms.items()}

    def _copy(self) -> Self:
        other = copy.copy(self)
        for table in (*TABLES, "axes"):
            setattr(other, table, dict(getattr(self, table)))
        return other

    def replay(self, inputs: Values, check: Any = None) -> Replay:
        """A function that makes the model's expressions and distributions again, for other values of some inputs."""
        if strangers := inputs.keys() - self.inputs.keys():
            raise ValueError(f"There is no input {min(strangers)!r}: g.data has added {list(self.inputs)}.")
        new = {name: new_input(name, values) for name, values in inputs.items()}
        again = Replay(new)
        for reading in self._readings:
            repeated(reading, again)
        return Replay(new, check)

    def with_data(self, observed: Values) -> Self:
        """The same model for other observed data, and other values of the inputs that `data` added."""
        if strangers := observed.keys() - self.observations.keys() - self.inputs.keys():
            names = [*self.observations, *self.inputs]
            raise ValueError(f"There is no observation or input {min(strangers)!r}: the model has {names}.")
        other, again = self._copy(), self.replay({name: observed[name] for name in self.inputs if name in observed})
        other.inputs |= again.inputs
        other._readings = [repeated(reading, again) for reading in self._readings]
        other.derived = {name: again(value) for name, value in self.derived.items()}
        for name, value in other.derived.items():
            if value.shape != self.derived[name].shape:
                other.axes.pop(name, None)
        for name, unknown in self.unknowns.items():
            parts = {role: again(getattr(unknown, role)) for role in ("distribution", "offset", "scale")}
            other.unknowns[name] = dataclasses.replace(unknown, **parts)
            check_unknown(other.unknowns[name])
        for table in other.observations, other.potentials:
            for name, term in table.items():
                distribution = again(term.distribution)
                distribution.check_arguments()
                value = constant(numbers_of(name, observed[name])) if name in observed else term.value
                if isinstance(distribution, Potential):
                    value = constant(np.zeros(distribution.batch_shape))
                whole = term.whole and Term(name, again(term.whole.distribution), term.whole.value)
                table[name] = checked_data(Term(name, distribution, value, whole=whole))
        return other

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        other = self._copy()
        for name, prior in priors.items():
            other.set_prior(name, prior)
        return other

    def subset(self, rows: ArrayLike) -> Self:
        other, kept = self._copy(), rows_by_term(self.observations, self.row_numbers(rows))
        other.observations = {name: self.observations[name].at(own) for name, own in kept if own.size}
        return other

    def __getstate__(self) -> dict[str, Any]:
        # With each node pickled after its arguments, a long recurrence needs no deep recursion.
        return {"_nodes": in_order(self._roots()), **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "_nodes"})
