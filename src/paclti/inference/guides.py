"""Variational guides on a flat potential: what one must provide, its training, ours, and the user's own."""

import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_mean
from numpyro.infer.util import log_density

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.common.names import GUIDES
from paclti.inference.compiled import TRACING, Compiled
from paclti.inference.loss_model import bare
from paclti.inference.modes import Coordinates, Mode
from paclti.inference.nuts import Sampler
from paclti.inference.target import standard_normal_density

# From positions (particle, dimension), their log density under the guide, and data: a loss in nats.
Objective = Callable[[jax.Array, jax.Array, Any], jax.Array]
STEPS = 1500  # few suffice, because a guide starts at the mode, in whitened coordinates
SITE = "w"
_PARTICLES = 8  # in mirrored pairs


class Approximand(NamedTuple):
    """The density that a guide approximates."""

    sampler: Sampler
    data: PyTree
    mode: Mode
    final_objective: Objective | None = None  # to train on after the ELBO


class GuideDraws(NamedTuple):
    positions: np.ndarray  # (draw, dimension)
    log_density: np.ndarray
    converged: bool
    losses: np.ndarray = np.zeros(0)  # of its training, step by step


class Guide(ABC):
    is_trained: ClassVar[bool] = True

    @abstractmethod
    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        """Fit the guide, and draw from it independently."""


def unit_model(dimension: int) -> Callable[[], None]:
    """What a guide is built from. Only its one site matters: the guide is trained on our own potential."""

    def model() -> None:
        numpyro.sample(SITE, dist.Normal().expand([dimension]).to_event(1))

    return model


@dataclass(frozen=True)  # equal guides share their compiled training
class TrainedGuide(Guide):
    """An autoguide that is a transform of standard normal noise."""

    has_cheap_inverse: ClassVar[bool] = True
    initial_shrinkage: ClassVar[float] = 1.0

    @abstractmethod
    def autoguide(self, model: Callable[[], None], dimension: int) -> PyTree: ...

    def learning_rate(self, dimension: int) -> float:
        return 0.03 / math.sqrt(max(1, dimension / 8))

    def coordinates(self, mode: Mode) -> Coordinates:
        """The guide lives in these coordinates, where the posterior is roughly a unit Gaussian."""
        return Coordinates(mode.position, mode.root)

    def sampled(
        self, guide: Any, parameters: PyTree, key: jax.Array, shape: tuple[int, int], use: str
    ) -> tuple[PyTree, PyTree]:
        """Draws of w and their log density, for the "elbo", another "objective", or the "result"."""
        base = jax.random.normal(key, shape)
        if use != "result":  # in mirrored pairs, which steadies the gradient
            base = jnp.concatenate([base[: len(base) // 2], -base[: len(base) // 2]])
        transform = guide.get_transform(parameters)
        w, intermediates = transform.call_with_intermediates(base)
        if use == "elbo" and self.has_cheap_inverse:
            # The same gradient on average, and no noise at all where the guide is exact.
            transform = guide.get_transform(jax.lax.stop_gradient(parameters))
            base = transform.inv(w)
        stretch = transform.log_abs_det_jacobian(base, w, intermediates).reshape(len(w), -1).sum(axis=1)
        return w, jax.scipy.stats.norm.logpdf(base).sum(axis=1) - stretch

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        training = _training(self, approximand.sampler, approximand.final_objective, count)
        trained = training(
            self.coordinates(approximand.mode), rng.integers(2**32, size=2, dtype=np.uint32), approximand.data
        )
        return GuideDraws(trained.positions, trained.log_density, has_settled(trained.losses), trained.losses)


class Trained(NamedTuple):
    positions: jax.Array
    log_density: jax.Array
    losses: jax.Array  # of the last objective, step by step


@functools.lru_cache(maxsize=32)
def _training(kind: TrainedGuide, sampler: Sampler, final_objective: Objective | None, count: int) -> Compiled:
    def negative_elbo(positions: jax.Array, log_density: jax.Array, data: PyTree) -> jax.Array:
        return jnp.mean(log_density + jax.lax.map(lambda position: sampler.potential(position, data), positions))

    objectives: dict[str, Objective] = {"elbo": negative_elbo}
    if final_objective:
        objectives["objective"] = final_objective
    is_ours = sampler.name and not final_objective and kind in [each() for each in NAMED.values()]
    name = f"{count} draws of {kind!r} for {sampler.name}" if is_ours else None
    return Compiled(functools.partial(_train, kind, objectives, count), sampler.is_tiny, name)


def _train(
    kind: TrainedGuide,
    objectives: dict[str, Objective],
    count: int,
    coordinates: Coordinates,
    key: jax.Array,
    data: PyTree,
) -> Trained:
    """Minimise each objective in turn, and then make `count` draws."""
    dimension = len(coordinates.centre)
    model = unit_model(dimension)
    rate = kind.learning_rate(dimension)
    guide = kind.autoguide(model, dimension)
    optimiser = numpyro.optim.ClippedAdam(lambda step: rate * 0.01 ** (step % STEPS / STEPS), clip_norm=50.0)
    first_key, last_key, key = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"), 3)
    svi: Any = SVI(model, guide, optimiser, Trace_ELBO())
    initial = optimiser.get_params(svi.init(first_key).optim_state)
    state = optimiser.init(jax.tree.map(lambda weights: kind.initial_shrinkage * weights, initial))

    def draw(free: PyTree, key: jax.Array, count: int, use: str) -> tuple[jax.Array, jax.Array]:
        w, log_density = kind.sampled(guide, svi.constrain_fn(free), key, (count, dimension), use)
        return coordinates.centre + w @ coordinates.root.T, log_density - jnp.linalg.slogdet(coordinates.root)[1]

    def step(use: str, state: PyTree, key: jax.Array) -> PyTree:
        (loss, _), state = optimiser.eval_and_stable_update(
            lambda free: (objectives[use](*draw(free, key, _PARTICLES, use), data), None), state
        )
        return state, loss

    for use, own_key in zip(objectives, jax.random.split(key, len(objectives)), strict=True):
        state, losses = jax.lax.scan(functools.partial(step, use), state, jax.random.split(own_key, STEPS))
    return Trained(*draw(optimiser.get_params(state), last_key, count, "result"), losses)


def has_settled(losses: np.ndarray) -> bool:
    """Whether the objective stopped falling in the last two fifths of its training."""
    earlier, later = np.array_split(losses, 5)[-2:]
    if np.mean(np.isfinite(later)) < 0.9 or not np.isfinite(earlier).any():
        return False
    noise = math.sqrt((np.nanvar(earlier) + np.nanvar(later)) / len(later))
    return bool(np.nanmean(earlier) - np.nanmean(later) < 0.25 + 3 * noise and noise < 2)


class Diagonal(TrainedGuide):
    """A Gaussian in which every parameter is independent."""

    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        return autoguide.AutoDiagonalNormal(model, init_loc_fn=init_to_mean, init_scale=1.0)

    def coordinates(self, mode: Mode) -> Coordinates:
        """Diagonal too, so that the parameters themselves are independent."""
        return Coordinates(mode.position, np.diag(1 / np.linalg.norm(np.linalg.inv(mode.root), axis=0)))


class Full(TrainedGuide):
    """A Gaussian with a full covariance."""

    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        return autoguide.AutoMultivariateNormal(model, init_loc_fn=init_to_mean, init_scale=1.0)


class Laplace(Guide):
    """The Gaussian at the mode, with the Hessian there. Nothing is trained."""

    is_trained = False

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        mode = approximand.mode
        noise = rng.standard_normal((count, len(mode.position)))
        gradient = approximand.sampler.energy(approximand.data)(mode.position)[1]
        at_peak = np.linalg.norm(gradient @ mode.root) < 0.1
        return GuideDraws(
            mode.position + noise @ mode.root.T, standard_normal_density(noise) - mode.log_volume, bool(at_peak)
        )


class Flow(TrainedGuide):
    """An inverse autoregressive flow."""

    has_cheap_inverse = False
    initial_shrinkage = 0.1  # to start near the identity, which the coordinates have made a good guess

    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        hidden = [2 * dimension, 2 * dimension]
        return autoguide.AutoIAFNormal(model, init_loc_fn=init_to_mean, num_flows=2, hidden_dims=hidden)

    def learning_rate(self, dimension: int) -> float:
        return 0.01

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        if len(approximand.mode.position) == 1:  # a flow needs two dimensions
            return Full().draw(approximand, count, rng)
        return super().draw(approximand, count, rng)


@dataclass(frozen=True)
class Own(TrainedGuide):
    build: Callable[..., object]

    def autoguide(self, model: Callable[[], None], dimension: int) -> Any:
        if isinstance(guide := _checked(self.build, dimension), autoguide.AutoGuide):
            return self.build(model)  # afresh, because the check has left its own arrays in that one
        return guide

    def sampled(
        self, guide: object, parameters: object, key: jax.Array, shape: tuple[int, int], use: str
    ) -> tuple[PyTree, PyTree]:
        def one(key: jax.Array) -> tuple[PyTree, PyTree]:
            density, sites = log_density(handlers.seed(guide, key), (), {}, parameters)
            return sites[SITE]["value"], density

        # Not vmap, which JAX 0.10.2 can compile wrongly.
        return jax.lax.map(one, jax.random.split(key, shape[0]))


NAMED: dict[str, Callable[[], Guide]] = dict(zip(GUIDES, (Diagonal, Full, Laplace, Flow), strict=True))


def own_guide(build: Callable[..., object], dimension: int) -> Guide:
    """`build` is a guide for one site of `dimension` numbers, or makes one from a model as an autoguide class does."""
    with TRACING:
        is_laplace = isinstance(_built(build, dimension), autoguide.AutoLaplaceApproximation)
        if not is_laplace:
            jax.eval_shape(lambda: _checked(build, dimension) and None)
    return Laplace() if is_laplace else Own(build)


def _built(build: Callable[..., object], dimension: int) -> Any:
    if isinstance(build, autoguide.AutoGuide):
        raise InputError(
            "method is a guide that is bound to its own model. Give its class or, for a model of your own, use "
            "certify_numpyro."
        )
    try:
        return build(unit_model(dimension)) if inspect.signature(build).parameters else build
    except (TypeError, ValueError) as error:
        raise InputError(
            f"No guide could be built: {error}. Give an autoguide class, or a function of one model."
        ) from error


def _checked(build: Callable[..., object], dimension: int) -> Any:
    guide = _built(build, dimension)
    name = type(guide).__name__ if isinstance(guide, autoguide.AutoGuide) else "The guide"
    try:
        traced = handlers.trace(handlers.seed(guide, 0)).get_trace()
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"{name} cannot be run on a model with one site of {dimension} number(s): {error}") from error
    sites = {name: site for name, site in traced.items() if site["type"] == "sample"}
    is_usable = (
        SITE in sites
        and has_density(guide, sites, [SITE])
        and all(site["fn"].has_rsample for site in _random(sites).values())
    )
    if is_usable and (size := sites[SITE]["value"].size) != dimension:
        raise InputError(
            f"{name} samples {size} number(s) at its site {SITE!r}, but the model has {dimension}. Sample so many."
        )
    if not is_usable:
        raise InputError(
            f"{name} has no density that can be evaluated, so its divergence from the prior is unknown: it is a point, "
            f"has auxiliary noise, or does not sample the model's one site, {SITE!r}, with a gradient. Use a guide "
            "such as AutoNormal, AutoLowRankMultivariateNormal or AutoIAFNormal."
        )
    return guide


def has_density(guide: object, sites: Mapping[str, Any], latent: Collection[str]) -> bool:
    """Whether the log density of a guide's sample `sites` is that of the model's `latent` ones."""
    random = _random(sites)
    if any(site["is_observed"] for site in random.values()):
        return False
    # An autoguide states the Jacobian of whatever it computes from its noise. Of another guide we cannot know that.
    return set(random) == set(latent) or (isinstance(guide, autoguide.AutoContinuous) and len(random) == 1)


def _random(sites: Mapping[str, Any]) -> dict[str, Any]:
    return {name: site for name, site in sites.items() if not isinstance(bare(site["fn"]), dist.Delta)}
