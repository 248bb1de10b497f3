"""What is known of a record beforehand, and so is taken off it: seasonal means, and a drift."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class LocalTime:
    """For seasons that follow the wall clock of a zone, on rows that are evenly spaced in elapsed time."""

    origin: float  # of step 0, in seconds from 1970
    step: float
    zone: str
    periods: tuple[int, ...]  # of the seasons that are whole days

    def shift(self, steps: np.ndarray) -> np.ndarray:
        """By how many rows the wall clock is ahead of UTC."""
        dates = pd.to_datetime(np.round(self.origin + self.step * steps), unit="s", utc=True)
        ahead = dates.tz_convert(self.zone).tz_localize(None) - dates.tz_localize(None)
        return np.round(np.asarray(ahead.total_seconds()) / self.step).astype(int)


@dataclass(frozen=True)
class Trend:
    """The predictor models the `difference`-th differences of the outputs less this trend."""

    difference: int
    drift: list[float]  # for each channel, the mean of those differences; 0 for an input
    seasons: list[list[list[float]]]  # [season][row of its period][channel]
    local: LocalTime | None = None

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
        local = self.local and replace(self.local, origin=self.local.origin + steps * self.local.step)
        return replace(self, drift=[self.drift[each] for each in channels], seasons=seasons, local=local)

    def phases(self, steps: np.ndarray, period: int) -> np.ndarray:
        """The rows of a season's table."""
        return (steps + (self.local.shift(steps) if self.local and period in self.local.periods else 0)) % period

    def at(self, steps: np.ndarray) -> np.ndarray:
        """As (row, channel), at whole numbers of rows after the record's first."""
        total = np.outer(steps.astype(float) ** self.difference / math.factorial(self.difference), self.drift)
        for table in self._tables:
            total += table[self.phases(steps, len(table))]
        return total
