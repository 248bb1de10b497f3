"""Bands that track their misses, after Gibbs and Candès (2021). It needs only NumPy.

Theorem. The half-width is q·s, where s is a guess of the error's size from earlier rows. When the outcome of a k-step
prediction arrives, η(miss − α) is added to ln q. Summing gives, for every sequence of T outcomes,

    share of misses ≤ α + (ln(R/q₁) + kη) / (ηT),

where R is the largest |error|/s, or q₁ if that is larger.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from paclti.common.kinds import UserData
from paclti.data.trend import Trend

BAND_LEVEL = 0.9
LEVELS = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99)  # at which a record's own quantiles are kept
_EVERY_STEP = 24  # up to which each horizon is tracked; further ones are interpolated between a few
FURTHEST_USUAL = 96  # a day of quarter hours
_FURTHER_STEPS = (48, FURTHEST_USUAL)
MOST_STEPS = 10**5
# One step ahead. Outcomes k steps ahead overlap and come late, so they move the band more slowly, by these powers of k.
_RATE = 0.05
_LEARNING_POWER = 0.3  # for the coverage
_AVERAGING_POWER = 0.7  # for the errors' recent size
_RECENT = 0.75  # the share of s that follows the recent errors
_FLOOR = math.log(10)  # below ln q₁, or a spell of exact zeros would take long to undo. It only adds coverage
_LARGEST = 10.0  # times s: what one spike counts for in s


class Prediction(NamedTuple):
    """A prediction with a band.

    Where outcomes have been seen, the band tracks its misses, and so keeps its coverage over time for any data. A free
    run sees none: its band is Gaussian, and has no such promise.

    Examples
    --------
    >>> mean, lower, upper = cert.simulate(x)
    """

    mean: UserData
    lower: UserData
    upper: UserData


@dataclass(frozen=True)
class ErrorShape:
    """The record's own one-step errors, in units of their RMS."""

    quantiles: Sequence[Sequence[float]] = ()  # [level][output], of their size; none if they are taken as Gaussian
    by_phase: Sequence[Sequence[Sequence[float]]] = ()  # [season][row of its period][output]: factors on their RMS

    def seasonal(self, trend: Trend, steps: np.ndarray) -> np.ndarray:
        """(row, output), or ones (row, 1)."""
        factors = np.ones((len(steps), 1))
        for table in self.by_phase:
            factors = factors * np.array(table)[trend.phases(steps, len(table))]
        return factors

    def width(self, level: float, outputs: int) -> np.ndarray:
        gaussian = gaussian_width(level)
        if not self.quantiles:
            return np.full(outputs, gaussian)
        ratios = np.array(self.quantiles).T / [gaussian_width(each) for each in LEVELS]
        return gaussian * np.array([np.interp(level, LEVELS, each) for each in ratios]).clip(0.1)


def gaussian_width(level: float) -> float:
    return NormalDist().inv_cdf(0.5 + level / 2)


def tracked_steps(longest: int, *others: int) -> np.ndarray:
    usual = [*range(1, _EVERY_STEP + 1), *_FURTHER_STEPS]
    return np.unique([*(each for each in usual if each <= longest), longest, *others])


@dataclass(eq=False)
class Tracker:
    """Half-widths for some horizons, in units of a standard deviation that the model gives. Arrays are (horizon,
    output).
    """

    steps: np.ndarray
    level: float
    least: np.ndarray  # of ln q
    log_q: np.ndarray
    size: np.ndarray  # the recent errors', where 1 is a Gaussian's
    issued: np.ndarray  # (row, horizon, output): the last widths, in a ring
    rows: int = 0

    @classmethod
    def starting(cls, steps: np.ndarray, level: float, shape: ErrorShape, outputs: int) -> "Tracker":
        """Sums of errors are more nearly Gaussian than one is."""
        widths = np.where(steps[:, None] == 1, shape.width(level, outputs), gaussian_width(level))
        issued = np.repeat(widths[None], steps.max(), axis=0)
        return cls(steps, level, np.log(widths) - _FLOOR, np.log(widths), np.ones_like(widths), issued)

    @property
    def due(self) -> np.ndarray:
        """The widths that were issued for the next row."""
        return self.issued[(self.rows - self.steps) % len(self.issued), np.arange(len(self.steps))]

    def widths(self, count: int) -> np.ndarray:
        """(step, output), for each of the next `count` rows."""
        latest = self.issued[(self.rows - 1) % len(self.issued)]
        ahead = np.log(np.arange(1, count + 1))
        return np.transpose([np.interp(ahead, np.log(self.steps), each) for each in latest.T])

    def add(self, sizes: np.ndarray) -> np.ndarray:
        """Take the next row's |error|/sd, with NaN where there is no outcome. Returns the widths that they met."""
        due = self.due
        learning, averaging = self._rates
        is_seen = ~np.isnan(sizes)
        self.log_q = np.maximum(self.log_q + learning * is_seen * ((sizes > due) - 1 + self.level), self.least)
        relative = np.minimum(sizes * math.sqrt(math.pi / 2), _LARGEST * (self.size + 1))
        self.size = np.where(is_seen, self.size + averaging * (relative - self.size), self.size)
        self.issued[self.rows % len(self.issued)] = np.exp(self.log_q) * (_RECENT * self.size + 1 - _RECENT)
        self.rows += 1
        return due

    @cached_property
    def _rates(self) -> tuple[np.ndarray, np.ndarray]:
        return _RATE / self.steps[:, None] ** _LEARNING_POWER, _RATE / self.steps[:, None] ** _AVERAGING_POWER
