"""mcmckit against JAGS on the classic BUGS examples, and the time to load a large model.

    python examples/benchmarks/bugs.py PATH/TO/classic-bugs [CASE ...] [--full]

Both run two chains on one core, for the case's own warm-up and iterations, unthinned; JAGS loads the modules
that the case names. The figure is the least bulk ESS of the monitored nodes, over all the CPU time from reading
the files to holding the draws. Without --full, long runs are shortened for both alike.
"""

import argparse
import time

import bugs_cases
import numpy as np

import mcmckit as mk

MOST_WORK = 3e6
"""Without --full, about the most nodes × iterations."""
LARGE = """model {
    for (i in 1:n) { y[i] ~ dpois(mu[i])  log(mu[i]) <- a + b * (x[i] - mean(x[])) + u[group[i]] + walk[i] }
    walk[1] ~ dnorm(0, 1)
    for (i in 2:n) { walk[i] ~ dnorm(walk[i - 1], 1.0E4) }
    for (j in 1:100) { u[j] ~ dnorm(0, tau) }
    a ~ dnorm(0, 1.0E-4)  b ~ dnorm(0, 1.0E-4)  tau ~ dgamma(0.001, 0.001)
}"""


def loading():
    rng = np.random.default_rng(0)
    for n in 333, 3_300, 33_300, 333_300:
        data = {"n": n, "y": rng.poisson(3, n), "x": rng.normal(size=n), "group": np.arange(n) % 100 + 1}
        started = time.process_time()
        model = mk.BugsModel(LARGE, data)
        loaded = time.process_time()
        mk.Gibbs().explain(model)
        if n > 333:  # the first one also loads the libraries
            seconds = f"{loaded - started:.2f} s to load, {time.process_time() - loaded:.2f} s to plan the updates"
            print(f"{model.nodes:>9,} nodes: {seconds}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("only", nargs="*", metavar="CASE")
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    loading()
    if not bugs_cases.find_jags():
        print("JAGS is missing, so there is nothing to compare with.")
        return

    print("\n| case | iterations | mcmckit ESS/s | JAGS ESS/s | ratio |\n|---|---|---|---|---|")
    ratios = []
    for case in bugs_cases.cases(arguments.folder, arguments.only):
        if not case.script.with_name(f"bench-{case.script.stem}.R").exists():
            continue
        _, trial = case.sample(draws=4, warmup=0, seed=0)  # loads the compiled kernels
        warmup, iterations = case.warmup, case.iterations
        if not arguments.full:
            iterations = min(iterations, 20_000, max(int(MOST_WORK / trial.model.nodes), 300))
            warmup = min(warmup, iterations, 1000)
        started = time.process_time()
        draws, _ = case.sample(draws=iterations, warmup=warmup, seed=1)
        seconds = time.process_time() - started
        theirs, their_seconds = bugs_cases.run_jags(case, warmup, iterations)
        ours, jags = bugs_cases.least_ess(draws) / seconds, bugs_cases.least_ess(theirs) / their_seconds
        ratios.append(ours / jags)
        print(f"| {case.name} | {iterations} | {ours:,.0f} | {jags:,.1f} | {ours / jags:.1f} |", flush=True)
    slower = sum(ratio < 1 for ratio in ratios)
    print(
        f"\nGeometric mean of {len(ratios)} ratios: {np.exp(np.mean(np.log(ratios))):.1f}. JAGS is ahead on {slower}."
    )


if __name__ == "__main__":
    main()
