"""Run the classic BUGS examples unchanged, and hold each mean to within 0.15 sd of the suite's benchmark.

    python examples/classic_bugs.py PATH/TO/classic-bugs [CASE ...] [--jags]

A case runs until its Monte Carlo error is small beside that rule. With --jags, the reference is a long JAGS run,
and the difference is also given in standard errors. A case that has no benchmark needs that.
"""

import argparse
import re
import sys
import time

import numpy as np
from benchmarks import bugs_cases

import mcmckit as mk

RULE = 0.15
ENOUGH = 2500
"""An ESS at which the error of a mean is 0.02 sd."""
JAW_DEVIANCE = 80 * np.log(2 * np.pi)
"""The jaw benchmarks leave out the log(2π) of each of their 80 values."""
DOUBTFUL = {
    "ice 1": "JAGS misses this benchmark too",
    "inhaler 1": "the benchmark's own error is near the rule",
    "litters 1": "the benchmark's own error is near the rule",
}
"""Cases that may need --jags to be judged, and why."""


def benchmark(case):
    """The mean and sd of each monitored scalar, or None. The files are R dumps of coda's summary."""
    path = case.script.with_name(f"bench-{case.script.stem}.R")
    if not path.exists():
        return None
    table = mk.read_bugs_data(path)["benchstats"].reshape(-1, 4)
    labels = re.findall(r'"([^"]+)"', path.read_text().partition("structure")[2])[:-4] or case.monitors
    found = {label: (mean, sd) for label, (mean, sd, *_) in zip(labels, table)}
    if case.name.startswith("jaw"):
        found["deviance"] = (found["deviance"][0] + JAW_DEVIANCE, found["deviance"][1])
    return found


def long_enough(case, seed):
    """Draws with enough effective size, from a run that is sized by a shorter one."""
    iterations = 2000
    while True:
        thin = -(-iterations // 10_000)
        draws, post = case.sample(draws=iterations // thin, thin=thin, warmup=max(1000, iterations // 20), seed=seed)
        if (size := bugs_cases.least_ess(draws)) >= ENOUGH or iterations > 2_000_000:
            return draws, post, size
        iterations = int(iterations * np.clip(1.3 * ENOUGH / size, 1.5, 30))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("only", nargs="*", metavar="CASE", help='such as rats, or "seeds 2"')
    parser.add_argument("--jags", type=int, nargs="?", const=50_000, metavar="ITERATIONS")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.jags and not bugs_cases.find_jags():
        sys.exit("JAGS is missing.")

    print(
        "| case | worst mean | off by (sd) | least ESS | diverged | seconds | result |\n|---|---|---|---|---|---|---|"
    )
    results = []
    for case in bugs_cases.cases(arguments.folder, arguments.only):
        reference, note = benchmark(case), ""
        if arguments.jags:
            theirs, _ = bugs_cases.run_jags(case, case.warmup, arguments.jags, -(-arguments.jags // 20_000))
            reference = {label: (x.mean(), x.std()) for label, x in theirs.items()}
        if reference is None:
            print(f"| {case.name} | | | | | | no benchmark: use --jags |")
            continue
        started = time.process_time()
        draws, post, size = long_enough(case, arguments.seed)
        gaps = {label: abs(draws[label].mean() - mean) / max(sd, 1e-9) for label, (mean, sd) in reference.items()}
        worst = max(gaps, key=lambda label: np.nan_to_num(gaps[label], nan=np.inf))
        if arguments.jags:
            errors = {k: np.hypot(mk.mcse(x), mk.mcse(draws[k])) for k, x in theirs.items() if np.ptp(x) > 0}
            most = max(abs(draws[k].mean() - theirs[k].mean()) / error for k, error in errors.items())
            note = (
                f"; at most {most:.1f} standard errors from JAGS, whose least ESS is {bugs_cases.least_ess(theirs):.0f}"
            )
        elif case.name in DOUBTFUL and gaps[worst] > RULE:
            note = f"; {DOUBTFUL[case.name]}: use --jags"
        results.append(gaps[worst] <= RULE)
        diverged = int(np.sum(post.stats.get("diverging", 0)))
        figures = f"{gaps[worst]:.3f} | {size:.0f} | {diverged} | {time.process_time() - started:.1f}"
        print(f"| {case.name} | {worst} | {figures} | {'pass' if results[-1] else 'FAIL'}{note} |", flush=True)
    print(f"\n{sum(results)} of {len(results)} cases pass.")
    return int(not results or not all(results))


if __name__ == "__main__":
    sys.exit(main())
