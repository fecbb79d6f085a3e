# %% [markdown]
# # The Kalman filter
#
# A camera tracks a mouse along a corridor. Its readings are noisy, and for a while the mouse is out of sight. Where
# was it, and how fast did it run? This is the forward-backward lesson again, with a continuous state. If the dynamics
# are linear and the noise is Gaussian, every belief is Gaussian too. So a mean and a covariance are all that we carry.
#
#     state[t] = transition @ state[t - 1] + noise        the state is (position, velocity)
#     y[t] = loading @ state[t] + noise                   the camera sees only the position

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import mcmckit as mk

FRAMES, WIDTH, SD, KICK = 100, 0.1, 3.0, 4.0
transition, loading = np.array([[1, WIDTH], [0, 0.95]]), np.array([1.0, 0])
state_covariance, initial_covariance = np.diag([0, KICK**2]), np.diag([100.0, 100.0])

rng = np.random.default_rng(1)
states = np.empty((FRAMES, 2))
states[0] = rng.normal(0, 10, 2)
for t in range(1, FRAMES):
    states[t] = transition @ states[t - 1] + [0, rng.normal(0, KICK)]
y = rng.normal(states @ loading, SD)
y[45:65] = np.nan

# %% [markdown]
# Forward, there are two steps. **Predict**: move the belief by the dynamics, which widens it. **Update**: move the mean
# towards the reading by the gain, which is large if the belief is vague and the camera is good. The velocity is never
# seen, and is learnt only because it covaries with the position. A missing reading just has no update.
#
# Each reading has a Gaussian prediction from those before it. Their densities multiply up to the likelihood.

# %%
predicted, filtered, log_likelihood = [], [], 0.0
mean, covariance = np.zeros(2), initial_covariance
for reading in y:
    predicted.append((mean, covariance))
    if not np.isnan(reading):
        surprise = reading - loading @ mean
        spread = loading @ covariance @ loading + SD**2
        gain = covariance @ loading / spread
        mean = mean + gain * surprise
        covariance = covariance - np.outer(gain, gain) * spread
        log_likelihood += stats.norm.logpdf(surprise, scale=np.sqrt(spread))
    filtered.append((mean, covariance))
    mean = transition @ mean
    covariance = transition @ covariance @ transition.T + state_covariance

# %% [markdown]
# Backward (the smoother of Rauch, Tung and Striebel): the later data have moved the next state away from its
# prediction. Regress this state on that one, and move it in proportion.

# %%
smoothed = filtered.copy()
for t in reversed(range(FRAMES - 1)):
    mean, covariance = filtered[t]
    expected_mean, expected_covariance = predicted[t + 1]
    next_mean, next_covariance = smoothed[t + 1]
    slope = np.linalg.solve(expected_covariance, transition @ covariance).T
    smoothed[t] = (
        mean + slope @ (next_mean - expected_mean),
        covariance + slope @ (next_covariance - expected_covariance) @ slope.T,
    )

# %% [markdown]
# Two checks. The first writes all the readings as one Gaussian vector, at a cost that grows as the cube of their
# number. The second is `mk.LinearGaussian`, whose backward pass inverts no matrix and gives the gradients as well.

# %%
seen = ~np.isnan(y)
by_shock = np.linalg.inv(np.eye(2 * FRAMES) - np.kron(np.eye(FRAMES, k=-1), transition))[::2][seen]
shock_variances = np.r_[np.diag(initial_covariance), np.tile(np.diag(state_covariance), FRAMES - 1)]
joint = (by_shock * shock_variances) @ by_shock.T + SD**2 * np.eye(seen.sum())
assert np.isclose(log_likelihood, stats.multivariate_normal(cov=joint).logpdf(y[seen]))

known = {"transition": transition, "loading": loading, "initial_covariance": initial_covariance}
system = mk.LinearGaussian(**known, state_covariance=state_covariance, sd=SD)
assert np.isclose(system.log_density(y).value, log_likelihood)
for plain, tuned in [(filtered, system.filter(y)), (smoothed, system.smooth(y))]:
    assert np.allclose([mean for mean, _ in plain], tuned.mean)
    assert np.allclose([covariance for _, covariance in plain], tuned.covariance)

figure, panels = plt.subplots(2, 1, figsize=(8, 7), sharex=True, layout="constrained")
times = WIDTH * np.arange(FRAMES)
for k, (panel, label) in enumerate(zip(panels, ["position (cm)", "velocity (cm/s)"])):
    for beliefs, name in [(filtered, "given the past (filter)"), (smoothed, "given all the data (smoother)")]:
        centre, sd = np.array([(mean[k], np.sqrt(covariance[k, k])) for mean, covariance in beliefs]).T
        panel.plot(times, centre, label=f"{name}, ± 2 sd")
        panel.fill_between(times, centre - 2 * sd, centre + 2 * sd, alpha=0.2)
    panel.plot(times, states[:, k], "k--", label="truth")
    panel.set(ylabel=label)
panels[0].plot(times, y, "k.", label="readings")
panels[0].legend()
panels[1].set(xlabel="time (s)")

# %% [markdown]
# In the gap the filter can only coast, and its doubt grows until the mouse is seen again. The smoother knows both ends
# of the gap. With the 200 hidden numbers integrated out, NUTS has only the two noise levels left to sample.

# %%
g = mk.Graph()
kick, sd = g.param("kick", mk.HalfNormal(sd=10)), g.param("sd", mk.HalfNormal(sd=10))
g.observe("y", mk.LinearGaussian(**known, state_covariance=[0, kick**2], sd=sd), y)
print(mk.sample(g, seed=1).summary())

# %% [markdown]
# The plain update subtracts one variance from another. If the first state is very vague, with a variance of 1e20 say,
# rounding leaves nothing of the difference. `latent/augmented_filter.py` shows how the library avoids that.

# %%
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Where is the filter least sure of the position, after the first frame? Where is the smoother?
# 2. How could you check the model without knowing the true states? Look at the errors of its predictions.

# %% [markdown]
# ## Answers
#
# **1.** The filter is least sure in the gap's last frame. The smoother is least sure in the middle of the gap, which
# is farthest from any reading.

# %%
worst = [1 + np.argmax([covariance[0, 0] for _, covariance in beliefs[1:]]) for beliefs in (filtered, smoothed)]
assert worst[0] == 64 and worst[1] in (54, 55)

# %% [markdown]
# **2.** If the model is right, each surprise divided by its predicted sd is an independent standard normal. So the
# sum of their squares is chi-squared.

# %%
forecasts = np.array([(loading @ mean, loading @ covariance @ loading + SD**2) for mean, covariance in predicted])
squares = ((y - forecasts[:, 0]) ** 2 / forecasts[:, 1])[seen]
assert 1e-4 < stats.chi2.cdf(squares.sum(), len(squares)) < 1 - 1e-4
