"""What the record's own errors say for using the predictor: how wide its bands must be, and how to watch it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.signal import fftconvolve
from scipy.stats import rankdata

from paclti.checks.case import Case
from paclti.checks.series_tests import ljung_box
from paclti.divergence.chains import effective_size
from paclti.evidence.predictors import Predictors
from paclti.results.findings import CLUSTERS_IN_A_STRETCH, Deployment, Widening
from paclti.systems.forecast import noise_variance
from paclti.systems.horizon import carried_forward
from paclti.systems.lti import delayed
from paclti.systems.predictor import complement

_LONGEST_MEASURED = 512
_START_UP_SAMPLES = 300
_LONGEST_STRETCH = 2000


def deployment(case: Case, ahead: Mapping[int, Case]) -> Deployment:
    difference = case.problem.settings.difference
    return Deployment(
        preprocessing=replace(case.problem.preprocessing, was_fitted=case.draws.loss.size > 1),
        widening=_widening(case.draws, case.residuals.errors, difference),
        monitor_rows=_monitor_rows(case),
        settling=case.residuals.settling + difference,
        monitor_rows_ahead={str(steps): _monitor_rows(each) for steps, each in ahead.items()},
        start_up=_start_up(case).tolist(),
    )


def _monitor_rows(case: Case) -> int:
    return monitor_rows(np.sum((case.residuals.errors @ case.weights.T) ** 2, axis=1))


def _start_up(case: Case) -> np.ndarray:
    """(row, output): the RMS of what the rows before a start would have added to each prediction after it."""
    record = case.record
    signals = case.residuals.signals
    head = delayed(case.draws.averaged, record.delays)[: min(case.residuals.settling + 1, len(signals) // 2)]
    if len(head) < 2:
        return np.zeros((0, record.n_outputs))
    ends = np.linspace(len(head), len(signals) - 1, _START_UP_SAMPLES).astype(int)
    parts = np.einsum("koc,skc->sko", head, signals[ends[:, None] - np.arange(len(head))])
    unseen = np.sqrt(np.mean(np.cumsum(parts[:, :0:-1], axis=1) ** 2, axis=0))[::-1]
    # The first differences after a start are unknown too.
    return np.vstack([np.repeat(unseen[:1], case.problem.settings.difference, axis=0), unseen])


def _widening(draws: Predictors, errors: np.ndarray, difference: int) -> Widening:
    """Errors that are not white add up faster than the model says."""
    longest = int(np.clip(len(errors) // 4, 1, _LONGEST_MEASURED))
    horizons = [2**power for power in range(longest.bit_length())]
    with np.errstate(over="ignore", invalid="ignore"):  # the implied plant may be unstable
        carried = carried_forward(complement(draws.averaged), horizons[-1], difference)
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
