"""Pickled monitors, read without running code: only NumPy's arrays and the names that a release wrote are allowed."""

import io
import math
import pickle
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from paclti.errors import InputError
from paclti.kinds import Json
from paclti.results.monitor import Monitor
from paclti.results.watch_state import Alert
from paclti.systems.filters import Filter
from paclti.systems.lti import response_difference
from paclti.systems.predictor import complement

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
    gains = old["_past_gains" if "_past_gains" in old else "_memory"]
    outputs, channels = len(gains), len(old["_offsets"])
    theirs = gains.reshape(outputs, -1, channels).transpose(1, 0, 2)[::-1]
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
