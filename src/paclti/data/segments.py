"""From experiments to a dataset: checks of the channels, and cuts at missing values and gaps in time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from paclti.common.errors import InputError, Notice
from paclti.common.values import SIZES
from paclti.data.clock import DAY, Clock, clock_of, ignoring, is_near
from paclti.data.dataset import Dataset, Experiment, HeldOutputs, Place, Stretch
from paclti.data.rows import CHUNK_ROWS, Rows
from paclti.data.times import skips

MOST_CHANNELS = 512
MOST_LINEAR_CHANNELS = 16  # of our families, and of any model whose matrices are worked with
_GAPS_LISTED = 20
_FAULTS_LISTED = 5


def check_channel_count(count: int, most: int = MOST_CHANNELS) -> None:
    if count > most:
        raise InputError(f"There are {count} inputs and outputs, and at most {most} are supported. Use fewer.")


def check_names(names: Sequence[str]) -> None:
    check_channel_count(len(names))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]!r} is given twice among the inputs and outputs. Name each channel once.")


def check_channels(dataset: Dataset, inputs_may_be_constant: bool = False) -> None:
    if dataset.rows < 10:  # the row count is the real trouble, and is reported once the order is known
        return
    for name, (low, high) in zip(dataset.names, dataset.ranges, strict=True):
        role = "input" if name in dataset.inputs else "output"
        is_constant = high - low <= 1e-14 * abs(high)
        if role == "input" and (dataset.has_forecasts or (is_constant and inputs_may_be_constant)):
            continue
        if is_constant:
            step = " If the log begins at a step, give the earlier value as inputs_before=." if role == "input" else ""
            raise InputError(
                f"The {role} {name!r} is constant (always {high:g}), so nothing can be learned "
                f"{'from' if role == 'input' else 'about'} it. Leave it out, or check the column.{step}"
            )
        if not SIZES[0] < high - low < SIZES[1]:
            raise InputError(
                f"The {role} {name!r} spans {high - low:.3g}, too extreme to compute with. If "
                f"{max(low, high, key=abs):.10g} is a placeholder, name it with missing=. "
                "Otherwise change the unit, or check for a diverging signal."
            )


class Unbroken(NamedTuple):
    """Complete, consecutive rows of an experiment."""

    start: int
    stop: int
    step: int  # as in `Place`


class Cut(NamedTuple):
    runs: list[Unbroken]
    lost: int


def common_clock(experiments: Sequence[Experiment], sample_time: float | None = None) -> Clock | None:
    """The first one's. A `sample_time` that is the dates' own step says that nights and weekends are gaps."""
    found = [clock for each in experiments if each.times and (clock := clock_of(each.times, each.label))]
    if not found:
        return None
    steps = [each.step for each in found]
    if max(steps) > 1.1 * min(steps):
        raise InputError(
            f"The experiments have different sample times, from {min(steps):.4g} to {max(steps):.4g}. "
            "One predictor needs one sample time: resample them, or certify them separately."
        )
    return replace(found[0], joined=False) if sample_time and is_near(found[0].step, sample_time) else found[0]


def cut(experiment: Experiment, clock: Clock | None, needed: int | None = None) -> Cut:
    """A row is complete if it has its first `needed` channels: by default, all.

    Times that the `clock` cannot place still show gaps, by their own steps. Steps are then the rows' numbers.
    """
    length = len(experiment.rows)
    times = experiment.times
    incomplete = [np.zeros(0, int)]
    for start in range(0, length, CHUNK_ROWS):
        chunk = experiment.rows[start : start + CHUNK_ROWS]
        if np.isinf(chunk).any():
            row = start + np.argwhere(np.isinf(chunk))[0, 0]
            raise InputError(
                f"Row {row + 1} of {experiment.label} holds an infinite value. Correct it, or mark it missing (NaN)."
            )
        missing = np.isnan(chunk[:, :needed]).any(axis=1)
        if times:
            missing |= np.isnan(times.values[start : start + CHUNK_ROWS][:, 0])
        incomplete.append(start + np.flatnonzero(missing))
    after_skips, skipped = skipped_rows(experiment, clock)
    bad = np.concatenate(incomplete)
    edges = np.unique(np.concatenate([[0, length], bad, bad + 1, after_skips]))
    whole = ~np.isin(edges[:-1], bad)
    starts = steps = edges[:-1][whole]
    if times and clock and clock.places(times) and len(starts):
        steps = clock.steps_of(times._replace(values=np.vstack([times.values[row : row + 1] for row in starts])))
    runs = map(Unbroken, starts.tolist(), edges[1:][whole].tolist(), steps.astype(int).tolist())
    return Cut(list(runs), len(bad) + int(skipped.sum()))


def skipped_rows(experiment: Experiment, clock: Clock | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows that follow a skip in time, and how many each skip lost. Times that fail to advance are refused."""
    if (times := experiment.times) is None or not len(times.values):
        return np.zeros(0, int), np.zeros(0, int)
    if not (clock and clock.places(times)):
        clock = clock_of(times, experiment.label) or Clock(math.inf, times.origin, times.dated, times.zone)
    rows, skipped = map(np.concatenate, zip(*skips(times, clock), strict=True))
    if len(faults := rows[skipped < 0] + 1):
        listed = ", ".join(map(str, faults[:_FAULTS_LISTED]))
        more = f" and {len(faults) - _FAULTS_LISTED:,} more" if len(faults) > _FAULTS_LISTED else ""
        changed = " If the clocks were changed there, state the zone, with time_zone= or pandas' tz_localize."
        raise InputError(
            f"The time (or index) of {experiment.label} repeats or runs backwards at row {listed}{more}, but it must "
            "increase. To sort the rows and keep the first of each time, read a file with sort_times=True, or use "
            "frame[~frame.index.duplicated()].sort_index(). For several units or runs, name their column with "
            "experiment=, or index a frame by unit and time. If the times were misread, give time_format=."
            f"{changed if times.dated and not times.zone else ''}{ignoring(times)}"
        )
    return rows, skipped


def build_dataset(
    experiments: Sequence[Experiment],
    inputs: Sequence[str],
    outputs: Sequence[str],
    clock: Clock | None,
    runs_on: bool = False,
    has_forecasts: bool = False,
) -> Dataset:
    """With `runs_on`, for a predictor that reads no outputs, a missing output does not cut the record."""
    names = [*inputs, *outputs]
    check_names(names)
    cuts = [cut(each, clock, len(inputs) if runs_on else None) for each in experiments]
    segments: list[Rows] = []
    places = []
    for number, (experiment, (runs, _)) in enumerate(zip(experiments, cuts, strict=True)):
        segments += [Stretch(experiment.rows, run.start, run.stop) for run in runs]
        places += [Place(number, run.start, run.step) for run in runs]
    if not segments and any(each.lost for each in cuts):
        empty = np.isnan(experiments[0].rows[0:CHUNK_ROWS]).all(axis=0)
        cause = f"the column {names[int(empty.argmax())]!r} is empty" if empty.any() else "each lacks some value"
        raise InputError(f"No row is complete: {cause}. Check the columns, or leave that one out.")
    measured = None
    if runs_on:
        held = [HeldOutputs(each, len(inputs)) for each in segments]
        places = [place for place, each in zip(places, held, strict=True) if len(each.measured)]
        segments = [each for each in held if len(each.measured)]
        measured = tuple(each.measured for each in held if len(each.measured))
    timed = any(each.times and each.times_have_a_unit and not each.times.are_counts for each in experiments)
    dataset = Dataset(
        segments=tuple(segments),
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        sample_time=clock.step if clock and timed else None,
        notices=(
            *_gaps(experiments, cuts),
            *_regular_skips(clock),
        ),
        places=tuple(places),
        clock=clock,
        experiments=tuple(experiments),
        has_forecasts=has_forecasts,
        measured=measured,
    )
    check_channels(dataset, inputs_may_be_constant=True)  # the settings may yet say that they were stepped
    return dataset


def rebuilt(dataset: Dataset, runs_on: bool = False, **changes: Any) -> Dataset:
    """Cut afresh, with other `experiments` or another `clock`."""
    changed = replace(dataset, **changes)
    again = build_dataset(
        changed.experiments, dataset.inputs, dataset.outputs, changed.clock, runs_on, dataset.has_forecasts
    )
    return replace(again, numbers=dataset.numbers, reading=dataset.reading)


def running_on(dataset: Dataset) -> Dataset:
    """The same data for a predictor that reads no outputs, and so need not restart where one is missing."""
    if dataset.measured is not None or dataset.rows == sum(len(each.rows) for each in dataset.experiments):
        return dataset
    again = rebuilt(dataset, runs_on=True)
    is_whole = sum(map(len, again.measured or ())) == again.rows
    return dataset if is_whole else again


def gap_places(runs: Sequence[Unbroken], length: int) -> list[str]:
    """As the user counts rows."""
    places = []
    for stop, start in zip([0, *(run.stop for run in runs)], [*(run.start for run in runs), length], strict=True):
        if start > stop:
            places.append(f"at row {start}" if start == stop + 1 else f"at rows {stop + 1} to {start}")
        elif 0 < stop < length:
            places.append(f"after row {stop}")
    return places


def _gaps(experiments: Sequence[Experiment], cuts: Sequence[Cut]) -> list[Notice]:
    if not (lost := sum(each.lost for each in cuts)):
        return []
    places = [
        f"{place} of {experiment.label}" if len(experiments) > 1 else place
        for experiment, (runs, _) in zip(experiments, cuts, strict=True)
        for place in gap_places(runs, len(experiment.rows))
    ]
    more = f", and {len(places) - _GAPS_LISTED:,} more" if len(places) > _GAPS_LISTED else ""
    message = (
        f"{lost} row(s) are missing or incomplete and were lost ({', '.join(places[:_GAPS_LISTED])}{more}), which "
        f"leaves {sum(len(each.runs) for each in cuts)} segment(s). Nothing was joined or filled in: the predictor "
        "restarts after each gap. Each segment adds a little to the bounds, and gaps that depend on the values (such "
        "as dropped outliers) would void them."
    )
    return [Notice("gaps", message)]


def _regular_skips(clock: Clock | None) -> list[Notice]:
    if not (clock and clock.slots and clock.joined):
        return []
    message = (
        f"The time skips regularly: there are rows at only {len(clock.slots)} of the {clock.cycle} steps of a "
        f"{'day' if is_near(clock.cycle * clock.step, DAY) else 'week'}, as when nights or weekends are left out. The "
        "rows show no break there, so they were taken as consecutive. To make each skip a gap, give "
        f"sample_time={clock.step:g}."
    )
    return [Notice("calendar_joined", message)]
