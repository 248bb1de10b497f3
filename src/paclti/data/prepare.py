"""From checked data and settings to a `Record`. A slip in what may see which rows gives a false certificate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.data.dataset import Dataset
from paclti.data.record import Record, Split, count_rows, split_rows
from paclti.data.segments import Stretch
from paclti.errors import InputError
from paclti.settings import Settings
from paclti.systems.predictor import channel_delays
from paclti.systems.structure import Structure


class Stated(NamedTuple):
    """Each channel's mean and variance, where the evidence gives them. Nothing may then see the scored rows."""

    mean: np.ndarray
    variances: np.ndarray


def structure_of(dataset: Dataset, settings: Settings) -> Structure:
    """Under `order="auto"` it has order 1, and stands in until the order is chosen."""
    if not dataset.inputs and (settings.feedthrough or not settings.past_outputs):
        asked = "feedthrough=True" if settings.feedthrough else "past_outputs=False"
        raise InputError(f"{asked} needs inputs, but there are none. Give inputs, or leave that setting out.")
    order = 1 if isinstance(settings.order, str) else settings.order
    return Structure(order, len(dataset.inputs), len(dataset.outputs), settings.past_outputs, settings.feedthrough)


def record_of(dataset: Dataset, settings: Settings, structure: Structure, stated: Stated | None) -> Record:
    if stated and settings.noise_weights and not settings.prior_fraction:
        raise InputError(
            "With a generator or limits, weights='noise' needs prior rows, or the weights would depend on the "
            "scored rows. Raise prior_fraction above 0, or give the weights as numbers."
        )
    split = _split(dataset, settings, structure)
    offsets, scales = _standardisation(dataset, settings, split, stated)
    return Record(dataset, split, offsets, scales, _delays(dataset, settings))


def _split(dataset: Dataset, settings: Settings, structure: Structure) -> Split:
    scored = structure.rows_needed
    prior = 10 + 2 * structure.n_channels if settings.prior_fraction else 0

    def suffices(split: Split) -> bool:
        return count_rows(split.scored) >= scored and count_rows(split.prior) >= prior

    split = split_rows([len(segment) for segment in dataset.segments], settings.prior_fraction, settings.washout)
    if suffices(split):
        return split
    needed = scored
    while not suffices(split_rows([needed], settings.prior_fraction, settings.washout)):
        needed += 1 + needed // 1000
    raise InputError(
        f"Too few rows: there are {dataset.rows} usable rows in {len(dataset.segments)} segment(s), and order "
        f"{structure.order} needs at least {needed} in one stretch, so that after the washout {scored} are scored"
        f"{f' and {prior} teach the prior' if prior else ''}. Give a longer record, or lower the order or the washout."
    )


def _delays(dataset: Dataset, settings: Settings) -> np.ndarray:
    delay, inputs = settings.delay or 0, len(dataset.inputs)
    if isinstance(delay, tuple) and len(delay) not in (1, inputs):
        raise InputError(f"delay lists {len(delay)} numbers for {inputs} input(s). Give one in all, or one an input.")
    if np.max(delay) > (longest := max(map(len, dataset.segments))) // 2:
        raise InputError(f"A delay of {np.max(delay)} rows is too long for a record of {longest}. Lower it.")
    return channel_delays(np.broadcast_to(delay, inputs), len(dataset.outputs))


def _standardisation(
    dataset: Dataset, settings: Settings, split: Split, stated: Stated | None
) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and scales. Only where nothing is stated may they see the scored rows."""
    inputs, channels = len(dataset.inputs), len(dataset.names)
    if stated:
        offsets, variances = stated
    else:
        offsets, covariance = dataset.moments
        variances = np.diag(covariance)
        if not settings.standardize:
            offsets = np.zeros(channels)
    if split.prior_rows:
        prior = tuple(Stretch(dataset.segments[segment], start, stop) for segment, start, stop in split.prior)
        early = np.diag(replace(dataset, segments=prior).moments[1])
        for name, variance in zip(dataset.outputs, early[inputs:], strict=True):
            if variance <= 0:
                raise InputError(
                    f"The output {name!r} is constant in the {split.prior_rows} early rows from which the prior "
                    "is learned. Cut the idle start off the record, or use prior_fraction=0."
                )
        variances = np.where(early > 0, early, variances)
    return offsets, np.sqrt(np.where(settings.standardize & (variances > 0), variances, 1.0))
