"""A pandas index as times, and its continuation."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd

from paclti.data.tables.dataset import CHUNK_ROWS, Times
from paclti.data.time.calendar import DAY, calendar_of
from paclti.data.time.dates import zone_of
from paclti.errors import InputError

EPOCH = pd.Timestamp(0).as_unit("s")


def times_of(index: pd.Index | None) -> Times | None:
    if index is None or not len(index) or isinstance(index, pd.MultiIndex) or index.isna().all():
        return None
    if isinstance(index.dtype, pd.ArrowDtype):
        index = pd.Index(index.array.__arrow_array__().to_pandas())
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if index.inferred_type in ("date", "datetime"):
        index = pd.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)
    if index.dtype.kind == "M":
        return _dates(index)
    if index.dtype.kind not in "iufm":
        return None
    numbers = np.asarray(index.total_seconds() if index.dtype.kind == "m" else index, dtype=float)
    origin = float(numbers[np.isfinite(numbers)][0])
    are_counts = index.dtype.kind in "iu" and not (len(index) > 1 and np.median(np.diff(numbers)) > 1)
    return Times((numbers - origin)[:, None], origin, are_counts=are_counts)


def _dates(index: pd.DatetimeIndex) -> Times:
    """With a time zone, by the wall clock or by elapsed time, whichever has the more even steps."""
    wall = index.tz_localize(None)
    readings = [np.asarray((each - each.dropna()[0]).total_seconds()) for each in (wall, index)]

    def unevenness(seconds: np.ndarray) -> int:
        return int(np.sum(np.diff(seconds) != np.median(np.diff(seconds)))) if len(seconds) > 1 else 0

    seconds = min(readings, key=unevenness)
    by_months = len(index) > 1 and np.nanmedian(np.diff(seconds)) >= 28 * DAY and unevenness(seconds) > 0
    origin = (wall.dropna()[0] - EPOCH).total_seconds()
    name = getattr(index.tz, "key", None) or getattr(index.tz, "zone", None)  # zoneinfo's word, and pytz's
    zone = zone_of(index.dropna()[0])
    return Times(seconds[:, None], origin, dated=True, are_counts=bool(by_months), zone=zone, zone_name=name)


def in_zone(times: Times | None, zone: str, label: str) -> Times | None:
    """Local times that state no zone, placed in one. pandas tells the two readings of a repeated hour apart."""
    if times is None or not times.dated or times.zone is not None:
        return times
    try:
        return times_of(pd.DatetimeIndex(index_of(times)).tz_localize(zone, ambiguous="infer"))
    except Exception as error:  # which kind depends on the version of pandas
        raise InputError(f"The times of {label} do not fit the zone {zone}: {error}. Check the zone.") from None


def index_of(times: Times | None) -> pd.Index | None:
    """The inverse of `times_of`."""
    if times is None:
        return None
    values = times.values[:][:, 0]
    if not times.dated:
        return pd.Index(times.origin + values)
    dates = pd.Timestamp(round(times.origin * 1e6), unit="us") + pd.to_timedelta(np.round(values * 1e6), "us")
    return dates if times.zone is None else dates.tz_localize(timezone(timedelta(seconds=times.zone)))


def continued(index: pd.Index, steps: int) -> pd.Index | None:
    """The labels of the next `steps` rows, on the index's own calendar."""
    ahead = range(1, steps + 1)
    times = times_of(index)
    if isinstance(index.dtype, pd.ArrowDtype):
        return continued(pd.Index(index.array.__arrow_array__().to_pandas(), name=index.name), steps)
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1] + 1, periods=steps, name=index.name)
    if index.inferred_type in ("date", "datetime"):
        return continued(pd.to_datetime(index), steps)
    calendar = times and calendar_of(times.values[-CHUNK_ROWS:][:, 0], times.origin, times.dated, "the data")
    if times is None or calendar is None:
        return pd.RangeIndex(len(index), len(index) + steps)
    last = int(calendar.row_at(times.values[-1:]).item())
    later_times = calendar.time_of(last + np.arange(steps + 1))
    distances = later_times[1:] - later_times[0]
    if index.dtype.kind in "iuf":
        whole = index.dtype.kind != "f"
        return pd.Index(index[-1] + (distances.round().astype(int) if whole else distances), name=index.name)
    frequency = index.freq or index.inferred_freq or (calendar.months and _monthly(index, calendar.months))
    if frequency:
        return pd.Index(
            [index[-1] + each * pd.tseries.frequencies.to_offset(frequency) for each in ahead], name=index.name
        )
    later = pd.to_timedelta(distances, "s").round("ns")
    if times.dated and index.tz and (calendar.slots or calendar.step > 0.9 * DAY):
        wall = index[-1].tz_localize(None) + later.round("h" if calendar.step > 0.9 * DAY else "ns")
        return wall.tz_localize(index.tz, ambiguous=True, nonexistent="shift_forward").rename(index.name)
    return (index[-1] + later).rename(index.name)


def _monthly(index: pd.DatetimeIndex, months: int) -> pd.DateOffset:
    return pd.offsets.MonthEnd(months) if index.is_month_end.all() else pd.DateOffset(months=months)
