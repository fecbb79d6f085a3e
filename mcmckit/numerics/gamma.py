"""Differences of log Γ, which keep their accuracy where each term is huge and the difference is not."""

import numpy as np

from mcmckit.numerics.jit import inline, kernel
from mcmckit.numerics.special import LOG_ROOT_2PI, digamma, log_gamma

ASYMPTOTIC = 20.0
"""From here up, Stirling's series is exact to rounding."""
FEW_STEPS = 32
"""Up to this many whole steps are quickest taken one by one."""


@inline
def _are_few(start: float, steps: float) -> bool:
    return 0.0 <= steps <= FEW_STEPS and steps == np.floor(steps) and 0.0 <= start < 1e9


@inline
def _stirling_remainder(x: float) -> float:
    """log Γ(x) - (x - 1/2) log x + x - log √(2π), for large x (DLMF 5.11.1)."""
    z = 1.0 / (x * x)
    return (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z / 1188)))) / x


@inline
def _digamma_remainder(x: float) -> float:
    """log x - ψ(x), for large x (DLMF 5.11.2)."""
    z = 1.0 / (x * x)
    return 0.5 / x + z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z / 132))))


@inline
def log_rising(start: float, steps: float) -> float:
    """log Γ(start + steps) - log Γ(start): for whole steps, the log of start (start + 1) ... (start + steps - 1)."""
    if _are_few(start, steps):
        product = 1.0
        for step in range(int(steps)):
            product *= start + step
        return np.log(product)
    end = start + steps
    if start >= ASYMPTOTIC and end >= ASYMPTOTIC:
        leading = (start - 0.5) * np.log1p(steps / start) - steps + steps * np.log(end)
        return leading + (_stirling_remainder(end) - _stirling_remainder(start))
    if abs(steps) < 1e-5 * start:
        return steps * digamma(start + 0.5 * steps)
    return log_gamma(end) - log_gamma(start)


@inline
def digamma_rise(start: float, steps: float) -> float:
    """ψ(start + steps) - ψ(start): the derivative of `log_rising` in its start."""
    if _are_few(start, steps):
        total = 0.0
        for step in range(int(steps)):
            total += 1.0 / (start + step)
        return total
    end = start + steps
    if start >= ASYMPTOTIC and end >= ASYMPTOTIC:
        return np.log1p(steps / start) + (_digamma_remainder(start) - _digamma_remainder(end))
    return digamma(end) - digamma(start)


@kernel
def deviance(count: float, excess: float) -> float:
    """excess - count log(1 + excess / count): half the Poisson deviance of a count from the mean count + excess."""
    ratio = excess / count
    if not abs(ratio) < 0.1:
        return excess - count * np.log1p(ratio)
    # log(1 + ratio) = 2 atanh(s), whose first term cancels.
    s = ratio / (2.0 + ratio)
    series = 0.0
    for power in range(15, 1, -2):
        series = s * s * (1.0 / power + series)
    return s * (excess - 2.0 * count * series)


@inline
def log_poisson(count: float, mean: float) -> float:
    """count log(mean) - mean - log Γ(count + 1), for any real count ≥ 0.

    Loader (2000), "Fast and accurate computation of binomial probabilities".
    """
    if not (count >= ASYMPTOTIC and 0.5 * count < mean < 2.0 * count):
        return (count * np.log(mean) if count != 0.0 else 0.0) - mean - log_gamma(count + 1.0)
    return -deviance(count, mean - count) - (0.5 * np.log(count) + LOG_ROOT_2PI + _stirling_remainder(count))
