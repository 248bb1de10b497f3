"""Which rows a monitor has seen. A time alone does not tell that, because a clock may be wrong or start again."""

import hashlib
import math
import zlib
from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paclti.common.errors import InputError

_MARKED_ROWS = 2048  # the last ones, whose values are known by a checksum
_NO_STEP = -(2**62)
_MOST_RUNS = 200
_MOST_TABLES = 100
_TELLING_MOVES = 8  # a table with fewer may well come again, as that of a frozen sensor does


class Sorted(NamedTuple):
    """A table's rows: first those that are not new, and of these some were `seen` and the others are late."""

    old: int
    seen: int


def _mark(row: np.ndarray) -> int:
    """In single precision, which survives a trip through text."""
    return zlib.crc32(array("f", [math.nan if math.isnan(value) else value + 0.0 for value in row.tolist()]))


def _digest(rows: np.ndarray) -> str:
    return hashlib.sha256(np.where(np.isnan(rows), np.nan, rows).tobytes()).hexdigest()[:16]


@dataclass(eq=False)
class Ledger:
    # Of steps that were seen: the first, and the one after the last.
    runs: list[list[int]] = field(default_factory=list)
    # For the last rows, each at its step modulo their number: that step, and the row's checksum.
    marks: np.ndarray = field(default_factory=lambda: np.full((_MARKED_ROWS, 2), _NO_STEP))
    tables: list[tuple[int, str]] = field(default_factory=list)  # the length and the digest of the last ones

    def add(self, rows: np.ndarray, steps: np.ndarray) -> None:
        """Rows that follow all others."""
        listed = steps.tolist()
        for step in listed:
            if self.runs and self.runs[-1][1] == step:
                self.runs[-1][1] += 1
            else:
                self.runs = [*self.runs[1 - _MOST_RUNS :], [step, step + 1]]
        for step, row in zip(listed[-_MARKED_ROWS:], rows[-_MARKED_ROWS:], strict=True):
            self.marks[step % _MARKED_ROWS] = step, _mark(row)

    def add_table(self, rows: np.ndarray) -> None:
        entry = len(rows), _digest(rows)
        moves = np.count_nonzero(np.diff(np.nan_to_num(rows[:, -1])))
        if moves >= _TELLING_MOVES and entry not in self.tables:
            self.tables = [*self.tables[1 - _MOST_TABLES :], entry]

    def repeated(self, rows: np.ndarray) -> int:
        """How many of the first rows are a table that was seen: all of it again, or a log that has grown."""
        lengths = sorted({length for length, _ in self.tables if length <= len(rows)}, reverse=True)
        return next((length for length in lengths if (length, _digest(rows[:length])) in self.tables), 0)

    def sorted(self, rows: np.ndarray, steps: np.ndarray, following: int, label: str) -> Sorted:
        """For rows that are placed by their times. Those before the step `following` are not new."""
        old = int(np.searchsorted(steps, following))
        repeated = min(self.repeated(rows), old)
        rows, steps = rows[repeated:old], steps[repeated:old]
        marks = self.marks[steps % _MARKED_ROWS]
        is_marked = marks[:, 0] == steps
        agrees = np.array(
            [_mark(row) == mark for row, mark in zip(rows[is_marked], marks[is_marked, 1], strict=True)], bool
        )
        if len(agrees) > 1 and 2 * agrees.sum() < len(agrees):
            raise InputError(
                f"The times of {label} were seen before, but with other values, so its rows were not checked. If its "
                "clock started again, pass the rows without their times, or give ignore_time=True. If its dates were "
                "misread, give time_format=."
            )
        was_there = np.searchsorted(np.ravel(self.runs), steps, side="right") % 2 == 1
        # Older rows are taken on trust beside some that agree, or if an earlier release took them and kept no marks.
        is_trusted = agrees.any() or (self.marks[:, 0] == _NO_STEP).all()
        return Sorted(old, repeated + int(agrees.sum()) + int(np.sum(was_there & ~is_marked)) * bool(is_trusted))

    def lie_in_a_jump(self, steps: np.ndarray, far: int) -> bool:
        """Whether these steps were all skipped, by a jump of the clock that went on `far` beyond them.

        That jump was then a wrong time, and these rows are the next ones.
        """
        later = [run for run in self.runs if run[1] > steps[0]]
        return bool(later) and bool(later[0][0] - steps[-1] > far)

    def rewind(self, step: int) -> None:
        self.runs = [run for run in self.runs if run[1] <= step]
