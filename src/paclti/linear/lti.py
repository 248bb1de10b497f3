"""Discrete-time linear systems in NumPy: impulse responses with bounded tails, and filtering."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft

from paclti.common.batches import is_shared, members

TAIL_TOLERANCE = 1e-11  # where a response is cut; the rest is bounded, and not dropped
_ROUNDING = 1e-13  # of a response's size: what float64 loses in a long sum
LONGEST_RESPONSE = 2**20  # lags, which is enough for the slowest pole that is allowed
_DIRECT_PRODUCTS = 2e8  # lags × rows, beyond which a convolution goes by FFT
_SHORT_LAGS = 16  # up to which a product with a copy of the signal's past was measured to beat a batch's FFT
_PAST_VALUES = 2**17  # of that copy, held at once
_BLOCK_VALUES = 2**17  # of C A^k, held at once
_MEMBERS = 100  # of a batch, taken at once


class StateSpace(NamedTuple):
    """s(t+1) = A s(t) + B in(t), out(t) = C s(t) + D in(t). Leading axes are a batch."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray

    def take(self, index: int | slice | np.ndarray | None) -> "StateSpace":
        return StateSpace(*(members(matrix, index) for matrix in self))

    def reshaped(self, *batch: int) -> "StateSpace":
        return StateSpace(*(matrix.reshape(*batch, *matrix.shape[-2:]) for matrix in self))


class Response(NamedTuple):
    """The first terms of an impulse response, and entrywise upper bounds on all the others."""

    head: np.ndarray  # (..., lag, out, in)
    tail: np.ndarray  # (..., out, in): at least Σ |h_k| beyond the head
    tail_moment: np.ndarray  # the same for Σ k |h_k|

    @classmethod
    def exact(cls, head: np.ndarray) -> "Response":
        """A response that ends with its head."""
        return cls(head, np.zeros_like(head[..., 0, :, :]), np.zeros_like(head[..., 0, :, :]))

    def mass(self) -> tuple[np.ndarray, np.ndarray]:
        """Entrywise upper bounds on Σ |h_k| and Σ k |h_k| over all lags."""
        size = np.abs(self.head)
        moment = np.einsum("k,...kij->...ij", np.arange(size.shape[-3], dtype=float), size)
        return np.einsum("...kij->...ij", size) + self.tail, moment + self.tail_moment


def spectral_radius(A: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.eigvals(A)).max(axis=-1, initial=0.0)


def shift_register(head: np.ndarray) -> StateSpace:
    """The system with the response `head` (..., lag, out, in). A batch shares its A and C."""
    *batch, lags, outputs, channels = head.shape
    states = (lags - 1) * outputs
    A = np.broadcast_to(np.eye(states, k=outputs), (*batch, states, states))
    C = np.broadcast_to(np.eye(outputs, states), (*batch, outputs, states))
    return StateSpace(A, head[..., 1:, :, :].reshape(*batch, states, channels), C, head[..., 0, :, :])


def register_response(system: StateSpace) -> np.ndarray | None:
    """The whole response of systems that share one shift register, as ARX draws do. None for any others."""
    *batch, outputs, states = system.C.shape
    first = (0,) * len(batch)
    is_one_matrix = system.A.size == states**2 or not any(np.array(system.A.strides[:-2]) * (np.array(batch) > 1))
    if not (system.A.size and is_one_matrix) or states % outputs or system.C[..., outputs:].any():
        return None
    if not np.array_equal(system.A[first], np.eye(states, k=outputs)):
        return None
    blocks = system.B.reshape(*batch, -1, *system.D.shape[-2:])
    later = np.einsum("...op,...kpc->...koc", system.C[..., :outputs], blocks)
    return np.concatenate([system.D[..., None, :, :], later], axis=-3)


def _observed(system: StateSpace, count: int) -> tuple[np.ndarray, np.ndarray]:
    """C A^k stacked for k below `count` rounded up to a power of two, and A to that power."""
    rows = system.C
    power = system.A
    if is_shared(power):
        power = power[:1]
    while rows.shape[-2] < count * system.C.shape[-2]:
        rows = np.concatenate([rows, rows @ power], axis=-2)
        power = power @ power
    return rows, power


def impulse_response(system: StateSpace, lags: int) -> np.ndarray:
    """h_0 = D and h_k = C A^(k−1) B for k < `lags`, as (..., lag, out, in)."""
    if (head := register_response(system)) is not None:
        head = head[..., :lags, :, :]
        return np.concatenate([head, np.zeros((*head.shape[:-3], lags - head.shape[-3], *head.shape[-2:]))], axis=-3)
    later = (_observed(system, lags - 1)[0] @ system.B).reshape(*system.D.shape[:-2], -1, *system.D.shape[-2:])
    return np.concatenate([system.D[..., None, :, :], later[..., : lags - 1, :, :]], axis=-3)


def first_terms(batch: StateSpace, lags: int, channels: int | None = None) -> np.ndarray:
    """h_1 … h_lags from the first `channels`, for a flat batch that may be too large to take at once."""
    pieces = (batch.take(slice(first, first + _MEMBERS)) for first in range(0, len(batch.A), _MEMBERS))
    return np.concatenate([impulse_response(each, lags + 1)[:, 1:, :, :channels] for each in pieces])


def full_response(system: StateSpace, tolerance: float = TAIL_TOLERANCE) -> Response:
    """The response up to where the rest is negligible, with a proven bound on that rest.

    With K terms taken and q = ‖A^K‖ < 1, the rest is at most Σ_{i<K}‖C A^i‖ · ‖A^K B‖ / (1 − q).
    """
    if (whole := register_response(system)) is not None:
        return Response.exact(whole)
    batch = system.D.shape[:-2]
    outputs, channels = system.D.shape[-2:]
    rows, jump = _observed(system, 8)
    while rows.size < _BLOCK_VALUES and _lives_on(jump, rows.shape[-2] // outputs, tolerance):
        rows = np.concatenate([rows, rows @ jump], axis=-2)
        jump = jump @ jump
    head = [system.D[..., None, :, :]]
    seen = np.zeros((*batch, outputs))
    count = 0
    power = jump
    while True:
        head.append((rows @ system.B).reshape(*batch, -1, outputs, channels))
        seen += np.sqrt(np.einsum("...ij,...ij->...i", rows, rows)).reshape(*batch, -1, outputs).sum(axis=-2)
        count += rows.shape[-2] // outputs
        if not _lives_on(power, count, tolerance):
            break
        rows = rows @ jump
        power = power @ jump
    decay = np.linalg.norm(power, axis=(-2, -1))[..., None, None]
    left = seen[..., :, None] * np.linalg.norm(power @ system.B, axis=-2)[..., None, :]
    repeats = np.divide(1.0, 1 - decay, out=np.full_like(decay, np.inf), where=decay < 1)
    response = Response(np.concatenate(head, axis=-3), left * repeats, left * count * (2 - decay) * repeats**2)
    return _trimmed(response, tolerance)


def _lives_on(power: np.ndarray, count: int, tolerance: float) -> bool:
    """Whether a response must go on past `count` lags, where A has reached `power`."""
    return count < LONGEST_RESPONSE and tolerance <= np.linalg.norm(power, axis=(-2, -1)).max() < np.inf


def _trimmed(response: Response, tolerance: float) -> Response:
    """Move the negligible end of the head into the tail."""
    size = np.abs(response.head)
    largest = size.reshape(-1, *size.shape[-3:]).max(axis=0)
    beyond = np.cumsum(largest[::-1], axis=0)[::-1]
    matters = (beyond > tolerance * beyond[0]).any(axis=(1, 2))
    keep = max(1, int(matters.sum()))
    cut = Response(response.head[..., keep:, :, :], response.tail, np.zeros_like(response.tail))
    mass, moment = cut.mass()
    moved = moment + keep * (mass - response.tail)
    return Response(response.head[..., :keep, :, :], mass, response.tail_moment + moved)


def mean_response(batch: StateSpace, tolerance: float = 1e-14) -> np.ndarray:
    """The mean impulse response of a batch, (lag, out, in), up to where every member has died out."""
    if (heads := register_response(batch)) is not None:
        return heads.mean(axis=0)
    stride = 32
    rows, jump = _observed(batch, stride)
    side_by_side = np.moveaxis(rows, 0, 1).reshape(rows.shape[1], -1) / len(rows)
    pieces = [batch.D.mean(axis=0)[None]]
    driven = batch.B
    power = jump
    while len(pieces) * stride < LONGEST_RESPONSE:
        piece = side_by_side @ driven.reshape(-1, driven.shape[-1])
        pieces.append(piece.reshape(stride, *batch.D.shape[1:]))
        if np.abs(power).max() < tolerance:
            break
        driven = jump @ driven
        power = jump @ power
    return np.concatenate(pieces)


def shortened(head: np.ndarray, tolerance: float = _ROUNDING) -> np.ndarray:
    """Less the lags at its end that are lost in rounding."""
    return _trimmed(Response.exact(head), tolerance).head


def realisation(head: np.ndarray, tolerance: float = _ROUNDING) -> StateSpace:
    """A shift register with the response `head`."""
    head = shortened(head, tolerance)
    return shift_register(np.pad(head, ((0, int(len(head) == 1)), (0, 0), (0, 0))))


def response_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = np.zeros((max(len(first), len(second)), *first.shape[1:]))
    difference[: len(first)] = first
    difference[: len(second)] -= second
    return difference


def delayed(head: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """The response (..., lag, out, in) to inputs that each arrive `delays` rows late."""
    lags = head.shape[-3]
    shifted = np.zeros((*head.shape[:-3], lags + max(delays), *head.shape[-2:]))
    for channel, delay in enumerate(delays):
        shifted[..., delay : delay + lags, :, channel] = head[..., channel]
    return shifted


def advanced(head: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """The inverse of `delayed`, for one response."""
    lags = len(head) - max(delays)
    return np.stack([head[delay : delay + lags, :, channel] for channel, delay in enumerate(delays)], axis=-1)


def apply_response(head: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Filter `signal` (time, in) from rest with the response (lag, out, in)."""
    head = head[: len(signal)]
    convolve = scipy.signal.oaconvolve if len(head) * len(signal) > _DIRECT_PRODUCTS else np.convolve
    result = np.zeros((len(signal), head.shape[1]))
    for output, channel in np.ndindex(head.shape[1:]):
        result[:, output] += convolve(signal[:, channel], head[:, output, channel])[: len(signal)]
    return result


def apply_responses(heads: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """`apply_response` for a batch (member, lag, out, in). The result is (member, time, out)."""
    heads = heads[:, : len(signal)]
    if is_short(heads):
        return _by_products(heads, signal)
    size = next_fast_len(heads.shape[1] + len(signal), real=True)
    spectra = np.einsum("moif,if->mof", rfft(np.moveaxis(heads, 1, -1), size), rfft(signal.T, size))
    return irfft(spectra, size)[..., : len(signal)].mT


def is_short(heads: np.ndarray) -> bool:
    """Whether one matrix product beats convolutions. For a single member those repeat for every output."""
    members, lags, outputs, _ = heads.shape
    return lags <= _SHORT_LAGS * (outputs if members == 1 else 1)


def _by_products(heads: np.ndarray, signal: np.ndarray) -> np.ndarray:
    members, lags, outputs, channels = heads.shape
    backwards = heads[:, ::-1].transpose(0, 2, 1, 3).reshape(members * outputs, lags * channels)
    padded = np.concatenate([np.zeros((lags - 1) * channels), signal.ravel()])
    pasts = sliding_window_view(padded, lags * channels)[::channels]
    pieces = np.array_split(pasts, 1 + pasts.size // _PAST_VALUES)
    return np.hstack([backwards @ np.ascontiguousarray(each).T for each in pieces]).reshape(members, outputs, -1).mT
