"""What a ladder needs of the family of densities that it climbs."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from paclti.divergence.tilt import Tilt
from paclti.posterior.gains import Conditional, Draws
from paclti.posterior.modes import Mode
from paclti.threads import in_threads

if TYPE_CHECKING:
    from paclti.posterior.nuts import Sampler

BLOCK_OF_DRAWS = 32  # what one compiled call takes
_BATCH_VALUES = 2**18


class Target(ABC):
    """ρ_λ ∝ π exp(−λ loss). NUTS moves a position of `dimension` numbers; `complete` adds the rest."""

    dimension: int
    sampler: "Sampler"
    overlooked_nats = 0.0  # by how much the prior's search missed the prior's best optimum

    @abstractmethod
    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws: ...

    def is_standard_normal(self, inverse_temperature: float) -> bool:
        """Whether positions at λ can be drawn directly. If not, `data` and `modes` are called."""
        return self.dimension == 0

    def data(self, inverse_temperature: float) -> Any:
        """The second argument of the sampler's potential."""
        raise NotImplementedError

    def modes(self, inverse_temperature: float) -> list[Mode]:
        """The optima at λ. At λ = 0 they must not depend on the scored rows."""
        raise NotImplementedError


class MarginalTarget(Target):
    """A predictor family with the gains integrated out: a position is u."""

    n_gains: int
    prior_scale: float

    @abstractmethod
    def conditional(self, positions: np.ndarray) -> Conditional:
        """For flat positions (batch, dimension). With no u at all, it is a batch of one."""

    def batches(self, count: int) -> list[np.ndarray]:
        size = int(np.clip(_BATCH_VALUES // self.n_gains**2 // BLOCK_OF_DRAWS, 1, 8)) * BLOCK_OF_DRAWS
        return np.split(np.arange(count), range(size, count, size) if self.dimension else [])

    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws:
        shape = positions.shape[:2]
        flat = positions.reshape(math.prod(shape), self.dimension)
        noise = rng.standard_normal((len(flat), self.n_gains))

        def piece(batch: np.ndarray) -> tuple[np.ndarray, ...]:
            given = self.conditional(flat[batch])
            return (*given.gains(inverse_temperature, noise[batch]), given.A, given.C, *given.tilt)

        def joined(parts: tuple[np.ndarray, ...]) -> np.ndarray:
            whole = np.concatenate(parts)
            return whole.reshape(*(shape if len(whole) == len(flat) else (1, 1)), *whole.shape[1:])

        pieces = in_threads(piece, self.batches(len(flat)), most=8)  # more would only multiply the memory
        gains, loss, A, C, *tilt = map(joined, zip(*pieces, strict=True))
        A, C = (np.broadcast_to(matrix, (*shape, *matrix.shape[2:])) for matrix in (A, C))
        return Draws(Tilt(*tilt), loss, {"u": positions, "gains": gains, "A": A, "C": C})
