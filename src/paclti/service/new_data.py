"""New data, matched to a certificate's channels and placed by its clock. Results go back in the data's own shape."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.data import arrays
from paclti.data.arrays import as_pandas
from paclti.data.clock import DAY, Clock, Times, clock_of, is_near
from paclti.data.dataset import Dataset, Experiment, HeldOutputs, Place
from paclti.data.names import default_names, positions_of, require_same_unit
from paclti.data.placeholders import dropouts, without
from paclti.data.record import Preprocessing
from paclti.data.rows import CHUNK_ROWS, Rows
from paclti.data.segments import Unbroken, cut, skipped_rows
from paclti.data.times import continued, index_of, times_of

_TELLING_ROWS = 4  # fewer may straddle a gap, and so do not show their sample time
_LONGEST_HOLIDAY = 2  # working days


class Given(NamedTuple):
    """One experiment."""

    rows: np.ndarray
    runs: list[Unbroken]
    steps: np.ndarray  # of every row
    times: Times | None
    y: UserData  # as the user gave it


class Future(NamedTuple):
    x: np.ndarray
    labels: pd.Index | None
    steps: np.ndarray


@dataclass(frozen=True)
class Matcher:
    preprocessing: Preprocessing

    @property
    def wanted(self) -> arrays.Wanted:
        return arrays.Wanted(self.preprocessing.inputs, self.preprocessing.outputs, self.preprocessing.numbers)

    @property
    def clock(self) -> Clock | None:
        return self.preprocessing.clock

    def tables(self, y: UserData, x: UserData) -> list[tuple[Experiment, UserData]]:
        """Each experiment in the certificate's order of channels, with its y as the user gave it."""
        if isinstance(y, Dataset):
            y, x = self._frames(arrays.as_dataset(y, x))
        elif x is None and set(self.wanted.inputs) <= set(map(str, getattr(y, "columns", ()))):
            x = y if self.wanted.inputs else None
        if x is None and self.wanted.inputs:
            raise InputError(f"x is missing. This predictor needs the inputs {', '.join(self.wanted.inputs)}.")
        y, x = arrays.unstacked(y, x)
        found = [arrays.experiment_of(pair, self.wanted) for pair in arrays.paired(y, x, self.wanted)]
        marked = [
            each._replace(rows=without(self.preprocessing.missing, each.rows[:], self.preprocessing.names))
            for each in found
        ]
        return list(zip(marked, y if arrays.is_several(y) else [y], strict=True))

    def experiments(self, y: UserData, x: UserData, start: int | None) -> list[Given]:
        return [self._given(self._bridged(experiment), own, start) for experiment, own in self.tables(y, x)]

    def _bridged(self, experiment: Experiment) -> Experiment:
        """Without dropouts. A value within the record's range may be real for reasons that these rows do not show."""
        rows, ranges = experiment.rows[:], self.preprocessing.ranges
        for channel, value in list(dropouts(rows[-CHUNK_ROWS:], len(self.wanted.inputs))) if ranges else ():
            if not ranges[channel][0] <= value <= ranges[channel][1]:
                name = self.preprocessing.names[channel]
                count = np.count_nonzero(rows[:, channel] == value)
                message = f"{name!r} drops to {value:g} in {count:,} row(s), which were taken as missing."
                warnings.warn(message, RuntimeWarning, stacklevel=5)
                rows = without({name: [value]}, rows, self.preprocessing.names)
        return experiment._replace(rows=rows)

    def future(self, x: UserData, start: int | None, after: Given | None = None) -> Future:
        channels = arrays.as_channels(x, "the future inputs", self.wanted.inputs)
        rows = self.wanted.values_in(channels, "u", "the future inputs")
        if not len(rows) or not np.isfinite(rows).all():
            raise InputError("The future inputs must have one complete row for every step ahead, and no missing value.")
        labels = channels.labels if arrays.is_pandas(x) else None
        times = times_of(channels.labels)
        if times and times.are_counts:  # such an index is often what filtering a frame left
            times = times._replace(values=np.arange(len(rows), dtype=float)[:, None])
        experiment = Experiment(rows, times, "the future inputs")
        steps = self.steps_of(experiment, 0 if after else start)
        if after:
            steps += after.steps[-1] + 1 + self._rows_between(after, times)
        moves = np.diff(steps, prepend=after.steps[-1] if after else steps[0] - 1)
        if len(skips := np.flatnonzero((moves != 1) & ~self._are_holidays(moves))):
            if skips[0] == 0 and after and after.times and times:
                last, first = (index_of(each) for each in (after.times, times))
                assert last is not None and first is not None
                raise InputError(
                    f"The future must start one step after the record, which ends at {last[-1]}, but it starts at "
                    f"{first[0]}. Give the inputs that follow the record or, to reuse these, drop their times."
                )
            raise InputError(
                f"The time of the future inputs skips after row {skips[0]}. Give a row for every step ahead."
            )
        return Future(rows, labels, steps)

    def following(self, record: Given, count: int) -> Future:
        """The rows after `record`, where there are no inputs."""
        labels = continued(record.y.index, count, self.clock) if arrays.is_pandas(record.y) else None
        steps = record.steps[-1] + 1 + np.arange(count)
        if self.clock and self.clock.slots and record.times and self.clock.places(times := times_of(labels)):
            assert times  # holidays may lie among them
            steps = record.steps[-1] + (self.clock.steps_of(times) - self.clock.steps_of(record.times)[-1]).astype(int)
        return Future(np.zeros((count, 0)), labels, steps)

    def is_timed(self, times: Times | None) -> bool:
        """Whether the times say where rows lie. Numbers from 0 are only the default index of any frame."""
        if times is None or (times.are_counts and not times.origin):
            return False
        return self.clock.places(times) if self.clock else times.are_counts

    def steps_of(self, experiment: Experiment, start: int | None) -> np.ndarray:
        """Of every row. The first is placed by `start`, by its time, or by rows that the record had too."""
        times = experiment.times
        clock = self.clock
        self._require_sample_time(times, experiment.times_have_a_unit)
        rows, skipped = skipped_rows(experiment, clock)
        if clock and clock.slots and times and clock.places(times):  # what it never has a row for counts for nothing
            skipped = np.diff(clock.steps_of(times))[rows - 1] - 1
        steps = np.arange(len(experiment.rows)) + np.cumsum(np.bincount(rows, skipped, len(experiment.rows))).astype(
            int
        )
        if self.preprocessing.counts_from_start:
            if start != 0 and self.preprocessing.landmarks.step_of(experiment.rows) != 0:
                raise InputError(
                    "This model depends on how far a row is from the first, or never forgets its start. Give the "
                    "record followed by the new rows or, if these start as the record did, start=0."
                )
            return steps
        if start is not None:
            return steps + values.start_step(start)
        if times and self.is_timed(times):
            known = np.flatnonzero(np.isfinite(times.values[:][:, 0]))[0]
            first = clock.steps_of(times.part(known, known + 1)).item() if clock else times.origin
            return steps + int(first) - steps[known]
        if not self.preprocessing.trend.seasons:
            return steps
        if (found := self.preprocessing.landmarks.step_of(experiment.rows)) is None:
            times_too = "their times, as an index or with --time; or " if clock and not clock.counts else ""
            raise InputError(
                f"The model has seasons, and nothing says where {experiment.label} lie in them. Give "
                f"{times_too}start=, the number that the first row would have in the record, counted from 0."
            )
        return steps + found

    def uncounted_rows(self, times: Times | None, earlier: Times | None) -> np.ndarray | int:
        """Before each row, those in which the plant ran on unseen, as through a night. `earlier` is the row before."""
        clock = self.clock
        if not (times and clock and clock.slots and not clock.joined and clock.places(times)):
            return 0
        elapsed = clock.elapsed(times)
        return np.nan_to_num(
            clock.rows_skipped(np.append(clock.elapsed(earlier) if earlier else elapsed[0], elapsed))
        ).astype(int)

    def seen_rows(self, rows: Rows) -> int:
        """How many of these, from the first, reach up to the last one that the predictor was fitted to."""
        landmarks = self.preprocessing.landmarks
        step = landmarks.step_of(rows) if self.preprocessing.was_fitted else None
        return 0 if step is None else (landmarks.end or landmarks.whole_rows) - step

    def dataset(self, experiments: Sequence[Given]) -> Dataset:
        """Their runs as segments."""
        inputs = len(self.wanted.inputs)
        runs = [(number, given, run) for number, given in enumerate(experiments) for run in given.runs]
        segments = [given.rows[run.start : run.stop] for _, given, run in runs]
        measured = [np.flatnonzero(~np.isnan(each).any(axis=1)) for each in segments]
        level = self.preprocessing.offsets  # stands in where no output at all was measured
        return Dataset(
            segments=tuple(
                HeldOutputs(each, inputs) if len(own) else np.where(np.isnan(each), level, each)
                for each, own in zip(segments, measured, strict=True)
            ),
            inputs=self.wanted.inputs,
            outputs=self.wanted.outputs,
            places=tuple(Place(number, run.start, run.step) for number, _, run in runs),
            experiments=tuple(Experiment(given.rows) for given in experiments),
            measured=tuple(measured),
        )

    def channels_of(self, other: Dataset | Preprocessing) -> tuple[list[int], list[int]]:
        """Where another record's inputs, and its outputs, are among ours. Unnamed ones go by position."""

        def places(theirs: tuple[str, ...], ours: tuple[str, ...], role: str) -> list[int]:
            is_unnamed = default_names(role, len(ours)) in (theirs, ours)
            for own, name in zip(ours, theirs, strict=False) if len(ours) == 1 else ():
                require_same_unit(name, own, "the data")
            if len(theirs) != len(ours) or not (is_unnamed or len(ours) == 1 or set(theirs) == set(ours)):
                raise InputError(
                    f"The model has the channels {', '.join(ours) or 'none'} where the data have "
                    f"{', '.join(theirs) or 'none'}. Give the model's own channels, under their names."
                )
            return [ours.index(name) for name in theirs] if set(theirs) == set(ours) else list(range(len(ours)))

        return places(other.inputs, self.wanted.inputs, "u"), places(other.outputs, self.wanted.outputs, "y")

    def first_step(self, other: Dataset | Preprocessing) -> int:
        """What to add to another record's steps to count them as ours did. Another sample time is refused."""
        theirs = other.clock
        if theirs and other.sample_time == theirs.step:
            self._require_step(theirs.step)
        if isinstance(other, Dataset) and self.preprocessing.trend.seasons:
            return int(self.steps_of(other.experiments[0], None)[0])
        start = theirs and Times(np.zeros((1, 1)), theirs.origin, theirs.dated, theirs.counts, theirs.zone)
        return int(self.clock.steps_of(start).item()) if start and self.clock and self.clock.places(start) else 0

    def like(self, y: UserData, result: np.ndarray, labels: pd.Index | None) -> UserData:
        if not arrays.is_pandas(y):
            if arrays.is_pandas(converted := as_pandas(y)) and converted.ndim == 2 and converted.shape[1] > 1:
                return self.like(converted, result, labels).to_numpy()
            return result[:, 0] if len(getattr(y, "shape", None) or np.shape(converted)) == 1 else result
        if y.ndim == 1:
            return pd.Series(result[:, 0], labels, name=y.name)
        if set(self.wanted.outputs) <= set(map(str, y.columns)):
            y = y.loc[:, [str(name) in self.wanted.outputs for name in y.columns]]
        columns = self.wanted.columns_in(arrays.as_channels(y.iloc[: 1 + y.shape[1]], "y"), "y", "y")
        return pd.DataFrame(result[:, np.argsort(columns)], labels, y.columns[sorted(columns)])

    def _frames(self, dataset: Dataset) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """A file's channels, under the certificate's names."""
        sides = (dataset.inputs, self.wanted.inputs, "u"), (dataset.outputs, self.wanted.outputs, "y")
        names = [*self.wanted.inputs, *self.wanted.outputs]
        columns = list(range(len(dataset.names)))
        is_unnamed = any(default_names(role, len(each)) in (own, each) for own, each, role in sides if each)
        if set(names) <= set(dataset.names) or not is_unnamed or len(dataset.inputs) != len(self.wanted.inputs):
            columns = positions_of(names, dataset.names, "The data")
        elif len(columns) != len(names):
            raise InputError(f"The data have {len(dataset.outputs)} output(s). Read {', '.join(self.wanted.outputs)}.")
        frames = [pd.DataFrame(each.rows[:][:, columns], index_of(each.times), names) for each in dataset.experiments]
        y, x = ([frame[list(each)] for frame in frames] for each in (self.wanted.outputs, self.wanted.inputs))
        return (y, x) if len(frames) > 1 else (y[0], x[0])

    def _given(self, experiment: Experiment, y: UserData, start: int | None) -> Given:
        steps = self.steps_of(experiment, start)
        runs = cut(experiment, self.clock, self.preprocessing.needed_channels).runs
        placed = [run._replace(step=int(steps[run.start])) for run in runs]
        return Given(experiment.rows[:], placed, steps, experiment.times, y)

    def _rows_between(self, record: Given, future: Times | None) -> int:
        """Between the record's last row and the first of the future; negative if they overlap."""
        past = record.times
        if not (past and future) or past.dated != future.dated or past.are_counts or future.are_counts:
            return 0
        clock = self.clock if self.clock and self.clock.places(past) else clock_of(past, "the data")
        if clock is None:
            return 0
        ends = np.array([clock.elapsed(past)[-1], clock.elapsed(future)[0]])
        return int(clock.rows_skipped(ends).item())

    def _are_holidays(self, moves: np.ndarray) -> np.ndarray:
        """Whole days that are left out of a series which carries on across its weekends too."""
        clock = self.clock
        if not (clock and clock.slots and clock.joined):
            return np.zeros(len(moves), bool)
        is_weekly = clock.cycle * clock.step > 2 * DAY
        rows_a_day = max(1, len(clock.slots) // 5) if is_weekly else len(clock.slots)
        return (moves > 1) & ((moves - 1) % rows_a_day == 0) & (moves <= 1 + _LONGEST_HOLIDAY * rows_a_day)

    def _require_sample_time(self, times: Times | None, has_unit: bool) -> None:
        clock = self.clock
        if times is None or times.are_counts or len(times.values) < 2:
            return
        times = times.part(0, CHUNK_ROWS)
        if clock and clock.places(times):
            step = clock.usual_step(times)
            if step > 0 and (step < clock.step or len(times.values) >= _TELLING_ROWS):
                self._require_step(step, clock.step)
        elif own := clock_of(times, "the data"):
            is_numbered = clock and clock.counts and not times.dated and not np.any(times.values[:] % 1)
            if times.is_named and has_unit:
                self._require_step(own.step, 1.0 if is_numbered else None)

    def _require_step(self, step: float, own: float | None = None) -> None:
        """The record's `own` step counts too, because the user may have stated its sample time in another unit."""
        own = own or (self.clock.step if self.clock and not self.clock.counts else None)
        allowed = [each for each in (self.preprocessing.sample_time, own) if each]
        if allowed and not any(is_near(step, each) for each in allowed):
            raise InputError(
                f"These data have sample time {step:.4g}, but the predictor was learned at {allowed[0]:.4g}. "
                "Resample them or, if only the unit differs, pass plain arrays."
            )
