"""Files that are not text: Parquet, workbooks, and MATLAB's and NumPy's variables."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import IO, NamedTuple

import h5py
import numpy as np
import pandas as pd
from pyarrow import DataType, parquet, types
from python_calamine import CalamineWorkbook
from scipy.io import loadmat

from paclti.common.errors import InputError, suggestion
from paclti.common.kinds import UserData
from paclti.data.names import Column, locate, matches
from paclti.data.readers import cells
from paclti.data.readers.grid import Grid
from paclti.data.readers.layout import Line, named_columns
from paclti.data.readers.request import (
    MOST_HEAD_LINES,
    MOST_UNUSED,
    Block,
    Reading,
    Table,
    joined,
    labelled_period,
    listed,
    locate_time,
    may_be_time,
)
from paclti.data.rows import CHUNK_ROWS
from paclti.data.times import as_text

_MOST_SAMPLED = 50  # columns that nobody asked for
_MOST_CELLS = 10**8
LARGEST_LOADED_FILE = 2**30  # bytes, for formats that cannot be read a piece at a time


def read_parquet(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    file = parquet.ParquetFile(stream)
    stored = file.schema_arrow.names
    names = [stored[locate(column, stored, label)] for column in columns]
    time = [stored[column] for column in locate_time(reading, stored, label)]

    def frames(rows: int, chosen: list[str] | None) -> Iterator[pd.DataFrame]:
        return (batch.to_pandas(ignore_metadata=True) for batch in file.iter_batches(rows, columns=chosen))

    others = [field.name for field in file.schema_arrow if _can_hold_times(field.type) and field.name not in names]
    sampled = list(dict.fromkeys([*names, *others[:_MOST_SAMPLED]]))
    sample = next(chain(frames(2000, sampled), [pd.DataFrame(columns=sampled)]))
    unused = [name for name in sampled if not time and name not in names and may_be_time(name, _time(sample[name]))]
    unused = unused[:MOST_UNUSED]
    period = labelled_period(sample[name].tolist() for name in sampled if name not in names)
    words = {name: cells.two_words(_texts(sample[name], reading)) for name in names}

    def blocks() -> Iterator[Block]:
        done = 0
        for frame in frames(CHUNK_ROWS, list(dict.fromkeys([*names, *time, *unused]))):
            rows = range(done + 1, done + 1 + len(frame))
            values = [
                _numbers(frame[name], reading, words[name], f"Column {name!r} of {label}", rows) for name in names
            ]
            times = [_time(frame[name]) for name in (*time, *unused)]
            yield Block(np.column_stack(values), rows, joined(times[: len(time)]), times[len(time) :])
            done += len(frame)

    where = [f"Column {name!r} of {label}" for name in (*time, *unused)]
    return Table(names, blocks(), " and ".join(where[: len(time)]), where[len(time) :], labelled_period=period)


def _can_hold_times(kind: DataType) -> bool:
    """Other columns are not even opened unless they are asked for, so nothing in them can stop the reading."""
    tests = types.is_temporal, types.is_integer, types.is_floating, types.is_string, types.is_large_string
    return any(test(kind) for test in tests)


def _time(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    return column if column.dtype.kind in "iufM" else as_text(column)


def _texts(column: pd.Series, reading: Reading) -> list[str]:
    texts = as_text(column).fillna("")
    return texts.where(~texts.str.strip().str.casefold().isin(reading.missing_words), "").tolist()


def _numbers(column: pd.Series, reading: Reading, words: dict[str, float], where: str, rows: range) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    found = []
    mark = reading.decimal or "."
    for row, text in zip(rows, _texts(column, reading), strict=True):
        try:
            found.append(cells.number(text, mark, words))
        except ValueError:
            raise cells.not_a_number(text, mark, f"{where}, row {row}") from None
    return np.array(found)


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


class Vector(NamedTuple):
    name: str
    values: np.ndarray
    time: np.ndarray | None = None  # its own, as Simulink logs it


def is_matlab(start: bytes, label: str) -> bool:
    return b"\0" in start and (start.startswith(b"MATLAB") or label.endswith(".mat"))


def read_numpy(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    loaded = np.load(stream, allow_pickle=False)
    return _table({"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded), columns, reading, label)


def read_matlab(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    return _table(matlab_variables(stream), columns, reading, label)


def matlab_variables(stream: IO[bytes], as_matrices: bool = False) -> dict[str, UserData]:
    if stream.read(10) == b"MATLAB 7.3":
        with h5py.File(stream) as file:
            return _hdf5_variables(file)
    stream.seek(0)
    return loadmat(stream, simplify_cells=not as_matrices)


def _hdf5_variables(group: h5py.Group, depth: int = 0) -> dict[str, UserData]:
    """In the order in which they were saved, as in older files. HDF5 itself lists them by name."""
    own = [name for name in group if name[0] != "#" and isinstance(group.get(name, getlink=True), h5py.HardLink)]
    found: dict[str, UserData] = {}
    for name in sorted(own, key=lambda name: h5py.h5o.get_info(group[name].id).addr):
        item = group[name]
        if isinstance(item, h5py.Group) and depth < 8:
            found[name] = _hdf5_variables(item, depth + 1)
        elif isinstance(item, h5py.Dataset) and item.attrs.get("MATLAB_class") != b"char":
            if item.nbytes > LARGEST_LOADED_FILE:
                raise InputError(f"The variable {name!r} unpacks to over 1 GiB. Save the signals as CSV or Parquet.")
            if not (item.external or item.is_virtual):
                found[name] = np.transpose(item[()])
    return found


def _vectors(variables: Mapping[str, UserData], prefix: str = "") -> Iterator[Vector]:
    """Vectors under their own names; the columns of a matrix m as m1, m2, …; a struct's fields as s.name."""
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _vectors(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.dtype.names:
            yield from _vectors({field: value[field] for field in value.dtype.names}, prefix)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
            value = value.squeeze()
            if value.ndim == 1:
                yield Vector(prefix + name, value)
            elif value.ndim == 2:  # the longer axis is time
                for number, column in enumerate(value.T if len(value) >= value.shape[1] else value, 1):
                    yield Vector(f"{prefix}{name}{number}" if name else "", column)


def _logged(variables: Mapping[str, UserData], prefix: str = "") -> Iterator[Vector]:
    """The signals of Simulink's structs, by the struct's name (numbered if there are several), and by their labels."""
    for name, value in variables.items():
        if isinstance(value, Mapping) and "signals" in value:
            time = np.ravel(value["time"]).astype(float) if np.size(value.get("time", ())) > 2 else None
            signals = [each for each in np.ravel(value["signals"]) if isinstance(each, Mapping)]
            found = [vector for each in signals for vector in _vectors({"signal": each.get("values")})]
            for number, vector in enumerate(found, 1):
                yield Vector(prefix + name + (str(number) if len(found) > 1 else ""), vector.values, time)
            for each in signals:
                if isinstance(each.get("label"), str):
                    yield from (vector._replace(time=time) for vector in _vectors({each["label"]: each.get("values")}))
        elif isinstance(value, Mapping):
            yield from _logged(value, f"{prefix}{name}.")


def _table(variables: Mapping[str, UserData], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    found = list(_vectors(variables))
    taken = [vector.name for vector in found]
    found += [vector for vector in _logged(variables) if not matches(vector.name, taken)]
    if not found:
        raise InputError(f"{label} holds no numeric vector or matrix. Save the signals as plain arrays.")
    names = [vector.name for vector in found]
    chosen = [found[locate(column, names, label)] for column in columns]
    time = [found[column] for column in locate_time(reading, names, label)] or _own_time(chosen, label)
    if len({len(vector.values) for vector in chosen + time}) > 1:
        lengths = ", ".join(f"{vector.name} has {len(vector.values)}" for vector in chosen + time)
        raise InputError(f"The variables of {label} differ in length: {lengths}. Each needs one value a time step.")
    rows = len(chosen[0].values)
    used = {vector.name for vector in chosen}
    others = [] if time else [each for each in found if each.name not in used and len(each.values) == rows]
    unused = [each for each in others if may_be_time(each.name, pd.Series(each.values[:50].astype(float)))][
        :MOST_UNUSED
    ]
    cells = [pd.Series(vector.values.astype(float)) for vector in time + unused]
    where = [f"The variable {vector.name!r} of {label}" for vector in time + unused]
    values = np.column_stack([vector.values for vector in chosen]).astype(float)
    block = Block(values, range(1, rows + 1), joined(cells[: len(time)]), cells[len(time) :])
    return Table(
        [vector.name for vector in chosen], iter([block]), " and ".join(where[: len(time)]), where[len(time) :]
    )


def _own_time(chosen: list[Vector], label: str) -> list[Vector]:
    timed = [Vector(f"{each.name}.time", each.time) for each in chosen if each.time is not None]
    for other in timed[1:]:
        if other.values.shape != timed[0].values.shape or not np.allclose(other.values, timed[0].values, rtol=1e-9):
            raise InputError(
                f"{timed[0].name} and {other.name} of {label} differ, so their rows do not belong together. "
                "Log the signals at one sample time."
            )
    return timed[:1]
