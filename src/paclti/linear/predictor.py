"""One predictor, as users hold it: plain matrices in their own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.data.structure import channel_delays
from paclti.linear.lti import (
    Response,
    StateSpace,
    delayed,
    full_response,
    register_response,
    shift_register,
    spectral_radius,
)


@dataclass(frozen=True, eq=False)
class Predictor:
    """ŝ(t+1) = A ŝ(t) + B x(t − delay) + K y(t) and ŷ(t) = C ŝ(t) + D x(t − delay).

    x and y are the inputs and outputs less their offsets. `delay` has one entry an input.
    `offsets`, if known, are those of the inputs and then of the outputs.

    Examples
    --------
    >>> best = paclti.running_example().true_predictor()
    """

    A: np.ndarray
    B: np.ndarray
    K: np.ndarray
    C: np.ndarray
    D: np.ndarray
    delay: tuple[int, ...]
    offsets: np.ndarray | None = None

    @classmethod
    def from_system(cls, system: StateSpace, delay: tuple[int, ...]) -> "Predictor":
        A, gains, C, D = (np.array(matrix) for matrix in system)
        return cls(A, gains[:, : len(delay)], gains[:, len(delay) :], C, D[:, : len(delay)], delay)

    @property
    def system(self) -> StateSpace:
        """From the delayed inputs and the outputs, side by side, to the predictions."""
        direct = np.hstack([self.D, np.zeros((len(self.C), len(self.C)))])
        return StateSpace(self.A, np.hstack([self.B, self.K]), self.C, direct)

    @property
    def delays(self) -> np.ndarray:
        return channel_delays(self.delay, len(self.C))


def matrix_shapes(states: int, inputs: int, outputs: int) -> dict[str, tuple[int, int]]:
    """In the order of a `Predictor`'s fields."""
    return {
        "A": (states, states),
        "B": (states, inputs),
        "K": (states, outputs),
        "C": (outputs, states),
        "D": (outputs, inputs),
    }


def as_predictor(given: UserData, n_inputs: int, n_outputs: int) -> Predictor:
    """Check a mapping or an object with A, C and any of B, K, D and delay."""

    def entry(name: str, default: int | None = None) -> Any:
        return given.get(name, default) if hasattr(given, "get") else getattr(given, name, default)

    def part(name: str, rows: int | None, columns: int | None) -> np.ndarray:
        value = entry(name)
        if value is None and name in "BKD":
            return np.zeros((rows or 0, columns or 0))
        return values.matrix(f"The predictor's {name}", value, rows, columns)

    states = len(part("A", None, None))
    A = part("A", states, states)
    if (radius := spectral_radius(A)) >= 1:
        raise InputError(
            f"The predictor's A has a pole of radius {radius:.4g}, so its error grows without "
            "limit. Give a predictor whose poles are inside the unit circle."
        )
    _, B, K, C, D = (part(name, *shape) for name, shape in matrix_shapes(states, n_inputs, n_outputs).items())
    return Predictor(A, B, K, C, D, tuple(np.broadcast_to(entry("delay", 0), n_inputs).astype(int).tolist()))


def delayed_response(response: Response, delays: np.ndarray) -> Response:
    """From a response to delayed channels, the response to the channels themselves."""
    return Response(delayed(response.head, delays), response.tail, response.tail_moment + delays * response.tail)


def predictor_response(predictors: StateSpace, delays: np.ndarray) -> Response:
    """The response from z itself, not yet delayed, to the predictions."""
    return delayed_response(full_response(predictors), delays)


def complement(head: np.ndarray) -> np.ndarray:
    """From the response of the predictions ŷ, that of the errors y − ŷ; and the other way round."""
    lags, outputs, channels = head.shape[-3:]
    present_outputs = np.zeros((lags, outputs, channels))
    present_outputs[0, :, -outputs:] = np.eye(outputs)
    return present_outputs - head


def error_filter(predicted: Response) -> Response:
    return predicted._replace(head=complement(predicted.head))


def weighted(response: Response, weights: np.ndarray) -> Response:
    size = np.abs(weights)
    return Response(weights @ response.head, size @ response.tail, size @ response.tail_moment)


def mean_square(head: np.ndarray, source: np.ndarray) -> float:
    """The stationary mean square of filter `head` on white noise coloured by `source`; for a batch, its mean."""
    size = 1 << (head.shape[-3] + len(source)).bit_length()
    spectrum = np.einsum(
        "...fpc,fcm->...fpm", np.fft.rfft(head, size, axis=-3), np.fft.rfft(source, size, axis=0), optimize=True
    )
    return float(np.mean(np.sum(np.fft.irfft(spectrum, size, axis=-3) ** 2, axis=(-3, -2, -1))))


def folded(predictors: StateSpace, difference: int) -> StateSpace:
    """Each difference adds a state for every output, which holds its last value."""
    if difference and (head := register_response(predictors)) is not None:
        inputs = head.shape[-1] - head.shape[-2]
        return shift_register(complement(on_undifferenced(Response.exact(complement(head)), inputs, difference).head))
    for _ in range(difference):
        predictors = _folded_once(predictors)
    return predictors


def _folded_once(predictors: StateSpace) -> StateSpace:
    A, gains, C, D = predictors
    A = np.broadcast_to(A, (*gains.shape[:-1], A.shape[-1]))
    *batch, outputs, channels = D.shape
    keeps_outputs = np.broadcast_to(np.eye(outputs, channels, channels - outputs), D.shape)
    moves = np.concatenate([A, -gains[..., -outputs:]], axis=-1)
    return StateSpace(
        np.concatenate([moves, np.zeros((*batch, outputs, moves.shape[-1]))], axis=-2),
        np.concatenate([gains, keeps_outputs], axis=-2),
        np.concatenate([C, keeps_outputs[..., -outputs:]], axis=-1),
        D,
    )


def on_undifferenced(response: Response, inputs: int, difference: int) -> Response:
    """From a filter on the inputs and the outputs' differences, the same filter on the inputs and the outputs."""
    head, tail, moment = response
    is_output = np.arange(head.shape[-1]) >= inputs
    for _ in range(difference):
        nothing = np.zeros_like(head[..., :1, :, :])
        head = np.concatenate([head, nothing], axis=-3) - is_output * np.concatenate([nothing, head], axis=-3)
        moment = moment + is_output * (moment + tail)
        tail = tail + is_output * tail
    return Response(head, tail, moment)
