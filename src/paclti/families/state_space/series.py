"""Power series in a stable matrix, at a cost set by its poles and not by the record."""

import jax
import jax.numpy as jnp

BLOCK = 64
_TINY = 4
_LOG_NEGLIGIBLE = -33.0  # about the rounding of a sum in float64


def _times(left: jax.Array, right: jax.Array) -> jax.Array:
    """The matrix product. For tiny matrices a fused sum beats XLA's, which packs and allocates."""
    return jnp.sum(left[:, :, None] * right, axis=1) if len(right) <= _TINY else left @ right


def observed_powers(A: jax.Array, C: jax.Array) -> tuple[jax.Array, jax.Array]:
    """C A^k for k < BLOCK, one below the other, and A^BLOCK."""
    stack, square = C, A
    while len(stack) < BLOCK * len(C):
        moved = _times(jnp.concatenate([stack, square]), square)
        stack, square = jnp.concatenate([stack, moved[: len(stack)]]), moved[len(stack) :]
    return stack, square


def blocks_needed(jump: jax.Array) -> jax.Array:
    """After how many steps `jump` = A^BLOCK has shrunk everything to nothing."""
    once = jax.lax.stop_gradient(jump)
    twice = _times(once, once)
    # A higher power's norm is nearer to the poles' own rate of decay.
    powers = jnp.stack([once, twice, _times(twice, twice)])
    log_norms = 0.5 * jnp.log(jnp.sum(powers**2, axis=(1, 2)) + 1e-300)
    return jnp.min(jnp.array([1, 2, 4]) * jnp.ceil(_LOG_NEGLIGIBLE / jnp.fmin(log_norms, -1e-3))).astype(jnp.int32)


def _horner(stack: jax.Array, jump: jax.Array, table: jax.Array, blocks: jax.Array) -> jax.Array:
    flat = stack.reshape(BLOCK, -1)

    def step(done: jax.Array, total: jax.Array) -> jax.Array:
        return (table[blocks - 1 - done].T @ flat).reshape(total.shape) + _times(total, jump)

    return jax.lax.fori_loop(0, blocks, step, jnp.zeros((table.shape[-1] * len(stack) // BLOCK, len(jump))))


@jax.custom_vjp
def power_series(stack: jax.Array, jump: jax.Array, table: jax.Array, blocks: jax.Array) -> jax.Array:
    """Σ_k table[k, w] C A^k as (w·output, state), over the first `blocks` of table (block, BLOCK, w).

    The number of blocks is found at run time, which reverse-mode differentiation cannot follow
    by itself. The table counts as a constant.
    """
    return _horner(stack, jump, table, blocks)


def _forward(*arguments: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return _horner(*arguments), arguments


def _backward(saved: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
    stack, jump, table, blocks = saved
    flat, stack_t, jump_t = cotangent.reshape(table.shape[-1], -1), stack.T, jump.T

    def step(done: jax.Array, totals: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        by_stack, by_jump = totals
        block = (table[blocks - 1 - done] @ flat).reshape(stack.shape)
        return block + _times(by_stack, jump_t), stack_t @ by_stack + _times(jump_t, by_jump)

    return *jax.lax.fori_loop(0, blocks, step, (jnp.zeros_like(stack), jnp.zeros_like(jump))), None, None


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
    size, adjoint = len(A), _doubling(A.T, cotangent)
    from_right = _times(total.reshape(-1, size), A).reshape(size, -1) @ adjoint.reshape(size, -1).T
    from_left = total.reshape(-1, size).T @ _times(A, adjoint.reshape(size, -1)).reshape(-1, size)
    return from_right + from_left, adjoint


gramians.defvjp(_gramians_forward, _gramians_backward)
