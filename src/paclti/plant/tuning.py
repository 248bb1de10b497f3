"""PI settings by Skogestad's SIMC rule (2003), from a first-order model with dead time."""

import itertools
import math
from typing import NamedTuple

import numpy as np

_SAMPLING = 1.0  # rows of further dead time: half for holding the input, and half for the integral's sum
_LEAST_MARGIN = 2.0  # the usual least gain margin. The rule gives about 3 at the figures themselves
_SLOWER_BY = 1.15  # in each try for a larger margin


class Tuned(NamedTuple):
    """For u = proportional_gain · (e + ∫e dt / integral_time), where e is the set point less the output."""

    proportional_gain: float
    integral_time: float
    closed_loop_time: float
    gain_margin: float  # the least, over the ends of the three intervals


def simc(gain: np.ndarray, time_constant: np.ndarray, dead_time: np.ndarray) -> Tuned:
    """Each figure is (mean, lower, upper), in rows. The loop is as fast as the dead time, unless its margin is then
    low."""
    delay = dead_time + _SAMPLING
    closed_loop_time = delay[0]
    while True:
        proportional = time_constant[0] / (gain[0] * (closed_loop_time + delay[0]))
        integral_time = min(time_constant[0], 4 * (closed_loop_time + delay[0]))
        corners = itertools.product(gain[1:], time_constant[1:], delay[1:])
        margin = min(gain_margin(proportional * each, lag, late, integral_time) for each, lag, late in corners)
        if margin >= _LEAST_MARGIN:
            return Tuned(proportional, integral_time, closed_loop_time, margin)
        closed_loop_time *= _SLOWER_BY


def gain_margin(loop_gain: float, time_constant: float, dead_time: float, integral_time: float) -> float:
    frequencies = np.geomspace(1e-4, math.pi, 2000) / dead_time
    phases = np.arctan(frequencies * integral_time) - np.arctan(frequencies * time_constant) - frequencies * dead_time
    crossing = frequencies[max(int(np.argmax(phases < -math.pi / 2)) - 1, 0)]  # just before it, to err low
    size = loop_gain * math.hypot(1, 1 / (crossing * integral_time)) / math.hypot(1, crossing * time_constant)
    return 1 / size
