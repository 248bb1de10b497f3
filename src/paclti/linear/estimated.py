"""`estimated` evidence: the process is an autoregression fitted to the record itself."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.common.settings import Settings
from paclti.core.evidence import ProcessFacts
from paclti.data.record import Record, with_history
from paclti.data.regression import LaggedRows, long_regression
from paclti.linear.evidence import ProcessEvidence
from paclti.linear.lti import Response, StateSpace, apply_response, full_response, spectral_radius
from paclti.linear.process import Process

MOST_LAGS = 30
MOST_STATES = 120  # lags × channels; the cost of the response grows with their cube
SLOWEST_POLE = 0.999  # a slower fit is pulled in to this, so that its response ends


class Autoregression(NamedTuple):
    process: Process
    lags: int
    radius: float  # of the slowest pole as fitted, before any pull inward
    output_noise: np.ndarray  # the covariance of the outputs' residuals, in the user's units


def fit_autoregression(record: Record, reach: int = 0) -> Autoregression:
    """Least squares on all rows, with the number of lags chosen by AIC.

    It may look as far back as a predictor that has `reach` lags, or what that predictor explains would pass for noise.
    """
    record = replace(record, scales=_spread(record))
    channels = record.n_channels
    most = max(min(MOST_LAGS, MOST_STATES // channels), min(reach, 2 * MOST_STATES // channels))
    table = long_regression(record, with_history(record.whole, int(record.delays.max())), most, rows_per_term=6)
    lags = _lags_by_aic(table)
    # On a very smooth record a long fit has nearly repeated poles, and its response is lost in rounding.
    while (fitted := _with_lags(record, table, lags)) is None:
        lags //= 2
    return fitted


def _with_lags(record: Record, table: LaggedRows, lags: int) -> Autoregression | None:
    """None if its response cannot be computed. With one lag it always can."""
    channels = record.n_channels
    coefficients, _ = _fit(table, lags)
    companion = np.eye(lags * channels, k=-channels)
    companion[:channels] = coefficients
    radius = float(spectral_radius(companion))
    if radius > SLOWEST_POLE:
        companion[:channels] *= np.repeat((SLOWEST_POLE / radius) ** np.arange(1, lags + 1), channels)

    whitening = np.hstack([np.eye(channels), -companion[:channels]])
    # The fitted residuals are smaller than fresh ones would be, by the share of rows used up.
    used = min(lags * channels / table.rows, 0.5)
    _, spread, axes = np.linalg.svd(table.root[:, : whitening.shape[1]] @ whitening.T, full_matrices=False)
    kept = spread > 1e-9 * spread[0]
    mixing = axes[kept].T * spread[kept] / np.sqrt(1 - used)
    fourth = np.zeros((kept.sum() ** 2,) * 2)
    for noise in _residuals(record, (axes[kept] / spread[kept, None]) @ whitening, table.lags):
        outer = (noise[:, :, None] * noise[:, None, :]).reshape(len(noise), -1)
        fourth += outer.T @ outer / table.rows

    entry = np.eye(lags * channels, channels) @ mixing
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = full_response(StateSpace(companion, entry, companion[:channels], mixing))
    if lags > 1 and not all(np.isfinite(part).all() for part in scaled):
        return None
    response = Response(*(record.scales[:, None] * part for part in scaled))
    on_outputs = response.head[0, record.n_inputs :]
    return Autoregression(Process(response, fourth), lags, radius, on_outputs @ on_outputs.T)


def _spread(record: Record) -> np.ndarray:
    mean, covariance = record.dataset.moments
    return np.sqrt(np.diag(covariance) + (mean - record.offsets) ** 2)


def _fit(table: LaggedRows, lags: int) -> tuple[np.ndarray, np.ndarray]:
    everything = range(table.channels)
    return table.fit(table.columns(range(1, lags + 1), everything), list(everything))


def _lags_by_aic(table: LaggedRows) -> int:
    everything = range(table.channels)
    residuals = table.nested_residuals(table.columns(range(1, table.lags + 1), everything), list(everything))

    def aic(lags: int) -> float:
        spread = np.linalg.svd(residuals[lags * table.channels :], compute_uv=False)
        return float(2 * np.log(spread + 1e-9).sum() + 2 * lags * table.channels**2 / table.rows)

    return min(range(1, table.lags + 1), key=aic)


def _residuals(record: Record, whitening: np.ndarray, history: int) -> Iterator[np.ndarray]:
    head = whitening.reshape(len(whitening), -1, record.n_channels).transpose(1, 0, 2)
    for chunk in record.chunks(with_history(record.whole, max(history, int(record.delays.max()))), history):
        yield apply_response(head, chunk)[history:]


class Estimated(ProcessEvidence):
    def __init__(self, record: Record, settings: Settings, weights: np.ndarray) -> None:
        super().__init__(record, settings, weights)
        fitted = fit_autoregression(record, reach=settings.order if isinstance(settings.order, int) else 0)
        self.describe(fitted.process, fitted.output_noise, record.dataset.moments[1], settings.gaussian)
        self.facts = ProcessFacts(var_lags=fitted.lags, var_pole=fitted.radius, gamma=fitted.process.gamma)

    @staticmethod
    def applies(settings: Settings) -> bool:
        return True

    def own_signals(self, response: Response) -> Response:
        """The autoregression is of the signals as the predictor sees them, or a long delay would pass for noise."""
        return response
