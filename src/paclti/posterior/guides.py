"""Training NumPyro's autoguides on a flat potential, and drawing from them with their density."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value
from scipy import stats

from paclti.posterior.modes import Frame

BALL = 0.999
STEPS = 1500
_PAIRS = 4

# From positions (particle, dimension), their log density under the guide, and data: a loss in nats.
Objective = Callable[[jax.Array, jax.Array, Any], jax.Array]


class Trained(NamedTuple):
    positions: Any
    log_density: Any
    losses: Any  # of the last objective, step by step


def ball_noise(rng: np.random.Generator, count: int, dimension: int) -> np.ndarray:
    """Standard normal draws within their 99.9% ball. Cutting the tails keeps D̄₂ finite."""
    directions = rng.standard_normal((count, dimension))
    radii = np.sqrt(stats.chi2.ppf(BALL * rng.random(count), dimension))
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


def _guide(kind: str, dimension: int) -> Any:
    def model() -> None:
        numpyro.sample("w", dist.Normal().expand([dimension]).to_event(1))

    at_zero = init_to_value(values={"w": jnp.zeros(dimension)})
    if kind == "flow":
        return autoguide.AutoIAFNormal(model, init_loc_fn=at_zero, num_flows=2, hidden_dims=[2 * dimension] * 2)
    gaussian = autoguide.AutoDiagonalNormal if kind == "diagonal" else autoguide.AutoMultivariateNormal
    return gaussian(model, init_loc_fn=at_zero, init_scale=1.0)


def train(kind: str, objectives: list[Objective], frame: Frame, key: jax.Array, noise: jax.Array, data: Any) -> Trained:
    """Minimise each objective in turn, then map `noise` through the guide. To be compiled.

    The guide lives in the frame's coordinates, where the posterior is roughly a unit Gaussian.
    """
    dimension = len(frame.centre)
    guide = _guide(kind, dimension)
    rate = 0.01 if kind == "flow" else 0.03 / math.sqrt(max(1, dimension / 8))
    optimiser = numpyro.optim.ClippedAdam(lambda step: rate * 0.01 ** (step % STEPS / STEPS), clip_norm=50.0)
    first_key, key = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"))
    svi: Any = SVI(guide.model, guide, optimiser, Trace_ELBO())
    state = svi.init(first_key).optim_state
    if kind == "flow":  # start near the identity, which the frame has made a good guess
        state = optimiser.init(jax.tree.map(lambda weights: 0.1 * weights, optimiser.get_params(state)))

    def draw(free: Any, base: jax.Array, path_only: bool) -> tuple[jax.Array, jax.Array]:
        transform = guide.get_transform(svi.constrain_fn(free))
        w, intermediates = transform.call_with_intermediates(base)
        if path_only:  # the same gradient on average, and no noise at all where the guide is exact
            transform = guide.get_transform(svi.constrain_fn(jax.lax.stop_gradient(free)))
            base = transform.inv(w)
        stretch = transform.log_abs_det_jacobian(base, w, intermediates).reshape(len(w), -1).sum(axis=1)
        log_density = jax.scipy.stats.norm.logpdf(base).sum(axis=1) - stretch - jnp.linalg.slogdet(frame.root)[1]
        return frame.centre + w @ frame.root.T, log_density

    for stage, objective in enumerate(objectives):

        def step(state: Any, key: jax.Array, objective: Objective = objective, stage: int = stage) -> Any:
            half = jax.random.normal(key, (_PAIRS, dimension))
            base, path_only = jnp.concatenate([half, -half]), kind != "flow" and stage == 0
            (loss, _), state = optimiser.eval_and_stable_update(
                lambda free: (objective(*draw(free, base, path_only), data), None), state
            )
            return state, loss

        state, losses = jax.lax.scan(step, state, jax.random.split(jax.random.fold_in(key, stage), STEPS))
    positions, log_density = draw(optimiser.get_params(state), noise, path_only=False)
    return Trained(positions, log_density - math.log(BALL), losses)


def has_settled(losses: np.ndarray) -> bool:
    """Whether the objective stopped falling in the last two fifths of its training."""
    earlier, later = np.array_split(losses, 5)[-2:]
    if np.mean(np.isfinite(later)) < 0.9 or not np.isfinite(earlier).any():
        return False
    noise = math.sqrt((np.nanvar(earlier) + np.nanvar(later)) / len(later))
    return bool(np.nanmean(earlier) - np.nanmean(later) < 0.25 + 3 * noise and noise < 2)
