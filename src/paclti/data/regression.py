"""Least squares on lagged rows, in a square-root form that survives nearly noise-free data."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from paclti.common.assumptions import clear
from paclti.data.record import Record, Span, count_rows, pieces_of
from paclti.data.structure import Structure

_WELL_CONDITIONED = 1e-6  # the least eigenvalue at which squaring the rows keeps ten digits
_RANK_TOLERANCE = 1e-11  # of a column's size: less is taken for rounding
_CHUNK_ROWS = 4096  # few, because each is copied once for every lag
_WHITENING_LAGS = 10
CONSTANT = -1  # its column in `LaggedRows`


class LaggedRows(NamedTuple):
    """`root`ᵀ`root` is the mean of r rᵀ, for r = (z(t), z(t−1), …, z(t−lags), 1)."""

    root: np.ndarray
    rows: int
    channels: int
    lags: int

    def columns(self, lags: Sequence[int], channels: Sequence[int]) -> list[int]:
        return [lag * self.channels + channel for lag in lags for channel in channels]

    def regressors(self, structure: Structure, lags: int) -> list[int]:
        """The columns that an ARX predictor of this structure reads: the lags in turn, then the static ones."""
        return self.columns(range(1, lags + 1), range(structure.n_driving)) + static_columns(structure)

    def fit(self, regressors: list[int], targets: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (target, regressor), and a root of the residuals' mean square."""
        design = self.root[:, regressors]
        wanted = self.root[:, targets]
        solution = least_squares(design, wanted)
        return solution.T, wanted - design @ solution

    def nested_residuals(self, regressors: list[int], targets: list[int]) -> np.ndarray:
        """Many fits in one: from row k on, the result is a root of the residuals of the first k `regressors`."""
        columns = self.root[:, regressors + targets]
        size = np.linalg.norm(columns[:, : len(regressors)], axis=0)
        # A faint ridge, so that a regressor which repeats the earlier ones explains nothing.
        ridge = np.diag(np.append(_RANK_TOLERANCE * np.where(size > 0, size, 1), np.zeros(len(targets))))
        return triangle(np.vstack([columns, ridge]))[:, len(regressors) :]


def static_columns(structure: Structure) -> list[int]:
    return [*range(structure.n_direct), *[CONSTANT] * structure.has_intercept]


def least_squares(design: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """With the columns scaled to one size, so that their units do not decide which are dropped."""
    size = np.linalg.norm(design, axis=0)
    size[size == 0] = 1
    return (np.linalg.lstsq(design / size, wanted, rcond=_RANK_TOLERANCE)[0].T / size).T


def triangle(rows: np.ndarray) -> np.ndarray:
    """The R of a QR decomposition: fewer rows with the same RᵀR."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def with_lags(chunk: np.ndarray, lags: int) -> np.ndarray:
    """(z(t), z(t−1), …, z(t−lags)) for each row of `chunk` after the first `lags`."""
    windows = sliding_window_view(chunk, lags + 1, axis=0)[:, :, ::-1]
    return windows.transpose(0, 2, 1).reshape(len(windows), -1)


def stacked_chunks(record: Record, spans: Sequence[Span], lags: int) -> Iterator[np.ndarray]:
    for (segment, start, stop), picked in pieces_of(spans, _CHUNK_ROWS):
        rows = with_lags(record.window(segment, start - lags, stop), lags)[picked]
        yield np.column_stack([rows, np.ones(len(rows))])


def lagged_rows(record: Record, spans: Sequence[Span], lags: int, weights: np.ndarray | None = None) -> LaggedRows:
    """`weights` has one for each row of the spans."""

    def chunks() -> Iterator[np.ndarray]:
        done = 0
        for chunk in stacked_chunks(record, spans, lags):
            yield chunk if weights is None else chunk * np.sqrt(weights[done : done + len(chunk), None])
            done += len(chunk)

    width = (lags + 1) * record.n_channels + 1
    rows = count_rows(spans)
    gram = np.zeros((width, width))
    for chunk in chunks():
        gram += chunk.T @ chunk
    size = np.sqrt(np.diag(gram))
    if size.all() and np.linalg.eigvalsh(gram / np.outer(size, size))[0] > _WELL_CONDITIONED:
        root = np.linalg.cholesky(gram).T
    else:
        root = np.zeros((width, width))
        for chunk in chunks():
            root = triangle(np.vstack([root, chunk]))
    return LaggedRows(root / np.sqrt(max(rows, 1)), rows, record.n_channels, lags)


def long_regression(record: Record, spans: Sequence[Span], most: int, rows_per_term: int = 4) -> LaggedRows:
    """The longest regression, of at most `most` lags, that the rows can support."""
    lags = most
    while lags > 1 and count_rows(record.with_past(spans, lags)) < rows_per_term * lags * record.n_channels:
        lags -= 1
    return lagged_rows(record, record.with_past(spans, lags), lags)


class Peak(NamedTuple):
    lag: int
    column: int  # of the series
    share: float  # of that column's variance


def innovations(series: np.ndarray) -> np.ndarray:
    """Of (time, channel): what each channel's own recent past does not predict. The first rows are 0."""
    lags = min(_WHITENING_LAGS, len(series) // 10)
    result = np.zeros(series.shape)
    for channel, values in enumerate((series - series.mean(axis=0)).T):
        window = with_lags(values[:, None], lags)
        past = np.column_stack([window[:, 1:], np.ones(len(window))])
        result[lags:, channel] = window[:, 0] - past @ np.linalg.lstsq(past, window[:, 0], rcond=1e-10)[0]
    return result


def correlation_peak(new_input: np.ndarray, series: np.ndarray, longest: int) -> Peak | None:
    """`new_input` is one input's `innovations`. None if no lag up to `longest` is clear."""
    rows = len(series)
    centred = series - series.mean(axis=0)
    products = scipy.signal.fftconvolve(centred, new_input[::-1, None], axes=0)[rows - 1 : rows + longest]
    shares = products**2 / (np.sum(centred**2, axis=0) * np.sum(new_input**2)).clip(1e-300)
    lag, column = divmod(int(np.argmax(shares)), series.shape[1])
    share = float(shares[lag, column])
    return Peak(lag, column, share) if math.sqrt(share * rows) > clear(2 * shares.size) else None
