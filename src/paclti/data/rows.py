"""Tables that are read a slice of rows at a time."""

from typing import Protocol

import numpy as np

CHUNK_ROWS = 2**15


class Rows(Protocol):
    """A (time, channel) table that gives slices of rows: an array, or a file on disk."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...
