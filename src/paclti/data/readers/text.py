"""Delimited text: its encoding, its separator, and its rows a block at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.csv

from paclti.common.errors import InputError
from paclti.common.values import encoding_of
from paclti.data.names import Column
from paclti.data.readers import cells
from paclti.data.readers.grid import Grid
from paclti.data.readers.layout import COMMENT, SUMMARY, TAG, Line
from paclti.data.readers.request import MOST_HEAD_LINES, Block, Reading, Table, listed

_LONGEST_LINE = 2**20
_HEAD_CHARACTERS = 50_000  # whose every cell is judged, to learn the layout
_FURTHER_HEAD_LINES = 10  # for a table so wide that those hold only a few rows
_BLOCK_CHARACTERS = 2**22
_CLOSING_LINES = 25  # the last, among which totals may stand
_MOST_LINES_IN_A_CELL = 5
_FEWEST_WHOLE = 5  # rows, beside which a last one may be seen to be cut short
HALF_WRITTEN = "left out the last line, which is half written"
_NOT_LETTERS = b'0123456789+-.,:;|/ \t\n"'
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
        if (swallowed := sum(cell.count("\n") for cell in line.cells)) > _MOST_LINES_IN_A_CELL:
            raise InputError(
                f"{label}, line {line.number - swallowed + 1}: a quote is never closed. Close or remove it."
            )
    return parsed


def _separator(lines: list[str], columns: int, decimal: str | None, label: str) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):
        return declared[1]
    tagged = [line for line in lines if TAG.match(line)]
    used = [line for line in lines if line.strip() and not COMMENT.match(line)]
    used += tagged if len(tagged) > len(used) else []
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
    head = list(islice(text, reading.header_row or 0))
    characters = 0
    while characters < _HEAD_CHARACTERS and len(head) < MOST_HEAD_LINES and (line := text.readline()):
        head.append(line)
        characters += len(line)
    head += islice(text, _FURTHER_HEAD_LINES)
    head += _lines(_rest_of_cell("".join(head), text))
    if max(map(len, head), default=0) > _LONGEST_LINE:
        raise InputError(f"{label} has a line of over a million characters. Give a table with one row a time step.")
    separator = _separator(head, len(columns) + len(listed(reading.time)), reading.decimal, label)
    remarks: list[str] = []

    def whole(lines: list[str], first: int) -> list[Line]:
        split = _split(lines, separator, first, label)
        if lines and not lines[-1].endswith("\n") and _is_cut_short(split):
            remarks.append(HALF_WRITTEN)
            return split[:-1]
        return split

    grid = Grid(whole(head, 1), columns, reading, label, positional=separator == _BLANKS)

    def blocks() -> Iterator[Block]:
        yield grid.convert(grid.data)
        first = len(head) + 1
        for piece, is_closing in _pieces(text):
            found = None if is_closing else _plain_columns(piece, separator, grid)
            block = None if found is None else grid.plain(found, first)
            yield block or grid.convert(whole(_lines(piece), first))
            first += len(block.values) if block else piece.count("\n")

    return grid.table(blocks(), remarks)


def _is_cut_short(lines: list[Line]) -> bool:
    """Whether the last, which has no line end, was still being written: it lacks cells, or a number's first digits."""
    *earlier, last = lines[-_CLOSING_LINES:]
    rows = [line for line in earlier if line.values]
    if len(rows) < _FEWEST_WHOLE or not last.width or (not last.values and last.cells[0][:1].isalpha()):
        return False
    if len(last.cells) != len(rows[-1].cells):
        return len(last.cells) < min(len(line.cells) for line in rows)
    cell = last.cells[-1].strip()
    has_fraction = bool(re.search(r"[.,]\d*$", cell)) and "e" not in rows[-1].cells[-1].casefold()
    return not has_fraction and len(cell) < min(len(line.cells[-1].strip()) for line in rows)


def _lines(piece: str) -> list[str]:
    """Unlike `splitlines`, only at line feeds."""
    return io.StringIO(piece).readlines()


def _rest_of_cell(piece: str, text: IO[str]) -> str:
    """The few lines, if any, that close a quoted cell which `piece` leaves open."""
    quotes = piece.count('"') if '"' in piece else 0
    rest = ""
    for _ in range(_MOST_LINES_IN_A_CELL):
        if (quotes + rest.count('"')) % 2:
            rest += text.readline()
    return rest


def _pieces(text: IO[str]) -> Iterator[tuple[str, bool]]:
    """Runs of whole rows, and whether they hold the closing lines."""
    piece = ""
    while following := text.read(_BLOCK_CHARACTERS) + text.readline():
        following += _rest_of_cell(following, text)
        if piece and len(following) >= _BLOCK_CHARACTERS:
            yield piece, False
            piece = ""
        piece += following
    body = piece.rsplit("\n", _CLOSING_LINES + 1)[0] + "\n"
    if len(body) < len(piece) and piece.count("\n") > _CLOSING_LINES and not body.count('"') % 2:
        yield body, False
        piece = piece[len(body) :]
    if piece:
        yield piece, True


def _plain_columns(piece: str, separator: str, grid: Grid) -> dict[int, pa.Array] | None:
    """The used columns of rows with no comment or summary among them and with as many cells in each, or None."""
    if any(mark in piece for mark in "#%") or ("/" in piece and "//" in piece):
        return None
    letters = piece.encode().translate(None, _NOT_LETTERS)
    if letters.strip(b"eET") and SUMMARY.search(" ".join(set(re.findall("[A-Za-z]{3,}", piece)))):
        return None
    if len(marks := set(grid.marks.values())) > 1:
        return None
    if separator != _BLANKS and '"' in piece and ' "' in piece:  # Arrow would keep a quote that follows a blank
        return None
    if separator == _BLANKS:
        piece = piece.replace("\t", " ")
        while "  " in piece:
            piece = piece.replace("  ", " ")
        piece = piece.replace("\n ", "\n").replace(" \n", "\n").lstrip(" ")
    types = {str(column): pa.float64() if column in grid.marks else pa.string() for column in grid.used}
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(piece.encode()),
            pa.csv.ReadOptions(column_names=list(map(str, range(grid.width))), block_size=4 * len(piece)),
            pa.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pa.csv.ConvertOptions(column_types=types, include_columns=list(types), decimal_point=marks.pop()),
        )
    except ValueError:
        return None
    if '"' in piece and len(table) != piece.count("\n"):  # a cell of several lines, or a quote that is never closed
        return None
    return {column: table[str(column)] for column in grid.used}
