"""A long autoregression with inputs, for a plant that one or two lags do not describe, such as one that rings."""

import math
from typing import NamedTuple

import numpy as np
import scipy.signal
from scipy.linalg import solve_triangular

from paclti.common.assumptions import clear
from paclti.data.record import Record, with_history
from paclti.data.regression import lagged_rows, long_regression, triangle
from paclti.plant.transfer import Transfer

_MOST_LAGS = 60
_MOST_TERMS = 300  # lags × channels, to bound the time
_LONGEST_RESPONSE = 5000
_SPARE_LAGS = 2  # the fewest lags that fit would seem to settle what the experiment leaves open


class LongModel(NamedTuple):
    """For one output, on a record whose inputs may be delayed."""

    coefficients: np.ndarray  # (draw, lag from 0, channel): of the inputs, and last of the output itself
    delays: np.ndarray
    variance: float  # of the innovations
    parameters: int

    @property
    def _denominators(self) -> np.ndarray:
        return 1 - self.coefficients[..., -1].sum(axis=1)

    @property
    def settles(self) -> bool:
        """If 1 − Σh_y may be 0, any gain is possible, however small its error looks."""
        own = -self.coefficients[..., -1].mean(axis=0)
        is_stable = np.abs(np.roots(np.append(1, own[1:]))).max(initial=0) < 1
        return bool(is_stable and self._denominators.mean() > clear() * self._denominators.std())

    def gains(self, channel: int) -> np.ndarray:
        return self.coefficients[..., channel].sum(axis=1) / self._denominators

    def transfer(self, channel: int) -> Transfer:
        mean = self.coefficients.mean(axis=0)
        return Transfer([0.0] * self.delays[channel] + mean[:, channel].tolist(), [1.0, *(-mean[1:, -1]).tolist()])

    def impulses(self, channel: int, count: int) -> np.ndarray:
        """(draw, lag), for the first so many draws."""
        radius = np.abs(np.roots(np.append(1, -self.coefficients[:, 1:, -1].mean(axis=0)))).max(initial=0.5)
        lags = self.coefficients.shape[1] + min(int(-6 / math.log(min(radius, 0.9999))), _LONGEST_RESPONSE)
        impulse = np.arange(lags + self.delays[channel]) == self.delays[channel]
        found = [
            scipy.signal.lfilter(each[:, channel], np.append(1, -each[1:, -1]), impulse)
            for each in self.coefficients[:count]
        ]
        return np.nan_to_num(found).clip(-1e50, 1e50)


def fit_long_model(record: Record, output: int, has_feedthrough: bool, count: int) -> LongModel:
    """With `count` draws, in mirrored pairs about the least-squares fit."""
    inputs = record.n_inputs
    spans = with_history(record.whole, int(record.delays.max()))
    table = long_regression(record, spans, min(_MOST_LAGS, _MOST_TERMS // record.n_channels), 8)
    target = inputs + output
    channels = [*range(inputs), *([] if record.dataset.is_sparse else [target])]
    first = [-1, *(range(inputs) if has_feedthrough else ())]
    lagged = table.columns(range(1, table.lags + 1), channels)
    left = table.nested_residuals(first + lagged, [target])[len(first) :, 0]
    widths = len(channels) * np.arange(1, table.lags + 1)
    akaike = [math.log(np.sum(left[width:] ** 2) + 1e-300) + 2 * width / max(table.rows, 1) for width in widths]
    fewest = int(np.argmin(akaike)) + 1
    lags = min(fewest + _SPARE_LAGS, table.lags)
    table = lagged_rows(record, with_history(spans, lags), lags)  # on every row that has such a past
    columns = first + lagged[: lags * len(channels)]
    estimate, residual = table.fit(columns, [target])
    mean_square = float(np.sum(residual**2)) / max(table.rows - len(columns), 1)
    root = triangle(np.vstack([table.root[:, columns], 1e-11 * np.eye(len(columns))]))
    noise = solve_triangular(root, np.random.default_rng(0).standard_normal((len(columns), count // 2))).T * math.sqrt(
        mean_square
    )
    every = np.zeros((count, (lags + 1) * record.n_channels))
    every[:, columns[1:]] = (estimate + np.stack([noise, -noise], axis=1).reshape(count, -1))[:, 1:]
    coefficients = every.reshape(count, lags + 1, -1)[..., [*range(inputs), target]]
    return LongModel(coefficients, record.delays, mean_square * table.rows, len(columns))
