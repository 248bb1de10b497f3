"""The search for the optima of u on the prior rows, and with it the choice of the base prior's scales."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from paclti.data.regression import LaggedRows
from paclti.inference.modes import FEW_DIMENSIONS, WIDEST, Energy, Mode, descend, explore, find_modes
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.gains import best_scale
from paclti.linear.families.marginal import Scales
from paclti.linear.state_space.lattice import lattice_parameters

EnergyAt = Callable[[Scales], Energy]
_FEW_STATES = 6  # with more, the reduced fits hold the modes that matter
_AT_CAP = 0.997  # of max_pole


def reduced_starts(table: LaggedRows, family: Family, max_pole: float) -> list[np.ndarray]:
    starts = []
    for A, C in reduced_models(table, family, max_pole):
        with suppress(np.linalg.LinAlgError):  # not observable at this order; the other starts remain
            starts.append(lattice_parameters(A, C, max_pole).ravel())
    return [each.clip(-3, 3) for each in starts if np.isfinite(each).all()]


def reduced_models(table: LaggedRows, family: Family, max_pole: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Stable (A, C) with `order` states, from ARX fits of several lengths by the SVD of their Hankel matrices."""
    for lags in sorted({min(table.lags, length) for length in (family.order + 1, 2 * family.order, table.lags)}):
        columns = table.regressors(family, lags)
        width = lags * family.n_driving
        markov = table.fit(columns, family.output_channels)[0][:, :width]
        padded = np.hstack([markov, np.zeros_like(markov)])
        hankel = np.vstack([padded[:, shift : shift + width] for shift in range(0, width + 1, family.n_driving)])
        # Once as it is, and once weighted by what the data excite.
        for weighted in (hankel, hankel @ table.root[:, columns[:width]].T):
            directions = np.linalg.svd(weighted, full_matrices=False)[0]
            observed = directions[:, : family.order]
            if observed.shape[1] == family.order:
                yield _from_observability(observed, family, max_pole)
    if family.n_lattice <= _FEW_STATES:
        for observed in _neighbouring_modes(directions[:, : 2 * family.order + 2], family):
            yield _from_observability(observed, family, max_pole)


def _neighbouring_modes(observed: np.ndarray, family: Family) -> Iterator[np.ndarray]:
    """Of a larger realisation, each run of modes that fills the order. At too low an order each is an optimum."""
    outputs = family.n_outputs
    poles, shapes = np.linalg.eig(np.linalg.lstsq(observed[:-outputs], observed[outputs:], rcond=None)[0])
    by_angle = [each for each in np.argsort(np.angle(poles)) if poles[each].imag >= 0]
    modes = [[shapes[:, each].real, *([shapes[:, each].imag] if poles[each].imag else [])] for each in by_angle]
    for first in range(len(modes)):
        basis: list[np.ndarray] = []
        for mode in modes[first:] + modes[:first]:
            basis += mode if len(basis) + len(mode) <= family.order else []
        if len(basis) == family.order:
            yield observed @ np.transpose(basis)


def _from_observability(observed: np.ndarray, family: Family, max_pole: float) -> tuple[np.ndarray, np.ndarray]:
    outputs = family.n_outputs
    A = np.linalg.lstsq(observed[:-outputs], observed[outputs:], rcond=None)[0]
    return A * min(1.0, 0.99 * max_pole / max(np.abs(np.linalg.eigvals(A)).max(), 1e-9)), observed[:outputs]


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

    return scales._replace(gains=problem.given_scale or max(best_scale(log_evidence), problem.least_scale))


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
    return len(position) > FEW_DIMENSIONS and is_at_cap(np.linalg.eigvals(family.matrices(position, 1.0)[0]))


def is_at_cap(poles: np.ndarray) -> bool:
    """For poles as shares of the cap."""
    return bool(np.abs(poles).max() > _AT_CAP)
