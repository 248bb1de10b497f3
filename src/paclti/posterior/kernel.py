"""The compiled steps of a chain: NumPyro's NUTS transition, and jumps to ready-made proposals."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from paclti.posterior.jumps import Students
from paclti.posterior.modes import Frame

Potential = Callable[[jax.Array, Any], jax.Array]

CHUNK = 100  # the most transitions in one call
JUMPS = 2  # tried before each transition
STATISTICS = ("lp", "energy", "diverging", "n_steps", "acceptance_rate", "step_size")
_TARGET_ACCEPTANCE = 0.92
_TREE_DEPTH = 7


def gradients(potential: Potential, positions: jax.Array, count: jax.Array, data: Any) -> jax.Array:
    """The first `count` rows hold the potential and then its gradient."""

    def one(index: jax.Array, rows: jax.Array) -> jax.Array:
        return rows.at[index].set(jnp.append(*jax.value_and_grad(potential)(positions[index], data)))

    return jax.lax.fori_loop(0, count, one, jnp.zeros((len(positions), 1 + positions.shape[1])))


def advance(
    potential: Potential,
    point: jax.Array,
    tuning: jax.Array,
    proposals: jax.Array,
    key: jax.Array,
    frame: Frame,
    students: Students,
    data: Any,
) -> tuple[jax.Array, jax.Array]:
    """The new dual averaging, and for each transition a row of `STATISTICS` and then its point.

    A point is the potential, w and the gradient in w, end to end. `tuning` is the number of
    transitions, whether they adapt, and the dual averaging. `proposals` is (CHUNK, JUMPS, ·): a
    point, its log weight against `students`, and the logarithm of a uniform number.
    """
    # Imported here, because a program from the cache needs no NumPyro.
    from numpyro.infer.hmc import hmc
    from numpyro.infer.hmc_util import dual_averaging
    from numpyro.infer.util import ParamInfo

    start, transition = hmc(lambda w: potential(frame.centre + frame.root @ w, data), algo="NUTS")
    size, update = len(frame.centre), dual_averaging()[1]

    def step(index: jax.Array, carried: Any) -> Any:
        point, averaging, rows = carried
        weight = -point[0] - students.log_density(point[1 : 1 + size], jnp)
        for proposal in proposals[index]:
            accepted = proposal[-1] < proposal[-2] - weight
            point, weight = jnp.where(accepted, proposal[:-2], point), jnp.where(accepted, proposal[-2], weight)
        step_size = jnp.exp(averaging[0])
        state = start(
            ParamInfo(point[1 : 1 + size], point[0], point[1 + size :]),
            num_warmup=0,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=_TREE_DEPTH,
            # Philox compiles to far fewer operations than the default does.
            rng_key=jax.random.wrap_key_data(key[index], impl="philox4x32"),
        )
        state = transition(state._replace(adapt_state=state.adapt_state._replace(step_size=step_size)))
        updated = jnp.stack(update(_TARGET_ACCEPTANCE - jnp.nan_to_num(state.accept_prob), tuple(averaging)))
        point = jnp.concatenate([state.potential_energy[None], state.z, state.z_grad])
        statistics = [-point[0], state.energy, state.diverging, state.num_steps, state.accept_prob, step_size]
        row = jnp.concatenate([jnp.array(statistics), point])
        return point, jnp.where(tuning[1], updated, averaging), rows.at[index].set(row)

    rows = jnp.zeros((CHUNK, len(STATISTICS) + len(point)))
    return jax.lax.fori_loop(0, tuning[0].astype(int), step, (point, tuning[2:], rows))[1:]
