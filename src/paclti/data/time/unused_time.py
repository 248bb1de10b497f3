"""A column or index that looks like time, and that nobody asked us to read. It can warn, but never refuse."""

from collections.abc import Sequence

import pandas as pd

from paclti.data.time.clock import Clock, fit_of
from paclti.data.time.dates import CLOCK, DATE
from paclti.errors import InputError, Notice


def looks_like_time(cell: object) -> bool:
    return isinstance(cell, str) and bool(CLOCK.fullmatch(cell.strip()) or DATE.fullmatch(cell.strip()))


class UnusedTime:
    def __init__(self, where: str, remedy: str) -> None:
        self._where = where
        self._remedy = remedy
        self._clock: Clock | None = Clock(None, where)

    def add(self, cells: pd.Series, lines: Sequence[int]) -> None:
        try:
            if self._clock:
                self._clock.add(cells, lines)
        except InputError:
            self._clock = None

    def notices(self) -> tuple[Notice, ...]:
        try:
            fit = fit_of(self._clock.finish()[0]) if self._clock else None
        except InputError:
            return ()
        if not (fit and fit.first_fault):
            return ()
        fault = "runs backwards" if fit.backwards else f"has {fit.skips:.0f} gap(s)"
        remedy = "Sort the rows from oldest to newest" if fit.backwards else self._remedy
        message = (
            f"{self._where} looks like time and was not used, but it {fault}, first after row {fit.first_fault}. "
            f"The rows were taken as consecutive, in the order given. {remedy}."
        )
        return (Notice("time_ignored", message),)


def index_notices(index: pd.Index | None, label: str) -> tuple[Notice, ...]:
    """For an index of text, or of several levels."""
    for level in map(index.get_level_values, range(index.nlevels)) if index is not None and len(index) else ():
        if level.dtype.kind == "M" or looks_like_time(level[0]):
            unused = UnusedTime(f"The index of {label}", "Make it a DatetimeIndex, so that gaps are found")
            unused.add(pd.Series(level if level.dtype.kind == "M" else level.astype(object)), range(len(level)))
            return unused.notices()
    return ()
