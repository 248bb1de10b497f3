"""The state-space family."""

from dataclasses import dataclass

import jax
import numpy as np

from paclti.families.family import Family, Problem
from paclti.families.state_space.lattice import lattice
from paclti.families.state_space.model import Tempered, loss_at
from paclti.families.state_space.target import LatticeTarget, LossTables
from paclti.sampling.compiled import Compiled


@dataclass(frozen=True)
class Lattice(Family):
    """Every stable predictor with `order` states, up to a change of basis. u holds the lattice's rotations."""

    name = "state-space"
    candidate_orders = (1, 2, 3, 4, 5, 6, 7, 8)
    patience = 2  # each order costs a compilation

    @property
    def n_states(self) -> int:
        return self.order

    @property
    def n_lattice(self) -> int:
        return self.order * self.n_outputs

    def dynamics(self, u: jax.Array, max_pole: float) -> tuple[jax.Array, jax.Array]:
        return lattice(u.reshape(self.order, self.n_outputs), max_pole)

    def matrices(self, u: np.ndarray, max_pole: float) -> tuple[np.ndarray, np.ndarray]:
        return Compiled(self.dynamics)(u, max_pole)

    def loss_data(self, problem: Problem) -> tuple[Tempered, Tempered]:
        tables = LossTables(problem)
        return tables.tempered(problem.prior_temperature, 0, 1.0), tables.tempered(0, 1, 1.0)

    def loss(self, u: jax.Array, gains: jax.Array, data: Tempered) -> jax.Array:
        return loss_at(self, u, gains, data)

    def target(self, problem: Problem) -> LatticeTarget:
        return LatticeTarget(problem)

    def least_loss(self, problem: Problem) -> float:
        target, tempering = LatticeTarget(problem, search_only=True), problem.prior_temperature
        mode, nudge = min(target.modes(0), key=lambda each: each.potential), 1e-3 * tempering
        # The potential's slope in λ is the mean loss over the gains, which is the least one plus their spread.
        mean_loss = (target.sampler.energy(target.data(nudge))(mode.position)[0] - mode.potential) / nudge
        return max(mean_loss - target.n_gains / (2 * tempering), mean_loss / 2)
