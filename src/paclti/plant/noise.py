"""The noise around a fitted response: a slow disturbance, and a short autoregression on top.

A fitted response absorbs the slow part of the noise, so its residuals look calmer than the noise is. The restricted
likelihood allows for that, and intervals are averaged over every disturbance that the rows cannot rule out.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax

MOST_LAGS = 12  # of the short autoregression; the slow disturbance takes anything longer
# How far the disturbance outweighs the rest at frequency 0, in RMS. A random walk needs the large ones.
_SLOWER_BY = (1.5, 3, 10, 30, 100, 300, 1000, math.inf)
_UNRESOLVED = 1e-11  # of a column's own square


class Whitening(NamedTuple):
    """A filter that starts from rest in each stretch."""

    numerator: np.ndarray = np.ones(1)
    denominator: np.ndarray = np.ones(1)

    def by_stretch(self, tables: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if len(self.numerator) == 1:
            return tables
        return [self._filtered(each.T).T for each in tables]

    def _filtered(self, columns: np.ndarray) -> np.ndarray:
        """Between gaps most columns are of other stretches, and are zero."""
        is_used = columns.any(axis=1)
        found = np.zeros(columns.shape)
        found[is_used] = lfilter(self.numerator, self.denominator, columns[is_used])
        return found

    def applied(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        first, *others = self.by_stretch(tables)
        return np.concatenate([first, *others]) if others else first


class Regressed(NamedTuple):
    """Generalised least squares of a table's last column on the others."""

    whitening: Whitening
    coefficients: np.ndarray
    covariance: np.ndarray
    variance: float  # of the innovations
    log_evidence: float


def regressed(tables: Sequence[np.ndarray], whitening: Whitening) -> Regressed:
    table = whitening.applied(tables)
    products = table.T @ table
    sizes = np.sqrt(np.diag(products)[:-1]).clip(1e-60)
    information = products[:-1, :-1] / np.outer(sizes, sizes) + _UNRESOLVED * np.eye(len(sizes))
    inverse = np.linalg.inv(information) / np.outer(sizes, sizes)
    coefficients = inverse @ products[:-1, -1]
    freedom = max(len(table) - len(sizes), 1)
    variance = max(float(np.sum((table @ np.append(-coefficients, 1)) ** 2)) / freedom, 1e-300)
    log_volume = np.linalg.slogdet(information)[1] / 2 + np.log(sizes).sum()
    price = (len(whitening.numerator) - len(whitening.denominator)) * math.log(len(table)) / 2
    return Regressed(
        whitening, coefficients, variance * inverse, variance, -freedom / 2 * math.log(variance) - log_volume - price
    )


def _disturbances(rows: int, ratios: Sequence[float]) -> Iterator[Whitening]:
    yield Whitening()
    for memory in 3.0 ** np.arange(1, math.log(10 * rows, 3)):
        for ratio in ratios:
            if ratio == math.inf or memory / ratio > 0.5:
                fast = 0.0 if ratio == math.inf else math.exp(-ratio / memory)
                yield Whitening(np.array([1, -math.exp(-1 / memory)]), np.array([1, -fast]))


def with_autoregression(tables: Sequence[np.ndarray], slow: Whitening) -> Regressed:
    """Of as many lags as BIC allows, by the Yule–Walker equations, which keep it stable."""
    tables = slow.by_stretch(tables)
    plain = regressed(tables, Whitening())
    errors = np.concatenate([each @ np.append(-plain.coefficients, 1) for each in tables])
    most = min(MOST_LAGS, len(errors) // 10)
    products = np.array([errors[lag:] @ errors[: len(errors) - lag] for lag in range(most + 1)])
    best = polynomial = np.ones(1)
    gain = best_gain = 0.0
    for lag in range(1, most + 1):
        reflection = -(polynomial @ products[lag:0:-1]) / max(polynomial @ products[:lag], 1e-300)
        polynomial = np.append(polynomial, 0) + reflection * np.append(0, polynomial[::-1])
        gain -= len(errors) * math.log(max(1 - reflection**2, 1e-300)) + math.log(len(errors))
        if gain > best_gain:
            best, best_gain = polynomial, gain
    found = plain if len(best) == 1 else regressed(tables, Whitening(best))
    return found._replace(whitening=slow._replace(numerator=np.convolve(slow.numerator, best)))


def averaged(tables: Sequence[np.ndarray], is_rough: bool = False) -> Regressed:
    """The likeliest noise, with the coefficients' mean and covariance over all. Half the prior is on no disturbance."""
    rows = max(map(len, tables))
    fits = [
        with_autoregression(tables, each) for each in _disturbances(rows, _SLOWER_BY[1::2] if is_rough else _SLOWER_BY)
    ]
    log_weights = np.array([each.log_evidence for each in fits])
    log_weights[0] += math.log(len(fits))
    weights = softmax(log_weights)
    means = np.array([each.coefficients for each in fits])
    mean = weights @ means
    covariance = np.tensordot(weights, [each.covariance for each in fits], 1) + (means - mean).T * weights @ (
        means - mean
    )
    return fits[weights.argmax()]._replace(coefficients=mean, covariance=covariance)
