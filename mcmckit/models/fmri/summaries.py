"""From scans to the sums and priors that the updates need, a block of voxels at a time.

The kernels work in standard coordinates, in which no voxel is large, far from zero or badly conditioned. With
X = Q R, they see the weights as R (w - ŵ) / unit, where ŵ is the least-squares estimate and `unit` is the root mean
square of its residuals. They see the noise variance divided by unit².
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mcmckit.models.fmri.cross_products import GROUP, inner_products, lagged_squares, subtract_fit
from mcmckit.models.fmri.updates import Voxels
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory

if TYPE_CHECKING:
    from mcmckit.models.fmri.glmar import GLMAR

TILE = 64
"""So many series at a time stay in the processor's cache."""
PRIOR_WIDTH = 5.0
"""The default prior sd of any pattern that the design can make, in units of the series' own spread."""
NOISE_SHAPE, NOISE_SHARE = 1.0, 0.01
"""The default prior on the noise variance: its shape, and its scale as a share of the residual variance."""
LEAST_NOISE = 1e-12
"""A series whose residuals are a smaller share of it than this has only rounding for noise."""


class Scales(NamedTuple):
    """What the default priors take from each voxel's data. All are NaN for a masked voxel."""

    level: Array
    """The series' mean."""
    spread: Array
    """Its root mean square about that level, or about as much of the level as the design can make."""
    residual: Array
    """The root mean square of its least-squares residuals."""


class Block(NamedTuple):
    """Some voxels' sums, with what it takes to return to the user's units."""

    data: Voxels
    estimate: Array
    unit: Array
    scales: Scales


def _padded(count: int) -> int:
    return -(-count // GROUP) * GROUP


def _pad(rows: Array) -> Array:
    return np.ascontiguousarray(np.pad(rows, [(0, _padded(len(rows)) - len(rows)), (0, 0)]))


class Summariser:
    """What the voxels of one model share: the orthonormal design, its lags, and the form of the priors."""

    def __init__(self, model: GLMAR) -> None:
        self.model, self.order, self.size = model, model.orders[-1], len(model.columns)
        self.kept, scans = int((~model.censored).sum()), np.flatnonzero(model.scored)
        basis = np.zeros(model.X.shape)
        basis[~model.censored], self.from_weights = np.linalg.qr(model.X[~model.censored])
        self.to_weights = np.linalg.inv(self.from_weights)
        self.constant = basis.sum(axis=0)

        pairs = [(i, j) for j in range(self.order + 1) for i in range(j + 1)]
        require_memory(16 * len(pairs) * basis.size, f"The lagged design of order {self.order}")
        lagged, self.gram = np.zeros((len(pairs), *basis.T.shape)), np.zeros((len(pairs), self.size**2))
        for pair, (i, j) in enumerate(pairs):
            first, second = basis[scans - i].T, basis[scans - j].T
            lagged[pair][:, scans - j] += first / 2
            lagged[pair][:, scans - i] += second / 2
            self.gram[pair] = (lagged[pair] @ basis).ravel()
        self.basis, self.lagged = _pad(basis.T), _pad(lagged.reshape(-1, len(basis)))

        self.form = np.eye(self.size)
        self.form_log_determinant, self.form_least = 0.0, 1.0
        if "weights" in model.given:
            sd = model.given["weights"][1]
            root = self.to_weights / sd[:, None]
            self.form, self.form_least = root.T @ root, np.linalg.norm(self.from_weights * sd, 2) ** -2
            self.form_log_determinant = 2 * np.log(abs(root.diagonal())).sum()

    def _sums(self, voxels: slice | Array) -> tuple[Array, Array, Array, Array]:
        """For each voxel: Qᵀ y, the totals of `subtract_fit`, and the residuals' lagged products."""
        y, scored, kept = self.model.series[:, voxels], 1.0 * self.model.scored, 1.0 - self.model.censored
        count, censored = y.shape[1], np.flatnonzero(self.model.censored)
        widths = len(self.basis), 3, len(self.lagged), len(self.gram)
        fit, totals, cross, squares = (np.empty((_padded(count), width)) for width in widths)
        tile = np.zeros((min(TILE, _padded(count)), len(y)))
        for first in range(0, count, TILE):
            part = y[:, first : first + TILE].T
            series = tile[: _padded(len(part))]
            series[: len(part)], rows = part, slice(first, first + len(series))
            if censored.size:
                series[:, censored] = 0
            inner_products(series, self.basis, fit[rows])
            subtract_fit(series, self.basis, fit[rows], kept, int(kept.argmax()), totals[rows])
            inner_products(series, self.lagged, cross[rows])
            lagged_squares(series, scored, self.order, squares[rows])
        by_pair = cross[:count, : len(self.gram) * self.size].reshape(count, len(self.gram), self.size)
        return fit[:count, : self.size], totals[:count], by_pair, squares[:count]

    def _scales(self, fit: Array, totals: Array) -> Scales:
        level, variation, residual = totals.T / self.kept
        spread = residual + np.sum((fit - level[:, None] * self.constant) ** 2, axis=1) / self.kept
        usable = (variation > 0) & np.isfinite(spread) & (residual > LEAST_NOISE**2 * (level**2 + spread))
        return Scales(*np.where(usable, [level, np.sqrt(spread), np.sqrt(residual)], np.nan))

    def weights_prior(self, scales: Scales) -> tuple[Array, Array]:
        """The prior mean of R w for each voxel, and the number that divides the root of the form's precision."""
        if "weights" in self.model.given:
            ones = 1 + 0 * scales.level
            return np.outer(ones, self.from_weights @ self.model.given["weights"][0]), ones
        return np.outer(scales.level, self.constant), PRIOR_WIDTH * np.sqrt(self.kept) * scales.spread

    def noise_prior(self, scales: Scales) -> tuple[float, Array]:
        """The shape, and each voxel's scale."""
        shape, scale = self.model.given.get("noise_variance", (NOISE_SHAPE, NOISE_SHARE * scales.residual**2))
        return float(shape), scale + 0 * scales.residual

    def block(self, voxels: slice | Array) -> Block:
        """Read some voxels. One that is masked has NaN for its unit."""
        fit, totals, cross, squares = self._sums(voxels)
        with np.errstate(invalid="ignore", over="ignore"):
            own, frozen = self._scales(fit, totals), self.model.frozen_scales
            scales = own if frozen is None else Scales(*(values[voxels] for values in frozen))
            unit = own.residual + 0 * scales.residual
            (mean, width), (shape, scale) = self.weights_prior(scales), self.noise_prior(scales)
            data = Voxels(
                count=self.model.count,
                gram=self.gram,
                cross=cross / unit[:, None, None],
                squares=squares / unit[:, None] ** 2,
                log_unit=np.log(unit),
                prior_mean=(mean - fit) / unit[:, None],
                prior_strength=(unit / width) ** 2,
                prior_form=self.form.ravel(),
                prior_log_determinant=self.form_log_determinant,
                prior_least=self.form_least,
                ar_mean=self.model.ar_prior[0],
                ar_precision=self.model.ar_prior[1] ** -2.0,
                noise_shape=shape,
                noise_scale=scale / unit**2,
            )
            return Block(data, np.einsum("vj,ij->vi", fit, self.to_weights) + 0 * unit[:, None], unit, scales)
