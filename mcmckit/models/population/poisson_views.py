"""How `MeanField` and `Gibbs` drive the kernels of Poisson factorisation."""

from collections.abc import Callable, Mapping

import numpy as np

from mcmckit.interface.conditionals import Update
from mcmckit.interface.mean_field import ROUNDING, Approximation, Ascent, MeanFieldView
from mcmckit.interface.step import Step
from mcmckit.models.population import poisson_kernels as kernels
from mcmckit.models.population.cells import Cells, contraction, packed_zeros
from mcmckit.models.population.low_rank import FactorConditionals, LowRankModel
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.posterior.factors import Factor, GammaFactor, PointFactor

PATIENCE = 5
"""Convergence is judged on the mean gain of so many sweeps, as one that has lost its momentum gains little."""


def poisson_problem(model: LowRankModel, factors: list[Array]) -> kernels.PoissonProblem:
    layout = model.layout
    shape, rate = (
        layout.stacked([model.prior_argument(name, argument) for name in model.factor_names])
        for argument in ("shape", "rate")
    )
    rate[:, model.rank :] = 1
    return kernels.PoissonProblem(
        rank=model.rank,
        roles=np.array(list(layout.roles)),
        counts=Cells(**model.nonzero),
        exposure=contraction(model.left_out, layout, layout.stacked(factors)),
        prior_shape=shape,
        prior_rate=rate,
        spikes=packed_zeros(*shape.shape),
    )


class PoissonUpdates(MeanFieldView):
    restarts, max_sweeps = 4, 5000

    def __init__(self, model: LowRankModel) -> None:
        self.model = model
        self.tolerance = 1e-3 + 1e-7 * len(model.nonzero["values"])

    def start(self, rng: np.random.Generator, init: Mapping[str, Array], members: slice) -> "PoissonApproximation":
        model, given = self.model, self.model.starting_values(init)
        means = [
            model.prior_argument(name, "shape") / model.prior_argument(name, "rate") * rng.uniform(0.1, 1.9, shape)
            for name, shape in model.parameters.items()
        ]
        means = [np.maximum(given.get(name, mean), 1e-9 * mean) for name, mean in zip(model.factor_names, means)]
        return PoissonApproximation(model, means)


class PoissonApproximation(Approximation):
    """Coordinate ascent with Nesterov's momentum, which is dropped whenever it would lower the free energy.

    `kept` is the best q so far, `updated` its coordinate update, and `ahead` the extrapolation to try next.
    """

    def __init__(self, model: LowRankModel, means: list[Array]) -> None:
        self.model, self.problem = model, poisson_problem(model, means)
        self.geometric = model.layout.stacked(means)
        start = np.where(self.geometric > 0, self.geometric, 1)[:-1]
        self.ahead, self.kept, self.updated, self.before = (
            kernels.GammaFactors(shape=np.full(start.shape, 100.0), rate=100 / start) for _ in range(4)
        )
        self.energy, self.streak = -np.inf, 0
        shape, rate = (prior[:-1, : model.rank] for prior in (self.problem.prior_shape, self.problem.prior_rate))
        self.constant = (shape * np.log(rate)).sum() - kernels.sum_log_gamma(shape.flatten())
        self.constant -= kernels.sum_log_gamma(model.nonzero["values"] + 1)

    def sweep(self) -> float:
        energy = kernels.free_energy(self.problem, self.ahead, self.geometric)
        if self.streak > 1 and not energy >= self.energy:
            self._extrapolate(0.0)
            energy, self.streak = kernels.free_energy(self.problem, self.ahead, self.geometric), 0
        self.energy, self.kept, self.ahead = energy, self.ahead, self.kept
        self.before, self.updated = self.updated, self.before
        kernels.improve(self.problem, self.geometric, self.updated)
        self._extrapolate(self.streak / (self.streak + 3))
        self.streak += 1
        return energy + self.constant

    def _extrapolate(self, momentum: float) -> None:
        for field in ("shape", "rate"):
            before, now, ahead = (getattr(q, field).ravel() for q in (self.before, self.updated, self.ahead))
            kernels.extrapolate(before, now, momentum, ahead)

    def ascend(self, tolerance: float, max_sweeps: int, halted: Callable[[], bool]) -> Ascent:
        trace, settled = [self.sweep()], False
        while len(trace) < max_sweeps and not settled and np.isfinite(trace[-1]) and not halted():
            trace.append(energy := self.sweep())
            allowed = PATIENCE * (tolerance + ROUNDING * abs(energy))
            settled = len(trace) > PATIENCE and energy - trace[-1 - PATIENCE] <= allowed
        return Ascent(np.array(trace[-1]), np.array(settled), np.array(len(trace)), np.array(trace))

    def factors(self) -> dict[str, Factor]:
        shape, rate = self.kept.shape[:, : self.model.rank], self.kept.rate[:, : self.model.rank]
        gammas = [GammaFactor(shape=shape[rows], rate=rate[rows]) for rows in self.model.layout.rows]
        maps, factors = self.model.standard_maps([q.mean for q in gammas]), {}
        for name, q, matrix in zip(self.model.factor_names, gammas, maps):
            order, scale = matrix.argmax(axis=0), matrix.max(axis=0)
            factors[name] = GammaFactor(shape=q.shape[:, order], rate=q.rate[:, order] / scale)
        return {**factors, "basis": PointFactor(mean=np.linalg.inv(maps))}


class PoissonConditionals(FactorConditionals):
    def __init__(self, model: LowRankModel) -> None:
        self.model = model
        reason = "the prior is conjugate once each spike is credited to a component"
        self.updates = [Update((name,), "exact gamma draw", reason) for name in model.factor_names]

    def sweep(self, state: Vector, values: dict[str, Array]) -> Step:
        problem = poisson_problem(self.model, list(values.values()))
        return kernels.PoissonSweep(problem=problem, state=state.reshape(-1, self.model.rank))
