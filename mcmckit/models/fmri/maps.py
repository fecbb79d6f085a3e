"""A brain's maps, without keeping a covariance matrix of all the weights for every voxel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import Model
from mcmckit.models.fmri.contrasts import Contrast, contrast_vector
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.models.fmri.grid import Grid
from mcmckit.models.fmri.response import Response
from mcmckit.models.fmri.variational import VariationalView
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.sampling.sample import sample_quietly, warn_of_problems


@dataclass(eq=False)
class Maps:
    """Values for each voxel, or for each series, of one subject or of a group. All are NaN where `masked`.

    Attributes
    ----------
    contrasts : dict
        A `Contrast` for each name.
    voxelwise : dict
        For a subject: `ar_order`, `ar_sum`, `noise_variance` (the mean over the runs), `free_energy` and `refitted`.
        For a group: `between_sd` and `outliers`.
    design : DataFrame
    response : Response
        The shape of the response, if it was estimated.
    grid : Grid
        For images. `grid.as_image(values)` makes an image of any map.
    clusters : DataFrame
        For images, the clusters that pass the stated error rate. `cluster_numbers` has a map of each contrast's.
    """

    contrasts: dict[str, Contrast]
    voxelwise: dict[str, Array]
    masked: Array
    problems: list[str]
    info: dict[str, Any]
    design: pd.DataFrame = field(default_factory=pd.DataFrame)
    response: Response | None = None
    grid: Grid | None = None
    background: Array | None = None
    clusters: pd.DataFrame | None = None
    cluster_numbers: dict[str, Array] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Maps of {list(self.contrasts)} in {self.masked.size:,} series>"


def spread_out(values: Array, fitted: Array, blank: float) -> Array:
    """From values for the fitted voxels, on the last axis, to values for all."""
    if fitted.all():
        return values
    whole = np.full((*values.shape[:-1], len(fitted)), blank, values.dtype)
    whole[..., fitted] = values
    return whole


@dataclass(eq=False)
class _ContrastsOnly(Model):
    """A GLMAR whose fit has some contrasts where the weights would be."""

    whole: GLMAR
    contrasts: Array

    def check(self) -> None:
        self.whole.check()

    def mean_field(self) -> MeanFieldView:
        return VariationalView(self.whole, self.contrasts)


def fit_sums(model: GLMAR, vectors: Array, **settings: Any) -> FactoredPosterior:
    """A fit whose "weights" are these weighted sums (sum, column) of the model's."""
    fit = sample_quietly(_ContrastsOnly(model, vectors), **settings)
    assert isinstance(fit, FactoredPosterior)
    return fit


def maps_of(fit: FactoredPosterior, contrasts: Mapping[str, Array]) -> Maps:
    """The maps of some weighted sums of a fit's weights."""
    masked, weights = fit.details["masked"], fit.factors["weights"].arrays
    voxelwise = {
        "ar_order": fit.details["order"],
        "ar_sum": fit.mean("ar").sum(axis=-1) if "ar" in fit else 0.0,
        "noise_variance": np.reshape(fit.mean("noise_variance"), (*masked.shape, -1)).mean(axis=-1),
        "free_energy": fit.free_energy,
        "refitted": fit.details["refitted"],
    }
    found = {
        name: Contrast.of_gaussian(weights["mean"], weights["covariance"], vector) for name, vector in contrasts.items()
    }
    voxelwise = {name: np.where(masked, np.nan, values) for name, values in voxelwise.items()}
    return Maps(found, voxelwise, masked, fit.problems(), dict(fit.info))


def fit_maps(model: GLMAR, contrasts: Mapping[str, Any], **settings: Any) -> Maps:
    """Fit a GLMAR by `MeanField`, and keep only its maps. Memory then does not grow with the number of regressors.

    Parameters
    ----------
    model : GLMAR
    contrasts : dict
        For each name, a definition as `glm_contrast` takes it.
    **settings
        For `sample`, such as `threads` and `progress`.

    Examples
    --------
    >>> X = np.tile(np.repeat(np.eye(2), 10, axis=0), (10, 1))
    >>> y = X @ [[3, 1], [1, 1]] + np.random.default_rng(0).normal(size=(200, 2))
    >>> maps = fit_maps(GLMAR(y, X, order=1, columns=["house", "face"]), {"place": "house - face"})
    >>> maps.contrasts["place"].probability(threshold=1).round()
    array([1., 0.])
    """
    if not isinstance(contrasts, Mapping) or not contrasts:
        raise ValueError(f'contrasts must be a dict such as {{"place": "house - face"}}, not {contrasts!r}.')
    vectors = np.array([contrast_vector(definition, model.columns) for definition in contrasts.values()])
    fit = fit_sums(model, vectors, **settings)
    warn_of_problems(fit)
    return maps_of(fit, dict(zip(contrasts, np.eye(len(vectors)))))
