"""A predictor family as a target for the ladder, with its gains integrated out; its density and its mode."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from paclti.common.kinds import PyTree
from paclti.common.threads import in_threads
from paclti.inference.ladder import Rung, covariance_root
from paclti.inference.mbar import Tilt
from paclti.inference.modes import Energy, descend
from paclti.inference.target import Draws, Target
from paclti.linear.families.gains import Conditional

BLOCK_OF_DRAWS = 32  # what one compiled call takes
_BATCH_VALUES = 2**18


class Scales(NamedTuple):
    """The standard deviations of the base prior."""

    gains: PyTree
    u: PyTree


class Parameters(NamedTuple):
    """Of predictors for the standardised data. They are the `values` of every family's `Draws`."""

    u: np.ndarray
    gains: np.ndarray  # [B K] by rows, and then [D intercept] by rows
    A: np.ndarray
    C: np.ndarray

    @classmethod
    def of(cls, draws: Draws) -> "Parameters":
        return cls(*(draws.values[name] for name in cls._fields))


def hyperparameters(draws: Draws) -> dict[str, np.ndarray]:
    """The other sites of a prior of the user's own."""
    return {name: values for name, values in draws.values.items() if name not in Parameters._fields}


def unflattened(pieces: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Batches of draws as (chain, draw, ...). What all draws share is one batch of one, and becomes (1, 1, ...)."""
    whole = np.concatenate(pieces)
    return whole.reshape(*(shape if len(whole) == math.prod(shape) else (1, 1)), *whole.shape[1:])


class _Batch(NamedTuple):
    gains: np.ndarray
    loss: np.ndarray
    A: np.ndarray
    C: np.ndarray
    level: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


class MarginalTarget(Target):
    """A position is u. Given u, the gains are Gaussian."""

    n_gains: int
    prior_scale: float  # the sd of each gain in the base prior; that of u is `spread`

    @abstractmethod
    def conditional(self, positions: np.ndarray) -> Conditional:
        """For flat positions (batch, dimension). With no u at all, it is a batch of one."""

    def profile(self, inverse_temperature: float) -> Energy:
        """The potential of u with the gains at their best. A family with no u needs none."""
        raise NotImplementedError

    @property
    def scales(self) -> Scales:
        return Scales(self.prior_scale, self.spread)

    def log_prior(self, positions: np.ndarray) -> np.ndarray:
        evidence = [
            np.broadcast_to(self.conditional(positions[each]).log_evidence, len(each))
            for each in self.batches(len(positions))
        ]
        return self.normal_density(positions) + np.concatenate(evidence)

    def exact_log_normaliser(self) -> float | None:
        return float(self.conditional(np.zeros((1, self.dimension))).log_evidence[0]) if self.is_normal(0) else None

    def matrices(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A and C, one for each of the flat positions."""
        given = self.conditional(positions)
        A, C = (np.broadcast_to(each, (len(positions), *each.shape[1:])) for each in (given.A, given.C))
        return A, C

    def batches(self, count: int) -> list[np.ndarray]:
        size = int(np.clip(_BATCH_VALUES // self.n_gains**2 // BLOCK_OF_DRAWS, 1, 8)) * BLOCK_OF_DRAWS
        return np.split(np.arange(count), range(size, count, size) if self.dimension else [])

    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws:
        shape = positions.shape[:2]
        flat = positions.reshape(math.prod(shape), self.dimension)
        noise = rng.standard_normal((len(flat), self.n_gains))

        def completed(batch: np.ndarray) -> _Batch:
            given = self.conditional(flat[batch])
            gains, loss = given.gains(inverse_temperature, noise[batch])
            return _Batch(gains, loss, given.A, given.C, **given.tilt._asdict())

        batches = in_threads(completed, self.batches(len(flat)), most=8)  # more would only multiply the memory
        whole = _Batch(*(unflattened(list(pieces), shape) for pieces in zip(*batches, strict=True)))
        A, C = (np.broadcast_to(matrix, (*shape, *matrix.shape[2:])) for matrix in (whole.A, whole.C))
        tilt = Tilt(whole.level, whole.slope, whole.curvature)
        return Draws(tilt, whole.loss, Parameters(positions, whole.gains, A, C)._asdict())


class Evaluated(NamedTuple):
    """For a flat batch of (u, gains)."""

    A: np.ndarray
    C: np.ndarray
    loss: np.ndarray
    log_prior: np.ndarray  # ln(base prior) − λ₀ L̂₀
    log_tilt: np.ndarray  # ln E exp(−λ L̂) over the gains, given u
    log_marginal: np.ndarray  # `log_prior` with the gains integrated out


def evaluate(target: MarginalTarget, u: np.ndarray, gains: np.ndarray, inverse_temperature: float = 0.0) -> Evaluated:
    pieces = []
    for batch in target.batches(len(u)):
        given = target.conditional(u[batch])
        w = given.whiten(gains[batch])
        marginal = target.normal_density(u[batch]) + given.log_evidence
        A, C = (np.broadcast_to(matrix, (len(batch), *matrix.shape[1:])) for matrix in (given.A, given.C))
        log_tilt = np.broadcast_to(given.tilt.log_weight(inverse_temperature), len(batch))
        pieces.append(Evaluated(A, C, given.tilt.loss(w), marginal + given.log_prior(w), log_tilt, marginal))
    return pieces[0] if len(pieces) == 1 else Evaluated(*map(np.concatenate, zip(*pieces, strict=True)))


def joint_mode(target: MarginalTarget, rung: Rung, inverse_temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """The most likely (u, gains). Given u the best gains are exact, so only u is searched."""
    u = np.zeros(0)
    if target.dimension:
        energy = target.profile(inverse_temperature)
        draws = np.concatenate(rung.positions)
        tried = draws[:: max(1, len(draws) // 64)]
        u = descend(energy, tried[np.argmin(energy(tried)[0])], covariance_root(draws))[0]
    return u, target.conditional(u[None]).gains(inverse_temperature, np.zeros((1, target.n_gains)))[0][0]
