"""Draws of a causal predictor with a state, and the one loop that runs them over a record."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from paclti.common.errors import InputError
from paclti.core.predicted import Gaussian, Predicted, Support
from paclti.data.dataset import Dataset
from paclti.data.record import Span, pieces_of

DrawIndex = tuple[slice | np.ndarray, slice | np.ndarray]  # of (chain, draw)
State = dict[str, Any]  # it is never changed in place. Its arrays are all that is saved of it


class Paths(NamedTuple):
    """Outputs (path, step, output) that were drawn step by step, each from its distribution given those before."""

    values: np.ndarray
    means: np.ndarray  # of those distributions


class Predictors(ABC):
    """A batch (chain, draw) of predictors. Rows are (inputs, outputs) as the user recorded them.

    A new kind needs `shape`, `select`, `start` and `run`. All else has a default that works for any predictor.
    """

    steps: int = 1  # how far ahead they predict
    has_distribution = False  # whether what they predict has one
    support = Support()  # of that distribution
    has_plain_noise = False  # whether it is Gaussian, with the same covariance in every row
    takes_gaps = False  # whether, in a record too, they run on across missing outputs
    is_taken_as_quantile = False  # whether, having none, they get no noise for a score, but stand for any quantile
    rows_to_start = 0  # the first ones, which only start them
    most_ahead = 200  # draws that a bound further ahead is measured on
    path_rows = 10_000  # paths × steps that a forecast may draw, in about a second. 0 if they cannot forecast

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def select(self, index: DrawIndex) -> Self:
        """Some of the draws, still as (chain, draw)."""

    @abstractmethod
    def start(self) -> State: ...

    @abstractmethod
    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        """Predicts each row from its inputs and the rows before it. `steps` are the rows' places on the clock.

        A missing output is NaN. It is passed over, or the predictor's own mean takes its place.
        """

    def predicted(self, rows: np.ndarray, step: int) -> Predicted:
        """From a fresh start at the first row, which has this `step` on the clock."""
        return self.run(self.start(), rows, step + np.arange(len(rows)))[1]

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        """Likewise: y − ŷ as (draw, row, output). A kind may have a faster way to them."""
        predicted = self.predicted(rows, step)
        return predicted.outcomes - predicted.mean

    def weighted_errors(self, rows: np.ndarray, step: int, weights: np.ndarray) -> np.ndarray:
        """W (y − ŷ). A kind may spare itself the outputs that W leaves out."""
        errors = self.errors(rows, step)
        return errors * weights[0, 0] if weights.shape == (1, 1) else errors @ weights.T

    def paths(self, state: State, rows: np.ndarray, steps: np.ndarray, count: int, seed: int) -> Paths:
        """So many ways to fill in the outputs of these rows, which are NaN. The default is for a single predictor."""
        seeds = np.random.default_rng(seed).integers(2**62, size=(count, len(rows)))
        found = []
        for path in seeds:
            own = state
            for index, each in enumerate(path.tolist()):
                row, step = rows[index : index + 1].copy(), steps[index : index + 1]
                predicted = self.run(own, row, step)[1]
                drawn = predicted.drawn(each)[0, 0]
                row[0, -len(drawn) :] = drawn
                own = self.run(own, row, step)[0]
                found.append([drawn, predicted.mean[0, 0]])
        return Paths(*np.moveaxis(np.reshape(found, (count, len(rows), 2, -1)), 2, 0))

    def ahead(self, steps: int) -> "Predictors":
        """The same draws, as they predict each row from the outputs so many rows before it."""
        if steps != self.steps:
            raise InputError(
                f"These predictions are made {self.steps} step(s) ahead, and not {steps}. Leave steps and horizons out."
            )
        return self

    def drawing_ahead(self, steps: int) -> "Predictors":
        """Likewise, but with their own distribution, where `ahead` gives a closed form that has none."""
        return self.ahead(steps)

    @property
    def history(self) -> int | None:
        """The rows of past that give the errors exactly; None if they need every row since the start."""
        return None

    @property
    def counts_from_start(self) -> bool:
        """Whether they must be run from the record's first row, because they never forget it or count rows from it."""
        return False

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        """The rows after a start in which its own error shows beside `loss`, for channels of these `sizes`."""
        return 0

    def centred(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The rows less the level at which the predictors start."""
        return rows

    @property
    def average(self) -> "Predictors":
        """The one predictor that predicts the mean of the draws' predictions."""
        return self if self.shape == (1, 1) else Average(self.some(Average.MOST_DRAWS))

    @property
    def linear(self) -> "Predictors | None":
        """The same predictors as linear systems, if they are."""
        return None

    @property
    def at_mean(self) -> "Predictors | None":
        """The one predictor with the mean of the draws' parameters, if there is such a one."""
        return None

    def invariants(self) -> np.ndarray:
        """(chain, draw, number): what sets each draw apart whatever its coordinates, to judge chains by."""
        return np.zeros((*self.shape, 0))

    def thinned(self, step: int) -> Self:
        return self.select(np.s_[:, ::step])

    def some(self, count: int) -> Self:
        """About `count` of the draws, and at least one a chain."""
        return self.thinned(-(-int(np.prod(self.shape)) // count))

    def batch_size(self, affordable: int, rows: int) -> int:
        """How many draws to run at once on segments of so many rows, if memory allows so many of a linear system."""
        return max(1, affordable)

    def batch_places(self, size: int) -> list[DrawIndex]:
        """Of all draws in order, at most `size` at a time."""
        flat = np.arange(np.prod(self.shape))
        return [divmod(each[None], self.shape[1]) for each in np.split(flat, range(size, len(flat), size))]

    def batches(self, size: int) -> Iterator[Self]:
        """One by one, so that what each has computed is freed before the next."""
        return map(self.select, self.batch_places(size))


class Single(Predictors):
    """One predictor, and not a batch of draws."""

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, 1

    def select(self, index: DrawIndex) -> Self:
        return self


class OnHistory(Predictors):
    """Predictors that are given by their `errors` on a block of rows.

    Their state is as much of the past as they need.
    """

    @abstractmethod
    def errors(self, rows: np.ndarray, step: int) -> np.ndarray: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    def start(self) -> State:
        return {"rows": np.zeros((0, 0))}

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        whole = np.vstack([state["rows"].reshape(-1, rows.shape[1]), rows])
        known = len(whole) - len(rows)
        first = int(steps[0]) - known
        outputs = whole[:, -self.outputs :]
        for row in np.flatnonzero(np.isnan(outputs).any(axis=1)):
            is_missing = np.isnan(outputs[row])
            outputs[row, is_missing] = outputs[row - 1, is_missing] if row else 0  # any value that it could have
            outputs[row] -= is_missing * self.errors(whole[: row + 1], first)[:, -1].mean(axis=0)
        mean = (outputs - self.errors(whole, first))[:, known:]
        kept = whole if self.history is None else whole[max(len(whole) - self.history, 0) :]
        return {"rows": kept}, Predicted(mean, rows[:, -self.outputs :])


class Average(Single):
    """The mean of some draws' predictions."""

    MOST_DRAWS = 200
    _BATCH_VALUES = 2**21

    def __init__(self, draws: Predictors) -> None:
        self.draws = draws
        self.steps = draws.steps
        self.takes_gaps = draws.takes_gaps
        self.rows_to_start = draws.rows_to_start
        self._last: tuple[bytes, np.ndarray] = b"", np.zeros(0)  # the bounds ask for the same rows again and again

    def start(self) -> State:
        return self.draws.start()

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        state, predicted = self.draws.run(state, rows, steps)
        return state, Predicted(predicted.mean.mean(axis=0, keepdims=True), predicted.outcomes)

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        key = np.append(rows, step).tobytes()
        last = self._last
        if key != last[0]:
            batches = self.draws.batches(self.draws.batch_size(self._BATCH_VALUES // rows.size, len(rows)))
            total = sum(batch.errors(rows, step).sum(axis=0) for batch in batches)
            last = self._last = key, np.asarray(total)[None] / np.prod(self.draws.shape)
        return last[1]

    @property
    def history(self) -> int | None:
        return self.draws.history

    @property
    def counts_from_start(self) -> bool:
        return self.draws.counts_from_start

    @cached_property
    def linear(self) -> Predictors | None:
        return self.draws.linear and self.draws.linear.average

    def ahead(self, steps: int) -> Predictors:
        return self if steps == self.steps else Average(self.draws.ahead(steps))

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        return (self.linear or self.draws).settling(sizes, weights, loss)


class WithNoise(Predictors):
    """Point predictors, with Gaussian noise of one covariance. For an output that `is_whole`, it is rounded."""

    has_distribution = True

    def __init__(self, points: Predictors, covariance: np.ndarray, is_whole: np.ndarray | bool = False) -> None:
        self._points = points
        self._covariance = covariance
        self.support = Support(is_whole=is_whole)
        self.takes_gaps = points.takes_gaps

    shape = property(lambda self: self._points.shape)
    history = property(lambda self: self._points.history)

    def select(self, index: DrawIndex) -> Self:
        return type(self)(self._points.select(index), self._covariance, self.support.is_whole)

    def start(self) -> State:
        return self._points.start()

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        state, predicted = self._points.run(state, rows, steps)
        return state, Gaussian(predicted.mean, predicted.outcomes, self._covariance, self.support.is_whole)

    def predicted(self, rows: np.ndarray, step: int) -> Predicted:
        outcomes = rows[:, -len(self._covariance) :]
        return Gaussian(outcomes - self._points.errors(rows, step), outcomes, self._covariance, self.support.is_whole)


def over(
    predictors: Predictors, dataset: Dataset, spans: Sequence[Span], compute: Callable[[np.ndarray, int], np.ndarray]
) -> Iterator[np.ndarray]:
    """Pieces (draw, row, ...) on `spans` of what `compute(rows, step)` gives from a fresh start, as `errors` does.

    The predictors start afresh in each segment. Those that need all its rows are run over them once.
    """
    found, done = np.zeros(0), None
    for (segment, start, stop), picked in pieces_of(spans):
        if predictors.history is None:
            first, last = 0, len(dataset.segments[segment])
        else:
            first, last = max(0, start - predictors.history), stop
        if done != (segment, first, last):
            rows = (
                dataset.with_gaps(segment, first, last)
                if predictors.takes_gaps
                else dataset.segments[segment][first:last]
            )
            found, done = compute(rows, dataset.place(segment).step + first), (segment, first, last)
        yield found[:, start - first : stop - first][:, picked]


def errors_over(
    predictors: Predictors, dataset: Dataset, spans: Sequence[Span], weights: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Pieces (draw, row, output) of the errors on `spans`."""
    if weights is None:
        return over(predictors, dataset, spans, predictors.errors)
    return over(predictors, dataset, spans, lambda rows, step: predictors.weighted_errors(rows, step, weights))


def squared(errors: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """‖W e‖² over the last axis."""
    weighted = errors if weights is None else errors @ weights.T
    return np.einsum("...e,...e->...", weighted, weighted)


def running_totals(pieces: Iterator[np.ndarray], marks: np.ndarray) -> np.ndarray:
    """For pieces (draw, row), the sum of each draw's first `marks[i]` values. The marks ascend, from 0 or more."""
    found: list[np.ndarray] = []
    seen = 0
    total = np.zeros((1, 1))
    for piece in pieces:
        running = total + np.cumsum(np.pad(piece, ((0, 0), (1, 0))), axis=1)
        wanted = marks[(marks > seen if found else marks >= 0) & (marks <= seen + piece.shape[1])]
        found.append(running[:, wanted - seen])
        seen = seen + piece.shape[1]
        total = running[:, -1:]
    return np.concatenate(found, axis=1)
