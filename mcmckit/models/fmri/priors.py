"""GLMAR's priors, in the user's units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from mcmckit.graph.distributions.positive import InverseGamma
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.models.fmri.summaries import NOISE_SHAPE, NOISE_SHARE, PRIOR_WIDTH
from mcmckit.models.fmri.voxel_model import VoxelModel
from mcmckit.numerics.arrays import Array

FAMILIES: dict[str, Any] = {"weights": Normal, "ar": Normal, "noise_variance": InverseGamma}


def arguments_of(priors: Mapping[str, Any], columns: int, order: int) -> dict[str, Array]:
    """The two arguments of each prior that the user gave, stacked: (mean, sd) or (shape, scale)."""
    shapes, found = {"weights": (columns,), "ar": (order,), "noise_variance": ()}, {}
    for name, prior in priors.items():
        if name not in FAMILIES:
            raise ValueError(f"priors names {name!r}, but the parameters are {list(FAMILIES)}.")
        if type(prior) is not FAMILIES[name] or not prior.has_known_arguments:
            raise ValueError(
                f"The updates need a conjugate prior for {name!r}: mk.{FAMILIES[name].__name__}(...) with numbers for "
                f"its arguments, not {prior!r}."
            )
        if prior.batch_shape not in ((), shapes[name]):
            raise ValueError(f"The prior for {name!r} has shape {prior.batch_shape}, and should have {shapes[name]}.")
        found[name] = np.array([np.broadcast_to(argument.value, shapes[name]) for argument, _ in prior.arguments()])
    return found


def as_distributions(given: Mapping[str, Array]) -> dict[str, Any]:
    """The inverse of `arguments_of`."""
    return {name: FAMILIES[name](**dict(zip(FAMILIES[name].domains, values))) for name, values in given.items()}


def stated_priors(model: VoxelModel) -> dict[str, Any]:
    """Each prior as a distribution or, where it differs among voxels or is correlated, in words."""
    defaults: dict[str, Any] = {
        "weights": f"Normal about each run's mean level, with covariance ({PRIOR_WIDTH:g} × its sd)² n (XᵀX)⁻¹",
        "ar": Normal(mean=0, sd=1),
        "noise_variance": f"InverseGamma(shape={NOISE_SHAPE:g}, scale={NOISE_SHARE:g} × the residual variance)",
    }
    if (learnt := model.learnt_prior) is not None:
        mean, sd = (", ".join(f"{value:z.3f}" for value in values) for values in (learnt.mean, learnt.sd))
        defaults["ar"] = f"Normal(mean=[{mean}], sd=[{sd}]), learnt"
        defaults["ar"] += " across the voxels; Normal(0, 1) for a voxel that is unlike the others"
    if not model.batch:
        shape, scale = model.summariser.noise_prior(model.scales)
        defaults["noise_variance"] = InverseGamma(shape=shape, scale=scale[0])
    return {name: (defaults | as_distributions(model.given))[name] for name in model.parameters}


def log_prior(model: VoxelModel, weights: Array, ar: Array, variance: Array) -> Array:
    """The log prior of each voxel. Among several orders, a voxel has the lowest that its trailing zeros allow."""
    shared = model.summariser
    (mean, width), (shape, scale) = shared.weights_prior(model.scales), shared.noise_prior(model.scales)
    offset = (weights @ shared.from_weights.T - mean) / width[:, None]
    total = (shared.form_log_determinant - np.sum(offset @ shared.form * offset, axis=1)) / 2
    total += shared.log_determinant - shared.size * np.log(np.sqrt(2 * np.pi) * width)

    lags = np.arange(1, ar.shape[1] + 1)
    place = np.searchsorted(model.orders, np.max(lags * (ar != 0), axis=1, initial=0))[:, None]
    total += np.sum(stats.norm.logpdf(ar, *model.ar_prior(model.scales)) * (lags <= np.take(model.orders, place)), 1)
    total += np.log(np.take_along_axis(model.order_prior(model.scales), place, axis=1))[:, 0]
    return total + stats.invgamma.logpdf(variance, shape, scale=scale[:, None]).sum(axis=1)


def draw_prior(model: VoxelModel, rng: np.random.Generator, count: int) -> dict[str, Array]:
    """Draws (draw, voxel, ...)."""
    shared, leading, order = model.summariser, (count, model.batch or 1), model.orders[-1]
    (mean, width), (shape, scale) = shared.weights_prior(model.scales), shared.noise_prior(model.scales)
    noise = rng.standard_normal((*leading, shared.size))
    offset = noise * model.given["weights"][1] if "weights" in model.given else noise @ shared.to_weights.T
    passed = rng.random((*leading, 1)) > model.order_prior(model.scales).cumsum(axis=1)[:, :-1]
    used = np.arange(order) < np.take(model.orders, passed.sum(axis=2, keepdims=True))
    return {
        "weights": mean @ shared.to_weights.T + width[:, None] * offset,
        "ar": rng.normal(*model.ar_prior(model.scales), (*leading, order)) * used,
        "noise_variance": scale[:, None] / rng.standard_gamma(shape, (*leading, model.variances)),
    }
