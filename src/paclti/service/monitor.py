"""Watching a deployed predictor, row by row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from paclti.certificate.alarm import Alarm
from paclti.certificate.bands import FURTHEST_USUAL, MOST_STEPS, Prediction, Tracker, tracked_steps
from paclti.certificate.deployment import LARGEST_DOUBT, noise_sizes, rows_needed, too_short
from paclti.common import registry, values
from paclti.common.errors import InputError, not_linear
from paclti.common.kinds import UserData
from paclti.common.output import FilePath, write_text
from paclti.common.rounding import upward
from paclti.core.predictors import Predictors, squared
from paclti.data import arrays
from paclti.data.clock import Clock, Times, clock_of
from paclti.data.dataset import Experiment
from paclti.data.placeholders import are_among
from paclti.data.times import continued, index_of, times_of
from paclti.linear.filters import Filter
from paclti.linear.forecast import carried_forward, run_on
from paclti.linear.lti import apply_response
from paclti.linear.predictor import complement
from paclti.service.new_data import Future, Given, Matcher
from paclti.service.state import Alert, Report, WatchPlan, WatchState, alarm_sentence, read_state, state_text

# A reading is frozen or absent if it stays so for this many times as long as it ever did in the record.
_FAR_LONGER = 10
_COLUMNS = ["squared_error", "covered", "alarm"]
_SHORT_GAP = 10  # rows: so much is taken for granted, also where the record had no gap
_UNKNOWN_STILL = 100  # rows, for a certificate before format 4


class Monitor:
    """Predicts row by row in constant memory, and raises an alarm when the errors outgrow a bound or a sensor dies.

    Rows are sequences in the certificate's order of channels, or dicts or Series by name. A missing output (NaN or
    None) is bridged by the predictor's own forecast, and a missing input holds its last value. The errors that follow
    count for less, by as much as that guess may have moved them. Errors count from `washout` rows after the start. A
    model that never forgets its start is watched from the record's first row, and its monitor keeps every row.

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

    def __init__(self, plan: WatchPlan, predictors: Mapping[int, Predictors], state: WatchState | None = None) -> None:
        """`predictors` has one for each watched horizon, and for one step."""
        self._plan = plan
        self._predictors = dict(predictors)
        self._preprocessing = preprocessing = plan.deployment.preprocessing
        self._inputs = len(preprocessing.inputs)
        outputs = len(preprocessing.outputs)
        one_step = predictors[1]
        horizons = tracked_steps(max(FURTHEST_USUAL, *predictors), *predictors) if one_step.linear else np.array([1])
        with np.errstate(over="ignore", invalid="ignore"):  # the implied plant may be unstable
            self._carried = self._carried_forward(horizons[-1])
            self._noise = noise_sizes(self._carried, plan.error_covariance, plan.deployment.widening)[horizons - 1]
        self._sensitivities = {
            steps: each.sensitivity(self._inputs + outputs, outputs) for steps, each in predictors.items()
        }
        sizes = plan.deployment.channel_sizes or [*[1.0] * self._inputs, *_FAR_LONGER * self._noise[0]]
        self._largest_doubts = LARGEST_DOUBT * np.array(sizes)
        self._most_still = _FAR_LONGER * np.array(plan.deployment.longest_still or [_UNKNOWN_STILL] * outputs)
        self._most_absent = _FAR_LONGER * max(plan.deployment.longest_gap, _SHORT_GAP)
        lags = max(1, *(each.memory or 0 for each in predictors.values()), *map(len, self._sensitivities.values()))
        self._forgets = one_step.memory is not None  # if not, the window holds every row since the start
        self._state = state or WatchState(
            window=np.zeros((lags + 1, len(sizes))),
            doubts=np.zeros((lags + 1, len(sizes))),
            errors=np.zeros((horizons[-1], outputs)),
            alarms=self._fresh_alarms(),
            tracker=Tracker.starting(horizons, plan.level, plan.deployment.shape, outputs),
            last_outputs=np.full(outputs, np.nan),
            still=np.zeros(outputs, int),
            absent=np.zeros(len(sizes), int),
        )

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
        write_text(path, state_text(self._plan, self._predictors, self._state))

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
        return registry.load("storage.monitors:loaded_monitor")(path)

    def __getstate__(self) -> tuple[str, dict[int, Predictors]]:
        with_code = {steps: each for steps, each in self._predictors.items() if not isinstance(each, Filter)}
        return state_text(self._plan, self._predictors, self._state), with_code

    def __setstate__(self, stored: tuple[str, dict[int, Predictors]]) -> None:
        plan, filters, state = read_state(stored[0], "The pickle")
        Monitor.__init__(self, plan, filters | stored[1], state)

    def reset(self) -> None:
        """Clear the alarm and the evidence for it. The predictor keeps its past, and `rows` counts on."""
        state = self._state
        state.alarms = self._fresh_alarms()
        state.alert = None
        state.still[:] = state.absent[:] = 0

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
        return self._expected(x_row)[0]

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
        mean, step = self._expected(x_row)
        tracker = self._state.tracker
        half = (tracker.due * self._sizes(step, np.pad(self._state.doubts, ((0, 1), (0, 0)))))[
            tracker.steps == self.steps
        ][0]
        return Prediction(mean, mean - half, mean + half)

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
        state = self._state
        deployment = self._plan.deployment
        if not isinstance(linear := self._predictors[1], Filter):
            raise not_linear()
        if state.since_start < (needed := max(1, rows_needed(deployment, self._plan.error_covariance))):
            raise too_short(state.since_start, needed)
        future = self._future(x_future, steps)
        rows = np.pad(future.x, ((0, 0), (0, len(linear.constant))))
        z = linear.centred(rows, future.steps)
        with np.errstate(over="ignore", invalid="ignore"):
            run = run_on(complement(linear.on_rows), np.vstack([state.window, z]), len(state.window), -linear.bias)[0]
            carried = self._carried_forward(len(rows))
            sd = noise_sizes(carried, self._plan.error_covariance, deployment.widening)
            sd = sd * deployment.shape.seasonal(self._preprocessing.trend, future.steps)
            guessed = np.pad(self._moved(1, np.pad(state.doubts, ((0, 1), (0, 0))))[None], ((0, len(rows) - 1), (0, 0)))
            half = state.tracker.widths(len(rows)) * np.hypot(sd, apply_response(np.abs(carried), guessed))
        mean = run - z[:, self._inputs :]
        columns = list(self._preprocessing.outputs)
        return Prediction(*(pd.DataFrame(each, future.labels, columns) for each in (mean, mean - half, mean + half)))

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
            row[are_among(row, preprocessing.missing)] = np.nan
        step, time = self._place(y_row, x_row)
        self._take(row, step, time)
        return self.alarm is not None

    def run(self, y: UserData, x: UserData = None) -> Report:
        """Take many rows. Those that were seen before, by their time, are skipped.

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
        state = self._state
        frames = []
        for experiment in experiments:
            times = experiment.times
            if (
                times
                and not times.are_counts
                and not self._matcher.is_timed(times)
                and not self._preprocessing.trend.seasons
            ):
                # The certificate has no clock for such times, yet they must tell which rows were seen.
                state.clock = clock_of(times, experiment.label)
                state.next_step = None if state.clock else state.next_step
            is_timed = state.goes_by_times and self._matcher.is_timed(times)
            steps = self._matcher.steps_of(experiment, None if is_timed else state.next_step)
            found = {}
            for index, row in enumerate(experiment.rows[:]):
                time = times.part(index, index + 1) if times and is_timed else None
                if (outcome := self._take(row, int(steps[index]), time)) is not None:
                    found[index] = (*outcome, self.alarm_row == self.rows - 1)
            frame = pd.DataFrame(list(found.values()), list(found), _COLUMNS)
            labels = index_of(times)
            frames.append(frame if labels is None else frame.set_axis(labels[list(found)]))
        by_row = pd.concat(frames or [pd.DataFrame(columns=_COLUMNS)])
        skipped = sum(len(each.rows) for each in experiments) - len(by_row)
        return Report(skipped, self.bound, self._plan.level, self.alarm, by_row)

    @property
    def _clock(self) -> Clock | None:
        return self._state.clock or self._preprocessing.clock

    @property
    def _matcher(self) -> Matcher:
        """Only the first rows must be the record's own, for a model that counts from its start."""
        own = self._preprocessing
        return Matcher(replace(own, clock=self._clock, counts_from_start=own.counts_from_start and not self.rows))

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
            state.window[-1:],
            [],
            np.array([(state.next_step or 0) - 1]),
            state.last_time,
            None if labels is None else pd.Series(0.0, labels),
        )
        if x_future is None and self._inputs:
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

    def _expected(self, x_row: UserData) -> tuple[np.ndarray, int]:
        step, _ = self._place(x_row)
        predictor = self._predictors[self.steps]
        row = np.append(_row(x_row, self._preprocessing.inputs, "x_row"), np.zeros(len(self._preprocessing.outputs)))
        z = predictor.centred(row[None], np.array([step]))[0]
        row_before = self._state.window[-1]
        window = np.vstack([self._kept_window(), np.append(z[: self._inputs], row_before[self._inputs :])])
        return window[-1, self._inputs :] - predictor.last_error(window) - z[self._inputs :], step

    def _kept_window(self) -> np.ndarray:
        """The rows that stay when another comes."""
        state = self._state
        return state.window[1:] if self._forgets else state.window[len(state.window) - state.since_start :]

    def _take(self, row: np.ndarray, step: int, time: Times | None) -> tuple[float, float] | None:
        """The row's squared error and the share of its outputs within the band; None if it was seen before."""
        state = self._state
        if state.next_step is not None and step < state.next_step:
            return None
        first = step if state.next_step is None else state.next_step
        clock = self._clock
        if time and state.last_time and clock and clock.slots and not clock.joined and first == step:
            # The plant ran on unseen through a night, which the clock does not count.
            ends = np.concatenate([clock.elapsed(state.last_time), clock.elapsed(time)])
            for _ in range(min(clock.rows_skipped(ends).item(), len(state.window))):
                self._advance(np.full(len(row), np.nan), step)
        state.last_time = time
        for skipped in range(max(first, step - self._most_absent - 1), step):
            self._check_sensors(np.full(len(row), np.nan))
            self._advance(np.full(len(row), np.nan), skipped)
        self._check_sensors(row)
        outcome = self._advance(np.where(np.isinf(row), np.nan, row), step)
        state.next_step = step + 1
        state.rows += 1
        return outcome

    def _check_sensors(self, row: np.ndarray) -> None:
        state = self._state
        names = self._preprocessing.inputs + self._preprocessing.outputs
        is_missing = np.isnan(row)
        outputs, is_read = row[self._inputs :], ~is_missing[self._inputs :]
        state.absent = (state.absent + 1) * is_missing
        state.still = np.where(is_read, state.still * (outputs == state.last_outputs) + 1, state.still)
        state.last_outputs = np.where(is_read, outputs, state.last_outputs)
        if np.isinf(row).any():
            self._raise(f"{names[np.isinf(row).argmax()]!r} reads infinite")
        if state.absent.max() > self._most_absent:
            self._raise(f"{names[state.absent.argmax()]!r} has been absent for over {self._most_absent:,} rows")
        if (is_frozen := state.still > self._most_still).any():
            output = is_frozen.argmax()
            self._raise(
                f"{names[self._inputs + output]!r} is frozen at {outputs[output]:g} for {state.still[output]:,} rows"
            )

    def _advance(self, row: np.ndarray, step: int) -> tuple[float, float]:
        state = self._state
        plan = self._plan
        inputs = self._inputs
        one_step = self._predictors[1]
        is_missing = np.isnan(row)
        z = one_step.centred(row[None], np.array([step]))[0]
        if state.absent.max() > self._most_absent:  # forecasts fed back for so long may have run away
            state.since_start = 0
        if not state.since_start:
            if is_missing[: self._preprocessing.needed_channels].any():
                return math.nan, math.nan
            has_no_rest = (np.arange(len(z)) >= inputs) * self._preprocessing.trend.difference + (not one_step.linear)
            state.window[:] = np.where(has_no_rest, z, 0)
            state.doubts[:] = state.errors[:] = 0

        window = state.window = np.concatenate([self._kept_window(), np.where(is_missing, state.window[-1:], z)])
        doubts = state.doubts = np.concatenate([state.doubts[1:], is_missing[None] * self._largest_doubts])
        doubts[-1, inputs:] = 0  # known only once the output has been predicted
        lacks_output = is_missing[inputs:].any()
        error = one_step.last_error(window)
        sizes = self._sizes(step, doubts)
        if lacks_output:
            window[-1, inputs:] -= is_missing[inputs:] * error
            error = error * ~is_missing[inputs:]
            guess = np.minimum(self._noise[0] + self._moved(1, doubts), self._largest_doubts[inputs:])
        state.errors = np.concatenate([error[None], state.errors[:-1]])

        is_scored = not lacks_output and state.since_start >= self.washout - self.steps + 1
        with np.errstate(over="ignore", invalid="ignore"):
            ahead = np.cumsum((self._carried @ state.errors[..., None])[..., 0], axis=0)[state.tracker.steps - 1]
            has_settled = is_scored & (state.since_start >= plan.deployment.settling + state.tracker.steps - 1)
            relative = np.where(has_settled[:, None], np.abs(ahead) / sizes, np.nan)
        due = state.tracker.add(relative)
        if lacks_output:
            doubts[-1, inputs:] = is_missing[inputs:] * guess
        else:
            self._test(error)
        state.since_start += 1
        return (
            (float(squared(error, plan.weights)), np.count_nonzero(relative[0] <= due[0]) / len(error))
            if is_scored
            else (math.nan, math.nan)
        )

    def _test(self, one_step_error: np.ndarray) -> None:
        """By Minkowski's inequality, guesses raise a bound B to at most (√B + how far they move the prediction)²."""
        state = self._state
        weights = self._plan.weights
        for watched, alarm in zip(self._plan.watched, state.alarms, strict=True):
            if state.since_start >= watched.washout and not state.alert:
                steps = watched.steps
                error = one_step_error if steps == 1 else self._predictors[steps].last_error(state.window)
                moved = math.sqrt(squared(self._moved(steps, state.doubts), np.abs(weights)))
                if alarm.add(float(squared(error, weights)) / (1 + moved / math.sqrt(watched.bound)) ** 2):
                    self._raise(f"the error {steps} step(s) ahead has outgrown its bound of {upward(watched.bound)}")

    def _moved(self, steps: int, doubts: np.ndarray) -> np.ndarray:
        """At most the sd by which guesses move the prediction of the last row of `doubts`."""
        sensitivity = self._sensitivities[steps]
        if not doubts.any():
            return np.zeros(sensitivity.shape[1])
        return np.einsum("koc,kc->o", sensitivity[: len(doubts)], doubts[::-1][: len(sensitivity)])

    def _sizes(self, step: int, doubts: np.ndarray) -> np.ndarray:
        """(horizon, output): the sd of each tracked error."""
        seasonal = self._plan.deployment.shape.seasonal(self._preprocessing.trend, np.array([step]))
        return np.hypot(
            self._noise * seasonal, np.minimum(self._moved(1, doubts), self._largest_doubts[self._inputs :])
        )

    def _carried_forward(self, steps: int) -> np.ndarray:
        linear = self._predictors[1]
        return (
            carried_forward(linear.on_rows[0], steps)
            if isinstance(linear, Filter)
            else np.eye(len(self._plan.error_covariance))[None]
        )

    def _fresh_alarms(self) -> list[Alarm]:
        """The horizons share the rate of false alarms."""
        watched = self._plan.watched
        return [Alarm(each.bound, each.stretch_rows, self._plan.patience * len(watched)) for each in watched]

    def _raise(self, reason: str) -> None:
        state = self._state
        if state.alert is None:
            labels = index_of(state.last_time)
            state.alert = Alert(state.rows, None if labels is None else str(labels[0]), reason)

    def __repr__(self) -> str:
        return (
            f"Monitor after {self.rows:,} rows. {alarm_sentence(self.alarm)} While the error to be expected over each "
            f"{self.stretch_rows} row(s) is within the bound, a false alarm comes at most once in {self.patience:,.0f} "
            "rows on average."
        )


def _row(given: UserData, names: tuple[str, ...], label: str) -> np.ndarray:
    if hasattr(given, "keys") and all(name in given for name in names):
        given = [given[name] for name in names]
    elif hasattr(given, "keys") and any(isinstance(key, str) for key in given.keys()):  # noqa: SIM118 (a Series)
        raise InputError(f"{label} must have the names {', '.join(names)}. Rename it, or give plain numbers.")
    try:
        if given is None and label == "y_row":
            return np.full(len(names), np.nan)
        return np.asarray(() if given is None and not names else given, dtype=float).reshape(len(names))
    except (TypeError, ValueError):
        raise InputError(
            f"{label} must hold {len(names)} number(s) ({', '.join(names) or 'none'}), but is {given!r}. "
            "Give one row at a time, with NaN for a missing value."
        ) from None
