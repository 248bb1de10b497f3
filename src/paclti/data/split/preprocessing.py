"""What is done to the data before a predictor sees them. One saved value serves the fit and every later use."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paclti.data.tables.landmarks import Landmarks
from paclti.data.time.clock import Clock
from paclti.kinds import Json
from paclti.systems.trend import Trend

LONGEST_AUTO_WASHOUT = 50


def washout_rows(length: int, washout: int | str) -> int:
    return min(length // 10, LONGEST_AUTO_WASHOUT) if isinstance(washout, str) else washout


class Signals(NamedTuple):
    """Consecutive rows as a predictor reads them."""

    z: np.ndarray  # (row, channel), with 0 for an output that is missing
    baseline: np.ndarray  # (row, output): what was taken off the outputs

    def restored(self, outputs: np.ndarray) -> np.ndarray:
        """From outputs or predictions for the last rows, back to the user's own."""
        return outputs + self.baseline[len(self.baseline) - len(outputs) :]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """A row's step is its number counted from the fitted record's first, by the clock if there is one."""

    inputs: tuple[str, ...]  # a name may end in its unit
    outputs: tuple[str, ...]
    numbers: dict[str, str]  # of the frames' columns that had no other name
    sample_time: float | None
    clock: Clock | None
    offsets: list[float]
    trend: Trend
    delays: list[int]  # of every channel
    reads_outputs: bool  # if not, a missing output is no gap
    unsettled_rows: int  # after each start, in which the predictor still lacks some of its past
    landmarks: Landmarks = field(default_factory=Landmarks)
    was_fitted: bool = True  # to the record, and not given
    counts_from_start: bool = False  # whether a model of the user's own must be run from the record's first row
    missing: tuple[float, ...] = ()  # placeholders
    reading: Json = field(default_factory=dict)  # as in `Dataset`

    @property
    def needed_channels(self) -> int | None:
        """How many channels a row must have, counted from the first; None for all."""
        return None if self.reads_outputs else len(self.inputs)

    def baseline(self, step: int | np.ndarray, rows: int) -> np.ndarray:
        """(row, channel): the offsets, the seasonal means and the drift. `step` is the first row's, or every row's."""
        return self.offsets + self.trend.at(step if isinstance(step, np.ndarray) else step + np.arange(rows))

    def signals(self, rows: np.ndarray, step: int | np.ndarray) -> Signals:
        """A predictor of differences has no level of its own, so it starts from the first row's."""
        baseline = self.baseline(step, len(rows))
        inputs = len(self.inputs)
        if self.trend.difference:
            baseline[:, inputs:] += (rows[0] - baseline[0])[inputs:]
        return Signals(np.nan_to_num(rows - baseline), baseline[:, inputs:])

    def first_scored(self, length: int, washout: int | str) -> int:
        """Of a stretch of `length` rows without a gap. A washout that the user states is taken as it is."""
        if isinstance(washout, str):
            return max(washout_rows(length, washout), self.unsettled_rows)
        return max(washout, self.trend.difference)
