"""One pass over the record with one predictor, keeping summaries whose size does not grow with it."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from paclti.core.predictors import Predictors, errors_over
from paclti.data.record import Record, Span, count_rows, pieces_of, with_history

_BLOCKS = 512  # so that what is kept does not grow with the record
_FEWEST_BLOCKS = 48  # the checks compare at least 12 groups of 4
_RECENT_ROWS = 20000  # kept one by one; on so many, any correlation that matters shows


def batch_means(series: np.ndarray, count: int) -> np.ndarray:
    """Of `count` batches along the first axis, whose lengths differ by at most one."""
    return np.array([batch.mean(axis=0) for batch in np.array_split(series, count)])


class RunningBatchMeans:
    """The same for a table of `rows` rows that comes a piece at a time."""

    def __init__(self, rows: int, count: int, width: int) -> None:
        self._rows = rows
        self._seen = 0
        self._sums = np.zeros((count, width))
        self.counts = np.zeros(count)

    def add(self, values: np.ndarray) -> None:
        count = len(self.counts)
        batch = (self._seen + np.arange(len(values))) * count // self._rows
        self._sums += np.stack([np.bincount(batch, column, count) for column in values.T], axis=1)
        self.counts += np.bincount(batch, minlength=count)
        self._seen += len(values)

    @property
    def means(self) -> np.ndarray:
        return self._sums / self.counts[:, None]


class Scores(NamedTuple):
    """On the scored rows."""

    covariance: np.ndarray  # the mean of e eᵀ, unweighted
    long_run_variance: float  # of ‖W e‖², by batch means

    def loss(self, weights: np.ndarray) -> float:
        return float(np.trace(weights @ self.covariance @ weights.T))


class Residuals(NamedTuple):
    """On all rows but those where the predictor is still settling."""

    spans: list[Span]
    levels: np.ndarray  # (block, channel): block means of z
    biases: np.ndarray  # (block, error): block means of W e
    powers: np.ndarray  # (block,): block means of ‖W e‖²
    signals: np.ndarray  # the most recent rows of z
    errors: np.ndarray  # and of e
    first_comparable: int  # the block from which errors may be compared with each other
    settling: int  # the rows after a start in which the predictor's own start-up error shows

    @property
    def rows(self) -> int:
        return count_rows(self.spans)


def score(record: Record, predictor: Predictors, weights: np.ndarray) -> Scores:
    rows = count_rows(record.split.scored)
    outputs = record.n_outputs
    batches = RunningBatchMeans(rows, math.isqrt(rows), 1)
    covariance = np.zeros((outputs, outputs))
    for (errors,) in errors_over(predictor, record.origin.dataset, record.split.scored):
        covariance += errors.T @ errors / rows
        batches.add(np.sum((errors @ weights.T) ** 2, axis=1, keepdims=True))
    return Scores(covariance, float(batches.means.var(ddof=1) * batches.counts.mean()))


def persistence_loss(record: Record, weights: np.ndarray) -> float:
    """Of "same as the last value", on the scored rows."""
    changes = (np.diff(z[:, record.n_inputs :], axis=0) for z in record.as_recorded().chunks(record.split.scored, 1))
    return float(sum(np.sum((each @ weights.T) ** 2) for each in changes) / count_rows(record.split.scored))


def settled_residuals(
    record: Record, predictor: Predictors, weights: np.ndarray, loss: float, parameters: int
) -> Residuals:
    """A start-up error is no fault of the data, so the rows that it shows in are left out.

    With many `parameters` for each output, the prior rows' errors are much smaller than any others.
    """
    sizes = np.sqrt(np.diag(record.dataset.moments[1]))
    settling = predictor.settling(sizes, weights, loss)
    spans = with_history(record.whole, min(settling, max(map(len, record.dataset.segments)) // 2))
    rows = count_rows(spans)
    blocks = RunningBatchMeans(rows, min(rows, _BLOCKS), record.n_channels + len(weights) + 1)
    recent: deque[np.ndarray] = deque()
    held = 0
    plain = record.in_user_units().undelayed()
    for (span, picked), (errors,) in zip(
        pieces_of(spans), errors_over(predictor, record.origin.dataset, spans), strict=True
    ):
        signals = plain.window(*span)[picked]
        weighted = errors @ weights.T
        blocks.add(np.column_stack([signals, weighted, np.sum(weighted**2, axis=1)]))
        recent.append(np.hstack([signals, errors]))
        held += len(errors)
        while held - len(recent[0]) >= _RECENT_ROWS:
            held -= len(recent.popleft())
    signals, errors = np.split(np.concatenate(recent)[-_RECENT_ROWS:], [record.n_channels], axis=1)
    levels, biases = np.split(blocks.means[:, :-1], [record.n_channels], axis=1)
    scored_blocks = min(len(levels), len(levels) * count_rows(record.split.scored) // rows)
    is_flattered = 10 * parameters > record.split.prior_rows and scored_blocks >= _FEWEST_BLOCKS
    first = len(levels) - scored_blocks if is_flattered else 0
    return Residuals(spans, levels, biases, blocks.means[:, -1], signals, errors, first, settling)
