"""NUTS with Metropolis jumps, as a NumPyro kernel."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)
from numpyro.infer.mcmc import MCMCKernel

from paclti.kinds import PyTree
from paclti.sampling.jumps import DEGREES, StudentMixture

JUMPS = 2  # tried before each transition
_SHORT_DEPTH = 3
_TREE_DEPTH = 7


class Point(NamedTuple):
    position: PyTree
    potential: PyTree
    gradient: PyTree


class Offers(NamedTuple):
    """Points to jump to, drawn from the proposal. They do not depend on where the chain is."""

    points: Point
    log_weight: PyTree  # of the target against the proposal; −inf where the target is not finite
    log_uniform: PyTree


class StepPolicy(NamedTuple):
    acceptance: PyTree  # what warm-up aims at; the kept draws' is a little higher
    long_step: PyTree  # with a longer step, a transition ends after seven steps


CAREFUL = StepPolicy(acceptance=0.92, long_step=math.inf)


class StepSize(NamedTuple):
    """The state of NumPyro's dual averaging of the log step size."""

    current: PyTree
    averaged: PyTree
    shortfall: PyTree  # the mean of the target acceptance less the real one
    count: PyTree
    centre: PyTree

    @classmethod
    def starting_at(cls, log_step: PyTree) -> "StepSize":
        return cls(log_step, log_step, 0 * log_step, 0 * log_step, log_step + math.log(2))

    def updated(self, acceptance: jax.Array, wanted: PyTree) -> "StepSize":
        return StepSize(*dual_averaging()[1](wanted - jnp.nan_to_num(acceptance), self))


class Transition(NamedTuple):
    """What NUTS says of one transition, under ArviZ's names."""

    lp: PyTree
    energy: PyTree
    diverging: PyTree
    n_steps: PyTree
    acceptance_rate: PyTree
    step_size: PyTree


class ChainState(NamedTuple):
    position: PyTree
    point: Point
    step_size: StepSize
    diverging: PyTree
    warmup_left: PyTree
    rng_key: PyTree


class JumpingNUTS(MCMCKernel):
    """Each step tries `JUMPS` independent Metropolis proposals from `mixture`, and then makes a NUTS transition.

    `potential` takes a flat position. The mass matrix is the identity, so whiten the position first.
    `init` and `sample` serve `numpyro.infer.MCMC`. A driver that draws the offers in bulk calls `step`.
    """

    def __init__(self, potential: Callable[[jax.Array], jax.Array], mixture: StudentMixture) -> None:
        self._potential = potential
        self._students = mixture

    @property
    def sample_field(self) -> str:
        return "position"

    @property
    def default_fields(self) -> tuple[str, ...]:
        return "position", "diverging"

    def init(
        self, rng_key: jax.Array, num_warmup: int, init_params: PyTree, model_args: PyTree, model_kwargs: PyTree
    ) -> ChainState:
        point = self._point(jnp.asarray(self._students.centres[0] if init_params is None else init_params))
        step_size = StepSize.starting_at(jnp.log(jnp.full_like(point.potential, 0.5)))
        return ChainState(point.position, point, step_size, jnp.array(False), jnp.array(num_warmup), rng_key)

    def sample(self, state: ChainState, model_args: PyTree, model_kwargs: PyTree) -> ChainState:
        rng_key, for_offers, for_nuts = jax.random.split(state.rng_key, 3)
        adapting = state.warmup_left > 0
        log_step = jnp.where(adapting, state.step_size.current, state.step_size.averaged)
        point, transition = self.step(state.point, jnp.exp(log_step), self._offers(for_offers), for_nuts)
        adapted = state.step_size.updated(transition.acceptance_rate, CAREFUL.acceptance)
        step_size = choose(adapting, adapted, state.step_size)
        return ChainState(point.position, point, step_size, transition.diverging, state.warmup_left - adapting, rng_key)

    def step(
        self, point: Point, step_size: jax.Array, offers: Offers, key: jax.Array, is_short: PyTree = False
    ) -> tuple[Point, Transition]:
        log_weight = -point.potential - self._students.log_density(point.position, jnp)
        for jump in range(JUMPS):
            offer = member(offers, jump)
            accepted = offer.log_uniform < offer.log_weight - log_weight
            point, log_weight = choose(accepted, (offer.points, offer.log_weight), (point, log_weight))

        for_momentum, for_tree = jax.random.split(key)
        momentum = jax.random.normal(for_momentum, point.position.shape)
        tree = build_tree(
            velocity_verlet(self._potential, euclidean_kinetic_energy)[1],
            euclidean_kinetic_energy,
            IntegratorState(point.position, momentum, point.potential, point.gradient),
            inverse_mass_matrix=jnp.ones_like(momentum),
            step_size=step_size,
            rng_key=for_tree,
            max_tree_depth=(jnp.where(is_short, _SHORT_DEPTH, _TREE_DEPTH), _TREE_DEPTH),
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        return Point(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad), Transition(
            -tree.z_proposal_pe, tree.z_proposal_energy, tree.diverging, tree.num_proposals, acceptance, step_size
        )

    def _point(self, position: jax.Array) -> Point:
        return Point(position, *jax.value_and_grad(self._potential)(position))

    def _offers(self, key: jax.Array) -> Offers:
        mixture = jax.tree.map(jnp.asarray, self._students)
        for_member, for_direction, for_radius, for_uniform = jax.random.split(key, 4)
        members = jax.random.categorical(for_member, mixture.log_chances, shape=(JUMPS,))
        spherical = jax.random.normal(for_direction, (JUMPS, mixture.centres.shape[1]))
        spherical *= jnp.sqrt(DEGREES / jax.random.chisquare(for_radius, DEGREES, (JUMPS, 1)))
        positions = mixture.centres[members] + jnp.einsum("jab,jb->ja", mixture.roots[members], spherical)
        points = jax.lax.map(self._point, positions)
        usable = jnp.isfinite(points.potential) & jnp.isfinite(points.gradient).all(axis=1)
        log_weight = jnp.where(usable, -points.potential - mixture.log_density(positions, jnp), -jnp.inf)
        return Offers(points, log_weight, -jax.random.exponential(for_uniform, (JUMPS,)))


def choose(condition: jax.Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true, if_false)


def member(batch: PyTree, index: PyTree) -> PyTree:
    """One member of a record whose every array starts with a batch axis."""
    return jax.tree.map(lambda values: values[index], batch)
