"""What a fit says of the hidden states that its likelihood summed out."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mcmckit.graph.distributions.sequences import Sequences
from mcmckit.graph.graph import Graph
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.outlines import Outline
from mcmckit.posterior.posterior import Posterior


def _at_draws(posterior: Posterior, name: str | None, method: str, draws: Any) -> Iterator[Any]:
    """A method of the observation's distribution, with the data filled in, at each of some draws."""
    if isinstance(posterior.model, Outline):
        raise posterior.model._lacks("hidden states")
    graph: Any = getattr(posterior.model, "graph", posterior.model)
    terms = graph.observations if isinstance(graph, Graph) else {}
    names = [
        n
        for n, term in terms.items()
        if isinstance(term.distribution, Sequences) and hasattr(term.distribution, method)
    ]
    if not names:
        advice = "" if method == "draw_path" else " For other hidden states, use mk.hidden_paths."
        raise ValueError(f"This needs a model whose data have hidden states, as in mk.HiddenMarkov.{advice}")
    if name not in names and (name is not None or len(names) > 1):
        raise ValueError(f"name must say which data are meant: one of {names}.")
    name = name or names[0]
    for distribution in graph.distributions(name, draws):
        yield functools.partial(getattr(distribution, method), terms[name].value)


def hidden_paths(posterior: Posterior, name: str | None = None, draws: int = 200, seed: int | None = None) -> Array:
    """Draws (draw, time, ...) of the hidden path behind the data, each for another draw of the parameters.

    It takes a fit of `HiddenMarkov`, `LinearGaussian`, `StepCounts` or `RampCounts` data. `name` says which, if the
    model has several. The sequences lie end to end, as the data do.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.Stepping(mk.simulate_cell("stepping", trials=40, bins=(30, 30), seed=1)), seed=1)
    >>> mk.hidden_paths(post, draws=5).shape
    (5, 1200)
    """
    rng = np.random.default_rng(posterior.seed if seed is None else seed)
    pooled = posterior.pooled(whole("draws", draws, 1))
    return np.array([draw(rng) for draw in _at_draws(posterior, name, "draw_path", pooled)])


def state_probabilities(posterior: Posterior, name: str | None = None, draws: int = 200) -> Array:
    """The posterior probability (time, state) of each state of `HiddenMarkov` or `StepCounts` data.

    It is averaged over `draws` draws of the parameters. Give the states an order, as `mk.Ordered` does, so that each
    number means the same state in every draw.

    Examples
    --------
    >>> import mcmckit as mk
    >>> g = mk.Graph()
    >>> emission = mk.Poisson(rate=g.param("rate", mk.Ordered(distribution=mk.Gamma(shape=2, rate=0.3)), shape=2))
    >>> chain = mk.HiddenMarkov(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]], emission=emission)
    >>> _ = g.observe("spikes", chain, [1, 0, 1, 14, 11, 12])
    >>> mk.state_probabilities(mk.sample(g, seed=1))[:, 1].round()
    array([0., 0., 0., 1., 1., 1.])
    """
    pooled = posterior.pooled(whole("draws", draws, 1))
    total = sum(find() for find in _at_draws(posterior, name, "state_probabilities", pooled))
    return np.asarray(total) / len(next(iter(pooled.values())))


def most_likely_path(posterior: Posterior, name: str | None = None) -> Array:
    """The most probable sequence of states of `HiddenMarkov` data, at the draw with the highest posterior density.

    Examples
    --------
    >>> import mcmckit as mk
    >>> g = mk.Graph()
    >>> emission = mk.Poisson(rate=g.param("rate", mk.Ordered(distribution=mk.Gamma(shape=2, rate=0.3)), shape=2))
    >>> chain = mk.HiddenMarkov(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]], emission=emission)
    >>> _ = g.observe("spikes", chain, [1, 0, 1, 14, 11, 12])
    >>> mk.most_likely_path(mk.sample(g, seed=1))
    array([0, 0, 0, 1, 1, 1])
    """
    # A mean over the draws could lie between modes. Without a log density, any draw is as typical as the next.
    best = int(posterior.stats["lp"].argmax()) if "lp" in posterior.stats else -1
    one = {quantity: values[[best]] for quantity, values in posterior.pooled().items()}
    return next(_at_draws(posterior, name, "most_likely_path", one))()
