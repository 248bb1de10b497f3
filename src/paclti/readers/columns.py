"""Which of a file's columns the user means."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from paclti.errors import InputError, suggestion

Column = str | int


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _without_unit(name: str) -> str:
    return _folded(re.sub(r"\s*[(\[][^()\[\]]*[)\]]\s*$", "", name))


_READINGS: tuple[Callable[[str], str], ...] = (str.strip, _folded, _without_unit)


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns of that name, in the strictest reading that finds any."""
    for reading in _READINGS:
        # A unit that the user states must be the column's own.
        key = (_folded if reading is _without_unit else reading)(wanted)
        if found := [index for index, name in enumerate(names) if name and reading(name) == key]:
            return found
    return []


def locate(wanted: Column, names: Sequence[str], label: str) -> int:
    """The index of a column given by name, or by its number from 1. An unnamed column has the name ''."""
    found = matches(wanted, names) if isinstance(wanted, str) else []
    if len(found) == 1:
        return found[0]
    if found:
        numbers = " and ".join(str(index + 1) for index in found)
        raise InputError(f"{wanted!r} names columns {numbers} of {label}. Give the number of the one you mean.")
    if str(wanted).strip().isdecimal():
        if not 1 <= int(wanted) <= len(names):
            raise InputError(f"{label} has no column {wanted}: its columns are numbered from 1 to {len(names)}.")
        return int(wanted) - 1
    if not any(names):
        raise InputError(
            f"{label} has no column {wanted!r}, because no header with one name for each of its {len(names)} "
            "column(s) was found. Give columns by number, from 1."
        )
    listed = ", ".join(repr(name) for name in names[:30] if name)
    raise InputError(
        f"{label} has no column {wanted!r}.{suggestion(str(wanted), names)} Its columns are {listed}. "
        "Give one of these, or a number from 1."
    )
