"""A dataset centred, scaled, and split into prior rows and scored rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from paclti.common.kinds import Json
from paclti.common.settings import Settings, plain
from paclti.data.clock import Clock
from paclti.data.dataset import Dataset
from paclti.data.landmarks import Landmarks
from paclti.data.rows import CHUNK_ROWS
from paclti.data.trend import Trend

LONGEST_AUTO_WASHOUT = 50  # rows, in which a pole of 0.9 decays to half a percent
SHORT_DELAY = 15  # a usual washout covers this much
Window = Callable[[int, int, int], np.ndarray]  # as `Record.window`


def washout_rows(length: int, washout: int | str) -> int:
    return min(length // 10, LONGEST_AUTO_WASHOUT) if isinstance(washout, str) else washout


def washout_may_teach(dataset: Dataset, settings: Settings) -> bool:
    """A washout of the user's own may be there to keep bad rows out."""
    length = len(dataset.segments[0])
    is_usual = washout_rows(length, settings.washout) == washout_rows(length, "auto")
    return settings.is_bayesian and is_usual and dataset.measured is None


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """A row's step is its number counted from the fitted record's first, by the clock if there is one."""

    inputs: tuple[str, ...]  # a name may end in its unit
    outputs: tuple[str, ...]
    numbers: dict[str, str]  # of the frames' columns that had no other name
    sample_time: float | None
    clock: Clock | None
    offsets: list[float]
    trend: Trend
    delays: list[int]  # of every channel
    reads_outputs: bool  # if not, a missing output is no gap
    unsettled_rows: int  # after each start, in which the predictor still lacks some of its past
    landmarks: Landmarks = field(default_factory=Landmarks)
    was_fitted: bool = True  # to the record, and not given
    counts_from_start: bool = False  # whether a model of the user's own must be run from the record's first row
    missing: Any = ()  # placeholders, as the setting has them
    ranges: Sequence[Sequence[float]] = ()  # each channel's least and greatest value; none before format 5
    reading: Json = field(default_factory=dict)  # as in `Dataset`

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs + self.outputs

    @property
    def needed_channels(self) -> int | None:
        """How many channels a row must have, counted from the first; None for all."""
        return None if self.reads_outputs else len(self.inputs)

    def baseline(self, step: int | np.ndarray, rows: int) -> np.ndarray:
        """(row, channel): the offsets, the seasonal means and the drift. `step` is the first row's, or every row's."""
        return self.offsets + self.trend.at(step if isinstance(step, np.ndarray) else step + np.arange(rows))

    def first_scored(self, length: int, washout: int | str) -> int:
        """Of a stretch of `length` rows without a gap. A washout that the user states is taken as it is."""
        if isinstance(washout, str):
            return max(washout_rows(length, washout), self.unsettled_rows)
        return max(washout, self.trend.difference)


class Span(NamedTuple):
    """Rows start … stop − 1 of a segment. The predictor runs from that segment's first row."""

    segment: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Split(NamedTuple):
    """Which rows teach the prior and which are scored. It depends on lengths alone."""

    prior: tuple[Span, ...]
    scored: tuple[Span, ...]

    @property
    def prior_rows(self) -> int:
        return count_rows(self.prior)

    def from_row(self, first: int) -> "Split":
        return Split(*(tuple(with_history(spans, first)) for spans in self))

    def after_delay(self, delay: int) -> "Split":
        """Without the rows that a long-delayed input has not reached, or only just. No row changes sides."""
        return self.from_row(rows_to_arrive(delay))


def rows_to_arrive(delay: int) -> int:
    return 0 if delay <= SHORT_DELAY else delay + 10


def measured_parts(spans: Sequence[Span], dataset: Dataset) -> tuple[Span, ...]:
    """The parts of `spans` whose outputs were measured."""
    if dataset.measured is None:
        return tuple(spans)
    parts = []
    for segment, start, stop in spans:
        rows = dataset.measured[segment]
        rows = rows[(start <= rows) & (rows < stop)]
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []
        parts += [Span(segment, int(run[0]), int(run[-1]) + 1) for run in runs]
    return tuple(parts)


def with_history(spans: Sequence[Span], lags: int) -> list[Span]:
    """The rows of `spans` that have `lags` real rows before them."""
    return [span._replace(start=max(span.start, lags)) for span in spans if span.stop > lags]


def from_first_row(spans: Sequence[Span]) -> tuple[Span, ...]:
    """With the washout before them."""
    return tuple(span._replace(start=0) for span in spans)


def last_rows(spans: Sequence[Span], count: int) -> list[Span]:
    kept = []
    for span in reversed(spans):
        if count > 0:
            kept.append(span._replace(start=max(span.start, span.stop - count)))
        count -= span.rows
    return kept[::-1]


def row_in(spans: Sequence[Span], index: int) -> tuple[int, int]:
    """The segment and the row of the spans' `index`-th row."""
    for span in spans[:-1]:
        if index < span.rows:
            return span.segment, span.start + index
        index -= span.rows
    return spans[-1].segment, spans[-1].start + index


def count_rows(spans: Sequence[Span]) -> int:
    return sum(span.rows for span in spans)


def split_rows(lengths: Sequence[int], prior_fraction: float, washout: int | str) -> Split:
    """The prior rows are the first share of the usable ones: those that no washout takes."""
    firsts = [min(washout_rows(length, washout), length) for length in lengths]
    left = math.floor(round(prior_fraction * (sum(lengths) - sum(firsts)), 9))
    prior = []
    scored = []
    for segment, (first, length) in enumerate(zip(firsts, lengths, strict=True)):
        boundary = min(first + left, length)
        left -= boundary - first
        if first < boundary:
            prior.append(Span(segment, first, boundary))
        if boundary < length:
            scored.append(Span(segment, boundary, length))
    return Split(tuple(prior), tuple(scored))


class Origin(NamedTuple):
    """What a record's dataset was made from, by taking off a trend and differencing."""

    dataset: Dataset
    trend: Trend
    offsets: np.ndarray  # of that dataset's own channels


@dataclass(frozen=True)
class Record:
    """What the predictor sees: (z − offsets) / scales, each channel `delays` rows late."""

    dataset: Dataset
    split: Split
    offsets: np.ndarray
    scales: np.ndarray
    delays: np.ndarray
    origin: Origin
    unsettled_rows: int = 0  # as in `Preprocessing`
    starts_at_rest: bool = False  # whether, before its first row, it stood at the offsets

    @property
    def n_inputs(self) -> int:
        return len(self.dataset.inputs)

    @property
    def n_outputs(self) -> int:
        return len(self.dataset.outputs)

    @property
    def n_channels(self) -> int:
        return len(self.scales)

    @property
    def whole(self) -> tuple[Span, ...]:
        """Every row that has its outputs."""
        return measured_parts(
            [Span(index, 0, len(rows)) for index, rows in enumerate(self.dataset.segments)], self.dataset
        )

    def settled_after(self, rows: int) -> "Record":
        """With no row used before the predictor has so many rows of its past."""
        split = Split(*(tuple(self.with_past(spans, rows)) for spans in self.split))
        return replace(self, split=split, unsettled_rows=max(rows, self.unsettled_rows))

    def with_past(self, spans: Sequence[Span], lags: int) -> list[Span]:
        """The rows of `spans` whose last `lags` rows are known."""
        rested = [span for span in spans if self.starts_at_rest and not span.segment]
        return rested + with_history(spans[len(rested) :], lags)

    def preprocessing(self, settings: Settings) -> Preprocessing:
        dataset = self.origin.dataset
        return Preprocessing(
            inputs=dataset.inputs,
            outputs=dataset.outputs,
            numbers=dataset.numbers,
            sample_time=settings.sample_time or dataset.sample_time,
            clock=dataset.clock,
            offsets=self.origin.offsets.tolist(),
            trend=self.origin.trend,
            delays=self.delays.tolist(),
            reads_outputs=settings.past_outputs,
            landmarks=Landmarks.of(dataset),
            missing=plain(settings.missing) or (),
            ranges=dataset.ranges.tolist(),
            reading=dataset.reading,
            unsettled_rows=max(
                self.unsettled_rows, rows_to_arrive(int(self.delays.max())), self.origin.trend.difference
            ),
        )

    @property
    def learning_spans(self) -> tuple[Span, ...]:
        """Where settings are learned: the prior rows, or all rows if there are none."""
        return self.split.prior or self.split.scored

    def in_user_units(self) -> "Record":
        return replace(self, scales=np.ones_like(self.scales))

    def undelayed(self) -> "Record":
        return replace(self, delays=np.zeros_like(self.delays))

    def as_recorded(self) -> "Record":
        """The user's own channels less their offsets: with their trend, and neither differenced nor delayed."""
        return replace(
            self.in_user_units().undelayed(),
            dataset=self.origin.dataset,
            offsets=self.origin.offsets,
            starts_at_rest=False,
        )

    def window(self, segment: int, start: int, stop: int) -> np.ndarray:
        """Rows start … stop − 1; those before the segment's beginning are zero."""
        reach = int(self.delays.max())
        raw = self.dataset.segments[segment][max(start - reach, 0) : max(stop, 0)]
        padded = np.zeros((stop - start + reach, self.n_channels))
        padded[len(padded) - len(raw) :] = (raw - self.offsets) / self.scales
        if not reach:
            return padded
        columns = [padded[reach - lag : len(padded) - lag, i] for i, lag in enumerate(self.delays)]
        return np.stack(columns, axis=1)

    def chunks(self, spans: Sequence[Span], history: int, size: int = CHUNK_ROWS) -> Iterator[np.ndarray]:
        return chunks_of(self.window, spans, history, size)


def chunks_of(window: Window, spans: Sequence[Span], history: int, size: int = CHUNK_ROWS) -> Iterator[np.ndarray]:
    """The spans a piece at a time, each piece preceded by `history` earlier rows."""
    for span in spans:
        for start in range(span.start, span.stop, size):
            yield window(span.segment, start - history, min(start + size, span.stop))


class Piece(NamedTuple):
    """Rows of one segment, of which those that are `picked` belong to some spans."""

    span: Span
    picked: slice | np.ndarray


def pieces_of(spans: Sequence[Span], size: int = CHUNK_ROWS) -> Iterator[Piece]:
    """Spans that lie close together, as the samples of a slow sensor do, are read in one piece."""
    groups: list[list[Span]] = []
    for span in spans:
        first = groups[-1][0] if groups else None
        if first and first.segment == span.segment and span.stop - first.start <= size:
            groups[-1].append(span)
        else:
            groups.append([span])
    for first, *others in groups:
        if others:
            picked = np.concatenate([np.arange(each.start, each.stop) for each in (first, *others)]) - first.start
            yield Piece(first._replace(stop=others[-1].stop), picked)
        else:
            for start in range(first.start, first.stop, size):
                yield Piece(Span(first.segment, start, min(start + size, first.stop)), slice(None))
