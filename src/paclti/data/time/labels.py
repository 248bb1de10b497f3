"""A pandas index as times, and its continuation."""

import numpy as np
import pandas as pd

from paclti.data.time.clock import Clock, Times, clock_of, localised, seconds
from paclti.data.time.column import TimeColumn
from paclti.data.time.dates import looks_like_time, zone_of
from paclti.errors import InputError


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
    """As `read_csv(index_col=0)` leaves dates. Like a column that nobody asked for, they give no unit of time."""
    if not looks_like_time(index[0]):
        return None
    column = TimeColumn(None, "The index")
    try:
        column.add(pd.Series(index, dtype=object), range(len(index)))
        return column.finish()[0]._replace(is_named=False)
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
