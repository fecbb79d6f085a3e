"""Groups of named arrays, and a header, to and from a netCDF file that ArviZ can open.

The file holds numbers and text only. Reading one runs nothing.
"""

import contextlib
import errno
import io
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from mcmckit.numerics.arrays import Array

FORMAT_VERSION = 2
SAMPLE_AXES = ("chain", "draw")
"""ArviZ finds these axes by name, so no array may take the name of either."""
UNFIT_FOR_TEXT = re.compile("[\x00\ud800-\udfff]")
UNFIT_FOR_NAMES = re.compile("[%/\x00\ud800-\udfff]|^[.]$|^_(?=nc4_non_coord_)")
"""HDF5 ends text at a zero byte, takes only valid Unicode, and reads a slash or a lone dot in a name as a path."""


class Variable(NamedTuple):
    """An array, with a name for each axis and, for some of them, labels."""

    values: Array
    axes: Mapping[str, list[str] | None]


Groups = dict[str, dict[str, Variable]]


def unlabelled(name: str, values: Array, *leading: str) -> Variable:
    """A variable whose axes, after the leading ones, are named as ArviZ would name them."""
    names = [*leading, *(f"{name}_dim_{k}" for k in range(np.ndim(values) - len(leading)))]
    return Variable(np.asarray(values), dict.fromkeys(names))


class Axis(NamedTuple):
    length: int
    labels: list[str] | None

    @property
    def coordinates(self) -> Array:
        return np.arange(self.length) if self.labels is None else np.array(self.labels, object)


def escape(name: str) -> str:
    """A name with each character that HDF5 can't take written as in a URL. The empty name is a lone %."""
    codes = UNFIT_FOR_NAMES.sub(lambda found: "%" + found[0].encode(errors="surrogatepass").hex("%").upper(), name)
    return codes or "%"


def _unescape(name: str) -> str:
    return "" if name == "%" else unquote(name, errors="surrogatepass")


def with_distinct_axes(
    variables: Mapping[str, Variable], spell: Callable[[str], str]
) -> tuple[dict[str, tuple[list[str], Array]], dict[str, Axis]]:
    """Each array with the names of its axes, and each axis, with all names written as `spell` writes them.

    In netCDF and xarray a name means one thing in a group. So an axis gains "_dim" for as long as its name is
    that of an array, or of an axis with other labels. An array called chain or draw has its first letter
    written as in a URL.
    """
    arrays: dict[str, tuple[list[str], Array]] = {}
    axes: dict[str, Axis] = {}
    written = {name: f"%{ord(name[0]):X}{name[1:]}" if name in SAMPLE_AXES else spell(name) for name in variables}
    taken = set(written.values())
    for name, variable in variables.items():
        own: list[str] = []
        for (title, labels), length in zip(variable.axes.items(), variable.values.shape):
            axis = Axis(length, None if labels is None else list(map(str, labels)))
            while spell(title) in taken or spell(title) in own or axes.setdefault(spell(title), axis) != axis:
                title += "_dim"
            own.append(spell(title))
        arrays[written[name]] = own, variable.values
    return arrays, axes


def folder_path(name: str, path: str | os.PathLike[str]) -> Path:
    """The folder that an argument names. It need not exist yet, but no file may stand in its way."""
    # An unset shell variable gives an empty name, which `Path` reads as the working folder.
    if not os.fspath(path):
        raise ValueError(f"{name} is empty. For the working folder, give a dot.")
    for part in (Path(path), *Path(path).parents):
        if os.path.lexists(part) and not os.path.isdir(part):
            raise ValueError(f"{name} must be a folder, but {part} is a file. Choose another name.")
    return Path(path)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only once it has been written in full."""
    path = Path(path)
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, f"Could not write {path}: it is a folder. Name a file in it.")
    # The end of the name tells some writers the format. All of it might be too long, with the prefix.
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name[-60:]}")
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


def _add_array(group: Any, name: str, axes: list[str], values: Array) -> None:
    import h5py

    if values.dtype.kind in "OU" and UNFIT_FOR_TEXT.search("".join(map(str, values.flat))):
        quoted = np.vectorize(lambda text: quote(text, errors="surrogatepass"), otypes=[object])(values)
        group.create_variable(name, axes, h5py.string_dtype(), quoted).attrs["escaped"] = 1
    elif values.dtype.kind in "OU":
        group.create_variable(name, axes, h5py.string_dtype(), values.astype(object))
    elif values.dtype == bool:
        # netCDF has no booleans. This attribute is how xarray marks them.
        group.create_variable(name, axes, data=values.astype(np.int8)).attrs["dtype"] = "bool"
    else:
        group.create_variable(name, axes, data=values)


def _read_array(variable: Any) -> Array:
    values = np.asarray(variable[...])
    if values.dtype.kind in "OS":
        text = np.vectorize(bytes.decode, otypes=[object])(values)
        return np.vectorize(_unescape, otypes=[object])(text) if "escaped" in variable.attrs else text
    return values.astype(bool) if variable.attrs.get("dtype") == "bool" else values


def _read_variable(group: Any, variable: Any) -> Variable:
    axes: dict[str, list[str] | None] = {}
    for axis in variable.dimensions:
        labels = _read_array(group.variables[axis]) if axis in group.variables else np.empty(0)
        axes[_unescape(axis)] = list(map(str, labels)) if labels.dtype == object else None
    return Variable(_read_array(variable), axes)


def write(path: str | os.PathLike[str], groups: Groups, header: dict[str, Any]) -> None:
    """Write a file, whole or not at all."""
    import h5netcdf

    # HDF5 does not survive a failed write, so it writes to memory, and the disk sees plain bytes.
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        file.attrs.update(mcmckit_format=FORMAT_VERSION, mcmckit=json.dumps(header, default=lambda x: x.tolist()))
        for title, variables in groups.items():
            group = file.create_group(title) if variables else file
            arrays, axes = with_distinct_axes(variables, escape)
            for name, axis in axes.items():
                group.dimensions[name] = axis.length
                if axis.labels is not None or name in SAMPLE_AXES:
                    _add_array(group, name, [name], axis.coordinates)
            for name, (own_axes, values) in arrays.items():
                _add_array(group, name, own_axes, values)
    with replacing(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def read(path: str | os.PathLike[str]) -> tuple[Groups, dict[str, Any]]:
    """The variables of each group, and the header, to which the version is added as "format"."""
    import h5netcdf

    with open(path, "rb") as source:
        try:
            with h5netcdf.File(source, "r") as file:
                attributes = dict(file.attrs)
                groups = {
                    title: {
                        _unescape(name): _read_variable(group, variable)
                        for name, variable in group.variables.items()
                        if name not in group.dimensions
                    }
                    for title, group in file.groups.items()
                }
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, cut short, or not a netCDF file: {error}.") from None
    if "mcmckit_format" not in attributes:
        raise ValueError(f"{path} is not a fit that mcmckit saved.")
    if (version := attributes["mcmckit_format"]) > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this mcmckit reads up to {FORMAT_VERSION}: upgrade it.")
    return groups, json.loads(attributes["mcmckit"]) | {"format": int(version)}
