"""A monitor's state as strict JSON. Linear predictors are part of it. Any other model is code, and is not."""

import base64
import json
import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cattrs
import numpy as np

from paclti.certificate.alarm import Alarm
from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.common.output import FilePath
from paclti.core.mixture import ByPaths, Mixture, WithOwnNoise
from paclti.core.predictors import Average, State
from paclti.data.clock import Clock, Times
from paclti.linear.filters import Filter, Systems
from paclti.linear.lti import StateSpace
from paclti.linear.mixture import LinearMixture
from paclti.service.bands import Tracker
from paclti.service.plan import WatchPlan
from paclti.service.service import Service
from paclti.service.stream import Rows
from paclti.service.watch import Alert, Watch, WatchState
from paclti.storage import old_monitors

STATE_FORMAT = 2
_PICKLE = b"\x80"
_DTYPES = {"f": "<f8", "i": "<i8", "b": "?"}


def _array_to_json(array: np.ndarray) -> Json:
    """As compressed bytes, which hold NaN too.

    What is the same along an axis, as draws' matrices may be, is kept once.
    """
    kind = array.dtype.kind.replace("u", "i")
    kept = array[tuple(slice(1) if not stride else slice(None) for stride in array.strides)]
    content = zlib.compress(np.asarray(kept, _DTYPES[kind]).tobytes(), 1)
    return {"dtype": kind, "shape": array.shape, "kept": np.shape(kept), "zlib": base64.b64encode(content).decode()}


def _array_from_json(stored: Json, kind: type = np.ndarray) -> np.ndarray:
    dtype = np.dtype(_DTYPES[stored["dtype"]])
    if "values" in stored:  # format 1
        return np.array(stored["values"], dtype).reshape(stored["shape"])
    content = zlib.decompressobj().decompress(
        base64.b64decode(stored["zlib"]), 1 + dtype.itemsize * math.prod(stored["kept"])
    )
    kept = np.frombuffer(content, dtype).reshape(stored["kept"]).copy()
    return kept if list(kept.shape) == list(stored["shape"]) else np.broadcast_to(kept, stored["shape"])


_converter = cattrs.Converter(detailed_validation=False)
_converter.register_unstructure_hook(float, lambda value: float(value) if math.isfinite(value) else str(value))
_converter.register_unstructure_hook(np.ndarray, _array_to_json)
_converter.register_structure_hook(np.ndarray, _array_from_json)
_converter.register_unstructure_hook(Times, lambda times: times._asdict() | {"values": times.values[:].tolist()})
_converter.register_structure_hook(Times, lambda stored, _: Times(**stored | {"values": np.array(stored["values"])}))
for _arrays in (Rows, StateSpace):
    _converter.register_unstructure_hook(_arrays, lambda arrays: list(map(_array_to_json, arrays)))
    _converter.register_structure_hook(_arrays, lambda stored, kind: kind(*map(_array_from_json, stored)))
_converter.register_unstructure_hook_func(
    lambda kind: kind == State,
    lambda state: {name: _array_to_json(each) for name, each in state.items() if isinstance(each, np.ndarray)},
)
_converter.register_structure_hook_func(
    lambda kind: kind == State, lambda stored, _: {name: _array_from_json(each) for name, each in stored.items()}
)


class Saved(NamedTuple):
    plan: WatchPlan
    models: dict[int, Mixture]  # none unless they are linear
    state: WatchState


def _linear_models(watch: Watch) -> dict[int, LinearMixture]:
    models = {steps: each.model for steps, each in watch.streams.items()}
    parts = {steps: each.linear_part if isinstance(each, WithOwnNoise) else each for steps, each in models.items()}
    return {steps: each for steps, each in parts.items() if isinstance(each, LinearMixture)}


def code_of(watch: Watch) -> dict[int, Mixture]:
    """The models that its text leaves out."""
    return {} if _linear_models(watch) else {steps: each.model for steps, each in watch.streams.items()}


def state_text(watch: Watch) -> str:
    models = _linear_models(watch)
    parts = {
        "plan": watch.plan,
        "state": watch.settled_state(),
        "filters": {steps: each.own for steps, each in models.items()},
        "draws": models[1].draws if models else None,
    }
    stored = {name: _converter.unstructure(each) for name, each in parts.items()}
    return json.dumps({"paclti_monitor": STATE_FORMAT, **stored}, allow_nan=False)


def read_state(text: str | bytes, label: str) -> Saved:
    try:
        stored = json.loads(text)
        if (version := stored["paclti_monitor"]) > STATE_FORMAT:
            raise InputError(
                f"{label} has format {version}, and this paclti reads formats up to {STATE_FORMAT}. Upgrade paclti."
            )
        plan = _converter.structure(stored["plan"], WatchPlan)
        filters = {int(steps): _converter.structure(each, Filter) for steps, each in stored["filters"].items()}
        draws = _converter.structure(stored["draws"], Systems) if stored.get("draws") else None
        models: dict[int, Mixture] = {
            steps: LinearMixture(filters[1], each, draws, plan.deployment, plan.error_covariance)
            for steps, each in filters.items()
        }
        state = (
            _converter.structure(stored["state"], WatchState) if version > 1 else _from_format_1(plan, stored["state"])
        )
        return Saved(plan, models, state)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, zlib.error) as error:
        raise InputError(
            f"{label} is not a monitor's state, or it is damaged. Give a file that `save` or --state wrote, or a new "
            "name to start afresh."
        ) from error


def _from_format_1(plan: WatchPlan, old: Json) -> WatchState:
    kinds: Json = {"last_time": Times, "clock": Clock, "alert": Alert}
    kept = {name: old[name] for name in ("next_step", "goes_by_times", "rows")}
    kept |= {name: old[name] and _converter.structure(old[name], kind) for name, kind in kinds.items()}
    arrays = {name: _array_from_json(each) for name, each in old.items() if isinstance(each, dict) and "shape" in each}
    alarms, tracker = _converter.structure(old["alarms"], list[Alarm]), _converter.structure(old["tracker"], Tracker)
    return old_monitors.from_format_1(plan, old | arrays, kept, alarms, tracker)


def unpickled(text: str, code: Mapping[int, Any]) -> Watch:
    """With format 1 came the averaged predictor, and not yet a `Mixture`."""
    plan, models, state = read_state(text, "The pickle")
    for steps, each in code.items():
        draws = each.draws if isinstance(each, Average) else each
        models[steps] = each if isinstance(each, Mixture) else ByPaths(draws, plan.deployment, plan.error_covariance)
    return Watch(plan, models, state)


def resumed(path: FilePath, model: Service, digest: str, fresh: Callable[[int, float], Watch]) -> Watch:
    """`fresh` gives the certificate's monitor for a horizon and a patience."""
    content = _content(path)
    another = InputError(
        f"{path} is the state of another certificate's monitor. Give that certificate, or start afresh with another "
        "file."
    )
    if isinstance(content, dict):
        if (steps := content.get("steps", 1)) not in (1, *model.horizons):
            raise another
        if not old_monitors.is_of(content, watch := fresh(steps, content["patience"])):
            raise another
        old_monitors.carry_on(content, watch)
        return watch
    plan, _, state = read_state(content, str(path))
    if plan.certificate != digest:
        raise another
    return Watch(plan, model.mixtures(each.steps for each in plan.watched), state)


def loaded(path: FilePath) -> Watch:
    if isinstance(content := _content(path), dict):
        return old_monitors.alone(content)
    plan, models, state = read_state(content, str(path))
    if not models:
        raise InputError(f"{path} watches a model that is not linear, and holds no code. Use cert.monitor(state=).")
    return Watch(plan, models, state)


def _content(path: FilePath) -> str | bytes | Json:
    """A state's text, or the attributes of a monitor that was pickled before there was one."""
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. To start afresh, leave state out.") from None
    if content[:1] != _PICKLE:
        return content
    old = old_monitors.attributes(content, str(path))
    return old["state"][0] if "state" in old else old
