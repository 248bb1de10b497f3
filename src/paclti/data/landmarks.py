"""Marks of a few stretches of a record, by which other data show that they hold some of its rows."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paclti.data.dataset import Dataset
from paclti.data.rows import CHUNK_ROWS, Rows

_WIDTH = 32  # rows: with half of them moves, such a stretch does not come again by chance
_MOST = 256  # hashes, to keep a certificate small
_MOST_SAMPLES = 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, with well-mixed bits


def window_hashes(column: np.ndarray, width: int) -> np.ndarray:
    """Of each stretch of `width` values. They are taken in single precision, which survives a trip through text."""
    bits = (column.clip(-1e38, 1e38) + 0.0).astype(np.float32).view(np.uint32).astype(np.uint64)
    hashes = np.zeros(max(len(bits) - width + 1, 0), np.uint64)
    for lag in range(width):
        hashes = (hashes + bits[lag : lag + len(hashes)]) * _MULTIPLIER
    return (hashes >> np.uint64(11)).astype(np.int64)  # what a JSON number holds exactly


def checksum(tables: Iterable[Rows], first_column: int = 0) -> str:
    """Of the values, as little-endian float64 row by row."""
    found = hashlib.sha256()
    for table in tables:
        for start in range(0, len(table), CHUNK_ROWS):
            rows = table[start : start + CHUNK_ROWS][:, first_column:]
            found.update(np.where(np.isnan(rows), np.nan, rows).astype("<f8").tobytes())
    return found.hexdigest()


@dataclass(frozen=True)
class Landmarks:
    """Of the first output, in the rows that were fitted."""

    hashes: Sequence[int] = ()
    steps: Sequence[int] = ()  # of each stretch's first row
    end: int = 0  # the step after the last of those rows
    whole_rows: int = 0  # of all the data, which format 3 knows only by their `checksum`
    whole_checksum: str = ""
    # A few stretches themselves, by their first step, which know a copy that was rounded to within the `tolerance`.
    samples: Sequence[tuple[int, Sequence[float]]] = ()
    tolerance: float = 0.0

    @classmethod
    def of(cls, fitted: Dataset) -> "Landmarks":
        marks = {}
        stride = max(_WIDTH // 2, fitted.rows // _MOST)
        ends = []
        for index, segment in enumerate(fitted.segments):
            first = fitted.place(index).step
            ends.append(first + len(segment))
            for start in [*range(0, len(segment) - _WIDTH, stride), max(len(segment) - _WIDTH, 0)]:
                values = segment[start : start + _WIDTH][:, len(fitted.inputs)]
                is_telling = (
                    np.count_nonzero(np.diff(values.astype(np.float32))) >= _WIDTH // 2 and len(set(values)) > 2
                )
                if len(values) == _WIDTH and is_telling:
                    marks[int(window_hashes(values, _WIDTH)[0])] = first + start
        tables = [each.rows for each in fitted.experiments]
        return cls(list(marks), list(marks.values()), max(ends), sum(map(len, tables)), checksum(tables))

    def with_samples(self, fitted: Dataset, error: float) -> "Landmarks":
        """New rows differ from any stretch by about the RMS `error` of their prediction, unless both are quiet."""
        samples = []
        for index, segment in enumerate(fitted.segments):
            for start in range(len(segment) - _WIDTH, -1, -max(_WIDTH, fitted.rows // _MOST_SAMPLES)):
                values = segment[start : start + _WIDTH][:, len(fitted.inputs)]
                if np.median(np.abs(np.diff(values, 2))) > error / 2 and len(set(values)) > _WIDTH // 2:
                    samples.append((fitted.place(index).step + start, values.tolist()))
        return replace(self, samples=samples[:: 1 + len(samples) // (2 * _MOST_SAMPLES)], tolerance=error / 3)

    def step_of(self, table: Rows) -> int | None:
        """The step that the table's row 0 has in the record, if it holds some of the record's."""
        for start in range(0, len(table) if self.hashes else 0, CHUNK_ROWS):
            for column in table[start : start + CHUNK_ROWS + _WIDTH].T:
                hashes = window_hashes(column, _WIDTH)
                for row in np.flatnonzero(np.isin(hashes, self.hashes))[:1]:
                    return self.steps[list(self.hashes).index(hashes[row])] - start - int(row)
                for step, values in self.samples:
                    rows = np.flatnonzero(np.abs(column[: 1 - _WIDTH] - values[0]) <= self.tolerance)
                    for lag, value in enumerate(values):
                        rows = rows[np.abs(column[rows + lag] - value) <= self.tolerance]
                    if len(rows):
                        return step - start - int(rows[0])
        is_covered = not self.hashes and 0 < self.whole_rows <= len(table)
        return 0 if is_covered and checksum([table[0 : self.whole_rows]]) == self.whole_checksum else None
