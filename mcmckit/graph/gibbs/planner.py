"""Choosing an update for each unknown of a graph, and lowering the terms that it needs to a tape."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mcmckit.graph import structure, supports
from mcmckit.graph.density import Block
from mcmckit.graph.expression import Expr, constant, inputs_of
from mcmckit.graph.gibbs import exact
from mcmckit.graph.gibbs.conditional import Conditional
from mcmckit.graph.gibbs.conjugacy import Family, conjugate_family
from mcmckit.graph.gibbs.dependence import dependence, independent_sets
from mcmckit.graph.gibbs.enumeration import enumeration_step
from mcmckit.graph.gibbs.nested import NestedStep
from mcmckit.graph.gibbs.slicing import slice_step
from mcmckit.graph.gradient import gradient
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Memory, Program
from mcmckit.graph.tape import run
from mcmckit.graph.terms import Term, Unknown
from mcmckit.interface.conditionals import Nested, Update
from mcmckit.interface.sampler import DensitySampler
from mcmckit.interface.step import Step
from mcmckit.numerics.arrays import Array

LARGEST_JOINT = 40
"""The most normal elements that are drawn together. Finding their precision takes a gradient for each."""
MOST_VALUES = 1000
"""The most values that a discrete unknown may have, to be enumerated."""
CONJUGATE = "its prior and everything that depends on it are conjugate"


class Plan:
    """The updates of one sweep. They share one arena, with the state at its front."""

    def __init__(self, graph: Graph, nested: Nested) -> None:
        self.updates: list[Update] = []
        self.makers: list[Callable[[Memory], Step]] = []
        self._terms = graph.terms
        self._users: dict[Expr, list[int]] = defaultdict(list)
        for number, term in enumerate(self._terms):
            for node in term.inputs():
                self._users[node].append(number)

        named = [(_named(graph, names), sampler, "it was asked for") for names, sampler in nested.blocks.items()]
        claimed = [unknown for unknowns, _, _ in named for unknown in unknowns]
        if len(set(claimed)) < len(claimed):
            raise ValueError(f"A parameter is in two of Gibbs's blocks: {list(nested.blocks)}.")
        left = [unknown for unknown in graph.unknowns.values() if unknown not in claimed]
        families = {u: conjugate_family([u], self.terms_of([u])) for u in left if not u.support.discrete}
        if rest := [unknown for unknown, family in families.items() if family is None]:
            named.append((rest, nested.rest, "no conjugate form was found"))

        blocks = [Block(unknowns) for unknowns, _, _ in named]
        extras = [node for block in blocks for node in [*block.free, block.heat]]
        self.program = Program([*(unknown.value for unknown in graph.unknowns.values()), *extras])
        for unknown in left:
            if unknown.support.discrete:
                self._add_discrete(unknown)
        self._add_conjugate({unknown: family for unknown, family in families.items() if family is not None})
        for block, (_, sampler, reason) in zip(blocks, named):
            self._add_nested(block, sampler, reason)

    def terms_of(self, unknowns: list[Unknown]) -> list[Term]:
        """The terms that depend on any of the unknowns."""
        return [self._terms[k] for k in sorted({k for unknown in unknowns for k in self._users[unknown.value]})]

    def _places(self, unknowns: list[Unknown]) -> Array:
        return np.r_[tuple(self.program.inputs[unknown.value] for unknown in unknowns)]

    def _conditional(self, places: Array, result: Expr) -> Callable[[Memory], Conditional]:
        listing = self.program.add([result])
        return lambda memory: Conditional(
            tape=memory.tape(listing), index=places, result=memory.arena[listing.outputs[0]]
        )

    def _add(self, places: Array, result: Expr, step: Callable[[Conditional], Step]) -> None:
        conditional = self._conditional(places, result)
        self.makers.append(lambda memory: step(conditional(memory)))

    def _patterns(self, unknown: Unknown) -> dict[Term, Any]:
        return {term: dependence(term.log_density(), unknown.value) for term in self.terms_of([unknown])}

    def _plates(self, unknown: Unknown) -> Iterator[tuple[Array, list[tuple[Term, Array]]]]:
        """Sets of elements that are independent given the rest. With each come the parts of the terms that
        depend on it, and for each element of a part, which element of the set that is.
        """
        patterns = self._patterns(unknown)
        by_column = {term: pattern.tocsc() for term, pattern in patterns.items()}
        for elements in independent_sets(sparse.vstack(list(patterns.values()), format="csr")):
            links = {term: pattern[:, elements].tocsr().tocoo() for term, pattern in by_column.items()}
            yield (elements, [(term.at(link.row.astype(int)), link.col) for term, link in links.items() if link.nnz])

    def _add_discrete(self, unknown: Unknown) -> None:
        support = unknown.support
        assert isinstance(support, supports.Integers)
        lowest, highest = _range(support)
        step: Callable[[Conditional], Step]
        if highest - lowest < MOST_VALUES:
            step = functools.partial(enumeration_step, lowest=int(lowest), highest=int(highest))
            self.updates.append(Update((unknown.name,), "enumeration", f"it has {highest - lowest + 1:.0f} values"))
        else:
            step = functools.partial(slice_step, discrete=True)
            self.updates.append(Update((unknown.name,), "slice sampling", "it has too many values to try each"))
        for elements, parts in self._plates(unknown):
            each = [structure.Scatter(owner.astype(int), elements.shape)(part.log_density()) for part, owner in parts]
            self._add(self._places([unknown])[elements], sum(each, constant(0.0)), step)

    def _add_conjugate(self, families: dict[Unknown, Family]) -> None:
        for group in self._normal_groups([u for u, family in families.items() if family.name == "normal"]):
            if len(group) > 1 or (group[0].value.size <= LARGEST_JOINT and self._interacts(group[0])):
                families = {unknown: family for unknown, family in families.items() if unknown not in group}
                self.updates.append(Update(tuple(u.name for u in group), "exact joint normal draw", CONJUGATE))
                self._add(self._places(group), _gradient(self.terms_of(group), group), _joint_normal_step)
        for unknown, family in families.items():
            self.updates.append(Update((unknown.name,), f"exact {family.name} draw", CONJUGATE))
            step = functools.partial(_exact_step, family=family, shape=unknown.value.shape)
            if family.name == "Dirichlet":
                self._add(self._places([unknown]), _gradient(self.terms_of([unknown]), [unknown]), step)
                continue
            for elements, parts in self._plates(unknown):
                slopes = _gradient([part for part, _ in parts], [unknown])
                self._add(self._places([unknown])[elements], structure.take(slopes, elements), step)

    def _interacts(self, unknown: Unknown) -> bool:
        return any(np.diff(pattern.indptr).max() > 1 for pattern in self._patterns(unknown).values())

    def _normal_groups(self, unknowns: list[Unknown]) -> list[list[Unknown]]:
        """Small groups that share a term and are jointly normal. One draw for all beats a draw for each."""
        groups: list[list[Unknown]] = []
        for unknown in unknowns:
            own = set(self.terms_of([unknown]))
            for group in groups:
                joined = [*group, unknown]
                fits = sum(u.value.size for u in joined) <= LARGEST_JOINT and not own.isdisjoint(self.terms_of(group))
                if fits and conjugate_family(joined, self.terms_of(joined)):
                    group.append(unknown)
                    break
            else:
                groups.append([unknown])
        return groups

    def _add_nested(self, block: Block, sampler: DensitySampler, reason: str) -> None:
        unknowns, program = block.unknowns, self.program
        self.updates.append(Update(tuple(u.name for u in unknowns), type(sampler).__name__, reason))
        total = block.total(self.terms_of(unknowns))
        density = block.lower(program, total, constant(0.0), gradients=sampler.view == "gradient", tempered=False)
        entry = program.add([structure.join([unknown.unconstrain() for unknown in unknowns])])
        values = structure.join([block.values[unknown.value] for unknown in unknowns])
        leave = self._conditional(self._places(unknowns), values)

        def make(memory: Memory) -> Step:
            target, tape = block.target(program, memory, density), memory.tape(entry)
            entered = memory.arena[entry.outputs[0]]
            run(tape)
            if not np.isfinite(entered).all():
                raise ValueError(f"The start for one of {[u.name for u in unknowns]} is on the edge of its support.")
            return NestedStep(
                move=sampler.move(target, entered.copy()),
                entry=tape,
                entered=entered,
                map_changes=not inputs_of([values]) <= set(block.free),
                exit=leave(memory),
                free=target.position,
            )

        self.makers.append(make)


def _named(graph: Graph, names: tuple[str, ...]) -> list[Unknown]:
    for name in names:
        if name not in graph.unknowns or graph.unknowns[name].support.discrete:
            raise ValueError(f"A block of Gibbs names {name!r}, which is not one of the model's continuous parameters.")
    return [graph.unknowns[name] for name in names]


def _range(support: supports.Integers) -> tuple[float, float]:
    """Bounds that hold for every element, whatever the other unknowns are."""
    lower, upper = support.lower, support.upper
    return (
        np.ceil(lower.value.min()) if lower is not None and lower.is_constant else -np.inf,
        np.floor(upper.value.max()) if upper is not None and upper.is_constant else np.inf,
    )


def _gradient(terms: list[Term], unknowns: list[Unknown]) -> Expr:
    total = sum((term.distribution.formula_total(term.value) for term in terms), constant(0.0))
    return structure.join(gradient(total, [unknown.value for unknown in unknowns]))


def _joint_normal_step(conditional: Conditional) -> Step:
    precision = np.zeros((conditional.index.size,) * 2)
    return exact.JointNormalStep(conditional=conditional, precision=precision, **exact.room_for(conditional))


def _exact_step(conditional: Conditional, family: Family, shape: tuple[int, ...]) -> Step:
    fields: dict[str, Any] = {"conditional": conditional, **exact.room_for(conditional)}
    if family.name == "gamma":
        return exact.GammaStep(power=family.power, **fields)
    if family.name == "Dirichlet":
        return exact.DirichletStep(length=shape[-1], **fields)
    return exact.BetaStep(**fields) if family.name == "beta" else exact.NormalStep(**fields)
