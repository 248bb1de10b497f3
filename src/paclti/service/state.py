"""What a monitor is made of, what it remembers, its file, and its report on some rows."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import cattrs
import numpy as np
import pandas as pd

from paclti.certificate.alarm import Alarm
from paclti.certificate.bands import Tracker
from paclti.certificate.deployment import Deployment
from paclti.common import registry
from paclti.common.errors import InputError
from paclti.common.kinds import Axes, Json
from paclti.common.rounding import number, percent, upward
from paclti.core.predictors import Predictors
from paclti.data.clock import Clock, Times
from paclti.linear.filters import Filter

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


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What `Monitor.run` found. It is true while an alarm stands.

    Attributes
    ----------
    rows_new, rows_skipped, rows_scored
        Rows that had been seen before, by their time, are skipped.
    loss, band_coverage
        The mean squared one-step error on the scored rows, and the share of their outputs within the band.
    alarm
        None, or its `row`, `time` and `reason`.
    by_row
        A frame with each new row's `squared_error` and `covered`, which are NaN where it was not scored, and `alarm`.

    Examples
    --------
    >>> loss = cert.monitor().run(y, x).loss
    """

    rows_skipped: int
    bound: float
    level: float
    alarm: Alert | None
    by_row: pd.DataFrame

    @property
    def rows_new(self) -> int:
        return len(self.by_row)

    @property
    def rows_scored(self) -> int:
        return int(self.by_row["squared_error"].count())

    @property
    def loss(self) -> float | None:
        return float(self.by_row["squared_error"].mean()) if self.rows_scored else None

    @property
    def band_coverage(self) -> float | None:
        return float(self.by_row["covered"].mean()) if self.rows_scored else None

    def __bool__(self) -> bool:
        return self.alarm is not None

    def to_dict(self) -> Json:
        """What `paclti watch --json` prints."""
        names = ("rows_new", "rows_skipped", "rows_scored", "loss", "bound", "band_coverage")
        figures = {name: getattr(self, name) for name in names}
        finite = {name: None if each is None or math.isinf(each) else each for name, each in figures.items()}
        return finite | {"alarm": self.alarm and asdict(self.alarm)}

    def plot(self, axes: Axes | None = None) -> Axes:
        """The errors against the bound, and the band's running coverage, with any alarm. Takes and returns two axes."""
        return registry.load("views.service:in_service")(self.by_row, self.bound, self.level, axes)

    def __repr__(self) -> str:
        lines = [f"{self.rows_new:,} new row(s), {self.rows_scored:,} scored, {self.rows_skipped:,} seen before."]
        if self.rows_scored:
            lines.append(
                f"The mean squared error is {number(self.loss)}, and its bound {upward(self.bound)}. The "
                f"{percent(self.level)} band covered {self.band_coverage:.0%}."
            )
        return "\n".join([*lines, alarm_sentence(self.alarm)])


def alarm_sentence(alert: Alert | None) -> str:
    return f"ALARM at {alert.time or f'row {alert.row:,}'}: {alert.reason}." if alert else "No alarm."
