"""Redrawing counts to suit new values of the parameters, with a chance that is known in both directions.

Each count is redrawn within a *window* of evenly spaced values. The windows partition the whole numbers, and they
all slide with the count's most probable value. So the reverse move slides the same window back.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mcmckit.graph.gibbs.conditional import Conditional, probe, put
from mcmckit.graph.gibbs.dependence import independent_sets
from mcmckit.graph.gibbs.web import Web
from mcmckit.graph.terms import Unknown
from mcmckit.numerics.arrays import Array, Matrix, Vector
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.jit import kernel

LENGTH = 12
"""The values in a window. They are about one conditional sd apart."""


class Lines(NamedTuple):
    """Counts to redraw. Any `partners` fall as their `leads` rise. Each of the `rows` belongs to one of the leads."""

    leads: Array
    partners: Array
    rows: Array
    owners: Array


def lines_of(web: Web, is_count: Array) -> list[Lines]:
    """Counts that are independent, and any pairs of counts that the data see together, as they do a sum."""
    counts = np.flatnonzero(is_count)
    pattern = web.pattern[:, counts]
    observed = web.by_row([not isinstance(term, Unknown) for term in web.terms])
    pairs = np.unique(pattern[observed & (np.diff(pattern.indptr) == 2)].indices.reshape(-1, 2), axis=0)
    pairs = pairs[(np.bincount(pairs.ravel())[pairs] == 1).all(axis=1)]
    singles = max(independent_sets(pattern), key=len)
    found = [(singles, np.zeros(0, int), sparse.coo_array(pattern[:, singles]))]
    if len(pairs):
        leads, partners = pairs.T
        found.append((leads, partners, sparse.coo_array(pattern[:, leads] != pattern[:, partners])))
    return [Lines(counts[a], counts[b], links.row.astype(int), links.col.astype(int)) for a, b, links in found]


class Windows(Record):
    """`values` and `trial` hold the leads and then their partners.

    A lead's window begins `offset` past its `peak`, and its values are `stride` apart. Row k of `weights` is for
    value k. The peak is sought within `radius` of `middle`, in a fixed number of `halvings`.
    """

    conditional: Conditional
    halvings: int = 0
    middle: Vector
    radius: Vector
    usual: Vector
    stride: Vector
    peak: Vector
    offset: Vector
    weights: Matrix
    values: Vector
    trial: Vector

    def fit(self, usual: Array, sd: Array) -> None:
        """Suit the windows to counts of about this size and conditional sd."""
        self.usual[:], self.middle[:], self.radius[:] = usual, 2 * usual, 2 * abs(usual) + 4 * sd + 4
        self.stride[:] = np.maximum(np.floor(sd), 1)
        self.halvings = int(np.log2(self.radius / self.stride).max())


def windows_for(conditional: Conditional) -> Windows:
    leads, values = conditional.result.size, conditional.tape.arena[conditional.index]
    middle, radius, usual, stride, peak, offset = np.ones((6, leads))
    return Windows(
        conditional=conditional,
        middle=middle,
        radius=radius,
        usual=usual,
        stride=stride,
        peak=peak,
        offset=offset,
        weights=np.zeros((LENGTH, leads)),
        values=values,
        trial=values.copy(),
    )


@kernel
def _place(windows: Windows, i: int, value: float) -> None:
    """Set a lead in `trial`, and its partner if it has one."""
    windows.trial[i] = value
    partner = windows.peak.size + i
    if partner < windows.trial.size:
        windows.trial[partner] = windows.values[partner] + windows.values[i] - value


@kernel
def _find_peaks(windows: Windows) -> None:
    """Bisect on the sign of the slope. Where the density is zero, head for the count's usual value."""
    peak, weights = windows.peak, windows.weights
    for i in range(peak.size):
        peak[i] = windows.middle[i]
    for halving in range(1, windows.halvings + 1):
        for side in range(2):
            for i in range(peak.size):
                _place(windows, i, np.floor(peak[i]) + side)
            probe(windows.conditional, windows.trial, weights[side])
        for i in range(peak.size):
            slope = weights[1, i] - weights[0, i]
            rising = peak[i] < windows.usual[i] if np.isnan(slope) else slope > 0.0
            peak[i] += (1.0 if rising else -1.0) * windows.radius[i] * 0.5**halving
    for i in range(peak.size):
        peak[i] = np.floor(peak[i] + 0.5)


@kernel
def _value(windows: Windows, i: int, k: int) -> float:
    return windows.peak[i] + windows.offset[i] + k * windows.stride[i]


@kernel
def _weigh(windows: Windows) -> None:
    """Find the chance of each value in each window, given the parameters that are in the arena."""
    weights = windows.weights
    for k in range(LENGTH):
        for i in range(windows.peak.size):
            _place(windows, i, _value(windows, i, k))
        probe(windows.conditional, windows.trial, weights[k])
    for i in range(windows.peak.size):
        largest, total = -np.inf, 0.0
        for k in range(LENGTH):
            largest = weights[k, i] if largest < weights[k, i] < np.inf else largest
        for k in range(LENGTH):
            weights[k, i] = np.exp(weights[k, i] - largest) if abs(weights[k, i]) < np.inf else 0.0
            total += weights[k, i]
        for k in range(LENGTH):
            weights[k, i] = weights[k, i] / total if total > 0.0 else 1.0 / LENGTH


@kernel
def chance_of_staying(windows: Windows) -> float:
    """Choose the windows that hold the counts, and give the log chance that `redraw` would give these counts."""
    _find_peaks(windows)
    for i in range(windows.peak.size):
        stride, past = windows.stride[i], windows.values[i] - windows.peak[i]
        windows.offset[i] = past - stride * ((past // stride + LENGTH // 2 - 1) % LENGTH)
    _weigh(windows)
    put(windows.conditional, windows.values)
    log_chance = 0.0
    for i in range(windows.peak.size):
        log_chance += np.log(windows.weights[int((windows.values[i] - _value(windows, i, 0)) / windows.stride[i]), i])
    return log_chance


@kernel
def redraw(windows: Windows, rng: np.random.Generator) -> float:
    """Put new counts in `trial` and in the arena, and give their log chance."""
    _find_peaks(windows)
    _weigh(windows)
    log_chance = 0.0
    for i in range(windows.peak.size):
        k, level = 0, rng.random()
        while k < LENGTH - 1 and level >= windows.weights[k, i]:
            level -= windows.weights[k, i]
            k += 1
        _place(windows, i, _value(windows, i, k))
        log_chance += np.log(windows.weights[k, i])
    put(windows.conditional, windows.trial)
    return log_chance
