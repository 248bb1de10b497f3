"""One or two lags and a dead time from each input, fitted to every row by prediction error.

The level is estimated in each stretch. So is the starting state, unless the first rows show rest, or agree with it
where a free start would be costly: after one step at the very start, nothing else could tell that state from the
response.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.signal
from scipy.special import chdtrc, softmax

from paclti.common.assumptions import LARGE_FACTOR, LEVEL
from paclti.common.settings import LONGEST_DELAY
from paclti.common.threads import cached_in_threads
from paclti.data.record import Record
from paclti.plant.noise import Regressed, Whitening, averaged, regressed, with_autoregression
from paclti.plant.pairs import FASTEST_LAG, has_effect

_MOST_ROWS = 20_000  # more would hardly narrow what misfit leaves
_MOST_STRETCHES = 8  # each adds a level and a start to the fit
FEWEST_ROWS = 50  # in a stretch, and in all for each input
_HARMONICS = 4  # of each season
_SELECTION = 1.1  # on every standard error, because the lags, the start and the noise are chosen on the same rows
_TURNS = 4  # at most, between the response and the noise
_WEAK = 0.15  # of the RMS of the largest input's response
_WEAK_SLOWEST = 1 / 3  # of the record
_FEWEST_AT_REST = 5  # rows, to judge a slope by
_STILL = 0.15  # of the output's range: what the first rows' slope may add up to, over a time constant
_MANY_MOVES = 10  # of an input, with which the first rows can be spared
_COSTLY = 1.5  # by which a start may widen a gain's interval before the rows must call for it
_SHIFTS = np.arange(-7.5, 8, 1.5)  # standard errors, by which a dead time is tried elsewhere
_STEP = 1e-5  # of a difference quotient
_CALLED_FOR = 0.02  # the level at which the rows contradict a start from rest


class Stretch(NamedTuple):
    inputs: np.ndarray
    rows: np.ndarray  # those with a measured output
    output: np.ndarray  # at those rows
    seasons: np.ndarray  # (row, term), likewise


def stretches_of(record: Record, output: int) -> list[Stretch]:
    """The longest first. `record` holds the rows as they were recorded."""
    dataset = record.dataset
    trend = record.origin.trend
    found = []
    room = _MOST_ROWS
    for segment in sorted(range(len(dataset.segments)), key=lambda each: -len(dataset.segments[each]))[
        :_MOST_STRETCHES
    ]:
        z = record.window(segment, 0, min(len(dataset.segments[segment]), room))
        rows = np.arange(len(z)) if dataset.measured is None else dataset.measured[segment]
        rows = rows[rows < len(z)]
        if len(rows) >= FEWEST_ROWS:
            steps = dataset.place(segment).step + rows
            cycles = {
                Fraction(k, period): period
                for period in trend.periods
                for k in range(1, min(_HARMONICS, period // 2) + 1)
            }
            angles = [2 * np.pi * float(rate) * trend.phases(steps, period) for rate, period in cycles.items()]
            seasons = np.reshape([np.cos(angles), np.sin(angles)], (-1, len(rows))).T
            found.append(Stretch(z[:, : record.n_inputs], rows, z[rows, record.n_inputs + output], seasons))
            room -= len(z)
    return found


def lagged(signal: np.ndarray, dead_time: float, log_lags: np.ndarray) -> np.ndarray:
    """The change in a plant of unit gain, for a signal that is held between rows and stood at its first value
    before."""
    whole, part = divmod(dead_time, 1)
    late = np.concatenate([np.full(int(whole), signal[0]), signal])[: len(signal)] - signal[0]

    def through(lag: float) -> np.ndarray:
        pole = math.exp(-1 / lag)
        within = math.exp(-(1 - part) / lag)
        return lag * scipy.signal.lfilter([0, 1 - within, within - pole], [1, -pole], late)

    first, *second = np.exp(log_lags)
    if not second:
        return through(first) / first
    other = second[0] if abs(second[0] / first - 1) > 1e-4 else first * (1 - 1e-4)
    return (through(first) - through(other)) / (first - other)


@dataclass(frozen=True, eq=False)
class ProcessModel:
    """For one output. All that is linear is solved for exactly."""

    stretches: list[Stretch]
    shapes: np.ndarray  # for each input a dead time, and the logs of one or two time constants
    whitening: Whitening = Whitening()  # noqa: RUF009 (it is immutable)
    has_start: bool = False
    weak: tuple[int, ...] = ()  # inputs that explain so little that their shapes would serve to fit the noise
    other_gains: tuple[np.ndarray, ...] = ()  # by other structures that the rows do not rule out

    @property
    def length(self) -> int:
        return len(self.stretches[0].inputs)

    @property
    def main_lags(self) -> np.ndarray:
        """The time constants of the slowest input that is not weak."""
        return np.exp(max(np.delete(self.shapes[:, 1:], self.weak, axis=0), key=np.max))

    def _start_terms(self, channel: int) -> int:
        return self.shapes.shape[1] * (self.has_start and channel not in self.weak)

    def columns_of(self, channel: int, shape: np.ndarray) -> list[np.ndarray]:
        """For each stretch: an input's response, and in each stretch what is left of its unknown past.

        That is the response to a step just before the first row, and a decay for each lag.
        """
        found = []
        for number, (inputs, rows, _, _) in enumerate(self.stretches):
            terms = self._start_terms(channel)
            columns = np.zeros((len(rows), 1 + len(self.stretches) * terms), order="F")
            columns[:, 0] = lagged(inputs[:, channel], shape[0], shape[1:])[rows]
            if terms:
                start = columns[:, 1 + number * terms :][:, :terms]
                start[:, 0] = lagged(np.sign(np.arange(len(inputs) + 1.0)), shape[0], shape[1:])[1 + rows]
                start[:, 1:] = np.exp(-rows / np.exp(shape[1:, None])).T
            found.append(columns)
        return found

    @cached_in_threads
    def tables(self) -> list[np.ndarray]:
        """For each stretch: each input's columns, the seasons, the levels, and the output."""
        by_input = [self.columns_of(channel, shape) for channel, shape in enumerate(self.shapes)]
        levels = np.eye(len(self.stretches))
        return [
            _side_by_side(
                [
                    *(own[number] for own in by_input),
                    each.seasons,
                    np.tile(levels[number], (len(each.rows), 1)),
                    each.output,
                ]
            )
            for number, each in enumerate(self.stretches)
        ]

    @property
    def gain_columns(self) -> np.ndarray:
        widths = [1 + len(self.stretches) * self._start_terms(channel) for channel in range(len(self.shapes))]
        return np.cumsum([0, *widths[:-1]])

    @property
    def gains(self) -> np.ndarray:
        return self.solved.coefficients[self.gain_columns]

    @cached_in_threads
    def solved(self) -> Regressed:
        return regressed(self.tables, self.whitening)

    @cached_in_threads
    def linearised(self) -> list[np.ndarray]:
        """`tables`, after a column for the slope by each entry of `shapes`."""
        tables = self.tables
        coefficients = self.solved.coefficients
        slopes: list[list[np.ndarray]] = [[] for _ in tables]
        for channel, entry in np.ndindex(self.shapes.shape):
            moved = self.columns_of(channel, self.shapes[channel] + _STEP * np.eye(self.shapes.shape[1])[entry])
            own = slice(first := self.gain_columns[channel], first + moved[0].shape[1])
            for found, table, columns in zip(slopes, tables, moved, strict=True):
                found.append((columns - table[:, own]) @ coefficients[own] / _STEP)
        return [_side_by_side([*own, table]) for own, table in zip(slopes, tables, strict=True)]

    def refined(self) -> "ProcessModel":
        """By variable projection."""
        size = self.shapes.size
        others = self.shapes.shape[1] - 1
        lowest = np.resize([0, *[math.log(FASTEST_LAG)] * others], size)
        slowest = np.log(
            [self.length * (_WEAK_SLOWEST if each in self.weak else 4) for each in range(len(self.shapes))]
        )
        highest = np.column_stack([np.full(len(slowest), _longest_delay(self.length) + 1), *[slowest] * others]).ravel()

        @lru_cache(maxsize=1)  # the slopes are asked for where the errors just were
        def at(*flat: float) -> "ProcessModel":
            return replace(self, shapes=np.reshape(flat, self.shapes.shape))

        def errors(flat: np.ndarray) -> np.ndarray:
            table = self.whitening.applied(at(*flat).tables)
            return _unexplained(table[:, -1], table[:, :-1]) / unit

        def slopes(flat: np.ndarray) -> np.ndarray:
            table = self.whitening.applied(at(*flat).linearised)
            return -_unexplained(table[:, :size], table[:, size:-1]) / unit

        unit = math.sqrt(self.solved.variance)
        start = np.clip(self.shapes.ravel(), lowest + 0.01, highest - 0.01)
        scales = np.where(
            np.arange(size) % (others + 1), 1.0, 1 + np.exp(self.shapes[:, 1:].max(axis=1)).repeat(others + 1) / 4
        )
        return at(
            *scipy.optimize.least_squares(
                errors, start, slopes, (lowest, highest), x_scale=scales, ftol=1e-6, max_nfev=25
            ).x
        )

    def with_own_noise(self) -> "ProcessModel":
        """The response and the noise, in turns."""
        model = self
        for _ in range(_TURNS):
            before = model.solved.variance
            model = replace(model, whitening=averaged(model.linearised, is_rough=True).whitening).refined()
            if len(self.stretches[0].rows) * math.log(before / model.solved.variance) < 1:
                break
        return model

    def skipping(self, rows: int) -> "ProcessModel":
        """Without each stretch's first rows, as far as enough are left."""
        kept = [(each, each.rows >= min(rows, each.rows[-FEWEST_ROWS // 2])) for each in self.stretches]
        return replace(
            self, stretches=[Stretch(each.inputs, *(part[later] for part in each[1:])) for each, later in kept]
        )

    def draws(self, count: int, is_rough: bool = False) -> np.ndarray:
        """(draw, input, parameter): the gain, and then its shape. They come in mirrored pairs about the estimate."""
        size = self.shapes.size
        tables = self.linearised
        held = self._idle(regressed(tables, self.whitening))
        free = np.setdiff1d(np.arange(tables[0].shape[1]), held)
        tables = [each[:, free] for each in tables]
        found = regressed(tables, self.whitening) if is_rough else averaged(tables)
        wanted = np.column_stack([size + self.gain_columns, np.arange(size).reshape(self.shapes.shape)]).ravel()
        picking = (wanted[:, None] == free[:-1]).astype(float)
        covariance = picking @ (_SELECTION**2 * found.covariance) @ picking.T
        sizes = np.sqrt(np.diag(covariance)).clip(1e-60)
        values, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
        noise = (
            np.random.default_rng(0).standard_normal((count // 2, len(wanted)))
            @ (axes * np.sqrt(values.clip(0))).T
            * sizes
        )
        estimate = np.column_stack([self.gains, self.shapes])
        return estimate + np.stack([noise, -noise], axis=1).reshape(-1, *estimate.shape)

    @cached_in_threads
    def rough_gains(self) -> np.ndarray:
        """(draw, input): quick draws under the one fitted noise, enough to tell which inputs have an effect."""
        return self.draws(200, is_rough=True)[..., 0]

    def allowances(self, estimate: np.ndarray, count: int) -> np.ndarray:
        """To add to `draws`, for the errors that the slopes at the estimate do not show."""
        half = self._rounding(estimate, count // 2) + self._misfit(estimate, count // 2)
        half[..., 1] += self._roughness() * np.random.default_rng(3).standard_normal(half.shape[:2])
        return np.stack([half, -half], axis=1).reshape(-1, *estimate.shape)

    def _roughness(self) -> np.ndarray:
        """For each dead time, the sd that its likelihood has beyond what its slope says.

        A dead time shows in the few rows after each move, so its likelihood has shoulders and further peaks.
        """
        found = np.zeros(len(self.shapes))
        linearised = regressed(self.linearised, self.whitening)
        variances = np.diag(linearised.covariance).copy()
        variances[self._idle(linearised)] = 0
        for channel in np.setdiff1d(np.arange(len(found)), self.weak):
            place = channel * self.shapes.shape[1]
            shifts = np.maximum(math.sqrt(variances[place] or 1 / 12) * _SHIFTS, -self.shapes[channel, 0])
            shifts = np.unique(np.minimum(shifts, _longest_delay(self.length)))
            log_evidence = []
            for shift in shifts:
                shapes = self.shapes.copy()
                shapes[channel, 0] += shift
                tables = [np.delete(each, place, axis=1) for each in replace(self, shapes=shapes).linearised]
                log_evidence.append(regressed(tables, self.whitening).log_evidence)
            found[channel] = math.sqrt(max(softmax(log_evidence) @ shifts**2 - variances[place], 0))
        return found

    def _misfit(self, estimate: np.ndarray, count: int) -> np.ndarray:
        """Draws of what a wrong structure does. If it is right, any other fit gives much the same gain.

        The initial slope is the best known, so the slowest lag moves in proportion.
        """
        gaps = np.abs(np.array([estimate[:, 0], *self.other_gains]) - estimate[:, 0]).max(axis=0) / math.sqrt(2)
        sizes = np.zeros_like(estimate)
        sizes[:, 0] = np.sign(estimate[:, 0]) * gaps
        sizes[np.arange(len(sizes)), 2 + estimate[:, 2:].argmax(axis=1)] = np.minimum(
            gaps / np.abs(estimate[:, 0]).clip(1e-60), 1
        )
        return sizes * np.random.default_rng(2).standard_normal((count, len(estimate), 1))

    def _rounding(self, estimate: np.ndarray, count: int) -> np.ndarray:
        """Draws of what a coarse sensor and a coarse clock do to the figures. Only noise makes rounding average out."""
        inputs, _, output, _ = self.stretches[0]
        step = np.diff(np.unique(output)).min(initial=np.ptp(output))
        errors = self.tables[0] @ np.append(-self.solved.coefficients, 1)
        dither = max(np.var(np.diff(errors)) / 2 - step**2 / 12, 0)
        level_error = step / math.sqrt(6) * math.exp(-2 * math.pi**2 * dither / max(step**2, 1e-300))
        gain_errors = level_error / np.ptp(inputs, axis=0).clip(1e-60)
        shares = np.minimum(gain_errors / np.abs(estimate[:, 0]).clip(1e-60), 1)
        sizes = np.zeros_like(estimate)
        sizes[:, 0], sizes[:, 1], sizes[:, 2] = gain_errors, shares * np.exp(estimate[:, 2]) / 2, shares
        # Within a row, lag and dead time cannot be told apart.
        sizes[:, 1:] += np.outer(estimate[:, 2:].max(axis=1) < 0, [0.3, *[0.7] * (sizes.shape[1] - 2)])
        return sizes * np.random.default_rng(1).standard_normal((count, *estimate.shape))

    def is_at_slowest(self, channel: int) -> bool:
        return bool(self.shapes[channel, 1:].max() > math.log(0.95 * _WEAK_SLOWEST * self.length))

    def slow_gain(self, channel: int) -> tuple[float, float]:
        """An input's gain and its standard error, if it acted as slowly as the record could show."""
        shapes = self.shapes.copy()
        shapes[channel] = 0, *(math.log(self.length / 4) - 2 * np.arange(shapes.shape[1] - 1))
        own = channel * shapes.shape[1] + np.arange(shapes.shape[1])
        tables = [np.delete(each, own, axis=1) for each in replace(self, shapes=shapes).linearised]
        found = averaged(tables, is_rough=True)
        place = shapes.size - len(own) + self.gain_columns[channel]
        return float(found.coefficients[place]), math.sqrt(found.covariance[place, place])

    def _idle(self, linearised: Regressed) -> np.ndarray:
        """The entries of `shapes` whose slope all but vanishes, so that their variance is huge and their draws absurd.

        They are held at their estimates: a lag within a row and the dead time beside it, or a second lag that is next
        to nothing or equal to the first.
        """
        is_vague = LARGE_FACTOR**2 * np.diag(linearised.covariance)[: self.shapes.size].reshape(self.shapes.shape) > 1
        slowest = self.shapes[:, 1:].max(axis=1, keepdims=True)
        is_minor = (self.shapes < 0) | (self.shapes < slowest)
        is_minor[:, :1] = slowest < 0
        return np.flatnonzero(is_vague & is_minor)


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """`column_stack`, with each column in one piece of memory, as filters and copies run fastest."""
    return np.vstack([each.T for each in columns]).T


def _unexplained(wanted: np.ndarray, design: np.ndarray) -> np.ndarray:
    unit = design / np.linalg.norm(design, axis=0).clip(1e-60)
    return wanted - unit @ np.linalg.lstsq(unit.T @ unit, unit.T @ wanted, rcond=1e-12)[0]


def _longest_delay(length: int) -> int:
    return min(length // 4, LONGEST_DELAY)


def _searched(stretch: Stretch, has_start: bool) -> tuple[np.ndarray, tuple[int, ...]]:
    """A rough first-order shape for each input in turn, over every dead time; and which inputs are weak."""
    inputs, rows, output, _ = stretch
    shapes = np.zeros((inputs.shape[1], 2))
    parts = np.zeros((inputs.shape[1], len(rows)))
    log_lags = np.r_[-2, -1, np.arange(0, math.log(len(inputs) / 2), 0.5)]
    is_measured = np.bincount(rows, minlength=len(inputs)).astype(float)
    # For each lag, an orthonormal basis of the level and the start, as (term, lag, row).
    free = np.exp(-np.arange(1 + has_start) * (np.arange(len(inputs)) / np.exp(log_lags)[:, None])[..., None])
    bases = np.linalg.qr(is_measured[:, None] * free)[0].transpose(2, 0, 1)

    def at_each_delay(series: np.ndarray, responses: np.ndarray) -> np.ndarray:
        sums = scipy.signal.fftconvolve(np.atleast_2d(series), responses[:, ::-1], axes=1)
        return sums[:, len(inputs) - 1 : len(inputs) + _longest_delay(len(inputs))]

    @cache
    def responses_to(channel: int) -> tuple[np.ndarray, np.ndarray]:
        """For each lag; and their energy at each delay, beyond the level and the start."""
        responses = np.array([lagged(inputs[:, channel], 0, each[None]) for each in log_lags])
        free = sum(at_each_delay(each, responses) ** 2 for each in bases)
        return responses, at_each_delay(is_measured, responses**2) - free

    for channel in list(range(inputs.shape[1])) * min(3, inputs.shape[1]):
        signal = inputs[:, channel]
        rest = np.bincount(rows, output - parts.sum(axis=0) + parts[channel], len(inputs))
        rest = rest - np.einsum("kl,klr->lr", bases @ rest, bases)
        responses, energy = responses_to(channel)
        products = at_each_delay(rest, responses)
        gains = products / energy.clip(1e-9 * energy.max() + 1e-300)
        best = np.unravel_index(np.argmax(gains * products - np.sum(rest**2, axis=1, keepdims=True)), gains.shape)
        shapes[channel] = best[1], log_lags[best[0]]
        parts[channel] = gains[best] * lagged(signal, float(best[1]), shapes[channel, 1:])[rows]
    return shapes, tuple(np.flatnonzero(parts.std(axis=1) < _WEAK * parts.std(axis=1).max()).tolist())


def _fits_better(larger: ProcessModel, smaller: ProcessModel, level: float) -> bool:
    """By the likelihood ratio, on the same rows."""
    rows = sum(len(each.rows) for each in larger.stretches)
    fits = larger.solved, smaller.solved
    squares = [fit.variance * (rows - len(fit.coefficients)) for fit in fits]
    extra = len(fits[0].coefficients) - len(fits[1].coefficients) + larger.shapes.size - smaller.shapes.size
    return bool(chdtrc(max(extra, 1), max(0, rows * math.log(squares[1] / squares[0]))) < level)


def _with_second_lags(model: ProcessModel) -> ProcessModel:
    dead_time, log_lag = model.shapes.T
    return replace(
        model, shapes=np.column_stack([(dead_time - np.exp(log_lag) / 8).clip(0), log_lag, log_lag - 2])
    ).refined()


def _with_shared_lags(model: ProcessModel) -> ProcessModel:
    """A weak input's shape has many optima, and the other gains move with it. It most often has the main lags."""
    shapes = model.shapes.copy()
    shapes[list(model.weak)] = 0, *np.log(model.main_lags)
    better, worse = sorted((model, replace(model, shapes=shapes).refined()), key=lambda each: each.solved.variance)
    return (
        better
        if _fits_better(better, worse, LEVEL)
        else replace(better, other_gains=(*better.other_gains, worse.gains))
    )


def rough_variance(stretches: list[Stretch]) -> float:
    """Of a quick fit's innovations, on the later rows, which no unknown start reaches."""
    later = ProcessModel(stretches, np.zeros(0), has_start=True).skipping(len(stretches[0].inputs) // 8)
    shapes, weak = _searched(later.stretches[0], has_start=True)
    model = replace(later, shapes=shapes, weak=weak)
    for _ in range(2):
        model = replace(model, whitening=with_autoregression(model.tables, Whitening()).whitening)
        model = model.refined() if model.shapes.shape[1] > 2 else _with_second_lags(model)
    return model.solved.variance


def _fitted(stretches: list[Stretch], has_start: bool) -> ProcessModel:
    # An unknown earlier input reaches the rows up to the dead time, which is not known either at first.
    whole = ProcessModel(stretches, np.zeros(0), has_start=has_start)
    later = whole.skipping(whole.length // 8 * has_start)
    shapes, weak = _searched(later.stretches[0], has_start)
    # One that seldom moves has probably stood still, and its first rows are too telling to lose.
    is_busy = np.count_nonzero(np.diff(stretches[0].inputs, axis=0), axis=0) >= _MANY_MOVES
    unknown = np.delete(shapes[:, 0] * is_busy, weak).max(initial=0) * has_start
    model = replace(whole, shapes=shapes, weak=weak).skipping(math.ceil(unknown)).refined()
    model = replace(model, other_gains=(model.gains,)).with_own_noise()
    doubled = _with_second_lags(model)
    model = doubled.with_own_noise() if _fits_better(doubled, model, LEVEL) else model
    return _with_shared_lags(model) if weak else model


def _begins_at_rest(stretch: Stretch, model: ProcessModel) -> bool:
    """Whether the output is seen to stand still until the first move takes effect.

    A free start would then only serve to fit the plant's slower or nonlinear parts, at the gain's expense.
    """
    strong = np.setdiff1d(np.arange(len(model.shapes)), model.weak)
    has_moved = (stretch.inputs != stretch.inputs[0]).any(axis=1)
    is_before = stretch.rows <= has_moved.argmax() + model.shapes[strong, 0].min()
    if is_before.sum() < _FEWEST_AT_REST:
        return False
    (slope, _), covariance = np.polyfit(stretch.rows[is_before], stretch.output[is_before], 1, cov=True)
    reach = max(np.exp(model.shapes[strong, 1:]).max(), is_before.sum())
    return bool((abs(slope) + 2 * math.sqrt(covariance[0, 0])) * reach < _STILL * np.ptp(stretch.output))


def fit_process_model(stretches: list[Stretch], is_said_to_rest: bool) -> ProcessModel:
    at_rest = _fitted(stretches, has_start=False)
    if is_said_to_rest or all(_begins_at_rest(each, at_rest) for each in stretches):
        return at_rest
    started = _fitted(stretches, has_start=True)
    strong = np.setdiff1d(np.arange(len(started.shapes)), started.weak)
    gains = [each.rough_gains[:, strong] for each in (at_rest, started)]
    if not any(map(has_effect, gains[1].T)):
        return at_rest
    rival = replace(at_rest, stretches=started.stretches)  # on the same rows
    is_called_for = _fits_better(started, rival, _CALLED_FOR)
    is_cheap = (gains[1].std(axis=0) < _COSTLY * gains[0].std(axis=0)).all() and _fits_better(started, rival, 0.99)
    return started if is_called_for or is_cheap else at_rest
