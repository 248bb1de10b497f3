"""The inputs' delays, from ARX fits to the rows that settings are learned from."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.data.split.record import SHORT_DELAY, count_rows, last_rows
from paclti.data.statistics.cross_correlation import correlation_peak, innovations
from paclti.data.statistics.regression import lagged_rows
from paclti.families.family import FamilyProblem
from paclti.settings import LONGEST_DELAY
from paclti.systems.structure import channel_delays

_SEARCHED_ROWS = 50000
_RISE = 12  # rows by which a response may start before its correlation peak


class Delays(NamedTuple):
    best: tuple[int, ...]
    tried: int  # how many could have been chosen where there are no prior rows


def find_delays(problem: FamilyProblem, orders: list[int]) -> Delays:
    """Short delays are all tried. With prior rows, so are those just before each input's correlation peak."""
    record = problem.record
    none = (0,) * problem.family.n_inputs
    is_free = bool(record.split.prior)
    near = _Search(problem, orders, none)
    best = near.best(one_by_one=is_free)
    if is_free and any(base := _before_peaks(problem)):
        split = record.split.after_delay(max(base) + SHORT_DELAY)
        if count_rows(split.prior) > record.split.prior_rows / 2 and count_rows(split.scored) > problem.rows / 2:
            on_same_rows = replace(problem, record=replace(record, split=split))
            far = _Search(on_same_rows, orders, base)
            late = far.best(one_by_one=True)
            if far.merit(late) < _Search(on_same_rows, orders, none).merit(best):
                best = late
    return Delays(best, len(near.further))


def _before_peaks(problem: FamilyProblem) -> tuple[int, ...]:
    record = problem.record
    inputs = problem.family.n_inputs
    new = innovations(np.concatenate(list(record.chunks(last_rows(record.split.prior, _SEARCHED_ROWS), 0))))
    longest = min(record.split.prior_rows // 10 + _RISE, LONGEST_DELAY - SHORT_DELAY + _RISE)
    peaks = [correlation_peak(each, new[:, inputs:], longest) for each in new[:, :inputs].T]
    return tuple(max(peak.lag - _RISE, 0) if peak else 0 for peak in peaks)


def bic(loss: float, parameters: int, rows: int, outputs: int) -> float:
    return rows * outputs * math.log(loss) + math.log(rows) * parameters


class _Search:
    """Among the delays from `base` up to `SHORT_DELAY` rows more."""

    def __init__(self, problem: FamilyProblem, orders: list[int], base: tuple[int, ...]) -> None:
        self._problem = problem
        self._orders = orders
        self._base = base
        record = replace(problem.record, delays=channel_delays(base, problem.family.n_outputs))
        self._rows = count_rows(record.learning_spans)
        self.further = range(min(SHORT_DELAY, self._rows // 8) + 1)
        self._table = lagged_rows(record, record.learning_spans, orders[-1] + self.further[-1])

    def best(self, one_by_one: bool) -> tuple[int, ...]:
        best = min((tuple(first + more for first in self._base) for more in self.further), key=self.merit)
        if one_by_one and len(best) > 1:
            for channel, first in enumerate(self._base):
                options = [(*best[:channel], first + more, *best[channel + 1 :]) for more in self.further]
                best = min(options, key=self.merit)
        return best

    def merit(self, delay: tuple[int, ...]) -> float:
        # A delay is a parameter too. With a smooth input all delays fit alike, and none is then best.
        cost = math.log(self._rows) * len(set(delay) - {0})
        family = self._problem.family
        table = self._table
        late = np.append(np.subtract(delay, self._base), [0] * family.n_outputs).astype(int)
        columns = [table.columns([late[channel]], [channel])[0] for channel in range(family.n_direct)]
        for lag in range(1, self._orders[-1] + 1):
            columns += [table.columns([late[channel] + lag], [channel])[0] for channel in range(family.n_driving)]
        errors = table.nested_residuals(columns, family.output_channels) @ self._problem.scaled_weights.T
        widths = [family.n_direct + order * family.n_driving for order in self._orders]
        losses = {width: float(np.sum(errors[width:] ** 2)) for width in widths}
        outputs = family.n_outputs
        return cost + min(bic(loss, width * outputs, self._rows, outputs) for width, loss in losses.items())
