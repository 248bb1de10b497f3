"""A level that wanders, seen through noise. The Kalman filter sums the level out, so no site grows with the record.

cert = paclti.certify_numpyro(local_level, y)
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def local_level(y):
    size = jnp.diff(y).std()
    drift = numpyro.sample("drift", dist.HalfNormal(size))
    noise = numpyro.sample("noise", dist.HalfNormal(size))

    def step(belief, reading):
        level, variance = belief
        variance = variance + drift**2
        spread = variance + noise**2
        gain = variance / spread
        return (level + gain * (reading - level), (1 - gain) * variance), (level, spread)

    _, (mean, spread) = jax.lax.scan(step, (y[0], noise**2), y[1:])
    numpyro.sample("obs", dist.Normal(mean, jnp.sqrt(spread)), obs=y[1:])
