"""Among a file's lines, which is the header and which are rows of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from paclti.common.errors import InputError
from paclti.data.names import Column, matches
from paclti.data.readers import cells
from paclti.data.times import looks_like_time

COMMENT = re.compile(r"\s*(#(?!N/A|NV|[A-Z/0]+[!?])|%|//)+\s*")
TAG = re.compile(r"\s*#\w[\w-]*")
MOST_JUDGED = 40  # of a wide table's unused columns, which show its decimal mark and hold the labels of its totals
_MOST_CLOSING_LINES = 20
_TOTALS = r"(grand |sub-?)?totals?|totale|sum|summe|suma|somme|gesamt"
_STATISTICS = r"mean|average|avg|median|min|max|minimum|maximum|std|stdev|count|mittelwert|moyenne"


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


def has_tags(head: Sequence[Line]) -> bool:
    """Whether a first cell like #4 labels its row. Among first cells that are numbers or times it is a comment."""
    firsts = [line.cells[0] for line in head if any(map(cells.is_value, line.cells[1:]))]
    return sum(bool(TAG.fullmatch(str(each))) or cells.is_text(each) for each in firsts) > len(firsts) / 2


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


SUMMARY = re.compile(rf"\b((?P<total>{_TOTALS})|{_STATISTICS})\b", re.IGNORECASE)
_LABEL = re.compile(rf"\W*(\w+ )?{SUMMARY.pattern}( \w+| ?\(.*\))?\W*", re.IGNORECASE)


class Rows:
    """Holds back a line that is data, or a gap, only if more data follow it."""

    def __init__(
        self,
        sample: list[Line],
        columns: list[int],
        clock: list[int],
        width: int,
        timed: bool,
        positional: bool,
        label: str,
    ) -> None:
        """The `clock` is `timed` if the user named it.

        With `positional`, an empty cell leaves no trace, so every row must have all its cells.
        """
        self._columns = columns
        self._width = width
        self._timed = timed
        self._positional = positional
        self._label = label
        others = [column for column in range(width) if column not in columns][:MOST_JUDGED]
        by_column = {column: [line.cells[column] for line in sample if column < len(line.cells)] for column in others}
        numbering = [0] if 0 in by_column and counts_up(by_column[0][:3]) else []
        self._clock = [
            column
            for column in clock or numbering
            if 2 * sum(map(cells.is_value, by_column.get(column, ()))) > len(sample)
        ]
        counts = Counter((column, cell) for column, own in by_column.items() for cell in own if cells.is_text(cell))
        self._usual_words = {key for key, count in counts.items() if count > max(2, len(sample) / 50)}
        self._others = others
        numbers = [line.number for line in sample]
        is_spaced = len(sample) > 2 and all(later - earlier > 1 for earlier, later in pairwise(numbers))
        self._spacing = 2 if is_spaced else 1
        self._empty_lines = 0
        self._doubtful: list[Line] = []
        self._footer: Line | None = None
        self._events = self._closing = 0

    @property
    def is_pending(self) -> bool:
        return bool(self._empty_lines or self._doubtful or self._footer)

    def skipped(self) -> list[str]:
        """Once all lines have been seen."""
        counts = {"event line(s)": self._events, "closing line(s)": self._closing + len(self._doubtful)}
        return [f"skipped {count} {what}" for what, count in counts.items() if count]

    def data_among(self, lines: Sequence[Line]) -> list[Line]:
        """A gap is a line without cells."""
        kept: list[Line] = []
        for line in lines:
            if line.comment:
                self._empty_lines += sum(map(cells.is_value, line.names)) >= self._width  # a row commented out
            elif not line.width:
                self._empty_lines += 1
            elif self._is_footer(line := replace(line, cells=line.cells + [""] * (self._width - len(line.cells)))):
                self._footer = self._footer or line
                self._closing = self._closing + 1
            elif self._timed and self._is_event(line):
                self._events += 1
            elif self._is_event(line) or any(cells.is_text(line.cells[column]) for column in self._clock):
                self._doubtful += [*self._gap(line), line]
                if len(self._doubtful) > _MOST_CLOSING_LINES:
                    kept += self._released()
            else:
                self._doubtful += [*self._gap(line), line]
                kept += self._released()
        return kept

    def _released(self) -> list[Line]:
        lines = self._doubtful
        self._doubtful = []
        self._check(lines)
        return lines

    def _gap(self, line: Line) -> list[Line]:
        count = 0 if self._timed else self._empty_lines // self._spacing
        self._empty_lines = 0
        return [Line(line.number, [""] * self._width)] * count

    def _is_event(self, line: Line) -> bool:
        """An instrument's note, in a row with none of the wanted values."""
        return all(cells.is_blank(line.cells[column]) for column in self._columns) and any(
            map(cells.is_text, line.cells)
        )

    def _is_footer(self, line: Line) -> bool:
        """A row that has its date is data, whatever its other columns say."""
        if any(looks_like_time(line.cells[column]) for column in self._clock):
            return False
        for column in self._others or [0]:
            found = isinstance(cell := line.cells[column], str) and _LABEL.fullmatch(cell)
            if found and (found["total"] or (column, cell) not in self._usual_words):
                return True
        if any(map(cells.is_value, line.cells)) or not any(map(cells.is_text, line.cells)):
            return False
        is_row_of_words = all(
            cells.two_words([line.cells[column]]) or line.cells[column] == "NaN" for column in self._columns
        )
        return not is_row_of_words and (self._width > 1 or self._empty_lines > 0)

    def _check(self, lines: list[Line]) -> None:
        if self._footer:
            text = next(cell for cell in self._footer.cells if cells.is_text(cell))
            raise InputError(
                f"{self._label}, line {self._footer.number}: the text {text!r} stands among the rows of numbers. "
                "Delete that line; or name the word with --missing, if it stands for a missing value; or, if a new "
                "experiment starts there, give each its own file."
            )
        for line in lines:
            extra = any(map(cells.is_value, line.cells[self._width :]))
            if extra or (self._positional and 0 < line.width < self._width):
                raise InputError(
                    f"{self._label}, line {line.number}: there are {line.width} cells where {self._width} are "
                    "expected, so it is unclear which belongs to which column. Look for a decimal comma or a lost "
                    "separator; write NaN for a missing value."
                )
