"""Which columns are, or look like, the time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from paclti.data.tables.names import Column, locate, matches, without_unit
from paclti.data.time.dates import CLOCK, as_text
from paclti.data.time.unused_time import looks_like_time
from paclti.readers.request import listed

MOST_UNUSED = 2
_NAMES = {"time", "timestamp", "date", "datetime", "seconds", "zeit", "tout"}


def locate_time(time: Column | Sequence[Column] | None, names: Sequence[str], label: str) -> list[int]:
    """A name may hold a comma, so it stands for two columns only if no column has it."""
    wanted = listed(time)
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


def may_be_time(name: str, sample: pd.Series) -> bool:
    """Dates, or numbers that have a time's name and keep to one direction."""
    sample = sample.dropna()
    if len(sample) < 3:
        return False
    if sample.dtype.kind not in "iuf":
        return sample.dtype.kind == "M" or looks_like_time(str(sample.iloc[0]))
    is_named = without_unit(name) in _NAMES or (without_unit(name) == "t" and name.startswith("t"))
    directions = np.sign(np.diff(sample.to_numpy(float)))
    return is_named and abs(directions.mean()) > 0.9
