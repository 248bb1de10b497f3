"""A monitor from a file. A pickle is read without running code: it may name only arrays and what a release wrote."""

import io
import math
import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from paclti.certificate.bands import BAND_LEVEL
from paclti.certificate.codec import from_json
from paclti.certificate.deployment import Deployment, Widening
from paclti.certificate.summary import Summary
from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.common.output import FilePath
from paclti.data.record import Preprocessing
from paclti.linear.filters import Filter, Framing
from paclti.linear.lti import response_difference
from paclti.linear.predictor import complement
from paclti.service.monitor import Monitor
from paclti.service.monitoring import fresh_monitor
from paclti.service.prediction import Forecaster
from paclti.service.state import Alert, Watched, WatchPlan, read_state
from paclti.storage.old_formats import preprocessing_from_format_3

_PICKLE = b"\x80"
_OF_NUMPY = {"_reconstruct", "ndarray", "dtype", "scalar", "_frombuffer"}
_OF_RELEASES = {
    ("paclti", "Monitor"),
    ("paclti.results.monitor", "Monitor"),
    ("paclti.results.alarm", "Alarm"),
    ("paclti.systems.trend", "Trend"),
    ("paclti.data.split.preprocessing", "Preprocessing"),
    ("paclti.data.time.calendar", "Calendar"),
}


class _Stored(SimpleNamespace):
    """The attributes of any of our classes."""

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _OF_RELEASES:
            return _Stored
        if module in ("numpy", "numpy._core.multiarray", "numpy._core.numeric") and name in _OF_NUMPY:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it names {module}.{name}, which no monitor does")


def unpickled(content: bytes, label: str) -> Json:
    """A monitor's attributes. Since the state has a format, they are only `state`, whose first item is its text."""
    try:
        return vars(_Reader(io.BytesIO(content)).load())
    except Exception as error:  # a damaged pickle can raise almost anything
        raise InputError(f"{label} is not a monitor's state, or it is damaged: {error}. Give another file.") from error


def is_of(old: Json, fresh: Monitor) -> bool:
    """Whether a monitor from before format 4 has the same predictor and bound."""
    predictor = fresh._predictors[fresh.steps]
    if not isinstance(predictor, Filter):
        return False
    theirs = _past_gains(old)
    ours = complement(predictor.on_rows[0])[1:]
    if ours.shape[1:] != theirs.shape[1:] or not math.isclose(old["bound"], fresh.bound, rel_tol=1e-6):
        return False
    return bool(np.abs(response_difference(ours, theirs)).max(initial=0) <= 1e-8 * np.abs(ours).max(initial=1))


def carry_on(old: Json, fresh: Monitor) -> None:
    """Gives a fresh monitor of the same horizon the old one's past, its evidence and its alarm."""
    state = fresh._state
    lags = old["_lags"]
    oldest = old["rows"] % max(lags, 1)
    level = np.append(np.zeros(len(old["_inputs"])), old["_level"])
    past = old["_past"][oldest : oldest + lags][-len(state.window) :]
    state.window[:] = level
    state.window[len(state.window) - len(past) :] += past
    alarm = vars(old["_alarm"])
    state.alarms = [replace(state.alarms[0], wealth=list(alarm["_wealth"]), rows=alarm["_rows"], total=alarm["_total"])]
    state.rows = old["rows"]
    state.since_start = old["_since_start"]
    state.goes_by_times = old.get("_goes_by_labels", False)
    # Without seasons it never looked at a row's time, so its place on the clock is unknown.
    is_placed = bool(fresh._preprocessing.trend.seasons) or not state.goes_by_times
    state.next_step = old["_start"] + old["rows"] if is_placed else None
    if old["alarm_row"] is not None:
        state.alert = Alert(old["alarm_row"], None, "the error has outgrown its bound, or a reading was infinite")


def alone(old: Json) -> Monitor:
    """Without its certificate. Its bands start from the bound, since it kept nothing else of the errors' size."""
    channels = len(old["_offsets"])
    if "_preprocessing" in old:
        stored = preprocessing_from_format_3(_plain(old["_preprocessing"]))
    else:
        names = {"inputs": old["_inputs"], "outputs": old["_outputs"], "numbers": {}, "trend": _plain(old["_trend"])}
        stored = names | {"offsets": old["_offsets"].tolist(), "delays": [], "reads_outputs": True}
        stored |= {"sample_time": None, "clock": None, "unsettled_rows": 0}
    preprocessing = from_json(stored, Preprocessing)
    outputs = len(preprocessing.outputs)
    direct = np.pad(old["_direct"], ((0, 0), (0, outputs)))
    framing = Framing(old["_offsets"], preprocessing.trend, np.zeros(channels, int))
    steps = old.get("steps", 1)
    predictor = Filter(complement(np.concatenate([direct[None], _past_gains(old)])), np.zeros(outputs), framing, steps)
    deployment = Deployment(
        preprocessing=preprocessing,
        widening=Widening([1], [[1.0] * outputs]),
        monitor_rows=old["stretch_rows"],
        settling=old["washout"],
    )
    weights = old["_weights"]
    covariance = old["bound"] / outputs * np.linalg.pinv(weights.T @ weights) + 1e-300 * np.eye(outputs)
    watched = [Watched(steps, old["bound"], old["stretch_rows"], old["washout"])]
    monitor = Monitor(
        WatchPlan("", deployment, weights, covariance, watched, old["patience"], BAND_LEVEL),
        {1: predictor, steps: predictor},
    )
    carry_on(old, monitor)
    return monitor


def _plain(stored: Any) -> Any:
    return {name: _plain(each) for name, each in vars(stored).items()} if isinstance(stored, _Stored) else stored


def _past_gains(old: Json) -> np.ndarray:
    """(lag from 1, output, channel)."""
    gains = old["_past_gains" if "_past_gains" in old else "_memory"]
    return gains.reshape(len(gains), -1, len(old["_offsets"])).transpose(1, 0, 2)[::-1]


def resumed_monitor(model: Forecaster, digest: str, summary: Summary, path: FilePath, level: float) -> Monitor:
    content: bytes | str = _content(path)
    another = InputError(
        f"{path} is the state of another certificate's monitor. Give that certificate, or start afresh with "
        "another file."
    )
    if content[:1] == _PICKLE:
        old = unpickled(cast(bytes, content), str(path))
        if "state" not in old:
            steps = old.get("steps", 1)
            if steps not in model.certified:
                raise another
            fresh = fresh_monitor(model, digest, summary, steps, old["patience"], level)
            if not is_of(old, fresh):
                raise another
            carry_on(old, fresh)
            return fresh
        content = old["state"][0]
    plan, filters, state = read_state(content, str(path))
    if plan.certificate != digest:
        raise another
    return Monitor(plan, filters or model.certified, state)


def loaded_monitor(path: FilePath) -> Monitor:
    content: bytes | str = _content(path)
    if content[:1] == _PICKLE:
        old = unpickled(cast(bytes, content), str(path))
        if "state" not in old:
            return alone(old)
        content = old["state"][0]
    plan, filters, state = read_state(content, str(path))
    if not filters:
        raise InputError(f"{path} watches a model that is not linear, and holds no code. Use cert.monitor(state=).")
    return Monitor(plan, filters, state)


def _content(path: FilePath) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. To start afresh, leave state out.") from None
