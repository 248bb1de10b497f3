"""Forecasts that were made beforehand. They stand among the record's inputs."""

from dataclasses import dataclass

import numpy as np

from paclti.core.predictors import OnHistory, Predictors, Single


@dataclass(frozen=True, eq=False)
class Columns(Single, OnHistory):
    first: int  # their place among the inputs
    count: int
    steps: int

    history = 0
    path_rows = 0
    is_taken_as_quantile = True

    @property
    def outputs(self) -> int:
        return self.count

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        return (rows[:, -self.count :] - rows[:, self.first : self.first + self.count])[None]

    def predictors(self, offsets: np.ndarray, steps: int) -> Predictors:
        """As a `Rival`."""
        return self

    def as_setting(self) -> None:
        return None
