"""The two functions that are compiled for a potential. Their shapes are fixed, so each is compiled once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from paclti.sampling.jumps import Students
from paclti.sampling.kernel import JumpingNUTS, Offers, Pace, Point, StepSize, Transition, choose, member
from paclti.sampling.modes import Frame

Potential = Callable[[jax.Array, Any], jax.Array]  # of a position, and of data

CHUNK = 100  # the most transitions in one call


class Leg(NamedTuple):
    """What one chain brings to one call of `advance`. The last two have `CHUNK` rows, of which `count` are used."""

    point: Point
    step_size: StepSize
    count: Any
    adapt: Any
    pace: Pace
    offers: Offers
    keys: Any


def gradients(potential: Potential, positions: jax.Array, count: jax.Array, data: Any) -> tuple[jax.Array, jax.Array]:
    """The potential and its gradient at the first `count` positions."""

    def fill(index: jax.Array, found: Any) -> Any:
        return _with_row(found, index, jax.value_and_grad(potential)(positions[index], data))

    return jax.lax.fori_loop(0, count, fill, (jnp.zeros(len(positions)), jnp.zeros_like(positions)))


def advance(
    potential: Potential, leg: Leg, frame: Frame, students: Students, data: Any
) -> tuple[StepSize, tuple[Point, Transition]]:
    """The new step size, and each transition with the point that it reached, in the frame's coordinates."""
    kernel = JumpingNUTS(lambda w: potential(frame.centre + frame.root @ w, data), students)

    def step(index: jax.Array, carried: Any) -> Any:
        point, step_size, rows = carried
        # Philox compiles to far fewer operations than the default does.
        key = jax.random.wrap_key_data(leg.keys[index], impl="philox4x32")
        is_short = jnp.exp(step_size.averaged) > leg.pace.long_step
        point, transition = kernel.step(point, jnp.exp(step_size.current), member(leg.offers, index), key, is_short)
        step_size = choose(leg.adapt, step_size.updated(transition.acceptance_rate, leg.pace.acceptance), step_size)
        return point, step_size, _with_row(rows, index, (point, transition))

    blank = leg.point, Transition(0.0, 0.0, False, 0, 0.0, 0.0)
    rows = jax.tree.map(lambda value: jnp.zeros((CHUNK, *jnp.shape(value)), jnp.result_type(value)), blank)
    _, step_size, rows = jax.lax.fori_loop(0, leg.count, step, (leg.point, leg.step_size, rows))
    return step_size, rows


def _with_row(table: Any, index: jax.Array, row: Any) -> Any:
    return jax.tree.map(lambda column, value: column.at[index].set(value), table, row)
