"""Workbooks, Parquet, MATLAB and NumPy files. None of the readers runs code from a file."""

import datetime
from collections.abc import Iterator, Mapping
from typing import IO, Any

import h5py
import numpy as np
from pyarrow import parquet
from python_calamine import CalamineWorkbook
from scipy.io import loadmat

from paclti.data.arrays import as_channels
from paclti.data.dataset import CHUNK_ROWS
from paclti.errors import InputError, suggestion
from paclti.readers.cells import Clock
from paclti.readers.columns import locate
from paclti.readers.grid import Grid, Request, Table
from paclti.readers.header import Line, named_columns

_HEAD_ROWS = 2000


def _cell(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, int | float) else str(value)


def read_workbook(stream: IO[bytes], request: Request, label: str) -> Table:
    book = CalamineWorkbook.from_filelike(stream)
    if request.sheet is not None and request.sheet not in book.sheet_names:
        raise InputError(
            f"{label} has no sheet {request.sheet!r}.{suggestion(request.sheet, book.sheet_names)} "
            f"Its sheets are {', '.join(map(repr, book.sheet_names))}."
        )
    sheets = {}
    for name in book.sheet_names if request.sheet is None else [request.sheet]:
        sheet = book.get_sheet_by_name(name)
        top = (sheet.start or (0, 0))[0] + 1
        sheets[name] = [Line(top + index, list(map(_cell, row))) for index, row in enumerate(sheet.to_python())]

    def promise(lines: list[Line]) -> tuple[bool, int]:
        named = max((named_columns(line, request.columns) for line in lines[:100]), default=0)
        return sum(bool(line.values) for line in lines[:100]) >= 10, named

    best = max(map(promise, sheets.values()))
    chosen = [name for name, lines in sheets.items() if promise(lines) == best]
    if len(chosen) > 1 and best[0]:
        raise InputError(
            f"{label} has data in the sheets {', '.join(map(repr, chosen))}. Choose one with --sheet (sheet= in "
            "Python)."
        )
    lines = sheets[chosen[0]]
    grid = Grid(lines[:_HEAD_ROWS], request, label)
    return Table(grid.names, iter([grid.convert(grid.data + lines[_HEAD_ROWS:])]))


def read_parquet(stream: IO[bytes], request: Request, label: str) -> Table:
    file = parquet.ParquetFile(stream)
    names = [file.schema_arrow.names[locate(column, file.schema_arrow.names, label)] for column in request.columns]

    def blocks() -> Iterator[np.ndarray]:
        clock, done = None, 0
        for batch in file.iter_batches(CHUNK_ROWS, columns=names):
            frame = batch.to_pandas(ignore_metadata=True)[names]
            if request.timed and frame[names[-1]].dtype.kind == "m":
                frame[names[-1]] = frame[names[-1]].dt.total_seconds()
            elif request.timed and frame[names[-1]].dtype.kind not in "iuf":
                written = list(map(str, frame[names[-1]]))
                clock = clock or Clock(written, f"Column {names[-1]!r} of {label}")
                frame[names[-1]] = clock.seconds(written, range(done + 1, done + 1 + len(frame)))
            yield as_channels(frame, f"{label} (counting from row {done + 1})" if done else label).values
            done += len(frame)

    return Table(names, blocks())


def read_numpy(stream: IO[bytes], request: Request, label: str) -> Table:
    loaded = np.load(stream, allow_pickle=False)
    return _from_variables({"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded), request, label)


def read_matlab(stream: IO[bytes], request: Request, label: str) -> Table:
    if stream.read(10) == b"MATLAB 7.3":
        variables = {}

        def collect(name: str, item: Any) -> None:
            numeric = isinstance(item, h5py.Dataset) and item.attrs.get("MATLAB_class") != b"char"
            if numeric and not name.startswith("#") and not (item.external or item.is_virtual):
                variables[name.replace("/", ".")] = item[()].T

        with h5py.File(stream) as file:
            file.visititems(collect)
        return _from_variables(variables, request, label)
    stream.seek(0)
    return _from_variables(loadmat(stream, simplify_cells=True), request, label)


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Vectors under their own names; the columns of a matrix m as m1, m2, …; a struct's fields as s.name."""
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.dtype.names:
            yield from _flattened({field: value[field] for field in value.dtype.names}, prefix)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
            value = value.squeeze()
            if value.ndim == 1:
                yield prefix + name, value
            elif value.ndim == 2:  # the longer axis is time
                for number, column in enumerate(value.T if len(value) >= value.shape[1] else value, 1):
                    yield f"{prefix}{name}{number}" if name else "", column


def _from_variables(variables: Mapping[str, Any], request: Request, label: str) -> Table:
    found = list(_flattened(variables))
    if not found:
        raise InputError(f"{label} holds no numeric vector or matrix. Save the signals as plain arrays.")
    chosen = [found[locate(column, [name for name, _ in found], label)] for column in request.columns]
    if len({len(column) for _, column in chosen}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in chosen)
        raise InputError(f"The variables of {label} differ in length: {lengths}. Each needs one value a time step.")
    return Table([name for name, _ in chosen], iter([np.column_stack([column for _, column in chosen]).astype(float)]))
