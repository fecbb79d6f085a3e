"""From scans to the sums and priors that the updates need, a block of voxels at a time.

The kernels work in standard coordinates, in which no voxel is large, far from zero or badly conditioned. With
X = Q R, they see the weights as R (w - ŵ) / unit, where ŵ is the least-squares estimate and `unit` is the root mean
square of its residuals. They see the noise variance divided by unit².
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from mcmckit.models.fmri.cross_products import GROUP, add_product, add_squares, lagged_squares, mark_flat, padded
from mcmckit.models.fmri.updates import Moments, RunSums, Voxels
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.compiler.lanes import aligned_zeros
from mcmckit.numerics.memory import require_memory
from mcmckit.numerics.special import LOG_ROOT_2PI

TILE = 64
"""This many series at a time stay in the processor's cache."""
PRIOR_WIDTH = 5.0
"""The default prior sd of any pattern that the design can make, in units of the series' own spread."""
NOISE_SHAPE, NOISE_SHARE = 1.0, 0.01
"""The default prior on the noise variance: its shape, and its scale as a share of the residual variance."""
LEAST_NOISE = 1e-12
"""A series whose residuals are a smaller share of it than this has only rounding for noise."""


class Scales(NamedTuple):
    """What the default priors take from each voxel's data. All are NaN for a masked voxel."""

    level: Array
    """(voxel, run): the series' mean in each run."""
    spread: Array
    """Its root mean square about those levels, or about as much of them as the design can make."""
    residual: Array
    """The root mean square of its least-squares residuals."""
    autocorrelation: Array
    """(voxel, lag): that of the residuals."""


class Design(NamedTuple):
    """The regressors, each scan's run, which scans are left out and which scored, and the highest order.

    `variances` says which noise variance each scan has: that of its run, or 0 throughout.
    """

    X: Array
    runs: Array
    censored: Array
    scored: Array
    order: int
    variances: Array


class Block(NamedTuple):
    """Some voxels' sums, with what it takes to return to the user's units."""

    data: Voxels
    estimate: Array
    unit: Array
    scales: Scales


def _product(rows: Array, matrix: Array) -> Array:
    """rows @ matrix, without BLAS, whose threads would compete with the fit's own."""
    return np.einsum("vi,ij->vj", rows, matrix)


class RunDesign:
    """The orthonormal design and its lags within some scans, for the columns that are not zero there."""

    def __init__(self, design: Design, basis: Array, scans: Array, columns: Array) -> None:
        self.scans, self.columns, self.scored = scans, columns, scans[design.scored[scans]]
        self.places = (basis.shape[1] * columns[:, None] + columns).ravel()
        local, scored = basis[scans][:, columns], self.scored - scans[0]
        self.firsts, self.lasts = (self.scored[~np.isin(self.scored + step, self.scored)] for step in (-1, 1))
        self.runs = np.unique(design.runs[scans])
        within = (design.runs[scans] == self.runs[:, None]) & ~design.censored[scans]
        averages = within / within.sum(axis=1, keepdims=True).clip(1)
        self.basis_and_averages = np.ascontiguousarray(np.vstack([local.T, averages]))
        self.minus_basis = np.ascontiguousarray(-local)
        pairs = [(i, j) for j in range(design.order + 1) for i in range(j + 1)]
        require_memory(24 * len(pairs) * local.size, f"The lagged design of order {design.order}")
        lagged = np.zeros((len(pairs), *local.T.shape))
        for pair, (i, j) in enumerate(pairs):
            lagged[pair][:, scored - j] += local[scored - i].T / 2
            lagged[pair][:, scored - i] += local[scored - j].T / 2
        self.gram = padded((lagged @ local).reshape(len(pairs), -1))
        # Only the distance between two lags matters, but for a few scans at the edges of what is scored.
        self.distances = [j - i for i, j in pairs]
        by_distance = lagged[[pairs.index((0, distance)) for distance in range(design.order + 1)]]
        rest = (lagged - by_distance[self.distances]).reshape(-1, len(scans))
        self.by_distance, self.edges = by_distance.reshape(-1, len(scans)), scans[rest.any(axis=0)]
        self.at_edges = np.ascontiguousarray(rest[:, self.edges - scans[0]])

    def cross(self, residuals: Array) -> Array:
        """(pair × column, voxel): the lagged design's products with a tile of residuals."""
        width = residuals.shape[1]
        sums = _tile_product(self.by_distance, residuals, self.scans)
        sums = sums.reshape(max(self.distances) + 1, -1)[self.distances].reshape(-1, width)
        add_product(self.at_edges, residuals, self.edges, sums)
        return sums


def _tile_product(left: Array, tile: Array, rows: Array) -> Array:
    result = np.zeros((len(left), tile.shape[1]))
    add_product(left, tile, rows, result)
    return result


class Sums(NamedTuple):
    """For each voxel: Qᵀ y, each run's mean, whether any run is flat, and the sums of the residuals."""

    fit: Array
    level: Array
    flat: Array
    unscored_squares: Array
    cross: list[Array]
    squares: list[Array]


class Summariser:
    """What the voxels of one model share: the orthonormal design, its lags, and the form of the priors."""

    def __init__(self, series: Array, design: Design, given: dict[str, Array], frozen_scales: Scales | None) -> None:
        self.series, self.design, self.order, self.size = series, design, design.order, design.X.shape[1]
        self.given, self.frozen_scales, self.kept = given, frozen_scales, np.flatnonzero(~design.censored)
        self.unscored = np.flatnonzero(~design.censored & ~design.scored)
        groups = np.arange(design.variances[-1] + 1)
        used = np.array([design.X[design.variances == group].any(axis=0) for group in groups])
        owner = np.where((used.sum(axis=0) == 1) & (len(groups) > 1), used.argmax(axis=0), len(groups))
        # With each run's own columns ahead of the shared ones, their part of Q stays within that run.
        ranks, basis = np.argsort(owner, kind="stable"), np.zeros(design.X.shape)
        basis[self.kept], triangle = np.linalg.qr(design.X[self.kept][:, ranks])
        places, owner = np.argsort(ranks), owner[ranks]
        self.from_weights, self.to_weights = triangle[:, places], np.triu(np.linalg.inv(triangle))[places]
        self.log_determinant = np.log(abs(triangle.diagonal())).sum()
        within = (design.runs == np.arange(design.runs[-1] + 1)[:, None]) & ~design.censored
        self.run_scans, self.constants = [np.flatnonzero(run) for run in within], within @ basis
        self.shared = int(np.sum(owner == len(groups)))
        scans = [np.flatnonzero(design.variances == group) for group in groups]
        columns = [np.flatnonzero((owner == group) | (owner == len(groups))) for group in groups]
        self.runs = [RunDesign(design, basis, *pair) for pair in zip(scans, columns)]

        self.form = np.eye(self.size)
        self.form_log_determinant, self.form_least = 0.0, 1.0
        if "weights" in given:
            sd = given["weights"][1]
            root = self.to_weights / sd[:, None]
            self.form, self.form_least = root.T @ root, np.linalg.norm(self.from_weights * sd, 2) ** -2
            self.form_log_determinant = -2 * (self.log_determinant + np.log(sd).sum())
        uses = np.bincount(np.concatenate([run.places for run in self.runs]))
        self.forms = [padded(self.form.flat[run.places] / uses[run.places]) for run in self.runs]

    def moments(self, order: int) -> Moments:
        """Working space for one voxel."""
        return Moments.empty([len(run.columns) - self.shared for run in self.runs], self.shared, order)

    def _sum_tile(self, tile: Array, sums: Sums, voxels: slice) -> None:
        """Fill in the sums of the voxels in a tile, which is left with their residuals."""
        count, fit = len(sums.flat[voxels]), np.zeros((self.size, tile.shape[1]))
        for scans in self.run_scans:
            if len(scans) > 1:
                mark_flat(tile, scans, sums.flat[voxels])
        for design in self.runs:
            products = _tile_product(design.basis_and_averages, tile, design.scans)
            fit[design.columns] += products[: len(design.columns)]
            sums.level[voxels, design.runs] = products[len(design.columns) :, :count].T
        sums.fit[voxels], squares = fit.T[:count], np.empty((len(self.runs[0].gram), tile.shape[1]))
        for design, cross, own_squares in zip(self.runs, sums.cross, sums.squares):
            add_product(design.minus_basis, fit, design.columns, tile[design.scans[0] :])
            lagged_squares(tile, design.scored, design.firsts, design.lasts, squares)
            cross[voxels], own_squares[voxels] = design.cross(tile).T[:count], squares.T[:count]
        add_squares(tile, self.unscored, 0, 0, 1.0, unscored := np.zeros(tile.shape[1]))
        sums.unscored_squares[voxels] = unscored[:count]

    def _sums(self, voxels: slice | Array) -> Sums:
        y, censored = self.series[:, voxels], np.flatnonzero(self.design.censored)
        count, width = y.shape[1], GROUP if y.shape[1] <= GROUP else TILE
        cross = [np.empty((count, len(run.at_edges))) for run in self.runs]
        squares = [np.empty((count, len(run.gram))) for run in self.runs]
        fit, level = np.empty((count, self.size)), np.empty((count, len(self.run_scans)))
        sums = Sums(fit, level, np.zeros(count), np.empty(count), cross, squares)
        tile = aligned_zeros(len(y) * width).reshape(len(y), width)
        for first in range(0, count, width):
            tile[:, : count - first] = y[:, first : first + width]
            tile[censored] = 0
            self._sum_tile(tile, sums, slice(first, first + width))
        return sums

    def _scales(self, sums: Sums) -> Scales:
        scans, squares = len(self.kept), sum(sums.squares[1:], sums.squares[0])
        residual = (squares[:, 0] + sums.unscored_squares) / scans
        spread = residual + np.sum((sums.fit - _product(sums.level, self.constants)) ** 2, axis=1) / scans
        mean_square = residual + np.sum(sums.fit**2, axis=1) / scans
        blank = np.where((sums.flat == 0) & (residual > LEAST_NOISE**2 * mean_square), 0, np.nan)
        lags = np.arange(1, self.order + 1)
        autocorrelation = squares[:, lags * (lags + 1) // 2] / (squares[:, :1] + blank[:, None])
        return Scales(sums.level + blank[:, None], np.sqrt(spread) + blank, np.sqrt(residual) + blank, autocorrelation)

    def weights_prior(self, scales: Scales) -> tuple[Array, Array]:
        """The prior mean of R w for each voxel, and the number that divides the root of the form's precision."""
        if "weights" in self.given:
            ones = 1 + 0 * scales.spread
            return np.outer(ones, self.from_weights @ self.given["weights"][0]), ones
        return _product(scales.level, self.constants), PRIOR_WIDTH * np.sqrt(len(self.kept)) * scales.spread

    def noise_prior(self, scales: Scales) -> tuple[float, Array]:
        """The shape, and each voxel's scale."""
        shape, scale = self.given.get("noise_variance", (NOISE_SHAPE, NOISE_SHARE * scales.residual**2))
        return float(shape), scale + 0 * scales.residual

    def block(self, voxels: slice | Array) -> Block:
        """Read some voxels. One that is masked has NaN for its unit. The prior on `ar` is as given, or Normal(0, 1)."""
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            sums = self._sums(voxels)
            own, frozen = self._scales(sums), self.frozen_scales
            scales = own if frozen is None else Scales(*(values[voxels] for values in frozen))
            unit, runs = own.residual + 0 * scales.residual, []
            for design, cross, squares, form in zip(self.runs, sums.cross, sums.squares, self.forms):
                cross *= 1 / unit[:, None]
                runs.append(
                    RunSums(
                        count=len(design.scored),
                        columns=design.columns,
                        places=design.places,
                        gram=design.gram,
                        cross=cross.reshape(*squares.shape, len(design.columns)),
                        squares=squares / unit[:, None] ** 2,
                        prior_form=form,
                    )
                )
            (mean, width), (shape, scale) = self.weights_prior(scales), self.noise_prior(scales)
            offset, strength, scale = (mean - sums.fit) / unit[:, None], (unit / width) ** 2, scale / unit**2
            shift = strength[:, None] * (_product(offset, self.form) if "weights" in self.given else offset)
            constant = self.size * np.log(strength / (2 * np.pi)) + self.form_log_determinant
            constant = (constant - np.einsum("vi,vi->v", shift, offset)) / 2
            ar_mean, ar_sd = self.given.get("ar", np.outer([0.0, 1.0], np.ones(self.order)))
            data = Voxels(
                runs=runs,
                unit=unit,
                prior_strength=strength,
                prior_shift=shift,
                prior_least=self.form_least,
                ar_mean=np.tile(ar_mean, (len(unit), 1)),
                ar_precision=np.tile(ar_sd**-2.0, (len(unit), 1)),
                noise_shape=shape,
                noise_scale=scale,
                prior_constant=constant + len(runs) * (shape * np.log(scale) - special.gammaln(shape)),
                likelihood_constant=-self.design.scored.sum() * (LOG_ROOT_2PI + np.log(unit)),
                gamma_constant=sum(special.gammaln(shape + run.count / 2) for run in runs),
            )
            return Block(data, _product(sums.fit, self.to_weights.T) + 0 * unit[:, None], unit, scales)
