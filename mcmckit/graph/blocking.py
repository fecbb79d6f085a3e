"""Keeping long vectors in the cache: split a sum into blocks of rows, and finish each before the next begins."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from mcmckit.graph.expression import Expr, in_order

BLOCK = 1024
"""Rows in a block. A few vectors of this length fit in the first-level cache."""
MOST_BLOCKS = 64


def _is_long(node: Expr) -> bool:
    return node.size >= BLOCK // 2 and node.operation is not None


def blocks_for(total: Expr, rows: int) -> list[np.ndarray]:
    """The rows of each block of a sum. There are none if the sum is short, or its cost is free of the rows."""
    worthwhile = rows > 2 * BLOCK and sum(node.size >= rows for node in in_order([total]) if _is_long(node)) > 1
    return np.array_split(np.arange(rows), min(-(-rows // BLOCK), MOST_BLOCKS)) if worthwhile else []


def schedule(outputs: Iterable[Expr]) -> list[Expr]:
    """The nodes, each after its arguments, in an order that uses up a long vector soon after it is made.

    Short nodes go first, then those that read a long vector, and only then one that starts a new block.
    """
    order = in_order(outputs)
    if not any(map(_is_long, order)):
        return order
    waiting = [len(set(node.arguments)) for node in order]
    users: dict[Expr, list[int]] = defaultdict(list)
    for place, node in enumerate(order):
        for argument in set(node.arguments):
            users[argument].append(place)

    def priority(place: int) -> tuple[bool, bool, int]:
        return _is_long(order[place]), not any(map(_is_long, order[place].arguments)), place

    ready, result = sorted(priority(place) for place, count in enumerate(waiting) if not count), []
    while ready:
        result.append(order[heapq.heappop(ready)[2]])
        for user in users[result[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, priority(user))
    return result
