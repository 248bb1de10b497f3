"""The equilibrium of the plant that is nearest the record's mean.

The mean is an equilibrium only of a record that ends where it began. Centring a step test there
bends the poles and the gain.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from paclti.data.split.record import Record, Span
from paclti.data.statistics.pilot import lags_that_matter, longest_lag
from paclti.data.statistics.regression import long_regression
from paclti.systems.structure import Structure

NO_UNIT_ROOT = 4.0  # standard errors: Dickey and Fuller's statistic passes this about as often as `LEVEL` allows


def operating_shift(record: Record, structure: Structure, spans: Sequence[Span], movable: np.ndarray) -> np.ndarray:
    """What to add to the `movable` channels' offsets, so that a long ARX fit to `spans` needs no intercept.

    With intercept c and coefficients h, the equilibria z are the solutions of [−Σh_x, I − Σh_y] z = c.
    Along a direction that the fit does not clearly determine, as on an integrator, nothing moves.
    """
    structure = replace(structure, past_outputs=not record.dataset.is_sparse, order=min(structure.order, 30))
    table = long_regression(record, spans, longest_lag(structure), intercept=True)
    # Lags that explain nothing would only blur the sums of the coefficients.
    lags = lags_that_matter(table, structure, cost=2)
    columns = table.regressors(structure, lags)
    shift = np.zeros(structure.n_channels)
    freedom = table.rows - len(columns) - 1
    with_intercept = [*columns, -1]
    if freedom < 2 or not movable.any():
        return shift
    coefficients, residual = table.fit(with_intercept, structure.output_channels)
    channel_of = np.eye(structure.n_channels)[np.array(columns) % structure.n_channels][:, movable]
    steady = np.eye(structure.n_channels)[structure.output_channels][:, movable] - coefficients[:, :-1] @ channel_of
    spread_of_sums = np.linalg.pinv(table.root[:, with_intercept], rcond=1e-11)[:-1].T @ channel_of
    left, sizes, right = np.linalg.svd(steady, full_matrices=False)
    for along_outputs, size, direction in zip(left.T, sizes, right, strict=True):
        noise = np.linalg.norm(residual @ along_outputs) / math.sqrt(freedom)
        error = noise * np.linalg.norm(spread_of_sums @ direction)
        if size > NO_UNIT_ROOT * error + 1e-12:
            shift[movable] += direction * (along_outputs @ coefficients[:, -1]) / size
    return shift * record.scales
