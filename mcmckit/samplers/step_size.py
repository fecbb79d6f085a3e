"""Tuning a step size by dual averaging (Hoffman and Gelman 2014, section 3.2)."""

import numpy as np

from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.jit import kernel

# The paper's γ, t₀ and κ.
SHRINKAGE = 0.1
DELAY = 10.0
FORGETTING = 0.75
SETTLED = 20
"""After this many iterations, the average is near the step that will be used."""


class StepSize(Record):
    """`value` is the step to use now. It swings about while tuning; `log_average` is what it settles to."""

    target_accept: float
    highest_target: float
    largest: float = np.inf
    value: float = 1.0
    log_centre: float = 0.0
    log_average: float = 0.0
    shortfall: float = 0.0
    count: int = 0


@kernel
def restart(step_size: StepSize, value: float) -> None:
    step_size.value, step_size.shortfall, step_size.count = value, 0.0, 0
    step_size.log_centre = step_size.log_average = np.log(value)


@kernel
def learn(step_size: StepSize, acceptance: float) -> None:
    """Shrink the step if acceptance has fallen short of the target on average, and grow it otherwise."""
    step_size.count += 1
    count = step_size.count
    step_size.shortfall += (step_size.target_accept - acceptance - step_size.shortfall) / (count + DELAY)
    gain = np.sqrt(count) / SHRINKAGE
    # Acceptance that is to spare at the largest step is not stored up against later shortfalls.
    step_size.shortfall = max(step_size.shortfall, (step_size.log_centre - np.log(step_size.largest)) / gain)
    log_value = step_size.log_centre - gain * step_size.shortfall
    step_size.log_average += (log_value - step_size.log_average) * count**-FORGETTING
    step_size.value = np.exp(log_value)


@kernel
def heed_divergence(step_size: StepSize) -> None:
    """Aim for smaller steps, if a step of about the usual size has just diverged."""
    if step_size.count > SETTLED and np.log(step_size.value) < step_size.log_average + 0.3:
        step_size.target_accept += (step_size.highest_target - step_size.target_accept) / 3
