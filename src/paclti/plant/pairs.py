"""The figures of one input's effect on one output, as they are saved. Times are in rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from paclti.common.assumptions import clear
from paclti.common.settings import LONGEST_DELAY
from paclti.plant.transfer import Transfer

_POINTS = 300  # of a step response, at which it is fitted
_ITERATIONS = 25
FASTEST_LAG = 0.05  # rows: any faster one looks the same
POOR_FIT = 0.05  # of a step response's peak: with a larger misfit, one lag and a dead time are a poor summary
_SCORES = np.linspace(-3.5, 3.5, 29)  # standard normal ones, at which quantiles are kept
_MOST_FITTED = 200  # draws, each of which needs a fit of its own
_ONSET = 0.1  # of an impulse response's peak
_SHARP = 30  # times the draws' spread: of an impulse response's peak, for its onset to be read directly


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
    return LagFit(gain, np.exp(parameters[:, 1]), parameters[:, 0].round(2), misfit)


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


@dataclass(frozen=True)
class Spread:
    """A figure's distribution."""

    mean: float
    quantiles: list[float]

    @classmethod
    def of(cls, draws: np.ndarray) -> "Spread":
        """Near an integrator a plain mean would be infinite, so the furthest draws are clipped."""
        mean = np.clip(draws, *np.quantile(draws, [0.005, 0.995])).mean()
        return cls(float(mean), np.quantile(draws, ndtr(_SCORES)).tolist())

    def interval(self, level: float) -> tuple[float, float, float]:
        lower, upper = np.interp(ndtri([(1 - level) / 2, (1 + level) / 2]), _SCORES, self.quantiles)
        return self.mean, lower, upper

    @property
    def standard_error(self) -> float:
        return float(np.diff(np.interp([-1, 1], _SCORES, self.quantiles)).item() / 2)

    def spanning(self, value: float, error: float) -> "Spread":
        """Widened to take in a Gaussian estimate as well."""
        own, other = np.array(self.quantiles), value + error * _SCORES
        return replace(self, quantiles=np.where(_SCORES < 0, np.minimum(own, other), np.maximum(own, other)).tolist())


@dataclass(frozen=True)
class Pair:
    """A figure is None where it is undefined."""

    output: str
    input: str
    reason: str = ""  # why there is no gain, with the experiment that would settle it
    gain: Spread | None = None
    onset: Spread | None = None  # the true dead time
    # Of one lag with a dead time, fitted to the step response. A second lag makes this dead time longer.
    time_constant: Spread | None = None
    dead_time: Spread | None = None
    misfit: Spread | None = None
    # The model behind the figures, and then any other that fits the rows better. Empty before format 5.
    transfers: tuple[Transfer, ...] = ()


def has_effect(gains: np.ndarray) -> bool:
    """Whether draws of a gain are clearly not 0, given that any dead time could have been picked for it."""
    spread = Spread.of(gains)
    return abs(spread.mean) >= clear(LONGEST_DELAY) * spread.standard_error


def pair_of_lags(output: str, source: str, draws: np.ndarray) -> Pair:
    """From draws of (gain, dead time, the logs of one or two time constants)."""
    gain = draws[:, 0]
    onset = draws[:, 1].clip(0)
    lags = np.exp(draws[:, 2:].clip(-3, 12))
    summary = LagFit(gain, lags[:, 0], onset, np.zeros(len(draws)))
    if lags.shape[1] == 2:
        times = np.arange(int(np.median(onset + 5 * lags.sum(axis=1))) + 20)
        summary = fit_lag(unit_step(times, onset[:_MOST_FITTED, None], *lags[:_MOST_FITTED].T[..., None]))
    return _pair(output, source, gain, onset, summary)


def _pair(output: str, source: str, gains: np.ndarray, onsets: np.ndarray, summary: LagFit) -> Pair:
    gain, onset, time_constant, dead_time, misfit = map(Spread.of, (gains, onsets, *summary[1:]))
    return Pair(output, source, "", gain, onset, time_constant, dead_time, misfit)


def pair_of_responses(output: str, source: str, impulses: np.ndarray, gains: np.ndarray, early: int) -> Pair:
    """From draws (draw, lag) of an impulse response, which starts within its `early` lags."""
    some = impulses[:_MOST_FITTED]
    summary = fit_lag(some.cumsum(axis=1)[:, : _until_settled(np.median(some, axis=0).cumsum())])
    is_sharp = np.abs(some[:, :early].mean(axis=0)).max() > _SHARP * some[:, :early].std(axis=0).max()
    # A threshold on a noisy response gives a wrong onset.
    onset = onsets(some, early) if is_sharp or np.median(summary.misfit) > 2 * POOR_FIT else summary.dead_time
    pair = _pair(output, source, gains, onset, summary)
    return pair if is_sharp or has_effect(gains) else Pair(output, source, gain=pair.gain)


def _until_settled(step: np.ndarray) -> int:
    """Rows enough for this pair's own response, which may be much faster than the plant's slowest."""
    moving = np.flatnonzero(np.abs(step - step[-1]) > 0.02 * np.abs(step).max())
    return max(20, int(1.5 * moving.max(initial=0)))


def onsets(impulses: np.ndarray, early: int) -> np.ndarray:
    """The rows before each impulse response starts, less the one that any sampled plant takes."""
    sizes = np.abs(impulses)
    # A response that grows for long, as a double integrator's does, is judged by its beginning.
    peaks = sizes[:, :early].max(axis=1, keepdims=True)
    return np.maximum(np.argmax(sizes >= _ONSET * peaks, axis=1) - 1, 0)
