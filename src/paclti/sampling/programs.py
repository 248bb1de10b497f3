"""The two functions that are compiled for a potential. Their shapes are fixed, so each is compiled once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from paclti.kinds import PyTree
from paclti.sampling.jumps import StudentMixture
from paclti.sampling.kernel import Offers, Point, StepPolicy, StepSize, Transition, choose, jumping_step, member
from paclti.sampling.modes import Coordinates

Potential = Callable[[jax.Array, Any], jax.Array]  # of a position, and of data

CHUNK = 100  # the most transitions in one call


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
