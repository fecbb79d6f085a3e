"""Checks of arguments that every layer takes."""

from typing import Any

import numpy as np


def whole(name: str, value: Any, least: int) -> int:
    """An argument that must be a whole number, checked."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
