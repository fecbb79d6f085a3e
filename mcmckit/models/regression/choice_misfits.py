"""Checks of what a diffusion model misses in the choices and their times.

The model has no cheap distribution function, so each trial is ranked among simulated copies of itself. If the model is
right, the trial and its copies are exchangeable, and the rank is uniform.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from mcmckit.io.formula import as_written
from mcmckit.models.regression.evaluation import arguments_at
from mcmckit.models.regression.regression import Regression
from mcmckit.models.regression.related_rows import cells_of, err_together, groups_of, related_rows
from mcmckit.models.regression.residuals import LEVEL, Misfit, bins_of
from mcmckit.models.regression.specification import MAIN, Arguments
from mcmckit.numerics.arrays import Array

COPIES = 9
FEWEST_TRIALS = 20
LEAST_LAG = 0.03
"""Errors are called slow only if their mean rank, from 0 to 1, is at least this much too high."""


def misfits_of_choices(model: Regression, draws: Any, fitted: list[Any], rng: np.random.Generator) -> list[Misfit]:
    """`fitted` has the distribution of the trials at each of the `draws`."""
    p = arguments_at(model.specification, model.table, draws, rng, model.deflections)
    observed = model.response.values
    # (draw, copy, row), where copy 0 is the real trial.
    signed = np.array([[observed, *one.draw(rng, (COPIES, len(observed)))] for one in fitted])
    # Fast decisions that are taken for guesses would make the errors look slow too.
    return _related_trials(model, signed, rng) + ([*_informed_guesses(model, p)] or [*_slow_errors(model, p, signed)])


def _residuals(values: Array, rng: np.random.Generator) -> Array:
    """The normal score (draw, row) of each real trial's rank among its copies."""
    below = np.sum(values[:, 1:] < values[:, :1], axis=1)
    return special.ndtri((below + rng.random(below.shape)) / (COPIES + 1))


def _related_trials(model: Regression, signed: Array, rng: np.random.Generator) -> list[Misfit]:
    """A wrong drift shows in the signed speed of a response, and a wrong boundary or delay in its time."""
    speeds, times = _residuals(1 / signed, rng), _residuals(abs(signed), rng)
    groups = groups_of(model, list(model.specification.formulas))
    for group in groups:
        lacking = [name for name in ("boundary", "delay") if group not in groups_of(model, [name])]
        if lacking and err_together(times, cells_of(model, group), len(groups)):
            finding = f"Trials with the same {' and '.join(group)} tend to be all slower or all faster than the fit."
            term = f"(1 | {':'.join(map(as_written, group))})"
            return [Misfit("Related rows", finding, f"Add {term} to the formula for {' and for '.join(lacking)}.")]
    # A drift changes the times too, so they are looked at only once the drifts are right.
    found = [*related_rows(model, speeds, groups_of(model, [MAIN]), " in the first formula")]
    return found or [*related_rows(model, times, groups, " in the formula for boundary or delay")]


def _informed_guesses(model: Regression, p: Arguments) -> Iterator[Misfit]:
    """A trial that beats the shortest delay can only be a contaminant, so its choice should ignore the drift."""
    signed = model.response.values
    delay, width, drift = (np.atleast_2d(p[name]).mean(axis=0) for name in ("delay", "delay_range", MAIN))
    early = abs(signed) < delay - width / 2
    count, informed = int(early.sum()), int((early & (signed * drift > 0)).sum())
    if informed > 0.55 * count and special.bdtrc(informed - 1, count, 0.5) < LEVEL:
        yield Misfit(
            "Informed guesses",
            f"The {count} trials that are faster than the shortest delay are taken for guesses, but "
            f"{informed / count:.0%} of them follow the drift. The delay varies more than the model allows.",
            'Leave out "delay_range = ...", so that the range is estimated.'
            if "delay_range" in model.specification.held
            else 'Let it differ between subjects or conditions, as in "delay ~ 1 + (1 | subject)".',
        )


def _slow_errors(model: Regression, p: Arguments, signed: Array) -> Iterator[Misfit]:
    """If the drift varies between trials, errors come mostly from the weak drifts, and so are slow (Ratcliff 1978).

    An error is a choice against the drift. It counts by the drift's strength, since near zero neither choice is wrong.
    Haste makes errors fast, which could hide the slow ones, so each level that has its own boundary is tested too.
    """
    if "drift_sd" not in model.specification.held:
        return
    strength = np.broadcast_to((p.mu * p["boundary"]).mean(axis=0), signed.shape[-1])
    errors, weights = signed * strength < 0, np.minimum(abs(strength), 1)
    ranks = abs(signed).argsort(axis=1).argsort(axis=1) / COPIES
    parts = {"": np.ones(len(weights), bool)}
    for column in model.specification.columns_of_extras:
        codes, names = bins_of(model, column, model.predictors[column])
        parts |= {f" where {name}": codes == code for code, name in enumerate(names)}
    for where, rows in parts.items():
        kinds = errors & rows, ~errors & rows
        if min(kind.sum(axis=2).min() for kind in kinds) < FEWEST_TRIALS:
            continue
        of_errors, of_others = (np.average(ranks, axis=2, weights=weights * kind) for kind in kinds)
        real, simulated = np.split(of_errors - of_others, [1], axis=1)
        limit = -special.stdtrit(simulated.size - 1, LEVEL / len(parts)) * simulated.std(ddof=1)
        if real.mean() - simulated.mean() > max(limit, LEAST_LAG):
            finding = f"Choices against the drift are slower than the model predicts{where}."
            yield Misfit("Slow errors", finding, 'Add the formula "drift_sd ~ 1", so that the drift varies by trial.')
            return
