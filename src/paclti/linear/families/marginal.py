"""A predictor family as a target for the ladder, with its gains integrated out."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from paclti.common.kinds import PyTree
from paclti.common.threads import in_threads
from paclti.inference.mbar import Tilt
from paclti.inference.modes import Energy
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
    gains: np.ndarray  # [B K] by rows, and then D by rows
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
