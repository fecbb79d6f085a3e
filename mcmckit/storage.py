"""Groups of named arrays, and a header, to and from a netCDF file that ArviZ can open.

The file holds numbers and text only. Reading one runs nothing.
"""

import contextlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from mcmckit.numerics.arrays import Array

FORMAT_VERSION = 1


class Variable(NamedTuple):
    """An array, with a name for each axis and, for some of them, labels."""

    values: Array
    axes: Mapping[str, list[str] | None]


Groups = dict[str, dict[str, Variable]]


def unlabelled(name: str, values: Array, *leading: str) -> Variable:
    """A variable whose axes, after the leading ones, are named as ArviZ would name them."""
    names = [*leading, *(f"{name}_dim_{k}" for k in range(np.ndim(values) - len(leading)))]
    return Variable(np.asarray(values), dict.fromkeys(names))


def _escape(name: str) -> str:
    """HDF5 reads a slash in a name as a path."""
    return name.replace("%", "%25").replace("/", "%2F")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only once it has been written in full."""
    path = Path(path)
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield scratch
        with open(scratch, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, path)
    except OSError as error:
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write(path: str | os.PathLike[str], groups: Groups, header: dict[str, Any]) -> None:
    """Write a file, whole or not at all."""
    import io

    import xarray

    datasets = {"/": xarray.Dataset(attrs={"mcmckit_format": FORMAT_VERSION, "mcmckit": json.dumps(header)})}
    for group, variables in groups.items():
        arrays, coordinates = {}, {}
        for name, (values, axes) in variables.items():
            # An axis can't share its name with an array.
            names = [_escape(f"{axis}_dim" if axis in variables else axis) for axis in axes]
            arrays[_escape(name)] = names, values
            for axis, labels, length in zip(names, axes.values(), values.shape):
                if labels is not None or axis in ("chain", "draw"):
                    coordinates[axis] = np.arange(length) if labels is None else list(labels)
        if arrays:
            datasets[group] = xarray.Dataset(arrays, coordinates)
    # HDF5 does not survive a failed write, so it writes to memory, and the disk sees plain bytes.
    image = io.BytesIO()
    xarray.DataTree.from_dict(datasets).to_netcdf(image, engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def read(path: str | os.PathLike[str]) -> tuple[dict[str, dict[str, Array]], dict[str, Any]]:
    """The arrays of each group, and the header."""
    import xarray

    with open(path, "rb") as file:
        try:
            with xarray.open_datatree(file, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
                attributes = dict(tree.attrs)
                groups = {
                    group: {unquote(str(name)): array.values for name, array in node.data_vars.items()}
                    for group, node in tree.children.items()
                }
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, cut short, or not a netCDF file: {error}") from None
    if "mcmckit_format" not in attributes:
        raise ValueError(f"{path} is not a fit that mcmckit saved.")
    if (version := attributes["mcmckit_format"]) > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this mcmckit reads up to {FORMAT_VERSION}: upgrade it.")
    return groups, json.loads(attributes["mcmckit"])
