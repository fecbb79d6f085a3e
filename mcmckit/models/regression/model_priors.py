"""All the priors of a model: the defaults of each formula and constant, and the user's in their place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.graph.distributions.bounded import Uniform
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.unbounded import Flat, Normal
from mcmckit.models.priors import checked_priors
from mcmckit.models.regression.default_priors import WIDTH, centre_and_sd, default_priors, link_scale, prior_draws
from mcmckit.models.regression.design import Design
from mcmckit.models.regression.parameters import LINKS, Scale
from mcmckit.models.regression.response import Response
from mcmckit.models.regression.serial import neighbours
from mcmckit.models.regression.specification import MAIN, Arguments, Specification

CENTRED = "_centered"


def first_priors(
    spec: Specification, designs: dict[str, Design], table: pd.DataFrame, response: Response, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The default priors. A curve's parameters have none, and the user's say how much their other terms may vary."""
    family, priors = spec.family, dict[str, Any]()
    main = next((design for name, design in designs.items() if name == MAIN or name.startswith("[")), None)
    scale = Scale(response.values, *link_scale(family, response, main.offset if main else np.zeros(len(table))))
    guesses = {name: extra.guess(scale) for name, extra in family.extras.items()}
    spec.coding.constants |= {f"{name} guess": np.ravel(guess).tolist() for name, guess in guesses.items()}
    own = _curve_priors(spec, designs, given)
    for name, design in designs.items():
        if name in own:
            centre, sd = centre_and_sd(prior_draws(name, own[name]))
            design.settle(centre, sd / WIDTH)
        elif name in family.extras:
            centre = LINKS[spec.links[name]].forward(guesses[name]) - design.offset.mean()
            design.settle(centre, family.extras[name].spread)
        else:
            design.settle(scale.centre, scale.spread)
        priors |= default_priors(design, angles=name == MAIN and spec.family_name == "von_mises")
    for name in spec.constants:
        priors[name] = own[name] if name in own else family.extras[name].prior(guesses[name])
    if spec.series:
        priors["rho"] = Uniform(lower=-1 if neighbours(Arguments(spec, table, float)).regular else 0, upper=1)
    return priors


def _aliases(spec: Specification, designs: dict[str, Design]) -> dict[str, str]:
    """A curve's parameter takes its prior under the left side of its formula, or under its first coefficient."""
    aliases = {}
    for name in spec.curve_parameters:
        if name in spec.constants:
            aliases[f"{name}_Intercept"] = name
        elif name in designs and designs[name].fixed:
            link = spec.links[name]
            aliases[name if link == "identity" else f"{link}({name})"] = designs[name].fixed[0].name
        elif name in designs:
            raise ValueError(f"The formula for {name} needs an intercept or another fixed term, to carry its prior.")
    return aliases


def _curve_priors(spec: Specification, designs: dict[str, Design], given: Mapping[str, Any]) -> dict[str, Any]:
    aliases, found = _aliases(spec, designs), {}
    named = {aliases.get(name, name).removesuffix(CENTRED): prior for name, prior in given.items()}
    for name in (name for name in spec.curve_parameters if name not in spec.held):
        key = designs[name].fixed[0].name if name in designs else name
        if key not in named:
            word = next((alias for alias, target in aliases.items() if target == key), key) if name in designs else name
            raise ValueError(
                f"The nonlinear parameter {name} has no prior, and only you know its units and its range. Give one, as "
                f'in priors={{"{word}": mk.Normal(mean=1, sd=1)}} or --prior "{word} ~ Normal(mean=1, sd=1)".'
            )
        found[name] = checked_priors({key: named[key]}, [key], [])[key]
    return found


def merged_priors(
    spec: Specification, designs: dict[str, Design], priors: dict[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Some priors with others in their place. One for an intercept replaces that for its centred form, and back."""
    aliases = _aliases(spec, designs)
    twins = {design.intercept: design.centred_intercept for design in designs.values() if design.has_intercept}
    twins |= {centred: plain for plain, centred in twins.items()}
    links = {name: spec.links.get(name) for name in spec.constants}
    positive = [f"{term.name}_sigma" for design in designs.values() for term in design.pooled]
    positive += [name for name, link in links.items() if link in ("log", "logit")]
    given = checked_priors({aliases.get(n, n): p for n, p in given.items()}, list(twins | priors), positive)
    for name, prior in given.items():
        if name in twins and name.endswith(CENTRED) and (twins[name] in given or not isinstance(prior, Normal)):
            raise ValueError(f"Give either a prior for {twins[name]!r}, or a Normal prior for {name!r}.")
        if (name.endswith("_corr") or name in spec.constants) and priors[name].event_shape != prior.event_shape:
            raise ValueError(f"The prior for {name!r} must be like {priors[name]}, not {prior}.")
        if links.get(name) == "logit" or (name == "rho" and spec.series):
            given[name] = _within(prior, max(priors[name].support.lower.value, -1) if name == "rho" else 0, 1)
    renamed = (twins[name] if twins.get(name) in given else name for name in priors)
    return {name: given[name] if name in given else priors[name] for name in renamed}


def _within(prior: Any, lower: float, upper: float) -> Any:
    """A prior, cut off where it reaches past two bounds."""
    low, high = prior.support.limits(())
    if lower <= low and high <= upper:
        return prior
    low, high = max(low, lower), min(high, upper)
    return (
        Flat(lower=low, upper=high) if isinstance(prior, Flat) else Truncated(distribution=prior, lower=low, upper=high)
    )
