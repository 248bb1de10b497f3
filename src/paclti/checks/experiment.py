"""How the record was made: under feedback, or with a slow sensor that was filled in."""

from collections.abc import Iterator

import numpy as np
from scipy.special import fdtrc

from paclti.assumptions import LEVEL, Finding, advice
from paclti.checks.case import FEWEST_LAGS, Case
from paclti.data.rows import CHUNK_ROWS
from paclti.data.statistics.regression import LaggedRows

_NOTABLE_FEEDBACK = 0.2  # the share of what is new in an input that the earlier outputs explain
NEARLY_ALL = 0.9
_STILL = 0.01  # of a signal's large moves


def unexplained(table: LaggedRows, channel: int, columns: list[int]) -> float:
    """The mean square of a channel that the columns and a constant do not explain."""
    return float(np.sum(table.fit([*columns, -1], [channel])[1] ** 2)) + 1e-20


def share_explained(table: LaggedRows, channel: int, others: list[int], first_lag: int) -> float:
    """The share of what is new in a channel that the `others` explain, from `first_lag` on; 0 unless it is clear."""
    own = table.columns(range(1, table.lags + 1), [channel])
    theirs = table.columns(range(first_lag, table.lags + 1), others)
    before = unexplained(table, channel, own)
    after = unexplained(table, channel, own + theirs)
    freedom = table.rows - len(own) - len(theirs) - 1
    if not theirs or freedom <= 0:
        return 0.0
    f_statistic = max(before / after - 1, 0) * freedom / len(theirs)
    return 1 - after / before if fdtrc(len(theirs), freedom, f_statistic) < LEVEL else 0.0


def follows_outputs(case: Case, table: LaggedRows, channel: int) -> bool:
    """The present output explains an input that merely acts at once too, so it must explain nearly all."""
    outputs = case.problem.structure.output_channels
    if case.record.dataset.is_sparse:
        return False
    at_once = not case.problem.settings.feedthrough and share_explained(table, channel, outputs, 0) > NEARLY_ALL
    return at_once or share_explained(table, channel, outputs, 1) > _NOTABLE_FEEDBACK


def feedback(case: Case) -> Iterator[Finding]:
    inputs = enumerate(case.record.dataset.inputs)
    names = [repr(name) for channel, name in inputs if follows_outputs(case, case.recorded_rows, channel)]
    if names:
        yield advice(
            "feedback",
            f"The outputs drive {' and '.join(names)}, as under feedback from a controller. The bounds hold for this "
            "closed loop, and not for other inputs. To learn the plant, move the set point or add a test signal.",
        )


def filled_in(case: Case) -> Iterator[tuple[str, str, int]]:
    """Each output that was held or interpolated between samples: its name, which of the two, and the period."""
    dataset = case.record.origin.dataset
    if dataset.measured is not None:
        return
    rows = max(dataset.segments, key=len)[0:CHUNK_ROWS]
    for name, column in zip(dataset.outputs, rows[:, len(dataset.inputs) :].T, strict=True):
        for how, moves in (("held", np.abs(np.diff(column))), ("interpolated", np.abs(np.diff(column, 2)))):
            if len(moves) < FEWEST_LAGS**2:
                continue
            knots = np.flatnonzero(moves > _STILL * np.quantile(moves, 0.99))
            spacings = np.diff(knots)
            if len(spacings) < FEWEST_LAGS or (period := int(np.median(spacings))) < 2:
                continue
            is_regular = np.mean(spacings % period == 0) > NEARLY_ALL
            # A coarsely rounded signal also stands still, but then moves by the same few amounts.
            amounts = np.unique(np.round(moves[knots] / moves[knots].max(), 6))
            is_sampled = len(amounts) > len(knots) / 2
            if is_regular or (is_sampled and np.mean(spacings == 1) < 1 / 3):
                yield name, how, period
                break


def slow_sensors(case: Case) -> Iterator[Finding]:
    for name, how, period in filled_in(case):
        yield advice(
            "slow_sensor",
            f"The output {name!r} seems to be measured only about every {period} rows, and {how} in between. That "
            "flatters the error, and gives false poles and a wrong gain. Mark the rows between its samples as missing "
            "and use past_outputs=False, or keep only the measured rows.",
        )
