"""What a fit says of one unit, and what should stop a reader from trusting it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcmckit.io.words import counted, listed
from mcmckit.models.encoding.scores import TOTAL
from mcmckit.models.encoding.simulation import Runaway
from mcmckit.models.encoding.spike_glm import SpikeGLM
from mcmckit.models.fits import model_of
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.text import number

SIMULATIONS = 10
LEVEL = 0.01
"""The time-rescaling check fails below this p-value."""
FEW_SPIKES = 50
MOST_NAMED = 6


class Findings:
    """A unit's filters, its held-out scores unless `folds` is 0, and its checks."""

    def __init__(self, posterior: Posterior, folds: int = 5, threads: int | None = None) -> None:
        self.posterior, self.model = posterior, model_of(posterior, SpikeGLM, "SpikeGLM")
        self.folds, self.spikes = folds, int(self.model.observed["counts"].sum())
        self.effects, self.rescaling = self.model.effects(posterior), self.model.time_rescaling(posterior)
        self.held_out = self.model.held_out(folds, threads) if folds else None
        self.runaways, rng = 0, np.random.default_rng(posterior.seed)
        for values in self.model.each(posterior.pooled(SIMULATIONS)):
            try:
                self.model.simulate(values, rng)
            except Runaway:
                self.runaways += 1

    def __str__(self) -> str:
        unit, detected = self.model.design.unit, self.effects.index[self.effects["detected"]]
        text = f"Unit {unit}: " + (
            f"an effect is detected for {listed(detected, MOST_NAMED)}." if len(detected) else "no effect is detected."
        )
        if self.held_out is None:
            return text
        bits, error = self.held_out.loc[TOTAL, ["alone", "alone_se"]]
        score = f"{number(bits)} bits per spike (SE {error:.2g})"
        if (shares := self.held_out["share"].drop(TOTAL).dropna().sort_values(ascending=False)).empty:
            return f"{text} The model predicts held-out spikes no better than a constant rate does: {score}."
        parts = listed((f"{name} {share:.0%}" for name, share in shares.items()), MOST_NAMED)
        return f"{text} The model predicts held-out spikes better than a constant rate, by {score}. Shares: {parts}."

    def problems(self) -> list[str]:
        """Each doubt about the model, in plain words."""
        found = []
        if self.spikes < FEW_SPIKES:
            found.append(f"With only {self.spikes} spikes, the filters come mostly from their prior.")
        if self.rescaling.p < LEVEL:
            remedy = "An input may be missing, or a filter too short."
            if self.model.family == "poisson" and self.model.design.counts.max() == 1:
                remedy = 'No bin has two spikes, so try the family "bernoulli".'
            found.append(
                f"The intervals between spikes fail the time-rescaling check (distance {self.rescaling.distance:.2g}, "
                f"p = {self.rescaling.p:.1g}), so the bands may be too narrow. {remedy}"
            )
        if (short := self.effects.index[self.effects["cut_short"]]).size:
            found.append(
                f"These filters have not returned to zero by their last lag: {listed(short, MOST_NAMED)}. Lengthen "
                "them. In the history or the coupling, that can also be a slow change of rate that no input or drift "
                "explains."
            )
        if self.runaways:
            found.append(
                f"{self.runaways} of {SIMULATIONS} simulations ran away. The model can predict the next bin, but "
                "is unstable when it feeds on its own spikes."
            )
        return found

    def row(self) -> dict[str, Any]:
        """The unit's line in a table of all the units."""
        bits, error = [np.nan] * 2 if self.held_out is None else self.held_out.loc[TOTAL, ["alone", "alone_se"]]
        return {
            "spikes": self.spikes,
            "bits_per_spike": bits,
            "se": error,
            "filters_detected": int(self.effects["detected"].sum()),
            "rescaling_p": self.rescaling.p,
            "runaways": self.runaways,
            "warnings": len(self.problems() + self.posterior.problems()),
        }


def summary(units: Mapping[str, Findings]) -> pd.DataFrame:
    """One row per unit."""
    return pd.DataFrame.from_dict({name: one.row() for name, one in units.items()}, orient="index").rename_axis("unit")


def tally(units: Mapping[str, Findings]) -> str:
    """The finding for several units, in a sentence or two."""
    effects = pd.concat({name: one.effects for name, one in units.items()})
    coupled = effects["kind"] == "coupling"
    counts = effects["detected"][~coupled].groupby(level="filter", sort=False).sum()
    parts = listed((f"{name} in {counted(count, 'unit')}" for name, count in counts.items()), MOST_NAMED)
    sentences = [f"Of {len(units)} units, an effect is detected for {parts}."] if len(counts) else []
    if coupled.any():
        sentences.append(
            f"Coupling is detected in {effects['detected'][coupled].sum():,} of {coupled.sum():,} directed pairs, of "
            f"which chance would give up to {0.05 * coupled.sum():.1f}."
        )
    return " ".join(sentences)
