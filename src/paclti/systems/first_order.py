"""Step responses summarised by a gain, a dead time and a time constant."""

from typing import NamedTuple

import numpy as np

_POINTS = 300
_ITERATIONS = 25
FASTEST_LAG = 0.05  # rows: any faster one looks the same


class LagFit(NamedTuple):
    """For each response. Times are in rows."""

    gain: np.ndarray
    time_constant: np.ndarray
    dead_time: np.ndarray
    misfit: np.ndarray  # the RMS of what the model leaves, over the response's peak


def unit_step(
    times: np.ndarray, dead_time: np.ndarray, first: np.ndarray, second: np.ndarray | None = None
) -> np.ndarray:
    """1 − e^(−(t − L)/τ) after the dead time L, and 0 before; or the same through a second lag."""
    elapsed = np.maximum(times - dead_time, 0)
    if second is None:
        return 1 - np.exp(-elapsed / first)
    second = np.where(np.abs(second / first - 1) < 1e-4, first * (1 - 1e-4), second)
    return 1 - (first * np.exp(-elapsed / first) - second * np.exp(-elapsed / second)) / (first - second)


def fit_lag(responses: np.ndarray) -> LagFit:
    """One lag with a dead time, by least squares. The `responses` (draw, row) all start from the fit to their mean."""
    length = responses.shape[1]
    times = np.unique(np.linspace(0, length - 1, _POINTS).round())
    wanted = responses[:, times.astype(int)]
    grid = np.meshgrid(np.linspace(0, 0.8 * length, 81), np.linspace(np.log(FASTEST_LAG), np.log(length), 25))
    starts = np.column_stack([each.ravel() for each in grid])
    mean = wanted.mean(axis=0, keepdims=True)
    best = starts[[np.argmin(np.sum(_projected(times, starts, mean)[1] ** 2, axis=1))]]
    parameters = _refined(times, np.repeat(_refined(times, best, mean), len(wanted), axis=0), wanted)
    gain, rest = _projected(times, parameters, wanted)
    misfit = np.sqrt(np.mean(rest**2, axis=1)) / np.abs(wanted).max(axis=1).clip(1e-300)
    return LagFit(gain, np.exp(parameters[:, 1]), parameters[:, 0], misfit)


def _projected(times: np.ndarray, parameters: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best gain for each row of (dead time, log time constant), and what it leaves."""
    shapes = unit_step(times, parameters[:, :1], np.exp(parameters[:, 1:]))
    gain = np.sum(shapes * wanted, axis=1) / np.sum(shapes**2, axis=1).clip(1e-300)
    return gain, wanted - gain[:, None] * shapes


def _refined(times: np.ndarray, parameters: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Levenberg and Marquardt's method for all responses at once, which SciPy can only do one by one."""
    lowest = [0, np.log(FASTEST_LAG)]
    highest = [times[-1], np.log(100 * times[-1])]
    damping = np.full((len(parameters), 1, 1), 1e-3)
    rest = _projected(times, parameters, wanted)[1]
    for _ in range(_ITERATIONS):
        nudged = [_projected(times, parameters + step, wanted)[1] for step in 1e-6 * np.eye(2)]
        slopes = np.stack([(each - rest) / 1e-6 for each in nudged], axis=-1)
        curvature = slopes.mT @ slopes
        move = np.linalg.pinv(curvature * (1 + damping * np.eye(2))) @ (slopes.mT @ rest[..., None])
        tried = np.clip(parameters - move[..., 0], lowest, highest)
        new_rest = _projected(times, tried, wanted)[1]
        is_better = np.sum(new_rest**2, axis=1, keepdims=True) < np.sum(rest**2, axis=1, keepdims=True)
        parameters = np.where(is_better, tried, parameters)
        rest = np.where(is_better, new_rest, rest)
        damping *= np.where(is_better, 0.3, 10)[..., None]
    return parameters
