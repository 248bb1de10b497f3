"""What a predictor may read."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Structure:
    """The channels are the inputs, then the outputs."""

    order: int
    n_inputs: int
    n_outputs: int
    past_outputs: bool = True
    feedthrough: bool = False
    has_intercept: bool = False

    @property
    def n_channels(self) -> int:
        return self.n_inputs + self.n_outputs

    @property
    def n_driving(self) -> int:
        """How many channels, counted from the first, drive the state."""
        return self.n_channels if self.past_outputs else self.n_inputs

    @property
    def n_direct(self) -> int:
        return self.n_inputs if self.feedthrough else 0

    @property
    def n_static(self) -> int:
        """How many regressors act without the state: the direct inputs, and then any constant."""
        return self.n_direct + self.has_intercept

    @property
    def output_channels(self) -> list[int]:
        return list(range(self.n_inputs, self.n_channels))

    @property
    def rows_needed(self) -> int:
        """Scored rows: a few more than the parameters that each output has."""
        return 10 + self.order * (self.n_driving + 1)


def channel_delays(delay: Iterable[int], n_outputs: int) -> np.ndarray:
    """The delay of every channel: those of the inputs, then zero for the outputs."""
    return np.array([*delay, *[0] * n_outputs], dtype=int)
