"""The meaning of one cell: a number in any usual spelling, a missing value, a time, or text."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

from paclti.common.errors import InputError
from paclti.data.times import looks_like_time

_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "nat", "<na>", "-", "--", "–", "—", "?", "."}
_GROUPING = re.compile(r"(?<=\d)['’\u00a0\u202f\u2009 ](?=\d{3}(?!\d))")
_ACCOUNTANTS = re.compile(r"\((\d[\d.,' ]*)\)|(\d[\d.,' ]*)-")  # negative numbers
_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")  # such as #DIV/0!
_FORTRAN = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d+$)")
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{group}\d{{3}})+)(?:\{mark}\d*)?|\{mark}\d+){_EXPONENT}", re.ASCII
    )
    for mark, group in ((".", ","), (",", "."))
}
_PAIRS = """false/true off/on no/yes n/y closed/open close/open shut/open low/high stop/run stop/start stopped/running
inactive/active disabled/enabled aus/ein aus/an zu/auf falsch/wahr nein/ja faux/vrai non/oui"""


@functools.lru_cache(maxsize=2**14)  # a file's first cells are each judged many times
def tidy(cell: str) -> str:
    cell = cell.strip().removeprefix("'").replace("\u2212", "-")
    if negative := _ACCOUNTANTS.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    return _FORTRAN.sub("e", _GROUPING.sub("", cell))


def is_missing(cell: object) -> bool:
    return isinstance(cell, str) and (cell.strip().casefold() in _MISSING or bool(_SHEET_ERROR.fullmatch(cell.strip())))


def is_blank(cell: object) -> bool:
    return isinstance(cell, str) and not cell.strip()


def is_number(cell: object) -> bool:
    if not isinstance(cell, str) or _SPELLINGS["."].fullmatch(cell):
        return True
    return any(pattern.fullmatch(tidy(cell)) for pattern in _SPELLINGS.values())


def is_value(cell: object) -> bool:
    """A number, a date or a time of day."""
    return is_number(cell) or looks_like_time(cell)


def is_text(cell: object) -> bool:
    return not (is_value(cell) or is_missing(cell))


def marks_shown(cells: Sequence[object]) -> tuple[set[str], str | None]:
    """The decimal marks that some cell proves, and a cell that reads differently under each."""
    proven = set()
    unclear = None
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            readable = [mark for mark, pattern in _SPELLINGS.items() if pattern.fullmatch(tidy(cell))]
            if len(readable) == 1:
                proven.add(readable[0])
            elif readable:
                unclear = cell.strip()
    return proven, unclear


def decimal_mark(cells: Sequence[object], elsewhere: set[str], where: str) -> str:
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


def two_words(cells: Sequence[object]) -> dict[str, float]:
    """For a column of nothing but a pair such as off and on, their numbers. Among numbers, such a word is a status."""
    seen = {cell.strip().casefold() if isinstance(cell, str) else f"{cell:g}" for cell in cells if not is_missing(cell)}
    pairs = (pair.split("/") for pair in _PAIRS.split())
    fitting = [pair for pair in pairs if seen & {*pair} and seen <= {*pair, "0", "1"}]
    return {word: float(value) for pair in fitting for value, word in enumerate(pair)}


def number(cell: Any, mark: str, words: dict[str, float]) -> float:
    """NaN if missing. Raises ValueError for other text than `words`."""
    if not isinstance(cell, str):
        return float(cell)
    if is_missing(cell):
        return math.nan
    text = tidy(cell)
    if _SPELLINGS[mark].fullmatch(text):
        return float(text.replace("," if mark == "." else ".", "").replace(",", "."))
    if text.casefold() in words:
        return words[text.casefold()]
    raise ValueError(cell)


def not_a_number(cell: str, mark: str, where: str) -> InputError:
    return InputError(
        f"{where}: {cell.strip()!r} is not a number (with {mark!r} as the decimal mark). Correct it or, if it stands "
        f"for a missing value, say so with --missing {cell.strip()!r} (missing= in Python)."
    )
