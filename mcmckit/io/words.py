"""Counts and lists, as a sentence has them."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 trial" or "1,200 trials"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[object], most: int) -> str:
    """The first few items, and the number of the others, such as "a, b and 3 more"."""
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + f" and {len(texts) - most} more" * (len(texts) > most)
