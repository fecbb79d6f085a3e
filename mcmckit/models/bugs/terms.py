"""From the `~` statements of a laid-out model to the unknowns and observations of a graph."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.classical import Certain
from mcmckit.graph.distributions.combinators import Between, Restricted, Truncated
from mcmckit.graph.distributions.multivariate import Dirichlet, MultivariateNormal
from mcmckit.graph.distributions.unbounded import Flat
from mcmckit.graph.expression import Expr, constant, inputs_of, substitute
from mcmckit.graph.functions import maximum, minimum
from mcmckit.graph.graph import Graph
from mcmckit.graph.terms import Term, Unknown
from mcmckit.models.bugs.distributions import FAMILIES, ON_SIMPLEX, for_data, shares, split_normal
from mcmckit.models.bugs.evaluation import NoValue, Use, blaming, family_of
from mcmckit.models.bugs.intervals import Intervals, observed_number
from mcmckit.models.bugs.layout import Layout, is_interval
from mcmckit.models.bugs.ordering import Batch
from mcmckit.models.bugs.rows import Rows, in_groups, require_even, require_few
from mcmckit.models.bugs.syntax import Bounds, Call, Node, Reference, Statement
from mcmckit.models.bugs.tokens import fault
from mcmckit.models.bugs.variables import Variable, assemble
from mcmckit.numerics.arrays import Array


class Home(NamedTuple):
    """The cells of a variable that a term's value fills."""

    variable: Variable
    cells: Array


@dataclass
class Draft:
    """A term whose arguments still hold stand-ins. `limits` are the bounds that censor it."""

    statement: Statement
    cells: Array
    distribution: Distribution
    limits: tuple[Expr | None, Expr | None] = (None, None)
    stand_in: Expr | None = None


class Terms:
    """Adds a model's terms to a graph. `homes` has the cells of each unknown and of each array of data.

    `replacements` has the value of each stand-in that is not itself an unknown.
    """

    def __init__(self, layout: Layout, graph: Graph) -> None:
        self.layout, self.graph = layout, graph
        self.homes: dict[str, Home] = {}
        self._names: dict[str, int] = defaultdict(int)
        self._intervals = Intervals(layout)
        self._simplexes = self._find_simplexes()
        self._parts: dict[Expr, list[tuple[Array, Expr]]] = defaultdict(list)

        observed = [
            self._intervals.absorb(batch) if is_interval(batch.statement) else batch for batch in layout.observed
        ]
        drafts = [draft for batch, stand_in in layout.unobserved for draft in self._drafts(batch, stand_in)]
        drafts += [draft for batch in observed for draft in self._drafts(batch, None)]
        self._parents = inputs_of(argument for draft in drafts for argument, _ in draft.distribution.arguments())
        for number, draft in enumerate(drafts, 1):
            require_few(number, draft.statement.target.token)
            with blaming(draft.statement.value.token, draft.statement.value.token.text):
                if draft.stand_in is None:
                    self._observe(draft)
                else:
                    self._add_unknown(draft, draft.stand_in)
        self.replacements = self._replace_stand_ins()

    def _variable(self, statement: Statement) -> Variable:
        return self.layout.variables[statement.target.name]

    def _find_simplexes(self) -> dict[str, Array]:
        """For each cell of a Dirichlet vector, the vector's first cell and its length."""
        found: dict[str, Array] = {}
        for (statement, rows), _ in self.layout.unobserved:
            if FAMILIES.get(statement.value.token.text) is FAMILIES["ddirch"] and rows.cells.ndim == 2:
                variable = self._variable(statement)
                table = found.setdefault(variable.name, np.full((2, variable.size), -1))
                table[0, rows.cells], table[1, rows.cells] = rows.cells[:, :1], rows.cells.shape[1]
        return found

    def _is_simplex(self, node: Node, rows: Rows) -> bool:
        """Whether an expression is always one whole Dirichlet vector, or known probabilities that sum to 1."""
        if not isinstance(node, Reference) or node.name in rows.counters:
            return False
        cells = self.layout.locate(node, rows)
        vectors = np.add.outer(np.add.outer(np.unique(cells.starts), cells.choices), cells.offsets.ravel())
        if cells.variable.known(vectors).all():
            weights = cells.variable.read(vectors).value
            return bool((weights >= 0).all() and (abs(weights.sum(axis=-1) - 1) < 1e-12).all())
        if node.name not in self._simplexes:
            return False
        first, length = self._simplexes[node.name][:, vectors]
        return bool(((first == vectors[..., :1]) & (length == vectors.shape[-1])).all())

    def _drafts(self, batch: Batch, stand_in: Expr | None) -> list[Draft]:
        statement, token = batch.statement, batch.statement.value.token
        with blaming(token, token.text):
            drafts = in_groups(lambda rows: self._draft(statement, rows, stand_in), batch.rows, token)
            return [draft for _, draft in drafts if draft is not None]

    def _draft(self, statement: Statement, rows: Rows, stand_in: Expr | None) -> Draft | None:
        call, layout, cells = statement.value, self.layout, rows.cells
        assert isinstance(call, Call)
        if is_interval(statement):
            return Draft(statement, cells, Certain(value=observed_number(layout, call, rows)))
        family = family_of(call)
        if family.axes == 2:
            require_even(np.arange(rows.length))
        if family.axes and cells.ndim == 1:
            cells = cells.reshape(-1, *(1,) * family.axes)
        arguments = layout.arguments(family, call.arguments, rows)
        self._note(statement, rows, arguments)
        if family is FAMILIES["ddirch"] and stand_in is not None and arguments[0].is_constant:
            return self._dirichlet(Draft(statement, cells, Flat(), stand_in=stand_in), arguments[0].value)
        if call.name == "dcat" and arguments[0].is_constant:
            arguments = [shares(arguments[0])]
        simplex = family in ON_SIMPLEX and self._is_simplex(call.arguments[0], rows)
        distribution = (ON_SIMPLEX[family] if simplex else family.make)(*arguments)
        _check_shape(self._variable(statement), cells, distribution.event_shape or ())
        if isinstance(distribution, MultivariateNormal):
            variable = self._variable(statement)
            if 0 < (seen := variable.known(cells[0])).sum() < seen.size:
                observed, missing = split_normal(distribution, seen, variable.read(cells[:, seen]))
                cells, distribution = (cells[:, seen], observed) if stand_in is None else (cells[:, ~seen], missing)
        if stand_in is None and not family.axes:
            distribution = for_data(distribution, self._variable(statement).read(cells))
        lower, upper = self._bounds(statement.truncation, rows)
        if lower is not None or upper is not None:
            distribution = _truncated(distribution, lower, upper)
        limits = (None, None) if stand_in is None else self._censoring(statement, rows, distribution.support.discrete)
        return Draft(statement, cells, distribution, limits, stand_in)

    def _note(self, statement: Statement, rows: Rows, arguments: list[Expr]) -> None:
        """Keep the use of the distribution, and of an `I()` that JAGS would allow."""
        layout, token, censoring = self.layout, statement.value.token, statement.censoring
        layout.uses.append(Use(token, f"~ {token.text}", arguments))
        fixed = all(argument.is_constant for argument in arguments)
        if statement.truncation and statement.truncation.token.text == "I" and not fixed:
            problem = "JAGS allows I() only where the arguments are fixed. Truncate with T(), or censor with C()."
            raise fault(statement.truncation.token, problem)
        if censoring and censoring.token.text == "I" and fixed:
            # The rows that are observed need no limits.
            with suppress(NoValue):
                limits = [layout.scalar(node, rows) for node in censoring[1:] if node is not None]
                layout.uses.append(Use(censoring.token, "I", limits))

    def _dirichlet(self, draft: Draft, alpha: Array) -> Draft | None:
        """A zero among the parameters fixes that element at zero. The others are a shorter vector."""
        variable, cells = self._variable(draft.statement), draft.cells
        _check_shape(variable, cells, alpha.shape[-1:])
        require_even(np.atleast_2d(alpha != 0))
        free = np.atleast_2d(alpha != 0)[0]
        if not free.any():
            raise ValueError("the parameters are all zero.")
        draft.cells, draft.distribution = cells[:, free], Dirichlet(concentration=alpha[..., free])
        fixed = ~free if free.sum() > 1 else np.ones_like(free)
        assert draft.stand_in is not None
        values = np.broadcast_to(free[fixed], cells[:, fixed].shape)
        self._parts[draft.stand_in].append((variable.place[cells[:, fixed]], constant(values)))
        return draft if free.sum() > 1 else None

    def _bounds(self, bounds: Bounds | None, rows: Rows) -> tuple[Expr | None, Expr | None]:
        if bounds is None:
            return None, None
        lower, upper = (None if node is None else _finite(self.layout.scalar(node, rows)) for node in bounds[1:])
        return lower, upper

    def _censoring(self, statement: Statement, rows: Rows, discrete: bool) -> tuple[Expr | None, Expr | None]:
        lower, upper = self._bounds(statement.censoring, rows)
        if statement.target.name in self._intervals.limits and rows.cells.ndim == 1:
            above, below = self._intervals.limits[statement.target.name][
                :, rows.cells[0] if rows.length == 1 else rows.cells
            ]
            low, high = _finite(constant(np.floor(above) + 1 if discrete else above)), _finite(constant(below))
            lower = low if lower is None else lower if low is None else maximum(lower, low)
            upper = high if upper is None else upper if high is None else minimum(upper, high)
        return lower, upper

    def _name(self, wanted: str) -> str:
        self._names[wanted] += 1
        return wanted if self._names[wanted] == 1 else f"{wanted} ({self._names[wanted]})"

    def _add_unknown(self, draft: Draft, stand_in: Expr) -> None:
        variable, cells = self._variable(draft.statement), draft.cells
        name = self._name(variable.name if cells.size == variable.size else variable.label(cells))
        shape = cells.shape[1:] if len(cells) == 1 else cells.shape
        value = stand_in if stand_in.shape == shape else Expr(shape)
        value.name = name
        distribution = self._censored(draft, variable.name, shape)
        self.graph.unknowns[name] = Unknown(name, distribution, value, constant(0.0), constant(1.0))
        self.homes[name] = Home(variable, cells.reshape(shape))
        self._parts[stand_in].append((variable.place[cells], value))

    def _censored(self, draft: Draft, name: str, shape: tuple[int, ...]) -> Distribution:
        """Censoring keeps a value between limits, and does not rescale the density.

        If nothing depends on the value, it is summed out: the chance of lying between the limits is an
        observation, and the value has the truncated distribution.
        """
        distribution, (lower, upper) = draft.distribution, draft.limits
        if lower is None and upper is None:
            return distribution
        restricted = Restricted(distribution=distribution, lower=lower, upper=upper)
        fixed = restricted.has_known_arguments
        if not fixed and (draft.stand_in in self._parents or not all(b is None or b.is_constant for b in draft.limits)):
            return restricted
        try:
            truncated = Truncated(distribution=distribution, lower=lower, upper=upper)
        except ValueError:
            return restricted
        if not fixed:
            self.graph.observe(self._name(f"{name} censored"), Between(truncated=truncated), np.zeros(shape))
        return truncated

    def _observe(self, draft: Draft) -> None:
        variable, cells, token = self._variable(draft.statement), draft.cells, draft.statement.target.token
        cells = cells[0] if draft.distribution.event_axes == 2 else cells
        term = Term(variable.name, draft.distribution, variable.read(cells))
        if not term.value.is_constant:
            label = variable.label(np.ravel(cells)[~variable.known(np.ravel(cells))][0])
            raise fault(token, f"{label} is defined twice: by `~`, and by `<-` from an unknown.")
        finite = np.isfinite(term.value.value).reshape(*term.batch, -1).all(axis=-1)
        checks = [constant(finite), *term.distribution.support.conditions(term.value)]
        checks += [] if term.inputs() else [term.log_density() > -np.inf]
        for check in checks:
            if check.is_constant and not check.value.all():
                bad = cells[np.broadcast_to(check.value, term.batch) == 0][0]
                shown = np.array2string(variable.read(bad).value, threshold=8, formatter={"all": "{:g}".format})
                kind = draft.statement.value.token.text
                raise fault(
                    token, f"{variable.label(bad)} is {shown}, which {kind} can't produce with these arguments."
                )
        if term.inputs() or not is_interval(draft.statement):
            term.name = self._name(variable.name)
            self.graph.observations[term.name], self.homes[term.name] = term, Home(variable, cells)

    def _replace_stand_ins(self) -> dict[Expr, Expr]:
        """A stand-in whose rows became several unknowns is put together from them."""
        wholes = {stand_in: assemble(parts).reshape(stand_in.shape) for stand_in, parts in self._parts.items()}
        if replacements := {stand_in: whole for stand_in, whole in wholes.items() if whole is not stand_in}:
            old = [argument for term in self.graph.terms for argument, _ in term.distribution.arguments()]
            old += [piece for variable in self.layout.variables.values() for piece in variable.pieces]
            new = dict(zip(old, substitute(old, replacements)))
            for term in self.graph.terms:
                term.distribution = term.distribution.map(lambda argument, _: new[argument])
            for variable in self.layout.variables.values():
                variable.pieces = [new[piece] for piece in variable.pieces]
        return replacements


def _check_shape(variable: Variable, cells: Array, shape: tuple[int, ...]) -> None:
    if cells.shape[1:] != shape:
        advice = "" if shape else " Use a loop."
        raise ValueError(f"a draw has shape {shape}, but {variable.label(cells[0])} has {cells.shape[1:]}.{advice}")


def _finite(bound: Expr) -> Expr | None:
    """The bound, unless it is infinite. Rows whose bound is infinite, or zero, are taken apart from the others."""
    if not bound.is_constant:
        return bound
    require_even(np.atleast_1d(np.isinf(bound.value) + 2 * (bound.value == 0)))
    return None if np.isinf(bound.value).all() else bound


def _truncated(distribution: Distribution, lower: Expr | None, upper: Expr | None) -> Distribution:
    """Where a distribution function is lacking, fixed arguments make the missing factor a constant."""
    restricted = Restricted(distribution=distribution, lower=lower, upper=upper)
    if not distribution.has_cdf and restricted.has_known_arguments:
        return restricted
    return Truncated(distribution=distribution, lower=lower, upper=upper)
