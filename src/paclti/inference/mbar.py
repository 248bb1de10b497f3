"""MBAR (Shirts and Chodera, 2008): one estimate of ln Z(λ) from the draws of all rungs."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from paclti.inference.diagnostics import error_of_mean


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


def logsumexp(values: np.ndarray, axis: Literal[0] | None = None) -> np.ndarray:
    """SciPy's spends most of its time on checks, and the search in λ calls this thousands of times."""
    largest = values.max(axis=axis)
    return largest + np.log(np.exp(values - largest).sum(axis=axis))


class Mbar:
    """The pooled draws of a ladder {λ: tilt}. ln Z is measured from its lowest rung."""

    def __init__(self, rungs: Mapping[float, Tilt]) -> None:
        self.temperatures = sorted(rungs)
        self._tilts = [rungs[temperature] for temperature in self.temperatures]
        self.counts = np.array([tilt.level.size for tilt in self._tilts])
        self.log_weights = np.stack([self._log_weight(temperature) for temperature in self.temperatures])
        self._log_z = self._solve()
        joint = self._joint(self._log_z)
        self._log_mixture = logsumexp(joint, axis=0)
        self.shares = np.exp(joint - self._log_mixture)  # (rung, draw): which rung a draw came from

    def log_z(self, inverse_temperature: float) -> float:
        return float(logsumexp(self._log_weight(inverse_temperature) - self._log_mixture))

    def weights(self, inverse_temperature: float) -> np.ndarray:
        """The pooled draws' weights at λ. They sum to 1."""
        return softmax(self._log_weight(inverse_temperature) - self._log_mixture)

    def mean_losses(self, inverse_temperature: float) -> np.ndarray:
        return np.concatenate([tilt.mean_loss(inverse_temperature).ravel() for tilt in self._tilts])

    def by_rung(self, pooled: np.ndarray) -> list[np.ndarray]:
        """Values of the pooled draws, as one (chain, draw) array a rung."""
        pieces = np.split(pooled, np.cumsum(self.counts)[:-1])
        return [piece.reshape(tilt.level.shape) for piece, tilt in zip(pieces, self._tilts, strict=True)]

    def error(self, influence: np.ndarray) -> float:
        """The standard error of an estimate, from each draw's direct influence on it.

        The draws also act through the rungs' normalisers, which adds the second term. Each rung's
        sum is then a mean over Markov chains, whose error allows for autocorrelation.
        """
        response = np.linalg.lstsq(_hessian(self.shares), self.shares @ influence, rcond=1e-12)[0]
        total = influence + response @ self.shares
        return math.hypot(*(series.size * error_of_mean(series) for series in self.by_rung(total)))

    def _log_weight(self, inverse_temperature: float) -> np.ndarray:
        return np.concatenate([tilt.log_weight(inverse_temperature).ravel() for tilt in self._tilts])

    def _joint(self, log_z: np.ndarray) -> np.ndarray:
        return self.log_weights + (np.log(self.counts) - log_z)[:, None]

    def _solve(self) -> np.ndarray:
        """Damped Newton steps on MBAR's convex objective, from stepping-stone estimates."""
        steps = [
            logsumexp(self.by_rung(difference)[rung]) - math.log(self.counts[rung])
            for rung, difference in enumerate(np.diff(self.log_weights, axis=0))
        ]
        log_z = np.concatenate([[0.0], np.cumsum(steps)])
        for _ in range(200):
            log_shares = self._joint(log_z)
            log_shares -= logsumexp(log_shares, axis=0)
            shares = np.exp(log_shares)
            excess = shares.sum(axis=1) - self.counts
            if np.abs(excess).max() < 1e-6:
                break
            step = np.linalg.solve(_hessian(shares) + 1e-9 * np.eye(len(excess)), excess)
            for _ in range(60):
                if logsumexp(log_shares - step[:, None], axis=0).sum() + self.counts @ step < 1e-10:
                    break
                step /= 2
            log_z += step - step[0]
        return log_z


def _hessian(shares: np.ndarray) -> np.ndarray:
    return np.diag(shares.sum(axis=1)) - shares @ shares.T
