"""From the arguments of `SpikeGLM` to a design for each unit."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mcmckit.interface.model import ModelWarning
from mcmckit.models.encoding.counts import FAMILIES
from mcmckit.models.encoding.design import Design, Designer
from mcmckit.models.encoding.drift import DRIFT
from mcmckit.models.encoding.inputs import Clock
from mcmckit.models.encoding.scores import TOTAL
from mcmckit.recordings.names import unit_numbers
from mcmckit.recordings.recording import Recording, Silent
from mcmckit.recordings.trials import SpikeTrials

BERNOULLI_BIN_WIDTH = 0.001


def designs(
    spikes: Any,
    units: list[Any] | None,
    stimuli: Mapping[str, Any] | None = None,
    events: Mapping[str, Any] | None = None,
    history: bool = True,
    coupling: Any = False,
    filters: Mapping[str, Any] | None = None,
    family: str = "poisson",
    bin_width: float | None = None,
    drift: bool | None = None,
    skip_silent: bool = False,
) -> Iterator[Design]:
    """The design of each of some units. `None` is all of them, and `[None]` the only one."""
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {list(FAMILIES)}, not {family!r}.")
    if not isinstance(history, bool):
        raise ValueError(f"history must be True or False, not {history!r}. For its length, give `filters`.")
    if not isinstance(drift, bool | None):
        raise ValueError(f"drift must be True, False or None, not {drift!r}.")
    spikes = _as_spikes(spikes, bin_width)
    if units is not None and units[:1] == [None]:
        if len(spikes.units) > 1:
            raise ValueError(f"There are {len(spikes.units)} units: name one, or use SpikeGLM.population.")
        units = None
    units = _named(spikes, True if units is None else units)
    sources = _named(spikes, coupling)
    if sources and len({*units, *sources}) < 2:
        raise ValueError("coupling needs the spikes of another unit.")
    stimuli, events, filters = _by_name("stimuli", stimuli), _by_name("events", events), _by_name("filters", filters)
    if taken := [
        name for name in [*stimuli, *events] if name in ("history", "coupling", DRIFT, TOTAL, *stimuli.keys() & events)
    ]:
        raise ValueError(f"The name {taken[0]!r} is already in use: give that stimulus or event another.")
    inputs = [*stimuli, *events, *["history"] * history, *["coupling"] * bool(sources)]
    if unknown := [name for name in filters if name not in inputs]:
        raise ValueError(f"filters names {unknown[0]!r}, but the inputs are {inputs}.")

    # Without coupling, units need not have been recorded in the same trials.
    apart = isinstance(spikes, Recording) and not sources and any(len(r) < len(spikes) for r in spikes.recorded_in)
    for group in [[unit] for unit in units] if apart else [units]:
        try:
            clock = _clock(spikes, [*group, *sources], family, bin_width)
        except Silent as error:
            if not (skip_silent and apart):
                raise
            warnings.warn(f"Unit {group[0]} is left out. {error}", ModelWarning, stacklevel=3)
            continue
        designer = Designer(clock, stimuli, events, filters)
        yield from (designer.design(unit, history, sources, drift) for unit in group)


def _as_spikes(spikes: Any, bin_width: float | None) -> Recording | SpikeTrials:
    if isinstance(spikes, SpikeTrials) and bin_width not in (None, spikes.bin_width):
        raise ValueError(f"These counts are in bins of {spikes.bin_width:g} s, so bin_width can't be {bin_width}.")
    if isinstance(spikes, Recording | SpikeTrials):
        return spikes
    if not isinstance(spikes, list | tuple) and np.ndim(spikes) not in (1, 3):
        raise ValueError(
            "spikes must come from mk.read_spikes, or be counts. For an array (trial, bin) give list(counts), "
            "and for an array (bin, unit) give [counts]."
        )
    if bin_width is None:
        raise ValueError("Plain counts need their bin_width, in seconds.")
    one_trial = len(spikes) > 0 and np.ndim(next(iter(spikes))) == 0
    return SpikeTrials.from_counts([spikes] if one_trial else spikes, bin_width=bin_width)


def _named(spikes: Recording | SpikeTrials, chosen: Any) -> list[str]:
    if chosen is None or isinstance(chosen, bool):
        return spikes.units if chosen else []
    return [spikes.units[place] for place in unit_numbers(chosen, spikes.units)]


def _by_name(argument: str, given: Any) -> Mapping[str, Any]:
    if given is not None and not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise ValueError(f"{argument} must be a dict, with a name for each.")
    return given or {}


def _clock(spikes: Recording | SpikeTrials, units: list[str], family: str, bin_width: float | None) -> Clock:
    if isinstance(spikes, SpikeTrials):
        return Clock(spikes, None)
    if bin_width is None and family == "bernoulli" and not spikes.resolution:
        bin_width = BERNOULLI_BIN_WIDTH
    recording = spikes.select(units)
    return Clock(recording.trials(None, bin_width), recording)
