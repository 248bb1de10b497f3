"""Files as people save them."""

import gzip
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np
import pandas as pd

from paclti.data.tables.channels import check_channel_count
from paclti.data.tables.dataset import Dataset, Experiment
from paclti.data.tables.names import Column, default_names, require_same_unit, without_unit
from paclti.data.tables.panels import by_unit
from paclti.data.tables.segments import build_dataset
from paclti.data.tables.spool import Spool
from paclti.data.time.clock import Clock
from paclti.data.time.labels import in_zone
from paclti.data.time.unused_time import UnusedTime
from paclti.errors import InputError
from paclti.output import FilePath
from paclti.readers.parquet import read_parquet
from paclti.readers.request import Columns, Reading, Table, listed
from paclti.readers.text import read_text
from paclti.readers.variables import LARGEST_LOADED_FILE, is_matlab, read_matlab, read_numpy
from paclti.readers.workbook import read_workbook


class Read(NamedTuple):
    experiments: list[Experiment]
    names: list[str]  # as in the file
    units: Sequence[str]  # from a row of their own


def read_data(
    files: FilePath | Sequence[FilePath],
    *,
    outputs: Columns,
    inputs: Columns = (),
    time: Columns | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    time_format: str | None = None,
    missing: object = (),
    time_zone: str | None = None,
    experiment: Column | None = None,
) -> Dataset:
    """Read a record for `certify`: delimited text, Excel, Parquet, MATLAB or NumPy. Print the result to see how.

    Parameters
    ----------
    files
        One path, or one for each experiment. "-" is standard input.
    outputs, inputs
        Columns by name (case and blanks are forgiven) or by number from 1.
    time
        A column of times or dates, which gives the sample time and shows skipped rows; or two, with the date and the
        time of day.
    sheet
        The worksheet, if several hold data.
    decimal
        "." or ",", if the numbers leave it unclear.
    header_row
        The header's line, from 1, or 0 if there is none.
    time_format
        How the times are spelled, in `strptime`'s codes, such as "%d.%m.%Y %H:%M".
    missing
        Further values or words that stand for a missing value.
    time_zone
        That of local times which state none, such as "Europe/Berlin". It places the hours at which the clocks change.
    experiment
        In a long table, the column that says which unit or run each row belongs to.

    Returns
    -------
    Dataset
        A `Dataset`, to give to `certify` as `y`.

    Examples
    --------
    >>> data = paclti.read_data("log.csv", outputs="level", inputs="valve", time="t")  # doctest: +SKIP
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    outputs = listed(outputs)
    inputs = listed(inputs)
    if not paths or not outputs:
        raise InputError(f"No {'output' if paths else 'file'} is named. Give at least one.")
    check_channel_count(len(inputs) + len(outputs))
    reading = Reading(time, sheet, decimal, header_row, time_format, missing, time_zone, experiment)
    first, *others = (read_file(path, (*inputs, *outputs), reading) for path in paths)
    for other in others:
        _require_same_channels(first, other)
    unnamed = default_names("u", len(inputs)) + default_names("y", len(outputs))
    names = [name or default for name, default in zip(first.names, unnamed, strict=True)]
    return build_dataset(
        [each for file in (first, *others) for each in file.experiments], names[: len(inputs)], names[len(inputs) :]
    )


def _require_same_channels(first: Read, other: Read) -> None:
    label = other.experiments[0].label
    expected = list(map(without_unit, first.names))
    for index, (name, wanted) in enumerate(zip(other.names, first.names, strict=True)):
        if name and without_unit(name) != expected[index] and without_unit(name) in expected:
            raise InputError(
                f"{label} has {name!r} where {first.experiments[0].label} has {wanted!r}. Give the columns by name."
            )
        require_same_unit(name, wanted, label)
        if first.units and other.units:
            require_same_unit(f"{name} ({other.units[index]})", f"{wanted} ({first.units[index]})", label)


def read_file(path: FilePath, columns: Sequence[Column], reading: Reading) -> Read:
    label = "standard input" if path == "-" else str(path)
    with opened(path) as stream:
        table = _reader(stream, label)(stream, columns, reading, label)
        experiments = [_experiment(table, reading, label)]
    if reading.experiment is not None:
        experiments = by_unit(experiments[0], _units(path, columns, reading))
    if reading.time_zone:
        experiments = [each._replace(times=in_zone(each.times, reading.time_zone, each.label)) for each in experiments]
    return Read(experiments, table.names, table.units)


def _units(path: FilePath, columns: Sequence[Column], reading: Reading) -> pd.Series:
    """The file is read again with that column as its time, which the readers hand over as it stands, text included."""
    if path == "-":
        raise InputError("With experiment= the data are read twice, which standard input cannot be. Give a file.")
    as_time = replace(reading, time=(reading.experiment,), time_format=None)
    with opened(path) as stream:
        table = _reader(stream, str(path))(stream, columns, as_time, str(path))
        return pd.concat([block.time for block in table.blocks], ignore_index=True)


def _experiment(table: Table, reading: Reading, label: str) -> Experiment:
    rows = Spool(len(table.names))
    clock = Clock(reading.time_format, table.time_name)
    unused = [UnusedTime(where, "Name it with --time, so that gaps are found") for where in table.unused]
    placeholders = reading.missing_numbers
    for block in table.blocks:
        for placeholder in placeholders:
            block.values[np.isclose(block.values, placeholder, rtol=1e-7, atol=0)] = np.nan
        rows.add(block.values)
        if block.time is not None:
            clock.add(block.time, block.lines)
        for each, cells in zip(unused, block.unused, strict=True):
            each.add(cells, block.lines)
    times = None
    remarks = table.remarks
    if table.time_name:
        times, spelling = clock.finish()
        remarks = [*remarks, f"times as {spelling}"]
    notices = tuple(notice for each in unused for notice in each.notices())
    return Experiment(rows.finish(), times, label, notices[:1], tuple(remarks))


@contextmanager
def opened(path: FilePath) -> Iterator[IO[bytes]]:
    """A stream that can be rewound, unpacked if it is gzip. Whatever goes wrong with it becomes an `InputError`."""
    try:
        with tempfile.TemporaryFile() as copy:
            if path == "-":
                shutil.copyfileobj(sys.stdin.buffer, copy)
            with copy if path == "-" else Path(path).expanduser().open("rb") as source:
                stream = cast(IO[bytes], source)
                if not stream.seekable():
                    shutil.copyfileobj(stream, copy)
                    stream = copy
                stream.seek(0)
                packed = stream.read(2) == b"\x1f\x8b"
                stream.seek(0)
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb")) if packed else stream
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        cause = getattr(error, "strerror", None) or error
        label = "standard input" if path == "-" else path
        raise InputError(f"Cannot read {label}: {cause}. Check the path, and that the file is whole.") from error


def _reader(stream: IO[bytes], label: str) -> Callable[[IO[bytes], Sequence[Column], Reading, str], Table]:
    """By content, since names often mislead."""
    start = stream.read(128)
    reader = read_text
    if start.startswith(b"PAR1"):
        reader = read_parquet
    elif start.startswith(b"PK\x03\x04"):
        members = zipfile.ZipFile(stream).infolist()
        reader = read_numpy if any(each.filename.endswith(".npy") for each in members) else read_workbook
        if sum(each.file_size for each in members) > 4 * LARGEST_LOADED_FILE:
            raise InputError(f"{label} unpacks to over 4 GiB, and must be loaded whole. Save it as CSV or Parquet.")
    elif start.startswith(b"\xd0\xcf\x11\xe0"):
        reader = read_workbook
    elif start.startswith(b"\x93NUMPY"):
        reader = read_numpy
    elif is_matlab(start, label):
        reader = read_matlab
    if reader not in (read_text, read_parquet) and stream.seek(0, os.SEEK_END) > LARGEST_LOADED_FILE:
        raise InputError(f"{label} is over 1 GiB, and its format must be loaded whole. Save it as CSV or Parquet.")
    stream.seek(0)
    return reader
