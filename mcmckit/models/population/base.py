"""What the population models share: checked arrays, and priors whose families the kernels are written for."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.structure import broadcasts_to
from mcmckit.interface.conditionals import Conditionals, Nested, Update
from mcmckit.interface.mean_field import Approximation, Ascent
from mcmckit.interface.model import Description, Model, Values
from mcmckit.models.priors import described_priors, describing
from mcmckit.numerics.arguments import as_array, mask_of
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.posterior.posterior import Posterior
from mcmckit.recordings.recording import Recording
from mcmckit.recordings.trials import SpikeTrials

AXES = ("trial", "time", "neuron")


def numbers(name: str, values: ArrayLike, *layouts: tuple[str, ...]) -> Array:
    """An array of numbers, with the axes of one of the layouts. A large array is not copied.

    Masked cells keep what they held, so the caller must pass `values` to `checked_mask` or `require_unmasked`.
    """
    wanted = f"{name} must be an array of numbers, " + " or ".join(f"({', '.join(axes)})" for axes in layouts)
    if isinstance(values, Recording | SpikeTrials):
        raise ValueError(
            f"{wanted}, not a {type(values).__name__}. A recording's .tensor(bin_width) makes one. Trajectories also "
            "takes its .trials(bin_width=...), which may differ in length."
        )
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind in "biufc" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}, with rows of equal length: {error}") from None
    if array.dtype.kind == "c" or array.ndim not in map(len, layouts) or array.size == 0:
        raise ValueError(f"{wanted}, not {array.dtype} of shape {array.shape}.")
    return array


def checked_mask(data: Any, mask: ArrayLike | None, shape: Shape, may_be_empty: bool = False) -> Array | None:
    """True where a cell is observed, or None if all are. A NumPy masked array brings its own mask."""
    if mask is not None:
        mask = as_array("mask", mask, dtype=None)
        if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
            raise ValueError("mask must be True or 1 where a cell is observed, and False or 0 where it is left out.")
        if mask.ndim != len(shape) or any(length not in (1, full) for length, full in zip(mask.shape, shape)):
            by_neuron = len(shape) == 3 and mask.shape == shape[::2]
            advice = " For a mask (trial, neuron), such as a recording's, give mask[:, None]." * by_neuron
            raise ValueError(f"mask has shape {mask.shape}, which does not fit {shape}.{advice}")
        mask = np.broadcast_to(mask, shape).astype(bool, order="C")
    if (hidden := mask_of(data)) is not None:
        mask = ~hidden & (True if mask is None else mask)
    if mask is not None and not (mask.any() or may_be_empty):
        raise ValueError("mask leaves out everything: it must be True where a cell is observed.")
    return None if mask is None or mask.all() else mask


def require_unmasked(name: str, data: Any, observed: Array | None) -> None:
    """Refuse data that are masked in a cell which the model observes. None observes every cell."""
    if (hidden := mask_of(data)) is not None and (clash := hidden & (True if observed is None else observed)).any():
        where = ", ".join(map(str, np.unravel_index(clash.argmax(), clash.shape)))
        raise ValueError(f"{name}[{where}] is masked, but the model observes that cell. Fill it in, or leave it out.")


def replacement(name: str, data: Any, shape: Shape, observed: Array | None) -> Array:
    """New data for a model, which must be shaped like its old, and unmasked wherever it observes."""
    array = numbers(name, data, AXES, AXES[::2])
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    require_unmasked(name, data, observed)
    return array


def picked(observed: Array, rows: Array) -> Array:
    """A mask like `observed`, in which only its true cells with these numbers are still true."""
    mask = np.zeros(observed.shape, bool)
    mask.flat[np.flatnonzero(observed)[rows]] = True
    return mask


def check_cells(name: str, values: Array, cells: Array, shape: Shape, counts: bool) -> None:
    """Refuse the first bad value. `cells` has each value's position in the flattened array."""
    good = np.isfinite(values)
    if counts:
        good &= (values >= 0) & (values == np.floor(values)) & (values < 2.0**53)
    if not good.all():
        where = ", ".join(map(str, np.unravel_index(cells[good.argmin()], shape)))
        wanted = "a whole number of spikes, zero or more, and not a rate" if counts else "a finite number"
        raise ValueError(f"{name}[{where}] is {values[good.argmin()]}, and must be {wanted}. Mend it or leave it out.")


def checked_labels(labels: Mapping[str, Any] | None, lengths: Mapping[str, int]) -> dict[str, list[str]]:
    """A label for each position on each axis: the given ones, or numbers from 0."""
    result = {axis: [str(k) for k in range(length)] for axis, length in lengths.items()}
    for axis, given in (labels or {}).items():
        if axis not in lengths:
            raise ValueError(f"labels names the axis {axis!r}, but the axes are {list(lengths)}.")
        result[axis] = [str(label) for label in given]
        if not len(result[axis]) == len(set(result[axis])) == lengths[axis]:
            raise ValueError(f"labels[{axis!r}] must be {lengths[axis]} different names.")
    return result


class PopulationModel(Model):
    """A model of one array. Its priors may be given other arguments, but each stays in its family."""

    _priors: dict[str, Distribution]

    @property
    def priors(self) -> dict[str, Any]:
        return dict(self._priors)

    def prior_argument(self, name: str, argument: str) -> Array:
        """An argument of a parameter's prior, for each of its elements."""
        return np.broadcast_to(getattr(self._priors[name], argument).value, self.parameters[name]).astype(float)

    def _replace_priors(self, priors: Mapping[str, Any] | None) -> None:
        for name, prior in (priors or {}).items():
            if name not in self._priors:
                raise ValueError(f"There is no prior to set for {name!r}: choose among {list(self._priors)}.")
            family, shape = type(self._priors[name]), self.parameters[name]
            if type(prior) is not family or not prior.has_known_arguments:
                raise ValueError(f"The prior of {name} must be a mk.{family.__name__} of numbers, not {prior!r}.")
            given = prior.batch_shape
            if not broadcasts_to(given, shape):
                raise ValueError(f"The prior of {name} has shape {given}, which does not fit {shape}.")
            self._priors = self._priors | {name: prior}
            self._check_prior(name)

    def _check_prior(self, name: str) -> None:
        """Refuse a prior of the right family that the kernels still can't take."""

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed._replace_priors(priors)
        return changed

    def log_prior(self, values: Values) -> float:
        draw = self.as_draws(values)
        return float(sum(prior.log_density(draw[name][0]).value.sum() for name, prior in self._priors.items()))

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return {name: prior.draw(rng, (count, *self.parameters[name])) for name, prior in self._priors.items()}

    def log_likelihood(self, values: Values) -> Array:
        return np.concatenate(list(self.log_likelihood_blocks(self.as_draws(values))), axis=1)[0]

    def check_fit(self, posterior: Posterior) -> None:
        """Refuse the fit of a model whose parameters have other shapes, before it is read as this model's."""
        for name, shape in self.parameters.items():
            if name not in posterior or np.shape(posterior.mean(name)) != shape:
                raise ValueError(f"This is not a fit of this model: it has no {name} of shape {shape}.")

    def starting_values(self, init: Values) -> dict[str, Array]:
        """The values that the user gave to start from, checked."""
        values = {}
        for name, value in init.items():
            if name not in self.parameters:
                raise ValueError(f"init names {name!r}, but the parameters are {list(self.parameters)}.")
            values[name] = self.as_draws(dict.fromkeys(self.parameters, 0) | {name: value})[name][0].copy()
            density = self._priors[name].log_density(values[name]).value if name in self._priors else values[name]
            if not np.isfinite(density).all():
                raise ValueError(f"init gives {name} a value that its prior rules out.")
        return values

    def _arguments(self) -> Description:
        """What `_from_arguments` needs, apart from the priors."""
        raise NotImplementedError

    @classmethod
    def _from_arguments(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        raise NotImplementedError

    def describe(self) -> Description | None:
        return describing(self._priors, *self._arguments())

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = {k: v for k, v in description.settings.items() if k != "priors"}, description.arrays
        model = cls._from_arguments(settings, {name: array for name, array in arrays.items() if "." not in name})
        if "priors" in description.settings:
            return model.with_priors(described_priors(description))
        # Format 1 has an array for each argument of each prior.
        arguments = {name: {a: arrays[f"{name}.{a}"] for a in prior.domains} for name, prior in model._priors.items()}
        return model.with_priors({name: type(prior)(**arguments[name]) for name, prior in model._priors.items()})


class MaskedCountsModel(PopulationModel):
    """A model of `counts` (trial, time, neuron), which are zero wherever `mask` leaves them out."""

    counts: Array
    mask: Array

    @property
    def observed(self) -> dict[str, Array]:
        return {"counts": self.counts}

    @property
    def original_data(self) -> dict[str, Array]:
        return self.observed | {"mask": self.mask}


class FixedSweep(Conditionals):
    """Full conditionals that one compiled step runs through, so no other sampler can be nested in them."""

    updates: list[Update]

    def plan(self, nested: Nested) -> list[Update]:
        if nested.blocks:
            raise ValueError("This model has its own update for every parameter: use mk.Gibbs() without `blocks`.")
        return self.updates


class NewtonApproximation(Approximation):
    """Updates by Newton's method. One may overshoot, so a fall of the free energy is no fault, and no trace is kept."""

    def ascend(self, tolerance: float, max_sweeps: int, halted: Callable[[], bool]) -> Ascent:
        return super().ascend(tolerance, max_sweeps, halted)._replace(trace=None)


def pack(values: Values, shapes: Mapping[str, Shape]) -> tuple[Array, dict[str, Array]]:
    """One vector of state that holds these values, and a view of it for each."""
    state = np.concatenate(
        [np.broadcast_to(values[name], shape).ravel() for name, shape in shapes.items()], dtype=float
    )
    return state, unpack(state, shapes)


def unpack(states: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """A view of each part of a state, or of rows of states."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
    parts = np.split(states, ends[:-1], axis=-1)
    return {name: part.reshape(states.shape[:-1] + shape) for (name, shape), part in zip(shapes.items(), parts)}
