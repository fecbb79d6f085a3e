"""Exact draws from conjugate full conditionals.

In each family the gradient g of the log density gives a straight line, so the gradient at two points
gives the family's two parameters, for any model:

    normal   g(x)          = precision (mean - x)
    gamma    x g(x) + 1    = power (shape - rate x^power)
    beta     x (1 - x) g(x) = (alpha - 1) (1 - x) - (beta - 1) x

Rounding spoils the line if the points are far too close together or far apart. Their `spacing` follows
the last conditional's scale, and a step probes again whenever that turns out to be badly wrong.
"""

import numpy as np

from mcmckit.graph.gibbs.conditional import Conditional, get, probe, put
from mcmckit.interface.step import QuietStep
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.random import draw_gaussian

MOST_PROBES = 30
SMALLEST = 1e-150
"""Gamma draws with a tiny shape underflow. They stop here, where their squares are still floats."""
IMPROPER = "A full conditional is improper or not finite. Give each parameter a proper prior, or other `init`."


class ExactStep(QuietStep):
    """A conditional, with room for two points and the gradients there."""

    conditional: Conditional
    near: Vector
    far: Vector
    near_gradient: Vector
    far_gradient: Vector
    spacing: Vector


def room_for(conditional: Conditional) -> dict[str, Vector]:
    """The arrays that an `ExactStep` needs."""
    names = ["near", "far", "near_gradient", "far_gradient", "spacing"]
    return dict(zip(names, np.ones((len(names), conditional.index.size))))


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


class NormalStep(ExactStep):
    """Elements that are independent and normal, given the rest."""

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        x, gradient, precision = self.near, self.near_gradient, self.far_gradient
        get(self.conditional, x)
        probe(self.conditional, x, gradient)
        for _ in range(MOST_PROBES):
            for i in range(x.size):
                self.far[i] = x[i] + self.spacing[i]
            probe(self.conditional, self.far, self.far_gradient)
            trusted = True
            for i in range(x.size):
                precision[i] = (gradient[i] - self.far_gradient[i]) / (self.far[i] - x[i])
                trusted &= _respace(self, i, _normal_spacing(precision[i], gradient[i], x[i]))
            if trusted:
                for i in range(x.size):
                    x[i] += gradient[i] / precision[i] + rng.standard_normal() / np.sqrt(precision[i])
                return put(self.conditional, x)
        raise ValueError(IMPROPER)


class JointNormalStep(ExactStep):
    """Elements that are jointly normal, given the rest. Moving each in turn gives a row of the precision."""

    precision: Matrix

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        x, gradient, precision = self.near, self.near_gradient, self.precision
        get(self.conditional, x)
        get(self.conditional, self.far)
        probe(self.conditional, x, gradient)
        for i in range(x.size):
            for _ in range(MOST_PROBES):
                self.far[i] = x[i] + self.spacing[i]
                probe(self.conditional, self.far, self.far_gradient)
                for j in range(x.size):
                    precision[i, j] = (gradient[j] - self.far_gradient[j]) / (self.far[i] - x[i])
                if _respace(self, i, _normal_spacing(precision[i, i], gradient[i], x[i])):
                    break
            self.far[i] = x[i]
        draw_gaussian(precision, gradient, rng)
        for i in range(x.size):
            x[i] += gradient[i]
            if not abs(x[i]) < np.inf:
                raise ValueError(IMPROPER)
        put(self.conditional, x)


@kernel
def _root(u: float, power: float) -> float:
    return u if power == 1.0 else u ** (1.0 / power)


class GammaStep(ExactStep):
    """Elements x for which u = x^power is gamma, given the rest. The probes are at u = spacing and twice that."""

    power: float

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        shape, rate = self.near_gradient, self.far_gradient
        for _ in range(MOST_PROBES):
            for i in range(shape.size):
                self.near[i] = _root(self.spacing[i], self.power)
                self.far[i] = _root(2.0 * self.spacing[i], self.power)
            probe(self.conditional, self.near, self.near_gradient)
            probe(self.conditional, self.far, self.far_gradient)
            trusted = True
            for i in range(shape.size):
                near_line = (self.near[i] * self.near_gradient[i] + 1.0) / self.power
                far_line = (self.far[i] * self.far_gradient[i] + 1.0) / self.power
                shape[i], rate[i] = 2.0 * near_line - far_line, (near_line - far_line) / self.spacing[i]
                trusted &= _respace(self, i, max(abs(shape[i]), 1.0) / rate[i]) and shape[i] > 0.0
            if trusted:
                for i in range(shape.size):
                    self.near[i] = _root(max(rng.standard_gamma(shape[i]) / rate[i], SMALLEST), self.power)
                return put(self.conditional, self.near)
        raise ValueError(IMPROPER)


@kernel
def _log_gamma_draw(shape: float, rng: np.random.Generator) -> float:
    """The log of a gamma draw. Gamma(a) is Gamma(a + 1) U^(1/a), which does not underflow in this form."""
    if not shape > 0.0:
        raise ValueError(IMPROPER)
    if shape >= 1.0:
        return np.log(rng.standard_gamma(shape))
    return np.log(rng.standard_gamma(shape + 1.0)) - rng.standard_exponential() / shape


class BetaStep(ExactStep):
    """Elements that are beta, given the rest. The probes are at 1/4 and 3/4."""

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        for i in range(self.near.size):
            self.near[i], self.far[i] = 0.25, 0.75
        probe(self.conditional, self.near, self.near_gradient)
        probe(self.conditional, self.far, self.far_gradient)
        for i in range(self.near.size):
            alpha = 1.0 + 3 / 32 * (3.0 * self.near_gradient[i] - self.far_gradient[i])
            beta = 1.0 + 3 / 32 * (self.near_gradient[i] - 3.0 * self.far_gradient[i])
            odds_against = np.exp(_log_gamma_draw(beta, rng) - _log_gamma_draw(alpha, rng))
            self.near[i] = min(max(1.0 / (1.0 + odds_against), SMALLEST), 1.0 - 2.0**-53)
        put(self.conditional, self.near)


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
