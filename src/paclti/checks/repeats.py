"""Experiments that are not independent, and rows that are given twice."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import scipy

from paclti.assumptions import Assumption, Finding, departure
from paclti.checks.case import Case
from paclti.data.rows import CHUNK_ROWS
from paclti.data.statistics.cross_correlation import innovations
from paclti.data.tables.landmarks import window_hashes

_OPENING_ROWS = 500
_MOST_COMPARED = 100  # experiments
_TELLING_MOVES = 32  # of a signal: so many do not come again by chance
_FEWEST_ROWS = 16
_SAME = 0.98  # a correlation
_SEARCHED_ROWS = 200_000
_COMPARED_SIGNS = 128
_SAME_SIGNS = 0.75  # their mean product, which by chance has a standard deviation of 0.09
_REASON = "the experiments are not independent"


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
