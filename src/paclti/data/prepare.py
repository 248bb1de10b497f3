"""From checked data and settings to a `Record`. A slip in what may see which rows gives a false certificate."""

import bisect
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.settings import Settings
from paclti.data.dataset import Dataset, Stretch
from paclti.data.detrending import detrended, learn_trend
from paclti.data.pilot import operating_shift
from paclti.data.record import (
    Origin,
    Record,
    Split,
    count_rows,
    from_first_row,
    measured_parts,
    split_rows,
    washout_may_teach,
)
from paclti.data.rest import from_rest
from paclti.data.segments import check_channels, running_on
from paclti.data.structure import Structure, channel_delays
from paclti.data.trend import Trend

_FEWEST_HELD = 10
_NEAR = 0.1  # standard deviations, between the mean of a steady record and its operating point. A judgement
_SCALE_STEP = 8.0  # between the scales that a still input may get. A prior that is off by its root hardly binds
_FARTHEST_OFFSET = 1e9  # standard deviations from the mean; beyond it a signal is lost in rounding


class Stated(NamedTuple):
    """Each channel's mean and variance, where the evidence gives them. Nothing may then see the scored rows."""

    mean: np.ndarray
    variances: np.ndarray


def structure_of(dataset: Dataset, settings: Settings) -> Structure:
    """Under `order="auto"` it has order 1, and stands in until the order is chosen."""
    if not dataset.inputs and (settings.feedthrough or not settings.past_outputs):
        asked = "feedthrough=True" if settings.feedthrough else "past_outputs=False"
        raise InputError(f"{asked} needs inputs, but there are none. Give inputs, or leave that setting out.")
    if settings.past_outputs and dataset.inputs and _lacks_most_outputs(dataset):
        raise InputError(
            "Most rows have their inputs but lack an output, so a predictor cannot read the past outputs. For a soft "
            "sensor, which runs on the inputs and is scored wherever there is an output, use past_outputs=False."
        )
    order = 1 if isinstance(settings.order, str) else settings.order
    return Structure(order, len(dataset.inputs), len(dataset.outputs), settings.past_outputs, settings.feedthrough)


def _lacks_most_outputs(dataset: Dataset) -> bool:
    given = sum(len(each.rows) for each in dataset.experiments)
    is_scattered = dataset.rows < 2 * len(dataset.segments) and dataset.rows < given / 2
    return is_scattered and running_on(dataset).rows > 2 * dataset.rows


class Centred(NamedTuple):
    """A record that is not delayed yet, and whose offsets are still a first guess."""

    record: Record
    movable: np.ndarray  # the channels whose offsets are to be moved to the operating point
    still_share: float | None = None  # as in `Problem`, for the scales of inputs that are still in the prior rows


def centred(dataset: Dataset, split: Split, settings: Settings, stated: Stated | None, trend: Trend | None) -> Centred:
    """Offsets and scales come from the prior rows alone, if there are any. `trend` is that of a given model."""
    if stated and settings.noise_weights and not settings.prior_fraction:
        raise InputError(
            "With a generator or limits, weights='noise' needs prior rows, or the weights would depend on the "
            "scored rows. Raise prior_fraction above 0, or give the weights as numbers."
        )
    channels = len(dataset.names)
    undelayed = np.zeros(channels, int)
    if trend is None and stated:
        trend = replace(Trend.none(channels), difference=settings.difference)
    elif trend is None:
        trend = learn_trend(dataset, split.prior or split.scored, settings)
    modelled = detrended(dataset, trend)
    early = _prior_moments(modelled, split)
    # The level of a differenced output cancels, so it has no offset to find.
    has_level = (np.arange(channels) < len(dataset.inputs)) | (not settings.difference)
    if stated:
        scales = _scales(settings, early, stated.variances)
        origin = Origin(dataset, trend, stated.mean)
        return Centred(
            Record(modelled, split, stated.mean * has_level, scales, undelayed, origin), np.zeros(channels, bool)
        )
    mean, variances = (early.mean, np.ones(channels)) if early else _moments(modelled)
    offsets, movable = _first_offsets(modelled, settings, mean)
    movable = movable & has_level & (early.variances > 0 if early else True)  # a still input has only one level
    first_row = (dataset.segments[0][0:1] - trend.at(np.array([dataset.place(0).step])))[0]
    origin = Origin(dataset, trend, np.where(has_level, offsets, first_row))
    scales = _scales(settings, early, variances)
    return Centred(Record(modelled, split, offsets * has_level, scales, undelayed, origin), movable)


def taught_by_washout(first: Centred, structure: Structure, settings: Settings) -> Centred:
    """For our families, whose priors act on scaled signals. They start from rest where the record does."""
    record = first.record
    is_stated = settings.inputs_before is not None
    if not (settings.standardize and record.n_inputs):
        return first
    has_washout = washout_may_teach(record.dataset, settings)
    spans = from_first_row(record.split.prior) if has_washout else record.split.prior
    early = _prior_moments(record.dataset, Split(spans, ()))
    assert early
    scales, share = _with_still_inputs(np.sqrt(early.variances), record)
    record = replace(record, scales=scales)
    rested = has_washout and settings.offsets == "auto" and from_rest(record, structure, is_stated)
    return Centred(rested or record, first.movable & (not rested), share)


def _with_still_inputs(scales: np.ndarray, record: Record) -> tuple[np.ndarray, float | None]:
    """Only the scored rows show the size of such an input, so it is picked from a fixed list, and paid for.

    A gain of 1 then moves the outputs by about as much as they ever move.
    """
    sizes = np.sqrt(np.diag(record.dataset.moments[1]))
    is_still = scales <= 1e-9 * sizes
    if not is_still.any():
        return scales, None
    growth = np.max(sizes[record.n_inputs :] / scales[record.n_inputs :])
    powers = np.round(np.log(sizes.clip(1e-300) / growth) / math.log(_SCALE_STEP))
    weights = 2 / (3 * (np.abs(powers) + 1) * (np.abs(powers) + 2))  # over all whole numbers they add up to 1
    return np.where(is_still, _SCALE_STEP**powers, scales), float(weights[is_still].prod())


def at_operating_point(first: Centred, delays: np.ndarray, structure: Structure) -> Record:
    record = replace(first.record, delays=delays)
    if not first.movable.any():
        return record
    shift = operating_shift(record, structure, record.learning_spans, first.movable).values
    origin = record.origin._replace(offsets=record.origin.offsets + shift)
    return replace(record, offsets=record.offsets + shift, origin=origin)


def leaves_offsets_open(first: Centred, structure: Structure) -> bool:
    """Whether the prior rows show no clear equilibrium, or end far from where they began, as a step test does."""
    record = first.record
    shift = operating_shift(record, structure, record.learning_spans, first.movable)
    return not (first.movable.all() and shift.is_complete and np.all(np.abs(shift.values) < _NEAR * record.scales))


def without_holdout(dataset: Dataset, holdout: float) -> Dataset:
    if not holdout:
        return dataset
    held = round(holdout * dataset.rows)
    if held < _FEWEST_HELD:
        raise InputError(
            f"holdout={holdout:g} leaves {held} row(s) to test on, and at least {_FEWEST_HELD} are needed. Raise it."
        )
    check_channels(kept := dataset.cut_at(dataset.rows - held))
    return kept


def split_for(dataset: Dataset, settings: Settings, structure: Structure, delay: int) -> Split:
    scored = structure.rows_needed
    prior = 10 + 2 * structure.n_channels if settings.prior_fraction else 0

    def split_of(lengths: list[int]) -> Split:
        split = split_rows(lengths, settings.prior_fraction, settings.washout)
        return split.after_delay(delay).from_row(settings.difference)

    def suffices(split: Split) -> bool:
        return count_rows(split.scored) >= scored and count_rows(split.prior) >= prior

    split = Split(*(measured_parts(spans, dataset) for spans in split_of([len(each) for each in dataset.segments])))
    if suffices(split):
        return split
    if dataset.is_sparse:
        raise InputError(
            f"Too few outputs were measured: order {structure.order} needs {scored} to score and {prior} to teach the "
            f"prior, and there are {count_rows(split.scored)} and {split.prior_rows}. Lower the order, or give more."
        )
    needed = bisect.bisect_left(range(values.MOST_ROWS), True, key=lambda rows: suffices(split_of([rows])))
    raise InputError(
        f"Too few rows: there are {dataset.rows} usable rows in {len(dataset.segments)} segment(s), and order "
        f"{structure.order} needs at least {needed} in one stretch, so that after the washout {scored} are scored"
        f"{f' and {prior} teach the prior' if prior else ''}. Give a longer record, lower the order or the washout, "
        "or change prior_fraction."
    )


def delays_of(dataset: Dataset, settings: Settings) -> np.ndarray:
    delay = settings.delay or 0
    inputs = len(dataset.inputs)
    if isinstance(delay, tuple) and len(delay) not in (1, inputs):
        raise InputError(f"delay lists {len(delay)} numbers for {inputs} input(s). Give one in all, or one an input.")
    if np.max(delay) > (longest := max(map(len, dataset.segments), default=0)) // 2:
        raise InputError(f"A delay of {np.max(delay)} rows is too long for a record of {longest}. Lower it.")
    return channel_delays(np.broadcast_to(delay, inputs), len(dataset.outputs))


def _moments(dataset: Dataset) -> Stated:
    mean, covariance = dataset.moments
    return Stated(mean, np.diag(covariance))


def _prior_moments(dataset: Dataset, split: Split) -> Stated | None:
    if not split.prior:
        return None
    prior = tuple(Stretch(dataset.segments[segment], start, stop) for segment, start, stop in split.prior)
    early = _moments(replace(dataset, segments=prior))
    for name, variance in zip(dataset.outputs, early.variances[len(dataset.inputs) :], strict=True):
        if variance <= 0:
            raise InputError(
                f"The output {name!r} is constant in the {split.prior_rows} early rows from which the prior "
                "is learned. Cut the idle start off the record, or use prior_fraction=0."
            )
    return early


def _scales(settings: Settings, early: Stated | None, otherwise: np.ndarray) -> np.ndarray:
    """Each channel's sd on the prior rows, or else the root of `otherwise`."""
    variances = np.where(early.variances > 0, early.variances, otherwise) if early else otherwise
    return np.sqrt(np.where(settings.standardize & (variances > 0), variances, 1.0))


def _first_offsets(dataset: Dataset, settings: Settings, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets, and which of them are still to be moved to the operating point."""
    asked = settings.offsets
    none = np.zeros(len(mean), bool)
    if asked == "mean":
        return mean, none
    if asked == "start":
        return dataset.segments[0][0:1][0], none
    given = {} if isinstance(asked, str) else asked
    values.check_keys(given, dataset.names)
    for name, centre, variance in zip(dataset.names, *_moments(dataset), strict=True):
        reach = _FARTHEST_OFFSET * variance**0.5
        values.within(f"In offsets, that of {name!r}", given.get(name, centre), centre - reach, centre + reach)
    rest = mean if settings.standardize else np.zeros(len(mean))
    offsets = np.array([given.get(name, default) for name, default in zip(dataset.names, rest, strict=True)])
    return offsets, np.array([settings.standardize and name not in given for name in dataset.names])
