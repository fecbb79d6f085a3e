"""Mean field for shifts: every trial is scored at every delay on a grid, by one Fourier transform.

A trial's q is that whole grid, with its gain integrated out, so it can have several modes. Each neuron's log
coefficients have a Gaussian q, whose precision is tridiagonal like the prior's. A delay is a whole `lag` of bins
and a `phase` within one, and arrays over the grid run from the latest delay to the earliest.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, sparse
from scipy.ndimage import gaussian_filter1d
from scipy.special import gammaln, logsumexp, softmax

from mcmckit.interface.mean_field import Ascent, MeanFieldView
from mcmckit.models.population import base, gains, warps
from mcmckit.models.population.warp_model import WarpModel
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor, GammaFactor, NormalFactor, PointFactor, QuantileFactor

GRID_POINTS = 400
SD_POINTS = 200
COARSE_SWEEPS = 15
LEAST_AMPLITUDE = 0.02
FOLDS = 10
WIDTHS = 0.1, 0.5, 0.8, 1.2, 2, 3, 5, 8, 12
"""The sds, in coefficients, by which a template may be smoothed. The first leaves it as it is."""
SHARPEST = 0.6
"""The grid can't place a peak whose sd is less than this many of its steps."""
ALL = slice(None)


class ShiftUpdates(MeanFieldView):
    max_sweeps = 500

    def __init__(self, model: WarpModel) -> None:
        self.model, self.tolerance = model, 0.01 + 1e-5 * model.count

    def start(self, rng: np.random.Generator, init: Mapping[str, Array], members: slice) -> "ShiftFit":
        return ShiftFit(self.model, rng, self.model.starting_values(init).get("delay"))

    def problems(self, posterior: FactoredPosterior) -> list[str]:
        if (sd := float(posterior.mean("shift_sd"))) < self.model.length / 5:
            return []
        return [
            f"The shifts have an sd of {sd:.1f} bins, so some probably lie beyond half the window of "
            f"{self.model.length}, where the fit does not look. Use a longer window."
        ]


class SdGrid:
    """The posterior of an sd with a half-normal prior, on a geometric grid."""

    def __init__(self, least: float, prior_sd: Array) -> None:
        self.edges = np.append(0, np.geomspace(np.minimum(least, prior_sd / 10), 6 * prior_sd, SD_POINTS))
        self.points = (self.edges[1:] + self.edges[:-1]) / 2
        self.log_prior = np.log(softmax(np.log(np.diff(self.edges)) - (self.points / prior_sd) ** 2 / 2))

    def update(self, log_likelihood: Array) -> float:
        """Take in the likelihood at each point, and return the log evidence."""
        self.weights = softmax(self.log_prior + log_likelihood)
        return logsumexp(self.log_prior + log_likelihood)


class Templates(NamedTuple):
    """The Gaussian q of the log coefficients (coefficient, neuron)."""

    log_rate: Array
    variance: Array
    squares: Array
    settled: Array
    """For each neuron, the prior's sum of squares, and the number of coefficients that the data settle."""
    log_ratio: float
    """The log determinant of q's precision, less that of the prior's."""


class ShiftFit(base.NewtonApproximation):
    def __init__(self, model: WarpModel, rng: np.random.Generator, delay: Array | None) -> None:
        trials, length, neurons = model.counts.shape
        require_memory(40 * model.counts.size, f"Aligning counts of shape {model.counts.shape}")
        self.model, self.phases, reach = model, int(np.clip(GRID_POINTS // length, 1, 8)), (length + 1) // 2
        self.lags, self.span = 2 * reach + 1, fft.next_fast_len(length + 2 * reach, real=True)
        self.delays = reach - np.arange(self.lags * self.phases) / self.phases
        self.spectra = np.ascontiguousarray(fft.rfft(model.counts, self.span, axis=1).swapaxes(0, 1))
        self.spikes, self.recorded = model.counts.sum(axis=(1, 2), dtype=float), model.mask.astype(float)
        self.constant = -gammaln(model.counts[model.counts > 1] + 1).sum()
        # Bin t of a trial falls on the template's bin t + lag, and `window` marks the bins that each lag sees.
        self.window = np.tri(self.lags, self.span, length - 1) - np.tri(self.lags, self.span, -1)
        size = model.parameters["log_rate"][1]
        times = np.arange(self.span * self.phases) / self.phases - reach + 0.5
        self.splines = sparse.csr_array(warps.spline(np.eye(size), (times + model.margin) / model.spacing))

        self.shift_sd = SdGrid(0.2 / self.phases, model.prior_argument("shift_sd", "sd"))
        self.delay_priors = softmax(-((self.delays / self.shift_sd.points[:, None]) ** 2) / 2, axis=1)
        self.delay_priors[self.delay_priors < 1e-100] = 0
        self.gain_sd = SdGrid(0.005, model.prior_argument("gain_sd", "sd")) if model.gain else None
        self.log_rate, self.variance = np.tile(model.baseline, (size, 1)), np.zeros((size, neurons))
        self.amplitude = np.full(neurons, 0.7)
        start, width = (rng.normal(0, length / 100, trials), length / 25) if delay is None else (delay, 0.5)
        self.chances = softmax(-(((self.delays - start[:, None]) / width) ** 2) / 2, axis=1)
        self.gains = np.ones(self.chances.shape)

    def ascend(self, tolerance: float, max_sweeps: int, halted: Callable[[], bool]) -> Ascent:
        """Align from coarse to fine, ascend, and then weigh each trial's delays against other trials' templates.

        At first the templates are level beyond the window, where a few trials that are a cycle out would have only
        each other to match.
        """
        model = self.model
        edge = min(int(model.margin / model.spacing) + 1, (len(self.log_rate) - 1) // 2)
        for width in np.geomspace(1 / 4, 1 / 50, min(COARSE_SWEEPS, max_sweeps)) * model.length:
            if halted():
                break
            # Moving every delay and the templates together changes only the prior, so the updates do it slowly.
            steps = round(self.phases * (self.chances @ self.delays).mean())
            self.chances, self.gains = (np.roll(array, steps, axis=1) for array in (self.chances, self.gains))
            self.update_templates()
            inner = smoothed(self.log_rate, width / model.spacing)[edge:-edge]
            self.update_delays(*self.match(np.pad(inner, ((edge, edge), (0, 0)), "edge"), self.variance))
        ascent = super().ascend(tolerance, max_sweeps, halted)
        self.cross_fit()
        return ascent

    def cross_fit(self) -> None:
        """Weigh the delays of each fold of the trials against templates that are fitted to the other folds.

        A template that holds a trial's own spikes draws it to where it already is, so its interval is too narrow.
        The templates' chance wiggles would pass for information too, so they are smoothed as far as they can be
        before they predict the held-out trials clearly worse.
        """
        folds = [slice(first, None, FOLDS) for first in range(min(FOLDS, len(self.chances)))]
        credits = np.array([self.credit(fold) for fold in folds])
        templates = [self.fit_templates(*others) for others in credits.sum(axis=0) - credits]
        best, chosen = np.full(len(self.chances), -np.inf), np.empty(0)
        for width in WIDTHS:
            matches = np.empty((2, *self.chances.shape))
            for fold, own in zip(folds, templates):
                matches[:, fold] = self.match(smoothed(own.log_rate + own.variance / 2, width), 0.0, fold)
            self.update_delays(*matches)
            best = max(best, self.scores, key=np.sum)
            if (loss := best - self.scores).sum() > 2 * loss.std() * np.sqrt(len(loss)):
                break
            chosen = matches
        self.update_delays(chosen[0], chosen[1], SHARPEST)

    def sweep(self) -> float:
        return self.constant - self.update_templates() + self.update_delays(*self.match(self.log_rate, self.variance))

    def by_lag(self, fine: Array) -> Array:
        """Part an axis of delays or template times (fine, ...) into (bin, phase × ...)."""
        return fine.reshape(len(fine) // self.phases, -1)

    def credit(self, trials: slice = ALL) -> tuple[Array, Array]:
        """The spikes of some trials, and the time for which they were watched, at each (template time, neuron)."""
        neurons, weights = self.log_rate.shape[1], self.chances * self.gains
        chances = fft.rfft(self.by_lag(self.chances[trials].T), self.span, axis=0)
        spikes = fft.irfft(chances.reshape(len(chances), self.phases, -1) @ self.spectra[:, trials], self.span, axis=0)
        seen = self.window.T @ self.by_lag(weights[trials].T @ self.recorded[trials]) * len(weights) / weights.sum()
        return spikes.reshape(-1, neurons).clip(0), seen.reshape(-1, neurons)

    def fit_templates(self, spikes: Array, seen: Array) -> Templates:
        """Take Newton steps from the present templates, with the spikes shared out among the coefficients."""
        model, log_rate, variance, exposure = self.model, self.log_rate, self.variance, self.splines.T @ seen
        coupling = 1 / (self.amplitude**2 * (1 - model.persistence**2))
        diagonal = np.outer(np.r_[1, np.full(len(log_rate) - 2, 1 + model.persistence**2), 1], coupling)
        for _ in range(4):
            typical = np.exp(log_rate)
            credited = typical * (self.splines.T @ (spikes / (self.splines @ typical)))
            expected = exposure * np.exp(log_rate + variance / 2)
            away = log_rate - model.baseline
            pull = diagonal * away
            pull[1:] -= model.persistence * coupling * away[:-1]
            pull[:-1] -= model.persistence * coupling * away[1:]
            step, inverse, log_determinant = solve_tridiagonal(
                diagonal + expected, -model.persistence * coupling, credited - expected - pull
            )
            log_rate, variance = log_rate + step.clip(-1, 1), (variance + inverse) / 2
        log_ratio = log_determinant - np.sum(len(log_rate) * np.log(coupling) + np.log(1 - model.persistence**2))
        return Templates(log_rate, variance, (away * pull).sum(axis=0), (inverse * expected).sum(axis=0), log_ratio)

    def update_templates(self) -> float:
        """Fit the templates and their amplitudes to all the trials. Return q's divergence."""
        self.log_rate, self.variance, squares, settled, log_ratio = self.fit_templates(*self.credit())
        # MacKay's update: the prior's sum of squares should equal the number of coefficients that the data settle.
        hyperprior = (self.amplitude / self.model.prior_argument("amplitude", "sd")) ** 2
        self.amplitude = np.maximum(self.amplitude * np.sqrt((squares + 1) / (settled + hyperprior)), LEAST_AMPLITUDE)
        return (np.sum(squares - settled + hyperprior) + log_ratio) / 2

    def match(self, log_rate: Array, variance: Array | float, trials: slice = ALL) -> tuple[Array, Array]:
        """Σ count × log(rate), and Σ rate, for each (trial, delay)."""
        neurons = log_rate.shape[1]
        log_rates = fft.rfft(self.by_lag(np.log(self.splines @ np.exp(log_rate))), axis=0).conj()
        matches = (log_rates.reshape(-1, self.phases, neurons) @ self.spectra[:, trials].mT).conj()
        fit = fft.irfft(matches, self.span, axis=0)[: self.lags].reshape(len(self.delays), -1).T
        rates = self.by_lag(self.splines @ np.exp(log_rate + variance / 2))
        return fit, self.recorded[trials] @ (self.window @ rates).reshape(-1, neurons).T

    def update_delays(self, fit: Array, expected: Array, sharpest: float = 0.0) -> float:
        """Weigh every delay of every trial, with the gain and `shift_sd` integrated out. Return the log evidence.

        `scores` has each trial's share of it. A peak whose sd is under `sharpest` steps of the grid is widened to that.
        """
        self.shape = gains.concentration(0.0)
        if self.gain_sd is not None:
            totals = (self.chances * expected).sum(axis=1)
            self.gain_sd.update(np.array([gains.log_likelihood(self.spikes, totals, sd) for sd in self.gain_sd.points]))
            self.shape = gains.concentration(self.gain_sd.weights @ self.gain_sd.points)
        shapes = self.shape + self.spikes
        fit = fit - shapes[:, None] * np.log1p(expected / self.shape)
        best = fit.max(axis=1)
        heights = best + gammaln(shapes) - gammaln(self.shape) - self.spikes * np.log(self.shape)
        peaks = fit.argmax(axis=1).clip(1, len(self.delays) - 2)[:, None]
        curvature = -np.diff(np.take_along_axis(fit, peaks + np.arange(-1, 2), axis=1), 2)
        likelihood = np.exp(np.maximum((fit - best[:, None]) / np.maximum(curvature * sharpest**2, 1), -200))
        marginal = likelihood @ self.delay_priors.T
        evidence = heights.sum() + self.shift_sd.update(np.log(marginal).sum(axis=0))
        self.scores = heights + np.log(marginal @ self.shift_sd.weights)
        likely = self.shift_sd.weights > 1e-12
        self.chances = likelihood * (self.shift_sd.weights[likely] / marginal[:, likely] @ self.delay_priors[likely])
        self.gains = shapes[:, None] / (self.shape + expected)
        return evidence

    def factors(self) -> dict[str, Factor]:
        model, step = self.model, 1 / self.phases
        edges = np.append(self.delays[::-1] - step / 2, self.delays[0] + step / 2)
        delay = QuantileFactor.of_histogram(edges, self.chances[:, ::-1])
        centre, gain = delay.mean.mean(), (self.chances * self.gains).sum(axis=1)
        # A shift is measured from the mean of all the delays, and so shares in the doubt about each of them.
        variance, trials = delay.sd**2, len(self.chances)
        widening = np.sqrt(1 - 2 / trials + variance.sum() / trials**2 / variance)[:, None]
        shift = (delay.mean - centre)[:, None] + widening * (delay.quantiles - delay.mean[:, None])
        factors: dict[str, Factor] = {"shift": QuantileFactor(shift)}
        if self.gain_sd is not None:
            square = (self.chances * self.gains**2).sum(axis=1) * (1 + 1 / (self.shape + self.spikes))
            shape = gain**2 / (square - gain**2)
            factors["gain"] = GammaFactor(shape=shape, rate=shape / gain * gain.mean())
            factors["gain_sd"] = QuantileFactor.of_histogram(self.gain_sd.edges, self.gain_sd.weights)
            factors["raw_gain"] = GammaFactor(shape=shape, rate=shape / gain)
        places = (np.arange(model.length) + 0.5 - centre + model.margin) / model.spacing
        template = gain.mean() * warps.spline(np.exp(self.log_rate + self.variance / 2).T, places)
        shape = 1 / np.expm1(warps.spline(self.variance.T, places))
        return factors | {
            "shift_sd": QuantileFactor.of_histogram(self.shift_sd.edges, self.shift_sd.weights),
            "delay": delay,
            "amplitude": PointFactor(mean=self.amplitude),
            "log_rate": NormalFactor(mean=self.log_rate.T, sd=self.variance.T**0.5),
            "template": GammaFactor(shape=shape, rate=shape / template),
        }


def smoothed(log_rate: Array, width: float) -> Array:
    return np.log(gaussian_filter1d(np.exp(log_rate), width, axis=0, mode="nearest"))


def solve_tridiagonal(diagonal: Array, beside: Array, right: Array) -> tuple[Array, Array, float]:
    """Solve one symmetric system for each column. Also give the inverses' diagonals, and the total log determinant."""
    size, count = diagonal.shape
    bands = np.array([diagonal.T.ravel(), np.outer(beside, np.arange(size) < size - 1).ravel()])
    forward = linalg.cholesky_banded(bands, lower=True)
    backward = linalg.cholesky_banded(bands[::-1, ::-1])[1, ::-1]
    solution = linalg.cho_solve_banded((forward, True), right.T.ravel())
    inverse = 1 / (forward[0] ** 2 + backward**2 - bands[0])
    return solution.reshape(count, size).T, inverse.reshape(count, size).T, 2 * np.log(forward[0]).sum()
