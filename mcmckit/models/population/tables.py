"""A population fit's results as tidy tables, under the labels that the model was given."""

import numpy as np
import pandas as pd

from mcmckit.models.fits import model_of
from mcmckit.models.population.base import PopulationModel
from mcmckit.models.population.noise_covariance import NoiseCovariance
from mcmckit.models.population.trajectories import Trajectories
from mcmckit.posterior.posterior import Posterior

STATISTICS = ["mean", "sd", "hdi_low", "hdi_high"]


def trial_table(posterior: Posterior) -> pd.DataFrame:
    """What a population fit says of each single trial, with one row per estimate.

    That is its factors; its shift, stretches and gain; or its trajectory. For a noise covariance it is each
    neuron's residual from its condition's mean, and the part of that residual which the neurons share.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = np.random.default_rng(0).poisson(2, (2, 8, 6))
    >>> table = trial_table(mk.sample(mk.PoissonFactors(counts, 1, labels={"trial": [17, 40]}), seed=1))
    >>> list(table), list(table["trial"])
    (['trial', 'component', 'quantity', 'mean', 'sd', 'hdi_low', 'hdi_high'], ['17', '40'])
    """
    model = model_of(posterior, PopulationModel, "a population model")
    if isinstance(model, NoiseCovariance):
        index = pd.MultiIndex.from_product([model.labels["trial"], model.labels["neuron"]], names=["trial", "neuron"])
        residuals = model.responses - posterior.mean("mean")[model.condition]
        covariance = model.fitted_covariance(posterior)
        private = np.linalg.solve(covariance, residuals.T).T * posterior.mean("private_variance")
        return pd.DataFrame({"residual": residuals.flat, "shared": (residuals - private).flat}, index).reset_index()
    table = _along("trial", posterior)
    if isinstance(model, Trajectories):
        within = np.arange(model.counts.shape[1]) < model.lengths[:, None]
        return table[np.repeat(within, model.dimensions)].reset_index(drop=True)
    return table


def neuron_table(posterior: Posterior) -> pd.DataFrame:
    """What a population fit says of each neuron, such as its factors, template or loadings, with one row per estimate.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = np.random.default_rng(0).poisson(2, (2, 8, 6))
    >>> list(neuron_table(mk.sample(mk.PoissonFactors(counts, 1), seed=1))["quantity"].unique())
    ['neuron_factors', 'private_cv']
    """
    model_of(posterior, PopulationModel, "a population model")
    return _along("neuron", posterior)


def _along(axis: str, posterior: Posterior) -> pd.DataFrame:
    """Every reported quantity that has this axis, with a column for each of its axes."""
    parts = []
    for name in posterior.names:
        if axis in (axes := posterior.model.axes.get(name, {})):
            index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
            parts.append(posterior.summary(name)[STATISTICS].set_axis(index).reset_index().assign(quantity=name))
    table, last = pd.concat(parts, ignore_index=True), ["quantity", *STATISTICS]
    return table[[axis, *table.columns.drop([axis, *last]), *last]]
