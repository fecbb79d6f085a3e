"""The graph of a model of hidden states.

`coefficients` holds each state's predictor at the mean input, and then its weight for each input that varies. The
posterior reports them in the user's terms: as `weights`, or without inputs as each state's rate, mean or probability.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.distributions.bounded import Beta
from mcmckit.graph.distributions.multivariate import Dirichlet
from mcmckit.graph.distributions.positive import HalfNormal, LogNormal
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.matrices import Linear
from mcmckit.models.states.chains import SemiMarkov, Switching, driven, off_diagonal
from mcmckit.models.states.design import INTERCEPT, Design
from mcmckit.models.states.families import Categorical
from mcmckit.models.states.series import Series
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory

DATA = "sequences"
INTERNAL = frozenset({"coefficients", "animal_coefficients", "next_state", "switch_coefficients"})
STICKINESS = 4.0
"""The prior of a row of the transition matrix is worth this many stays, and one of each switch. With less, a rare
switch's log probability has a long tail, in which chains mix slowly."""


def default_priors(design: Design) -> dict[str, Any]:
    """Weak priors that follow the units of the data and of the inputs, and treat all states alike."""
    states, kind, inputs = design.states, design.kind, design.inputs.varying
    shape = tuple(map(len, _term_axes(design).values()))
    per_unit = design.scales[:, None] / np.array([1, *inputs.sds])
    mean = np.zeros(per_unit.shape)
    mean[:, 0] = kind.link(np.array(design.centres))
    widths = per_unit * np.repeat(kind.widths, [1, len(inputs.names)])
    priors: dict[str, Any] = {"coefficients": Normal(mean=mean.reshape(shape), sd=widths.reshape(shape))}
    if design.animals:
        priors["animal_sd"] = HalfNormal(sd=0.5 * per_unit.reshape(shape))
    if kind.spread == "sd":
        priors["sd"] = LogNormal(log_mean=np.log(design.scales / 2).reshape(() if design.flat else -1), log_sd=1.5)
    if kind.spread == "shape":
        priors["shape"] = LogNormal(log_mean=1.5, log_sd=1.5)
    if states > 1 and design.initial == "learnt":
        priors["initial"] = Dirichlet(concentration=np.ones(states))
    if design.semi_markov:
        priors |= {"advance": Beta(alpha=1, beta=1), "stage_weights": Dirichlet(concentration=np.ones(design.stages))}
        priors |= {"next_state": Dirichlet(concentration=np.ones(states - 1))} if states > 2 else {}
    elif states > 1:
        priors["transition"] = Dirichlet(concentration=np.where(np.eye(states), STICKINESS, 1.0))
        if drivers := design.drivers.varying.sds:
            priors["switch_coefficients"] = Normal(mean=0, sd=1 / np.array(drivers))
    return priors


def build(design: Design, series: Series, priors: Mapping[str, Any]) -> Graph:
    g, kind, states = Graph(), design.kind, {"state": design.state_names}
    columns = len(design.centres) if design.inputs.varying.names or design.animals else 0
    moves = design.states * bool(design.drivers.names)
    hidden = design.stages if design.semi_markov else 1
    require_memory(80 * len(series.values) * design.states * (columns + moves + hidden), "This model")

    axes = _term_axes(design)
    shape = tuple(map(len, axes.values()))
    # About what one step tells of each coefficient. It only sets the coordinates that samplers move in.
    per_step = kind.variance(np.array(design.centres)) / design.scales**2
    information = (per_step[:, None] * np.square([1, *design.inputs.varying.sds])).reshape(shape) / design.states
    group = g.param("coefficients", priors["coefficients"], labels=states | axes)
    _report(g, design, "", group, states)
    coefficients = [group]
    if design.animals:
        sd = g.param("animal_sd", priors["animal_sd"], shape, labels=axes or None)
        steps = np.bincount(series.animal, series.lengths, len(design.animals) + 1)[:-1]
        # Non-centred for an animal with few data, and centred for one with many.
        scale = sd / ops.sqrt(1 + sd**2 * np.multiply.outer(steps[:, None], information))
        animals = {"animal": design.animals} | states
        own = g.param(
            "animal_coefficients", Normal(mean=group, sd=sd), offset=group, scale=scale, labels=animals | axes
        )
        _report(g, design, "animal_", own, animals)
        coefficients = [*own, group]

    spreads: Any = [None] * design.states
    if kind.spread == "sd":
        spreads = g.param("sd", priors["sd"], labels=states | _unit_axis(design)).reshape(design.states, -1)
    if kind.spread == "shape":
        spreads = [g.param("shape", priors["shape"], labels=_unit_axis(design) or None).ravel()] * design.states
    emissions = [kind.emission(*pair) for pair in zip(predictors(design, series, coefficients), spreads)]
    g.observe(DATA, _chain(g, design, series, priors, emission=emissions, family=kind), series.values)
    return g


def predictors(design: Design, series: Series, coefficients: list[Expr]) -> list[Expr]:
    """Each state's predictors (output,) or (time, output), from each animal's coefficients and then the group's."""
    inputs, outputs = design.inputs.varying, len(design.centres)
    each = [own.reshape(design.states, outputs, -1) for own in coefficients]
    if not inputs.names and not design.animals:
        return list(each[0][:, :, 0])
    terms = np.c_[np.ones(len(series.inputs)), series.inputs - inputs.means]
    animal = np.repeat(series.animal, series.lengths)
    parts = []
    for number in np.unique(animal):
        rows = terms[animal == number]
        times = Linear.of(rows) if outputs == 1 else constant(rows)
        parts.append([times @ own.T if isinstance(times, Expr) else times(own[0])[:, None] for own in each[number]])
    joined = [functions.concatenate(part) for part in zip(*parts)]
    if (np.diff(animal) >= 0).all():
        return joined
    return [one[np.argsort(np.argsort(animal, kind="stable"))] for one in joined]


def _unit_axis(design: Design) -> dict[str, list[str]]:
    """One unit that has inputs needs no axis, as its weights are then the usual table of states by inputs."""
    alone = design.flat or (len(design.units.names) == 1 and bool(design.inputs.names))
    return {} if alone else {"unit": design.units.names}


def _output_axes(design: Design) -> dict[str, list[str]]:
    return _unit_axis(design) | ({"category": design.categories[1:]} if design.family == "categorical" else {})


def _term_axes(design: Design) -> dict[str, list[str]]:
    names = design.inputs.varying.names
    return _output_axes(design) | ({"term": ["(at the mean input)", *names]} if design.inputs.names else {})


def _report(g: Graph, design: Design, prefix: str, coefficients: Expr, leading: dict[str, list[str]]) -> None:
    kind, inputs, axes = design.kind, design.inputs, leading | _output_axes(design)
    if inputs.names:
        constant_input = [k for k, sd in enumerate(inputs.sds) if sd == 0]
        names, place = (inputs.names, constant_input[0]) if constant_input else ([INTERCEPT, *inputs.names], 0)
        change: Array = np.insert(np.eye(len(names))[:, 1:], place, [1, *np.negative(inputs.varying.means)], axis=1)
        change[:, place] /= inputs.means[place] if constant_input else 1
        name, value, axes = "weights", coefficients.reshape(-1, len(names)) @ change, axes | {"input": names}
    elif isinstance(kind, Categorical):
        name, value, axes = "p", kind.chances(coefficients), axes | {"category": design.categories}
    else:
        name, value = kind.reported, kind.mean(coefficients) / (design.step if kind.reported == "rate" else 1)
    g.derive(prefix + name, value.reshape(*map(len, axes.values())), labels=axes)


def _chain(g: Graph, design: Design, series: Series, priors: Mapping[str, Any], **common: Any) -> Switching:
    names, count = design.state_names, design.states
    states, pairs = {"state": names}, {"from": names, "to": names}
    others = {"from": names, "other": names[:-1]}
    learnt = "initial" in priors
    initial = g.param("initial", priors["initial"], labels=states) if learnt else np.full(count, 1 / count)
    common |= {"initial": initial, "lengths": series.lengths}
    if count == 1:
        return Switching(transition=[[1.0]], **common)
    if design.semi_markov:
        stages = np.arange(1, design.stages + 1)
        weights = g.param("stage_weights", priors["stage_weights"], labels=states | {"stages": stages})
        # The data fix the mean dwell time far better than either of its two factors.
        advance = g.param("advance", priors["advance"], offset=ops.log(weights @ stages) - math.log(100), labels=states)
        onward = g.param("next_state", priors["next_state"], labels=others) if count > 2 else constant(np.ones((2, 1)))
        mean = weights @ stages
        variance = mean * (1 - advance) + weights @ stages**2 - mean**2
        g.derive("dwell", design.step * mean / advance, labels=states)
        g.derive("dwell_sd", design.step * ops.sqrt(variance) / advance, labels=states)
        transition = g.derive("transition", off_diagonal(onward), labels=pairs)
        return SemiMarkov(transition=transition, advance=advance, stage_weights=weights, **common)
    transition = g.param("transition", priors["transition"], labels=pairs)
    g.derive("dwell", design.step / (transition * (1 - np.eye(count))).sum(axis=1), labels=states)
    if (drivers := design.drivers.varying).names:
        axis = {"transition_input": drivers.names}
        weights = g.param("switch_coefficients", priors["switch_coefficients"], labels=others | axis)
        g.derive("transition_weights", off_diagonal(weights), labels=pairs | axis)
        transition = driven(transition, weights, series.drivers - drivers.means)
    return Switching(transition=transition, **common)
