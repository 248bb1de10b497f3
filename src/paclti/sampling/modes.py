"""Optima of a potential, and their Gaussian approximations."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy

from paclti.errors import PacltiError

Energy = Callable[[np.ndarray], tuple[Any, np.ndarray]]  # the potential and its gradient, of a position or a batch

MOST_MODES = 6
_WIDEST = 1.5  # no direction is taken to be much wider than the base prior


class Mode(NamedTuple):
    position: np.ndarray
    potential: float
    root: np.ndarray  # of the covariance

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    @property
    def log_mass(self) -> float:
        return self.log_volume - self.potential

    def distance(self, positions: np.ndarray) -> np.ndarray:
        """Of (..., dimension), in units of this mode's own width."""
        return np.linalg.norm((positions - self.position) @ np.linalg.inv(self.root).T, axis=-1)

    def contains(self, position: np.ndarray) -> bool:
        return bool(np.linalg.norm(np.linalg.solve(self.root, position - self.position)) < 1)


class Frame(NamedTuple):
    """position = centre + root · w. NUTS moves in w, so `root` acts as a dense mass matrix."""

    centre: np.ndarray
    root: np.ndarray

    def whiten(self, positions: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.root, (positions - self.centre).T).T


def descend(energy: Energy, start: np.ndarray, iterations: int = 300) -> tuple[np.ndarray, float]:
    """BFGS on asinh of the potential, which can span ten decades between a start and its optimum."""

    def flattened(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = energy(position)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return 100.0, np.zeros_like(position)
        return float(np.arcsinh(value)), gradient / np.hypot(1, value)

    found = scipy.optimize.minimize(
        flattened, start, jac=True, method="BFGS", options={"maxiter": iterations, "gtol": 1e-7}
    )
    return found.x, float(np.sinh(found.fun)) if found.fun < 100 else np.inf


def laplace(energy: Energy, position: np.ndarray, widest: float = _WIDEST, guess: np.ndarray | None = None) -> Mode:
    """The Hessian by differences of the gradient, taken again along the axes first found."""
    root = np.eye(len(position)) if guess is None else guess
    for step in (1e-6, 1e-2):
        bends = energy(position + step * root.T)[1] - energy(position - step * root.T)[1]
        hessian = np.nan_to_num(bends @ root / (2 * step))
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        axes, widths, _ = np.linalg.svd(root @ axes / np.sqrt(np.abs(curvatures) + 1e-12))
        root = axes * np.minimum(widths, widest)
    return Mode(position, float(energy(position)[0]), root)


def explore(energy: Energy, starts: list[np.ndarray], rng: np.random.Generator, budget: int) -> list[np.ndarray]:
    """Descend from `starts`, then from random points and from kicks to the best optimum so far.

    It ends when fresh starts keep finding that optimum, or after `budget` further descents.
    """
    found = [descend(energy, start) for start in starts]
    fresh: list[float] = []
    for attempt in range(budget):
        best, lowest = min(found, key=lambda each: each[1])
        if attempt >= 8 and sum(value < lowest + 0.05 for value in fresh) >= 3:
            break
        noise = rng.standard_normal(len(best))
        found.append(
            descend(energy, best + 0.7 * noise * (rng.random(len(best)) < 0.5) if attempt % 2 else 0.7 * noise)
        )
        if attempt % 2 == 0:
            fresh.append(found[-1][1])
    distinct = {round(value, 2): position for position, value in found}
    return [distinct[value] for value in sorted(distinct)[:8]]


def find_modes(energy: Energy, starts: Iterable[np.ndarray], widest: float = _WIDEST) -> list[Mode]:
    """The distinct optima reached from `starts`, the heaviest first."""
    modes: list[Mode] = []
    for position, potential in sorted((descend(energy, start) for start in starts), key=lambda found: found[1]):
        if len(modes) == MOST_MODES or not np.isfinite(potential):
            break
        if not any(mode.contains(position) for mode in modes):
            modes.append(laplace(energy, position, widest))
    if not modes:
        raise PacltiError(
            "The loss is not finite at any starting point, so nothing can be sampled. "
            "Lower prior_scale or the inverse temperature, or standardise the data."
        )
    return sorted(modes, key=lambda mode: -mode.log_mass)
