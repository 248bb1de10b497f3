"""How a draw's weight changes with the inverse temperature λ."""

from typing import NamedTuple

import numpy as np


class Tilt(NamedTuple):
    """For each draw, loss = level − 2 slope·w + Σ curvature w², with w ~ N(0, I) under the prior.

    w are the gains in whitened coordinates, so they integrate out at every λ. A draw with no w
    is an ordinary one, whose loss is `level`.
    """

    level: np.ndarray  # (chain, draw)
    slope: np.ndarray  # (chain, draw, gain)
    curvature: np.ndarray

    @classmethod
    def of_loss(cls, loss: np.ndarray) -> "Tilt":
        nothing = np.zeros((*loss.shape, 0))
        return cls(loss, nothing, nothing)

    def thinned(self, step: int) -> "Tilt":
        return Tilt(*(part[:, ::step] for part in self))

    def log_weight(self, inverse_temperature: float) -> np.ndarray:
        """ln E exp(−λ loss) over w."""
        if inverse_temperature == 0:
            return np.zeros_like(self.level)
        stiffness = 2 * inverse_temperature * self.curvature
        gained = 2 * (inverse_temperature * self.slope) ** 2 / (1 + stiffness) - 0.5 * np.log1p(stiffness)
        return gained.sum(axis=-1) - inverse_temperature * self.level

    def moments(self, inverse_temperature: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each entry of w at λ."""
        variance = 1 / (1 + 2 * inverse_temperature * self.curvature)
        return 2 * inverse_temperature * self.slope * variance, variance

    def loss(self, w: np.ndarray) -> np.ndarray:
        return self.level + np.sum(w * (self.curvature * w - 2 * self.slope), axis=-1)

    def mean_loss(self, inverse_temperature: float) -> np.ndarray:
        mean, variance = self.moments(inverse_temperature)
        return self.loss(mean) + np.sum(self.curvature * variance, axis=-1)
