"""The steps of one Gibbs sweep over a graph, each with a tape of just the terms that it needs."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mcmckit.graph import structure, supports
from mcmckit.graph.density import Block, TapeTarget
from mcmckit.graph.expression import Expr, as_expr, constant, inputs_of
from mcmckit.graph.gibbs import exact
from mcmckit.graph.gibbs.choosing import Choices, Group
from mcmckit.graph.gibbs.conditional import Conditional
from mcmckit.graph.gibbs.conjugacy import Family
from mcmckit.graph.gibbs.dependence import independent_sets
from mcmckit.graph.gibbs.elimination import elimination_step, schedule_for
from mcmckit.graph.gibbs.enumeration import enumeration_step
from mcmckit.graph.gibbs.exchanges import exchange_step
from mcmckit.graph.gibbs.nested import NestedStep, on_trial
from mcmckit.graph.gibbs.rescaling import Rescaled, learning_step
from mcmckit.graph.gibbs.ridges import ridge_step
from mcmckit.graph.gibbs.slicing import slice_step
from mcmckit.graph.gibbs.web import Web, counts_among, range_of
from mcmckit.graph.gibbs.windows import Lines, lines_of
from mcmckit.graph.gibbs.wishart import wishart_step
from mcmckit.graph.gradient import gradient
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Memory, Program
from mcmckit.graph.tape import Tape, run
from mcmckit.graph.terms import Term, Unknown
from mcmckit.interface.conditionals import Nested, Update
from mcmckit.interface.step import Step
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.samplers.slicing import Slice, slice_move

MOST_VALUES = 1000
"""The most values that a discrete unknown may have, to be enumerated."""
CONJUGATE = "its prior and everything that depends on it are conjugate"


class Plan:
    """The updates of one sweep. They share one arena, with the state at its front.

    The makers in `continuous` leave the discrete unknowns alone. `traded` has the places in the state of the
    parameters that trade off against counts.
    """

    def __init__(self, graph: Graph, nested: Nested) -> None:
        self.updates: list[Update] = []
        self.makers: list[Callable[[Memory], Step]] = []
        self._choices = choices = Choices(graph, nested)
        self.forward, self.terms_of = choices.forward, choices.terms_of

        effects = [effect for group in choices.nested for effect in group.effects]
        self._rescaled = {u: Rescaled(u, choices.scores.get(u, constant(1.0))) for u in effects}
        blocks = [Block([self._moved(unknown) for unknown in group.unknowns]) for group in choices.nested]
        self._counts = counts_among(choices.discrete, graph.terms)
        webs = [Web(group, self.terms_of(group), choices.patterns) for group in choices.discrete_groups()]
        ridges = list(self._ridges(webs))
        self._on_ridges = list(dict.fromkeys(unknown for block, _, _ in ridges for unknown in block.unknowns))
        extras = [node for block in [*blocks, *(block for block, _, _ in ridges)] for node in [*block.free, block.heat]]
        extras += [node for each in self._rescaled.values() for node in (each.information, each.pull)]
        self.program = Program([*(unknown.value for unknown in graph.unknowns.values()), *extras])

        for web in webs:
            self._add_web(web)
        discrete_steps = len(self.makers)
        self._add_conjugate()
        for unknown, reason in choices.sliced.items():
            self.updates.append(Update((unknown.name,), "slice sampling", reason))
            self._add_by_density(unknown, functools.partial(slice_step, discrete=False))
        for block, group in zip(blocks, choices.nested):
            self._add_nested(block, group)
        self.continuous = self.makers[discrete_steps:]
        for ridge in ridges:
            self._add_ridge(*ridge)
        self.traded = self._places(self._on_ridges) if ridges else np.zeros(0, int)
        self.updates += [Update((u.name,), "forward draw", "no observation depends on it") for u in self.forward]

    def _moved(self, term: Any) -> Any:
        """A term as the nested sampler sees it."""
        return self._rescaled[term].unknown if term in self._rescaled else term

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

    def _lower_block(
        self, block: Block, total: Expr, gradients: bool
    ) -> Callable[[Memory], tuple[TapeTarget, Tape, Vector, Conditional]]:
        """Add the tapes that a move on a block's unconstrained position needs.

        For each chain, the result gives the block's density, the tape that maps its values to a position, that
        position, and the conditional that maps a position back.
        """
        program = self.program
        density = block.lower(program, total, constant(0.0), gradients, tempered=False)
        entry = program.add([structure.join([unknown.unconstrain() for unknown in block.unknowns])])
        values = structure.join([block.values[unknown.value] for unknown in block.unknowns])
        leave = self._conditional(self._places(block.unknowns), values)

        def enter(memory: Memory) -> tuple[TapeTarget, Tape, Vector, Conditional]:
            target, tape = block.target(program, memory, density), memory.tape(entry)
            run(tape)
            return target, tape, memory.arena[entry.outputs[0]], leave(memory)

        return enter

    def _plates(self, unknown: Unknown) -> Iterator[tuple[Array, list[tuple[Term, Array]]]]:
        """Sets of elements that are independent given the rest. With each come the parts of the terms that
        depend on it, and for each element of a part, which element of the set that is.
        """
        if unknown.value.size == 1:
            yield np.zeros(1, int), [(term, np.zeros(term.count, int)) for term in self.terms_of([unknown])]
            return
        patterns = self._choices.patterns(unknown)
        by_column = {term: pattern.tocsc() for term, pattern in patterns.items()}
        for elements in independent_sets(sparse.vstack(list(patterns.values()), format="csr")):
            links = {term: pattern[:, elements].tocsr().tocoo() for term, pattern in by_column.items()}
            yield (elements, [(term.at(link.row.astype(int)), link.col) for term, link in links.items() if link.nnz])

    def _ridges(self, webs: list[Web]) -> Iterator[tuple[Block, Web, Lines]]:
        for web in webs:
            is_count = web.by_element(
                [u in self._counts and isinstance(u.support, supports.Integers) for u in web.unknowns]
            )
            for lines in lines_of(web, is_count) if is_count.any() else []:
                terms = [web.terms[k] for k in np.unique(web.by_row(list(range(len(web.terms))))[lines.rows])]
                if traded := self._choices.traded(terms):
                    yield Block(traded), web, lines

    def _add_web(self, web: Web) -> None:
        names, places = tuple(unknown.name for unknown in web.unknowns), self._places(web.unknowns)
        linked = web.scopes.max() > 1
        schedule = schedule_for(web) if linked else None
        if schedule is None or not schedule.is_cheap(web):
            # Counts come first. One that starts at zero would let its indicator switch off before it could grow.
            for unknown in sorted(web.unknowns, key=lambda unknown: unknown not in self._counts):
                if isinstance(unknown.support, supports.Integers):
                    self._add_discrete(unknown)
        if schedule is not None:
            self.updates.append(Update(names, "exact joint draw", "linked elements can be summed out in turn"))
            tables = [self._conditional(places, table) for table in schedule.tables(web)]
            self.makers.append(lambda memory: elimination_step([make(memory) for make in tables], schedule, web))
        elif linked:
            self.updates.append(Update(names, "exchanges", "linked elements may be unable to change one at a time"))
            step = functools.partial(exchange_step, web=web, needed=any(u in self._counts for u in web.unknowns))
            self._add(places, web.sums(*web.cluster_rows(), web.cluster.max() + 1), step)

    def _add_ridge(self, block: Block, web: Web, lines: Lines) -> None:
        elements = np.r_[lines.leads, lines.partners]
        counts = [web.unknowns[k] for k in np.unique(web.by_element(list(range(len(web.unknowns))))[elements])]
        names = tuple(unknown.name for unknown in block.unknowns + counts)
        self.updates.append(Update(names, "joint Metropolis move", "counts can trade off against these parameters"))
        windows = self._conditional(
            self._places(web.unknowns)[elements], web.sums(lines.rows, lines.owners, len(lines.leads))
        )
        total = block.total(self.terms_of(block.unknowns + counts))
        enter = self._lower_block(block, total, gradients=False)
        self.makers.append(lambda memory: ridge_step(windows(memory), *enter(memory)))

    def _add_discrete(self, unknown: Unknown) -> None:
        lowest, highest = range_of(unknown)
        if highest - lowest < MOST_VALUES:
            self.updates.append(Update((unknown.name,), "enumeration", f"it has {highest - lowest + 1:.0f} values"))
            self._add_by_density(unknown, functools.partial(enumeration_step, lowest=int(lowest), highest=int(highest)))
        else:
            self.updates.append(Update((unknown.name,), "slice sampling", "it has too many values to try each"))
            self._add_by_density(unknown, functools.partial(slice_step, discrete=True))

    def _add_by_density(self, unknown: Unknown, step: Callable[[Conditional], Step]) -> None:
        """Add steps that need each element's own log density."""
        for elements, parts in self._plates(unknown):
            each = [structure.Scatter(owner.astype(int), elements.shape)(part.log_density()) for part, owner in parts]
            self._add(
                self._places([unknown])[elements], structure.broadcast(sum(each, constant(0.0)), elements.shape), step
            )

    def _add_conjugate(self) -> None:
        """Means come before precisions, which a poor start for the means would send far off."""
        families = dict(self._choices.families)
        for group, vectors in self._choices.normal_groups():
            families = {unknown: family for unknown, family in families.items() if unknown not in group}
            method = "exact joint normal draw" + " for each vector" * (sum(map(len, vectors)) > 1)
            self.updates.append(Update(tuple(u.name for u in group), method, CONJUGATE))
            slopes = _gradient(self.terms_of(group), group)
            for elements in vectors:
                apart = self._apart(group[0]) if elements.size == slopes.size and len(elements) == 1 else 1
                step = functools.partial(_joint_normal_step, length=elements.shape[1], apart=apart)
                self._add(self._places(group)[elements.ravel()], structure.take(slopes, elements.ravel()), step)
        for unknown, family in sorted(families.items(), key=lambda item: item[1].name != "normal"):
            kind = "truncated" if family.truncated else "exact"
            self.updates.append(Update((unknown.name,), f"{kind} {family.name} draw", CONJUGATE))
            self._add_exact(unknown, family)
        for unknown, parameters in self._choices.wisharts.items():
            self.updates.append(Update((unknown.name,), "exact Wishart draw", CONJUGATE))
            self._add(self._places([unknown]), parameters, functools.partial(wishart_step, size=len(unknown.value)))

    def _apart(self, unknown: Unknown) -> int:
        """How many of its first elements are known to share no term: all of them, or one."""
        size = unknown.value.size
        patterns = self._choices.patterns(unknown).values() if size > 1 else []
        return size if all(np.diff(pattern.tocsr().indptr).max(initial=0) <= 1 for pattern in patterns) else 1

    def _add_exact(self, unknown: Unknown, family: Family) -> None:
        step, shape = functools.partial(_exact_step, family=family, shape=unknown.value.shape), unknown.value.shape
        if family.name == "Dirichlet":
            return self._add(self._places([unknown]), _gradient(self.terms_of([unknown]), [unknown]), step)
        support, bounds = unknown.support, []
        if family.truncated and isinstance(support, supports.Interval):
            given = [(support.lower, -np.inf), (support.upper, np.inf)]
            bounds = [structure.broadcast(as_expr(absent if b is None else b), shape) for b, absent in given]
        for elements, parts in self._plates(unknown):
            results = [_gradient([part for part, _ in parts], [unknown]), *bounds]
            result = structure.join([structure.take(whole, elements) for whole in results])
            self._add(self._places([unknown])[elements], result, step)

    def _add_learning(self, effect: Rescaled) -> None:
        unknown, inputs = effect.original, self.program.inputs
        children = [term for term in self.terms_of([unknown]) if term is not unknown]
        conditional = self._conditional(self._places([unknown]), effect.unconstrained(_gradient(children, [unknown])))
        places = inputs[effect.information], inputs[effect.pull]
        self.makers.append(lambda memory: learning_step(conditional(memory), *(memory.arena[p] for p in places)))

    def _add_nested(self, block: Block, group: Group) -> None:
        unknowns, sampler = block.unknowns, group.sampler
        method = "slice sampling" if isinstance(sampler, Slice) else type(sampler).__name__
        self.updates.append(Update(tuple(u.name for u in unknowns), method, group.reason))
        moving = block.size - group.carried * sum(effect.value.size for effect in group.effects)
        alone = len(self.updates) == 1 and group is self._choices.nested[-1]
        for effect in group.effects:
            self._add_learning(self._rescaled[effect])
        total = block.total([self._moved(term) for term in self.terms_of(unknowns)])
        enter = self._lower_block(block, total, gradients=sampler.view == "gradient")
        shared = any(unknown in self._choices.families or unknown in self._on_ridges for unknown in unknowns)
        # An unknown's own update comes first, and takes it off the edge of its support.
        is_extra = all(u in self._choices.families or u in self._choices.sliced for u in group.unknowns)

        def make(memory: Memory) -> Step:
            target, tape, entered, leave = enter(memory)
            if not (is_extra or np.isfinite(entered).all()):
                raise ValueError(f"The start for one of {[u.name for u in unknowns]} is on the edge of its support.")
            start = np.nan_to_num(entered, posinf=0, neginf=0)
            step = NestedStep(
                move=slice_move(target, start, moving) if group.carried else sampler.move(target, start),
                repeats=group.repeats,
                alone=alone,
                entry=tape,
                entered=entered,
                map_changes=shared or not inputs_of(block.values.values()) <= set(block.free),
                exit=leave,
                free=target.position,
            )
            return on_trial(step, moving) if group.carried else step

        self.makers.append(make)


def _gradient(terms: list[Term], unknowns: list[Unknown]) -> Expr:
    total = sum((term.distribution.formula_total(term.value) for term in terms), constant(0.0))
    return structure.join(gradient(total, [unknown.value for unknown in unknowns]))


def _joint_normal_step(conditional: Conditional, length: int, apart: int) -> Step:
    precision = np.zeros((conditional.index.size // length, length, length))
    return exact.JointNormalStep(
        conditional=conditional, precision=precision, apart=apart, **exact.room_for(conditional)
    )


def _exact_step(conditional: Conditional, family: Family, shape: tuple[int, ...]) -> Step:
    fields: dict[str, Any] = {"conditional": conditional, **exact.room_for(conditional)}
    match family.name, family.truncated:
        case "gamma", False:
            return exact.GammaStep(power=family.power, **fields)
        case "gamma", True:
            return exact.TruncatedGammaStep(power=family.power, current=np.zeros(conditional.index.size), **fields)
        case "beta", truncated:
            return (exact.TruncatedBetaStep if truncated else exact.BetaStep)(**fields)
        case "normal", truncated:
            return (exact.TruncatedNormalStep if truncated else exact.NormalStep)(**fields)
    return exact.DirichletStep(length=shape[-1], **fields)
