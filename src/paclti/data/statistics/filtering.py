"""The squared errors of many predictors at once, a piece of the record at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from paclti.data.split.record import Span, Window, pieces_of


def squared_errors(window: Window, filters: np.ndarray, spans: Sequence[Span]) -> Iterator[np.ndarray]:
    """Pieces (draw, row) of ‖filter applied to the rows of `window`‖², for `filters` (draw, lag, error, channel)."""
    history = min(filters.shape[1], max(span.stop for span in spans)) - 1
    pieces = list(pieces_of(spans))
    size = next_fast_len(history + max(piece.span.rows for piece in pieces), real=True)
    spectra = rfft(np.moveaxis(filters[:, : history + 1], 1, -1), size)
    for (segment, start, stop), picked in pieces:
        chunk = window(segment, start - history, stop)
        errors = irfft(np.einsum("decf,cf->def", spectra, rfft(chunk.T, size)), size)[..., history : len(chunk)]
        yield np.einsum("det,det->dt", errors, errors)[:, picked]


def running_totals(pieces: Iterator[np.ndarray], marks: np.ndarray) -> np.ndarray:
    """For pieces (draw, row), the sum of each draw's first `marks[i]` values. The marks ascend, from 0 or more."""
    found: list[np.ndarray] = []
    seen = 0
    total = np.zeros((1, 1))
    for piece in pieces:
        running = total + np.cumsum(np.pad(piece, ((0, 0), (1, 0))), axis=1)
        wanted = marks[(marks > seen if found else marks >= 0) & (marks <= seen + piece.shape[1])]
        found.append(running[:, wanted - seen])
        seen = seen + piece.shape[1]
        total = running[:, -1:]
    return np.concatenate(found, axis=1)
