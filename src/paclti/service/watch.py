"""The monitor's work on rows that have been placed: its alarms, and its tally against the baselines."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paclti.certificate.alarm import Alarm, patience_of_each
from paclti.common.rounding import upward
from paclti.core.mixture import Mixture
from paclti.core.predictors import squared
from paclti.data.clock import Clock, Times
from paclti.data.times import index_of
from paclti.service.ledger import Ledger
from paclti.service.plan import WatchPlan
from paclti.service.rivals import Standing, Tally
from paclti.service.sensors import ABSURD, Readings, Sensors
from paclti.service.stream import SKIPPED, Position, Rows, Stream, Taken, every_step

# A stray reading lies outside the record's range, and its squared error is over this many times the bound. By Markov's
# inequality at most one row in so many is then stray, if each row's error is to be expected within the bound.
_STRAY = 4.0
_MOST_UNTALLIED = 256  # single rows that are then tallied together, which is faster


@dataclass(frozen=True)
class Alert:
    """Why and where an alarm came. `time` is the row's, as text, if rows have times."""

    row: int
    time: str | None
    reason: str


@dataclass(eq=False)
class WatchState:
    alarms: list[Alarm]  # for each watched horizon
    stray: Alarm
    readings: Readings
    tally: Tally
    positions: dict[int, Position] = field(default_factory=dict)  # of the streams, when they were last saved
    ledger: Ledger = field(default_factory=Ledger)
    lead_in: Rows | None = None  # the record's last rows, until the first new one shows whether it follows them
    next_step: int | None = None  # on the clock; None until a row is placed
    goes_by_times: bool = True  # False if the user has stated the start
    last_time: Times | None = None
    clock: Clock | None = None  # of the rows, where the certificate has none for them
    rows: int = 0
    checked: int = 0  # of those, the ones that were held against a bound
    alert: Alert | None = None
    file: str = ""  # the SHA-256 of the certificate's file, where a command last saw it

    @classmethod
    def fresh(cls, plan: WatchPlan, lead_in: Rows | None = None) -> "WatchState":
        patience = patience_of_each(plan.patience, len(plan.watched))
        alarms = [Alarm(each.bound, each.stretch_rows, patience) for each in plan.watched]
        readings = Readings.none(len(plan.deployment.preprocessing.offsets))
        return cls(alarms, Alarm(1 / _STRAY, 1, patience), readings, Tally.empty(plan), lead_in=lead_in)


class Checked(NamedTuple):
    """For each row that was given, at the first watched horizon. They are NaN where it was not scored."""

    squared_errors: np.ndarray
    covered: np.ndarray  # the share of its outputs within the band


class Watch:
    def __init__(self, plan: WatchPlan, models: Mapping[int, Mixture], state: WatchState) -> None:
        """`models` has one for each watched horizon, and for one step."""
        self.plan = plan
        self.state = state
        with_bands = 1, plan.watched[0].steps
        self.streams = {steps: Stream(each, plan.level, tracks=steps in with_bands) for steps, each in models.items()}
        for steps, position in state.positions.items():
            self.streams[steps].resume(position)
        self._sensors = Sensors(plan.deployment)
        self._inputs = len(plan.deployment.preprocessing.inputs)
        self._untallied: list[tuple[np.ndarray, np.ndarray]] = []

    def settled_state(self) -> WatchState:
        """With all that was put off done."""
        self._tally()
        self.state.positions = {steps: each.position for steps, each in self.streams.items()}
        return self.state

    def standings(self) -> dict[int, Standing]:
        self._tally()
        return self.state.tally.standings(self.plan)

    def reset(self) -> None:
        state, fresh = self.state, WatchState.fresh(self.plan)
        state.alarms, state.stray, state.readings, state.alert = fresh.alarms, fresh.stray, fresh.readings, None

    def rewind(self, step: int) -> None:
        """Start afresh at an earlier step."""
        self.state.ledger.rewind(step)
        self.state.next_step = self.state.last_time = None
        for stream in self.streams.values():
            stream.restart()

    def follows_the_record(self, step: int) -> bool:
        lead_in = self.state.lead_in
        return bool(lead_in and lead_in.steps[0] < step <= lead_in.steps[-1] + self.plan.deployment.most_absent)

    def begin_at(self, step: int) -> None:
        """Before the first row. If it follows the record, the model has that past, and no washout is needed."""
        state = self.state
        if state.lead_in and self.follows_the_record(step):
            known = Rows(*(each[state.lead_in.steps < step] for each in state.lead_in))
            gap = every_step(known.values[-1:], np.array([step]), int(known.steps[-1]) + 1, 0, step)
            rows = Rows(*(np.concatenate([own, others[:-1]]) for own, others in zip(known, gap, strict=True)))
            for stream in self.streams.values():
                stream.take(rows)
            state.ledger.add(known.values, known.steps)
            self._untallied.append(
                (rows.values[:, self._inputs :], np.full((len(rows.steps), len(state.alarms)), np.nan))
            )
        state.lead_in = None

    def take(
        self,
        values: np.ndarray,
        steps: np.ndarray,
        uncounted: np.ndarray | int,
        time_of: Callable[[int], Times | None],
        with_bands: bool,
    ) -> Checked | None:
        """Rows that come after all others. `time_of` gives one's time from its place. None without bands."""
        state, plan = self.state, self.plan
        if state.lead_in:
            self.begin_at(int(steps[0]))
        if len(steps) == 1 and steps[0] == state.next_step and not np.count_nonzero(uncounted):
            rows = Rows(values, steps, np.zeros(1, int))
        else:
            rows = every_step(values, steps, state.next_step, uncounted, plan.deployment.most_absent + 1)
        is_absurd = np.abs(rows.values) >= ABSURD
        finite = rows._replace(values=np.where(is_absurd, np.nan, rows.values)) if np.count_nonzero(is_absurd) else rows
        outputs = finite.values[:, self._inputs :]
        first = plan.watched[0].steps
        taken = {
            steps: each.take(finite) for steps, each in self.streams.items() if not (with_bands and steps == first)
        }
        covered = np.nan
        if with_bands:
            taken[first], lower, upper = self.streams[first].take_with_bands(finite)
            covered = np.mean((lower <= outputs) & (outputs <= upper), axis=1)
        losses, tested = zip(
            *(self._losses(taken[each.steps], outputs, each.washout, each.bound) for each in plan.watched), strict=True
        )
        self._test(rows, list(zip(*(each.tolist() for each in tested), strict=True)), time_of)
        self._untallied.append((outputs, np.array(losses).T))
        if len(self._untallied) >= _MOST_UNTALLIED:
            self._tally()
        state.ledger.add(values, steps)
        state.next_step = int(steps[-1]) + 1
        state.last_time = time_of(len(steps) - 1)
        state.rows += len(steps)
        if not with_bands:
            return None
        is_given = rows.given >= 0
        return Checked(losses[0][is_given], (covered + 0 * losses[0])[is_given])

    def _losses(self, taken: Taken, outputs: np.ndarray, washout: int, bound: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's squared error, and what it counts for against the bound. Both are NaN if it is not scored.

        By Minkowski's inequality, guesses raise a bound B to at most (√B + how far they move the prediction)².
        """
        losses = np.add.reduce((outputs - taken.mean).dot(self.plan.weights.T) ** 2, axis=1)
        if len(losses) > 1 or taken.since_start[0] < washout:
            losses[taken.since_start < washout] = np.nan
        if taken.doubt is None:
            return losses, losses
        losses[np.isinf(taken.doubt).any(axis=1)] = np.nan
        moved = np.sqrt(squared(np.nan_to_num(taken.doubt, posinf=0), np.abs(self.plan.weights)))
        return losses, losses / (1 + moved / math.sqrt(bound)) ** 2

    def _test(self, rows: Rows, losses: list[tuple[float, ...]], time_of: Callable[[int], Times | None]) -> None:
        state, watched = self.state, self.plan.watched
        following = 0  # the next row that was given
        for row, given, own in zip(rows.values.tolist(), rows.given.tolist(), losses, strict=True):
            reason = self._sensors.fault(state.readings, row) if given >= SKIPPED else None
            if reason and given == SKIPPED:
                reason = (
                    f"rows have been absent for over {self.plan.deployment.most_absent:,} steps, or this time is wrong"
                )
            state.checked += not math.isnan(own[0])
            for loss, alarm, each in zip(own, state.alarms, watched, strict=True) if not state.alert else ():
                if not math.isnan(loss) and alarm.add(loss):
                    reason = (
                        reason or f"the error {each.steps} step(s) ahead has outgrown its bound of {upward(each.bound)}"
                    )
            is_stray = own[0] > _STRAY * watched[0].bound and self._outside_the_record(row)
            if not math.isnan(own[0]) and state.stray.add(is_stray):
                reason = reason or "the readings are far outside anything recorded, and the model does not follow them"
            if reason and not state.alert:
                labels = index_of(time_of(following))
                state.alert = Alert(state.rows + following, None if labels is None else str(labels[0]), reason)
            following += given >= 0

    def _outside_the_record(self, row: list[float]) -> bool:
        ranges = self.plan.deployment.preprocessing.ranges[self._inputs :]
        return any(
            not least <= value <= most for value, (least, most) in zip(row[self._inputs :], ranges, strict=False)
        )

    def _tally(self) -> None:
        if self._untallied:
            self.state.tally.add(self.plan, *map(np.concatenate, zip(*self._untallied, strict=True)))
            self._untallied = []
