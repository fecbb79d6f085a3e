"""What goes into a saved fit, and the fit that comes back out. `docs/files.md` describes the format."""

import contextlib
import math
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from mcmckit import storage
from mcmckit.diagnostics.pointwise import Pointwise
from mcmckit.interface.model import Description, Model, ModelWarning, Outdated, Values
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor
from mcmckit.posterior.outlines import OutdatedModel, Outline
from mcmckit.posterior.posterior import Continuation, Posterior

REPLICATES = 100
"""How many predictive draws a fit keeps of a model that can't be saved."""
MOST_DRAWN = 250
"""The file of a variational fit with at most this many unknowns holds draws as well, for ArviZ."""


def plain(arrays: Values, *leading: str) -> dict[str, storage.Variable]:
    return {name: storage.unlabelled(name, values, *leading) for name, values in arrays.items()}


def labelled_draws(posterior: Posterior) -> dict[str, storage.Variable]:
    draws, axes = plain(posterior.draws, "chain", "draw"), posterior.model.axes
    for name in draws.keys() & axes.keys():
        draws[name] = storage.Variable(draws[name].values, {"chain": None, "draw": None, **axes[name]})
    return draws


def built_in_description(model: Model) -> Description | None:
    """A built-in model's description. A user's subclass gets none, as it may differ in ways that none records."""
    return model.describe() if type(model).__module__.startswith("mcmckit.") else None


@contextlib.contextmanager
def _if_possible(part: str) -> Iterator[None]:
    """A model need not have a pointwise likelihood or a simulator, and a fault in either must not cost the draws."""
    try:
        yield
    except ValueError:
        pass
    except Exception as error:
        warnings.warn(f"The fit is saved without its {part}, which raised {error!r}.", ModelWarning, stacklevel=5)


def save(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    model = posterior.model
    groups = {"sample_stats": plain(posterior.stats, "chain", "draw"), "observed_data": plain(model.observed)}
    header: dict[str, Any] = {"info": posterior.info, "quantities": list(posterior.draws)}
    if isinstance(posterior, FactoredPosterior):
        header["factors"] = {name: type(factor).__name__ for name, factor in posterior.factors.items()}
        arrays = {f"{name}.{key}": a for name, factor in posterior.factors.items() for key, a in factor.arrays.items()}
        groups |= {"factors": plain(arrays), "details": plain(posterior.details)}
    if "factors" not in header or sum(math.prod(posterior.shape(name)) for name in posterior) <= MOST_DRAWN:
        groups["posterior"] = labelled_draws(posterior)

    if (continuation := posterior.continuation) and continuation.own_sampler is None:
        header["continuation"], groups["continuation"] = continuation.settings, plain(continuation.arrays)
    elif continuation:
        header["info"] = posterior.info | {"not_resumable": "a file does not hold the code of a user's own sampler"}

    description = built_in_description(model)
    if description is not None:
        kind = model.kind if isinstance(model, OutdatedModel) else type(model).__name__
        header["model"] = {"kind": kind, "settings": description.settings}
        groups["constant_data"] = plain(description.arrays)
    else:
        header["outline"] = {
            "parameters": model.parameters,
            "priors": {name: str(prior) for name, prior in model.priors.items()},
            "axes": {name: dict(axes) for name, axes in model.axes.items()},
            "hidden": sorted(model.hidden),
        }
        with _if_possible("criteria"):
            groups["criteria"] = plain(posterior.pointwise._asdict() | {"log_jacobian": model.log_jacobian})
            groups["original_data"] = plain(model.original_data)
        with _if_possible("predictive draws"):
            replicates = {name: data[None] for name, data in posterior.predictive(REPLICATES).items()}
            groups["posterior_predictive"] = plain(replicates, "chain", "draw")
    storage.write(path, groups, header)


def _factor(name: str, kind: str, arrays: dict[str, Array]) -> Factor:
    if kind not in Factor.kinds:
        raise ValueError(f"The file holds a factor of the unknown kind {kind!r}: import its class, or upgrade mcmckit.")
    parts = {key.rpartition(".")[::2]: array for key, array in arrays.items()}
    return Factor.kinds[kind](**{field: array for (owner, field), array in parts.items() if owner == name})


def _outline_of(draws: dict[str, storage.Variable], outdated: Outdated) -> dict[str, Any]:
    """The shapes and labels that the saved draws themselves carry."""
    axes = {name: dict(list(variable.axes.items())[2:]) for name, variable in draws.items()}
    return {
        "parameters": {name: variable.values.shape[2:] for name, variable in draws.items()},
        "priors": {},
        "axes": {name: own for name, own in axes.items() if own and None not in own.values()},
        "hidden": outdated.hidden,
        "reason": str(outdated),
    }


def _migrate(header: dict[str, Any]) -> None:
    """Bring an earlier format's header up to date."""
    if header["format"] == 1 and "info" in header:
        header["info"]["not_resumable"] = "it was saved by mcmckit 0.1, whose files do not hold the chains' state"


def restore(path: str | os.PathLike[str], model_class: Callable[[str], type[Model]]) -> Posterior:
    """The fit in a file. `model_class` finds a built-in model by its name."""
    variables, header = storage.read(path)
    _migrate(header)
    groups = {title: {name: one.values for name, one in group.items()} for title, group in variables.items()}
    if "model" in header:
        kind = header["model"]["kind"]
        description = Description(header["model"]["settings"], groups.get("constant_data", {}))
        try:
            model = model_class(kind).from_description(description)
        except Outdated as outdated:
            model = OutdatedModel(kind, description, _outline_of(variables.get("posterior", {}), outdated), groups)
            warnings.warn(model.reason, ModelWarning, stacklevel=3)
    else:
        model = Outline(header["outline"], groups)
    posterior: Posterior
    if "factors" in header:
        factors = {name: _factor(name, kind, groups["factors"]) for name, kind in header["factors"].items()}
        posterior = FactoredPosterior(model, factors, groups["details"], header["info"])
    else:
        draws = {name: groups["posterior"][name] for name in header["quantities"]}
        posterior = Posterior(model, draws, groups.get("sample_stats"), header["info"])
    if "continuation" in header:
        posterior.continuation = Continuation(header["continuation"], groups["continuation"])
    if "criteria" in groups:
        posterior.pointwise = Pointwise._make(groups["criteria"][name] for name in Pointwise._fields)
    return posterior
