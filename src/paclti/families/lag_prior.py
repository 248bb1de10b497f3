"""A prior for a long ARX model that learns which lags matter: a variance for each group of gains, by marginal likelihood.

A group is one channel's lags within half an octave. Each output has its own groups and its own noise.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from paclti.data.regression import LaggedRows, triangle
from paclti.systems.structure import Structure

_MOST_ROUNDS = 30
_SETTLED = 0.05  # nats gained in a round
_FLOOR = 0.25  # of one row's noise variance: what a group at its floor adds to the squared error of all rows together


class LagPrior(NamedTuple):
    """For the standardised signals."""

    scales: np.ndarray  # (output, regressor): the prior sd of each gain
    noise: np.ndarray  # (output,): the noise's sd
    parameters: float  # how many gains the rows determine, in effect
    log_evidence: float  # less a nat for each variance that was fitted


def learn_lag_prior(table: LaggedRows, structure: Structure) -> LagPrior:
    half_octaves = np.floor(2 * np.log2(np.arange(1, structure.order + 1)) + 1e-9)
    lagged = half_octaves[:, None] * structure.n_driving + np.arange(structure.n_driving)
    labels = np.append(lagged, -1 - np.arange(structure.n_direct))
    return _fitted(table, structure, np.unique(labels, return_inverse=True)[1])


def flat_evidence(table: LaggedRows, structure: Structure) -> float:
    """The same `log_evidence` with one variance for all the gains of an output."""
    return _fitted(table, structure, np.zeros(len(table.regressors(structure, structure.order)), int)).log_evidence


def _fitted(table: LaggedRows, structure: Structure, groups: np.ndarray) -> LagPrior:
    columns = table.regressors(structure, structure.order)
    roots = (triangle(table.root[:, [*columns, output]]) for output in structure.output_channels)
    scales, noise, parameters, log_evidence = zip(
        *(_one_output(root, table.rows, groups) for root in roots), strict=True
    )
    return LagPrior(np.array(scales), np.array(noise), sum(parameters), sum(log_evidence))


def _one_output(root: np.ndarray, rows: int, groups: np.ndarray) -> tuple[np.ndarray, float, float, float]:
    """By MacKay's updates. `root`ᵀ`root` is the mean square of (regressors, output)."""
    root = root * math.sqrt(rows)
    count = len(groups)
    energy = np.bincount(groups, np.sum(root[:, :-1] ** 2, axis=0))
    variances = np.ones(len(energy))
    noise = max(abs(root[-1, -1]) / math.sqrt(max(rows - count, 1)), 1e-12 * float(np.linalg.norm(root[:, -1])))
    log_evidence = -math.inf
    for _ in range(_MOST_ROUNDS):
        scales = np.sqrt(variances)[groups]
        # In square-root form, which survives nearly noise-free data. The gains are in units of their scales.
        joint = triangle(np.vstack([root * np.append(scales, 1) / noise, np.eye(count, count + 1)]))
        inverse = solve_triangular(joint[:count, :count], np.eye(count))
        mean = inverse @ joint[:count, -1]
        determined = np.bincount(groups, 1 - np.sum(inverse**2, axis=1)).clip(0)
        earlier = log_evidence
        log_evidence = -0.5 * joint[-1, -1] ** 2 - np.log(np.abs(np.diag(joint)[:count])).sum() - rows * math.log(noise)
        if abs(log_evidence - earlier) < _SETTLED:
            break
        misfit = np.linalg.norm(root @ np.append(scales * mean, -1))
        noise = float(misfit / math.sqrt(max(rows - determined.sum(), 1)))
        # A channel that stands still says nothing of its gains, whose variance then stays as it is.
        moves = energy > 0
        updated = variances[moves] * np.bincount(groups, mean**2)[moves] / determined[moves].clip(1e-12)
        variances[moves] = np.maximum(updated, _FLOOR * noise**2 / energy[moves])
    return scales, noise, float(determined.sum()), float(log_evidence - np.minimum(determined, 1).sum())
