"""One or two lags and a dead time from each input, fitted to the rows themselves, with autoregressive noise.

A long predictor follows any plant, and pays for that in the precision of its gain. Where this small model explains the
rows as well, it gives the figures that a loop is tuned from much more closely.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import chdtrc

from paclti.assumptions import LARGE_FACTOR, LEVEL, clear
from paclti.data.split.record import Record
from paclti.data.statistics.regression import with_lags
from paclti.settings import LONGEST_DELAY
from paclti.systems.first_order import FASTEST_LAG

_MOST_ROWS = 20_000
_MOST_SEGMENTS = 8
_FEWEST_ROWS = 50  # for each input
_NOISE_LAGS = 12
_AS_GOOD = 1.05  # times the posterior's one-step error
_HOPELESS = 1.5  # likewise, after the first fit


@dataclass(frozen=True)
class ProcessModel:
    """For one output. Each input has a gain in the user's units, a dead time, and the logs of its time constants."""

    parameters: list[list[float]]  # [input][parameter], with times in rows
    spread: list[list[float]]  # a square root of their covariance, in the same order

    def draws(self, count: int) -> np.ndarray:
        """(draw, input, parameter), in mirrored pairs, so that their mean is the estimate."""
        noise = np.random.default_rng(0).standard_normal((count // 2, len(self.spread))) @ np.transpose(self.spread)
        return self.parameters + np.vstack([noise, -noise]).reshape(-1, *np.shape(self.parameters))

    def settles_within(self, channel: int, rows: float) -> bool:
        """Whether this input has a clear effect, with time constants that are clearly below so many rows."""
        gain, _, *log_lags = self.parameters[channel]
        gain_error, _, *lag_errors = np.linalg.norm(self.spread, axis=1).reshape(np.shape(self.parameters))[channel]
        longest = max(np.add(log_lags, clear() * np.array(lag_errors)))
        return bool(abs(gain) > clear(LONGEST_DELAY) * gain_error and longest < math.log(rows))


class _Stretch(NamedTuple):
    inputs: np.ndarray
    rows: np.ndarray  # those with a measured output
    output: np.ndarray  # at those rows


def _lagged(signal: np.ndarray, dead_time: float, log_lags: np.ndarray) -> np.ndarray:
    """The response of unit gain to a signal that is held between rows, and stood at its first value before."""
    whole, part = divmod(dead_time, 1)
    late = np.concatenate([np.full(int(whole), signal[0]), signal])[: len(signal)] - signal[0]

    def through(lag: float) -> np.ndarray:
        pole = math.exp(-1 / lag)
        within = math.exp(-(1 - part) / lag)
        return lag * scipy.signal.lfilter([0, 1 - within, within - pole], [1, -pole], late)

    first, *second = np.exp(log_lags)
    if not second:
        return signal[0] + through(first) / first
    other = second[0] if abs(second[0] / first - 1) > 1e-4 else first * (1 - 1e-4)
    return signal[0] + (through(first) - through(other)) / (first - other)


class _Fit:
    """`shapes` holds a dead time and log time constants for each input. All that is linear is solved for exactly."""

    def __init__(self, stretches: list[_Stretch]) -> None:
        self._stretches = stretches
        self.whitening = np.ones(1)
        self.length = max(len(each.inputs) for each in stretches)
        self.longest_delay = min(self.length // 4, LONGEST_DELAY)

    def tables(self, shapes: np.ndarray) -> list[np.ndarray]:
        """For each stretch: each input's response, a constant, what is left of the state at each start, the output."""
        found = []
        for number, (inputs, rows, output) in enumerate(self._stretches):
            responses = [
                _lagged(signal, shape[0], shape[1:])[rows] for signal, shape in zip(inputs.T, shapes, strict=True)
            ]
            fading = np.zeros((len(rows), len(self._stretches), len(shapes)))
            fading[:, number] = np.exp(-(rows - rows[0])[:, None] / np.exp(shapes[:, 1:].max(axis=1)))
            found.append(np.column_stack([*responses, np.ones(len(rows)), fading.reshape(len(rows), -1), output]))
        return found

    def whitened(self, shapes: np.ndarray) -> np.ndarray:
        lags = len(self.whitening) - 1
        return np.vstack(
            [scipy.signal.lfilter(self.whitening, [1], each, axis=0)[lags:] for each in self.tables(shapes)]
        )

    def solved(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The linear coefficients, the gains first, and the whitened errors."""
        table = self.whitened(shapes)
        products = table.T @ table
        linear = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-12)[0]
        return linear, table @ np.append(-linear, 1)

    def refined(self, shapes: np.ndarray) -> np.ndarray:
        lowest = np.resize([0, *[math.log(FASTEST_LAG)] * (shapes.shape[1] - 1)], shapes.size)
        highest = np.resize([self.longest_delay + 1, *[math.log(2 * self.length)] * (shapes.shape[1] - 1)], shapes.size)
        found = scipy.optimize.least_squares(
            lambda flat: self.solved(flat.reshape(shapes.shape))[1],
            np.clip(shapes.ravel(), lowest + 0.01, highest - 0.01),
            bounds=(lowest, highest),
            x_scale="jac",
            ftol=1e-6,
            max_nfev=25,
        )
        return found.x.reshape(shapes.shape)

    def learn_noise(self, shapes: np.ndarray) -> None:
        weights = np.append(-self.solved(shapes)[0], 1)
        lags = min(_NOISE_LAGS, min(len(each.rows) for each in self._stretches) // 10)
        past = np.vstack([with_lags((each @ weights)[:, None], lags) for each in self.tables(shapes)])
        self.whitening = np.append(1, -np.linalg.lstsq(past[:, 1:], past[:, 0], rcond=1e-12)[0])

    def searched(self) -> np.ndarray:
        """A rough first-order shape for each input in turn, over every dead time, on the longest stretch."""
        inputs, rows, output = self._stretches[0]
        shapes = np.zeros((inputs.shape[1], 2))
        parts = np.zeros((inputs.shape[1], len(rows)))
        log_lags = np.arange(0, math.log(self.length / 4), 0.5)
        is_measured = np.bincount(rows, minlength=len(inputs)).astype(float)

        def at_each_delay(series: np.ndarray, responses: np.ndarray) -> np.ndarray:
            sums = scipy.signal.fftconvolve(series[None], responses[:, ::-1], axes=1)
            return sums[:, len(inputs) - 1 : len(inputs) + self.longest_delay]

        for channel in list(range(inputs.shape[1])) * min(3, inputs.shape[1]):
            signal = inputs[:, channel]
            rest = output - parts.sum(axis=0) + parts[channel]
            responses = np.array([_lagged(signal, 0, each[None]) - signal[0] for each in log_lags])
            energy = at_each_delay(is_measured, responses**2) - at_each_delay(is_measured, responses) ** 2 / len(rows)
            products = at_each_delay(np.bincount(rows, rest - rest.mean(), len(inputs)), responses)
            gains = products / energy.clip(1e-9 * energy.max() + 1e-300)
            best = np.unravel_index(np.argmax(gains * products), gains.shape)
            shapes[channel] = best[1], log_lags[best[0]]
            parts[channel] = gains[best] * _lagged(signal, float(best[1]), shapes[channel, 1:])[rows]
        return shapes

    def spread(self, shapes: np.ndarray) -> np.ndarray:
        """A root of the covariance of (gain, shape) for each input, by Laplace's approximation."""
        linear, errors = self.solved(shapes)
        table = self.whitened(shapes)
        weights = np.append(linear, -1)
        steps = 1e-5 * np.eye(shapes.size).reshape(-1, *shapes.shape)
        by_shape = [(self.whitened(shapes + step) - table) @ weights / 1e-5 for step in steps]
        slopes = np.column_stack([*by_shape, table[:, :-1]])
        sizes = np.linalg.norm(slopes, axis=0).clip(1e-300)
        information = (slopes / sizes).T @ (slopes / sizes) + 1e-12 * np.eye(len(sizes))
        noise = (errors @ errors) / (len(errors) - len(sizes) - len(self.whitening))
        covariance = noise * np.linalg.inv(information)
        if shapes.shape[1] > 2:
            # A second lag that is next to nothing, or equal to the first, hardly changes the response. Its variance
            # then comes out huge, and its draws absurd, so it is held at its estimate.
            shorter = 3 * np.arange(len(shapes)) + 1 + shapes[:, 1:].argmin(axis=1)
            held = shorter[LARGE_FACTOR * np.sqrt(covariance[shorter, shorter]) > sizes[shorter]]
            free = np.ix_(*[np.setdiff1d(np.arange(len(sizes)), held)] * 2)
            covariance = np.zeros_like(covariance)
            covariance[free] = noise * np.linalg.inv(information[free])
        kept = np.column_stack(
            [shapes.size + np.arange(len(shapes)), np.arange(shapes.size).reshape(shapes.shape)]
        ).ravel()
        values, axes = np.linalg.eigh(covariance[np.ix_(kept, kept)])
        return axes * np.sqrt(values.clip(0)) / sizes[kept, None].clip(1e-100)


def _stretches(record: Record, output: int, skipped: int) -> list[_Stretch]:
    """The longest, without their first rows, which an unknown earlier input still reaches."""
    dataset = record.dataset
    found = []
    room = _MOST_ROWS
    for segment in sorted(range(len(dataset.segments)), key=lambda each: -len(dataset.segments[each]))[:_MOST_SEGMENTS]:
        z = record.undelayed().window(segment, 0, min(len(dataset.segments[segment]), room))
        rows = np.arange(len(z)) if dataset.measured is None else dataset.measured[segment]
        rows = rows[(rows >= skipped) & (rows < len(z))]
        if len(rows) >= _FEWEST_ROWS:
            found.append(_Stretch(z[:, : record.n_inputs], rows, z[rows, record.n_inputs + output]))
            room -= len(z)
    return found


def is_determined(gains: np.ndarray, errors: np.ndarray, full_gains: np.ndarray) -> np.ndarray:
    """Whether each gain is clearly not 0, or else small beside the `full_gains` that would explain its output."""
    return errors < np.maximum(np.abs(gains) / clear(), full_gains / LARGE_FACTOR)


def fit_process_model(record: Record, output: int, rival_error: float) -> ProcessModel | None:
    """None unless its one-step mean squared error is about as low as `rival_error`, which is in the user's units."""
    inputs = record.n_inputs
    scale = record.scales[record.n_inputs + output]
    if sum(len(each.rows) for each in _stretches(record, output, 0)) < _FEWEST_ROWS * max(inputs, 2):
        return None
    shapes = _Fit(_stretches(record, output, 0)).searched()
    if not (stretches := _stretches(record, output, int(shapes[:, 0].max()) + 2)):
        return None
    fit = _Fit(stretches)

    def error(shapes: np.ndarray) -> float:
        return float(np.mean(fit.solved(shapes)[1] ** 2)) * scale**2

    fit.learn_noise(shapes := fit.refined(shapes))
    shapes = fit.refined(shapes)
    doubled = fit.refined(np.column_stack([shapes[:, 0] - np.exp(shapes[:, 1]) / 8, shapes[:, 1], shapes[:, 1] - 2]))
    likelihood_ratio = len(fit.solved(shapes)[1]) * math.log(error(shapes) / error(doubled))
    if chdtrc(inputs, max(0, likelihood_ratio)) < LEVEL:
        shapes = doubled
    if error(shapes) > _HOPELESS * rival_error:
        return None
    fit.learn_noise(shapes)
    shapes = fit.refined(shapes)
    spread = fit.spread(shapes).reshape(inputs, 1 + shapes.shape[1], -1)
    gains = fit.solved(shapes)[0][:inputs]
    full_gains = stretches[0].output.std() / stretches[0].inputs.std(axis=0).clip(1e-300)
    errors = np.linalg.norm(spread, axis=2)
    is_known = is_determined(gains, errors[:, 0], full_gains)
    # An integrator's lag outlasts the record. An input that has no clear effect needs no timing.
    at_most = shapes + clear() * errors[:, 1:]
    settles = (at_most[:, 0] < fit.length) & (at_most[:, 1:].max(axis=1) < math.log(fit.length))
    has_effect = np.abs(gains) > clear() * errors[:, 0]
    is_known &= settles | ~has_effect
    if error(shapes) > _AS_GOOD * rival_error or not (is_known.all() and has_effect.any()):
        return None
    units = scale / record.scales[:inputs]
    spread[:, 0] *= units[:, None]
    parameters = np.column_stack([gains * units, shapes])
    return ProcessModel(parameters.tolist(), spread.reshape(parameters.size, -1).tolist())
