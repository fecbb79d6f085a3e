"""Whether fits can be compared: they must explain the same data, in the same measure."""

import contextlib
from collections.abc import Mapping

import numpy as np

from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.checks import are_whole

HIGHEST_DENSITY = 0.9
"""A normal density with this peak sums over the whole numbers to within 5% of 1."""


def require_same_data(fits: Mapping[str, Posterior]) -> None:
    """Refuse to compare fits to different data, or a probability with a density that can't stand for one."""

    def flat(fit: Posterior) -> Array:
        return np.concatenate([np.empty(0), *map(np.ravel, fit.model.original_data.values())])

    (first, data), *others = ((name, flat(fit)) for name, fit in fits.items())
    for name, other in others:
        if other.shape != data.shape:
            raise ValueError(
                f"{first!r} and {name!r} were fitted to different rows: {data.size} values and {other.size}."
            )
        if not np.allclose(data, other, rtol=1e-12, atol=0, equal_nan=True):
            raise ValueError(
                f"{first!r} and {name!r} were fitted to different rows or responses, so they can't be compared. "
                "Transform a response inside the formula, by a function that has a finite slope at every value."
            )
    if others and are_whole(data):
        _require_same_measure(fits)


def _require_same_measure(fits: Mapping[str, Posterior]) -> None:
    """A density stands for the probability of a whole number only if it changes little within one unit."""
    is_discrete = {}
    for name, fit in fits.items():
        # A model that can't simulate does not say which kind it is.
        with contextlib.suppress(ValueError):
            is_discrete[name] = are_whole(*fit.predictive(draws=1, seed=0).values())
    if not any(is_discrete.values()):
        return
    for name in (name for name in is_discrete if not is_discrete[name]):
        fit = fits[name]
        if (highest := np.exp(fit.pointwise.log_mean + fit.model.log_jacobian).max()) > HIGHEST_DENSITY:
            raise ValueError(
                f"{max(is_discrete, key=is_discrete.__getitem__)!r} gives the probabilities of whole numbers, and "
                f"{name!r} gives a density, which reaches {highest:.2g}. That is too narrow to stand for a "
                "probability, and would have an unfair advantage. Make both models discrete, or both continuous."
            )
