"""What the experiment leaves open about the plant, however well the record is predicted."""

import numpy as np

from paclti.checks.case import Case
from paclti.checks.experiment import NEARLY_ALL, filled_in, follows_outputs, share_explained, unexplained
from paclti.data.statistics.regression import LaggedRows, triangle
from paclti.systems.horizon import carried_forward

_LONGEST_RESPONSE = 1000
_FAINT = 0.01  # of an input's variance: its spectrum at frequency 0, where a white input has all of it


def misleading(case: Case, output: str, channel: int) -> str | None:
    """Why a fit would give a wrong gain with a small error."""
    source = case.record.dataset.inputs[channel]
    for name, how, _ in filled_in(case):
        if name == output:
            return f"{name!r} was {how} between its samples. Fit to the samples alone"
    if loop := _closed_loop(case):
        return loop
    others = [each for each in range(case.record.n_inputs) if each != channel]
    if share_explained(case.recorded_rows, channel, others, 0) > NEARLY_ALL:
        return f"{source!r} moves together with another input. Step each input while the others rest"
    if _lacks_slow_moves(case.recorded_rows, channel):
        return f"{source!r} has no slow moves, as a sine has none. Step it, and hold each step"
    return None


def why_unknown(case: Case, channel: int) -> str:
    """For a gain that the fit leaves open."""
    name = case.record.dataset.inputs[channel]
    if follows_outputs(case, case.recorded_rows, channel):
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


def _closed_loop(case: Case) -> str | None:
    """The reason, if an input moves more by the outputs' noise than of its own accord.

    A fit then finds the controller's inverse, and that spoils the gain from every input.
    """
    dataset = case.record.dataset
    if dataset.is_sparse:
        return None
    table = case.recorded_rows
    outputs = case.problem.structure.output_channels
    acts_at_once = case.problem.settings.feedthrough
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
