"""Checks of what the bounds assume of the data. Each says what was seen and what to do.

Every test runs at about the 0.1% level, so that together they seldom cry wolf.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import fdtrc, stdtrit
from scipy.stats import rankdata

from paclti.checks.series_tests import UNIT_ROOT_CRITICAL, dickey_fuller, kurtosis, ljung_box
from paclti.data.dataset import Dataset
from paclti.data.residuals import Residuals
from paclti.errors import Notice
from paclti.settings import Settings

LEAST_ROWS = 48
_LEVEL = 1e-3
_DRIFT_BLOCKS = 32
_HEAVY_KURTOSIS = 5.0
_WORTH_MENTIONING = 0.05  # the share of an error's variance that a better predictor would remove


class Regression(NamedTuple):
    """The errors, regressed on the past."""

    innovations: np.ndarray
    gain: np.ndarray  # for each output, the share of its error that the permitted past explains
    p_value: np.ndarray
    feedthrough_gain: np.ndarray


def _shift(series: np.ndarray) -> tuple[float, float, float, float] | None:
    """The clearest change in the mean of block values, if significant: its size, where, before and after."""
    count = len(series)
    found = []
    for cut in range(2, count - 1):
        early, late = series[:cut], series[cut:]
        spread = (early.var() * cut + late.var() * (count - cut)) / (count - 2) * (1 / cut + 1 / (count - cut))
        size = abs(late.mean() - early.mean()) / math.sqrt(spread + 1e-300)
        found.append((size, cut / count, early.mean(), late.mean()))
    return max(found) if max(found)[0] > -stdtrit(count - 2, _LEVEL / len(found)) else None


def _coarse(blocks: np.ndarray) -> np.ndarray:
    pieces = np.array_split(blocks, min(_DRIFT_BLOCKS, len(blocks) // 4))
    return np.array([piece.mean() for piece in pieces])


def stationarity(residuals: Residuals, dataset: Dataset, known: bool) -> Iterator[Notice]:
    """A known generator may be as slow as it likes, so then only the error is judged."""
    seen = []
    for name, levels in zip(dataset.names, residuals.levels.T, strict=True):
        if known or not np.ptp(levels):
            continue
        if name in dataset.outputs and dickey_fuller(levels) > UNIT_ROOT_CRITICAL:
            seen.append(f"{name!r} wanders like a random walk (a unit root cannot be ruled out)")
        elif shift := _shift(_coarse(levels)):
            seen.append(
                f"the level of {name!r} moves by {shift[3] - shift[2]:+.3g} about {shift[1]:.0%} into the record"
            )
    if shift := _shift(np.log(_coarse(residuals.powers) + 1e-300)):
        factor = math.exp(shift[3] - shift[2])
        seen.append(f"the squared error changes by a factor of {factor:.2g} about {shift[1]:.0%} into the record")
    if seen:
        yield Notice(
            "nonstationary",
            f"The record does not look stationary: {'; '.join(seen)}. Future error may be unlike the past. "
            "Use a steady stretch or a longer record, or difference or detrend the data.",
        )


def _lagged(values: np.ndarray, lags: int) -> np.ndarray:
    return sliding_window_view(values[:-1], lags, axis=0).reshape(len(values) - lags, values.shape[1] * lags)


def regress_errors(residuals: Residuals, inputs: int, settings: Settings, parameters: int) -> Regression:
    signals, errors = residuals.signals, residuals.errors
    signals = signals / np.where(signals.std(axis=0) > 0, signals.std(axis=0), 1)
    lags = int(np.clip(len(errors) // (10 * signals.shape[1]), 1, 12))
    wanted, own_past = errors[lags:], _lagged(errors / errors.std(axis=0), lags)

    def left(*parts: np.ndarray) -> tuple[np.ndarray, int]:
        design = np.column_stack([np.ones(len(wanted)), *parts])
        solution, _, rank, _ = np.linalg.lstsq(design, wanted, rcond=1e-10)
        return wanted - design @ solution, len(wanted) - int(rank)

    # An inputs-only predictor's errors are rightly coloured, so their own past is not held against it.
    base = [] if settings.past_outputs else [own_past]
    past = [*base, _lagged(signals if settings.past_outputs else signals[:, :inputs], lags)]
    fits = left(*base), left(*past), left(*past, signals[lags:, :inputs])
    before, after, direct = (np.sum(rest**2, axis=0) / max(free, 1) for rest, free in fits)
    used, free = fits[0][1] - fits[1][1], max(fits[1][1], 1)
    # The predictor is not a least-squares fit to these rows, so its parameters count as freedom too.
    ratio = (before * fits[0][1] - after * free) / (used + parameters) / after
    p_value = fdtrc(used + parameters, free, ratio.clip(0))
    return Regression(fits[1][0], 1 - after / before, p_value, 1 - direct / after)


def whiteness(regression: Regression, dataset: Dataset, settings: Settings) -> Iterator[Notice]:
    missed = (regression.p_value < _LEVEL) & (regression.gain > _WORTH_MENTIONING)
    if missed.any():
        worst = int(np.argmax(regression.gain * missed))
        yield Notice(
            "residuals_correlated",
            f"The errors are correlated with the past: it explains another {regression.gain[worst]:.0%} of the "
            f"error in {dataset.outputs[worst]!r}. The bound holds, but a better predictor exists. Raise the order, "
            "check the delay, or use order='auto'.",
        )
    if not settings.feedthrough and (gain := regression.feedthrough_gain.max()) > 0.2:
        yield Notice(
            "feedthrough_helps",
            f"The present input would remove {gain:.0%} of an output's error. If it is known when the prediction "
            "is made, and does not itself react to the present output, use feedthrough=True.",
        )


def tails(innovations: np.ndarray, dataset: Dataset, gaussian: bool, stated: bool) -> Iterator[Notice]:
    seen = []
    for name, series in zip(dataset.outputs, innovations.T, strict=True):
        fourth, chance = kurtosis(series), 6 * math.sqrt(24 / len(series))
        if gaussian and abs(fourth - 3) > chance:
            seen.append(f"the noise in {name!r} has kurtosis {fourth:.3g}, not the 3 that gaussian=True claims")
        elif not stated and fourth > max(_HEAVY_KURTOSIS, 3 + chance):
            seen.append(f"the noise in {name!r} has kurtosis {fourth:.3g} (Gaussian noise has 3)")
        # Ranks keep one outlier from deciding. Two-point noise has no volatility, only misfit.
        if ljung_box(rankdata(np.abs(series)), 5) < _LEVEL and fourth > 1.5:
            seen.append(f"large errors in {name!r} come in clusters")
    if seen:
        yield Notice(
            "heavy_tails",
            f"The noise is heavy-tailed or not independent: {'; '.join(seen)}. Rare large errors may be under-"
            "represented in this record. Look for outliers, saturation or other nonlinearity, or transform the output.",
        )
