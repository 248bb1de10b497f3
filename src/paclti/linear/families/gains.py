"""The gains given the lattice parameters: Gaussian at every λ, and so drawn exactly."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from paclti.common.assumptions import DECISIVE_NATS
from paclti.common.kinds import PyTree
from paclti.inference.mbar import Tilt
from paclti.inference.target import standard_normal_density

_SCALE_SPREAD = 4.0  # sd of a weak hyperprior on the logarithm of the prior scale


class Conditional(NamedTuple):
    """For a batch of u. Under the prior, gains = mean + root ε with ε ~ N(0, I); w = axesᵀ ε."""

    A: np.ndarray
    C: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    axes: np.ndarray
    tilt: Tilt
    log_evidence: np.ndarray  # ln E exp(−λ₀ L̂₀) over the gains' base prior

    def gains(self, inverse_temperature: float, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gains at λ from standard normal `noise`, with their loss on the scored rows."""
        mean, variance = self.tilt.moments(inverse_temperature)
        rotated = _times(self.axes.mT, noise)
        # Written as a change to the noise, so that at λ = 0 the scored rows touch no bit of it.
        change = mean + (np.sqrt(variance) - 1) * rotated
        gains = self.mean + _times(self.root, noise + _times(self.axes, change))
        return gains, self.tilt.loss(rotated + change)

    def whiten(self, gains: np.ndarray) -> np.ndarray:
        """The w of given gains."""
        offset = gains - self.mean
        if len(self.root) == 1:
            return np.linalg.solve(self.root[0], offset.T).T @ self.axes[0]
        return _times(self.axes.mT, np.linalg.solve(self.root, offset[..., None])[..., 0])

    def log_prior(self, w: np.ndarray) -> np.ndarray:
        """The log density of the gains given u, under the prior."""
        return standard_normal_density(w) - np.linalg.slogdet(self.root)[1]


class LearnedGains:
    """N(0, scale²) on every gain, times exp(−λ₀ ‖R (gains, −1)‖²), for a batch of triangles R."""

    def __init__(self, triangles: np.ndarray, inverse_temperature: float) -> None:
        tempered = math.sqrt(2 * inverse_temperature) * triangles
        left, self._singular, self._axes = np.linalg.svd(tempered[:, :-1, :-1])
        self._wanted = _times(left.mT, tempered[:, :-1, -1])
        self._rest = tempered[:, -1, -1] ** 2

    def log_evidence(self, scale: float) -> np.ndarray:
        stiffness = 1 + (scale * self._singular) ** 2
        return -0.5 * (self._rest + np.sum(self._wanted**2 / stiffness + np.log(stiffness), axis=1))

    def expected_fit(self, scale: float) -> np.ndarray:
        """Minus λ₀ times the loss that the mean gains can expect on new rows, by Mallows' C_p."""
        stiffness = 1 + (scale * self._singular) ** 2
        squares = self._rest + np.sum((self._wanted / stiffness) ** 2, axis=1)
        parameters = np.sum(1 - 1 / stiffness, axis=1)
        return -0.5 * squares - parameters

    def scale(self) -> float:
        """For a batch of one: that of greatest marginal likelihood, unless a wider one clearly predicts better.

        A smooth input can act through a few huge gains, which the marginal likelihood would shrink with the rest.
        """
        likeliest = best_scale(lambda scale: self.log_evidence(scale).item())
        wider = max(likeliest, best_scale(lambda scale: self.expected_fit(scale).item()))
        return wider if self.expected_fit(wider) - self.expected_fit(likeliest) > DECISIVE_NATS else likeliest

    def conditional(self, A: np.ndarray, C: np.ndarray, scored: np.ndarray, scale: float) -> Conditional:
        """`scored` holds the triangles of the scored rows."""
        variance = 1 / (scale**-2 + self._singular**2)
        mean = _times(self._axes.mT, variance * self._singular * self._wanted)
        root = self._axes.mT * np.sqrt(variance)[:, None]
        residual = scored[..., -1] - _times(scored[..., :-1], mean)
        left, singular, axes = np.linalg.svd(scored[..., :-1] @ root, full_matrices=False)
        tilt = Tilt(np.sum(residual**2, axis=1), singular * _times(left.mT, residual), singular**2)
        return Conditional(A, C, mean, root, axes.mT, tilt, self.log_evidence(scale))


def quadratic_conditional(
    A: np.ndarray, C: np.ndarray, prior: PyTree, scored: PyTree, inverse_temperature: float, scale: float
) -> Conditional:
    """The same from the (constant, linear, hessian) of the prior rows' and the scored rows' loss."""
    constant, linear, hessian = (2 * inverse_temperature * part for part in prior)
    triangle = np.linalg.cholesky(np.eye(linear.shape[1]) + scale**2 * hessian)
    root = scale * np.linalg.inv(triangle).mT
    pull = _times(root.mT, linear)
    mean = _times(root, pull)
    log_volume = np.log(np.diagonal(triangle, axis1=1, axis2=2)).sum(axis=1)
    log_evidence = 0.5 * (np.sum(pull**2, axis=1) - constant) - log_volume

    constant, linear, hessian = scored
    downhill = linear - _times(hessian, mean)
    curvature, axes = np.linalg.eigh(root.mT @ hessian @ root)
    level = constant - np.sum((linear + downhill) * mean, axis=1)
    tilt = Tilt(level, _times((root @ axes).mT, downhill), curvature.clip(0))
    return Conditional(A, C, mean, root, axes, tilt, log_evidence)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[..., None])[..., 0]


def best_scale(nats: Callable[[float], float]) -> float:
    """The prior scale that scores the most `nats`, on a grid of ten steps a decade."""

    def score(exponent: float) -> float:
        value = nats(10.0**exponent) - 0.5 * (exponent * math.log(10) / _SCALE_SPREAD) ** 2
        return value if np.isfinite(value) else -math.inf

    rough = max(np.arange(-8.0, 8.5), key=score)
    return float(f"{10.0 ** max(rough + np.arange(-7, 8) / 10, key=score):.2g}")
