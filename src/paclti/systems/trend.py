"""What is known of a record beforehand, and so is taken off it: seasonal means, and a drift."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Trend:
    """The predictor models the `difference`-th differences of the outputs less this trend."""

    difference: int
    drift: list[float]  # for each channel, the mean of those differences; 0 for an input
    seasons: list[list[list[float]]]  # [season][row of its period][channel]

    @classmethod
    def none(cls, channels: int) -> "Trend":
        return cls(0, [0.0] * channels, [])

    @property
    def periods(self) -> list[int]:
        return [len(season) for season in self.seasons]

    @cached_property
    def is_flat(self) -> bool:
        return not (self.seasons or any(self.drift))

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        return [np.array(season) for season in self.seasons]

    def moved(self, steps: int, channels: list[int]) -> "Trend":
        """For a record that starts `steps` rows later, and has these of the channels. A drift has no origin."""
        seasons = [np.roll(table, -steps, axis=0)[:, channels].tolist() for table in self._tables]
        return replace(self, drift=[self.drift[each] for each in channels], seasons=seasons)

    def at(self, steps: np.ndarray) -> np.ndarray:
        """As (row, channel), at whole numbers of rows after the record's first."""
        total = np.outer(steps.astype(float) ** self.difference / math.factorial(self.difference), self.drift)
        for table in self._tables:
            total += table[steps % len(table)]
        return total
