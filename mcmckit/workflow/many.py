"""Many fits at once, on local threads or on a cluster, each saved as it finishes."""

import concurrent.futures as futures
import contextlib
import hashlib
import os
import sys
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import mcmckit
from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Sampler
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.threads import cancellation
from mcmckit.posterior.posterior import Posterior
from mcmckit.posterior.saving import built_in_description
from mcmckit.sampling.sample import sample_quietly, usable_cores, wants_progress
from mcmckit.workflow.loading import load


class Fits(dict[Any, Posterior]):
    """The posteriors by name. `failures` has each missing fit's error; `reused` names those read from disk."""

    def __init__(self) -> None:
        self.failures: dict[Any, BaseException] = {}
        self.reused: list[Any] = []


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
    """Fit each model. One that fails is reported in a warning, and spoils no other.

    A fit depends only on its model, its name, the seed and the settings: not on the executor, nor on what
    else is being fitted.

    Parameters
    ----------
    models : dict
    executor : Executor or dask.distributed.Client, optional
        By default, `threads` local threads.
    out : path, optional
        A folder that gets `<name>.nc` as each fit finishes. A rerun skips those whose model, data and
        settings have not changed, and replaces the others.
    seed : int
    sampler : Sampler, optional
    **settings
        `draws`, `warmup`, `chains`, `thin` and `init`, as for `sample`.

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
    seed, threads = whole("seed", seed, 0), usable_cores() if threads is None else whole("threads", threads, 1)
    jobs = {
        name: {"model": model, "sampler": sampler, "seed": _own_seed(seed, name), **settings}
        for name, model in models.items()
    }
    paths = _paths(out, list(jobs))
    marks = {name: _fingerprint(jobs[name]) for name in paths}
    fits = Fits()
    done = {name: fit for name in paths if (fit := _saved_fit(paths[name], marks[name], models[name])) is not None}
    fits.reused = list(done)

    with contextlib.ExitStack() as stack:
        stop, waiting = threading.Event(), [name for name in jobs if name not in done]
        if executor is None:
            pool = futures.ThreadPoolExecutor(threads, "mcmckit-many", initializer=cancellation.set, initargs=(stop,))
            submit, each = stack.enter_context(pool).submit, max(threads // max(len(waiting), 1), 1)
        else:
            submit, each = (
                (executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor).submit,
                1,
            )
        running: dict[futures.Future[Posterior], Any] = {}
        stack.callback(stop.set)
        stack.callback(lambda: [future.cancel() for future in running])
        for name in waiting:
            running[submit(_fit, jobs[name] | {"threads": each})] = name
        finished: Any = futures.as_completed(running)
        if wants_progress(progress):
            from tqdm.auto import tqdm

            finished = tqdm(finished, desc="Fits", total=len(jobs), initial=len(done), file=sys.stderr)
        for future in finished:
            name = running[future]
            try:
                done[name] = future.result()
            except Exception as error:
                fits.failures[name] = error
                continue
            if name in paths:
                done[name].info["fingerprint"] = marks[name]
                done[name].save(paths[name])

    fits.update({name: done[name] for name in jobs if name in done})
    for name, failure in fits.failures.items():
        warnings.warn(f"The fit {name!r} failed: {failure}", SamplingWarning, stacklevel=2)
    for name, fit in fits.items():
        for problem in fit.problems():
            warnings.warn(f"{name}: {problem}", SamplingWarning, stacklevel=2)
    return fits


def _fit(job: dict[str, Any]) -> Posterior:
    posterior = sample_quietly(**job, progress=False)
    posterior.problems()  # The diagnostics are cached, so this does their work on the worker.
    return posterior


def _own_seed(seed: int, name: Any) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:6])


def _paths(out: str | os.PathLike[str] | None, names: list[Any]) -> dict[Any, Path]:
    if out is None:
        return {}
    paths = {name: Path(out, quote(str(name), safe=" ,=()") + ".nc") for name in names}
    if len({path.name.casefold() for path in paths.values()}) < len(paths):
        raise ValueError("Two names differ only in case or type, so their fits would share a file.")
    Path(out).mkdir(parents=True, exist_ok=True)
    return paths


def _fingerprint(job: dict[str, Any]) -> str:
    """A hash of all that decides a fit. If it errs, it is by seeing a change where there is none."""
    import numpy as np
    from numba.cloudpickle import dumps

    model = job["model"]
    description = built_in_description(model)
    digest = hashlib.sha256(
        repr((mcmckit.__version__, type(model), sorted((job | {"model": 0, "init": 0}).items()))).encode()
    )
    digest.update(dumps(job.get("init")))
    if description is None:
        digest.update(dumps(model))
    else:
        digest.update(repr(description.settings).encode())
        for name, array in description.arrays.items():
            values = np.asarray(array)
            digest.update(repr((name, values.shape)).encode())
            digest.update(
                repr(values.tolist()).encode() if values.dtype.kind in "OU" else values.astype(float).tobytes()
            )
    return digest.hexdigest()


def _saved_fit(path: Path, fingerprint: str, model: Model) -> Posterior | None:
    """The fit in a file, if it is this job's. A file that sample_many did not write is never replaced."""
    if not path.exists():
        return None
    try:
        fit = load(path)
    except ValueError as error:
        raise ValueError(f"{error} Move or delete it, and run again.") from None
    if "fingerprint" not in fit.info:
        raise ValueError(f"{path} holds a fit that sample_many did not make. Move it, or choose another folder.")
    fit.model = model
    return fit if fit.info["fingerprint"] == fingerprint else None
