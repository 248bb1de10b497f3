"""A prior for a long ARX model that learns how each channel's gains fade with the lag, and how smooth they are.

A channel's gains are the sum of three parts, each with variances that are learned.

- A rough one is independent from lag to lag.
- A smooth one has independent steps: the "tuned/correlated" kernel of Chen, Ohlsson and Ljung (2012).
- On the output's own past, the third acts on its changes, and so can leave a slow level alone. On another channel it
  has independent bends, as the response of a plant with two lags nearly has: Pillonetto and De Nicolao's (2010)
  "stable spline".

Each output has its own variances and its own noise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from paclti.data.noise_level import row_weights
from paclti.data.record import Record, Span
from paclti.data.regression import CONSTANT, LaggedRows, lagged_rows, stacked_chunks, triangle
from paclti.data.structure import Structure
from paclti.linear.families.kernel_fit import Kernel, fit_kernels

_MANY_ROWS = 20  # for each gain, with which even least squares loses only 5%. A judgement
# The next are judgements about the natural logarithm of a variance, in units of the output's over the channel's.
_USUAL_LEVEL, _LEVEL_SPREAD = -2.0, 8.0  # at the first lag
_USUAL_POWER, _POWER_SPREAD = 2.0, 2.0  # of the lag, with which it falls
_DECAY_SPREAD = 8.0  # of a further, exponential fall, from the first lag to the last
_BAND_SPREAD = 0.7  # of each half octave of lags about that curve, as a season or a dead time calls for


class LagPrior(NamedTuple):
    """For the standardised signals. An output's gains are its `axes` times independent normals with its `scales`."""

    table: LaggedRows  # the rows that it learns from
    axes: np.ndarray  # (output, regressor, axis)
    scales: np.ndarray  # (output, axis)
    gains: np.ndarray  # (output, regressor): their mean given those rows
    noise: np.ndarray  # (output,): the noise's sd
    prediction_error: np.ndarray  # (output,): Akaike's final one, with the hyperparameters taken as given
    parameters: np.ndarray  # (output,): how many gains the rows determine, in effect
    hyperparameters: float  # how many were fitted, in effect, for all outputs together
    log_evidence: float  # less a nat for each of those


def learn_lag_prior(table: LaggedRows, structure: Structure) -> LagPrior:
    columns = table.regressors(structure, structure.order)
    variances = _variances(table, columns)
    lagged = structure.order * structure.n_driving
    groups = [np.arange(channel, lagged, structure.n_driving) for channel in range(structure.n_driving)]
    groups += [np.array([place]) for place in range(lagged, len(columns))]

    def kernels(output: int) -> list[Kernel]:
        return [
            _channel_kernel(places, float(variances[places].mean()), is_own=channel == output)
            for channel, places in enumerate(groups)  # for a static gain, which is alone, `is_own` changes nothing
        ]

    return _fitted(table, structure, list(map(kernels, structure.output_channels)))


def by_noise_level(learned: LagPrior, record: Record, spans: Sequence[Span], structure: Structure) -> LagPrior:
    """Learned again by weighted least squares, if the noise on its `spans` comes in spells.

    Weights lessen the gains' variance, but bias a model that is only roughly right. So many rows do better without.
    """
    columns = learned.table.regressors(structure, structure.order)
    if learned.table.rows > _MANY_ROWS * len(columns):
        return learned
    errors = [
        rows[:, structure.output_channels] - rows[:, columns] @ learned.gains.T
        for rows in stacked_chunks(record, spans, structure.order)
    ]
    if (weights := row_weights(np.concatenate(errors))) is None:
        return learned
    weighted = learn_lag_prior(lagged_rows(record, spans, structure.order, weights), structure)
    return weighted._replace(noise=learned.noise)  # the scored rows count by that, loud or quiet


def _channel_kernel(places: np.ndarray, variance: float, is_own: bool) -> Kernel:
    """`variance` is the channel's. One that stands still says nothing of its gains, which then stay wide."""
    count = len(places)
    if not variance:
        return Kernel(places, np.eye(count), np.zeros(count), np.zeros((count, 0)), 0.0)
    lags = np.arange(1, count + 1)
    usual = _USUAL_LEVEL - _USUAL_POWER * np.log(lags) - math.log(variance)
    curve = np.column_stack([np.full(count, _LEVEL_SPREAD), _POWER_SPREAD * np.log(lags), _DECAY_SPREAD * lags / count])
    half_octaves = np.floor(2 * np.log2(lags) + 1e-9)
    bands = _BAND_SPREAD * (half_octaves[:, None] == np.unique(half_octaves))
    steps = np.triu(np.ones((count, count)))
    ramps = steps @ steps
    changes = np.eye(count) - np.eye(count, k=-1)
    shapes = np.hstack([np.eye(count), steps, changes if is_own else ramps])
    features = block_diag(np.hstack([curve, bands]), curve, curve)
    return Kernel(places, shapes / np.linalg.norm(shapes, axis=0), np.tile(usual, 3), features, 1 / variance)


def _flat_kernel(count: int) -> Kernel:
    return Kernel(np.arange(count), np.eye(count), np.zeros(count), np.full((count, 1), _LEVEL_SPREAD), 0.0)


def advantage(learned: LagPrior, table: LaggedRows, rival: Structure, weights: np.ndarray) -> float:
    """The nats by which a learned prior beats a flat one on `rival`'s lags, on the same rows.

    It is the lesser of two: by marginal likelihood, and by the loss to be expected on new rows (Akaike's final
    prediction error). The first alone dislikes the huge gains through which a smooth input may act.
    """
    columns = table.regressors(rival, rival.order)
    flat = _fitted(table, rival, [[_flat_kernel(len(columns))]] * rival.n_outputs)
    residual = table.fit(columns, rival.output_channels)[1]
    theirs = np.sum(residual**2, axis=0) * (table.rows + len(columns)) / max(table.rows - len(columns), 1e-9)
    importance = np.sum(weights**2, axis=0)
    ratio = importance @ theirs / (importance @ learned.prediction_error)
    by_error = table.rows * rival.n_outputs / 2 * math.log(ratio)
    return min(learned.log_evidence - flat.log_evidence, by_error)


def _fitted(table: LaggedRows, structure: Structure, kernels: list[list[Kernel]]) -> LagPrior:
    """With each output's kernels, which all have the same places."""
    places = np.concatenate([kernel.places for kernel in kernels[0]])
    columns = np.take(table.regressors(structure, structure.order), places)
    roots = (triangle(table.root[:, [*columns, output]]) for output in structure.output_channels)
    fits = [fit_kernels(root, table.rows, own) for root, own in zip(roots, kernels, strict=True)]
    back = np.argsort(places)
    return LagPrior(
        table=table,
        axes=np.array([fit.axes[back] for fit in fits]),
        scales=np.array([fit.scales for fit in fits]),
        gains=np.array([fit.gains[back] for fit in fits]),
        noise=np.array([fit.noise for fit in fits]),
        prediction_error=np.array([fit.prediction_error for fit in fits]),
        parameters=np.array([fit.parameters for fit in fits]),
        hyperparameters=sum(fit.hyperparameters for fit in fits),
        log_evidence=sum(fit.log_evidence for fit in fits),
    )


def _variances(table: LaggedRows, columns: list[int]) -> np.ndarray:
    """Of each column. It is 0 for the constant, and for a channel that stands still."""
    variances = np.sum(table.fit([CONSTANT], columns)[1] ** 2, axis=0)
    return np.where(variances > 1e-20, variances, 0)
