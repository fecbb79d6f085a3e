"""Simulation-based calibration (Cook, Gelman and Rubin 2006; Talts et al. 2018).

Draw parameters from the prior, simulate data from them, and fit those data. If the fit is right, the true
value is just one more draw from the posterior, so its rank among the draws is uniform.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.diagnostics.convergence import ess
from mcmckit.graph.supports import Circle
from mcmckit.interface.model import Model, Values
from mcmckit.interface.sampler import Sampler
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.sample import choose_sampler
from mcmckit.workflow.many import sample_many

BATCH = 20
MOST_DRAWS = 200
MOST_ELEMENTS = 10
"""How many elements of each parameter are checked."""
ORDER = 4
"""The test looks for departures from uniformity that a polynomial of this degree can describe."""
LIKELIHOOD = "log likelihood"

Quantities = Mapping[str, Callable[[Values], Any]]


@dataclass(repr=False)
class Calibration:
    """The result of `calibrate`. `ranks` has one row per simulation and one column per scalar, from 0 to 1."""

    ranks: pd.DataFrame
    level: float
    doubtful: int
    """How many of the fits had convergence problems of their own."""

    @property
    def table(self) -> pd.DataFrame:
        """For each scalar: how often its central 50% and 95% intervals held the truth, and the ranks' p-value."""
        # Neyman's (1937) smooth test: the mean of each Legendre polynomial of the ranks is about normal.
        degrees = np.arange(1, ORDER + 1)
        means = special.eval_legendre(degrees, 2 * self.ranks.to_numpy()[..., None] - 1).mean(axis=0)
        p = special.chdtrc(ORDER, len(self.ranks) * means**2 @ (2 * degrees + 1))
        distance = (self.ranks - 0.5).abs()
        return pd.DataFrame({"cover_50": (distance < 0.25).mean(), "cover_95": (distance < 0.475).mean(), "p": p})

    @property
    def p(self) -> float:
        """The smallest p-value, times the number of scalars (Bonferroni's correction)."""
        return float(min(self.table["p"].min() * self.ranks.shape[1], 1))

    @property
    def passed(self) -> bool:
        return self.p > self.level

    def __repr__(self) -> str:
        evidence = f"p = {self.p:.2g} over {self.ranks.shape[1]} quantities and {len(self.ranks)} simulations"
        doubts = f" {self.doubtful} of the fits had convergence problems." if self.doubtful else ""
        verdict = "passed" if self.passed else f"failed, worst for {self.table['p'].idxmin()}"
        return f"Calibration {verdict}: {evidence}.{doubts}"


def calibrate(
    model: Model,
    sampler: Sampler | None = None,
    simulations: int = 200,
    seed: int = 1,
    level: float = 0.01,
    quantities: Quantities | None = None,
    **settings: Any,
) -> Calibration:
    """Test whether a sampler gives a model's true posterior, over data sets drawn from the model itself.

    The model's data serve only as a template, and its priors must be proper. Beside the parameters, the log
    likelihood is ranked too: it exposes a fit that ignores the data, which the parameters' ranks can't.

    Parameters
    ----------
    model : Model
    sampler : Sampler, optional
    simulations : int
        The number of data sets. With 200, a bias of a third of a posterior sd is usually caught.
    seed : int
    level : float
        The chance that a correct sampler fails the test.
    quantities : dict of functions, optional
        The quantities to rank in place of the parameters. Each is a function of one draw. If a model's
        components can swap labels, give quantities that such a swap does not change.
    **settings
        These are passed to `sample_many`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> mk.calibrate(mk.BetaBinomial(successes=0, trials=10), mk.Gibbs(), simulations=40, chains=1).passed
    True
    """
    choose_sampler(model, sampler)
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level!r}.")
    rng, rows, doubtful = np.random.default_rng(whole("seed", seed, 0)), [], 0
    truths = list(model.each(model.draw_prior(rng, whole("simulations", simulations, 20))))
    for start in range(0, simulations, BATCH):
        models = {
            k: model.with_data(model.simulate(truths[k], rng)) for k in range(start, min(start + BATCH, simulations))
        }
        with warnings.catch_warnings(action="ignore", category=SamplingWarning):
            fits = sample_many(models, sampler=sampler, seed=seed, **{"progress": False, **settings})
        for number, error in fits.failures.items():
            raise ValueError(f"The fit of simulation {number + 1} failed: {error}") from error
        rows += [_ranks(fit, truths[number], quantities, rng) for number, fit in fits.items()]
        doubtful += sum(bool(fit.problems()) for fit in fits.values())
    return Calibration(pd.DataFrame(rows), level, doubtful)


def _comparable(values: Array, prior: Any) -> Array:
    """A fit may give an angle another turn than its true value has, so measure both from their mean direction."""
    if not isinstance(getattr(prior, "support", None), Circle):
        return values
    directions = np.exp(1j * values)
    return np.angle(directions / directions.mean(axis=0))


def _ranks(fit: Posterior, truth: Values, quantities: Quantities | None, rng: np.random.Generator) -> dict[str, float]:
    model, draws = fit.model, fit.pooled(MOST_DRAWS)
    both = {name: np.concatenate([[truth[name]], draws[name]]) for name in model.parameters if name in draws}
    both = model.in_order(both)
    if quantities is None:
        arrays = {name: _comparable(values, model.priors.get(name)) for name, values in both.items()}
        labels = {name: fit.labels(name) for name in both}
    else:
        arrays = {
            name: np.array([function(values) for values in model.each(both)]) for name, function in quantities.items()
        }
        labels = {
            name: [f"{name}[{k}]" for k in range(x[0].size)] if x.ndim > 1 else [name] for name, x in arrays.items()
        }
    columns = {LIKELIHOOD: sum(block.sum(axis=1) for block in model.log_likelihood_blocks(both))}
    for name, values in arrays.items():
        columns |= dict(zip(labels[name][:MOST_ELEMENTS], values.reshape(len(values), -1).T))
    return {label: _rank(np.asarray(values), rng) for label, values in columns.items()}


def _rank(values: Array, rng: np.random.Generator) -> float:
    """Where the first value lies among the others, as a number that is uniform on (0, 1) if it is one of them."""
    # Rounding must not pass for variation, as it would on the diagonal of a correlation matrix.
    if np.ptp(values) < 1e-12 * abs(values[0]):
        return rng.random()
    # Correlated draws would crowd the ranks towards the ends, so they are thinned until they are independent.
    draws = values[1:][:: max(round(2 * (len(values) - 1) / np.nan_to_num(ess(values[1:]), nan=np.inf)) - 1, 1)]
    below, ties = (draws < values[0]).sum(), (draws == values[0]).sum()
    return float((below + rng.random() * (ties + 1)) / (len(draws) + 1))
