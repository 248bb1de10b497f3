"""Predictions and their errors beyond one step, where a predictor is fed its own outputs."""

import functools
import math

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from paclti.common.threads import in_threads
from paclti.linear.lti import (
    Response,
    StateSpace,
    delayed,
    full_response,
    impulse_response,
    mean_response,
    register_response,
    response_difference,
)
from paclti.linear.predictor import complement, error_filter

_BATCH = 50
_LONGEST_STEP_RESPONSE = 8192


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


def plant_of(predictors: StateSpace) -> StateSpace:
    """The system from (inputs, innovations) to the outputs that predictors imply: A + K C, and so on."""
    A, gains, C, D = predictors
    outputs = C.shape[-2]
    K = gains[..., -outputs:]
    return StateSpace(A + K @ C, gains + K @ D, C, D + np.eye(outputs, D.shape[-1], D.shape[-1] - outputs))


def steady_state(predictors: StateSpace) -> tuple[np.ndarray, np.ndarray]:
    """I − Σh_y and Σh_x for a batch of stable predictors: at rest, the first times y equals the second times x."""
    A, B, C, D = predictors
    heads = register_response(predictors)
    total = C @ np.linalg.solve(np.eye(A.shape[-1]) - A, B) + D if heads is None else heads.sum(axis=1)
    outputs = C.shape[-2]
    return np.eye(outputs) - total[..., -outputs:], total[..., :-outputs]


def steady_state_gains(predictors: StateSpace) -> np.ndarray:
    """(member, output, input), of the plants that the predictors imply."""
    on_outputs, on_inputs = steady_state(predictors)
    return np.linalg.pinv(on_outputs) @ on_inputs


def delay_inputs(signal: np.ndarray, delays: np.ndarray) -> np.ndarray:
    return delayed(signal[:, None, :], delays)[: len(signal), 0]


def run_on(heads: np.ndarray, signal: np.ndarray, observed: int, intercepts: np.ndarray) -> np.ndarray:
    """The outputs (member, time, out) from row `observed` on, each predicted by a response from those before it."""
    members, lags, outputs, _ = heads.shape
    rows = np.tile(np.pad(signal, ((lags - 1, 0), (0, 0))), (members, 1, 1))
    rows[:, lags - 1 + observed :, -outputs:] = 0
    backwards = heads[:, ::-1].transpose(0, 2, 1, 3).reshape(members, outputs, -1)
    for time in range(observed, len(signal)):
        past = rows[:, time : time + lags].reshape(members, -1, 1)
        rows[:, time + lags - 1, -outputs:] = (backwards @ past)[..., 0] + intercepts
    return rows[:, lags - 1 + observed :, -outputs:]


def free_runs(predictors: StateSpace, signal: np.ndarray, observed: int, intercepts: np.ndarray) -> np.ndarray:
    """`run_on` for a batch of systems, each started at rest."""
    if (heads := register_response(predictors)) is not None:
        return run_on(heads, signal, observed, intercepts)
    members, outputs, states = predictors.C.shape
    step = np.block([[predictors.A, predictors.B], [predictors.C, predictors.D]])
    state_and_row = np.zeros((members, step.shape[-1], 1))
    result = np.empty((members, len(signal) - observed, outputs))
    for time, row in enumerate(signal):
        state_and_row[:, states:, 0] = row
        if time >= observed:
            state_and_row[:, -outputs:] = step[:, states:] @ state_and_row + intercepts[..., None]
            result[:, time - observed] = state_and_row[:, -outputs:, 0]
        state_and_row[:, :states] = step[:, :states] @ state_and_row
    return result


def noise_variance(psi: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Of each output's error 1, 2, … steps ahead, as (step, output)."""
    return np.cumsum(np.einsum("kij,jl,kil->ki", psi, covariance, psi), axis=0)


def with_delay_states(system: StateSpace, delays: np.ndarray) -> StateSpace:
    """One system that holds each input back by its delay, in extra states."""
    states = len(system.A)
    extra = int(delays.sum())
    ends = np.cumsum(delays)
    shift = np.zeros((extra, extra))
    entry = np.zeros((extra, len(delays)))
    tap = np.zeros((len(delays), extra))
    through = np.diag((delays == 0).astype(float))
    for channel in np.flatnonzero(delays):
        line = slice(ends[channel] - delays[channel], ends[channel])
        shift[line, line] = np.eye(delays[channel], k=-1)
        entry[line.start, channel] = tap[channel, line.stop - 1] = 1
    return StateSpace(
        np.block([[system.A, system.B @ tap], [np.zeros((extra, states)), shift]]),
        np.vstack([system.B @ through, entry]),
        np.hstack([system.C, system.D @ tap]),
        system.D @ through,
    )


def settling_lags(draws: StateSpace, sources: int) -> int:
    """Somewhat beyond where the median step response settles to within 1%, or else turns straight."""
    few = draws.take(slice(None, None, math.ceil(len(draws.A) / 15)))
    with np.errstate(over="ignore", invalid="ignore"):  # an implied plant may be unstable
        impulses = impulse_response(few, _LONGEST_STEP_RESPONSE)[..., :sources]
        for responses in (impulses.cumsum(axis=1), impulses):
            median = np.median(responses, axis=0)
            is_moving = ~(np.abs(median - median[-1]) <= 0.01 * np.abs(median).max(axis=0)).all(axis=(1, 2))
            if (last := int(np.flatnonzero(is_moving).max(initial=0))) < 0.9 * _LONGEST_STEP_RESPONSE and np.isfinite(
                median
            ).all():
                return int(np.clip(1.4 * last, 20, _LONGEST_STEP_RESPONSE))
    return 200
