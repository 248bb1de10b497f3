"""The one way to the plant's figures: from every recorded row, whatever predictor is certified."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paclti.assumptions import LARGE_FACTOR, clear
from paclti.checks.case import Case
from paclti.data.split.record import Record, count_rows
from paclti.divergence.traces import Groups, Variables, group
from paclti.plant.identifiability import misleading, why_unknown
from paclti.plant.long_model import LongModel, fit_long_model
from paclti.plant.pairs import Pair, Spread, has_effect, pair_of_lags, pair_of_responses
from paclti.plant.process_model import FEWEST_ROWS, ProcessModel, fit_process_model, lagged, stretches_of

_DRAWS = 2000
_AS_GOOD = 1.05  # times the long model's one-step error. A mild misfit shows as noise, and widens the intervals
_EARLY_BY = 10  # rows, by which the long model looks before a dead time
_PLOTTED_ROWS = 2000


def fitted_pairs(case: Case) -> list[Pair]:
    return [pair for output in range(case.record.n_outputs) for pair in _of_output(case, output)]


def _of_output(case: Case, output: int) -> Iterator[Pair]:
    record = case.recorded
    inputs = record.n_inputs
    name = record.dataset.outputs[output]
    reasons = [misleading(case, name, channel) for channel in range(inputs)]
    if count_rows(record.whole) < FEWEST_ROWS:
        reasons = [f"the record has under {FEWEST_ROWS} rows. Record for longer"] * inputs
    found = [None] * inputs if all(reasons) else _estimates(record, output, case.problem.settings.feedthrough)
    for channel, (source, reason, pair) in enumerate(zip(record.dataset.inputs, reasons, found, strict=True)):
        yield pair if pair and not reason else Pair(name, source, reason or why_unknown(case, channel))


def _estimates(record: Record, output: int, has_feedthrough: bool) -> Sequence[Pair | None]:
    """For each input; None where the rows leave the gain open."""
    inputs = record.n_inputs
    stretches = stretches_of(record, output)
    rows = sum(len(each.rows) for each in stretches)
    if rows < FEWEST_ROWS * inputs:
        return _of_long_model(record, output, fit_long_model(record, output, has_feedthrough, _DRAWS))
    short = fit_process_model(stretches)
    pairs = _of_process_model(record, output, short)
    late = [max(0, int(each.onset.mean) - _EARLY_BY) if each and each.onset else 0 for each in pairs]
    rivals = [fit_long_model(record, output, has_feedthrough, _DRAWS)]
    if any(late):
        delayed = replace(record, delays=np.array(late + [0] * record.n_outputs))
        rivals.append(fit_long_model(delayed, output, has_feedthrough, _DRAWS))
    long = min(rivals, key=lambda each: each.variance)
    extra = max(long.parameters - short.shapes.size - inputs, 1)
    if short.solved().variance <= long.variance * max(_AS_GOOD, rows ** (extra / rows)):
        return pairs
    return _of_long_model(record, output, long)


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
