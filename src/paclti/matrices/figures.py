"""The plant's figures at one level: those of each pair of channels, and the poles that the predictors imply."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from paclti.certificate.trace import Trace
from paclti.linear.forecast import plant_of, settling_lags, steady_state, steady_state_gains
from paclti.linear.lti import StateSpace, delayed, first_terms
from paclti.matrices.stored import stored_matrices
from paclti.plant.pairs import FASTEST_LAG, POOR_FIT, Pair, Spread, onsets, pair_of_responses
from paclti.plant.transfer import Transfer
from paclti.plant.tuning import Tuned, simc

_MOST_DRAWS = 1000
_MOST_FITTED = 200
_EIGEN_BUDGET = 4e7  # draws × states³
_RESPONSE_BUDGET = 2e6  # draws × states²
_FAINT = 0.02  # of the largest mode's peak: a pole with less is left out of the table
_UNIT_CIRCLE = 1 - 1e-7  # a pole at 1 is computed a little inside it
_INTEGRATES = "the plant may integrate, and then has no steady state. Hold a step until the output settles, if it does"
_UNSTABLE = "the plant may be unstable, and then has no steady state. Hold a step until the output settles, if it does"


class Interval(NamedTuple):
    """A posterior mean and a central credible interval. All three are NaN where the figure is undefined."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class FirstOrder(NamedTuple):
    """K (1 − e^(−(t − L)/τ)), fitted to the step response of each pair of channels. Each is (outputs, inputs).

    `misfit` is the RMS of what that model leaves of the response that fits the rows best, over its peak. Above 0.05 it
    is a poor summary.
    """

    gain: Interval
    time_constant: Interval
    dead_time: Interval
    misfit: Interval


class PiSettings(NamedTuple):
    """By the SIMC rule, for u = proportional_gain · (e + ∫e dt / integral_time). Each is (outputs, inputs).

    `gain_margin` is the least over the figures' intervals, and on the model that fits the rows best. Where it would be
    under 2, `closed_loop_time` is raised.
    """

    proportional_gain: np.ndarray
    integral_time: np.ndarray
    closed_loop_time: np.ndarray
    gain_margin: np.ndarray


class PlantFigures(NamedTuple):
    pi: PiSettings
    untuned: dict[tuple[str, str], str]  # for an (output, input), why it has no settings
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
    transfers: list[list[Transfer | None]]  # [output][input]: the model behind the figures
    predicted_gain: Interval  # that the predictors imply, with which a forecast ends


def plant_figures(trace: Trace, level: float) -> PlantFigures:
    described = trace.assessment.description
    draws = stored_matrices(trace, "posterior")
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
    with np.errstate(divide="ignore", invalid="ignore"):
        time_constants = -step / logs.real
        damping = -logs.real / np.abs(logs)
    real = _interval(poles.real, level)
    imaginary = _interval(poles.imag, level)
    integrates = bool(np.any(np.abs(np.median(poles.real, axis=0) - 1) <= 3 * poles.std(axis=0) + 1e-7))
    stored = {(each.output, each.input): each for each in trace.assessment.plant}
    names = [(output, name) for output in described.outputs for name in described.inputs]
    if len(stored) < len(names):
        unsettled = "" if unstable_share <= (1 - level) / 2 else _INTEGRATES if integrates else _UNSTABLE
        stored = {(each.output, each.input): each for each in _implied(trace, draws, stable, unsettled)} | stored
    pairs = [stored[each] for each in names]
    is_unknown = bool(pairs) and all(each.reason for each in pairs) and bool(trace.assessment.plant)

    def figure(name: str, unit: float = 1.0) -> Interval:
        ends = [own.interval(level) if (own := getattr(each, name)) else (math.nan,) * 3 for each in pairs]
        return Interval(*unit * np.reshape(ends, (len(described.outputs), inputs, 3)).transpose(2, 0, 1))

    first_order = FirstOrder(figure("gain"), figure("time_constant", step), figure("dead_time", step), figure("misfit"))
    settings, untuned = _tuned(first_order, pairs, step)
    if is_unknown:
        time_constants, damping, logs = (np.full(poles.shape, np.nan) for _ in range(3))
    return PlantFigures(
        pi=settings,
        untuned=untuned,
        first_order=first_order,
        undefined={(each.output, each.input): each.reason for each in pairs if each.reason},
        gain=first_order.gain,
        dead_time=figure("onset", step),
        poles=Interval(*(first + 1j * second for first, second in zip(real, imaginary, strict=True))),
        time_constants=_interval(np.where(decays, time_constants, np.nan), level),
        frequencies=_interval(np.abs(logs) / step, level),
        damping=_interval(np.where(np.abs(logs) > 1e-7, damping, np.nan), level),
        shows=_shows(plants.take(central), poles[central], inputs) & (not is_unknown),
        is_paired=poles[central].imag != 0,
        is_conjugate=poles[central].imag < 0,
        unstable_share=unstable_share,
        integrates=integrates,
        transfers=[[_transfer(stored[output, name]) for name in described.inputs] for output in described.outputs],
        predicted_gain=_interval(np.nan_to_num(steady_state_gains(draws)), level),
    )


def _transfer(pair: Pair) -> Transfer | None:
    if pair.transfers or not pair.gain:
        return next(iter(pair.transfers), None)
    dead_time, lag = (each.mean if each else FASTEST_LAG for each in (pair.dead_time, pair.time_constant))
    return Transfer.of_lags(pair.gain.mean, dead_time, [lag])


def _tuned(figures: FirstOrder, pairs: Sequence[Pair], step: float) -> tuple[PiSettings, dict[tuple[str, str], str]]:
    settings = np.full((*figures.gain.mean.shape, len(Tuned._fields)), np.nan)
    reasons = {}
    for place, pair in zip(np.ndindex(figures.gain.mean.shape), pairs, strict=True):
        gain, time_constant, dead_time, misfit = np.array(figures)[(..., *place)]
        if pair.reason:
            reasons[pair.output, pair.input] = pair.reason
        elif np.isnan(time_constant[0]) or gain[1] * gain[2] <= 0:
            reasons[pair.output, pair.input] = "no clear effect is seen"
        elif misfit[0] > POOR_FIT:
            reasons[pair.output, pair.input] = "the SIMC rule needs a response like one lag with a dead time"
        else:
            settings[place] = np.array(simc(gain, time_constant / step, dead_time / step, pair.transfers)) * [
                1,
                step,
                step,
                1,
            ]
    return PiSettings(*np.moveaxis(settings, -1, 0)), reasons


def _implied(trace: Trace, draws: StateSpace, stable: np.ndarray, unsettled: str) -> Iterator[Pair]:
    """By the predictors themselves: for a given model, and for a file that holds no figures of the rows."""
    described = trace.assessment.description
    delays = described.delays[: len(described.inputs)]
    kept = np.flatnonzero(stable | bool(unsettled))
    count = np.clip(_RESPONSE_BUDGET / draws.A.shape[-1] ** 2, 20, _MOST_FITTED)
    plants = plant_of(draws.take(kept[:: math.ceil(len(kept) / count)]))
    early = max(16, plants.A.shape[-1])
    with np.errstate(over="ignore", invalid="ignore"):
        later = first_terms(plants, max(settling_lags(plants, len(delays)), early), len(delays))
    impulses = delayed(np.nan_to_num(np.concatenate([plants.D[:, None, :, : len(delays)], later], axis=1)), delays)
    gains = steady_state_gains(draws)[kept]
    for output, channel in np.ndindex(gains.shape[1:]):
        names = described.outputs[output], described.inputs[channel]
        own = impulses[:, : impulses.shape[1] - delays.max() + delays[channel], output, channel]
        if unsettled:
            yield Pair(*names, unsettled, onset=Spread.of(onsets(own, early + delays[channel])))
            continue
        pair = pair_of_responses(*names, own, gains[:, output, channel], early + delays[channel])
        if (
            (plain := trace.assessment.plain_gains)
            and pair.gain
            and math.isfinite(error := plain.errors[output][channel])
        ):
            value = plain.values[output][channel]
            if abs(value - pair.gain.mean) > 1.645 * (error + pair.gain.standard_error):  # their 90% intervals miss
                pair = replace(pair, gain=pair.gain.spanning(value, error))
        yield pair


def _interval(draws: np.ndarray, level: float) -> Interval:
    """Undefined if more draws lack the figure than a tail holds. Near an integrator a plain mean would be infinite."""
    tail = (1 - level) / 2
    defined = np.mean(np.isnan(draws), axis=0) <= tail
    if not draws.size:
        return Interval(*np.zeros((3, *draws.shape[1:])))
    usable = np.where(defined, draws, 0)
    least, lower, upper, most = np.nanquantile(usable, [0.005, tail, 1 - tail, 0.995], axis=0)
    return Interval(*np.where(defined, [np.nanmean(usable.clip(least, most), axis=0), lower, upper], np.nan))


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


def _shows(plant: StateSpace, poles: np.ndarray, inputs: int) -> np.ndarray:
    """A pole that a zero all but cancels belongs to the noise, or is spare."""
    own, shapes = np.linalg.eig(plant.A)
    entering = np.linalg.pinv(shapes) @ (plant.B[:, :inputs] if inputs else plant.B)
    residues = np.abs((plant.C @ shapes).T[:, :, None] * entering[:, None, :])
    radii = np.abs(own)[:, None, None]
    peaks = np.where(radii > 1e-3, residues / np.abs(1 - radii).clip(1e-3), 0)
    shares = (peaks / peaks.max(axis=0).clip(1e-300)).max(axis=(1, 2))
    return shares[np.argmin(np.abs(poles[:, None] - own), axis=1)] > _FAINT
