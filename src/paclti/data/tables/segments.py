"""Cut experiments into segments at missing values and skipped times."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.data.tables.channels import check_channels, check_names, outliers
from paclti.data.tables.dataset import CHUNK_ROWS, Dataset, Experiment, HeldOutputs, Place, Rows, Stretch, Times
from paclti.data.time.calendar import DAY, HOUR, Calendar, calendar_of
from paclti.errors import InputError, Notice

_GAPS_LISTED = 20


class Run(NamedTuple):
    """Complete, consecutive rows of an experiment."""

    start: int
    stop: int
    step: int  # as in `Place`


class Cut(NamedTuple):
    runs: list[Run]
    lost: int


def calendars(experiments: Sequence[Experiment], sample_time: float | None = None) -> list[Calendar | None]:
    """One for each. A `sample_time` that is the dates' own step says that nights and weekends are gaps."""
    found = [each.times and _calendar(each.times, each.label) for each in experiments]
    steps = [each.step for each in found if each]
    if steps and max(steps) > 1.1 * min(steps):
        raise InputError(
            f"The experiments have different sample times, from {min(steps):.4g} to {max(steps):.4g}. "
            "One predictor needs one sample time: resample them, or certify them separately."
        )
    return [each.unjoined() if each and sample_time and is_near(each.step, sample_time) else each for each in found]


def is_near(step: float, other: float) -> bool:
    return 0.9 < step / other < 1.1


def _calendar(times: Times, label: str) -> Calendar | None:
    if times.are_counts and not times.dated:
        return Calendar(1.0, times.origin, dated=False)
    found = calendar_of(times.values[0:CHUNK_ROWS][:, 0], times.origin, times.dated, label)
    return found and replace(found, zone=times.zone, zone_name=times.zone_name)


def cut(
    experiment: Experiment, calendar: Calendar | None, reference: Calendar | None, needed: int | None = None
) -> Cut:
    """Steps are counted on the `reference` calendar, if the experiment's times are of its kind.

    A row is complete if it has its first `needed` channels: by default, all.
    """
    length = len(experiment.rows)
    times = experiment.times
    incomplete = [np.zeros(0, int)]
    skips = [np.zeros(0, int)]
    skipped = 0
    for start in range(0, length, CHUNK_ROWS):
        chunk = experiment.rows[start : start + CHUNK_ROWS]
        if np.isinf(chunk).any():
            row = start + np.argwhere(np.isinf(chunk))[0, 0]
            raise InputError(
                f"Row {row + 1} of {experiment.label} holds an infinite value. Correct it, or mark it missing (NaN)."
            )
        missing = np.isnan(chunk[:, :needed]).any(axis=1)
        if times:
            first = max(start - 1, 0)
            piece = times.values[first : start + CHUNK_ROWS][:, 0]
            missing |= np.isnan(piece[start - first :])
            own = calendar or Calendar(math.inf, times.origin, dated=False)
            between = _rows_skipped(piece + (times.origin - own.origin), own, first, experiment.label)
            skips.append(first + 1 + np.flatnonzero(between))
            skipped += int(between.sum())
        incomplete.append(start + np.flatnonzero(missing))
    bad = np.concatenate(incomplete)
    edges = np.unique(np.concatenate([[0, length], bad, bad + 1, *skips]))
    whole = ~np.isin(edges[:-1], bad)
    pairs = zip(edges[:-1][whole].tolist(), edges[1:][whole].tolist(), strict=True)
    return Cut([Run(start, stop, step_of(start, times, reference)) for start, stop in pairs], len(bad) + skipped)


def _rows_skipped(times: np.ndarray, calendar: Calendar, first: int, label: str) -> np.ndarray:
    between = calendar.rows_skipped(times)
    if (between < 0).any():
        row = int(np.argmax(between < 0))
        remedy = "sort the rows"
        if times[row] == times[row + 1]:
            remedy = (
                "drop repeated rows or, if the clock is printed too coarsely, leave it out and give the sample time"
            )
        remedy += ". For several units or runs, name their column with experiment=, or index a frame by unit and time"
        if calendar.dated and times[row] - times[row + 1] <= HOUR:
            remedy += ". If the clocks were changed there, state the zone, with time_zone= or pandas' tz_localize"
        raise InputError(
            f"The time (or index) of {label} repeats or runs backwards at row {first + row + 2}. "
            f"It must increase: {remedy}."
        )
    return between


def step_of(row: int, times: Times | None, reference: Calendar | None) -> int:
    if times is None or times.dated != bool(reference and reference.dated):
        return row
    if reference is None and not times.are_counts:
        return row
    reference = reference or Calendar(1.0, 0.0, dated=False)
    if times.are_counts and not times.dated and reference.step != 1:
        return int(times.origin + times.values[row : row + 1].item())
    return reference.row_in_zone(times.origin - reference.origin + times.values[row : row + 1].item(), times.zone)


def build_dataset(
    experiments: Sequence[Experiment],
    inputs: Sequence[str],
    outputs: Sequence[str],
    sample_time: float | None = None,
    runs_on: bool = False,
) -> Dataset:
    """With `runs_on`, for a predictor that reads no outputs, a missing output does not cut the record."""
    names = [*inputs, *outputs]
    check_names(names)
    own = calendars(experiments, sample_time)
    first = next((each for each in own if each), None)
    cuts = [
        cut(each, calendar, first, len(inputs) if runs_on else None)
        for each, calendar in zip(experiments, own, strict=True)
    ]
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
    timed = any(each.times and not each.times.are_counts for each in experiments)
    dataset = Dataset(
        segments=tuple(segments),
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        sample_time=first.step if first and timed else None,
        notices=(
            *(notice for each in experiments for notice in each.notices),
            *_gaps(experiments, cuts),
            *_joined(own),
            *outliers(experiments, names),
        ),
        places=tuple(places),
        calendar=first,
        experiments=tuple(experiments),
        measured=measured,
    )
    check_channels(dataset)
    return dataset


def running_on(dataset: Dataset, sample_time: float | None) -> Dataset:
    """The same data for a predictor that reads no outputs, and so need not restart where one is missing."""
    if dataset.measured is not None or dataset.rows == sum(len(each.rows) for each in dataset.experiments):
        return dataset
    again = build_dataset(dataset.experiments, dataset.inputs, dataset.outputs, sample_time, runs_on=True)
    is_whole = sum(map(len, again.measured or ())) == again.rows
    return dataset if is_whole else replace(again, numbers=dataset.numbers)


def gap_places(runs: Sequence[Run], length: int) -> list[str]:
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


def _joined(found: Sequence[Calendar | None]) -> list[Notice]:
    for each in found:
        if each and each.slots:
            message = (
                f"The time skips regularly: there are rows at only {len(each.slots)} of the {each.cycle} steps of a "
                f"{'day' if is_near(each.cycle * each.step, DAY) else 'week'}, as when nights or weekends are left "
                "out. The rows were taken as consecutive. If the plant runs on in between, give "
                f"sample_time={each.step:g}, which makes each skip a gap."
            )
            return [Notice("calendar_joined", message)]
    return []
