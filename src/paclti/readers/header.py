"""Among a file's first lines, which is the header and where the data start."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from paclti.data.tables.names import Column, matches
from paclti.errors import InputError
from paclti.readers import cells

COMMENT = re.compile(r"\s*(#(?!N/A|NV|[A-Z/0]+[!?])|%|//)+\s*")


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[Any]

    @property
    def width(self) -> int:
        """Without trailing separators."""
        return next(
            (index + 1 for index in reversed(range(len(self.cells))) if not cells.is_blank(self.cells[index])), 0
        )

    @property
    def comment(self) -> bool:
        return bool(self.cells) and isinstance(self.cells[0], str) and bool(COMMENT.match(self.cells[0]))

    @cached_property
    def values(self) -> int:
        return 0 if self.comment else sum(map(cells.is_value, self.cells))

    @property
    def names(self) -> list[str]:
        """The cells read as a header, which may be commented out."""
        names = [
            f"{cell:g}" if isinstance(cell, float) else " ".join(cell.split()) for cell in self.cells[: self.width]
        ]
        if self.comment:
            names[0] = COMMENT.sub("", names[0], count=1)
            return names if names[0] else names[1:]
        return names


def column_names(header: Line, rows: list[Line], wanted: Sequence[Column], positional: bool) -> list[str]:
    """What starts like a comment may be a name, such as `#` above a column that numbers the rows."""
    if not header.comment:
        return header.names
    first = " ".join(header.cells[0].split())
    if not COMMENT.fullmatch(first):
        return [first, *header.names[1:]] if first in wanted else header.names
    cells_in_a_row = max(line.width if positional else len(line.cells) for line in rows)
    return [first, *header.names] if len(header.names) < cells_in_a_row else header.names


def named_columns(line: Line, wanted: Sequence[Column]) -> int:
    """How many of the wanted names this line holds."""
    names = line.names
    return sum(bool(matches(name, names)) for name in wanted if isinstance(name, str) and not name.strip().isdecimal())


def counts_up(texts: Sequence[object]) -> bool:
    """Whether these read 0, 1, 2 … or 1, 2, 3 …"""
    numbers = [str(number) for number in range(len(texts) + 1)]
    return [str(text).strip() for text in texts] in (numbers[:-1], numbers[1:])


def find_header(
    head: list[Line], wanted: Sequence[Column], header_row: int | None, label: str
) -> tuple[Line | None, list[Line]]:
    """The header, and the lines from the first row of data on. A `header_row` of 0 says that there is none."""
    if header_row is not None:
        header = next((line for line in head if line.number == header_row and line.width), None)
        first = next((index for index, line in enumerate(head) if line.number > header_row and line.values), None)
        if first is None or (header_row and not header):
            raise InputError(f"Line {header_row} of {label} is no header with numbers below it. Check --header-row.")
        return header, head[first:]
    counts = [line.values for line in head if line.values]
    if not counts:
        raise InputError(
            f"{label} holds no rows of numbers. Give a table with one row a time step and one column a channel."
        )
    usual = Counter(counts[:200]).most_common(1)[0][0]
    full = [index for index, line in enumerate(head) if line.values >= usual]
    steady = next((index for index in full if _leads_data(head[index : index + 12], usual)), full[0])
    width = min(head[index].width for index in full if steady <= index < steady + 50)
    at = _by_name(head, steady, wanted)
    if at is None:
        at = _by_look(head, steady, width)
    for index in range(0 if at is None else at + 1, len(head)):
        # Below a header any line with a number is data, so that a bad cell there is refused and not skipped.
        clean = not any(map(cells.is_text, head[index].cells))
        if head[index].values and (at is not None or clean or index >= steady):
            return None if at is None else head[at], head[index:]
    raise InputError(f"{label} holds no rows of numbers below its header. Check that it was saved whole.")


def _leads_data(lines: list[Line], usual: int) -> bool:
    """Whether the first line starts the table, and is not a setting above it such as 'Ts, 0.1'."""
    following = [line for line in lines[1:] if line.width and not line.comment][:3]
    return all(line.values and not (line.values > usual and line.width > lines[0].width) for line in following)


def _by_name(head: list[Line], steady: int, wanted: Sequence[Column]) -> int | None:
    """The line above the data that holds most of the wanted names; failing that, the first to hold them all."""
    scores = {index: named_columns(head[index], wanted) for index in range(steady)}
    if any(scores.values()):
        return max(scores, key=lambda index: (scores[index], not head[index].comment, index))
    later = (index for index in range(steady, min(len(head), 200)) if not head[index].values)
    return next((index for index in later if named_columns(head[index], wanted) == len(wanted)), None)


def _by_look(head: list[Line], steady: int, width: int) -> int | None:
    wordy = [
        index
        for index, line in enumerate(head[:steady])
        if not line.values and len(line.names) >= width - 1 and any(map(cells.is_text, line.cells))
    ]
    if wordy:
        above = head[wordy[-1] - 1]
        units_below = wordy[-1] - 1 in wordy and above.width >= width and not above.comment
        return wordy[-1] - units_below
    # pandas numbers the columns that have no name.
    later = [str(cell).strip() for line in head[steady + 1 : steady + 4] for cell in line.cells[: line.width]]
    numbered = width > 1 and counts_up(head[steady].names[-width:])
    return steady if numbered and not all(cell.lstrip("-").isdecimal() for cell in later) else None
