"""Priors that users give by name: checking them, writing them to a file, and reading them from text."""

import ast
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

import mcmckit
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.supports import Interval
from mcmckit.interface.model import Description
from mcmckit.numerics.arrays import Array, Shape


def checked_priors(
    priors: Mapping[str, Any] | None, names: Collection[str], positive: Collection[str]
) -> dict[str, Any]:
    """The priors, each for a known name. One for a positive parameter is cut off at zero."""
    checked = {}
    for name, prior in (priors or {}).items():
        if name not in names:
            raise ValueError(f"priors names {name!r}, but the model's priors are for {list(names)}.")
        if not isinstance(prior, Distribution) or prior.support.discrete or not prior.has_known_arguments:
            raise ValueError(
                f"The prior for {name!r} must be a continuous distribution, such as mk.Normal(mean=0, sd=1)."
            )
        support = prior.support
        if (
            name in positive
            and isinstance(support, Interval)
            and (support.lower is None or support.lower.value.min() < 0)
        ):
            flat = isinstance(prior, mcmckit.Flat)
            prior = (
                mcmckit.Flat(lower=0, upper=support.upper) if flat else mcmckit.Truncated(distribution=prior, lower=0)
            )
        checked[name] = prior
    return checked


def param_near(g: Graph, name: str, prior: Distribution, guess: Any, spread: Any, shape: Shape = ()) -> Expr:
    """Add a parameter whose chains start near a guess. If it is bounded, the spread is on the log scale."""
    support = prior.support
    if not isinstance(support, Interval):
        return g.param(name, prior, shape)
    if support.lower is None and support.upper is None:
        return g.param(name, prior, shape, offset=guess, scale=spread)
    guess = constant(0.0) + guess
    # A guess on the wrong side of a bound is mirrored, which keeps the start in the data's units.
    if support.upper is None:
        guess = support.lower + abs(guess - support.lower)
    elif support.lower is None:
        guess = support.upper - abs(guess - support.upper)
    free = support.unconstrain(guess)
    return g.param(
        name, prior, shape, offset=np.nan_to_num(free.value, posinf=0, neginf=0) if free.is_constant else 0, scale=0.5
    )


def describing(priors: Mapping[str, Any], settings: dict[str, Any], arrays: dict[str, Array]) -> Description | None:
    """A model's description, with its priors among the settings. There is none if a prior is the user's own class."""
    try:
        return Description(settings | {"priors": {name: _to_plain(prior) for name, prior in priors.items()}}, arrays)
    except ValueError:
        return None


def described_priors(description: Description) -> dict[str, Distribution]:
    """The priors that `describing` was given."""
    return {name: _from_plain(prior) for name, prior in description.settings["priors"].items()}


def _distribution_named(kind: str) -> Any:
    """A public distribution, or one of a family's own, whose module is imported with the family's model."""
    found = getattr(mcmckit, kind) if kind in dir(mcmckit) else None
    for private in Distribution.__subclasses__():
        if private.__name__ == kind and private.__module__.startswith("mcmckit.models."):
            found = private
    if not (isinstance(found, type) and issubclass(found, Distribution)):
        raise ValueError(f"{kind!r} is not one of mcmckit's distributions.")
    return found


def _to_plain(value: Any) -> Any:
    """A built-in distribution with constant arguments, as values that JSON can hold."""
    if isinstance(value, Distribution):
        if type(value) is not _distribution_named(type(value).__name__):
            raise ValueError(f"{value} is not one of mcmckit's distributions.")
        fields = {field.name: _to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}  # type: ignore[arg-type]
        return {"kind": type(value).__name__, "arguments": fields}
    if isinstance(value, list | tuple):
        return [_to_plain(item) for item in value]
    return value.value.tolist() if isinstance(value, Expr) else value


def _from_plain(value: Any) -> Any:
    if isinstance(value, dict):
        # Format 1 has this one distribution in a form of its own.
        value = {"kind": "UniformOdds", "arguments": {"scale": value["odds"]}} if "odds" in value else value
        return _distribution_named(value["kind"])(**{name: _from_plain(v) for name, v in value["arguments"].items()})
    return [_from_plain(item) for item in value] if isinstance(value, list) else value


def parse_prior(text: str) -> Distribution:
    """The distribution that text such as `Normal(mean=0, sd=1)` names. Nothing in it is run."""

    def plain(node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.args:
            return {"kind": node.func.id, "arguments": {word.arg: plain(word.value) for word in node.keywords}}
        return ast.literal_eval(node)

    try:
        return _from_plain(plain(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, TypeError, ValueError, KeyError) as error:
        raise ValueError(f"Can't read the prior {text!r}; write it like Normal(mean=0, sd=1). {error}") from None
