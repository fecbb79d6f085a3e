"""How many states? Those that predict held-out sequences better than fewer do, and better than no states at all.

More states also fit any shape of distribution that the family lacks, such as overdispersion. So the null is the best
of the models with no memory: one state, and each fitted model with its states drawn afresh at every step. And a
Poisson model must also beat negative binomial ones with fewer states. Copies of a state can likewise stand in for
regular dwell times, so a model that has such copies must beat semi-Markov ones with fewer states.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from mcmckit.interface.model import Values
from mcmckit.models.states.checks import check_states, spare_states
from mcmckit.models.states.model import HiddenStates
from mcmckit.models.states.search import Search
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.threads import run_jobs
from mcmckit.sampling.sample import thread_count, wants_progress

FEWEST_PIECES = 20
"""Sequences are cut until there are this many, since the standard errors come from their spread."""
SHORTEST_PIECE = 5
LEVEL = 0.01
"""How often a model that predicts no better than another is found to be clearly better."""
LEAST_GAIN = 2.0
"""A smaller gain in log likelihood is never clear, however small its standard error."""
CAVEAT = (
    "This shows which model predicts new sequences best. It does not show that the activity is discrete: a slow drift "
    "or a smooth ramp is also predicted better by more states."
)


class Candidate(NamedTuple):
    states: int
    family: str
    durations: str


class Gain(NamedTuple):
    """A difference in held-out log likelihood, with its standard error over the sequences."""

    total: float
    se: float
    clear: bool

    @classmethod
    def of(cls, differences: Array) -> "Gain":
        total, se = float(differences.sum()), float(differences.std(ddof=1) * len(differences) ** 0.5)
        return cls(total, se, total > max(special.stdtrit(len(differences) - 1, 1 - LEVEL) * se, LEAST_GAIN))

    def __str__(self) -> str:
        return f"log likelihood difference {self.total:z,.1f}, SE {self.se:,.1f}"


@dataclasses.dataclass(repr=False)
class StateChoice:
    """The result of `choose_states`. Print it for the finding in words.

    Attributes
    ----------
    states : int
        The fewest states that no candidate clearly beats, or 1 if those do not clearly beat the null.
    model : HiddenStates
        The model with that number. It has negative binomial counts, or semi-Markov durations, if those did better.
    undecided : list of int
        Larger numbers that the data leave open.
    gradual : bool
        Whether the data change by degrees next to the chosen model's switches, as in a drift or a ramp.
    table : DataFrame
        Each candidate's held-out log likelihood, and its differences from the null and from the chosen one.

    Examples
    --------
    >>> import mcmckit as mk
    >>> counts = np.random.default_rng(1).poisson(np.tile(np.repeat([1, 6], 10), (20, 2)))
    >>> choice = mk.choose_states(mk.HiddenStates(list(counts)), most=2, folds=2)
    >>> choice.states, choice.gradual
    (2, False)
    """

    states: int
    model: HiddenStates
    undecided: list[int]
    gradual: bool
    table: pd.DataFrame
    finding: str

    def __repr__(self) -> str:
        return self.finding


def choose_states(
    model: HiddenStates, most: int = 6, folds: int = 5, threads: int | None = None, progress: bool | None = None
) -> StateChoice:
    """Choose the number of hidden states by cross-validation over sequences, against a null with no states.

    Each candidate is scored at its best mode, and nothing is random. The model's own number of states does not matter.
    Numbers are tried from 1 up to `most`, or until two more states have brought no clear gain. If there are fewer than
    20 sequences, they are first cut into pieces.

    Examples
    --------
    >>> import numpy as np, mcmckit as mk
    >>> counts = np.random.default_rng(1).poisson(np.tile(np.repeat([1, 6], 10), (20, 2)))
    >>> mk.choose_states(mk.HiddenStates(list(counts)), most=3, folds=2).states
    2
    """
    if not isinstance(model, HiddenStates):
        raise ValueError(
            f"choose_states takes a model, such as mk.HiddenStates(sequences), not {type(model).__name__}."
        )
    model.changed(states=whole("most", most, 2))
    series, folds = model.series, whole("folds", folds, 2)
    if len(series.values) < FEWEST_PIECES * SHORTEST_PIECE:
        raise ValueError(f"Choosing needs {FEWEST_PIECES * SHORTEST_PIECE} steps or more, not {len(series.values)}.")
    if len(series.lengths) < FEWEST_PIECES:
        series = series.cut(len(series.values) // FEWEST_PIECES)
    if folds > len(series.lengths):
        raise ValueError(f"folds must be at most the number of sequences, {len(series.lengths)}, not {folds}.")
    # Each animal is spread over the folds, as is each part of a session.
    fold = np.argsort(np.argsort(series.animal, kind="stable")) % folds
    scores: dict[Candidate, Array] = {}
    memoryless: list[Array] = []

    def score(candidate: Candidate) -> None:
        pieces, both = model.changed(series, **candidate._asdict()), np.empty((2, len(fold)))

        def hold_out(k: int) -> None:
            both[:, fold == k] = _held_out(pieces.subset(fold != k), pieces.subset(fold == k))

        label = f"Trying {candidate.states} states" if wants_progress(progress) else None
        run_jobs(hold_out, range(folds), thread_count(threads), label)
        scores[candidate] = both[0]
        memoryless.append(both[1])

    family, durations = model.design.family, model.design.durations
    for states in range(1, most + 1):
        score(Candidate(states, family, durations))
        if states >= _simplest(scores).states + 2:
            break
    if family == "poisson":
        for states in range(1, _simplest(scores).states + 1):
            score(Candidate(states, "negative_binomial", durations))
            if states > _simplest(scores).states:
                break
    if (chosen := _simplest(scores)).states > 2 and durations == "geometric" and not model.design.drivers.names:
        fitted = model.changed(**chosen._asdict())
        has_copies = spare_states(fitted, fitted.as_draws(fitted.best_mode()))[0] >= 0
        for states in range(2, chosen.states if has_copies else 0):
            score(Candidate(states, chosen.family, "semi_markov"))
            if states >= _simplest(scores).states:
                break
    return _verdict(model, scores, max(memoryless, key=np.sum), most)


def _held_out(training: HiddenStates, testing: HiddenStates) -> tuple[Array, Array]:
    """Each test sequence's log likelihood at the best mode, and the same with the states drawn afresh at each step."""
    search = Search(training, arrivals=2, rounds=8)
    values: Values = search.values_at(search.run().hills[0])
    scores = testing.log_likelihood(values)
    if training.design.states == 1:
        return scores, scores
    shares = np.concatenate(training.state_probabilities(values)).mean(axis=0)
    (chain,) = testing.passes(testing.as_draws(values))
    logs = chain.given.log_emission[:: testing.chain.stages]
    mixed = np.add.reduceat(special.logsumexp(logs, axis=0, b=shares[:, None]), testing.series.starts[:-1])
    # The compiled chain leaves out what all states share.
    return scores, mixed + (scores - chain.pointwise)


def _simplest(scores: dict[Candidate, Array]) -> Candidate:
    """The first candidate, in order of states, that no other clearly beats. The best one is always such."""
    ranked = sorted(scores, key=lambda candidate: candidate.states)
    return next(one for one in ranked if not any(Gain.of(other - scores[one]).clear for other in scores.values()))


def _verdict(model: HiddenStates, scores: dict[Candidate, Array], null: Array, most: int) -> StateChoice:
    chosen = _simplest(scores)
    # A candidate may fail to beat the null only because the null's distribution has the better shape.
    ahead = Gain.of(scores[chosen] - null)
    if stateless := chosen.states == 1 or not ahead.clear:
        chosen = _simplest({one: own for one, own in scores.items() if one.states == 1})
    baseline = null if stateless else scores[chosen]
    gains = {one: Gain.of(own - baseline) for one, own in scores.items()}
    rivals = {one.states for one, gain in gains.items() if one.states > chosen.states and gain.total > LEAST_GAIN}
    undecided = sorted(rivals) + [most + 1] * (chosen.states == most)

    if stateless:
        best = max((one for one in gains if one.states > 1), key=lambda one: gains[one].total)
        sentences = [
            "No number of states predicts held-out sequences clearly better than a model with no states "
            f"(at best, with {best.states} states: {gains[best]})."
        ]
    else:
        fewer = max((one for one in gains if one.states < chosen.states), key=lambda one: gains[one].total)
        sentences = [
            f"{chosen.states} states predict held-out sequences better than a model with no states ({ahead}), and "
            f"than {fewer.states} ({Gain.of(baseline - scores[fewer])})."
        ]
    if rivals:
        numbers = " or ".join(map(str, sorted(rivals)))
        sentences.append(f"The choice is undecided: {numbers} states score higher, but not clearly so.")
    if chosen.states == most:
        sentences.append(f"The choice is undecided, since no more than {most} states were tried.")
    elif not rivals and not stateless:
        sentences.append("More states predict no better.")
    if chosen.family != model.design.family:
        sentences.append("The counts vary more than Poisson counts do, so the chosen model is negative binomial.")
    if chosen.durations != model.design.durations:
        sentences.append("The dwell times are not geometric, so the chosen model is semi-Markov.")
    model = model.changed(**chosen._asdict())
    if gradual := not stateless and check_states(model, model.best_mode(), draws=10).gradual:
        sentences.append("But the data change gradually next to the switches, so the states may be a drift or a ramp.")

    rows = [
        [*one, own.sum(), *Gain.of(own - null)[:2], *Gain.of(own - scores[chosen])[:2], one == chosen]
        for one, own in scores.items()
    ]
    columns = [*Candidate._fields, "held_out", "over_null", "over_null_se", "over_chosen", "over_chosen_se", "chosen"]
    table = pd.DataFrame(rows, columns=columns)
    return StateChoice(chosen.states, model, undecided, gradual, table, " ".join(sentences))
