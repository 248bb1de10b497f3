"""Lag sums: all that the loss of a stable predictor needs to know of the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paclti.data.record import Record, Span, count_rows
from paclti.data.regression import triangle

NEGLIGIBLE = 1e-14


class LagSums(NamedTuple):
    """Sums over some spans, divided by their number of rows."""

    sums: np.ndarray  # (lag, channel, channel): Σ z(t) z(t − lag)ᵀ over the spans' rows t
    edges: np.ndarray  # (lag, edge, channel): the rows before each span's start and end, newest first
    signs: np.ndarray  # (edge,): +1 for a start and −1 for an end


def memory(max_pole: float) -> int:
    """The number of rows after which a predictor within the cap has forgotten its input."""
    return math.ceil(math.log(NEGLIGIBLE) / math.log(max_pole))


def lag_sums(record: Record, spans: Sequence[Span], lags: int) -> LagSums:
    """Sums for lags 0 … `lags`. They read no row beyond the spans' ends."""
    channels, rows = record.n_channels, max(count_rows(spans), 1)
    sums = np.zeros((lags + 1, channels, channels))
    for span in spans:
        reach = min(lags, span.stop - 1)
        for chunk in record.chunks([span], reach):
            sums[: reach + 1] += _correlate(chunk, reach)
    edges = np.zeros((lags, 0, channels))
    signs = np.zeros(0)
    if spans:
        starts = _edge_rows(record, [(span.segment, span.start) for span in spans], lags)
        ends = _edge_rows(record, [(span.segment, span.stop) for span in spans], lags)
        edges = np.concatenate([starts, ends], axis=1)
        signs = np.repeat([1.0, -1.0], [starts.shape[1], ends.shape[1]])
    return LagSums(sums / rows, edges / math.sqrt(rows), signs)


def _correlate(chunk: np.ndarray, history: int) -> np.ndarray:
    size = 1 << (len(chunk) - 1).bit_length()
    present = chunk.copy()
    present[:history] = 0
    now, past = np.fft.rfft(present, size, axis=0), np.fft.rfft(chunk, size, axis=0)
    return np.fft.irfft(now[:, :, None] * past.conj()[:, None, :], size, axis=0)[: history + 1]


def _edge_rows(record: Record, places: list[tuple[int, int]], lags: int) -> np.ndarray:
    reach = max(1, min(lags, max(row for _, row in places)))
    flat = np.stack([record.window(segment, row - reach, row)[::-1].ravel() for segment, row in places])
    if len(flat) > flat.shape[1]:
        # The loss depends on the edges only through flatᵀ flat, so very many of them compress.
        flat = triangle(flat)
    edges = np.zeros((lags, len(flat), record.n_channels))
    edges[:reach] = flat.reshape(len(flat), reach, -1).transpose(1, 0, 2)
    return edges
