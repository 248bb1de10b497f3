"""What the experiment leaves open about the plant, however well the record is predicted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from paclti.assumptions import clear
from paclti.checks.case import FEWEST_LAGS, Case
from paclti.checks.drift import FEWEST_TIME_CONSTANTS
from paclti.checks.experiment import NEARLY_ALL, filled_in, follows_outputs, share_explained, unexplained
from paclti.data.statistics.pilot import lags_that_matter
from paclti.data.statistics.process_model import ProcessModel, is_determined
from paclti.data.statistics.regression import LaggedRows, long_regression, triangle
from paclti.systems.horizon import carried_forward

_LONGEST_RESPONSE = 1000
_FAINT = 0.01  # of an input's variance: its spectrum at frequency 0, where a white input has all of it


@dataclass(frozen=True)
class Undetermined:
    """A pair of channels whose plant the record does not determine."""

    output: str
    input: str
    reason: str  # with the experiment that would settle it


@dataclass(frozen=True)
class PlainGains:
    """[output][input]: the steady-state gains, in the user's units, by least squares on the lags that matter."""

    values: list[list[float]]
    errors: list[list[float]]  # standard errors


def _table(case: Case, lags: int) -> LaggedRows:
    record = case.record
    return long_regression(record, (*record.split.prior, *record.split.scored), lags, intercept=True)


def plain_gains(case: Case) -> PlainGains | None:
    """A prior or a low order can narrow an interval that the rows leave wide open, so the rows are asked alone."""
    record = case.record
    if not record.n_inputs or case.draws.loss.size == 1:
        return None
    units = record.scales[record.n_inputs :, None] / record.scales[: record.n_inputs]
    gains, errors = _gains_and_errors(case, _table(case, max(case.problem.structure.order, FEWEST_LAGS)))
    return PlainGains((gains * units).tolist(), (errors * units).tolist())


def _gains_and_errors(case: Case, table: LaggedRows) -> tuple[np.ndarray, np.ndarray]:
    """(output, input): the steady-state gains of a plain least-squares fit, and their standard errors."""
    record = case.record
    settings = case.problem.settings
    structure = replace(case.problem.structure, past_outputs=not record.dataset.is_sparse)
    # The fewest lags that fit would seem to settle what the experiment leaves open, as under a sine or in a loop.
    lags = max(lags_that_matter(table, structure, cost=2) + 2, FEWEST_LAGS)
    columns = table.regressors(structure, min(lags, table.lags))
    # Offsets that the data gave are as uncertain as an intercept.
    has_free_level = settings.offsets in ("auto", "mean") and not case.draws.evidence.is_theorem
    fitted = [*columns, -1] if has_free_level else columns
    coefficients, residual = table.fit(fitted, structure.output_channels)
    channel_of = np.eye(record.n_channels)[np.array(columns) % record.n_channels]
    on_inputs, on_outputs = np.split(coefficients[:, : len(columns)] @ channel_of, [record.n_inputs], axis=1)
    closing = np.linalg.pinv(np.eye(record.n_outputs) - on_outputs)
    steady_states = np.vstack([np.eye(record.n_inputs), closing @ on_inputs])
    directions = np.pad(channel_of @ steady_states, ((0, len(fitted) - len(columns)), (0, 0)))
    output_sums = np.pad(channel_of[:, record.n_inputs :], ((0, len(fitted) - len(columns)), (0, 0)))
    root = triangle(np.vstack([table.root[:, fitted], 1e-11 * np.eye(len(fitted))]))
    leverage = np.linalg.norm(solve_triangular(root, directions, trans="T"), axis=0)
    noise = np.linalg.norm(residual @ closing.T, axis=0) / math.sqrt(max(table.rows - len(fitted), 1))
    # Where I − Σh_y may be singular, as in a closed loop, any gain is possible, however small the error looks.
    of_the_denominator = noise * np.linalg.norm(solve_triangular(root, output_sums, trans="T"), axis=0)
    return closing @ on_inputs, np.where(clear() * of_the_denominator[:, None] < 1, np.outer(noise, leverage), np.inf)


def undetermined(case: Case, gains: PlainGains, models: Mapping[str, ProcessModel]) -> list[Undetermined]:
    """A closed loop, or an input without slow moves, gives a wrong gain with a small error, so each counts alone."""
    record = case.record
    dataset = record.dataset
    inputs = record.n_inputs
    table = _table(case, FEWEST_LAGS)
    filled = {
        name: f"{name!r} was {how} between its samples. Fit to the samples alone" for name, how, _ in filled_in(case)
    }
    loop = _closed_loop(case)
    sizes = np.sqrt(np.diag(dataset.moments[1]))
    is_known = is_determined(np.array(gains.values), np.array(gains.errors), sizes[inputs:, None] / sizes[:inputs])
    found = []
    for (output, channel), known in np.ndenumerate(is_known):
        name = dataset.outputs[output]
        source = dataset.inputs[channel]
        reason = filled.get(name) or loop or (None if known else _fault_of_input(case, table, channel))
        if not reason and _lacks_slow_moves(table, channel):
            reason = f"{source!r} has no slow moves, as a sine has none. Step it, and hold each step"
        # To a regression, a disturbance that wanders looks like an integrator. A process model tells them apart.
        settles = name in models and models[name].settles_within(channel, dataset.rows / FEWEST_TIME_CONSTANTS)
        if not (reason or known or settles):
            reason = (
                f"the output never settles after a move of {source!r}: it may integrate. Hold larger steps for longer"
            )
        if reason:
            found.append(Undetermined(name, source, reason))
    return found


def _fault_of_input(case: Case, table: LaggedRows, channel: int) -> str | None:
    record = case.record
    name = record.dataset.inputs[channel]
    others = [each for each in range(record.n_inputs) if each != channel]
    overall = record.dataset.moments[1][channel, channel] / record.scales[channel] ** 2
    if unexplained(table, channel, []) < (1 - NEARLY_ALL) * overall:
        return (
            f"{name!r} hardly moves after the washout. Record a long rest before the step, or step it again. If the "
            "plant was at rest in the first row, use offsets='start' and washout=0"
        )
    if share_explained(table, channel, others, 0) > NEARLY_ALL:
        return f"{name!r} moves together with another input. Step each input while the others rest"
    return _set_by_feedback(name) if follows_outputs(case, table, channel) else None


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
    table = case.undelayed_rows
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
