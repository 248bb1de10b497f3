"""The loss in square-root form, at a cost that does not grow with the record. See `data.whitening`.

With V the whitener's taps, a predictor Σ_k C A^k B z(t−1−k) is a combination of the last d rows plus
Σ_k C A^k B̃ w(t−1−k), where Σ_i A^(d−i) B̃ V_i = A^d B.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.families.family import Family
from paclti.families.state_space.lag_loss import LagTable, filtered_moments, lag_table
from paclti.families.state_space.whitening import WhitenedSums, Whitener

_JITTER = 1e-13  # of the diagonal, so that a state which no output sees leaves a Cholesky factor


class WhitenedTable(NamedTuple):
    whitener: Whitener
    head: np.ndarray
    overlap: np.ndarray  # (row of the head, k, channel): the part of w(t−1−k) that the last d rows hold
    lags: LagTable


def whitened_table(
    family: Family, whitener: Whitener, parts: Sequence[WhitenedSums], weights: Sequence[float]
) -> WhitenedTable:
    """The table of Σ weight · loss."""
    length = len(whitener.taps) - 1
    driving = family.n_driving
    rotation, head = np.linalg.qr(np.vstack([math.sqrt(w) * part.head for part, w in zip(parts, weights, strict=True)]))
    rotated = []
    for (_, part), weight, turn in zip(parts, weights, np.split(rotation, len(parts)), strict=True):
        # A head grows with the root of its weight, and `lag_table` multiplies by all of it.
        cross = turn.T @ part.sums[:, driving:] * (weight**-0.5 if weight else 0.0)
        rotated.append(part._replace(sums=np.concatenate([part.sums[:, :driving], cross], axis=1)))
    past = head[:, : length * driving].reshape(-1, length, driving)
    overlap = [np.einsum("rma,mba->rb", past[:, k:], whitener.taps[: length - k]) for k in range(length)]
    return WhitenedTable(whitener, head, np.stack(overlap, axis=1), lag_table(family, rotated, weights))


def whitened_design(family: Family, A: jax.Array, C: jax.Array, weights: jax.Array, table: WhitenedTable) -> jax.Array:
    """A short matrix M for which loss(gains) = ‖M (gains, −1)‖²."""
    taps, root = table.whitener
    head = jnp.asarray(table.head)
    length = len(taps) - 1
    driving = family.n_driving
    size = family.n_states * family.n_driving
    powers = jax.lax.scan(lambda power, _: (power @ A, power), jnp.eye(len(A)), length=length + 1)[1]
    seen = weights @ C

    def by_gain(rows: jax.Array) -> jax.Array:
        return jnp.einsum("rkb,kpj->rpjb", rows, seen @ powers[:-1]).reshape(-1, size)

    series, hessian = filtered_moments(family, A, seen, jnp.eye(len(seen)), table.lags)
    # What the head explains of the filtered w, and a root of the rest. Both act on the gains of the unit w.
    explained = series[driving:].transpose(0, 2, 3, 1).reshape(-1, size)
    jitter = _JITTER * (jnp.diag(hessian) + jnp.sum(weights**2) * jnp.trace(table.lags.lag_zero))
    rest = jnp.linalg.cholesky(hessian - explained.T @ explained + jnp.diag(jitter)).T
    on_w = jnp.vstack([explained, rest]) @ jnp.kron(jnp.eye(len(A)), root.T)
    below = ((0, size), (0, 0))
    on_w -= jnp.pad(by_gain(jnp.asarray(table.overlap)), below)
    divisor = jnp.einsum("ijk,iba->jakb", powers[::-1], taps).reshape(size, size)
    to_w = jnp.linalg.solve(divisor, jnp.kron(powers[-1], jnp.eye(driving)))

    past, direct, wanted = jnp.split(head, [length * driving, length * driving + family.n_direct], axis=1)
    on_head = [
        by_gain(past.reshape(-1, length, driving)),
        jnp.einsum("pq,ra->rpqa", weights, direct).reshape(len(explained), -1),
        (wanted @ weights.T).reshape(-1, 1),
    ]
    return jnp.pad(jnp.hstack(on_head), below).at[:, :size].add(on_w @ to_w)
