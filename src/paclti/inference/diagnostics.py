"""Diagnostics of correlated draws, from arviz-stats, with plain answers for the cases that it leaves undefined."""

import math
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

_FEWEST_DRAWS = 8  # a chain
_FEWEST_TERMS = 25  # to fit a tail to


class Estimate(NamedTuple):
    """A figure and its Monte Carlo standard error."""

    value: float
    error: float

    @classmethod
    def of_mean(cls, series: np.ndarray) -> "Estimate":
        return cls(float(series.mean()), error_of_mean(series))


def _varies(series: np.ndarray) -> bool:
    return series.shape[1] >= _FEWEST_DRAWS and bool(np.isfinite(series).all() and np.ptp(series) > 0)


def effective_size(series: np.ndarray, method: str = "bulk") -> float:
    """Of draws shaped (chain, draw), for their "bulk", "tail" or "mean". A constant counts in full."""
    if not _varies(series):
        return float(series.size)
    unit_range = series / np.ptp(series)  # arviz-stats takes a tiny range for a constant
    return float(array_stats.ess(unit_range, method=method, prob=(0.05, 0.95) if method == "tail" else None))


def r_hat(series: np.ndarray) -> float:
    """The rank-normalised split R-hat. A single chain is compared with itself, in quarters."""
    if len(series) == 1:
        series = series[:, : series.size // 2 * 2].reshape(2, -1)
    if not _varies(series):
        return 1.0
    with np.errstate(divide="ignore", invalid="ignore"):  # chains that never move have no variance to divide by
        return float(np.nan_to_num(array_stats.rhat(series), nan=math.inf, posinf=math.inf))


def error_of_mean(series: np.ndarray) -> float:
    if not np.isfinite(series).all():
        return math.inf
    return float(series.std() / math.sqrt(min(effective_size(series, "mean"), series.size)))


def pareto_k(log_terms: np.ndarray) -> float:
    """The tail index of positive terms. Above 0.7 their mean is not to be trusted, and errs low."""
    if not np.isfinite(np.max(log_terms)):
        return math.inf
    relative = np.ravel(log_terms - np.max(log_terms))
    tail_share = min(0.2, 3 / math.sqrt(len(relative)))  # of the terms, to which ArviZ fits the tail
    if np.quantile(relative, 1 - tail_share / 2) > -1e-6:  # the largest terms are tied, so there is no tail
        return 0.0
    if len(relative) < _FEWEST_TERMS:
        return math.inf
    with np.errstate(all="ignore"):  # a tail that one term swamps underflows
        k = float(array_stats.psislw(-relative)[1])  # it takes negative log weights
    return k if math.isfinite(k) else math.inf
