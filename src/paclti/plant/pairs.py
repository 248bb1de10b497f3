"""The figures of one input's effect on one output, as they are saved. Times are in rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from paclti.assumptions import clear
from paclti.settings import LONGEST_DELAY
from paclti.systems.first_order import LagFit, fit_lag, unit_step

POOR_FIT = 0.05  # of a step response's peak: with a larger misfit, one lag and a dead time are a poor summary
_SCORES = np.linspace(-3.5, 3.5, 29)  # standard normal ones, at which quantiles are kept
_MOST_FITTED = 200
_ONSET = 0.1  # of an impulse response's peak
_SHARP = 30  # times the draws' spread: of an impulse response's peak, for its onset to be read directly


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
    return Pair(output, source, "", *map(Spread.of, (gain, onset, *summary[1:])))


def pair_of_responses(output: str, source: str, impulses: np.ndarray, gains: np.ndarray, early: int) -> Pair:
    """From draws (draw, lag) of an impulse response, which starts within its `early` lags."""
    some = impulses[:_MOST_FITTED]
    summary = fit_lag(some.cumsum(axis=1)[:, : _until_settled(np.median(some, axis=0).cumsum())])
    is_sharp = np.abs(some[:, :early].mean(axis=0)).max() > _SHARP * some[:, :early].std(axis=0).max()
    # A threshold on a noisy response gives a wrong onset.
    onset = onsets(some, early) if is_sharp or np.median(summary.misfit) > 2 * POOR_FIT else summary.dead_time
    pair = Pair(output, source, "", *map(Spread.of, (gains, onset, *summary[1:])))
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
