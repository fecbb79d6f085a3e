"""Many fits at once, on local threads or on a cluster, each saved as it finishes."""

import concurrent.futures as futures
import contextlib
import hashlib
import os
import queue
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Interrupted, Sampler
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.threads import cancellation
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.continuation import rebuild_sampler
from mcmckit.sampling.sample import thread_count
from mcmckit.storage import folder_path
from mcmckit.workflow.kept_fits import Job, KeptFit, file_names
from mcmckit.workflow.progress import with_progress


class Fits(dict[Any, Posterior]):
    """The posteriors by name.

    `failures` has each missing fit's error, `reused` names those read from disk, and `files` lists the saved fits.
    """

    def __init__(self) -> None:
        self.failures: dict[Any, BaseException] = {}
        self.reused: list[Any] = []
        self.files: list[Path] = []


def sample_many(
    models: Mapping[Any, Model],
    executor: Any = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 1,
    sampler: Sampler | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Fits:
    """Fit each model. If one fit fails, you get a warning, and the others are still made.

    A fit depends only on its model, its name, the seed and the settings: not on the executor, nor on what
    else is being fitted.

    Parameters
    ----------
    models : dict
        The models, by name.
    executor : Executor or dask.distributed.Client, optional
        Where the fits run. By default they run on this machine, on `threads` threads.
    out : path, optional
        A folder that gets `<name>.nc` as each fit finishes. A rerun skips those whose code, data and
        settings have not changed, and replaces the others. On local threads, unfinished fits carry on from
        their checkpoints.
    seed : int
    sampler : Sampler, optional
    **settings
        `draws`, `warmup`, `chains`, `thin` and `init`, as for `sample`.

    Raises
    ------
    Interrupted
        On Ctrl-C. Its `fits` has the finished fits, and the draws so far of any unfinished local ones.

    Examples
    --------
    >>> import mcmckit as mk
    >>> fits = mk.sample_many({"slow": mk.GammaPoisson([2, 3] * 9), "fast": mk.GammaPoisson([19, 21] * 9)})
    >>> round(float(fits["fast"].mean("rate"))), fits.failures
    (20, {})
    """
    if not isinstance(models, Mapping) or not all(isinstance(model, Model) for model in models.values()):
        raise ValueError("models must be a dict of models by name.")
    if unknown := settings.keys() - {"draws", "warmup", "chains", "thin", "init"}:
        raise ValueError(f"sample_many has no setting {sorted(unknown)}.")
    seed = whole("seed", seed, 0)
    jobs = {
        name: Job(model, {"sampler": sampler, "seed": _own_seed(seed, name), **settings})
        for name, model in models.items()
    }
    fits = run_jobs(jobs, executor, out, threads, progress)
    for name, failure in fits.failures.items():
        warnings.warn(f"The fit {name!r} failed: {failure}", SamplingWarning, stacklevel=2)
    try:
        for name, fit in fits.items():
            for problem in fit.problems():
                warnings.warn(f"{name}: {problem}", SamplingWarning, stacklevel=2)
    except KeyboardInterrupt:
        raise Interrupted(None, fits) from None
    return fits


def refit_settings(posterior: Posterior, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a refit. Those that were not `given` are taken from the original fit, if it ran chains."""
    settings: dict[str, Any] = {"seed": posterior.seed or 0}
    if (continuation := posterior.continuation) and not posterior.partial and given.get("sampler") is None:
        settings["sampler"] = continuation.own_sampler or rebuild_sampler(continuation.settings["sampler"])
        settings |= {name: posterior.info[name] for name in ("draws", "warmup", "thin", "chains")}
    return settings | {name: value for name, value in given.items() if value is not None}


def run_jobs(
    jobs: Mapping[Any, Job],
    executor: Any = None,
    out: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fits:
    """Run the jobs whose fits are not yet in `out`."""
    threads, kept = thread_count(threads), {}
    if out is not None:
        folder_path("out", out).mkdir(parents=True, exist_ok=True)
        kept = {name: KeptFit(jobs[name], Path(out, file)) for name, file in file_names(jobs).items()}
    done = {name: fit for name in kept if (fit := kept[name].read()) is not None}
    fits, waiting = Fits(), [name for name in jobs if name not in done]
    fits.reused = list(done)
    running: dict[futures.Future[Posterior], Any] = {}
    try:
        with _submitter(executor, threads) as submit, contextlib.ExitStack() as stack:
            stack.callback(lambda: [future.cancel() for future in running])
            each = 1 if executor else max(threads // max(len(waiting), 1), 1)
            for name in waiting:
                # A cluster's workers may not see this machine's disk.
                running[submit(_fit, jobs[name], each, None if executor else kept.get(name))] = name
            finished = _as_completed(running)
            for future in with_progress(finished, "Fits", progress, total=len(jobs), initial=len(done), delay=0):
                name = running[future]
                try:
                    done[name] = future.result()
                except Exception as error:
                    fits.failures[name] = error
                    continue
                if name in kept:
                    _keep(done[name], kept[name])
    except KeyboardInterrupt:
        ended = {name: _salvage(future) for future, name in running.items() if future.done() and not future.cancelled()}
        fits.update({name: fit for name in jobs if (fit := (ended | done).get(name)) is not None})
        raise Interrupted(None, fits) from None
    fits.update({name: done[name] for name in jobs if name in done})
    fits.files = [kept[name].path for name in fits if name in kept and kept[name].written]
    return fits


def _as_completed(running: Mapping[futures.Future[Posterior], Any]) -> Iterator[futures.Future[Posterior]]:
    """Each future as it ends. The wait is in short spells, since a signal that another thread takes does not end it."""
    ended: queue.SimpleQueue[futures.Future[Posterior]] = queue.SimpleQueue()
    for future in running:
        future.add_done_callback(ended.put)
    left = len(running)
    while left:
        with contextlib.suppress(queue.Empty):
            yield ended.get(timeout=0.1)
            left -= 1


@contextlib.contextmanager
def _submitter(executor: Any, threads: int) -> Iterator[Callable[..., futures.Future[Posterior]]]:
    """The executor's `submit`, or that of local threads, whose work is told to stop at the end."""
    if executor is not None:
        yield (executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor).submit
        return
    stop = threading.Event()
    with futures.ThreadPoolExecutor(threads, "mcmckit-many", initializer=cancellation.set, initargs=(stop,)) as pool:
        try:
            yield pool.submit
        finally:
            stop.set()


def _fit(job: Job, threads: int, kept: KeptFit | None) -> Posterior:
    posterior = job.run(kept.checkpoint if kept else None, threads=threads, progress=False)
    if kept:
        # If this fails, the caller tries again and reports it.
        with contextlib.suppress(OSError):
            kept.write(posterior)
    posterior.problems()  # The diagnostics are cached, so this does their work on the worker.
    return posterior


def _keep(fit: Posterior, kept: KeptFit) -> None:
    """Save a fit, unless its worker has. One that can't be saved is still returned, and spoils no other."""
    try:
        if not kept.written:
            kept.write(fit)
    except OSError as error:
        warnings.warn(f"A fit was not saved. {error}", RuntimeWarning, stacklevel=4)


def _salvage(future: futures.Future[Posterior]) -> Posterior | None:
    error = future.exception()
    return future.result() if error is None else getattr(error, "posterior", None)


def _own_seed(seed: int, name: Any) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode(errors="surrogatepass")).digest()[:6])
