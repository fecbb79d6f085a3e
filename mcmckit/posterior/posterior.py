"""`Posterior`: what every sampler returns, and all that diagnostics, criteria, plots and files need."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcmckit.diagnostics import convergence, intervals
from mcmckit.diagnostics.pointwise import Pointwise, pointwise
from mcmckit.interface.model import Model, batch_length
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array, Shape

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["mean", "sd", "mode", "hdi_low", "hdi_high", "mcse", "ess_bulk", "ess_tail", "r_hat"]


class Continuation(NamedTuple):
    """What `resume` needs: values that JSON can hold, arrays, and the sampler itself if it is a user's own."""

    settings: dict[str, Any]
    arrays: dict[str, Array]
    own_sampler: Any = None


class Posterior:
    """Draws of a model's parameters and derived quantities.

    Attributes
    ----------
    model : Model
        The model, with its data.
    stats : dict
        The sampler's statistics, each an array (chain, draw), under ArviZ's names.
    info : dict
        How the draws were made: sampler, seed, chains, draws, warmup, thin, seconds, partial and version.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.BetaBinomial(successes=[7], trials=[10]), seed=1)
    >>> post["p"].shape
    (4, 1000)
    >>> list(post.summary().index)
    ['p']
    """

    def __init__(
        self,
        model: Model,
        draws: Mapping[str, Array],
        stats: Mapping[str, Array] | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(draws, dict):
            # A plain array is kept, not copied: the draws may fill much of the memory.
            draws = {name: x if type(x) is np.ndarray else as_array(repr(name), x, None) for name, x in draws.items()}
        self.model, self.draws, self.stats, self.info = model, draws, dict(stats or {}), dict(info or {})
        self.continuation: Continuation | None = None
        self._convergence: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        """The draws (chain, draw, ...) of a quantity, or of one element as the summary names it."""
        whole, index = self.locate(name)
        return self.draws[whole][:, :, *index] if index else self.draws[whole]

    def locate(self, name: str) -> tuple[str, Any]:
        """The quantity that a name belongs to, and the element's index if it names one."""
        if name in self.draws:
            return name, ()
        for whole in self.draws:
            if str(name).startswith(f"{whole}[") and name in (labels := self.labels(whole)):
                return whole, tuple(map(int, np.unravel_index(labels.index(name), self.shape(whole))))
        raise UnknownName(f"The posterior has no {name!r}. It has {list(self.draws)}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def __contains__(self, name: object) -> bool:
        return name in self.draws

    def __repr__(self) -> str:
        kind = "partial posterior" if self.partial else "posterior"
        return f"<{kind} of {', '.join(self.names)}, by {self.info.get('sampler', 'an unknown sampler')}>"

    @property
    def names(self) -> list[str]:
        """The quantities that are reported unless others are asked for."""
        return [name for name in self.draws if name not in self.model.hidden]

    @property
    def partial(self) -> bool:
        """Whether sampling was interrupted."""
        return bool(self.info.get("partial"))

    @property
    def seed(self) -> int | None:
        """The seed that repeats this fit, whether it was given or drawn."""
        return self.info.get("seed")

    def shape(self, name: str) -> Shape:
        """The shape of one draw."""
        return self[name].shape[2:]

    def labels(self, name: str) -> list[str]:
        """A name for each element of a quantity, such as `b[0]` or `mean[control]`."""
        shape = self.shape(name)
        axes = self.model.axes[name].values() if name in self.model.axes else map(range, shape)
        return [f"{name}[{', '.join(map(str, index))}]" for index in itertools.product(*axes)] if shape else [name]

    def chosen(self, names: str | Iterable[str] | None) -> list[str]:
        """The names asked for, or by default all that are reported."""
        return self.names if names is None else [names] if isinstance(names, str) else list(names)

    def mean(self, name: str) -> Any:
        """The posterior mean of each element."""
        return self[name].mean(axis=(0, 1))

    def sd(self, name: str) -> Any:
        """The posterior standard deviation of each element."""
        return self[name].std(axis=(0, 1), ddof=1)

    def convergence(self, name: str) -> Array:
        """Bulk ESS, tail ESS and R-hat, with a row for each element."""
        if name not in self._convergence:
            self._convergence[name] = convergence.convergence(self[name]).reshape(-1, 3)
        return self._convergence[name]

    def _statistics(self, name: str, prob: float) -> Array:
        draws = self[name]
        columns = [self.mean(name), self.sd(name), intervals.mode(draws), intervals.hdi(draws, prob)]
        columns += [convergence.mcse(draws), self.convergence(name)]
        return np.hstack([np.reshape(column, (draws[0, 0].size, -1)) for column in columns])

    def summary(self, names: str | Iterable[str] | None = None, prob: float = 0.95) -> pd.DataFrame:
        """A table with a row for each scalar: mean, sd, mode, HDI, the mean's MCSE, ESS and R-hat."""
        import pandas as pd

        chosen = self.chosen(names)
        rows = np.vstack([self._statistics(name, prob) for name in chosen])
        return pd.DataFrame(rows, [label for name in chosen for label in self.labels(name)], COLUMNS)

    def pooled(self, most: int | None = None) -> dict[str, Array]:
        """Each quantity with its chains end to end, thinned evenly to no more than `most` draws."""
        pooled = {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in self.draws.items()}
        count = batch_length(pooled)
        if most is None or most >= count:
            return pooled
        return {name: draws[np.arange(most) * count // most] for name, draws in pooled.items()}

    @functools.cached_property
    def pointwise(self) -> Pointwise:
        """Each observation's share of the information criteria."""
        parameters = list(self.model.parameters)
        if "mode" in self.stats:
            # A mean over several modes may lie in the valley between them.
            main = self.stats["mode"] == np.bincount(self.stats["mode"].ravel()).argmax()
            centre = {name: self[name][main].mean(axis=0) for name in parameters}
        else:
            centre = {n: intervals.mode(self[n]) if self[n].dtype.kind == "i" else self.mean(n) for n in parameters}
        sizes = np.concatenate([np.ravel(convergence.ess(self[name], "mean")) for name in parameters])
        efficiency = np.nan_to_num(sizes.mean() / np.prod(self[parameters[0]].shape[:2]), nan=1.0)
        return self._pointwise_from_draws(centre, efficiency)

    def _pointwise_from_draws(self, centre: Mapping[str, Array], efficiency: float) -> Pointwise:
        """With a batch, log likelihoods are (member, observation), and the blocks run through them in order."""
        at_mean = np.asarray(self.model.log_likelihood(centre))
        parts = pointwise(self.model.log_likelihood_blocks(self.pooled()), at_mean, efficiency)
        return Pointwise._make(part.reshape(at_mean.shape) for part in parts)

    def predictive(self, draws: int = 200, seed: int | None = None) -> dict[str, Array]:
        """Data simulated from the posterior. Each observed array gets a leading axis of replicates.

        Without a seed it uses the fit's own, so the result repeats.
        """
        if draws < 1:
            raise ValueError(f"draws must be 1 or more, not {draws!r}.")
        return self.model.simulate_many(self.pooled(draws), np.random.default_rng(self.seed if seed is None else seed))

    def problems(self) -> list[str]:
        """Each reason not to trust this fit, in plain words. The list is empty if every check passed."""
        from mcmckit.posterior.health import problems

        return problems(self)

    def to_dataframe(self, names: str | Iterable[str] | None = None) -> pd.DataFrame:
        """The draws as a table: one row per chain and draw, and one column per scalar, named as in the summary."""
        from mcmckit.posterior.export import to_dataframe

        return to_dataframe(self, self.chosen(names))

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """The fit for ArviZ, with labelled axes, the sampler's statistics, the data and the log likelihoods.

        It is an `InferenceData` under ArviZ 0, and a `DataTree` under ArviZ 1.
        """
        from mcmckit.posterior.export import to_arviz

        return to_arviz(self, log_likelihood)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as netCDF, whole or not at all. `mk.load` and ArviZ can open it."""
        from mcmckit.posterior.saving import save

        save(self, path)


class UnknownName(KeyError, ValueError):
    """A name that a posterior does not hold."""

    __str__ = ValueError.__str__
