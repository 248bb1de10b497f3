"""The loss in square-root form, from the rows themselves.

Lag sums square the data before the gains cancel them, which costs too many digits on nearly
noise-free records. This form keeps them, at a cost that grows with the record.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.data.split.record import Record, Span
from paclti.families.family import Family

_PADDING = 256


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
