"""Channels' names and units, and which of a table's columns the user means."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from paclti.common.errors import InputError, suggestion

Column = str | int
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]\s*$")


def default_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(1, count + 1))


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def without_unit(name: str) -> str:
    return _folded(_UNIT.sub("", name))


def unit_of(name: str) -> str:
    """What stands in brackets at its end. Case counts, as in mV and MV."""
    found = _UNIT.search(name)
    return "".join(unicodedata.normalize("NFKC", found[1]).split()) if found else ""


def require_same_unit(name: str, expected: str, label: str) -> None:
    if unit_of(name) and unit_of(expected) and unit_of(name) != unit_of(expected):
        raise InputError(
            f"The units differ: {label} has {name!r} where {expected!r} is expected. Convert that column or, if "
            "only the spelling differs, rename it."
        )


def positions_of(wanted: Sequence[str], names: Sequence[str], label: str) -> list[int]:
    """Of channels among a frame's columns, which must have just their names."""
    for name in wanted:
        if name not in names:
            for other in names:
                if without_unit(other) == without_unit(name):
                    require_same_unit(other, name, label)
            raise InputError(
                f"{label} has no column {name!r}; it has {', '.join(map(repr, names))}."
                f"{suggestion(name, names)} Rename the column, or pass a plain array."
            )
    return [names.index(name) for name in wanted]


_READINGS: tuple[Callable[[str], str], ...] = (str.strip, _folded, without_unit)


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns of that name, in the strictest reading that finds any."""
    for reading in _READINGS:
        # A unit that the user states must be the column's own.
        key = (_folded if reading is without_unit else reading)(wanted)
        if found := [index for index, name in enumerate(names) if name and reading(name) == key]:
            return found
    return []


def locate(wanted: Column, names: Sequence[str], label: str) -> int:
    """The index of a column given by name, or by its number from 1. An unnamed column has the name ''."""
    found = matches(wanted, names) if isinstance(wanted, str) else []
    if len(found) == 1:
        require_same_unit(names[found[0]], str(wanted), label)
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
            "column(s) was found. Give columns by number, from 1, or the header's line with --header-row."
        )
    for name in names:
        if without_unit(name) == without_unit(str(wanted)):
            require_same_unit(name, str(wanted), label)
    listed = ", ".join(repr(name) for name in names[:30] if name)
    raise InputError(
        f"{label} has no column {wanted!r}.{suggestion(str(wanted), names)} Its columns are {listed}. "
        "Give one of these, or a number from 1."
    )
