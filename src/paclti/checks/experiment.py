"""How the record was made: under feedback, with a slow sensor that was filled in, or with rows that come twice."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import scipy
from scipy.special import fdtrc

from paclti.checks.case import FEWEST_LAGS, Case, Recorded
from paclti.common.assumptions import LEVEL, Assumption, Finding, advice, departure
from paclti.data.dataset import Dataset
from paclti.data.landmarks import window_hashes
from paclti.data.regression import LaggedRows, correlation_peak, innovations
from paclti.data.rows import CHUNK_ROWS

_NOTABLE_FEEDBACK = 0.2  # the share of what is new in an input that the earlier outputs explain
NEARLY_ALL = 0.9  # of a variance
_STILL = 0.01  # of a signal's large moves
_OPENING_ROWS = 500  # of an experiment, by which it is recognised in another
_MOST_COMPARED = 100  # experiments
_TELLING_MOVES = 32  # of a signal: so many do not come again by chance
_FEWEST_ROWS = 16  # fewer may agree by chance
_SAME = 0.98  # a correlation
_SEARCHED_ROWS = 200_000  # in all, to bound the time
_COMPARED_SIGNS = 128
_SAME_SIGNS = 0.75  # their mean product, which by chance has a standard deviation of 0.09
_REASON = "the experiments are not independent"


def unexplained(table: LaggedRows, channel: int, columns: list[int]) -> float:
    """The mean square of a channel that the columns and a constant do not explain."""
    return float(np.sum(table.fit([*columns, -1], [channel])[1] ** 2)) + 1e-20


def share_explained(
    table: LaggedRows, channel: int, others: list[int], first_lag: int, last_lag: int = FEWEST_LAGS
) -> float:
    """The share of what is new in a channel that the `others` explain, at these lags; 0 unless it is clear."""
    own = table.columns(range(1, table.lags + 1), [channel])
    theirs = table.columns(range(first_lag, min(last_lag, table.lags) + 1), others)
    before = unexplained(table, channel, own)
    after = unexplained(table, channel, own + theirs)
    freedom = table.rows - len(own) - len(theirs) - 1
    if not theirs or freedom <= 0:
        return 0.0
    f_statistic = max(before / after - 1, 0) * freedom / len(theirs)
    return 1 - after / before if fdtrc(len(theirs), freedom, f_statistic) < LEVEL else 0.0


def _is_a_calendar(dataset: Dataset, channel: int) -> bool:
    """Whether the input's moves repeat exactly, as the hour of the day's do. No noisy output can be driving it."""
    moves = np.diff(max(dataset.segments, key=len)[0:CHUNK_ROWS][:, channel])
    moves = np.round(moves / np.abs(moves).max(initial=1e-300), 6) + 0.0
    half = moves[: len(moves) // 2]
    return bool(half.any()) and half.tobytes() in moves[1:].tobytes()


def follows_outputs(recorded: Recorded, channel: int) -> bool:
    """The present output explains an input that merely acts at once too, so it must explain nearly all."""
    problem = recorded.problem
    if problem.record.dataset.is_sparse or _is_a_calendar(problem.record.origin.dataset, channel):
        return False
    table, outputs = recorded.table, problem.structure.output_channels
    at_once = not problem.settings.feedthrough and share_explained(table, channel, outputs, 0) > NEARLY_ALL
    return at_once or share_explained(table, channel, outputs, 1) > _NOTABLE_FEEDBACK


def feedback(case: Case) -> Iterator[Finding]:
    inputs = enumerate(case.record.dataset.inputs)
    names = [repr(name) for channel, name in inputs if follows_outputs(case.recorded, channel)]
    if names:
        yield advice(
            "feedback",
            f"The outputs drive {' and '.join(names)}, as under feedback from a controller. The bounds hold for this "
            "closed loop, and not for other inputs. To learn the plant, move the set point or add a test signal.",
        )


def outputs_among_inputs(case: Case) -> Iterator[Finding]:
    """Further ahead the inputs count as known. One that is made from the last outputs then gives those away."""
    steps, dataset = case.draws.steps, case.record.origin.dataset
    if steps == 1 or not dataset.inputs or dataset.is_sparse:
        return
    inputs, outputs = np.split(innovations(max(dataset.segments, key=len)[0:CHUNK_ROWS]), [len(dataset.inputs)], axis=1)
    peaks = [correlation_peak(each, inputs, min(steps, len(inputs)) - 1) for each in outputs.T]
    copies = {each.column for each in peaks if each and each.lag and each.share > NEARLY_ALL}
    table = case.recorded.table
    for channel, name in enumerate(dataset.inputs):
        if (
            channel in copies
            or share_explained(table, channel, case.problem.structure.output_channels, 1, steps - 1) > NEARLY_ALL
        ):
            yield departure(
                "input_not_known_ahead",
                Assumption.BLIND_PRIOR,
                f"the input {name!r} is made from the last outputs, and so is not known {steps} steps ahead",
                "the error further ahead was measured as if it were",
                "Let the model read the earlier outputs itself, or give the set point in place of a controller's "
                "output.",
            )


def filled_in(dataset: Dataset) -> Iterator[tuple[str, str, int]]:
    """Each output that was held or interpolated between samples: its name, which of the two, and the period."""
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
    for name, how, period in filled_in(case.record.origin.dataset):
        yield advice(
            "slow_sensor",
            f"The output {name!r} seems to be measured only about every {period} rows, and {how} in between. That "
            "flatters the error, and gives false poles and a wrong gain. Mark the rows between its samples as missing "
            "and use past_outputs=False, or keep only the measured rows.",
        )


def replayed_inputs(case: Case) -> Iterator[Finding]:
    """Two experiments that start alike, whatever the level, the size or a sensor's noise."""
    dataset = case.problem.dataset
    openings = [each.rows[0:_OPENING_ROWS] for each in dataset.experiments[:_MOST_COMPARED]]
    for (i, first), (j, second) in combinations(enumerate(openings, 1), 2):
        both = np.stack([first[: len(second)], second[: len(first)]])
        # Differences, because two short and slow inputs can look alike by chance.
        moves = np.diff(both[:, np.isfinite(both).all(axis=(0, 2))], axis=1)
        for name, pair in zip(dataset.inputs, np.moveaxis(moves, -1, 0), strict=False):
            if pair.shape[1] >= _FEWEST_ROWS - 1 and pair.std(axis=1).all() and np.corrcoef(pair)[0, 1] > _SAME:
                seen = f"experiments {i} and {j} replay the same input {name!r}"
                remedy = "Keep one experiment for each input sequence."
                yield departure("replayed_input", Assumption.INDEPENDENT_EXPERIMENTS, _REASON, seen, remedy)
                return


def shared_rows(case: Case) -> Iterator[Finding]:
    """Of two stretches that overlap, one holds the other's opening. An input may repeat within its own experiment."""
    dataset = case.problem.dataset
    experiment_of = [dataset.place(segment).experiment for segment in range(len(dataset.segments))]
    firsts = np.unique(experiment_of, return_index=True)[1].tolist()
    for channel, name in enumerate(dataset.names):
        is_input = name in dataset.inputs
        if is_input and dataset.has_forecasts:
            continue
        openings = {first: _opening(dataset.segments[first][0:_OPENING_ROWS][:, channel]) for first in firsts}
        by_key: dict[int, list[int]] = {}
        for first in filter(openings.get, firsts):
            by_key.setdefault(int(_keys(np.frombuffer(openings[first]))[0]), []).append(first)
        for segment, rows in enumerate(dataset.segments):
            for start in range(0, len(rows), CHUNK_ROWS):
                values = rows[start : start + CHUNK_ROWS + _OPENING_ROWS][:, channel]
                column = values.tobytes()
                for first in sorted(
                    each for key in by_key.keys() & set(_keys(values).tolist()) for each in by_key[key]
                ):
                    opening = openings[first]
                    if is_input and experiment_of[first] == experiment_of[segment]:
                        continue
                    if (found := column.find(opening, int((first, 0) == (segment, start)))) >= 0:
                        again = dataset.locate(segment, start + found // 8)
                        seen = f"the values of {name!r} from {dataset.locate(first, 0)} come again from {again}"
                        code = "replayed_input" if is_input else "repeated_rows"
                        remedy = "Give each row once, and one experiment for each input sequence."
                        yield departure(code, Assumption.INDEPENDENT_EXPERIMENTS, _REASON, seen, remedy)
                        return


def copied_outputs(case: Case) -> Iterator[Finding]:
    """An experiment whose first outputs lie within another, though rounded anew or in another unit.

    It is the signs of an output's innovations that are compared, since those are noise, and no scale changes them.
    """
    dataset = case.problem.dataset
    experiments = dataset.experiments[:_MOST_COMPARED]
    if len(experiments) < 2:
        return
    parts = [each.rows[0 : _SEARCHED_ROWS // len(experiments)][:, len(dataset.inputs) :] for each in experiments]
    parts = [part[np.isfinite(part).all(axis=1)] for part in parts]
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    standardised = np.vstack(
        [(part - part.mean(axis=0)) / part.std(axis=0).clip(1e-300) for part in parts if len(part)]
    )
    for name, signs in zip(dataset.outputs, np.sign(innovations(standardised)).T, strict=True):
        for number in range(len(parts)):
            opening = signs[owners == number][_FEWEST_ROWS:][:_COMPARED_SIGNS]
            if len(opening) < _COMPARED_SIGNS or np.count_nonzero(np.diff(opening)) < _TELLING_MOVES:
                continue
            agreement = scipy.signal.correlate(signs * (owners != number), opening, "valid") / len(opening)
            if agreement.max() > _SAME_SIGNS:
                other = owners[agreement.argmax()]
                seen = f"the values of {name!r} in experiment {number + 1} come again in experiment {other + 1}"
                yield departure(
                    "repeated_rows", Assumption.INDEPENDENT_EXPERIMENTS, _REASON, seen, "Give each row once."
                )
                return


def _keys(values: np.ndarray) -> np.ndarray:
    """A hash of each run of a few moves, by where they lead and how far apart they are. It finds what may be equal."""
    moves = np.flatnonzero(np.diff(values)) + 1
    pairs = np.column_stack([values[moves[:-1]], np.diff(moves)])
    return window_hashes(pairs.ravel(), 2 * (_FEWEST_ROWS - 1))[::2]


def _opening(values: np.ndarray) -> bytes:
    """The first values, if they tell this stretch from any other. Those of a pattern that repeats do not."""
    moves = np.flatnonzero(np.diff(values))[:_TELLING_MOVES]
    if len(moves) < _FEWEST_ROWS:
        return b""
    opening = values[: moves[-1] + 2]
    return b"" if opening[: len(opening) // 2].tobytes() in opening[1:].tobytes() else opening.tobytes()
