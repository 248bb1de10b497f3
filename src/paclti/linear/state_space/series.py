"""Power series in a stable matrix, at a cost set by its poles and not by the record."""

import jax
import jax.numpy as jnp
import numpy as np

_TINY = 4
_LOG_NEGLIGIBLE = -33.0  # about the rounding of a sum in float64


def _times(left: jax.Array, right: jax.Array) -> jax.Array:
    """The matrix product. For tiny matrices a fused sum beats XLA's, which packs and allocates."""
    return jnp.sum(left[:, :, None] * right, axis=1) if len(right) <= _TINY else left @ right


def block_length(states: int) -> int:
    """In lags. Each block costs a product with a power of A, so larger matrices want fewer blocks."""
    return 64 if states < 6 else 128 if states < 20 else 256


def observed_powers(A: jax.Array, C: jax.Array, block: int) -> tuple[jax.Array, jax.Array]:
    """C A^k for k < `block`, one below the other, and A to the power `block`."""
    stack = C
    square = A
    while len(stack) < block * len(C):
        moved = _times(jnp.concatenate([stack, square]), square)
        square = moved[len(stack) :]
        stack = jnp.concatenate([stack, moved[: len(stack)]])
    return stack, square


def blocks_needed(jump: jax.Array, exponents: np.ndarray | int = 1) -> jax.Array:
    """A power at which the norm of the contraction `jump`, raised to each of the `exponents`, is nothing."""
    once = jax.lax.stop_gradient(jump)
    twice = _times(once, once)
    # The fourth power's norm is nearer to the poles' own rate of decay. The lower ones serve for what is left over.
    powers = jnp.stack([once, twice, _times(twice, twice)])
    first, second, fourth = 0.5 * jnp.log(jnp.sum(powers**2, (1, 2)) + 1e-300)
    left_over = jnp.stack([0.0, first, second, first + second])
    fourths = jnp.ceil((_LOG_NEGLIGIBLE / np.expand_dims(exponents, -1) - left_over) / jnp.fmin(fourth, -1e-3))
    return jnp.min(4 * jnp.fmax(fourths, 0) + jnp.arange(4), axis=-1).astype(jnp.int32).clip(1)


def _horner(stack: jax.Array, jump: jax.Array, table: jax.Array, blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The series, and for each block the sum of those after it."""
    flat = stack.reshape(table.shape[1], -1)

    def step(done: jax.Array, totals: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total, later = totals
        block = blocks - 1 - done
        return (table[block].T @ flat).reshape(total.shape) + _times(total, jump), later.at[block].set(total)

    shape = (table.shape[-1] * len(stack) // table.shape[1], len(jump))
    return jax.lax.fori_loop(0, blocks, step, (jnp.zeros(shape), jnp.zeros((len(table), *shape))))


@jax.custom_vjp
def power_series(stack: jax.Array, jump: jax.Array, table: jax.Array, blocks: jax.Array) -> jax.Array:
    """Σ_k table[k, w] C A^k as (w·output, state), over the first `blocks` of table (block, lag in it, w).

    The number of blocks is found at run time, which reverse-mode differentiation cannot follow
    by itself. The table counts as a constant.
    """
    return _horner(stack, jump, table, blocks)[0]


def _forward(
    stack: jax.Array, jump: jax.Array, table: jax.Array, blocks: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    total, later = _horner(stack, jump, table, blocks)
    return total, (stack, jump, table, blocks, later)


def _backward(saved: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
    stack, jump, table, blocks, later = saved
    jump_t = jump.T

    def step(block: jax.Array, totals: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        by_stack, by_jump, moved = totals
        by_stack += (table[block] @ moved.reshape(table.shape[-1], -1)).reshape(stack.shape)
        return by_stack, by_jump + later[block].T @ moved, _times(moved, jump_t)

    by_stack, by_jump, _ = jax.lax.fori_loop(0, blocks, step, (jnp.zeros_like(stack), jnp.zeros_like(jump), cotangent))
    return by_stack, by_jump, None, None


power_series.defvjp(_forward, _backward)


def _doubling(A: jax.Array, Q: jax.Array) -> jax.Array:
    size = len(A)

    def alive(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.sum(state[0] ** 2) > 1e-18

    def double(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        power, total = state
        moved = _times(_times(power.T, total.reshape(size, -1)).reshape(-1, size), power)
        return _times(power, power), total + moved.reshape(total.shape)

    return jax.lax.while_loop(alive, double, (A, Q))[1]


@jax.custom_vjp
def gramians(A: jax.Array, Q: jax.Array) -> jax.Array:
    """Σ_k (A^k)ᵀ Q_m A^k for a stable A and several Q_m, all laid out as (row, m, column)."""
    return _doubling(A, Q)


def _gramians_forward(A: jax.Array, Q: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    total = _doubling(A, Q)
    return total, (A, total)


def _gramians_backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    A, total = saved
    size = len(A)
    adjoint = _doubling(A.T, cotangent)
    from_right = _times(total.reshape(-1, size), A).reshape(size, -1) @ adjoint.reshape(size, -1).T
    from_left = total.reshape(-1, size).T @ _times(A, adjoint.reshape(size, -1)).reshape(-1, size)
    return from_right + from_left, adjoint


gramians.defvjp(_gramians_forward, _gramians_backward)
