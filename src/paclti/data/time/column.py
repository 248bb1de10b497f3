"""A column of times, read a block at a time in every spelling that still fits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paclti.data.rows import CHUNK_ROWS
from paclti.data.tables.spool import Spool
from paclti.data.time.clock import DAY, Clock, Times, clock_of, is_near
from paclti.data.time.dates import Spelling, spellings, zone_of
from paclti.errors import InputError


class Evenness(NamedTuple):
    """How well times keep to one clock."""

    backwards: float
    skips: float
    step: float


class _Reading:
    def __init__(self, spelling: Spelling) -> None:
        self.spelling = spelling
        self._spool = Spool(1)
        self._origin: pd.Timestamp | None = None
        self._last = 0.0
        self._days = 0

    def add(self, cells: pd.Series) -> int | None:
        """The first cell that is not spelled so, if there is one."""
        parsed = self.spelling.parse(cells) if cells.notna().any() else pd.Series(np.full(len(cells), np.nan))
        if (unread := np.flatnonzero(parsed.isna().to_numpy() & cells.notna().to_numpy())).size:
            return int(unread[0])
        values = np.full(len(cells), np.nan)
        present = parsed.notna().to_numpy()
        if present.any():
            self._origin = parsed.dropna().iloc[0] if self._origin is None else self._origin
            elapsed = parsed.dropna() - self._origin
            values[present] = elapsed.dt.total_seconds() if elapsed.dtype.kind == "m" else elapsed
            if self.spelling.is_time_of_day:
                values[present] = self._past_midnight(values[present])
        self._spool.add(values[:, None])
        return None

    def _past_midnight(self, seconds: np.ndarray) -> np.ndarray:
        days = self._days + np.cumsum(np.diff(seconds, prepend=self._last) < -0.9 * DAY)
        self._last = seconds[-1]
        self._days = days[-1]
        return seconds + DAY * days

    def times(self, zone: str | None) -> Times:
        if isinstance(self._origin, pd.Timestamp):
            return Times(self._spool.finish(), self._origin.timestamp(), dated=True, zone=zone)
        return Times(self._spool.finish(), float(self._origin or 0))


class TimeColumn:
    """Whether a date has its day or its month first may show only at the column's end, so nothing is settled before."""

    def __init__(self, time_format: str | None, where: str, usual_format: str | None = None) -> None:
        """`usual_format` is that of earlier files, which settles a tie."""
        self._usual = usual_format
        self._format = time_format
        self._where = where
        self._readings: list[_Reading] = []
        self._waiting = 0  # rows before the first time
        self._first: Any = None

    def add(self, cells: pd.Series, lines: Sequence[int]) -> None:
        """Numbers, dates or text, with NaN where a time is missing."""
        if not self._readings:
            if cells.isna().all():
                self._waiting += len(cells)
                return
            self._first = cells.dropna().iloc[0]
            self._readings = [_Reading(each) for each in spellings(cells.dropna(), self._format, self._where)]
            for reading in self._readings:
                reading.add(pd.Series(np.full(self._waiting, np.nan)))
        unread = [reading.add(cells) for reading in self._readings]
        if None not in unread:
            row = max(each or 0 for each in unread)
            raise InputError(
                f"{self._where}, line {lines[row]}: {cells.iloc[row]!r} is not a time like the others. Correct it, or "
                "give the spelling with --time-format, such as '%d.%m.%Y %H:%M' (time_format= in Python)."
            )
        self._readings = [reading for reading, row in zip(self._readings, unread, strict=True) if row is None]

    def finish(self) -> tuple[Times, str]:
        """The times and their spelling. Of several that fit, the right one makes time jump about least."""
        if not self._readings:
            raise InputError(f"{self._where} holds no time. Name another column with --time.")
        found = {each.spelling.name: each.times(zone_of(self._first)) for each in self._readings}
        if self._usual in found:
            return found[self._usual], self._usual
        if len(found) == 1:
            return next((times, name) for name, times in found.items())
        fits = {name: evenness(times) for name, times in found.items()}
        best, *others = sorted(fits, key=lambda name: (fits[name].backwards, fits[name].skips))
        for other in set(others) - {"numbers"}:
            is_tied = (fits[other].backwards, fits[other].skips) == (0, fits[best].skips)
            if is_tied and best != "numbers" and not is_near(fits[best].step, fits[other].step):
                raise InputError(
                    f"{self._where} holds dates like {self._first!r}, which could be {best} or {other}. Say which, "
                    "with --time-format (time_format= in Python)."
                )
        return found[best], best


def evenness(times: Times) -> Evenness:
    try:
        clock = clock_of(times, "")
    except InputError:
        return Evenness(0, math.inf, 1.0)
    if clock is None:
        return Evenness(math.inf, 0, 1.0)
    between = np.concatenate([skipped for _, skipped in skips(times, clock)])
    return Evenness(int(np.sum(between < 0)), int(np.sum(between > 0)), clock.step)


def skips(times: Times, clock: Clock) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A piece at a time: the rows that do not follow the one before, and `Clock.rows_skipped` before each."""
    for start in range(0, len(times.values), CHUNK_ROWS):
        between = clock.rows_skipped(clock.elapsed(times.part(start, start + CHUNK_ROWS + 1)))
        yield start + 1 + np.flatnonzero(between), between[between != 0]
