"""Models that were made before this fit, matched to its data."""

import functools
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paclti.certificate.codec import from_json
from paclti.common import values
from paclti.common.errors import InputError, not_linear
from paclti.common.kinds import UserData
from paclti.common.settings import Settings
from paclti.core.baselines import Repeating
from paclti.core.predictors import Predictors
from paclti.core.preparation import Against
from paclti.core.problem import Rival
from paclti.data.dataset import Dataset
from paclti.data.record import Preprocessing
from paclti.data.rows import Rows
from paclti.data.trend import Trend
from paclti.forecasters.columns import Columns
from paclti.forecasters.own_code import Forecaster, OwnCode
from paclti.linear.filters import Baseline, Linear, linear_form, without_intercept
from paclti.linear.foreign import foreign_model, read_model
from paclti.linear.lti import StateSpace, advanced, realisation, shortened
from paclti.linear.predictor import Predictor, complement, predictor_response
from paclti.matrices.serving import service_of
from paclti.service.service import Service
from paclti.storage import files

_REGISTER_TOLERANCE = 1e-10  # of a response's sum: what is left off, so that its shift register stays short


def opened(given: UserData) -> object:
    """A `Service` for a certificate or a model of ours, the keys of a model file, and anything else as it is."""
    if isinstance(given, str | os.PathLike):
        return service_of(files.read(given).trace) if Path(given).suffix == ".nc" else read_model(given)
    return getattr(given, "_service", given)


def _linear(model: Service) -> Linear:
    if not model.systems:
        raise not_linear()
    return linear_form(model.systems.average)


class GivenModel(NamedTuple):
    predictor: Predictor  # of the outputs' differences, if the trend has any
    sample_time: float | None
    trend: Trend | None = None
    source: Service | None = None  # if it is ours, and so knows the rows that it was fitted to


def given_model(given: UserData, dataset: Dataset) -> GivenModel:
    if not isinstance(model := opened(given), Service):
        return GivenModel(*foreign_model(model, len(dataset.inputs), len(dataset.outputs), dataset.sample_time))
    matched = linear_baseline(model, dataset)
    inputs, outputs = model.matcher.channels_of(dataset)
    channels = [*inputs, *(len(inputs) + each for each in outputs)]
    delays = np.array(model.preprocessing.delays)[channels]
    if matched.intercept is not None:
        raise InputError("The model drifts, which a given model cannot. Use its certificate's validate instead.")
    if (own := getattr(given, "_system", None)) is not None and not matched.trend.difference:
        system = StateSpace(own.A, own.B[:, channels], own.C[outputs], own.D[outputs][:, channels])
    else:
        errors = complement(advanced(complement(_linear(model).on_rows[0])[:, outputs][:, :, channels], delays))
        for _ in range(matched.trend.difference):  # undoes the differencing that the response holds
            errors[..., len(inputs) :] = errors[..., len(inputs) :].cumsum(axis=0)
        system = realisation(complement(errors), _REGISTER_TOLERANCE)
    predictor = replace(Predictor.from_system(system, tuple(delays[: len(inputs)].tolist())), offsets=matched.offsets)
    return GivenModel(predictor, dataset.sample_time or model.preprocessing.sample_time, matched.trend, model)


def linear_baseline(model: Service, other: Dataset | Preprocessing) -> Baseline:
    """For another record: with that record's order of channels, and counted from its first row."""
    inputs, outputs = model.matcher.channels_of(other)
    channels = [*inputs, *(len(inputs) + each for each in outputs)]
    trend = model.preprocessing.trend.moved(model.matcher.first_step(other), channels)
    response = shortened(complement(_linear(model).on_rows[0]))[:, outputs][:, :, channels]
    offsets, intercept = without_intercept(_linear(model))
    return Baseline(response, offsets[channels], trend, intercept=intercept[outputs] if intercept.any() else None)


class Unchanged(NamedTuple):
    """A baseline that is not linear, and so needs its channels as it knows them."""

    average: Predictors

    @classmethod
    def of(cls, model: Service, other: Dataset | Preprocessing) -> "Unchanged":
        if any(each != sorted(each) for each in model.matcher.channels_of(other)):
            raise InputError("its channels are in another order. Give them in the model's own.")
        return cls(model.average)

    def predictors(self, offsets: np.ndarray, steps: int) -> Predictors:
        return self.average.ahead(steps)

    def as_setting(self) -> None:
        return None


def baseline_of(given: UserData, data: Dataset | Preprocessing, longest: int, name: str) -> Rival:
    """`longest` is the length of the data's longest segment."""
    inputs = len(data.inputs)
    outputs = len(data.outputs)
    try:
        if isinstance(given, int | float | np.number):
            period = values.whole("a number of rows", given, 1, longest // 2)
            return Repeating(period, np.zeros(outputs))
        if isinstance(given, Columns):
            return given
        if isinstance(given, Forecaster):
            return Unchanged(OwnCode(given, inputs, outputs))
        if isinstance(given, Mapping) and "response" in given:
            return _from_setting(given, outputs, inputs + outputs)
        if isinstance(model := opened(given), Service):
            return linear_baseline(model, data) if model.systems else Unchanged.of(model, data)
        predictor, _ = foreign_model(model, inputs, outputs, data.sample_time)
    except InputError as error:
        raise InputError(f"For the baseline {name!r}: {error}") from None
    response = shortened(predictor_response(predictor.system, predictor.delays).head)
    return Baseline(response, predictor.offsets, Trend.none(inputs + outputs))


def _from_setting(given: Mapping[str, object], outputs: int, channels: int) -> Baseline:
    values.check_keys(given, ("response", "offsets", "trend", "intercept"), required=("offsets", "trend"))
    response = values.numeric("response", given["response"], "an array")
    if response.shape[1:] != (outputs, channels):
        raise InputError(f"its response must have shape (lags, {outputs}, {channels}), but has {response.shape}.")
    offsets = None if given["offsets"] is None else values.vector("offsets", given["offsets"], channels)
    intercept = values.vector("intercept", given["intercept"], outputs) if "intercept" in given else None
    return Baseline(response, offsets, from_json(given["trend"], Trend), intercept=intercept)


def seen_rows(model: object, rows: Rows) -> int:
    """How many of these, from the first, an `opened` model was fitted to."""
    return model.matcher.seen_rows(rows) if isinstance(model, Service) else 0


def baselines(dataset: Dataset, settings: Settings) -> dict[str, Against]:
    timed = replace(dataset, sample_time=settings.sample_time or dataset.sample_time)
    longest = max(map(len, dataset.segments), default=0)
    models = {name: opened(each) for name, each in (settings.against or {}).items()}
    return {
        name: Against(baseline_of(each, timed, longest, name), functools.partial(seen_rows, each))
        for name, each in models.items()
    }
