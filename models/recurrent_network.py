"""A small recurrent network that forgets its start, whatever its weights. Give it a y of about unit size.

cert = paclti.certify_numpyro(recurrent_network, y, model_kwargs={"units": 2})
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

CONTRACTION = 0.9  # tanh has a slope of at most 1, so two states come closer by this factor in every row


def recurrent_network(y, units=2):
    free = numpyro.sample("recurrent", dist.Normal(0, 0.5).expand([units, units]))
    recurrent = CONTRACTION * free / jnp.sqrt(1 + jnp.sum(free**2))
    # Positive and ordered, because otherwise swapped or mirrored units would make many equal modes.
    reading = jnp.cumsum(numpyro.sample("reading", dist.LogNormal(-0.5, 0.7).expand([units])))
    bias = numpyro.sample("bias", dist.Normal(0, 0.5).expand([units]))
    readout = numpyro.sample("readout", dist.Normal(0, 1).expand([units]))
    level = numpyro.sample("level", dist.Normal(0, 1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))

    def step(state, value):
        state = jnp.tanh(recurrent @ state + reading * value + bias)
        return state, level + readout @ state

    _, mean = jax.lax.scan(step, jnp.zeros(units), y[:-1])
    numpyro.sample("obs", dist.Normal(mean, noise), obs=y[1:])
