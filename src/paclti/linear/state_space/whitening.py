"""A nearly noise-free record, rewritten so that its lag sums lose no digits.

Let w(t) be the error in predicting z(t − d) from the d rows after it. The last d rows and the past of w together span
the whole past of z. The few rows are kept in square-root form, and w is nearly white, so it is safe to square.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from paclti.data.record import Record, Span
from paclti.data.regression import LaggedRows, lagged_rows, triangle, with_lags
from paclti.data.structure import Structure
from paclti.linear.lti import spectral_radius
from paclti.linear.state_space.lag_sums import LagSums, lag_sums

_LENGTHS = (2, 4, 8, 16)  # of d
_MOST_COLUMNS = 48
_HARMLESS_NATS = 1e-4
_FLOOR = 1e-14  # keeps a triangle invertible, and is about the rounding of a standardised value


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
            # A root of the filter at a predictor's pole would make `whitened_loss` divide by zero.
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
        orthonormal = solve_triangular(head, lagged[:, in_head].T, trans="T").T
        return np.hstack([_unit_w(lagged[:, in_w], whitener), orthonormal])

    return WhitenedSums(head, lag_sums(window, spans, lags, driving))
