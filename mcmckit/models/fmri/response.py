"""Estimating the haemodynamic response: one shape for all the conditions, pooled over the voxels that respond."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mcmckit.models.fmri.experiment import Experiment
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.models.fmri.residuals import noise_patterns, projected, span, without
from mcmckit.models.fmri.shape_fit import FAMILY_SDS, SIZE, Pool, basis, best_start, climb, coefficients
from mcmckit.models.fmri.shapes import LAGS, STEP, double_gamma, height
from mcmckit.models.fmri.variational import VariationalView, VoxelFactors
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory

POOLED_VOXELS = 300
MOST_CONDITIONS = 24
"""With more, as where each trial is a condition, the shape is learnt from the response to all the events together."""
NEAR, FREE = 0.03, 0.3
"""The sds of a small and of a large departure from a double gamma, as shares of its peak."""
CONVINCING = 4.0
"""The log Bayes factor for any response at all, below which the canonical shape is kept."""
CLEAR = 10.0
"""The log Bayes factor for a canonical response, below which no support for that shape is claimed."""
MISTIMED = 2.0
"""To be supported, the canonical shape must also beat itself moved this many seconds earlier and later."""
UNLIKELY = 0.01
ROUNDS, DRAWS = 2, 200
USUAL_PEAKS = 2.0, 9.0
SHOWN = slice(None, None, 10)
FINDINGS = {
    "silent": "No response was clear enough to learn its shape from, so the canonical shape was kept.",
    "untested": "No response was clear enough to test the canonical shape, so it was kept.",
    "canonical": "The data support the canonical shape, so it was kept.",
    "near": "The response differs from the canonical one in its timing or width.",
    "free": "The response has a shape of its own, unlike a double gamma.",
}


@dataclass(eq=False)
class Response:
    """An estimated shape. `mean`, `low` and `high` give the response to an instant at `times`, with a peak of 1.

    The band holds 95% at each time. Where the canonical shape was kept, the band shows how far the data would let the
    shape stray. `finding` is "silent", "untested", "canonical", "near" or "free".
    """

    step: Array
    low: Array
    high: Array
    changes: Array
    """(draw, condition, condition): times the effects, what each draw of the shape would add to them."""
    finding: str

    @property
    def times(self) -> Array:
        return LAGS[SHOWN]

    @property
    def mean(self) -> Array:
        return impulse(self.step)

    @property
    def peak_time(self) -> float:
        return float(self.times[self.mean.argmax()])

    def __str__(self) -> str:
        measured = self.finding not in ("silent", "untested")
        return FINDINGS[self.finding] + f" It peaks at {self.peak_time:.1f} s." * measured

    def variance(self, effects: Array, vector: Array) -> Array:
        """What doubt about the shape adds to a contrast's variance. Both have the conditions on their last axis."""
        moves = vector @ self.changes
        return np.sum(effects @ (moves.T @ moves / len(moves)) * effects, axis=-1).clip(0)

    def problems(self) -> list[str]:
        if USUAL_PEAKS[0] < self.peak_time < USUAL_PEAKS[1]:
            return []
        return [
            f"The estimated response peaks at {self.peak_time:.1f} s, where 4 to 7 s is usual. Check the onsets and "
            "the repetition time; shift (--shift) moves the onsets."
        ]


def impulse(steps: Array) -> Array:
    """The response to an instant, with a peak of 1, at the lags that are shown."""
    slope = np.gradient(steps, STEP, axis=0)[SHOWN]
    return slope / slope.max(axis=0)


class _Trial(NamedTuple):
    step: Array


def _responsive(y: Array, experiment: Experiment, responses: Array) -> tuple[Array, int]:
    """The series whose variance the first few basis functions explain best, and how many others have any."""
    if y.ndim == 1 or y.shape[1] <= POOLED_VOXELS:
        return y, 0
    censored = experiment.censored
    task = responses[..., : np.clip(np.sum(~censored) // (4 * responses.shape[1]), 1, 4)].reshape(len(y), -1)
    signal = span(without(span(experiment.nuisance, censored), task * ~censored[:, None]), censored)
    noise = noise_patterns(experiment, task, most=48)
    power = projected(y, np.hstack([signal, noise]), censored).astype(float) ** 2
    explained, rest = power[: signal.shape[1]].sum(axis=0), power[signal.shape[1] :].sum(axis=0)
    usable = np.flatnonzero((rest > 0) & np.isfinite(rest))
    chosen = usable[np.argsort(-explained[usable] / rest[usable], kind="stable")[:POOLED_VOXELS]]
    return y[:, np.sort(chosen) if chosen.size else [0]], len(usable) - len(chosen)


class _Pooling:
    """The series and the basis functions' responses, with the drifts and confounds taken out of both."""

    def __init__(self, model: GLMAR, experiment: Experiment, responses: Array, others: int) -> None:
        self.experiment, self.y, self.others, self.order = (
            experiment,
            model.series[:, ~model.masked],
            others,
            model.orders[-1],
        )
        nuisance, kept = span(experiment.nuisance, experiment.censored), ~experiment.censored[:, None]
        self.series = without(nuisance, np.where(kept, self.y, 0.0))
        columns = without(nuisance, kept * responses.reshape(len(responses), -1))
        self.responses, self.scans = columns.reshape(responses.shape), [run.scored for run in model.summariser.runs]
        self.pairs = np.transpose(np.triu_indices(self.order + 1))
        require_memory(16 * len(self.scans) * len(self.pairs) * columns.shape[1] ** 2, "Estimating the response")
        grams = np.array([columns[scans - i].T @ columns[scans - j] for scans in self.scans for i, j in self.pairs])
        self.gram = ((grams + grams.mT) / 2).reshape(-1, *responses.shape[1:], *responses.shape[1:])

    def pool(self, shape: Array) -> Pool:
        """The sums, whitened by the noise that is left once a response of this shape is fitted."""
        model = self.experiment.model(self.y, _Trial(basis().steps @ shape), self.order)
        noise = VoxelFactors(model, model.block(slice(None)), False, np.eye(len(model.columns))[:1])
        noise.ascend(VariationalView.tolerance, VariationalView.max_sweeps, lambda: False)
        taps = np.nan_to_num(np.insert(-noise.fits.ar, 0, 1, axis=1))
        precisions = np.nan_to_num(noise.fits.noise_shape / noise.fits.noise_scale, nan=1e-100)
        products = np.column_stack([taps[:, i] * taps[:, j] * (1 + (i < j)) for i, j in self.pairs])
        weighted = np.zeros(self.series.shape)
        for scans, precision in zip(self.scans, precisions.T):
            innovations = sum(tap * self.series[scans - lag] for lag, tap in enumerate(taps.T))
            for lag, tap in enumerate(taps.T):
                weighted[scans - lag] += precision * tap * innovations
        shares = (precisions[:, :, None] * products[:, None]).reshape(len(taps), -1)
        pool = Pool(self.gram, shares, np.tensordot(weighted.T, self.responses, 1), self.others, 1.0)

        # Voxels whose noise is correlated repeat one another, so their sum varies more than its parts do.
        score = pool.score(shape)
        errors = self.series - self.responses @ shape @ score.effects.T
        errors /= np.linalg.norm(errors, axis=0)
        weights = score.shrinkage[:, None] * score.effects * np.sqrt(np.einsum("vcc->vc", score.precision))
        return pool._replace(redundancy=max(np.sum((errors @ weights) ** 2) / np.sum(weights**2), 1.0))


def _changes(pool: Pool, shape: Array, draws: Array, durations: list[float]) -> Array:
    """How a typical voxel's effects would change if each draw were the shape. The fitted response stays as it is."""
    score = pool.score(shape)
    gram = np.tensordot((score.shrinkage + 1e-12) / np.einsum("vcc->v", score.precision) @ pool.shares, pool.gram, 1)
    half = np.einsum("ckdl,kn->ncdl", gram, draws, optimize=True)
    refitted = np.linalg.pinv(np.einsum("ncdl,ln->ncd", half, draws)) @ (half @ shape)
    steps = basis().steps @ np.column_stack([shape, draws])
    heights = {duration: height(steps, duration) for duration in set(durations)}
    own, drawn = np.split(np.transpose([heights[duration] for duration in durations]), [1])
    if len(gram) < len(durations):
        refitted = refitted * np.eye(len(durations))
    return drawn[:, :, None] * refitted / own - np.eye(len(durations))


def _shift(pool: Pool, shape: Array, rival: Array, durations: list[float]) -> Array:
    """How the pooled voxels' own effects change with a rival shape, by regression."""
    scores = pool.score(shape), pool.score(rival)
    heights = [[height(basis().steps @ one, duration) for duration in durations] for one in (shape, rival)]
    before, after = (scores[1].shrinkage[:, None] * score.effects * own for score, own in zip(scores, heights))
    return np.linalg.lstsq(before, after - before, rcond=1e-6)[0].T


def _supports_canonical(pool: Pool) -> bool:
    """Whether a response is clearly there, at the canonical time. Weak data favour the simplest shape by default."""
    delays = np.array([0, -MISTIMED, MISTIMED]) / FAMILY_SDS[0]
    own, *moved = (pool.score(coefficients(np.pad([delay], (0, SIZE + 3)), 0)).log_evidence for delay in delays)
    return own > max(CLEAR, max(moved) + CONVINCING)


def estimate_response(y: Array, experiment: Experiment, order: Any = None) -> Response:
    """The shape with the most evidence: the canonical one, one near a double gamma, or a free one.

    Where nothing clearly responds, a free shape would only follow the noise, and so make effects out of it. The
    canonical one is then kept.
    """
    durations = list(experiment.durations.values())
    responses, origin = experiment.convolved(basis().steps), np.zeros(4 + SIZE)
    if len(durations) > MOST_CONDITIONS:
        responses = responses.sum(axis=1, keepdims=True)
    chosen, others = _responsive(y, experiment, responses)
    model = experiment.model(chosen, "canonical", order)
    model.check()
    pooling = _Pooling(model, experiment, responses, others)
    pool = pooling.pool(canonical := coefficients(origin, 0))
    parameters = best_start(pool)
    for _ in range(ROUNDS):
        free = climb(pool, parameters, FREE)
        parameters, pool = free.parameters, pooling.pool(free.shape)
    fits = {"near": climb(pool, best_start(pool), NEAR), "free": climb(pool, parameters, FREE)}
    evidence = {"canonical": pool.score(canonical).log_evidence} | {name: f.log_evidence for name, f in fits.items()}
    finding = max(evidence, key=evidence.__getitem__) if max(evidence.values()) > CONVINCING else "silent"
    if finding == "canonical" and not _supports_canonical(pool):
        finding = "untested"
    shares = special.softmax([fit.log_evidence for fit in fits.values()])
    draws = np.hstack([fit.draws(round(DRAWS * share)) for fit, share in zip(fits.values(), shares)])
    shape = fits[finding].shape if finding in fits else canonical
    changes = _changes(pool, shape, draws, durations)
    if finding not in fits:
        # The other shapes still count, as far as they are probable and the voxels respond.
        chance = special.softmax([0, *evidence.values()])[2:].sum()
        if finding == "silent":
            chance *= fits["near"].score.shrinkage.sum() / (len(pool.cross) + others)
            prior = np.random.default_rng(0).normal(size=(DRAWS, 4 + SIZE))
            draws = np.transpose([coefficients(parameters, NEAR) for parameters in prior])
        # One draw, whose weight makes up for its being alone, holds the move to the best of them.
        rival = max(fits.values(), key=lambda fit: fit.log_evidence).shape
        changes[0] = np.sqrt(len(changes)) * _shift(pool, shape, rival, durations)
        changes *= np.sqrt(chance) * (chance > UNLIKELY)
    low, high = np.quantile(impulse(basis().steps @ draws), [0.025, 0.975], axis=1)
    return Response(basis().steps @ shape if finding in fits else double_gamma(), low, high, changes, finding)
