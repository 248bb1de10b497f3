"""A grid of cells, from text or a worksheet: its columns and their numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from paclti.errors import InputError
from paclti.readers import cells
from paclti.readers.columns import Column, locate
from paclti.readers.header import Line, counts_up, find_header

_SUMMARY = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "min", "max"}


class Request(NamedTuple):
    columns: tuple[Column, ...]  # the time column, if any, comes last
    timed: bool
    decimal: str | None = None
    sheet: str | None = None


class Table(NamedTuple):
    """The requested columns: their names ('' if unnamed), and their rows a block at a time."""

    names: list[str]
    blocks: Iterator[np.ndarray]


class Grid:
    """Learns the layout from the first lines, and then converts blocks of lines."""

    def __init__(self, head: list[Line], request: Request, label: str, positional: bool = False) -> None:
        """With `positional`, an empty cell leaves no trace, so every row must have all its cells."""
        self._label, self._positional = label, positional
        header, self.data = find_header(head, request.columns, label)
        rows = [line for line in self.data if line.values]
        self.width = Counter(line.width for line in rows).most_common(1)[0][0]
        names = header.names if header else []
        if positional and len(names) != self.width:
            names = self._regrouped(names, rows)
        elif header and len(names) == self.width - 1 and _is_row_label(rows):
            names = ["", *names]
        self.width = len(names) or (self.width if positional else max(line.width for line in rows))
        names = names or [""] * self.width
        self.columns = [locate(column, names, label) for column in request.columns]
        if len(set(self.columns)) < len(self.columns):
            raise InputError(
                f"One column of {label} is asked for twice among the inputs, outputs and time. Name each once."
            )
        self.names = [names[column] for column in self.columns]
        self.timed = request.timed

        samples = [[line.cells[column] for line in rows if column < len(line.cells)] for column in self.columns]
        self.clock = None
        if request.timed and 2 * sum(cells.is_number(cell) or cells.is_missing(cell) for cell in samples[-1]) < len(
            samples[-1]
        ):
            self.clock = cells.Clock(samples[-1], self._where(-1))
        elsewhere = cells.marks_shown([cell for line in rows[:300] for cell in line.cells])[0]
        self.marks = [
            request.decimal or cells.decimal_mark(sample, elsewhere, self._where(index))
            for index, sample in enumerate(samples)
        ]
        numbers = [line.number for line in rows]
        self._spacing = 2 if len(rows) > 2 and all(later - earlier > 1 for earlier, later in pairwise(numbers)) else 1
        self._empty_lines = 0
        self._footer: Line | None = None

    def _regrouped(self, names: list[str], rows: list[Line]) -> list[str]:
        """Names with blanks in them, between blank-separated columns: a unit belongs to the name before it."""
        joined = re.split(r" (?![(\[])", " ".join(names)) if names else []
        if len(joined) == self.width - 1 and _is_row_label(rows):
            return ["", *joined]
        return joined if len(joined) == self.width else []

    def _where(self, index: int) -> str:
        return f"Column {self.names[index] or self.columns[index] + 1!r} of {self._label}"

    def plain(self, table: np.ndarray) -> np.ndarray | None:
        """The requested columns of a block that holds nothing but numbers, if nothing else is pending."""
        if self._empty_lines or self._footer or table.shape[1] != self.width or not np.isfinite(table).all():
            return None
        return table[:, self.columns]

    def convert(self, lines: Sequence[Line]) -> np.ndarray:
        """Empty lines become missing rows, but only once more data follow them."""
        kept: list[Line] = []
        for line in lines:
            if line.comment:
                self._empty_lines += sum(map(cells.is_value, line.names)) >= self.width  # a row commented out
            elif not line.width:
                self._empty_lines += 1
            elif self._is_footer(line):
                self._footer = self._footer or line
            else:
                self._check(line)
                gaps, self._empty_lines = 0 if self.timed else self._empty_lines // self._spacing, 0
                kept += [Line(line.number, [])] * gaps + [line]
        padded = [line.cells + [""] * (self.width - len(line.cells)) for line in kept]
        table = np.empty((len(kept), len(self.columns)))
        for index, column in enumerate(self.columns):
            given = [row[column] for row in padded]
            if self.clock and index == len(self.columns) - 1:
                table[:, index] = self.clock.seconds(given, [line.number for line in kept]) if kept else []
            else:
                table[:, index] = [self._number(cell, index, line) for cell, line in zip(given, kept, strict=True)]
        return table

    def _is_footer(self, line: Line) -> bool:
        words = [cell for cell in line.cells if cells.is_text(cell)]
        summary = any(word.strip().rstrip(":").casefold() in _SUMMARY for word in words[:1]) and not any(
            map(cells.is_text, self.data[0].cells)
        )
        return bool(words) and (summary or (not line.values and (self.width > 1 or self._empty_lines > 0)))

    def _check(self, line: Line) -> None:
        if self._footer:
            text = next(cell for cell in self._footer.cells if cells.is_text(cell))
            raise InputError(
                f"{self._label}, line {self._footer.number}: the text {text!r} stands among the rows of numbers. "
                "Delete that line or, if a new experiment starts there, give each its own file."
            )
        extra = any(map(cells.is_value, line.cells[self.width :]))
        if extra or (self._positional and line.width < self.width):
            raise InputError(
                f"{self._label}, line {line.number}: there are {line.width} cells where {self.width} are "
                "expected, so it is unclear which belongs to which column. Look for a decimal comma or a lost "
                "separator; write NaN for a missing value."
            )

    def _number(self, cell: Any, index: int, line: Line) -> float:
        try:
            return cells.number(cell, self.marks[index])
        except ValueError:
            raise InputError(
                f"{self._where(index)}, line {line.number}: {cell.strip()!r} is not a number (with "
                f"{self.marks[index]!r} as the decimal mark). Correct it, or leave the cell empty to mark it missing."
            ) from None


def _is_row_label(rows: list[Line]) -> bool:
    """R writes a first column 1, 2, 3 … with no name above it."""
    return len(rows) > 2 and counts_up([line.cells[0] for line in rows[:3]])
