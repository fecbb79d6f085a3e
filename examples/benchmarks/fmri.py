"""GLMAR against nilearn's run_glm, at 680 scans and 9 regressors; on two threads; and on 500,000 voxels.

    python examples/benchmarks/fmri.py [voxels] [voxels of the large brain]

Each part runs in its own process, with BLAS on one thread. nilearn runs under MCMCKIT_PEER_PYTHON, if that is set.
Times include building the model, and are the least of a few tries. Memory is read as Linux reports it.
"""

import json
import os
import resource
import subprocess
import sys
import time

import numpy as np
from scipy import signal

SCANS, AR = 680, (0.3, 0.1, 0.2)


def simulate(voxels, kind=np.float64):
    rng, blocks = np.random.default_rng(0), np.arange(SCANS) // 10
    X = np.column_stack([*(blocks % 16 == 2 * k for k in range(8)), np.ones(SCANS)])
    y = np.empty((SCANS, voxels), kind)
    for part in np.array_split(y, max(voxels // 1000, 1), axis=1):
        noise = signal.lfilter([1], [1, *np.negative(AR)], rng.normal(size=part.shape), axis=0)
        part[:] = 100 + X @ rng.normal(size=(9, part.shape[1])) + noise
    return y, X


def seconds(work, tries, clock=time.process_time):
    def once():
        started = clock()
        work()
        return clock() - started

    return min(once() for _ in range(tries))


def nilearn(voxels):
    try:
        from nilearn.glm.first_level import run_glm
    except ImportError:
        return None
    y, X = simulate(voxels)
    return {"ar1": seconds(lambda: run_glm(y, X, "ar1"), 3), "ar3": seconds(lambda: run_glm(y, X, "ar3"), 1)}


def mcmckit(voxels):
    import mcmckit as mk

    y, X = simulate(voxels)

    def fit(order, threads):
        return lambda: mk.sample(mk.GLMAR(y, X, order), threads=threads, progress=False)

    walls = [seconds(fit(3, threads), 5, time.perf_counter) for threads in (1, 2)]
    return {"ar3": seconds(fit(3, 1), 3), "orders": seconds(fit(range(6), 1), 1), "walls": walls}


def large(voxels):
    import mcmckit as mk

    y, X = simulate(voxels, np.float32)
    started = time.perf_counter()
    post = mk.sample(mk.GLMAR(y, X, 3), progress=True)
    wall, peak = time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    arrays = [*post.details.values(), *(a for factor in post.factors.values() for a in factor.arrays.values())]
    return {"wall": wall, "image": y.nbytes, "result": sum(a.nbytes for a in arrays), "peak": peak}


def run(part, voxels, python=sys.executable):
    environment = os.environ | dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    return json.loads(subprocess.check_output([python, __file__, "--part", part, str(voxels)], env=environment))


def main(voxels=50_000, many=500_000):
    ours, peer = run("mcmckit", voxels), run("nilearn", voxels, os.environ.get("MCMCKIT_PEER_PYTHON", sys.executable))
    print(f"{voxels:,} voxels, CPU time on one thread")
    print(f"  GLMAR, AR(3): {ours['ar3']:.2f} s; choosing among the orders 0 to 5: {ours['orders']:.2f} s")
    for name, taken in (peer or {}).items():
        print(f"  nilearn, {name}: {taken:.2f} s, {taken / ours['ar3']:.1f} times GLMAR's AR(3)")
    if peer is None:
        print("  nilearn is missing")
    one, two = ours["walls"]
    print(f"Wall time: {one:.2f} s on one thread, {two:.2f} s on two, {one / two:.2f} times as fast", flush=True)
    brain = run("large", many)
    image, result, peak = (brain[name] / 1e9 for name in ("image", "result", "peak"))
    print(f"{many:,} voxels: {brain['wall']:.1f} s; image {image:.2f} GB, result {result:.2f} GB, ", end="")
    print(f"and {peak - image - result:.2f} GB besides, Python included")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--part"]:
        print(json.dumps({"mcmckit": mcmckit, "nilearn": nilearn, "large": large}[sys.argv[2]](int(sys.argv[3]))))
    else:
        main(*map(int, sys.argv[1:]))
