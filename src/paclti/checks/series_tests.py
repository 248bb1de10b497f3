"""Statistics of one series. The tests equal statsmodels', whose import takes about as long as a small fit."""

import math

import numpy as np
from scipy.special import chdtrc

from paclti.common.assumptions import LARGE_FACTOR
from paclti.data.regression import with_lags

UNIT_ROOT_CRITICAL = -3.43  # MacKinnon's 1% point for a regression with a constant


def dickey_fuller(series: np.ndarray, most_lags: int = 4) -> float:
    """The augmented statistic, with a constant, and with its lags chosen by BIC."""
    levels = (series - series.mean()) / series.std()
    changes = np.diff(levels)

    def regress(lags: int, skipped: int) -> tuple[float, float]:
        window = with_lags(changes[:, None], skipped)
        design = np.column_stack([levels[skipped:-1], np.ones(len(window)), window[:, 1 : lags + 1]])
        inverse = np.linalg.pinv(design)
        rows = len(window)
        coefficients = inverse @ window[:, 0]
        squares = max(np.sum((window[:, 0] - design @ coefficients) ** 2), 1e-300)
        error = math.sqrt(squares / (rows - lags - 2) * np.sum(inverse[0] ** 2))
        bic = rows * math.log(squares) + lags * math.log(rows)
        return bic, float(coefficients[0]) / max(error, 1e-300)

    best = min(range(most_lags + 1), key=lambda lags: regress(lags, most_lags)[0])
    return regress(best, best)[1]


def ljung_box(series: np.ndarray, lags: int) -> float:
    """The p-value for no autocorrelation up to `lags`."""
    centred = series - series.mean()
    rows = len(series)
    total = sum((centred[lag:] @ centred[:-lag]) ** 2 / (rows - lag) for lag in range(1, lags + 1))
    return float(chdtrc(lags, rows * (rows + 2) * total / max((centred @ centred) ** 2, 1e-300)))


def independent_squares(errors: np.ndarray) -> float:
    """What the square of one row of `errors` (time, channel) is worth, as a share of an independent one.

    For Gaussian errors that is 1/Σρ², over their autocorrelations ρ. The sum ends where these are lost in chance.
    """
    rows = len(errors)
    errors = errors - errors.mean(axis=0)
    spectrum = np.sum(np.abs(np.fft.rfft(errors, 2 * rows, axis=0)) ** 2, axis=1)
    products = np.fft.irfft(spectrum)[:rows]
    squares = (products[1:] / max(products[0], 1e-300)) ** 2
    beyond_chance = np.cumsum(squares - LARGE_FACTOR / rows)
    return 1 / (1 + 2 * float(beyond_chance.max(initial=0)))
