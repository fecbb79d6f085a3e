"""The default fit of a `SpikeGLM`: a Gaussian for the weights, mixed over each filter's scale and smoothness.

It repeats three steps, each of which holds the others' results fixed.

1. Newton's method finds the mean of the weights that is best when the likelihood is averaged over their
   uncertainty. At the end this is the variational Gaussian. Unlike one at the mode, it keeps a refractory period.
2. The averaged curvature gives a Gaussian stand-in for the likelihood.
3. Under that stand-in the weights integrate out, which gives each filter's scale and smoothness on a grid.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import linalg

from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Run, RunLength, Solver
from mcmckit.models.encoding.counts import ShapeLikelihood, expected_terms
from mcmckit.models.encoding.design import Design
from mcmckit.models.encoding.filters import relative_sds
from mcmckit.models.encoding.grids import Grid, filter_grid, prior_on_grid, shape_grid
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.threads import cancellation
from mcmckit.posterior.posterior import Posterior

TOLERANCE = 0.05
"""Newton's method stops at a step whose squared length, in posterior sds, is below this."""
MOST_STEPS = 200
MOST_GROWTH = 4.0
"""A predictor's variance may grow by this much in one round, so that the rate grows by at most e²."""
KEPT_CELLS = 2**25
"""The most numbers of the design matrix that are held in memory."""
PRIOR_SETS = 256
"""How many values of the scales and smoothnesses the draws share. Each costs a Cholesky factor."""


class Problem(NamedTuple):
    """A design, the bins that count, the family of the counts, and the priors."""

    design: Design
    rows: Array
    family: str
    priors: Mapping[str, Any]
    filters: list[int]
    """Each term's element of the priors for the scale and the smoothness."""


class Bins:
    """Some bins, each of which stands for `weights` of them, with the mean and variance of their predictors."""

    def __init__(self, design: Design, rows: Array, weights: Array | float, first: bool) -> None:
        self.design, self.rows, self.counts = design, rows, design.counts[rows]
        self.weights = np.broadcast_to(weights, rows.shape)
        self.mean, self.variance = np.zeros(len(rows)), np.zeros(len(rows))
        self.most_growth = MOST_GROWTH if first else np.inf
        self.kept = list(design.blocks(rows)) if first else None


def stages(design: Design, rows: Array) -> list[tuple[Array, Array | float]]:
    """The rows and their weights for each stage of a fit. Most rounds need only the spikes and some empty bins."""
    spiked, room = design.counts[rows] > 0, KEPT_CELLS // design.size
    size = min(max(4 * spiked.sum(), 10_000), room)
    if len(rows) <= min(2 * size, room):
        return [(rows, 1.0)]
    chance = np.where(spiked, size / 2 / max(spiked.sum(), 1), 0.75 * size / max((~spiked).sum(), 1)).clip(max=1)
    chosen = np.random.default_rng(0).random(len(rows)) < chance
    return [(rows[chosen], 1 / chance[chosen]), (rows, 1.0)]


class Approximation:
    """The fit. Weight 0 is the baseline less its prior mean, so every weight's prior is centred on zero.

    The stand-in for the log likelihood of the weights w is pullᵀ w - wᵀ curvature w / 2.
    """

    def __init__(self, problem: Problem, tick: Callable[[], Any] = lambda: None) -> None:
        self.design, rows, self.family, self.priors, filters = problem
        self.tick, count = tick, len(self.design.terms)
        if not isinstance(self.priors["baseline"], Normal):
            raise ValueError("This fit needs a normal prior for 'baseline'. For any other, use mk.NUTS().")
        self.centre, self.baseline_sd = (float(getattr(self.priors["baseline"], a).value) for a in ("mean", "sd"))
        self.offset = self.centre + np.log(self.design.bin_width)
        self.grid_priors = [prior_on_grid(name, self.priors[name], filters) for name in ("scale", "smoothness")]
        self.prior_precision = self.precisions(np.ones(count), np.ones(count))
        self.mean, self.shape = np.zeros(self.design.size), 10.0
        self.root: Any = None
        self.mean[0] = np.log((self.design.counts[rows].sum() + 0.5) / len(rows)) - self.offset
        for number, (chosen, weights) in enumerate(stages(self.design, rows)):
            self.converge(Bins(self.design, chosen, weights, first=number == 0))

    def precisions(self, scale: Array, smoothness: Array) -> Array:
        """The prior precision (..., weight), given each filter's scale and smoothness (..., filter)."""
        sds = [np.full((*scale.shape[:-1], 1), self.baseline_sd)]
        for k, term in enumerate(self.design.terms):
            sds.append(term.unit * scale[..., k, None] * relative_sds(term.roughness, smoothness[..., k, None]))
        return np.concatenate(sds, axis=-1) ** -2

    def converge(self, bins: Bins) -> None:
        """Repeat the three steps until a new round no longer moves the mean."""
        self.pace, last_move = 1.0, np.inf
        for number in range(MOST_STEPS):
            first, shape = self.root is None, self.shape
            move = self.climb(bins)
            self.learn_priors(bins)
            if not first and move < TOLERANCE and abs(np.log(self.shape / shape)) < TOLERANCE:
                return
            # Where spikes never happen, the variances and the curvature can overshoot each other by turns.
            if move > last_move and number > 3:
                self.pace /= 2
            last_move, bins.most_growth = move, MOST_GROWTH
        raise ValueError(f"The fit did not settle in {MOST_STEPS} rounds. Use mk.NUTS(), or shorter filters.")

    def expand(self, bins: Bins, mean: Array, renew: bool) -> tuple[float, Array, Array]:
        """The averaged log posterior, and the likelihood's gradient and curvature. This is one pass over the bins."""
        value, gradient, curvature = (
            -self.prior_precision @ mean**2 / 2,
            np.zeros(mean.size),
            np.zeros((mean.size,) * 2),
        )
        for part, matrix in bins.kept or self.design.blocks(bins.rows):
            if (cancelled := cancellation.get()) and cancelled.is_set():
                raise KeyboardInterrupt
            if renew and self.root is not None:
                spread = linalg.blas.dtrmm(1.0, self.root, matrix.T, lower=True)
                change = np.einsum("ij,ij->j", spread, spread) - bins.variance[part]
                bins.variance[part] += self.pace * change.clip(max=bins.most_growth)
            bins.mean[part], weights = self.offset + matrix @ mean, bins.weights[part]
            with np.errstate(over="ignore", invalid="ignore"):
                terms = expected_terms(self.family, bins.counts[part], bins.mean[part], bins.variance[part], self.shape)
                scaled = matrix * np.sqrt(weights * terms[2])[:, None]
                value += weights @ terms[0]
                gradient += (weights * terms[1]) @ matrix
                curvature += scaled.T @ scaled
        self.tick()
        return value, gradient, curvature

    def climb(self, bins: Bins) -> float:
        """Steps 1 and 2. It returns the squared length of the first of Newton's steps."""
        value, gradient, self.curvature = self.expand(bins, self.mean, renew=True)
        lengths = []
        for _ in range(MOST_STEPS):
            self.pull = gradient + self.curvature @ self.mean
            slope = gradient - self.prior_precision * self.mean
            step = linalg.cho_solve((self.factor(self.prior_precision), True), slope)
            lengths.append(slope @ step)
            if lengths[-1] < TOLERANCE:
                self.mean = self.mean + step
                break
            while not (tried := self.expand(bins, self.mean + step, renew=False))[0] >= value - TOLERANCE:
                step /= 4
            self.mean, (value, gradient, self.curvature) = self.mean + step, tried
        return float(lengths[0])

    def factor(self, prior_precision: Array) -> Array:
        """The lower Cholesky factor of the posterior precision."""
        return np.asarray(linalg.cholesky(self.curvature + np.diag(prior_precision), lower=True, check_finite=False))

    def covariance(self) -> Array:
        """The covariance of the weights. It is rootᵀ root."""
        self.root = linalg.lapack.dtrtri(self.factor(self.prior_precision), lower=True)[0]
        return np.asarray(self.root.T @ self.root)

    def learn_priors(self, bins: Bins) -> None:
        """Step 3, for each filter and for the negative binomial's shape."""
        covariance, self.grids = self.covariance(), []
        for term, own, *priors in zip(self.design.terms, self.design.columns, *self.grid_priors):
            marginal = self.mean[own], covariance[own, own], self.prior_precision[own]
            self.grids.append(filter_grid(term, *marginal, *priors))
        learnt = self.precisions(*np.reshape([grid.centre() for grid in self.grids], (-1, 2)).T)
        self.prior_precision *= (learnt / self.prior_precision) ** self.pace
        self.variances = np.diag(self.covariance())
        if self.family == "negative_binomial":
            likelihood = ShapeLikelihood(bins.counts, bins.weights, bins.mean, bins.variance)
            self.shapes: Grid = shape_grid(likelihood, self.priors["shape"])
            self.shape = float(self.shapes.centre()[0])

    def point(self) -> dict[str, Any]:
        """The centre of the parameters that the likelihood depends on."""
        return {"baseline": self.centre + self.mean[0], "weights": self.mean[1:], "shape": self.shape}

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draws of every parameter."""
        sets = min(count, PRIOR_SETS)
        scale, smoothness = np.stack([grid.draw(sets, rng) for grid in self.grids], axis=-1)
        weights, which = rng.standard_normal((count, self.mean.size)), rng.permutation(count) % sets
        for number, precision in enumerate(self.precisions(scale, smoothness)):
            factor, own = self.factor(precision), which == number
            whitened = weights[own] + linalg.solve_triangular(factor, self.pull, lower=True, check_finite=False)
            weights[own] = linalg.solve_triangular(factor, whitened.T, "T", lower=True, check_finite=False).T
        draws = {"baseline": self.centre + weights[:, 0], "scale": scale[which], "smoothness": smoothness[which]}
        draws["weights"] = weights[:, 1:]
        return draws | ({"shape": self.shapes.draw(count, rng)[0]} if self.family == "negative_binomial" else {})


class VariationalNewton(Solver):
    """The default fit of a `SpikeGLM`: Newton's method for the weights, and grids for each filter's smoothness.

    It runs no chains. The seed changes only the draws that it makes from its result.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.SpikeGLM(np.random.default_rng(0).poisson(0.2, 2000), bin_width=0.01)
    >>> round(float(np.exp(mk.sample(model, VariationalNewton(), seed=1).mean("baseline"))), -1)
    20.0
    """

    view: ClassVar[str] = "gradient"
    run_length: ClassVar[RunLength] = RunLength(draws=500, warmup=0)

    def solve(self, model: Model, run: Run) -> Posterior:
        from tqdm.auto import tqdm

        if not isinstance(problem := getattr(model, "problem", None), Problem):
            raise ValueError(f"VariationalNewton fits a SpikeGLM, not a {type(model).__name__}. Use NUTS.")
        with tqdm(desc="Fitting", unit=" passes", delay=0.3, disable=not run.progress) as bar:
            fit = Approximation(problem, bar.update)
        chains, length = len(run.streams), run.length.draws
        draws = fit.draw(chains * length, run.streams[0])
        draws = {name: x.reshape(chains, length, *x.shape[1:]) for name, x in draws.items()}
        return Posterior(model, draws, info={"independent": True})
