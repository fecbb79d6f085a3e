"""Do the states behave like states? Checks of the dwell times, and of what the data do next to a switch.

If the model is right, a path drawn from its posterior is as good as the true one. Its visits then last as long as
those of paths drawn from the chain alone, and the residuals owe nothing to the state that comes before or after.
A drift or a ramp that has been cut into states breaks the second: next to a switch, the data lean to the other side.
"""

import dataclasses

import numpy as np
import pandas as pd
from scipy import special

from mcmckit.graph.expression import constant
from mcmckit.interface.model import Values
from mcmckit.latent.markov_paths import draw_prior_path
from mcmckit.models.states.base import Fit
from mcmckit.models.states.building import predictors
from mcmckit.models.states.model import HiddenStates
from mcmckit.models.states.ordering import signatures
from mcmckit.models.states.series import visits
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array

NEAR = 0.25
"""The share of a visit, at each end, that counts as next to a switch."""
LEAN_DRAWS = 10
CLEAR_LEAN = 2.5
"""In standard errors. Averaging over paths makes the test cautious, so real states seldom pass 2."""
RARE_STEPS = 3.0
FEWEST_VISITS = 10
LEVEL = 0.01


@dataclasses.dataclass(repr=False)
class StateChecks:
    """The result of `check_states`. Print it for its `problems`, in words.

    Attributes
    ----------
    table : DataFrame
        For each state: its `share` of the steps, its `visits`, the mean and the coefficient of variation (CV) of the
        dwell times of visits that end in a switch, the CV that the model expects, and a p-value for the difference.
        A state with fewer than 10 such visits has none of those.
    lean, lean_se : float
        How far the data next to a switch lie towards the state on its other side, as a share of the way. It is 0 for
        abrupt switches.
    drawn, expected : DataFrame
        Those visits, in paths drawn given the data, and in paths drawn from the chain alone.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = np.random.default_rng(1).poisson(np.tile(np.repeat([1, 6], 10), (20, 2)))
    >>> model = mk.HiddenStates(list(counts), states=2)
    >>> mk.check_states(model, model.best_mode()).table["share"].round(1).tolist()
    [0.5, 0.5]
    """

    table: pd.DataFrame
    lean: float
    lean_se: float
    drawn: pd.DataFrame
    expected: pd.DataFrame
    time_unit: str
    problems: list[str]

    @property
    def gradual(self) -> bool:
        """Whether the data clearly change by degrees, as in a drift or a ramp."""
        return bool(self.lean > CLEAR_LEAN * self.lean_se)

    def __repr__(self) -> str:
        return "\n".join(self.problems) or "The dwell times and the data next to the switches agree with the model."


def check_states(model: HiddenStates, fit: Fit, draws: int = 60, seed: int = 1) -> StateChecks:
    """Look for signs that the fitted states mislead: gradual change, unexpected dwell times, or a redundant state.

    `fit` is a posterior, or `model.best_mode()`.

    Examples
    --------
    >>> import numpy as np, mcmckit as mk
    >>> ramps = np.random.default_rng(1).poisson(np.linspace(1, 12, 60), (30, 60))
    >>> model = mk.HiddenStates(list(ramps), states=2)
    >>> mk.check_states(model, model.best_mode()).gradual
    True
    """
    values, rng = model.draws_of(fit, whole("draws", draws, LEAN_DRAWS), repeat=True), np.random.default_rng(seed)
    starts, states = model.series.starts, model.design.states
    drawn, expected, leans = [], [], []
    for number, (chain, own) in enumerate(zip(model.passes(values), model.each(values))):
        path = model.chain.path_in(chain, rng)
        drawn.append(visits(path, starts).assign(draw=number))
        if number % (draws // LEAN_DRAWS) == 0:
            leans.append(_lean(model, own, drawn[-1]))
        draw_prior_path(chain.given.initial, chain.given.transition, starts, path, rng)
        expected.append(visits(path // model.chain.stages, starts).assign(draw=number))
    every, ended = pd.concat(drawn), [_ended(runs, model.design.step) for runs in (drawn, expected)]
    enough = np.bincount(ended[0]["state"], minlength=states) >= FEWEST_VISITS * draws
    complete = [runs[enough[runs["state"]]] for runs in ended]
    means, cvs = zip(*(_moments(one, states) for one in complete))
    totals = every.groupby("state")["duration"].agg(["sum", "size"]).reindex(range(states), fill_value=0) / draws
    gap = np.log(cvs[0] + 1e-3) - np.log(cvs[1] + 1e-3)
    table = pd.DataFrame(
        {
            "share": totals["sum"] / starts[-1],
            "visits": totals["size"],
            "mean_dwell": means[0].mean(),
            "dwell_cv": cvs[0].mean(),
            "expected_cv": cvs[1].mean(),
            "p": 2 * special.ndtr(-(gap.mean() / gap.std()).abs()),
        }
    )
    along, distance, variance = np.mean(leans, axis=0)
    lean, lean_se = (along / distance, variance**0.5 / distance) if distance > 0 else (np.nan, np.nan)
    checks = StateChecks(table, lean, lean_se, complete[0], complete[1], "s" if model.design.bin_width else "steps", [])
    checks.problems = _problems(model, checks, spare_states(model, values))
    return checks


def spare_states(model: HiddenStates, draws: Values) -> Array:
    """For each draw, the state whose steps another state explains about as well, or -1 if there is none.

    A copy of a state gains about half a unit of log likelihood for each of its parameters, from noise alone.
    """
    spare, least = [], 6 + 1.5 * signatures(draws).shape[2]
    for chain in model.passes(draws, differentiate=True):
        fits = np.maximum(chain.given.log_emission[:: model.chain.stages], -1e100) @ model.chain.probabilities_in(chain)
        gaps = np.where(np.eye(len(fits)), np.inf, np.diag(fits) - fits)
        other, state = np.unravel_index(gaps.argmin(), gaps.shape)
        # Give the state its nearest one's emissions, and sum over the paths again.
        before, logs = chain.pointwise.sum(), chain.given.log_emission.reshape(len(fits), -1)
        logs[state] = logs[other]
        chain.evaluate(False)
        spare.append(state if state != other and before - chain.pointwise.sum() < least else -1)
    return np.array(spare)


def _ended(runs: list[pd.DataFrame], step: float) -> pd.DataFrame:
    """The visits that end in a switch."""
    table = pd.concat(runs)
    return table.assign(duration=step * table["duration"])[np.append(table["start"].to_numpy()[1:] > 0, False)]


def _moments(table: pd.DataFrame, states: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The dwell times' means and CVs, as tables (draw, state)."""
    grouped = table.groupby(["draw", "state"])["duration"]
    mean, sd = (one.unstack().reindex(columns=range(states)) for one in (grouped.mean(), grouped.std()))
    return mean, sd / mean


def _state_means(model: HiddenStates, values: Values) -> list[Array]:
    """Each state's expected outputs (time, output), for one value of each parameter."""
    each = [constant(own) for own in [*values.get("animal_coefficients", []), values["coefficients"]]]
    shape = len(model.series.values), len(model.design.centres)
    return [
        np.broadcast_to(model.design.kind.mean(own).value, shape)
        for own in predictors(model.design, model.series, each)
    ]


def _lean(model: HiddenStates, values: Values, runs: pd.DataFrame) -> tuple[float, float, float]:
    """Σ xy, Σ x² and the variance of the first: y is a residual next to a switch, and x the way to the other state."""
    design, (state, length, start) = model.design, runs[["state", "duration", "start"]].to_numpy().T
    run = np.repeat(np.arange(len(runs)), length)
    place = (np.arange(len(run)) - np.repeat(np.cumsum(length) - length, length) + 0.5) / length[run]
    before, after = (place < NEAR) & (start > 0)[run], (place > 1 - NEAR) & np.append(start[1:] > 0, False)[run]
    times = np.flatnonzero(before | after)
    own, other = np.empty((2, len(times), len(design.centres)))
    for k, means in enumerate(_state_means(model, values)):
        for chosen, visit in [(own, run[times]), (other, run[times] + np.where(after[times], 1, -1))]:
            chosen[state[visit] == k] = means[times[state[visit] == k]]
    residuals = design.kind.outputs(model.series.values[times]) - own
    weighted = (other - own) / (design.kind.variance((own + other) / 2) * design.scales**2 + 1e-300)
    along = np.nansum(weighted * residuals, axis=1)
    return along.sum(), (weighted * (other - own))[~np.isnan(residuals)].sum(), along @ along


def _problems(model: HiddenStates, checks: StateChecks, spare: Array) -> list[str]:
    found, table, steps = [], checks.table, len(model.series.values)
    if checks.gradual:
        found.append(
            f"The data change gradually: next to a switch they already lie {checks.lean:z.0%} "
            f"(SE {checks.lean_se:.1%}) of the way to the other state. A slow drift or a ramp would do that, as would "
            "a state that the model lacks. Don't read these states as discrete."
        )
    for state in (rare := table.index[table["share"] * steps < RARE_STEPS]):
        found.append(
            f"State {state} is hardly ever visited ({table['share'][state] * steps:.1f} of {steps:,} steps), so its "
            "estimates are mostly the prior's. Use fewer states."
        )
    if rare.empty and (spare >= 0).mean() > 0.5:
        found.append(
            f"State {np.bincount(spare[spare >= 0]).argmax()} adds little: another state explains its steps about as "
            "well, so the data can't pin it down. Use fewer states, perhaps with semi-Markov durations."
        )
    for state, row in table[table["p"] < LEVEL / len(table)].iterrows():
        regular = row["dwell_cv"] < row["expected_cv"]
        cause = "a ramp or the timing of the task" if regular else "a slow drift, or hide two states"
        advice = "more stages" if model.design.semi_markov else "semi-Markov durations"
        found.append(
            f"The dwell times of state {state} are {'more' if regular else 'less'} regular than the model expects (CV "
            f"{row['dwell_cv']:.2f}, against {row['expected_cv']:.2f}). It may follow {cause}; if not, try {advice}."
        )
    if len(table) > 1 and (switches := table["visits"].sum() - len(model.series.lengths)) < FEWEST_VISITS:
        found.append(
            f"The states switch only about {switches:.0f} times in all, which is too seldom to tell them from a slow "
            "drift, or from differences between the sequences."
        )
    return found
