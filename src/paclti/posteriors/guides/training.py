"""Training NumPyro's autoguides on a flat potential, and drawing from them with their density."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, autoguide
from scipy import stats

from paclti.posteriors.guides.guide import Approximand, Guide, GuideDraws, Objective
from paclti.sampling.compiled import Compiled
from paclti.sampling.modes import Frame, Mode
from paclti.sampling.nuts import Sampler

BALL = 0.999
STEPS = 1500
_PAIRS = 4


class TrainedGuide(Guide):
    """An autoguide that is a transform of standard normal noise."""

    has_cheap_inverse: ClassVar[bool] = True
    initial_shrinkage: ClassVar[float] = 1.0

    @classmethod
    @abstractmethod
    def autoguide(cls, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous: ...

    @classmethod
    def learning_rate(cls, dimension: int) -> float:
        return 0.03 / math.sqrt(max(1, dimension / 8))

    def frame(self, mode: Mode) -> Frame:
        """The guide lives in these coordinates, where the posterior is roughly a unit Gaussian."""
        return Frame(mode.position, mode.root)

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        noise = ball_noise(rng, count, len(approximand.mode.position))
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        training = _training(type(self), approximand.sampler, approximand.final_objective)
        trained = training(self.frame(approximand.mode), key, noise, approximand.data)
        return GuideDraws(trained.positions, trained.log_density, has_settled(trained.losses))


class Trained(NamedTuple):
    positions: jax.Array
    log_density: jax.Array
    losses: jax.Array  # of the last objective, step by step


def ball_noise(rng: np.random.Generator, count: int, dimension: int) -> np.ndarray:
    """Standard normal draws within their 99.9% ball. Cutting the tails keeps D̄₂ finite."""
    directions = rng.standard_normal((count, dimension))
    radii = np.sqrt(stats.chi2.ppf(BALL * rng.random(count), dimension))
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


@functools.lru_cache(maxsize=32)
def _training(kind: type[TrainedGuide], sampler: Sampler, final_objective: Objective | None) -> Compiled:
    def negative_elbo(positions: jax.Array, log_density: jax.Array, data: Any) -> jax.Array:
        return jnp.mean(log_density + jax.lax.map(lambda position: sampler.potential(position, data), positions))

    objectives: list[Objective] = [negative_elbo, final_objective] if final_objective else [negative_elbo]
    return Compiled(functools.partial(_train, kind, objectives))


def _train(
    kind: type[TrainedGuide], objectives: list[Objective], frame: Frame, key: jax.Array, noise: jax.Array, data: Any
) -> Trained:
    """Minimise each objective in turn, then map `noise` through the guide."""
    dimension = len(frame.centre)

    def model() -> None:
        numpyro.sample("w", dist.Normal().expand([dimension]).to_event(1))

    guide, rate = kind.autoguide(model, dimension), kind.learning_rate(dimension)
    optimiser = numpyro.optim.ClippedAdam(lambda step: rate * 0.01 ** (step % STEPS / STEPS), clip_norm=50.0)
    first_key, key = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"))
    svi: Any = SVI(guide.model, guide, optimiser, Trace_ELBO())
    initial = optimiser.get_params(svi.init(first_key).optim_state)
    state = optimiser.init(jax.tree.map(lambda weights: kind.initial_shrinkage * weights, initial))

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
            base, path_only = jnp.concatenate([half, -half]), kind.has_cheap_inverse and stage == 0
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
