"""The meaning of one cell: a number in any usual spelling, a missing value, a time, or text."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from paclti.errors import InputError

_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "nat", "<na>", "-", "--", "–", "—", "?", "."}
_GROUPING = re.compile(r"(?<=\d)['’\u00a0\u202f\u2009 ](?=\d{3}(?!\d))")
_FORTRAN = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d+$)")
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{group}\d{{3}})+)(?:\{mark}\d*)?|\{mark}\d+){_EXPONENT}", re.ASCII
    )
    for mark, group in ((".", ","), (",", "."))
}
_CLOCK = re.compile(r"\d+:\d\d(:\d\d([.,]\d+)?)?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?|\d{4}-\d\d")


@functools.lru_cache(maxsize=2**14)  # a file's first cells are each judged many times
def tidy(cell: str) -> str:
    cell = cell.strip().removeprefix("'").replace("\u2212", "-")
    return _FORTRAN.sub("e", _GROUPING.sub("", cell))


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().casefold() in _MISSING


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def is_number(cell: Any) -> bool:
    return not isinstance(cell, str) or any(pattern.fullmatch(tidy(cell)) for pattern in _SPELLINGS.values())


def is_value(cell: Any) -> bool:
    """A number, a date or a time of day."""
    return is_number(cell) or bool(_CLOCK.fullmatch(cell.strip()) or _DATE.fullmatch(cell.strip()))


def is_text(cell: Any) -> bool:
    return not (is_value(cell) or is_missing(cell))


def marks_shown(cells: Sequence[Any]) -> tuple[set[str], str | None]:
    """The decimal marks that some cell proves, and a cell that reads differently under each."""
    proven, unclear = set(), None
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            readable = [mark for mark, pattern in _SPELLINGS.items() if pattern.fullmatch(tidy(cell))]
            if len(readable) == 1:
                proven.add(readable[0])
            elif readable:
                unclear = cell.strip()
    return proven, unclear


def decimal_mark(cells: Sequence[Any], elsewhere: set[str], where: str) -> str:
    """For one column. `elsewhere` are the marks that other columns prove."""
    proven, unclear = marks_shown(cells)
    if proven:  # with both, the cells of the rarer one are refused as they are read
        return max(sorted(proven), key=lambda mark: sum(marks_shown([cell])[0] == {mark} for cell in cells))
    if unclear is None:
        return "," if elsewhere == {","} else "."
    own = "," if "," in unclear else "."
    if elsewhere == {own} or (own == "." and not elsewhere):
        return own
    raise InputError(
        f"{where} holds numbers like {unclear!r}, where {own!r} could be the decimal mark or separate thousands. "
        "Say which is the decimal mark, with --decimal (decimal= in Python)."
    )


def number(cell: Any, mark: str) -> float:
    """NaN if missing. Raises ValueError for text."""
    if not isinstance(cell, str):
        return float(cell)
    if is_missing(cell):
        return math.nan
    text = tidy(cell)
    if _SPELLINGS[mark].fullmatch(text):
        return float(text.replace("," if mark == "." else ".", "").replace(",", "."))
    if text.casefold() in ("true", "false"):
        return float(text.casefold() == "true")
    raise ValueError(cell)


class Clock:
    """Reads dates or times of day as seconds, in the style that a first sample shows."""

    def __init__(self, sample: Sequence[Any], where: str) -> None:
        self._where, self._origin = where, None
        given = [str(cell).strip() for cell in sample if not is_missing(cell)]
        self._style: dict[str, Any] | None = None
        if all(_CLOCK.fullmatch(cell) for cell in given):
            return
        styles: list[dict[str, Any]] = [{"format": "ISO8601"}]
        if pd.to_datetime(pd.Series(given[:1]), errors="coerce", **styles[0]).isna().all():
            styles = [{"format": "mixed", "dayfirst": first} for first in (False, True)]
        readings = []
        for self._style in styles:
            self._origin = None
            steps = np.diff(self._parsed(given))
            # Day and month swapped make time jump about, so the steadier reading is the right one.
            readings.append((np.sum(~(np.abs(steps - np.median(steps)) <= 0.5 * np.median(steps))), np.median(steps)))
        if len(styles) > 1 and readings[0][0] == readings[1][0] and readings[0][1] > 0 and readings[0] != readings[1]:
            raise InputError(
                f"{where} holds dates like {given[0]!r}, which could be day or month first. Write them as 2024-12-31."
            )
        self._style, self._origin = styles[int(np.argmin([misfits for misfits, _ in readings]))], None

    def seconds(self, cells: Sequence[Any], lines: Sequence[int]) -> np.ndarray:
        result = self._parsed([str(cell).strip() for cell in cells])
        for index in np.flatnonzero(np.isnan(result)).tolist():
            if not is_missing(cells[index]):
                raise InputError(
                    f"{self._where}, line {lines[index]}: {cells[index]!r} is not a time. Use numbers, or dates such "
                    "as 2024-12-31 13:00:00."
                )
        return result

    def _parsed(self, cells: list[str]) -> np.ndarray:
        if self._style is None:
            padded = [cell.replace(",", ".") + ":00" * (cell.count(":") == 1) for cell in cells]
            return pd.to_timedelta(pd.Series(padded), errors="coerce").dt.total_seconds().to_numpy()
        times = pd.to_datetime(pd.Series(cells), errors="coerce", utc=True, **self._style)
        if self._origin is None and times.notna().any():
            self._origin = times.dropna().iloc[0]
        return (
            np.full(len(cells), np.nan)
            if self._origin is None
            else (times - self._origin).dt.total_seconds().to_numpy()
        )
