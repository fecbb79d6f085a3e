"""How a hierarchical regression's cost grows with its rows, its parameters and the threads.

    python -m examples.benchmarks.regression_scaling [large] [sizes] [threads]

`large` fits 100,000 rows in 1,000 groups, computes LOO, and reports the peak memory.
"""

import resource
import sys
import time
import warnings

import numpy as np

import mcmckit as mk


def model(rows, groups, formula="y ~ energy * isi + (energy * isi || unit)", family="student_t"):
    rng = np.random.default_rng(0)
    unit, (energy, isi) = np.arange(rows) * groups // rows, rng.normal(size=(2, rows))
    effects = rng.normal([2.2, 0.6, 0, 0], [0.5, 0.3, 0.1, 0.05], (groups, 4))[unit]
    y = (effects * np.c_[np.ones(rows), energy, isi, energy * isi]).sum(axis=1) + 0.5 * rng.standard_t(4, rows)
    table = {"unit": unit, "energy": energy, "isi": isi, "y": y}
    return mk.Regression(formula, table, family)


def fit(regression, **settings):
    started = time.perf_counter()
    post = mk.sample(regression, seed=1, **settings)
    return post, time.perf_counter() - started


def large():
    post, seconds = fit(model(100_000, 1000, "y ~ energy * isi + (energy || unit)", "normal"), threads=1)
    started, loo = time.perf_counter(), mk.loo(post)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"100,000 rows, 1,000 groups: fit {seconds:.0f} s, LOO {time.perf_counter() - started:.0f} s, "
        f"peak {peak:.0f} MB"
    )
    print(loo, post.problems())


def sizes():
    print("   rows  groups  µs a gradient  ns a row  gradients a draw")
    for rows, groups in [(4000, 80), (40_000, 80), (400_000, 80), (4000, 800)]:
        post = fit(model(rows, groups), chains=1, warmup=200, draws=40 + 800_000 // rows)[0]
        each = post.info["sampling_seconds"] / post.stats["n_steps"].sum()
        print(f"{rows:7} {groups:7} {1e6 * each:14.0f} {1e9 * each / rows:9.1f} {post.stats['n_steps'].mean():17.0f}")


def threads():
    small = model(4000, 80)
    seconds = np.median([[fit(small, threads=threads, draws=1000)[1] for threads in (1, 2)] for _ in range(3)], axis=0)
    print(
        f"4 chains: {seconds[0]:.2f} s on one thread, {seconds[1]:.2f} s on two, "
        f"{seconds[0] / seconds[1]:.2f} times faster"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", mk.SamplingWarning)
    for part in (large, sizes, threads):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
