"""Models with a latent for each row, in the ways that people write them, and independent routes to their likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import stats

STEP, NOISE = 0.3, 0.5
SCALES = {"q": STEP, "r": NOISE}
MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])


def scales():
    return numpyro.sample("q", dist.HalfNormal(1)), numpyro.sample("r", dist.HalfNormal(1))


def innovations(rows, name="steps"):
    with numpyro.plate(f"{name}_time", rows):
        return numpyro.sample(name, dist.Normal(0, 1))


def as_a_walk(y):
    q, r = scales()
    numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.GaussianRandomWalk(q, len(y))), r), obs=y)


def as_a_sum(y):
    q, r = scales()
    numpyro.sample("y", dist.Normal(numpyro.deterministic("level", q * jnp.cumsum(innovations(len(y)))), r), obs=y)


def as_a_scan(y):
    q, r = scales()

    def step(level, reading):
        level = numpyro.sample("level", dist.Normal(level, q))
        numpyro.sample("y", dist.Normal(level, r), obs=reading)
        return level, None

    scan(step, 0.0, y)


def under_condition(y):
    q, r = scales()

    def step(carry, _):
        level, _ = carry
        with handlers.reparam(config={"level": LocScaleReparam(0)}):
            level = numpyro.sample("level", dist.Normal(0.9 * level, q))
        return (level, numpyro.sample("y", dist.Normal(level, r))), None

    with handlers.condition(data={"y": y}):
        scan(step, (0.0, 0.0), jnp.arange(len(y)))


def trend_and_season(y):
    q, r = scales()

    def step(carry, t):
        level, slope, season = carry
        now = numpyro.sample("season", dist.Normal(-season.sum(), q / 3))
        level = numpyro.sample("level", dist.Normal(level + slope, q))
        slope = numpyro.sample("slope", dist.Normal(slope, q / 10))
        numpyro.sample("y", dist.Normal(level + now, r), obs=y[t])
        return (level, slope, jnp.append(now, season[:-1])), None

    scan(step, (1.0, 0.1, jnp.array([0.5, -0.2, 0.1])), jnp.arange(len(y)))


def two_sums(y):
    q, r = scales()
    slope = jnp.cumsum(q / 10 * innovations(len(y) - 1, "bends"))
    level = jnp.concatenate([jnp.ones(1), 1 + jnp.cumsum(slope + q * innovations(len(y) - 1))])
    numpyro.sample("y", dist.Normal(level, r).to_event(1), obs=y)


def from_a_stationary_start(y):
    q, r = scales()
    steps = q * innovations(len(y))
    first = steps[0] / np.sqrt(1 - 0.8**2)
    later = jax.lax.scan(lambda state, step: (0.8 * state + step,) * 2, first, steps[1:])[1]
    numpyro.sample("y", dist.Normal(jnp.append(first, later), r), obs=y)


def with_a_wide_first_step(y):
    q, r = scales()
    numpyro.sample("y", dist.Normal(jnp.cumsum((q * innovations(len(y))).at[0].multiply(10)), r), obs=y)


def padded_in_front(y):
    q, r = scales()
    numpyro.sample("y", dist.Normal(jnp.pad(jnp.cumsum(q * innovations(len(y) - 1)), (1, 0)), r), obs=y)


def moving_average(y):
    q, r = scales()
    steps = q * innovations(len(y) + 2)
    numpyro.sample("y", dist.Normal(steps[2:] + 0.5 * steps[1:-1] - 0.3 * steps[:-2], r), obs=y)


def indexed_in_a_loop(y):
    q, r = scales()
    steps = innovations(len(y))
    level = jax.lax.scan(lambda state, t: (0.7 * state + q * steps[t],) * 2, 0.0, jnp.arange(len(y)))[1]
    numpyro.sample("y", dist.Normal(level[np.arange(len(y))], r), obs=y)


def drifting_slope(y):
    q, r = scales()
    slopes = numpyro.sample("slopes", dist.GaussianRandomWalk(q, len(y)).expand([2]))
    design = jnp.stack([jnp.ones(len(y)), jnp.sin(jnp.arange(len(y)))], axis=1)
    numpyro.sample("y", dist.Normal((slopes.T * design).sum(axis=1), r), obs=y)


def state_space(y):
    q, r = scales()
    A, C = jnp.array([[0.9, 0.2], [-0.1, 0.7]]), jnp.array([[1.0, 0.0], [0.5, 1.0]])
    states = numpyro.sample("states", dist.GaussianStateSpace(len(y), A, q**2 * jnp.array([[1, 0.3], [0.3, 1]])))
    numpyro.sample("y", dist.MultivariateNormal(states @ C.T, r**2 * jnp.array([[1, -0.4], [-0.4, 2]])), obs=y)


def two_sensors(y):
    q, r = scales()
    level = numpyro.sample("level", dist.GaussianRandomWalk(q, len(y)))
    numpyro.sample("near", dist.Normal(level, r), obs=y[:, 0])
    numpyro.sample("far", dist.Normal(2 * level, 1.0), obs=y[:, 1])


def six_series(y):
    q, r = scales()
    level = numpyro.sample("level", dist.GaussianRandomWalk(q, len(y)))
    numpyro.sample("y", dist.Normal(level[:, None] * jnp.arange(1, 7), r), obs=y)


ONE_OUTPUT = [
    *(as_a_walk, as_a_sum, as_a_scan, under_condition, trend_and_season, two_sums, from_a_stationary_start),
    *(with_a_wide_first_step, padded_in_front, moving_average, indexed_in_a_loop, drifting_slope),
]
GAUSSIAN = {**dict.fromkeys(ONE_OUTPUT, ()), state_space: (2,), two_sensors: (2,), six_series: (6,)}


def likelihood(model, y, values):
    """The log density of what the model observes."""
    sites = log_density(model, (jnp.asarray(y),), {}, values)[1]
    observed = [site for site in sites.values() if site["type"] == "sample" and site["is_observed"]]
    return sum(site["fn"].log_prob(site["value"]).sum() for site in observed)


def dense(model, y):
    """A linear Gaussian model's log likelihood at `SCALES`, and its latents' mean and covariance, flat by name.

    The joint log density as NumPyro gives it is quadratic in the latents, so Laplace's formula is exact.
    """
    y = jnp.asarray(y)
    sites = handlers.trace(handlers.seed(handlers.substitute(model, SCALES), 0)).get_trace(y)
    latent = {
        name: 0 * site["value"]
        for name, site in sites.items()
        if site["type"] == "sample" and not site["is_observed"] and name not in SCALES
    }
    zeros, unravel = jax.flatten_util.ravel_pytree(latent)

    def joint(flat):
        return log_density(model, (y,), {}, SCALES | unravel(flat))[0]

    height, slope, bend = jax.jit(lambda at: (joint(at), jax.grad(joint)(at), jax.hessian(joint)(at)))(zeros)
    covariance = np.linalg.inv(-np.array(bend))
    mean = covariance @ slope
    volume = np.linalg.slogdet(2 * np.pi * covariance)[1]
    prior = stats.halfnorm.logpdf([STEP, NOISE]).sum()
    return float(height + slope @ mean / 2 + volume / 2 - prior), unravel(mean), unravel(np.diag(covariance) ** 0.5)


def forward(moves, first, chances):
    """The log likelihood of a finite chain that starts one move before the first row of `chances[row, state]`."""
    belief, total = first, 0.0
    for each in chances:
        belief = belief @ moves * each
        total, belief = total + np.log(belief.sum()), belief / belief.sum()
    return total


def on_a_grid(pole, scale, chances, reach=6):
    """Likewise for an autoregression that starts at 0."""
    grid = np.linspace(-reach, reach, 801)
    moves = stats.norm.pdf(grid, pole * grid[:, None], scale)
    return forward(moves / moves.sum(axis=1, keepdims=True), np.eye(801)[400], chances(grid))
