"""Does this neuron step or ramp? Both models are fitted, and scored on whole trials with the path integrated out."""

import functools
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.interface.model import ModelWarning
from mcmckit.interface.sampler import Interrupted
from mcmckit.models.spikes.base import SpikeModel, spike_model_of
from mcmckit.models.spikes.constant import ConstantRate
from mcmckit.models.spikes.fit_checks import check_fit
from mcmckit.models.spikes.fitting import fit_until_converged, with_defaults
from mcmckit.models.spikes.fixed_course import FixedCourse, FullConstantRate
from mcmckit.models.spikes.full_ramping import FullRamping, Race
from mcmckit.models.spikes.full_stepping import FullStepping
from mcmckit.models.spikes.judging import judge
from mcmckit.models.spikes.ramping import Ramping
from mcmckit.models.spikes.stepping import Stepping
from mcmckit.models.spikes.verdicts import CHOICES, RIVALS, Verdict, Verdicts
from mcmckit.numerics.arguments import whole
from mcmckit.recordings.trials import SpikeTrials
from mcmckit.workflow.cross_validation import kfold

CRITERIA = ("loo", "waic", "dic")
ENDINGS = ("bounds", "race")


@overload
def step_or_ramp(trials: SpikeTrials, criterion: str = ..., **options: Any) -> Verdict: ...
@overload
def step_or_ramp(trials: Mapping[Any, SpikeTrials], criterion: str = ..., **options: Any) -> Verdicts: ...
def step_or_ramp(
    trials: SpikeTrials | Mapping[Any, SpikeTrials],
    criterion: str = "loo",
    *,
    plain: bool = False,
    ending: str | None = None,
    deadline: float | None = None,
    link: str = "softplus",
    baseline: bool = False,
    history: int | None = None,
    block: int | None = None,
    priors: Mapping[str, Any] | str | None = None,
    folds: int = 10,
    recovery: int = 0,
    seed: int = 1,
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Verdict | Verdicts:
    """Say whether stepping or ramping predicts a cell's trials better, and whether either fits.

    Both models get the same nuisances: a slow and an independent gain on each trial, counts that need not be
    Poisson, and spike history. So do two nulls, a constant rate and a time course that is fixed in each condition.
    The verdict is "undecided" unless one model beats all three others, by two standard errors and by 4 in elpd.
    A fit whose R-hat or ESS falls short is resumed, unless the sampler or its length was given.

    Parameters
    ----------
    trials : SpikeTrials, or a dict of them
        A dict gives a dict of verdicts, which has a `table()` and a `population()`.
    criterion : {"loo", "waic", "dic", "kfold"}
        The first three are always reported.
    plain : bool
        Compare the papers' models: no gains, Poisson counts, no history unless it is asked for, and no fixed course.
    ending : {"bounds", "race"}, optional
        Model the trials' lengths and choices too: with a ramp between two bounds, or with a `Race`. The verdict
        then scores the spikes given that behaviour.
    deadline, link, baseline, history, block, priors
        As for `FullRamping` and `FullStepping`, or `Ramping` and `Stepping`.
        Each prior goes to the models that have its parameter.
    folds : int
        The number of folds, if the criterion is "kfold".
    recovery : int
        Simulate this many cells from each fitted model, and class each in the same way, by LOO if the
        criterion is "kfold". Each costs as much as the real one.
    seed, out, **settings
        As for `sample_many`. With `out`, a rerun reuses the fits that are finished.

    Examples
    --------
    >>> from mcmckit.models.spikes.simulation import simulate_cell
    >>> few_spikes = simulate_cell("stepping", trials=15, bins=(10, 20), seed=1)
    >>> step_or_ramp(few_spikes, chains=2, draws=100, warmup=100).choice
    'undecided'
    """
    if (criterion := str(criterion).lower().replace("-", "")) not in (*CRITERIA, "kfold"):
        raise ValueError(f"criterion must be one of {[*CRITERIA, 'kfold']}, not {criterion!r}.")
    if ending not in (None, *ENDINGS):
        raise ValueError(f"ending must be one of {list(ENDINGS)}, or None, not {ending!r}.")
    if deadline is not None and not ending:
        raise ValueError("A deadline is for a model of the trials' ending: give `ending` too.")
    recovery, single = whole("recovery", recovery, 0), not isinstance(trials, Mapping)
    cells = trials if isinstance(trials, Mapping) else {"cell": trials}
    # A fit's seed and file come from its cell's name as text.
    if len(set(map(str, cells))) < len(cells):
        alike = [name for name in cells if list(map(str, cells)).count(str(name)) > 1]
        raise ValueError(f"The cells {alike} have the same name as text. Give each a name of its own.")
    models = {}
    for name, cell in cells.items():
        try:
            models[name] = _models(
                cell, plain, ending, deadline, priors, link=link, baseline=baseline, history=history, block=block
            )
        except ValueError as error:
            raise ValueError(f"{error}" if single else f"Cell {name}: {error}") from None
    settings |= {"seed": seed}
    verdicts = _fit_and_judge(models, criterion, folds, settings | {"out": out}, settings, check=True)
    for name, verdict in verdicts.items():
        if recovery:
            verdict.recovery = _recover(name, verdict, recovery, settings | {"out": out}, verdicts.files)
        for problem in verdict.problems:
            warnings.warn(problem if single else f"Cell {name}: {problem}", SamplingWarning, stacklevel=2)
    for name, reason in verdicts.failures.items():
        if single:
            raise ValueError(reason)
        warnings.warn(f"Cell {name} has no verdict. {reason}", SamplingWarning, stacklevel=2)
    return verdicts["cell"] if single else verdicts


def _models(
    trials: SpikeTrials, plain: bool, ending: str | None, deadline: float | None, priors: Any, **options: Any
) -> dict[str, SpikeModel]:
    """Build the models that are compared on one cell, and give each the priors of its own parameters."""
    history, named = options.pop("history"), priors if isinstance(priors, str) else None
    block = options.pop("block")
    models: dict[str, SpikeModel]
    shared: dict[str, Any]
    if plain and not ending:
        if block is not None:
            raise ValueError("The plain models move their paths in every bin, so they take no block.")
        shared = {"history": history or 0, "priors": named}
        models = {"ramping": Ramping(trials, **options, **shared), "stepping": Stepping(trials, **shared)}
        models["constant"] = ConstantRate(trials, **shared)
    else:
        shared = {"history": history, "priors": named, "nuisances": not plain, "block": block}
        decided: dict[str, Any] = shared | {"ending": bool(ending), "deadline": deadline}
        models = {"ramping": (Race if ending == "race" else FullRamping)(trials, **options, **decided)}
        # The other models would only repeat the first one's warnings about these trials.
        with warnings.catch_warnings(action="ignore", category=ModelWarning):
            models |= {"stepping": FullStepping(trials, **decided), "constant": FullConstantRate(trials, **shared)}
            models |= {} if plain else {"course": FixedCourse(trials, **shared)}
    given = {} if named or priors is None else dict(priors)
    known = [name for model in models.values() for name in model.parameters]
    if unknown := given.keys() - known:
        raise ValueError(f"priors names {sorted(unknown)}, but the parameters are {list(dict.fromkeys(known))}.")
    own = {
        kind: {name: given[name] for name in given.keys() & model.parameters.keys()} for kind, model in models.items()
    }
    return {kind: model.with_priors(own[kind]) if own[kind] else model for kind, model in models.items()}


def _fit_and_judge(
    models: Mapping[Any, Mapping[str, Any]], criterion: str, folds: int, settings: dict, refitting: dict, check: bool
) -> Verdicts:
    """Fit and compare each cell's models. `refitting` has K-fold's settings, and `check` adds the checks of fit."""
    fits = fit_until_converged(
        {f"{name} {kind}": model for name in models for kind, model in models[name].items()}, settings
    )
    verdicts, folding = Verdicts(), functools.partial(kfold, folds=folds, **with_defaults(refitting))
    verdicts.files = fits.files
    for name, kinds in models.items():
        try:
            for kind in kinds:
                if (error := fits.failures.get(f"{name} {kind}")) is not None:
                    raise ValueError(f"The {kind} fit failed: {error}")
            verdict = judge({kind: fits[f"{name} {kind}"] for kind in kinds}, criterion, folding)
            if check:
                verdict.checks = pd.concat({kind: check_fit(verdict.fits[kind]) for kind in RIVALS}, names=["model"])
            verdicts[name] = verdict
        except ValueError as failure:
            verdicts.failures[name] = str(failure)
        except KeyboardInterrupt:
            raise Interrupted(None, fits) from None
    return verdicts


def _recover(name: Any, verdict: Verdict, count: int, settings: dict, files: list[Path]) -> pd.DataFrame:
    """Count the verdicts on simulated cells. Each has its own posterior draw, and the real cell's trials and priors."""
    rng, table = np.random.default_rng(verdict.fits["stepping"].seed), pd.DataFrame(0, RIVALS, [*CHOICES, "failed"])
    criterion = "loo" if verdict.criterion == "kfold" else verdict.criterion
    fitted = {kind: spike_model_of(fit) for kind, fit in verdict.fits.items()}
    for truth in RIVALS:
        simulated = spike_model_of(verdict.fits[truth]).replicates(verdict.fits[truth].pooled(count), rng)
        models = {
            f"{name} as {truth} {k + 1}": {kind: model.with_trials(trials) for kind, model in fitted.items()}
            for k, trials in enumerate(simulated)
        }
        found = _fit_and_judge(models, criterion, 0, settings, {}, check=False)
        files += found.files
        choices = [one.choice for one in found.values()] + ["failed"] * len(found.failures)
        table.loc[truth] = [choices.count(choice) for choice in table.columns]
    return (table if table["failed"].any() else table[list(CHOICES)]).rename_axis(index="simulated", columns="verdict")
