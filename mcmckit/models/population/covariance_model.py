"""The model of a noise covariance: its data, prior, likelihood and simulator."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph.distributions.positive import HalfNormal, InverseGamma
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.interface.model import Description, Values
from mcmckit.io.words import counted
from mcmckit.models.population import base
from mcmckit.models.population.covariance_kernels import largest_eigenvalues
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array, Shape

USUAL_RANK = 10


class CovarianceModel(base.PopulationModel):
    """All of `NoiseCovariance` that its sampler needs."""

    hidden = frozenset({"loadings", "strength"})
    """Components can swap places and signs, so only what they add up to is reported."""

    def __init__(
        self,
        responses: ArrayLike,
        condition: ArrayLike | None = None,
        rank: int | None = None,
        priors: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
        leftovers: bool = True,
    ) -> None:
        self.leftovers = bool(leftovers)
        self.responses = _checked(responses)
        trials, neurons = self.responses.shape
        self.condition, conditions = _coded(condition, trials)
        freedom = trials - len(conditions)
        if neurons < 2 or freedom < 2:
            raise ValueError(
                f"A covariance needs 2 or more neurons, and 2 more trials than conditions. There are {neurons} "
                f"neurons, {trials} trials and {len(conditions)} conditions."
            )
        self.labels = base.checked_labels(labels, {"trial": trials, "neuron": neurons}) | {"condition": conditions}

        means = self.condition_sums() / np.bincount(self.condition)[:, None]
        standardised, variances, _ = self.residuals()
        sd = np.sqrt(variances)
        if (constant := sd <= 1e-12 * np.abs(means).max(axis=0) + 1e-140).any():
            names = np.array(self.labels["neuron"])[constant]
            raise ValueError(
                f"{len(names)} neurons never vary within a condition, so they have no correlations: "
                f"{', '.join(names[:10])}. Leave them out."
            )
        self.rank = _ample_rank(standardised, freedom) if rank is None else whole("rank", rank, 1, neurons)
        self._set_priors(self.responses.mean(axis=0), np.hypot(sd, means.std(axis=0)), sd)
        self._replace_priors(priors)

    def __str__(self) -> str:
        conditions, neurons = self.parameters["mean"]
        return (
            f"normal responses of {neurons} neurons in {self.count} trials, about the means of "
            f"{counted(conditions, 'condition')}, whose covariance is diagonal plus at most {self.rank} components"
        )

    def _set_priors(self, centre: Any, spread: Any, sd: Any) -> None:
        self._priors = {
            "mean": Normal(mean=centre, sd=5 * spread),
            "private_variance": InverseGamma(shape=1.0, scale=sd**2 / 4),
            "loadings": Normal(mean=0.0, sd=np.reshape(sd, (-1, 1))),
            "strength": HalfNormal(sd=self.rank**-0.5),
        }

    def _check_prior(self, name: str) -> None:
        if name == "loadings":
            sd = self.prior_argument(name, "sd")
            if self.prior_argument(name, "mean").any() or (sd != sd[:, :1]).any():
                raise ValueError("The prior of loadings must have a mean of 0, and one sd for each neuron.")

    def condition_sums(self) -> Array:
        """The sum of the responses (condition, neuron)."""
        sums = np.zeros((len(self.labels["condition"]), len(self.labels["neuron"])))
        np.add.at(sums, self.condition, self.responses)
        return sums

    def residuals(self) -> tuple[Array, Array, int]:
        """The residuals, with squares that add up to 1 for each neuron; the variances; and their degrees of freedom."""
        sizes = np.bincount(self.condition, minlength=len(self.labels["condition"]))
        residuals = self.responses - (self.condition_sums() / sizes.clip(1)[:, None])[self.condition]
        squares, freedom = (residuals**2).sum(axis=0) + 1e-300, max(self.count - int(np.count_nonzero(sizes)), 1)
        return residuals / np.sqrt(squares), squares / freedom, freedom

    @property
    def axes(self) -> dict[str, dict[str, list[str]]]:  # type: ignore[override]
        neuron = {"neuron": self.labels["neuron"]}
        return {"mean": {"condition": self.labels["condition"], **neuron}, "private_variance": neuron}

    @property
    def parameters(self) -> dict[str, Shape]:
        neurons, conditions = len(self.labels["neuron"]), len(self.labels["condition"])
        shapes = {"mean": (conditions, neurons), "private_variance": (neurons,)}
        return shapes | {"loadings": (neurons, self.rank), "strength": (self.rank,)}

    @property
    def observed(self) -> dict[str, Array]:
        return {"responses": self.responses}

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        yield np.array([self._log_likelihood(values) for values in self.each(draws)])

    def _log_likelihood(self, values: Values) -> Array:
        # In units of the private sds the covariance is I + U diag(s²) Uᵀ, whose inverse and determinant are plain.
        sd = np.sqrt(values["private_variance"])
        residuals = (self.responses - values["mean"][self.condition]) / sd
        axes, sizes, _ = np.linalg.svd(weights_of(values) / sd[:, None], full_matrices=False)
        squares = (residuals**2).sum(axis=1) - (residuals @ axes) ** 2 @ (sizes**2 / (1 + sizes**2))
        return -0.5 * (squares + np.log1p(sizes**2).sum() + np.log(2 * np.pi * sd**2).sum())

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        draws = super().draw_prior(rng, count)
        return summaries_of(draws) | draws

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        values = next(self.each(self.as_draws(values)))
        shared = rng.normal(size=(self.count, self.rank)) @ weights_of(values).T
        return {"responses": rng.normal(values["mean"][self.condition] + shared, np.sqrt(values["private_variance"]))}

    def with_data(self, observed: Values) -> Self:
        changed = copy.copy(self)
        changed.responses = _checked(observed["responses"])
        if changed.responses.shape != self.responses.shape:
            raise ValueError(f"responses must have shape {self.responses.shape}, not {changed.responses.shape}.")
        return changed

    def subset(self, rows: ArrayLike) -> Self:
        changed, rows = copy.copy(self), self.row_numbers(rows)
        changed.responses, changed.condition = self.responses[rows], self.condition[rows]
        changed.labels = self.labels | {"trial": [self.labels["trial"][row] for row in rows]}
        return changed

    def _arguments(self) -> Description:
        arrays = {"responses": self.responses, "condition": self.condition}
        return Description({"rank": self.rank, "labels": self.labels, "leftovers": self.leftovers}, arrays)

    @classmethod
    def _from_arguments(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        # A subset may lack a condition, or be too small for the constructor to scale priors to.
        model = cls.__new__(cls)
        model.responses, model.condition = _checked(arrays["responses"]), arrays["condition"]
        model.rank, model.labels = (
            settings["rank"],
            base.checked_labels(None, {"trial": len(model.condition)}) | settings["labels"],
        )
        model.leftovers = settings.get("leftovers", False)
        model._set_priors(0.0, 1.0, 1.0)
        conditions, neurons = model.parameters["mean"]
        if model.responses.shape != (len(model.condition), neurons) or (model.condition // conditions).any():
            raise ValueError("The file is damaged: its responses, conditions and labels don't agree.")
        return model


def _checked(responses: Any) -> Array:
    array = base.numbers("responses", responses, ("trial", "neuron")).astype(float, order="C")
    base.require_unmasked("responses", responses, None)
    base.check_cells("responses", array.ravel(), np.arange(array.size), array.shape, counts=False)
    return array


def _ample_rank(standardised: Array, freedom: int) -> int:
    """More components than stand clear of the largest eigenvalue that independent neurons would give."""
    neurons = standardised.shape[1]
    clear = np.sum(np.linalg.svd(standardised, compute_uv=False) > 1 + np.sqrt(neurons / freedom))
    return int(min(max(USUAL_RANK, 1.5 * clear), neurons - 1, freedom))


def _coded(condition: ArrayLike | None, trials: int) -> tuple[Array, list[str]]:
    """Each trial's condition as a number, and the conditions' names."""
    if condition is None:
        return np.zeros(trials, np.int64), ["all"]
    import pandas as pd

    if np.shape(condition) != (trials,):
        raise ValueError(f"condition must have one entry for each of the {trials} trials, not {np.shape(condition)}.")
    codes, names = pd.factorize(pd.Series(condition), sort=True)
    if codes.min() < 0:
        raise ValueError(f"condition is missing for trial {codes.argmin()}. Fill it in, or leave that trial out.")
    return codes.astype(np.int64), [str(name) for name in names]


def weights_of(values: Values) -> Array:
    return values["loadings"] * values["strength"][..., None, :]


def summaries_of(draws: Values) -> dict[str, Array]:
    """What describes the whole covariance matrix of each draw."""
    weights, private = np.ascontiguousarray(weights_of(draws).swapaxes(1, 2)), draws["private_variance"].copy()
    shared = np.einsum("drn,drn->dn", weights, weights)
    total, neurons = shared + private, private.shape[1]
    summed = np.einsum("drn,dn->dr", weights, total**-0.5)
    return {
        "effective_dimension": total.sum(axis=1) / largest_eigenvalues(weights, private),
        "mean_correlation": ((summed**2).sum(axis=1) - (shared / total).sum(axis=1)) / (neurons * (neurons - 1)),
        "shared_fraction": (shared / total).mean(axis=1),
    }
