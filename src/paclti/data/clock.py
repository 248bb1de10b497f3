"""When a record's rows fall. One `Clock` is found for a fit and saved, and it places every later row."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from paclti.common.errors import InputError
from paclti.data.rows import CHUNK_ROWS, Rows

HOUR = 3600.0
DAY = 86400.0
WEEK = 7 * DAY
MONTH = 365.25 / 12 * DAY
_SKIP = 1.5  # a step of this many sample times has skipped a row
_COARSEST_CLOCK = 60.0  # seconds: a logger may drop the seconds, but not the minutes
_FEWEST_REPEATS = 4  # of each time, for a coarse clock to be likelier than several units
_FEWEST_CYCLES = 3  # days or weeks with the same skips, for those to be no chance
_FULL = 0.9  # of its rows that a record must have, for a calendar that skips to describe it
_MONTHLY = ("MS", "ME", "BMS", "BME")  # pandas' offsets
_HALF_MONTHLY = ("SMS-15", "SMS-16", "SME-15")


class Times(NamedTuple):
    """The times of some rows, as they were given."""

    values: Rows  # (time, 1), from `origin`; for dates, in elapsed seconds
    origin: float = 0.0  # for dates, in seconds from 1970: in UTC if there is a zone
    dated: bool = False
    are_counts: bool = False  # whether they only number the rows
    zone: str | None = None  # such as "Europe/Berlin" or "UTC+01:00"
    is_named: bool = True  # False for a file's column that nobody asked for

    def part(self, start: int, stop: int) -> "Times":
        return self._replace(values=self.values[start:stop])

    @property
    def dates(self) -> pd.DatetimeIndex:
        dates = pd.Timestamp(round(self.origin * 1e6), unit="us") + pd.to_timedelta(
            np.round(self.values[:][:, 0] * 1e6), "us"
        )
        return dates.tz_localize("UTC").tz_convert(self.zone) if self.zone else dates


def seconds(dates: pd.DatetimeIndex) -> np.ndarray:
    """From 1970, with NaN for a date that is missing."""
    return np.asarray((dates - pd.Timestamp(0, unit="s", tz=dates.tz and "UTC")).total_seconds())


def localised(dates: pd.DatetimeIndex, zone: object) -> pd.DatetimeIndex:
    """Of an hour that comes twice, the second begins where the wall clock fails to advance."""
    wall = seconds(dates)
    moves = np.diff(wall, prepend=-np.inf)
    usual = np.nanmedian(moves[1:]) if len(moves) > 2 else 0
    set_back_to = np.maximum.accumulate(np.where(moves < usual / 2 + 1e-9, wall, -np.inf))
    return dates.tz_localize(zone, ambiguous=~(wall - set_back_to < HOUR), nonexistent="shift_forward")


def _at_one_hour(wall: pd.DatetimeIndex, first: pd.Timestamp) -> pd.DatetimeIndex:
    """Months that were saved with their offsets lie an hour off for half of the year, and so maybe on another day."""
    hour = first - first.normalize()
    rounded = (wall - hour).round("D") + hour
    return rounded.where(abs(rounded - wall) <= pd.Timedelta(hours=2), wall)


def is_near(step: float, other: float) -> bool:
    return 0.9 < step / other < 1.1


@dataclass(frozen=True)
class Clock:
    """A row's step is its number counted from the record's first, rows that are missing included.

    Times are in seconds if they are dates, and otherwise in the user's unit.
    """

    step: float
    origin: float  # the first row's time, as in `Times`
    dated: bool
    zone: str | None = None
    counts: bool = False  # whether the times only number the rows
    by_wall: bool = False  # whether rows keep to the wall clock through summer time, as days and office hours do
    months: float = 0  # in a step, if the rows go by months or half months
    offset: str | None = None  # pandas' name for the days of the month that they fall on, if it has one
    resolution: float = 0.0  # of a clock that is printed too coarsely for its rate
    cycle: int = 0  # the steps in a day or a week, if only the `slots` among them have rows
    slots: tuple[int, ...] = ()
    joined: bool = True  # whether the series carries on across the other slots, or they are gaps
    exact_step: float = 0.0  # with all its digits, which count far from the origin. 0 if `step` is exact

    def places(self, times: Times | None) -> bool:
        """Whether these times are of this clock's kind."""
        return times is not None and (times.dated, times.are_counts) == (self.dated, self.counts)

    def elapsed(self, times: Times) -> np.ndarray:
        """From the record's first row, on the scale on which its rows are evenly spaced."""
        if not self.by_wall and bool(times.zone) == bool(self.zone):
            return times.origin - self.origin + times.values[:][:, 0]
        dates = times.dates
        if self.by_wall:
            wall = self._wall(dates)
            return MONTH * self._months_to(wall) if self.months else np.asarray((wall - self._first).total_seconds())
        if self.zone:
            return seconds(localised(dates, self.zone)) - self.origin
        # The record stated no zone, so it is taken to have been in theirs.
        return (
            seconds(dates)
            + pd.Timestamp(times.origin, unit="s", tz=times.zone).utcoffset().total_seconds()
            - self.origin
        )

    def steps_of(self, times: Times) -> np.ndarray:
        return self._step_at(self.elapsed(times))

    def rows_skipped(self, elapsed: np.ndarray) -> np.ndarray:
        """Between each time and the next; −1 where the time fails to advance."""
        moves = np.diff(elapsed)
        skipped = np.diff(self._step_at(elapsed)) - 1 if self.slots and self.joined else np.round(moves / self.step) - 1
        is_skip = moves >= max(_SKIP * self.step, self.step + self.resolution)
        is_stuck = moves < 0 if self.resolution > self.step else moves <= 0
        return np.where(is_stuck, -1, np.where(is_skip, np.maximum(skipped, 0), 0)).astype(int)

    def usual_step(self, times: Times) -> float:
        """Of other rows, to hold against `step`."""
        moves = np.diff(self.elapsed(times))
        moves = (
            moves[moves <= self.step + self.resolution]
            if self.resolution and np.median(moves) < 2 * self.resolution
            else moves
        )
        usual = np.nanmean(moves) if self.resolution else np.nanmedian(moves)
        return float(usual or np.nanmedian(np.diff(times.values[:][:, 0])))

    def distances(self, last: int, count: int) -> np.ndarray:
        """The time from the row at step `last` to each of the next `count`."""
        steps = last + np.arange(count + 1)
        if self.slots and self.joined:
            steps = steps // len(self.slots) * self.cycle + np.array(self.slots)[steps % len(self.slots)]
        return (steps[1:] - steps[0]) * (self.exact_step or self.step)

    def dates_after(self, dates: pd.DatetimeIndex, last: int, count: int) -> pd.DatetimeIndex:
        """Of the `count` rows after `dates`, whose last has the step `last`. They keep those dates' zone."""
        later = pd.to_timedelta(np.round(self.distances(last, count) * 1e6), "us")
        if not self.by_wall:
            return dates[-1] + later
        wall = self._wall(dates[-_FEWEST_REPEATS:])
        if self.months:  # a month is the same month by its first day or by its last
            wall = _at_one_hour(wall, self._first)
            offset = _offset_of(
                wall, (self.offset, *_MONTHLY, *_HALF_MONTHLY) if self.offset else _MONTHLY[:2], self.months
            )
            step = (
                to_offset(offset) * math.ceil(self.months) if offset else pd.DateOffset(months=math.ceil(self.months))
            )
            following = pd.DatetimeIndex([wall[-1] + step * each for each in range(1, count + 1)])
        else:
            following = wall[-1] + later
        return localised(following, self.zone or dates.tz).tz_convert(dates.tz) if dates.tz else following

    @property
    def _first(self) -> pd.Timestamp:
        return self._wall(Times(np.zeros((1, 1)), self.origin, True, zone=self.zone).dates)[0]

    def _wall(self, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
        return (dates.tz_convert(self.zone) if dates.tz and self.zone else dates).tz_localize(None)

    def _months_to(self, wall: pd.DatetimeIndex) -> np.ndarray:
        """To the start of the period that each date lies in."""
        first = self._first
        # In a zone further west, the first of the month falls late on the day before.
        days = wall.round("D") if self.offset == "MS" and first == first.normalize() else _at_one_hour(wall, first)
        months = np.asarray(12 * (days.year - first.year) + days.month - first.month, float)
        if self.months < 1:
            middle = 16 if self.offset == "SME-15" else 15
            return months + 0.5 * (days.day >= middle) - 0.5 * (first.day >= middle)
        ends_its_period = self.offset in ("ME", "BME")
        return np.floor((months + ends_its_period * (self.months - 1)) / self.months) * self.months

    def _step_at(self, elapsed: np.ndarray) -> np.ndarray:
        steps = np.round(elapsed / (self.exact_step or self.step))
        if not self.slots:
            return steps
        return steps // self.cycle * len(self.slots) + np.searchsorted(self.slots, steps % self.cycle)


def _offset_of(wall: pd.DatetimeIndex, names: tuple[str, ...], months: float) -> str | None:
    fitting = (name for name in names if (name in _HALF_MONTHLY) == (months < 1))
    return next((name for name in fitting if all(map(to_offset(name).is_on_offset, wall[:100]))), None)


def clock_of(times: Times, label: str) -> Clock | None:
    """From a record's first times, which may jitter and skip but not wander. None if they never advance."""
    if times.are_counts:
        return Clock(1.0, times.origin, dated=False, counts=True)
    values = times.values[0:CHUNK_ROWS]
    times = times._replace(values=values[np.isfinite(values[:, 0])])
    if not (np.diff(times.values[:][:, 0]) > 0).any():
        return None
    plain = Clock(1.0, times.origin, times.dated, times.zone)
    if not times.dated:
        return _evenly_spaced(plain, times, label)
    if monthly := _by_months(plain, times):
        return monthly
    by_wall = replace(plain, by_wall=True)
    clock = _evenly_spaced(min(plain, by_wall, key=lambda each: _unevenness(each.elapsed(times))), times, label)
    # Where no change of clock tells, days and office hours are taken to keep to the wall clock.
    is_tied = np.array_equal(plain.elapsed(times).round(3), by_wall.elapsed(times).round(3))
    return replace(clock, by_wall=True) if is_tied and (clock.slots or clock.step > 0.9 * DAY) else clock


def _unevenness(elapsed: np.ndarray) -> tuple[int, int]:
    moves = np.diff(elapsed).round(3)
    return int(np.sum(moves <= 0)), len(np.unique(moves))


def _by_months(plain: Clock, times: Times) -> Clock | None:
    moves = np.abs(np.diff(times.values[:][:, 0]))
    halves = 2 * np.median(moves) / MONTH
    if abs(halves - round(halves)) > 0.2 or not round(halves) or (len(moves) > 4 and np.ptp(moves) <= HOUR):
        return None
    wall = times.dates.tz_localize(None)
    wall = _at_one_hour(wall, wall[0])
    months = round(halves) / 2
    offset = _offset_of(wall, (*_MONTHLY, *_HALF_MONTHLY), months)
    is_same_day = months.is_integer() and np.ptp(wall.day) <= 3  # the last days of February are missing
    if not (offset or is_same_day) or (months > 1 and not months.is_integer()):
        return None
    return replace(plain, step=months * MONTH, by_wall=True, months=months, offset=offset)


def _evenly_spaced(plain: Clock, times: Times, label: str) -> Clock:
    elapsed = plain.elapsed(times)
    moves = np.diff(elapsed)
    usual = float(np.median(moves[moves > 0]))
    plain = replace(plain, step=float(f"{moves[(moves > 0) & (moves < _SKIP * usual)].mean():.6g}"))
    if found := _with_regular_skips(plain, elapsed) or _with_coarse_clock(plain, elapsed):
        return found
    if np.mean(moves[moves > 0] < usual / 2) > 0.1:
        raise InputError(
            f"The times of {label} are not evenly spaced: many steps are under half the usual {usual:.4g}. "
            "A linear predictor needs one sample time. Resample the record, or put empty rows where some are missing."
            f"{ignoring(times)}"
        )
    return replace(plain, exact_step=_exact_step(elapsed, plain.step))


def ignoring(times: Times) -> str:
    """A further remedy, for a column that was taken for the time unasked."""
    return "" if times.is_named else " If that column is not the rows' time, give ignore_time=True."


def _exact_step(times: np.ndarray, step: float) -> float:
    """The mean step over all the times; or, where their jitter allows, the shortest number that is as good."""
    rows = np.append(0, np.cumsum(np.round(np.diff(times) / step)))
    if rows[-1] <= 0:
        return 0.0
    mean = float((times[-1] - times[0]) / rows[-1])
    uncertainty = 2 * np.ptp(times - mean * rows) / rows[-1]
    for digits in range(1, 7):
        round_step = float(f"{mean:.{digits}g}")
        round_rate = float(f"{1 / mean:.{digits}g}")
        for candidate in (round_step, 1 / round_rate):
            if abs(candidate - mean) <= uncertainty:
                return candidate
    return mean


def _with_regular_skips(plain: Clock, elapsed: np.ndarray) -> Clock | None:
    """Nights or weekends: times of the day or the week at which there is never a row."""

    def gaps(clock: Clock) -> int:
        return int(np.sum(clock.rows_skipped(elapsed) > 0))

    found = []
    for period in (DAY, WEEK) if plain.dated else ():
        cycle = round(period / plain.step)
        if cycle > 1 and math.isclose(cycle * plain.step, period, rel_tol=0.01):
            slots = np.unique(np.round(elapsed * cycle / period).astype(int) % cycle)
            clock = replace(plain, step=period / cycle, cycle=cycle, slots=tuple(slots.tolist()))
            is_full = len(elapsed) >= max(_FULL * np.ptp(clock._step_at(elapsed)), _FEWEST_CYCLES * len(slots))
            if is_full and gaps(plain) - gaps(clock) >= _FEWEST_CYCLES - 1:
                found.append(clock)
    return min(found, key=gaps, default=None)


def _with_coarse_clock(plain: Clock, elapsed: np.ndarray) -> Clock | None:
    """Steps that alternate between two neighbouring multiples of the last digit, just as rounding makes them."""
    moves = np.diff(elapsed)
    sizes, counts = np.unique(np.round(moves / plain.step, 3), return_counts=True)
    usual = plain.step * sizes[counts >= max(10, 0.01 * len(moves))]
    if len(usual) != 2 or usual[0] < 0:
        return None
    digit = usual[1] - usual[0]
    is_usual = np.abs(moves - usual.mean()) < 0.6 * digit
    longest = max(np.split(elapsed, np.flatnonzero(~is_usual) + 1), key=len)
    if len(longest) < 20:
        return None
    rows = np.arange(len(longest))
    step, start = np.polyfit(rows, longest, 1)
    if np.ptp(longest - start - step * rows) > 1.1 * digit:
        return None
    # Times that all come twice, or all three times, are more likely those of a table of several units.
    repeats = np.unique(longest, return_counts=True)[1][1:-1]
    if usual[0] == 0 and (digit > _COARSEST_CLOCK or (not np.ptp(repeats) and repeats[0] < _FEWEST_REPEATS)):
        return None
    return replace(plain, step=float(f"{step:.4g}"), resolution=float(digit), exact_step=float(step))
