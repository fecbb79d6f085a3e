"""`Model`: what every sampler, criterion and check may ask of a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array, Shape

if TYPE_CHECKING:
    from mcmckit.interface.conditionals import Conditionals
    from mcmckit.interface.density import Density
    from mcmckit.interface.sampler import RunLength, Sampler

Values: TypeAlias = Mapping[str, Any]
"""Arrays by name. As `draws`, each has a leading axis with one entry per draw."""

BLOCK_CELLS = 2**20
"""About how many numbers a block of pointwise log likelihoods holds."""


class ModelWarning(UserWarning):
    """A model that can be sampled, but is probably not the one that was meant.

    Examples
    --------
    >>> import mcmckit as mk
    >>> import warnings
    >>> g = mk.Graph()
    >>> y = g.observe("y", mk.Normal(mean=g.param("mean", mk.Normal(mean=0, sd=1)), sd=1), [0.3, 0.8])
    >>> forgotten = g.param("forgotten", mk.Normal(mean=0, sd=1))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     post = mk.sample(g, seed=1)
    >>> caught[0].category is mk.ModelWarning
    True
    """


class Outdated(ValueError):
    """Raised by `from_description` when a saved model's text means something else than it did when it was fitted.

    The fit then opens with its draws, summary and data, and is never scored. `hidden` has the quantities that its
    summary left out.
    """

    def __init__(self, reason: str, hidden: Iterable[str] = ()) -> None:
        super().__init__(reason)
        self.hidden = frozenset(hidden)


class Description(NamedTuple):
    """What it takes to rebuild a built-in model: values that JSON can hold, and arrays."""

    settings: dict[str, Any]
    arrays: dict[str, Array]


def batch_length(draws: Values) -> int:
    """The number of draws."""
    return len(next(iter(draws.values())))


class Model:
    """Named parameters, a prior, a pointwise likelihood, and a way to simulate data.

    A model also offers one or more views, which are what samplers run on: `density`, `conditionals`,
    `latent_path` and `mean_field`. A subclass defines as much as its uses need.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.GammaPoisson(counts=[4, 7, 5])
    >>> isinstance(model, mk.Model), model.parameters
    (True, {'rate': ()})
    >>> model.log_likelihood({"rate": 5.0}).round(2).tolist()
    [-1.74, -2.26, -1.74]
    """

    axes: Mapping[str, Mapping[str, list[str]]] = MappingProxyType({})
    """For any quantity, the name of each axis and the labels along it. Others are numbered from 0."""
    hidden: frozenset[str] = frozenset()
    """Quantities that summaries, plots and convergence checks leave out unless they are asked for."""

    def _lacks(self, what: str) -> ValueError:
        return ValueError(f"{type(self).__name__} does not define {what}.")

    @property
    def parameters(self) -> dict[str, Shape]:
        """The shape of each parameter."""
        raise self._lacks("parameters")

    @property
    def priors(self) -> dict[str, Any]:
        """Each parameter's prior."""
        return {}

    @property
    def observed(self) -> dict[str, Array]:
        """The data that the likelihood describes, in the form that `simulate` returns."""
        return {}

    @property
    def count(self) -> int:
        """The number of observations."""
        return sum(len(data) for data in self.observed.values())

    @property
    def log_jacobian(self) -> Array:
        """What to add to each log likelihood for that of the original data, if the model transformed them."""
        return np.zeros(self.count)

    @property
    def original_data(self) -> dict[str, Array]:
        """The data before any such transformation. Fits can be compared only where these agree."""
        return self.observed

    def check(self) -> None:
        """Raise an error if the model can't be sampled, and warn if it looks like a mistake."""

    def log_prior(self, values: Values) -> float:
        """The log prior density of one value for each parameter."""
        raise self._lacks("log_prior")

    def log_likelihood(self, values: Values) -> Array:
        """The log likelihood of each observation, given one value for each parameter."""
        raise self._lacks("log_likelihood, which information criteria need")

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        """Arrays (draw, observation) for successive blocks of the observations."""
        yield np.array([self.log_likelihood(values) for values in self.each(draws)])

    def draw_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """Independent draws from the prior."""
        raise self._lacks("draw_prior")

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        """New data like `observed`, given one value for each parameter."""
        raise self._lacks("simulate")

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        """New data for each draw, stacked."""
        simulated = [self.simulate(values, rng) for values in self.each(draws)]
        return {name: np.array([data[name] for data in simulated]) for name in simulated[0]}

    def in_order(self, draws: Values) -> dict[str, Array]:
        """The draws, with any parts that can swap labels numbered as the model's fits number them."""
        return dict(draws)

    def with_data(self, observed: Values) -> Self:
        """The same model, priors included, for other observed data."""
        raise self._lacks("with_data")

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        """The same model with some priors replaced."""
        raise self._lacks("with_priors")

    def subset(self, rows: ArrayLike) -> Self:
        """The same model, parameters and priors included, for the observations that row numbers or a mask select."""
        raise self._lacks("subset")

    def views(self) -> list[str]:
        """The views that the model offers, with the best first. "gradient" is a density that has gradients."""
        methods = {"gradient": "density"} | {v: v for v in ("density", "conditionals", "latent_path", "mean_field")}
        return [view for view, method in methods.items() if getattr(type(self), method) is not getattr(Model, method)]

    def density(self) -> Density:
        """The log prior and log likelihood on an unconstrained vector."""
        raise self._lacks("a density")

    def conditionals(self) -> Conditionals:
        """The full conditional distributions."""
        raise self._lacks("full conditionals")

    def latent_path(self) -> Any:
        """The start, move and weight of a latent path, and the update of the parameters given the paths."""
        raise self._lacks("a latent path")

    def mean_field(self) -> Any:
        """The mean-field updates and the free energy."""
        raise self._lacks("mean-field updates")

    def default_sampler(self) -> Sampler | None:
        """The sampler that suits the model, unless it is the usual one for its first view."""
        return None

    def run_length(self, sampler: Sampler) -> RunLength:
        """How long a sampler should run on this model, where the user does not say."""
        return sampler.run_length

    def describe(self) -> Description | None:
        """What a saved fit keeps of a built-in model. A user's own model is never saved."""
        return None

    @classmethod
    def from_description(cls, description: Description) -> Self:
        """The inverse of `describe`."""
        raise ValueError(f"{cls.__name__} can't be rebuilt from a file.")

    @staticmethod
    def each(draws: Values) -> Iterator[dict[str, Array]]:
        """The draws, one at a time."""
        return ({name: values[k] for name, values in draws.items()} for k in range(batch_length(draws)))

    def as_draws(self, values: Values) -> dict[str, Array]:
        """One value for each parameter, checked, as a batch of one draw."""
        draws = {}
        for name, shape in self.parameters.items():
            if name not in values:
                raise ValueError(f"There is no value for {name!r}: the parameters are {list(self.parameters)}.")
            value = as_array(repr(name), values[name])
            try:
                draws[name] = np.broadcast_to(value, shape)[None]
            except ValueError:
                raise ValueError(f"{name!r} must be numbers of shape {shape}, not {values[name]!r}.") from None
        return draws

    def row_numbers(self, rows: ArrayLike) -> Array:
        """The observations that numbers or a mask pick out, in order."""
        try:
            return np.sort(np.arange(self.count)[as_array("rows", rows, dtype=None)])
        except IndexError as error:
            raise ValueError(f"rows must select from the {self.count} observations, but {error}.") from None
