"""Predictions beyond one step, where a predictor is fed its own outputs."""

import numpy as np

from paclti.systems.lti import StateSpace, apply_response, delayed, impulse_response


def plant_of(predictors: StateSpace) -> StateSpace:
    """The system from (inputs, innovations) to the outputs that predictors imply: A + K C, and so on."""
    A, gains, C, D = predictors
    outputs = C.shape[-2]
    K = gains[..., -outputs:]
    return StateSpace(A + K @ C, gains + K @ D, C, D + np.eye(outputs, D.shape[-1], D.shape[-1] - outputs))


def noise_response(predictors: StateSpace, steps: int) -> np.ndarray:
    """Ψ_0 … Ψ_{steps−1}: how an innovation moves later outputs."""
    return impulse_response(plant_of(predictors), steps)[..., -predictors.C.shape[-2] :]


def delay_inputs(signal: np.ndarray, delays: np.ndarray) -> np.ndarray:
    return delayed(signal[:, None, :], delays)[: len(signal), 0]


def run_on(head: np.ndarray, signal: np.ndarray, observed: int) -> np.ndarray:
    """The outputs from row `observed` on, each predicted by the response `head` from those before it."""
    lags, outputs = len(head), head.shape[1]
    rows = np.vstack([np.zeros((lags - 1, signal.shape[1])), signal])
    rows[lags - 1 + observed :, -outputs:] = 0
    backwards = head[::-1].transpose(1, 0, 2).reshape(outputs, -1)
    for time in range(observed, len(signal)):
        rows[time + lags - 1, -outputs:] = backwards @ rows[time : time + lags].ravel()
    return rows[lags - 1 + observed :, -outputs:]


def further_ahead(one_step: np.ndarray, outputs: np.ndarray, psi: np.ndarray) -> np.ndarray:
    """Predictions len(psi) steps ahead: take out what the newer innovations contributed."""
    if len(psi) == 1:
        return one_step
    return one_step - apply_response(np.concatenate([0 * psi[:1], psi[1:]]), outputs - one_step)


def noise_variance(psi: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Of each output's error 1, 2, … steps ahead, as (step, output)."""
    return np.cumsum(np.einsum("kij,jl,kil->ki", psi, covariance, psi), axis=0)


def with_delay_states(system: StateSpace, delays: np.ndarray) -> StateSpace:
    """One system that holds each input back by its delay, in extra states."""
    states, extra, ends = len(system.A), int(delays.sum()), np.cumsum(delays)
    shift, entry = np.zeros((extra, extra)), np.zeros((extra, len(delays)))
    tap, through = np.zeros((len(delays), extra)), np.diag((delays == 0).astype(float))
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
