"""What a ladder needs of the family of densities that it climbs."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paclti.common.kinds import PyTree
from paclti.inference.mbar import Tilt
from paclti.inference.modes import Mode
from paclti.inference.run import Chains, Run

if TYPE_CHECKING:  # a target that is drawn from directly needs no JAX
    from paclti.inference.nuts import Sampler


Values = dict[str, np.ndarray]  # by the names of sites


class Draws(NamedTuple):
    """Every array starts with (chain, draw)."""

    tilt: Tilt
    loss: np.ndarray
    values: Values


def standard_normal_density(values: np.ndarray) -> np.ndarray:
    return -0.5 * np.sum(values**2 + np.log(2 * np.pi), axis=-1)


class Target(ABC):
    """ρ_λ ∝ π exp(−λ loss). NUTS moves a position of `dimension` numbers; `complete` adds the rest."""

    dimension: int
    sampler: "Sampler"
    spread = 1.0  # the sd of each entry of a position, where `is_normal`
    overlooked_nats = 0.0  # by how much the prior's search missed the prior's best optimum

    @abstractmethod
    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws: ...

    def sample(self, inverse_temperature: float, run: Run) -> Chains:
        return self.sampler.sample(self.data(inverse_temperature), self.modes(inverse_temperature), run)

    def draw_normal(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.spread * rng.standard_normal((*shape, self.dimension))

    def normal_density(self, positions: np.ndarray) -> np.ndarray:
        return standard_normal_density(positions / self.spread) - self.dimension * np.log(self.spread)

    def log_prior(self, positions: np.ndarray) -> np.ndarray:
        """ln π of flat positions, less its normaliser."""
        return -self.sampler.energy(self.data(0.0))(positions)[0]

    def exact_log_normaliser(self) -> float | None:
        """That normaliser, where a formula gives it."""
        return None

    def is_normal(self, inverse_temperature: float) -> bool:
        """Whether positions at λ can be drawn directly. If not, `sample` is called."""
        return self.dimension == 0

    def strays(self, rungs: list[np.ndarray]) -> bool:
        """Whether later rungs' positions lie at an optimum that the first rung, the prior, was kept from."""
        return False

    def data(self, inverse_temperature: float) -> PyTree:
        """The second argument of the sampler's potential."""
        raise NotImplementedError

    def modes(self, inverse_temperature: float) -> list[Mode]:
        """The optima at λ. At λ = 0 they must not depend on the scored rows."""
        raise NotImplementedError
