"""A table of several units, as several experiments."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.data.dataset import Experiment
from paclti.data.names import without_unit
from paclti.data.rows import CHUNK_ROWS, Rows

_CALENDAR_PARTS = {"year", "quarter", "month", "week", "day", "hour", "minute"}
_TIME_NAMES = {"t", "time", "timestamp", "date", "seconds", "step", "sample", "row", "cycle", *_CALENDAR_PARTS}
_FEWEST_TIMES = 10


class _Picked:
    """Some rows of a table, in ascending order and less `shift`, read only when asked for."""

    def __init__(self, source: Rows, picked: np.ndarray, shift: float = 0.0) -> None:
        self._source = source
        self._picked = picked
        self._shift = shift

    def __len__(self) -> int:
        return len(self._picked)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = self._picked[rows]
        if not len(wanted):
            return self._source[0:0]
        pieces = np.split(wanted, np.flatnonzero(np.diff(wanted // CHUNK_ROWS)) + 1)
        return np.concatenate([self._read(each) for each in pieces]) - self._shift

    def _read(self, rows: np.ndarray) -> np.ndarray:
        around = self._source[rows[0] : rows[-1] + 1]
        return around[rows - rows[0]]


def rows_by_unit(units: object, label: str) -> dict[Hashable, np.ndarray]:
    """In the order in which the units first appear."""
    named = pd.Series(np.asarray(units))
    if named.isna().any():
        raise InputError(
            f"Row {named.isna().argmax() + 1} of {label} names no experiment. Fill it in, or drop the row."
        )
    return dict(sorted(named.groupby(named, sort=False).indices.items(), key=lambda unit: unit[1][0]))


def by_unit(whole: Experiment, units: pd.Series) -> list[Experiment]:
    if len(units) != len(whole.rows):
        raise InputError(f"The experiment column of {whole.label} does not have a cell for every row. Fill it in.")
    experiments = []
    for unit, picked in rows_by_unit(units, whole.label).items():
        times = whole.times
        if times:
            start = float(np.nanmin(_Picked(times.values, picked)[0:CHUNK_ROWS]))
            times = times._replace(values=_Picked(times.values, picked, start), origin=times.origin + start)
        experiments.append(Experiment(_Picked(whole.rows, picked), times, f"{unit} in {whole.label}", 0, whole.remarks))
    return experiments


def time_level(index: pd.MultiIndex) -> int | None:
    """Which level of a panel's index is its time. None if the levels together spell one time, as year and month do."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    is_time = [each.dtype.kind in "Mm" or each.inferred_type in ("date", "datetime", "period") for each in levels]
    if sum(is_time) == 1:
        return is_time.index(True)
    numeric = [level for level, each in enumerate(levels) if each.dtype.kind in "iuf"]
    if len(numeric) == index.nlevels and {str(name).lower() for name in index.names} <= _CALENDAR_PARTS:
        return None
    if any(is_time) or not numeric:
        return None
    return _among_numbers(index, numeric)


def _among_numbers(index: pd.MultiIndex, levels: list[int]) -> int:
    """By its name, or as the one with the most values, unless there may just as well be many short units."""
    named = [level for level in levels if without_unit(str(index.names[level])) in _TIME_NAMES]
    if len(named) == 1:
        return named[0]
    counts = {level: index.get_level_values(level).nunique() for level in levels}
    longest = max(levels, key=counts.__getitem__)
    if any(level > longest and counts[level] >= _FEWEST_TIMES for level in levels):
        raise InputError(
            f"The index has levels of {' and '.join(map(str, counts.values()))} numbers, and either could be the time. "
            "Name that level 'time', with rename_axis."
        )
    return longest


def panel_rows(given: UserData) -> list[np.ndarray] | None:
    """The rows of each unit, if `given` is a pandas panel."""
    index = getattr(given, "index", None)
    if not isinstance(index, pd.MultiIndex) or (level := time_level(index)) is None:
        return None
    return list(rows_by_unit(index.droplevel(level).to_flat_index(), "the data").values())


def as_experiments(given: UserData, rows: list[np.ndarray]) -> list[UserData]:
    """The units of a panel, each with its time as its index; or those rows of an array beside it."""
    if not isinstance(getattr(given, "index", None), pd.MultiIndex):
        return [np.asarray(given)[each] for each in rows]
    timed = given.set_axis(given.index.get_level_values(time_level(given.index)))
    return [timed.iloc[each] for each in rows]
