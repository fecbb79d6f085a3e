"""`GLMAR`: the general linear model with autoregressive errors (Penny, Kiebel and Friston 2003)."""

import copy
import functools
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.interface.conditionals import Conditionals
from mcmckit.interface.density import Density
from mcmckit.interface.mean_field import MeanFieldView
from mcmckit.interface.model import BLOCK_CELLS, Description, ModelWarning, Values
from mcmckit.models.fmri import inputs
from mcmckit.models.fmri import priors as prior_terms
from mcmckit.models.fmri.ar_prior import learn_ar_prior
from mcmckit.models.fmri.chains import FullConditionals, JointDensity
from mcmckit.models.fmri.summaries import Scales
from mcmckit.models.fmri.variational import VariationalView
from mcmckit.models.fmri.voxel_model import LearntPrior, VoxelModel
from mcmckit.models.priors import described_priors, describing
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory

LARGEST_COPY = 2**22
"""Data with more numbers than this are read in place, and never copied."""
LARGEST_GROWTH = 1e12
"""Beyond this, a simulated series has lost its noise to rounding."""


def _witness(y: Array) -> int:
    """A checksum of three scans and three voxels. It sees a change to any whole scan or voxel, with no pass over y."""
    table = y.reshape(len(y), 1) if y.ndim == 1 else y
    scans, voxels = ([0, length // 2, -1] for length in table.shape)
    return zlib.crc32(table[scans].tobytes() + table[:, voxels].tobytes())


class GLMAR(VoxelModel):
    """A general linear model with autoregressive (AR) noise, for one fMRI series or many.

    y = X weights + e, with e[t] = Σᵢ ar[i] e[t - 1 - i] + Normal(0, √noise_variance), for each voxel.

    The likelihood is conditional on the first scans of each run, and on those just after a censored scan.
    The scans that remain are the observations. The default sampler is `MeanField`, whose fit has, in `details`,
    each voxel's `order`, its `order_free_energy`, and whether it was `masked` or `refitted`.

    Parameters
    ----------
    y : array (scans,) or (scans, voxels), or a list with one for each run
        A voxel that is constant in any run, or not finite, is masked. A large array is not copied, so leave it
        unchanged: the model refuses to go on if it sees a change.
    X : array or DataFrame (scans, regressors), or a list with one for each run
        No constant is added. The columns of several runs are matched by name.
    order : int or sequence of int
        Given several, such as `range(6)`, each voxel takes the most probable. With 30 voxels or more, the orders'
        prior probabilities are learnt from them.
    runs : array (scans,), optional
        Each scan's run, where y and X hold the runs end to end. No lag reaches across a run's edge.
    censored : array, optional
        The scans to leave out: a mask, or their numbers from 0.
    priors : dict, optional
        `mk.Normal` for "weights" and "ar", and `mk.InverseGamma` for "noise_variance". By default that of "ar" is
        learnt across the voxels or, with fewer than 30, is Normal(0, 1). The others are wide on the scale of each
        voxel's data.
    refit : bool
        Whether `MeanField` corrects its sds where the AR coefficients' sum may be near 1.
    lead_in : int, optional
        How many scans to condition on; by default, the highest order. Fits with the same number can be compared.
    columns : list of str, optional
        Names for the columns of an array X.
    shared : list of str, optional
        With a list of designs, the columns that have one weight for all runs. Each other column gets a weight for
        each run, such as "constant_run2". By default, all are shared except constants and drifts.
    run_variances : bool
        Whether each of several runs has its own noise variance. The last axis of `noise_variance` is then the run.

    Examples
    --------
    >>> import mcmckit as mk
    >>> X = np.column_stack([np.tile(np.repeat([0, 1], 10), 20), np.ones(400)])
    >>> y = X @ [2, 100] + np.random.default_rng(0).normal(size=400)
    >>> post = mk.sample(GLMAR(y, X, order=range(4), columns=["task", "constant"]))
    >>> round(float(post.mean("weights[task]"))), int(post.details["order"])
    (2, 0)
    """

    def __init__(
        self,
        y: Any,
        X: Any,
        order: int | Iterable[int] = 3,
        *,
        runs: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        priors: Mapping[str, Any] | None = None,
        refit: bool = True,
        lead_in: int | None = None,
        columns: Sequence[str] | None = None,
        shared: Sequence[str] | None = None,
        run_variances: bool = True,
    ) -> None:
        if inputs.is_list_of_runs(X):
            if runs is not None or columns is not None:
                raise ValueError("With a list of designs, the list gives the runs and each table its columns' names.")
            X, columns, runs = inputs.join_designs(X, shared)
            y = inputs.join_series(y, runs)
        elif shared is not None:
            raise ValueError("shared applies to a list of designs, one for each run.")
        design, self.columns = inputs.named_design(X, columns)
        self.orders, self.refit, self.run_variances = inputs.orders_of(order), bool(refit), bool(run_variances)
        self.lead_in = self.orders[-1] if lead_in is None else lead_in
        if not isinstance(self.lead_in, int | np.integer) or self.lead_in < self.orders[-1]:
            raise ValueError(f"lead_in must be a whole number, at least the order {self.orders[-1]}, not {lead_in!r}.")
        self.runs, self.censored = inputs.run_numbers(runs, len(design)), inputs.censored_mask(censored, len(design))
        self.scored = inputs.scored_mask(self.runs, self.censored, self.lead_in)
        self.X = np.where(self.censored[:, None], 0, design)
        self.y = self._checked_series(y)
        self._witness = _witness(self.y)
        if self.count <= len(self.columns) + self.orders[-1]:
            raise ValueError(
                f"Only {self.count} of the {len(design)} scans have {self.lead_in} uncensored scans before them in "
                f"their run: too few for {len(self.columns)} regressors at order {self.orders[-1]}."
            )
        inputs.check_design(design, self.columns, self.censored)
        self.given = prior_terms.arguments_of(priors or {}, len(self.columns), self.orders[-1])

    def _checked_series(self, values: Any) -> Array:
        y = inputs.numbers(values, "y")
        if y.ndim not in (1, 2) or len(y) != len(self.X) or y.size == 0:
            raise ValueError(
                f"y must be (scans,) or (scans, voxels), with the design's {len(self.X)} scans; its shape is {y.shape}."
            )
        if y.ndim == 1 and (bad := np.flatnonzero(~np.isfinite(y) & ~self.censored)).size:
            raise ValueError(
                f"y is not finite at scans {bad[:10].tolist()}. List them in `censored` to leave them out."
            )
        return y.copy() if y.size <= LARGEST_COPY else y

    def __str__(self) -> str:
        order = f"order {self.orders[0]}" if len(self.orders) == 1 else f"an order among {self.orders}"
        return (
            f"General linear model with autoregressive errors of {order}\n{self.batch or 1:,} series, "
            f"{len(self.columns)} regressors, {self.count:,} of {len(self.X):,} scans scored"
        )

    def _require_unchanged(self) -> None:
        if _witness(self.y) != self._witness:
            raise ValueError(
                "y has been changed since the model was built on it, and was too large to copy. Build the model "
                "again, on y.copy() if you will go on changing y."
            )

    def check(self) -> None:
        self._require_unchanged()
        # The first voxels nearly always settle it, without a pass over the brain.
        if np.isnan(self.summariser.block(slice(0, 64)).unit).all() and self.masked.all():
            which = "Every voxel of y is constant in a run, not finite," if self.batch else "y is constant in a run,"
            raise ValueError(f"{which} or fitted exactly by the design, so there is no noise to model.")
        _ = self.learnt_prior  # It is learnt once, before any threads start.

    @functools.cached_property
    def learnt_prior(self) -> LearntPrior | None:
        return None if "ar" in self.given else learn_ar_prior(self)

    @functools.cached_property
    def axes(self) -> dict[str, dict[str, list[str]]]:  # type: ignore[override]
        voxels = {"voxel": [str(voxel) for voxel in range(self.batch)]} if self.batch else {}
        runs = {"noise_variance": voxels | {"run": [f"run{run + 1}" for run in range(self.variances)]}}
        return {"weights": voxels | {"regressor": self.columns}} | (runs if self.variances > 1 else {})

    @property
    def priors(self) -> dict[str, Any]:
        return prior_terms.stated_priors(self)

    @property
    def observed(self) -> dict[str, Array]:
        self._require_unchanged()
        return {"y": self.y}

    @property
    def original_data(self) -> dict[str, Array]:
        return {"y": self.observed["y"][self.scored]}

    def log_prior(self, values: Values) -> float:
        terms = prior_terms.log_prior(self, *(part[0] for part in self.by_voxel(self.as_draws(values))))
        return float(terms[~self.masked].sum())

    def _log_likelihood(self, y: Array, weights: Array, ar: Array, variance: Array) -> Array:
        """For rows of series, of parameters, or of both."""
        errors, scans = y - weights @ self.X.T, np.flatnonzero(self.scored)
        innovations = errors[:, scans]
        for lag in range(ar.shape[1]):
            innovations -= ar[:, [lag]] * errors[:, scans - lag - 1]
        which = self.variance_of_scan[scans]
        return -0.5 * (np.log(2 * np.pi * variance)[:, which] + innovations**2 / variance[:, which])

    def log_likelihood(self, values: Values) -> Array:
        """The log density of each scored scan given those before it: (scans,), or (voxels, scans)."""
        self._require_unchanged()
        terms = self._log_likelihood(self.series.T, *(part[0] for part in self.by_voxel(self.as_draws(values))))
        return terms if self.batch else terms[0]

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        self._require_unchanged()
        parts, step = self.by_voxel(draws), max(BLOCK_CELLS // len(self.X), 1)
        for voxel, y in enumerate(self.series.T):
            chunks = ([part[k : k + step, voxel] for part in parts] for k in range(0, len(parts[0]), step))
            yield np.concatenate([self._log_likelihood(y, *chunk) for chunk in chunks])

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        draws = prior_terms.draw_prior(self, rng, count)
        return {name: draws[name].reshape(count, *shape) for name, shape in self.parameters.items()}

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        """New values for the scored scans. The others, on which the likelihood is conditional, stay as they are."""
        return {"y": self.simulate_many(self.as_draws(values), rng)["y"][0]}

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        self._require_unchanged()
        weights, ar, variance = self.by_voxel(draws)
        require_memory(16 * len(weights) * self.y.size, f"Simulating {len(weights)} sets of data")
        fitted = np.tensordot(self.X, weights, (1, 2))
        errors, sds, which = self.series[:, None] - fitted, np.sqrt(variance), self.variance_of_scan
        bound = LARGEST_GROWTH * (sds.max(axis=2) + np.fmax.reduce(abs(errors), axis=0))
        for scan in np.flatnonzero(self.scored):
            past, sd = errors[scan - ar.shape[2] : scan][::-1], sds[..., which[scan]]
            errors[scan] = np.einsum("dvi,idv->dv", ar, past) + sd * rng.standard_normal(sd.shape)
            if (exploded := abs(errors[scan]) > bound).any():
                raise ValueError(
                    f"A series simulated with ar = {ar[exploded][0].round(2).tolist()} explodes. To simulate from the "
                    'prior, give one that keeps the errors stationary, such as {"ar": mk.Normal(mean=0, sd=0.2)}.'
                )
        errors += fitted
        errors[~self.scored] = self.series[~self.scored, None]
        return {"y": errors.swapaxes(0, 1).reshape(len(weights), *self.y.shape)}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("summariser", "_survey", "axes")}

    def _changed(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update({"frozen_scales": self.scales, "learnt_prior": self.learnt_prior} | changes)
        return changed

    def with_data(self, observed: Values) -> Self:
        if set(observed) != {"y"} or np.shape(observed["y"]) != self.y.shape:
            raise ValueError(f'The new data must be {{"y": an array of shape {self.y.shape}}}.')
        y = self._checked_series(observed["y"])
        return self._changed(y=y, _witness=_witness(y))

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        given = self.given | prior_terms.arguments_of(priors, len(self.columns), self.orders[-1])
        return self._changed(given=given, learnt_prior=None if "ar" in given else self.learnt_prior)

    def subset(self, rows: ArrayLike) -> Self:
        """The model that scores only some of the scored scans. Each is still conditional on the scans before it."""
        return self._changed(
            scored=np.isin(np.arange(len(self.X)), np.flatnonzero(self.scored)[self.row_numbers(rows)])
        )

    def views(self) -> list[str]:
        return ["mean_field", *(["conditionals", "gradient", "density"] if len(self.orders) == 1 else [])]

    def mean_field(self) -> MeanFieldView:
        return VariationalView(self)

    def conditionals(self) -> Conditionals:
        return FullConditionals(self)

    def density(self) -> Density:
        return JointDensity(self)

    def describe(self) -> Description | None:
        if _witness(self.y) != self._witness:
            message = "y has been changed since the model was built on it, so the fit is saved without its data."
            warnings.warn(message, ModelWarning, stacklevel=2)
            return None
        settings = {"order": self.orders, "refit": self.refit, "lead_in": int(self.lead_in), "columns": self.columns}
        settings["run_variances"] = self.run_variances
        arrays = {name: getattr(self, name) for name in ("y", "X", "runs", "censored", "scored")}
        if self.learnt_prior is not None:
            arrays |= {f"learnt_{name}": values for name, values in self.learnt_prior._asdict().items()}
        priors = prior_terms.as_distributions({name: values for name, values in self.given.items() if values.size})
        return describing(priors, settings, arrays | {name: a for name, a in self.scales._asdict().items() if a.size})

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = description
        # Format 1 has an array of each prior's arguments.
        stacked = {name: arrays[f"prior_{name}"] for name in prior_terms.FAMILIES if f"prior_{name}" in arrays}
        priors = described_priors(description) if "priors" in settings else prior_terms.as_distributions(stacked)
        settings = settings | {"priors": priors, "runs": arrays["runs"], "censored": arrays["censored"]}
        # In a fit from 0.1 the runs share a variance, and nothing is learnt across the voxels.
        settings.setdefault("run_variances", False)
        model = cls(arrays["y"], arrays["X"], **settings)
        learnt = [arrays[key] for name in LearntPrior._fields if (key := f"learnt_{name}") in arrays]
        arrays = {"autocorrelation": np.zeros((model.batch or 1, model.orders[-1]))} | arrays
        scored, scales = arrays["scored"].astype(bool), Scales(*map(arrays.__getitem__, Scales._fields))
        # The kernels trust that each scored scan has its lags before it, and that each voxel has its scales.
        fits = scored.shape == model.scored.shape and all(len(part) == (model.batch or 1) for part in scales)
        fits &= [part.shape for part in learnt] in ([], [(model.orders[-1],)] * 4 + [(len(model.orders),)])
        if not fits or (scored & ~model.scored).any():
            raise ValueError("The file is damaged: its data, scored scans and scales don't agree.")
        model.scored, model.frozen_scales = scored, scales
        model.learnt_prior = LearntPrior(*learnt) if learnt else None
        return model
