"""Tables that are read a slice of rows at a time, and one that moves to a temporary file as it grows."""

import tempfile
import threading
import weakref
from typing import IO, Protocol

import numpy as np

CHUNK_ROWS = 2**15
IN_MEMORY_VALUES = 2**21  # 16 MiB; a larger table moves to a temporary file


class Rows(Protocol):
    """A (time, channel) table that gives slices of rows: an array, or a file on disk."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class DiskRows:
    """Read on demand. A memory map would count against the process's memory as it is touched."""

    def __init__(self, file: IO[bytes], shape: tuple[int, int]) -> None:
        self._file = file
        self._shape = shape
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = range(len(self))[rows]
        row_bytes = 8 * self._shape[1]
        with self._lock:
            self._file.seek(wanted.start * row_bytes)
            return np.frombuffer(self._file.read(len(wanted) * row_bytes)).reshape(-1, self._shape[1])

    def __reduce__(self) -> tuple[object, ...]:
        return np.array, (self[:],)


class Spool:
    def __init__(self, width: int) -> None:
        self._width = width
        self._rows = 0
        self._pieces = [np.zeros((0, width))]
        self._file: IO[bytes] | None = None

    def add(self, rows: np.ndarray) -> None:
        self._pieces.append(rows)
        self._rows += len(rows)
        if self._rows * self._width > IN_MEMORY_VALUES:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (DiskRows closes it)
            for piece in self._pieces:
                self._file.write(piece.astype(np.float64).tobytes())
            self._pieces = []

    def finish(self) -> Rows:
        return DiskRows(self._file, (self._rows, self._width)) if self._file else np.concatenate(self._pieces)
