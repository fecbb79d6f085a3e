"""Diffusion models of real and of simulated choices.

    python -m examples.diffusion theta FILE   # the trials of Cavanagh et al. (2011)
    python -m examples.diffusion recovery

`theta` gives the group's boundary, and the effect of frontal theta on it. `recovery` fits simulated trials, whose
delay varies and of which some are fast guesses. It gives the errors, and how often 95% intervals cover the truth.
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd

import mcmckit as mk

LEFT = "choice_time(response, rt)"
TRUTH = {"Intercept": 0.5, "easy": 1.0, "boundary": 1.5, "start": 0.45, "delay": 0.35}
TASKS = {"careful": TRUTH, "hasty": {"Intercept": 1.0, "easy": 2.0, "boundary": 0.8, "start": 0.45, "delay": 0.28}}


def theta(path):
    trials, others = mk.read_table(path), ["delay ~ 1 + (1 | subject)", "start = 0.5"]
    plain = [f"{LEFT} ~ 1 + (1 | subject)", "boundary ~ 1 + (1 | subject)", *others]
    fits = {}
    for name, more in {"varying delay": [], "fixed delay, as in HDDM": ["delay_range = 0"]}.items():
        fits[name] = post = mk.sample(mk.Regression(plain + more, trials, "wiener"), draws=1000, seed=1)
        shown = [each for each in ("boundary", "delay", "delay_range", "contaminants") if each in post]
        least = post.summary("delay_1|subject")["ess_bulk"].min()
        print(name, post.summary(shown).round(3).to_string(), f"Least ESS of a patient's delay: {least:.0f}", sep="\n")
    print(mk.compare(fits).round(1).to_string(), flush=True)

    boundary = "boundary ~ conflict * C(dbs) + theta:conflict:C(dbs) + (1 | subject)"
    model = mk.Regression([f"{LEFT} ~ stim + (1 | subject)", boundary, *others], trials, "wiener")
    post, slopes = mk.sample(model, draws=1000, seed=1), "boundary_theta:conflict:C(dbs)"
    print(post.summary(slopes).round(3).to_string(), mk.decide(post, slopes).round(3).to_string(), sep="\n")
    change = post[f"{slopes}[HC, 1]"] - post[f"{slopes}[HC, 0]"]
    print(f"Under high conflict, on minus off: {change.mean():.3f} {mk.hdi(change).round(3)}")


def walk(rng, drift, boundary, start, step=0.001):
    """Choices and decision times from small steps of the process itself, with none of mcmckit's formulas."""
    upper, times = np.zeros(len(drift), bool), np.zeros(len(drift))
    going, now, steps = np.arange(len(drift)), np.full(len(drift), start * boundary), 0
    while going.size:
        then = now + rng.normal(drift[going] * step, np.sqrt(step))
        # A path can touch a bound and return within a step. A Brownian bridge does so with chance exp(-2 gaps / step).
        reach = 0.5 * step * rng.exponential(size=going.size)
        above, below = (boundary - now) * (boundary - then) < reach, now * then < reach
        upper[going], times[going] = above, (steps + rng.random(going.size)) * step
        going, now, steps = going[~(above | below)], then[~(above | below)], steps + 1
    return upper, times


def simulate(rng, rows, guesses, delay_range=0.0, truth=TRUTH, bell=False):
    """Trials of two difficulties, of which a share are guesses that take from 50 to 300 ms.

    The delays are uniform, or with `bell` normal with the same sd.
    """
    easy = np.arange(rows) % 2
    upper, times = walk(rng, truth["Intercept"] + truth["easy"] * easy, truth["boundary"], truth["start"])
    times += truth["delay"] + delay_range * (rng.normal(0, 12**-0.5, rows) if bell else rng.uniform(-0.5, 0.5, rows))
    guessed = rng.random(rows) < guesses
    upper, times = np.where(guessed, [rng.random(rows) < 0.5, rng.uniform(0.05, 0.3, rows)], [upper, times])
    return pd.DataFrame({"easy": easy, "response": np.where(upper, "right", "left"), "rt": times})


def recovery(task, delay_range, guesses, data_sets, formulas, bell, seed):
    warnings.simplefilter("ignore", mk.SamplingWarning)
    truth, fits = pd.Series(TASKS[task] | {"delay_range": delay_range}), []
    for rng in np.random.default_rng(seed).spawn(data_sets):
        table = simulate(rng, 1000, guesses, delay_range, truth, bell)
        model = mk.Regression([f"{LEFT} ~ easy", *formulas], table, "wiener")
        post = mk.sample(model, chains=1, draws=400, warmup=200, seed=int(rng.integers(2**31)), progress=False)
        fit = post.summary([name for name in truth.index if name in post])
        own = truth[fit.index]
        fit = fit.assign(truth=own, covered=own.between(fit["hdi_low"], fit["hdi_high"]))
        fits.append(fit.assign(error_in_sds=(fit["mean"] - own) / fit["sd"]))
    columns = ["truth", "mean", "sd", "error_in_sds", "covered", "ess_bulk"]
    print(pd.concat(fits)[columns].groupby(level=0, sort=False).mean().round(3).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("theta").add_argument("path")
    study = commands.add_parser("recovery")
    study.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    study.add_argument("--ranges", nargs="+", type=float, default=[0, 0.1, 0.2], help="of the delay, in seconds")
    study.add_argument("--guesses", nargs="+", type=float, default=[0, 0.03], help="as shares of the trials")
    study.add_argument("--data-sets", type=int, default=30)
    study.add_argument("--formulas", nargs="+", default=[], help='further ones, such as "delay_range = 0"')
    study.add_argument("--bell", action="store_true", help="simulate normal delays, which the model does not expect")
    given = parser.parse_args()
    if given.command == "theta":
        theta(given.path)
    else:
        for seed, case in enumerate(itertools.product(given.tasks, given.ranges, given.guesses)):
            print("\n{}, delays over {} s, {:.0%} guesses".format(*case))
            recovery(*case, given.data_sets, given.formulas, given.bell, seed)
