"""The disk cache of compiled kernels.

Numba's own cache looks only at the file that defines a function, so it misses an edit to a callee in
another file. This one is stamped with every kernel module that the function's module imports.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

PACKAGE = Path(__file__).parent.parent
IMPORT = re.compile(r"^from mcmckit\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Machine code has kernels, record layouts and enumerations built into it.
KERNEL_MODULE = re.compile(r"numerics\.(jit|record) import|IntEnum")

compiled: list[str] = []
"""The kernels that this process had to compile, in order."""


@functools.cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.is_file() else ""


@functools.cache
def _imported_kernel_modules(path: Path) -> list[Path]:
    found = []
    for module, names in IMPORT.findall(_source(path)):
        base = PACKAGE.joinpath(*module.split("."))
        found += [base / f"{name}.py" for name in re.findall(r"\w+", names)] if base.is_dir() else []
        found.append(base.with_suffix(".py"))
    return [p for p in found if p.parent.name == "numerics" or KERNEL_MODULE.search(_source(p))]


@functools.cache
def source_stamp(path: Path) -> str:
    """A hash of a module and of all the kernel modules that it imports, directly or not."""
    seen, pending = {path}, [path]
    while pending:
        fresh = set(_imported_kernel_modules(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return hashlib.sha256("".join(_source(p) for p in sorted(seen)).encode()).hexdigest()


def _note_compilation(name: str) -> None:
    if not compiled:
        print("mcmckit: compiling the kernels that this job needs (once after installing)...", file=sys.stderr)
    compiled.append(name)


class _FilePerSignature(caching.IndexDataCacheFile):
    """With no shared index to update, processes that compile at the same time can't cross their entries."""

    def _path(self, key: Any) -> str:
        digest = hashlib.sha256(repr((numba.__version__, key[:2])).encode()).hexdigest()[:16]
        return self._data_path(self._data_name_pattern.replace("{number:d}", digest))

    def save(self, key: Any, data: Any) -> None:
        # A full disk costs the next process a compilation; it need not stop this one.
        with contextlib.suppress(OSError), self._open_for_write(self._path(key)) as file:
            file.write(self._source_stamp.encode() + self._dump(data))

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError), open(self._path(key), "rb") as file:
            if file.read(len(self._source_stamp)) == self._source_stamp.encode():
                return pickle.load(file)
        return None


class _DiskCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = source_stamp(Path(function.__code__.co_filename))
        self._cache_file = _FilePerSignature(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        result = super().load_overload(signature, context)
        if result is None:
            _note_compilation(self._py_func.__qualname__)
        return result


class _NoCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = function.__qualname__

    def load_overload(self, signature: Any, context: Any) -> None:
        _note_compilation(self.name)


def cache_for(function: Callable[..., Any]) -> Any:
    """The cache for one of the package's kernels: on disk, unless there is nowhere to write."""
    try:
        return _DiskCache(function)
    except RuntimeError:
        return _NoCache(function)
