"""Models that were made before this fit, matched to its data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paclti import values
from paclti.data.dataset import Dataset
from paclti.errors import InputError
from paclti.readers.model_file import read_model
from paclti.results import storage
from paclti.results.codec import from_json
from paclti.results.prediction import Forecaster, forecaster_of
from paclti.settings import Settings
from paclti.systems.baseline import Baseline
from paclti.systems.foreign import foreign_model
from paclti.systems.lti import shortened
from paclti.systems.predictor import predictor_response
from paclti.systems.trend import Trend


def opened(given: Any) -> Any:
    """A `Forecaster` for a certificate or a model of ours, the keys of a model file, and anything else as it is."""
    if isinstance(given, str | os.PathLike):
        return forecaster_of(storage.read(given).trace) if Path(given).suffix == ".nc" else read_model(given)
    return getattr(given, "_forecaster", given)


def baseline_of(given: Any, dataset: Dataset, settings: Settings, name: str) -> Baseline:
    inputs, outputs = len(dataset.inputs), len(dataset.outputs)
    try:
        if isinstance(given, int | float | np.number):
            period = values.whole("a number of rows", given, 1, max(map(len, dataset.segments)) // 2)
            return Baseline.repeating(period, inputs, outputs)
        if isinstance(given, Mapping) and "response" in given:
            return _from_setting(given, outputs, inputs + outputs)
        if isinstance(model := opened(given), Forecaster):
            return model.as_baseline(dataset)
        predictor, _ = foreign_model(model, inputs, outputs, settings.sample_time or dataset.sample_time)
    except InputError as error:
        raise InputError(f"For the baseline {name!r}: {error}") from None
    response = shortened(predictor_response(predictor.system, predictor.delays).head)
    return Baseline(response, predictor.offsets, Trend.none(inputs + outputs))


def _from_setting(given: Mapping[str, Any], outputs: int, channels: int) -> Baseline:
    values.check_keys(given, ("response", "offsets", "trend"), required=("offsets", "trend"))
    response = values.numeric("response", given["response"], "an array")
    if response.shape[1:] != (outputs, channels):
        raise InputError(f"its response must have shape (lags, {outputs}, {channels}), but has {response.shape}.")
    offsets = None if given["offsets"] is None else values.vector("offsets", given["offsets"], channels)
    return Baseline(response, offsets, from_json(given["trend"], Trend))
