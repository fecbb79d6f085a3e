"""The family `wiener`: a diffusion between two bounds, with a few trials that have nothing to do with it.

Contaminants, such as fast guesses and lapses of attention, take either choice by chance (Ratcliff and Tuerlinckx
2002). Their times have a histogram that is learnt. A flat density would give fast guesses too little, so they would
still pull the delay towards themselves.

The delay varies between trials unless it is told not to. With one fixed delay, the contaminants would absorb the real
decisions that followed a short one, and the boundary would widen to cover those that followed a long one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import Beta
from mcmckit.graph.distributions.domains import Probability, RealVector
from mcmckit.graph.distributions.multivariate import Dirichlet
from mcmckit.graph.distributions.positive import HalfNormal, LogNormal
from mcmckit.graph.distributions.timing import Wiener
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.structure import pick
from mcmckit.latent.first_passage import chance_of_lower
from mcmckit.models.regression.parameters import Family, Parameter
from mcmckit.numerics.arrays import Array, Shape

FAST_BINS = 6
FAST_SHARE = 0.1
"""The fast bins divide the times up to this quantile. One more bin reaches to the slowest trial."""
LONGEST_MEDIAN = 20.0


def contaminant_edges(times: Array) -> list[float]:
    fast = float(np.quantile(times, FAST_SHARE))
    return [*np.linspace(0, fast, FAST_BINS + 1).tolist(), max(float(times.max()), 2 * fast)]


class Contaminated(Distribution):
    """Signed times, of which a `share` have a random sign, and lie in each bin with the chance in `weights`."""

    distribution: Distribution
    share: Probability
    weights: RealVector
    edges: tuple[float, ...]

    def formula(self, x: Expr) -> Expr:
        bins = sum((abs(x) > edge for edge in self.edges[1:-1]), constant(0.0))
        guess = ops.log(self.share) + pick(ops.log(self.weights / (2 * np.diff(self.edges))), bins)
        decision = ops.log(1 - self.share) + self.distribution.formula(x)
        return ops.logaddexp(decision, ops.where(abs(x) <= self.edges[-1], guess, -np.inf))

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        edges = np.array(self.edges)
        bins = (rng.random((*shape, 1)) > self.weights.value.cumsum(axis=-1)[..., :-1]).sum(axis=-1)
        guesses = rng.uniform(edges[bins], edges[bins + 1]) * rng.choice([-1, 1], shape)
        return np.where(rng.random(shape) < self.share.value, guesses, self.distribution.draw(rng, shape))


def _distribution(p: Any) -> Distribution:
    plain = Wiener(drift=p.mu, **{name: p[name] for name in ("boundary", "start", "delay", "delay_range", "drift_sd")})
    if p.is_held("contaminants", 0):
        return plain
    edges = tuple(p.constants["contaminant edges"])
    return Contaminated(distribution=plain, share=p["contaminants"], weights=p["contaminant_times"], edges=edges)


def _over_drifts(p: Any, measure: Callable[[Array], Array]) -> Array:
    """The mean over trials of a function of the drift in standard units, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(1 if p.is_held("drift_sd", 0) else 31)
    parts = (weight * measure((p.mu + node * p["drift_sd"]) * p["boundary"]) for node, weight in zip(nodes, weights))
    return sum(parts) / weights.sum()


def _chance_of_upper(p: Any) -> Array:
    return _over_drifts(p, lambda drift: 1 - chance_of_lower(drift, p["start"]))


def _mean_time(p: Any) -> Array:
    def decision(drift: Array) -> Array:
        # Wald's identity: the mean distance travelled is the drift times the mean time. At zero, take the limit.
        start, slow = p["start"], abs(drift) < 1e-6
        return np.where(slow, start * (1 - start), (1 - chance_of_lower(drift, start) - start) / (drift + slow))

    return p["delay"] + p["boundary"] ** 2 * _over_drifts(p, decision)


def _within_times(guess: float) -> Distribution:
    return LogNormal(log_mean=np.log(guess), log_sd=1)


WIENER = Family(
    "identity",
    {
        "boundary": Parameter("log", lambda s: 2 * np.sqrt(np.median(abs(s.y)) / 2), _within_times, spread=0.4),
        "start": Parameter("logit", lambda s: 0.5, lambda guess: Beta(alpha=4, beta=4), spread=0.3),
        "delay": Parameter("log", lambda s: 0.7 * np.quantile(abs(s.y), FAST_SHARE), _within_times, spread=0.4),
        "delay_range": Parameter(
            "log", lambda s: 0.3 * np.quantile(abs(s.y), FAST_SHARE), lambda guess: HalfNormal(sd=2 * guess), spread=0.4
        ),
        "drift_sd": Parameter("log", lambda s: 0.7, lambda guess: HalfNormal(sd=2), spread=0.4, held=0.0),
        "contaminants": Parameter("logit", lambda s: 0.02, lambda guess: Beta(alpha=1, beta=30), spread=0.4),
        "contaminant_times": Parameter(
            None, lambda s: np.full(FAST_BINS + 1, 1 / (FAST_BINS + 1)), lambda guess: Dirichlet(concentration=guess**0)
        ),
    },
    _distribution,
    "positive",
    lambda y, trials: y > 0,
    mean=_mean_time,
    scale=lambda y: (0.0, float(np.sqrt(1 / np.median(abs(y))))),
    main="drift",
    measures={"choice": _chance_of_upper},
)
