"""The analyses of Coventry and Bartlett's tutorial, "Practical Bayesian Inference in Neuroscience".

    python examples/tutorial.py FOLDER [OUT]

FOLDER holds depthData.csv (rat inferior colliculus) and beta_power.csv (simulated deep brain stimulation),
from the tutorial's repository. The figure and the reports go to OUT.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import mcmckit as mk

folder, out = Path(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else "tutorial-results")
out.mkdir(exist_ok=True)
units, power = mk.read_table(folder / "depthData.csv"), mk.read_table(folder / "beta_power.csv")
figure, axes = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
COLUMNS = ["mean", "hdi_low", "hdi_high", "r_hat"]

print("Firing rate against modulation depth, at Age 2")
rows = units[units["Age"] == 2]
regression = mk.sample(mk.Regression("log(TotMean + 0.01) ~ ModDepth", rows), seed=1)
print(regression.summary()[COLUMNS].round(3))
print(mk.decide(regression, "ModDepth", rope=(-0.005, 0.005)).round(3))
mk.plot_fit(regression, ax=axes[0, 0])
mk.plot_predictive(regression, ax=axes[0, 1])
mk.write_report(regression, out / "regression.html", sensitivity=mk.sensitivity(regression))

print("\nIs the logarithm worth it? Both are scored on the scale of the firing rate")
ranking = mk.compare({"log": regression, "raw": mk.sample(mk.Regression("TotMean ~ ModDepth", rows), seed=1)})
print(ranking.round(2))
mk.plot_compare(ranking, axes[0, 2])

print("\nThe two ages, allowing for depth")
ancova = mk.sample(mk.Anova("log(TotMean + 0.01) ~ C(Age) + ModDepth", units), seed=1)
ages = mk.contrast(ancova, "C(Age)", 1, 2)
print(ages.summary()[COLUMNS].round(3))
mk.plot_posterior(ages, "effect_size", axes[1, 0], rope=(-0.1, 0.1))
mk.write_report(ancova, out / "ancova.html")

print("\nBeta power with and without stimulation")
groups = mk.sample(mk.GroupComparison(power, value="power", by="group"), seed=1)
print(groups.summary(["difference", "effect_size"])[COLUMNS].round(3))
mk.write_report(groups, out / "groups.html", rope={"effect_size": (-0.1, 0.1)})

print("\nAs the sample grows, the posterior settles on a size, while the p-value only keeps falling")
growth = {}
for size in [5, 10, 25, 50, 100, 250]:
    part = power.groupby("group").head(size)
    estimate = mk.sample(mk.GroupComparison(part, value="power", by="group"), seed=1).summary("difference").iloc[0]
    test = stats.ttest_ind(*(values for _, values in part.groupby("group")["power"]), equal_var=False)
    growth[size] = [*estimate[COLUMNS[:3]], np.log10(test.pvalue)]
growth = pd.DataFrame(growth, [*COLUMNS[:3], "log10 p"]).T
print(growth.round(3))
axes[1, 1].fill_between(growth.index, growth["hdi_low"], growth["hdi_high"], alpha=0.3)
axes[1, 1].semilogx(growth["mean"], "o-")
axes[1, 1].set(xlabel="values in each group", ylabel="difference, with its 95% HDI")
axes[1, 2].semilogx(growth["log10 p"], "o-")
axes[1, 2].set(xlabel="values in each group", ylabel="log10 p of Welch's t test")
figure.savefig(out / "tutorial.png", dpi=110)
