"""The nulls of the full comparison, in which only a gain differs between the trials of a condition."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr, constant
from mcmckit.models.spikes.constant import ConstantRate
from mcmckit.models.spikes.full import FullModel
from mcmckit.models.spikes.lattice import Lattice, Tables
from mcmckit.models.spikes.nuisances import LEVEL_SPACING
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.splines import bspline_basis, split_by_penalty
from mcmckit.recordings.trials import SpikeTrials

SHARED_SPLINES, OWN_SPLINES = 14, 5
PRIOR_SDS = 0.02 * 2.0 ** np.arange(7)
"""The data choose among these for the splines' priors."""


class FullConstantRate(FullModel, ConstantRate):
    """`ConstantRate` with gains on each trial, counts that need not be Poisson, and spike history.

    It takes `history`, `priors` and `block`, as `FullStepping` does.

    Examples
    --------
    >>> import mcmckit as mk
    >>> list(FullConstantRate(mk.simulate_cell("stepping", 40, seed=1)).parameters)
    ['rate', 'trial_gain_sd', 'slow_gain', 'dispersion', 'history']
    """

    def lattice(self, horizon: int | None = None) -> Lattice:
        # A hidden path can fill the gaps between the gain's levels, and a step could win by that alone.
        # So the null models fill them too, with three nodes.
        return super().lattice(horizon).in_three_lanes()

    def log_course(self, values: Mapping[str, Expr], blocks: int) -> Expr:
        """The log of the rate divided by `rate`, for each (unit, condition, block)."""
        return constant(np.zeros((len(self.trials.units), len(self.trials.conditions), blocks)))

    def tables(self, values: Mapping[str, Expr], lattice: Lattice) -> Tables:
        (condition, block, node), units = lattice.entries, len(self.trials.units)
        between = values.get("trial_gain_sd", constant(0.0)) * (node[:, None] * LEVEL_SPACING / 3)
        course = self.log_course(values, lattice.reach.size)[np.arange(units), condition[:, None], block[:, None]]
        return lattice.tables(ops.exp(course + between) * values["rate"], constant(np.ones((2, units))), [(0.0, 0.0)])


class FixedCourse(FullConstantRate):
    """A rate that follows the same smooth time course in every trial of a condition, with the same nuisances.

    A step or a ramp must beat it to show that single trials differ in more than their gain. The log rate is a
    penalised spline that all conditions share (`course`), plus a smoother one for each (`own_course`). Their priors'
    sds are those that best explain the PSTHs.

    Parameters
    ----------
    trials : SpikeTrials
    span : int, optional
        The number of bins that the splines cover. Later bins keep the last rate. By default the splines cover the
        whole of 90% of the trials.
    **options
        `history`, `priors` and `block`, as for `FullStepping`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> FixedCourse(mk.simulate_cell("ramping", 40, seed=1)).parameters["own_course"]
    (5, 5)
    """

    def __init__(self, trials: SpikeTrials, span: int | None = None, **options: Any) -> None:
        self.span = span
        super().__init__(trials, **options)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"span": self.span}

    def dimensions(self) -> dict[str, dict[str, list[str]]]:
        shared, own = ({"shape": list(map(str, range(size)))} for size in (SHARED_SPLINES - 1, OWN_SPLINES))
        courses = {"course": self.per_unit | shared, "own_course": self.per_unit | self.per_condition | own}
        return {"rate": self.per_unit} | courses | super().dimensions()

    def shapes(self, blocks: int) -> tuple[Array, Array]:
        """The shared shapes and each condition's, as (block, shape). A standard normal sum of them is a random walk."""
        self.span = self.span or int(np.quantile(self.trials.lengths, 0.9)) + 1
        middles = np.minimum((np.arange(blocks) + 0.5) * self.block, self.span)
        shared, own = (
            bspline_basis(middles, 0, self.span, size, degree) @ split_by_penalty(size, order=1)[1] / np.sqrt(size)
            for size, degree in [(SHARED_SPLINES, 2), (OWN_SPLINES, 2)]
        )
        return shared, np.column_stack([np.full(blocks, 0.5), own])

    def default_priors(self) -> dict[str, Distribution]:
        trials, conditions = self.trials, len(self.trials.conditions)
        shared, own = self.shapes(blocks := -(-trials.lengths.max() // self.block))
        design = np.hstack(
            [np.ones((conditions * blocks, 1)), np.tile(shared, (conditions, 1)), np.kron(np.eye(conditions), own)]
        )
        cells = trials.condition[trials.bin_trial] * blocks + trials.bin_number // self.block
        bins, sds = np.bincount(cells, minlength=len(design)), []
        for counts in trials.counts.T:
            # The marginal likelihood of a Gaussian approximation about the mean rate.
            expected = bins * counts.mean()
            score, curvature = (
                (np.bincount(cells, counts, len(design)) - expected) @ design,
                design.T * expected @ design,
            )
            evidence = {}
            for pair in itertools.product(PRIOR_SDS, repeat=2):
                sd = np.repeat([1, *pair], [1, shared.shape[1], conditions * own.shape[1]])
                precision = np.eye(sd.size) + curvature * np.outer(sd, sd)
                evidence[pair] = sd * score @ np.linalg.solve(precision, sd * score) - np.linalg.slogdet(precision)[1]
            sds.append(max(evidence, key=evidence.__getitem__))
        shared_sd, own_sd = np.array(sds).T if self.per_unit else np.array(sds[0])
        if self.per_unit:
            shared_sd, own_sd = shared_sd[:, None], own_sd[:, None, None]
        return super().default_priors() | {
            "course": Normal(mean=0, sd=shared_sd),
            "own_course": Normal(mean=0, sd=own_sd),
        }

    @property
    def neutral(self) -> dict[str, Any]:
        return super().neutral | {"course": 0.0, "own_course": 0.0}

    def log_course(self, values: Mapping[str, Expr], blocks: int) -> Expr:
        (shared, own), units = self.shapes(blocks), len(self.trials.units)
        weights = zip(values["course"].reshape(units, -1), values["own_course"].reshape(units, -1, OWN_SPLINES))
        return functions.stack(
            [functions.stack([own @ row for row in rows]) + shared @ common for common, rows in weights]
        )
