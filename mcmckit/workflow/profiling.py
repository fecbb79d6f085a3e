"""Where a fit's time goes, and what to change."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.graph.gradient import gradient
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import Function
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Sampler
from mcmckit.numerics.compiler import cache, progress
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.sample import sample_quietly

POINTS = 200
"""How many draws each term is timed at."""


@dataclass(repr=False)
class Profile:
    """The timings of one fit on one thread. Print it.

    `phases` is in seconds. `terms` has, for each term of a graph, the microseconds that its value and gradient
    take. `gradients_per_draw` is None for a sampler that uses none, and `ess_per_second` for one without chains.
    """

    posterior: Posterior
    phases: pd.Series
    terms: pd.Series
    gradients_per_draw: float | None
    ess_per_second: float | None
    advice: list[str]

    def __repr__(self) -> str:
        lines = [
            f"{name:<16}{seconds:9.3f} s {seconds / self.phases.sum():5.0%}" for name, seconds in self.phases.items()
        ]
        if len(self.terms):
            lines += ["", "The density, by term:"]
            lines += [
                f"  {name:<30}{cost:9.2f} µs {cost / self.terms.sum():5.0%}" for name, cost in self.terms[:10].items()
            ]
        lines.append("")
        if self.gradients_per_draw is not None:
            each = self.phases["sampling"] / self.posterior.stats["n_steps"].sum()
            lines.append(f"{self.gradients_per_draw:.1f} gradients per draw, at {1e6 * each:.2f} µs each")
        if self.ess_per_second is not None:
            lines.append(
                f"{self.ess_per_second:,.0f} effective draws per second (the lowest bulk ESS, not counting compilation)"
            )
        return "\n".join(lines + [f"- {line}" for line in self.advice])


def profile(model: Model, sampler: Sampler | None = None, **settings: Any) -> Profile:
    """Fit a model on one thread, and time each part. The settings are those of `sample`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> list(mk.profile(mk.GammaPoisson(counts=[4, 7, 5, 6]), seed=1).phases.index)
    ['compilation', 'set-up', 'warm-up', 'sampling', 'diagnostics']
    """
    settings["threads"] = 1
    compiled, started = len(progress.compiled), time.perf_counter()
    with cache.compiler_timer() as timer:
        posterior = sample_quietly(model, sampler, **settings)
    sampled = time.perf_counter()
    problems = posterior.problems()
    diagnostics, compilation = time.perf_counter() - sampled, timer.duration if timer.done else 0.0

    running = sampled - started - compilation
    warmup, sampling = posterior.info.get("warmup_seconds", 0.0), posterior.info.get("sampling_seconds", running)
    phases = {"compilation": compilation, "set-up": max(running - warmup - sampling, 0), "warm-up": warmup}
    sizes = np.concatenate([posterior.convergence(name)[:, 0] for name in posterior.names])
    result = Profile(
        posterior=posterior,
        phases=pd.Series(phases | {"sampling": sampling, "diagnostics": diagnostics}),
        terms=_term_costs(posterior),
        gradients_per_draw=float(posterior.stats["n_steps"].mean()) if "n_steps" in posterior.stats else None,
        ess_per_second=None if np.isnan(sizes).all() else float(np.nanmin(sizes) / (running + diagnostics)),
        advice=problems,
    )
    result.advice += _advice(result, sizes, len(progress.compiled) > compiled)
    return result


def _term_costs(posterior: Posterior) -> pd.Series:
    graph, costs = getattr(posterior.model, "graph", posterior.model), {}
    if isinstance(graph, Graph):
        draws = posterior.pooled(POINTS)
        for term in graph.terms:
            needed = term.inputs()
            unknowns = [unknown for unknown in graph.unknowns.values() if unknown.value in needed]
            if unknowns:
                total = term.distribution.total(term.value)
                slopes = gradient(total, [unknown.value for unknown in unknowns if not unknown.support.discrete])
                function = Function([unknown.value for unknown in unknowns], [total, *slopes])
                rows = np.hstack([draws[unknown.name].reshape(-1, unknown.value.size) for unknown in unknowns])
                # The call's own cost is that of a call with no rows.
                empty, full = (min(_seconds(function, rows[:count]) for _ in range(3)) for count in (0, len(rows)))
                costs[term.name] = 1e6 * max(full - empty, 1e-9) / len(rows)
    return pd.Series(costs, dtype=float).sort_values(ascending=False)


def _seconds(function: Function, rows: Any) -> float:
    started = time.perf_counter()
    function.on_rows(rows)
    return time.perf_counter() - started


def _advice(result: Profile, sizes: Any, compiled: bool) -> list[str]:
    posterior, advice = result.posterior, []
    share = result.phases / result.phases.drop("compilation").sum()
    if compiled:
        advice.append("Kernels were compiled. They are now on disk, so the next run will only load them.")
    if result.phases.drop("compilation").sum() < 0.5 and not posterior.problems():
        return [*advice, "The fit is healthy, and takes under half a second. There is nothing to gain."]
    if (result.gradients_per_draw or 0) > 40:
        advice.append(
            "The sampler's trajectories are long, which suggests that the posterior's scale changes from place to "
            "place. Centre the predictors. If the data say little about a parameter whose prior is "
            "Normal(mean=m, sd=s), declare it with `offset=m, scale=s`."
        )
    if result.ess_per_second is not None and np.nanmin(sizes) < 0.1 * np.nanmedian(sizes):
        slowest = [label for name in posterior.names for label in posterior.labels(name)][np.nanargmin(sizes)]
        advice.append(f"{slowest} mixes far more slowly than the rest. mk.plot_pairs shows what it trades off with.")
    if "n_steps" not in posterior.stats and "gradient" in posterior.model.views() and result.ess_per_second is not None:
        advice.append("The model has a gradient, so profile mk.NUTS() too.")
    if len(result.terms) and result.terms.iloc[0] > max(0.6 * result.terms.sum(), 10):
        advice.append(
            f"Most of the density's cost is {result.terms.index[0]!r}. Pool rows that share their predictors, "
            "sort rows by group, and write loops as array expressions or mk.recurrence."
        )
    if share["warm-up"] > 0.7:
        advice.append("Warm-up takes most of the time. It can be shorter if `init` gives a start near the posterior.")
    if share["diagnostics"] > 0.3:
        advice.append("Diagnostics take much of the time. Report fewer derived quantities, or thin the draws.")
    return [*advice, "Chains run in parallel under mk.sample, and whole fits under mk.sample_many."]
