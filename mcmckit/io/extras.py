"""Optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module that only one of the package's extras installs, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from mcmckit's {extra!r} extra. "
            f'In a copy of the mcmckit repository, run: pip install ".[{extra}]"'
        ) from error
