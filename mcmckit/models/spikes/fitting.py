"""Fitting many spike models: a short run of each, which is continued until it has converged."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.interface.sampler import Interrupted
from mcmckit.models.spikes.verdicts import convergence_of
from mcmckit.posterior.health import LARGEST_RHAT, LEAST_ESS
from mcmckit.posterior.posterior import Posterior
from mcmckit.samplers.hmc import HMC
from mcmckit.workflow.kept_fits import Job
from mcmckit.workflow.many import Fits, run_jobs, sample_many

FIRST_RUN = {"draws": 500, "warmup": 150}
MOST_DRAWS = 8000
"""A fit that has not converged is continued, up to this many draws per chain."""


def _more_draws(fit: Posterior) -> int:
    """Estimate how many draws each chain lacks. ESS grows in proportion to the draws, and R-hat - 1 falls as fast."""
    r_hat, ess = convergence_of(fit)
    shortfall, draws = max((r_hat - 1) / (LARGEST_RHAT - 1), LEAST_ESS / ess), fit.info["draws"]
    return min(int(draws * np.clip(1.25 * shortfall - 1, 0.5, 2)), MOST_DRAWS - draws) if shortfall > 1 else 0


def with_defaults(settings: dict) -> dict:
    """Complete the user's settings. Unless they name a sampler, the default is a short run of HMC."""
    given = {name: value for name, value in settings.items() if value is not None}
    return given if "sampler" in given else {"sampler": HMC()} | FIRST_RUN | given


def fit_until_converged(models: Mapping[str, Any], settings: dict) -> Fits:
    """Fit each model. Unless the user chose the sampler or its length, continue each fit until it has converged."""
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):
        fits = sample_many(models, **with_defaults(settings))
        chosen = any(settings.get(name) is not None for name in ("sampler", *FIRST_RUN))
        waiting, rounds = {} if chosen else dict(fits), 0
        while more := {name: draws for name, fit in waiting.items() if (draws := _more_draws(fit)) > 0}:
            rounds += 1
            suffix = " longer" + f" {rounds}" * (rounds > 1)
            jobs = {name + suffix: Job(fits[name].model, {"draws": n}, fits[name]) for name, n in more.items()}
            try:
                longer = run_jobs(jobs, *map(settings.get, ("executor", "out", "threads", "progress")))
            except Interrupted as error:
                raise Interrupted(None, fits | {n.removesuffix(suffix): fit for n, fit in error.fits.items()}) from None
            waiting = {name.removesuffix(suffix): fit for name, fit in longer.items()}
            fits.update(waiting)
            fits.files += longer.files
    return fits
