"""`NoiseCovariance`: how neurons vary together from trial to trial, once each condition's mean is removed."""

from collections.abc import Mapping

import numpy as np

from mcmckit.diagnostics.intervals import hdi
from mcmckit.interface.conditionals import Conditionals, Nested, Update
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.interface.step import Step
from mcmckit.models.population import base
from mcmckit.models.population.covariance_kernels import CovarianceSweep
from mcmckit.models.population.covariance_model import CovarianceModel, summaries_of, weights_of
from mcmckit.models.population.leftovers import Correlations, mean_correlation, pooled_variances, with_leftovers
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.posterior import Posterior

INTERVAL_DRAWS = 1000
LEAST_SHARE = 0.2
"""Leftovers may cut the variance along any direction to this share of what the components give it."""


class NoiseCovariance(CovarianceModel):
    """Responses are normal about their condition's mean, with a low-rank covariance plus a diagonal one.

    The covariance is W Wᵀ + diag(private_variance), where W = loadings × strength. Each component has a
    strength of its own, which shrinks towards zero if the data don't need it. What the components leave over,
    such as correlations between neighbours, is added pair by pair in `correlations` and `covariance`.

    Parameters
    ----------
    responses : array (trial, neuron)
    condition : array (trial,), optional
        Each trial's condition, as numbers or text. By default all trials share one.
    rank : int, optional
        The most components. By default 10, or half as many again as the data clearly show if that is more.
    priors : dict, optional
        Other arguments for the priors that `model.priors` lists.
    labels : dict, optional
        Names along the axes "trial" and "neuron".
    leftovers : bool
        If false, the components are taken to account for every correlation.

    Examples
    --------
    >>> import mcmckit as mk
    >>> rng = np.random.default_rng(0)
    >>> model = NoiseCovariance(rng.normal(size=(200, 1)) + rng.normal(size=(200, 6)))
    >>> post = mk.sample(model, seed=1)
    >>> round(float(post.mean("mean_correlation")), 1)
    0.5
    """

    def conditionals(self) -> Conditionals:
        return _CovarianceConditionals(self)

    def run_length(self, sampler: Sampler) -> RunLength:
        # With few neurons, a component can stand in for one's private variance. That mixes slowly, in cheap sweeps.
        return RunLength(draws=1000, warmup=300, thin=int(np.clip(400 // len(self.labels["neuron"]), 2, 15)))

    def fitted_covariance(self, posterior: Posterior) -> Array:
        """The posterior mean of the covariance that the components and the private variances make up."""
        self.check_fit(posterior)
        neurons, draws = len(self.labels["neuron"]), posterior.pooled()
        require_memory(80 * neurons**2, "The covariance matrix")
        weights = weights_of(draws).transpose(1, 0, 2).reshape(neurons, -1)
        return weights @ weights.T / len(draws["strength"]) + np.diag(posterior.mean("private_variance"))

    def covariance(self, posterior: Posterior) -> Array:
        """The estimate of the covariance matrix, with any leftovers. It is positive definite."""
        fitted = self.fitted_covariance(posterior)
        if not self.leftovers:
            return fitted
        sd, (_, variances, freedom) = np.sqrt(fitted.diagonal()), self.residuals()
        root = np.linalg.cholesky(fitted / np.outer(sd, sd))
        correlation = _matrix(self._with_leftovers(*self._fitted_pairs(posterior, None), 0.95).mean)
        # Pairs are estimated one at a time, so the variance along some direction could come out negative.
        whitened = np.linalg.solve(root, np.linalg.solve(root, correlation).T)
        sizes, directions = np.linalg.eigh(whitened)
        half = root @ directions * np.sqrt(sizes.clip(LEAST_SHARE))
        half *= (np.sqrt(pooled_variances(variances, freedom)) / np.linalg.norm(half, axis=1))[:, None]
        return half @ half.T

    def correlations(self, posterior: Posterior, prob: float = 0.95) -> Correlations:
        """Matrices (neuron, neuron) of each pair's noise correlation, and of the ends of its interval.

        If the components account for all pairs, the intervals are HDIs. Otherwise they are wide enough to cover
        the pairs with the largest leftovers as often as any others.
        """
        self.check_fit(posterior)
        require_memory(80 * len(self.labels["neuron"]) ** 2, "The correlation matrices")
        return Correlations(*map(_matrix, self._with_leftovers(*self._fitted_pairs(posterior, prob), prob)))

    def _fitted_pairs(self, posterior: Posterior, prob: float | None) -> tuple[Correlations, Array]:
        """The components' correlation for each pair, any HDI, and its variance, from at most 1,000 draws."""
        draws, rows = posterior.pooled(INTERVAL_DRAWS), []
        weights = weights_of(draws)
        weights /= np.sqrt((weights**2).sum(axis=2) + draws["private_variance"])[:, :, None]
        for n in range(1, weights.shape[1]):
            row = (weights[:, :n] @ weights[:, n, :, None])[:, :, 0]
            ends = np.zeros((2, n)) if prob is None else hdi(row[None], prob).T
            rows.append(np.vstack([row.mean(axis=0), ends, row.var(axis=0)]))
        mean, low, high, variance = np.hstack(rows)
        return Correlations(mean, low, high), variance

    def _with_leftovers(self, fitted: Correlations, variance: Array, prob: float) -> Correlations:
        if not self.leftovers:
            return fitted
        standardised, _, freedom = self.residuals()
        sample = (standardised.T @ standardised)[np.tril_indices(standardised.shape[1], -1)]
        return with_leftovers(fitted, variance, sample, freedom, prob)

    def trials_needed(self, posterior: Posterior, accuracy: float = 0.1, norm: str = "spectral") -> Array:
        """Draws (chain, draw) of how many trials the plain sample covariance needs for a relative error.

        If k is the number of trials minus that of conditions, the squared error in the "frobenius" norm averages
        (tr(Σ)² + tr(Σ²)) / k. In the "spectral" norm the relative error is at most about 2 √(d / k) + d / k
        for an effective dimension d: that is reached by independent neurons of equal variance.
        """
        if not (isinstance(accuracy, int | float | np.floating) and 0 < accuracy < 1):
            raise ValueError(f"accuracy is a relative error between 0 and 1, such as 0.1, not {accuracy!r}.")
        if norm == "spectral":
            freedom = posterior["effective_dimension"] / (np.sqrt(1 + accuracy) - 1) ** 2
        elif norm == "frobenius":
            weights, private = weights_of(posterior.draws), posterior["private_variance"]
            shared, gram = (weights**2).sum(axis=-1), weights.swapaxes(-1, -2) @ weights
            squares = (gram**2).sum(axis=(-1, -2)) + (private * (private + 2 * shared)).sum(axis=-1)
            freedom = (1 + (shared + private).sum(axis=-1) ** 2 / squares) / accuracy**2
        else:
            raise ValueError(f"norm must be 'spectral' or 'frobenius', not {norm!r}.")
        return np.ceil(freedom) + len(self.labels["condition"])


def _matrix(pairs: Array) -> Array:
    """The correlation matrix that has these entries under its diagonal."""
    matrix = np.eye(int((2 * len(pairs)) ** 0.5) + 1)
    below = np.tril_indices(len(matrix), -1)
    matrix[below] = matrix.T[below] = pairs
    return matrix


class _CovarianceConditionals(base.FixedSweep):
    def __init__(self, model: NoiseCovariance) -> None:
        self.model = model
        self.shapes = {name: shape for name, shape in model.parameters.items() if name != "loadings"}
        self.shapes["weights"] = model.parameters["loadings"][::-1]
        self.shapes["level"] = (1,)
        self.updates = [
            Update(("loadings", "mean"), "exact normal draws", "each trial's latent scores make them a regression"),
            Update(("private_variance",), "exact inverse gamma draw", "its prior is conjugate"),
            Update(("strength",), "normal and Metropolis draws", "it can be moved with or against the loadings"),
        ]

    def start(self, nested: Nested, rng: np.random.Generator, init: Mapping[str, Array]) -> tuple[Vector, list[Step]]:
        self.plan(nested)
        model, prior = self.model, self.model.prior_argument
        sizes, sums = np.bincount(model.condition, minlength=self.shapes["mean"][0]), model.condition_sums()
        sd = prior("loadings", "sd")
        values = {
            "mean": np.where(sizes[:, None], sums / np.maximum(sizes, 1)[:, None], prior("mean", "mean")),
            "private_variance": sd[:, 0] ** 2 * rng.uniform(0.3, 1),
            "loadings": rng.normal(0, sd),
            "strength": prior("strength", "sd") * rng.uniform(0.3, 1, model.rank),
        } | model.starting_values(init)
        state, parts = base.pack(values | {"weights": weights_of(values).T, "level": 0.5}, self.shapes)
        sweep = CovarianceSweep(
            **parts,
            responses=model.responses,
            condition=model.condition,
            condition_sizes=sizes,
            condition_sums=sums,
            scores=np.zeros((model.rank, model.count)),
            mean_centre=prior("mean", "mean"),
            mean_precision=prior("mean", "sd") ** -2,
            loading_precision=sd[:, 0] ** -2,
            strength_sd=prior("strength", "sd"),
            variance_shape=prior("private_variance", "shape"),
            variance_scale=prior("private_variance", "scale"),
        )
        return state, [sweep]

    def decode(self, states: Array) -> dict[str, Array]:
        draws = {name: part.copy() for name, part in base.unpack(states, self.shapes).items()}
        weights, levels = draws.pop("weights"), draws.pop("level")[:, 0]
        weights /= draws["strength"][:, :, None]
        draws["loadings"] = weights.swapaxes(1, 2)
        summaries = summaries_of(draws)
        if self.model.leftovers:
            # Leftovers are mostly positive, so the components alone would understate the mean.
            summaries["mean_correlation"] = mean_correlation(*self.model.residuals()[::2], levels)
        return summaries | draws
