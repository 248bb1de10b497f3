"""Lag sums: all that the loss of a stable predictor needs to know of the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paclti.data.record import Span, Window, chunks_of, count_rows
from paclti.data.regression import triangle

NEGLIGIBLE = 1e-14


class LagSums(NamedTuple):
    """Sums over some spans, divided by their number of rows."""

    sums: np.ndarray  # (lag, channel, lagged channel): Σ z(t) z(t − lag)ᵀ over the spans' rows t
    edges: np.ndarray  # (lag, edge, lagged channel): the rows before each span's start and end, newest first
    signs: np.ndarray  # (edge,): +1 for a start and −1 for an end


def forgetting_rows(max_pole: float) -> int:
    """The number of rows after which a predictor within the cap has forgotten its input."""
    return math.ceil(math.log(NEGLIGIBLE) / math.log(max_pole))


def lag_sums(window: Window, spans: Sequence[Span], lags: int, lagged: int) -> LagSums:
    """Sums for lags 0 … `lags` of the first `lagged` channels. They read no row beyond the spans' ends."""
    channels = window(0, 0, 1).shape[1]
    rows = max(count_rows(spans), 1)
    sums = np.zeros((lags + 1, channels, lagged))
    for span in spans:
        reach = min(lags, span.stop - 1)
        for chunk in chunks_of(window, [span], reach):
            sums[: reach + 1] += _correlate(chunk, reach, lagged)
    edges = np.zeros((lags, 0, lagged))
    signs = np.zeros(0)
    if spans:
        starts = _edge_rows(window, [(span.segment, span.start) for span in spans], lags, lagged)
        ends = _edge_rows(window, [(span.segment, span.stop) for span in spans], lags, lagged)
        edges = np.concatenate([starts, ends], axis=1)
        signs = np.repeat([1.0, -1.0], [starts.shape[1], ends.shape[1]])
    return LagSums(sums / rows, edges / math.sqrt(rows), signs)


def _correlate(chunk: np.ndarray, history: int, lagged: int) -> np.ndarray:
    size = 1 << (len(chunk) - 1).bit_length()
    present = chunk.copy()
    present[:history] = 0
    now = np.fft.rfft(present, size, axis=0)
    past = np.fft.rfft(chunk[:, :lagged], size, axis=0)
    return np.stack([np.fft.irfft(now * each[:, None], size, axis=0)[: history + 1] for each in past.conj().T], axis=-1)


def _edge_rows(window: Window, places: list[tuple[int, int]], lags: int, lagged: int) -> np.ndarray:
    reach = max(1, min(lags, max(row for _, row in places)))
    flat = np.stack([window(segment, row - reach, row)[::-1, :lagged].ravel() for segment, row in places])
    if len(flat) > flat.shape[1]:
        # The loss depends on the edges only through flatᵀ flat, so very many of them compress.
        flat = triangle(flat)
    edges = np.zeros((lags, len(flat), lagged))
    edges[:reach] = flat.reshape(len(flat), reach, -1).transpose(1, 0, 2)
    return edges
