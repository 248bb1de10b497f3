"""Which columns are, or look like, the time."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from paclti.data.tables.names import locate, matches, without_unit
from paclti.data.time.dates import CLOCK, as_text, looks_like_time
from paclti.readers.request import Reading, listed

MOST_UNUSED = 2  # a date, and a time of day
_MOST_UNITS = 50
_NAMES = {"time", "timestamp", "date", "datetime", "seconds", "zeit", "tout"}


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
        if 1 < period <= len(labels) // 4 and labels[period:] == labels[:-period]:
            return period
    return 0
