"""Statistical checks whose tolerances come from Monte Carlo error."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from scipy import stats

import mcmckit as mk

ROOT = Path(__file__).parent.parent


def z_limit(comparisons):
    """The bound that so many z-scores all keep as often as a single one keeps 4."""
    return stats.norm.isf(stats.norm.sf(4) / comparisons)


def assert_within_error(estimate, error, truth, comparisons=1, what="the estimate"):
    """`comparisons` is how many such calls the test makes. Each element counts as well."""
    z = np.abs(np.asarray(estimate) - truth) / error
    limit = z_limit(comparisons * z.size)
    assert (z <= limit).all(), f"{what} is {estimate}, not {truth}: {np.max(z):.1f} errors off, limit {limit:.1f}"


def assert_moments(draws, mean, sd, reference_draws=np.inf, comparisons=1):
    """Hold draws (chain, draw, ...) to a mean and an sd, which may themselves come from so many draws."""
    assert np.all(mk.ess(draws) > 100), "too few effective draws for their error to be known"
    pooled = draws.reshape(-1, *draws.shape[2:])
    mean_error = np.hypot(mk.mcse(draws), sd / np.sqrt(reference_draws))
    sd_error = np.hypot(mk.mcse(draws, "sd"), sd * np.sqrt((stats.kurtosis(pooled) + 2) / 4 / reference_draws))
    assert_within_error(pooled.mean(axis=0), mean_error, mean, 2 * comparisons, "the mean")
    assert_within_error(pooled.std(axis=0), sd_error, sd, 2 * comparisons, "the sd")


def assert_distribution(draws, exact, comparisons=1):
    """Hold draws to a SciPy distribution. Under its own CDF they are uniform, however heavy its tails."""
    assert_moments(exact.cdf(draws), 0.5, 12**-0.5, comparisons=comparisons)


def assert_same_posterior(first, second, comparisons=1):
    """Hold two sets of draws to one mean and one sd."""
    for method, statistic in [("mean", np.mean), ("sd", np.std)]:
        error = np.hypot(mk.mcse(first, method), mk.mcse(second, method))
        estimates = statistic(first, axis=(0, 1)), statistic(second, axis=(0, 1))
        assert_within_error(estimates[0], error, estimates[1], 2 * comparisons, f"the {method}")


def run_python(code, cwd=ROOT, **options):
    """Run code in a new process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result
