"""Predictions, forecasts and free runs of one predictor, with bands from the draws around it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paclti import values
from paclti.data.split.preprocessing import Preprocessing, Signals
from paclti.data.tables import arrays
from paclti.data.tables.dataset import Dataset
from paclti.data.tables.panels import panel_rows
from paclti.data.time.labels import continued
from paclti.errors import InputError
from paclti.kinds import UserData
from paclti.results.findings import Deployment
from paclti.results.new_data import Matcher
from paclti.results.trace import Trace
from paclti.systems import forecast
from paclti.systems.baseline import Baseline
from paclti.systems.horizon import carried_forward, errors_ahead, mean_prediction
from paclti.systems.lti import (
    StateSpace,
    apply_response,
    apply_responses,
    delayed,
    full_response,
    mean_response,
    shortened,
)
from paclti.systems.predictor import complement, error_filter

BAND_LEVEL = 0.9
_MOST_STEPS = 10**5


class Prediction(NamedTuple):
    """A prediction with a posterior predictive interval, which is Gaussian and not certified.

    Examples
    --------
    >>> mean, lower, upper = cert.simulate(x)
    """

    mean: UserData
    lower: UserData
    upper: UserData


class Errors(NamedTuple):
    values: np.ndarray  # (row, output)
    rows: np.ndarray  # counted through all experiments
    since_start: np.ndarray


@dataclass(frozen=True)
class Forecaster:
    """One predictor, given by its response `head` to z less offsets and trend, and draws that show its spread."""

    head: np.ndarray
    draws: StateSpace
    error_covariance: np.ndarray
    deployment: Deployment
    horizons: tuple[int, ...]  # at these, the prediction is the mean of the draws' own
    _horizon_heads: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def preprocessing(self) -> Preprocessing:
        return self.deployment.preprocessing

    @property
    def matcher(self) -> Matcher:
        return Matcher(self.preprocessing)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.preprocessing.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.preprocessing.outputs

    @property
    def offsets(self) -> np.ndarray:
        return np.array(self.preprocessing.offsets)

    @property
    def delays(self) -> np.ndarray:
        return np.array(self.preprocessing.delays)

    def predict(self, y: UserData, x: UserData, steps: int, start: int | None) -> UserData:
        steps = values.whole("steps", steps, 1, _MOST_STEPS)
        return self._by_segment(y, x, start, 1, lambda signals: [self.ahead(signals, steps)])[0]

    def interval(self, y: UserData, x: UserData, steps: int, level: float, start: int | None) -> Prediction:
        steps = values.whole("steps", steps, 1, _MOST_STEPS)
        width = _width(level)
        noise = self._noise_variance(steps)[-1]

        def banded(signals: Signals) -> list[np.ndarray]:
            variance = noise + self._spread(signals.z, steps) + self._start_up(0, len(signals.z), steps) ** 2
            return _band(self.ahead(signals, steps), variance, width)

        return Prediction(*self._by_segment(y, x, start, 3, banded))

    def forecast(
        self, y: UserData, x: UserData, future: UserData, steps: int | None, level: float, start: int | None
    ) -> Prediction:
        record, *others = self.matcher.experiments(y, x, start)
        if others or arrays.is_several(y):
            raise InputError("A forecast continues one record, but y lists several. Give the one to continue.")
        if not record.runs or record.runs[-1].stop < len(record.rows):
            raise InputError(
                "The last row of y or x is missing, so there is no state to go on from. End at a complete row."
            )
        if future is None and self.inputs:
            raise InputError(f"The future inputs are missing. Give {', '.join(self.inputs)} for every step ahead.")
        if future is None:
            ahead, labels, later = self.matcher.following(record, values.whole("steps", steps, 1, _MOST_STEPS))
        else:
            ahead, labels, later = self.matcher.future(future, start, after=record)
        if steps not in (None, len(ahead)):
            raise InputError(f"The future inputs must have one complete row for every step ahead, that is {steps}.")
        if labels is None and arrays.is_pandas(record.y):
            labels = continued(record.y.index, len(ahead), self.matcher.clock)
        last = record.runs[-1]
        first = max(last.start, last.stop - len(self.head))
        step = np.append(record.steps[first:], later)
        signals = self.preprocessing.signals(np.vstack([record.rows[first:], self._without_outputs(ahead)]), step)
        bands = self.run_on(
            signals, last.stop - first, level, self._start_up(last.stop - last.start, len(ahead), len(ahead))
        )
        return Prediction(*(self.matcher.like(record.y, band, labels) for band in bands))

    def simulate(self, x: UserData, level: float, initial: UserData, start: int | None) -> Prediction:
        if not self.inputs:
            raise InputError("A free simulation is driven by inputs, and this predictor has none. Use forecast.")
        if isinstance(initial, tuple) and len(initial) == 2:
            return self.forecast(*initial, x, None, level, start)
        values.choice("initial, unless it is a pair (y, x) of measured rows,", initial, ("offsets", "steady"))
        ahead, labels, step = self.matcher.future(x, start)
        baseline = self.preprocessing.baseline(step, len(ahead))
        z = self._without_outputs(ahead - baseline[:, : len(self.inputs)])
        past = np.tile(self._steady(z[0]), (len(self.head), 1)) if initial == "steady" else z[:0]
        signals = Signals(
            np.vstack([past, z]),
            np.vstack([self._outputs(past), self._outputs(baseline)]),
            np.zeros(len(past) + len(z), bool),
        )
        bands = self.run_on(signals, len(past), level)
        if labels is None:
            is_one_series = np.ndim(x) == 1 and len(self.outputs) == 1
            return Prediction(*(band[:, 0] if is_one_series else band for band in bands))
        return Prediction(*(pd.DataFrame(band, labels, list(self.outputs)) for band in bands))

    def errors(self, y: UserData, x: UserData, washout: int | str, start: int | None, steps: int = 1) -> Errors:
        """Wherever there is an output after each segment's washout."""
        found = [Errors(np.zeros((0, len(self.outputs))), np.zeros(0, int), np.zeros(0, int))]
        before = 0
        for given in self.matcher.experiments(y, x, start):
            for each in given.runs:
                signals = self.preprocessing.signals(given.rows[each.start : each.stop], each.step)
                kept = np.flatnonzero(signals.is_measured)
                kept = kept[kept >= self.preprocessing.first_scored(len(signals.z), washout)]
                errors = signals.restored(signals.outputs) - self.ahead(signals, steps)
                found.append(Errors(errors[kept], before + each.start + kept, kept))
            before += len(given.rows)
        return Errors(*map(np.concatenate, zip(*found, strict=True)))

    def as_baseline(self, other: Dataset | Preprocessing) -> Baseline:
        """This predictor for another record: with that record's order of channels, and counted from its first row."""
        inputs, outputs = self.matcher.channels_of(other)
        channels = [*inputs, *(len(inputs) + each for each in outputs)]
        trend = self.preprocessing.trend.moved(self.matcher.first_step(other), channels)
        return Baseline(shortened(self.head)[:, outputs][:, :, channels], self.offsets[channels], trend)

    def certified_head(self, steps: int) -> np.ndarray:
        """The response of the prediction `steps` ahead that the certificate bounds."""
        if steps != 1 and steps not in self.horizons:
            raise InputError(
                f"The error {steps!r} steps ahead is not certified, so there is no bound to hold it against. Give "
                f"steps={' or '.join(map(str, sorted({1, *self.horizons})))}, or certify with horizons=[{steps}]."
            )
        if steps > 1 and steps not in self._horizon_heads:
            self._horizon_heads[steps] = delayed(mean_prediction(self.draws, steps), self.delays)
        return self._horizon_heads.get(steps, self.head)

    def ahead(self, signals: Signals, steps: int) -> np.ndarray:
        if steps == 1 or steps in self.horizons:
            return signals.restored(apply_response(self.certified_head(steps), signals.z))
        one_step = apply_response(self.head, signals.z)
        carried = carried_forward(complement(self.head), steps)
        return signals.restored(forecast.further_ahead(one_step, signals.outputs, carried))

    def run_on(
        self, signals: Signals, observed: int, level: float, unknown: np.ndarray | float = 0.0
    ) -> list[np.ndarray]:
        """The outputs after the first `observed` rows, from the inputs alone, and their band.

        `unknown` is the sd of any further error.
        """
        z = signals.z
        width = _width(level)
        # The plant that a stable predictor implies may itself be unstable, and then overflows.
        with np.errstate(over="ignore", invalid="ignore"):
            paths = forecast.free_runs(self._affordable(len(z)), forecast.delay_inputs(z, self.delays), observed)
            variance = self._noise_variance(len(z) - observed) + paths.var(axis=0) + np.square(unknown)
            mean = signals.restored(forecast.run_on(self.head[None], z, observed)[0])
            return _band(mean, np.nan_to_num(variance, nan=np.inf, posinf=np.inf), width)

    def _start_up(self, first: int, rows: int, steps: int) -> np.ndarray:
        """(row, output): at most the sd that the unknown past before a start adds, from `first` rows after it on.

        A prediction `steps` ahead carries that many one-step errors forward.
        """
        one_step = np.array(self.deployment.start_up[first : first + rows]).reshape(-1, len(self.outputs))
        if not len(one_step):
            return np.zeros((rows, len(self.outputs)))
        carried = np.abs(carried_forward(complement(self.head), min(steps, rows)))
        return apply_response(carried, np.pad(one_step, ((0, rows - len(one_step)), (0, 0))))

    def _spread(self, z: np.ndarray, steps: int) -> np.ndarray:
        """The variance of the draws' predictions. One draw at a time, so that it takes no more memory than `z`."""
        responses = error_filter(full_response(self._affordable(len(z))))
        heads = delayed(errors_ahead(responses, min(steps, len(z))).head, self.delays)
        total = np.zeros((len(z), len(self.outputs)))
        for deviation in heads - heads.mean(axis=0):
            total += apply_responses(deviation[None], z)[0] ** 2
        return total / len(heads)

    def _outputs(self, z: np.ndarray) -> np.ndarray:
        return z[..., len(self.inputs) :]

    def _without_outputs(self, x: np.ndarray) -> np.ndarray:
        return np.pad(x, ((0, 0), (0, len(self.outputs))))

    def _steady(self, row: np.ndarray) -> np.ndarray:
        """The row of z that stays as it is, with this row's inputs."""
        total = complement(self.head).sum(axis=0)
        inputs = len(self.inputs)
        if self.preprocessing.trend.difference or np.linalg.matrix_rank(total[:, inputs:], tol=1e-12) < len(total):
            raise InputError("This plant integrates, so it has no steady state. Give initial=(y, x), of measured rows.")
        return np.append(row[:inputs], -np.linalg.solve(total[:, inputs:], total[:, :inputs] @ row[:inputs]))

    def _noise_variance(self, steps: int) -> np.ndarray:
        """(step, output): the model's own, widened as far as the record's errors exceeded it."""
        own = forecast.noise_variance(carried_forward(complement(self.head), steps), self.error_covariance)
        widening = self.deployment.widening
        ahead = np.log(np.arange(1, steps + 1))
        return own * np.transpose(
            [np.interp(ahead, np.log(widening.steps), each) for each in zip(*widening.factors, strict=True)]
        )

    def _affordable(self, rows: int) -> StateSpace:
        work = rows * max(len(self.outputs), self.draws.B[0].size / 10)
        count = int(np.clip(2e7 / work, 20, 200))
        return self.draws.take(slice(None, None, max(1, len(self.draws.A) // count)))

    def _by_segment(
        self, y: UserData, x: UserData, start: int | None, count: int, compute: Callable[[Signals], list[np.ndarray]]
    ) -> list[Any]:
        """`count` results shaped like y. The predictor restarts after a gap, whose rows get NaN."""
        results = []
        for given in self.matcher.experiments(y, x, start):
            filled = np.full((count, len(given.rows), len(self.outputs)), np.nan)
            for each in given.runs:
                filled[:, each.start : each.stop] = compute(
                    self.preprocessing.signals(given.rows[each.start : each.stop], each.step)
                )
            labels = given.y.index if arrays.is_pandas(given.y) else None
            results.append([self.matcher.like(given.y, each, labels) for each in filled])
        if arrays.is_pandas(y) and (units := panel_rows(y)):
            order = np.argsort(np.concatenate(units))
            return [pd.concat(each).iloc[order].set_axis(y.index) for each in zip(*results, strict=True)]
        is_several = arrays.is_several(y) or len(results) > 1
        return [list(each) for each in zip(*results, strict=True)] if is_several else results[0]


def forecaster_of(trace: Trace) -> Forecaster:
    """For the averaged predictor."""
    findings = trace.findings
    draws = trace.predictors("posterior")
    described = findings.description
    deployment = findings.deployment
    return Forecaster(
        head=delayed(mean_response(draws), described.delays),
        draws=draws,
        error_covariance=np.array(findings.error_covariance),
        deployment=deployment,
        horizons=tuple(described.settings.horizons or ()),
    )


def _width(level: float) -> float:
    return NormalDist().inv_cdf(0.5 + values.share("level", level, 0.9) / 2)


def _band(mean: np.ndarray, variance: np.ndarray, width: float) -> list[np.ndarray]:
    return [mean, mean - width * np.sqrt(variance), mean + width * np.sqrt(variance)]
