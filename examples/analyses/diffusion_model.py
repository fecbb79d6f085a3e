"""What changes when a person is told to be fast: the caution, the evidence, or the rest of the response time?

    python examples/analyses/diffusion_model.py rr98.csv [FOLDER]

docs/analyses/diffusion-model.md says where the table is published, and discusses the result.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot

import mcmckit as mk

FORMULAS = [
    "choice_time(response, rt) ~ 0 + C(brightness) + C(brightness):instruction",
    "boundary ~ instruction",
    "delay ~ instruction",
]
INSTRUCTIONS = ["accuracy", "speed"]


def read(path, subject):
    """One person's trials, outliers and all, with the 33 strengths in five bins."""
    table = mk.read_table(path).rename(columns={"id": "subject"})
    table = table[table["subject"] == subject]
    return table.assign(
        brightness=np.digitize(table["strength"], [11, 14, 17, 20]) + 1,
        correct=table["response"] == table["source"],
        outlier=table["outlier"].isin([1, "TRUE"]),
    )


def changes(post):
    """Each measure under the two instructions, and speed minus accuracy with its 95% HDI."""
    cells = {"instruction": INSTRUCTIONS * 2, "brightness": [1, 1, 5, 5]}
    names = [name for name in ("boundary", "delay", "delay_range", "contaminants") if f"{name}_Intercept" in post]
    measures = {name: mk.predict(post, cells, parameter=name)[..., :2] for name in names}
    drift = mk.predict(post, cells, parameter="drift")
    measures["drift, lightest - darkest"] = drift[..., 2:] - drift[..., :2]
    rows = {}
    for name, draws in measures.items():
        change = draws[..., 1] - draws[..., 0]
        rows[name] = [*draws.mean(axis=(0, 1)), change.mean(), *mk.hdi(change)]
    return pd.DataFrame(rows, [*INSTRUCTIONS, "change", "hdi_low", "hdi_high"]).T


def main(path, out, subject="jf", draws=800):
    trials = read(path, subject)
    columns = {"trials": ("rt", "size"), "median_rt": ("rt", "median"), "correct": ("correct", "mean")}
    print(trials.groupby("instruction").agg(**columns).round(2))
    models = {
        "All trials, with a varying delay and contaminants": ("{} ~ instruction", trials),
        "Trials from 0.2 to 2.5 s, with neither": ("{} = 0", trials[~trials["outlier"]]),
    }
    fits = []
    for name, (formula, table) in models.items():
        model = mk.Regression(
            [*FORMULAS, *map(formula.format, ["delay_range", "contaminants"])], table, family="wiener"
        )
        fits.append(mk.sample(model, warmup=300, draws=draws, seed=1))
        print(f"\n{name}\n{changes(fits[-1]).round(3)}")
        for misfit in mk.misfits(fits[-1]):
            print(misfit)
    full, plain = (mk.loo(post).pointwise for post in fits)
    gain = full[~trials["outlier"].to_numpy()] - plain
    print(f"\nOn the trials that both have, the first is ahead in LOO by {gain.sum():.0f}", end=" ")
    print(f"(SE {gain.std() * np.sqrt(len(gain)):.0f}).")

    out.mkdir(parents=True, exist_ok=True)
    figure, ax = pyplot.subplots(figsize=(9, 4), layout="constrained")
    mk.plot_quantile_probability(fits[0], ["instruction", "brightness"], ax)
    figure.savefig(out / "analysis_diffusion_model.png", dpi=90)
    return fits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the rr98 table of rtdists, as CSV")
    parser.add_argument("out", type=Path, nargs="?", default="diffusion-model", help="the folder for the picture")
    parser.add_argument("--subject", default="jf", choices=["jf", "kr", "nh"])
    main(**vars(parser.parse_args()))
