"""Does a spike model fit at all? Time rescaling, and the counts' variance and correlation against its predictions."""

import numpy as np
import pandas as pd

from mcmckit.diagnostics.time_rescaling import time_rescaling
from mcmckit.models.spikes.base import spike_model_of
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.recordings.trials import SpikeTrials

WINDOW = 0.1
"""In seconds. Short trials get shorter windows, so that the mean trial has four."""
RESCALINGS = 5
"""Time rescaling is tried on this many posterior draws, and the median result is reported."""
LEAST_P = 0.001
"""A check fails below this. With five checks, a right model fails one in fewer than 1 cell in 100."""
STATISTICS = (
    "variance in a bin",
    "variance in a window",
    "correlation of neighbours",
    "correlation of distant windows",
)


def check_fit(posterior: Posterior, draws: int = 50) -> pd.DataFrame:
    """Checks of a spike model's absolute fit, one per row, with a column `passed`.

    Time rescaling follows a posterior draw of each trial's path, and gives the Kolmogorov-Smirnov distance of the
    intervals. The other checks are of the counts about their condition's PSTH: the variance over the mean, in single
    bins and in windows of 0.1 s, and the correlation between windows. `low` and `high` hold 95% of the values that the
    model predicts, estimated from `draws` simulated data sets. Several units are pooled.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.ConstantRate(mk.simulate_cell("stepping", 60, seed=1)), seed=1)
    >>> bool(check_fit(post).loc["correlation of neighbours", "passed"])
    False
    """
    from scipy import stats

    model, rng = spike_model_of(posterior), np.random.default_rng(posterior.seed)
    trials, pooled = model.trials, posterior.pooled(whole("draws", draws, 10))
    # Given a path from its posterior, a right model's intervals are exponential, as they are given the true path.
    paths = model.hidden_draws(posterior.pooled(RESCALINGS), rng)
    tests = [time_rescaling(trials.counts.T.ravel(), -hidden.drive.T.ravel(), rng) for hidden in paths]
    test = sorted(tests, key=lambda one: one.distance)[len(tests) // 2]
    rows = {"time rescaling": [test.distance, np.nan, 0.0, test.bound, test.p]}

    window = max(min(round(WINDOW / trials.bin_width), int(trials.lengths.mean() // 4)), 1)
    simulated = []
    for start in range(0, len(next(iter(pooled.values()))), batch := max(2**22 // trials.counts.size, 1)):
        some = {name: values[start : start + batch] for name, values in pooled.items()}
        simulated += [_statistics(one, window) for one in model.replicates(some, rng)]
    for name, observed, predicted in zip(STATISTICS, _statistics(trials, window), np.transpose(simulated)):
        law = stats.t(len(predicted) - 1, predicted.mean(), predicted.std(ddof=1) * np.sqrt(1 + 1 / len(predicted)))
        with np.errstate(invalid="ignore"):
            rows[name] = [observed, predicted.mean(), *law.interval(0.95), 2 * min(law.cdf(observed), law.sf(observed))]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["observed", "predicted", "low", "high", "p"])
    return table.assign(passed=~(table["p"] < LEAST_P)).rename_axis("check")


def _residuals(trials: SpikeTrials, width: int) -> tuple[Array, Array, float]:
    """Count the spikes in windows of `width` bins, and subtract the mean of each condition.

    Return the residuals (trial, window, unit), a mask of the windows that lie within their trial, and the mean count.
    Outside the mask the residuals are 0.
    """
    edges = trials.starts[:-1, None] + width * np.arange(trials.lengths.max() // width + 1)
    inside = (edges[:, 1:] <= trials.starts[1:, None])[..., None]
    running = np.vstack([np.zeros(len(trials.units)), trials.counts.cumsum(axis=0)])
    counts = np.diff(running[np.minimum(edges, len(trials.counts))], axis=1) * inside
    member = np.equal.outer(np.arange(len(trials.conditions)), trials.condition) * 1.0
    psth = np.tensordot(member, counts, 1) / np.maximum(np.tensordot(member, inside, 1), 1)
    return (counts - psth[trials.condition]) * inside, inside, counts.sum() / inside.sum()


def _statistics(trials: SpikeTrials, window: int) -> list[float]:
    """Compute the `STATISTICS`. One is NaN if the trials are too short for it, or have too few spikes."""
    with np.errstate(invalid="ignore", divide="ignore"):
        (bins, in_bins, bin_mean), (windows, inside, mean) = _residuals(trials, 1), _residuals(trials, window)
        products, pairs = (np.tensordot(x * 1.0, x, ((0, 2), (0, 2))) for x in (windows, inside))
        lag = np.abs(np.subtract.outer(*2 * [np.arange(len(pairs))]))
        variance, near, far = (products[mask].sum() / pairs[mask].sum() for mask in (lag == 0, lag == 1, lag > 2))
        return [(bins**2).sum() / in_bins.sum() / bin_mean, variance / mean, near / variance, far / variance]
