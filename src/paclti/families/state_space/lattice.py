"""The lattice (output-normal) form: every u gives a stable pair (A, C)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def lattice(u: ArrayLike, max_pole: ArrayLike = 0.99, order: ArrayLike | None = None) -> tuple[jax.Array, jax.Array]:
    """(A, C) from u of shape (states, outputs), with ‖A‖ ≤ `max_pole` whatever u is.

    Row j of u sets an orthogonal matrix that acts on rows j … j + outputs of [0; I]. The top
    rows of the product are C and the others are A / max_pole, so CᵀC + AᵀA / max_pole² = I.
    With an `order`, the rows of u from there on must be 0, and A and C are those of that order, padded with zeros.
    """
    u = jnp.asarray(u)
    states = u.shape[0]
    # The tiny shift keeps the gradient finite at u_j = 0 and is lost in rounding elsewhere.
    length = jnp.sqrt(jnp.sum(u**2, axis=1) + jnp.finfo(u.dtype).eps ** 2)
    sines = (jnp.tanh(length) / length)[:, None] * u
    cosines = 2 * jnp.exp(-length) / (1 + jnp.exp(-2 * length))

    def rotate(open_rows: jax.Array, section: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        v, c, unit = section
        along = jnp.sum(v[:, None] * open_rows, axis=0)
        return open_rows + v[:, None] * (unit - along / (1 + c)), c * unit - along

    start = jnp.zeros((u.shape[1], states), u.dtype)
    last, finished = jax.lax.scan(rotate, start, (sines, cosines, jnp.eye(states, dtype=u.dtype)))
    stacked = jnp.concatenate([finished, last])
    if order is not None:
        kept = jnp.pad(finished * (jnp.arange(states) < order)[:, None], ((0, u.shape[1]), (0, 0)))
        stacked = jax.lax.dynamic_update_slice_in_dim(kept, last, jnp.asarray(order, int), axis=0)
    return stacked[u.shape[1] :] * max_pole, stacked[: u.shape[1]]
