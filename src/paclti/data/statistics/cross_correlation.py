"""The lag at which a prewhitened input's cross-correlation with a series peaks."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from paclti.assumptions import clear
from paclti.data.statistics.regression import with_lags

_WHITENING_LAGS = 10


class Peak(NamedTuple):
    lag: int
    column: int  # of the series
    share: float  # of that column's variance


def innovations(series: np.ndarray) -> np.ndarray:
    """Of (time, channel): what each channel's own recent past does not predict. The first rows are 0."""
    lags = min(_WHITENING_LAGS, len(series) // 10)
    result = np.zeros(series.shape)
    for channel, values in enumerate((series - series.mean(axis=0)).T):
        window = with_lags(values[:, None], lags)
        past = np.column_stack([window[:, 1:], np.ones(len(window))])
        result[lags:, channel] = window[:, 0] - past @ np.linalg.lstsq(past, window[:, 0], rcond=1e-10)[0]
    return result


def correlation_peak(new_input: np.ndarray, series: np.ndarray, longest: int) -> Peak | None:
    """`new_input` is one input's `innovations`. None if no lag up to `longest` is clear."""
    rows = len(series)
    centred = series - series.mean(axis=0)
    products = scipy.signal.fftconvolve(centred, new_input[::-1, None], axes=0)[rows - 1 : rows + longest]
    shares = products**2 / (np.sum(centred**2, axis=0) * np.sum(new_input**2)).clip(1e-300)
    lag, column = divmod(int(np.argmax(shares)), series.shape[1])
    share = float(shares[lag, column])
    return Peak(lag, column, share) if math.sqrt(share * rows) > clear(2 * shares.size) else None
