"""What the record's own errors say for using the predictor: how wide its bands must be, and how to watch it."""

import math

import numpy as np
from scipy.signal import fftconvolve
from scipy.stats import rankdata

from paclti.checks.series_tests import ljung_box
from paclti.data.residuals import Residuals
from paclti.divergence.chains import effective_size
from paclti.evidence.predictors import Predictors
from paclti.families.family import Problem
from paclti.results.findings import Deployment, Widening
from paclti.systems.forecast import noise_variance
from paclti.systems.horizon import carried_forward
from paclti.systems.predictor import complement

_LONGEST_MEASURED = 512
_CLUSTERS_IN_A_STRETCH = 8
_LONGEST_STRETCH = 2000


def deployment(problem: Problem, draws: Predictors, residuals: Residuals) -> Deployment:
    record = problem.record
    return Deployment(
        trend=record.origin.trend,
        calendar=problem.dataset.calendar,
        numbers=problem.dataset.numbers,
        widening=_widening(draws, residuals.errors, problem.settings.difference),
        monitor_rows=monitor_rows(np.sum((residuals.errors @ problem.weights.T) ** 2, axis=1)),
        settling=residuals.settling + problem.settings.difference,
    )


def _widening(draws: Predictors, errors: np.ndarray, difference: int) -> Widening:
    """Errors that are not white add up faster than the model says."""
    horizons = (2 ** np.arange(math.floor(math.log2(np.clip(len(errors) // 4, 1, _LONGEST_MEASURED))) + 1)).tolist()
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
    return int(np.clip(_CLUSTERS_IN_A_STRETCH * (cluster - 1), 1, _LONGEST_STRETCH))
