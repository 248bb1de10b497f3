"""Least squares on lagged rows, in a square-root form that survives nearly noise-free data."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paclti.data.split.record import Record, Span, count_rows, pieces_of, with_history
from paclti.systems.structure import Structure

_WELL_CONDITIONED = 1e-6
_RANK_TOLERANCE = 1e-11
_CHUNK_ROWS = 4096


class LaggedRows(NamedTuple):
    """`root`ᵀ`root` is the mean of r rᵀ, for r = (z(t), z(t−1), …, z(t−lags)), and then 1 if asked for."""

    root: np.ndarray
    rows: int
    channels: int
    lags: int

    def columns(self, lags: Sequence[int], channels: Sequence[int]) -> list[int]:
        return [lag * self.channels + channel for lag in lags for channel in channels]

    def regressors(self, structure: Structure, lags: int) -> list[int]:
        """The columns that an ARX predictor of this structure reads: the lags in turn, then feedthrough."""
        return self.columns(range(1, lags + 1), range(structure.n_driving)) + list(range(structure.n_direct))

    def fit(self, regressors: list[int], targets: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (target, regressor), and a root of the residuals' mean square."""
        design = self.root[:, regressors]
        wanted = self.root[:, targets]
        size = np.linalg.norm(design, axis=0)
        size[size == 0] = 1
        solution = np.linalg.lstsq(design / size, wanted, rcond=_RANK_TOLERANCE)[0] / size[:, None]
        return solution.T, wanted - design @ solution

    def nested_residuals(self, regressors: list[int], targets: list[int]) -> np.ndarray:
        """Many fits in one: from row k on, the result is a root of the residuals of the first k `regressors`."""
        columns = self.root[:, regressors + targets]
        size = np.linalg.norm(columns[:, : len(regressors)], axis=0)
        # A faint ridge, so that a regressor which repeats the earlier ones explains nothing.
        ridge = np.diag(np.append(_RANK_TOLERANCE * np.where(size > 0, size, 1), np.zeros(len(targets))))
        return triangle(np.vstack([columns, ridge]))[:, len(regressors) :]


def triangle(rows: np.ndarray) -> np.ndarray:
    """The R of a QR decomposition: fewer rows with the same RᵀR."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def with_lags(chunk: np.ndarray, lags: int) -> np.ndarray:
    """(z(t), z(t−1), …, z(t−lags)) for each row of `chunk` after the first `lags`."""
    windows = sliding_window_view(chunk, lags + 1, axis=0)[:, :, ::-1]
    return windows.transpose(0, 2, 1).reshape(len(windows), -1)


def stacked_chunks(record: Record, spans: Sequence[Span], lags: int, intercept: bool) -> Iterator[np.ndarray]:
    for (segment, start, stop), picked in pieces_of(spans, _CHUNK_ROWS):
        rows = with_lags(record.window(segment, start - lags, stop), lags)[picked]
        yield np.column_stack([rows, np.ones(len(rows))]) if intercept else rows


def lagged_rows(record: Record, spans: Sequence[Span], lags: int, intercept: bool = False) -> LaggedRows:
    width = (lags + 1) * record.n_channels + int(intercept)
    rows = count_rows(spans)
    gram = np.zeros((width, width))
    for chunk in stacked_chunks(record, spans, lags, intercept):
        gram += chunk.T @ chunk
    size = np.sqrt(np.diag(gram))
    if size.all() and np.linalg.eigvalsh(gram / np.outer(size, size))[0] > _WELL_CONDITIONED:
        root = np.linalg.cholesky(gram).T
    else:
        root = np.zeros((width, width))
        for chunk in stacked_chunks(record, spans, lags, intercept):
            root = triangle(np.vstack([root, chunk]))
    return LaggedRows(root / np.sqrt(max(rows, 1)), rows, record.n_channels, lags)


def long_regression(
    record: Record, spans: Sequence[Span], most: int, rows_per_term: int = 4, intercept: bool = False
) -> LaggedRows:
    """The longest regression, of at most `most` lags, that the rows can support."""
    lags = most
    while lags > 1 and count_rows(with_history(spans, lags)) < rows_per_term * lags * record.n_channels:
        lags -= 1
    return lagged_rows(record, with_history(spans, lags), lags, intercept)
