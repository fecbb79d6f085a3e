"""`RampCounts`: spike counts whose rate follows a diffusion to a bound."""

import functools
from typing import Annotated, Any, ClassVar, TypeAlias

import numpy as np

from mcmckit.graph.called import pointwise
from mcmckit.graph.distributions.domains import Domain, NonNegative, Positive, Real
from mcmckit.graph.distributions.sequences import Compiled
from mcmckit.graph.expression import Expr, Operand
from mcmckit.latent.likelihood import likelihood_fields
from mcmckit.models.spikes.counts import SpikeCounts
from mcmckit.models.spikes.links import LINKS, RampArguments, rate_of
from mcmckit.models.spikes.ramp_emission import emission_for
from mcmckit.models.spikes.ramp_grid import grid_for
from mcmckit.models.spikes.ramp_kernels import MarginalRamp
from mcmckit.models.spikes.ramp_paths import CHUNK, GivenRamps, RampProcess
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.compiler.lanes import WIDTH, aligned_zeros
from mcmckit.numerics.compiler.record import zeros
from mcmckit.numerics.memory import require_memory
from mcmckit.recordings.counts import longest_silences
from mcmckit.samplers.particle_filter import smoothed_paths

SAMPLING_NODES = 4096
"""Samplers reject a point that needs more nodes, so that a wild leap in warm-up costs little."""
MOST_NODES = 32768
PARTICLES = 200

UpToBound: TypeAlias = Annotated[Any, Domain("at most 1", lambda x: [x <= 1])]


class RampCounts(SpikeCounts):
    """Spike counts whose rate follows a position x, which drifts and diffuses until it reaches 1 and stays there.

    The rate is `link(gain × x + offset) + baseline`, in spikes/s, and x is integrated out on a grid. The data and the
    arguments `lengths`, `bin_width`, `history` and `before` are as for `StepCounts`. Any other argument may have a
    value for each trial. The log density is NaN where the variance is too small, beside the range of x, for the grid.

    Parameters
    ----------
    drift, variance : scalar or (trial,)
        Both are per second.
    start : scalar or (trial,)
    gain, offset, baseline : scalar or (trial,); with several units, (unit,) or (trial, unit)
    link : {"softplus", "sqrt", "square", "exp"}
        "sqrt" and "square" are powers of softplus.
    refinement : float
        Divides the grid's spacing. The cost goes with its square; 2 shows whether the grid matters.

    Examples
    --------
    >>> import mcmckit as mk
    >>> ramps = mk.RampCounts(drift=[2, -2], start=0.5, variance=0.5, gain=50, lengths=[4, 3], bin_width=0.01)
    >>> ramps.log_density([0, 0, 1, 2, 1, 0, 0]).value.round(2)
    array([-5.56, -2.11])
    """

    per_unit: ClassVar[tuple[str, ...]] = ("gain", "offset", "baseline")
    drift: Real
    variance: Positive
    start: UpToBound = 0.0
    gain: Real
    offset: Real = 0.0
    baseline: NonNegative = 0.0
    link: str = "softplus"
    refinement: float = 1.0

    def __post_init__(self) -> None:
        check_grid(self.link, self.refinement)
        super().__post_init__()

    def _arguments(self, x: Expr) -> tuple[dict[str, Expr], dict[str, Array]]:
        """The arguments by group, and each trial's two groups."""
        drift, drift_group = self.grouped(["drift"], x.shape)
        others, group = self.grouped(["start", "variance", *self.per_unit], x.shape)
        return drift | others | {"exposure": self.exposure(x)}, {"group": group, "drift_group": drift_group}

    def _fields(self, x: Expr, arguments: dict[str, Expr], groups: dict[str, Array]) -> dict[str, Any]:
        sizes = {name: argument.shape for name, argument in arguments.items()}
        fields = likelihood_fields(RampArguments, sizes, len(groups["group"]))
        return fields | groups | {"data": self.data_for(x, fields)}

    def compiled(self, x: Expr, most_nodes: int = MOST_NODES) -> Compiled:
        arguments, groups = self._arguments(x)
        return functools.partial(self._likelihood, x, arguments, groups, most_nodes), arguments

    def _likelihood(
        self, x: Expr, arguments: dict[str, Expr], groups: dict[str, Array], most_nodes: int
    ) -> MarginalRamp:
        fields, starts = self._fields(x, arguments, groups), self.starts(x.shape)
        longest = int(np.diff(starts).max())
        most_nodes = int(np.clip(2**25 // longest // WIDTH * WIDTH, SAMPLING_NODES, most_nodes))
        # A row's margin is at most the nodes and twice the taps. Pages that are never used cost nothing.
        cells = (longest + 1) * 4 * most_nodes
        require_memory(12.0 * cells, f"The grid for a trial of {longest:,} bins")
        grid = grid_for(LINKS.index(self.link), fields["given"], self.bin_width, most_nodes)
        order = np.lexsort([groups["drift_group"], groups["group"]])
        return MarginalRamp(
            grid=grid,
            table=emission_for(fields["data"], grid),
            refinement=self.refinement,
            order=order,
            group_starts=np.flatnonzero(np.diff(groups["group"][order], prepend=-1, append=-1)),
            silence=longest_silences(x.value.reshape(len(x), -1), starts),
            numbers=np.arange(most_nodes),
            mass=aligned_zeros(cells),
            outside=np.zeros((longest, 3)),
            stage=np.zeros(len(order), int),
            sizes=np.zeros(len(order), int),
            **fields,
        )

    def formula_total(self, x: Expr) -> Expr:
        make, arguments = self.compiled(x, SAMPLING_NODES)
        return (pointwise(make, self.batch_of(x)[0], list(arguments.values())) + self.shared_terms(x)).sum()

    def with_paths(self, x: Expr) -> tuple[RampProcess, dict[str, Expr]]:
        arguments, groups = self._arguments(x)
        fields = self._fields(x, arguments, groups) | zeros("rate log_rate link_slope", CHUNK)
        model = GivenRamps(link=LINKS.index(self.link), paths=np.zeros((1, len(x))), **fields)
        return RampProcess(starts=model.data.starts, paths=model.paths, model=model), arguments

    def prior_path(self, shape: Shape, rng: np.random.Generator) -> Array:
        drift, start, variance = (
            self.for_trials(name, shape).value[:, None] for name in ("drift", "start", "variance")
        )
        starts, trial = self.starts(shape), self.bin_trials(shape)
        moves = rng.normal(0, np.sqrt(variance * self.bin_width), (len(drift), np.diff(starts).max()))
        moves[:, :1] += start
        moves[:, 1:] += drift * self.bin_width
        free = np.cumsum(moves, axis=1)
        return np.where(np.maximum.accumulate(free, axis=1) >= 1, 1.0, free)[trial, np.arange(shape[0]) - starts[trial]]

    def draw_path(self, y: Operand, rng: np.random.Generator) -> Array:
        return np.concatenate(smoothed_paths(self.process(y), PARTICLES, 1, rng), axis=1)[0]

    def rates(self, path: Array, shape: Shape) -> Array:
        gain, offset, baseline = (self.for_trials(name, shape).value[self.bin_trials(shape)] for name in self.per_unit)
        return rate_of(self.link, path[:, None] * gain + offset) + baseline


def check_grid(link: str, refinement: float) -> None:
    if link not in LINKS:
        raise ValueError(f"link must be one of {LINKS}, not {link!r}.")
    if not 1 <= refinement <= 16:
        raise ValueError(f"refinement must be from 1 to 16, not {refinement!r}.")
