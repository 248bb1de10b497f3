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

from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.common.output import FilePath
from paclti.data.dataset import Dataset, Experiment
from paclti.data.names import Column, default_names, require_same_unit, without_unit
from paclti.data.panels import by_unit
from paclti.data.placeholders import are_among
from paclti.data.readers.binary import (
    LARGEST_LOADED_FILE,
    is_matlab,
    read_matlab,
    read_numpy,
    read_parquet,
    read_workbook,
)
from paclti.data.readers.request import Columns, Reading, Table, joined, listed
from paclti.data.readers.text import read_text
from paclti.data.rows import Spool
from paclti.data.segments import build_dataset, check_channel_count, common_clock
from paclti.data.times import TimeColumn, advances, evenness, in_zone


class Read(NamedTuple):
    experiments: list[Experiment]
    names: list[str]  # as in the file
    units: Sequence[str]  # from a row of their own
    reading: Json  # as in `Dataset`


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
    ignore_time: bool = False,
    sort_times: bool = False,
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
        How the times are spelled, in `strptime`'s codes, such as "%d.%m.%Y %H:%M"; or "excel" or "numbers".
    missing
        Further values or words that stand for a missing value; or such values by column, as in {"level": 0}.
    time_zone
        That of local times which state none, such as "Europe/Berlin". It places the hours at which the clocks change.
    experiment
        In a long table, the column that says which unit or run each row belongs to.
    ignore_time
        Pass over a column that looks like time. Otherwise such a column is the time, named or not.
    sort_times
        Sort the rows by their time, and keep the first row of each time.

    Returns
    -------
    Dataset
        A `Dataset`, to give to `certify` as `y`.

    Examples
    --------
    >>> data = paclti.read_data("log.csv", outputs="level", inputs="valve", time="t")  # doctest: +SKIP
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    reading = Reading(
        time, sheet, decimal, header_row, time_format, missing, time_zone, experiment, ignore_time, sort_times
    )
    return read_files(paths, listed(inputs), listed(outputs), reading)


def read_files(
    paths: Sequence[FilePath], inputs: Sequence[Column], outputs: Sequence[Column], reading: Reading
) -> Dataset:
    if not paths or not outputs:
        raise InputError(f"No {'output' if paths else 'file'} is named. Give at least one.")
    check_channel_count(len(inputs) + len(outputs))
    first, *others = (read_file(path, (*inputs, *outputs), reading) for path in paths)
    for other in others:
        _require_same_channels(first, other)
    unnamed = default_names("u", len(inputs)) + default_names("y", len(outputs))
    names = [name or default for name, default in zip(first.names, unnamed, strict=True)]
    experiments = [each for file in (first, *others) for each in file.experiments]
    dataset = build_dataset(experiments, names[: len(inputs)], names[len(inputs) :], common_clock(experiments))
    numbered = {} if all(first.names) else {"columns": [*inputs, *outputs]}
    return replace(dataset, reading=first.reading | numbered)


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
        whole, spelling = _experiment(table, reading, label)
    experiments = [whole]
    if reading.experiment is not None:
        experiments = by_unit(experiments[0], _units(path, columns, reading))
    if reading.time_zone:
        experiments = [each._replace(times=in_zone(each.times, reading.time_zone)) for each in experiments]
    if reading.sort_times:
        experiments = list(map(_sorted, experiments))
    used = {
        "time": [
            each if isinstance(each, str) else int(each) for each in listed(reading.time or reading.usual.get("time"))
        ],
        "time_format": reading.time_format,
        "spelling": spelling,
        "time_zone": reading.time_zone,
        "decimal": table.decimal,
        "missing": reading.missing_texts,
        "sort_times": reading.sort_times,
        "ignore_time": reading.ignore_time,
    }
    return Read(experiments, table.names, table.units, {name: value for name, value in used.items() if value})


def _sorted(experiment: Experiment) -> Experiment:
    if (times := experiment.times) is None:
        raise InputError(f"sort_times=True needs the time, and {experiment.label} shows none. Name it with --time.")
    values, kept = np.unique(times.values[:][:, 0], return_index=True)
    remark = f"sorted by time, and dropped {len(times.values) - len(kept)} row(s) whose time came again"
    return experiment._replace(
        rows=experiment.rows[:][kept],
        times=times._replace(values=values[:, None] - values[0], origin=times.origin + values[0]),
        remarks=(*experiment.remarks, remark),
    )


def _units(path: FilePath, columns: Sequence[Column], reading: Reading) -> pd.Series:
    """The file is read again with that column as its time, which the readers hand over as it stands, text included."""
    if path == "-":
        raise InputError("With experiment= the data are read twice, which standard input cannot be. Give a file.")
    as_time = replace(reading, time=(reading.experiment,), time_format=None)
    with opened(path) as stream:
        table = _reader(stream, str(path))(stream, columns, as_time, str(path))
        return pd.concat([block.time for block in table.blocks], ignore_index=True)


def _experiment(table: Table, reading: Reading, label: str) -> tuple[Experiment, str | None]:
    """With the spelling of its times. If no time is named, the most even of the columns that look like one serves."""
    rows = Spool(len(table.names))
    places = [table.time_name] if table.time_name else [] if reading.ignore_time else list(table.unused)
    places += [" and ".join(places)] if len(places) == 2 else []
    columns = {where: TimeColumn(reading.time_format, where, reading.usual.get("spelling")) for where in places}
    missing = reading.missing_numbers(table.names, label)
    for block in table.blocks:
        is_missing = [are_among(column, own) for column, own in zip(block.values.T, missing, strict=True)]
        rows.add(np.where(np.transpose(is_missing), np.nan, block.values))
        given = [block.time] if table.time_name else [*block.unused, joined(block.unused)]
        for where, cells in zip(places, given, strict=False):
            with _unless_unasked(table, columns, where):
                if where in columns and cells is not None:
                    columns[where].add(cells, block.lines)
    found = {}
    for where, column in list(columns.items()):
        with _unless_unasked(table, columns, where):
            found[where] = column.finish()
    found = {where: each for where, each in found.items() if table.time_name or advances(each[0])}
    experiment = Experiment(rows.finish(), None, label, table.labelled_period, tuple(table.remarks))
    if not found:
        if reading.time_format or reading.time_zone:
            raise InputError(f"time_format and time_zone need a time column, and {label} shows none. Give --time too.")
        return experiment, None
    where = min(reversed(found), key=lambda each: evenness(found[each][0])[:2]) if len(found) > 1 else next(iter(found))
    times, spelling = found[where]
    remark = f"times as {spelling}" + ("" if table.time_name else f", from {where[0].lower()}{where[1:]}")
    timed = experiment._replace(times=times._replace(is_named=bool(table.time_name)), remarks=(*table.remarks, remark))
    return timed, spelling


@contextmanager
def _unless_unasked(table: Table, columns: dict[str, TimeColumn], where: str) -> Iterator[None]:
    """A column that nobody named, and that cannot be read as times, is not the time."""
    try:
        yield
    except InputError:
        if table.time_name:
            raise
        del columns[where]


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
