"""What Pathfinder, ADVI and Laplace's approximation share: Gaussians, corrected by importance sampling.

Each method fits a Gaussian in the coordinates that NUTS uses, from the starts that chains would have. Draws from those
Gaussians are weighted by the ratio of the posterior's density to theirs, and resampled. The tail of the weights says
whether that worked: Pareto k is below 0.7 if it did (Yao, Vehtari, Simpson and Gelman 2018, ICML).
"""

import sys
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from mcmckit.diagnostics.pointwise import Weights, pareto_smooth
from mcmckit.interface.density import Density
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Run, RunLength, Solver
from mcmckit.interface.search.climbing import Climber, climber_on, place_and_measure
from mcmckit.interface.search.hills import heights_at
from mcmckit.interface.search.survey import Survey
from mcmckit.numerics.arrays import Array, Matrix, Vector
from mcmckit.numerics.gaussian import Gaussian
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.posterior import Posterior

WIDE_SHARE, WIDE_DF = 0.1, 3
"""This share of the draws has Student's tails, to find and to cover any mass that the Gaussian misses."""
LEAST_SHARE = 0.05
SAME_HILL = 5.0
"""A start needs no Gaussian of its own if its mean squared distance from another, in sds, is under this."""
NEGLIGIBLE = 20.0
"""A Gaussian is dropped if its ELBO is this much under the best."""
EVEN = 3.0
"""Weights that are all under this many times their mean have no tail, whatever shape is fitted to the largest."""
GOOD_K = 0.5
MOST_DOUBLINGS = 3
FEWEST_EFFECTIVE = 100
"""Weights that are worth fewer draws than this would do more harm than good."""
MOST_DENSE = 2000
"""The most parameters for a method that holds a whole covariance."""


class Fit(NamedTuple):
    """A Gaussian, and its evidence lower bound (ELBO): the log of the posterior's mass, less the distance to it."""

    gaussian: Gaussian
    elbo: float


def require_dense(method: str, size: int) -> None:
    """Refuse more parameters than a whole covariance can be held for."""
    if size > MOST_DENSE:
        raise ValueError(f"{method} takes at most {MOST_DENSE:,} parameters, not {size:,}. Use Pathfinder.")


def paired_noise(rng: np.random.Generator, pairs: int, size: int) -> Matrix:
    """Standard normal noise in opposite pairs, over which anything linear averages to zero."""
    noise = rng.standard_normal((pairs, size))
    return np.vstack([noise, -noise])


def elbo_from(gaussian: Gaussian, noise: Matrix, heights: Vector) -> float:
    """The mean of log p - log q, given log p at the points that some noise leads to.

    The posterior may have a wall that a few points fall beyond. The Gaussian then counts as cut off there.
    """
    inside = np.isfinite(heights)
    if inside.mean() < 0.5:
        return -np.inf
    return float((heights - gaussian.log_density_of_noise(noise))[inside].mean() + np.log(inside.mean()))


def scored(climber: Climber, gaussian: Gaussian, noise: Matrix) -> Fit:
    return Fit(gaussian, elbo_from(gaussian, noise, heights_at(climber, gaussian.points(noise))))


class GaussianApproximation(Solver):
    """A subclass fits one Gaussian from one start."""

    run_length: ClassVar[RunLength] = RunLength(draws=1000, warmup=0)

    def __init__(self, correct: bool = True) -> None:
        if not isinstance(correct, bool | np.bool_):
            raise ValueError(f"correct must be True or False, not {correct!r}.")
        self.correct = bool(correct)

    def fit(self, climber: Climber, rng: np.random.Generator) -> Gaussian:
        """The approximation, from a climber that stands at the start and has measured the ground."""
        raise NotImplementedError

    def check_size(self, size: int) -> None:
        """Refuse too many parameters."""

    def solve(self, model: Model, run: Run) -> Posterior:
        density, chains, rng = model.density().recentred(), len(run.streams), run.streams[0]
        count = chains * run.length.draws
        self.check_size(density.size)
        require_memory(40.0 * count * density.size, "These draws")
        with np.errstate(all="ignore"):
            fits = self._fits(density, run, "gradient" in model.views())
        gaussians, shares = [fit.gaussian for fit in fits], softmax(np.nan_to_num([fit.elbo for fit in fits]))
        survey = Survey(density, run.threads, "Weighing" if run.progress else None)
        # A poor fit to a mode has a low ELBO, whatever the mode's mass, so every Gaussian gets some draws.
        points, heights, weights = _weighted_draws(gaussians, shares + LEAST_SHARE, survey, count, rng)
        info: dict[str, Any] = {"pareto_k": weights.k, "effective_draws": weights.effective, "warmup": 0, "thin": 1}
        info |= {"elbo": max(fit.elbo for fit in fits) + float(model.log_jacobian.sum())}
        info["corrected"] = self.correct and weights.effective >= min(FEWEST_EFFECTIVE, count / 10)
        if not info["corrected"]:
            points = _draw(gaussians, shares, rng.standard_normal((count, density.size)), rng)
            heights = survey.heights(points)
            weights = pareto_smooth(np.where(np.isfinite(heights), 0.0, -np.inf))
        # Systematic resampling keeps copies side by side, so that a summary's ESS counts them for what they are.
        places = np.searchsorted(np.exp(weights.log).cumsum(), (np.arange(count) + rng.random()) / count)
        kept = np.minimum(places, len(points) - 1)
        draws = {name: x.reshape(chains, -1, *x.shape[1:]) for name, x in density.decode(points[kept]).items()}
        return Posterior(model, draws, {"lp": heights[kept].reshape(chains, -1)}, info)

    def _fits(self, density: Density, run: Run, has_gradient: bool) -> list[Fit]:
        target, fits = density.target(has_gradient), list[Fit]()
        climber, rng = climber_on(target, has_gradient), run.streams[0]
        noise = paired_noise(rng, 20, density.size)
        starts: Iterable[Vector] = [
            density.start(target, one, init, has_gradient) for one, init in zip(run.streams, run.inits)
        ]
        if run.progress:
            from tqdm.auto import tqdm

            starts = tqdm(starts, desc="Fitting", delay=0.3, file=sys.stderr)
        for start in starts:
            if not any((fit.gaussian.noise(start) ** 2).mean() < SAME_HILL for fit in fits):
                place_and_measure(climber, start)
                fits.append(scored(climber, self.fit(climber, rng), noise))
        return [fit for fit in fits if not fit.elbo < max(one.elbo for one in fits) - NEGLIGIBLE]


def _draw(gaussians: list[Gaussian], shares: Vector, noise: Matrix, rng: np.random.Generator) -> Matrix:
    points, which = np.empty(noise.shape), rng.choice(len(gaussians), len(noise), p=shares)
    for number, gaussian in enumerate(gaussians):
        points[which == number] = gaussian.points(noise[which == number])
    return points


def _log_widened(gaussian: Gaussian, points: Matrix) -> Vector:
    """The log density of the Gaussian, mixed with the Student's t that has its shape."""
    noise, size = gaussian.noise(points), points.shape[1]
    student = gammaln((WIDE_DF + size) / 2) - gammaln(WIDE_DF / 2) - size / 2 * np.log(WIDE_DF * np.pi)
    student -= (WIDE_DF + size) / 2 * np.log1p((noise**2).sum(axis=1) / WIDE_DF) + gaussian.log_volume
    return np.logaddexp(np.log1p(-WIDE_SHARE) + gaussian.log_density_of_noise(noise), np.log(WIDE_SHARE) + student)


def _weighted_draws(
    gaussians: list[Gaussian], shares: Vector, survey: Survey, count: int, rng: np.random.Generator
) -> tuple[Matrix, Vector, Weights]:
    """Points, the log density there, and their weights. Their number doubles while that is needed and can help."""
    shares, size = shares / shares.sum(), gaussians[0].centre.size
    batches: list[tuple[Array, Array, Array]] = []
    for doubling in range(MOST_DOUBLINGS + 1):
        length = max(count, 1000) * 2 ** max(doubling - 1, 0)
        widths = np.where(rng.random(length) < WIDE_SHARE, np.sqrt(WIDE_DF / rng.chisquare(WIDE_DF, length)), 1)
        points = _draw(gaussians, shares, widths[:, None] * rng.standard_normal((length, size)), rng)
        parts = [np.log(share) + _log_widened(gaussian, points) for gaussian, share in zip(gaussians, shares)]
        heights = survey.heights(points)
        batches.append((points, heights, heights - np.logaddexp.reduce(parts)))
        weights = pareto_smooth(np.concatenate([batch[2] for batch in batches]))
        if weights.k > GOOD_K and np.isfinite(heights).any() and weights.log.max() < np.log(EVEN / weights.log.size):
            weights = weights._replace(k=0.0)
        hopeless = weights.effective * 2 ** (MOST_DOUBLINGS - doubling) < FEWEST_EFFECTIVE
        if hopeless or (weights.k < GOOD_K and weights.effective > count / 2):
            break
    return np.vstack([batch[0] for batch in batches]), np.concatenate([batch[1] for batch in batches]), weights
