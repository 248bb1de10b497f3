"""A level that wanders, seen through noise. The level is summed out by Kalman's filter.

cert = paclti.certify_numpyro(local_level, y)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def local_level(y):
    size = jnp.diff(y).std()
    drift = numpyro.sample("drift", dist.HalfNormal(size))
    noise = numpyro.sample("noise", dist.HalfNormal(size))
    start = numpyro.sample("start", dist.Normal(y[0], size))
    level = start + numpyro.sample("level", dist.GaussianRandomWalk(drift, len(y) - 1))
    numpyro.sample("obs", dist.Normal(level, noise), obs=y[1:])
