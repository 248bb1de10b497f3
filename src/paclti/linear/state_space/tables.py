"""Which form of the loss a record needs, and its tables."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from paclti.inference.compiled import on_device
from paclti.linear.families.family import FamilyProblem
from paclti.linear.families.marginal import Scales
from paclti.linear.state_space.lag_loss import LagTable, forgetting_rows, lag_sums, lag_table
from paclti.linear.state_space.model import Tempered
from paclti.linear.state_space.root_loss import (
    RowTable,
    WhitenedTable,
    row_table,
    whitened_sums,
    whitened_table,
    whitener_for,
)

_UNIT = Scales(1.0, 1.0)
_SHORT_ROWS = 5000  # up to which a pass over the rows is affordable, and it is the most accurate form


def needs_square_root(problem: FamilyProblem) -> bool:
    """Whether lag sums would round too coarsely, judged from the pilot fit alone."""
    table = problem.pilot.table
    family = problem.family
    coefficients = table.fit(table.regressors(family, table.lags), family.output_channels)[0]
    signal = np.sum((table.root[:, family.output_channels] @ problem.scaled_weights.T) ** 2)
    ratio = signal / (problem.noise_variance * family.n_outputs)
    # The error of λ L̂, in nats: gains as large as the pilot's amplify the rounding of the sums.
    amplification = (1 + np.abs(coefficients).sum(axis=1).max()) ** 2
    rounding = np.finfo(float).eps * ratio * amplification * problem.rows
    return bool(rounding > 1e-2 or (ratio > 1e6 and problem.record.dataset.rows <= _SHORT_ROWS))


class LossTables:
    """The data of any weighted sum of the prior rows' loss and the scored rows' loss."""

    def __init__(self, problem: FamilyProblem) -> None:
        self._problem = problem
        self.is_square_root = needs_square_root(problem)
        table = self._square_root_tables() if self.is_square_root else self._lag_tables()
        self._table = functools.lru_cache(maxsize=2)(table)  # a rung asks several times, and many gaps make it costly

    def tempered(self, prior_weight: float, scored_weight: float, scales: Scales = _UNIT) -> Tempered:
        table = self._table((prior_weight, scored_weight))
        problem = self._problem
        return on_device(Tempered(table, problem.scaled_weights, scales, problem.settings.max_pole))

    def _lag_tables(self) -> Callable[[Sequence[float]], LagTable | RowTable | WhitenedTable]:
        record = self._problem.record
        lags = forgetting_rows(self._problem.settings.max_pole)
        constants = int(self._problem.family.has_intercept)

        def window(segment: int, start: int, stop: int) -> np.ndarray:
            return np.pad(record.window(segment, start, stop), ((0, 0), (0, constants)), constant_values=1)

        sums = [lag_sums(window, spans, lags, record.n_channels + constants) for spans in record.split]
        return functools.partial(lag_table, self._problem.family, sums)

    def _square_root_tables(self) -> Callable[[Sequence[float]], LagTable | RowTable | WhitenedTable]:
        problem = self._problem
        record = problem.record
        family = problem.family
        max_pole = problem.settings.max_pole
        is_long = record.dataset.rows > _SHORT_ROWS * len(record.whole)
        if not is_long or (whitener := whitener_for(record, problem.pilot.table, family, max_pole)) is None:
            return functools.partial(row_table, record, record.split)
        parts = [whitened_sums(record, spans, forgetting_rows(max_pole), family, whitener) for spans in record.split]
        return functools.partial(whitened_table, family, whitener, parts)
