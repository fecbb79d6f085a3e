"""Checking a GLM's data: its design, its runs, and which scans the likelihood scores."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array

SMALLEST_SINGULAR_VALUE = 1e-7
"""Of a design whose columns have length 1. Below this, the rounding of single-precision data decides the weights."""
OWN_TO_A_RUN = re.compile(r"(constant|intercept|(drift|cosine)_?\d*)$", re.IGNORECASE)


def numbers(values: Any, name: str) -> Array:
    """An array of real numbers, with NaN where it is masked. It is not copied if it is one already."""
    array = as_array(name, values, dtype=None, masked_as_nan=True, copy=False)
    return array if array.dtype.kind in "fiu" else as_array(name, array)


def named_design(X: Any, columns: Sequence[str] | None, name: str = "X") -> tuple[Array, list[str]]:
    """A matrix (scans, columns), and its columns' names: those given, a table's own, or their numbers."""
    design = np.array(numbers(X, name), float)
    design = design[:, None] if design.ndim == 1 else design
    if design.ndim != 2 or design.size == 0:
        raise ValueError(
            f"{name} must have one row per scan and one column per regressor, not the shape {design.shape}."
        )
    names = [str(one) for one in (getattr(X, "columns", range(design.shape[1])) if columns is None else columns)]
    if len(names) != design.shape[1]:
        raise ValueError(f"{name} has {design.shape[1]} columns, but there are {len(names)} names for them.")
    if repeated := sorted({one for one in names if names.count(one) > 1}):
        raise ValueError(f"{name} has more than one column named {repeated[0]!r}. Give each its own name.")
    return design, names


def is_list_of_runs(X: Any) -> bool:
    """Whether this is a design for each run, rather than the rows of one design."""
    return isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2


def join_designs(designs: Sequence[Any], shared: Sequence[str] | None = None) -> tuple[Array, list[str], Array]:
    """One design for several runs, with its columns' names and each scan's run.

    Columns are matched by name, and are zero in a run that lacks them. A column that is not `shared` gets a
    weight for each run. By default all are shared except baselines and drifts.
    """
    parts = [named_design(design, None, f"The design of run {run + 1}") for run, design in enumerate(designs)]
    runs = np.repeat(np.arange(len(parts)), [len(design) for design, _ in parts])
    if unknown := set(shared or ()) - {name for _, names in parts for name in names}:
        raise ValueError(f"shared names {sorted(unknown)}, which no run's design has.")
    if not all(hasattr(design, "columns") for design in designs) and len({tuple(names) for _, names in parts}) > 1:
        raise ValueError("The runs' designs have different columns, so give each as a table with named columns.")
    common: dict[str, Array] = {}
    own: dict[str, Array] = {}
    for run, (design, names) in enumerate(parts):
        for name, values in zip(names, design.T):
            baseline = OWN_TO_A_RUN.match(name) or (values[0] != 0 and (values == values[0]).all())
            is_shared = len(parts) == 1 or (not baseline if shared is None else name in shared)
            group, label = (common, name) if is_shared else (own, f"{name}_run{run + 1}")
            group.setdefault(label, np.zeros(len(runs)))[runs == run] = values
    if len(parts) > 1:
        from mcmckit.io.labels import warn_of_lookalikes

        warn_of_lookalikes(common, "The design of the runs")
    return np.column_stack([*common.values(), *own.values()]), [*common, *own], runs


def join_series(y: Any, runs: Array) -> Array:
    """The runs' data end to end."""
    lengths = np.bincount(runs)
    if not isinstance(y, list | tuple) or len(y) != len(lengths):
        raise ValueError(f"X is a list of {len(lengths)} designs, so y must be a list with the data of each run.")
    parts = [numbers(part, f"y of run {run + 1}") for run, part in enumerate(y)]
    for run, (part, length) in enumerate(zip(parts, lengths)):
        if part.shape != (expected := (int(length), *parts[0].shape[1:])):
            raise ValueError(f"y of run {run + 1} has shape {part.shape}; its design and run 1 call for {expected}.")
    return np.concatenate(parts)


def run_numbers(runs: Any, scans: int) -> Array:
    """Each scan's run, counted from 0. A new run begins wherever the label changes."""
    if runs is None:
        return np.zeros(scans, int)
    labels = as_array("runs", runs, dtype=None)
    if labels.shape != (scans,) or (labels != labels).any():
        raise ValueError(f"runs must have a label for each of the {scans} scans, such as np.repeat([1, 2], lengths).")
    return np.concatenate([[0], np.cumsum(labels[1:] != labels[:-1])])


def censored_mask(censored: Any, scans: int) -> Array:
    """Which scans are left out, from a mask or from their numbers."""
    chosen, mask = numbers([] if censored is None else censored, "censored"), np.zeros(scans, bool)
    if chosen.shape == (scans,) and np.isin(chosen, (0, 1)).all():
        return chosen.astype(bool)
    if np.asarray(censored).dtype == bool or chosen.ndim > 1 or not np.isin(chosen, np.arange(scans)).all():
        raise ValueError(f"censored must be a mask over the {scans} scans, or scan numbers from 0 to {scans - 1}.")
    mask[chosen.astype(int)] = True
    return mask


def scored_mask(runs: Array, censored: Array, lead_in: int) -> Array:
    """The scans that, with the `lead_in` before them, are uncensored and within one run."""
    scored = ~censored
    scored[:lead_in] = False
    for lag in range(1, min(lead_in, len(runs)) + 1):
        scored[lag:] &= ~censored[:-lag] & (runs[lag:] == runs[:-lag])
    return scored


def check_design(design: Array, names: list[str], censored: Array) -> None:
    """Refuse a design that has gaps, or whose weights the data could not tell apart."""
    if (bad := np.argwhere(~np.isfinite(design) & ~censored[:, None])).size:
        scan, column = bad[0]
        raise ValueError(f"Column {names[column]!r} of the design is not finite at scan {scan}. Fill or censor it.")
    kept = design[~censored]
    lengths = np.linalg.norm(kept, axis=0)
    if (lengths == 0).any():
        empty = [name for name, length in zip(names, lengths) if length == 0]
        raise ValueError(f"The design is rank-deficient: {empty} are zero in every uncensored scan. Drop them.")
    _, values, directions = np.linalg.svd(kept / lengths, full_matrices=False)
    if (null := abs(directions[values < SMALLEST_SINGULAR_VALUE])).size:
        involved = [name for name, share in zip(names, null.max(axis=0)) if share > 1e-3]
        raise ValueError(
            f"The design is rank-deficient (rank {len(names) - len(null)}, with {len(names)} columns): {involved} are "
            f"linearly dependent, so their weights can't be told apart. Drop {len(null)} of them."
        )


def orders_of(order: Any) -> list[int]:
    """The AR orders to try, from one or several."""
    orders = np.unique(list(order) if isinstance(order, set) else order)
    if orders.dtype.kind not in "iu" or orders.size == 0 or orders[0] < 0:
        raise ValueError(f"order must be a whole number from 0, or several to choose among, not {order!r}.")
    return orders.tolist()


def usable_voxels(y: Array, runs: Array, censored: Array) -> Array:
    """Which voxels are finite, and vary within every run. One outside a run's field of view does not."""
    usable = np.ones(y.shape[1], bool)
    for run in np.unique(runs[~censored]):
        rows, kept = y[slice(*np.searchsorted(runs, [run, run + 1]))], ~censored[runs == run, None]
        rows = rows if rows.dtype.kind == "f" else rows.astype(float)
        with np.errstate(invalid="ignore"):
            reach = rows.max(axis=0, where=kept, initial=-np.inf) - rows.min(axis=0, where=kept, initial=np.inf)
        usable &= np.isfinite(reach) & (reach > 0)
    return usable


def to_percent(y: Array, runs: Array, censored: Array) -> None:
    """In place, express each run of each voxel as a percentage of its mean. One with no baseline is blanked."""
    usable = usable_voxels(y, runs, censored)
    for run in np.unique(runs[~censored]):
        rows = y[slice(*np.searchsorted(runs, [run, run + 1]))]
        kept = ~censored[runs == run, None]
        with np.errstate(invalid="ignore"):
            mean = rows.mean(axis=0, where=kept, dtype=float)
            # A series that was centred has a mean that is tiny beside its swings below zero, and of either sign.
            centred = usable & (mean <= -0.2 * rows.min(axis=0, where=kept, initial=0))
        if centred.sum() > 0.1 * usable.sum():
            raise ValueError(
                f"{centred.sum():,} series have a mean near 0 or below it, so a percentage of it means nothing."
            )
        rows *= 100 / np.where(usable & ~centred, mean, np.nan)
