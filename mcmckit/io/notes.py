"""Warnings that are kept as sentences, so that a report can show them."""

import contextlib
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def noted_warnings() -> Iterator[list[str]]:
    """Hold back a block's warnings. When it ends, the list has each one that is meant for users, once."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield notes
    notes += dict.fromkeys(str(one.message) for one in caught or [] if issubclass(one.category, UserWarning))
