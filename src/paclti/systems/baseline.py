"""The predictors that ours is compared with."""

from dataclasses import asdict, dataclass

import numpy as np

from paclti.kinds import Json
from paclti.systems.filters import Filter, Framing
from paclti.systems.predictor import complement
from paclti.systems.trend import Trend


@dataclass(frozen=True, eq=False)
class Baseline:
    """A fixed predictor, by its response (lag, output, channel) to the user's channels less `offsets` and `trend`."""

    response: np.ndarray
    offsets: np.ndarray | None  # None if it has none of its own
    trend: Trend
    period: int | None = None  # if it only repeats the value so many rows ago
    intercept: np.ndarray | None = None

    @classmethod
    def repeating(cls, period: int, inputs: int, outputs: int) -> "Baseline":
        response = np.zeros((period + 1, outputs, inputs + outputs))
        response[period, :, inputs:] = np.eye(outputs)
        return cls(response, None, Trend.none(inputs + outputs), period)

    @classmethod
    def constant(cls, levels: np.ndarray, outputs: int) -> "Baseline":
        return cls(np.zeros((1, outputs, len(levels))), levels, Trend.none(len(levels)))

    def predictors(self, offsets: np.ndarray, steps: int) -> Filter:
        """Further ahead, a repeated value is that of the latest period that is known."""
        _, outputs, channels = self.response.shape
        framing = Framing(offsets if self.offsets is None else self.offsets, self.trend, np.zeros(channels, int))
        constant = np.zeros(outputs) if self.intercept is None else -self.intercept
        if not self.period:
            return Filter(complement(self.response), constant, framing).ahead(steps)
        repeated = self.repeating(-(-steps // self.period) * self.period, channels - outputs, outputs)
        return Filter(complement(repeated.response), constant, framing, steps)

    def as_setting(self) -> int | Json:
        """In plain values that `against` takes."""
        offsets = None if self.offsets is None else self.offsets.tolist()
        trend = {name: value for name, value in asdict(self.trend).items() if value is not None}
        intercept = {} if self.intercept is None else {"intercept": self.intercept.tolist()}
        return self.period or {"response": self.response.tolist(), "offsets": offsets, "trend": trend} | intercept
