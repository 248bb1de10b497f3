"""Which lines below the header are rows of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from paclti.errors import InputError
from paclti.readers import cells
from paclti.readers.header import Line

_MOST_CLOSING_LINES = 20
_TOTALS = r"(grand |sub-?)?totals?|totale|sum|summe|suma|somme|gesamt"
_STATISTICS = r"mean|average|avg|median|min|max|minimum|maximum|std|stdev|count|mittelwert|moyenne"
SUMMARY = re.compile(rf"\b((?P<total>{_TOTALS})|{_STATISTICS})\b", re.IGNORECASE)
_LABEL = re.compile(rf"\W*(\w+ )?{SUMMARY.pattern}( \w+| ?\(.*\))?\W*", re.IGNORECASE)


class Rows:
    """Holds back a line that is data, or a gap, only if more data follow it."""

    def __init__(
        self, sample: list[Line], columns: list[int], width: int, timed: bool, positional: bool, label: str
    ) -> None:
        """With `positional`, an empty cell leaves no trace, so every row must have all its cells."""
        self._columns = columns
        self._width = width
        self._timed = timed
        self._positional = positional
        self._label = label
        others = [column for column in range(width) if column not in columns]
        by_column = {column: [line.cells[column] for line in sample if column < len(line.cells)] for column in others}
        self._of_values = [
            column for column, own in by_column.items() if sum(map(cells.is_value, own)) > len(sample) / 2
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
            elif self._is_event(line) or any(cells.is_text(line.cells[column]) for column in self._of_values):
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
