"""The timing of a subject's runs, from which a design can be made for any shape of response."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from mcmckit.models.fmri.design import (
    design_parts,
    early_ending,
    evenly_spaced,
    joined_columns,
    responses,
    usual_durations,
    usual_step,
)
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.models.fmri.inputs import check_design, join_designs
from mcmckit.models.fmri.shapes import convolution
from mcmckit.numerics.arrays import Array

MEMORY_SECONDS, LEAST_ORDER, MOST_ORDER = 6.0, 3, 8
"""By default the noise's lags reach this many seconds back, within these orders."""


class Run(NamedTuple):
    """One run's scan times, events, confounds and mask of censored scans. Errors begin with its `name`."""

    times: Array
    events: Any
    confounds: Any
    censored: Array
    name: str


class Experiment:
    """The conditions share their weights across the runs. Confounds, drifts and constants are each run's own."""

    def __init__(self, runs: Sequence[Run], high_pass: float = 0.01, shift: float = 0.0) -> None:
        self.high_pass, self.shift, parts = high_pass, shift, []
        for run in runs:
            try:
                parts.append(design_parts(run.times, run.events, run.confounds, high_pass, shift))
            except ValueError as error:
                raise ValueError(f"{run.name}: {error}") from None
        self.times, self._blocks, self._nuisance = zip(*parts)
        self.durations = usual_durations(self._blocks)
        self.run_of_scan = np.repeat(np.arange(len(runs)), [len(run.times) for run in runs])
        self.censored = np.concatenate([run.censored for run in runs])
        self.nuisance = linalg.block_diag(*(np.column_stack(list(rest.values())) for rest in self._nuisance))
        steps = [usual_step(run.times) for run in runs]
        if max(steps) > 1.01 * min(steps):
            raise ValueError(
                f"The runs' repetition times differ ({min(steps):g} s and {max(steps):g} s). Fit them separately."
            )
        self.tr = steps[0]

    @property
    def usual_order(self) -> int:
        """The default AR order."""
        return int(np.clip(np.ceil(MEMORY_SECONDS / self.tr - 0.01), LEAST_ORDER, MOST_ORDER))

    @property
    def problems(self) -> list[str]:
        """Doubts about the onsets. They were given as warnings when the events were read, and a report repeats them."""
        runs = zip(self.times, self._blocks)
        found = (early_ending(times, *np.hstack(list(blocks.values()))[:2]) for times, blocks in runs)
        return [problem for problem in found if problem][:1]

    def design(self, hrf: Any) -> pd.DataFrame:
        """The runs' designs as one. `attrs["conditions"]` names the columns that come from events."""
        parts = zip(self.times, self._blocks, self._nuisance)
        designs = [joined_columns(responses(times, own, hrf, self.durations), rest) for times, own, rest in parts]
        conditions = list(dict.fromkeys(name for design in designs for name in design.attrs["conditions"]))
        matrix, names, _ = join_designs(designs, conditions)
        design = pd.DataFrame(matrix, columns=names)
        design.attrs["conditions"] = conditions
        return design

    def checked_design(self, hrf: Any) -> pd.DataFrame:
        """The design as it is known before any data are read. A shape to be estimated starts as the canonical one."""
        design = self.design("canonical" if hrf == "estimated" else hrf)
        check_design(design.to_numpy(), list(design), self.censored)
        return design

    def main_columns(self, design: pd.DataFrame) -> list[str]:
        """What is mapped by default: the conditions, or each of their delays, and not their derivatives."""
        return [name for name in self.durations if name in design] or design.attrs["conditions"]

    def model(self, y: Array, hrf: Any, order: Any = None) -> GLMAR:
        """The model of some series, for one shape of response."""
        order = self.usual_order if order is None else order
        return GLMAR(y, self.design(hrf), order, runs=self.run_of_scan, censored=self.censored)

    def convolved(self, steps: Array) -> Array:
        """(scan, condition, shape): each condition's response under each of some step responses (lag, shape)."""
        columns = np.zeros((len(self.censored), len(self.durations), steps.shape[1]))
        for number, times in enumerate(self.times):
            for name, blocks in self._blocks[number].items():
                place = self.run_of_scan == number, list(self.durations).index(name)
                columns[place] = convolution(times, *blocks) @ steps
        return columns

    def settings(self) -> dict[str, str]:
        """In words, for a report."""
        even = all(map(evenly_spaced, self.times))
        return {
            "repetition time": f"{self.tr:g} s" if even else f"uneven, as VolumeTiming lists (median {self.tr:g} s)",
            "onsets shifted by": f"{self.shift:g} s",
            "high-pass cut-off": f"{self.high_pass:g} Hz",
        }
