"""Is the noise independent, with the fourth moment that the bounds need? Mild tails and clusters do them no harm."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata

from paclti.checks.drift import LEVEL, Yardstick
from paclti.checks.series_tests import kurtosis, ljung_box
from paclti.data.record import count_rows, row_in
from paclti.data.residuals import Residuals
from paclti.divergence.chains import pareto_k
from paclti.errors import Notice
from paclti.evidence.evidence import Evidence

_HEAVY_KURTOSIS = 5.0
_NO_VARIANCE_K = 0.5  # from this tail index on, the squared error has no variance
_STRONG_CLUSTERS = 2.0  # times the variance that independent errors would give their mean square


def tails(innovations: np.ndarray, residuals: Residuals, evidence: Evidence, yardstick: Yardstick) -> Iterator[Notice]:
    record, seen = evidence.record, []
    for name, series in zip(record.dataset.outputs, innovations.T, strict=True):
        fourth, chance, squares = kurtosis(series), 6 * math.sqrt(24 / len(series)), series**2
        largest = record.dataset.locate(*row_in(residuals.spans, residuals.rows - len(series) + int(squares.argmax())))
        if evidence.settings.gaussian and abs(fourth - 3) > chance:
            seen.append(f"the noise in {name!r} has kurtosis {fourth:.3g}, not the 3 that gaussian=True claims")
        elif not evidence.is_theorem and fourth > max(_HEAVY_KURTOSIS, 3 + chance):
            one_row = squares.max() / squares.mean() * yardstick.loss / count_rows(record.split.scored)
            if pareto_k(np.log(squares + 1e-300)) > _NO_VARIANCE_K or one_row > yardstick.margin / 3:
                seen.append(
                    f"the noise in {name!r} has kurtosis {fourth:.3g}, where a Gaussian has 3, and peaks in {largest}"
                )
        # Ranks keep one outlier from deciding. Two-point noise has no volatility, only misfit.
        if fourth > 1.5 and ljung_box(rankdata(squares), 5) < LEVEL and _clustering(squares) > _STRONG_CLUSTERS:
            seen.append(f"large errors in {name!r} come in clusters, as around {largest}")
    if seen:
        yield Notice(
            "heavy_tails",
            f"The noise is heavy-tailed or not independent: {'; '.join(seen)}. Rare large errors may be under-"
            "represented in this record. Look for outliers or a nonlinearity, or use bound='model-free'.",
        )


def _clustering(squares: np.ndarray) -> float:
    """The long-run variance by batch means, over the plain one."""
    means = [batch.mean() for batch in np.array_split(squares, math.isqrt(len(squares)))]
    return float(np.var(means, ddof=1) * len(squares) / len(means) / squares.var())
