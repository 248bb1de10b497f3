"""The error of predicting several steps ahead, with the inputs known."""

import functools

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from paclti.systems.lti import Response, StateSpace, full_response, mean_response, response_difference
from paclti.systems.predictor import complement, error_filter
from paclti.threads import in_threads

_BATCH = 50


def carried_forward(errors: np.ndarray, steps: int, difference: int = 0) -> np.ndarray:
    """N_0 … N_{steps−1}: how a one-step error moves later outputs, for error filters (..., lag, output, channel).

    N is the inverse of the filter's part that reads the outputs, summed once for each difference.
    """
    *batch, lags, outputs, _ = errors.shape
    on_outputs = errors[..., -outputs:]
    found = np.zeros((*batch, steps, outputs, outputs))
    found[..., 0, :, :] = np.eye(outputs)
    for step in range(1, steps):
        reach = min(step, lags - 1)
        earlier = found[..., step - reach : step, :, :][..., ::-1, :, :]
        found[..., step, :, :] = -np.einsum("...kab,...kbc->...ac", on_outputs[..., 1 : reach + 1, :, :], earlier)
    for _ in range(difference):
        found = found.cumsum(axis=-3)
    return found


def errors_ahead(errors: Response, steps: int, difference: int = 0) -> Response:
    """From the filter of the one-step error e, that of the `steps`-step error Σ N_j e(t − j)."""
    if steps == 1:
        return errors
    N = carried_forward(errors.head, steps, difference)
    lags = errors.head.shape[-3] + steps - 1
    size = next_fast_len(lags, real=True)
    head = irfft(rfft(N, size, axis=-3) @ rfft(errors.head, size, axis=-3), size, axis=-3)[..., :lags, :, :]
    mass = np.abs(N).sum(axis=-3)
    moment = np.einsum("k,...kab->...ab", np.arange(steps, dtype=float), np.abs(N))
    return Response(head, mass @ errors.tail, mass @ errors.tail_moment + moment @ errors.tail)


def mean_prediction(draws: StateSpace, steps: int, difference: int = 0) -> np.ndarray:
    """The response of the mean of the draws' `steps`-step predictions. That is what a bound on the draws covers."""

    def summed(start: int) -> np.ndarray:
        batch = draws.take(slice(start, start + _BATCH))
        if steps == 1:
            return len(batch.A) * mean_response(batch)
        errors = errors_ahead(error_filter(full_response(batch)), steps, difference)
        return complement(errors.head).sum(axis=0)

    sums = in_threads(summed, range(0, len(draws.A), _BATCH), most=8)
    return functools.reduce(lambda total, each: response_difference(total, -each), sums) / len(draws.A)
