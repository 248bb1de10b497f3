"""A long ARX fit to the rows that settings are learned from: the noise's size, the weights and the operating point.

The mean is an equilibrium only of a record that ends where it began. Centring a step test there bends the poles and the
gain.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.settings import Settings
from paclti.data.record import Record, Span
from paclti.data.regression import LaggedRows, long_regression, static_columns
from paclti.data.structure import Structure

_RESOLVED = 100  # times the rounding of a prediction: smaller errors are not the record's
_SOLVED = 1e-10  # of a signal: least squares resolves little less
NO_UNIT_ROOT = 4.0  # standard errors: Dickey and Fuller's statistic passes this about as often as `LEVEL` allows


class Pilot(NamedTuple):
    table: LaggedRows
    weights: np.ndarray  # W, in the user's units
    noise: np.ndarray  # the covariance of the errors, in the user's units


def longest_lag(structure: Structure) -> int:
    """Of a long ARX fit. Without past outputs, a response takes more lags to describe."""
    return max(min(30 if structure.past_outputs else 60, 120 // structure.n_channels), structure.order)


def order_for_pilot(structure: Structure) -> int:
    """The long fits of this module are the same for all orders that they cover anyway."""
    return structure.order if structure.order > longest_lag(replace(structure, order=1, past_outputs=True)) else 1


def fit_pilot(record: Record, structure: Structure, settings: Settings) -> Pilot:
    table = long_regression(record, record.learning_spans, longest_lag(structure))
    columns = table.regressors(structure, table.lags)
    targets = structure.output_channels
    if table.rows < len(columns) + 2 * structure.n_outputs:
        raise InputError(
            f"The segments are too short to learn from: only {table.rows} rows have a row before "
            "them. Give longer stretches without missing values."
        )
    coefficients, residual = table.fit(columns, targets)
    residual = residual * math.sqrt(table.rows / (table.rows - len(columns)))
    signals = np.linalg.norm(table.root[:, : record.n_channels], axis=0)
    # Values were rounded at their full size, offset included, and the coefficients carry that into the prediction.
    rounding = np.finfo(float).eps * (signals + np.abs(record.offsets) / record.scales)
    carried = rounding[targets] + np.abs(coefficients) @ rounding[np.array(columns) % record.n_channels]
    _refuse_noise_free(record, np.linalg.norm(residual, axis=0), _RESOLVED * carried + _SOLVED * signals[targets])
    residual = residual * record.scales[structure.n_inputs :]
    if settings.noise_weights:
        weights = _whitening(residual)
    else:
        weights = values.weight_matrix(settings.weights, structure.n_outputs)
    return Pilot(table, weights, residual.T @ residual)


def lags_that_matter(table: LaggedRows, structure: Structure, cost: float) -> int:
    """By an information criterion in which each gain has this `cost`: 2 for AIC."""
    first = static_columns(structure)
    lagged = table.columns(range(1, table.lags + 1), range(structure.n_driving))
    residuals = table.nested_residuals(first + lagged, structure.output_channels)[len(first) :]

    def criterion(lags: int) -> float:
        width = lags * structure.n_driving
        variances = np.sum(residuals[width:] ** 2, axis=0) + 1e-300
        return float(np.log(variances).mean()) + cost * width / max(table.rows, 1)

    return min(range(1, table.lags + 1), key=criterion)


def _refuse_noise_free(record: Record, errors: np.ndarray, resolved: np.ndarray) -> None:
    for name, error, least in zip(record.dataset.outputs, errors, resolved, strict=True):
        if not error > least:
            raise InputError(
                f"The output {name!r} has no noise: its past predicts it as closely as the arithmetic can "
                "resolve, so its loss is rounding error and there is nothing random to bound. Leave it out "
                "or, for a simulation, add the noise that a sensor would."
            )


def _whitening(residual: np.ndarray) -> np.ndarray:
    size = np.linalg.norm(residual, axis=0)
    if np.linalg.svd(residual / size, compute_uv=False)[-1] < 1e-6:
        raise InputError(
            "weights='noise' cannot whiten these errors, because one output repeats the others. Leave that one out."
        )
    return np.linalg.inv(np.linalg.cholesky(residual.T @ residual))


class Shift(NamedTuple):
    values: np.ndarray  # to add to the offsets
    is_complete: bool  # whether the fit determined every direction


def operating_shift(record: Record, structure: Structure, spans: Sequence[Span], movable: np.ndarray) -> Shift:
    """Of the `movable` channels' offsets, so that a long ARX fit to `spans` needs no intercept.

    With intercept c and coefficients h, the equilibria z are the solutions of [−Σh_x, I − Σh_y] z = c.
    Along a direction that the fit does not clearly determine, as on an integrator, nothing moves.
    """
    structure = replace(
        structure, past_outputs=not record.dataset.is_sparse, order=min(structure.order, 30), has_intercept=True
    )
    table = long_regression(record, spans, longest_lag(structure))
    # Lags that explain nothing would only blur the sums of the coefficients.
    lags = lags_that_matter(table, structure, cost=2)
    with_intercept = table.regressors(structure, lags)
    columns = with_intercept[:-1]
    shift = np.zeros(structure.n_channels)
    freedom = table.rows - len(columns) - 1
    if freedom < 2 or not movable.any():
        return Shift(shift, False)
    coefficients, residual = table.fit(with_intercept, structure.output_channels)
    channel_of = np.eye(structure.n_channels)[np.array(columns) % structure.n_channels][:, movable]
    steady = np.eye(structure.n_channels)[structure.output_channels][:, movable] - coefficients[:, :-1] @ channel_of
    spread_of_sums = np.linalg.pinv(table.root[:, with_intercept], rcond=1e-11)[:-1].T @ channel_of
    left, sizes, right = np.linalg.svd(steady, full_matrices=False)
    moved = 0
    for along_outputs, size, direction in zip(left.T, sizes, right, strict=True):
        noise = np.linalg.norm(residual @ along_outputs) / math.sqrt(freedom)
        error = noise * np.linalg.norm(spread_of_sums @ direction)
        if size > NO_UNIT_ROOT * error + 1e-12:
            shift[movable] += direction * (along_outputs @ coefficients[:, -1]) / size
            moved += 1
    return Shift(shift * record.scales, moved == structure.n_outputs)
