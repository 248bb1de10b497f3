"""The plant that the predictors imply, in an engineer's terms. Its intervals are credible ones, and not certified."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtri

from paclti.assumptions import clear
from paclti.checks.identifiability import PlainGains
from paclti.data.statistics.process_model import ProcessModel
from paclti.results.trace import Trace
from paclti.settings import LONGEST_DELAY
from paclti.systems.first_order import LagFit, fit_lag, unit_step
from paclti.systems.forecast import plant_of, settling_lags, steady_state, steady_state_gains
from paclti.systems.lti import StateSpace, delayed, first_terms

POOR_FIT = 0.05
_MOST_DRAWS = 1000
_MOST_FITTED = 200
_DIRECT_DRAWS = 2000
_EIGEN_BUDGET = 4e7  # draws × states³
_RESPONSE_BUDGET = 2e6  # draws × states²
_ONSET = 0.1  # of an impulse response's peak
_SHARP = 30  # times the draws' spread: of an impulse response's peak, for its onset to be read directly
_FAINT = 0.02
_UNIT_CIRCLE = 1 - 1e-7
_INTEGRATES = "the plant may integrate, and then has no steady state. Hold a step until the output settles, if it does"
_UNSTABLE = "the plant may be unstable, and then has no steady state. Hold a step until the output settles, if it does"


class Interval(NamedTuple):
    """A posterior mean and a central credible interval. All three are NaN where the figure is undefined."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class FirstOrder(NamedTuple):
    """K (1 − e^(−(t − L)/τ)), fitted to the step response of each pair of channels. Each is (outputs, inputs).

    `misfit` is the RMS of what that model leaves, over the response's peak. Above 0.05 it is a poor summary.
    """

    gain: Interval
    time_constant: Interval
    dead_time: Interval
    misfit: Interval


class PlantFigures(NamedTuple):
    first_order: FirstOrder
    undefined: dict[tuple[str, str], str]  # for an (output, input), why it has no figures
    gain: Interval
    dead_time: Interval
    poles: Interval
    time_constants: Interval
    frequencies: Interval
    damping: Interval
    shows: np.ndarray  # for each pole, whether it shows in a response to an input
    is_paired: np.ndarray  # whether it is complex
    is_conjugate: np.ndarray  # whether it is the second of its pair
    unstable_share: float
    integrates: bool


def plant_figures(trace: Trace, level: float) -> PlantFigures:
    described = trace.findings.description
    draws = trace.predictors("posterior")
    inputs = len(described.inputs)
    step = described.settings.sample_time or 1.0
    draws = draws.take(slice(None, None, math.ceil(len(draws.A) / _MOST_DRAWS)))
    stride = math.ceil(len(draws.A) / np.clip(_EIGEN_BUDGET / draws.A.shape[-1] ** 3, 20, _MOST_DRAWS))
    plants = plant_of(draws.take(slice(None, None, stride)))
    poles, central = _matched(np.linalg.eigvals(plants.A).astype(complex))
    decays = np.abs(poles) < _UNIT_CIRCLE
    logs = np.log(np.where(poles == 0, 1e-300, poles))
    # Of a long model only some draws' poles are found. The others count as stable unless a real pole is beyond 1.
    stable = np.linalg.det(steady_state(draws)[0]) > 0
    stable[::stride] = decays.all(axis=1)
    unstable_share = float(1 - decays.all(axis=1).mean())
    gains = np.where(stable[:, None, None] & (unstable_share <= (1 - level) / 2), steady_state_gains(draws), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        time_constants = -step / logs.real
        damping = -logs.real / np.abs(logs)
    real = _interval(poles.real, level)
    imaginary = _interval(poles.imag, level)
    direct = [trace.findings.process_models.get(name) for name in described.outputs]
    first_order, dead_time, gain = _step_figures(
        draws, stable, described.delays[:inputs], _interval(gains, level), direct, level
    )
    if plain := trace.findings.plain_gains:
        has_no_direct_fit = np.array([each is None for each in direct])[:, None]
        gain = _taking_in(plain, gain, level, has_no_direct_fit)
        first_order = first_order._replace(gain=_taking_in(plain, first_order.gain, level, has_no_direct_fit))
    integrates = bool(np.any(np.abs(np.median(poles.real, axis=0) - 1) <= 3 * poles.std(axis=0) + 1e-7))
    undetermined = {(each.output, each.input): each.reason for each in trace.findings.undetermined}
    pairs = [(output, name) for output in described.outputs for name in described.inputs]
    is_open = np.reshape([pair in undetermined for pair in pairs], gain.mean.shape).astype(bool)
    unsettled = _INTEGRATES if integrates else _UNSTABLE
    is_unknown = bool(is_open.size and is_open.all())

    def known(figure: Interval, unit: float = 1.0) -> Interval:
        return Interval(*np.where(is_open, np.nan, unit * np.array(figure)))

    if is_unknown:
        time_constants, damping, logs = (np.full(poles.shape, np.nan) for _ in range(3))
    return PlantFigures(
        first_order=FirstOrder(*map(known, first_order, (1.0, step, step, 1.0))),
        undefined={pair: unsettled for pair, value in zip(pairs, gain.mean.flat, strict=True) if np.isnan(value)}
        | undetermined,
        gain=known(gain),
        dead_time=known(dead_time, step),
        poles=Interval(*(first + 1j * second for first, second in zip(real, imaginary, strict=True))),
        time_constants=_interval(np.where(decays, time_constants, np.nan), level),
        frequencies=_interval(np.abs(logs) / step, level),
        damping=_interval(np.where(np.abs(logs) > 1e-7, damping, np.nan), level),
        shows=_shows(plants.take(central), poles[central], inputs) & (not is_unknown),
        is_paired=poles[central].imag != 0,
        is_conjugate=poles[central].imag < 0,
        unstable_share=unstable_share,
        integrates=integrates,
    )


def _interval(draws: np.ndarray, level: float) -> Interval:
    """Undefined if more draws lack the figure than a tail holds. Near an integrator a plain mean would be infinite."""
    tail = (1 - level) / 2
    defined = np.mean(np.isnan(draws), axis=0) <= tail
    if not draws.size:
        return Interval(*np.zeros((3, *draws.shape[1:])))
    usable = np.where(defined, draws, 0)
    least, lower, upper, most = np.nanquantile(usable, [0.005, tail, 1 - tail, 0.995], axis=0)
    return Interval(*np.where(defined, [np.nanmean(usable.clip(least, most), axis=0), lower, upper], np.nan))


def _taking_in(plain: PlainGains, gain: Interval, level: float, where: np.ndarray) -> Interval:
    """A model of too low an order is sure of a wrong gain. So an interval that misses the regression's is widened."""
    reach = ndtri((1 + level) / 2) * np.array(plain.errors)
    lowest = np.array(plain.values) - reach
    highest = np.array(plain.values) + reach
    misses = where & ((gain.upper < lowest) | (highest < gain.lower))
    lower = np.where(misses, np.minimum(gain.lower, lowest), gain.lower)
    return Interval(gain.mean, lower, np.where(misses, np.maximum(gain.upper, highest), gain.upper))


def _matched(poles: np.ndarray) -> tuple[np.ndarray, int]:
    """Each draw's poles in the order of a central draw's, the slowest first; and which draw that is."""
    radii = np.sort(np.abs(poles), axis=1)
    central = int(np.argmin(np.sum((radii - np.median(radii, axis=0)) ** 2, axis=1)))
    reference = np.array(sorted(poles[central], key=lambda pole: (-round(abs(pole), 9), -pole.imag)))
    ordered = []
    for own in poles:
        _, nearest = linear_sum_assignment(np.abs(reference[:, None] - own) ** 2)
        ordered.append(own[nearest])
    return np.array(ordered), central


def _step_figures(
    draws: StateSpace,
    stable: np.ndarray,
    delays: np.ndarray,
    gain: Interval,
    direct: Sequence[ProcessModel | None],
    level: float,
) -> tuple[FirstOrder, Interval, Interval]:
    """The first-order figures, the dead time and the gain, with times in rows. `direct` is for each output."""
    first_order = np.full((len(FirstOrder._fields), 3, *gain.mean.shape), np.nan)
    dead_time = np.full((3, *gain.mean.shape), np.nan)
    gains = np.array(gain)
    if len(delays):
        kept = np.flatnonzero(stable | np.isnan(gain.mean).all())
        count = np.clip(_RESPONSE_BUDGET / draws.A.shape[-1] ** 2, 20, _MOST_FITTED)
        plants = plant_of(draws.take(kept[:: math.ceil(len(kept) / count)]))
        early = max(16, plants.A.shape[-1])
        lags = early if all(direct) else max(settling_lags(plants, len(delays)), early)
        with np.errstate(over="ignore", invalid="ignore"):
            later = first_terms(plants, lags, len(delays))
        impulses = delayed(np.nan_to_num(np.concatenate([plants.D[:, None, :, : len(delays)], later], axis=1)), delays)
    for output, channel in np.ndindex(gain.mean.shape):
        place = (..., output, channel)
        own = impulses[place][:, : impulses.shape[1] - delays.max() + delays[channel]]
        is_sharp = _is_sharp(own[:, : delays[channel] + early])
        dead_time[place] = _interval(_onsets(own, delays[channel] + early), level)
        if model := direct[output]:
            first_order[place], blurred = _from_process_model(model.draws(_DIRECT_DRAWS)[:, channel], level)
            gains[place] = _joined(gains[place], first_order[place][0])
            # Where the order is too low or the input too smooth, the posterior is sure of a wrong onset.
            is_sharp &= bool(blurred[1] - 1 <= dead_time[place][0] <= blurred[2] + 1)
        elif np.isnan(gain.mean[place]):
            continue
        else:
            fitted = fit_lag(own.cumsum(axis=1)[:, : _until_settled(own.mean(axis=0).cumsum())])
            first_order[place] = [_interval(each, level) for each in fitted]
            blurred = first_order[place][2] if np.median(fitted.misfit) < 2 * POOR_FIT else dead_time[place]
        if not is_sharp:
            dead_time[place] = blurred
            if not _is_clear(first_order[place][0], level):  # no effect is seen, so it has no timing
                first_order[place][1:] = dead_time[place] = np.nan
    return FirstOrder(*(Interval(*each) for each in first_order)), Interval(*dead_time), Interval(*gains)


def _joined(own: np.ndarray, direct: np.ndarray) -> np.ndarray:
    """Of two (mean, lower, upper): the posterior's own must not exclude what the rows say directly."""
    if np.isnan(own[0]):
        return direct
    return np.array([own[0], min(own[1], direct[1]), max(own[2], direct[2])])


def _is_clear(figure: np.ndarray, level: float) -> bool:
    """Whether a (mean, lower, upper) is clearly not 0, given that any dead time could have been picked for it."""
    mean, lower, upper = figure
    standard_error = (upper - lower) / (2 * ndtri((1 + level) / 2))
    return bool(abs(mean) >= clear(LONGEST_DELAY) * standard_error)


def _from_process_model(draws: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """From draws (gain, dead time, log time constants): the first-order figures, and the true dead time."""
    gain = draws[:, 0]
    dead_time = draws[:, 1].clip(0)
    lags = np.exp(draws[:, 2:].clip(-3, 12))
    figures = LagFit(gain, lags[:, 0], dead_time, np.zeros(len(draws)))
    if lags.shape[1] == 2:
        settling_time = np.median(dead_time + 5 * lags.sum(axis=1))
        times = np.arange(int(settling_time) + 20)
        summary = fit_lag(unit_step(times, dead_time[:_MOST_FITTED, None], *lags[:_MOST_FITTED].T[..., None]))
        figures = summary._replace(gain=gain)
    return np.array([_interval(each, level) for each in figures]), np.array(_interval(dead_time, level))


def _until_settled(step: np.ndarray) -> int:
    """Rows enough for this pair's own response, which may be much faster than the plant's slowest."""
    moving = np.flatnonzero(np.abs(step - step[-1]) > 0.02 * np.abs(step).max())
    return max(20, int(1.5 * moving.max(initial=0)))


def _is_sharp(impulses: np.ndarray) -> bool:
    return bool(np.abs(impulses.mean(axis=0)).max() > _SHARP * impulses.std(axis=0).max())


def _onsets(impulses: np.ndarray, early: int) -> np.ndarray:
    """The rows before each impulse response starts, less the one that any sampled plant takes."""
    sizes = np.abs(impulses)
    # A response that grows for long, as a double integrator's does, is judged by its beginning.
    peaks = sizes[:, :early].max(axis=1, keepdims=True)
    return np.maximum(np.argmax(sizes >= _ONSET * peaks, axis=1) - 1, 0)


def _shows(plant: StateSpace, poles: np.ndarray, inputs: int) -> np.ndarray:
    """A pole that a zero all but cancels belongs to the noise, or is spare."""
    own, shapes = np.linalg.eig(plant.A)
    entering = np.linalg.pinv(shapes) @ (plant.B[:, :inputs] if inputs else plant.B)
    residues = np.abs((plant.C @ shapes).T[:, :, None] * entering[:, None, :])
    radii = np.abs(own)[:, None, None]
    peaks = np.where(radii > 1e-3, residues / np.abs(1 - radii).clip(1e-3), 0)
    shares = (peaks / peaks.max(axis=0).clip(1e-300)).max(axis=(1, 2))
    return shares[np.argmin(np.abs(poles[:, None] - own), axis=1)] > _FAINT
