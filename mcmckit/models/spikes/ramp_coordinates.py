"""The coordinates in which samplers move the ramp's parameters. None of them changes the model.

Spikes tell of rates: the first one, that at the bound, and how fast they drift and spread. Each is a product of the
gain and a parameter, so the parameters themselves lie along a curved ridge. Samplers move the rates instead.
The constants are empirical: they were tuned on the LIP cells of `examples/analyses/step_or_ramp.py`.
"""

from mcmckit.graph import elementwise as ops
from mcmckit.graph.coordinates import Bent, Composed, Rerouted, SoftlyBelow, SoftlyPositive, spans
from mcmckit.graph.expression import Expr
from mcmckit.graph.graph import Graph
from mcmckit.graph.supports import Interval
from mcmckit.models.spikes.base import SpikeModel
from mcmckit.models.spikes.links import drive_for
from mcmckit.models.spikes.priors import mean_duration, mean_rate


def add_ramp(g: Graph, model: SpikeModel, link: str) -> None:
    """Add every parameter but the history filter."""
    baseline = "baseline" in model.parameters
    if model.per_unit:
        size = ops.sqrt(model.add(g, "variance"))
        model.add(g, "gain", scale=1 / size)
        model.add(g, "offset")
        model.add(g, "drift", scale=size)
    elif baseline and spans(model.priors["gain"], 0) and spans(model.priors["start"], None, 1):
        _add_over_baseline(g, model, link)
        return
    else:
        start = model.add(g, "start")
        size = ops.sqrt(start**2 + (0.3 if baseline else 0.05) ** 2)
        variance = model.add(g, "variance", offset=2 * ops.log(size))
        model.add(g, "gain", offset=-ops.log(size))
        _add_drift(g, model, start, variance, size)
    if baseline:
        model.add(g, "baseline")


def _add_over_baseline(g: Graph, model: SpikeModel, link: str) -> None:
    """Where few paths fall to zero, a lower baseline and a higher gain give the same rates."""
    rate = float(mean_rate(model.trials))
    usual = max(float(drive_for(link, mean_rate(model.trials))), 1.0)
    floor, knee = model.add(g, "baseline") * (usual / rate), 0.1 * usual
    prior = Rerouted(distribution=model.priors["gain"], route=SoftlyPositive(knee))
    gain = model.add(g, "gain", prior, offset=-floor / knee)
    prior = Rerouted(distribution=model.priors["start"], route=SoftlyBelow(1, 0.5 * knee / gain))
    start = model.add(g, "start", prior, offset=(gain + floor - usual) / (0.5 * knee))
    size = usual / gain
    _add_drift(g, model, start, model.add(g, "variance", offset=2 * ops.log(size)), size)


def _add_drift(g: Graph, model: SpikeModel, start: Expr, variance: Expr, size: Expr) -> None:
    """A drift that takes every path to the bound early can't be told from a larger one.

    So its posterior is a narrow peak beside a wide plateau, which no step size suits. The plateau is shrunk to about
    the peak's width. Over a baseline there is a second, for the drifts that take every path below zero.
    """
    duration, prior = mean_duration(model.trials), model.priors["drift"]
    rise = (1 - start + 0.5 * ops.sqrt(variance * duration)) / duration
    route: Interval = Bent(0.6 * rise, 1.3 * rise, 0.12)
    if "baseline" in model.parameters:
        fall = 0.8 * ops.sqrt(start**2 + 0.3**2) / duration
        route = Composed(Bent(0.6 * rise + fall, 1.3 * rise, 0.12), Bent(-fall, fall, 0.2, side=-1))
    if spans(prior, None):
        prior = Rerouted(distribution=prior, route=route)
    model.add(g, "drift", prior, offset=-0.4 * rise, scale=size)
