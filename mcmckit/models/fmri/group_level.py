"""`group_level`: from the subjects' effects and their sds to the maps of a group."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg, stats

import mcmckit
from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.graph.distributions.combinators import Mixture
from mcmckit.graph.distributions.positive import HalfCauchy
from mcmckit.graph.distributions.unbounded import Cauchy, Normal
from mcmckit.graph.graph import Graph
from mcmckit.models.fmri.clusters import FORMING, Evidence, beyond, check_settings, find_clusters
from mcmckit.models.fmri.contrasts import Contrast, contrast_vector, named_contrasts
from mcmckit.models.fmri.grid import FilePath
from mcmckit.models.fmri.group_inputs import group_design, matched_covariates, read_subjects
from mcmckit.models.fmri.maps import Maps, spread_out
from mcmckit.models.fmri.mixed_effects import (
    OUTLIER_CHANCE,
    OUTLIER_SCALE,
    GroupFit,
    fit_group,
    prior_scale,
    weights_of,
)
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.sampling.sample import thread_count, wants_progress

FEWEST_SPARE = 3
"""There must be this many more subjects than coefficients."""
FEWEST_VOXELS, FEWEST_IN_A_GROUP = 30, 3
"""Each group's own sd between subjects is learnt only from this many voxels, and this many subjects in each."""
OUTLYING = 3.5
"""A subject who lies this many scales from the group is more likely an outlier than not."""


@dataclass(eq=False, repr=False)
class GroupMaps(Maps):
    """`Maps`, with the subjects' `effects` and `sds` (subject, voxel), and each one's `spread` about the group."""

    effects: Array = field(default_factory=lambda: np.zeros(0))
    sds: Array = field(default_factory=lambda: np.zeros(0))
    spread: Array = field(default_factory=lambda: np.zeros(0))

    def model(self, voxel: int = 0) -> Graph:
        """One voxel's model as a graph, for `mk.sample` and all that follows it."""
        effects, sds = (values.reshape(len(values), -1)[:, voxel].astype(float) for values in (self.effects, self.sds))
        X, g = self.design.to_numpy(), Graph()
        scale = prior_scale(effects, sds, X)
        wide = 1000 * (scale + abs(effects).max()) / abs(X).max(axis=0)
        coefficients = g.param("coefficients", Normal(mean=0, sd=wide), labels=list(self.design))
        between = g.param("between_sd", HalfCauchy(scale=scale))
        total = (sds**2 + (self.spread * between) ** 2) ** 0.5
        kinds = [Normal(mean=X @ coefficients, sd=total), Cauchy(loc=X @ coefficients, scale=OUTLIER_SCALE * total)]
        g.observe("effect", Mixture(weights=[1 - OUTLIER_CHANCE, OUTLIER_CHANCE], components=kinds), effects)
        return g


def relative_spread(effects: Array, sds: Array, X: Array, groups: Array) -> Array:
    """For each subject, its group's sd between subjects as a multiple of the common one, by moments over the map."""
    sizes = np.bincount(groups)
    if len(sizes) == 1 or sizes.min() < FEWEST_IN_A_GROUP or len(effects) < FEWEST_VOXELS:
        return np.ones(len(X))
    unit, leftover = np.median(sds, axis=1, keepdims=True), np.eye(len(X)) - X @ np.linalg.pinv(X)
    squares, known = np.mean((effects @ leftover / unit) ** 2, axis=0), np.mean((sds / unit) ** 2, axis=0)
    excess = (squares - leftover**2 @ known) / leftover.diagonal().clip(0.1)
    # The median keeps one outlying subject from widening its group.
    variances = np.array([np.median(excess[groups == group]) for group in range(len(sizes))]).clip(0)
    variances = variances[groups] + 0.02 * np.median(known)
    return np.sqrt(variances / variances.mean())


def _standardised(effects: Array, sds: Array, X: Array, spread: Array, fit: GroupFit) -> tuple[Array, Array]:
    """Each subject's scale in each voxel, and its error in those scales."""
    scales = np.hypot(sds, np.outer(fit.between_sd, spread))
    return scales, (effects - fit.mean @ X.T) / scales


def _flip_evidence(effects: Array, sds: Array, X: Array, spread: Array, vector: Array, **running: Any) -> Evidence:
    """A weighted t statistic, and null maps from random changes of sign (Freedman and Lane 1983; Winkler et al. 2014).

    The weights come from a fit in which the contrast is 0, so they don't depend on the signs.
    """
    rest, degrees = X @ linalg.null_space(vector[None]), len(X) - X.shape[1]
    scales, errors = _standardised(effects, sds, rest, spread, fit_group(effects, sds, rest, spread, **running))
    roots = np.sqrt(weights_of(np.ascontiguousarray(errors))) / scales
    basis, triangle = np.linalg.qr(roots[:, :, None] * np.column_stack([rest, X @ vector]))
    basis[:, :, -1] *= np.sign(triangle[:, -1, -1:])
    residuals = roots * effects
    residuals -= np.einsum("vik,vk->vi", basis[:, :, :-1], np.einsum("vik,vi->vk", basis[:, :, :-1], residuals))
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True).clip(1e-300)
    shares = np.ascontiguousarray((basis * residuals[:, :, None]).T, np.float32)

    def statistic(signs: Array) -> Array:
        fitted = signs @ shares
        return fitted[-1] * np.sqrt(degrees / (1 - np.einsum("kmv,kmv->mv", fitted, fitted)).clip(1e-4))

    def null_maps(rng: np.random.Generator, count: int) -> Array:
        return statistic(rng.choice(np.array([-1, 1], np.float32), (count, len(X))))

    return Evidence(statistic(np.ones((1, len(X)), np.float32))[0], float(stats.t.isf(FORMING, degrees)), null_maps)


def _with_posterior(evidence: Evidence, result: Contrast, threshold: float, fitted: Array) -> Evidence:
    """The lesser of the statistic and the posterior's own, so that every listed voxel is also credible."""
    own, posterior = spread_out(evidence.statistic, fitted, np.nan), beyond(result.effect, threshold) / result.scale
    lesser = np.sign(own) * np.minimum(abs(own), abs(posterior)) * (own * posterior > 0)
    return Evidence(lesser, evidence.forming, lambda rng, count: spread_out(evidence.null_maps(rng, count), fitted, 0))


def _problems(maps: GroupMaps) -> list[str]:
    found, subjects, rate = [], len(maps.design), maps.info["error_rate"]
    if maps.grid is None and (count := maps.masked.sum()):
        found.append(f"{count:,} of {maps.masked.size:,} series lack an effect or a positive sd for some subject.")
    if maps.grid is not None and maps.masked.mean() > 0.25:
        worst = np.mean(~(np.isfinite(maps.effects) & (maps.sds > 0)), axis=1)
        found.append(
            f"{maps.masked.mean():.0%} of the voxels are left out, as some subject has no data there. "
            f"{maps.design.index[worst.argmax()]} lacks the most ({worst.max():.0%}). Check its mask and registration."
        )
    if maps.grid is not None and len(maps.contrasts) > rate * 2 ** min(subjects - 1, 60):
        found.append(
            f"{subjects} subjects are too few for any cluster to reach an error rate of {rate:g} "
            f"over {len(maps.contrasts)} test(s). The maps of effects still hold."
        )
    return found


def group_level(
    effects: Any,
    sds: Any = None,
    *,
    contrast: str | None = None,
    formula: str = "~ 1",
    covariates: Any = None,
    tests: Any = None,
    subjects: Sequence[str] | None = None,
    mask: FilePath | None = None,
    threshold: float = 0.0,
    error_rate: float = 0.05,
    seed: int = 1,
    threads: int | None = None,
    progress: bool | None = None,
) -> GroupMaps:
    """A group's maps, by a mixed-effects model that weighs each subject by its precision and resists outliers.

    The result is like that of `fit_events`, and `write_maps` writes it. Its `model(voxel)` is one voxel's model.

    Parameters
    ----------
    effects
        The result of `first_level`, or the folder that it wrote. Or, with `sds`, a list of images or an array
        (subjects,) or (subjects, series).
    contrast : str, optional
        Which of the subjects' contrasts to take, if they have several.
    formula : str
        Such as "~ group + age". Numbers are centred, and each factor's first level is its reference.
    covariates : DataFrame or path, optional
        Such as participants.tsv. Subjects with names are matched to its `participant_id`, and others by order.
    tests : dict or list of str, optional
        Weighted sums of the coefficients, such as "group[patient]". By default, each coefficient.
    subjects : list of str, optional
        Use only these. The covariates may then list others too.
    mask : path, optional
        Voxels that any subject lacks are always left out.
    threshold, error_rate, seed
        As for `fit_events`.

    Examples
    --------
    >>> effects = [1.1, 0.8, 1.3, 0.9, 1.2, 0.7, 1.0, -9.0]
    >>> round(float(group_level(effects, [0.2] * 8).contrasts["Intercept"].effect), 1)
    1.0
    """
    chosen = [subjects] if isinstance(subjects, str) else subjects
    data = read_subjects(effects, sds, contrast, chosen, mask)
    count, shape = len(data.effects), data.effects.shape[1:]
    design, groups = group_design(formula, matched_covariates(covariates, data.names, count, chosen is not None))
    X, columns = design.to_numpy(), list(design)
    if count < len(columns) + FEWEST_SPARE:
        raise ValueError(f"{formula!r} needs at least {len(columns) + FEWEST_SPARE} subjects, and there are {count}.")
    definitions = named_contrasts({name: name for name in columns} if tests is None else tests, columns)
    check_settings(threshold, error_rate, len(definitions))
    whole("seed", seed, 0)
    y, s = (values.reshape(count, -1).T.astype(float) for values in data[:2])
    if (negative := (s < 0).any(axis=0)).any():
        raise ValueError(f"The sds of subject {design.index[negative.argmax()]} are negative. Are they its effects?")
    if not (fitted := (np.isfinite(y + s) & (s > 0)).all(axis=1)).any():
        raise ValueError("There is no voxel or series in which every subject has a finite effect and a positive sd.")
    y, s = y[fitted], s[fitted]
    spread = relative_spread(y, s, X, groups)
    running: dict[str, Any] = {
        "threads": thread_count(threads),
        "label": "Fitting" if wants_progress(progress) else None,
    }
    fit = fit_group(y, s, X, spread, **running)
    outlying = abs(_standardised(y, s, X, spread, fit)[1]) > OUTLYING

    def mapped(values: Array) -> Any:
        return spread_out(values.astype(float), fitted, np.nan).reshape(shape)[()]

    vectors = {name: contrast_vector(definition, columns) for name, definition in definitions.items()}
    degrees = count - len(columns)
    contrasts = {
        name: Contrast(mapped(fit.mean @ vector), mapped(np.sqrt(fit.covariance @ vector @ vector)), degrees=degrees)
        for name, vector in vectors.items()
    }
    info = {
        "level": "group",
        "version": mcmckit.__version__,
        "model": f"A mixed-effects model of {count} subjects' effects\n{formula}",
        "counts": {"subjects": count, "voxels fitted": len(y), "voxels that some subject lacks": int(np.sum(~fitted))},
        "settings": {
            "subjects' contrast": contrast or "the only one",
            "covariates": "numbers are centred on their means",
        },
        "priors": {"coefficients": "flat", "between_sd": "half-Cauchy, on the scale of the residuals and the sds"},
        "definitions": {name: str(definition) for name, definition in definitions.items()},
        "meanings": {"Intercept": design.attrs["intercept"]},
        "outlying": (100 * outlying.mean(axis=0)).tolist(),
        "threshold": float(threshold),
        "error_rate": float(error_rate),
    }
    voxelwise = {"between_sd": mapped(fit.between_sd), "outliers": mapped(outlying.sum(axis=1))}
    maps = GroupMaps(contrasts, voxelwise, ~fitted.reshape(shape), [], info, design, grid=data.grid)
    maps.effects, maps.sds, maps.spread = data.effects, data.sds, spread
    maps.problems = _problems(maps)
    if data.grid is not None:
        evidence = {
            name: _with_posterior(
                _flip_evidence(y, s, X, spread, vector, **running), contrasts[name], threshold, fitted
            )
            for name, vector in vectors.items()
        }
        maps.clusters, maps.cluster_numbers = find_clusters(data.grid, contrasts, evidence, error_rate, seed)
    for problem in maps.problems:
        warnings.warn(problem, SamplingWarning, stacklevel=2)
    return maps
