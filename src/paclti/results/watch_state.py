"""What a monitor is made of, what it remembers, and their file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import cattrs
import numpy as np

from paclti.core.predictors import Predictors
from paclti.data.time.clock import Clock, Times
from paclti.errors import InputError
from paclti.kinds import Json
from paclti.results.alarm import Alarm
from paclti.results.bands import Tracker
from paclti.results.deployment import Deployment
from paclti.systems.filters import Filter

STATE_FORMAT = 1


@dataclass(frozen=True)
class Alert:
    """Why and where an alarm came. `time` is the row's, as text, if rows have times."""

    row: int
    time: str | None
    reason: str


@dataclass(frozen=True)
class Watched:
    """One certified horizon."""

    steps: int
    bound: float
    stretch_rows: int
    washout: int


@dataclass(frozen=True, eq=False)
class WatchPlan:
    """All that a monitor needs of its certificate, so that a state file serves without it."""

    certificate: str  # the digest of its draws
    deployment: Deployment
    weights: np.ndarray
    error_covariance: np.ndarray
    watched: list[Watched]
    patience: float
    level: float


@dataclass(eq=False)
class WatchState:
    window: np.ndarray  # the last rows, centred, with guesses for what was missing
    doubts: np.ndarray  # at most the sd of each of those guesses' errors
    errors: np.ndarray  # the last one-step errors, the newest first
    alarms: list[Alarm]  # for each watched horizon
    tracker: Tracker
    last_outputs: np.ndarray
    still: np.ndarray  # for each output, its equal readings in a row
    absent: np.ndarray  # for each channel, the rows since it was last read
    next_step: int | None = None  # on the clock; None until a row is placed
    goes_by_times: bool = True  # False if the user has stated the start
    last_time: Times | None = None
    clock: Clock | None = None  # of the rows, where the certificate has none for them
    since_start: int = 0
    rows: int = 0
    alert: Alert | None = None
    file: str = ""  # the SHA-256 of the certificate's file, where a command last saw it


def _array_to_json(array: np.ndarray) -> Json:
    return {"dtype": array.dtype.kind, "shape": array.shape, "values": array.ravel().tolist()}


def _array_from_json(stored: Json, kind: type) -> np.ndarray:
    return np.array(stored["values"], {"f": float, "i": int}[stored["dtype"]]).reshape(stored["shape"])


_converter = cattrs.Converter(detailed_validation=False)
_converter.register_unstructure_hook(np.ndarray, _array_to_json)
_converter.register_structure_hook(np.ndarray, _array_from_json)
_converter.register_unstructure_hook(Times, lambda times: times._asdict() | {"values": times.values[:].tolist()})
_converter.register_structure_hook(Times, lambda stored, _: Times(**stored | {"values": np.array(stored["values"])}))


def state_text(plan: WatchPlan, predictors: Mapping[int, Predictors], state: WatchState) -> str:
    """Linear predictors are part of it. A model of the user's own is code, and is not."""
    filters = {steps: _converter.unstructure(each) for steps, each in predictors.items() if isinstance(each, Filter)}
    parts = {"plan": _converter.unstructure(plan), "filters": filters, "state": _converter.unstructure(state)}
    return json.dumps({"paclti_monitor": STATE_FORMAT, **parts})


def read_state(text: str | bytes, label: str) -> tuple[WatchPlan, dict[int, Predictors], WatchState]:
    try:
        stored = json.loads(text)
        if (version := stored["paclti_monitor"]) > STATE_FORMAT:
            raise InputError(
                f"{label} has format {version}, and this paclti reads formats up to {STATE_FORMAT}. Upgrade paclti."
            )
        filters = {int(steps): _converter.structure(each, Filter) for steps, each in stored["filters"].items()}
        return (
            _converter.structure(stored["plan"], WatchPlan),
            dict(filters),
            _converter.structure(stored["state"], WatchState),
        )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{label} is not a monitor's state, or it is damaged. Give a file that `save` or --state wrote, or a new "
            "name to start afresh."
        ) from error
