"""Delimited text: its encoding, its separator, and its rows a block at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import numpy as np
import pandas as pd

from paclti.common.errors import InputError
from paclti.common.values import encoding_of
from paclti.data.names import Column
from paclti.data.readers import cells
from paclti.data.readers.grid import Grid
from paclti.data.readers.layout import COMMENT, SUMMARY, Line
from paclti.data.readers.request import MOST_HEAD_LINES, Block, Reading, Table, listed

_LONGEST_LINE = 2**20
_HEAD_CHARACTERS = 50_000  # whose every cell is judged, to learn the layout
_FEWEST_HEAD_LINES = 30
_BLOCK_CHARACTERS = 2**22
_CLOSING_LINES = 25  # the last, among which totals may stand
_NOT_LETTERS = str.maketrans("", "", "0123456789+-.,:;|/ \t\n")
_BLANKS = " "
_WORD = re.compile(r'"([^"]*)"|([^ \t]+)')


def _split(lines: list[str], separator: str, first: int, label: str) -> list[Line]:
    lines = [line.replace("\ufeff", "").rstrip("\x1a\0") for line in lines]
    if separator == _BLANKS:
        return [
            Line(first + index, ["".join(word) for word in _WORD.findall(line.strip())])
            for index, line in enumerate(lines)
        ]
    # A quote in a comment must not swallow the lines after it.
    lines = [line.replace('"', "") if COMMENT.match(line) and line.count('"') % 2 else line for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        parsed = [Line(first + reader.line_num - 1, row) for row in reader]
    except csv.Error as error:
        raise InputError(
            f"{label}, line {first + reader.line_num - 1}: {error}. Look for a quote that is never closed."
        ) from None
    for line in parsed:
        if (swallowed := sum(cell.count("\n") for cell in line.cells)) > 5:
            raise InputError(
                f"{label}, line {line.number - swallowed + 1}: a quote is never closed. Close or remove it."
            )
    return parsed


def _separator(lines: list[str], columns: int, decimal: str | None, label: str) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):
        return declared[1]
    used = [line for line in lines if line.strip() and not COMMENT.match(line)]
    rows = [re.sub(r'"[^"]*"', "0", line).strip(" \n") for line in used if re.search(r"\d", line)][-100:]

    def usual(mark: str) -> bool:
        return sum(mark in row for row in rows) > len(rows) / 2

    for mark in ";|\t":
        if usual(mark):
            # Tabs that only pad or trail are blanks.
            padded = mark == "\t" and (usual("\t\t") or usual(",\t") or not any("\t" in row.strip() for row in rows))
            ragged = len({row.count("\t") for row in [*rows, *used[:1]]}) > 1
            if not (padded and (ragged or usual(",\t"))):
                return mark
    words = [word for row in rows[-20:] for word in row.split()]
    spaced = sum(bool(re.search(r"\d[ \t]+[-+]?\d+([.,]\d|$|\s)", row)) for row in rows) > len(rows) / 2
    if not any("," in row for row in rows):
        return _BLANKS if spaced or (usual(" ") and usual(".")) else ";"
    if spaced and all(cells.is_number(word) or (cells.is_value(word) and word.count(",") < 2) for word in words):
        return _BLANKS
    if all(re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", row) for row in rows[1:]):
        return _comma_or_decimal(used, columns, decimal, label)
    return ","


def _comma_or_decimal(used: list[str], columns: int, decimal: str | None, label: str) -> str:
    """Lines like 12,5 are two columns of whole numbers, or one with a decimal comma."""
    if decimal:
        return ";" if decimal == "," else ","
    headers = [line for line in used if any(map(cells.is_text, line.split(",")))]
    if columns > 1 or (headers and "," in headers[-1]):
        return ","
    if headers or Counter(line.count(",") for line in used)[0]:
        return ";"
    raise InputError(
        f"{label} has lines like {used[0].strip()!r}: two columns of whole numbers, or one with a decimal comma. "
        "Say which is the decimal mark, with --decimal (decimal= in Python)."
    )


def read_text(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    start = stream.read(2**16)
    while start[-1:] >= b"\x80" and (more := stream.read(4)):  # so that the sample ends with a whole character
        start += more
    encoding = encoding_of(start, label)
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, errors="replace", newline=None)
    characters_a_line = (1 + len(start)) / (1 + start.count(b"\n") + start.count(b"\r"))
    head = _lines(
        text,
        int(
            np.clip(
                _HEAD_CHARACTERS / characters_a_line, _FEWEST_HEAD_LINES + (reading.header_row or 0), MOST_HEAD_LINES
            )
        ),
    )
    block_lines = int(_BLOCK_CHARACTERS / characters_a_line) + _CLOSING_LINES
    if max(map(len, head), default=0) > _LONGEST_LINE:
        raise InputError(f"{label} has a line of over a million characters. Give a table with one row a time step.")
    separator = _separator(head, len(columns) + len(listed(reading.time)), reading.decimal, label)
    grid = Grid(_split(head, separator, 1, label), columns, reading, label, positional=separator == _BLANKS)

    def blocks() -> Iterator[Block]:
        yield grid.convert(grid.data)
        first = len(head) + 1
        lines = _lines(text, block_lines)
        while lines:
            following = _lines(text, block_lines)
            if not following and len(lines) > _CLOSING_LINES and '"' not in "".join(lines[-_CLOSING_LINES:]):
                lines, following = lines[:-_CLOSING_LINES], lines[-_CLOSING_LINES:]
            found = _plain_columns(lines, separator, grid) if following and grid.has_decimal_points else None
            block = None if found is None else grid.plain(found, first)
            yield block or grid.convert(_split(lines, separator, first, label))
            first = first + len(lines)
            lines = following

    return grid.table(blocks())


def _lines(text: IO[str], count: int) -> list[str]:
    """About `count` lines, without cutting a quoted cell in two."""
    lines = list(islice(text, count))
    for _ in range(5):
        if "".join(lines).count('"') % 2:
            lines += islice(text, 1)
    return lines


def _plain_columns(lines: list[str], separator: str, grid: Grid) -> dict[int, np.ndarray] | None:
    """The used columns of a block with no quote, comment or summary and with as many cells in every line, or None."""
    text = "".join(lines)
    if any(mark in text for mark in ('"', "#", "%", "//")):
        return None
    counts = {len(line.split()) if separator == _BLANKS else line.count(separator) + 1 for line in lines}
    if counts != {grid.width}:
        return None
    leftover = text.translate(_NOT_LETTERS)
    if leftover.strip("eET") and SUMMARY.search(" ".join(set(re.findall("[A-Za-z]{3,}", text)))):
        return None
    options = {"sep": r"\s+" if separator == _BLANKS else separator, "header": None, "usecols": grid.used}
    table = pd.read_csv(io.StringIO(text), **options, dtype=object, na_filter=False, skip_blank_lines=False)
    return {column: table[column].to_numpy() for column in grid.used}
