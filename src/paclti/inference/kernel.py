"""What is compiled for a potential: its gradients, and NumPyro's NUTS transitions with Metropolis jumps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from paclti.common.kinds import PyTree
from paclti.inference.jumps import StudentMixture
from paclti.inference.modes import Coordinates

JUMPS = 2  # tried before each transition
_SHORT_DEPTH = 3
_TREE_DEPTH = 7
Potential = Callable[[jax.Array, Any], jax.Array]  # of a position, and of data
CHUNK = 100  # the most transitions in one call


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


def jumping_step(
    potential: Callable[[jax.Array], jax.Array],
    mixture: StudentMixture,
    point: Point,
    step_size: jax.Array,
    offers: Offers,
    key: jax.Array,
    is_short: PyTree = False,
) -> tuple[Point, Transition]:
    """`JUMPS` independent Metropolis proposals from `mixture`, and then a NUTS transition with a unit mass matrix."""
    log_weight = -point.potential - mixture.log_density(point.position, jnp)
    for jump in range(JUMPS):
        offer = member(offers, jump)
        accepted = offer.log_uniform < offer.log_weight - log_weight
        point, log_weight = choose(accepted, (offer.points, offer.log_weight), (point, log_weight))

    for_momentum, for_tree = jax.random.split(key)
    momentum = jax.random.normal(for_momentum, point.position.shape)
    tree = build_tree(
        velocity_verlet(potential, euclidean_kinetic_energy)[1],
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


def choose(condition: jax.Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true, if_false)


def member(batch: PyTree, index: PyTree) -> PyTree:
    """One member of a record whose every array starts with a batch axis."""
    return jax.tree.map(lambda values: values[index], batch)


class ChunkInput(NamedTuple):
    """What one chain brings to one call of `advance`. The last two have `CHUNK` rows, of which `count` are used."""

    point: Point
    step_size: StepSize
    count: PyTree
    adapt: PyTree
    policy: StepPolicy
    offers: Offers
    keys: PyTree


def gradients(
    potential: Potential, positions: jax.Array, count: jax.Array, data: PyTree
) -> tuple[jax.Array, jax.Array]:
    """The potential and its gradient at the first `count` positions."""

    def fill(index: jax.Array, found: PyTree) -> PyTree:
        return _with_row(found, index, jax.value_and_grad(potential)(positions[index], data))

    return jax.lax.fori_loop(0, count, fill, (jnp.zeros(len(positions)), jnp.zeros_like(positions)))


def advance(
    potential: Potential, chunk: ChunkInput, coordinates: Coordinates, mixture: StudentMixture, data: PyTree
) -> tuple[StepSize, tuple[Point, Transition]]:
    """The new step size, and each transition with the point that it reached, in whitened coordinates."""

    def whitened(w: jax.Array) -> jax.Array:
        return potential(coordinates.centre + coordinates.root @ w, data)

    def step(index: jax.Array, carried: PyTree) -> PyTree:
        point, step_size, rows = carried
        # Philox compiles to far fewer operations than the default does.
        key = jax.random.wrap_key_data(chunk.keys[index], impl="philox4x32")
        is_short = jnp.exp(step_size.averaged) > chunk.policy.long_step
        point, transition = jumping_step(
            whitened, mixture, point, jnp.exp(step_size.current), member(chunk.offers, index), key, is_short
        )
        step_size = choose(
            chunk.adapt, step_size.updated(transition.acceptance_rate, chunk.policy.acceptance), step_size
        )
        return point, step_size, _with_row(rows, index, (point, transition))

    blank = chunk.point, Transition(0.0, 0.0, False, 0, 0.0, 0.0)
    rows = jax.tree.map(lambda value: jnp.zeros((CHUNK, *jnp.shape(value)), jnp.result_type(value)), blank)
    _, step_size, rows = jax.lax.fori_loop(0, chunk.count, step, (chunk.point, chunk.step_size, rows))
    return step_size, rows


def _with_row(table: PyTree, index: jax.Array, row: PyTree) -> PyTree:
    return jax.tree.map(lambda column, value: column.at[index].set(value), table, row)
