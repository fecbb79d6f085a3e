"""`FullStepping`: the stepping model with the nuisances of real neurons."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from mcmckit.graph import functions, structure
from mcmckit.graph.expression import Expr
from mcmckit.interface.model import Values, batch_length
from mcmckit.models.spikes.ending import preferences
from mcmckit.models.spikes.full import FullModel
from mcmckit.models.spikes.lattice import Lattice, Tables, step_hazard
from mcmckit.models.spikes.lattice_kernels import DOWN, UP
from mcmckit.models.spikes.priors import mean_duration
from mcmckit.models.spikes.stepping import Stepping, Steps
from mcmckit.recordings.names import unit_numbers
from mcmckit.recordings.trials import SpikeTrials


class FullStepping(FullModel, Stepping):
    """`Stepping` with gains on each trial, counts that need not be Poisson, and spike history.

    With `ending=True` the step is the decision: its direction is the choice, and the trial ends after a delay.

    Parameters
    ----------
    trials : SpikeTrials
    history : int, optional
        The number of bins for which a spike affects the rate. The default covers 0.08 s.
    priors : dict or "2015", optional
    anchor : str, optional
        As for `Stepping`.
    **options
        `ending=True` models each trial's length and choice, and `deadline` is the length in seconds of a trial with
        no response. `nuisances=False` gives Poisson counts. `block` is the number of bins between the path's moves.

    Examples
    --------
    >>> import mcmckit as mk
    >>> list(FullStepping(mk.simulate_cell("stepping", 40, seed=1)).parameters)[-4:]
    ['trial_gain_sd', 'slow_gain', 'dispersion', 'history']
    """

    bounds = (DOWN, UP)
    searches: ClassVar[int] = 24

    def deciding_unit(self, trials: SpikeTrials, own: dict[str, Any]) -> int:
        if own.get("anchor") is None and trials.choice is not None:
            own["anchor"] = trials.units[np.abs(preferences(trials)).argmax()]
        return unit_numbers([own.get("anchor") or trials.units[0]], trials.units)[0]

    def tables(self, values: Mapping[str, Expr], lattice: Lattice) -> Tables:
        condition, units = lattice.entries[0], len(self.trials.units)
        hazard = step_hazard(lattice, values["step_mean"], values["step_shape"])
        up = hazard * values["p_up"][condition]
        initial = structure.broadcast(values["rate_initial"], (len(condition), units))
        stepped = functions.stack([values["rate_down"], values["rate_up"]]).reshape(2, units)
        return lattice.tables(initial, stepped, [(hazard - up, up)])

    def search_starts(self, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        if not self.ending:
            yield from super().search_starts(rng)
            return
        # The choices tell the directions apart. The step may come early in the trial or late.
        down, up = self.ending.final_rates(self.trials)
        anchor, duration = np.array(self.trials.units).squeeze() == self.anchor, mean_duration(self.trials)
        rates = {"rate_down": down, "rate_up": np.where(anchor, np.maximum(up, 1.1 * down), up)}
        for share in (0.2, 0.5, 0.8):
            timing = {"p_up": 0.5, "step_mean": share * duration, "delay": (1 - share) * duration}
            yield self.guesses(rng) | rates | timing

    def steps(self, draws: Values) -> Steps:
        chance: Any = 0.0
        model = self.bin_by_bin()
        for run, _ in model.passes(draws):
            run.at(run.arguments, differentiate=True)
            chance = chance + run.given.if_reached * run.slope.if_reached / batch_length(draws)
        # A step just after a trial's last bin, which can end it, counts as in that bin.
        by_bin = np.add.reduceat(chance, model.counts.blocked.bin_block, axis=1)
        return Steps(*(np.nan_to_num(self.trials.padded(by_bin[bound])) for bound in (DOWN, UP)))
