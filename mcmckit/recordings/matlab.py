"""Binned spikes from the MATLAB struct `timeSeries` of Latimer et al. (2015) and Zoltowski et al. (2019).

The fields mean what they mean in those authors' program, StepRampMCMC.

    y             counts (bin, unit), with the trials end to end
    trialIndex    each trial's first and last bin, counted from 1; it overrules trialStart
    trialStart    each trial's first bin; a trial runs up to the next
    trCoh         each trial's condition
    delta_t       the bin width, in seconds
    SpikeHistory  counts (trial, bin) just before each trial, the latest last
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.recordings.counts import check_bin_width, checked_counts
from mcmckit.recordings.seconds import as_meant
from mcmckit.recordings.source import Source, require_room, with_plain_cells

NOT_COLUMNS = ("y", "trialIndex", "trialStart", "delta_t", "SpikeHistory", "timeAfterDotsOn")


def from_matlab(path: Path) -> Source:
    """Every other field with an entry for each trial, such as `choice`, becomes a column of the trials."""
    fields = _struct(path)
    width = _bin_width(fields["delta_t"], path)
    y = fields["y"].toarray() if hasattr(fields["y"], "toarray") else fields["y"]
    counts = checked_counts(np.atleast_1d(np.squeeze(y)), f"{path}: y")
    first, lengths = _trial_bins(fields, len(counts), path)
    history = _history(fields.get("SpikeHistory", []), len(first), counts.shape[1], path)

    total = np.append(0, np.cumsum(counts.sum(axis=1)))
    require_room((total[first + lengths] - total[first]).sum(dtype=float) + history.sum(), path)
    require_memory(32.0 * lengths.sum() * counts.shape[1], f"{path}: the trials' {lengths.sum():,} bins")
    bin_trial = np.repeat(np.arange(len(first)), lengths)
    bin_number = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    rows, unit = _each_spike(counts[first[bin_trial] + bin_number])
    early_trial, early_bin, early_unit = _each_spike(history)
    bins = np.append(bin_number[rows], early_bin - history.shape[1])

    table = _trial_table(fields, len(first), path).assign(stop_time=lengths * width)
    names = [path.stem] if counts.shape[1] == 1 else [str(k + 1) for k in range(counts.shape[1])]
    return Source(
        time=(bins + 0.5) * width,
        unit=np.append(unit, early_unit),
        trial=np.append(bin_trial[rows], early_trial),
        units=pd.DataFrame(index=names),
        table=table,
        resolution=width,
        history=history.shape[1] * width,
    )


def _bin_width(given: Any, path: Path) -> float:
    widths = np.unique(as_array(f"{path}: delta_t", given))
    if len(widths) != 1:
        raise ValueError(f"{path}: delta_t must be one number, the bin width in seconds.")
    check_bin_width(widths[0])
    # SciPy hands over a lone single-precision number as a double.
    single = widths.astype(np.float32)
    return float(as_meant(single if single == widths else widths)[0])


def _each_spike(counts: Array) -> list[Array]:
    """For each axis, the position of every spike."""
    return [np.repeat(index, counts[counts > 0]) for index in np.nonzero(counts)]


def _trial_bins(fields: dict[str, Any], bins: int, path: Path) -> tuple[Array, Array]:
    """Each trial's first row of y, counted from 0, and its number of rows."""
    if "trialIndex" in fields:
        index = np.atleast_2d(as_array(f"{path}: trialIndex", fields["trialIndex"]))
        if index.shape[1:] != (2,):
            raise ValueError(f"{path}: trialIndex has shape {index.shape}, but needs a first and last bin in each row.")
        first, last = index.T
        rule = f"trialIndex must hold each trial's first and last bin, as whole numbers from 1 to {bins}"
    else:
        first = as_array(f"{path}: trialStart", fields["trialStart"]).ravel()
        last = np.append(first[1:] - 1, bins)[: len(first)]
        rule = f"trialStart must be whole numbers that rise from 1 to at most {bins}"
    valid = (first >= 1) & (first <= last + 1) & (last <= bins) & (first == np.floor(first)) & (last == np.floor(last))
    if not (valid.size and valid.all()):
        raise ValueError(f"{path}: {rule}." + (f" See trial {valid.argmin() + 1}." if valid.size else ""))
    return first.astype(np.int64) - 1, (last - first + 1).astype(np.int64)


def _history(given: Any, trials: int, units: int, path: Path) -> Array:
    """The counts (trial, bin, unit) before the trials."""
    values = np.squeeze(as_array(f"{path}: SpikeHistory", given))
    # Reading drops the axes of length one, so the shapes are compared without them.
    shape = (trials, values.size // (trials * units), units)
    stacked = (trials * shape[1], units)
    if values.size and values.shape not in [tuple(n for n in form if n != 1) for form in (shape, stacked)]:
        raise ValueError(
            f"{path}: SpikeHistory has shape {values.shape}, but needs a row for each of the {trials} trials"
            + (f", and a last axis for the {units} units." if units > 1 else ".")
        )
    return checked_counts(values.reshape(stacked), f"{path}: SpikeHistory").reshape(shape)


def _trial_table(fields: dict[str, Any], trials: int, path: Path) -> pd.DataFrame:
    table: dict[str, Any] = {"trial": np.arange(trials) + 1}
    for name, field in fields.items():
        if name in NOT_COLUMNS or not isinstance(field, np.ndarray | int | float | str):
            continue
        values = np.atleast_1d(np.squeeze(field))
        if len(values) == trials:
            # An empty cell of a cell array is a missing value.
            table[name] = [cell if np.size(cell) else None for cell in values]
        elif name in ("trCoh", "choice"):
            raise ValueError(f"{path}: {name} has {len(values)} entries, but there are {trials} trials.")
    return with_plain_cells(pd.DataFrame(table))


def _struct(path: Path) -> dict[str, Any]:
    """The fields of `timeSeries`, of the only struct with a `y`, or else the file's own variables."""
    variables = _hdf5_variables(path) if h5py.is_hdf5(path) else _older_variables(path)
    structs = [value for value in variables.values() if isinstance(value, dict) and "y" in value]
    fields = variables.get("timeSeries", structs[0] if len(structs) == 1 else variables)
    names = [name for name in (fields if isinstance(fields, dict) else variables) if name[0] not in "_#"]
    if not ({"y", "trCoh", "delta_t"} <= set(names) and {"trialIndex", "trialStart"} & set(names)):
        raise ValueError(
            f"{path} needs one struct timeSeries with y, trialStart or trialIndex, trCoh and delta_t. It has {names}."
        )
    return {name: fields[name] for name in names}


def _older_variables(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with path.open("rb") as stream:
        try:
            return dict(loadmat(stream, simplify_cells=True, mat_dtype=True))
        except (MatReadError, ValueError, OSError, IndexError, TypeError, NotImplementedError) as error:
            raise ValueError(f"{path} is damaged, or not a MATLAB file: {error}.") from None


def _hdf5_variables(path: Path) -> dict[str, Any]:
    """Version 7.3 is HDF5, with the axes reversed, text as UTF-16, and a cell array as references."""

    def value(item: Any, depth: int) -> Any:
        if isinstance(item, h5py.Group):
            return {name: value(item[name], depth - 1) for name in item if name[0] != "#"} if depth > 0 else {}
        require_memory(32.0 * item.size, f"{path}: {item.name}")
        if item.attrs.get("MATLAB_empty"):
            return np.zeros(0)
        array = np.asarray(item[()]).T
        if item.attrs.get("MATLAB_class") in (b"char", "char"):
            return np.squeeze([row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in array])
        if h5py.check_ref_dtype(item.dtype) and depth >= 0:
            cells = np.empty(array.size, object)
            cells[:] = [np.squeeze(value(item.file[reference], -1))[()] for reference in array.ravel()]
            return cells.reshape(array.shape)
        return array.astype(bool) if item.attrs.get("MATLAB_class") in (b"logical", "logical") else array

    try:
        with h5py.File(path) as file:
            return {"timeSeries": value(file["timeSeries"], 1)} if "timeSeries" in file else value(file, 2)
    except (OSError, KeyError) as error:
        raise ValueError(f"{path} is damaged, or not a MATLAB file: {error}.") from None
