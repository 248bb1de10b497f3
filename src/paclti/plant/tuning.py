"""PI settings by Skogestad's SIMC rule (2003), from a first-order model with dead time."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paclti.plant.transfer import Transfer

_SAMPLING = 1.0  # rows of further dead time: half for holding the input, and half for the integral's sum
_LEAST_MARGIN = 2.0  # the usual least gain margin. The rule gives about 3 at the figures themselves
_SLOWER_BY = 1.15  # in each try for a larger margin


class Tuned(NamedTuple):
    """For u = proportional_gain · (e + ∫e dt / integral_time), where e is the set point less the output."""

    proportional_gain: float
    integral_time: float
    closed_loop_time: float
    gain_margin: float  # the least, over the ends of the three intervals and on the fitted models


def simc(gain: np.ndarray, time_constant: np.ndarray, dead_time: np.ndarray, fitted: Sequence[Transfer]) -> Tuned:
    """Each figure is (mean, lower, upper), in rows. They summarise the `fitted` models.

    The loop is as fast as the dead time, unless its margin is then low.
    """
    delay = dead_time + _SAMPLING
    closed_loop_time = delay[0]
    while True:
        proportional = time_constant[0] / (gain[0] * (closed_loop_time + delay[0]))
        integral_time = min(time_constant[0], 4 * (closed_loop_time + delay[0]))
        corners = itertools.product(gain[1:], time_constant[1:], delay[1:])
        margin = min(gain_margin(proportional * each, lag, late, integral_time) for each, lag, late in corners)
        margin = min([margin, *(_margin_on(each, proportional, integral_time) for each in fitted)])
        if margin >= _LEAST_MARGIN:
            return Tuned(proportional, integral_time, closed_loop_time, margin)
        closed_loop_time *= _SLOWER_BY


def gain_margin(loop_gain: float, time_constant: float, dead_time: float, integral_time: float) -> float:
    frequencies = np.geomspace(1e-4, math.pi, 2000) / dead_time
    phases = np.arctan(frequencies * integral_time) - np.arctan(frequencies * time_constant) - frequencies * dead_time
    crossing = frequencies[max(int(np.argmax(phases < -math.pi / 2)) - 1, 0)]  # just before it, to err low
    size = loop_gain * math.hypot(1, 1 / (crossing * integral_time)) / math.hypot(1, crossing * time_constant)
    return 1 / size


def _margin_on(plant: Transfer, proportional: float, integral_time: float) -> float:
    """By the loop's largest gain where it crosses the negative axis, which a resonance may do far from the first."""
    frequencies = np.geomspace(1e-5, math.pi, 8000)
    loop = plant.at(frequencies) * proportional * (1 + 1 / integral_time / (1 - np.exp(-1j * frequencies)))
    crosses = (loop.imag[:-1] * loop.imag[1:] <= 0) & (loop.real[1:] < 0)
    return 1 / float(np.maximum(np.abs(loop[:-1]), np.abs(loop[1:]))[crosses].max(initial=1e-300))
