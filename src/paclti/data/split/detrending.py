"""Seasonal means and drift, from the prior rows, and the dataset that is left once they are off."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paclti.assumptions import clear
from paclti.data.split.record import Span, count_rows
from paclti.data.tables.dataset import CHUNK_ROWS, Dataset, Rows
from paclti.errors import InputError
from paclti.systems.trend import Trend

_FEWEST_PERIODS = 2
_WIPED_OUT = 1e-3  # of an input's variance: so little is left of it once its seasonal means are off


class _Detrended:
    """A segment less its trend, with the outputs differenced. They are taken to have stood still before."""

    def __init__(self, source: Rows, first_step: int, trend: Trend, inputs: int) -> None:
        self._source = source
        self._first_step = first_step
        self._trend = trend
        self._inputs = inputs

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = range(len(self))[rows]
        difference = self._trend.difference
        if not wanted:
            return self._source[0:0]
        first = max(wanted.start - difference, 0)
        z = self._source[first : wanted.stop] - self._trend.at(self._first_step + np.arange(first, wanted.stop))
        z = np.pad(z, ((difference - (wanted.start - first), 0), (0, 0)), mode="edge")
        return np.hstack([z[difference:, : self._inputs], np.diff(z[:, self._inputs :], difference, axis=0)])


def detrended(dataset: Dataset, trend: Trend) -> Dataset:
    if trend.is_flat and not trend.difference:
        return dataset
    segments = (
        _Detrended(rows, dataset.place(index).step, trend, len(dataset.inputs))
        for index, rows in enumerate(dataset.segments)
    )
    return replace(dataset, segments=tuple(segments))


def learn_trend(dataset: Dataset, spans: Sequence[Span], difference: int, periods: Sequence[int]) -> Trend:
    """Inputs lose their seasonal means too, or their effect would be taken off the outputs twice."""
    trend = replace(Trend.none(len(dataset.names)), difference=difference)
    inputs = len(dataset.inputs)
    for period in sorted(periods):
        means = _phase_means(detrended(dataset, trend), spans, period)
        _require_inputs_left(detrended(dataset, trend), spans, means)
        for _ in range(difference):
            means[:, inputs:] = np.cumsum(means - means.mean(axis=0), axis=0)[:, inputs:]
        trend = replace(trend, seasons=[*trend.seasons, (means - means.mean(axis=0)).tolist()])
    if not difference:
        return trend
    rows = count_rows(spans)
    sums = [(z.sum(axis=0), (z**2).sum(axis=0)) for _, z in _pieces(detrended(dataset, trend), spans)]
    mean, square = np.sum(sums, axis=0) / rows
    is_clear = rows * mean**2 > clear(2 * len(mean)) ** 2 * (square - mean**2)
    is_output = np.arange(len(mean)) >= inputs
    return replace(trend, drift=np.where(is_clear & is_output, mean, 0).tolist())


def _require_inputs_left(dataset: Dataset, spans: Sequence[Span], means: np.ndarray) -> None:
    deseasoned = (z - means[steps % len(means)] for steps, z in _pieces(dataset, spans))
    left = np.sum([np.sum(each**2, axis=0) for each in deseasoned], axis=0)
    for name, rest, seasonal in zip(dataset.inputs, left / count_rows(spans), means.var(axis=0), strict=False):
        if rest < _WIPED_OUT * seasonal:
            raise InputError(
                f"The input {name!r} repeats with the season of {len(means)} rows, so its effect cannot be told from "
                "the season's own. Leave that season out, and the input will explain it; or leave the input out."
            )


def _pieces(dataset: Dataset, spans: Sequence[Span]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for segment, first, last in spans:
        for start in range(first, last, CHUNK_ROWS):
            stop = min(start + CHUNK_ROWS, last)
            yield dataset.place(segment).step + np.arange(start, stop), dataset.segments[segment][start:stop]


def _phase_means(dataset: Dataset, spans: Sequence[Span], period: int) -> np.ndarray:
    refusal = InputError(
        f"A season of {period} rows is too long: its means come from the {count_rows(spans):,} prior rows, which must "
        f"hold each of its rows at least {_FEWEST_PERIODS} times. Raise prior_fraction, or leave that season out."
    )
    if count_rows(spans) < _FEWEST_PERIODS * period:
        raise refusal
    sums = np.zeros((period, len(dataset.names)))
    counts = np.zeros((period, 1))
    for steps, z in _pieces(dataset, spans):
        np.add.at(sums, steps % period, z)
        np.add.at(counts, steps % period, 1)
    if counts.min() < _FEWEST_PERIODS:
        raise refusal
    return sums / counts
