"""Distributions of response times and of angles, whose densities need a series."""

import functools
from typing import Annotated, Any, TypeAlias

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.domains import Domain, NonNegative, Positive, Real
from mcmckit.graph.expression import Expr
from mcmckit.graph.functions import maximum, minimum
from mcmckit.graph.series import log_bessel_scaled, log_passage, log_passage_between
from mcmckit.graph.supports import Circle
from mcmckit.latent.first_passage import draw_times
from mcmckit.numerics.arrays import Array, Shape

Share: TypeAlias = Annotated[Any, Domain("above 0 and below 1", lambda x: [x > 0, x < 1])]

NARROWEST = 1e-6
"""A narrower window, as a share of the decision's time, would lose more digits than widening it changes."""
DRIFT_NODES = 7


def _is_zero(argument: Expr) -> bool:
    return argument.is_constant and not argument.value.any()


class Wiener(Distribution):
    """The choice and the response time of a drift-diffusion model, as one signed time: positive at the upper bound.

    Evidence starts at `start × boundary`, and drifts with unit noise until it reaches 0 or `boundary`. The response
    follows `delay` later. With `drift_sd`, each trial's drift is drawn from a normal distribution. With
    `delay_range`, each trial's delay is uniform over a range of that width, whose middle is `delay`. No delay is
    negative: a range over twice `delay` counts as twice `delay`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.Wiener(drift=1, boundary=2, delay=0.3).log_density([0.8, -0.8, 0.2]).value.round(3)
    array([-0.13, -2.13,  -inf])
    """

    drift: Real
    boundary: Positive
    start: Share = 0.5
    delay: NonNegative = 0.0
    drift_sd: NonNegative = 0.0
    delay_range: NonNegative = 0.0

    def formula(self, x: Expr) -> Expr:
        # Leaving at the upper bound is leaving at the lower one, in a mirror.
        upper = x > 0
        drift, start = (1 - 2 * upper) * self.drift, ops.where(upper, 1 - self.start, self.start)
        time = abs(x) - self.delay
        if not _is_zero(self.delay_range):
            return self._over_delays(time, drift, start)
        standard = log_passage(time / ops.square(self.boundary), start) - 2 * ops.log(self.boundary)
        return standard + self._log_tilt(time, drift, self.boundary * start)

    def _log_tilt(self, time: Expr, drift: Expr, distance: Expr) -> Expr:
        """What the drift adds to the log density of a decision that takes this time."""
        tilt = -drift * (distance + 0.5 * drift * time)
        if _is_zero(self.drift_sd):
            return tilt
        # The mean of exp(tilt) over a normal drift (Blurton, Kesselmeier and Gondan 2017, equation 1).
        spread = ops.square(self.drift_sd) * abs(time)
        return (tilt + 0.5 * ops.square(self.drift_sd * distance)) / (1 + spread) - 0.5 * ops.log1p(spread)

    @property
    def _half_range(self) -> Expr:
        return minimum(0.5 * self.delay_range, self.delay)

    def _over_delays(self, time: Expr, drift: Expr, start: Expr) -> Expr:
        """The chance that the decision ends in the window that the delays leave for it, over that window's width."""
        half = maximum(self._half_range, NARROWEST * abs(time) + 1e-100)
        first, last, distance = time - half, time + half, self.boundary * start
        window = first / ops.square(self.boundary), last / ops.square(self.boundary)
        if _is_zero(self.drift_sd):
            return log_passage_between(*window, drift * self.boundary, start) - drift * distance - ops.log(2 * half)
        # Given a decision in the middle of the window, the drift is normal, and its tilt has an exact mean. What the
        # rest of the window changes is nearly flat in the drift, so a few Gauss-Hermite nodes can average it.
        begin, end, variance = maximum(first, 0), maximum(last, 0), ops.square(self.drift_sd)
        narrowing = ops.sqrt((1 + variance * begin) * (1 + variance * end))
        middle = (begin + end + variance * begin * end) / (1 + narrowing)
        mean, sd = (drift - variance * distance) / narrowing, self.drift_sd / ops.sqrt(narrowing)
        nodes, weights = np.polynomial.hermite_e.hermegauss(DRIFT_NODES)
        terms = (
            log_passage_between(*window, own * self.boundary, start) + 0.5 * middle * ops.square(own) + np.log(weight)
            for own, weight in zip((mean + node * sd for node in nodes), weights / weights.sum())
        )
        return functools.reduce(ops.logaddexp, terms) + self._log_tilt(middle, drift, distance) - ops.log(2 * half)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        boundary, drift = self.boundary.value, rng.normal(self.drift.value, self.drift_sd.value, shape)
        times = draw_times((drift * boundary).ravel(), np.broadcast_to(self.start.value, shape).ravel(), rng)
        delay = self.delay.value
        if not _is_zero(self.delay_range):
            delay = delay + self._half_range.value * rng.uniform(-1, 1, shape)
        return times.reshape(shape) * boundary**2 + np.sign(times).reshape(shape) * delay


class VonMises(Distribution):
    """Angles in radians, about a `mean` direction. A large `concentration` is like one over a variance.

    Data may lie from -π to π, or from 0 to 2π. Draws lie within half a turn of `mean`. So does a parameter with this
    prior, unless its posterior peaks on the far side: then it is given the turn that has that side in the middle.
    For an angle that may be anywhere, use a concentration of 0, since a `Uniform` prior has walls at its ends.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.VonMises(mean=0, concentration=2).log_density([0, 3.14159]).value.round(3)
    array([-0.662, -4.662])
    """

    mean: Real
    concentration: NonNegative

    @property
    def support(self) -> Circle:
        return Circle(self.mean - np.pi, self.mean + np.pi)

    def value_conditions(self, x: Expr) -> list[Expr]:
        # Any angle has a density. Known ones past a whole turn are almost surely degrees.
        return [abs(x) <= 2 * np.pi + 1e-3] if x.is_constant else []

    def formula(self, x: Expr) -> Expr:
        # cos(d) - 1 is -2 sin²(d / 2), which keeps its digits where the concentration is large.
        spread = ops.square(ops.sin(0.5 * (x - self.mean)))
        return -2 * self.concentration * spread - log_bessel_scaled(self.concentration) - np.log(2 * np.pi)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.mean.value + rng.vonmises(0.0, self.concentration.value, shape)
