"""Exact draws from conjugate full conditionals.

In each family the gradient g of the log density gives a straight line, so the gradient at two points
gives the family's two parameters, for any model:

    normal   g(x)          = precision (mean - x)
    gamma    x g(x) + 1    = power (shape - rate x^power)
    beta     x (1 - x) g(x) = (alpha - 1) (1 - x) - (beta - 1) x

Rounding spoils the line if the points are far too close together or far apart. Their `spacing` follows
the last conditional's scale, and a step probes again whenever that turns out to be badly wrong.

Where a family is truncated, the tape leaves each element's lower and upper bounds after the gradient.
"""

from typing import Any

import numpy as np

from mcmckit.graph.gibbs.conditional import Conditional, get, probe, put
from mcmckit.graph.gibbs.truncated import MOST_STEPS_OUT, beta_within, gamma_within, normal_within
from mcmckit.interface.step import QuietStep
from mcmckit.numerics.arrays import Tensor, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.random import draw_gaussian
from mcmckit.samplers.slicing import Slices, slices_of

MOST_PROBES = 30
SMALLEST = 1e-150
"""Gamma draws with a tiny shape underflow. They stop here, where their squares are still floats."""
WIDER_FOR_VECTORS = 1e6
"""A nearly singular precision needs all its digits, and the gradients at probes far apart keep more of them."""
IMPROPER = (
    "A full conditional is improper or not finite. Give each parameter a proper prior, or other `init`. "
    "If a predictor varies little for its size, as a timestamp does, subtract its mean."
)


class ExactStep(QuietStep):
    """A conditional, with room for two points and the gradients there, and for a slice step in a far tail."""

    conditional: Conditional
    near: Vector
    far: Vector
    near_gradient: Vector
    far_gradient: Vector
    spacing: Vector
    slices: Slices


def room_for(conditional: Conditional) -> dict[str, Any]:
    """The arrays that an `ExactStep` needs."""
    names = ["near", "far", "near_gradient", "far_gradient", "spacing"]
    arrays = dict(zip(names, np.ones((len(names), conditional.index.size))))
    return arrays | {"slices": slices_of(np.ones(1), MOST_STEPS_OUT)}


@kernel
def _bounds(step: ExactStep, i: int) -> tuple[float, float]:
    result, size = step.conditional.result, step.near.size
    return result[size + i], result[2 * size + i]


@kernel
def _respace(step: ExactStep, i: int, wanted: float) -> bool:
    """Set an element's spacing, and say whether the last one was near enough to be trusted."""
    ratio = wanted / step.spacing[i]
    step.spacing[i] = wanted if 0.0 < ratio < np.inf else step.spacing[i] * 1e8
    return 1e-4 < ratio < 1e4


@kernel
def _normal_spacing(precision: float, gradient: float, x: float) -> float:
    """The largest of the sd, the distance to the mean, and a change that x is fine enough to hold."""
    return max(1.0 / np.sqrt(precision), abs(gradient) / precision, 1e-9 * abs(x)) if precision > 0.0 else 0.0


@kernel
def _find_precision(step: ExactStep) -> None:
    """Probe one spacing beyond the near point, and leave the precision in place of the far gradient."""
    near, far = step.near, step.far
    for i in range(near.size):
        far[i] = near[i] + step.spacing[i]
    probe(step.conditional, far, step.far_gradient)
    for i in range(near.size):
        step.far_gradient[i] = (step.near_gradient[i] - step.far_gradient[i]) / (far[i] - near[i])


class NormalStep(ExactStep):
    """Elements that are independent and normal, given the rest."""

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        x, gradient, precision = self.near, self.near_gradient, self.far_gradient
        get(self.conditional, x)
        probe(self.conditional, x, gradient)
        for _ in range(MOST_PROBES):
            _find_precision(self)
            trusted = True
            for i in range(x.size):
                trusted &= _respace(self, i, _normal_spacing(precision[i], gradient[i], x[i]))
            if trusted:
                for i in range(x.size):
                    x[i] += gradient[i] / precision[i] + rng.standard_normal() / np.sqrt(precision[i])
                return put(self.conditional, x)
        raise ValueError(IMPROPER)


class TruncatedNormalStep(ExactStep):
    """Normal elements that have bounds. With a bound on each side, the precision may be zero."""

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        x, gradient, precision = self.near, self.near_gradient, self.far_gradient
        get(self.conditional, x)
        probe(self.conditional, x, gradient)
        for _ in range(MOST_PROBES):
            _find_precision(self)
            trusted = True
            for i in range(x.size):
                lower, upper = _bounds(self, i)
                wanted = _normal_spacing(abs(precision[i]), gradient[i], x[i])
                trusted &= _respace(self, i, wanted if 0.0 < wanted < upper - lower else upper - lower)
            if trusted:
                for i in range(x.size):
                    lower, upper = _bounds(self, i)
                    x[i] += normal_within(self.slices, gradient[i], precision[i], lower - x[i], upper - x[i], rng)
                    x[i] = min(max(x[i], lower), upper)
                return put(self.conditional, x)
        raise ValueError(IMPROPER)


class JointNormalStep(ExactStep):
    """Vectors of one length that are normal, and independent of each other, given the rest.

    Moving element i of every vector at once gives row i of each one's precision. The first `apart` elements, such as
    random effects, do not affect one another, so one move serves them all. Only the lower triangle is filled.
    """

    precision: Tensor
    apart: int

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        x, gradient, precision = self.near, self.near_gradient, self.precision
        get(self.conditional, x)
        get(self.conditional, self.far)
        probe(self.conditional, x, gradient)
        length = precision.shape[1]
        for last in range(self.apart - 1, length):
            first = last if last >= self.apart else 0
            for _ in range(MOST_PROBES):
                for i in range(first, last + 1):
                    for k in range(i, x.size, length):
                        self.far[k] = x[k] + self.spacing[k]
                probe(self.conditional, self.far, self.far_gradient)
                trusted = True
                for i in range(first, last + 1):
                    for vector in range(len(precision)):
                        start = vector * length
                        k = start + i
                        per_unit = 1.0 / (self.far[k] - x[k])
                        for j in range(i + 1):
                            change = gradient[start + j] - self.far_gradient[start + j]
                            precision[vector, i, j] = change * per_unit if j == i or i >= self.apart else 0.0
                        wanted = _normal_spacing(precision[vector, i, i], gradient[k], x[k])
                        trusted &= _respace(self, k, WIDER_FOR_VECTORS * wanted)
                        self.far[k] = x[k]
                if trusted:
                    break
        for vector in range(len(precision)):
            draw_gaussian(precision[vector], gradient[vector * length : (vector + 1) * length], rng)
        for i in range(x.size):
            x[i] += gradient[i]
            if not abs(x[i]) < np.inf:
                raise ValueError(IMPROPER)
        put(self.conditional, x)


@kernel
def _root(u: float, power: float) -> float:
    return u if power == 1.0 else u ** (1.0 / power)


@kernel
def _find_shape_and_rate(step: ExactStep, power: float) -> None:
    """Leave them in place of the near and the far gradient."""
    for i in range(step.near.size):
        step.near[i], step.far[i] = _root(step.spacing[i], power), _root(2.0 * step.spacing[i], power)
    probe(step.conditional, step.near, step.near_gradient)
    probe(step.conditional, step.far, step.far_gradient)
    for i in range(step.near.size):
        near_line = (step.near[i] * step.near_gradient[i] + 1.0) / power
        far_line = (step.far[i] * step.far_gradient[i] + 1.0) / power
        step.near_gradient[i] = 2.0 * near_line - far_line
        step.far_gradient[i] = (near_line - far_line) / step.spacing[i]


class GammaStep(ExactStep):
    """Elements x for which u = x^power is gamma, given the rest. The probes are at u = spacing and twice that."""

    power: float

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        shape, rate = self.near_gradient, self.far_gradient
        for _ in range(MOST_PROBES):
            _find_shape_and_rate(self, self.power)
            trusted = True
            for i in range(shape.size):
                trusted &= _respace(self, i, max(abs(shape[i]), 1.0) / rate[i]) and shape[i] > 0.0
            if trusted:
                for i in range(shape.size):
                    self.near[i] = _root(max(rng.standard_gamma(shape[i]) / rate[i], SMALLEST), self.power)
                return put(self.conditional, self.near)
        raise ValueError(IMPROPER)


class TruncatedGammaStep(ExactStep):
    """Gamma elements that have bounds, which can make up for a shape or a rate that is not positive."""

    power: float
    current: Vector

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        shape, rate, x, power = self.near_gradient, self.far_gradient, self.current, self.power
        get(self.conditional, x)
        for _ in range(MOST_PROBES):
            _find_shape_and_rate(self, power)
            trusted = True
            for i in range(x.size):
                lower, upper = _bounds(self, i)
                largest = max(lower**power, upper**power)
                trusted &= _respace(self, i, min(max(abs(shape[i]), 1.0) / abs(rate[i]), largest))
                trusted &= shape[i] > 0.0 or min(lower**power, upper**power) > 0.0
            if trusted:
                for i in range(x.size):
                    lower, upper = _bounds(self, i)
                    low, high = min(lower**power, upper**power), max(lower**power, upper**power)
                    u = gamma_within(self.slices, shape[i], rate[i], max(x[i] ** power, SMALLEST), low, high, rng)
                    x[i] = min(max(_root(max(u, SMALLEST), power), lower), upper)
                return put(self.conditional, x)
        raise ValueError(IMPROPER)


@kernel
def _log_gamma_draw(shape: float, rng: np.random.Generator) -> float:
    """The log of a gamma draw. Gamma(a) is Gamma(a + 1) U^(1/a), which does not underflow in this form."""
    if not shape > 0.0:
        raise ValueError(IMPROPER)
    if shape >= 1.0:
        return np.log(rng.standard_gamma(shape))
    return np.log(rng.standard_gamma(shape + 1.0)) - rng.standard_exponential() / shape


@kernel
def _find_alpha_and_beta(step: ExactStep) -> tuple[Vector, Vector]:
    """The probes are at 1/4 and 3/4."""
    near, far = step.near_gradient, step.far_gradient
    for i in range(near.size):
        step.near[i], step.far[i] = 0.25, 0.75
    probe(step.conditional, step.near, near)
    probe(step.conditional, step.far, far)
    for i in range(near.size):
        near[i], far[i] = 1.0 + 3 / 32 * (3.0 * near[i] - far[i]), 1.0 + 3 / 32 * (near[i] - 3.0 * far[i])
    return near, far


class BetaStep(ExactStep):
    """Elements that are beta, given the rest."""

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        alpha, beta = _find_alpha_and_beta(self)
        for i in range(self.near.size):
            odds_against = np.exp(_log_gamma_draw(beta[i], rng) - _log_gamma_draw(alpha[i], rng))
            self.near[i] = min(max(1.0 / (1.0 + odds_against), SMALLEST), 1.0 - 2.0**-53)
        put(self.conditional, self.near)


class TruncatedBetaStep(ExactStep):
    """Beta elements that have bounds."""

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        x = self.spacing
        get(self.conditional, x)
        alpha, beta = _find_alpha_and_beta(self)
        for i in range(x.size):
            lower, upper = _bounds(self, i)
            x[i] = min(
                max(beta_within(self.slices, alpha[i], beta[i], x[i], lower, upper, rng), SMALLEST), 1.0 - 2.0**-53
            )
        put(self.conditional, x)


class DirichletStep(ExactStep):
    """Vectors that are Dirichlet, given the rest. Here x g(x) + 1 is the concentration, at any x."""

    length: int

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        x = self.near
        for i in range(x.size):
            x[i] = 1.0 / self.length
        probe(self.conditional, x, self.near_gradient)
        for start in range(0, x.size, self.length):
            largest, total = -np.inf, 0.0
            for i in range(start, start + self.length):
                x[i] = _log_gamma_draw(x[i] * self.near_gradient[i] + 1.0, rng)
                largest = max(largest, x[i])
            for i in range(start, start + self.length):
                x[i] = max(np.exp(x[i] - largest), SMALLEST)
                total += x[i]
            for i in range(start, start + self.length):
                x[i] /= total
        put(self.conditional, x)
