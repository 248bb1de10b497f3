"""The loss in square-root form: from the rows themselves, or from a whitened record at a fixed cost.

Lag sums square the data before the gains cancel them, which costs too many digits on nearly noise-free records. This
form keeps them.

To whiten a record, let w(t) be the error in predicting z(t − d) from the d rows after it. The last d rows and the past
of w together span the whole past of z. The few rows are kept in square-root form, and w is nearly white, so it is safe
to square. With V the whitener's taps, a predictor Σ_k C A^k B z(t−1−k) is a combination of the last d rows plus
Σ_k C A^k B̃ w(t−1−k), where Σ_i A^(d−i) B̃ V_i = A^d B.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from paclti.data.record import Record, Span
from paclti.data.regression import LaggedRows, lagged_rows, triangle, with_lags
from paclti.data.structure import Structure
from paclti.linear.families.family import Family
from paclti.linear.lti import spectral_radius
from paclti.linear.state_space.lag_loss import LagSums, LagTable, filtered_moments, lag_sums, lag_table

_LENGTHS = (2, 4, 8, 16)  # of d
_MOST_COLUMNS = 48  # d × channels, on which the cost of a gradient grows
_HARMLESS_NATS = 1e-4  # of rounding in the potential, which NUTS does not notice
_FLOOR = 1e-14  # keeps a triangle invertible, and is about the rounding of a standardised value
_PADDING = 256  # rows, so that records of like length share compiled code
_JITTER = 1e-13  # of the diagonal, so that a state which no output sees leaves a Cholesky factor


class Whitener(NamedTuple):
    """w(t) = Σ_i taps[i] z(t − i) over the driving channels, and w = root · (a signal of unit covariance)."""

    taps: np.ndarray  # the last is the identity
    root: np.ndarray


class WhitenedSums(NamedTuple):
    head: np.ndarray  # a root of the mean square of the head: the last d rows, the direct inputs, and the outputs
    sums: LagSums  # of the unit w and of the orthonormalised head, against the past of the unit w


def whitener_for(record: Record, table: LaggedRows, structure: Structure, max_pole: float) -> Whitener | None:
    """The shortest, fitted to `table`, that leaves the record's sums accurate. A few pure tones may have none."""
    # Where a segment starts from rest, w is huge. That has to stay outside the rows that are summed.
    if min(span.start for spans in record.split for span in spans) < max(_LENGTHS):
        return None
    for length in _LENGTHS:
        if 2 * length <= table.lags and length * structure.n_driving <= _MOST_COLUMNS:
            found = _backward_fit(table, structure.n_driving, length)
            rounding = np.finfo(float).eps * record.dataset.rows * _condition_left(table, found)
            # A root of the filter at a predictor's pole would make `whitened_design` divide by zero.
            if rounding < _HARMLESS_NATS and _largest_root(found.taps) ** 2 * max_pole < 1:
                return found
    return None


def _backward_fit(table: LaggedRows, driving: int, length: int) -> Whitener:
    channels = range(driving)
    coefficients, residual = table.fit(table.columns(range(length), channels), table.columns([length], channels))
    taps = np.hstack([-coefficients, np.eye(driving)]).reshape(driving, length + 1, driving).swapaxes(0, 1)
    return Whitener(taps, _invertible(residual).T)


def _invertible(rows: np.ndarray) -> np.ndarray:
    return triangle(np.vstack([rows, _FLOOR * np.eye(rows.shape[1])]))


def _largest_root(taps: np.ndarray) -> float:
    driving = taps.shape[1]
    size = (len(taps) - 1) * taps.shape[1]
    companion = np.vstack([np.eye(size - driving, size, driving), -np.hstack(list(taps[:-1]))])
    return float(spectral_radius(companion))


def _condition_left(table: LaggedRows, whitener: Whitener) -> float:
    """The condition number of the covariance of successive unit w, as many as the table has lags for."""
    span = len(whitener.taps)
    channels = range(len(whitener.root))
    windows = [table.columns(range(lag, lag + span), channels) for lag in range(table.lags + 2 - span)]
    root = np.hstack([_unit_w(table.root[:, each], whitener) for each in windows])
    return float(np.linalg.cond(root) ** 2)


def _unit_w(lagged: np.ndarray, whitener: Whitener) -> np.ndarray:
    """From rows of (z(t), …, z(t − d)). The small w is found first, or its root would magnify the rounding."""
    return solve_triangular(whitener.root, np.hstack(list(whitener.taps)) @ lagged.T, lower=True).T


def whitened_sums(
    record: Record, spans: Sequence[Span], lags: int, structure: Structure, whitener: Whitener
) -> WhitenedSums:
    length = len(whitener.taps) - 1
    driving = structure.n_driving
    table = lagged_rows(record, spans, length)
    in_head = table.regressors(structure, length) + structure.output_channels
    in_w = table.columns(range(length + 1), range(driving))
    head = _invertible(table.root[:, in_head])

    def window(segment: int, start: int, stop: int) -> np.ndarray:
        lagged = with_lags(record.window(segment, start - length, stop), length)
        lagged = np.column_stack([lagged, np.ones(len(lagged))])
        orthonormal = solve_triangular(head, lagged[:, in_head].T, trans="T").T
        return np.hstack([_unit_w(lagged[:, in_w], whitener), orthonormal])

    return WhitenedSums(head, lag_sums(window, spans, lags, driving))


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
    static = jnp.hstack([rows[:, : family.n_direct], jnp.ones((len(rows), int(family.has_intercept)))])
    direct = weights[:, :, None] * static[:, None, None]
    wanted = rows[:, family.n_inputs :] @ weights.T
    columns = [effects.reshape(*shape, -1), direct.reshape(*shape, family.n_outputs * family.n_static)]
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

    past, direct, wanted = jnp.split(head, [length * driving, length * driving + family.n_static], axis=1)
    on_head = [
        by_gain(past.reshape(-1, length, driving)),
        jnp.einsum("pq,ra->rpqa", weights, direct).reshape(len(explained), -1),
        (wanted @ weights.T).reshape(-1, 1),
    ]
    return jnp.pad(jnp.hstack(on_head), below).at[:, :size].add(on_w @ to_w)
