"""Special functions of scalars, for kernels."""

import math

import numpy as np

from mcmckit.numerics.jit import kernel

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
TINY = 1e-300
MOST_TERMS = 100_000


@kernel
def log_gamma(x: float) -> float:
    """log Γ(x) for x ≥ 0, and NaN below."""
    if x > 0.0:
        return math.lgamma(x) if x < 1e305 else np.inf
    return np.inf if x == 0.0 else np.nan


@kernel
def digamma(x: float) -> float:
    """The derivative of log Γ(x), for x > 0: recurrence up to 10, then the asymptotic series."""
    if not x > 0.0:
        return np.nan
    result = 0.0
    while x < 10.0:
        result -= 1.0 / x
        x += 1.0
    z = 1.0 / (x * x)
    series = z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z * (1 / 132 - z * 691 / 32760)))))
    return result + np.log(x) - 0.5 / x - series


@kernel
def log_normal_cdf(x: float) -> float:
    """log Φ(x), accurate in both tails."""
    if x > 0.0:
        return np.log1p(-0.5 * math.erfc(x / math.sqrt(2.0)))
    if x > -35.0:
        return np.log(0.5 * math.erfc(-x / math.sqrt(2.0)))
    z = 1.0 / (x * x)
    return -0.5 * x * x - np.log(-x) - LOG_ROOT_2PI + np.log1p(-z * (1 - z * (3 - z * (15 - z * 105))))


@kernel
def _lentz(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """Take in one more level a / (b + ...) of a continued fraction, whose value then grows by c d."""
    c, d = b + a / c, b + a * d
    return (c if c != 0.0 else TINY), 1.0 / (d if d != 0.0 else TINY)


@kernel
def log_gamma_tail(shape: float, x: float, upper: bool) -> float:
    """The log of a standard gamma variable's probability below x, or above it (DLMF 8.7.1 and 8.9.2)."""
    if not shape > 0.0 or x != x:
        return np.nan
    if x <= 0.0 or x == np.inf:
        return 0.0 if upper == (x <= 0.0) else -np.inf
    result = shape * np.log(x) - x - log_gamma(shape)
    found_upper = x > shape + 1.0
    if found_upper:
        fraction = c = x + 1.0 - shape
        d = 0.0
        for n in range(1, MOST_TERMS):
            c, d = _lentz(n * (shape - n), x + 2 * n + 1.0 - shape, c, d)
            fraction *= c * d
            if abs(c * d - 1.0) < 1e-15:
                break
        result -= np.log(fraction)
    else:
        total = term = 1.0 / shape
        for n in range(1, MOST_TERMS):
            term *= x / (shape + n)
            total += term
            if term < 1e-17 * total:
                break
        result += np.log(total)
    return result if upper == found_upper else np.log(-np.expm1(result))


@kernel
def log_beta_cdf(a: float, b: float, x: float) -> float:
    """The log of a beta variable's probability below x (DLMF 8.17.22)."""
    if not (a > 0.0 and b > 0.0) or x != x:
        return np.nan
    if x <= 0.0 or x >= 1.0:
        return -np.inf if x <= 0.0 else 0.0
    result = a * np.log(x) + b * np.log1p(-x) + log_gamma(a + b) - log_gamma(a) - log_gamma(b)
    mirrored = x > (a + 1.0) / (a + b + 2.0)
    if mirrored:
        a, b, x = b, a, 1.0 - x
    fraction, c, d = 1.0, 1.0, 0.0
    for n in range(1, MOST_TERMS):
        m = n // 2
        numerator = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        c, d = _lentz(numerator * x / ((a + n - 1.0) * (a + n)), 1.0, c, d)
        fraction *= c * d
        if abs(c * d - 1.0) < 1e-15:
            break
    result -= np.log(a * fraction)
    return np.log(-np.expm1(result)) if mirrored else result
