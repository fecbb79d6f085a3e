"""`predict`: what a fit expects for new inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.graph import functions
from mcmckit.graph.distributions.sequences import Sequences
from mcmckit.graph.expression import Expr
from mcmckit.graph.graph import Graph
from mcmckit.graph.program import evaluate
from mcmckit.graph.replay import Recipe
from mcmckit.graph.terms import Term, argument_values
from mcmckit.interface.families import family_module
from mcmckit.interface.model import batch_length
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.outlines import Outline
from mcmckit.posterior.posterior import Posterior


def predict(
    posterior: Posterior,
    table: Any = None,
    kind: str = "mean",
    groups: bool = True,
    seed: int | None = None,
    name: str | None = None,
    parameter: str | None = None,
) -> Array:
    """Predictions (chain, draw, row). For a formula, they are on the scale of its left side.

    Parameters
    ----------
    posterior : Posterior
        A fit of a `Regression`, an `Anova` or a `Graph`.
    table : DataFrame or dict, optional
        The rows to predict, which by default are those that were fitted. For a `Graph`, give new values of the inputs
        that `g.data` added. In a formula, a new group's effect is drawn from the population of groups, once per draw.
    kind : {"mean", "response", "linear"}
        "mean" gives the expected response, "response" simulates new data, and "linear" gives a formula's linear
        predictor. In a binomial formula, the mean is the chance of success. For ratings and categories, it is the
        chance of each one, on a last axis.
    groups : bool
        If False, a formula's group effects are zero, and the table needs no columns for them.
    seed : int, optional
        By default it is the fit's own seed.
    name : str, optional
        In a `Graph`, the observation or the derived quantity to predict. By default, its one observation.
    parameter : str, optional
        In a formula, predict this parameter, such as "sigma", on its own scale or with `kind="linear"` on its link's.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"dose": [0, 1, 2, 3, 4, 5, 6, 7], "rate": [1.1, 2.8, 5.2, 7.1, 8.7, 11.2, 13.1, 14.9]}
    >>> post = mk.sample(mk.Regression("rate ~ dose", table), seed=1)
    >>> mk.predict(post, {"dose": [10, 20]}).mean(axis=(0, 1)).round()
    array([21., 41.])
    """
    if isinstance(model := posterior.model, Outline):
        raise model._lacks("predictions")
    if family := family_module(model, "prediction"):
        if name is not None:
            raise ValueError("name chooses among a Graph's quantities. A formula has one response.")
        return family.predict(posterior, table, kind, groups, seed, **({"parameter": parameter} if parameter else {}))
    if parameter is not None:
        raise ValueError("parameter chooses among a formula's parameters. For a Graph, give name.")
    if not isinstance(graph := getattr(model, "graph", model), Graph):
        raise ValueError("predict takes the fit of a formula or of a Graph. For other models, see post.predictive().")
    if kind not in ("mean", "response") or not groups:
        raise ValueError("For a Graph, kind is 'mean' or 'response'. For anything else, derive it and give its name.")
    names = [*graph.observations, *graph.derived]
    if name not in names and (name is not None or len(graph.observations) != 1):
        raise ValueError(f"name must say what to predict: one of {names}.")
    rng, shape = np.random.default_rng(posterior.seed if seed is None else seed), posterior[next(iter(posterior))].shape
    result = _of_graph(graph, name or names[0], _inputs(graph, table), posterior.pooled(), kind, rng)
    return result.reshape(*shape[:2], *result.shape[1:])


def _inputs(graph: Graph, table: Any) -> Mapping[str, Any]:
    """A dict may hold only inputs. A data frame may have other columns too."""
    if table is None or isinstance(table, Mapping):
        return table or {}
    if not (shared := {name: table[name] for name in graph.inputs if name in getattr(table, "columns", ())}):
        raise ValueError(f"table must be a dict or a data frame with some of the inputs {list(graph.inputs)}.")
    return shared


def _refuse_pooling(recipe: Recipe, old: Expr, new: Expr) -> None:
    """`x - x.mean()` would centre new data on their own mean, which the parameters were not fitted to."""
    if recipe.function in (functions.sum, functions.mean) and new.is_constant:
        axis = [*recipe.arguments, recipe.options.get("axis")][1]
        if axis is None or axis % recipe.arguments[0].ndim == 0:
            raise ValueError(
                "The model sums or averages an input over its rows, so a prediction would depend on which other rows "
                "are predicted. Work that number out from the fitted data, as in x - values.mean()."
            )


def _of_graph(
    graph: Graph, name: str, inputs: Mapping[str, Any], draws: Mapping[str, Array], kind: str, rng: np.random.Generator
) -> Array:
    again, values, count = (graph.replay(inputs, _refuse_pooling), graph.values_of(draws), batch_length(draws))
    if name in graph.derived:
        return evaluate([again(graph.derived[name])], values, count)[0]
    old = graph.observations[name]
    if inputs and old.whole is not None:
        old = old.whole
    distribution, shape = again(old.distribution), old.value.shape
    distribution.check_arguments()
    if distribution.batch_shape != old.distribution.batch_shape:
        shape = distribution.batch_shape + shape[len(shape) - distribution.event_axes :]
    distribution.check_value(name, shape)
    require_memory(24.0 * count * np.prod(shape), "These predictions")
    arguments = argument_values([Term(name, distribution, old.value)], values, count)
    if kind == "response":
        return distribution.draw_each(arguments, count, shape, rng)
    if isinstance(distribution, Sequences):
        raise ValueError(
            f"{type(distribution).__name__} has no formula for its mean. Use kind='response', and average."
        )
    return np.broadcast_to(distribution.given_each(arguments, shape).expectation(), (count, *shape))
