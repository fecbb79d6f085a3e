"""What the distributions of spike counts share: trials, units, and the history filter.

A count is Poisson with mean rate × exposure. The exposure is the bin's width times
exp(Σ history[j] × count[t - 1 - j]), so it does not depend on the hidden path, and is an ordinary expression.
"""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions, structure
from mcmckit.graph.distributions.domains import NonNegative, Real
from mcmckit.graph.distributions.sequences import Sequences, require_shape, rows_of
from mcmckit.graph.expression import Expr, Operand, constant
from mcmckit.graph.restrict import alike_rows
from mcmckit.graph.supports import Integers
from mcmckit.latent.likelihood import Arguments
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array, IntVector, Matrix, Shape, Vector
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.memory import require_memory
from mcmckit.recordings.counts import check_bin_width, lagged_counts

HIGHEST_RATE = 1e4
"""Simulated rates stop here, since a history filter that excites the cell can run away."""


class CountArguments(Arguments):
    exposure: Matrix
    """(unit, bin), with no rows where there is no history filter."""


class Counts(Record):
    """The data, for a kernel. Matrices are (unit, bin), with the trials end to end."""

    counts: Matrix
    starts: IntVector
    bin_width: float
    filtered: bool
    exposure: Matrix
    """The arguments' own, or without a filter one row that all units share."""
    by_exposure: Matrix
    """The exposure's gradient: minus each bin's rate, averaged over the hidden paths."""
    log_factorials: Vector


@kernel
def exposure_of(data: Counts, unit: int) -> Vector:
    return data.exposure[unit if data.filtered else 0]


@kernel
def shared_terms(data: Counts, t: int) -> float:
    """The part of a bin's log likelihood that no rate enters. The kernels leave it out, but for particles' weights."""
    total = -data.log_factorials[t]
    for unit in range(len(data.counts)):
        total += data.counts[unit, t] * np.log(exposure_of(data, unit)[t])
    return total


class SpikeCounts(Sequences):
    """Poisson counts (bin,) or (bin, unit), whose rates follow one hidden path in each trial.

    A subclass gives the `compiled` likelihood without the terms that no rate enters, and the paths and their rates.
    """

    only_observed: ClassVar[bool] = True
    per_unit: ClassVar[tuple[str, ...]]
    """The arguments that may differ between units. The others may differ only between trials."""
    support = Integers(0)

    bin_width: float
    history: Real = None
    before: Any = None

    def __post_init__(self) -> None:
        check_bin_width(self.bin_width)
        self.before = None if self.before is None else as_array("before", self.before)
        super().__post_init__()

    def prior_path(self, shape: Shape, rng: np.random.Generator) -> Array:
        """A draw of the hidden state in each bin, for known arguments."""
        raise NotImplementedError

    def rates(self, path: Array, shape: Shape) -> Array:
        """The rates (bin, unit) along a path, in spikes/s, before any history filter, for known arguments."""
        raise NotImplementedError

    def states(self, path: Array) -> Array:
        """Along a path: 1 after a step up or at the bound, -1 after a step down, and otherwise 0."""
        return (path == 1).astype(int)

    def with_paths(self, x: Expr) -> tuple[Any, dict[str, Expr]]:
        """A `Process`, whose `model` is the joint likelihood of the counts and its paths; and that one's arguments."""
        raise NotImplementedError

    def process(self, y: Operand) -> Any:
        """The hidden paths' process for some counts, for known arguments."""
        process, arguments = self.with_paths(self._value(y))
        process.model.at(self.known(arguments))
        return process

    @property
    def trial_arguments(self) -> list[str]:
        return [name for name in self.domains if name != "history"]

    def check_shapes(self, shape: Shape) -> None:
        trials, units = len(self.starts(shape)) - 1, shape[1:]
        if len(units) > 1:
            raise ValueError(f"Spike counts are (bin,) or (bin, unit), with the trials end to end, not {shape}.")
        if self.lengths is None and units and units[0] > 1:
            raise ValueError(
                f"Counts of shape {shape} could be several trials, or one trial of several units. For the first, give "
                f"counts.ravel() and lengths=[{shape[1]}] * {shape[0]}; for the second, lengths=[{shape[0]}]."
            )
        for name in self.trial_arguments:
            allowed: dict[str, Shape] = {"a scalar": (), "(trial,)": (trials,)}
            if units and name in self.per_unit:
                allowed = {
                    "a scalar": (),
                    "(unit,)": units,
                    "(trial, 1)": (trials, 1),
                    "(trial, unit)": (trials, *units),
                }
            require_shape(self, name, allowed)
        if self.history is not None:
            lags = self.history.shape[-1:] or (1,)
            require_shape(self, "history", {"(lag,)": lags, "(unit, lag)": (*units, *lags)})
        if self.before is not None and self.before.shape[:1] + self.before.shape[2:] != (trials, *units):
            raise ValueError(
                f"before must have one row for each trial, like the data's, not shape {self.before.shape}."
            )

    def for_trials(self, name: str, shape: Shape) -> Expr:
        """An argument as an array (trial, unit), or (trial,) if units share it."""
        trials, argument = len(self.starts(shape)) - 1, getattr(self, name)
        if name not in self.per_unit:
            return structure.broadcast(argument, (trials,))
        return structure.broadcast(argument, (trials, *shape[1:])).reshape(trials, -1)

    def grouped(self, names: list[str], shape: Shape) -> tuple[dict[str, Expr], Array]:
        """Some arguments for each group of trials that share them, and each trial's group. Tables are made by group."""
        arguments = [self.for_trials(name, shape) for name in names]
        first, group = alike_rows(arguments)
        return {name: rows_of(argument, first) for name, argument in zip(names, arguments)}, group

    def bin_trials(self, shape: Shape) -> Array:
        """Each bin's trial."""
        lengths = np.diff(self.starts(shape))
        return np.repeat(np.arange(len(lengths)), lengths)

    def during(self, sequences: Array, times: Array, shape: Shape) -> Self:
        part = copy.copy(self)
        for name in self.trial_arguments:
            rows = rows_of(self.for_trials(name, shape), sequences)
            setattr(part, name, rows if shape[1:] else rows.ravel())
        part.before = None if self.before is None else self.before[sequences]
        return part

    def _lagged(self, counts: Array) -> Array:
        """The earlier counts (unit, bin, lag), for counts (bin, unit)."""
        lags, starts = self.history.shape[-1], self.starts(counts.shape)
        require_memory(32.0 * counts.size * lags, "The history filter")
        before = np.zeros((len(starts) - 1, 0)) if self.before is None else self.before
        before = before.reshape(*before.shape[:2], counts.shape[1])
        return np.stack([lagged_counts(counts, starts, before, lag + 1).T for lag in range(lags)], axis=-1)

    def _filters(self, units: int) -> Expr:
        return structure.broadcast(self.history, (units, self.history.shape[-1]))

    def exposure(self, x: Expr) -> Expr:
        """The argument of that name in `CountArguments`."""
        if self.history is None:
            return constant(np.zeros((0, len(x))))
        lagged = self._lagged(_matrix(x))
        drives = [past @ weights for past, weights in zip(lagged, self._filters(len(lagged)))]
        return ops.exp(functions.stack(drives) + np.log(self.bin_width))

    def shared_terms(self, x: Expr) -> Expr:
        """Each trial's Σ count × log(exposure) - log(count!)."""
        counts, firsts = _matrix(x), self.starts(x.shape)[:-1]
        result = constant(np.add.reduceat((counts * np.log(self.bin_width) - gammaln(counts + 1)).sum(axis=1), firsts))
        if self.history is None:
            return result
        pairs = np.add.reduceat(self._lagged(counts) * counts.T[..., None], firsts, axis=1)
        return result + np.hstack(list(pairs)) @ self._filters(len(pairs)).ravel()

    def formula(self, x: Expr) -> Expr:
        return super().formula(x) + self.shared_terms(x)

    def data_for(self, x: Expr, fields: dict[str, Any]) -> Counts:
        """The record of the counts, for a likelihood with these fields."""
        counts, filtered = _matrix(x).T, self.history is not None
        return Counts(
            counts=counts,
            starts=self.starts(x.shape),
            bin_width=self.bin_width,
            filtered=filtered,
            exposure=fields["given"].exposure if filtered else np.full((1, len(x)), self.bin_width),
            by_exposure=fields["slope"].exposure,
            log_factorials=gammaln(counts + 1).sum(axis=0),
        )

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        self._value(Expr(shape))
        rates = self.rates(self.prior_path(shape, rng), shape)
        if self.history is None:
            return rng.poisson(np.minimum(rates, HIGHEST_RATE) * self.bin_width).reshape(shape)
        counts, starts, weights = np.zeros(rates.shape, int), self.starts(shape), self._filters(rates.shape[1]).value
        recent, lengths = self._lagged(counts)[:, starts[:-1]].swapaxes(0, 1), np.diff(starts)
        for time in range(lengths.max()):
            running = lengths > time
            bins, factor = starts[:-1][running] + time, np.exp(np.minimum((recent * weights).sum(axis=-1), 50))
            counts[bins] = rng.poisson(np.minimum(rates[bins] * factor[running], HIGHEST_RATE) * self.bin_width)
            recent = np.roll(recent, 1, axis=-1)
            recent[running, :, 0] = counts[bins]
        return counts.reshape(shape)


class SteadyCounts(SpikeCounts):
    """Spike counts whose rate does not change within a trial."""

    per_unit: ClassVar[tuple[str, ...]] = ("rate",)
    rate: NonNegative

    def formula(self, x: Expr) -> Expr:
        counts, starts, rate = _matrix(x), self.starts(x.shape), self.for_trials("rate", x.shape)
        time = constant(np.diff(starts)[:, None] * self.bin_width)
        if self.history is not None:
            cells = np.add.outer(np.arange(counts.shape[1]), counts.shape[1] * self.bin_trials(x.shape))
            time = structure.Scatter(cells.ravel(), rate.shape)(self.exposure(x))
        each = ops.xlogy(np.add.reduceat(counts, starts[:-1]), rate) - rate * time
        return each.sum(axis=1) + self.shared_terms(x)

    def prior_path(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.zeros(shape[0])

    def draw_path(self, y: Operand, rng: np.random.Generator) -> Array:
        return np.zeros(len(self._value(y)))

    def rates(self, path: Array, shape: Shape) -> Array:
        return self.for_trials("rate", shape).value[self.bin_trials(shape)]


def _matrix(x: Expr) -> Array:
    """Known counts as (bin, unit)."""
    return x.value.reshape(len(x), -1)
