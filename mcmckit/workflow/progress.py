"""A progress bar over a loop."""

from collections.abc import Iterable
from typing import Any, TypeVar

from mcmckit.sampling.sample import wants_progress

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], label: str, progress: bool | None = None, **options: Any) -> Iterable[Item]:
    """The items, with a bar if they take more than a moment. `progress` is as for `sample`; `options` are tqdm's."""
    if not wants_progress(progress):
        return items
    from tqdm.auto import tqdm

    return tqdm(items, label, **{"delay": 0.3, **options})
