"""What the experiment leaves open about the plant, however well the record is predicted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import fdtrc

from paclti.assumptions import LEVEL, Finding, advice, clear
from paclti.checks.case import Case
from paclti.data.statistics.pilot import lags_that_matter
from paclti.data.statistics.process_model import is_determined
from paclti.data.statistics.regression import LaggedRows, long_regression, triangle
from paclti.data.tables.dataset import CHUNK_ROWS

_FEWEST_LAGS = 10
_NOTABLE_FEEDBACK = 0.2  # the share of what is new in an input that the earlier outputs explain
_NEARLY_ALL = 0.9
_STILL = 0.01  # of a signal's large moves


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


def _left(table: LaggedRows, channel: int, columns: list[int]) -> float:
    """The mean square of a channel that the columns and a constant do not explain."""
    return float(np.sum(table.fit([*columns, -1], [channel])[1] ** 2)) + 1e-20


def _explained(table: LaggedRows, channel: int, others: list[int], first_lag: int) -> float:
    """The share of what is new in a channel that the `others` explain, from `first_lag` on; 0 unless it is clear."""
    own = table.columns(range(1, table.lags + 1), [channel])
    theirs = table.columns(range(first_lag, table.lags + 1), others)
    before = _left(table, channel, own)
    after = _left(table, channel, own + theirs)
    freedom = table.rows - len(own) - len(theirs) - 1
    if not theirs or freedom <= 0:
        return 0.0
    f_statistic = max(before / after - 1, 0) * freedom / len(theirs)
    return 1 - after / before if fdtrc(len(theirs), freedom, f_statistic) < LEVEL else 0.0


def _follows_outputs(case: Case, table: LaggedRows, channel: int) -> bool:
    """The present output explains an input that merely acts at once too, so it must explain nearly all."""
    outputs = case.problem.family.output_channels
    if case.record.dataset.is_sparse:
        return False
    at_once = not case.problem.settings.feedthrough and _explained(table, channel, outputs, 0) > _NEARLY_ALL
    return at_once or _explained(table, channel, outputs, 1) > _NOTABLE_FEEDBACK


def feedback(case: Case) -> Iterator[Finding]:
    record = case.record.undelayed()
    if not record.n_inputs:
        return
    table = long_regression(record, record.whole, _FEWEST_LAGS, intercept=True)
    inputs = enumerate(record.dataset.inputs)
    names = [repr(name) for channel, name in inputs if _follows_outputs(case, table, channel)]
    if names:
        yield advice(
            "feedback",
            f"The outputs drive {' and '.join(names)}, as under feedback from a controller. The bounds hold for this "
            "closed loop, and not for other inputs. To learn the plant, move the set point or add a test signal.",
        )


def _filled_in(case: Case) -> Iterator[tuple[str, str, int]]:
    """Each output that was held or interpolated between samples: its name, which of the two, and the period."""
    dataset = case.record.origin.dataset
    if dataset.measured is not None:
        return
    rows = max(dataset.segments, key=len)[0:CHUNK_ROWS]
    for name, column in zip(dataset.outputs, rows[:, len(dataset.inputs) :].T, strict=True):
        for how, moves in (("held", np.abs(np.diff(column))), ("interpolated", np.abs(np.diff(column, 2)))):
            if len(moves) < _FEWEST_LAGS**2:
                continue
            knots = np.flatnonzero(moves > _STILL * np.quantile(moves, 0.99))
            spacings = np.diff(knots)
            if len(spacings) < _FEWEST_LAGS or (period := int(np.median(spacings))) < 2:
                continue
            is_regular = np.mean(spacings % period == 0) > _NEARLY_ALL
            # A coarsely rounded signal also stands still, but then moves by the same few amounts.
            amounts = np.unique(np.round(moves[knots] / moves[knots].max(), 6))
            is_sampled = len(amounts) > len(knots) / 2
            if is_regular or (is_sampled and np.mean(spacings == 1) < 1 / 3):
                yield name, how, period
                break


def slow_sensors(case: Case) -> Iterator[Finding]:
    for name, how, period in _filled_in(case):
        yield advice(
            "slow_sensor",
            f"The output {name!r} seems to be measured only about every {period} rows, and {how} in between. That "
            "flatters the error, and gives false poles and a wrong gain. Mark the rows between its samples as missing "
            "and use past_outputs=False, or keep only the measured rows.",
        )


def plain_gains(case: Case) -> PlainGains | None:
    """A prior or a low order can narrow an interval that the rows leave wide open, so the rows are asked alone."""
    record = case.record
    if not record.n_inputs or case.draws.loss.size == 1:
        return None
    units = record.scales[record.n_inputs :, None] / record.scales[: record.n_inputs]
    gains, errors = _gains_and_errors(case, _table(case, max(case.problem.family.order, _FEWEST_LAGS)))
    return PlainGains((gains * units).tolist(), (errors * units).tolist())


def undetermined(case: Case, gains: PlainGains) -> list[Undetermined]:
    dataset = case.record.dataset
    inputs = case.record.n_inputs
    filled = {
        name: f"{name!r} was {how} between its samples. Fit to the samples alone" for name, how, _ in _filled_in(case)
    }
    sizes = np.sqrt(np.diag(dataset.moments[1]))
    is_known = is_determined(np.array(gains.values), np.array(gains.errors), sizes[inputs:, None] / sizes[:inputs])
    found = []
    for (output, channel), known in np.ndenumerate(is_known):
        name = dataset.outputs[output]
        if name in filled or not known:
            found.append(Undetermined(name, dataset.inputs[channel], filled.get(name) or _cause(case, channel)))
    return found


def _gains_and_errors(case: Case, table: LaggedRows) -> tuple[np.ndarray, np.ndarray]:
    """(output, input): the steady-state gains of a plain least-squares fit, and their standard errors."""
    record = case.record
    settings = case.problem.settings
    structure = replace(case.problem.family, past_outputs=not record.dataset.is_sparse)
    columns = table.regressors(structure, lags_that_matter(table, structure, cost=2))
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


def _cause(case: Case, channel: int) -> str:
    record = case.record
    table = _table(case, _FEWEST_LAGS)
    name = record.dataset.inputs[channel]
    others = [each for each in range(record.n_inputs) if each != channel]
    overall = record.dataset.moments[1][channel, channel] / record.scales[channel] ** 2
    if _left(table, channel, []) < (1 - _NEARLY_ALL) * overall:
        return (
            f"{name!r} hardly moves after the washout. Record a long rest before the step, or step it again. If the "
            "plant was at rest in the first row, use offsets='start' and washout=0"
        )
    if _explained(table, channel, others, 0) > _NEARLY_ALL:
        return f"{name!r} moves together with another input. Step each input while the others rest"
    if _follows_outputs(case, table, channel):
        return f"{name!r} is set by feedback from the outputs. Move the set point, or add a test signal to the input"
    return f"the output never settles after a move of {name!r}: it may integrate. Hold larger steps for longer"
