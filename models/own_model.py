"""The ladder on a NumPyro model of your own: a stable predictor judged by its absolute error."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import paclti


def model(signals, y):
    u = numpyro.sample("u", dist.Normal().expand([1, 1]).to_event(2))
    gains = numpyro.sample("gains", dist.Normal().expand([1, 2]).to_event(2))
    A, C = paclti.stable_predictor(u, max_pole=0.95)
    errors = y - paclti.one_step_predictions(A, gains, C, signals)
    numpyro.deterministic("loss", jnp.mean(jnp.abs(errors)))


y, x = paclti.running_example().simulate(200)
traces = paclti.sample_ladder(model, np.hstack([x, y]), y, inverse_temperature=10.0, chains=2)
found = paclti.renyi_divergence(traces, inverse_temperature=10.0)
print(f"{len(traces)} rungs; ln D2 = {found.log_d2:.2f} ± {found.log_d2_mcse:.2f}, KL = {found.kl:.2f}")
