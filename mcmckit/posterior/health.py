"""Reasons not to trust a posterior, in plain words."""

import numpy as np

from mcmckit.diagnostics.convergence import FEWEST_DRAWS
from mcmckit.diagnostics.pointwise import LARGEST_K
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior

LARGEST_RHAT = 1.01
LEAST_ESS = 400


def _flagged(posterior: Posterior, statistic: str) -> int:
    """How many draws a statistic is true for, in any of the steps that report it."""
    found = [values for name, values in posterior.stats.items() if name.startswith(statistic)]
    return int(np.any(found, axis=0).sum()) if found else 0


def _worst(labels: list[str], values: Array, bad: Array, index: int, style: str) -> str:
    others = f" (and {bad.sum() - 1} more)" if bad.sum() > 1 else ""
    return f"{values[index]:{style}} for {labels[index]}{others}"


def _stranded(posterior: Posterior, label: str) -> list[int]:
    """The chains that never meet the best one, in this quantity or in the log density."""
    heights = posterior.stats.get("lp")
    for draws in [posterior[label]] if heights is None else [heights, posterior[label]]:
        low, high = np.quantile(draws, [0.05, 0.95], axis=1)
        apart = (low > high[:, None]) | (high < low[:, None])
        best = apart.sum(axis=1).argmin() if heights is None else np.median(heights, axis=1).argmax()
        if apart[best].any():
            return np.flatnonzero(apart[best]).tolist()
    return []


def _of_approximation(posterior: Posterior) -> list[str]:
    """The problems that the importance weights reveal in a fit by Pathfinder, ADVI or Laplace's approximation."""
    k, effective = posterior.info["pareto_k"], posterior.info["effective_draws"]
    if not k <= LARGEST_K:
        reason = f"its Pareto k is {k:.2f}, and should be at most {LARGEST_K}"
    elif effective < LEAST_ESS:
        reason = f"its Pareto k is {k:.2f}, but its weights are worth only {effective:.0f} draws, not {LEAST_ESS}"
    else:
        return []
    return [f"The approximation is too far from the posterior to be corrected: {reason}. Don't trust it; use NUTS."]


def problems(posterior: Posterior) -> list[str]:
    """The problems that the sampler's statistics, R-hat and ESS reveal in a fit."""
    found = ["Sampling was interrupted, so these are only the first draws."] if posterior.partial else []
    chains, length = posterior[next(iter(posterior))].shape[:2]
    if posterior.info.get("independent") and chains * length >= LEAST_ESS:
        # Draws that no chain made can fail a chain's checks only by chance.
        return found
    if count := _flagged(posterior, "diverging"):
        found.append(
            f"{count} of {chains * length} draws diverged, so part of the posterior may have been missed. "
            "Try mk.NUTS(target_accept=0.99), which is --target-accept 0.99 in a command, or tighter priors. "
            "Check too for a boundary where the density ends."
        )
    if (count := _flagged(posterior, "reached_max_treedepth")) > 0.05 * chains * length:
        found.append(f"{count} of {chains * length} trajectories were cut short. Try mk.NUTS(max_depth=12).")
    if failed := posterior.info.get("failed_solves"):
        found.append(
            f"After warm-up, the differential equation could not be solved at {failed:,} of "
            f"{posterior.info['solves']:,} points: it blew up, or was too stiff. Those points were rejected, so the "
            "posterior leaves their region out. If it should, say so with the priors."
        )
    if _flagged(posterior, "frozen"):
        found.append(
            "Some discrete unknowns never left their starting values, although other values fit the data. The chains "
            "may be frozen, so don't trust the result. Compare fits from different `init`, or sum those unknowns out."
        )
    if "corrected" in posterior.info:
        return found + _of_approximation(posterior)
    if length < FEWEST_DRAWS:
        return [*found, f"Chains of {length} draws are too short to check. Use more draws."]

    table = np.vstack([posterior.convergence(name) for name in posterior.names])
    labels = [label for name in posterior.names for label in posterior.labels(name)]
    size, rhat = table[:, :2].min(axis=1), table[:, 2]
    if (bad := np.isnan(rhat)).any():
        found.append(f"Some draws are NaN or infinite, for {labels[bad.argmax()]}. Check how it is defined.")
    # Chains that all began at one point and never left it look like a constant.
    if "acceptance_rate" in posterior.stats and (posterior.stats["acceptance_rate"].mean(axis=1) < 0.01).any():
        found.append("A chain has hardly moved: nearly all its proposals were rejected. Check the model and `init`.")
    if (bad := rhat > LARGEST_RHAT).any():
        worst = int(np.nanargmax(rhat))
        advice = "run longer, or look for a second mode."
        if stranded := _stranded(posterior, labels[worst]):
            which = f"chain {stranded[0]} is" if len(stranded) == 1 else f"chains {str(stranded)[1:-1]} are"
            advice = (
                f"{which} stranded away from the rest (counting from 0), and a longer run may not help. Look at "
                "mk.plot_trace; if that mode makes no sense, rule it out with priors, or start elsewhere with `init`."
            )
        found.append(
            f"The chains disagree: R-hat is {_worst(labels, rhat, bad, worst, '.3f')}, and should be at most "
            f"{LARGEST_RHAT}. Don't trust the result; {advice}"
        )
    if (bad := size < LEAST_ESS).any():
        found.append(
            f"The effective sample size (ESS) is only {_worst(labels, size, bad, int(np.nanargmin(size)), '.0f')}, and "
            f"should be {LEAST_ESS} or more. Means and intervals are rough; use more draws."
        )
    return found
