"""A full model's trials, laid out for the kernels of its likelihood."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.graph.called import pointwise
from mcmckit.graph.expression import Expr, constant
from mcmckit.latent.likelihood import likelihood_fields
from mcmckit.models.spikes.blocked_counts import BlockedCounts
from mcmckit.models.spikes.ending import Ending
from mcmckit.models.spikes.lattice import Lattice, Tables
from mcmckit.models.spikes.lattice_kernels import LatticeArguments, MarginalLattice, Track
from mcmckit.models.spikes.lattice_paths import NODES, LatticeProcess, draw_paths
from mcmckit.models.spikes.nuisances import LEVEL_CHANCES, Factors
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.compiler.lanes import WIDTH, aligned_zeros


class LatticeCounts:
    """The likelihood of a full model's trials. `arguments` has the expressions for `LatticeArguments`."""

    def __init__(
        self,
        blocked: BlockedCounts,
        lattice: Lattice,
        tables: Tables,
        factors: Factors,
        bounds: tuple[int, ...],
        ending: Ending | None,
        values: Mapping[str, Expr],
    ) -> None:
        trials, self.blocked = blocked.trials, blocked
        self.lattice, self.factors, self.bounds = lattice, factors, bounds
        if_reached, self.if_never = constant(np.ones((2, blocked.trial.size))), np.ones(len(trials))
        if ending:
            passed = (np.arange(blocked.trial.size) - blocked.starts[blocked.trial]) * lattice.stride
            if_reached = ending.if_reached(values, trials, blocked.trial, passed - lattice.lead + 1)
            self.if_never = ending.timed_out(trials).astype(float)
        self.arguments = tables._asdict() | {"gains": factors.gains, "exposure": blocked.exposure(factors)}
        self.arguments |= {"offset": blocked.offset(factors), "if_reached": if_reached}
        self.shared_terms = blocked.shared_terms(factors)

    def compiled(self, spikes: bool = True) -> MarginalLattice:
        """The likelihood of all the data, or, without `spikes`, of the lengths and choices alone."""
        blocked, lattice, tracks = self.blocked, self.lattice, []
        cells = dict.fromkeys(["row", "listed", "shares"], 2 * lattice.reach[-1] + 3)
        cells |= {"by_rate": self.arguments["rate"].size, "by_exit": 2 * len(self.arguments["rate"])}
        cells |= dict.fromkeys(["arriving", "emitted"], (2 * lattice.reach + 1).sum())
        cells |= dict.fromkeys(["at_bound", "remainder", "reached", "weight", "occupied"], 2 * lattice.reach.size + 2)
        for number in range(len(self.arguments["exits"])):
            room: dict[str, Any] = {name: aligned_zeros(WIDTH * size) for name, size in cells.items()}
            units, starts = np.flatnonzero((blocked.track_of == number) & spikes), blocked.spike_starts(number) * spikes
            tracks.append(
                Track(number=number, units=units, spike_starts=starts, entries=np.zeros(cells["row"], int), **room)
            )
        shapes = {name: argument.shape for name, argument in self.arguments.items()}
        return MarginalLattice(
            tracks=tracks,
            bounds=np.array(self.bounds, int),
            levels=LEVEL_CHANCES,
            block_starts=blocked.starts,
            condition=blocked.trials.condition,
            if_never=self.if_never,
            centres=lattice.centres,
            reach=lattice.reach,
            sideways=lattice.sideways,
            spike_unit=blocked.spike_unit,
            spike_scale=blocked.spike_scale,
            **likelihood_fields(LatticeArguments, shapes, len(self.if_never)),
        )

    def log_likelihood(self) -> Expr:
        """The log likelihood of each trial."""
        return pointwise(self.compiled, len(self.if_never), list(self.arguments.values())) + self.shared_terms

    def log_behaviour(self) -> Expr:
        """The log probability of each trial's length and choice."""
        return pointwise(functools.partial(self.compiled, False), len(self.if_never), list(self.arguments.values()))

    def draw_paths(self, run: MarginalLattice, rng: np.random.Generator) -> tuple[Array, Array]:
        """A posterior draw of the entries (track, block), and of each trial's level of the gain."""
        paths, levels = np.zeros((len(run.tracks), self.blocked.trial.size), int), np.zeros(len(self.if_never), int)
        draw_paths(run, paths, levels, np.zeros(run.tracks[0].reached.size), rng)
        return paths, levels

    def process(self, run: MarginalLattice, shared_terms: Array) -> LatticeProcess:
        paths = np.zeros((NODES + len(run.tracks), self.blocked.trial.size))
        return LatticeProcess(starts=self.blocked.starts, paths=paths, model=run, shared_terms=shared_terms)
