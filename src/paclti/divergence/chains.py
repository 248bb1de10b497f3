"""ArviZ, under either of its generations, and Monte Carlo errors of correlated draws."""

import functools
import math
import os
import tempfile
import warnings
from typing import Any

import numpy as np


@functools.cache
def arviz() -> Any:
    """ArviZ 0.x announces its successor on import, and fails if it cannot note that it did."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            import arviz as module
        except OSError:
            from unittest.mock import patch

            with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, XDG_CACHE_HOME=scratch):
                import arviz as module
    return module


def is_legacy() -> bool:
    return bool(arviz().__version__.startswith("0."))


def _varies(series: np.ndarray) -> bool:
    return series.shape[1] >= 8 and bool(np.isfinite(series).all() and np.ptp(series) > 0)


def effective_size(series: np.ndarray, method: str = "bulk") -> float:
    """Of draws shaped (chain, draw). A constant counts in full."""
    if not _varies(series):
        return float(series.size)
    # ArviZ takes a tiny range for a constant, so the units must go first.
    unit = (series - series.mean()) / np.ptp(series)
    quantiles = {"prob": (0.05, 0.95)} if method == "tail" else {}
    return float(arviz().ess(unit, method=method, **quantiles))


def r_hat(series: np.ndarray) -> float:
    """The rank-normalised split R-hat. A single chain is compared with itself, in quarters."""
    if len(series) == 1:
        series = series[:, : series.size // 2 * 2].reshape(2, -1)
    return float(arviz().rhat(series)) if _varies(series) else 1.0


def error_of_mean(series: np.ndarray) -> float:
    if not np.isfinite(series).all():
        return math.inf
    return float(series.std() / math.sqrt(min(effective_size(series, "mean"), series.size)))


def pareto_k(log_terms: np.ndarray) -> float:
    """The tail index of positive terms. Above 0.7 their mean is not to be trusted, and errs low."""
    centred = np.ravel(log_terms) - np.max(log_terms)
    if not np.isfinite(centred.max()):
        return math.inf
    if np.quantile(centred, 0.8) > -1e-6:  # no tail at all, which ArviZ cannot fit
        return 0.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if is_legacy():
            return float(arviz().psislw(centred)[1])
        from arviz_stats.base import array_stats

        return float(array_stats.psislw(-centred)[1])  # this one negates its input
