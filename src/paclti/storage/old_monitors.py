"""Monitors as earlier releases stored them: pickled, or in a state file of format 1.

A pickle is read without running code. It may name only arrays of numbers, and the classes that a release wrote.
"""

import io
import math
import pickle
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import cattrs
import numpy as np

from paclti.certificate.alarm import Alarm
from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.core.deployment import Deployment, Widening
from paclti.data.record import Preprocessing
from paclti.linear.filters import Filter, Framing
from paclti.linear.lti import response_difference
from paclti.linear.mixture import LinearMixture
from paclti.linear.predictor import complement
from paclti.service.bands import BAND_LEVEL, Tracker
from paclti.service.plan import Watched, WatchPlan
from paclti.service.stream import Position
from paclti.service.watch import Alert, Watch, WatchState
from paclti.storage.old_calendars import preprocessing_from_format_3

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


class _Dtype:
    """NumPy's own would take a state that says its bytes are pointers."""

    def __init__(self, code: str, *flags: object) -> None:
        if code not in ("f8", "f4", "i8", "i4", "b1"):
            raise pickle.UnpicklingError(f"it holds an array of type {code!r}, which no monitor does")
        self.own = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.own = self.own.newbyteorder(">" if state[1] == ">" else "<")


class _Array(np.ndarray):
    def __setstate__(self, state: tuple[Any, ...]) -> None:  # type: ignore[override]
        _, shape, dtype, is_fortran, content = state
        super().__setstate__((1, shape, dtype.own, is_fortran, bytes(content)))


_OF_NUMPY = {
    "dtype": _Dtype,
    "ndarray": None,  # it is only ever an argument of the next
    "_reconstruct": lambda *ignored: np.empty(0).view(_Array),
    "scalar": lambda dtype, content: np.frombuffer(content, dtype.own)[0],
    "_frombuffer": lambda content, dtype, shape, order: (
        np.frombuffer(content, dtype.own).reshape(shape, order=order).view(_Array)
    ),
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _OF_RELEASES:
            return _Stored
        if module in ("numpy", "numpy._core.multiarray", "numpy._core.numeric") and name in _OF_NUMPY:
            return _OF_NUMPY[name]
        raise pickle.UnpicklingError(f"it names {module}.{name}, which no monitor does")


def attributes(content: bytes, label: str) -> Json:
    """A pickled monitor's. Since the state has a format, they are only `state`, whose first item is its text."""
    try:
        found = vars(_Reader(io.BytesIO(content)).load())
    except Exception as error:  # a damaged pickle can raise almost anything
        raise InputError(f"{label} is not a monitor's state, or it is damaged: {error}. Give another file.") from error
    return {name: np.array(each) if isinstance(each, np.ndarray) else each for name, each in found.items()}


def is_of(old: Json, fresh: Watch) -> bool:
    """Whether a monitor from before format 4 has the same predictor and bound."""
    watched = fresh.plan.watched[0]
    if not isinstance(model := fresh.streams[watched.steps].model, LinearMixture):
        return False
    theirs = _past_gains(old)
    ours = complement(model.own.on_rows[0])[1:]
    if ours.shape[1:] != theirs.shape[1:] or not math.isclose(old["bound"], watched.bound, rel_tol=1e-6):
        return False
    return bool(np.abs(response_difference(ours, theirs)).max(initial=0) <= 1e-8 * np.abs(ours).max(initial=1))


def carry_on(old: Json, fresh: Watch) -> None:
    """Gives a fresh monitor of the same horizon the old one's past, its evidence and its alarm."""
    state = fresh.state
    lags = old["_lags"]
    oldest = old["rows"] % max(lags, 1)
    level = np.append(np.zeros(len(old["_inputs"])), old["_level"])
    past = old["_past"][oldest : oldest + lags]
    for stream in fresh.streams.values():
        position = stream.position
        window = level + np.concatenate([position.state["window"], past])[len(past) :]
        own = position.state | {"window": window, "seen": np.array(old["_since_start"])}
        stream.resume(replace(position, state=own, since_start=old["_since_start"]))
    alarm = vars(old["_alarm"])
    state.alarms = [replace(state.alarms[0], wealth=list(alarm["_wealth"]), rows=alarm["_rows"], total=alarm["_total"])]
    state.rows = state.checked = old["rows"]
    state.lead_in = None
    state.goes_by_times = old.get("_goes_by_labels", False)
    # Without seasons it never looked at a row's time, so its place on the clock is unknown.
    is_placed = bool(fresh.plan.deployment.preprocessing.trend.seasons) or not state.goes_by_times
    state.next_step = old["_start"] + old["rows"] if is_placed else None
    state.ledger.runs = [[old["_start"], old["_start"] + old["rows"]]] * is_placed
    if old["alarm_row"] is not None:
        state.alert = Alert(old["alarm_row"], None, "the error has outgrown its bound, or a reading was infinite")


def alone(old: Json) -> Watch:
    """Without its certificate. Its bands start from the bound, since it kept nothing else of the errors' size."""
    channels = len(old["_offsets"])
    if "_preprocessing" in old:
        stored = preprocessing_from_format_3(_plain(old["_preprocessing"]))
    else:
        names = {"inputs": old["_inputs"], "outputs": old["_outputs"], "numbers": {}, "trend": _plain(old["_trend"])}
        stored = names | {"offsets": old["_offsets"].tolist(), "delays": [], "reads_outputs": True}
        stored |= {"sample_time": None, "clock": None, "unsettled_rows": 0}
    preprocessing = cattrs.structure(stored, Preprocessing)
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
    plan = WatchPlan("", deployment, weights, covariance, watched, old["patience"], BAND_LEVEL)
    model = LinearMixture(predictor, predictor, None, deployment, covariance)
    watch = Watch(plan, {1: model, steps: model}, WatchState.fresh(plan))
    carry_on(old, watch)
    return watch


def _plain(stored: Any) -> Any:
    return {name: _plain(each) for name, each in vars(stored).items()} if isinstance(stored, _Stored) else stored


def _past_gains(old: Json) -> np.ndarray:
    """(lag from 1, output, channel)."""
    gains = old["_past_gains" if "_past_gains" in old else "_memory"]
    return gains.reshape(len(gains), -1, len(old["_offsets"])).transpose(1, 0, 2)[::-1]


def from_format_1(plan: WatchPlan, old: Json, kept: Json, alarms: list[Alarm], tracker: Tracker) -> WatchState:
    """`old` has its arrays made already, and `kept` are the fields that have not changed."""
    state = replace(WatchState.fresh(plan), **kept, alarms=alarms, checked=old["rows"])
    inputs = len(plan.deployment.preprocessing.inputs)
    state.readings.last[inputs:] = old["last_outputs"].tolist()
    state.readings.still[inputs:] = old["still"].tolist()
    state.readings.absent = old["absent"].tolist()
    if state.next_step is not None and state.rows:
        state.ledger.runs = [[min(state.next_step - state.rows, 0), state.next_step]]
    own = {name: old[name] for name in ("window", "doubts", "errors")} | {"seen": np.array(old["since_start"])}
    for steps in {1, *(each.steps for each in plan.watched)}:
        # One tracker had all the horizons.
        is_kept = tracker.steps == steps if steps > 1 else np.isin(tracker.steps, LinearMixture.TRACKED)
        columns = {name: getattr(tracker, name)[is_kept] for name in ("steps", "least", "log_q", "size")}
        ages = tracker.rows - 1 - np.arange(columns["steps"].max(initial=1))
        issued = np.empty((len(ages), *columns["size"].shape))
        issued[ages % len(ages)] = tracker.issued[ages % len(tracker.issued)][:, is_kept]
        state.positions[steps] = Position(own, replace(tracker, **columns, issued=issued), old["since_start"])
    return state
