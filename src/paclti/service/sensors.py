"""Readings that are infinite, absent or frozen."""

import math
from dataclasses import dataclass

from paclti.core.deployment import FAR_LONGER, Deployment

_UNKNOWN_STILL = 100  # rows, for a certificate before format 4
ABSURD = 1e100  # a reading whose square might overflow. It counts as infinite
_HELD = 150  # rows for which even a lively input may be held on purpose. A judgement


@dataclass
class Readings:
    """For each channel."""

    last: list[float]
    still: list[int]  # its equal readings in a row
    absent: list[int]  # the rows since it was last read

    @classmethod
    def none(cls, channels: int) -> "Readings":
        return cls([math.nan] * channels, [0] * channels, [0] * channels)


class Sensors:
    def __init__(self, deployment: Deployment) -> None:
        inputs, outputs = deployment.preprocessing.inputs, deployment.preprocessing.outputs
        self._names = inputs + outputs
        self._most_still = [
            *(
                max(FAR_LONGER * each, _HELD) if each else math.inf
                for each in deployment.inputs_still or [0] * len(inputs)
            ),
            *(FAR_LONGER * each for each in deployment.longest_still or [_UNKNOWN_STILL] * len(outputs)),
        ]
        self._most_absent = deployment.most_absent

    def fault(self, readings: Readings, row: list[float]) -> str | None:
        """Adds the row to the readings, and says what is wrong with any."""
        found = None
        for channel, value in enumerate(row):
            if math.isnan(value):
                readings.absent[channel] += 1
                if readings.absent[channel] > self._most_absent:
                    found = f"{self._names[channel]!r} has been absent for over {self._most_absent:,} rows"
                continue
            still = readings.still[channel] = readings.still[channel] + 1 if value == readings.last[channel] else 1
            readings.last[channel], readings.absent[channel] = value, 0
            if abs(value) >= ABSURD:
                found = f"{self._names[channel]!r} reads infinite"
            elif still > self._most_still[channel]:
                found = f"{self._names[channel]!r} is frozen at {value:g} for {still:,} rows"
        return found
