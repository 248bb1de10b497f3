"""The user's data once checked: named channels, in segments without missing values."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from paclti.common.errors import Notice
from paclti.common.kinds import Json
from paclti.data.clock import Clock, Times
from paclti.data.rows import CHUNK_ROWS, Rows

_DENSE = 0.9  # of the rows


class Experiment(NamedTuple):
    """Rows of (inputs, outputs), NaN where missing."""

    rows: Rows
    times: Times | None = None
    label: str = "the data"
    labelled_period: int = 0  # of a file's other column that cycles through a few labels, as units might
    remarks: tuple[str, ...] = ()  # how its file was read
    times_have_a_unit: bool = True  # False for a frame's index of whole numbers with no name, as filtering leaves

    @property
    def description(self) -> str:
        return "; ".join([f"Read {self.label}: {len(self.rows):,} rows", *self.remarks]) + "."


class Stretch:
    """Some consecutive rows of a table, read only when asked for."""

    def __init__(self, source: Rows, start: int, stop: int) -> None:
        self._source = source
        self._rows = range(start, stop)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = self._rows[rows]
        return self._source[wanted.start : max(wanted.start, wanted.stop)]


class HeldOutputs:
    """A segment whose missing outputs hold their last measured value. Only the `measured` rows are ever scored."""

    def __init__(self, source: Rows, inputs: int) -> None:
        self._source = source
        self._inputs = inputs
        rows = []
        values = []
        for start in range(0, len(source), CHUNK_ROWS):
            outputs = source[start : start + CHUNK_ROWS][:, inputs:]
            present = np.flatnonzero(~np.isnan(outputs).any(axis=1))
            rows.append(start + present)
            values.append(outputs[present])
        self.measured = np.concatenate(rows)
        self._values = np.concatenate(values)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = range(len(self))[rows]
        latest = np.searchsorted(self.measured, np.arange(wanted.start, wanted.stop), side="right") - 1
        return np.hstack([self._source[rows][:, : self._inputs], self._values[latest.clip(0)]])


class Place(NamedTuple):
    """Where a segment starts."""

    experiment: int
    row: int  # in its experiment, from 0
    step: int  # from the first experiment's first row, by the clock if there is one. Seasons go by it


@dataclass(frozen=True, repr=False)
class Dataset:
    """Each segment holds z = (inputs, outputs) in the user's units.

    Examples
    --------
    >>> rows = paclti.read_data("log.csv", outputs="level").rows  # doctest: +SKIP
    """

    segments: tuple[Rows, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    sample_time: float | None = None
    notices: tuple[Notice, ...] = ()
    places: tuple[Place, ...] = ()  # without them, each segment is an experiment
    clock: Clock | None = None
    experiments: tuple[Experiment, ...] = ()  # as they were given, gaps included
    numbers: dict[str, str] = field(default_factory=dict)  # of the frames' columns that had no other name
    reading: Json = field(default_factory=dict)  # how its files were read, as keywords of `read_data`
    has_forecasts: bool = False  # whether the inputs are forecasts of the outputs, and not what drives them
    measured: tuple[np.ndarray, ...] | None = None  # each segment's rows that have their outputs; None if all do

    def __repr__(self) -> str:
        lines = [each.description for each in self.experiments]
        unit = " s" if self.clock and self.clock.dated else ""
        step = f"{self.sample_time:g}{unit}" if self.sample_time else "unknown"
        inputs = ", ".join(self.inputs) or "none"
        return "\n".join([*lines, f"Inputs: {inputs}. Outputs: {', '.join(self.outputs)}. Sample time: {step}."])

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs + self.outputs

    @property
    def rows(self) -> int:
        return sum(map(len, self.segments))

    @property
    def is_sparse(self) -> bool:
        """Whether too many outputs are missing for their own past to be studied."""
        return self.measured is not None and sum(map(len, self.measured)) < _DENSE * self.rows

    def place(self, segment: int) -> Place:
        return self.places[segment] if self.places else Place(segment, 0, 0)

    def with_gaps(self, segment: int, start: int, stop: int) -> np.ndarray:
        """Some of a segment's rows, with NaN for the outputs that were not measured."""
        if self.measured is None:
            return self.segments[segment][start:stop]
        experiment, row, _ = self.place(segment)
        return self.experiments[experiment].rows[row + start : row + stop]

    def locate(self, segment: int, row: int) -> str:
        """A row of a segment, as the user counts it."""
        place = self.place(segment)
        several = self.place(len(self.segments) - 1).experiment > 0
        return f"row {place.row + row + 1:,}" + (f" of experiment {place.experiment + 1}" if several else "")

    def cut_at(self, rows: int) -> "Dataset":
        """The first `rows` rows."""
        kept: list[Rows] = []
        for segment in self.segments:
            if rows > 0:
                kept.append(Stretch(segment, 0, min(rows, len(segment))))
            rows -= len(segment)
        measured = self.measured and tuple(own[own < len(each)] for own, each in zip(self.measured, kept, strict=False))
        return replace(self, segments=tuple(kept), measured=measured)

    def chunks(self) -> Iterator[np.ndarray]:
        for segment in self.segments:
            for start in range(0, len(segment), CHUNK_ROWS):
                yield segment[start : start + CHUNK_ROWS]

    @cached_property
    def ranges(self) -> np.ndarray:
        """(channel, 2): the least and the greatest value."""
        ends = np.array([(chunk.min(axis=0), chunk.max(axis=0)) for chunk in self.chunks()])
        return np.column_stack([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance."""
        # Summing about the first row keeps a large offset from eating the digits.
        origin = self.segments[0][0:1][0]
        count = 0
        total = np.zeros(len(origin))
        products = np.zeros((len(origin),) * 2)
        for chunk in self.chunks():
            shifted = chunk - origin
            count += len(chunk)
            total += shifted.sum(axis=0)
            products += shifted.T @ shifted
        shift = total / count
        return origin + shift, products / count - np.outer(shift, shift)
