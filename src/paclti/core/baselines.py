"""The plain baselines: an earlier value, a constant, and least squares."""

import math
from dataclasses import dataclass, replace

import numpy as np

from paclti.core.predictors import OnHistory, Predictors, Single
from paclti.data.pilot import lags_that_matter, longest_lag
from paclti.data.record import Record
from paclti.data.regression import long_regression
from paclti.data.structure import Structure


@dataclass(frozen=True, eq=False)
class Repeating(Single, OnHistory):
    """The value `period` rows ago or, further ahead, that of the latest period that is known.

    With a period of 0, `level`.
    """

    period: int
    level: np.ndarray  # of the outputs. It stands in for those before the first row
    steps: int = 1

    @property
    def outputs(self) -> int:
        return len(self.level)

    @property
    def history(self) -> int:
        return self.period and -(-self.steps // self.period) * self.period

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        outputs = rows[:, -self.outputs :] - self.level
        earlier = np.pad(outputs, ((self.history, 0), (0, 0)))[: len(rows)] if self.period else 0
        return (outputs - earlier)[None]

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        return self.history

    def ahead(self, steps: int) -> "Repeating":
        return Repeating(self.period, self.level, steps)

    def predictors(self, offsets: np.ndarray, steps: int) -> Predictors:
        """As a `Rival`."""
        return Repeating(self.period, offsets[-self.outputs :] if self.period else self.level, steps)

    def as_setting(self) -> int:
        return self.period


@dataclass(frozen=True, eq=False)
class Autoregression(Single, OnHistory):
    """An ARX model with an intercept, by least squares on the prior rows, with its order by BIC."""

    gains: np.ndarray  # (lag from 0, channel, output)
    intercept: np.ndarray
    offsets: np.ndarray
    optimism: float  # by which it errs more on new rows than on its own

    @classmethod
    def fitted(cls, record: Record, structure: Structure) -> "Autoregression":
        """It reads what a model of this structure does. With too many channels for the rows, it is their mean."""
        structure = replace(structure, has_intercept=True)
        plain = replace(record.as_recorded(), scales=record.scales)
        table = long_regression(plain, record.split.prior, longest_lag(structure))
        lags = lags_that_matter(table, structure, math.log(table.rows)) if table.rows > 4 * record.n_channels else 0
        columns = table.regressors(structure, lags)[:-1] if lags else []
        coefficients = table.fit([*columns, -1], structure.output_channels)[0] * record.scales[record.n_inputs :, None]
        gains = np.zeros(((lags + 1) * record.n_channels, record.n_outputs))
        gains[columns] = coefficients[:, :-1].T
        optimism = (table.rows + len(columns) + 1) / (table.rows - len(columns) - 1)
        by_lag = gains.reshape(lags + 1, record.n_channels, -1) / record.scales[:, None]
        return cls(by_lag, coefficients[:, -1], plain.offsets, optimism)

    @property
    def outputs(self) -> int:
        return len(self.intercept)

    @property
    def history(self) -> int:
        return len(self.gains) - 1

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        z = np.pad(rows - self.offsets, ((self.history, 0), (0, 0)))
        predicted = sum(z[self.history - lag : len(z) - lag] @ gains for lag, gains in enumerate(self.gains))
        return (z[self.history :, -self.outputs :] - self.intercept - predicted)[None]
