"""Refusing a request that can't fit in memory, before it starts."""

import os


def require_memory(size: float, purpose: str) -> None:
    """Raise an error if so many bytes are more than the machine has. Systems that don't say are not checked."""
    if hasattr(os, "sysconf") and size > (total := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise ValueError(
            f"{purpose} would need {size / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:.1f} GB."
        )
