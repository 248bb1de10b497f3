"""What the record's own errors say for using the predictor: how wide its bands must be, and how to watch it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.stats import rankdata

from paclti.checks.case import Case
from paclti.checks.series_tests import ljung_box
from paclti.core.deployment import CLUSTERS_IN_A_STRETCH, LEVELS, Deployment, Edge, ErrorShape, Widening
from paclti.core.problem import Problem
from paclti.data.dataset import Dataset
from paclti.data.record import LONGEST_AUTO_WASHOUT, last_rows
from paclti.data.rows import CHUNK_ROWS
from paclti.inference.diagnostics import effective_size
from paclti.service.service import Service

_LONGEST_STRETCH = 2000  # rows; a longer one would make the alarm too late to be of use


# Judgements, each about what a record must show for a rule to apply to it.
_LEAST_VARIANCE = 0.01  # of the errors' mean one, at any phase of a season
_OFTEN = 0.05  # of the rows, on an edge. It is one tail of the usual band
_FEWEST_TOUCHES = 10
_LIVELY = 0.25  # of the rows, in which an input moves if it is measured, and not set and held
_MOST_LAST_ROWS = 2000


def deployment(case: Case, ahead: Mapping[int, Case]) -> Deployment:
    dataset = case.record.origin.dataset
    average = case.draws.average
    inputs = case.record.n_inputs
    preprocessing = case.record.preprocessing(case.problem.settings)
    still, moves = _stillness(dataset)
    least, most = dataset.ranges[inputs:].T
    unit = math.sqrt(case.draws.scores.covariance[0, 0])
    horizons = sorted({1, *ahead})
    growth = [[ahead[each].loss / case.loss if each > 1 else 1.0] * case.record.n_outputs for each in horizons]
    for_any = Deployment(
        preprocessing=replace(
            preprocessing,
            landmarks=preprocessing.landmarks.with_samples(dataset, unit),
            was_fitted=case.draws.loss.size > 1,
            counts_from_start=average.counts_from_start,
            reads_outputs=preprocessing.reads_outputs and not average.takes_gaps,
        ),
        widening=Widening(horizons, growth),
        monitor_rows=_monitor_rows(case),
        settling=case.residuals.settling + case.problem.settings.difference,
        monitor_rows_ahead={str(steps): _monitor_rows(each) for steps, each in ahead.items()},
        shape=_error_shape(case),
        channel_sizes=np.sqrt(np.diag(dataset.moments[1])).tolist(),
        longest_still=still[inputs:].tolist(),
        longest_gap=_longest_gap(dataset),
        inputs_still=(still * (moves > _LIVELY * dataset.rows))[:inputs].tolist(),
        rows_to_start=average.rows_to_start,
        edges=list(_edges(case, least, most)),
    )
    if not case.matrices:
        return for_any
    carrying = case.matrices.carrying(case.problem, average, case.residuals)
    return replace(for_any, widening=carrying.widening, start_up=carrying.start_up.tolist())


def in_service(case: Case, deployment: Deployment) -> Service:
    settings = case.problem.settings
    draws = case.draws.predictors
    systems = case.matrices.as_stored(draws) if case.matrices else None
    return Service.of(draws, systems, case.matrices, case.draws.scores.covariance, deployment, settings)


def last_rows_group(problem: Problem, deployment: Deployment) -> xr.Dataset:
    """The end of the record, from which a monitor goes on if its first rows follow it."""
    dataset = problem.dataset
    last = len(dataset.segments) - 1
    length = len(dataset.segments[last])
    washout = max(
        LONGEST_AUTO_WASHOUT if isinstance(problem.settings.washout, str) else problem.settings.washout,
        deployment.preprocessing.unsettled_rows,
    )
    wanted = max(washout, deployment.settling + max(problem.settings.horizons or [1]))
    if deployment.preprocessing.counts_from_start:
        wanted = length if length <= _MOST_LAST_ROWS and not last else 0
    first = length - min(wanted, length, _MOST_LAST_ROWS)
    steps = dataset.place(last).step + np.arange(first, length)
    return xr.Dataset({"rows": (("step", "channel"), dataset.with_gaps(last, first, length))}, {"step": steps})


def _edges(case: Case, least: np.ndarray, most: np.ndarray) -> Iterator[Edge]:
    spans = last_rows(case.residuals.spans, len(case.residuals.errors))
    segments = case.record.origin.dataset.segments
    outputs = np.vstack([segments[segment][start:stop] for segment, start, stop in spans])[:, case.record.n_inputs :]
    for output, (own, errors) in enumerate(zip(outputs.T, case.residuals.errors.T, strict=True)):
        for value, side in ((least[output], 1), (most[output], -1)):
            distances = side * (own - errors - value)
            touches = (own == value)[np.argsort(distances)]
            # Beyond the peak of this sum, the rows lie on the edge less often than `_OFTEN`.
            excess = np.cumsum(touches - _OFTEN)
            if touches[: (peak := int(excess.argmax())) + 1].sum() >= _FEWEST_TOUCHES:
                is_everywhere = not (touches[peak:].size - 1) * _OFTEN > 1
                yield Edge(output, float(value), side > 0, np.inf if is_everywhere else float(np.sort(distances)[peak]))


def _error_shape(case: Case) -> ErrorShape:
    residuals = case.residuals
    origin = case.record.origin
    spans = last_rows(residuals.spans, len(residuals.errors))
    steps = np.concatenate(
        [origin.dataset.place(span.segment).step + np.arange(span.start, span.stop) for span in spans]
    )
    squares = residuals.errors**2
    by_phase = []
    for period in origin.trend.periods:
        phases = origin.trend.phases(steps, period)
        factors = _variance_by_phase(squares / squares.mean(axis=0), phases, period)
        by_phase.append(np.sqrt(factors).tolist())
        squares = squares / factors[phases]
    return ErrorShape(np.quantile(np.sqrt(squares / squares.mean(axis=0)), LEVELS, axis=0).tolist(), by_phase)


def _variance_by_phase(squares: np.ndarray, phases: np.ndarray, period: int) -> np.ndarray:
    """(phase, output), with a mean of 1. They are pulled together as far as chance explains them (James–Stein)."""
    counts = np.bincount(phases, minlength=period).clip(1)[:, None]
    means = (np.stack([np.bincount(phases, each, period) for each in squares.T], axis=1) / counts).clip(_LEAST_VARIANCE)
    by_chance = np.var(squares / means[phases], axis=0) / counts.mean()
    logs = np.log(means) - np.log(means).mean(axis=0)
    factors = np.exp(logs * (1 - by_chance / logs.var(axis=0).clip(1e-300)).clip(0))
    return factors / factors[phases].mean(axis=0)


def _stillness(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the most equal readings in a row, and how often it moves."""
    longest, count = np.ones((2, len(dataset.names)), int)
    for experiment in dataset.experiments:
        for start in range(0, len(experiment.rows), CHUNK_ROWS):
            for index, column in enumerate(experiment.rows[start : start + CHUNK_ROWS].T):
                measured = column[~np.isnan(column)]
                moves = np.flatnonzero(np.diff(measured, prepend=np.nan, append=np.nan) != 0)
                longest[index] = np.diff(moves).max(initial=longest[index])
                count[index] += len(moves)
    return longest, count


def _longest_gap(dataset: Dataset) -> int:
    """Between segments of one experiment, or between a slow sensor's samples."""
    gaps = [int(np.diff(own).max(initial=1)) - 1 for own in dataset.measured or ()]
    for index, segment in enumerate(dataset.segments[:-1]):
        place, following = dataset.place(index), dataset.place(index + 1)
        if place.experiment == following.experiment:
            gaps.append(following.step - place.step - len(segment))
    return max(gaps, default=0)


def _monitor_rows(case: Case) -> int:
    return monitor_rows(np.sum((case.residuals.errors @ case.weights.T) ** 2, axis=1))


def monitor_rows(squared_errors: np.ndarray) -> int:
    """The rows over which the monitor averages: one, or enough to outlast the clusters of large errors."""
    if len(squared_errors) < 40 or ljung_box(rankdata(squared_errors), 10) > 0.05:
        return 1
    cluster = len(squared_errors) / effective_size(squared_errors[None], "mean")
    return int(np.clip(CLUSTERS_IN_A_STRETCH * (cluster - 1), 1, _LONGEST_STRETCH))
