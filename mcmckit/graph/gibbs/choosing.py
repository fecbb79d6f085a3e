"""Which update each unknown of a graph gets, and why."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mcmckit.graph import supports
from mcmckit.graph.centring import effects_among, spread_inputs
from mcmckit.graph.distributions.classical import Gaussian
from mcmckit.graph.distributions.combinators import Between
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr
from mcmckit.graph.gibbs.conjugacy import Family, conjugate_family
from mcmckit.graph.gibbs.dependence import dependence, linked_sets
from mcmckit.graph.gibbs.forward import forward_unknowns
from mcmckit.graph.gibbs.jumps import jumping_inputs
from mcmckit.graph.gibbs.wishart import wishart_parameters
from mcmckit.graph.graph import Graph
from mcmckit.graph.scores import scores_among
from mcmckit.graph.terms import Term, Unknown
from mcmckit.interface.conditionals import Nested
from mcmckit.interface.sampler import DensitySampler
from mcmckit.numerics.arrays import Array
from mcmckit.samplers.metropolis import Metropolis
from mcmckit.samplers.slicing import Slice

LARGEST_JOINT = 40
"""The most normal elements that are drawn together. Finding their precision takes a gradient for each."""
MOST_PARTNERS = 200
"""The most conjugate normal elements that also move with the nested sampler, just for sharing a term with it."""
MOST_SCALES = 4
"""The most hyperparameters that are slice sampled, alone or with the random effects whose spread they set."""
MOST_TRADED = 12
"""The most continuous elements that move together by Metropolis, with counts or with a change point."""


class Group(NamedTuple):
    """Unknowns for one sampler, the reason for it, and those of them that are random effects to rescale.

    If the effects are `carried`, they come last, and keep their standard scores while the others move.
    In each sweep, the sampler makes as many steps as `repeats` says.
    """

    unknowns: list[Unknown]
    sampler: DensitySampler
    reason: str
    effects: tuple[Unknown, ...] = ()
    carried: bool = False
    repeats: int = 1


class Choices:
    """The unknowns, sorted by their updates. A conjugate one may be in a `nested` group as well."""

    def __init__(self, graph: Graph, nested: Nested) -> None:
        groups = [Group(_named(graph, names), sampler, "it was asked for") for names, sampler in nested.blocks.items()]
        claimed = [unknown for group in groups for unknown in group.unknowns]
        if len(set(claimed)) < len(claimed):
            raise ValueError(f"A parameter is in two of Gibbs's blocks: {list(nested.blocks)}.")
        self.forward = forward_unknowns(graph, claimed)
        self._terms = [term for term in graph.terms if term not in self.forward]
        self._inputs = {term: term.inputs() for term in self._terms}
        effects = effects_among(term for term in self._terms if isinstance(term, Unknown))
        # Evidence is learnt element by element, which a zero sum does not allow.
        self._effects = {u for u in effects if u.support.free_shape(u.value.shape) == u.value.shape}
        self.scores: dict[Unknown, Expr] = {}
        self._jumping = jumping_inputs(self._terms)
        self._users: dict[Expr, list[int]] = defaultdict(list)
        self._patterns: dict[Unknown, dict[Term, Any]] = {}
        for number, term in enumerate(self._terms):
            for node in self._inputs[term]:
                self._users[node].append(number)

        left = [u for u in graph.unknowns.values() if u not in claimed and u not in self.forward]
        self.discrete = [unknown for unknown in left if unknown.support.discrete]
        left = [unknown for unknown in left if not unknown.support.discrete]
        self.wisharts = {u: found for u in left if (found := wishart_parameters(u, self.terms_of([u]))) is not None}
        left = [unknown for unknown in left if unknown not in self.wisharts]
        self.families = {u: family for u in left if (family := conjugate_family([u], self.terms_of([u])))}
        groups += self._others([unknown for unknown in left if unknown not in self.families], nested.rest)

        self.sliced: dict[Unknown, str] = {}
        self.nested: list[Group] = []
        for group in groups:
            if isinstance(group.sampler, Slice):
                self.sliced |= {unknown: group.reason for unknown in group.unknowns if _by_element(unknown)}
            if unknowns := [unknown for unknown in group.unknowns if unknown not in self.sliced]:
                self.nested.append(group._replace(unknowns=unknowns))
        sliced = [unknown for unknown in self.sliced if unknown not in claimed]
        self.nested += self._scale_moves({u for group in groups for u in group.unknowns if u not in sliced}, sliced)
        self.nested += self._jump_moves([unknown for unknown in sliced if unknown.value in self._jumping])

    def terms_of(self, unknowns: list[Unknown]) -> list[Term]:
        """The terms that depend on any of the unknowns."""
        return [self._terms[k] for k in sorted({k for unknown in unknowns for k in self._users[unknown.value]})]

    def patterns(self, unknown: Unknown) -> dict[Term, Any]:
        """For each term that depends on an unknown, which of its elements depend on which of the unknown's."""
        if unknown not in self._patterns:
            terms = self.terms_of([unknown])
            self._patterns[unknown] = {term: dependence(term.log_density(), unknown.value) for term in terms}
        return self._patterns[unknown]

    def discrete_groups(self) -> list[list[Unknown]]:
        """The discrete unknowns, with those that share a term together."""
        groups: list[list[Unknown]] = []
        for unknown in self.discrete:
            own = set(self.terms_of([unknown]))
            joined = [group for group in groups if not own.isdisjoint(self.terms_of(group))]
            groups = [group for group in groups if group not in joined]
            groups.append([*(member for group in joined for member in group), unknown])
        return groups

    def traded(self, terms: list[Term]) -> list[Unknown]:
        """The continuous unknowns in some terms that may trade off against counts there. The smallest come first."""
        inputs = set().union(*(self._inputs[term] for term in terms))
        found = [u for u in self._terms if isinstance(u, Unknown) and u.value in inputs and not u.support.discrete]
        found = sorted(filter(_by_element, found), key=lambda unknown: unknown.value.size)
        return [u for u, total in zip(found, np.cumsum([u.value.size for u in found])) if total <= MOST_TRADED]

    def _others(self, rest: list[Unknown], sampler: DensitySampler) -> list[Group]:
        reason = "no conjugate form was found"
        if sampler.view != "gradient" or not rest:
            return [Group(rest, sampler, reason)]
        rough = [unknown for unknown in rest if unknown.value in self._jumping and _by_element(unknown)]
        block = [unknown for unknown in rest if unknown not in rough]
        free = [u for u in self.families if _by_element(u) and u.value not in self._jumping]

        # Drawn apart, random effects and the parameters of their prior hold each other back.
        values = {unknown.value for unknown in block}
        partners = [u for u in free if self._is_effect(u) and spread_inputs(u) & values]
        self.scores = scores_among(block, self._terms)
        effects = [unknown for unknown in block + partners if unknown in self._effects or unknown in self.scores]
        parents = set().union(*(self._inputs[effect] for effect in effects))
        partners += [unknown for unknown in free if unknown.value in parents and unknown not in partners]
        # So do the coefficients of one mean, where only some of them are conjugate.
        labelled, room = set(self.terms_of(self.discrete)), MOST_PARTNERS
        normals = [u for u in free if self.families[u] == Family("normal") and not self._is_effect(u)]
        for unknown in normals * 2:
            shared = set(self.terms_of(block + partners)) & set(self.terms_of([unknown])) - labelled
            if shared and unknown not in partners and unknown.value.size <= room:
                partners.append(unknown)
                room -= unknown.value.size
        if partners:
            names = ", ".join(unknown.name for unknown in block)
            reason += f" for {names}, and the others are closely tied to {'it' if len(block) == 1 else 'them'}"
        smooth = Group(block + partners, sampler, reason, tuple(effects))
        if not partners and self._are_hyperparameters(block):
            smooth = Group(block, Slice(), "its conditional changes too much from sweep to sweep for one step size")
        elif not partners and self._is_lone_and_censored(block):
            smooth = Group(block, Slice(), "it is a single number, and censored data leave it no conjugate form")
        return [Group(rough, Slice(), "the density jumps as it changes"), smooth]

    def _is_lone_and_censored(self, block: list[Unknown]) -> bool:
        """Whether it is one number with censored data. Slicing then gives about twice the ESS per second of NUTS."""
        lone = sum(unknown.value.size for unknown in block) == 1
        return lone and any(isinstance(term.distribution, Between) for term in self.terms_of(block))

    def _are_hyperparameters(self, block: list[Unknown]) -> bool:
        """Whether they are a few elements that the data reach only through unknowns with other updates."""
        children = [term for term in self.terms_of(block) if term not in block]
        few = sum(unknown.value.size for unknown in block) <= MOST_SCALES and all(map(_by_element, block))
        return few and bool(children) and all(isinstance(term, Unknown) for term in children)

    def _scale_moves(self, taken: set[Unknown], sliced: list[Unknown]) -> list[Group]:
        """Drawn in turn, random effects and their spread creep along a funnel. Moving both at once does not."""
        able = [u for u in [*self.families, *sliced] if _by_element(u) and u.value not in self._jumping]
        free, groups = {u.value: u for u in able if u not in taken}, []
        for effect in (u for u in self.families if u.value in free and u.value.size > 1 and u in self._effects):
            inputs = spread_inputs(effect)
            scales, size = [u for node, u in free.items() if node in inputs], sum(node.size for node in inputs)
            # An exact draw of the rate of gamma effects does well enough by itself.
            if inputs <= free.keys() and size <= MOST_SCALES and (self._is_effect(effect) or set(scales) & set(sliced)):
                reason = "random effects mix better if they stretch and shrink with their spread"
                groups.append(Group([*scales, effect], Slice(), reason, (effect,), carried=True))
        return groups

    def _jump_moves(self, rough: list[Unknown]) -> list[Group]:
        """A change point trades off against the coefficients on either side of it, and no gradient can show how."""
        terms = set(self.terms_of(rough))
        normals = [u for u, family in self.families.items() if family == Family("normal")]
        partners = [u for u in normals if not terms.isdisjoint(self.terms_of([u]))]
        size = sum(unknown.value.size for unknown in rough + partners)
        if not partners or size > MOST_TRADED:
            return []
        reason = "a point at which the density jumps can trade off against these coefficients"
        return [Group(rough + partners, Metropolis(), reason, repeats=size)]

    def _is_effect(self, unknown: Unknown) -> bool:
        """Whether it is normal with an unknown precision, and can be recentred."""
        return unknown in self._effects and isinstance(unknown.distribution, Gaussian | Normal)

    def normal_groups(self) -> list[tuple[list[Unknown], list[Array]]]:
        """Normal unknowns to draw jointly, which beats a draw for each. With each group come its vectors.

        A vector is a set of elements that depend on each other and on no others, numbered through the group.
        """
        groups: list[list[Unknown]] = []
        for unknown in (u for u, family in self.families.items() if family == Family("normal")):
            own = set(self.terms_of([unknown]))
            for group in groups:
                joined = [*group, unknown]
                if own.isdisjoint(self.terms_of(group)) or not self._vectors(joined):
                    continue
                if conjugate_family(joined, self.terms_of(joined)):
                    group.append(unknown)
                    break
            else:
                groups.append([unknown])
        groups = [sorted(group, key=lambda unknown: -unknown.value.size) for group in groups]
        found = [(group, self._vectors(group)) for group in groups]
        return [(group, vectors) for group, vectors in found if vectors and vectors[-1].shape[1] > 1]

    def _vectors(self, group: list[Unknown]) -> list[Array]:
        """A matrix of elements for each length of vector, or nothing if they are too long or too varied."""
        sizes = [unknown.value.size for unknown in group]
        if min(sizes) == 1:
            return [np.arange(sum(sizes))[None]] if sum(sizes) <= LARGEST_JOINT else []
        blocks = [
            [self.patterns(u).get(term, sparse.csr_array((term.count, u.value.size), dtype=bool)) for u in group]
            for term in self.terms_of(group)
        ]
        vectors = linked_sets(sparse.block_array(blocks))
        return vectors if len(vectors) <= 3 and vectors[-1].shape[1] <= LARGEST_JOINT else []


def _by_element(unknown: Unknown) -> bool:
    """Whether its elements can change one at a time."""
    return isinstance(unknown.support, supports.Interval | supports.Vectors)


def _named(graph: Graph, names: tuple[str, ...]) -> list[Unknown]:
    for name in names:
        if name not in graph.unknowns or graph.unknowns[name].support.discrete:
            raise ValueError(f"A block of Gibbs names {name!r}, which is not one of the model's continuous parameters.")
    return [graph.unknowns[name] for name in names]
