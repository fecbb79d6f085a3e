"""How `MeanField` and `Gibbs` drive the kernels of Poisson factorisation."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from mcmckit.interface.conditionals import Update
from mcmckit.interface.mean_field import ROUNDING, Approximation, Ascent
from mcmckit.interface.step import Step
from mcmckit.models.population import poisson_kernels as kernels
from mcmckit.models.population.base import AXES, pack
from mcmckit.models.population.cells import Cells, contraction, packed_zeros
from mcmckit.models.population.factor_views import FactorConditionals, FactorUpdates
from mcmckit.models.population.low_rank import LowRankModel
from mcmckit.models.population.poisson_gibbs import PoissonSweep, expect_pairs
from mcmckit.models.population.response import HIGHEST_RANK, TIME, Response
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor, GammaFactor, PointFactor

PATIENCE = 5
"""Convergence is judged on the mean gain of this many sweeps, as one that has lost its momentum gains little."""


def poisson_problem(model: LowRankModel, factors: list[Array], weighted: bool = False) -> kernels.PoissonProblem:
    layout = model.layout
    shape, rate = (
        layout.stacked([model.prior_argument(name, argument) for name in model.factor_names])
        for argument in ("shape", "rate")
    )
    rate[:, model.rank :] = 1
    left_out = model.left_out | ({"values": np.ones(len(model.left_out["inner"]))} if weighted else {})
    return kernels.PoissonProblem(
        rank=model.rank,
        roles=np.array(list(layout.roles)),
        counts=Cells(**model.nonzero),
        exposure=contraction(left_out, layout, layout.stacked(factors)),
        prior_shape=shape,
        prior_rate=rate,
        spikes=packed_zeros(*shape.shape),
    )


def poisson_sweep(model: LowRankModel, state: Array, values: Mapping[str, Array]) -> PoissonSweep:
    """The sweep that updates this state, of which the values are views."""
    layout, shape, hierarchical = model.layout, model.data.shape, "private_cv" in values
    rows = np.array([(span.start, span.stop) for span in layout.rows])
    axes, order = np.array([0, 1, 2] if len(shape) == 3 else [0, 2]), layout.order
    spans = np.tile([layout.size, layout.size + 1], (3, 1))
    spans[axes] = rows
    pair = np.broadcast_to(
        (np.arange(shape[-1]) * shape[0] + np.arange(shape[0])[:, None]).reshape(shape[0], *[1] * (len(shape) - 2), -1),
        shape,
    )
    spikes = model.data.reshape(shape[0], -1, shape[-1]).sum(axis=1, dtype=float).T.copy()
    hierarchy = dict.fromkeys(("private_cv", "cv_prior"), np.empty(0))
    hierarchy |= dict.fromkeys(("prior_shape", "log_shape_mean", "log_shape_sd", "learnt"), np.empty((0, 2)))
    if hierarchical:
        hierarchy = {name: values[name] for name in ("private_cv", "prior_shape")} | {
            "cv_prior": model.prior_argument("private_cv", "sd"),
            "log_shape_mean": model.prior_argument("prior_shape", "log_mean"),
            "log_shape_sd": model.prior_argument("prior_shape", "log_sd"),
            "learnt": rows * [[name not in model.given_priors] for name in model.factor_names],
        }
    return PoissonSweep(
        problem=poisson_problem(model, [values[name] for name in model.factor_names], weighted=True),
        state=state[: layout.size * model.rank].reshape(-1, model.rank),
        rows=spans,
        axes=axes[order],
        pair=np.empty(0, int) if model.mask is None else pair.transpose(order)[~model.mask.transpose(order)],
        spikes=spikes,
        expected=np.zeros(spikes.shape),
        gain=np.ones(spikes.shape),
        **hierarchy | {"learnt": hierarchy["learnt"].astype(int)},
    )


class PoissonUpdates(FactorUpdates):
    def __init__(self, model: LowRankModel) -> None:
        self.model = model
        self.tolerance = 1e-3 + 1e-7 * len(model.nonzero["values"])

    def start(self, rng: np.random.Generator, init: Mapping[str, Array], members: slice) -> "PoissonApproximation":
        model, given = self.model, self.model.starting_values(init)
        means = [
            model.prior_argument(name, "shape") / model.prior_argument(name, "rate") * rng.uniform(0.1, 1.9, shape)
            for name, shape in model.parameters.items()
            if name in model.factor_names
        ]
        means = [np.maximum(given.get(name, mean), 1e-9 * mean) for name, mean in zip(model.factor_names, means)]
        return PoissonApproximation(model, means)

    def refine(self, posterior: FactoredPosterior) -> dict[str, Factor]:
        """Gamma factors with less bias, and with the variances of `response`.

        Mean field shares a count by geometric means, which are half a spike short of the means, and so parts
        the components too sharply. Lending each factor that half undoes it (Asuncion et al. 2009).
        """
        model = self.model
        if model.rank > HIGHEST_RANK:
            return {}
        original = model.original_form({name: posterior.mean(name) for name in posterior})
        shapes = [model.prior_argument(name, "shape") for name in model.factor_names]
        fit = PoissonApproximation(model, [original[name] for name in model.factor_names])
        fit.problem.prior_shape[:-1, : model.rank] += 0.5
        fit.ascend(posterior.info["tolerance"], posterior.info["max_sweeps"], lambda: False)
        fit.kept.shape[:] -= 0.5
        found = fit.factors()
        means = [found[name].mean for name in model.factor_names]
        precisions = [
            shape @ (basis.T != 0) / mean**2 for shape, basis, mean in zip(shapes, found["basis"].mean, means)
        ]
        cells = np.nonzero(model.data)
        rates = sum(math.prod(mean[:, r][index] for mean, index in zip(means, cells)) for r in range(model.rank))
        weights = model.data[cells] / rates**2
        if model.data.ndim == 2:
            means.insert(TIME, np.ones((1, model.rank)))
            precisions.insert(TIME, np.full((1, model.rank), 1e12))
            cells = cells[0], 0 * cells[0], cells[1]
        response = Response(means, cells, weights, precisions)
        if "private_cv" in found:
            found["private_cv"] = self._allow_for_private_gains(response, {name: q.mean for name, q in found.items()})
        for axis, mean, covariance in zip(AXES, means, response.covariances(power=1)):
            if (name := f"{axis}_factors") in found:
                variance = np.einsum("irr->ir", covariance).clip((1e-6 * mean) ** 2)
                found[name] = GammaFactor(shape=mean**2 / variance, rate=mean / variance)
        return found

    def _allow_for_private_gains(self, response: Response, values: dict[str, Array]) -> Factor:
        """Estimate each neuron's `private_cv` from the scatter of its counts a trial, and widen the response."""
        model, (trials, times, neurons) = self.model, response.factors
        sweep = poisson_sweep(model, *pack(values, model.parameters))
        expect_pairs(sweep)
        spikes, expected, whole = sweep.spikes.T, sweep.expected.T.clip(0), trials * times.sum(axis=0) @ neurons.T
        observed = expected / whole
        leverage = np.minimum(response.fitted_variance() * observed / whole, 0.9)
        excess = (spikes - expected) ** 2 / (1 - leverage) - expected
        variance = (excess.sum(axis=0) / ((expected**2).sum(axis=0) + 1)).clip(0)
        response.add_private_gains(variance * observed**2)
        return PointFactor(mean=variance**0.5)

    def problems(self, posterior: FactoredPosterior) -> list[str]:
        if posterior.info.get("refined") and self.model.data.ndim == 2 and self.model.rank > 1:
            return [
                "A matrix's components can mix with no change in the fit, and mean field understates how far. The "
                "predicted means are sound, but the factors' intervals may miss. Use mk.Gibbs() for those."
            ]
        return super().problems(posterior)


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
        maps = self.model.standard_maps([q.mean for q in gammas])
        factors: dict[str, Factor] = {}
        for name, q, matrix in zip(self.model.factor_names, gammas, maps):
            order, scale = matrix.argmax(axis=0), matrix.max(axis=0)
            factors[name] = GammaFactor(shape=q.shape[:, order], rate=q.rate[:, order] / scale)
        if "private_cv" in self.model.parameters:
            factors["private_cv"] = PointFactor(mean=np.zeros(self.model.data.shape[-1]))
            factors["prior_shape"] = PointFactor(mean=np.ones(self.model.parameters["prior_shape"]))
        return {**factors, "basis": PointFactor(mean=np.linalg.inv(maps))}


class PoissonConditionals(FactorConditionals):
    def __init__(self, model: LowRankModel) -> None:
        self.model = model
        reason = "the prior is conjugate once each spike is credited to a component"
        self.updates = [Update((name,), "exact gamma draw", reason) for name in model.factor_names]
        if "private_cv" in model.parameters:
            self.updates.append(Update(("private_cv", "prior_shape"), "Metropolis", "their priors are not conjugate"))

    def sweep(self, state: Vector, values: dict[str, Array]) -> Step:
        return poisson_sweep(self.model, state, values)
