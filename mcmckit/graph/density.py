"""A graph's log density on an unconstrained vector, lowered to a tape."""

import contextlib
import functools
import graphlib
from collections.abc import Iterable, Mapping
from copy import copy as copy_of
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.blocking import blocks_for
from mcmckit.graph.elementwise import where
from mcmckit.graph.expression import Expr, constant, inputs_of, substitute
from mcmckit.graph.gradient import gradient
from mcmckit.graph.pilot import recentre
from mcmckit.graph.program import Function, Listing, Memory, Program
from mcmckit.graph.tape import Tape, run
from mcmckit.graph.terms import Term, Unknown
from mcmckit.interface.density import Density, Target, widening
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array, Matrix, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy

if TYPE_CHECKING:
    from mcmckit.graph.graph import Graph


class TapeTarget(Target):
    """A tape that reads `position`, and leaves the density's two parts and its gradient in `result`."""

    tape: Tape
    position: Vector
    heat: Vector
    result: Vector

    @kernel
    def log_density(self, position: Vector, gradient: Vector) -> float:
        copy(position, self.position)
        self.heat[0] = self.temperature
        run(self.tape)
        for i in range(gradient.size):
            gradient[i] = self.result[2 + i]
        self.log_prior, self.log_likelihood = self.result[0], self.result[1]
        return self.log_prior + self.temperature * self.log_likelihood


def parents_first(parents: Mapping[Unknown, set[Expr]]) -> list[Unknown]:
    """The unknowns, each after those whose values it needs."""
    by_value = {unknown.value: unknown for unknown in parents}
    # Sets of nodes have no fixed order, and the order here decides which random numbers go where.
    rank = {node: place for place, node in enumerate(by_value)}
    needs = {
        u: [by_value[n] for n in sorted(nodes & rank.keys(), key=rank.__getitem__)] for u, nodes in parents.items()
    }
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"These parameters need one another's values: {[u.name for u in error.args[1]]}.") from None


class Block:
    """Some continuous unknowns as functions of free arrays. All other unknowns stay as they are."""

    def __init__(self, unknowns: list[Unknown]) -> None:
        self.unknowns = unknowns
        self.free = [Expr(u.support.free_shape(u.value.shape), name=f"free {u.name}") for u in unknowns]
        self.heat = Expr((), name="temperature")
        self.size = sum(free.size for free in self.free)
        self.maps = {unknown: unknown.constrain(free) for unknown, free in zip(unknowns, self.free)}
        self.order = parents_first({unknown: inputs_of(parts) for unknown, parts in self.maps.items()})
        self.values: dict[Expr, Expr] = {}
        for unknown in self.order:
            (self.values[unknown.value],) = substitute([self.maps[unknown][0]], self.values)

    def total(self, terms: Iterable[Term]) -> Expr:
        """The sum of some terms' log densities, with the Jacobian of each of the block's own."""
        parts, free = [], dict(zip(self.unknowns, self.free))
        for term in terms:
            if isinstance(term, Unknown) and term in free:
                parts.append(term.log_prior(free[term]))
                continue
            whole = term.distribution.total(term.value)
            blocks = blocks_for(whole, term.count)
            parts += [part.distribution.total(part.value) for part in map(term.at, blocks)] or [whole]
        parts += [self.maps[term][1] for term in terms if isinstance(term, Unknown) and term in self.maps]
        return sum(parts, constant(0.0))

    def lower(self, program: Program, prior: Expr, likelihood: Expr, gradients: bool, tempered: bool) -> Listing:
        """Add the tape for a `TapeTarget` to a program whose inputs include `free` and `heat`."""
        prior, likelihood = substitute([prior, likelihood], self.values)
        weighted = prior + (self.heat * likelihood if tempered else likelihood)
        return program.add([structure.join([prior, likelihood, *(gradient(weighted, self.free) if gradients else [])])])

    def target(self, program: Program, memory: Memory, listing: Listing) -> TapeTarget:
        start = program.inputs[self.free[0]].start
        return TapeTarget(
            size=self.size,
            tape=memory.tape(listing),
            position=memory.arena[start : start + self.size],
            heat=memory.arena[program.inputs[self.heat]],
            result=memory.arena[listing.outputs[0]],
        )


def checked_init(unknowns: Mapping[str, Unknown], init: Mapping[str, Array]) -> dict[Expr, Expr]:
    """Starting values, as constants of the unknowns' shapes."""
    given = {}
    for name, value in init.items():
        if name not in unknowns:
            raise ValueError(f"init names {name!r}, but the parameters are {list(unknowns)}.")
        node = unknowns[name].value
        numbers = as_array(f"init[{name!r}]", value)
        try:
            given[node] = constant(np.broadcast_to(numbers, node.shape))
        except ValueError:
            raise ValueError(f"init[{name!r}] must be numbers of shape {node.shape}, not {value!r}.") from None
    return given


def explain(terms: Iterable[Term], values: Mapping[Expr, Expr]) -> str:
    """Which term's log density is not finite at these values."""
    for term in terms:
        log_density = substitute([term.log_density()], values)[0].value
        if not np.isfinite(log_density).all():
            index = [int(i) for i in np.argwhere(~np.isfinite(log_density))[0]]
            cause = term.bad_argument(values).removesuffix(".")
            found = f"the log density of {term.name!r}{index or ''} is {log_density[tuple(index)]}"
            return f"{found}: {cause}" if cause else found
    return "the gradient is not finite, or a value lies on the edge of its support"


class GraphDensity(Density):
    """The density view of a graph whose unknowns are all continuous."""

    has_gradient = True

    def __init__(self, graph: "Graph") -> None:
        self.graph = graph
        self._lay_out({})
        self.size = self.block.size
        if self.size == 0:
            raise ValueError("There is nothing to sample: each parameter can take only one value.")

    def _lay_out(self, moved: Mapping[Any, Unknown]) -> None:
        self.block = Block([moved.get(unknown, unknown) for unknown in self.graph.unknowns.values()])
        self.terms: list[Term] = [moved.get(term, term) for term in self.graph.terms]
        self._programs: dict[tuple[bool, bool], tuple[Program, Listing]] = {}

    def moved(self, moved: Mapping[Unknown, Unknown]) -> Self:
        """The same density, with some unknowns replaced by their likes in other coordinates."""
        other = copy_of(self)
        for name in list(vars(other)):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                delattr(other, name)
        other._lay_out(moved)
        return other

    def recentred(self) -> Density:
        return recentre(self)

    @functools.cached_property
    def _parts(self) -> tuple[Expr, Expr]:
        priors = len(self.graph.prior_terms)
        return self.block.total(self.terms[:priors]), self.block.total(self.terms[priors:])

    def target(self, gradients: bool = True, tempered: bool = False) -> Target:
        if (gradients, tempered) not in self._programs:
            program = Program([*self.block.free, self.block.heat])
            self._programs[gradients, tempered] = (
                program,
                self.block.lower(program, *self._parts, gradients, tempered),
            )
        program, listing = self._programs[gradients, tempered]
        return self.block.target(program, program.allocate(), listing)

    @functools.cached_property
    def _reported(self) -> Function:
        return Function(self.block.free, substitute(list(self.graph.quantities.values()), self.block.values))

    def decode(self, states: Array) -> dict[str, Array]:
        return dict(zip(self.graph.quantities, self._reported.on_rows(states)))

    @functools.cached_property
    def _values(self) -> Function:
        return Function(self.block.free, [self.block.values[u.value] for u in self.block.unknowns])

    @functools.cached_property
    def _positions(self) -> Function:
        unknowns = self.block.unknowns
        return Function([u.value for u in unknowns], [structure.join([u.unconstrain() for u in unknowns])])

    def values_at(self, positions: Matrix) -> list[Array]:
        """Each unknown's values, with a row for each position."""
        return self._values.on_rows(positions)

    def positions_of(self, values: Iterable[Array]) -> Matrix:
        """The inverse of `values_at`."""
        columns = [np.reshape(value, (-1, u.value.size)) for u, value in zip(self.block.unknowns, values)]
        return self._positions.on_rows(np.hstack(columns))[0]

    def encode(self, values: Mapping[str, Array]) -> Array:
        return self.positions_of(values[u.name] for u in self.block.unknowns)

    def guess(self, rng: np.random.Generator, init: Mapping[str, Array]) -> Vector:
        return self.impose(super().guess(rng, {})[None], init)[0]

    def guesses(self, rng: np.random.Generator, init: Mapping[str, Array], count: int) -> list[Matrix]:
        """Points near zero, which suit vague priors, and draws from the prior, which know the units."""
        widths = np.array([widening(max(k - count // 2, 0)) for k in range(count)])
        near_zero = self.impose(widths[:, None] * rng.uniform(-2, 2, (count, self.size)), init)
        unknowns = self.block.unknowns
        values = dict(zip((u.value for u in unknowns), self.values_at(near_zero)))
        for unknown in self._drawable:
            if unknown.name not in init or np.isnan(np.asarray(init[unknown.name], float)).any():
                # A prior that is improper, or whose arguments are out of range here, leaves the point near zero.
                with contextlib.suppress(ValueError), np.errstate(all="ignore"):
                    values[unknown.value] = unknown.draw(values, count, rng)
        return [near_zero, self.impose(self.positions_of(values.values()), init)]

    @functools.cached_property
    def _drawable(self) -> list[Unknown]:
        """The unknowns, parents first, unless some are their own ancestors."""
        parents = {u: u.distribution.argument_inputs() - {u.value} for u in self.block.unknowns}
        try:
            return parents_first(parents)
        except ValueError:
            return self.block.unknowns

    def impose(self, positions: Matrix, init: Mapping[str, Array]) -> Matrix:
        """Set the elements that `init` gives. Where it has NaN, an element stays as it is."""
        if not init:
            return positions
        block, given = self.block, checked_init(self.graph.unknowns, init)
        values: dict[Expr, Expr] = {}
        for unknown in block.order:
            (value,) = substitute([block.maps[unknown][0]], values)
            if unknown.value in given:
                start = given[unknown.value].value
                value = where(np.isnan(start), value, np.nan_to_num(start, posinf=np.inf, neginf=-np.inf))
            values[unknown.value] = value
        free = [
            substitute([u.unconstrain()], values)[0] if u.value in given else free
            for u, free in zip(block.unknowns, block.free)
        ]
        return Function(block.free, [structure.join(free)]).on_rows(positions)[0]

    def explain(self, position: Vector) -> str:
        block = self.block
        owners = np.repeat([u.name for u in block.unknowns], [free.size for free in block.free])
        if not np.isfinite(position).all():
            return f"the start for {str(owners[~np.isfinite(position)][0])!r} is outside its support, or on the edge"
        values = {u.value: constant(v[0]) for u, v in zip(block.unknowns, self.values_at(position[None]))}
        if all(np.isfinite(substitute([term.log_density()], values)[0].value).all() for term in self.graph.terms):
            for term in self.terms:
                slopes = gradient(substitute([block.total([term])], block.values)[0], block.free)
                bad = ~np.isfinite(Function(block.free, [structure.join(slopes)]).on_rows(position[None])[0][0])
                if bad.any():
                    return f"the gradient of {term.name!r} with respect to {str(owners[bad][0])!r} is not finite"
        return explain(self.graph.terms, values)
