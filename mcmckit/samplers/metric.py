"""The metric of Hamiltonian Monte Carlo: a linear map x = A y under which the posterior is nearly round.

A = diag(scale) (I + Uᵀ diag(stretch) U), where the rows of U are orthonormal. With no rows it is
diagonal, with a few it has low rank, and with all of them it is dense. The inverse mass matrix is A Aᵀ.

It is fitted to draws and their gradients together (Seyboldt, Carlson and Carpenter, arXiv 2603.18845).
For a Gaussian with covariance S the gradients have covariance S⁻¹, so S solves
S cov(gradients) S = cov(draws). That holds exactly for any sample, even one far from equilibrium.
"""

import numpy as np

from mcmckit.interface.target import Target
from mcmckit.numerics.arrays import Array, Matrix, Vector
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.gaussian import balanced_root
from mcmckit.numerics.jit import kernel

LARGEST_DENSE = 100
MOST_DIRECTIONS = 16
"""How many directions the draws, and as many the gradients, may propose for a low-rank metric."""
MOST_CORRELATION = 0.7
"""Between successive draws of any coordinate, in a window that has mixed."""
SHORT = 8
MOST_HUBS = 3
PROBED_DRAWS = 16
"""The links of so many hubs are measured, each at about so many draws."""


class Metric(Record):
    scale: Vector
    directions: Matrix
    stretch: Vector
    along: Vector
    """Room for a vector's component along each direction."""
    whitens: bool = True
    """Whether the posterior may be taken for nearly round where the chain now is."""


@kernel
def stretch(metric: Metric, vector: Vector) -> None:
    """Multiply a vector by I + Uᵀ diag(stretch) U, in place."""
    directions = metric.directions
    for k in range(len(directions)):
        along = 0.0
        for i in range(vector.size):
            along += directions[k, i] * vector[i]
        metric.along[k] = along * metric.stretch[k]
    for k in range(len(directions)):
        along = metric.along[k]
        for i in range(vector.size):
            vector[i] += along * directions[k, i]


def diagonal_metric(scale: Vector) -> Metric:
    return Metric(scale=scale, directions=np.empty((0, scale.size)), stretch=np.empty(0), along=np.empty(0))


def fit_metric(draws: Matrix, gradients: Matrix, previous: Metric, form: str, target: Target | None = None) -> Metric:
    """The metric that whitens these draws. `form` is "diagonal", "dense" or "auto".

    A hub, such as a group's sd, is weakly tied to very many coordinates. A short window can't show each of those
    links, but the `target`'s curvature can, if it is given.
    """
    points = draws
    with np.errstate(all="ignore"):
        rounding = 1e-9 * np.abs(gradients[0])
        draws, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
        spread, slope = np.linalg.norm(draws, axis=0), np.linalg.norm(gradients, axis=0)
        # A gradient that never changes, as on one side of a Laplace density, says nothing of the scale.
        scale = np.where(slope > rounding, np.sqrt(spread / slope), spread / np.sqrt(len(draws)))
        usable = (scale > 0) & np.isfinite(scale) & (spread > 1e-13 * previous.scale)
        scale = np.where(usable, scale, previous.scale)
        draws, gradients = draws / scale, gradients * scale
    count, size = draws.shape
    if form == "diagonal" or size == 1 or not (usable & (slope > rounding)).all():
        return diagonal_metric(scale)

    if count >= 2 * size + 4 and (size <= LARGEST_DENSE or form == "dense"):
        variances, directions = _balance(draws, gradients)
        # A direction is worth its cost only if it stands out from the noise of the estimate.
        least = 1.0 if form == "dense" else 1.1 + np.sqrt(size / count)
    else:
        # One half proposes directions and the other measures them, so that noise is not taken for shape.
        half, rank = count // 2, min(MOST_DIRECTIONS, count // 16)
        if rank == 0:
            return diagonal_metric(scale)
        proposed = [_widest(draws[:half], rank), _widest(gradients[:half], rank)]
        if target is not None:
            # A coordinate's variance times its gradient's is the larger, the better the others predict it.
            proposed.append(_links(target, points, scale, np.argsort(spread * slope)[-min(MOST_HUBS, rank) :]))
        basis = np.linalg.qr(np.hstack(proposed))[0]
        variances, within = _balance(*((rows - rows.mean(axis=0)) @ basis for rows in (draws[half:], gradients[half:])))
        # The scale should suit all the other directions, which a few wide or narrow ones have drawn it away from.
        outside = [np.linalg.norm(rows - rows @ basis @ basis.T) for rows in (draws[half:], gradients[half:])]
        bulk = outside[0] / outside[1] if basis.shape[1] < size and min(outside) > 0 else 1.0
        scale, variances = scale * np.sqrt(bulk), variances / bulk
        directions, least = basis @ within, 2.0
    kept = np.abs(np.log(variances)) >= np.log(least)
    return Metric(
        scale=scale, directions=directions.T[kept], stretch=np.sqrt(variances[kept]) - 1, along=variances[kept]
    )


def has_settled(draws: Matrix, length: float, last_length: float, depth_limit: int) -> bool:
    """Whether a longer window would hardly improve on a metric fitted to these draws.

    They must have mixed. And their trajectories, of this mean `length`, must be short already, or no shorter than in
    the window before.
    """
    if len(draws) < 30 or length > 2 ** (depth_limit - 2):
        return False
    centred = draws - draws.mean(axis=0)
    mixed = ((centred[1:] * centred[:-1]).sum(axis=0) < MOST_CORRELATION * (centred**2).sum(axis=0)).all()
    return bool(mixed and (length <= SHORT or (len(draws) >= 80 and length > 0.75 * last_length)))


def _widest(rows: Matrix, count: int) -> Matrix:
    """Columns that span the directions in which the rows vary most."""
    return rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, -count:]


def _links(target: Target, points: Matrix, scale: Vector, hubs: Array) -> Matrix:
    """Columns that span some coordinates, and the mean change of the gradient along each of them."""
    units, changes = np.zeros((2, len(hubs), scale.size))
    units[np.arange(len(hubs)), hubs] = 1
    here, there = np.empty((2, scale.size))
    for point in points[:: -max(len(points) // PROBED_DRAWS, 1)]:
        target.log_density(point, here)
        for unit, change in zip(units, changes):
            target.log_density(point + 0.1 * scale * unit, there)
            change += np.nan_to_num(scale * (there - here), posinf=0, neginf=0)
    return np.vstack([units, changes]).T


def _balance(draws: Matrix, gradients: Matrix) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of the S that solves S cov(gradients) S = cov(draws), for centred rows."""
    count, size = draws.shape
    both = np.zeros((2, count + size, size))
    both[0, :count], both[1, :count] = draws, gradients
    # The ridge leaves a direction at 1 when neither the draws nor the gradients have explored it.
    both[:, count:] = (1e-8 * np.abs(both).max(axis=(1, 2)).min() + 1e-150) * np.eye(size)
    of_draws, of_gradients = np.linalg.qr(both, mode="r")
    directions, sds, _ = np.linalg.svd(balanced_root(of_draws.T, of_gradients.T)[0])
    return np.clip(sds**2, 1e-12, 1e12), directions
