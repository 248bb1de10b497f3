"""Does the plant's response change along the record? That shows in the errors long before their size does."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from paclti.data.split.record import Record
from paclti.data.statistics.regression import with_lags
from paclti.data.statistics.residuals import Residuals
from paclti.systems.forecast import delay_inputs

FURTHER_SHARE = 0.25  # of the rows, over which a drift is carried on
_ROWS_A_REGRESSOR = 50
_MOST_REGRESSORS = 32


class PlantDrift(NamedTuple):
    p_value: float
    final_loss: float  # with the plant as it is in the last row
    later_loss: float  # if the drift goes on for `FURTHER_SHARE` of the rows


def plant_drift(residuals: Residuals, record: Record, weights: np.ndarray) -> PlantDrift:
    """A score test of whether the errors' regression on the recent signals moves in proportion to time.

    Its variance is Wooldridge's (1990), so noise of changing size does not pass for a changing plant.
    """
    errors = residuals.errors @ weights.T
    lags = max(2, min(len(errors) // _ROWS_A_REGRESSOR, _MOST_REGRESSORS) // record.n_channels)
    rows = len(errors) - lags - int(record.delays.max())
    if rows < 4 * lags * record.n_channels:
        return PlantDrift(1.0, 0.0, 0.0)

    def past(values: np.ndarray, delays: np.ndarray) -> np.ndarray:
        return with_lags(delay_inputs(values, delays)[:-1], lags - 1)[-rows:]

    time = np.linspace(-1, 1, rows)[:, None]
    recent = errors[-rows:]
    signals = _basis(past(residuals.signals, record.delays))
    # A moving mean is judged elsewhere, and the errors' own past makes what is left of them white.
    allowed = _basis(np.hstack([signals, time, past(errors, np.zeros(errors.shape[1], int))]))
    white, moving = (each - each.mean(axis=0) - allowed @ (allowed.T @ each) for each in (recent, time * signals))
    scores = (moving * each[:, None] for each in white.T)
    statistic = max(map(_score_statistic, scores))

    slope = np.linalg.lstsq(moving, white, rcond=1e-8)[0]
    level = signals.T @ (recent - time * signals @ slope)
    unexplained = np.sum((recent - signals @ level - time * signals @ slope) ** 2)

    def loss(at: float) -> float:
        return float(unexplained + np.sum((level + at * slope) ** 2)) / rows

    p_value = min(1.0, len(weights) * float(chdtrc(signals.shape[1], statistic)))
    return PlantDrift(p_value, loss(1.0), loss(1 + 2 * FURTHER_SHARE))


def _score_statistic(scores: np.ndarray) -> float:
    """The sum of squares that the scores (row, regressor) explain of a column of ones."""
    coefficients = np.linalg.lstsq(scores, np.ones(len(scores)), rcond=1e-8)[0]
    return float(np.sum(scores @ coefficients))


def _basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal, for the columns less their means."""
    centred = columns - columns.mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred / np.abs(centred).max(axis=0).clip(1e-300), full_matrices=False)
    return left[:, sizes > 1e-7 * sizes[0]]
