"""One chain, between its calls into compiled code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from paclti.sampling.jumps import StudentMixture, masses
from paclti.sampling.kernel import JUMPS, Offers, Point, StepPolicy, StepSize, Transition, member
from paclti.sampling.modes import Coordinates, Energy, Mode
from paclti.sampling.programs import CHUNK, ChunkInput


class ChainDraws(NamedTuple):
    positions: np.ndarray
    whitened: Point  # the same in whitened coordinates, with the gradient there
    transitions: Transition


class Tuning(NamedTuple):
    """What all chains share for a while."""

    coordinates: Coordinates
    mixture: StudentMixture
    advance: Callable[[ChunkInput], Any]  # `programs.advance`, with these two and the data already given
    policy: StepPolicy
    has_jumps: bool


def joined(draws_by_chain: Sequence[ChainDraws], axis: int = 0) -> ChainDraws:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis), *draws_by_chain)


def blank_input(dimension: int) -> ChunkInput:
    """With the shapes and types of every chunk."""

    def points(*batch: int) -> Point:
        return Point(np.zeros((*batch, dimension)), np.zeros(batch), np.zeros((*batch, dimension)))

    refused = Offers(points(CHUNK, JUMPS), np.full((CHUNK, JUMPS), -np.inf), np.zeros((CHUNK, JUMPS)))
    step_size = StepSize.starting_at(np.float64(0))
    keys = np.zeros((CHUNK, 2), np.uint32)
    return ChunkInput(points(), step_size, np.array(0), np.array(False), StepPolicy(*np.zeros(2)), refused, keys)


class Chain:
    def __init__(self, energy: Energy, modes: list[Mode], rng: np.random.Generator) -> None:
        self._energy = energy
        self._rng = rng
        mode = modes[rng.choice(len(modes), p=masses(modes))]
        offset = mode.root @ rng.standard_normal(len(mode.position))
        for reach in (1.0, 0.3, 0.1, 0.0):
            position = mode.position + reach * offset
            potential, gradient = energy(position)
            if potential < mode.potential + 5 + 2 * len(offset):
                break
        self._point = Point(position, np.float64(potential), gradient)
        self._step_size = StepSize.starting_at(np.log(0.5))

    def run(self, tuning: Tuning, count: int, adapt: bool, tick: Callable[[int], None]) -> ChainDraws:
        pieces = []
        for done in range(0, count, CHUNK):
            pieces.append(self._chunk(tuning, min(CHUNK, count - done), adapt))
            tick(len(pieces[-1].positions))
        if adapt:
            self._step_size = StepSize.starting_at(self._step_size.averaged)
        return joined(pieces)

    def _chunk(self, tuning: Tuning, count: int, adapt: bool) -> ChainDraws:
        coordinates = tuning.coordinates
        here = self._point
        chunk = ChunkInput(
            point=Point(coordinates.whiten(here.position), here.potential, here.gradient @ coordinates.root),
            step_size=self._step_size,
            count=np.array(count),
            adapt=np.array(adapt),
            policy=StepPolicy(*np.array(tuning.policy)),
            offers=self._offers(tuning, count) if tuning.has_jumps else blank_input(len(coordinates.root)).offers,
            keys=self._rng.integers(2**32, size=(CHUNK, 2), dtype=np.uint32),
        )
        self._step_size, rows = tuning.advance(chunk)
        whitened, transitions = member(rows, slice(count))
        positions = coordinates.centre + whitened.position @ coordinates.root.T
        gradient = np.linalg.solve(coordinates.root.T, whitened.gradient[-1])
        self._point = Point(positions[-1], whitened.potential[-1], gradient)
        return ChainDraws(positions, whitened, transitions)

    def _offers(self, tuning: Tuning, count: int) -> Offers:
        """Drawn here in bulk, so that the sampler's program holds no second copy of the gradient."""
        coordinates = tuning.coordinates
        w = tuning.mixture.draw(count * JUMPS, self._rng)
        potential, gradient = self._energy(coordinates.centre + w @ coordinates.root.T)
        usable = np.isfinite(potential) & np.isfinite(gradient).all(axis=1)
        offers = Offers(
            points=Point(w, potential, np.where(usable[:, None], gradient, 0) @ coordinates.root),
            log_weight=np.where(usable, -potential - tuning.mixture.log_density(w), -np.inf),
            log_uniform=-self._rng.exponential(size=len(w)),
        )

        def padded(values: np.ndarray) -> np.ndarray:
            rows = np.zeros((CHUNK, JUMPS, *values.shape[1:]))
            rows[:count] = values.reshape(count, JUMPS, *values.shape[1:])
            return rows

        return jax.tree.map(padded, offers)
