"""New data, matched to a certificate's channels and calendar. Results go back in the shape that the data came in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from paclti.data.split.preprocessing import Preprocessing
from paclti.data.tables import arrays
from paclti.data.tables.dataset import Dataset, Experiment, Times
from paclti.data.tables.frames import as_pandas
from paclti.data.tables.names import default_names, positions_of, require_same_unit
from paclti.data.tables.segments import Run, calendars, cut, is_near, step_of
from paclti.data.time.calendar import Calendar
from paclti.data.time.labels import index_of, times_of
from paclti.errors import InputError
from paclti.kinds import UserData


class Given(NamedTuple):
    """One experiment."""

    rows: np.ndarray
    runs: list[Run]
    times: Times | None
    calendar: Calendar | None
    y: UserData  # as the user gave it


class Future(NamedTuple):
    x: np.ndarray
    labels: pd.Index | None
    step: int  # of its first row, as in `Place`


@dataclass(frozen=True)
class Matcher:
    preprocessing: Preprocessing

    @property
    def wanted(self) -> arrays.Wanted:
        return arrays.Wanted(self.preprocessing.inputs, self.preprocessing.outputs, self.preprocessing.numbers)

    @property
    def calendar(self) -> Calendar | None:
        return self.preprocessing.calendar

    def experiments(self, y: UserData, x: UserData) -> list[Given]:
        if isinstance(y, Dataset):
            y, x = self._frames(arrays.as_dataset(y, x))
        if x is None and self.wanted.inputs:
            raise InputError(f"x is missing. This predictor needs the inputs {', '.join(self.wanted.inputs)}.")
        y, x = arrays.unstacked(y, x)
        found = [arrays.experiment_of(pair, self.wanted) for pair in arrays.paired(y, x)]
        return [self._given(*each) for each in zip(found, y if arrays.is_several(y) else [y], strict=True)]

    def future(self, x: UserData, after: Given | None = None) -> Future:
        channels = arrays.as_channels(x, "the future inputs")
        rows = self.wanted.values_in(channels, "u", "the future inputs")
        if not len(rows) or not np.isfinite(rows).all():
            raise InputError("The future inputs must have one complete row for every step ahead, and no missing value.")
        times = times_of(channels.labels)
        if times and times.are_counts and not times.dated:  # such an index is often what filtering a frame left
            return Future(rows, channels.labels if arrays.is_pandas(x) else None, step_of(0, times, self.calendar))
        given = self._given(Experiment(rows, times, "the future inputs"), None, after and after.calendar)
        if len(given.runs) > 1:
            raise InputError(
                f"The time of the future inputs skips after row {given.runs[0].stop}. Give a row for every step ahead."
            )
        if after:
            _require_next(after, times)
        return Future(rows, channels.labels if arrays.is_pandas(x) else None, given.runs[0].step)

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
        if (theirs := other.calendar) is None:
            return 0
        if other.sample_time and theirs.step == other.sample_time:
            self._require_sample_time(theirs, self.calendar, rows=4)
        start = Times(np.zeros((1, 1)), theirs.origin, theirs.dated, not other.sample_time, theirs.zone)
        return step_of(0, start, self.calendar)

    def like(self, y: UserData, result: np.ndarray, labels: pd.Index | None) -> UserData:
        if not arrays.is_pandas(y):
            if arrays.is_pandas(converted := as_pandas(y)) and converted.ndim == 2 and converted.shape[1] > 1:
                return self.like(converted, result, labels).to_numpy()
            return result[:, 0] if len(getattr(y, "shape", None) or np.shape(converted)) == 1 else result
        if y.ndim == 1:
            return pd.Series(result[:, 0], labels, name=y.name)
        columns = self.wanted.columns_in(arrays.as_channels(y.iloc[: arrays.MOST_CHANNELS + y.shape[1]], "y"), "y", "y")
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

    def _given(self, experiment: Experiment, y: UserData, otherwise: Calendar | None = None) -> Given:
        times = experiment.times
        (own,) = calendars([experiment])
        known = self.calendar if times and self.calendar and self.calendar.dated == times.dated else None
        if times and own and not times.are_counts:
            self._require_sample_time(own, known, len(times.values))
        if times and known and known.dated:  # a few days cannot show which nights and weekends the record skipped
            own = known if known.slots else own and own.unjoined()
        if not own and otherwise and times and otherwise.dated == times.dated:
            own = otherwise
        return Given(
            experiment.rows[:],
            cut(experiment, own, self.calendar, self.preprocessing.needed_channels).runs,
            times,
            own,
            y,
        )

    def _require_sample_time(self, own: Calendar, known: Calendar | None, rows: int) -> None:
        sample_time = self.preprocessing.sample_time
        if not sample_time or (known and known.slots and rows < 4):  # so few rows may straddle a weekend
            return
        # The record's own step counts too, because the user may have stated its sample time in another unit.
        if not any(step and is_near(own.step, step) for step in (sample_time, known and known.step)):
            raise InputError(
                f"These data have sample time {own.step:.4g}, but the predictor was learned at {sample_time:.4g}. "
                "Resample them or, if only the unit differs, pass plain arrays."
            )


def _require_next(record: Given, future: Times | None) -> None:
    past = record.times
    calendar = record.calendar
    if not (past and future and calendar) or past.dated != future.dated or (past.are_counts and not past.dated):
        return
    last = past.origin + past.values[-1:].item()
    first = future.origin
    ends = np.array([last, first]) - calendar.origin
    # With a time zone, an origin is on the wall clock, which summer time may have moved by an hour since.
    shifts = (0, 3600, -3600) if past.zone is not None and past.zone != future.zone else (0,)
    if all(calendar.rows_skipped(ends + np.array([0, shift])).item() for shift in shifts):
        show = (lambda time: str(pd.Timestamp(time, unit="s"))) if past.dated else "{:g}".format
        raise InputError(
            f"The future must start one step after the record, which ends at {show(last)}, but it starts at "
            f"{show(first)}. Give the inputs that follow the record or, to reuse these, drop their times."
        )
