"""The one way to the plant's figures: from every recorded row, whatever predictor is certified."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from paclti.checks.case import Recorded
from paclti.checks.experiment import NEARLY_ALL, filled_in, follows_outputs, share_explained, unexplained
from paclti.common.assumptions import LARGE_FACTOR
from paclti.common.threads import single_threaded_blas, workers
from paclti.core.problem import Problem
from paclti.data.record import Record, count_rows
from paclti.data.regression import LaggedRows, triangle
from paclti.inference.traces import Groups, Variables, group
from paclti.linear.forecast import carried_forward
from paclti.plant.estimates import estimates, units
from paclti.plant.pairs import Pair
from paclti.plant.process_model import (
    FEWEST_ROWS,
    lagged,
    stretches_of,
)

_LONGEST_RESPONSE = 1000
_FAINT = 0.01  # of an input's variance: its spectrum at frequency 0, where a white input has all of it
_PLOTTED_ROWS = 2000


class PlantFit:
    """It needs no posterior. So it runs while one is compiled and sampled, and serves every fit of its problem."""

    def __init__(self, problem: Problem, pool: Executor) -> None:
        self.recorded = Recorded(problem)
        outputs = range(problem.record.n_outputs) if problem.record.n_inputs else ()
        self._by_output = [pool.submit(self._of_output, output) for output in outputs]

    @property
    def pairs(self) -> list[Pair]:
        return [pair for each in self._by_output for pair in each.result()]

    def _of_output(self, output: int) -> list[Pair]:
        record = self.recorded.record
        name = record.dataset.outputs[output]
        reasons = self._misleading_inputs
        if how := self._filled_in.get(name):
            reasons = [f"{name!r} was {how} between its samples. Fit to the samples alone"] * record.n_inputs
        if count_rows(record.whole) < FEWEST_ROWS:
            reasons = [f"the record has under {FEWEST_ROWS} rows. Record for longer"] * record.n_inputs
        found = reasons if all(reasons) else estimates(record, output, self.recorded.problem.settings)
        pairs = []
        for channel, (source, reason, pair) in enumerate(zip(record.dataset.inputs, reasons, found, strict=True)):
            # A controller that holds the output still makes its input seem to have no effect.
            if not (reason or (isinstance(pair, Pair) and pair.time_constant)) and self._follows_outputs[channel]:
                reason = _set_by_feedback(source)
            pairs.append(pair if isinstance(pair, Pair) and not reason else Pair(name, source, reason or str(pair)))
        return pairs

    @cached_property
    def _follows_outputs(self) -> list[bool]:
        return [follows_outputs(self.recorded, channel) for channel in range(self.recorded.record.n_inputs)]

    @cached_property
    def _filled_in(self) -> dict[str, str]:
        return {name: how for name, how, _ in filled_in(self.recorded.record.dataset)}

    @cached_property
    def _misleading_inputs(self) -> Sequence[str | None]:
        """For each, why a fit would give a wrong gain with a small error."""
        loop = _closed_loop(self.recorded)
        return [loop or _poorly_excited(self.recorded, channel) for channel in range(self.recorded.record.n_inputs)]


@contextmanager
def fitting_plant(problem: Problem) -> Iterator[PlantFit]:
    with single_threaded_blas(), workers() as pool:
        yield PlantFit(problem, pool)


def _poorly_excited(recorded: Recorded, channel: int) -> str | None:
    inputs = recorded.record.dataset.inputs
    others = [each for each in range(len(inputs)) if each != channel]
    if share_explained(recorded.table, channel, others, 0) > NEARLY_ALL:
        return f"{inputs[channel]!r} moves together with another input. Step each input while the others rest"
    if _lacks_slow_moves(recorded.table, channel):
        return f"{inputs[channel]!r} has no slow moves, as a sine has none. Step it, and hold each step"
    return None


def _set_by_feedback(name: str) -> str:
    return f"{name!r} is set by feedback from the outputs. Move the set point, or add a test signal to the input"


def _lacks_slow_moves(table: LaggedRows, channel: int) -> bool:
    """By the spectrum of the input's autoregression. The steady-state gain would be fitted to its rounding errors."""
    own_past = table.columns(range(1, table.lags + 1), [channel])
    coefficients, residual = table.fit([*own_past, -1], [channel])
    at_zero = (1 - coefficients[0, :-1].sum()) ** 2
    return bool(np.sum(residual**2) + 1e-20 < _FAINT * unexplained(table, channel, []) * at_zero)


def _closed_loop(recorded: Recorded) -> str | None:
    """The reason, if the outputs' noise moves an input half as much as it moves of its own accord, or more.

    A fit then finds the controller's inverse, and that spoils the gain from every input.
    """
    dataset = recorded.record.dataset
    if dataset.is_sparse:
        return None
    table = recorded.table
    outputs = recorded.problem.structure.output_channels
    acts_at_once = recorded.problem.settings.feedthrough
    for channel, name in enumerate(dataset.inputs):
        if not share_explained(table, channel, outputs, first_lag=int(acts_at_once)):
            continue
        shares = _variance_by_source(table, channel, [channel, *outputs] if acts_at_once else [*outputs, channel])
        if LARGE_FACTOR * shares[outputs].sum() > shares[channel]:
            is_late = acts_at_once or share_explained(table, channel, outputs, first_lag=1)
            return _set_by_feedback(name) + (
                "" if is_late else ". If it acts within a row instead, use feedthrough=True"
            )
    return None


def _variance_by_source(table: LaggedRows, channel: int, first: list[int]) -> np.ndarray:
    """A channel's variance that is due to each channel's innovations, in a vector autoregression.

    What innovations have in common counts for the one that comes earlier in `first`.
    """
    channels = range(table.channels)
    order = first + [each for each in channels if each not in first]
    coefficients, residual = table.fit([*table.columns(range(1, table.lags + 1), channels), -1], list(channels))
    by_lag = coefficients[:, :-1].reshape(table.channels, table.lags, table.channels).transpose(1, 0, 2)
    error_filter = np.concatenate([np.eye(table.channels)[None], -by_lag])
    mixing = np.zeros((table.channels, table.channels))
    mixing[np.ix_(order, order)] = triangle(residual[:, order]).T
    with np.errstate(over="ignore", invalid="ignore"):  # the fit may be unstable
        responses = carried_forward(error_filter, min(table.rows, _LONGEST_RESPONSE))[:, channel] @ mixing
        return np.sum(responses**2, axis=0)


def response_group(record: Record, pairs: Sequence[Pair]) -> Groups:
    """The longest stretch, and what the first-order figures make of its inputs. Only level and start are fitted."""
    curves = []
    for output, name in enumerate(record.dataset.outputs):
        if not (stretches := stretches_of(record, output)):
            return {}
        inputs, rows, measured, _ = stretches[0]
        response = np.zeros(len(rows))
        free = [np.ones(len(rows))]
        own = [pair for pair in pairs if pair.output == name]
        for signal, pair, unit in zip(inputs.T, own, units(record, output), strict=True):
            if pair.gain and pair.dead_time and pair.time_constant:
                response += (
                    pair.gain.mean / unit * lagged(signal, pair.dead_time.mean, np.log([pair.time_constant.mean]))[rows]
                )
                free.append(np.exp(-rows / pair.time_constant.mean))
        design = np.column_stack(free)
        response += design @ np.linalg.lstsq(design, measured - response, rcond=1e-6)[0] if len(free) > 1 else np.nan
        channel = record.n_inputs + output
        curves.append(record.offsets[channel] + record.scales[channel] * np.array([measured, response]))
    shown = slice(None, None, math.ceil(len(rows) / _PLOTTED_ROWS))
    measured, simulated = np.stack(curves, axis=-1)[:, shown]
    variables: Variables = {"measured": (("time", "output"), measured), "simulated": (("time", "output"), simulated)}
    return {"plant": group(variables, {"time": rows[shown], "output": list(record.dataset.outputs)})}
