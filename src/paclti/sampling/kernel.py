"""NUTS with Metropolis jumps, as a NumPyro kernel."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import hmc
from numpyro.infer.mcmc import MCMCKernel

from paclti.sampling.jumps import DEGREES, Students

JUMPS = 2  # tried before each transition
_SHORT_DEPTH, _TREE_DEPTH = 3, 7


class Point(NamedTuple):
    position: Any
    potential: Any
    gradient: Any


class Offers(NamedTuple):
    """Points to jump to, drawn from the proposal. They do not depend on where the chain is."""

    points: Point
    log_weight: Any  # of the target against the proposal; −inf where the target is not finite
    log_uniform: Any


class Pace(NamedTuple):
    acceptance: Any  # what warm-up aims at; the kept draws' is a little higher
    long_step: Any  # with a longer step, a transition ends after seven steps


CAREFUL = Pace(acceptance=0.92, long_step=math.inf)


class StepSize(NamedTuple):
    """Dual averaging of the log step size, with the constants of Hoffman and Gelman (2014, section 3.2)."""

    current: Any
    averaged: Any
    shortfall: Any  # the mean of the target acceptance less the real one
    count: Any
    centre: Any

    @classmethod
    def starting_at(cls, log_step: Any) -> "StepSize":
        return cls(log_step, log_step, 0 * log_step, 0 * log_step, log_step + math.log(2))

    def updated(self, acceptance: jax.Array, wanted: Any) -> "StepSize":
        count = self.count + 1
        missed = wanted - jnp.nan_to_num(acceptance)
        shortfall = (1 - 1 / (count + 10)) * self.shortfall + missed / (count + 10)
        current = self.centre - count**0.5 / 0.05 * shortfall
        share = count**-0.75
        return StepSize(current, (1 - share) * self.averaged + share * current, shortfall, count, self.centre)


class Transition(NamedTuple):
    """What NUTS says of one transition, under ArviZ's names."""

    lp: Any
    energy: Any
    diverging: Any
    n_steps: Any
    acceptance_rate: Any
    step_size: Any


class ChainState(NamedTuple):
    position: Any
    point: Point
    step_size: StepSize
    diverging: Any
    warmup_left: Any
    rng_key: Any


class JumpingNUTS(MCMCKernel):
    """Each step tries `JUMPS` independent Metropolis proposals from `students`, and then makes a NUTS transition.

    `potential` takes a flat position. The mass matrix is the identity, so whiten the position first.
    `init` and `sample` serve `numpyro.infer.MCMC`. A driver that draws the offers in bulk calls `step`.
    """

    def __init__(self, potential: Callable[[jax.Array], jax.Array], students: Students) -> None:
        self._potential, self._students = potential, students

    @property
    def sample_field(self) -> str:
        return "position"

    @property
    def default_fields(self) -> tuple[str, ...]:
        return "position", "diverging"

    def init(
        self, rng_key: jax.Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> ChainState:
        point = self._point(jnp.asarray(self._students.centres[0] if init_params is None else init_params))
        step_size = StepSize.starting_at(jnp.log(jnp.full_like(point.potential, 0.5)))
        return ChainState(point.position, point, step_size, jnp.array(False), jnp.array(num_warmup), rng_key)

    def sample(self, state: ChainState, model_args: Any, model_kwargs: Any) -> ChainState:
        rng_key, for_offers, for_nuts = jax.random.split(state.rng_key, 3)
        adapting = state.warmup_left > 0
        log_step = jnp.where(adapting, state.step_size.current, state.step_size.averaged)
        point, transition = self.step(state.point, jnp.exp(log_step), self._offers(for_offers), for_nuts)
        adapted = state.step_size.updated(transition.acceptance_rate, CAREFUL.acceptance)
        step_size = choose(adapting, adapted, state.step_size)
        return ChainState(point.position, point, step_size, transition.diverging, state.warmup_left - adapting, rng_key)

    def step(
        self, point: Point, step_size: jax.Array, offers: Offers, key: jax.Array, is_short: Any = False
    ) -> tuple[Point, Transition]:
        log_weight = -point.potential - self._students.log_density(point.position, jnp)
        for jump in range(JUMPS):
            offer = member(offers, jump)
            accepted = offer.log_uniform < offer.log_weight - log_weight
            point, log_weight = choose(accepted, (offer.points, offer.log_weight), (point, log_weight))

        start, transition = hmc(self._potential, algo="NUTS")
        state = start(
            point.position,
            num_warmup=1,
            step_size=step_size,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=(_SHORT_DEPTH, _TREE_DEPTH),
            rng_key=key,
        )
        # With the known potential and gradient in their place, the compiler drops `start`'s own evaluation.
        state = state._replace(potential_energy=point.potential, z_grad=point.gradient, energy=point.potential)
        # NumPyro takes the first depth while its count `i` is within warm-up, in which nothing is adapted here.
        state = transition(state._replace(i=jnp.where(is_short, state.i, state.i + 1)))
        return Point(state.z, state.potential_energy, state.z_grad), Transition(
            -state.potential_energy, state.energy, state.diverging, state.num_steps, state.accept_prob, step_size
        )

    def _point(self, position: jax.Array) -> Point:
        return Point(position, *jax.value_and_grad(self._potential)(position))

    def _offers(self, key: jax.Array) -> Offers:
        students = jax.tree.map(jnp.asarray, self._students)
        for_member, for_direction, for_radius, for_uniform = jax.random.split(key, 4)
        members = jax.random.categorical(for_member, students.log_chances, shape=(JUMPS,))
        spherical = jax.random.normal(for_direction, (JUMPS, students.centres.shape[1]))
        spherical *= jnp.sqrt(DEGREES / jax.random.chisquare(for_radius, DEGREES, (JUMPS, 1)))
        positions = students.centres[members] + jnp.einsum("jab,jb->ja", students.roots[members], spherical)
        points = jax.lax.map(self._point, positions)
        usable = jnp.isfinite(points.potential) & jnp.isfinite(points.gradient).all(axis=1)
        log_weight = jnp.where(usable, -points.potential - students.log_density(positions, jnp), -jnp.inf)
        return Offers(points, log_weight, -jax.random.exponential(for_uniform, (JUMPS,)))


def choose(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true, if_false)


def member(batch: Any, index: Any) -> Any:
    """One member of a record whose every array starts with a batch axis."""
    return jax.tree.map(lambda values: values[index], batch)
