"""Optima of a potential, and their Gaussian approximations."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy

from paclti.common.errors import PacltiError
from paclti.common.threads import in_threads

Start = TypeVar("Start")
Found = TypeVar("Found")
Energy = Callable[[np.ndarray], tuple[Any, np.ndarray]]  # the potential and its gradient, of a position or a batch

MOST_MODES = 6  # each is a member of the jumps' proposal, whose size is compiled
FEW_DIMENSIONS = 12  # up to which a gradient costs less than the work around it
_ITERATIONS = 150  # in one round of a descent
_NOT_FINITE = 100.0  # above asinh of any potential
_PROBES = 16  # draws of a Gaussian, to judge it by
_HOPELESS_NATS = 200.0  # above the best optimum, beyond which one holds no mass on any rung nearby
WIDEST = 1.5  # no direction is taken to be much wider than the base prior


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
        return bool(self.distance(position) < 1)


class Coordinates(NamedTuple):
    """position = centre + root · w. NUTS moves in w, so `root` acts as a dense mass matrix."""

    centre: np.ndarray
    root: np.ndarray

    def whiten(self, positions: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.root, (positions - self.centre).T).T


def descend(
    energy: Energy, start: np.ndarray, root: np.ndarray | None = None, rounds: int = 3
) -> tuple[np.ndarray, float]:
    """BFGS, in the coordinates that `root` whitens. While it has not converged, it goes on with the local Hessian's."""
    position, potential, unfinished = _bfgs(energy, start, np.eye(len(start)) if root is None else root)
    for _ in range(rounds - 1):
        if unfinished and np.isfinite(potential):
            position, potential, unfinished = _bfgs(
                energy, position, _root(energy, position, np.eye(len(start)), 1e-6, 0.3)
            )
    return position, potential


def _bfgs(energy: Energy, start: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """On asinh of the potential, which can span ten decades between a start and its optimum."""
    is_whitened = not np.array_equal(root, np.eye(len(start)))
    # Scaled so that a unit Hessian of the potential is one of this function too.
    size = float(np.nan_to_num(np.hypot(1, energy(start)[0]), nan=1, posinf=1)) if is_whitened else 1.0

    def flattened(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = energy(start + root @ step)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return _NOT_FINITE * size, np.zeros_like(step)
        return size * float(np.arcsinh(value)), size * gradient @ root / np.hypot(1, value)

    options = {"maxiter": _ITERATIONS, "gtol": 1e-3 if is_whitened else 1e-7}
    found = scipy.optimize.minimize(flattened, np.zeros(len(start)), jac=True, method="BFGS", options=options)
    potential = float(np.sinh(found.fun / size)) if found.fun < _NOT_FINITE * size else np.inf
    return start + root @ found.x, potential, found.nit >= _ITERATIONS


def _root(energy: Energy, position: np.ndarray, root: np.ndarray, step: float, widest: float) -> np.ndarray:
    """Of the inverse Hessian, by differences of the gradient along the columns of `root`."""
    ahead, behind = in_threads(lambda sign: energy(position + sign * step * root.T)[1], (1, -1))
    hessian = np.nan_to_num((ahead - behind) @ root / (2 * step))
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    axes, widths, _ = np.linalg.svd(root @ axes / np.sqrt(np.abs(curvatures) + 1e-12))
    return axes * np.minimum(widths, widest)


def laplace(energy: Energy, position: np.ndarray, widest: float = WIDEST, guess: np.ndarray | None = None) -> Mode:
    """The Hessian by differences of the gradient, taken again along the axes first found."""
    root = np.eye(len(position)) if guess is None else guess
    for step in (1e-6, 1e-2):
        root = _root(energy, position, root, step, widest)
    return Mode(position, float(energy(position)[0]), root)


def explore(
    energy: Energy, starts: list[np.ndarray], rng: np.random.Generator, budget: int, kick: float = 0.7
) -> list[np.ndarray]:
    """Descend from `starts`, then from random points and from kicks to the best optimum so far.

    It ends when fresh starts keep finding that optimum, or after `budget` further descents.
    """
    found = _descents(lambda start: descend(energy, start), starts, len(starts[0]))
    fresh: list[float] = []
    for attempt in range(budget):
        best, lowest = min(found, key=lambda each: each[1])
        if attempt >= 8 and sum(value < lowest + 0.05 for value in fresh) >= 3:
            break
        noise = rng.standard_normal(len(best))
        if attempt % 2:
            is_kicked = rng.random(len(best)) < 0.5
            found.append(descend(energy, best + kick * noise * is_kicked))
        else:
            found.append(descend(energy, kick * noise))
            fresh.append(found[-1][1])
    distinct = {round(value, 2): position for position, value in found}
    return [distinct[value] for value in sorted(distinct)[:8]]


def _descents(function: Callable[[Start], Found], starts: Sequence[Start], dimension: int) -> list[Found]:
    """In few dimensions a descent is mostly Python, which threads would only slow down."""
    with warnings.catch_warnings():
        # SciPy silences this itself, but in a way that threads undo for each other.
        warnings.filterwarnings("ignore", "(The line search algorithm|Rounding errors prevent the line search)")
        return in_threads(function, starts) if dimension > FEW_DIMENSIONS else list(map(function, starts))


def find_modes(energy: Energy, starts: Sequence[np.ndarray | Mode], widest: float = WIDEST) -> list[Mode]:
    """The distinct optima reached from `starts`, the heaviest first. A mode of a like potential is the best start."""

    def reached(start: np.ndarray | Mode) -> tuple[np.ndarray, float]:
        return descend(energy, start.position, start.root) if isinstance(start, Mode) else descend(energy, start)

    modes: list[Mode] = []
    dimension = len(starts[0].position if isinstance(starts[0], Mode) else starts[0])
    for position, potential in sorted(_descents(reached, starts, dimension), key=lambda found: found[1]):
        is_hopeless = modes and potential > modes[0].potential + _HOPELESS_NATS + 5 * dimension
        if len(modes) == MOST_MODES or not np.isfinite(potential) or is_hopeless:
            break
        if not any(mode.contains(position) for mode in modes):
            modes.append(laplace(energy, position, widest))
    if not modes:
        raise PacltiError(
            "The loss is not finite at any starting point, so nothing can be sampled. "
            "Lower prior_scale or the inverse temperature, or standardise the data."
        )
    return sorted(modes, key=lambda mode: -mode.log_mass)


def _mirrored_normals(dimension: int, rng: np.random.Generator) -> np.ndarray:
    """In pairs, and with each coordinate's variance exactly 1."""
    half = rng.standard_normal((_PROBES // 2, dimension))
    return np.vstack([half, -half]) / np.sqrt(np.mean(half**2, axis=0))


def evidence_bound(energy: Energy, mode: Mode, rng: np.random.Generator) -> float:
    """The ELBO of a mode's Gaussian, less a constant."""
    potentials = energy(mode.position + _mirrored_normals(len(mode.position), rng) @ mode.root.T)[0]
    return float(np.nan_to_num(mode.log_volume - potentials.mean(), nan=-np.inf))


def gaussian_fit(energy: Energy, start: Mode, rng: np.random.Generator) -> Mode:
    """The Gaussian with independent coordinates that has the highest ELBO, on a fixed set of draws."""
    noise = _mirrored_normals(len(start.position), rng)
    unit = np.linalg.norm(start.root, axis=1)

    def negative_elbo(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        shift, log_widths = np.split(parameters, 2)
        steps = noise * unit * np.exp(log_widths.clip(-30, 30))
        potentials, gradients = energy(start.position + unit * shift + steps)
        if not (np.isfinite(potentials).all() and np.isfinite(gradients).all()):
            return _NOT_FINITE, np.zeros_like(parameters)
        value = potentials.mean() - log_widths.sum()
        slope = np.append(unit * gradients.mean(axis=0), np.mean(gradients * steps, axis=0) - 1)
        return float(np.arcsinh(value)), slope / np.hypot(1, value)

    options = {"maxfun": _ITERATIONS, "gtol": 1e-7}
    found = scipy.optimize.minimize(
        negative_elbo, np.zeros(2 * len(unit)), jac=True, method="L-BFGS-B", options=options
    )
    shift, log_widths = np.split(found.x, 2)
    centre = start.position + unit * shift
    return Mode(centre, float(energy(centre)[0]), np.diag(unit * np.exp(log_widths.clip(-30, 30))))
