"""A grid of cells, from text or a worksheet: its columns and their numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from paclti.common.errors import InputError
from paclti.data.names import Column, locate
from paclti.data.readers import cells
from paclti.data.readers.layout import MOST_JUDGED, TAG, Line, Rows, column_names, counts_up, find_header, has_tags
from paclti.data.readers.request import (
    MOST_UNUSED,
    TIME_SAMPLE_ROWS,
    Block,
    Reading,
    Table,
    is_named_time,
    joined,
    labelled_period,
    listed,
    locate_time,
    may_be_time,
)


class Grid:
    """Learns the layout from the first lines, and then converts blocks of lines."""

    def __init__(
        self,
        head: list[Line],
        wanted: Sequence[Column],
        reading: Reading,
        label: str,
        positional: bool = False,
        margin: int = 0,
    ) -> None:
        """`positional` is as in `Rows`. `margin` counts the empty columns to the left, which the lines lack."""
        self._label = label
        self._missing = reading.missing_words
        self._has_tags = has_tags(head)
        header, self.data = find_header(self._marked(head), (*wanted, *listed(reading.time)), reading.header_row, label)
        sample = [line for line in self.data if line.values]
        self._names = _names(header, sample, wanted, positional)
        self.width = len(self._names)
        numbered = [""] * margin + self._names
        self.columns = [locate(column, numbered, label) - margin for column in wanted]
        self._time = [column - margin for column in locate_time(reading, numbered, label)]
        _check_choice(self.columns + self._time, margin, label)
        self._remarks = [f"header on line {header.number}" if header else "no header"]
        self._units = self._units_below(header, head, sample)
        sample = [line for line in self.data if line.values]
        if above := sum(bool(line.width) for line in head if line.number < self.data[0].number) - bool(header):
            self._remarks.append(f"skipped {above} line(s) above the data")
        self._headings = [line.cells for line in head if header and header.number <= line.number < self.data[0].number]
        self._headers_again = 0
        self._samples = [
            [line.cells[column] for line in sample if column < len(line.cells)] for column in range(self.width)
        ]
        self._elsewhere = cells.marks_shown([cell for line in sample[:300] for cell in line.cells[:MOST_JUDGED]])[0]
        self.marks = {column: self._mark(column, reading) for column in self.columns}  # of the numeric columns
        self._words = {column: cells.two_words(self._samples[column]) for column in self.columns}
        if (
            len(self._time) == 1
            and reading.time_format in (None, "numbers", "excel")
            and self._is_numeric(self._time[0])
        ):
            self.marks[self._time[0]] = self._mark(self._time[0], reading)
        self._unused = [] if self._time or reading.ignore_time else self._unused_times()
        self.rows = Rows(
            sample, self.columns, self._time or self._unused, self.width, bool(self._time), positional, label
        )

    @property
    def used(self) -> list[int]:
        return sorted({*self.columns, *self._time, *self._unused})

    def table(self, blocks: Iterator[Block], remarks: Sequence[str] = ()) -> Table:
        """The `remarks` are read once the blocks have been."""

        def with_remarks() -> Iterator[Block]:
            yield from blocks
            self._remarks += [*self.rows.skipped(), *remarks]
            if self._headers_again:
                self._remarks.append(f"passed over {self._headers_again} line(s) that repeat the header")

        time_name = " and ".join(map(self._where, self._time))
        names = [self._names[column] for column in self.columns]
        unused = list(map(self._where, self._unused))
        period = labelled_period(own for column, own in enumerate(self._samples) if column not in self.columns)
        decimal = self.marks[self.columns[0]]
        return Table(names, with_remarks(), time_name, unused, self._units, decimal, period, self._remarks)

    def plain(self, columns: Mapping[int, pa.Array], first_line: int) -> Block | None:
        """From the `used` columns of consecutive lines, if none of their cells needs judgement."""
        if self.rows.is_pending:
            return None
        numbers = {column: np.asarray(columns[column]) for column in self.marks}
        is_empty = np.all([np.isnan(numbers[column]) for column in self.columns], axis=0)
        if is_empty.any() or any(np.isinf(each).any() for each in numbers.values()):
            return None  # a row with no value may be a gap, an event or a blank line

        def times(chosen: list[int]) -> list[pd.Series]:
            return [pd.Series(numbers[each]) if each in numbers else _present(columns[each]) for each in chosen]

        values = np.column_stack([numbers[column] for column in self.columns])
        return Block(
            values, range(first_line, first_line + len(values)), joined(times(self._time)), times(self._unused)
        )

    def convert(self, lines: Sequence[Line]) -> Block:
        own = [line for line in lines if not (line.width and line.cells in self._headings)]
        self._headers_again += len(lines) - len(own)
        kept = self.rows.data_among(self._marked(own))
        values = np.array([self._numbers(kept, column) for column in self.columns]).reshape(len(self.columns), -1).T
        time = [
            pd.Series(self._numbers(kept, each), dtype=float)
            if each in self.marks
            else self._texts([line.cells[each] for line in kept])
            for each in self._time
        ]
        unused = [self._loosely([line.cells[each] for line in kept], each in self.marks) for each in self._unused]
        return Block(values, [line.number for line in kept], joined(time), unused)

    def _marked(self, lines: Sequence[Line]) -> list[Line]:
        """With the user's words for a missing value replaced by ours, and with tags that look like no comment."""
        if self._has_tags:
            lines = [replace(each, cells=["tag", *each.cells[1:]]) if _is_tagged(each) else each for each in lines]
        if not self._missing:
            return list(lines)

        def marked(cell: object) -> object:
            return "NaN" if str(cell).strip().casefold() in self._missing else cell

        return [replace(line, cells=list(map(marked, line.cells))) for line in lines]

    def _units_below(self, header: Line | None, head: list[Line], sample: list[Line]) -> list[str]:
        """Words in all the wanted columns, right below the header, are units even if other columns hold settings."""
        below = next((line for line in head if header and line.number == header.number + 1), None)
        if below is None or below.comment or below.width <= max(self.columns):
            return []
        units = [below.cells[column] for column in self.columns]
        if not all(cells.is_text(unit) and not cells.two_words([unit]) for unit in units):
            return []
        if below.number == self.data[0].number and len(sample) > 1:
            self.data = self.data[self.data.index(sample[1]) :]
        return [unit.strip(" ()[]") for unit in units]

    def _is_numeric(self, column: int) -> bool:
        sample = self._samples[column]
        return 2 * sum(cells.is_number(cell) or cells.is_missing(cell) for cell in sample) >= len(sample)

    def _mark(self, column: int, reading: Reading) -> str:
        sample = self._samples[column]
        usual = None if cells.marks_shown(sample)[0] else reading.usual.get("decimal")
        return reading.decimal or usual or cells.decimal_mark(sample, self._elsewhere, self._where(column))

    def _unused_times(self) -> list[int]:
        found: list[int] = []
        for column in [each for each in range(self.width) if each not in self.columns]:
            sample = self._samples[column][:TIME_SAMPLE_ROWS]
            is_numeric = all(map(cells.is_number, sample[:3])) or self._is_numeric(column)
            if is_numeric and not is_named_time(self._names[column]):
                continue
            if len(found) < MOST_UNUSED and may_be_time(self._names[column], self._loosely(sample, is_numeric)):
                found.append(column)
                if is_numeric:
                    self.marks[column] = "."
        return found

    def _loosely(self, given: Sequence[object], is_numeric: bool) -> pd.Series:
        """For a column that nobody asked for, and that so must cause no refusal."""
        texts = self._texts(given)
        return pd.to_numeric(texts.str.replace(",", "."), errors="coerce") if is_numeric else texts

    @staticmethod
    def _texts(given: Sequence[object]) -> pd.Series:
        return _present(pa.array([cell if isinstance(cell, str) else f"{cell:.15g}" for cell in given], pa.string()))

    def _where(self, column: int) -> str:
        return f"Column {self._names[column] or column + 1!r} of {self._label}"

    def _numbers(self, lines: list[Line], column: int) -> list[float]:
        mark = self.marks[column]
        words = self._words.get(column, {})
        found = []
        for line in lines:
            try:
                found.append(cells.number(line.cells[column], mark, words))
            except ValueError:
                raise cells.not_a_number(
                    line.cells[column], mark, f"{self._where(column)}, line {line.number}"
                ) from None
        return found


def _is_tagged(line: Line) -> bool:
    return bool(line.cells and TAG.fullmatch(str(line.cells[0]))) and any(map(cells.is_value, line.cells[1:]))


def _present(given: pa.Array) -> pd.Series:
    """Texts without their padding, and None for those that say that the value is missing."""
    trimmed = pa.compute.utf8_trim_whitespace(given)
    texts = pd.Series(trimmed.to_numpy(zero_copy_only=False), dtype=object)
    short = texts[np.asarray(pa.compute.utf8_length(trimmed)) < 8]  # as every word for a missing value is
    texts[short.index[[cells.is_missing(text) for text in short]]] = None
    return texts


def _names(header: Line | None, rows: list[Line], wanted: Sequence[Column], positional: bool) -> list[str]:
    """One for each column, and '' where there is none."""
    width = Counter(line.width for line in rows).most_common(1)[0][0]
    names = column_names(header, rows, wanted, positional) if header else []
    if positional and names and len(names) != width:
        names = re.split(r" (?![(\[])", " ".join(names))  # a unit belongs to the name before it
    # R writes a first column 1, 2, 3 … with no name above it.
    if header and len(names) == width - 1 and len(rows) > 2 and counts_up([line.cells[0] for line in rows[:3]]):
        names = ["", *names]
    if positional and len(names) != width:
        return [""] * width
    return names or [""] * max(line.width for line in rows)


def _check_choice(columns: list[int], margin: int, label: str) -> None:
    if min(columns) < 0:
        raise InputError(
            f"Column {min(columns) + margin + 1} of {label} is empty. Columns are numbered as in the sheet, where A is "
            f"1 and the data start in column {margin + 1}."
        )
    if len(set(columns)) < len(columns):
        raise InputError(
            f"One column of {label} is asked for twice among the inputs, outputs and time. Name each once."
        )
