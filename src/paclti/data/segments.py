"""Cut experiments into segments at missing values and skipped times, and check the channels."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from paclti.data.dataset import CHUNK_ROWS, Dataset, Place, Rows
from paclti.errors import InputError, Notice

MOST_CHANNELS = 16
_SKIP = 1.5  # a step of this many sample times has skipped a row
_USABLE_SIZES = (1e-30, 1e30)  # the bounds hold eighth powers of the data


class Experiment(NamedTuple):
    """Rows of (inputs, outputs), NaN where missing, with their times (time, 1) if known."""

    rows: Rows
    times: Rows | None = None
    label: str = "the data"
    timed: bool = True  # False if `times` only counts rows


class Stretch:
    """Some consecutive rows of a table, read only when asked for."""

    def __init__(self, source: Rows, start: int, stop: int) -> None:
        self._source, self._rows = source, range(start, stop)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = self._rows[rows]
        return self._source[wanted.start : max(wanted.start, wanted.stop)]


def sample_time(times: Rows, label: str) -> float | None:
    """The usual step of a time column, which may jitter and skip but not wander."""
    steps = np.diff(times[0:CHUNK_ROWS][:, 0])
    steps = steps[steps > 0]
    if not len(steps):
        return None
    usual = np.median(steps)
    if np.mean(steps < usual / 2) > 0.1:
        raise InputError(
            f"The times of {label} are not evenly spaced: many steps are under half the usual {usual:.4g}. "
            "A linear predictor needs one sample time. Resample the record, or put empty rows where some are missing."
        )
    return float(f"{steps[steps < _SKIP * usual].mean():.6g}")


def stretches(experiment: Experiment, step: float | None) -> tuple[list[tuple[int, int]], int]:
    """The (start, stop) of each run of complete, consecutive rows, and how many rows are lost between."""
    length = len(experiment.rows)
    incomplete, skips, skipped = [np.zeros(0, int)], [np.zeros(0, int)], 0
    for start in range(0, length, CHUNK_ROWS):
        chunk = experiment.rows[start : start + CHUNK_ROWS]
        if np.isinf(chunk).any():
            row = start + np.argwhere(np.isinf(chunk))[0, 0]
            raise InputError(
                f"Row {row + 1} of {experiment.label} holds an infinite value. Correct it, or mark it missing (NaN)."
            )
        missing = np.isnan(chunk).any(axis=1)
        if experiment.times is not None:
            first = max(start - 1, 0)
            times = experiment.times[first : start + CHUNK_ROWS][:, 0]
            missing |= np.isnan(times[start - first :])
            steps = np.diff(times)
            if (steps <= 0).any():
                raise InputError(
                    f"The time (or index) of {experiment.label} repeats or runs backwards at row "
                    f"{first + np.argmax(steps <= 0) + 2}. It must increase: sort the rows, or give each "
                    "experiment separately."
                )
            long = np.flatnonzero(steps >= _SKIP * (step or np.inf))
            skips.append(first + 1 + long)
            skipped += int(np.sum(np.round(steps[long] / (step or 1)) - 1))
        incomplete.append(start + np.flatnonzero(missing))
    bad = np.concatenate(incomplete)
    cuts = np.unique(np.concatenate([[0, length], bad, bad + 1, *skips]))
    whole = ~np.isin(cuts[:-1], bad)
    return list(zip(cuts[:-1][whole].tolist(), cuts[1:][whole].tolist(), strict=True)), len(bad) + skipped


def common_step(experiments: Sequence[Experiment]) -> float | None:
    found = [sample_time(each.times, each.label) if each.timed else 1 for each in experiments if each.times is not None]
    steps = [step for step in found if step]
    if steps and max(steps) > 1.1 * min(steps):
        raise InputError(
            f"The experiments have different sample times, from {min(steps):.4g} to {max(steps):.4g}. "
            "One predictor needs one sample time: resample them, or certify them separately."
        )
    return steps[0] if steps else None


def check_channel_count(count: int) -> None:
    if count > MOST_CHANNELS:
        raise InputError(f"There are {count} inputs and outputs, and at most {MOST_CHANNELS} are supported. Use fewer.")


def build_dataset(experiments: Sequence[Experiment], inputs: Sequence[str], outputs: Sequence[str]) -> Dataset:
    names = [*inputs, *outputs]
    check_channel_count(len(names))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]!r} is given twice among the inputs and outputs. Name each channel once.")
    step = common_step(experiments)
    segments: list[Rows] = []
    lost, places = 0, []
    for number, experiment in enumerate(experiments):
        runs, missing = stretches(experiment, step)
        segments += [Stretch(experiment.rows, start, stop) for start, stop in runs]
        places += [Place(number, start, start) for start, _ in runs]
        lost += missing
    if lost and not segments:
        empty = np.isnan(experiments[0].rows[0:CHUNK_ROWS]).all(axis=0)
        cause = f"the column {names[int(empty.argmax())]!r} is empty" if empty.any() else "each lacks some value"
        raise InputError(f"No row is complete: {cause}. Check the columns, or leave that one out.")
    notices = _replays(experiments, len(inputs))
    if lost:
        message = (
            f"{lost} row(s) are missing or incomplete and were lost, which leaves {len(segments)} segment(s). Nothing "
            "was joined or filled in: the predictor restarts after each gap. Each segment adds a little to the "
            "bounds, and gaps that depend on the values (such as dropped outliers) would void them."
        )
        notices.append(Notice("gaps", message))
    timed = any(each.timed and each.times is not None for each in experiments)
    dataset = Dataset(
        tuple(segments), tuple(inputs), tuple(outputs), step if timed else None, tuple(notices), tuple(places)
    )
    _check_channels(dataset)
    return dataset


def _check_channels(dataset: Dataset) -> None:
    if dataset.rows < 10:  # the row count is the real trouble, and is reported once the order is known
        return
    ranges = np.array([(chunk.min(axis=0), chunk.max(axis=0)) for chunk in dataset.chunks()])
    for name, low, high in zip(dataset.names, ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0), strict=True):
        role = "input" if name in dataset.inputs else "output"
        if high - low <= 1e-14 * abs(high):
            raise InputError(
                f"The {role} {name!r} is constant (always {high:g}), so nothing can be learned "
                f"{'from' if role == 'input' else 'about'} it. Leave it out, or check the column."
            )
        if not _USABLE_SIZES[0] < high - low < _USABLE_SIZES[1]:
            raise InputError(
                f"The {role} {name!r} spans {high - low:.3g}, too extreme to compute with. Change its "
                "unit, or check it for a diverging signal or a placeholder value."
            )


def _replays(experiments: Sequence[Experiment], inputs: int) -> list[Notice]:
    beginnings = [each.rows[0:500][:, :inputs] for each in experiments[:100]]
    for (i, first), (j, second) in combinations(enumerate(beginnings, 1), 2):
        for column in range(inputs):
            pair = np.stack([first[: len(second), column], second[: len(first), column]])
            pair = pair[:, np.isfinite(pair).all(axis=0)]
            # Differences, because two short and slow inputs can look alike by chance.
            moves = np.diff(pair)
            if moves.shape[1] >= 15 and moves.std(axis=1).all() and np.corrcoef(moves)[0, 1] > 0.98:
                message = (
                    f"Experiments {i} and {j} replay the same input, but the bounds need independent experiments, "
                    "inputs included. Keep one experiment for each input sequence."
                )
                return [Notice("replayed_input", message)]
    return []
