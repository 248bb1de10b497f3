"""What the record's own errors say for using the predictor: how wide its bands must be, and how to watch it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.signal import fftconvolve
from scipy.stats import rankdata

from paclti.certificate.bands import LEVELS, ErrorShape
from paclti.certificate.deployment import CLUSTERS_IN_A_STRETCH, Deployment, Widening
from paclti.checks.case import Case
from paclti.checks.series_tests import ljung_box
from paclti.data.dataset import Dataset
from paclti.data.record import last_rows
from paclti.data.rows import CHUNK_ROWS
from paclti.inference.diagnostics import effective_size
from paclti.linear.filters import Linear, linear_form
from paclti.linear.forecast import carried_forward, noise_variance
from paclti.linear.lti import delayed
from paclti.linear.predictor import complement

_LONGEST_MEASURED = 512  # steps ahead; further ones keep that widening
_START_UP_SAMPLES = 300  # places in the record, which give an RMS to about 4%
_LONGEST_STRETCH = 2000  # rows; a longer one would make the alarm too late to be of use


def deployment(case: Case, ahead: Mapping[int, Case]) -> Deployment:
    dataset = case.record.origin.dataset
    average = case.draws.average
    preprocessing = case.record.preprocessing(case.problem.settings)
    for_any = Deployment(
        preprocessing=replace(
            preprocessing,
            was_fitted=case.draws.loss.size > 1,
            counts_from_start=average.memory is None and not average.linear,
        ),
        widening=Widening([1], [[1.0] * case.record.n_outputs]),
        monitor_rows=_monitor_rows(case),
        settling=case.residuals.settling + case.problem.settings.difference,
        monitor_rows_ahead={str(steps): _monitor_rows(each) for steps, each in ahead.items()},
        shape=_error_shape(case),
        channel_sizes=np.sqrt(np.diag(dataset.moments[1])).tolist(),
        longest_still=_longest_still(dataset),
        longest_gap=_longest_gap(dataset),
    )
    return _for_forecasts(for_any, case, linear_form(average)) if average.linear else for_any


def _for_forecasts(one_step: Deployment, case: Case, linear: Linear) -> Deployment:
    widening = _widening(linear, case.residuals.errors, case.problem.settings.difference)
    return replace(one_step, widening=widening, start_up=_start_up(case, linear).tolist())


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
    means = (np.stack([np.bincount(phases, each, period) for each in squares.T], axis=1) / counts).clip(1e-6)
    by_chance = np.var(squares / means[phases], axis=0) / counts.mean()
    logs = np.log(means) - np.log(means).mean(axis=0)
    factors = np.exp(logs * (1 - by_chance / logs.var(axis=0).clip(1e-300)).clip(0))
    return factors / factors[phases].mean(axis=0)


def _longest_still(dataset: Dataset) -> list[int]:
    longest = np.ones(len(dataset.outputs), int)
    for experiment in dataset.experiments:
        for start in range(0, len(experiment.rows), CHUNK_ROWS):
            for index, column in enumerate(experiment.rows[start : start + CHUNK_ROWS][:, len(dataset.inputs) :].T):
                measured = column[~np.isnan(column)]
                moves = np.flatnonzero(np.diff(measured, prepend=np.nan, append=np.nan) != 0)
                longest[index] = np.diff(moves).max(initial=longest[index])
    return longest.tolist()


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


def _start_up(case: Case, linear: Linear) -> np.ndarray:
    """(row, output): the RMS of what the rows before a start would have added to each prediction after it."""
    record = case.record
    signals = case.residuals.signals
    head = delayed(complement(linear.error_filter.head[0]), record.delays)[
        : min(case.residuals.settling + 1, len(signals) // 2)
    ]
    if len(head) < 2:
        return np.zeros((0, record.n_outputs))
    ends = np.linspace(len(head), len(signals) - 1, _START_UP_SAMPLES).astype(int)
    parts = np.einsum("koc,skc->sko", head, signals[ends[:, None] - np.arange(len(head))])
    unseen = np.sqrt(np.mean(np.cumsum(parts[:, :0:-1], axis=1) ** 2, axis=0))[::-1]
    # The first differences after a start are unknown too.
    return np.vstack([np.repeat(unseen[:1], case.problem.settings.difference, axis=0), unseen])


def _widening(linear: Linear, errors: np.ndarray, difference: int) -> Widening:
    """Errors that are not white add up faster than the model says."""
    longest = int(np.clip(len(errors) // 4, 1, _LONGEST_MEASURED))
    horizons = [2**power for power in range(longest.bit_length())]
    with np.errstate(over="ignore", invalid="ignore"):  # the implied plant may be unstable
        carried = carried_forward(linear.error_filter.head[0], horizons[-1], difference)
        implied = noise_variance(carried, errors.T @ errors / len(errors))
        measured = [
            np.mean(fftconvolve(errors[:, None], carried[:steps], "valid", axes=0).sum(axis=-1) ** 2, axis=0)
            for steps in horizons
        ]
        factors = np.nan_to_num(measured / implied[np.array(horizons) - 1], nan=1.0, posinf=1.0)
    return Widening(horizons, np.maximum(factors, 1).tolist())


def monitor_rows(squared_errors: np.ndarray) -> int:
    """The rows over which the monitor averages: one, or enough to outlast the clusters of large errors."""
    if len(squared_errors) < 40 or ljung_box(rankdata(squared_errors), 10) > 0.05:
        return 1
    cluster = len(squared_errors) / effective_size(squared_errors[None], "mean")
    return int(np.clip(CLUSTERS_IN_A_STRETCH * (cluster - 1), 1, _LONGEST_STRETCH))
