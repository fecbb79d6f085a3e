"""Effects that a model writes in the non-centred form, as standard scores times an sd: `mean + sd * z`.

That form suits weak data only. Once the sd is known for what it is, the scores can be recentred like any other effect.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from mcmckit.graph import structure
from mcmckit.graph.centring import parents_of
from mcmckit.graph.elementwise import exp, multiply
from mcmckit.graph.expression import Expr, in_order, inputs_of, substitute
from mcmckit.graph.likeness import likeness
from mcmckit.graph.matrices import Linear
from mcmckit.graph.simplify import is_positive
from mcmckit.graph.supports import Interval, Support, is_real_line
from mcmckit.graph.terms import Term, Unknown


def scores_among(unknowns: Collection[Unknown], terms: Iterable[Term]) -> dict[Unknown, Expr]:
    """Each array with a fixed, bell-shaped prior that is used only as a multiple of one sd, with that sd."""
    roots = [unknown for unknown in unknowns if unknown.is_plain and not parents_of(unknown)]
    scores = [u for u in roots if u.value.size > 1 and is_real_line(u.support) and likeness(u.distribution)]
    if not scores:
        return {}
    arguments = [argument for term in terms for argument, _ in term.distribution.arguments()]
    users: dict[Expr, list[Expr]] = defaultdict(list, {argument: [argument] for argument in arguments})
    for node in in_order(arguments):
        for argument in node.arguments:
            users[argument].append(node)
    others = {root.value: root for root in roots if root not in scores}
    found = {score: _multipliers(score.value, users, whole=True) for score in scores}
    sds = {score: each.pop() for score, each in found.items() if len(each) == 1}
    return {score: sd for score, sd in sds.items() if sd is not None and _is_sd(sd, others)}


def _multipliers(node: Expr, users: dict[Expr, list[Expr]], whole: bool) -> set[Expr | None]:
    """What multiplies a node in each of its uses, or None where nothing does. After a subscript, only scalars count."""
    found: set[Expr | None] = set()
    for user in users[node]:
        if user is node:
            found.add(None)
        elif isinstance(user.operation, structure.Take | structure.Reshape | Linear):
            found |= _multipliers(user, users, whole=False)
        elif user.operation is multiply:
            other = user.arguments[user.arguments[0] is node]
            if other.is_constant:
                found |= _multipliers(user, users, whole)
            else:
                found.add(other if whole or not other.shape else None)
        else:
            found.add(None)
    return found


def _is_sd(factor: Expr, roots: dict[Expr, Unknown]) -> bool:
    """Whether it is positive, and made only of unknowns that need no others."""
    inputs = inputs_of([factor])
    if not inputs <= roots.keys():
        return False
    positive = {node: exp(Expr(node.shape)) for node in inputs if _starts_at_zero(roots[node].support)}
    return is_positive(substitute([factor], positive)[0])


def _starts_at_zero(support: Support) -> bool:
    return type(support) is Interval and support.lower is not None and bool((support.lower.value >= 0).all())
