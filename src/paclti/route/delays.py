"""The inputs' delays, from ARX fits to the rows that settings are learned from."""

import math

import numpy as np

from paclti.data.record import count_rows
from paclti.data.regression import lagged_rows
from paclti.families.family import Problem

NEAR_DELAYS = 15


def bic(loss: float, parameters: int, rows: int, outputs: int) -> float:
    return rows * outputs * math.log(loss) + math.log(rows) * parameters


class DelaySearch:
    def __init__(self, problem: Problem, orders: list[int]) -> None:
        self._problem, self._orders, record = problem, orders, problem.record
        self._rows = count_rows(record.learning_spans)
        self.delays = range(min(NEAR_DELAYS, self._rows // 8) + 1)
        self._table = lagged_rows(record, record.learning_spans, orders[-1] + self.delays[-1])

    def best(self, one_by_one: bool) -> tuple[int, ...]:
        inputs = self._problem.family.n_inputs
        best = min(((late,) * inputs for late in self.delays), key=self._merit)
        if one_by_one and inputs > 1:
            for channel in range(inputs):
                best = min(((*best[:channel], late, *best[channel + 1 :]) for late in self.delays), key=self._merit)
        return best

    def _merit(self, delay: tuple[int, ...]) -> float:
        # A delay is a parameter too. With a smooth input all delays fit alike, and none is then best.
        cost = math.log(self._rows) * len(set(delay) - {0})
        return cost + min(self._bic(order, delay) for order in self._orders)

    def _bic(self, order: int, delay: tuple[int, ...]) -> float:
        family, columns = self._problem.family, []
        for channel in range(family.n_driving):
            late = delay[channel] if channel < family.n_inputs else 0
            first = late if channel < family.n_direct else late + 1
            columns += self._table.columns(range(first, late + order + 1), [channel])
        residual = self._table.fit(columns, family.output_channels)[1]
        loss = float(np.sum((residual @ self._problem.scaled_weights.T) ** 2))
        return bic(loss, len(columns) * family.n_outputs, self._rows, family.n_outputs)
