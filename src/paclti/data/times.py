"""Times from a column or an index. pandas parses them, and a column is read in every way that could be meant."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import timezone
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paclti.common.errors import InputError
from paclti.data.clock import DAY, Clock, Times, clock_of, is_near, localised, seconds
from paclti.data.rows import CHUNK_ROWS, Spool

CLOCK = re.compile(r"\d+:\d\d(:\d\d)?([.,]\d+)?")
DATE = re.compile(r"\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{1,4}([ T,].*)?|\d{4}-\d\d")
_END_OF_DAY = r"(?<=[ T])24(?=:00(?!:[0-9]*[1-9]))"
_DURATION = re.compile(r"-?\d+ days?,? [-+]?[\d:.]+")
_SERIAL_DAYS = (25569, 73050)  # a spreadsheet's numbers for 1970 and 2100
_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.])\d{1,2}\2(\d{2}|\d{4})([ T,].*)?")
_ZONE = re.compile(r":\d\d([.,]\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")
_MOST_REPEATS = 100  # of each time: in a table of many units, or by a clock that drops the seconds
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DURATIONS = {"%H:%M": 60.0, "%H:%M:%S": 1.0, "%M:%S": 1.0}  # the seconds in a unit of the last field


class Spelling(NamedTuple):
    """`parse` gives NaN or NaT for a cell that is not spelled so."""

    name: str
    parse: Callable[[pd.Series], pd.Series]
    is_time_of_day: bool = False


def spellings(sample: pd.Series, time_format: str | None, where: str) -> list[Spelling]:
    """Those that may fit a column whose first cells, all present, are `sample`. The likelier come first."""
    if time_format is not None:
        return [_as_told(time_format)]
    if sample.dtype.kind == "M":
        return [Spelling("dates", lambda cells: pd.to_datetime(cells, utc=True))]
    if sample.dtype.kind != "O":
        return [*_packed(float(sample.iloc[0])), _as_told("excel" if _are_serial_days(sample, where) else "numbers")]
    first = sample.iloc[0]
    if _DURATION.fullmatch(first):
        return [Spelling("durations", lambda cells: pd.to_timedelta(cells, errors="coerce").dt.total_seconds())]
    if CLOCK.fullmatch(first):
        return [_clock(sample, where)]
    if found := _NUMERIC_DATE.fullmatch(first):
        mark = found[2]
        year = "%Y" if len(found[3]) == 4 else "%y"
        orders = [("%m", "%d", year), ("%d", "%m", year)][:: 1 if mark == "/" else -1]
        formats = [mark.join(order) for order in ([*orders, (year, "%m", "%d")] if year == "%y" else orders)]
        return [Spelling(each, functools.partial(_date_then_time, each)) for each in formats]
    style = "ISO8601" if _dates("ISO8601", sample[:1]).notna().all() else "mixed"
    return [Spelling("dates", functools.partial(_dates, style))]


def looks_like_time(cell: object) -> bool:
    return isinstance(cell, str) and any(each.fullmatch(cell.strip()) for each in (CLOCK, DATE, _DURATION))


def zone_of(cell: object) -> str | None:
    """The zone that a date states: its name if it has one, and otherwise its offset."""
    if isinstance(cell, str) and (found := _ZONE.search(cell)):
        cell = pd.Timestamp(f"2000-01-01 00:00 {found[2]}")
    if not isinstance(cell, pd.Timestamp) or cell.tz is None:
        return None
    name = getattr(cell.tz, "key", None) or getattr(cell.tz, "zone", None)  # zoneinfo's word, and pytz's
    return name or str(timezone(cell.utcoffset()))


def as_text(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iuf":
        return cells.map("{:.15g}".format, na_action="ignore").astype(object)
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "string":
        return cells
    return cells.astype(str).astype(object).where(cells.notna())


def _dates(style: str, cells: pd.Series) -> pd.Series:
    text = as_text(cells)
    dates = pd.to_datetime(text, format=style, errors="coerce", utc=True)
    if style == "ISO8601" and dates.isna().any():  # the standard allows a comma before a fraction of a second
        dates = pd.to_datetime(text.str.replace(",", "."), format=style, errors="coerce", utc=True)
    if dates.isna().any() and (ends_a_day := text.str.contains(_END_OF_DAY).eq(True)).any():
        dates[ends_a_day] = _dates(style, text[ends_a_day].str.replace(_END_OF_DAY, "00", regex=True)) + pd.Timedelta(
            days=1
        )
    return dates.where(dates.dt.year > 1) if style == "mixed" else dates  # a guess that found no year is wrong


def _are_serial_days(sample: pd.Series, where: str) -> bool:
    """A spreadsheet counts days from 1899. An hour or a minute of one has endless digits, as no logger's step has."""
    if not sample.between(*_SERIAL_DAYS).all() or len(sample) < 2:
        return False
    step = float(sample.diff().abs().median())
    name = where.partition(" of ")[0].casefold()
    if re.search("dat[eu]|day", name):
        return True
    if step == 1 and not re.search(r"[(\[]|sec|sample|row|step|index", name):
        raise InputError(
            f"{where} counts up from {sample.iloc[0]:g}, which could be a spreadsheet's dates or plain numbers. Say "
            "which, with --time-format excel or numbers (time_format= in Python)."
        )
    return (
        0 < step < 1
        and math.isclose(DAY * step, round(DAY * step), rel_tol=1e-4)
        and float(f"{step:.3g}") != round(step, 7)
    )


def _from_serial_days(cells: pd.Series) -> pd.Series:
    days = pd.to_numeric(as_text(cells).str.replace(",", "."), errors="coerce")
    return pd.to_datetime(days, unit="D", origin="1899-12-30", utc=True).dt.round("s")


def _as_told(time_format: str) -> Spelling:
    if time_format == "excel":
        return Spelling(time_format, _from_serial_days)
    if time_format == "numbers":
        return Spelling(time_format, functools.partial(pd.to_numeric, errors="coerce"))
    if unit := _DURATIONS.get(re.sub(r"[.,]%f$", "", time_format)):
        return Spelling(time_format, functools.partial(_duration, unit), is_time_of_day=True)
    if re.fullmatch(r"%[dmyY][-/.]%[dm][-/.]%[dmyY]", time_format):  # a time of day may follow
        return Spelling(time_format, functools.partial(_date_then_time, time_format))
    try:
        _dates(time_format, pd.Series([""]))
    except (ValueError, re.error) as error:
        raise InputError(
            f"time_format {time_format!r} is no format: {error}. Give one such as '%d.%m.%Y %H:%M'."
        ) from None
    return Spelling(time_format, functools.partial(_dates, time_format))


def _packed(first: float) -> list[Spelling]:
    digits = f"{first:.15g}"
    if not (digits.isdecimal() and len(digits) in _PACKED and 1800 < int(digits[:4]) < 2200):
        return []
    return [Spelling(_PACKED[len(digits)], functools.partial(_dates, _PACKED[len(digits)]))]


def _clock(sample: pd.Series, where: str) -> Spelling:
    """Of two fields, only seconds have a fraction, and only hours stop at 24."""
    if sample.iloc[0].count(":") == 2 or sample.str.count(":").max() == 2:
        return Spelling("%H:%M:%S", _time_of_day, is_time_of_day=True)
    if sample.str.contains("[.,]").any():
        return _as_told("%M:%S")
    if (sample.str.extract(r"(\d+)")[0].astype(float) > 24).any():
        raise InputError(
            f"{where} holds times like {sample.iloc[-1]!r}, which could be minutes and seconds or hours and minutes. "
            "Say which, with --time-format %M:%S or %H:%M (time_format= in Python)."
        )
    return _as_told("%H:%M")


def _duration(unit: float, cells: pd.Series) -> pd.Series:
    text = as_text(cells)
    fields = text.where(text.str.fullmatch(CLOCK.pattern).eq(True)).astype(object).str.replace(",", ".").str.split(":")
    return unit * fields.map(lambda parts: np.polyval([*map(float, parts)], 60), na_action="ignore").astype(float)


def _time_of_day(cells: pd.Series) -> pd.Series:
    text = as_text(cells)
    whole = text.where(text.str.count(":") != 1, text + ":00").str.replace(",", ".")
    return pd.to_timedelta(whole.where(text.str.contains(":").eq(True)), errors="coerce").dt.total_seconds()


def _date_then_time(date_format: str, cells: pd.Series) -> pd.Series:
    """The two are parsed apart, because one format could not fit both midnight and a fraction of a second."""
    parts = as_text(cells).str.extract(r"([-/.\d]+)[ T,]*(.*)")
    times = "1970-01-01 " + parts[1].replace("", "00:00")
    clock = _dates("ISO8601", times)
    if clock.isna().any():
        clock = _dates("mixed", times.where(times.str.contains(r":|[AaPp][Mm]")))
    return _dates(date_format, parts[0]) + (clock - pd.Timestamp(0, tz="UTC"))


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
        present = cells.notna().to_numpy()
        values = np.full(len(cells), np.nan)
        if present.any():
            parsed = self.spelling.parse(cells[present])
            if (unread := np.flatnonzero(present)[parsed.isna().to_numpy()]).size:
                return int(unread[0])
            self._origin = parsed.iloc[0] if self._origin is None else self._origin
            elapsed = parsed - self._origin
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


def advances(times: Times | None) -> bool:
    """Whether a column that nobody named is plainly the clock. A version number only looks like a date."""
    if times is None:
        return False
    moves = np.diff(times.values[0:CHUNK_ROWS][:, 0])
    return len(moves) < 2 or _MOST_REPEATS * int(np.count_nonzero(np.nan_to_num(moves))) >= len(moves)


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


def _native(index: pd.Index) -> pd.Index:
    """Arrow's types and Python's dates as pandas' own."""
    if isinstance(index.dtype, pd.ArrowDtype):
        index = pd.Index(index.array.__arrow_array__().to_pandas(), name=index.name)
    if index.inferred_type in ("date", "datetime"):
        return pd.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)
    return index


def times_of(index: pd.Index | None) -> Times | None:
    if index is None or not len(index) or isinstance(index, pd.MultiIndex) or index.isna().all():
        return None
    index = _native(index)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if index.dtype.kind == "M":
        first = index.dropna()[:1]
        elapsed = np.asarray((index - first[0]).total_seconds())
        return Times(elapsed[:, None], seconds(first).item(), dated=True, zone=zone_of(first[0]))
    if index.dtype.kind not in "iufm":
        return _from_text(index.astype(str).astype(object))
    numbers = np.asarray(index.total_seconds() if index.dtype.kind == "m" else index, dtype=float)
    origin = float(numbers[np.isfinite(numbers)][0])
    are_counts = index.dtype.kind in "iu" and not (len(index) > 1 and np.median(np.diff(numbers)) > 1)
    return Times((numbers - origin)[:, None], origin, are_counts=are_counts)


def _from_text(index: pd.Index) -> Times | None:
    """As `read_csv(index_col=0)` leaves dates."""
    if not looks_like_time(index[0]):
        return None
    column = TimeColumn(None, "The index")
    try:
        column.add(pd.Series(index, dtype=object), range(len(index)))
        return times if advances(times := column.finish()[0]) else None
    except InputError:
        return None


def in_zone(times: Times | None, zone: str) -> Times | None:
    """Dates that state no zone are local times of this one."""
    if times is None or not times.dated:
        return times
    found = times._replace(zone=zone) if times.zone else times_of(localised(times.dates, zone))
    return found and found._replace(is_named=times.is_named)


def index_of(times: Times | None) -> pd.Index | None:
    """The inverse of `times_of`."""
    if times is None:
        return None
    return times.dates if times.dated else pd.Index(times.origin + times.values[:][:, 0])


def continued(index: pd.Index, count: int, clock: Clock | None) -> pd.Index:
    """The labels of the next `count` rows, by the `clock`. Only labels that it cannot place go by their own steps."""
    times = times_of(index := _native(index))
    if times and not (clock and clock.places(times)):
        clock = clock_of(times, "the data")
    if times is None or clock is None:
        return pd.RangeIndex(len(index), len(index) + count)
    last = int(clock.steps_of(times.part(len(index) - 1, len(index))).item())
    if isinstance(getattr(index, "freq", None), pd.offsets.CustomBusinessDay):  # it knows its holidays
        return pd.date_range(index[-1], periods=count + 1, freq=index.freq, name=index.name)[1:]
    if times.dated:
        dates = clock.dates_after(index if index.dtype.kind == "M" else times.dates, last, count).rename(index.name)
        return dates.to_period(index.freq) if isinstance(index, pd.PeriodIndex) else dates
    distances = clock.distances(last, count)
    if index.dtype.kind == "m":
        return (index[-1] + pd.to_timedelta(distances, "s").round("us")).rename(index.name)
    later = times.origin + times.values[-1:].item() + distances
    return pd.Index(later.round().astype(int) if index.dtype.kind in "iu" else later, name=index.name)
