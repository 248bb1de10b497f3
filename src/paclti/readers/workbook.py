"""Excel and OpenDocument workbooks."""

import datetime
from collections.abc import Sequence
from typing import IO

from python_calamine import CalamineWorkbook

from paclti.data.tables.names import Column
from paclti.errors import InputError, suggestion
from paclti.readers.grid import Grid
from paclti.readers.header import Line, named_columns
from paclti.readers.request import MOST_HEAD_LINES, Reading, Table, listed

_MOST_CELLS = 10**8


def _cell(value: object) -> object:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, int | float) else str(value)


def read_workbook(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    book = CalamineWorkbook.from_filelike(stream)
    if reading.sheet is not None and reading.sheet not in book.sheet_names:
        raise InputError(
            f"{label} has no sheet {reading.sheet!r}.{suggestion(reading.sheet, book.sheet_names)} "
            f"Its sheets are {', '.join(map(repr, book.sheet_names))}."
        )
    sheets = {}
    margins = {}
    for name in book.sheet_names if reading.sheet is None else [reading.sheet]:
        sheet = book.get_sheet_by_name(name)
        if sheet.height * sheet.width > _MOST_CELLS:
            raise InputError(f"The sheet {name!r} of {label} spans over {_MOST_CELLS:,} cells. Save it as CSV.")
        top, margins[name] = sheet.start or (0, 0)
        sheets[name] = [Line(top + 1 + index, list(map(_cell, row))) for index, row in enumerate(sheet.to_python())]

    def promise(lines: list[Line]) -> tuple[bool, int]:
        named = max((named_columns(line, (*columns, *listed(reading.time))) for line in lines[:100]), default=0)
        return sum(bool(line.values) for line in lines[:100]) >= 10, named

    best = max(map(promise, sheets.values()))
    chosen = [name for name, lines in sheets.items() if promise(lines) == best]
    if len(chosen) > 1 and best[0]:
        raise InputError(
            f"{label} has data in the sheets {', '.join(map(repr, chosen))}. Choose one with --sheet (sheet= in "
            "Python)."
        )
    lines = sheets[chosen[0]]
    grid = Grid(lines[:MOST_HEAD_LINES], columns, reading, label, margin=margins[chosen[0]])
    table = grid.table(iter([grid.convert(grid.data + lines[MOST_HEAD_LINES:])]))
    table.remarks.insert(0, f"sheet {chosen[0]!r}")
    return table
