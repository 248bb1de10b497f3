"""One input's effect on one output as a discrete transfer function, which is what the printed figures summarise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.polynomial import polynomial

from paclti.linear.lti import StateSpace


@dataclass(frozen=True)
class Transfer:
    """Both are in ascending powers of the delay by one row."""

    numerator: list[float]
    denominator: list[float]

    @classmethod
    def of_lags(cls, gain: float, dead_time: float, lags: Sequence[float]) -> "Transfer":
        """One or two lags after a dead time, for an input that is held between rows."""
        whole, part = divmod(dead_time, 1)
        lags = [lags[0], *(each if abs(each / lags[0] - 1) > 1e-4 else lags[0] * (1 - 1e-4) for each in lags[1:])]
        numerator, denominator = np.zeros(1), np.ones(1)
        for lag, others in zip(lags, (lags[1:], lags[:1]), strict=False):
            pole, within = math.exp(-1 / lag), math.exp(-(1 - part) / lag)
            own = lag / (lag - sum(others)) * np.array([0, 1 - within, within - pole])
            numerator = polynomial.polyadd(np.convolve(numerator, [1, -pole]), np.convolve(own, denominator))
            denominator = np.convolve(denominator, [1, -pole])
        return cls([0.0] * int(whole) + (gain * numerator).tolist(), denominator.tolist())

    def scaled(self, factor: float) -> "Transfer":
        return replace(self, numerator=[factor * each for each in self.numerator])

    def at(self, frequencies: np.ndarray) -> np.ndarray:
        """In radians a row."""
        delay = np.exp(-1j * frequencies)
        return polynomial.polyval(delay, self.numerator) / polynomial.polyval(delay, self.denominator)


def state_space(transfers: Sequence[Sequence[Transfer]]) -> StateSpace:
    """From one for each output and input. Each has states of its own, in the observer's form."""
    outputs, inputs = len(transfers), len(transfers[0])
    blocks, columns, rows = [], [], []
    D = np.zeros((outputs, inputs))
    for output, source in np.ndindex(D.shape):
        own = transfers[output][source]
        size = max(len(own.numerator), len(own.denominator), 2)
        b, a = (np.pad(each, (0, size - len(each))) for each in (own.numerator, own.denominator))
        blocks.append(np.column_stack([-a[1:], np.eye(size - 1, size - 2)]))
        columns.append(np.outer(b[1:] - b[0] * a[1:], np.eye(inputs)[source]))
        rows.append(np.outer(np.eye(outputs)[output], np.eye(size - 1)[0]))
        D[output, source] = b[0]
    return StateSpace(scipy.linalg.block_diag(*blocks), np.vstack(columns), np.hstack(rows), D)
