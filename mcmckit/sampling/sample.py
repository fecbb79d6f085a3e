"""`sample`: the one way from a model and a sampler to a posterior."""

import os
import secrets
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import mcmckit
from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Interrupted, Run, RunLength, Sampler, Solver
from mcmckit.numerics.arguments import whole
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.chains import ChainRunner

SAMPLERS = {
    "gradient": ["NUTS"],
    "density": ["Metropolis", "SMC"],
    "latent_path": ["ParticleGibbs"],
    "mean_field": ["MeanField"],
    "conditionals": ["Gibbs"],
}
"""The built-in samplers for each view. The first is the usual one."""

NEEDS = {
    "gradient": "a gradient, which a model with discrete unknowns can't have",
    "density": "a density over continuous unknowns",
    "conditionals": "full conditionals",
    "latent_path": "a latent path",
    "mean_field": "mean-field updates",
}


def sample(
    model: Model,
    sampler: Sampler | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    init: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    thin: int | None = None,
) -> Posterior:
    """Draw from a model's posterior, and warn if the result should not be trusted.

    Parameters
    ----------
    model : Model
    sampler : Sampler, optional
        By default, the one that suits the model.
    draws, warmup : int, optional
        The kept draws, and the iterations before them, for each chain. By default, what suits the pair.
    chains : int
    seed : int, optional
        The same seed gives the same draws, on any number of threads. By default, a fresh one.
    init : dict or list of dicts, optional
        Starting values for some or all parameters: one set for all chains, or one for each.
    threads : int, optional
        By default, one for each chain, up to the number of cores.
    progress : bool, optional
        Whether to show a bar. By default, on a terminal or in a notebook.
    thin : int, optional
        Keep one draw in so many iterations.

    Raises
    ------
    Interrupted
        On Ctrl-C. It is a KeyboardInterrupt that holds the draws so far.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6]), mk.NUTS(), draws=500, seed=1)
    >>> post["rate"].shape
    (4, 500)
    """
    posterior = sample_quietly(model, sampler, draws, warmup, chains, seed, init, threads, progress, thin)
    for problem in posterior.problems():
        warnings.warn(problem, SamplingWarning, stacklevel=2)
    return posterior


def sample_quietly(
    model: Model,
    sampler: Sampler | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    init: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    thin: int | None = None,
) -> Posterior:
    """`sample`, for callers that report the fit's problems in their own way."""
    sampler = choose_sampler(model, sampler)
    usual = model.run_length(sampler)
    length = RunLength(
        whole("draws", usual.draws if draws is None else draws, 1),
        whole("warmup", usual.warmup if warmup is None else warmup, 0),
        whole("thin", usual.thin if thin is None else thin, 1),
    )
    chains = whole("chains", chains, 1)
    seed = secrets.randbits(32) if seed is None else whole("seed", seed, 0)
    run = Run(
        length=length,
        streams=np.random.default_rng(seed).spawn(chains),
        inits=_inits(init, chains),
        threads=usable_cores() if threads is None else whole("threads", threads, 1),
        progress=wants_progress(progress),
    )
    model.check()
    info = {
        "sampler": repr(sampler),
        "seed": seed,
        "chains": chains,
        **length._asdict(),
        "version": mcmckit.__version__,
    }

    started = time.perf_counter()
    if isinstance(sampler, Solver):
        posterior = sampler.solve(model, run)
    else:
        runner = ChainRunner(model, sampler, run)
        try:
            runner.run()
        except KeyboardInterrupt:
            raise Interrupted(runner.posterior(info | {"partial": True}) if runner.has_draws else None) from None
        posterior = runner.posterior({})
    posterior.info = info | {"partial": False, "seconds": time.perf_counter() - started} | posterior.info
    return posterior


def choose_sampler(model: Model, sampler: Sampler | None) -> Sampler:
    """The given sampler if it can run on the model, or the model's own."""
    if not isinstance(model, Model):
        raise ValueError(f"Expected a model, such as mk.Graph() or mk.Regression(...), not {model!r}.")
    views = model.views()
    usable = [name for view in views for name in SAMPLERS.get(view, [])]
    if not usable:
        raise ValueError(f"{type(model).__name__} offers no view to sample from: define density() or conditionals().")
    if sampler is None:
        return model.default_sampler() or getattr(mcmckit, usable[0])()
    if not isinstance(sampler, Sampler):
        raise ValueError(f"Expected a sampler, such as mk.{usable[0]}(), not {sampler!r}.")
    if sampler.view not in views:
        raise ValueError(
            f"{type(sampler).__name__} needs {NEEDS.get(sampler.view, sampler.view)}; this {type(model).__name__} does "
            f"not offer that. Use {' or '.join(usable)}."
        )
    return sampler


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def wants_progress(progress: bool | None) -> bool:
    """Whether to show a bar: as asked, or by default on a terminal or in a notebook."""
    return (sys.stderr.isatty() or "ipykernel" in sys.modules) if progress is None else progress


def _inits(init: Any, chains: int) -> list[Mapping[str, Any]]:
    if init is None or isinstance(init, Mapping):
        return [init or {}] * chains
    if not isinstance(init, Sequence) or len(init) != chains or not all(isinstance(one, Mapping) for one in init):
        raise ValueError(f"init must be a dict of starting values by name, or a list of {chains} such dicts.")
    return list(init)
