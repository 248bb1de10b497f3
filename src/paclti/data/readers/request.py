"""What a reader is asked for, which columns are the time, and what it gives."""

import calendar
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Json, UserData
from paclti.data.names import Column, locate, matches, without_unit
from paclti.data.times import CLOCK, as_text, looks_like_time

Columns = Column | Sequence[Column]
MOST_UNUSED = 2  # a date, and a time of day
_MOST_UNITS = 50
_CALENDAR = {name.casefold() for name in (*calendar.day_abbr, *calendar.month_abbr)}
_NAMES = {"time", "timestamp", "date", "datetime", "seconds", "zeit", "tout"}


def listed(given: UserData) -> tuple[UserData, ...]:
    return () if given is None else (given,) if np.ndim(given) == 0 else tuple(given)


@dataclass(frozen=True)
class Reading:
    """The keywords of `read_data` that say how a file is to be read."""

    time: UserData = None
    sheet: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    time_format: str | None = None
    missing: object = ()
    time_zone: str | None = None
    experiment: Column | None = None
    ignore_time: bool = False
    sort_times: bool = False
    usual: Json = field(default_factory=dict)  # how earlier files were read, which settles what this one leaves open

    def __post_init__(self) -> None:
        if self.time_zone is not None and self.time_zone not in available_timezones():
            raise InputError(f"time_zone must be a name such as 'Europe/Berlin', but is {self.time_zone!r}.")
        if self.decimal is not None:
            values.choice("decimal", self.decimal, (".", ","))
        if self.header_row is not None:
            values.whole("header_row", self.header_row, 0, MOST_HEAD_LINES // 2)
        if len(listed(self.time)) > 2:
            raise InputError(f"time names {len(self.time)} columns. Give one, or two for a date and a time of day.")
        if self.time_format is not None and not isinstance(self.time_format, str):
            raise InputError("time_format must be text such as '%d.%m.%Y', or 'excel' for a spreadsheet's numbers.")
        if self.ignore_time and (self.time is not None or self.sort_times):
            raise InputError("ignore_time=True contradicts time= and sort_times=True. Give only one.")

    @property
    def missing_texts(self) -> list[str]:
        """As the command line has them, where "level=0" is for one column."""
        if isinstance(self.missing, Mapping):
            return [f"{name}={each}" for name, own in self.missing.items() for each in listed(own)]
        return list(map(str, listed(self.missing)))

    @property
    def missing_words(self) -> frozenset[str]:
        """A number among them matches as it is spelled too, which serves where its mark is a comma."""
        given = [each for each in listed(self.missing) if isinstance(each, str) and "=" not in each]
        of_a_column = [each.rpartition("=")[2] for each in self.missing_texts if "=" in each]
        words = [each for each in of_a_column if np.isnan(pd.to_numeric(each or "nan", errors="coerce"))]
        return frozenset(each.strip().casefold() for each in (*given, *words))

    def missing_numbers(self, names: Sequence[str], label: str) -> list[list[float]]:
        """For each of these columns."""
        found: list[list[float]] = [[] for _ in names]
        for column, _, text in (each.rpartition("=") for each in self.missing_texts):
            if column and not self.usual:  # a later file may lack the column, as one of future inputs does
                locate(column, names, f"the channels of {label}")
            if not np.isnan(number := pd.to_numeric(text.strip() or "nan", errors="coerce")):
                for place in matches(column, names) if column else range(len(names)):
                    found[place].append(float(number))
        return found


READING_KEYWORDS = tuple(each.name for each in fields(Reading) if each.name != "usual")
MOST_HEAD_LINES = 2000
TIME_SAMPLE_ROWS = 50  # by which an unused column is told to be one of times


class Block(NamedTuple):
    values: np.ndarray  # (row, requested column)
    lines: Sequence[int]  # where each row stands in the file
    time: pd.Series | None = None
    unused: Sequence[pd.Series] = ()  # the cells of `Table.unused`


@dataclass(frozen=True)
class Table:
    names: list[str]  # of the requested columns; '' if unnamed
    blocks: Iterator[Block]
    time_name: str = ""
    unused: Sequence[str] = ()  # the columns that look like time, if none was asked for
    units: Sequence[str] = ()  # from a row of their own
    decimal: str | None = None
    labelled_period: int = 0  # as in `Experiment`
    remarks: list[str] = field(default_factory=list)  # whole once the blocks are read


def like_earlier(reading: Reading, earlier: Json) -> Reading:
    """What the user does not say is as it was for the files of a certificate's own record."""
    kept = {
        name: earlier[name]
        for name in ("time_format", "time_zone", "missing", "sort_times", "ignore_time")
        if name in earlier
        and not getattr(reading, name)
        and (name == "missing" or reading.time is None or name != "ignore_time")
    }
    return replace(reading, usual=earlier, **kept)


def locate_time(reading: Reading, names: Sequence[str], label: str) -> list[int]:
    """A name may hold a comma, so it stands for two columns only if no column has it."""
    wanted = listed(reading.time)
    usual = listed(reading.usual.get("time"))
    if not wanted and not reading.ignore_time and all(isinstance(each, int) or matches(each, names) for each in usual):
        wanted = usual
    if len(wanted) == 1 and isinstance(wanted[0], str) and not matches(wanted[0], names):
        wanted = tuple(wanted[0].split(",", 1))
    return [locate(column, names, label) for column in wanted]


def joined(columns: Sequence[pd.Series]) -> pd.Series | None:
    """A date and a time of day, in either order, as one column."""
    if len(columns) < 2:
        return columns[0] if columns else None
    date, time = map(as_text, columns)
    if date.notna().any() and CLOCK.fullmatch(date.dropna().iloc[0]):
        date, time = time, date
    return date.str.removesuffix(" 00:00:00") + " " + time


def is_named_time(name: str) -> bool:
    return without_unit(name) in _NAMES or (without_unit(name) == "t" and name.startswith("t"))


def may_be_time(name: str, sample: pd.Series) -> bool:
    """Dates, or numbers that have a time's name and keep to one direction."""
    sample = sample.dropna()
    if len(sample) < (3 if sample.dtype.kind in "iuf" else 1):
        return False
    if sample.dtype.kind not in "iuf":
        return sample.dtype.kind == "M" or looks_like_time(str(sample.iloc[0]))
    directions = np.sign(np.diff(sample.to_numpy(float)))
    return is_named_time(name) and abs(directions.sum()) > 0.9 * np.count_nonzero(directions)


def labelled_period(columns: Iterable[Sequence[object]]) -> int:
    """The length of the cycle, if one of these columns goes through a few labels again and again; or else 0."""
    for cells in columns:
        labels = list(cells[: 4 * _MOST_UNITS])
        period = len(set(labels))
        is_calendar = all(str(each).strip().casefold()[:3] in _CALENDAR for each in labels)
        if 1 < period <= len(labels) // 4 and labels[period:] == labels[:-period] and not is_calendar:
            return period
    return 0
