"""Predicting new data, which come back in the shape and with the labels that they came in."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paclti import values
from paclti.data import arrays
from paclti.data.record import washout_rows
from paclti.data.segments import common_step, stretches
from paclti.errors import InputError
from paclti.systems import forecast
from paclti.systems.lti import StateSpace, apply_response, run

_MOST_STEPS = 10**5


class Prediction(NamedTuple):
    """A prediction with a posterior predictive interval, which is Gaussian and not certified."""

    mean: Any
    lower: Any
    upper: Any


@dataclass(frozen=True)
class Forecaster:
    """One predictor, given by its response `head` to z less `offsets`, and draws that show its spread."""

    head: np.ndarray
    offsets: np.ndarray
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    delays: np.ndarray
    draws: StateSpace
    error_covariance: np.ndarray
    sample_time: float | None

    def predict(self, y: Any, x: Any, steps: int) -> Any:
        psi = self._psi(steps)
        return self._by_segment(y, x, 1, lambda z: [self._ahead(z, psi)])[0]

    def interval(self, y: Any, x: Any, steps: int, level: float) -> Prediction:
        psi, width = self._psi(steps), _width(level)
        noise = forecast.noise_variance(psi, self.error_covariance)[-1]

        def banded(z: np.ndarray) -> list[np.ndarray]:
            draws = self._affordable(len(z))
            pairs = zip(
                run(draws, forecast.delay_inputs(z, self.delays)), forecast.noise_response(draws, steps), strict=True
            )
            spread = np.var([forecast.further_ahead(one, self._outputs(z), own) for one, own in pairs], axis=0)
            return _band(self._ahead(z, psi), noise + spread, width)

        return Prediction(*self._by_segment(y, x, 3, banded))

    def forecast(self, y: Any, x: Any, future: Any, steps: int | None, level: float) -> Prediction:
        if arrays.is_several(y):
            raise InputError("A forecast continues one record, but y lists several. Give the one to continue.")
        ((rows, runs),) = self._experiments(y, x)
        if not runs or runs[-1][1] < len(rows):
            raise InputError(
                "The last row of y or x is missing, so there is no state to go on from. End at a complete row."
            )
        ahead, labels = self._future(future, steps)
        if labels is None and arrays.is_pandas(y):
            labels = _continued(y.index, len(ahead))
        bands = self._run_on(rows[runs[-1][0] :][-len(self.head) :], ahead, level)
        return Prediction(*(self._like(y, band, labels) for band in bands))

    def simulate(self, x: Any, level: float) -> Prediction:
        if not self.inputs:
            raise InputError("A free simulation is driven by inputs, and this predictor has none. Use forecast.")
        ahead, labels = self._future(x, None)
        bands = self._run_on(ahead[:0], ahead, level)
        if labels is None:
            return Prediction(*(band[:, 0] if np.ndim(x) == 1 and band.shape[1] == 1 else band for band in bands))
        return Prediction(*(pd.DataFrame(band, labels, list(self.outputs)) for band in bands))

    def errors(self, y: Any, x: Any, washout: int | str) -> np.ndarray:
        """The one-step errors after each segment's washout."""
        pieces = [np.zeros((0, len(self.outputs)))]
        for rows, runs in self._experiments(y, x):
            for start, stop in runs:
                z = rows[start:stop]
                pieces.append((self._outputs(z) - apply_response(self.head, z))[washout_rows(len(z), washout) :])
        return np.concatenate(pieces)

    def _outputs(self, z: np.ndarray) -> np.ndarray:
        return z[..., len(self.inputs) :]

    def _psi(self, steps: int) -> np.ndarray:
        return forecast.noise_response_of(self.head, values.whole("steps", steps, 1, _MOST_STEPS))

    def _ahead(self, z: np.ndarray, psi: np.ndarray) -> np.ndarray:
        return forecast.further_ahead(apply_response(self.head, z), self._outputs(z), psi) + self._outputs(self.offsets)

    def _affordable(self, rows: int) -> StateSpace:
        count = int(np.clip(2e7 / (rows * len(self.outputs)), 20, 200))
        return self.draws.take(slice(None, None, max(1, len(self.draws.A) // count)))

    def _experiments(self, y: Any, x: Any) -> list[tuple[np.ndarray, list[tuple[int, int]]]]:
        """Each experiment's rows less the offsets, and its runs of complete rows."""
        if x is None and self.inputs:
            raise InputError(f"x is missing. This predictor needs the inputs {', '.join(self.inputs)}.")
        experiments = [arrays.experiment_of(pair, self.inputs, self.outputs) for pair in arrays.paired(y, x)]
        step = common_step(experiments)
        if step and self.sample_time and experiments[0].timed and not 0.9 < step / self.sample_time < 1.1:
            raise InputError(
                f"These data have sample time {step:.4g}, but the predictor was learned at {self.sample_time:.4g}. "
                "Resample them or, if only the unit differs, pass plain arrays."
            )
        return [(each.rows[:] - self.offsets, stretches(each, step)[0]) for each in experiments]

    def _by_segment(self, y: Any, x: Any, count: int, compute: Callable[[np.ndarray], list[np.ndarray]]) -> list[Any]:
        """`count` results shaped like y. The predictor restarts after a gap, whose rows get NaN."""
        several, results = arrays.is_several(y), []
        for given, (rows, runs) in zip(y if several else [y], self._experiments(y, x), strict=True):
            filled = np.full((count, len(rows), len(self.outputs)), np.nan)
            for start, stop in runs:
                filled[:, start:stop] = compute(rows[start:stop])
            results.append(
                [self._like(given, each, given.index if arrays.is_pandas(given) else None) for each in filled]
            )
        return [list(each) for each in zip(*results, strict=True)] if several else results[0]

    def _like(self, y: Any, result: np.ndarray, labels: Any) -> Any:
        if not arrays.is_pandas(y):
            return result[:, 0] if np.ndim(y) == 1 else result
        if y.ndim == 1:
            return pd.Series(result[:, 0], labels, name=y.name)
        named = [column for column in y.columns if str(column) in self.outputs]
        if len(named) < len(self.outputs):
            return pd.DataFrame(result, labels, y.columns)
        return pd.DataFrame(result[:, [self.outputs.index(str(column)) for column in named]], labels, named)

    def _future(self, future: Any, steps: int | None) -> tuple[np.ndarray, Any]:
        """Rows of z with the future inputs filled in, and their labels."""
        if future is None and self.inputs:
            raise InputError(f"The future inputs are missing. Give {', '.join(self.inputs)} for every step ahead.")
        if future is None:
            return np.zeros((values.whole("steps", steps, 1, _MOST_STEPS), len(self.outputs))), None
        given = arrays.as_channels(future, "the future inputs")
        x = arrays.matched(given, self.inputs, "the future inputs", "u")
        if not len(x) or not np.isfinite(x).all() or steps not in (None, len(x)):
            raise InputError("The future inputs must have one complete row for every step ahead, and no missing value.")
        return np.pad(x - self.offsets[: x.shape[1]], ((0, 0), (0, len(self.outputs)))), given.labels

    def _run_on(self, past: np.ndarray, ahead: np.ndarray, level: float) -> list[np.ndarray]:
        z, width = np.vstack([past, ahead]), _width(level)
        # The plant that a stable predictor implies may itself be unstable, and then overflows.
        with np.errstate(over="ignore", invalid="ignore"):
            paths = run(self._affordable(len(z)), forecast.delay_inputs(z, self.delays), len(past))[:, len(past) :]
            noise = forecast.noise_variance(forecast.noise_response_of(self.head, len(ahead)), self.error_covariance)
            mean = forecast.run_on(self.head, z, len(past)) + self._outputs(self.offsets)
            return _band(mean, np.nan_to_num(noise + paths.var(axis=0), nan=np.inf, posinf=np.inf), width)


def _width(level: float) -> float:
    return NormalDist().inv_cdf(0.5 + values.share("level", level, 0.9) / 2)


def _band(mean: np.ndarray, variance: np.ndarray, width: float) -> list[np.ndarray]:
    return [mean, mean - width * np.sqrt(variance), mean + width * np.sqrt(variance)]


def _continued(index: Any, steps: int) -> Any:
    frequency = getattr(index, "freq", None) or getattr(index, "inferred_freq", None)
    if frequency:
        step = 1 if isinstance(index, pd.PeriodIndex) else pd.tseries.frequencies.to_offset(frequency)
    elif len(index) > 1 and getattr(index.dtype, "kind", "O") in "iufmM":
        step = (index[1:] - index[:-1]).sort_values()[(len(index) - 1) // 2]
    else:
        return pd.RangeIndex(len(index), len(index) + steps)
    return pd.Index([index[-1] + ahead * step for ahead in range(1, steps + 1)], name=index.name)
