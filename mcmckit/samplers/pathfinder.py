"""Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022, JMLR 23:306).

L-BFGS keeps an estimate of the inverse curvature as it climbs, so each point on its path offers a Gaussian for free.
Keep the one with the highest ELBO. That need not be at the top, which in a hierarchy may hold no mass.
"""

import numpy as np

from mcmckit.interface.search.climbing import MEMORY, Climber, ascend, measure
from mcmckit.interface.search.survey import slopes_at
from mcmckit.numerics.gaussian import POINTS_PER_DIMENSION, Gaussian, match_slopes
from mcmckit.samplers.approximation import Fit, GaussianApproximation, elbo_from, paired_noise, scored

MOST_STEPS = 1000
PATIENCE = 15
"""A path ends after this many steps with no better Gaussian."""
MOST_REFINED = 500
MOST_REFINEMENTS = 8


class Pathfinder(GaussianApproximation):
    """A quick approximation to the posterior of any model with a density, from the paths of an optimiser.

    There is one path for each mode found. The fit warns if `post.info["pareto_k"]` says that it can't be trusted.

    Parameters
    ----------
    correct : bool
        Whether to correct the draws by importance sampling.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6, 3]), mk.Pathfinder(), seed=1)
    >>> round(float(post.mean("rate"))), post.info["pareto_k"] < 0.7
    (5, True)
    """

    def fit(self, climber: Climber, rng: np.random.Generator) -> Gaussian:
        return refine(climber, follow_path(climber, rng), rng)


def local_gaussian(climber: Climber) -> Gaussian:
    """The Gaussian that has the climber's gradient, and its estimate of the curvature: the paper's algorithm 4."""
    scale, position = climber.scale.copy(), climber.position.copy()
    rows = np.arange(max(climber.step_count - MEMORY, 0), climber.step_count) % MEMORY
    gaussian = Gaussian.independent(position, scale)
    if rows.size:
        step, change = climber.steps[rows[-1]], climber.changes[rows[-1]]
        scale *= np.sqrt(step @ change / ((scale * change) ** 2).sum())
        steps, changes = climber.steps[rows] / scale, climber.changes[rows] * scale
        # The BFGS updates change the covariance only along the steps and the changes of gradient.
        axes = np.linalg.qr(np.vstack([steps, changes]).T)[0]
        covariance = identity = np.eye(axes.shape[1])
        for step, change in zip(steps @ axes, changes @ axes):
            keep = identity - np.outer(step, change) / (step @ change)
            covariance = keep @ covariance @ keep.T + np.outer(step, step) / (step @ change)
        if np.isfinite(covariance).all():
            variances, directions = np.linalg.eigh(covariance)
            gaussian = Gaussian(position, scale, axes, directions * np.sqrt(np.maximum(variances, 1e-14)))
    # One Newton step leads to the centre.
    return gaussian._replace(centre=gaussian.points(gaussian.slopes_in_noise(climber.gradient)))


def follow_path(climber: Climber, rng: np.random.Generator) -> Gaussian:
    """Climb, and keep the Gaussian with the highest ELBO. All are scored on the same noise, so that they err alike."""
    noise, idle = paired_noise(rng, 4, climber.position.size), 0
    best = scored(climber, Gaussian.independent(climber.position.copy(), climber.scale.copy()), noise)
    for step in range(1, MOST_STEPS):
        rising = ascend(climber, 1)
        if step % MEMORY == 0:
            measure(climber)
        fit = scored(climber, local_gaussian(climber), noise)
        idle = 0 if fit.elbo > best.elbo + 0.05 else idle + 1
        best = fit if fit.elbo > best.elbo else best
        if not rising or idle >= PATIENCE:
            break
    return best.gaussian


def refine(climber: Climber, gaussian: Gaussian, rng: np.random.Generator) -> Gaussian:
    """Refit a Gaussian to the gradients at its own draws, for as long as that raises the ELBO.

    The paper has no such step. But a path learns the curvature only along itself, and with a few dozen correlated
    parameters that leaves the importance weights useless.
    """
    size = gaussian.centre.size
    noise = paired_noise(rng, max(POINTS_PER_DIMENSION * size if size <= MOST_REFINED else 0, 30), size)
    best, candidate = Fit(gaussian, -np.inf), gaussian
    for _ in range(MOST_REFINEMENTS):
        points = candidate.points(noise)
        heights, slopes = slopes_at(climber, points)
        if not (gain := (elbo := elbo_from(candidate, noise, heights)) - best.elbo) > 0:
            break
        best, inside = Fit(candidate, elbo), np.isfinite(heights)
        if gain < 0.1 or (matched := match_slopes(points[inside], slopes[inside])) is None:
            break
        candidate = matched
    return best.gaussian
