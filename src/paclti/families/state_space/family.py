"""The state-space family."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from paclti.families.family import Family, FamilyProblem
from paclti.families.marginal import BLOCK_OF_DRAWS
from paclti.families.state_space import ranking
from paclti.families.state_space.lattice import lattice
from paclti.families.state_space.model import Tempered, loss_at
from paclti.families.state_space.tables import LossTables
from paclti.families.state_space.target import LatticeTarget
from paclti.sampling.compiled import Compiled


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
        return ranking.least_loss(problem)

    def rough_seconds(self, transitions: int) -> float:
        # A gradient is mostly a Cholesky factor, and some doublings for each pair of channels.
        operations = 3 * self.n_gains**3 + 20 * self.n_driving**2 * self.order**3
        # Fitted to benchmarks/speed.py. Large products run more efficiently, hence the power below 1.
        return transitions * (1e-3 + 5e-3 * (operations / 1e6) ** 0.87)


@functools.lru_cache(maxsize=8)
def _many_matrices(family: Lattice) -> Compiled:
    return Compiled(lambda us, max_pole: jax.lax.map(lambda u: family.dynamics(u, max_pole), us))


@functools.lru_cache(maxsize=32)
def _many_losses(family: Lattice) -> Compiled:
    def losses(batch: jax.Array, data: Tempered) -> jax.Array:
        return jax.lax.map(
            lambda each: loss_at(family, each[: family.n_lattice], each[family.n_lattice :], data), batch
        )

    return Compiled(losses, is_tiny=False)
