"""Distributions of response times and of angles, whose densities need a series."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.domains import Domain, NonNegative, Positive, Real
from mcmckit.graph.expression import Expr
from mcmckit.graph.series import log_bessel_scaled, log_passage
from mcmckit.graph.supports import Circle
from mcmckit.latent.first_passage import draw_times
from mcmckit.numerics.arrays import Array, Shape

Share: TypeAlias = Annotated[Any, Domain("above 0 and below 1", lambda x: [x > 0, x < 1])]


class Wiener(Distribution):
    """The choice and the response time of a drift-diffusion model, as one signed time: positive at the upper bound.

    Evidence starts at `start × boundary`, and drifts with unit noise until it reaches 0 or `boundary`. The response
    follows `delay` later. With `drift_sd`, each trial's drift is drawn from a normal distribution.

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

    def formula(self, x: Expr) -> Expr:
        # Leaving at the upper bound is leaving at the lower one, in a mirror.
        upper = x > 0
        drift, start = (1 - 2 * upper) * self.drift, ops.where(upper, 1 - self.start, self.start)
        time, distance = abs(x) - self.delay, self.boundary * start
        standard = log_passage(time / ops.square(self.boundary), start) - 2 * ops.log(self.boundary)
        tilt = -drift * (distance + 0.5 * drift * time)
        if self.drift_sd.is_constant and not self.drift_sd.value.any():
            return standard + tilt
        # The mean of exp(tilt) over a normal drift (Blurton, Kesselmeier and Gondan 2017, equation 1).
        spread = ops.square(self.drift_sd) * abs(time)
        return standard + (tilt + 0.5 * ops.square(self.drift_sd * distance)) / (1 + spread) - 0.5 * ops.log1p(spread)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        boundary, drift = self.boundary.value, rng.normal(self.drift.value, self.drift_sd.value, shape)
        times = draw_times((drift * boundary).ravel(), np.broadcast_to(self.start.value, shape).ravel(), rng)
        return times.reshape(shape) * boundary**2 + np.sign(times).reshape(shape) * self.delay.value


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
