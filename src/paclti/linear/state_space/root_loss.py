"""The loss in square-root form: from the rows themselves, or from a whitened record at a cost that its length does not
set.

Lag sums square the data before the gains cancel them, which costs too many digits on nearly
noise-free records. This form keeps them.

With V the whitener's taps, a predictor Σ_k C A^k B z(t−1−k) is a combination of the last d rows plus
Σ_k C A^k B̃ w(t−1−k), where Σ_i A^(d−i) B̃ V_i = A^d B.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.data.record import Record, Span
from paclti.linear.families.family import Family
from paclti.linear.state_space.lag_loss import LagTable, filtered_moments, lag_table
from paclti.linear.state_space.whitening import WhitenedSums, Whitener

_PADDING = 256
_JITTER = 1e-13  # of the diagonal, so that a state which no output sees leaves a Cholesky factor


class RowTable(NamedTuple):
    rows: np.ndarray  # (time, channel): the segments, end to end
    continues: np.ndarray  # 0 on a segment's last row, and otherwise 1
    root_weights: np.ndarray  # the square root of each row's weight in the loss


def row_table(record: Record, parts: Sequence[Sequence[Span]], weights: Sequence[float]) -> RowTable:
    """The table of Σ weight · (the mean loss over that part's spans)."""
    starts = np.cumsum([0, *(span.rows for span in record.whole)])
    size = starts[-1] + -starts[-1] % _PADDING
    table = RowTable(np.zeros((size, record.n_channels)), np.ones(size), np.zeros(size))
    table.rows[: starts[-1]] = np.concatenate(list(record.chunks(record.whole, 0)))
    table.continues[starts[1:] - 1] = 0
    for spans, weight in zip(parts, weights, strict=True):
        rows = sum(span.rows for span in spans)
        for segment, start, stop in spans:
            table.root_weights[starts[segment] + start : starts[segment] + stop] += weight / rows
    return table._replace(root_weights=np.sqrt(table.root_weights))


def design(family: Family, A: jax.Array, C: jax.Array, weights: jax.Array, table: RowTable) -> jax.Array:
    """The matrix M for which loss(gains) = ‖M (gains, −1)‖²."""
    seen = weights @ C

    def step(effects: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # effects[error, state, channel] is Σ_k (W C A^k)[error, state] z(t−1−k)[channel].
        driving, continues = row
        moved = jnp.sum(effects[:, :, None, :] * A[:, :, None], axis=1)
        return continues * (moved + seen[:, :, None] * driving), effects

    rows = jnp.asarray(table.rows)
    start = jnp.zeros((*seen.shape, family.n_driving))
    effects = jax.lax.scan(step, start, (rows[:, : family.n_driving], jnp.asarray(table.continues)))[1]
    shape = (len(rows), len(weights))
    direct = weights[:, :, None] * rows[:, None, None, : family.n_direct]
    wanted = rows[:, family.n_inputs :] @ weights.T
    columns = [effects.reshape(*shape, -1), direct.reshape(*shape, family.n_outputs * family.n_direct)]
    matrix = jnp.concatenate([*columns, wanted[..., None]], axis=-1) * table.root_weights[:, None, None]
    return matrix.reshape(-1, family.n_gains + 1)


def log_mean_likelihood(matrix: jax.Array, prior_scale: jax.Array, volume: jax.Array) -> jax.Array:
    """ln E exp(−‖matrix (gains, −1)‖²) for gains ~ N(0, prior_scale² I). With `volume` 0, ln of its peak."""
    gains = matrix.shape[1] - 1
    scaling = jnp.sqrt(2) * jnp.append(jnp.full(gains, prior_scale), 1)
    scaled = matrix * scaling
    frozen = jax.lax.stop_gradient(scaled)
    triangle = jnp.linalg.qr(jnp.vstack([frozen, jnp.eye(gains, gains + 1)]), mode="r")
    pivots = jnp.abs(jnp.diag(triangle))
    value = volume * jnp.sum(jnp.log(pivots[:-1])) + pivots[-1] ** 2 / 2
    # d ln(pivot i) is column i of Q times its own change, so Q need not be differentiated.
    inverse = jax.scipy.linalg.solve_triangular(triangle, jnp.eye(gains + 1))
    slope = (frozen @ inverse * jnp.append(jnp.full(gains, volume), pivots[-1] ** 2)) @ inverse.T
    return -value - jnp.sum(slope * (scaled - frozen))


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
