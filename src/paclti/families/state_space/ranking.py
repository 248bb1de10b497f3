"""The least loss of each order, for order="auto". Nothing is sampled, and orders share compiled code."""

from dataclasses import replace

import numpy as np

from paclti.families.family import FamilyProblem
from paclti.families.marginal import Scales
from paclti.families.state_space import search
from paclti.families.state_space.starts import reduced_starts
from paclti.families.state_space.tables import LossTables
from paclti.families.state_space.target import energy_at, programs
from paclti.sampling.modes import Energy, descend, explore

_COMPILED_ORDERS = (6, 16, 30)


def least_loss(problem: FamilyProblem) -> float:
    family = problem.family
    tempering = problem.prior_temperature
    padded = replace(family, order=next(order for order in _COMPILED_ORDERS if order >= family.order))
    sampler = programs(padded)[0]
    tables = LossTables(problem)
    spare = padded.n_lattice - family.n_lattice

    def at_temperature(temperature: float) -> search.EnergyAt:
        padded_at = energy_at(sampler, tables.tempered(temperature, 0)._replace(order=np.array(family.order)))
        return lambda scales: _unpadded(padded_at(scales), spare)

    energies = at_temperature(tempering)
    starts = [*reduced_starts(problem.pilot.table, family, problem.settings.max_pole), np.zeros(family.n_lattice)]
    scales = Scales(1.0, 1.0)
    scales = search.with_gain_scale(problem, energies, scales, search.most_promising(energies(scales), starts, 2))
    if search.restarts(family.n_lattice) >= 15:
        position = explore(energies(scales), starts, problem.rng(11), budget=2)[0]
    else:
        position = descend(energies(scales), search.most_promising(energies(scales), starts, 1)[0], rounds=1)[0]
    if search.is_stuck_at_cap(family, position) and not problem.settings.family:
        return np.inf  # it would be slow to sample, and another family can serve
    scales = search.with_gain_scale(problem, energies, scales, [position])
    # The potential's slope in λ is the mean loss over the gains, which is the least one plus their spread.
    nudge = 1e-3 * tempering
    potential, _ = energies(scales)(position)
    nudged, _ = at_temperature(tempering + nudge)(scales)(position)
    mean_loss = (nudged - potential) / nudge
    return max(mean_loss - family.n_gains / (2 * tempering), mean_loss / 2)


def _unpadded(energy: Energy, spare: int) -> Energy:
    def own(positions: np.ndarray) -> tuple[float, np.ndarray]:
        potential, gradient = energy(np.concatenate([positions, np.zeros((*positions.shape[:-1], spare))], axis=-1))
        return potential, gradient[..., : positions.shape[-1]]

    return own
