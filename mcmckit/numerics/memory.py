"""Refusing a request that can't fit in memory, before it starts."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def quotas(root: Path = Path("/")) -> Iterator[int]:
    """The limits in bytes that Linux sets on this process's control group and on those above it.

    Containers and cluster jobs are limited in this way. Each line of /proc/self/cgroup is number:controllers:group,
    and version 2 of the interface names no controller. A container may have its own group mounted as the top one.
    """
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            group, file = PurePosixPath(name.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            for level in [group, *group.parents]:
                # A level may have no such file, or say "max".
                with contextlib.suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controllers / level / file).read_text())


@functools.cache
def usable_memory() -> float:
    """The bytes that the machine has, or this process's quota if that is less. Infinite where the system won't say."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    return min([physical, *quotas()])


def require_memory(size: float, purpose: str) -> None:
    """Raise an error if `size` bytes are more than this process may use."""
    if size > (total := usable_memory()):
        raise ValueError(
            f"{purpose} would need {size / 1e9:,.1f} GB of memory, and this machine allows {total / 1e9:.1f} GB."
        )
