"""Metropolis jumps between modes, which NUTS alone would never leave."""

import numpy as np

from paclti.posterior.modes import Energy, Mode

_DEGREES = 5
_NEGLIGIBLE_NATS = 12.0


class ModeMixture:
    """Student densities at the modes that hold any mass: an independence proposal."""

    def __init__(self, modes: list[Mode]) -> None:
        self.modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE_NATS]
        masses = np.exp([mode.log_mass - modes[0].log_mass for mode in self.modes])
        self.masses = masses / masses.sum()
        # Laplace's masses are rough, so every mode keeps a fair chance.
        self._chances = 0.7 * self.masses + 0.3 / len(masses)
        self._log_heights = np.log(self._chances) - [mode.log_volume for mode in self.modes]
        self._centres = np.stack([mode.position for mode in self.modes])
        self._whiteners = np.linalg.inv([mode.root for mode in self.modes])

    def _log_density(self, position: np.ndarray) -> float:
        squared = np.sum(np.einsum("mij,mj->mi", self._whiteners, position - self._centres) ** 2, axis=1)
        return np.logaddexp.reduce(self._log_heights - (_DEGREES + len(position)) / 2 * np.log1p(squared / _DEGREES))

    def jump(
        self, energy: Energy, position: np.ndarray, potential: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, np.ndarray] | None:
        """One Metropolis step: the new position with its potential and gradient, if accepted."""
        mode = self.modes[rng.choice(len(self.modes), p=self._chances)]
        offset = rng.standard_normal(len(position)) * np.sqrt(_DEGREES / rng.chisquare(_DEGREES))
        proposal = mode.position + mode.root @ offset
        proposed, gradient = energy(proposal)
        log_ratio = potential - proposed + self._log_density(position) - self._log_density(proposal)
        accepted = np.log(rng.random()) < log_ratio and np.isfinite(gradient).all()
        return (proposal, proposed, gradient) if accepted else None
