"""The design matrix: each input, filtered by each of its basis functions. Its rows are made when they are needed."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from mcmckit.interface.model import Description
from mcmckit.models.encoding.drift import DRIFT, drift_functions, shows_drift
from mcmckit.models.encoding.filters import Filter, by_roughness
from mcmckit.models.encoding.inputs import Clock, event_bins, stimulus_values
from mcmckit.numerics.arrays import Array

BLOCK_CELLS = 2**19
"""About how many numbers a block of rows holds, so that it stays in the processor's cache."""
MOST_WEIGHTS = 3000


class Term(NamedTuple):
    """One filter, and the series that it acts on.

    The trials lie end to end in the series, each with `lead` bins before it and `tail` after it, so no lag reaches
    from one into another. A stimulus has a value for each bin, less its resting level. Events and spikes have only
    the `values` that are not zero, and their `places`.

    The drift is a filter on the start of the session, with a lag for each of its steps. Its `places` are the trials'
    first bins, and its `values` say how many bins were recorded before each.
    """

    name: str
    input: str
    kind: str
    lags: Array
    basis: Array
    roughness: Array
    values: Array = np.zeros(0)
    places: Array = np.zeros(0, np.int64)
    rest: float = 0.0
    unit: float = 1.0
    """The size of a filter that has a moderate effect."""

    @property
    def spread(self) -> float:
        """A typical value of the series: a stimulus's sd, or one event."""
        return 1 / (self.unit * len(self.lags) ** 0.5) if self.kind == "stimulus" else 1.0

    @property
    def lead(self) -> int:
        return 0 if self.kind == "drift" else max(int(self.lags[-1]), 0)

    @property
    def tail(self) -> int:
        return max(-int(self.lags[0]), 0)

    def place_of(self, rows: Array, trial: Array) -> Array:
        """Where some bins, counted through all the trials, lie in the series."""
        return rows + self.lead + trial * (self.lead + self.tail)

    def at(self, starts: Array, trial: Array, bins: Array, counts: Array | int = 1) -> Self:
        """The same filter, acting on events or spikes in these bins of these trials."""
        places, which = np.unique(self.place_of(starts[trial] + bins, trial), return_inverse=True)
        return self._replace(places=places, values=np.bincount(which, np.broadcast_to(counts, bins.shape)))

    def lagged(self, now: Array) -> Any:
        """The matrix (bin, lag) of the series at each lag from some of its places."""
        if self.kind == "stimulus":
            return sliding_window_view(self.values, len(self.lags))[now - self.lags[-1]]
        first = np.searchsorted(self.places, now - self.lags[-1])
        sizes = np.searchsorted(self.places, now - self.lags[0], "right") - first
        bounds = np.append(0, np.cumsum(sizes))
        entries = np.arange(bounds[-1]) + np.repeat(first - bounds[:-1], sizes)
        columns = self.places[entries] - np.repeat(now - self.lags[-1], sizes)
        return sparse.csr_array((self.values[entries], columns, bounds), (len(now), len(self.lags)))

    def filtered(self, now: Array, filters: Array) -> Array:
        """The series at some of its places, after each of some filters (lag, ...)."""
        if self.kind == "drift":
            trial = np.searchsorted(self.places, now, "right") - 1
            return filters[np.searchsorted(self.lags, now - self.places[trial] + self.values[trial], "right") - 1]
        # `lagged` has the longest lag first.
        return np.asarray(self.lagged(now) @ np.ascontiguousarray(filters[::-1]))


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """One unit's counts, in trials end to end that begin at `starts`, and the terms that may explain them."""

    unit: str
    bin_width: float
    counts: Array
    starts: Array
    terms: tuple[Term, ...]

    @property
    def columns(self) -> list[slice]:
        """Each term's columns. Column 0 is the constant."""
        bounds = np.cumsum([1, *(term.basis.shape[1] for term in self.terms)]).tolist()
        return [slice(*pair) for pair in zip(bounds, bounds[1:])]

    @property
    def size(self) -> int:
        return 1 + sum(term.basis.shape[1] for term in self.terms)

    @property
    def inputs(self) -> tuple[Term, ...]:
        """The terms but for the drift, which comes last."""
        return tuple(term for term in self.terms if term.kind != "drift")

    def trial_of(self, rows: Any) -> Any:
        return np.searchsorted(self.starts, rows, "right") - 1

    def blocks(self, rows: Array, width: int = 1) -> Iterator[tuple[slice, Array]]:
        """The matrix for some bins in blocks, each with its place among them. A product with it may be so wide."""
        columns, size = self.columns, self.size
        longest = max([len(term.lags) for term in self.terms if term.kind == "stimulus"], default=1)
        height = max(BLOCK_CELLS // max(min(size, 128), longest // 2, width), 1)
        for start in range(0, len(rows), height):
            part = slice(start, start + height)
            trial, matrix = self.trial_of(rows[part]), np.ones((len(rows[part]), size))
            for term, own in zip(self.terms, columns):
                matrix[:, own] = term.filtered(term.place_of(rows[part], trial), term.basis)
            yield part, matrix

    def with_counts(self, counts: Array) -> Self:
        """The design for other counts of the unit. Its spikes from before each trial stay as they were."""
        spiked, terms = np.flatnonzero(counts), list(self.terms)
        for k, term in enumerate(terms):
            if term.kind == "history":
                origins = term.place_of(self.starts, np.arange(len(self.starts)))
                trial = np.searchsorted(origins - term.lead, term.places, "right") - 1
                early, later = term.places < origins[trial], self.trial_of(spiked)
                bins = np.append((term.places - origins[trial])[early], spiked - self.starts[later])
                values = np.append(term.values[early], counts[spiked])
                terms[k] = term.at(self.starts, np.append(trial[early], later), bins, values)
        return dataclasses.replace(self, counts=counts, terms=tuple(terms))

    def describe(self) -> Description:
        """The design as text and arrays."""
        fields, arrays = [term._asdict() for term in self.terms], {"counts": self.counts, "starts": self.starts}
        for k, own in enumerate(fields):
            arrays |= {f"{name}_{k}": own.pop(name) for name in list(own) if isinstance(own[name], np.ndarray)}
        return Description({"unit": self.unit, "bin_width": self.bin_width, "terms": fields}, arrays)

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = description
        terms = (
            Term._make(own[name] if name in own else arrays[f"{name}_{k}"] for name in Term._fields)
            for k, own in enumerate(settings["terms"])
        )
        return cls(settings["unit"], settings["bin_width"], arrays["counts"], arrays["starts"], tuple(terms))


class Designer:
    """Bins the stimuli and the events once, for any of the units."""

    def __init__(
        self, clock: Clock, stimuli: Mapping[str, Any], events: Mapping[str, Any], filters: Mapping[str, Any]
    ) -> None:
        self.clock, self.trials, self.filters = clock, clock.trials, filters
        self.shared = [term for name, given in stimuli.items() for term in self._stimulus(name, given)]
        timed = [pair for name, given in events.items() for pair in self._event(name, given)]
        for first, second in itertools.combinations(timed, 2):
            self._refuse_copy(*first, *second)
        self.shared += [term for term, _ in timed]
        self._sources: dict[str, Term] = {}

    def _blank(self, name: str, kind: str) -> Term:
        given = self.filters.get(name, Filter())
        try:
            chosen = given if isinstance(given, Filter) else Filter(end=given)
            lags, basis = chosen.functions(kind, self.trials.bin_width)
        except ValueError as error:
            raise ValueError(f"The filter for {name!r} can't be used: {error}") from None
        return Term(name, name, kind, lags, *by_roughness(basis))

    def _stimulus(self, name: str, given: Any) -> Iterator[Term]:
        blank = self._blank(name, "stimulus")
        channels = np.concatenate(stimulus_values(name, given, self.clock, blank.lead, blank.tail)).T
        for number, values in enumerate(channels):
            label, low, high = f"{name} {number}" if len(channels) > 1 else name, np.nanmin(values), np.nanmax(values)
            if high - low <= 1e-9 * abs(high):
                raise ValueError(
                    f"The stimulus {label!r} never changes, so its effect can't be told from the baseline."
                )
            # Averaging within bins may leave a zero a rounding error away.
            rest = 0.0 if max(low, -high) <= 1e-6 * (high - low) else float(np.nanmean(values))
            unit = float(1 / np.nanstd(values) / np.sqrt(len(blank.lags)))
            yield blank._replace(name=label, values=np.nan_to_num(values - rest), rest=rest, unit=unit)

    def _event(self, name: str, given: Any) -> Iterator[tuple[Term, Array]]:
        """A term for each condition, with the trials and the bins (2, event) of its events."""
        blank, trials = self._blank(name, "event"), self.trials
        trial, bins = event_bins(name, given, self.clock, blank.lead, blank.tail)
        for place in np.unique(trials.condition[trial]):
            label = f"{name} {trials.conditions[place]}" if len(trials.conditions) > 1 else name
            own = trials.condition[trial] == place
            yield blank._replace(name=label).at(trials.starts, trial[own], bins[own]), np.array([trial, bins])[:, own]

    def _refuse_copy(self, first: Term, first_events: Array, second: Term, second_events: Array) -> None:
        """Two filters on the same events can share their effect in any way, at the lags that both have."""
        low, high = max(first.lags[0], second.lags[0]), min(first.lags[-1], second.lags[-1])
        one, other = (
            events[:, (events[1] + high >= 0) & (events[1] + low < self.trials.lengths[events[0]])]
            for events in (first_events, second_events)
        )
        if low <= high and one.size and np.array_equal(one, other):
            raise ValueError(
                f"The events {first.name!r} and {second.name!r} always fall in the same bins, so their effects can't "
                "be told apart. Leave one out, or give them filters whose lags don't overlap."
            )

    def _spikes(self, kind: str, unit: str) -> Term:
        blank, trials, column = self._blank(kind, kind), self.trials, self.trials.units.index(unit)
        before, spiked = trials.before[:, -blank.lead :, column], np.flatnonzero(trials.counts[:, column])
        earlier, lead_bin = np.nonzero(before)
        trial = np.append(earlier, trials.bin_trial[spiked])
        bins = np.append(lead_bin - before.shape[1], trials.bin_number[spiked])
        counts = np.append(before[earlier, lead_bin], trials.counts[spiked, column])
        own = bins >= self.clock.earliest[trial]
        return blank.at(trials.starts, trial[own], bins[own], counts[own])

    def _drift(self, counts: Array, wanted: bool | None) -> list[Term]:
        """The drift, if it is wanted or the counts show one. Trials with clocks of their own follow in their order."""
        trials, width = self.trials, self.trials.bin_width
        order = np.argsort(self.clock.origin, kind="stable") if self.clock.running else np.arange(len(trials))
        if wanted is None:
            wanted = shows_drift(
                np.concatenate([counts[trials.starts[k] : trials.starts[k + 1]] for k in order]), width
            )
        if not wanted:
            return []
        earlier = (np.cumsum(trials.lengths[order]) - trials.lengths[order])[np.argsort(order)]
        firsts, basis = drift_functions(len(counts), width)
        return [Term(DRIFT, DRIFT, "drift", firsts, *by_roughness(basis), earlier, trials.starts[:-1])]

    def design(self, unit: str, history: bool, sources: list[str], drift: bool | None) -> Design:
        """The design for a unit, with coupling from those sources that are other units."""
        terms = self.shared + ([self._spikes("history", unit)] if history else [])
        for source in sources:
            if source != unit:
                if source not in self._sources:
                    self._sources[source] = self._spikes("coupling", source)._replace(name=f"unit {source}")
                terms.append(self._sources[source])
        if not terms:
            raise ValueError("The model has no input: give stimuli, events, history or coupling.")
        if twice := [name for name, uses in collections.Counter(term.name for term in terms).items() if uses > 1]:
            raise ValueError(f"Two filters would be called {twice[0]!r}: rename a stimulus or an event.")
        counts = self.trials.counts[:, self.trials.units.index(unit)].copy()
        terms += self._drift(counts, drift)
        design = Design(unit, self.trials.bin_width, counts, self.trials.starts, tuple(terms))
        if design.size > MOST_WEIGHTS:
            raise ValueError(f"The filters have {design.size:,} weights, and the limit is {MOST_WEIGHTS:,}.")
        return design
