"""The plant that the predictors imply, in an engineer's terms. Its intervals are credible ones, and not certified."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from paclti.results.trace import Trace
from paclti.systems.forecast import plant_of
from paclti.systems.lti import StateSpace, impulse_response

_MOST_DRAWS = 1000
_EIGEN_BUDGET = 3e8  # draws × states³
_ONSET = 0.1  # of an impulse response's peak
_ONSET_LAGS = 128
_FAINT = 0.02
_UNIT_CIRCLE = 1 - 1e-7


class Interval(NamedTuple):
    """A posterior mean and a central credible interval. All three are NaN where the figure is undefined."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class PlantFigures(NamedTuple):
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
    described, draws = trace.findings.description, trace.predictors("posterior")
    inputs, step = len(described.inputs), described.settings.sample_time or 1.0
    count = int(np.clip(_EIGEN_BUDGET / draws.A.shape[-1] ** 3, 20, _MOST_DRAWS))
    plants = plant_of(draws.take(slice(None, None, math.ceil(len(draws.A) / count))))
    poles, central = _matched(np.linalg.eigvals(plants.A).astype(complex))
    decays = np.abs(poles) < _UNIT_CIRCLE
    logs = np.log(np.where(poles == 0, 1e-300, poles))
    stable = decays.all(axis=1)
    gains = np.full((len(stable), len(described.outputs), inputs), np.nan)
    A, B, C, D = plants.take(np.flatnonzero(stable))
    gains[stable] = (C @ np.linalg.solve(np.eye(A.shape[-1]) - A, B) + D)[..., :inputs]
    with np.errstate(divide="ignore", invalid="ignore"):
        time_constants, damping = -step / logs.real, -logs.real / np.abs(logs)
    real, imaginary = _interval(poles.real, level), _interval(poles.imag, level)
    return PlantFigures(
        gain=_interval(gains, level),
        dead_time=_interval(step * _dead_rows(plants, described.delays[:inputs]), level),
        poles=Interval(*(first + 1j * second for first, second in zip(real, imaginary, strict=True))),
        time_constants=_interval(np.where(decays, time_constants, np.nan), level),
        frequencies=_interval(np.abs(logs) / step, level),
        damping=_interval(np.where(np.abs(logs) > 1e-7, damping, np.nan), level),
        shows=_shows(plants.take(central), poles[central], inputs),
        is_paired=poles[central].imag != 0,
        is_conjugate=poles[central].imag < 0,
        unstable_share=float(1 - stable.mean()),
        integrates=bool(np.any(np.abs(np.median(poles.real, axis=0) - 1) <= 3 * poles.std(axis=0) + 1e-7)),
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


def _matched(poles: np.ndarray) -> tuple[np.ndarray, int]:
    """Each draw's poles in the order of a central draw's, the slowest first; and which draw that is."""
    radii = np.sort(np.abs(poles), axis=1)
    central = int(np.argmin(np.sum((radii - np.median(radii, axis=0)) ** 2, axis=1)))
    reference = np.array(sorted(poles[central], key=lambda pole: (-round(abs(pole), 9), -pole.imag)))
    ordered = [own[linear_sum_assignment(np.abs(reference[:, None] - own) ** 2)[1]] for own in poles]
    return np.array(ordered), central


def _dead_rows(plants: StateSpace, delays: np.ndarray) -> np.ndarray:
    """The rows before the impulse response starts, less the one that any sampled plant takes."""
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.abs(np.nan_to_num(impulse_response(plants, _ONSET_LAGS)[..., : len(delays)]))
    # A response that grows for long, as a double integrator's does, is judged by its beginning.
    peaks = sizes[:, : max(16, plants.A.shape[-1])].max(axis=1, keepdims=True)
    return np.maximum(np.argmax(sizes >= _ONSET * peaks, axis=1) + delays - 1, 0)


def _shows(plant: StateSpace, poles: np.ndarray, inputs: int) -> np.ndarray:
    """A pole that a zero all but cancels belongs to the noise, or is spare."""
    own, shapes = np.linalg.eig(plant.A)
    entering = np.linalg.pinv(shapes) @ (plant.B[:, :inputs] if inputs else plant.B)
    residues = np.abs((plant.C @ shapes).T[:, :, None] * entering[:, None, :])
    peaks = residues / np.maximum(np.abs(1 - np.abs(own)), 1e-3)[:, None, None] * (np.abs(own) > 1e-3)[:, None, None]
    shares = (peaks / peaks.max(axis=0).clip(1e-300)).max(axis=(1, 2))
    return shares[np.argmin(np.abs(poles[:, None] - own), axis=1)] > _FAINT
