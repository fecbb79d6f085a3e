# %% [markdown]
# # Gibbs sampling
#
# The joint posterior may be hard while each parameter, given all the others, is easy. Gibbs sampling draws each
# in turn from that full conditional. Nothing is rejected, and nothing needs tuning.

# %%
import matplotlib.pyplot as plt
import numpy as np

import mcmckit as mk
from mcmckit.interface.conditionals import Nested

y = [4.1, 5.6, 3.2, 6.0, 4.8, 5.1]
model = mk.NormalUnknownVariance(y, prior_mean=0, prior_count=0.01, prior_shape=2, prior_scale=1)
print(mk.Gibbs().explain(model))

# %% [markdown]
# The model's conditionals are a state, here (variance, mean), and a step for each part of it. Each step moves
# along one axis, so the path is a staircase.

# %%
rng = np.random.default_rng(1)
state, steps = model.conditionals().start(Nested({}, mk.NUTS()), rng, {"mean": 1.0, "variance": 6.0})
path = [state.copy()]
for _ in range(5000):
    for step in steps:
        step.step(rng)
        path.append(state.copy())
variance, mean = np.array(path).T

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(mean[100:], variance[100:], ".", color="lightgrey", markersize=2)
left.plot(mean[:16], variance[:16], "o-")
left.set(xlabel="mean", ylabel="variance", yscale="log", title="the first eight sweeps")

for draws, exact in zip([variance[100::2], mean[100::2]], model.exact_posterior().values()):
    below = draws < exact.ppf(0.25)
    assert abs(below.mean() - 0.25) < 4.2 * mk.mcse(below)

# %% [markdown]
# Steps along the axes are short when two parameters are correlated. For a normal pair with correlation ρ,
# successive draws correlate by exactly ρ². So mcmckit draws jointly normal parameters together. To see the
# trouble, we must write the sweep ourselves.

# %%
rho, pair = 0.98, np.zeros((20_000, 2))
for sweep in range(1, len(pair)):
    pair[sweep, 0] = rng.normal(rho * pair[sweep - 1, 1], np.sqrt(1 - rho**2))
    pair[sweep, 1] = rng.normal(rho * pair[sweep, 0], np.sqrt(1 - rho**2))
right.plot(*pair.T, ".", color="lightgrey", markersize=2)
right.plot(pair[1:30, 0].repeat(2), pair[:30, 1].repeat(2)[1:-1])
right.set(xlabel="first", ylabel="second", title=f"30 sweeps at a correlation of {rho}")

lag_one = np.corrcoef(pair[1:, 0], pair[:-1, 0])[0, 1]
assert abs(lag_one - rho**2) < 4 * np.sqrt((1 - rho**4) / len(pair))
print(f"20,000 sweeps are worth {mk.ess(pair[:, 0]):.0f} draws")
plt.show()
