"""Automatic differentiation variational inference (Kucukelbir, Tran, Ranganath, Gelman and Blei 2017, JMLR 18).

Find the Gaussian on the unconstrained scale with the highest ELBO. Write its draws as centre + root @ noise, and the
ELBO's gradient comes from the model's own. The paper draws fresh noise for each small step. Here the noise is drawn
once (Giordano, Ingram and Broderick 2024, JMLR 25), so the ELBO is an ordinary function: each step can be checked,
and the ascent knows when it has ended.
"""

import numpy as np

from mcmckit.interface.search.climbing import Climber
from mcmckit.interface.search.survey import slopes_at
from mcmckit.numerics.arrays import Matrix
from mcmckit.numerics.gaussian import Gaussian, root_of
from mcmckit.samplers.approximation import GaussianApproximation, elbo_from, paired_noise, require_dense
from mcmckit.samplers.pathfinder import follow_path, refine

MOST_FULL_RANK = 200
"""By default, larger models get independent coordinates."""
FEWEST_PAIRS = 250
PAIRS_PER_DIMENSION = 4
MOST_STEPS = 500
SETTLED = 1e-3
"""The ascent ends when a step would gain fewer nats than this."""
LARGEST_CHANGE = 10.0
"""The most by which one step may multiply or divide a variance."""


class ADVI(GaussianApproximation):
    """The Gaussian that is nearest to the posterior of any model with a density, by gradient ascent of the ELBO.

    The fit warns if `post.info["pareto_k"]` says that it can't be trusted.

    Parameters
    ----------
    full_rank : bool, optional
        Whether the Gaussian has correlations. If not, it is the mean-field approximation, which is too narrow where
        parameters are correlated. By default, full rank for up to 200 parameters.
    correct : bool
        Whether to correct the draws by importance sampling.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6, 3]), mk.ADVI(), seed=1)
    >>> round(float(post.mean("rate"))), post.info["pareto_k"] < 0.7
    (5, True)
    """

    def __init__(self, full_rank: bool | None = None, correct: bool = True) -> None:
        if not (full_rank is None or isinstance(full_rank, bool | np.bool_)):
            raise ValueError(f"full_rank must be True, False or None, not {full_rank!r}.")
        self.full_rank = full_rank
        super().__init__(correct)

    def check_size(self, size: int) -> None:
        if self.full_rank:
            require_dense("Full-rank ADVI", size)

    def fit(self, climber: Climber, rng: np.random.Generator) -> Gaussian:
        size, guide = climber.position.size, refine(climber, follow_path(climber, rng), rng)
        if size <= MOST_FULL_RANK if self.full_rank is None else self.full_rank:
            noise = paired_noise(rng, max(FEWEST_PAIRS, PAIRS_PER_DIMENSION * size), size)
            # With exactly the right covariance, the noise gives the exact ELBO of a Gaussian posterior.
            noise = np.linalg.solve(root_of(noise / np.sqrt(len(noise))), noise.T).T
            return ascend_elbo(climber, Gaussian.from_root(guide.centre, guide.steps(np.eye(size)).T), noise)
        noise = paired_noise(rng, FEWEST_PAIRS, size)
        start = Gaussian.independent(guide.centre, np.minimum(guide.sds, climber.scale))
        return ascend_elbo(climber, start, noise / noise.std(axis=0), guide)


def natural_step(gaussian: Gaussian, noise: Matrix, slopes: Matrix, length: float, guide: Gaussian | None) -> Gaussian:
    """Move some of the way to the Gaussian that has the posterior's mean slope and mean curvature.

    That is the natural gradient of the ELBO. By Stein's lemma, the mean curvature is -E[slope × noise], in units of the
    noise. At the best Gaussian it is the identity, and the mean slope is zero.
    """

    def stretch(curvatures: Matrix) -> Matrix:
        return np.clip(curvatures, 1 / LARGEST_CHANGE, LARGEST_CHANGE) ** (-length / 2)

    pulls = gaussian.slopes_in_noise(slopes)
    if guide is None:
        curvatures, axes = np.linalg.eigh(-(pulls.T @ noise + noise.T @ pulls) / (2 * len(noise)))
        guide = moved = gaussian._replace(inner=gaussian.inner @ (axes * stretch(curvatures)) @ axes.T)
    else:
        moved = gaussian._replace(scale=gaussian.scale * stretch(-(pulls * noise).mean(axis=0)))
    return moved._replace(centre=moved.centre + length * guide.steps(guide.slopes_in_noise(slopes.mean(axis=0))))


def ascend_elbo(climber: Climber, gaussian: Gaussian, noise: Matrix, guide: Gaussian | None = None) -> Gaussian:
    """Take steps while they raise the ELBO, and halve any that does not.

    With a `guide` the coordinates stay independent, and the guide's correlations only steer the centre along ridges.
    """
    heights, slopes = slopes_at(climber, gaussian.points(noise))
    elbo, length = elbo_from(gaussian, noise, heights), 1.0
    for _ in range(MOST_STEPS):
        inside = np.isfinite(heights)
        if not inside.any() or length < 1e-4:
            break
        trial = natural_step(gaussian, noise[inside], slopes[inside], length, guide)
        new_heights, new_slopes = slopes_at(climber, trial.points(noise))
        gain = (new_elbo := elbo_from(trial, noise, new_heights)) - elbo
        if gain > 0:
            gaussian, heights, slopes, elbo = trial, new_heights, new_slopes, new_elbo
        if abs(gain) < SETTLED * length:
            break
        length = min(1.5 * length, 1.0) if gain > 0 else length / 2
    return gaussian
