"""What a guide must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from paclti.kinds import PyTree
from paclti.sampling.modes import Mode
from paclti.sampling.nuts import Sampler

# From positions (particle, dimension), their log density under the guide, and data: a loss in nats.
Objective = Callable[[jax.Array, jax.Array, Any], jax.Array]


class Approximand(NamedTuple):
    """The density that a guide approximates."""

    sampler: Sampler
    data: PyTree
    mode: Mode
    final_objective: Objective | None = None  # to train on after the ELBO


class GuideDraws(NamedTuple):
    positions: np.ndarray  # (draw, dimension)
    log_density: np.ndarray
    converged: bool
    losses: np.ndarray = np.zeros(0)  # of its training, step by step


class Guide(ABC):
    is_trained: ClassVar[bool] = True

    @abstractmethod
    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        """Fit the guide, and draw from it independently."""
