"""What goes into a saved fit, and the fit that comes back out. `docs/files.md` describes the format."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcmckit import storage
from mcmckit.diagnostics.pointwise import Pointwise
from mcmckit.interface.model import Description, Model, Values, batch_length
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor
from mcmckit.posterior.posterior import Posterior

REPLICATES = 100
"""How many predictive draws a fit keeps of a model that can't be saved."""
MOST_DRAWN = 250
"""The file of a variational fit with at most so many unknowns holds draws as well, for ArviZ."""


def _plain(arrays: Values, *leading: str) -> dict[str, storage.Variable]:
    return {name: storage.unlabelled(name, values, *leading) for name, values in arrays.items()}


def _labelled_draws(posterior: Posterior) -> dict[str, storage.Variable]:
    draws, axes = _plain(posterior.draws, "chain", "draw"), posterior.model.axes
    for name in draws.keys() & axes.keys():
        draws[name] = storage.Variable(draws[name].values, {"chain": None, "draw": None, **axes[name]})
    return draws


def built_in_description(model: Model) -> Description | None:
    """A built-in model's description. A user's subclass gets none, as it may differ in ways that none records."""
    return model.describe() if type(model).__module__.startswith("mcmckit.") else None


def save(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    model = posterior.model
    groups = {"sample_stats": _plain(posterior.stats, "chain", "draw"), "observed_data": _plain(model.observed)}
    header: dict[str, Any] = {"info": posterior.info, "quantities": list(posterior.draws)}
    if isinstance(posterior, FactoredPosterior):
        header["factors"] = {name: type(factor).__name__ for name, factor in posterior.factors.items()}
        arrays = {f"{name}.{key}": a for name, factor in posterior.factors.items() for key, a in factor.arrays.items()}
        groups |= {"factors": _plain(arrays), "details": _plain(posterior.details)}
    if "factors" not in header or sum(math.prod(posterior.shape(name)) for name in posterior) <= MOST_DRAWN:
        groups["posterior"] = _labelled_draws(posterior)

    description = built_in_description(model)
    if description is not None:
        header["model"] = {"kind": type(model).__name__, "settings": description.settings}
        groups["constant_data"] = _plain(description.arrays)
    else:
        header["outline"] = {
            "parameters": model.parameters,
            "priors": {name: str(prior) for name, prior in model.priors.items()},
            "axes": {name: dict(axes) for name, axes in model.axes.items()},
            "hidden": sorted(model.hidden),
        }
        # A model need not have a pointwise likelihood or a simulator; the file keeps whatever it has.
        with contextlib.suppress(ValueError):
            groups["criteria"] = _plain(posterior.pointwise._asdict() | {"log_jacobian": model.log_jacobian})
            groups["original_data"] = _plain(model.original_data)
        with contextlib.suppress(ValueError):
            replicates = {name: data[None] for name, data in posterior.predictive(REPLICATES).items()}
            groups["posterior_predictive"] = _plain(replicates, "chain", "draw")
    storage.write(path, groups, header)


class Outline(Model):
    """What a file remembers of a user's own model: names, data and some predictive draws, but no code."""

    def __init__(self, outline: dict[str, Any], groups: dict[str, dict[str, Array]]) -> None:
        self._outline, self._groups = outline, groups
        self.axes, self.hidden = outline["axes"], frozenset(outline["hidden"])

    def _lacks(self, what: str) -> ValueError:
        return ValueError(f"A saved fit does not hold the code of a user's own model, and this needs its {what}.")

    @property
    def parameters(self) -> dict[str, Shape]:
        return {name: tuple(shape) for name, shape in self._outline["parameters"].items()}

    @property
    def priors(self) -> dict[str, Any]:
        return self._outline["priors"]

    @property
    def observed(self) -> dict[str, Array]:
        return self._groups.get("observed_data", {})

    @property
    def original_data(self) -> dict[str, Array]:
        return self._groups.get("original_data", self.observed)

    @property
    def count(self) -> int:
        return self.log_jacobian.shape[-1]

    @property
    def log_jacobian(self) -> Array:
        return self._groups.get("criteria", {}).get("log_jacobian", np.empty(0))

    def log_likelihood_blocks(self, draws: Values) -> Iterator[Array]:
        raise self._lacks("log likelihood")

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        if "posterior_predictive" not in self._groups:
            raise self._lacks("simulator")
        return {name: data[0, : batch_length(draws)] for name, data in self._groups["posterior_predictive"].items()}


def _factor(name: str, kind: str, arrays: dict[str, Array]) -> Factor:
    if kind not in Factor.kinds:
        raise ValueError(f"The file holds a factor of the unknown kind {kind!r}: import its class, or upgrade mcmckit.")
    parts = {key.rpartition(".")[::2]: array for key, array in arrays.items()}
    return Factor.kinds[kind](**{field: array for (owner, field), array in parts.items() if owner == name})


def restore(path: str | os.PathLike[str], model_class: Callable[[str], type[Model]]) -> Posterior:
    """The fit in a file. `model_class` finds a built-in model by its name."""
    groups, header = storage.read(path)
    if "model" in header:
        description = Description(header["model"]["settings"], groups.get("constant_data", {}))
        model = model_class(header["model"]["kind"]).from_description(description)
    else:
        model = Outline(header["outline"], groups)
    posterior: Posterior
    if "factors" in header:
        factors = {name: _factor(name, kind, groups["factors"]) for name, kind in header["factors"].items()}
        posterior = FactoredPosterior(model, factors, groups["details"], header["info"])
    else:
        draws = {name: groups["posterior"][name] for name in header["quantities"]}
        posterior = Posterior(model, draws, groups.get("sample_stats"), header["info"])
    if "criteria" in groups:
        posterior.pointwise = Pointwise._make(groups["criteria"][name] for name in Pointwise._fields)
    return posterior
