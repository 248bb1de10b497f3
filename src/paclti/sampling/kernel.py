"""NumPyro's NUTS transition, with Metropolis jumps."""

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

from paclti.kinds import PyTree
from paclti.sampling.jumps import StudentMixture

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
