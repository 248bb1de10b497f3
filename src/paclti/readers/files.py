"""Files as people save them."""

import gzip
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from paclti import values
from paclti.data.arrays import default_names
from paclti.data.dataset import Dataset
from paclti.data.segments import Experiment, build_dataset, check_channel_count
from paclti.errors import InputError
from paclti.output import FilePath
from paclti.readers import binary
from paclti.readers.columns import Column
from paclti.readers.grid import Request, Table
from paclti.readers.spool import Spool
from paclti.readers.text import read_text

Columns = Column | Sequence[Column]
LARGEST_LOADED_FILE = 2**30  # bytes, for formats that cannot be read a piece at a time


def read_data(
    files: FilePath | Sequence[FilePath],
    *,
    outputs: Columns,
    inputs: Columns = (),
    time: Column | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Dataset:
    """Read a record for `certify`: delimited text, Excel, Parquet, MATLAB or NumPy.

    Args:
        files: one path, or one for each experiment. "-" is standard input.
        outputs, inputs: columns by name (case and blanks are forgiven) or by number from 1.
        time: a column of times or dates, which gives the sample time and shows skipped rows.
        sheet: the worksheet, if several hold data.
        decimal: "." or ",", if the numbers leave it unclear.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    outputs, inputs = _listed(outputs), _listed(inputs)
    if not paths or not outputs:
        raise InputError(f"No {'output' if paths else 'file'} is named. Give at least one.")
    check_channel_count(len(inputs) + len(outputs))
    read = [read_experiment(path, inputs + outputs, time, sheet, decimal) for path in paths]
    unnamed = default_names("u", len(inputs)) + default_names("y", len(outputs))
    names = [name or default for name, default in zip(read[0][1], unnamed, strict=True)]
    return build_dataset([experiment for experiment, _ in read], names[: len(inputs)], names[len(inputs) :])


def _listed(columns: Columns | None) -> tuple[Column, ...]:
    return () if columns is None else (columns,) if isinstance(columns, str | int) else tuple(columns)


def read_experiment(
    path: FilePath, columns: tuple[Column, ...], time: Column | None, sheet: str | None, decimal: str | None
) -> tuple[Experiment, list[str]]:
    """The rows of `columns`, and their names in the file."""
    label = "standard input" if path == "-" else str(path)
    decimal = None if decimal is None else values.choice("decimal", decimal, (".", ","))
    request = Request(columns + _listed(time), time is not None, decimal, sheet)
    rows, times = Spool(len(columns)), Spool(1)
    try:
        with _opened(path) as stream:
            table = _reader(stream, label)(stream, request, label)
            for block in table.blocks:
                rows.add(block[:, : len(columns)])
                if request.timed:
                    times.add(block[:, -1:])
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {label}: {cause}. Check the path, and that the file is whole.") from error
    return Experiment(rows.finish(), times.finish() if request.timed else None, label), table.names[: len(columns)]


@contextmanager
def _opened(path: FilePath) -> Iterator[IO[bytes]]:
    """A stream that can be rewound, unpacked if it is gzip."""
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


def _reader(stream: IO[bytes], label: str) -> Callable[[IO[bytes], Request, str], Table]:
    """By content, since names often mislead."""
    start = stream.read(128)
    reader = read_text
    if start.startswith(b"PAR1"):
        reader = binary.read_parquet
    elif start.startswith(b"PK\x03\x04"):
        arrays = any(name.endswith(".npy") for name in zipfile.ZipFile(stream).namelist())
        reader = binary.read_numpy if arrays else binary.read_workbook
    elif start.startswith(b"\xd0\xcf\x11\xe0"):
        reader = binary.read_workbook
    elif start.startswith(b"\x93NUMPY"):
        reader = binary.read_numpy
    elif b"\0" in start and (start.startswith(b"MATLAB") or label.endswith(".mat")):
        reader = binary.read_matlab
    if reader not in (read_text, binary.read_parquet) and stream.seek(0, os.SEEK_END) > LARGEST_LOADED_FILE:
        raise InputError(f"{label} is over 1 GiB, and its format must be loaded whole. Save it as CSV or Parquet.")
    stream.seek(0)
    return reader
