"""One output's figures: from one or two lags or, where the rows contradict those, from a long model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from scipy.special import chdtrc

from paclti.common.assumptions import LARGE_FACTOR, LEVEL, clear
from paclti.common.rounding import number
from paclti.common.settings import Settings
from paclti.data.record import Record
from paclti.plant.long_model import LongModel, fit_long_model
from paclti.plant.pairs import POOR_FIT, Pair, Spread, has_effect, pair_of_lags, pair_of_responses
from paclti.plant.process_model import (
    FEWEST_ROWS,
    ProcessModel,
    Stretch,
    fit_process_model,
    rough_variance,
    stretches_of,
)
from paclti.plant.steps import disagreeing_gains
from paclti.plant.transfer import Transfer

_DRAWS = 2000  # which put the ends of a 90% interval within a twentieth of a standard error
_AS_GOOD = 1.05  # times the long model's one-step error. A mild misfit shows as noise, and widens the intervals
_HOPELESS = 1.6  # likewise, after a quick fit
_EARLY_BY = 10  # rows, by which the long model looks before a dead time
_UNSETTLED = "the output never settles after a move of {!r}: it may integrate. Hold larger steps for longer"
_UNCLEAR = "the effect of {!r} is lost in the noise. Make larger steps, and hold them for longer"
_NONLINEAR = (
    "the plant is nonlinear: the gain of {!r} differs from step to step, from {} to {}. Fit each operating range by "
    "itself, or transform the input"
)


def estimates(record: Record, output: int, settings: Settings) -> Sequence[Pair | str]:
    """For each input its figures, or else why there are none."""
    inputs = record.n_inputs
    stretches = stretches_of(record, output)
    rows = sum(len(each.rows) for each in stretches)
    rivals = [fit_long_model(record, output, settings.feedthrough, _DRAWS)]
    if rows < FEWEST_ROWS * inputs or rough_variance(stretches) > _HOPELESS * rivals[0].variance:
        return _of_long_model(record, output, rivals[0])
    short = fit_process_model(stretches, is_said_to_rest=settings.inputs_before is not None)
    dead_times = short.shapes[:, 0] * [has_effect(each) for each in short.rough_gains.T]
    late = [max(0, int(each) - _EARLY_BY) for each in dead_times]
    if any(late):
        delayed = replace(record, delays=np.array(late + [0] * record.n_outputs))
        rivals.append(fit_long_model(delayed, output, settings.feedthrough, _DRAWS))
    found = list(_of_the_better(record, output, short, min(rivals, key=lambda each: each.variance)))
    for channel, (name, unit) in enumerate(zip(record.dataset.inputs, units(record, output), strict=True)):
        if channel not in short.weak and (gains := disagreeing_gains(short, channel)):
            found[channel] = _NONLINEAR.format(name, *(number(unit * each, 2) for each in gains))
    return found


def _of_the_better(record: Record, output: int, short: ProcessModel, long: LongModel) -> Sequence[Pair | str]:
    """A noise model can hide a wrong response one step ahead, so the two are also compared by simulation."""
    inputs = range(record.n_inputs)
    rows = sum(len(each.rows) for each in short.stretches)
    extra = max(long.parameters - short.shapes.size - len(inputs), 1)
    excess = short.solved.variance / long.variance
    if excess > max(_AS_GOOD, rows ** (extra / rows)):
        return _of_long_model(record, output, long)
    if not long.settles or chdtrc(extra, max(extra + rows * math.log(excess), 0)) >= LEVEL:
        return _of_process_model(record, output, short)
    transfers = [long.transfer(channel) for channel in inputs]
    misfit = _misfit(short.stretches[0], [_transfer_of(short, channel) for channel in inputs], transfers)
    if misfit > POOR_FIT:
        return _of_long_model(record, output, long)
    allowed = np.quantile([long.gains(channel) for channel in inputs], [0.25, 0.75], axis=1)
    found = _of_process_model(
        record, output, replace(short, other_gains=(*short.other_gains, short.gains.clip(*allowed)))
    )
    return [
        _beside(pair, better.scaled(unit), misfit) if isinstance(pair, Pair) and misfit else pair
        for pair, better, unit in zip(found, transfers, units(record, output), strict=True)
    ]


def _misfit(stretch: Stretch, own: Sequence[Transfer], other: Sequence[Transfer]) -> float:
    """The RMS of what the `other` responses explain of the output and its `own` do not, over the output's range."""
    later = stretch.rows >= stretch.rows[-1] // 8  # which no unknown start reaches
    level = np.column_stack([np.ones(len(later)), stretch.seasons])[later]

    def mean_square(transfers: Sequence[Transfer]) -> float:
        parts = zip(transfers, (stretch.inputs - stretch.inputs[0]).T, strict=True)
        simulated = np.sum([lfilter(each.numerator, each.denominator, signal) for each, signal in parts], axis=0)
        errors = (stretch.output - simulated[stretch.rows])[later]
        return float(np.mean((errors - level @ np.linalg.lstsq(level, errors)[0]) ** 2))

    return math.sqrt(max(mean_square(own) - mean_square(other), 0)) / float(np.ptp(stretch.output))


def _beside(pair: Pair, better: Transfer, misfit: float) -> Pair:
    """For figures that another model fits the rows better than."""
    if pair.misfit is None:
        return pair
    return replace(pair, misfit=Spread.of(np.hypot(pair.misfit.quantiles, misfit)), transfers=(*pair.transfers, better))


def units(record: Record, output: int) -> np.ndarray:
    """Of each input's gain on the scaled signals."""
    return record.scales[record.n_inputs + output] / record.scales[: record.n_inputs]


def _transfer_of(model: ProcessModel, channel: int) -> Transfer:
    dead_time, *log_lags = model.shapes[channel]
    return Transfer.of_lags(model.gains[channel], dead_time, np.exp(log_lags).tolist())


def _if_determined(pair: Pair, unit: float) -> Pair | str:
    """A gain must be clearly not 0, or else small beside the `unit` gain, which would explain the whole output."""
    assert pair.gain
    is_determined = pair.gain.standard_error < max(abs(pair.gain.mean) / clear(), unit / LARGE_FACTOR)
    return pair if is_determined else _UNCLEAR.format(pair.input)


def _acts(draws: np.ndarray) -> bool:
    """For draws of a gain and its shape. On a short record the initial slope is clear where the gain is not."""
    slowest = draws[:, 2 + draws[:, 2:].mean(axis=0).argmax()]
    return has_effect(draws[:, 0]) or has_effect(draws[:, 0] - draws[:, 0].mean() * (slowest - slowest.mean()))


def _of_process_model(record: Record, output: int, model: ProcessModel) -> list[Pair | str]:
    draws = model.draws(_DRAWS)
    widened = draws + model.allowances(draws.mean(axis=0), _DRAWS)
    found: list[Pair | str] = []
    for channel, (source, unit) in enumerate(zip(record.dataset.inputs, units(record, output), strict=True)):
        names = record.dataset.outputs[output], source
        own = widened[:, channel] * np.append(unit, np.ones(draws.shape[2] - 1))
        log_lags = draws[:, channel, 2:]
        transfers = (_transfer_of(model, channel).scaled(unit),)
        if _acts(draws[:, channel]):  # an integrator's lag outlasts the record
            outlasts = (log_lags.mean(axis=0) + clear() * log_lags.std(axis=0)).max() > math.log(model.length)
            outlasts |= channel in model.weak and model.is_at_slowest(channel)
            pair = replace(pair_of_lags(*names, own), transfers=transfers)
            found.append(_UNSETTLED.format(source) if outlasts else pair)
        else:  # its lag is arbitrary, and a slow one could hide more gain
            gain = Spread.of(own[:, 0]).spanning(*unit * np.array(model.slow_gain(channel)))
            found.append(_if_determined(Pair(*names, gain=gain, transfers=transfers), unit))
    return found


def _of_long_model(record: Record, output: int, model: LongModel) -> list[Pair | str]:
    if not model.settles:
        return [_UNSETTLED.format(source) for source in record.dataset.inputs]
    found = []
    for channel, (source, unit) in enumerate(zip(record.dataset.inputs, units(record, output), strict=True)):
        early = max(16, model.coefficients.shape[1]) + int(model.delays[channel])
        impulses, gains = unit * model.impulses(channel, 200), unit * model.gains(channel)
        pair = pair_of_responses(record.dataset.outputs[output], source, impulses, gains, early)
        transfer = model.transfer(channel).scaled(unit)
        if pair.gain and has_effect(gains):  # so that it has just the gain that is printed
            transfer = transfer.scaled(pair.gain.mean / transfer.at(np.zeros(1)).real.item())
        found.append(_if_determined(replace(pair, transfers=(transfer,)), unit))
    return found
