"""When a record's rows were taken, and so which of them are consecutive."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta  # not pandas, which a pickled monitor must do without
from zoneinfo import ZoneInfo

import numpy as np

from paclti.errors import InputError
from paclti.values import is_number

HOUR = 3600.0
DAY = 86400.0
WEEK = 7 * 86400.0
_MONTH = 365.25 / 12 * DAY
_SKIP = 1.5  # a step of this many sample times has skipped a row
_COARSEST_CLOCK = 60.0  # seconds: a logger may drop the seconds, but not the minutes
_FEWEST_REPEATS = 4
_FEWEST_CYCLES = 3
_FULL = 0.9  # of its rows that a record must have, for a calendar that skips to describe it


@dataclass(frozen=True)
class Calendar:
    """Times are given from `origin`: in seconds if they are dates, and otherwise in the user's unit."""

    step: float
    origin: float  # the first row's time; for dates, in seconds from 1970
    dated: bool
    resolution: float = 0.0  # of a clock that is printed too coarsely for its rate
    cycle: int = 0  # the steps in a day or a week, if only the `slots` among them have rows
    slots: tuple[int, ...] = ()
    zone: float | None = None  # the first date's offset from UTC in seconds, if it stated one
    zone_name: str | None = None  # of that zone, if it has one, such as "Europe/Berlin"
    exact_step: float = 0.0  # with all its digits, which count far from the origin. 0 if `step` is exact

    @property
    def months(self) -> int:
        """In a step, if it is a whole number of them."""
        count = round(self.step / _MONTH)
        return count if self.dated and count and abs(self.step / _MONTH - count) < 0.05 else 0

    def unjoined(self) -> "Calendar":
        return replace(self, cycle=0, slots=())

    def row_at(self, times: np.ndarray) -> np.ndarray:
        """The number that a row at each time has, counting from the first and including rows that are missing."""
        steps = np.round(times / (self.months * _MONTH or self.exact_step or self.step))
        if not self.slots:
            return steps
        return steps // self.cycle * len(self.slots) + np.searchsorted(self.slots, steps % self.cycle)

    def row_in_zone(self, time: float, zone: float | None) -> int:
        """`row_at`, for a time on a clock with this offset from UTC. Without one it is a local time of our zone."""
        if zone is None and self.zone_name:
            local = datetime(1970, 1, 1, tzinfo=ZoneInfo(self.zone_name)) + timedelta(seconds=self.origin + time)
            zone = (local.utcoffset() or timedelta()).total_seconds()
        shift = 0.0 if zone is None or self.zone is None else zone - self.zone
        # Rows go by elapsed time. Only office hours follow the wall clock through the hour of summer time.
        if not (self.slots and abs(shift) <= HOUR):
            time -= shift
        return int(self.row_at(np.array(time)))

    def row_of_label(self, label: object) -> int | None:
        """None unless the label is a time of this calendar's kind."""
        if self.dated and isinstance(label, datetime):
            wall = (label.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()
            offset = label.utcoffset()
            return self.row_in_zone(wall - self.origin, None if offset is None else offset.total_seconds())
        if isinstance(label, timedelta):
            label = label.total_seconds()
        return self.row_in_zone(label - self.origin, None) if is_number(label) and not self.dated else None

    def time_of(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `row_at`."""
        if self.slots:
            rows = rows // len(self.slots) * self.cycle + np.array(self.slots)[rows % len(self.slots)]
        return rows * self.step

    def rows_skipped(self, times: np.ndarray) -> np.ndarray:
        """Between each time and the next; −1 where the time fails to advance."""
        steps = np.diff(times)
        skipped = np.diff(self.row_at(times)) - 1 if self.slots else np.round(steps / self.step) - 1
        is_skip = steps >= max(_SKIP * self.step, self.step + self.resolution)
        is_stuck = steps < 0 if self.resolution > self.step else steps <= 0
        return np.where(is_stuck, -1, np.where(is_skip, np.maximum(skipped, 0), 0)).astype(int)


def calendar_of(times: np.ndarray, origin: float, dated: bool, label: str) -> Calendar | None:
    """From a record's first times, which may jitter and skip but not wander. None if they never advance."""
    times = times[np.isfinite(times)]
    steps = np.diff(times)
    if not (steps > 0).any():
        return None
    usual = float(np.median(steps[steps > 0]))
    single_steps = steps[(steps > 0) & (steps < _SKIP * usual)]
    plain = Calendar(_rounded(single_steps.mean()), origin, dated)
    if found := _with_regular_skips(plain, times) or _with_coarse_clock(plain, times):
        return found
    if np.mean(steps[steps > 0] < usual / 2) > 0.1:
        raise InputError(
            f"The times of {label} are not evenly spaced: many steps are under half the usual {usual:.4g}. "
            "A linear predictor needs one sample time. Resample the record, or put empty rows where some are missing."
        )
    return replace(plain, exact_step=_exact_step(times, plain.step))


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


def _rounded(step: float) -> float:
    return float(f"{step:.6g}")


def _with_regular_skips(plain: Calendar, times: np.ndarray) -> Calendar | None:
    """Nights or weekends: times of the day or the week at which there is never a row."""

    def gaps(calendar: Calendar) -> int:
        return int(np.sum(calendar.rows_skipped(times) > 0))

    found = []
    for period in (DAY, WEEK) if plain.dated else ():
        cycle = round(period / plain.step)
        if cycle > 1 and math.isclose(cycle * plain.step, period, rel_tol=0.01):
            slots = np.unique(np.round(times * cycle / period).astype(int) % cycle)
            calendar = replace(plain, step=period / cycle, cycle=cycle, slots=tuple(slots.tolist()))
            is_full = len(times) >= max(_FULL * np.ptp(calendar.row_at(times)), _FEWEST_CYCLES * len(slots))
            if is_full and gaps(plain) - gaps(calendar) >= _FEWEST_CYCLES - 1:
                found.append(calendar)
    return min(found, key=gaps, default=None)


def _with_coarse_clock(plain: Calendar, times: np.ndarray) -> Calendar | None:
    """Steps that alternate between two neighbouring multiples of the last digit, just as rounding makes them."""
    steps = np.diff(times)
    sizes, counts = np.unique(np.round(steps / plain.step, 3), return_counts=True)
    usual = plain.step * sizes[counts >= max(10, 0.01 * len(steps))]
    if len(usual) != 2 or usual[0] < 0:
        return None
    digit = usual[1] - usual[0]
    is_usual = np.abs(steps - usual.mean()) < 0.51 * digit
    longest = max(np.split(times, np.flatnonzero(~is_usual) + 1), key=len)
    rows = np.arange(len(longest))
    step, start = np.polyfit(rows, longest, 1)
    if len(longest) < 20 or np.ptp(longest - start - step * rows) > 1.1 * digit:
        return None
    # Times that all come twice, or all three times, are more likely those of a table of several units.
    repeats = np.unique(longest, return_counts=True)[1][1:-1]
    if usual[0] == 0 and (digit > _COARSEST_CLOCK or (not np.ptp(repeats) and repeats[0] < _FEWEST_REPEATS)):
        return None
    return replace(plain, step=float(f"{step:.4g}"), resolution=float(digit))
