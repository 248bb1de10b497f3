"""Bands that track their misses, after Gibbs and Candès (2021).

Theorem. The half-width is q·s, where s is a guess of the error's size from earlier rows. When the outcome of a k-step
prediction arrives, η(miss − α) is added to ln q. Summing gives, for every sequence of T outcomes,

    share of misses ≤ α + (ln(R/q₁) + kη) / (ηT),

where R is the largest |error|/s, or q₁ if that is larger.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from paclti.common.kinds import UserData
from paclti.core.deployment import Edge, ErrorShape
from paclti.core.predicted import Band, Support, gaussian_width

BAND_LEVEL = 0.9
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

    A band starts from the model's own quantiles. Where outcomes are seen it widens after misses and narrows after hits,
    so that over many rows it covers the stated share, for any data. One forecast or free run has no such promise.

    Examples
    --------
    >>> mean, lower, upper = cert.simulate(x)
    """

    mean: UserData
    lower: UserData
    upper: UserData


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
        """(step, output), for each of the next `count` rows. Beyond the last horizon they stay as they are."""
        latest = self.issued[(self.rows - 1) % len(self.issued)]
        ahead = np.log(np.arange(1, count + 1))
        return np.transpose([np.interp(ahead, np.log(self.steps), each) for each in latest.T])

    def add(self, sizes: np.ndarray) -> np.ndarray:
        """Takes some rows' `Band.sizes`, with NaN where there is no outcome. Returns the widths that they met."""
        learning, averaging = (rate * ~np.isnan(sizes) for rate in self._rates)
        sizes = np.nan_to_num(sizes, nan=0, posinf=1e300)
        met = np.empty(sizes.shape)
        # All that does not depend on the row before is done at once, because the loop is what a watched row costs.
        relative, falls, keeping = sizes * math.sqrt(math.pi / 2), learning * (1 - self.level), 1 - averaging
        self.issued = np.ascontiguousarray(self.issued)
        ring = self.issued.reshape(-1, sizes.shape[-1])
        places = (self.rows + np.arange(len(sizes))[:, None] - self.steps) % len(self.issued) * len(self.steps)
        for row, due in enumerate(places + np.arange(len(self.steps))):
            is_missed = sizes[row] > ring.take(due, axis=0, out=met[row])
            self.log_q = np.maximum(self.log_q - falls[row] + learning[row] * is_missed, self.least)
            self.size = keeping[row] * self.size + averaging[row] * np.minimum(
                relative[row], _LARGEST * (self.size + 1)
            )
            self.issued[self.rows % len(self.issued)] = np.exp(self.log_q) * (_RECENT * self.size + (1 - _RECENT))
            self.rows += 1
        return met

    @cached_property
    def _rates(self) -> tuple[np.ndarray, np.ndarray]:
        return _RATE / self.steps[:, None] ** _LEARNING_POWER, _RATE / self.steps[:, None] ** _AVERAGING_POWER


def limits(
    band: Band, widths: np.ndarray | float, support: Support, edges: Sequence[Edge]
) -> tuple[np.ndarray, np.ndarray]:
    """The band's ends, (row, output), among the values that the outputs can have."""
    with np.errstate(over="ignore", invalid="ignore"):
        lower, upper = band.centre - widths * band.below, band.centre + widths * band.above
    # A whole number that is the median stays inside.
    lower = np.where(support.is_whole, np.minimum(np.ceil(lower), band.centre), lower)
    upper = np.where(support.is_whole, np.maximum(np.floor(upper), band.centre), upper)
    for edge in edges:
        is_near = (band.centre[:, edge.output] - edge.value) * (1 if edge.is_floor else -1) <= edge.reach
        (lower if edge.is_floor else upper)[is_near, edge.output] = edge.value
    return within(lower, support, edges), within(upper, support, edges)


def within(values: np.ndarray, support: Support, edges: Sequence[Edge]) -> np.ndarray:
    """With the outputs along the last axis."""
    values = np.clip(values, support.least, support.most)
    for edge in edges:
        values[..., edge.output] = (np.maximum if edge.is_floor else np.minimum)(values[..., edge.output], edge.value)
    return values
