"""Seasonal means and drift, from the prior rows, and the dataset that is left once they are off."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paclti.common.assumptions import clear
from paclti.common.errors import InputError
from paclti.common.settings import Settings
from paclti.data.clock import DAY, MONTH
from paclti.data.dataset import Dataset
from paclti.data.record import Span, count_rows, last_rows
from paclti.data.regression import with_lags
from paclti.data.rows import CHUNK_ROWS, Rows
from paclti.data.trend import LocalTime, Trend

_FEWEST_PERIODS = 2  # with one, a season's means would be the rows themselves
_DRIFT_ROWS = 10**6  # the last ones, to bound the memory
_DRIFT_LAGS = 20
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


def local_time(dataset: Dataset, periods: Sequence[int]) -> LocalTime | None:
    """If some seasons are whole days, in a zone whose clocks change, so that they could follow either clock."""
    clock = dataset.clock
    if not (clock and clock.zone) or clock.by_wall or clock.slots:
        return None
    daily = tuple(period for period in periods if round(period * clock.step) % DAY == 0)
    local = LocalTime(clock.origin, clock.step, clock.zone, daily)
    return local if daily and np.ptp(local.shift(np.arange(12) * MONTH // clock.step)) else None


def holds_a_change_of_clock(local: LocalTime, dataset: Dataset, spans: Sequence[Span]) -> bool:
    """With a day's rows or more on either side."""
    shifts = np.concatenate([local.shift(steps) for steps, _ in _pieces(dataset, spans)])
    return bool(min(np.sum(shifts == shifts.min()), np.sum(shifts != shifts.min())) * local.step >= DAY)


def learn_trend(dataset: Dataset, spans: Sequence[Span], settings: Settings) -> Trend:
    """By the clock that the user names, or else by the one that leaves less of these rows unexplained."""
    periods = settings.seasons or ()
    local = local_time(dataset, periods)
    if settings.season_clock == "local" and periods and not (dataset.clock and dataset.clock.dated):
        raise InputError("season_clock='local' needs dates with a time zone. Give those, or leave season_clock out.")
    clocks = [local if settings.season_clock == "local" else None]
    if local and settings.season_clock == "auto" and holds_a_change_of_clock(local, dataset, spans):
        clocks.append(local)
    trends = [_learned(dataset, spans, settings.difference, periods, each) for each in clocks]

    def unexplained(trend: Trend) -> float:
        left = np.vstack([z[:, len(dataset.inputs) :] for _, z in _pieces(detrended(dataset, trend), spans)])
        return float(np.log(left.var(axis=0)).sum())

    return min(trends, key=unexplained) if len(trends) > 1 else trends[0]


def _learned(
    dataset: Dataset, spans: Sequence[Span], difference: int, periods: Sequence[int], local: LocalTime | None
) -> Trend:
    """Inputs lose their seasonal means too, or their effect would be taken off the outputs twice."""
    trend = replace(Trend.none(len(dataset.names)), difference=difference, local=local)
    inputs = len(dataset.inputs)
    for period in sorted(periods):
        means = _phase_means(detrended(dataset, trend), spans, period, trend)
        _require_inputs_left(detrended(dataset, trend), spans, means, trend)
        for _ in range(difference):
            means[:, inputs:] = np.cumsum(means - means.mean(axis=0), axis=0)[:, inputs:]
        trend = replace(trend, seasons=[*trend.seasons, (means - means.mean(axis=0)).tolist()])
    if not difference:
        return trend
    changes = np.vstack([z[:, inputs:] for _, z in _pieces(detrended(dataset, trend), last_rows(spans, _DRIFT_ROWS))])
    return replace(trend, drift=[0.0] * inputs + [_clear_drift(each, changes.shape[1]) for each in changes.T])


def _clear_drift(changes: np.ndarray, outputs: int) -> float:
    """Their mean, if it is clearly not 0. An autoregression allows for noise that the next change takes back."""
    lagged = with_lags(changes[:, None], min(_DRIFT_LAGS, len(changes) // 10))
    design = np.column_stack([np.ones(len(lagged)), lagged[:, 1:] - changes.mean()])
    coefficients = np.linalg.lstsq(design, lagged[:, 0])[0]
    returning = 1 - coefficients[1:].sum()
    error = np.std(lagged[:, 0] - design @ coefficients, ddof=design.shape[1]) / math.sqrt(len(changes))
    if not returning * abs(changes.mean()) > clear(2 * outputs) * error:
        return 0.0
    return float(changes.mean() + (coefficients[0] - changes.mean()) / max(returning, 1))


def _require_inputs_left(dataset: Dataset, spans: Sequence[Span], means: np.ndarray, trend: Trend) -> None:
    deseasoned = (z - means[trend.phases(steps, len(means))] for steps, z in _pieces(dataset, spans))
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


def _phase_means(dataset: Dataset, spans: Sequence[Span], period: int, trend: Trend) -> np.ndarray:
    refusal = InputError(
        f"A season of {period} rows is too long: its means come from the {count_rows(spans):,} prior rows, which must "
        f"hold each of its rows at least {_FEWEST_PERIODS} times. Raise prior_fraction, or leave that season out."
    )
    if count_rows(spans) < _FEWEST_PERIODS * period:
        raise refusal
    sums = np.zeros((period, len(dataset.names)))
    counts = np.zeros((period, 1))
    for steps, z in _pieces(dataset, spans):
        np.add.at(sums, trend.phases(steps, period), z)
        np.add.at(counts, trend.phases(steps, period), 1)
    if counts.min() < _FEWEST_PERIODS:
        raise refusal
    return sums / counts
