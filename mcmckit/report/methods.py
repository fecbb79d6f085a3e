"""A fit described in words: its methods paragraph, and what it takes to repeat it."""

import platform
from importlib.metadata import version

import numpy as np
import pandas as pd

from mcmckit.posterior.posterior import Posterior
from mcmckit.report.html import Report
from mcmckit.report.text import ess_text, r_hat_text

SAMPLERS = {
    "HMC": "Hamiltonian Monte Carlo",
    "NUTS": "the No-U-Turn Sampler",
    "Metropolis": "adaptive random-walk Metropolis",
    "VariationalNewton": "a Gaussian variational approximation, averaged over the filters' scales and smoothness",
    "Gibbs": "Gibbs sampling",
    "ParticleGibbs": "particle Gibbs",
    "SMC": "tempered sequential Monte Carlo",
    "MeanField": "mean-field variational Bayes",
    "Pathfinder": "Pathfinder",
    "ADVI": "automatic differentiation variational inference (ADVI)",
    "LaplaceApproximation": "Laplace's approximation",
}


def model_in_words(posterior: Posterior) -> str:
    """What a model says of itself, without its list of priors."""
    model = posterior.model
    if type(model).__str__ is object.__str__:
        return f"a model with the parameters {', '.join(model.parameters)}"
    return "; ".join(str(model).partition("\nPriors:")[0].splitlines())


def model_name(posterior: Posterior) -> str:
    """The first line of what a model says of itself, such as its formula."""
    return model_in_words(posterior).partition(";")[0]


def priors_in_words(posterior: Posterior) -> dict[str, str]:
    """Each prior on one line, even if it holds a matrix."""
    return {name: " ".join(str(prior).split()) for name, prior in posterior.model.priors.items()}


def worst_convergence(posterior: Posterior) -> tuple[float, float] | None:
    """The largest R-hat and the smallest ESS, for a fit that has chains."""
    if posterior.info.get("independent") or "corrected" in posterior.info:
        return None
    table = np.vstack([posterior.convergence(name) for name in posterior.names])
    return None if np.isnan(table).all() else (np.nanmax(table[:, 2]), np.nanmin(table[:, :2]))


def methods_paragraph(posterior: Posterior) -> str:
    """A paragraph for a paper's methods section."""
    info, priors = posterior.info, priors_in_words(posterior)
    sampler = str(info.get("sampler", "")).partition("(")[0]
    sentences = [f"We fitted a Bayesian model ({model_in_words(posterior)}) with mcmckit {info.get('version', '')}."]
    if priors:
        sentences.append("The priors were " + "; ".join(f"{name} ~ {prior}" for name, prior in priors.items()) + ".")
    method = f"The posterior was computed by {SAMPLERS.get(sampler, sampler)}"
    if "mode" in posterior.stats:
        method += ", with Metropolis jumps between the modes found by optimisation"
    if "corrected" in info:
        correction = "corrected" if info["corrected"] else "not corrected"
        method += f", {correction} by Pareto-smoothed importance sampling, with a Pareto k of {info['pareto_k']:z.2f}"
    if worst := worst_convergence(posterior):
        thinned = f", one in every {info['thin']} iterations" if info.get("thin", 1) > 1 else ""
        method += (
            f", in {info.get('chains')} chains of {info.get('draws')} draws{thinned}, after "
            + (f"up to {info['warmup_made']}" if "warmup_made" in info else str(info.get("warmup")))
            + " iterations of warm-up"
        )
    sentences.append(f"{method} (seed {info.get('seed')}).")
    if worst:
        sentences.append(
            f"The largest rank-normalised R-hat was {r_hat_text(worst[0])}, and the smallest effective sample "
            f"size {ess_text(worst[1])}."
        )
    if "diverging" in posterior.stats:
        sentences.append(f"The number of divergent transitions was {posterior.stats['diverging'].sum()}.")
    return " ".join([*sentences, "We report posterior means with 95% highest-density intervals (HDIs)."])


def add_methods(report: Report, *fits: Posterior, heading: str = "Methods", more: str = "") -> None:
    """Add the last section: a paragraph for each fit, with `more` at its end, and what it takes to repeat the last."""
    report.heading(heading)
    for fit in fits:
        report.quotation(f"{methods_paragraph(fit)} {more}".strip())
    report.table(_provenance(fits[-1]), words=True)


def _provenance(posterior: Posterior) -> pd.DataFrame:
    """The fit's settings, and the versions that wrote the report."""
    names = ["sampler", "seed"] + ["chains", "draws", "warmup", "thin"] * bool(worst_convergence(posterior))
    settings = {name: posterior.info[name] for name in names if name in posterior.info}
    versions = {"mcmckit": posterior.info.get("version"), "Python": platform.python_version()}
    versions |= {name: version(name) for name in ("numba", "numpy", "scipy")}
    return pd.DataFrame({"": {name: str(value) for name, value in (settings | versions).items()}})
