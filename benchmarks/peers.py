"""What people write today: free matrices under NumPyro's default NUTS. Run by speed.py."""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import NUTS, init_to_uniform

from paclti.inference.diagnostics import effective_size, r_hat

CHAINS, WARMUP, DRAWS = 2, 300, 300


def matrices(order):
    shapes = {"A": (order, order), "B": (order,), "K": (order,), "C": (order,)}
    return [numpyro.sample(name, dist.Normal().expand(shape).to_event()) for name, shape in shapes.items()]


def plain(order, y, x, temperature):
    A, B, K, C = matrices(order)
    predicted = jax.lax.scan(lambda s, row: (A @ s + B * row[0] + K * row[1], C @ s), jnp.zeros(order), (x, y))[1]
    loss = numpyro.deterministic("loss", jnp.mean((y - predicted)[50:] ** 2))
    numpyro.deterministic("impulse", jnp.array([C @ B, C @ K, C @ A @ B, C @ A @ K]))
    numpyro.factor("gibbs", -temperature * loss)


def kalman(order, y, x, temperature):
    from dynamax.linear_gaussian_ssm import inference

    (A, B, spread, C), y, x = matrices(order), jnp.asarray(y), jnp.asarray(x)
    noise = numpyro.sample("noise", dist.LogNormal(-3, 2))
    parameters = inference.make_lgssm_params(
        jnp.zeros(order), jnp.eye(order), A, jnp.diag(spread**2), C[None], noise**2 * jnp.eye(1),
        dynamics_input_weights=B[:, None], emissions_input_weights=jnp.zeros((1, 1)),
    )  # fmt: skip
    loss = numpyro.deterministic("loss", -inference.lgssm_filter(parameters, y[:, None], x[:, None]).marginal_loglik)
    numpyro.deterministic("impulse", jnp.array([C @ B, C @ A @ B]))
    numpyro.factor("kalman", -loss)


def run(model, order, y, x, noise_variance, seed, deadline):
    """The least ESS and the largest R-hat. A run that passes `deadline` stops, and says how far it came."""
    arguments = (order, (y - y.mean()) / y.std(), (x - x.mean()) / x.std(), len(y) * y.var() / (2 * noise_variance))
    chains, iterations = [], itertools.count(1)
    with jax.enable_x64(True):
        # MCMC.run cannot be stopped part-way, so the loop over its kernel is written out.
        kernel = NUTS(model, init_strategy=init_to_uniform(radius=0.1))
        step = jax.jit(lambda state: kernel.sample(state, arguments, {}))
        values = jax.jit(lambda z: kernel.postprocess_fn(arguments, {})(z))
        for key in jax.random.split(jax.random.key(seed), CHAINS):
            state, draws = kernel.init(key, WARMUP, None, arguments, {}), []
            for index in range(WARMUP + DRAWS):
                state, done = jax.block_until_ready(step(state)), next(iterations)
                if index >= WARMUP:
                    drawn = values(state.z)
                    draws.append(np.append(drawn["loss"], drawn["impulse"]))
                if time.perf_counter() > deadline:
                    return {"ess": CHAINS * DRAWS, "share_done": done / (CHAINS * (WARMUP + DRAWS))}
            chains.append(draws)
    series = np.moveaxis(chains, -1, 0)
    return {"ess": min(map(effective_size, series)), "r_hat": max(map(r_hat, series))}
