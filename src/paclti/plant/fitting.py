"""The one way to the plant's figures: from every recorded row, whatever predictor is certified."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from paclti.checks.case import Recorded
from paclti.checks.experiment import NEARLY_ALL, filled_in, follows_outputs, share_explained, unexplained
from paclti.common.assumptions import LARGE_FACTOR, LEVEL, clear
from paclti.common.threads import single_threaded_blas, workers
from paclti.core.problem import Problem
from paclti.data.record import Record, count_rows
from paclti.data.regression import LaggedRows, triangle
from paclti.inference.traces import Groups, Variables, group
from paclti.linear.forecast import carried_forward
from paclti.plant.long_model import LongModel, fit_long_model
from paclti.plant.pairs import Pair, Spread, has_effect, pair_of_lags, pair_of_responses
from paclti.plant.process_model import (
    FEWEST_ROWS,
    ProcessModel,
    fit_process_model,
    lagged,
    rough_variance,
    stretches_of,
)

_LONGEST_RESPONSE = 1000
_FAINT = 0.01  # of an input's variance: its spectrum at frequency 0, where a white input has all of it
_DRAWS = 2000  # which put the ends of a 90% interval within a twentieth of a standard error
_AS_GOOD = 1.05  # times the long model's one-step error. A mild misfit shows as noise, and widens the intervals
_HOPELESS = 1.6  # likewise, after a quick fit
_EARLY_BY = 10  # rows, by which the long model looks before a dead time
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
        has_feedthrough = self.recorded.problem.settings.feedthrough
        found = [None] * record.n_inputs if all(reasons) else _estimates(record, output, has_feedthrough)
        return [
            pair if pair and not reason else Pair(name, source, reason or _why_unknown(self.recorded, channel))
            for channel, (source, reason, pair) in enumerate(zip(record.dataset.inputs, reasons, found, strict=True))
        ]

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


def _why_unknown(recorded: Recorded, channel: int) -> str:
    """For a gain that the fit leaves open."""
    name = recorded.record.dataset.inputs[channel]
    if follows_outputs(recorded, channel):
        return _set_by_feedback(name)
    return f"the output never settles after a move of {name!r}: it may integrate. Hold larger steps for longer"


def _set_by_feedback(name: str) -> str:
    return f"{name!r} is set by feedback from the outputs. Move the set point, or add a test signal to the input"


def _lacks_slow_moves(table: LaggedRows, channel: int) -> bool:
    """By the spectrum of the input's autoregression. The steady-state gain would be fitted to its rounding errors."""
    own_past = table.columns(range(1, table.lags + 1), [channel])
    coefficients, residual = table.fit([*own_past, -1], [channel])
    at_zero = (1 - coefficients[0, :-1].sum()) ** 2
    return bool(np.sum(residual**2) + 1e-20 < _FAINT * unexplained(table, channel, []) * at_zero)


def _closed_loop(recorded: Recorded) -> str | None:
    """The reason, if an input moves more by the outputs' noise than of its own accord.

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
        if shares[outputs].sum() > shares[channel]:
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


def _estimates(record: Record, output: int, has_feedthrough: bool) -> Sequence[Pair | None]:
    """For each input; None where the rows leave the gain open."""
    inputs = record.n_inputs
    stretches = stretches_of(record, output)
    rows = sum(len(each.rows) for each in stretches)
    rivals = [fit_long_model(record, output, has_feedthrough, _DRAWS)]
    if rows < FEWEST_ROWS * inputs or rough_variance(stretches) > _HOPELESS * rivals[0].variance:
        return _of_long_model(record, output, rivals[0])
    short = fit_process_model(stretches)
    dead_times = short.shapes[:, 0] * [has_effect(each) for each in short.rough_gains.T]
    late = [max(0, int(each) - _EARLY_BY) for each in dead_times]
    if any(late):
        delayed = replace(record, delays=np.array(late + [0] * record.n_outputs))
        rivals.append(fit_long_model(delayed, output, has_feedthrough, _DRAWS))
    long = min(rivals, key=lambda each: each.variance)
    extra = max(long.parameters - short.shapes.size - inputs, 1)
    excess = short.solved.variance / long.variance
    if excess > max(_AS_GOOD, rows ** (extra / rows)):
        return _of_long_model(record, output, long)
    if long.settles and chdtrc(extra, max(extra + rows * math.log(excess), 0)) < LEVEL:  # the misfit is real
        allowed = np.quantile([long.gains(channel) for channel in range(inputs)], [0.25, 0.75], axis=1)
        short = replace(short, other_gains=(*short.other_gains, short.gains.clip(*allowed)))
    return _of_process_model(record, output, short)


def _units(record: Record, output: int) -> np.ndarray:
    return record.scales[record.n_inputs + output] / record.scales[: record.n_inputs]


def _if_determined(pair: Pair, unit: float) -> Pair | None:
    """A gain must be clearly not 0, or else small beside the `unit` gain, which would explain the whole output."""
    assert pair.gain
    return pair if pair.gain.standard_error < max(abs(pair.gain.mean) / clear(), unit / LARGE_FACTOR) else None


def _of_process_model(record: Record, output: int, model: ProcessModel) -> list[Pair | None]:
    draws = model.draws(_DRAWS)
    widened = draws + model.allowances(draws.mean(axis=0), _DRAWS)
    found = []
    for channel, (source, unit) in enumerate(zip(record.dataset.inputs, _units(record, output), strict=True)):
        names = record.dataset.outputs[output], source
        own = widened[:, channel] * np.append(unit, np.ones(draws.shape[2] - 1))
        log_lags = draws[:, channel, 2:]
        if has_effect(draws[:, channel, 0]):  # an integrator's lag outlasts the record
            outlasts = (log_lags.mean(axis=0) + clear() * log_lags.std(axis=0)).max() > math.log(model.length)
            outlasts |= channel in model.weak and model.is_at_slowest(channel)
            found.append(None if outlasts else pair_of_lags(*names, own))
        else:  # its lag is arbitrary, and a slow one could hide more gain
            gain = Spread.of(own[:, 0]).spanning(*unit * np.array(model.slow_gain(channel)))
            found.append(_if_determined(Pair(*names, gain=gain), unit))
    return found


def _of_long_model(record: Record, output: int, model: LongModel) -> list[Pair | None]:
    if not model.settles:
        return [None] * record.n_inputs
    found = []
    for channel, (source, unit) in enumerate(zip(record.dataset.inputs, _units(record, output), strict=True)):
        early = max(16, model.coefficients.shape[1]) + int(model.delays[channel])
        impulses, gains = unit * model.impulses(channel, 200), unit * model.gains(channel)
        found.append(
            _if_determined(pair_of_responses(record.dataset.outputs[output], source, impulses, gains, early), unit)
        )
    return found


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
        for signal, pair, unit in zip(inputs.T, own, _units(record, output), strict=True):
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
