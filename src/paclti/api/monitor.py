"""Watching a deployed predictor, row by row."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from paclti.api.report import Report, alarm_sentence
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.common.output import FilePath, write_text
from paclti.data import arrays
from paclti.data.clock import Clock, Times, clock_of
from paclti.data.dataset import Experiment
from paclti.data.placeholders import without
from paclti.data.times import continued, index_of, times_of
from paclti.service.bands import MOST_STEPS, Prediction
from paclti.service.ledger import Ledger, Sorted
from paclti.service.new_data import Future, Given, Matcher
from paclti.service.watch import Watch
from paclti.storage import monitors


class Monitor:
    """Predicts row by row, and raises an alarm when the errors outgrow a bound or a sensor dies.

    Rows are sequences in the certificate's order of channels, or dicts or Series by name. A missing output (NaN or
    None) is bridged by the predictor's own forecast, and a missing input holds its last value. The errors that follow
    count for less, by as much as that guess may have moved them. Errors count from `washout` rows after the start,
    or at once if the first row's time follows the record's last.

    Attributes
    ----------
    alarm, alarm_row
        None, or the alarm with its `row` from 0, its `time` and its `reason`. It stands until `reset`.
    rows
        How many rows have been seen.
    horizons
        Those that are watched. `steps`, `bound`, `stretch_rows` and `washout` are of the first.
    patience
        While the error to be expected over each stretch is within its bound, a false alarm of any horizon comes at
        most once in so many rows on average.

    Examples
    --------
    >>> watch = cert.monitor()
    >>> alarm = any(watch.update(*row) for row in zip(y, x))
    """

    __module__ = "paclti"  # a pickle then names nothing but the public class

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._state = watch.state
        self._plan = watch.plan
        self._preprocessing = watch.plan.deployment.preprocessing

    alarm = property(lambda self: self._state.alert)
    alarm_row = property(lambda self: self._state.alert and self._state.alert.row)
    rows = property(lambda self: self._state.rows)
    horizons = property(lambda self: [each.steps for each in self._plan.watched])
    patience = property(lambda self: self._plan.patience)
    steps = property(lambda self: self._plan.watched[0].steps)
    bound = property(lambda self: self._plan.watched[0].bound)
    stretch_rows = property(lambda self: self._plan.watched[0].stretch_rows)
    washout = property(lambda self: self._plan.watched[0].washout)

    def save(self, path: FilePath) -> None:
        """Write the state as JSON, for `Certificate.monitor(state=)`. An existing file is replaced only by a whole one.

        Parameters
        ----------
        path
            Where to write.

        Examples
        --------
        >>> cert.monitor().save("site.json")
        """
        write_text(path, monitors.state_text(self._watch))

    @staticmethod
    def load(path: FilePath) -> "Monitor":
        """Go on from a state file, or from a monitor that any release pickled, without its certificate. No code is run.

        Parameters
        ----------
        path
            The file.

        Returns
        -------
        Monitor
            With its past, its evidence and its alarm.

        Examples
        --------
        >>> cert.monitor().save("site.json")
        >>> watch = paclti.Monitor.load("site.json")
        """
        return Monitor(monitors.loaded(path))

    def __getstate__(self) -> tuple[str, Mapping[int, Any]]:
        return monitors.state_text(self._watch), monitors.code_of(self._watch)

    def __setstate__(self, stored: tuple[str, Mapping[int, Any]]) -> None:
        Monitor.__init__(self, monitors.unpickled(*stored))

    def reset(self) -> None:
        """Clear the alarm and the evidence for it. The predictor keeps its past, and `rows` counts on."""
        self._watch.reset()

    def predict(self, x_row: UserData = None) -> np.ndarray:
        """The next row's outputs, from that row's inputs and the outputs up to `steps` rows before it.

        Parameters
        ----------
        x_row
            The next row's inputs.

        Returns
        -------
        numpy.ndarray
            One number for each output.

        Examples
        --------
        >>> expected = cert.monitor().predict(x[0])
        """
        return self._watch.streams[self.steps].expected(*self._next(x_row)).mean[0, 0]

    def predict_interval(self, x_row: UserData = None) -> Prediction:
        """`predict`, with the band that tracks its misses.

        Parameters
        ----------
        x_row
            The next row's inputs.

        Returns
        -------
        Prediction
            `mean`, `lower` and `upper`, each with one number for each output.

        Examples
        --------
        >>> mean, lower, upper = cert.monitor().predict_interval(x[0])
        """
        return self._watch.streams[self.steps].next_band(*self._next(x_row))

    def forecast(self, x_future: UserData = None, *, steps: int | None = None) -> Prediction:
        """Continue the rows that were seen, for each row of `x_future` or, with no inputs, for `steps` rows.

        Parameters
        ----------
        x_future, steps
            As in `Certificate.forecast`.

        Returns
        -------
        Prediction
            `mean`, `lower` and `upper`, as frames.

        Examples
        --------
        >>> watch = cert.monitor()
        >>> report = watch.run(y[:900], x[:900])
        >>> mean, lower, upper = watch.forecast(x[900:924])
        """
        stream = self._watch.streams[1]
        stream.require_history(self._plan.deployment.rows_needed(self._plan.error_covariance))
        future = self._future(x_future, steps)
        columns = list(self._preprocessing.outputs)
        return Prediction(
            *(pd.DataFrame(each, future.labels, columns) for each in stream.forecast(future.x, future.steps))
        )

    def update(self, y_row: UserData, x_row: UserData = None) -> bool:
        """Take the next row, and test its error against the bound. A row of a frame is placed by its time.

        Parameters
        ----------
        y_row, x_row
            That row's outputs and inputs.

        Returns
        -------
        bool
            Whether the alarm has come, now or earlier.

        Examples
        --------
        >>> alarm = cert.monitor().update(y[0], x[0])
        """
        preprocessing = self._preprocessing
        row = np.concatenate([_row(x_row, preprocessing.inputs, "x_row"), _row(y_row, preprocessing.outputs, "y_row")])
        if preprocessing.missing:
            row = without(preprocessing.missing, row, preprocessing.names)
        step, time = self._place(y_row, x_row)
        rows, steps = row[None], np.array([step])
        if (
            self._state.next_step is not None
            and step < self._state.next_step
            and self._sorted(rows, steps, "this row").old
        ):
            if not self._sorted(rows, steps, "this row").seen:
                warnings.warn("This row is older than the last, and was not checked.", RuntimeWarning, stacklevel=2)
            return self.alarm is not None
        uncounted = self._matcher.uncounted_rows(time, self._state.last_time) if time else 0
        self._watch.take(rows, steps, uncounted, lambda _: time, with_bands=False)
        return self.alarm is not None

    def run(self, y: UserData, x: UserData = None) -> Report:
        """Take many rows. Those that were seen before are skipped, and those that come late are counted.

        Parameters
        ----------
        y, x
            As in `Certificate.predict`. One frame with all the channels serves too.

        Returns
        -------
        Report
            The rows that were new, their error and their band's coverage, and any alarm. It prints and plots.

        Examples
        --------
        >>> report = cert.monitor().run(y, x)
        """
        (experiment, _), *others = Matcher(self._preprocessing).tables(y, x)
        if others:
            raise InputError("A monitor watches one series, but y holds several. Give each its own monitor.")
        return self._run([experiment])

    def _run(self, experiments: Sequence[Experiment]) -> Report:
        frames, found = zip(*map(self._run_one, experiments), strict=True) if experiments else ((), ())
        standings = self._watch.standings()
        return Report(
            rows_skipped=sum(each.seen for each in found),
            rows_late=sum(each.old - each.seen for each in found),
            bound=self.bound,
            level=self._plan.level,
            skill={steps: each.ratio for steps, each in standings.items()},
            baselines={steps: each.baseline for steps, each in standings.items()},
            alarm=self.alarm,
            by_row=pd.concat(frames) if frames else _by_row(),
        )

    def _run_one(self, experiment: Experiment) -> tuple[pd.DataFrame, Sorted]:
        """If the rows are refused, the state is as it was."""
        state = self._state
        times, rows = experiment.times, experiment.rows[:]
        matcher, clock = self._matcher, None
        if times and not times.are_counts and not matcher.is_timed(times) and not self._preprocessing.trend.seasons:
            # The certificate has no clock for such times, yet they must tell which rows were seen.
            clock = clock_of(times, experiment.label)
            matcher = Matcher(replace(matcher.preprocessing, clock=clock or self._preprocessing.clock))
        is_timed = state.goes_by_times and matcher.is_timed(times)
        steps = self._steps_of(experiment, matcher, is_timed)
        if clock:
            state.clock, state.next_step, state.lead_in, state.ledger = clock, None, None, Ledger()
        if is_timed:
            found = self._sorted(rows, steps, experiment.label)
        else:
            found = Sorted(*[state.ledger.repeated(rows)] * 2)
            steps = steps - found.old * (state.next_step is not None)
        if found.old == found.seen:
            state.ledger.add_table(rows)
        if found.old == len(rows):
            return _by_row(), found
        new = times.part(found.old, len(rows)) if times else None
        placed = new if is_timed else None
        uncounted = matcher.uncounted_rows(placed, state.last_time)
        first = state.rows
        checked = self._watch.take(
            rows[found.old :],
            steps[found.old :],
            uncounted,
            lambda row: placed and placed.part(row, row + 1),
            with_bands=True,
        )
        assert checked
        frame = _by_row(*checked, first + np.arange(len(rows) - found.old) == self.alarm_row)
        labels = index_of(new)
        return frame.set_axis(np.arange(found.old, len(rows)) if labels is None else labels), found

    def _steps_of(self, experiment: Experiment, matcher: Matcher, is_timed: bool) -> np.ndarray:
        """A model that counts rows from the record's first needs those at the start, unless these rows follow them."""
        following = None if is_timed else self._state.next_step
        if not (self._preprocessing.counts_from_start and not self.rows):
            return matcher.steps_of(experiment, following)
        steps = matcher.steps_of(experiment, following)
        if (is_timed or following) and self._watch.follows_the_record(int(steps[0])):
            return steps
        return Matcher(replace(matcher.preprocessing, counts_from_start=True)).steps_of(experiment, following)

    def _sorted(self, rows: np.ndarray, steps: np.ndarray, label: str) -> Sorted:
        """For rows that their times have placed. If they show that the last times were wrong, the monitor goes back."""
        state = self._state
        if state.next_step is None or not len(steps):
            return Sorted(0, 0)
        if state.ledger.lie_in_a_jump(steps, self._plan.deployment.most_absent):
            self._watch.rewind(int(steps[0]))
            return Sorted(0, 0)
        return state.ledger.sorted(rows, steps, state.next_step, label)

    @property
    def _clock(self) -> Clock | None:
        return self._state.clock or self._preprocessing.clock

    @property
    def _matcher(self) -> Matcher:
        return Matcher(replace(self._preprocessing, clock=self._clock, counts_from_start=False))

    def _place(self, *rows: UserData) -> tuple[int, Times | None]:
        """One row's step: by its time if it has one, and otherwise after the last. Its number places only the first."""
        state = self._state
        label = next((each.name for each in rows if arrays.is_pandas(each)), None) if state.goes_by_times else None
        is_known = state.next_step is not None
        if label is not None and not (is_known and (not self._clock or self._clock.counts)):
            matcher = self._matcher
            time = times_of(pd.Index([label]))
            if time and matcher.clock:
                time = time._replace(are_counts=matcher.clock.counts and time.are_counts)
            if time and (matcher.is_timed(time) or (time.are_counts and not time.origin and not matcher.clock)):
                return int(matcher.clock.steps_of(time).item() if matcher.clock else time.origin), time
        if not is_known and self._preprocessing.trend.seasons:
            raise InputError(
                "The model has seasons, and nothing says where this row lies in them. Give rows of a frame with their "
                "times, or monitor(start=), the number that the first row would have in the record."
            )
        return state.next_step or 0, None

    def _future(self, x_future: UserData, steps: int | None) -> Future:
        state = self._state
        matcher = self._matcher
        labels = index_of(state.last_time)
        last = Given(
            np.zeros((1, 0)),
            [],
            np.array([(state.next_step or 0) - 1]),
            state.last_time,
            None if labels is None else pd.Series(0.0, labels),
        )
        if x_future is None and self._preprocessing.inputs:
            raise InputError(
                f"The future inputs are missing. Give {', '.join(self._preprocessing.inputs)} for every step ahead."
            )
        if x_future is None:
            return matcher.following(last, values.whole("steps", steps, 1, MOST_STEPS))
        future = matcher.future(x_future, None, after=last)
        if len(future.x) < (steps or 0):
            raise InputError(
                f"The future inputs have {len(future.x)} row(s). Give one for each of the {steps} steps ahead."
            )
        has_times = future.labels is not None and not isinstance(future.labels, pd.RangeIndex)
        dated = future.labels if has_times or labels is None else continued(labels, len(future.x), matcher.clock)
        return Future(future.x[:steps], None if dated is None else dated[:steps], future.steps[:steps])

    def _next(self, x_row: UserData) -> tuple[np.ndarray, int]:
        """The next row's inputs and its step."""
        step, _ = self._place(x_row)
        if self._state.lead_in and self._watch.follows_the_record(step):
            self._watch.begin_at(step)
        return _row(x_row, self._preprocessing.inputs, "x_row"), step

    def __repr__(self) -> str:
        return (
            f"Monitor after {self.rows:,} rows. {alarm_sentence(self.alarm, self._state.checked)} While the error to "
            f"be expected over each {self.stretch_rows} row(s) is within the bound, a false alarm comes at most once "
            f"in {self.patience:,.0f} rows on average."
        )


def _by_row(squared_errors: ArrayLike = (), covered: ArrayLike = (), alarm: ArrayLike = ()) -> pd.DataFrame:
    return pd.DataFrame(
        {"squared_error": np.array(squared_errors), "covered": np.array(covered), "alarm": np.array(alarm, bool)}
    )


def _row(given: UserData, names: tuple[str, ...], label: str) -> np.ndarray:
    if hasattr(given, "keys") and all(name in given for name in names):
        given = [given[name] for name in names]
    elif hasattr(given, "keys") and any(isinstance(key, str) for key in given.keys()):  # noqa: SIM118 (a Series)
        raise InputError(f"{label} must have the names {', '.join(names)}. Rename it, or give plain numbers.")
    if isinstance(given, np.ndarray) and given.dtype == float and given.shape == (len(names),):
        return given
    try:
        if given is None and label == "y_row":
            return np.full(len(names), np.nan)
        cells = np.ravel(() if given is None and not names else given)
        return (
            (np.where(pd.isna(cells), np.nan, cells) if cells.dtype == object else cells)
            .astype(float)
            .reshape(len(names))
        )
    except (TypeError, ValueError):
        raise InputError(
            f"{label} must hold {len(names)} number(s) ({', '.join(names) or 'none'}), but is {given!r}. "
            "Give one row at a time, with NaN for a missing value."
        ) from None
