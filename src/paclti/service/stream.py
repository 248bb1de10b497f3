"""A model that runs over new rows, with bands that track their misses. It serves predictions and the monitor."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from paclti.common.errors import InputError
from paclti.core.mixture import Mixture
from paclti.core.predicted import Band, Predicted, gaussian_width
from paclti.core.predictors import State
from paclti.service.bands import Prediction, Tracker, limits, within

BLOCK_ROWS = 2048  # taken at once, to bound the memory
_MOST_WAITING = 256  # single rows whose bands are then tracked together, which is faster


class Rows(NamedTuple):
    """Rows for every step, with NaN for those that the data skip."""

    values: np.ndarray
    steps: np.ndarray
    given: np.ndarray  # for each, its place among the rows that were given, or `SKIPPED`, or `UNCOUNTED`


SKIPPED = -1
UNCOUNTED = -2  # the plant ran on unseen, as through a night, in rows that the clock does not count


def every_step(
    rows: np.ndarray, steps: np.ndarray, following: int | None, uncounted: np.ndarray | int, longest: int
) -> Rows:
    """`following` is the step that was due.

    `uncounted` rows come before each. Of a gap, only the `longest` last are kept.
    """
    skipped = np.diff(steps, prepend=steps[0] - 1 if following is None else following - 1) - 1
    added = np.minimum(np.where(skipped > 0, skipped, uncounted), longest).clip(0)
    ends = np.cumsum(added + 1) - 1
    owner = np.repeat(np.arange(len(rows)), added + 1)
    before = ends[owner] - np.arange(len(owner))
    is_skipped = skipped[owner] > 0
    given = np.where(before == 0, owner, np.where(is_skipped, SKIPPED, UNCOUNTED))
    return Rows(np.where(before[:, None] == 0, rows[owner], np.nan), steps[owner] - before * is_skipped, given)


class Taken(NamedTuple):
    """For each row. The first two are (row, output)."""

    mean: np.ndarray  # NaN before the first complete row
    doubt: np.ndarray | None  # as in `Predicted`
    since_start: np.ndarray  # −1 likewise


@dataclass(eq=False)
class Position:
    """All that a stream remembers."""

    state: State
    tracker: Tracker
    since_start: int = 0  # rows. At 0 it waits for a complete one
    absent: int = 0  # rows since the last complete one


class Stream:
    def __init__(self, model: Mixture, level: float, tracks: bool = True) -> None:
        self.model = model
        self.level = level
        self.tracks = tracks
        deployment = model.deployment
        self._outputs = len(deployment.preprocessing.outputs)
        self._needed = deployment.preprocessing.needed_channels
        # A model that counts rows from the record's first cannot start again.
        self._most_absent = np.inf if deployment.preprocessing.counts_from_start else deployment.most_absent
        self._position = Position(
            model.start(), Tracker.starting(model.tracked, level, model.error_shape, self._outputs)
        )
        self._waiting: list[tuple[Predicted, int]] = []  # each with its first row's `since_start`
        self._ends: list[tuple[np.ndarray, np.ndarray]] | None = None  # if it is a list, each row's band is added to it

    def resume(self, saved: Position) -> None:
        """If it was saved with other horizons, as without the model's code, its bands start afresh."""
        fresh = self._position.tracker
        tracker = saved.tracker if np.array_equal(saved.tracker.steps, fresh.steps) else fresh
        self._position = replace(saved, state=self.model.resumed(saved.state), tracker=tracker)

    @property
    def position(self) -> Position:
        self._track()
        return self._position

    @property
    def since_start(self) -> int:
        return self._position.since_start

    def restart(self) -> None:
        """The bands keep what they have learned."""
        position = self.position
        position.state, position.since_start = self.model.start(), 0

    def take(self, rows: Rows) -> Taken:
        """After a long absence the model starts afresh, because its own forecasts may have run away."""
        position = self._position
        is_missing = np.isnan(rows.values[:, : self._needed])
        if len(is_missing) <= BLOCK_ROWS and not np.count_nonzero(is_missing):
            position.absent = 0
            return self._run(rows.values, rows.steps)
        is_complete = ~is_missing.any(axis=1)
        counted = np.cumsum(~is_complete & (rows.given != UNCOUNTED)) + position.absent
        absent = counted - np.maximum.accumulate(counted * is_complete)
        position.absent = int(absent[-1])
        is_lost = (absent > self._most_absent) | ((np.cumsum(is_complete) == 0) & (position.since_start == 0))
        cuts = sorted({*(np.flatnonzero(np.diff(is_lost)) + 1).tolist(), *range(0, len(is_lost), BLOCK_ROWS)})
        pieces = []
        for start, stop in zip(cuts, [*cuts[1:], len(is_lost)], strict=True):
            if not is_lost[start]:
                pieces.append(self._run(rows.values[start:stop], rows.steps[start:stop]))
                continue
            self.restart()
            unknown = np.full((stop - start, self._outputs), np.nan)
            pieces.append(Taken(unknown, None, np.full(stop - start, -1)))
            if self._ends is not None:
                self._ends.append((unknown, unknown))
        doubts = [np.zeros(each.mean.shape) if each.doubt is None else each.doubt for each in pieces]
        return Taken(
            np.concatenate([each.mean for each in pieces]),
            np.concatenate(doubts),
            np.concatenate([each.since_start for each in pieces]),
        )

    def _run(self, rows: np.ndarray, steps: np.ndarray) -> Taken:
        position = self._position
        first = position.since_start
        position.state, predicted = self.model.run(position.state, rows, steps)
        position.since_start += len(rows)
        if self.tracks:
            self._waiting.append((predicted, first))
            if len(rows) > 1 or len(self._waiting) >= _MOST_WAITING:
                self._track()
        return Taken(predicted.mean[0], predicted.doubt, np.arange(first, position.since_start))

    def _track(self) -> None:
        if not self._waiting:
            return
        model, tracker = self.model, self._position.tracker
        pieces, (_, first) = [each for each, _ in self._waiting], self._waiting[0]
        self._waiting = []
        for predicted in type(pieces[0]).joined(pieces):
            band = predicted.bands(self.level)
            since_start = first + np.arange(len(predicted.outcomes))
            first += len(since_start)
            has_settled = since_start[:, None] >= model.deployment.settling + model.tracked - 1
            met = tracker.add(np.where(has_settled[..., None], band.sizes(predicted.outcomes[:, None]), np.nan))
            if self._ends is not None:
                self._ends.append(limits(Band(*(each[:, 0] for each in band)), met[:, 0], model.support, model.edges))

    def take_with_bands(self, rows: Rows) -> tuple[Taken, np.ndarray, np.ndarray]:
        """`take`, with the lower and the upper end of each row's band."""
        self._track()
        self._ends = []
        taken = self.take(rows)
        self._track()
        lower, upper = map(np.concatenate, zip(*self._ends, strict=True))
        self._ends = None
        return taken, lower, upper

    def expected(self, inputs: np.ndarray, step: int) -> Predicted:
        """Of the next row, which is not taken."""
        return self.model.run(self._position.state, _without_outputs(self.model, inputs[None]), np.array([step]))[1]

    def next_band(self, inputs: np.ndarray, step: int) -> Prediction:
        predicted = self.expected(inputs, step)
        band = Band(*(each[:, 0] for each in predicted.bands(self.level)))
        lower, upper = limits(band, self.position.tracker.due[0], self.model.support, self.model.edges)
        return Prediction(predicted.mean[0, 0], lower[0], upper[0])

    def require_history(self, needed: int) -> None:
        if self.since_start < needed:
            raise InputError(
                f"A forecast from {self.since_start:,} row(s) of history would err more than the certificate says, "
                f"because this model needs {needed:,}. Give at least so many."
            )

    def forecast(self, inputs: np.ndarray, steps: np.ndarray) -> Prediction:
        position = self.position
        return free_run(self.model, position.state, inputs, steps, self.level, position.tracker.widths(len(steps)))

    def paths(self, inputs: np.ndarray, steps: np.ndarray, count: int, seed: int) -> np.ndarray:
        model = self.model
        drawn = model.paths(self._position.state, _without_outputs(model, inputs), steps, count, seed).values
        return within(drawn, model.support, model.edges)


def free_run(
    model: Mixture, state: State, inputs: np.ndarray, steps: np.ndarray, level: float, widths: np.ndarray | None = None
) -> Prediction:
    """Without `widths` from a tracker, the band is the model's own."""
    mean, band = model.forecast(state, _without_outputs(model, inputs), steps, level)
    ends = limits(band, gaussian_width(level) if widths is None else widths, model.support, model.edges)
    return Prediction(within(mean, model.support, model.edges), *ends)


def _without_outputs(model: Mixture, inputs: np.ndarray) -> np.ndarray:
    return np.hstack([inputs, np.full((len(inputs), len(model.deployment.preprocessing.outputs)), np.nan)])
