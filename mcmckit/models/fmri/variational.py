"""GLMAR's mean-field view."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mcmckit.diagnostics.pointwise import Pointwise
from mcmckit.interface.mean_field import Approximation, Ascent, MeanFieldView
from mcmckit.models.fmri.criteria import closed_form_pointwise
from mcmckit.models.fmri.fitting import Fits, Turn, fit_voxels
from mcmckit.models.fmri.summaries import Block
from mcmckit.models.fmri.voxel_model import VoxelModel
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor, InverseGammaFactor, MultivariateNormalFactor

TURN_WORK = 5e7
"""Compiled code returns after about this many operations, so that Ctrl-C is heard soon."""
BLOCK_CELLS = 2**21
"""About how many numbers the sums and covariances of a block hold, at most."""
CRITERIA_CELLS = 2**19
LONGEST_TRACE = 10_000
SCANS_FOR_EACH_TERM = 10
"""The factorisation needs this many spare scans for each AR coefficient, and for the noise variance."""


class VoxelFactors(Approximation):
    """The factors of a block of voxels. Given the priors, each voxel converges by itself."""

    def __init__(
        self,
        model: VoxelModel,
        block: Block,
        refit: bool,
        contrasts: Array | None = None,
        orders: list[int] | None = None,
    ) -> None:
        """Given `orders`, it tries those in place of the model's, and holds them equally likely."""
        self.model, self.refit, self.block = model, refit, block
        order_prior = np.ones((len(block.unit), len(orders))) if orders else model.order_prior(block.scales)
        orders = orders or model.orders
        estimate, turn = self.block.estimate, model.summariser.to_weights
        if contrasts is not None:
            estimate, turn = np.einsum("vj,ij->vi", estimate, contrasts), contrasts @ turn
        (count, kept), order = estimate.shape, model.orders[-1]
        self.fits = Fits(
            refitting=refit,
            orders=[model.summariser.moments(order) for order in orders],
            order_log_prior=np.log(order_prior),
            points=[model.summariser.moments(order) for order in orders if refit],
            whole=bool(turn[:, : turn.shape[1] - model.summariser.shared].any()),
            turn=Turn.of(turn),
            traces=np.full((len(orders), 0 if model.batch else LONGEST_TRACE), np.nan),
            weights=estimate,
            weights_covariance=np.empty((count, kept, kept)),
            ar=np.zeros((count, order)),
            ar_covariance=np.zeros((count, order, order)),
            noise_shape=np.full((count, model.variances), np.nan),
            noise_scale=np.full((count, model.variances), np.nan),
            free_energy=np.full((count, len(orders)), np.nan),
            **{name: np.zeros(count, int) for name in ("best", "sweeps", "converged", "doubtful")},
        )
        self._members: Any = slice(None) if model.batch else 0

    def ascend(self, tolerance: float, max_sweeps: int, halted: Callable[[], bool]) -> Ascent:
        work = sum(len(run.columns) ** 3 for run in self.model.summariser.runs) + self.fits.weights_covariance[0].size
        fits, done, budget = self.fits, 0, TURN_WORK / (work + 2000)
        while done == 0 or (done < len(fits.best) and not halted()):
            done = fit_voxels(self.block.data, fits, done, tolerance, max_sweeps, budget)
        unfitted = np.flatnonzero(np.isnan(self.block.unit) | (np.arange(len(fits.best)) >= done))
        for results in (fits.weights, fits.weights_covariance, fits.ar, fits.ar_covariance, fits.noise_scale):
            results[unfitted] = np.nan
        energy, trace = fits.free_energy[np.arange(len(fits.best)), fits.best], fits.traces[fits.best[0]]
        ends = (values[self._members] for values in (energy, fits.converged > 0, fits.sweeps))
        return Ascent(*ends, None if self.model.batch else trace[~np.isnan(trace)])  # type: ignore[call-arg]

    def batch_factors(self) -> dict[str, Any]:
        """The factors, with a voxel axis even for one series, a run axis even for one run, and `ar` even at order 0."""
        fits = self.fits
        return {
            "weights": MultivariateNormalFactor(mean=fits.weights, covariance=fits.weights_covariance),
            "ar": MultivariateNormalFactor(mean=fits.ar, covariance=fits.ar_covariance),
            "noise_variance": InverseGammaFactor(shape=fits.noise_shape, scale=fits.noise_scale),
        }

    def factors(self) -> dict[str, Factor]:
        factors = self.batch_factors()
        if self.model.variances == 1:
            factors["noise_variance"] = factors["noise_variance"][:, 0]
        return {name: factors[name][self._members] for name in self.model.parameters}

    def details(self) -> dict[str, Array]:
        fits, masked = self.fits, np.isnan(self.block.unit)
        details = {
            "order": np.where(masked, -1, np.take(self.model.orders, fits.best)),
            "order_free_energy": fits.free_energy,
            "masked": masked,
            "doubtful": fits.doubtful > 0,
            "refitted": (fits.doubtful > 0) & self.refit,
        }
        return {name: values[self._members] for name, values in details.items()}


class VariationalView(MeanFieldView):
    """q(weights) q(ar) q(noise variance), for each voxel. Given `contrasts`, it keeps those in the weights' place."""

    tolerance, max_sweeps = 0.01, 5000

    def __init__(self, model: VoxelModel, contrasts: Array | None = None) -> None:
        self.model, self.batch, self.contrasts = model, model.batch, contrasts
        kept = len(model.columns if contrasts is None else contrasts)
        self.block = int(np.clip(BLOCK_CELLS // (kept**2 + len(model.columns) * (model.orders[-1] + 1) ** 2), 4, 4096))

    def start(self, rng: np.random.Generator, init: Mapping[str, Array], members: slice) -> Approximation:
        if init:
            raise ValueError("MeanField starts a GLMAR from least squares, and takes no init.")
        return VoxelFactors(self.model, self.model.block(members), self.model.refit, self.contrasts)

    def left_out(self, posterior: FactoredPosterior) -> Array:
        return posterior.details["masked"]

    def problems(self, posterior: FactoredPosterior) -> list[str]:
        model, details, found = self.model, posterior.details, []
        if count := details["masked"].sum():
            found.append(
                f"{count:,} of {model.batch:,} voxels are constant in a run or not finite, so they are masked: "
                "their results are NaN."
            )
        if count := (details["doubtful"] & ~details["refitted"]).sum():
            found.append(
                f"In {count:,} of {model.batch or 1:,} series the AR coefficients' sum may be near 1, so the sds of "
                "slow regressors are too small. Use refit=True, or mk.Gibbs()."
            )
        order = int(details["order"].max())
        if (spare := model.count - len(model.columns)) < SCANS_FOR_EACH_TERM * (order + 1):
            found.append(
                f"With only {spare} more scans than regressors, the variational sds at order {order} may be too "
                "small. Use mk.Gibbs(), or a lower order."
            )
        spare_in_runs = [len(run.scored) - len(run.columns) + model.summariser.shared for run in model.summariser.runs]
        if model.variances > 1 and np.median(spare_in_runs) < 2 * SCANS_FOR_EACH_TERM:
            found.append(
                "The runs are too short for each to have its own noise variance, so the variational sds may be too "
                "small. Use run_variances=False, or mk.Gibbs()."
            )
        return found

    def pointwise(self, posterior: FactoredPosterior) -> Pointwise:
        """The criteria need factors that are independent, as a refit's are not, so these are fitted afresh."""
        model, voxels = self.model, self.batch or 1
        require_memory(8 * len(Pointwise._fields) * voxels * model.count, "The criteria of every voxel and scan")
        parts, step = np.empty((len(Pointwise._fields), voxels, model.count)), max(CRITERIA_CELLS // model.X.size, 1)
        for first in range(0, voxels, step):
            members = slice(first, first + step)
            block = VoxelFactors(model, model.block(members), refit=False)
            block.ascend(posterior.info["tolerance"], posterior.info["max_sweeps"], lambda: False)
            y, factors, by_run = model.series[:, members].T, block.batch_factors(), []
            for number, run in enumerate(model.summariser.runs):
                own = factors | {"noise_variance": factors["noise_variance"][:, number]}
                by_run.append(closed_form_pointwise(y, model.X, run.scored, **own))
            parts[:, members] = np.concatenate(by_run, axis=2)
        return Pointwise._make(parts if self.batch else parts[:, 0])
