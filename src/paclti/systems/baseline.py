"""The predictors that ours is compared with."""

from dataclasses import asdict, dataclass

import numpy as np

from paclti.kinds import Json
from paclti.systems.horizon import errors_ahead
from paclti.systems.lti import Response
from paclti.systems.predictor import complement
from paclti.systems.trend import Trend


@dataclass(frozen=True, eq=False)
class Baseline:
    """A fixed predictor, by its response (lag, output, channel) to the user's channels less `offsets` and `trend`."""

    response: np.ndarray
    offsets: np.ndarray | None  # None if it has none of its own
    trend: Trend
    period: int | None = None  # if it only repeats the value so many rows ago

    @classmethod
    def repeating(cls, period: int, inputs: int, outputs: int) -> "Baseline":
        response = np.zeros((period + 1, outputs, inputs + outputs))
        response[period, :, inputs:] = np.eye(outputs)
        return cls(response, None, Trend.none(inputs + outputs), period)

    @classmethod
    def constant(cls, levels: np.ndarray, outputs: int) -> "Baseline":
        return cls(np.zeros((1, outputs, len(levels))), levels, Trend.none(len(levels)))

    def error_filter(self, steps: int) -> np.ndarray:
        """Of predicting `steps` ahead. A repeated value is then that of the latest period that is known."""
        _, outputs, channels = self.response.shape
        if self.period:
            return complement(
                self.repeating(-(-steps // self.period) * self.period, channels - outputs, outputs).response
            )
        return errors_ahead(Response.exact(complement(self.response)), steps).head

    def as_setting(self) -> int | Json:
        """In plain values that `against` takes."""
        offsets = None if self.offsets is None else self.offsets.tolist()
        return self.period or {"response": self.response.tolist(), "offsets": offsets, "trend": asdict(self.trend)}
