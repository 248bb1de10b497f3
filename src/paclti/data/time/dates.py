"""The ways to read a column of times. pandas parses; this only says which spellings are tried."""

import functools
import math
import re
from collections.abc import Callable
from datetime import timezone
from typing import NamedTuple

import numpy as np
import pandas as pd

from paclti.data.time.clock import DAY
from paclti.errors import InputError

CLOCK = re.compile(r"\d+:\d\d(:\d\d)?([.,]\d+)?")
DATE = re.compile(r"\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{1,4}([ T,].*)?|\d{4}-\d\d")
_DURATION = re.compile(r"-?\d+ days?,? [-+]?[\d:.]+")
_SERIAL_DAYS = (25569, 73050)  # a spreadsheet's numbers for 1970 and 2100
_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.])\d{1,2}\2(\d{2}|\d{4})([ T,].*)?")
_ZONE = re.compile(r":\d\d([.,]\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$")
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
        cell = pd.Timestamp(f"2000-01-01 00:00{found[2]}")
    if not isinstance(cell, pd.Timestamp) or cell.tz is None:
        return None
    name = getattr(cell.tz, "key", None) or getattr(cell.tz, "zone", None)  # zoneinfo's word, and pytz's
    return name or str(timezone(cell.utcoffset()))


def as_text(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iuf":
        return cells.map("{:.15g}".format, na_action="ignore").astype(object)
    return cells.astype(str).astype(object).where(cells.notna())


def _dates(style: str, cells: pd.Series) -> pd.Series:
    text = as_text(cells)
    if style == "ISO8601":
        text = text.str.replace(",", ".")
    dates = pd.to_datetime(text, format=style, errors="coerce", utc=True)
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
