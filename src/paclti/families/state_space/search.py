"""The search for the optima of u on the prior rows, and with it the choice of the base prior's scales."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from paclti.families.family import Family, FamilyProblem
from paclti.families.gains import best_scale
from paclti.families.marginal import Scales
from paclti.sampling.modes import FEW_DIMENSIONS, WIDEST, Energy, Mode, descend, explore, find_modes

EnergyAt = Callable[[Scales], Energy]

_AT_CAP = 0.997  # of max_pole


class Found(NamedTuple):
    scales: Scales
    modes: list[Mode]


def restarts(dimension: int) -> int:
    """In many dimensions a random start is costly, and all but never beats a reduced ARX fit."""
    return min(60, 2200 // dimension**2)


def most_promising(energy: Energy, starts: list[np.ndarray], count: int) -> list[np.ndarray]:
    potentials, _ = energy(np.stack(starts))
    lowest_first = np.argsort(np.nan_to_num(potentials, nan=np.inf))
    return [starts[index] for index in lowest_first[:count]]


def starts_worth_trying(energy: Energy, starts: list[np.ndarray]) -> list[np.ndarray]:
    return most_promising(energy, starts, max(2, 160 // len(starts[0])))


def widest(scales: Scales) -> float:
    return WIDEST * scales.u


def kick(scales: Scales) -> float:
    return min(0.7, 2 * scales.u)


def search_prior(
    problem: FamilyProblem, energy_at: EnergyAt, starts: list[np.ndarray], rng: np.random.Generator
) -> Found:
    dimension = len(starts[0])
    scales = Scales(problem.given_scale or 1.0, problem.given_pole_scale or 1.0)
    scales = with_gain_scale(problem, energy_at, scales, most_promising(energy_at(scales), starts, 3))
    if not problem.given_pole_scale:
        scales, position = _with_pole_scale(problem, energy_at, scales, starts)
        starts = [position, *starts]
    energy = energy_at(scales)
    optima = explore(energy, starts_worth_trying(energy, starts), rng, restarts(dimension), kick(scales))
    modes = find_modes(energy, optima, widest(scales))
    for _ in range(3):
        if (better := with_gain_scale(problem, energy_at, scales, [mode.position for mode in modes[:2]])) == scales:
            break
        scales = better
        modes = find_modes(energy_at(better), modes, widest(better))
    return Found(scales, modes)


def with_gain_scale(problem: FamilyProblem, energy_at: EnergyAt, scales: Scales, positions: list[np.ndarray]) -> Scales:
    def log_evidence(scale: float) -> float:
        return -float(np.fmin.reduce(energy_at(scales._replace(gains=scale))(np.stack(positions))[0]))

    return scales._replace(gains=problem.given_scale or best_scale(log_evidence))


def _with_pole_scale(
    problem: FamilyProblem, energy_at: EnergyAt, scales: Scales, starts: list[np.ndarray]
) -> tuple[Scales, np.ndarray]:
    """The least scale, above a floor that falls with the dimension, that the optimum's own size does not exceed.

    A wider one would let states that the data do not need drift to the cap, where sampling is slow.
    """
    size = len(starts[0]) ** (-2 / 3)
    tried = list[tuple[Scales, np.ndarray]]()
    for _ in range(5):
        scales = scales._replace(u=float(f"{size:.2g}"))
        energy = energy_at(scales)
        position = descend(energy, most_promising(energy, starts, 1)[0], rounds=1)[0]
        if tried and is_stuck_at_cap(problem.family, position):
            break
        starts = [position, *starts]
        scales = with_gain_scale(problem, energy_at, scales, [position])
        tried.append((scales, position))
        if (size := min(1.0, float(np.sqrt(np.mean(position**2))))) < 1.15 * scales.u:
            break
    return tried[-1]


def is_stuck_at_cap(family: Family, position: np.ndarray) -> bool:
    """Whether a pole presses on the cap, in too many dimensions for the jumps to follow the ridge that this makes."""
    largest = np.abs(np.linalg.eigvals(family.matrices(position, 1.0)[0])).max()
    return bool(len(position) > FEW_DIMENSIONS and largest > _AT_CAP)
