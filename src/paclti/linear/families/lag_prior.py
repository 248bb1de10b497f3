"""A prior for a long ARX model that learns which lags matter: a variance for each group of gains.

A group is one channel's lags within half an octave. Each output has its own groups and its own noise, and all
are chosen by marginal likelihood.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtpqrt, dtrtri

from paclti.data.regression import CONSTANT, LaggedRows, triangle
from paclti.data.structure import Structure

_MOST_ROUNDS = 30  # any variances make a valid prior, so they need not settle
_SETTLED = 0.05  # nats gained in a round
_FLOOR = 0.25  # of one row's noise variance: what a group at its floor adds to the squared error of all rows together


class LagPrior(NamedTuple):
    """For the standardised signals."""

    scales: np.ndarray  # (output, regressor): the prior sd of each gain
    noise: np.ndarray  # (output,): the noise's sd
    parameters: np.ndarray  # (output,): how many gains the rows determine, in effect
    variances: float  # how many were fitted, in effect, for all outputs together
    log_evidence: float  # less a nat for each of those


def learn_lag_prior(table: LaggedRows, structure: Structure) -> LagPrior:
    half_octaves = np.floor(2 * np.log2(np.arange(1, structure.order + 1)) + 1e-9)
    lagged = half_octaves[:, None] * structure.n_driving + np.arange(structure.n_driving)
    labels = np.append(lagged, -1 - np.arange(structure.n_static))
    return _fitted(table, structure, np.unique(labels, return_inverse=True)[1])


def advantage(learned: LagPrior, table: LaggedRows, rival: Structure, weights: np.ndarray) -> float:
    """The nats by which a learned prior beats a flat one on `rival`'s lags, on the same rows.

    It is the lesser of two: by marginal likelihood, and by the loss to be expected on new rows (Akaike's final
    prediction error). The first alone dislikes the huge gains through which a smooth input may act.
    """
    columns = table.regressors(rival, rival.order)
    flat = _fitted(table, rival, np.zeros(len(columns), int))
    residual = table.fit(columns, rival.output_channels)[1]
    theirs = np.sum(residual**2, axis=0) * (table.rows + len(columns)) / max(table.rows - len(columns), 1e-9)
    ours = learned.noise**2 * (1 + learned.parameters / table.rows)
    importance = np.sum(weights**2, axis=0)
    by_error = table.rows * rival.n_outputs / 2 * math.log(importance @ theirs / (importance @ ours))
    return min(learned.log_evidence - flat.log_evidence, by_error)


def _fitted(table: LaggedRows, structure: Structure, groups: np.ndarray) -> LagPrior:
    columns = table.regressors(structure, structure.order)
    energy = np.bincount(groups, table.rows * _variances(table, columns))
    roots = (triangle(table.root[:, [*columns, output]]) for output in structure.output_channels)
    scales, noise, parameters, variances, log_evidence = zip(
        *(_one_output(root, table.rows, groups, energy) for root in roots), strict=True
    )
    return LagPrior(
        np.array(scales), np.array(noise), np.array(parameters), sum(variances), sum(log_evidence) - sum(variances)
    )


def _variances(table: LaggedRows, columns: list[int]) -> np.ndarray:
    """Of each column. It is 0 for the constant, and for a channel that stands still."""
    variances = np.sum(table.fit([CONSTANT], columns)[1] ** 2, axis=0)
    return np.where(variances > 1e-20, variances, 0)


def _one_output(
    root: np.ndarray, rows: int, groups: np.ndarray, energy: np.ndarray
) -> tuple[np.ndarray, float, float, float, float]:
    """By MacKay's updates. `root`ᵀ`root` is the mean square of (regressors, output)."""
    root = root * math.sqrt(rows)
    count = len(groups)
    variances = np.ones(len(energy))
    noise = max(abs(root[-1, -1]) / math.sqrt(max(rows - count, 1)), 1e-12 * float(np.linalg.norm(root[:, -1])))
    log_evidence = -math.inf
    for _ in range(_MOST_ROUNDS):
        scales = np.sqrt(variances)[groups]
        # In square-root form, which survives nearly noise-free data. The gains are in units of their scales.
        joint = _with_unit_prior(root * np.append(scales, 1) / noise)
        inverse = dtrtri(joint[:count, :count])[0]
        mean = inverse @ joint[:count, -1]
        determined = np.bincount(groups, 1 - np.sum(inverse**2, axis=1)).clip(0)
        earlier = log_evidence
        log_volume = np.log(np.abs(np.diag(joint)[:count])).sum()
        log_evidence = -0.5 * joint[-1, -1] ** 2 - log_volume - rows * math.log(noise)
        if abs(log_evidence - earlier) < _SETTLED:
            break
        misfit = np.linalg.norm(root @ np.append(scales * mean, -1))
        noise = float(misfit / math.sqrt(max(rows - determined.sum(), 1)))
        # A channel that stands still says nothing of its gains, whose variance then stays as it is.
        moves = energy > 0
        updated = variances[moves] * np.bincount(groups, mean**2)[moves] / determined[moves].clip(1e-12)
        variances[moves] = np.maximum(updated, _FLOOR * noise**2 / energy[moves])
    return scales, noise, float(determined.sum()), float(np.minimum(determined, 1).sum()), float(log_evidence)


def _with_unit_prior(root: np.ndarray) -> np.ndarray:
    """The triangle of `root` stacked on the identity of its gains. LAPACK uses that both are triangles."""
    size = len(root)
    identity = np.diag(np.append(np.ones(size - 1), 0))
    stacked, *_ = dtpqrt(size, min(size, 32), root, identity)
    return np.triu(stacked)
