"""Optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module that only one of the package's extras installs, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, from mcmckit's {extra!r} extra. Run: pip install {package}\n"
            f'Or, in a copy of the mcmckit repository, run: pip install ".[{extra}]"'
        ) from error
