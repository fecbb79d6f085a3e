"""Learning the prior on the AR coefficients across the voxels, by empirical Bayes.

One short series says little about its own autocorrelation. Where chance makes it look small, the sds come out too
small, and those voxels fill the tail of a map. Drawing each voxel towards the others removes that chance.
"""

import numpy as np
from scipy import special, stats

from mcmckit.models.fmri.variational import VariationalView, VoxelFactors
from mcmckit.models.fmri.voxel_model import LearntPrior, VoxelModel
from mcmckit.numerics.arrays import Array

FEWEST_VOXELS, SAMPLE = 30, 768
"""With fewer voxels nothing is learnt. Of more, this many are read, evenly spaced."""
LEAST_SD = 0.02
"""A sample of that size can't tell a narrower prior from this."""
UNUSUAL = 4.5
"""A voxel whose autocorrelation is this many robust sds from the median, as in a vessel, is not drawn to the others."""
ROUNDS, ORDER_ROUNDS = 2, 100


def _spaced(voxels: Array) -> Array:
    return voxels[np.linspace(0, len(voxels) - 1, min(len(voxels), SAMPLE)).round().astype(int)]


def _order_probability(energies: Array, orders: list[int]) -> Array:
    """The share of the voxels that has each order, by EM on their free energies (voxel, order).

    A lag whose learnt prior is narrow about 0 costs a voxel next to nothing. So the highest order in use is chosen by
    Schwarz's criterion, which charges for each lag's learnt mean and sd.
    """
    evidence, voxels, candidates = special.softmax(energies, axis=1).clip(1e-300), len(energies), []
    for highest in orders:
        shares = 1.0 * (np.array(orders) <= highest)
        for _ in range(ORDER_ROUNDS):
            shares = shares * np.mean(evidence / (evidence @ shares)[:, None], axis=0)
        candidates.append((np.log(evidence @ shares).sum() - highest * np.log(voxels), shares))
    return (voxels * max(candidates, key=lambda pair: pair[0])[1] + 1) / (voxels + len(orders))


def learn_ar_prior(model: VoxelModel) -> LearntPrior | None:
    """The prior for a model that has none yet, or None if it has too few voxels."""
    if (model.batch or 1) < FEWEST_VOXELS or model.orders[-1] == 0:
        return None
    block = model.summariser.block(_spaced(np.arange(model.y.shape[1])))
    if np.isnan(block.unit).mean() > 0.5 and not model.masked.all():
        block = model.summariser.block(_spaced(np.flatnonzero(~model.masked)))
    if np.isfinite(block.unit).sum() < FEWEST_VOXELS:
        return None
    correlations = block.scales.autocorrelation[np.isfinite(block.unit)]
    middle = np.median(correlations, axis=0)
    reach = UNUSUAL * stats.median_abs_deviation(correlations, scale="normal")
    prior = LearntPrior(0 * middle, 1 + 0 * middle, middle - reach, middle + reach, np.ones(1))

    def fit(orders: list[int]) -> tuple[VoxelFactors, Array]:
        mean, sd = prior.for_voxels(block.scales)
        block.data.ar_mean, block.data.ar_precision = mean, sd**-2.0
        factors = VoxelFactors(model, block, False, np.eye(len(model.columns))[:1], orders)
        settled = factors.ascend(VariationalView.tolerance, VariationalView.max_sweeps, lambda: False).converged
        return factors, settled & prior.applies_to(block.scales)[:, 0]

    for _ in range(ROUNDS):
        factors, used = fit(model.orders[-1:])
        if not used.any():
            return None
        # Taking the prior out of each posterior leaves the voxel's own estimate, and that estimate's error.
        precision = np.linalg.inv(factors.fits.ar_covariance[used])
        errors = np.linalg.inv(precision - np.diag(prior.sd**-2.0))
        shifts = np.einsum("vij,vj->vi", precision, factors.fits.ar[used]) - prior.mean / prior.sd**2
        estimates, error = np.einsum("vij,vj->vi", errors, shifts), np.einsum("vii->i", errors) / len(errors)
        spread = estimates.var(axis=0)
        # The spread is itself uncertain, so the prior is widened by its standard error.
        variance = (spread - error).clip(LEAST_SD**2) + spread * np.sqrt(2 / len(errors))
        prior = prior._replace(mean=estimates.mean(axis=0), sd=np.sqrt(variance).clip(max=1))
    if len(model.orders) == 1:
        return prior
    factors, used = fit(model.orders)
    return prior._replace(order_probability=_order_probability(factors.fits.free_energy[used], model.orders))
