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
from mcmckit.numerics.arguments import as_array, whole
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.chains import ChainRunner
from mcmckit.sampling.checkpoint import Checkpoint, run_fingerprint
from mcmckit.sampling.continuation import describe_sampler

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
    checkpoint: str | os.PathLike[str] | None = None,
) -> Posterior:
    """Draw from a model's posterior, and warn if the result should not be trusted.

    Parameters
    ----------
    model : Model
        The model, with its data.
    sampler : Sampler, optional
        By default, the one that suits the model.
    draws, warmup : int, optional
        The number of draws to keep from each chain, and of warm-up iterations before them. The defaults depend on the
        model and the sampler. If `warmup` is not given, NUTS ends its warm-up as soon as its tuning has settled.
    chains : int
        The number of independent chains.
    seed : int, optional
        The same seed gives the same draws, on any number of threads. By default, a fresh one.
    init : dict or list of dicts, optional
        Starting values for some or all parameters: one set for all chains, or one for each.
    threads : int, optional
        The number of threads. By default, there is one for each chain, up to the number of cores.
    progress : bool, optional
        Whether to show a progress bar. By default, one is shown on a terminal or in a notebook.
    thin : int, optional
        Keep every nth draw.
    checkpoint : path, optional
        A folder in which the chains save their progress every few seconds. The same call again carries on from
        there, and ends with the draws of an unbroken run. It is for the built-in samplers that run chains.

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
    return warn_of_problems(
        sample_quietly(model, sampler, draws, warmup, chains, seed, init, threads, progress, thin, checkpoint)
    )


def warn_of_problems(posterior: Posterior) -> Posterior:
    """Check a finished fit. That can take a while, and Ctrl-C in the meantime keeps the fit."""
    try:
        for problem in posterior.problems():
            warnings.warn(problem, SamplingWarning, stacklevel=3)
    except KeyboardInterrupt:
        raise Interrupted(posterior) from None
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
    checkpoint: str | os.PathLike[str] | None = None,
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
    inits, seed = _inits(init, chains), None if seed is None else whole("seed", seed, 0)
    saved = None
    if checkpoint is not None:
        if not can_checkpoint(sampler):
            raise ValueError(f"{type(sampler).__name__} can't save its progress: leave out `checkpoint`.")
        saved = Checkpoint(checkpoint, run_fingerprint(model, repr(sampler), length, warmup, seed, inits))
        seed = saved.seed(chains) if seed is None else seed
    seed = secrets.randbits(32) if seed is None else seed
    streams = np.random.default_rng(seed).spawn(chains)
    run = Run(length, streams, inits, thread_count(threads), wants_progress(progress), may_cut_warmup=warmup is None)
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
        if saved:
            runner.save_to(saved, seed)
        posterior = runner.run(info)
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


def can_checkpoint(sampler: Sampler) -> bool:
    """Whether a sampler runs chains whose whole state is in records. A user's own may keep state anywhere."""
    return not isinstance(sampler, Solver) and describe_sampler(sampler) is not None


def thread_count(threads: int | None) -> int:
    """The threads that were asked for, or by default one for each core."""
    return usable_cores() if threads is None else whole("threads", threads, 1)


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def wants_progress(progress: bool | None) -> bool:
    """Whether to show a bar: as asked, or by default on a terminal or in a notebook."""
    return (sys.stderr.isatty() or "ipykernel" in sys.modules) if progress is None else progress


def _inits(init: Any, chains: int) -> list[Mapping[str, Any]]:
    if init is None or isinstance(init, Mapping):
        init = [init or {}] * chains
    if not isinstance(init, Sequence) or len(init) != chains or not all(isinstance(one, Mapping) for one in init):
        raise ValueError(f"init must be a dict of starting values by name, or a list of {chains} such dicts.")
    return [{name: as_array(f"init[{name!r}]", value) for name, value in one.items()} for one in init]
