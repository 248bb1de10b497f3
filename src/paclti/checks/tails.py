"""Is the noise independent, with the fourth moment that the bounds need? Mild tails and clusters do them no harm."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from paclti.assumptions import LARGE_FACTOR, LEVEL, Assumption, Finding, clear, departure
from paclti.checks.case import Case
from paclti.checks.series_tests import ljung_box
from paclti.data.split.record import row_in
from paclti.data.statistics.batches import batch_means
from paclti.divergence.chains import pareto_k

_NO_VARIANCE_K = 0.5  # from this tail index on, the squared error has no variance

_not_independent = functools.partial(
    departure,
    "heavy_tails",
    Assumption.INDEPENDENT_NOISE,
    "the noise is heavy-tailed or not independent",
    remedy="Rare large errors may be under-represented in this record. Look for outliers or a nonlinearity, or use "
    "bound='model-free'.",
)


def heavy_tails(case: Case) -> Iterator[Finding]:
    evidence = case.draws.evidence
    for name, series in case.innovations.items():
        squares = series**2
        fourth = stats.kurtosis(series / series.std(), fisher=False)
        heaviness = stats.kurtosistest(series / series.std()).statistic
        if evidence.settings.gaussian and abs(heaviness) > clear(2):
            yield _not_independent(f"that in {name!r} has kurtosis {fourth:.3g}, not the 3 that gaussian=True claims")
        elif not evidence.is_theorem and heaviness > clear() and pareto_k(np.log(squares + 1e-300)) > _NO_VARIANCE_K:
            peak = _peak(case, squares)
            yield _not_independent(
                f"that in {name!r} has kurtosis {fourth:.3g}, where a Gaussian has 3, and peaks in {peak}"
            )


def clusters(case: Case) -> Iterator[Finding]:
    """The test is on ranks, so that one outlier cannot decide it."""
    for name, series in case.innovations.items():
        squares = series**2
        means = batch_means(squares, math.isqrt(len(squares)))
        long_run_variance = np.var(means, ddof=1) * len(squares) / len(means)
        if_independent = max(squares.var(), 2 * squares.mean() ** 2)  # the constants never count on less than Gaussian
        if ljung_box(stats.rankdata(squares), 5) < LEVEL and long_run_variance > LARGE_FACTOR * if_independent:
            yield _not_independent(f"large errors in {name!r} come in clusters, as around {_peak(case, squares)}")


def _peak(case: Case, squares: np.ndarray) -> str:
    residuals = case.residuals
    return case.record.dataset.locate(*row_in(residuals.spans, residuals.rows - len(squares) + int(squares.argmax())))
