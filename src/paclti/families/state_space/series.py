"""Power series in a stable matrix, at a cost set by its poles and not by the record."""

import jax
import jax.numpy as jnp

BLOCK = 64
_TINY = 8
_LOG_NEGLIGIBLE = -37.0  # below the rounding of float64


def _times(left: jax.Array, right: jax.Array) -> jax.Array:
    """The matrix product. For tiny matrices a fused sum beats XLA's, which packs and allocates."""
    return jnp.sum(left[:, :, None] * right, axis=1) if len(right) <= _TINY else left @ right


def powers(A: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A^k for k < BLOCK as (k, row, column), and A^BLOCK."""
    size = len(A)
    stack, square = jnp.concatenate([jnp.eye(size), A]), _times(A, A)
    while len(stack) < BLOCK * size:
        moved = _times(jnp.concatenate([stack, square]), square)
        stack, square = jnp.concatenate([stack, moved[:-size]]), moved[-size:]
    return stack.reshape(BLOCK, size, size), square


def blocks_needed(jump: jax.Array) -> jax.Array:
    """After how many steps `jump` = A^BLOCK has shrunk everything to nothing."""
    log_norm = 0.5 * jnp.log(jnp.sum(jax.lax.stop_gradient(jump) ** 2) + 1e-300)
    return jnp.ceil(_LOG_NEGLIGIBLE / jnp.fmin(log_norm, -1e-3)).astype(jnp.int32)


def _horner(stack: jax.Array, jump: jax.Array, table: jax.Array, blocks: jax.Array) -> jax.Array:
    size = len(jump)
    flat = stack.reshape(BLOCK, -1).T

    def step(done: jax.Array, total: jax.Array) -> jax.Array:
        return (flat @ table[blocks - 1 - done]).reshape(size, -1) + _times(jump, total)

    return jax.lax.fori_loop(0, blocks, step, jnp.zeros((size, size * table.shape[-1])))


@jax.custom_vjp
def power_series(stack: jax.Array, jump: jax.Array, table: jax.Array, blocks: jax.Array) -> jax.Array:
    """Σ_k A^k[i, j] table[k, w] as (i, j·w), over the first `blocks` of table (block, BLOCK, w).

    The number of blocks is found at run time, which reverse-mode differentiation cannot follow
    by itself. The table counts as a constant.
    """
    return _horner(stack, jump, table, blocks)


def _forward(*arguments: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return _horner(*arguments), arguments


def _backward(saved: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
    stack, jump, table, blocks = saved
    size = len(jump)
    flat = cotangent.reshape(size * size, -1)
    transposed = stack.transpose(2, 0, 1).reshape(size * BLOCK, size)

    def step(done: jax.Array, totals: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        by_stack, by_jump = totals
        block = (flat @ table[blocks - 1 - done].T).reshape(size, -1)
        return block + jump.T @ by_stack, by_stack @ transposed + _times(by_jump, jump.T)

    start = jnp.zeros((size, size * BLOCK)), jnp.zeros((size, size))
    by_stack, by_jump = jax.lax.fori_loop(0, blocks, step, start)
    return by_stack.reshape(size, size, BLOCK).transpose(2, 0, 1), by_jump, None, None


power_series.defvjp(_forward, _backward)


def _doubling(A: jax.Array, Q: jax.Array) -> jax.Array:
    def alive(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.sum(state[0] ** 2) > 1e-18

    def double(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        power, total = state
        return _times(power, power), total + _times(_times(power.T, total), power)

    return jax.lax.while_loop(alive, double, (A, Q))[1]


@jax.custom_vjp
def gramian(A: jax.Array, Q: jax.Array) -> jax.Array:
    """Σ_k (A^k)ᵀ Q A^k for a stable A and a symmetric Q."""
    return _doubling(A, Q)


def _gramian_forward(A: jax.Array, Q: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    total = _doubling(A, Q)
    return total, (A, total)


def _gramian_backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    A, total = saved
    adjoint = _doubling(A.T, cotangent)
    return _times(_times(total, A), adjoint + adjoint.T), adjoint


gramian.defvjp(_gramian_forward, _gramian_backward)
