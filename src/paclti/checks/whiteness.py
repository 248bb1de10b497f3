"""What the past still explains of the errors."""

from collections.abc import Iterator

import numpy as np

from paclti.assumptions import LEVEL, Finding, advice, clear
from paclti.checks.case import Case
from paclti.data.statistics.cross_correlation import correlation_peak, innovations
from paclti.settings import LONGEST_DELAY

_WORTH_MENTIONING = 0.05  # the share of an error's variance that a better predictor would remove


def correlated_errors(case: Case) -> Iterator[Finding]:
    regression = case.regression
    dataset = case.record.dataset
    missed = (regression.p_value < LEVEL) & (regression.gain > _WORTH_MENTIONING)
    if missed.any():
        worst = int(np.argmax(regression.gain * missed))
        remedy = "Raise the order, or check the delay"
        if not case.order_is_settled:
            remedy += ", or use order='auto'"
        yield advice(
            "residuals_correlated",
            f"The errors are correlated with the past: it explains another {regression.gain[worst]:.0%} of the "
            f"error in {dataset.outputs[worst]!r}. The bound holds, but a better predictor exists, and the plant's "
            f"figures may be biased. {remedy}.",
        )
    if not case.problem.settings.feedthrough and (gain := regression.feedthrough_gain.max()) > 0.2:
        yield advice(
            "feedthrough_helps",
            f"The present input would remove {gain:.0%} of an output's error. If it is known when the prediction "
            "is made, and does not itself react to the present output, use feedthrough=True.",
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
    peaks[: max(order, 3) + 1] = 0
    peaks[[lag for lag in range(len(peaks)) if any(period % max(lag, 1) == 0 for period in known)]] = 0
    if peaks.max() > max(_WORTH_MENTIONING**0.5, clear(products.size) / rows**0.5):
        first = int(np.argmax(peaks > 0.7 * peaks.max()))
        period = first + int(np.argmax(peaks[first : first + 1 + first // 4]))
        yield advice(
            "season_suspected",
            f"The errors repeat after {period} rows (correlation {peaks[period]:.2f}). If that is a day, a week or "
            f"another fixed period, use seasons={sorted([*known, period])}.",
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
