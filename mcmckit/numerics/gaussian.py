"""A Gaussian in many dimensions, as an affine map of standard normal noise."""

from typing import NamedTuple, Self

import numpy as np

from mcmckit.numerics.arrays import Matrix, Vector

POINTS_PER_DIMENSION = 2
"""With fewer points than this for each dimension, no correlations are estimated."""


class Gaussian(NamedTuple):
    """`centre + scale * noise`, once the noise's part along some orthonormal `axes` is multiplied by `inner`.

    With no axes the coordinates are independent. With a few, the cost of a draw is linear in the dimension. With all
    of them, the covariance can be any. Points and noise have one row per draw.
    """

    centre: Vector
    scale: Vector
    axes: Matrix
    inner: Matrix

    @classmethod
    def independent(cls, centre: Vector, scale: Vector) -> Self:
        return cls(centre, scale, np.empty((centre.size, 0)), np.empty((0, 0)))

    @classmethod
    def from_root(cls, centre: Vector, root: Matrix) -> Self:
        """The Gaussian whose covariance is `root @ root.T`."""
        scale = np.linalg.norm(root, axis=1)
        return cls(centre, scale, np.eye(centre.size), root / scale[:, None])

    def _mixed(self, rows: Matrix, inner: Matrix) -> Matrix:
        return rows + (rows @ self.axes) @ (inner.T - np.eye(len(inner))) @ self.axes.T

    def steps(self, noise: Matrix) -> Matrix:
        """How far from the centre some noise leads."""
        return self.scale * self._mixed(noise, self.inner)

    def points(self, noise: Matrix) -> Matrix:
        return self.centre + self.steps(noise)

    def noise(self, points: Matrix) -> Matrix:
        """The inverse of `points`."""
        return self._mixed((points - self.centre) / self.scale, np.linalg.inv(self.inner))

    def slopes_in_noise(self, slopes: Matrix) -> Matrix:
        """Gradients with respect to the points, as gradients with respect to the noise."""
        return self._mixed(slopes * self.scale, self.inner.T)

    @property
    def sds(self) -> Vector:
        extra = self.inner @ self.inner.T - np.eye(len(self.inner))
        return self.scale * np.sqrt(np.maximum(1 + ((self.axes @ extra) * self.axes).sum(axis=1), 1e-16))

    @property
    def log_volume(self) -> float:
        """The log of the map's determinant."""
        return float(np.log(self.scale).sum() + np.linalg.slogdet(self.inner)[1])

    def log_density_of_noise(self, noise: Matrix) -> Vector:
        """The log density of the points that some noise leads to."""
        return -0.5 * ((noise**2).sum(axis=-1) + self.centre.size * np.log(2 * np.pi)) - self.log_volume

    def log_density(self, points: Matrix) -> Vector:
        return self.log_density_of_noise(self.noise(points))


def root_of(rows: Matrix) -> Matrix:
    """The Cholesky factor of `rows.T @ rows`, without forming that and so losing half the digits."""
    upper = np.asarray(np.linalg.qr(rows, mode="r"))
    return upper.T * np.sign(np.diag(upper))


def _root(rows: Matrix) -> Matrix:
    return root_of(rows - rows.mean(axis=0)) / np.sqrt(len(rows))


def match_moments(points: Matrix, correlated: bool = True) -> Gaussian:
    """The Gaussian with the mean and covariance of some points."""
    if correlated and len(points) >= POINTS_PER_DIMENSION * points.shape[1]:
        return Gaussian.from_root(points.mean(axis=0), _root(points))
    return Gaussian.independent(points.mean(axis=0), points.std(axis=0))


def balanced_root(of_points: Matrix, of_slopes: Matrix) -> tuple[Matrix, bool]:
    """A root of the Σ that solves Σ G Gᵀ Σ = X Xᵀ, from X and G, and whether it is far enough from singular to trust.

    With Gᵀ X = U D Vᵀ, the solution is Σ = X V D⁻¹ Vᵀ Xᵀ.
    """
    _, lengths, directions = np.linalg.svd(of_slopes.T @ of_points)
    return of_points @ directions.T / np.sqrt(np.maximum(lengths, 1e-300)), bool(lengths[-1] > 1e-12 * lengths[0])


def match_slopes(points: Matrix, slopes: Matrix, correlated: bool = True) -> Gaussian | None:
    """The Gaussian whose log density has the nearest gradients to `slopes`, at some points. None if they are flat.

    A Gaussian's gradient is -Σ⁻¹ (x - mean), so Σ cov(slopes) Σ = cov(points). Unlike the points' own covariance,
    the solution has no sampling error if the density is Gaussian, wherever the points lie.
    """
    with np.errstate(all="ignore"):
        scale = np.sqrt(points.std(axis=0) / slopes.std(axis=0))
    if not (np.isfinite(scale) & (scale > 0)).all():
        return None
    fit = Gaussian.independent(points.mean(axis=0), scale)
    if correlated and len(points) >= POINTS_PER_DIMENSION * points.shape[1]:
        root, is_regular = balanced_root(_root(points / scale), _root(slopes * scale))
        if not is_regular:
            return None
        fit = Gaussian.from_root(fit.centre, scale[:, None] * root)
    return fit._replace(centre=fit.points(fit.slopes_in_noise(slopes.mean(axis=0))))
