"""Seven posteriors from posteriordb, as graphs. Each function takes that posterior's data."""

import gzip
import json
from pathlib import Path

import numpy as np

import mcmckit as mk


def read(folder, name):
    """The data, with lists as arrays, and the reference summaries."""
    content = json.loads(gzip.decompress((Path(folder) / "posteriordb" / f"{name}.json.gz").read_bytes()))
    return {key: np.array(v) if isinstance(v, list) else v for key, v in content["data"].items()}, content["reference"]


def eight_schools(data):
    g = mk.Graph()
    z = g.param("z", mk.Normal(mean=0, sd=1), shape=data["J"])
    mu = g.param("mu", mk.Normal(mean=0, sd=5))
    tau = g.param("tau", mk.HalfCauchy(scale=5))
    g.observe("y", mk.Normal(mean=g.derive("theta", mu + tau * z), sd=data["sigma"]), data["y"])
    return g


def kidiq(data):
    g = mk.Graph()
    school, iq = data["mom_hs"], data["mom_iq"]
    beta = g.param("beta", mk.Flat(), shape=4)
    sigma = g.param("sigma", mk.HalfCauchy(scale=2.5))
    mean = beta[0] + beta[1] * school + beta[2] * iq + beta[3] * school * iq
    g.observe("kid_score", mk.Normal(mean=mean, sd=sigma), data["kid_score"])
    return g


def diamonds(data):
    g = mk.Graph()
    centred = data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)
    b = g.param("b", mk.Normal(mean=0, sd=1), shape=centred.shape[1])
    intercept = g.param("Intercept", mk.StudentT(df=3, loc=8, scale=10))
    sigma = g.param("sigma", mk.HalfStudentT(df=3, scale=10))
    g.observe("Y", mk.Normal(mean=intercept + centred @ b, sd=sigma), data["Y"])
    return g


def kilpisjarvi_mod(data):
    g = mk.Graph()
    alpha = g.param("alpha", mk.Normal(mean=data["pmualpha"], sd=data["psalpha"]))
    beta = g.param("beta", mk.Normal(mean=data["pmubeta"], sd=data["psbeta"]))
    sigma = g.param("sigma", mk.Flat(lower=0))
    g.observe("y", mk.Normal(mean=alpha + beta * data["x"], sd=sigma), data["y"])
    return g


def arK(data):
    g = mk.Graph()
    y, order = data["y"], data["K"]
    lagged = np.column_stack([y[order - lag : -lag] for lag in range(1, order + 1)])
    alpha = g.param("alpha", mk.Normal(mean=0, sd=10))
    beta = g.param("beta", mk.Normal(mean=0, sd=10), shape=order)
    sigma = g.param("sigma", mk.HalfCauchy(scale=2.5))
    g.observe("y", mk.Normal(mean=alpha + lagged @ beta, sd=sigma), y[order:])
    return g


def garch(data):
    g = mk.Graph()
    y, first = data["y"], data["sigma1"] ** 2
    mu = g.param("mu", mk.Flat())
    alpha0 = g.param("alpha0", mk.Flat(lower=0))
    alpha1 = g.param("alpha1", mk.Flat(lower=0, upper=1))
    beta1 = g.param("beta1", mk.Flat(lower=0, upper=1 - alpha1))
    later = mk.recurrence(beta1, alpha0 + alpha1 * (y[:-1] - mu) ** 2, initial=first)
    g.observe("y", mk.Normal(mean=mu, sd=mk.sqrt(mk.concatenate([first, later]))), y)
    return g


def low_dim_gauss_mix(data, labels=False):
    """With `labels`, each point has a discrete unknown that says which component it came from."""
    g = mk.Graph()
    mu = g.param("mu", mk.Ordered(distribution=mk.Normal(mean=0, sd=2)), shape=2)
    sigma = g.param("sigma", mk.HalfNormal(sd=2), shape=2)
    theta = g.param("theta", mk.Beta(alpha=5, beta=5))
    if labels:
        label = g.param("label", mk.Bernoulli(p=1 - theta), shape=len(data["y"]))
        g.observe("y", mk.Normal(mean=mu[label], sd=sigma[label]), data["y"])
    else:
        components = [mk.Normal(mean=mu[k], sd=sigma[k]) for k in range(2)]
        g.observe("y", mk.Mixture(weights=[theta, 1 - theta], components=components), data["y"])
    return g


MODELS = {f.__name__: f for f in (eight_schools, kidiq, diamonds, kilpisjarvi_mod, arK, garch, low_dim_gauss_mix)}
