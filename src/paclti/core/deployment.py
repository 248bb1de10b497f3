"""What a fit saves for using its predictor on new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from paclti.core.predicted import gaussian_width
from paclti.data.record import Preprocessing
from paclti.data.trend import Trend

LEVELS = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99)  # at which a record's own quantiles are kept
CLUSTERS_IN_A_STRETCH = 8  # of large errors, over which the monitor averages
_LARGEST_START_UP = 0.5  # of the noise's sd: with more, a forecast errs by over a tenth more than it should
# A reading is frozen or absent if it stays so for this many times as long as it ever did in the record. A judgement.
FAR_LONGER = 10
_SHORT_GAP = 10  # rows: so much is taken for granted, also where the record had no gap


@dataclass(frozen=True)
class Widening:
    """By what factor the variance of the error so many steps ahead exceeded the model's own, on the record."""

    steps: list[int]
    factors: list[list[float]]  # [steps][output]

    def at(self, steps: np.ndarray) -> np.ndarray:
        """(step, output)."""
        return np.transpose(
            [np.interp(np.log(steps), np.log(self.steps), each) for each in zip(*self.factors, strict=True)]
        )


@dataclass(frozen=True)
class Edge:
    """A least or greatest value that an output keeps touching, as solar power does 0."""

    output: int
    value: float
    is_floor: bool
    reach: float  # where the prediction is within this of it, the output often lies on it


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


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """What using the predictor on new data needs, beside the predictor itself."""

    preprocessing: Preprocessing
    widening: Widening
    monitor_rows: int
    settling: int  # the rows after a start that the monitor does not watch
    monitor_rows_ahead: dict[str, int] = field(default_factory=dict)  # for each certified horizon
    start_up: list[list[float]] = field(default_factory=list)  # [row after a start][output]: the sd of what it adds
    shape: ErrorShape = field(default_factory=ErrorShape)
    channel_sizes: list[float] = field(default_factory=list)  # standard deviations; none before format 4
    longest_still: list[int] = field(default_factory=list)  # for each output, the most equal readings in a row
    longest_gap: int = 0
    # The next are empty before format 5.
    rows_to_start: int = 0  # as in `Predictors`
    inputs_still: list[int] = field(default_factory=list)  # as `longest_still`; 0 for an input that is set and held
    edges: list[Edge] = field(default_factory=list)

    def stretch_rows(self, steps: int) -> int:
        """Over which the monitor averages. Formats 1 and 2 did not measure how errors `steps` ahead overlap."""
        return self.monitor_rows_ahead.get(str(steps), self.monitor_rows + CLUSTERS_IN_A_STRETCH * (steps - 1))

    @property
    def most_absent(self) -> int:
        """The rows for which a reading may be missing before the predictor has lost its place."""
        return FAR_LONGER * max(self.longest_gap, _SHORT_GAP)

    def rows_needed(self, error_covariance: np.ndarray) -> int:
        """Of history, for a forecast."""
        start_up = np.reshape(self.start_up, (-1, len(error_covariance)))
        is_large = (start_up > _LARGEST_START_UP * np.sqrt(np.diag(error_covariance))).any(axis=1)
        return max(int(np.flatnonzero(is_large).max(initial=0)) + 1, self.rows_to_start)
