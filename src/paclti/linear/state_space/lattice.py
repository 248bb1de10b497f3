"""The lattice (output-normal) form, in which every u gives a stable predictor, and the way back to u from any (A,
C)."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

_DOUBLINGS = 60  # enough for any pole that float64 can tell from 1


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


def cross_gramian(first_A: np.ndarray, first_C: np.ndarray, A: np.ndarray, C: np.ndarray) -> np.ndarray:
    """Σ_k (first_C first_A^k)ᵀ C A^k."""
    total = first_C.mT @ C
    for _ in range(_DOUBLINGS):
        if np.abs(first_A).max() * np.abs(A).max() < 1e-18:
            break
        total = total + first_A.mT @ total @ A
        first_A = first_A @ first_A
        A = A @ A
    return total


def observability_gramian(A: np.ndarray, C: np.ndarray) -> np.ndarray:
    return cross_gramian(A, C, A, C)


def in_lattice_basis(A: np.ndarray, C: np.ndarray, gramian: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    """C above A, in the basis where the columns are orthonormal and the observability matrix starts as a triangle."""
    states = A.shape[-1]
    root = xp.linalg.cholesky(gramian)
    inverse = xp.linalg.inv(root).mT
    A = root.mT @ A @ inverse
    C = C @ inverse
    observed = C
    power = A
    while observed.shape[-2] < states:
        observed = xp.concatenate([observed, observed @ power], axis=-2)
        power = power @ power
    rotation, triangle = xp.linalg.qr(observed[..., :states, :].mT)
    rotation = rotation * xp.where(xp.linalg.diagonal(triangle) < 0, -1, 1)[..., None, :]
    return xp.concatenate([C @ rotation, rotation.mT @ A @ rotation], axis=-2)


def unwound(stacked: np.ndarray) -> np.ndarray:
    """The u (state, output) whose lattice is `stacked`, by undoing its rotations from the last to the first."""
    states = stacked.shape[-1]
    stacked = stacked.copy()
    outputs = stacked.shape[-2] - states
    rows_of_u = []
    for row in reversed(range(states)):
        c = stacked[..., row, row, None].copy()
        v = stacked[..., row + 1 : row + outputs + 1, row].copy()
        sine = np.linalg.norm(v, axis=-1, keepdims=True)
        rows_of_u.append(v * np.arcsinh(sine / c.clip(1e-12)) / sine.clip(1e-300))
        top = stacked[..., row, :]
        others = stacked[..., row + 1 : row + outputs + 1, :]
        along = np.einsum("...p,...pj->...j", v, others)
        stacked[..., row : row + outputs, :] = others - v[..., None] * (top + along / (1 + c))[..., None, :]
    return np.stack(rows_of_u[::-1], axis=-2)


def lattice_parameters(A: np.ndarray, C: np.ndarray, max_pole: float) -> np.ndarray:
    """The u whose lattice is similar to a pair with poles within `max_pole`."""
    A = A / max_pole
    return unwound(in_lattice_basis(A, C, observability_gramian(A, C)))
