"""What the past still explains of the errors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import fdtrc

from paclti.checks.drift import LEVEL
from paclti.data.dataset import Dataset
from paclti.data.echoes import innovations, strongest_echo
from paclti.data.record import Record
from paclti.data.residuals import Residuals
from paclti.errors import Notice
from paclti.settings import LONGEST_DELAY, Settings

LEAST_ROWS = 48
_WORTH_MENTIONING = 0.05  # the share of an error's variance that a better predictor would remove


class Regression(NamedTuple):
    """The errors, regressed on the past."""

    innovations: np.ndarray
    gain: np.ndarray  # for each output, the share of its error that the permitted past explains
    p_value: np.ndarray
    feedthrough_gain: np.ndarray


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


def whiteness(regression: Regression, dataset: Dataset, settings: Settings, chosen: bool) -> Iterator[Notice]:
    """`chosen` says that order="auto" picked this model, or that it was made elsewhere."""
    missed = (regression.p_value < LEVEL) & (regression.gain > _WORTH_MENTIONING)
    if missed.any():
        worst = int(np.argmax(regression.gain * missed))
        remedy = "Raise the order, or check the delay"
        if not chosen:
            remedy += ", or use order='auto'"
        yield Notice(
            "residuals_correlated",
            f"The errors are correlated with the past: it explains another {regression.gain[worst]:.0%} of the "
            f"error in {dataset.outputs[worst]!r}. The bound holds, but a better predictor exists. {remedy}.",
        )
    if not settings.feedthrough and (gain := regression.feedthrough_gain.max()) > 0.2:
        yield Notice(
            "feedthrough_helps",
            f"The present input would remove {gain:.0%} of an output's error. If it is known when the prediction "
            "is made, and does not itself react to the present output, use feedthrough=True.",
        )


def periods(regression: Regression, record: Record, order: int) -> Iterator[Notice]:
    """A lag beyond the predictor's reach at which the errors repeat."""
    rows, known = len(regression.innovations), record.origin.trend.periods
    centred = regression.innovations - regression.innovations.mean(axis=0)
    products = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * rows, axis=0)) ** 2, axis=0)[: rows // 4]
    echoes = (products / products[0].clip(1e-300)).max(axis=1)
    echoes[: max(order, 3) + 1] = 0
    echoes[[lag for lag in range(len(echoes)) if any(period % max(lag, 1) == 0 for period in known)]] = 0
    if echoes.max() > max(_WORTH_MENTIONING**0.5, 6 / rows**0.5):
        first = int(np.argmax(echoes > 0.7 * echoes.max()))
        period = first + int(np.argmax(echoes[first : first + 1 + first // 4]))
        yield Notice(
            "season_suspected",
            f"The errors repeat after {period} rows (correlation {echoes[period]:.2f}). If that is a day, a week or "
            f"another fixed period, use seasons={sorted([*known, period])}.",
        )


def late_inputs(residuals: Residuals, record: Record, order: int) -> Iterator[Notice]:
    """A model that is merely too small leaves echoes too: just beyond its order, or of an input that acts sooner."""
    dataset, longest = record.dataset, min(len(residuals.errors) // 5, LONGEST_DELAY)
    new_inputs = innovations(residuals.signals[:, : record.n_inputs]).T
    new_outputs = innovations(residuals.signals[:, record.n_inputs :])
    for name, new_input, delay in zip(dataset.inputs, new_inputs, record.delays, strict=False):
        echo = strongest_echo(new_input, residuals.errors, longest)
        reach, first = delay + order + 2, strongest_echo(new_input, new_outputs, longest)
        if first and first.lag <= reach:
            continue
        if echo and echo.share > _WORTH_MENTIONING and echo.lag > reach:
            yield Notice(
                "delay_suspected",
                f"The input {name!r} explains {echo.share:.0%} of the error in {dataset.outputs[echo.column]!r} at a "
                f"lag of {echo.lag} rows, beyond this predictor's reach. "
                f"Try a delay of {echo.lag - 1}, or a little less.",
            )
