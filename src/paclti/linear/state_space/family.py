"""The state-space family."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np

from paclti.inference.compiled import Compiled
from paclti.inference.modes import FEW_DIMENSIONS, Energy, descend, explore
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.marginal import BLOCK_OF_DRAWS, Scales
from paclti.linear.state_space import armax, search
from paclti.linear.state_space.lattice import lattice
from paclti.linear.state_space.model import Tempered, loss_at
from paclti.linear.state_space.search import reduced_starts
from paclti.linear.state_space.tables import LossTables
from paclti.linear.state_space.target import LatticeTarget, energy_at, programs

_COMPILED_ORDERS = (6, 16, 30)  # candidates are padded to these, so that they share compiled code


def _least_armax_loss(problem: FamilyProblem, segments: armax.Segments) -> float:
    family = problem.family
    cap = problem.settings.max_pole
    starts = (np.poly(A) for A, _ in search.reduced_models(problem.pilot.table, family, cap))
    best = armax.best_fit(segments, family, starts, cap)
    if (
        family.order > FEW_DIMENSIONS
        and search.is_at_cap(np.roots(best.denominator) / cap)
        and not problem.settings.family
    ):
        return np.inf  # as below
    return best.loss * float(np.sum(problem.scaled_weights**2))


def _least_lattice_loss(problem: FamilyProblem) -> float:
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


@dataclass(frozen=True)
class Lattice(Family):
    """Every stable predictor with `order` states, up to a change of basis. u holds the lattice's rotations."""

    name = "state-space"
    candidate_orders = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 28)
    patience = 2  # each order costs a search

    @property
    def n_states(self) -> int:
        return self.order

    @property
    def n_lattice(self) -> int:
        return self.order * self.n_outputs

    def dynamics(self, u: jax.Array, max_pole: float) -> tuple[jax.Array, jax.Array]:
        return lattice(u.reshape(self.order, self.n_outputs), max_pole)

    def matrices(self, u: np.ndarray, max_pole: float) -> tuple[np.ndarray, np.ndarray]:
        A, C = _many_matrices(self).in_blocks(u.reshape(-1, self.n_lattice), BLOCK_OF_DRAWS, max_pole)
        return A.reshape(*u.shape[:-1], *A.shape[1:]), C.reshape(*u.shape[:-1], *C.shape[1:])

    def loss_data(self, problem: FamilyProblem) -> tuple[Tempered, Tempered]:
        tables = LossTables(problem)
        return tables.tempered(problem.prior_temperature, 0), tables.tempered(0, 1)

    def loss(self, u: jax.Array, gains: jax.Array, data: Tempered) -> jax.Array:
        return loss_at(self, u, gains, data)

    def scored_losses(self, problem: FamilyProblem) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        data = LossTables(problem).tempered(0, 1)
        return lambda u, gains: _many_losses(self).in_blocks(np.hstack([u, gains]), BLOCK_OF_DRAWS, data)

    def target(self, problem: FamilyProblem) -> LatticeTarget:
        return LatticeTarget(problem)

    def least_loss(self, problem: FamilyProblem) -> float:
        segments = armax.segments_of(problem.record)
        return _least_armax_loss(problem, segments) if segments else _least_lattice_loss(problem)

    def rough_seconds(self, transitions: int) -> float:
        # A gradient is mostly a Cholesky factor, and some doublings for each pair of channels.
        operations = 3 * self.n_gains**3 + 20 * self.n_driving**2 * self.order**3
        # Fitted to benchmarks/speed.py. Large products run more efficiently, hence the power below 1.
        return transitions * (1e-3 + 5e-3 * (operations / 1e6) ** 0.87)


@functools.lru_cache(maxsize=8)
def _many_matrices(family: Lattice) -> Compiled:
    return Compiled(
        lambda us, max_pole: jax.lax.map(lambda u: family.dynamics(u, max_pole), us), name=f"matrices of {family!r}"
    )


@functools.lru_cache(maxsize=32)
def _many_losses(family: Lattice) -> Compiled:
    def losses(batch: jax.Array, data: Tempered) -> jax.Array:
        return jax.lax.map(
            lambda each: loss_at(family, each[: family.n_lattice], each[family.n_lattice :], data), batch
        )

    return Compiled(losses, is_tiny=False, name=f"losses of {family!r}")
