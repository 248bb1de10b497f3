"""Checks of the errors: are there enough, are they as foreseen, how heavy are their tails, and what still explains
them?"""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from paclti.bounds.claim import chosen_bound
from paclti.checks.case import Case
from paclti.checks.series_tests import independent_squares, ljung_box
from paclti.common.assumptions import LARGE_FACTOR, LEVEL, Assumption, Finding, advice, clear, departure
from paclti.common.errors import InputError
from paclti.common.rounding import upward
from paclti.common.settings import LONGEST_DELAY
from paclti.core.predictors import over
from paclti.core.residuals import batch_means
from paclti.core.scores import rows_to_score
from paclti.data.record import row_in
from paclti.data.regression import correlation_peak, innovations
from paclti.inference.diagnostics import error_of_mean, pareto_k

FEWEST_ERRORS = 48  # the tests compare at least 12 blocks of 4
_NOTABLE_SHARE = 0.1  # of the loss; about the least margin that a record of ordinary length gives
_UNSTEADY_REMEDY = "Use a steady stretch of the record, or a longer one."
_NO_VARIANCE_K = 0.5  # from this tail index on, the squared error has no variance
_not_independent = functools.partial(
    departure,
    "heavy_tails",
    Assumption.INDEPENDENT_NOISE,
    "the noise is heavy-tailed or not independent",
    remedy="Rare large errors may be under-represented in this record. Look for outliers or a nonlinearity.",
)
_BAND = 0.9
_BAND_DRAWS = 64
_WRONG_MISSES = 1.5  # the factor by which a band must miss too often or too seldom; a judgement
_WORTH_MENTIONING = 0.05  # the share of an error's variance that a better predictor would remove


def too_few_errors(case: Case) -> Iterator[Finding]:
    """Errors that last for many rows count as few. A generator or limits give constants that need none."""
    residuals = case.residuals
    count = residuals.rows * independent_squares(residuals.errors @ case.weights.T)
    if count < FEWEST_ERRORS:
        found = departure(
            "unchecked",
            Assumption.SHORT_MEMORY,
            "the record holds too few independent errors to estimate the constants or check the assumptions",
            f"its {residuals.rows:,} rows after the start-up are worth {int(count)}, and {FEWEST_ERRORS} are needed",
            "Give a longer record.",
        )
        is_estimated = not case.draws.evidence.is_theorem
        yield replace(found, breaks=found.breaks | {Assumption.RIGHT_CONSTANTS}) if is_estimated else found


def unforeseen_errors(case: Case) -> Iterator[Finding]:
    """The posterior has adapted to the scored rows. The prior has not, so it shows what a new period would bring."""
    prior = case.sample.prior
    if not case.record.split.prior:
        return
    guess = float(prior.on_prior_rows.expected.mean())
    worse = float(np.median(prior.some(32).scored_losses())) / guess
    better = guess / case.loss
    if worse > LARGE_FACTOR:
        reason = f"what the prior rows taught errs {worse:.2g} times as much on the scored rows"
        seen = "the plant, its noise or its inputs have changed"
        yield departure("unsteady_errors", Assumption.PRIOR_CARRIES_OVER, reason, seen, _UNSTEADY_REMEDY)
    elif better > LARGE_FACTOR:
        reason = f"the scored rows' error is {1 / better:.2g} times the prior rows'"
        seen = "they may be a quiet spell"
        yield departure("unsteady_errors", Assumption.SUITABLE_CAP, reason, seen, _UNSTEADY_REMEDY)


def binding_cap(case: Case) -> Iterator[Finding]:
    """The claim is for the capped error whatever the caps take, but then it says less about the plain one."""
    name = chosen_bound(case.sample.prior, case.problem.alpha)
    if (share := case.claim.excess(name) / case.loss) > _NOTABLE_SHARE:
        yield advice(
            "capped",
            f"The caps took {upward(100 * min(1.0, share), 2)}% of the measured squared error, in spells worse than "
            "any in the prior rows. The bound includes that as measured, but more such spells are not covered. Look "
            "for outliers, or give a record whose first half holds such spells too.",
        )


def miscalibrated(case: Case) -> Iterator[Finding]:
    """For a model with a distribution of its own."""
    draws = case.draws.predictors
    if not draws.has_distribution:
        return
    some = draws.some(_BAND_DRAWS)
    spans = rows_to_score(case.record).scored
    dataset = case.record.origin.dataset.cut_at(
        sum(map(len, case.record.origin.dataset.segments[: spans[-1].segment])) + spans[-1].stop
    )
    try:
        pieces = list(over(some, dataset, spans, lambda *given: some.predicted(*given).covered(_BAND)[None]))
    except InputError:  # it has no sampler
        return
    covered = np.concatenate(pieces, axis=1).mean(axis=-1)
    share = float(covered.mean())
    error = max(error_of_mean(covered), math.sqrt(_BAND * (1 - _BAND) / covered.size))
    misses = (1 - share) / (1 - _BAND)
    if abs(share - _BAND) > clear(2) * error and not 1 / _WRONG_MISSES < misses < _WRONG_MISSES:
        fault = "small" if share < _BAND else "large"
        yield advice(
            "miscalibrated",
            f"The model's own {_BAND:.0%} band covers {share:.0%} of the scored rows, so its noise is too {fault}, or "
            "of the wrong shape. Let it learn its scale, or try another distribution. Bands for new rows are "
            "corrected as they go, but sampled paths are not.",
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
        if ljung_box(stats.rankdata(squares), 5) < LEVEL and long_run_variance > LARGE_FACTOR * squares.var():
            yield _not_independent(f"large errors in {name!r} come in clusters, as around {_peak(case, squares)}")


def _peak(case: Case, squares: np.ndarray) -> str:
    residuals = case.residuals
    return case.record.dataset.locate(*row_in(residuals.spans, residuals.rows - len(squares) + int(squares.argmax())))


def _better_predictor(case: Case) -> str:
    family = case.problem.structure
    if not case.problem.family_name:
        return "Let the model read more of the past."
    if case.problem.selection is None:
        return "Use order='auto', or raise the order."
    if family.order < case.regression.lags:
        return f"Use family='arx' with order={case.regression.lags}."
    return "The later rows differ from the first half, on which the order was chosen. Try a higher one."


def correlated_errors(case: Case) -> Iterator[Finding]:
    regression = case.regression
    dataset = case.record.dataset
    if case.draws.steps > 1:  # such forecasts were made without the last rows
        return
    missed = (regression.p_value < LEVEL) & (regression.gain > _WORTH_MENTIONING)
    if missed.any():
        worst = int(np.argmax(regression.gain * missed))
        yield advice(
            "residuals_correlated",
            f"The errors are correlated with the past: it explains another {regression.gain[worst]:.0%} of the "
            f"error in {dataset.outputs[worst]!r}. The bound holds, but a better predictor exists. "
            f"{_better_predictor(case)}",
        )
    if dataset.has_forecasts or case.problem.settings.feedthrough:
        return
    if (gain := regression.feedthrough_gain.max()) > 0.2:
        remedy = "use feedthrough=True" if case.problem.family_name else "let the model read it"
        yield advice(
            "feedthrough_helps",
            f"The present input would remove {gain:.0%} of an output's error. If it is known when the prediction "
            f"is made, and does not itself react to the present output, {remedy}.",
        )


def periods(case: Case) -> Iterator[Finding]:
    """A lag beyond the predictor's reach at which the errors repeat."""
    regression = case.regression
    order = case.problem.structure.order
    rows = len(regression.innovations)
    known = case.record.origin.trend.periods
    centred = regression.innovations - regression.innovations.mean(axis=0)
    products = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * rows, axis=0)) ** 2, axis=0)[: rows // 4]
    peaks = (products / products[0].clip(1e-300)).max(axis=1)
    peaks[: max(order, 3, case.draws.steps) + 1] = 0
    peaks[[lag for lag in range(len(peaks)) if any(period % max(lag, 1) == 0 for period in known)]] = 0
    if peaks.max() > max(_WORTH_MENTIONING**0.5, clear(products.size) / rows**0.5):
        first = int(np.argmax(peaks > 0.7 * peaks.max()))
        period = first + int(np.argmax(peaks[first : first + 1 + first // 4]))
        remedy = f"use seasons={sorted([*known, period])}" if case.problem.family_name else "give the model that season"
        yield advice(
            "season_suspected",
            f"The errors repeat after {period} rows (correlation {peaks[period]:.2f}). If that is a day, a week or "
            f"another fixed period, {remedy}.",
        )


def late_inputs(case: Case) -> Iterator[Finding]:
    """A model that is merely too small leaves peaks too: just beyond its order, or of an input that acts sooner."""
    residuals = case.residuals
    record = case.record
    order = case.problem.structure.order
    dataset = record.dataset
    longest = min(len(residuals.errors) // 5, LONGEST_DELAY)
    new_inputs = innovations(residuals.signals[:, : record.n_inputs]).T
    new_outputs = innovations(residuals.signals[:, record.n_inputs :])
    for name, new_input, delay in zip(dataset.inputs, new_inputs, record.delays, strict=False):
        peak = correlation_peak(new_input, residuals.errors, longest)
        reach = delay + order + 2
        first = correlation_peak(new_input, new_outputs, longest)
        if first and first.lag <= reach:
            continue
        if peak and peak.share > _WORTH_MENTIONING and peak.lag > reach:
            yield advice(
                "delay_suspected",
                f"The input {name!r} explains {peak.share:.0%} of the error in {dataset.outputs[peak.column]!r} at a "
                f"lag of {peak.lag} rows, beyond this predictor's reach. "
                f"Try a delay of {peak.lag - 1}, or a little less.",
            )
