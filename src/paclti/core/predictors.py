"""Draws of a causal predictor, and the one loop that runs them over rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from paclti.common.errors import InputError
from paclti.data.dataset import Dataset
from paclti.data.record import Span, pieces_of

DrawIndex = tuple[slice | np.ndarray, slice | np.ndarray]  # of (chain, draw)


class Predictors(ABC):
    """A batch (chain, draw) of predictors. Rows are (inputs, outputs) as the user recorded them.

    A new kind needs `shape`, `select` and `errors`. All else has a default that works for any predictor.
    """

    steps: int = 1  # how far ahead they predict

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def select(self, index: DrawIndex) -> Self:
        """Some of the draws, still as (chain, draw)."""

    @abstractmethod
    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        """y − ŷ as (draw, row, output), from a fresh start at the first row, which has this `step` on the clock."""

    def weighted_errors(self, rows: np.ndarray, step: int, weights: np.ndarray) -> np.ndarray:
        """W (y − ŷ). A kind may spare itself the outputs that W leaves out."""
        errors = self.errors(rows, step)
        return errors * weights[0, 0] if weights.shape == (1, 1) else errors @ weights.T

    @property
    def history(self) -> int | None:
        """The rows of past that give the errors exactly; None if they need every row since the start."""
        return None

    @property
    def memory(self) -> int | None:
        """The rows of past that a monitor must keep; None if it must keep them all."""
        return self.history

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

    def ahead(self, steps: int) -> "Predictors":
        if steps > 1:
            raise InputError(
                "This model is not linear, so its errors further ahead do not follow from those one step ahead. Leave "
                "out horizons and steps, or write a model that predicts so far ahead."
            )
        return self

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        """The rows after a start in which its own error shows beside `loss`, for channels of these `sizes`."""
        return 0

    def centred(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """As `last_error` takes them."""
        return rows

    def last_error(self, window: np.ndarray) -> np.ndarray:
        """One predictor's error on the last of `memory` + 1 centred rows."""
        return self.errors(window, 0)[0, -1]

    def sensitivity(self, channels: int, outputs: int) -> np.ndarray:
        """(lag, output, channel): at most how far a wrong value moves a prediction so many rows later."""
        unknown = 1e6  # so a row that follows a guess closely counts for nothing
        return np.full((2 + self.settling(np.ones(channels), np.eye(outputs), 1.0), outputs, channels), unknown)

    def thinned(self, step: int) -> Self:
        return self.select(np.s_[:, ::step])

    def some(self, count: int) -> Self:
        """About `count` of the draws, and at least one a chain."""
        return self.thinned(-(-int(np.prod(self.shape)) // count))

    def batch_places(self, size: int) -> list[DrawIndex]:
        """Of all draws in order, at most `size` at a time."""
        flat = np.arange(np.prod(self.shape))
        return [divmod(each[None], self.shape[1]) for each in np.split(flat, range(size, len(flat), size))]

    def batches(self, size: int) -> Iterator[Self]:
        """One by one, so that what each has computed is freed before the next."""
        return map(self.select, self.batch_places(size))


class Average(Predictors):
    """The mean of some draws' predictions."""

    MOST_DRAWS = 200
    _BATCH_VALUES = 2**21

    def __init__(self, draws: Predictors) -> None:
        self.draws = draws
        self.steps = draws.steps
        self._last: tuple[bytes, np.ndarray] = b"", np.zeros(0)  # the bounds ask for the same rows again and again

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, 1

    def select(self, index: DrawIndex) -> Self:
        return self

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        key = np.append(rows, step).tobytes()
        last = self._last
        if key != last[0]:
            batches = self.draws.batches(max(1, self._BATCH_VALUES // rows.size))
            total = sum(batch.errors(rows, step).sum(axis=0) for batch in batches)
            last = self._last = key, np.asarray(total)[None] / np.prod(self.draws.shape)
        return last[1]

    @property
    def history(self) -> int | None:
        return self.draws.history

    @property
    def memory(self) -> int | None:
        return self.draws.memory

    @cached_property
    def linear(self) -> Predictors | None:
        return self.draws.linear and self.draws.linear.average

    def ahead(self, steps: int) -> Predictors:
        return Average(self.draws.ahead(steps))

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        return (self.linear or self.draws).settling(sizes, weights, loss)


def errors_over(
    predictors: Predictors, dataset: Dataset, spans: Sequence[Span], weights: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Pieces (draw, row, output) of the errors on `spans`. The predictors start afresh in each segment."""
    for (segment, start, stop), picked in pieces_of(spans):
        first = 0 if predictors.history is None else max(0, start - predictors.history)
        rows, step = dataset.segments[segment][first:stop], dataset.place(segment).step + first
        errors = predictors.errors(rows, step) if weights is None else predictors.weighted_errors(rows, step, weights)
        yield errors[:, start - first :][:, picked]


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
