"""From checked data and settings to a `Problem`. This file decides what may see which rows."""

import math
from dataclasses import replace

import numpy as np

from paclti.data.dataset import Dataset
from paclti.data.record import Record, Split, count_rows, split_rows
from paclti.data.regression import long_regression
from paclti.data.segments import Stretch
from paclti.errors import InputError
from paclti.options import values
from paclti.posterior.problem import Problem, regressors, targets
from paclti.settings import MOST_GAINS, Settings
from paclti.systems.generator import process_of
from paclti.systems.predictor import channel_delays
from paclti.systems.structure import Structure

NOISE_FREE = 1e-11  # of an output's variance; lag sums in float64 resolve little less


def prepare(dataset: Dataset, settings: Settings) -> Problem:
    """Under `order="auto"` the result has order 1, and stands in until the order is chosen."""
    structure = _structure(dataset, settings)
    split = _split(dataset, settings, structure)
    offsets, scales = _standardisation(dataset, settings, split)
    record = Record(dataset, split, offsets, scales, _delays(dataset, settings))

    most = max(min(30 if settings.past_outputs else 60, 120 // structure.n_channels), structure.order)
    pilot = long_regression(record, record.learning_spans, most)
    columns = regressors(pilot, structure, pilot.lags)
    if pilot.rows < len(columns) + 2 * structure.n_outputs:
        raise InputError(
            f"The segments are too short to learn from: only {pilot.rows} rows have a row before "
            "them. Give longer stretches without missing values."
        )
    residual = pilot.fit(columns, targets(structure))[1] * math.sqrt(pilot.rows / (pilot.rows - len(columns)))
    _refuse_noise_free(dataset, np.sum(residual**2, axis=0) / np.sum(pilot.root[:, targets(structure)] ** 2, axis=0))
    residual = residual * scales[structure.n_inputs :]
    if settings.noise_weights:
        weights = _whitening(residual)
    else:
        weights = values.weight_matrix(settings.weights, structure.n_outputs)
    variance = float(np.sum((residual @ weights.T) ** 2)) / structure.n_outputs
    return Problem(settings, record, structure, weights, variance, pilot)


def with_model(problem: Problem, family: str, order: int, delay: tuple[int, ...]) -> Problem:
    settings = replace(problem.settings, family=family, order=order, delay=delay)
    return prepare(problem.record.dataset, settings)


def rows_needed(structure: Structure) -> int:
    """Scored rows: a few more than the parameters that each output has."""
    return 10 + structure.order * (structure.n_driving + 1)


def _structure(dataset: Dataset, settings: Settings) -> Structure:
    structure = Structure(
        settings.family or "state-space",
        1 if isinstance(settings.order, str) else settings.order,
        len(dataset.inputs),
        len(dataset.outputs),
        settings.past_outputs,
        settings.feedthrough,
    )
    if not dataset.inputs and (settings.feedthrough or not settings.past_outputs):
        asked = "feedthrough=True" if settings.feedthrough else "past_outputs=False"
        raise InputError(f"{asked} needs inputs, but there are none. Give inputs, or leave that setting out.")
    if structure.n_gains > MOST_GAINS:
        raise InputError(
            f"This order and these channels make {structure.n_gains} gains, and at most {MOST_GAINS} "
            "are supported. Lower the order, or use fewer channels."
        )
    source = settings.generator
    if source and (source.n_inputs, source.n_outputs) != (structure.n_inputs, structure.n_outputs):
        raise InputError(
            f"The generator has {source.n_inputs} input(s) and {source.n_outputs} output(s), but the data "
            f"have {structure.n_inputs} and {structure.n_outputs}. Give the generator of these data."
        )
    return structure


def _split(dataset: Dataset, settings: Settings, structure: Structure) -> Split:
    scored = rows_needed(structure)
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


def _standardisation(dataset: Dataset, settings: Settings, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and scales. Only under `estimated` evidence may they see the scored rows."""
    inputs, channels = len(dataset.inputs), len(dataset.names)
    if settings.generator:
        offsets, variances = settings.generator.mean, np.diag(process_of(settings.generator).covariance)
    elif settings.limits:
        input_mean = values.vector("input_mean", settings.limits.input_mean, inputs)
        offsets = np.append(input_mean, values.vector("output_mean", settings.limits.output_mean, channels - inputs))
        variances = np.ones(channels)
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


def _refuse_noise_free(dataset: Dataset, shares: np.ndarray) -> None:
    for name, share in zip(dataset.outputs, shares, strict=True):
        if not share >= NOISE_FREE:
            raise InputError(
                f"The output {name!r} has no noise: its past predicts it exactly, to within {NOISE_FREE:g} of its "
                "variance, so its loss is rounding error and there is nothing random to bound. Leave it out "
                "or, for a simulation, add the noise that a sensor would."
            )


def _whitening(residual: np.ndarray) -> np.ndarray:
    size = np.linalg.norm(residual, axis=0)
    if np.linalg.svd(residual / size, compute_uv=False)[-1] < 1e-6:
        raise InputError(
            "weights='noise' cannot whiten these errors, because one output repeats the others. Leave that one out."
        )
    return np.linalg.inv(np.linalg.cholesky(residual.T @ residual))
