"""The user's data once checked: named channels, in segments without missing values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from paclti.errors import Notice

CHUNK_ROWS = 2**15


class Rows(Protocol):
    """A (time, channel) table that gives slices of rows: an array, or a file on disk."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class Place(NamedTuple):
    """Where a segment starts."""

    experiment: int
    row: int  # in its experiment, from 0
    step: int  # the same, but counting the rows that the time shows to be skipped


@dataclass(frozen=True)
class Dataset:
    """Each segment holds z = (inputs, outputs) in the user's units."""

    segments: tuple[Rows, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    sample_time: float | None = None
    notices: tuple[Notice, ...] = ()
    places: tuple[Place, ...] = ()  # without them, each segment is an experiment

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs + self.outputs

    @property
    def rows(self) -> int:
        return sum(map(len, self.segments))

    def place(self, segment: int) -> Place:
        return self.places[segment] if self.places else Place(segment, 0, 0)

    def locate(self, segment: int, row: int) -> str:
        """A row of a segment, as the user counts it."""
        place, several = self.place(segment), self.place(len(self.segments) - 1).experiment > 0
        return f"row {place.row + row + 1:,}" + (f" of experiment {place.experiment + 1}" if several else "")

    def chunks(self) -> Iterator[np.ndarray]:
        for segment in self.segments:
            for start in range(0, len(segment), CHUNK_ROWS):
                yield segment[start : start + CHUNK_ROWS]

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance."""
        # Summing about the first row keeps a large offset from eating the digits.
        origin = self.segments[0][0:1][0]
        count, total, products = 0, np.zeros(len(origin)), np.zeros((len(origin),) * 2)
        for chunk in self.chunks():
            shifted = chunk - origin
            count += len(chunk)
            total += shifted.sum(axis=0)
            products += shifted.T @ shifted
        shift = total / count
        return origin + shift, products / count - np.outer(shift, shift)
